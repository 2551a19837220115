//! Handles on messages that are accepted and not yet confirmed.
//!
//! Taking a result from the engine counts as reporting its failure, so each is taken once, in the
//! step that hands it to Python, and is then kept.

use std::sync::{Arc, OnceLock};

use ackline::{Batch, PendingBatch, Writer};
use futures_util::FutureExt;
use parking_lot::Mutex;
use pyo3::{IntoPyObjectExt, prelude::*};

use crate::{
    arguments::optional_duration,
    call::Call,
    error::{OrRaise, named, raise},
    process::Owned,
    receipt::{Receipt, Receipts},
    rows::Chunk,
    then_ack::{Handle, Inputs, Write},
};

fn settled<T>(result: impl Future<Output = T>) -> T {
    result.now_or_never().expect("the write is done")
}

fn block(py: Python<'_>, call: &Call, timeout: Option<&Bound<'_, PyAny>>) -> PyResult<Py<PyAny>> {
    (call.block(py, optional_duration("timeout", timeout)?)?)
        .ok_or_else(|| named("TimeoutError", "the result is not known yet, and the write goes on"))
}

fn awaitable(py: Python<'_>, call: Call) -> PyResult<Bound<'_, PyAny>> {
    py.import("ackline._waiting")?.call_method1("finish", (call,))?.call_method0("__await__")
}

/// The write behind a `Pending` or a `PendingMany`.
pub fn write_of(value: &Bound<'_, PyAny>) -> PyResult<Option<Write>> {
    if let Ok(pending) = value.cast::<Pending>() {
        return Ok(Some(pending.get().0.get()?.write.clone()));
    }
    let Ok(pending) = value.cast::<PendingMany>() else { return Ok(None) };
    Ok(Some(pending.get().0.get()?.last.clone()))
}

/// A message that a writer has accepted. Call `result`, or await it.
///
/// Dropping it cancels nothing: a failure is then raised by the writer's `flush` or `close`.
#[pyclass(frozen, module = "ackline")]
pub struct Pending(Owned<One>);

struct One {
    write: Write,
    result: OnceLock<ackline::Result<ackline::Receipt>>,
}

impl Pending {
    #[inline]
    pub fn new(writer: Writer, pending: ackline::Pending, inputs: &Inputs) -> Self {
        let write = Write { writer, handle: Handle::One(pending) };
        inputs.follow(&write);
        Self(Owned::new(One { write, result: OnceLock::new() }))
    }
}

#[pymethods]
impl Pending {
    /// Whether the result is known.
    fn done(&self) -> PyResult<bool> {
        Ok(self.0.get()?.write.is_done())
    }

    /// Waits for the receipt, or raises the failure. After `timeout` it raises `TimeoutError`.
    #[pyo3(signature = (timeout=None))]
    fn result(this: &Bound<'_, Self>, timeout: Option<&Bound<'_, PyAny>>) -> PyResult<Py<PyAny>> {
        block(this.py(), &Self::_call(this)?, timeout)
    }

    fn _call(this: &Bound<'_, Self>) -> PyResult<Call> {
        let Handle::One(pending) = this.get().0.get()?.write.handle.clone() else { unreachable!() };
        let this = this.clone().unbind();
        let done = async move { (pending.done().await, pending).1 };
        Ok(Call::with(done, move |py, pending| {
            let result = this.get().0.data().result.get_or_init(|| settled(pending.receipt()));
            Receipt(result.clone().or_raise()?).into_py_any(py)
        }))
    }

    fn __await__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        awaitable(this.py(), Self::_call(this)?)
    }

    fn __repr__(&self) -> String {
        let write = &self.0.data().write;
        let state = if write.is_done() { "done" } else { "on its way" };
        format!("<ackline.Pending {}, {state}>", write.writer.name())
    }
}

/// The chunks of one `submit_many`, as the writer accepts them.
#[pyclass(frozen, module = "ackline._native")]
pub struct Shipment(Owned<Load>);

struct Load {
    writer: Writer,
    inputs: Inputs,
    accepted: Arc<Mutex<Vec<PendingBatch>>>,
}

