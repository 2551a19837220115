//! Durations, sizes and times as Python programs give them.

use std::time::Duration;

use ackline::{Time, TimeUnit, parse_duration, parse_size};
use pyo3::{
    intern,
    prelude::*,
    sync::PyOnceLock,
    types::{PyBool, PyDate, PyDateTime, PyDelta, PyString, PyTzInfo},
};

use crate::error::{self, OrRaise, raise, wrong_type};

/// Seconds, a `timedelta`, or text such as `500ms`.
pub fn duration(name: &str, value: &Bound<'_, PyAny>) -> PyResult<Duration> {
    if let Ok(text) = value.cast::<PyString>() {
        return parse_duration(error::utf8(text)?).map_err(|error| raise(error.context(name)));
    }
    let seconds = if value.is_instance_of::<PyDelta>() {
        value.call_method0("total_seconds")?.extract()?
    } else if value.get_type().name()? == "timedelta64" {
        value.div(value.get_type().call1((1, "s"))?)?.extract()?
    } else {
        let number = value.extract::<f64>().ok().filter(|_| !value.is_instance_of::<PyBool>());
        number
            .ok_or_else(|| wrong_type(name, "seconds, a timedelta or text such as '5m'", value))?
    };
    // Decades stand for infinity, and can still be added to a clock.
    let decades = f64::from(1 << 30);
    Duration::try_from_secs_f64(if seconds > decades { decades } else { seconds })
        .map_err(|_| error::usage(format!("{name} cannot be {seconds} seconds")))
}

pub fn optional_duration(
    name: &str,
    value: Option<&Bound<'_, PyAny>>,
) -> PyResult<Option<Duration>> {
    value.map(|value| duration(name, value)).transpose()
}

/// A duration in seconds.
#[pyfunction]
pub fn seconds(name: &str, value: &Bound<'_, PyAny>) -> PyResult<f64> {
    Ok(duration(name, value)?.as_secs_f64())
}

pub fn count<T: TryFrom<i128>>(name: &str, value: &Bound<'_, PyAny>) -> PyResult<T> {
    let number = value.extract::<i128>().ok().filter(|_| !value.is_instance_of::<PyBool>());
    let number = number.ok_or_else(|| wrong_type(name, "an integer", value))?;
    T::try_from(number).map_err(|_| error::usage(format!("{name} cannot be {number}")))
}

/// Bytes, or text such as `64MiB`.
pub fn size(name: &str, value: &Bound<'_, PyAny>) -> PyResult<usize> {
    match value.cast::<PyString>() {
        Ok(text) => (parse_size(error::utf8(text)?).map(|bytes| bytes as usize))
            .map_err(|error| raise(error.context(name))),
        Err(_) => count(name, value),
    }
}

/// A time that is an argument, and so may be `now` or `-2h`.
pub fn time(name: &str, value: &Bound<'_, PyAny>) -> PyResult<Time> {
    match value.cast::<PyString>() {
        Ok(text) => error::utf8(text)?.parse().or_raise(),
        Err(_) => time_in_data(name, value, None),
    }
}

pub fn time_in_data(
    name: &str,
    value: &Bound<'_, PyAny>,
    unit: Option<TimeUnit>,
) -> PyResult<Time> {
    let py = value.py();
    let text = if let Ok(text) = value.cast::<PyString>() {
        text.clone()
    } else if value.is_instance_of::<PyDate>() {
        value.call_method0(intern!(py, "isoformat"))?.cast_into()?
    } else if !value.is_instance_of::<PyBool>() && value.hasattr(intern!(py, "__float__"))? {
        // Numbers of any library, and NumPy's datetime64, all print as the parser reads them.
        value.str()?
    } else {
        return Err(wrong_type(name, "a datetime, a number or text", value));
    };
    Time::parse(error::utf8(&text)?, unit).or_raise()
}

/// An aware `datetime`, rounded down to the microsecond.
pub fn datetime(py: Python<'_>, time: Time) -> PyResult<Bound<'_, PyAny>> {
    const DAY: i64 = 86_400_000_000;
    static EPOCH: PyOnceLock<Py<PyDateTime>> = PyOnceLock::new();
    let epoch = EPOCH.get_or_try_init(py, || {
        PyDateTime::new(py, 1970, 1, 1, 0, 0, 0, 0, Some(&*PyTzInfo::utc(py)?)).map(Bound::unbind)
    })?;
    let micros = time.nanos().div_euclid(1000);
    let (days, rest) = (micros.div_euclid(DAY) as i32, micros.rem_euclid(DAY));
    let since =
        PyDelta::new(py, days, (rest / 1_000_000) as i32, (rest % 1_000_000) as i32, false)?;
    epoch.bind(py).add(since)
}
