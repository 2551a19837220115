//! Time windows.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use ackline::{Bytes, Time, TimeUnit};
use ackline_window::{EventTime, Segments, WindowOptions};
use parking_lot::Mutex;
use pyo3::{
    exceptions::PyIndexError,
    prelude::*,
    types::{PyBytes, PyDict, PyString, PyTuple},
};

use crate::{
    arguments::{count, datetime, duration, size, time, time_in_data},
    call::{Call, aside},
    error::{OrRaise, raise, usage, wrong_type},
    process::Owned,
    record::{header_list, label},
    settings::{Settings, text},
    stream::Stream,
    table::{Shape, Table, Tables},
};

/// Consecutive windows, or just one.
#[pyclass(frozen, module = "ackline._native")]
pub struct Windows(Owned<Arc<Series>>);

struct Series {
    windows: tokio::sync::Mutex<ackline_window::Windows>,
    stop: tokio_util::sync::CancellationToken,
    /// A result waits here for its caller, so that a cancellation cannot drop it on the way.
    result: Mutex<Option<ackline::Result<Option<ackline_window::Window>>>>,
    tables: Arc<Tables>,
}

#[pymethods]
impl Windows {
    #[staticmethod]
    fn open(stream: &Stream, settings: &Bound<'_, PyDict>) -> PyResult<Call> {
        use ackline_window::Windows;
        let (stream, settings) = (stream.engine()?, Settings(settings));
        let (since, until) = (settings.get("since", time)?, settings.get("until", time)?);
        let after =
            settings.get("after", text)?.map(|after| after.parse().or_raise()).transpose()?;
        let (every, options) = (settings.get("every", duration)?, options(&settings)?);
        let opened = aside(async move {
            match (every, after, since, until) {
                (Some(every), Some(after), ..) => {
                    Windows::resume(&stream, &after, until, every, options).await
                }
                (Some(every), _, Some(since), _) => {
                    Windows::open(&stream, since, until, every, options).await
                }
                (None, None, Some(since), Some(until)) => {
                    Windows::one(&stream, since..until, options).await
                }
                _ => Err(ackline::Error::usage(
                    "a window needs since and until, and consecutive windows need every with since or after",
                )),
            }
        });
        Ok(Call::new(async move {
            let windows = opened.await?;
            let (stop, result, tables) = (windows.stopper(), Mutex::default(), Arc::default());
            Ok(Self(Owned::new(Arc::new(Series { windows: windows.into(), stop, result, tables }))))
        }))
    }

    fn next(&self) -> PyResult<Call> {
        let series = self.0.get()?.clone();
        Ok(Call::new(async move {
            loop {
                if let Some(result) = series.result.lock().take() {
                    return Ok(result?.map(|window| Window(window, series.tables.clone())));
                }
                let series = series.clone();
                aside(async move {
                    let mut windows = series.windows.lock().await;
                    if series.result.lock().is_none() {
                        let result = windows.next().await;
                        *series.result.lock() = Some(result);
                    }
                    Ok(())
                })
                .await?;
            }
        }))
    }

    fn close(&self) -> PyResult<Call> {
        let series = self.0.get()?.clone();
        series.stop.cancel();
        Ok(Call::unit(aside(async move {
            series.windows.lock().await.close().await;
            Ok(())
        })))
    }
}

fn items<'py>(name: &str, value: &Bound<'py, PyAny>) -> PyResult<Vec<Bound<'py, PyAny>>> {
    let plain = value.is_instance_of::<PyString>() || value.is_instance_of::<PyBytes>();
    value
        .try_iter()
        .ok()
        .filter(|_| !plain)
        .ok_or_else(|| wrong_type(name, "a list", value))?
        .collect()
}

fn segments(value: &Bound<'_, PyAny>, gps: bool) -> PyResult<Segments> {
    if let Ok(path) = value.extract::<PathBuf>() {
        return Segments::read(&path, gps).or_raise();
    }
    let edge = |edge: &Bound<'_, PyAny>| -> PyResult<Time> {
        match edge.is_instance_of::<PyString>() {
            true => time("a segment's time", edge),
            false => time_in_data("a segment's time", edge, gps.then_some(TimeUnit::Gps)),
        }
    };
    let span = |pair| match &items("a segment", pair)?[..] {
        [start, end] => Segments::span(edge(start)?, edge(end)?).or_raise(),
        _ => Err(usage("a segment must be a start and an end")),
    };
    items("segments", value)?.iter().map(span).collect()
}

