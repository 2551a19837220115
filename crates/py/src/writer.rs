//! A writer. `ackline.Writer` and `ackline.aio.Writer` wrap it.

use ackline::{Record, WriterStats};
use parking_lot::Mutex;
use pyo3::{IntoPyObjectExt, prelude::*, types::PyDict};

use crate::{
    call::Call,
    error::OrRaise,
    exit::{End, Entry},
    json_dump::Limits,
    pending::{Pending, Shipment},
    process::Owned,
    record::{Converter, Extras},
    rows::Rows,
    settings::Settings,
    then_ack::Inputs,
};

/// An open writer.
#[pyclass(frozen, module = "ackline._native")]
pub struct Writer(Owned<Open>);

struct Open {
    writer: ackline::Writer,
    entry: Entry,
    limits: Limits,
    /// For whichever thread comes first. Converting may run Python code, so none waits for it.
    converter: Mutex<Converter>,
}

impl Writer {
    pub fn new(writer: ackline::Writer, limits: Limits) -> Self {
        let entry = Entry::new(End::Writer(writer.clone()));
        Self(Owned::new(Open { writer, entry, limits, converter: Converter::new(limits).into() }))
    }
}

/// The fields of `WriterStats`.
pub fn counts(stats: WriterStats) -> [u64; 5] {
    [stats.accepted, stats.stored, stats.duplicates, stats.failed, stats.unknown]
}

#[pymethods]
impl Writer {
    /// The handle, or a call that gives it if accepting the message needs a wait.
    fn submit(
        &self,
        value: &Bound<'_, PyAny>,
        key: Option<&Bound<'_, PyAny>>,
        headers: Option<&Bound<'_, PyAny>>,
        time: Option<&Bound<'_, PyAny>>,
        then_ack: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Py<PyAny>> {
        let Open { writer, limits, converter, .. } = self.0.get()?;
        let (extras, inputs) = (Extras::new(key, headers, time)?, Inputs::new(then_ack)?);
        let (mut shared, mut own) = (converter.try_lock(), Converter::new(*limits));
        let accepted =
            shared.as_deref_mut().unwrap_or(&mut own).convert(value, &extras, |record| {
                let pending = writer.try_submit(record.clone())?;
                Ok(pending.ok_or_else(|| Record::from(record)))
            })?;
        let writer = writer.clone();
        match accepted.or_raise()? {
            Ok(pending) => Pending::new(writer, pending, &inputs).into_py_any(value.py()),
            Err(record) => Call::new(async move {
                let pending = writer.submit(record).await?;
                Ok(Pending::new(writer, pending, &inputs))
            })
            .into_py_any(value.py()),
        }
    }

    fn rows(&self, source: &Bound<'_, PyAny>, settings: &Bound<'_, PyDict>) -> PyResult<Rows> {
        Rows::new(source, &Settings(settings), self.0.get()?.limits)
    }

    fn shipment(&self, then_ack: Option<&Bound<'_, PyAny>>) -> PyResult<Shipment> {
        Ok(Shipment::new(self.0.get()?.writer.clone(), Inputs::new(then_ack)?))
    }

    fn flush(&self) -> PyResult<Call> {
        let writer = self.0.get()?.writer.clone();
        Ok(Call::unit(async move { writer.flush().await }))
    }

    /// Waits until any message has failed for good, and gives that failure without raising it.
    fn failure(&self) -> PyResult<Call> {
        let writer = self.0.get()?.writer.clone();
        let failure = async move { writer.failure().await };
        Ok(Call::with(failure, |py, error| crate::error::raise(error).into_py_any(py)))
    }

    fn close(&self, hurried: bool) -> Call {
        match self.0.get() {
            Ok(open) => Call::unit(open.entry.close(hurried)),
            // A child that leaves an inherited `with` block must leave the parent's writer alone.
            Err(_) => Call::unit(async { Ok(()) }),
        }
    }

    fn stats(&self) -> PyResult<[u64; 5]> {
        Ok(counts(self.0.get()?.writer.stats()))
    }
}
