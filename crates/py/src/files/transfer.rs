//! A send or a receive that runs on the runtime, while Python threads watch it and take its files.

use std::sync::Arc;

use ackline::{Error, ErrorKind, HandlerError, Record};
use ackline_files::{Control, Processing, Progress, WholeFile};
use ackline_openmsi::{Counts, Heartbeat, HeartbeatOptions, Tally};
use parking_lot::Mutex;
use pyo3::{IntoPyObjectExt, prelude::*, types::PyDict};
use serde_json::Value;
use tokio::{
    sync::{mpsc, oneshot, watch},
    task::AbortHandle,
};

use super::{options, reports};
use crate::{
    arguments,
    call::Call,
    error::OrRaise,
    process::{Owned, Process},
    record::{Converter, Extras},
    settings::Settings,
    stream::Stream,
};

type Outcome = Result<Option<Record>, HandlerError>;
type Attempt = (WholeFile, oneshot::Sender<Outcome>);

/// One call of `send`, `receive` or `process`. Dropping it ends that, as safely as a kill.
#[pyclass(frozen, module = "ackline._native.files")]
pub struct Transfer(Owned<Running>);

struct Running {
    control: Control,
    task: AbortHandle,
    /// Its sender is dropped when the task ends, however that happens.
    report: watch::Receiver<Option<ackline::Result<String>>>,
    attempts: Arc<tokio::sync::Mutex<mpsc::UnboundedReceiver<Attempt>>>,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.task.abort();
    }
}

fn abandoned() -> Error {
    Error::new(ErrorKind::Other, "the transfer was ended before it was done")
}

fn tally(messages: u64, bytes: u64) -> Option<Tally> {
    Some(Tally { messages, bytes })
}

#[pyfunction]
pub fn send(
    source: &Bound<'_, PyAny>,
    stream: &Stream,
    settings: &Bound<'_, PyDict>,
) -> PyResult<Transfer> {
    let (stream, settings) = (stream.engine()?, Settings(settings));
    let (source, options) = (options::path("the source", source)?, options::sending(&settings)?);
    let heartbeat = options::heartbeat(&stream, &settings)?;
    let counts =
        |now: Progress| Counts { produced: tally(now.chunks, now.bytes), ..Counts::default() };
    let run = |control: Control| async move {
        Ok(reports::sent(&ackline_files::send(&source, &stream, options, &control).await?))
    };
    Ok(Transfer::start(run, mpsc::unbounded_channel().1, heartbeat, counts))
}

#[pyfunction]
pub fn receive(
    stream: &Stream,
    folder: &Bound<'_, PyAny>,
    settings: &Bound<'_, PyDict>,
) -> PyResult<Transfer> {
    let (stream, settings) = (stream.engine()?, Settings(settings));
    // It holds no more than the handlers that may run at a time.
    let (inbox, attempts) = mpsc::unbounded_channel();
    let handler = move |file| {
        let (reply, outcome) = oneshot::channel();
        _ = inbox.send((file, reply));
        async move { outcome.await.unwrap_or_else(|_| Err(HandlerError::Fatal(abandoned()))) }
    };
    let processing = settings.any("concurrency")?.map(|_| Processing::new(handler));
    let folder = options::path("the folder", folder)?;
    let options = options::receiving(&stream, &settings, processing)?;
    let heartbeat = options::heartbeat(&stream, &settings)?;
    let produces = settings.any("results")?.is_some();
    let counts = move |now: Progress| Counts {
        produced: tally(now.results, now.result_bytes).filter(|_| produces),
        read: tally(now.messages_read, now.bytes_read),
        processed: tally(now.chunks, now.bytes),
    };
    let run = |control: Control| async move {
        Ok(reports::received(&ackline_files::receive(&stream, &folder, options, &control).await?))
    };
    Ok(Transfer::start(run, attempts, heartbeat, counts))
}

