//! What Python gives as a message, and messages as `ackline.Record`.

use ackline::{Batch, BatchBuilder, Headers, RecordRef, Time};
use pyo3::{
    intern,
    prelude::*,
    sync::PyOnceLock,
    types::{
        PyByteArray, PyBytes, PyDict, PyFloat, PyList, PyMapping, PyMemoryView, PyString, PyTuple,
        PyType,
    },
};

use crate::{
    arguments,
    error::{self, wrong_type},
    json_dump::{self, Limits},
    message::Message,
};

pub fn record_class(py: Python<'_>) -> PyResult<&Bound<'_, PyType>> {
    static CLASS: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    CLASS.import(py, "ackline._record", "Record")
}

/// The parts of a message other than its value.
#[derive(Clone, Default)]
pub struct Extras {
    pub key: Option<Vec<u8>>,
    /// In the packed form.
    pub headers: Vec<u8>,
    pub time: Option<Time>,
}

type Argument<'a, 'py> = Option<&'a Bound<'py, PyAny>>;

impl Extras {
    #[inline]
    pub fn new(key: Argument, headers: Argument, time: Argument) -> PyResult<Self> {
        Ok(Self {
            key: key.map(|key| label("a key", key)).transpose()?.flatten(),
            headers: headers.map(pack_headers).transpose()?.unwrap_or_default(),
            time: time.map(|time| arguments::time("a time", time)).transpose()?,
        })
    }

    pub fn over_all(&self, batch: Batch) -> Batch {
        if self.key.is_none() && self.headers.is_empty() && self.time.is_none() {
            return batch;
        }
        let mut builder = BatchBuilder::default();
        batch.iter().for_each(|record| self.over(record, |record| builder.push(record)));
        builder.finish()
    }

    /// A key or time from here replaces the record's own, and these headers follow the record's.
    #[inline]
    fn over<R>(&self, record: RecordRef<'_>, take: impl FnOnce(RecordRef<'_>) -> R) -> R {
        let mut joined = Vec::new();
        let headers = match (record.headers.is_empty(), self.headers.is_empty()) {
            (_, true) => record.headers,
            (true, false) => Headers::from_packed(&self.headers),
            (false, false) => {
                record.headers.for_each(|(name, value)| Headers::pack(&mut joined, name, value));
                joined.extend(&self.headers);
                Headers::from_packed(&joined)
            }
        };
        let (key, time) = (self.key.as_deref().or(record.key), self.time.or(record.time));
        take(RecordRef { value: record.value, key, headers, time })
    }
}

/// The bytes of a key or of a header's value.
pub fn label(what: &str, value: &Bound<'_, PyAny>) -> PyResult<Option<Vec<u8>>> {
    if let Ok(text) = value.cast::<PyString>() {
        return Ok(Some(error::utf8(text)?.into()));
    }
    if value.is_none() {
        return Ok(None);
    }
    if let Some(bytes) = binary(value)? {
        return Ok(Some(bytes.as_bytes().into()));
    }
    let Some(text) = json_dump::scalar_text(what, value)? else { return Ok(None) };
    // pandas turns integers into floats, and a key must not change with that.
    let whole = text.strip_suffix(".0").filter(|_| value.is_instance_of::<PyFloat>());
    Ok(Some(whole.unwrap_or(&text).into()))
}

fn binary<'py>(value: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyBytes>>> {
    if let Ok(bytes) = value.cast::<PyBytes>() {
        Ok(Some(bytes.clone()))
    } else if value.is_instance_of::<PyByteArray>() || value.is_instance_of::<PyMemoryView>() {
        Ok(Some(value.py().get_type::<PyBytes>().call1((value,))?.cast_into()?))
    } else {
        Ok(None)
    }
}

fn pack_headers(headers: &Bound<'_, PyAny>) -> PyResult<Vec<u8>> {
    let wrong = |value| wrong_type("headers", "a dict, or a list of (name, value) pairs", value);
    let pairs = if headers.is_instance_of::<PyList>() || headers.is_instance_of::<PyTuple>() {
        headers.clone()
    } else {
        headers.cast::<PyMapping>().map_err(|_| wrong(headers))?.items()?.into_any()
    };
    let mut packed = Vec::new();
    for pair in pairs.try_iter()? {
        let pair = pair?;
        let is_pair = (pair.is_instance_of::<PyTuple>() || pair.is_instance_of::<PyList>())
            && pair.len()? == 2;
        if !is_pair {
            return Err(wrong_type("a header", "a (name, value) pair", &pair));
        }
        let name = header_name(&pair.get_item(0)?)?;
        Headers::pack(
            &mut packed,
            &name,
            label("a header's value", &pair.get_item(1)?)?.as_deref(),
        );
    }
    Ok(packed)
}

