//! Single steps, as a workflow's history holds them: JSON text, and the stored bytes beside it.

use std::sync::Arc;

use ackline::{
    Bytes, MessageBatch,
    history::{self, Step},
};
use pyo3::{prelude::*, types::PyTuple};
use tokio::sync::Mutex;

use crate::{
    batch::Batch,
    call::{Call, aside},
    error::OrRaise,
    process::{Owned, Process},
    reader::Origin,
    record::{Converter, Extras, fields},
    stream::Stream,
};

/// The step and the stored bytes of a log's batch.
#[pyfunction]
pub fn describe(py: Python<'_>, batch: &Batch) -> PyResult<(String, Vec<u8>)> {
    let (step, stored) = py.detach(|| Step::describe(batch.parts())).or_raise()?;
    Ok((step.to_string(), stored))
}

/// A step's ranges, in words.
#[pyfunction]
pub fn places(step: &str) -> PyResult<String> {
    Ok(step.parse::<Step>().or_raise()?.places())
}

/// Verifies stored bytes, and gives their batch. The stream lends its name and its codec, and
/// `topic` stands in where the step names none.
#[pyfunction]
pub fn load(step: &str, stored: &[u8], stream: Option<&Stream>, topic: String) -> PyResult<Call> {
    let (mut step, stored): (Step, _) = (step.parse().or_raise()?, Bytes::copy_from_slice(stored));
    if step.topics.is_empty() {
        step.topics.push(topic);
    }
    let (stream, mut origin) = (stream.map(Stream::engine).transpose()?, Origin::default());
    origin.name = stream.as_ref().map_or("the recorded stream", ackline::Stream::name).to_owned();
    let loaded = aside(async move { step.load(stored, stream.as_ref()).await });
    Ok(Call::new(async move { Ok(Batch::new(loaded.await?, Arc::new(origin))) }))
}

/// The bytes of a batch's values, keys and headers.
#[pyfunction]
pub fn nbytes(batch: &Batch) -> usize {
    batch.parts().iter().map(MessageBatch::records).map(|all| all.size_of(0..all.len())).sum()
}

/// The value, key, headers and time that a writer would make of these.
#[pyfunction]
pub fn record<'py>(
    value: &Bound<'py, PyAny>,
    key: Option<&Bound<'py, PyAny>>,
    headers: Option<&Bound<'py, PyAny>>,
    time: Option<&Bound<'py, PyAny>>,
) -> PyResult<Bound<'py, PyTuple>> {
    let extras = Extras::new(key, headers, time)?;
    Converter::default().convert(value, &extras, |record| fields(value.py(), record))?
}

/// Fetches steps over a connection that it keeps. Its calls take turns.
#[pyclass(frozen, module = "ackline._native.history")]
pub struct Fetcher(Owned<Open>);

struct Open(Arc<Mutex<history::Fetcher>>);

impl Drop for Open {
    fn drop(&mut self) {
        let fetcher = self.0.clone();
        Process::get().runtime.spawn(async move { fetcher.lock().await.close().await });
    }
}

#[pymethods]
impl Fetcher {
    #[new]
    fn new(stream: &Stream) -> PyResult<Self> {
        let fetcher = history::Fetcher::new(&stream.engine()?);
        Ok(Self(Owned::new(Open(Arc::new(Mutex::new(fetcher))))))
    }

    fn fetch(&self, step: &str) -> PyResult<Call> {
        let (fetcher, step): (_, Step) = (self.0.get()?.0.clone(), step.parse().or_raise()?);
        Ok(Call::new(aside(async move { fetcher.lock().await.fetch(&step).await })))
    }

    fn close(&self) -> PyResult<Call> {
        let fetcher = self.0.get()?.0.clone();
        Ok(Call::unit(aside(async move {
            fetcher.lock().await.close().await;
            Ok(())
        })))
    }
}