impl Shipment {
    pub fn new(writer: Writer, inputs: Inputs) -> Self {
        Self(Owned::new(Load { writer, inputs, accepted: Arc::default() }))
    }
}

#[pymethods]
impl Shipment {
    fn add(&self, chunk: &Chunk) -> PyResult<Call> {
        let Load { writer, accepted, .. } = self.0.get()?;
        let (writer, accepted, batch) = (writer.clone(), accepted.clone(), chunk.0.clone());
        Ok(Call::unit(async move {
            let pending = writer.submit_batch(batch).await?;
            accepted.lock().push(pending);
            Ok(())
        }))
    }

    /// Gives the handle. Only a `complete` shipment acks its inputs, and one that was cut short has
    /// no handle if nothing of it was accepted.
    fn seal(this: Py<Self>, complete: bool) -> PyResult<Call> {
        let Load { writer, accepted, .. } = this.get().0.get()?;
        let (writer, mut parts) = (writer.clone(), std::mem::take(&mut *accepted.lock()));
        Ok(Call::new(async move {
            if complete && parts.is_empty() {
                // Inputs with no outputs still wait for the writes before them.
                parts.push(writer.submit_batch(Batch::default()).await?);
            }
            let Some(last) = parts.last().cloned() else { return Ok(None) };
            let last = Write { writer, handle: Handle::Many(last) };
            if complete {
                this.get().0.data().inputs.follow(&last);
            }
            Ok(Some(PendingMany(Owned::new(Many { parts, last, receipts: OnceLock::new() }))))
        }))
    }
}

/// Messages that a writer has accepted together. Call `result`, or await it.
///
/// Dropping it cancels nothing: a failure is then raised by the writer's `flush` or `close`.
#[pyclass(frozen, module = "ackline")]
pub struct PendingMany(Owned<Many>);

struct Many {
    parts: Vec<PendingBatch>,
    /// Results come out in order, so all are known once this one's are.
    last: Write,
    receipts: OnceLock<ackline::Receipts>,
}

impl Many {
    fn take_receipts(&self) -> ackline::Receipts {
        let mut receipts = ackline::Receipts::default();
        self.parts.iter().for_each(|part| receipts.append(settled(part.clone().receipts())));
        receipts
    }
}

#[pymethods]
impl PendingMany {
    /// Whether all the results are known.
    fn done(&self) -> PyResult<bool> {
        Ok(self.0.get()?.last.is_done())
    }

    /// Waits for the receipts. If any is failed or unknown it raises the first failure, with all of
    /// them in its `receipts`, unless `check` is false. After `timeout` it raises `TimeoutError`.
    #[pyo3(signature = (timeout=None, *, check=true))]
    fn result(
        this: &Bound<'_, Self>,
        timeout: Option<&Bound<'_, PyAny>>,
        check: bool,
    ) -> PyResult<Py<PyAny>> {
        block(this.py(), &Self::_call(this, check)?, timeout)
    }

    fn _call(this: &Bound<'_, Self>, check: bool) -> PyResult<Call> {
        let (last, this) = (this.get().0.get()?.last.clone(), this.clone().unbind());
        Ok(Call::with(async move { last.done().await }, move |py, ()| {
            let many = this.get().0.data();
            let receipts = many.receipts.get_or_init(|| many.take_receipts()).clone();
            let receipts = match receipts.confirmed() {
                Ok(receipts) => receipts,
                Err(unconfirmed) if !check => unconfirmed.receipts,
                Err(unconfirmed) => {
                    let error = raise(unconfirmed.error);
                    error.value(py).setattr("receipts", Receipts(unconfirmed.receipts))?;
                    return Err(error);
                }
            };
            Receipts(receipts).into_py_any(py)
        }))
    }

    fn __await__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        awaitable(this.py(), Self::_call(this, true)?)
    }

    fn __repr__(&self) -> String {
        let last = &self.0.data().last;
        let state = if last.is_done() { "done" } else { "on their way" };
        format!("<ackline.PendingMany {}, {state}>", last.writer.name())
    }
}