/// A name that is not UTF-8 is a `str` with surrogate escapes, as a file's name would be.
pub fn header_name(name: &Bound<'_, PyAny>) -> PyResult<Vec<u8>> {
    match name.cast::<PyString>().map(|text| text.to_str()) {
        Ok(Ok(text)) => Ok(text.into()),
        Ok(Err(_)) => name.call_method1("encode", ("utf-8", "surrogateescape"))?.extract(),
        Err(_) => (binary(name)?.map(|bytes| bytes.as_bytes().into()))
            .ok_or_else(|| wrong_type("a header's name", "a str", name)),
    }
}

pub fn header_list<'py>(py: Python<'py>, headers: Headers<'_>) -> PyResult<Bound<'py, PyList>> {
    let list = PyList::empty(py);
    for (name, value) in headers {
        let name = match std::str::from_utf8(name) {
            Ok(name) => PyString::new(py, name).into_any(),
            Err(_) => {
                PyBytes::new(py, name).call_method1("decode", ("utf-8", "surrogateescape"))?
            }
        };
        list.append((name, value))?;
    }
    Ok(list)
}

/// The arguments of `ackline.Record`.
pub fn fields<'py>(py: Python<'py>, record: RecordRef<'_>) -> PyResult<Bound<'py, PyTuple>> {
    let time = record.time.map(|time| arguments::datetime(py, time)).transpose()?;
    (record.value, record.key, header_list(py, record.headers)?, time).into_pyobject(py)
}

/// Turns Python values into messages, through a buffer that it keeps.
#[derive(Default)]
pub struct Converter {
    limits: Limits,
    json: Vec<u8>,
}

impl Converter {
    pub fn new(limits: Limits) -> Self {
        Self { limits, json: Vec::new() }
    }

    /// Gives `take` the message for a value, a `Record` or a `Message`.
    #[inline]
    pub fn convert<R>(
        &mut self,
        item: &Bound<'_, PyAny>,
        extras: &Extras,
        take: impl FnOnce(RecordRef<'_>) -> R,
    ) -> PyResult<R> {
        let plain = item.is_instance_of::<PyBytes>()
            || item.is_instance_of::<PyDict>()
            || item.is_instance_of::<PyString>();
        if !plain {
            if let Ok(message) = item.cast::<Message>() {
                return Ok(extras.over(message.get().record(), take));
            }
            if item.is_instance(record_class(item.py())?)? {
                return self.convert_record(item, extras, take);
            }
        }
        let value = self.value(item)?;
        let record = RecordRef { value: value.bytes(item)?, ..RecordRef::default() };
        Ok(extras.over(record, take))
    }

    fn convert_record<R>(
        &mut self,
        record: &Bound<'_, PyAny>,
        extras: &Extras,
        take: impl FnOnce(RecordRef<'_>) -> R,
    ) -> PyResult<R> {
        let py = record.py();
        let field = |name| record.getattr(name).map(|value| Some(value).filter(|v| !v.is_none()));
        let own = Extras::new(
            field(intern!(py, "key"))?.as_ref(),
            field(intern!(py, "headers"))?.as_ref(),
            field(intern!(py, "time"))?.as_ref(),
        )?;
        let item = record.getattr(intern!(py, "value"))?;
        let value = self.value(&item)?;
        let record = RecordRef { value: value.bytes(&item)?, ..RecordRef::default() };
        Ok(own.over(record, |record| extras.over(record, take)))
    }

    #[inline]
    fn value(&mut self, item: &Bound<'_, PyAny>) -> PyResult<Value<'_>> {
        if item.is_instance_of::<PyBytes>() || item.is_instance_of::<PyString>() || item.is_none() {
            return Ok(Value::Itself);
        }
        self.json.clear();
        if item.is_instance_of::<PyDict>() || item.is_instance_of::<PyList>() {
            json_dump::dump(item, self.limits, &mut self.json)?;
        } else if let Some(bytes) = binary(item)? {
            self.json.extend(bytes.as_bytes());
        } else if item.cast::<PyMapping>().is_ok() || item.hasattr("__dataclass_fields__")? {
            json_dump::dump(item, self.limits, &mut self.json)?;
        } else {
            let expected = "bytes, a str, None, or a dict, list or dataclass to write as JSON";
            return Err(wrong_type("a message", expected, item));
        }
        Ok(Value::Written(&self.json))
    }
}

enum Value<'a> {
    /// The item's own bytes, or null.
    Itself,
    Written(&'a [u8]),
}

impl<'a> Value<'a> {
    #[inline]
    fn bytes(self, item: &'a Bound<'_, PyAny>) -> PyResult<Option<&'a [u8]>> {
        if let Self::Written(bytes) = self {
            Ok(Some(bytes))
        } else if let Ok(bytes) = item.cast::<PyBytes>() {
            Ok(Some(bytes.as_bytes()))
        } else if let Ok(text) = item.cast::<PyString>() {
            Ok(Some(error::utf8(text)?.as_bytes()))
        } else {
            Ok(None)
        }
    }
}