impl Transfer {
    fn start<F: Future<Output = ackline::Result<Value>> + Send + 'static>(
        run: impl FnOnce(Control) -> F,
        attempts: mpsc::UnboundedReceiver<Attempt>,
        heartbeat: Option<(ackline::Stream, HeartbeatOptions)>,
        counts: impl Fn(Progress) -> Counts + Send + 'static,
    ) -> Self {
        let control = Control::default();
        let (run, watched) = (run(control.clone()), control.clone());
        let whole = async move {
            let Some((to, options)) = heartbeat else { return run.await };
            let beating =
                Heartbeat::start(&to, options, move || counts(watched.progress())).await?;
            let report = run.await;
            beating.stop().await;
            report
        };
        let (tell, report) = watch::channel(None);
        let task = Process::get().runtime.spawn(async move {
            tell.send_replace(Some(whole.await.map(|report| report.to_string())));
        });
        let attempts = Arc::new(attempts.into());
        Self(Owned::new(Running { control, task: task.abort_handle(), report, attempts }))
    }
}

#[pymethods]
impl Transfer {
    /// `True` at the end. With `handling`, a `Job` if one comes first.
    fn next(&self, handling: bool) -> PyResult<Call> {
        let running = self.0.get()?;
        let (mut report, attempts) = (running.report.clone(), running.attempts.clone());
        let next = async move {
            tokio::select! {
                biased;
                _ = report.wait_for(|_| false) => None,
                Some(attempt) = async { attempts.lock().await.recv().await }, if handling => {
                    Some(attempt)
                }
            }
        };
        Ok(Call::with(next, |py, attempt| match attempt {
            Some((file, reply)) => Job(Owned::new((file, Some(reply).into()))).into_py_any(py),
            None => true.into_py_any(py),
        }))
    }

    /// The fields of `Progress`.
    fn progress(&self) -> PyResult<(u64, u64, u64, Option<u64>, u64)> {
        Ok(reports::progress(self.0.get()?.control.progress()))
    }

    fn stop(&self) {
        _ = self.0.get().map(|running| running.control.stop());
    }

    fn abort(&self) {
        _ = self.0.get().map(|running| running.task.abort());
    }

    /// The report as JSON, once it has ended.
    fn report(&self) -> PyResult<String> {
        let report = self.0.get()?.report.borrow().clone();
        report.unwrap_or_else(|| Err(abandoned())).or_raise()
    }
}

/// One attempt at one file.
#[pyclass(frozen, module = "ackline._native.files")]
pub struct Job(Owned<(WholeFile, Mutex<Option<oneshot::Sender<Outcome>>>)>);

impl Job {
    fn tell(&self, outcome: Outcome) -> PyResult<()> {
        let reply = self.0.get()?.1.lock().take();
        _ = reply.map(|reply| reply.send(outcome));
        Ok(())
    }
}

#[pymethods]
impl Job {
    /// The fields of `File`.
    fn file(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let WholeFile { path, location, size, sha512, modified, attempt } = &self.0.data().0;
        let modified = modified.map(|time| arguments::datetime(py, time)).transpose()?;
        (path, location, size, sha512, modified, attempt).into_py_any(py)
    }

    /// A result that cannot be a message raises, and leaves the job open.
    fn succeeded(&self, result: Option<&Bound<'_, PyAny>>) -> PyResult<()> {
        let convert =
            |item| Converter::default().convert(item, &Extras::default(), |one| one.into());
        self.tell(Ok(result.map(convert).transpose()?))
    }

    /// With `last`, further attempts are pointless.
    fn failed(&self, cause: String, last: bool) -> PyResult<()> {
        self.tell(Err(if last {
            HandlerError::Rejected(cause)
        } else {
            HandlerError::Failed(cause)
        }))
    }

    /// The handler is at fault, or was interrupted. The transfer ends.
    fn broke(&self) -> PyResult<()> {
        self.tell(Err(HandlerError::Fatal(abandoned())))
    }
}
