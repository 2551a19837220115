//! Calls from the engine to a codec or a back end that is written in Python. They wait in a queue
//! for a Python thread, which `ackline._hosting` runs.

use std::{sync::mpsc, time::Duration};

use ackline::{Error, ErrorKind, Result};
use futures_util::{Stream, StreamExt};
use parking_lot::Mutex;
use pyo3::{prelude::*, types::PyTuple};
use tokio::sync::mpsc::{UnboundedSender, error::TryRecvError, unbounded_channel};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    error::{kind_of, usage},
    process::Owned,
};

/// How long answers may gather while more are coming. Waking for each would cost more than it does.
const GATHER: Duration = Duration::from_millis(10);

/// The class's name, the text, and whether the back end may have acted all the same.
pub type Failure = (String, String, bool);

pub fn error_of((class, text, in_doubt): Failure) -> Error {
    let error = Error::new(kind_of(&class), text);
    if in_doubt { error.in_doubt() } else { error }
}

/// The queue of one codec or back end.
#[pyclass(frozen, module = "ackline._native")]
pub struct Host(Owned<Ends>);

struct Ends {
    client: Mutex<Option<Client>>,
    requests: Mutex<mpsc::Receiver<Request>>,
}

impl Host {
    /// The one sending end. The host's thread ends when that and its clones are gone.
    pub fn client(&self) -> PyResult<Client> {
        self.0.get()?.client.lock().take().ok_or_else(|| usage("the host is in use"))
    }
}

#[pymethods]
impl Host {
    #[new]
    fn new() -> Self {
        let (sender, receiver) = mpsc::channel();
        Self(Owned::new(Ends { client: Some(Client(sender)).into(), requests: receiver.into() }))
    }

    /// Lets the thread end if the engine never took the sending end.
    fn release(&self) {
        drop(self.client());
    }

    /// Waits for the next request, or gives `None` once there can be none.
    fn next(&self, py: Python<'_>) -> PyResult<Option<Request>> {
        let requests = &self.0.get()?.requests;
        Ok(py.detach(|| requests.lock().recv().ok()))
    }
}

#[derive(Clone)]
pub struct Client(mpsc::Sender<Request>);

impl Client {
    /// Asks for any number of answers. `convert` gets each with its index. The stream never ends:
    /// past the last answer it gives errors.
    pub fn ask_for_many<T: Send + 'static>(
        &self,
        method: &'static str,
        arguments: Box<Arguments>,
        convert: impl FnMut(usize, &Bound<'_, PyAny>) -> PyResult<T> + Send + Sync + 'static,
    ) -> impl Stream<Item = Result<T>> + Send + 'static {
        let ((sender, receiver), closed) = (unbounded_channel(), CancellationToken::new());
        let answers = Box::new(Sender { sender, convert, count: 0 });
        let open = Some((answers as Box<dyn Answers>, closed.clone().drop_guard()));
        _ = self.0.send(Request { method, arguments, open });
        futures_util::stream::unfold((receiver, closed), move |(mut receiver, closed)| async move {
            let answer = loop {
                match receiver.try_recv() {
                    Ok(answer) => break answer,
                    Err(TryRecvError::Empty) => {
                        _ = tokio::time::timeout(GATHER, closed.cancelled()).await
                    }
                    Err(TryRecvError::Disconnected) => {
                        let text =
                            format!("`{method}` was cut short, as when its event loop closes");
                        break Err(Error::new(ErrorKind::Other, text).in_doubt());
                    }
                }
            };
            Some((answer, (receiver, closed)))
        })
    }

    pub async fn ask<T: Send + 'static>(
        &self,
        method: &'static str,
        arguments: Box<Arguments>,
        convert: impl Fn(&Bound<'_, PyAny>) -> PyResult<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let answers = self.ask_for_many(method, arguments, move |_, answer| convert(answer));
        std::pin::pin!(answers).next().await.expect("the stream never ends")
    }
}

trait Answers: Send + Sync {
    fn give(&mut self, answer: Result<&Bound<'_, PyAny>>) -> PyResult<()>;
    fn wanted(&self) -> bool;
}

struct Sender<T, F> {
    sender: UnboundedSender<Result<T>>,
    convert: F,
    count: usize,
}

impl<T: Send, F> Answers for Sender<T, F>
where
    F: FnMut(usize, &Bound<'_, PyAny>) -> PyResult<T> + Send + Sync,
{
    fn give(&mut self, answer: Result<&Bound<'_, PyAny>>) -> PyResult<()> {
        _ = self.sender.send(match answer {
            Ok(answer) => Ok((self.convert)(self.count, answer)?),
            Err(error) => Err(error),
        });
        self.count += 1;
        Ok(())
    }

    fn wanted(&self) -> bool {
        !self.sender.is_closed()
    }
}

pub type Arguments = dyn Fn(Python<'_>) -> PyResult<Py<PyTuple>> + Send + Sync;

/// One call that the engine wants made.
#[pyclass(module = "ackline._native")]
pub struct Request {
    #[pyo3(get)]
    method: &'static str,
    arguments: Box<Arguments>,
    /// The sender goes before the guard, so whoever the guard wakes finds the channel closed.
    open: Option<(Box<dyn Answers>, DropGuard)>,
}

#[pymethods]
impl Request {
    fn arguments(&self, py: Python<'_>) -> PyResult<Py<PyTuple>> {
        (self.arguments)(py)
    }

    /// Whether the engine still waits for an answer.
    #[getter]
    fn wanted(&self) -> bool {
        self.open.as_ref().is_some_and(|open| open.0.wanted())
    }

    /// Gives the next answer. If that is of the wrong type it raises, and the answer is still owed.
    fn reply(&mut self, answer: &Bound<'_, PyAny>) -> PyResult<()> {
        self.open.as_mut().map_or(Ok(()), |open| open.0.give(Ok(answer)))
    }

    fn fail(&mut self, failure: Failure) -> PyResult<()> {
        self.open.as_mut().map_or(Ok(()), |open| open.0.give(Err(error_of(failure))))
    }

    fn close(&mut self) {
        self.open = None;
    }
}
