//! A message in Python's hands.

use std::sync::Arc;

use ackline::RecordRef;
use pyo3::{
    prelude::*,
    sync::PyOnceLock,
    types::{PyBytes, PyList, PyString},
};

use crate::{
    arguments::{self, optional_duration},
    error::named,
    json_load,
    process::Owned,
    reader::Origin,
    record,
    run::Reply,
    then_ack::Tie,
};

/// One message that a reader has handed over.
///
/// It comes again unless it is acked. Keeping it keeps its whole batch in memory.
#[pyclass(frozen, module = "ackline")]
pub struct Message(Owned<Held>);

struct Held {
    message: ackline::Message,
    origin: Arc<Origin>,
    tie: Tie,
    reply: Reply,
}

impl Message {
    #[inline]
    pub fn new(message: ackline::Message, origin: Arc<Origin>, reply: Reply) -> Self {
        Self(Owned::new(Held { message, origin, tie: Tie::default(), reply }))
    }

    #[inline]
    pub fn data(&self) -> &ackline::Message {
        &self.0.data().message
    }

    /// The message, if an ack or a nack can still count.
    #[inline]
    pub fn live(&self) -> PyResult<&ackline::Message> {
        let held = self.0.get()?;
        held.origin.require_open()?;
        Ok(&held.message)
    }

    pub fn record(&self) -> RecordRef<'_> {
        self.data().record()
    }

    pub fn origin(&self) -> &Arc<Origin> {
        &self.0.data().origin
    }

    pub fn tie(&self) -> &Tie {
        &self.0.data().tie
    }

    pub fn reply(&self) -> &Reply {
        &self.0.data().reply
    }

    fn unreadable(&self, what: &str, cause: impl std::fmt::Display) -> PyErr {
        let (stream, place) = (&self.0.data().origin.name, self.data().place());
        named("DataError", format!("{stream}: {place} is not {what}: {cause}"))
    }
}

#[pymethods]
impl Message {
    /// The value. `None`, a tombstone, differs from empty.
    #[getter]
    fn value(&self) -> Option<&[u8]> {
        self.data().value()
    }

    /// The key, or `None`.
    #[getter]
    fn key(&self) -> Option<&[u8]> {
        self.data().key()
    }

    /// The headers as `(name, value)` pairs, in order. A name may repeat.
    #[getter]
    fn headers<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyList>> {
        record::header_list(py, self.data().headers())
    }

    /// The value of the last header with this name, or `None`.
    fn header(&self, name: &Bound<'_, PyAny>) -> PyResult<Option<&[u8]>> {
        Ok(self.data().headers().get(&record::header_name(name)?))
    }

    /// When the event happened, or else when it was written: in UTC, to the microsecond.
    #[getter]
    fn time<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        self.data().time().map(|time| arguments::datetime(py, time)).transpose()
    }

    /// The same time in nanoseconds since 1970.
    #[getter]
    fn time_ns(&self) -> Option<i64> {
        self.data().time().map(ackline::Time::nanos)
    }

    /// On a log, the cursor after it and after all that its reader handed over before it.
    #[getter]
    fn cursor(&self) -> Option<String> {
        self.data().cursor().map(|cursor| cursor.to_string())
    }

    /// On a log, its shard's number.
    #[getter]
    fn shard(&self) -> Option<u32> {
        self.data().shard()
    }

    /// On a log, its offset in its shard.
    #[getter]
    fn offset(&self) -> Option<u64> {
        self.data().offset()
    }

    /// Which of the address's topics it came from.
    #[getter]
    fn topic(&self) -> &str {
        self.data().topic()
    }

    /// The back end's id for it, on a queue that gives one.
    #[getter]
    fn id(&self) -> Option<String> {
        self.data().id().map(|id| String::from_utf8_lossy(id).into_owned())
    }

    /// The key by which a fair queue shares out its deliveries.
    #[getter]
    fn fairness_key(&self) -> Option<String> {
        self.data().fairness_key().map(|key| String::from_utf8_lossy(&key).into_owned())
    }

    /// How often it has been delivered, this time included. On a log each reader counts from 1.
    #[getter]
    fn attempt(&self) -> u32 {
        self.data().attempt()
    }

    /// Its step, if it comes from a history: in a replay, or first after a reset.
    #[getter]
    fn step(&self) -> Option<u64> {
        self.data().step()
    }

    /// Whether the group had acked it before the reader opened, as it may have after a rewind.
    #[getter]
    fn consumed_before(&self) -> bool {
        self.data().consumed_before()
    }

    /// False once its lease has run out, its shard is leaving, or its reader has closed.
    #[getter]
    fn held(&self) -> bool {
        self.live().is_ok_and(ackline::Message::is_held)
    }

    /// The value as UTF-8 text. Raises `DataError` if it is null or not UTF-8.
    fn text<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyString>> {
        let value = self.data().value().ok_or_else(|| self.unreadable("text", "it is null"))?;
        let text = std::str::from_utf8(value).map_err(|cause| self.unreadable("text", cause))?;
        Ok(PyString::new(py, text))
    }

    /// The value parsed as JSON, or `None` if it is null. Raises `DataError` if it is not JSON.
    fn json<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        static LOADS: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let value = self.data().value().unwrap_or(b"null");
        if let Some(parsed) = json_load::load(py, value) {
            return Ok(parsed);
        }
        LOADS.import(py, "json", "loads")?.call1((PyBytes::new(py, value),)).map_err(|cause| {
            if !cause.is_instance_of::<pyo3::exceptions::PyException>(py) {
                return cause;
            }
            self.unreadable("JSON", cause.value(py))
        })
    }

    /// Says that it is dealt with. The ack is stored within moments, and the reader's `flush` or
    /// `close` waits for that. Acks may come in any order, and a second one does nothing.
    fn ack(&self) -> PyResult<()> {
        self.live().map(ackline::Message::ack)
    }

    /// Asks for it again after `delay`, or else after the retry policy's backoff. A queue that takes
    /// a `reason` is told it, and in a run it is the cause that a dead letter records.
    #[pyo3(signature = (delay=None, *, reason=None))]
    fn nack(&self, delay: Option<&Bound<'_, PyAny>>, reason: Option<&str>) -> PyResult<()> {
        let (delay, message) = (optional_duration("delay", delay)?, self.live()?);
        let message = reason.map_or(message, |reason| message.because(reason));
        delay.map_or_else(|| message.nack(), |delay| message.nack_after(delay));
        Ok(())
    }

    fn __repr__(&self) -> String {
        let message = self.data();
        let size =
            message.value().map_or("null".to_owned(), |value| format!("{} bytes", value.len()));
        let place = match (message.shard().zip(message.offset()), self.id()) {
            (Some((shard, offset)), _) => format!(" shard={shard} offset={offset}"),
            (None, id) => id.map(|id| format!(" id={id}")).unwrap_or_default(),
        };
        format!("<ackline.Message {}{place}, {size}>", self.0.data().origin.name)
    }
}