fn options(settings: &Settings<'_, '_>) -> PyResult<WindowOptions> {
    let listed = |name| settings.get(name, items).map(Option::unwrap_or_default);
    let key = |key| Ok(Bytes::from(label("an expected key", key)?.unwrap_or_default()));
    let rate = |name: &str, rate: &Bound<'_, PyAny>| {
        rate.extract().map_err(|_| wrong_type(name, "a number", rate))
    };
    let mut options = WindowOptions {
        time: match (settings.get("time_field", text)?, settings.get("time_header", text)?) {
            (None, None) => EventTime::Message,
            (Some(field), None) => EventTime::Field(field),
            (None, Some(header)) => EventTime::Header(header),
            _ => return Err(usage("give only one of time_field and time_header")),
        },
        time_unit: settings
            .get("time_unit", text)?
            .map(|unit| unit.parse().or_raise())
            .transpose()?,
        time_format: settings.get("time_format", text)?,
        origin: settings.get("origin", time)?,
        seek_clock: settings
            .get("seek_clock", text)?
            .map(|clock| clock.parse().or_raise())
            .transpose()?,
        shards: listed("shards")?
            .iter()
            .map(|shard| count("a shard", shard))
            .collect::<PyResult<_>>()?,
        lateness: settings.get("lateness", duration)?,
        sample_rate: settings.get("sample_rate", rate)?,
        expect_keys: listed("expect_keys")?.iter().map(key).collect::<PyResult<_>>()?,
        unique: settings.flag("unique")?,
        strict: settings.flag("strict")?,
        retry_cadence: settings.get("retry_cadence", duration)?,
        codec: settings.codec()?,
        ..WindowOptions::default()
    };
    options.segments =
        settings.any("segments")?.map(|given| segments(&given, options.is_gps())).transpose()?;
    settings.set("seek_margin", duration, &mut options.seek_margin)?;
    settings.set("latency_timeout", duration, &mut options.latency_timeout)?;
    settings.set("poll_timeout", duration, &mut options.poll_timeout)?;
    settings.set("max_bytes", size, &mut options.max_bytes)?;
    settings.set("max_depth", count, &mut options.max_depth)?;
    Ok(options)
}

/// One window, with what gives the tables of its series the same columns.
#[pyclass(frozen, module = "ackline._native")]
pub struct Window(ackline_window::Window, Arc<Tables>);

#[pymethods]
impl Window {
    fn report(&self) -> String {
        serde_json::json!(self.0.report()).to_string()
    }

    fn cells(&self, count: usize) -> String {
        serde_json::json!(self.0.cells(count)).to_string()
    }

    fn timeline(&self, width: usize) -> String {
        self.0.timeline(width)
    }

    fn cursor(&self) -> String {
        self.0.cursor().to_string()
    }

    fn events(&self) -> Events {
        Events(self.0.rows().clone(), self.1.clone())
    }

    fn late(&self) -> Events {
        Events(self.0.late().clone(), self.1.clone())
    }

    fn channels(&self, py: Python<'_>) -> PyResult<BTreeMap<String, Events>> {
        let channels = py.detach(|| self.0.channels()).or_raise()?;
        Ok(channels.into_iter().map(|(name, rows)| (name, Events(rows, Arc::default()))).collect())
    }

    fn refresh(&self) -> Call {
        let (window, tables) = (self.0.clone(), self.1.clone());
        let refreshed = aside(async move { window.refresh().await });
        Call::new(async move { Ok(Self(refreshed.await?, tables)) })
    }
}

/// Messages in the order of their event times.
#[pyclass(frozen, module = "ackline._native")]
pub struct Events(ackline_window::Rows, Arc<Tables>);

#[pymethods]
impl Events {
    fn __len__(&self) -> usize {
        self.0.len()
    }

    /// The arguments of `ackline.Event`.
    fn get<'py>(&self, py: Python<'py>, index: usize) -> PyResult<Bound<'py, PyTuple>> {
        let row = self.0.get(index).ok_or_else(|| PyIndexError::new_err("no such message"))?;
        let (headers, time) = (header_list(py, row.record.headers)?, datetime(py, row.time)?);
        (
            row.record.value,
            row.record.key,
            headers,
            time,
            row.time.nanos(),
            row.shard.number,
            row.offset,
        )
            .into_pyobject(py)
    }

    /// The table, and what the user should be told about it.
    fn table(
        &self,
        py: Python<'_>,
        settings: &Bound<'_, PyDict>,
    ) -> PyResult<(Table, Vec<String>)> {
        let shape = Shape::new(&Settings(settings))?;
        let made = py.detach(|| self.1.make(shape, &self.0.batches().collect::<Vec<_>>()));
        made.map_err(|error| {
            raise(error.named(|row| self.0.get(row).map(|row| row.place()).unwrap_or_default()))
        })
    }
}
