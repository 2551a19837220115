//! Several messages in Python's hands. `ackline.Batch` wraps it.

use std::sync::Arc;

use ackline::MessageBatch;
use pyo3::{
    exceptions::PyIndexError,
    intern,
    prelude::*,
    types::{PyDict, PyList},
};

use crate::{
    arguments::optional_duration,
    error::raise,
    message::Message,
    process::Owned,
    reader::Origin,
    run::Reply,
    settings::Settings,
    table::{Shape, Table},
    then_ack::Tie,
};

/// Messages in the order in which a reader handed them over.
#[pyclass(frozen, module = "ackline._native")]
pub struct Batch(Owned<Held>);

struct Held {
    parts: Vec<MessageBatch>,
    /// The number of messages up to the end of each part.
    ends: Vec<usize>,
    origin: Arc<Origin>,
    tie: Tie,
}

impl Batch {
    pub fn new(parts: Vec<MessageBatch>, origin: Arc<Origin>) -> Self {
        let mut end = 0;
        let ends = parts.iter().map(|part| (end += part.len(), end).1).collect();
        Self(Owned::new(Held { parts, ends, origin, tie: Tie::default() }))
    }

    /// What an `ackline.Batch` wraps, if `value` is one.
    pub fn inside<'py>(value: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, Self>>> {
        let inner = value.getattr_opt(intern!(value.py(), "_native"))?;
        Ok(inner.and_then(|inner| inner.cast_into().ok()))
    }

    pub fn parts(&self) -> &[MessageBatch] {
        &self.0.data().parts
    }

    /// The parts, if an ack or a nack can still count.
    pub fn live(&self) -> PyResult<&[MessageBatch]> {
        self.0.get()?.origin.require_open().map(|()| self.parts())
    }

    pub fn origin(&self) -> &Arc<Origin> {
        &self.0.data().origin
    }

    pub fn tie(&self) -> &Tie {
        &self.0.data().tie
    }

    fn find(&self, index: usize) -> Option<ackline::Message> {
        let Held { parts, ends, .. } = self.0.data();
        let number = ends.partition_point(|end| *end <= index);
        let part = parts.get(number)?;
        part.get(index + part.len() - ends[number])
    }
}

#[pymethods]
impl Batch {
    fn __len__(&self) -> usize {
        self.0.data().ends.last().copied().unwrap_or(0)
    }

    fn __getitem__(&self, index: usize) -> PyResult<Message> {
        let message = self.find(index).ok_or_else(|| PyIndexError::new_err("no such message"))?;
        Ok(Message::new(message, self.0.get()?.origin.clone(), Reply::default()))
    }

    fn values<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyList>> {
        let list = PyList::empty(py);
        for records in self.parts().iter().map(MessageBatch::records) {
            records.iter().try_for_each(|record| list.append(record.value))?;
        }
        Ok(list)
    }

    #[getter]
    fn name(&self) -> &str {
        &self.0.data().origin.name
    }

    #[getter]
    fn cursor(&self) -> Option<String> {
        self.parts().last()?.cursor().map(|cursor| cursor.to_string())
    }

    fn ack(&self) -> PyResult<()> {
        self.live().map(|parts| parts.iter().for_each(MessageBatch::ack))
    }

    #[pyo3(signature = (delay, reason=None))]
    fn nack(&self, delay: Option<&Bound<'_, PyAny>>, reason: Option<&str>) -> PyResult<()> {
        let delay = optional_duration("delay", delay)?;
        for part in self.live()? {
            let part = reason.map_or(part, |reason| part.because(reason));
            delay.map_or_else(|| part.nack(), |delay| part.nack_after(delay));
        }
        Ok(())
    }

    /// The table, and what the user should be told about it.
    fn table(
        &self,
        py: Python<'_>,
        settings: &Bound<'_, PyDict>,
    ) -> PyResult<(Table, Vec<String>)> {
        let (shape, origin) = (Shape::new(&Settings(settings))?, &self.0.get()?.origin);
        let made = py.detach(|| {
            let records: Vec<_> = self.parts().iter().map(MessageBatch::records).collect();
            origin.tables.make(shape, &records)
        });
        made.map_err(|error| {
            let place = |row| self.find(row).map(|message| message.place()).unwrap_or_default();
            raise(error.named(place).on(&origin.name))
        })
    }
}
