//! `ackline._native.history`: history files, and what their readers need beside a live one's.

mod step;

use std::path::Path;

use pyo3::{prelude::*, types::PyDict};

use crate::{
    arguments::count,
    batch::Batch,
    call::{Call, aside},
    error::OrRaise,
    reader::Reader,
    settings::{Settings, path},
    stream::Stream,
};

#[pymodule(submodule, name = "history", module = "ackline._native")]
pub mod history_module {
    #[pymodule_export]
    use super::{
        History, gather, gathered, give_back, recorded_in,
        step::{Fetcher, describe, load, nbytes, places, record},
        step_goes_on,
    };
}

/// A history file. `ackline.History` wraps it.
#[pyclass(frozen, module = "ackline._native.history")]
pub struct History(ackline::History);

impl History {
    /// With `offline`, only the codec of `stream` counts.
    fn source(&self, stream: &Stream, offline: bool) -> PyResult<ackline::Stream> {
        let stream = stream.engine()?;
        Ok(match (offline, stream.codec()) {
            (true, Some(codec)) => self.0.offline().with_codec(codec.clone()),
            (true, None) => self.0.offline(),
            (false, _) => stream,
        })
    }
}

#[pymethods]
impl History {
    #[staticmethod]
    fn open(file: &Bound<'_, PyAny>) -> PyResult<Call> {
        let file = path("a history", file)?;
        Ok(Call::new(async { ackline::History::open(file).await.map(Self) }))
    }

    /// Its stream's name, its steps, its messages, whether it has bodies, and its unsure steps.
    fn facts(&self) -> (&str, u64, u64, bool, Option<u64>) {
        let history = &self.0;
        (
            history.name(),
            history.steps(),
            history.messages(),
            history.has_bodies(),
            history.unsure(),
        )
    }

    fn address(&self, with_options: bool) -> PyResult<Option<String>> {
        self.0.address(with_options).or_raise()
    }

    fn replay(
        &self,
        stream: &Stream,
        offline: bool,
        settings: &Bound<'_, PyDict>,
    ) -> PyResult<Call> {
        let (history, stream) = (self.0.clone(), self.source(stream, offline)?);
        let settings = Settings(settings);
        let (first, options) = (settings.get("from_step", count)?, settings.reader(&stream)?);
        let opened =
            aside(async move { history.replay(&stream, first.unwrap_or(1), options).await });
        Ok(Call::new(async move { Ok(Reader::new(opened.await?)) }))
    }

    fn export(&self, stream: &Stream, offline: bool, to: &Bound<'_, PyAny>) -> PyResult<Call> {
        let (history, stream, to) =
            (self.0.clone(), self.source(stream, offline)?, path("to", to)?);
        Ok(Call::unit(aside(async move { history.export(&stream, to).await })))
    }

    fn verify(&self, stream: &Stream, offline: bool) -> PyResult<Call> {
        let (history, stream) = (self.0.clone(), self.source(stream, offline)?);
        Ok(Call::unit(aside(async move { history.verify(&stream).await })))
    }
}

/// `Reader.take`, for a part of a batch. With `fails`, an error ends the read.
#[pyfunction]
fn gather(py: Python<'_>, reader: &Reader, most: usize, fails: bool) -> PyResult<Py<PyAny>> {
    reader.gather(py, most, fails)
}

/// Records that a batch of gathered parts reaches the user.
#[pyfunction]
fn gathered(reader: &Reader, batch: &Batch, most: usize) -> PyResult<()> {
    reader.gathered(batch, most)
}

/// If the batch comes from a history: whether the next messages were in the same batch.
#[pyfunction]
fn step_goes_on(batch: &Batch) -> Option<bool> {
    batch.parts().last()?.step_goes_on()
}

/// Has messages that never reached the user handed over again. A nack would count as a failure.
#[pyfunction]
fn give_back(batch: &Batch) -> PyResult<()> {
    batch.live().map(|parts| parts.iter().for_each(ackline::MessageBatch::put_back))
}

/// The file that a reader records in.
#[pyfunction]
fn recorded_in(reader: &Reader) -> Option<std::path::PathBuf> {
    reader.history_path().map(Path::to_owned)
}
