//! The engine's runner, turned inside out: Python's workers take each attempt and say how it went.
//!
//! The workers poll the runner themselves, so no message crosses a thread. There are as many of them
//! as the runner has slots, so whenever a slot waits for a timer or a write, a worker is idle and
//! can be woken to poll.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::{Poll, Wake, Waker},
};

use ackline::{Error, ErrorKind, HandlerError, RunOptions, RunReport};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use pyo3::{IntoPyObjectExt, prelude::*};
use tokio::sync::{Notify, oneshot};

use crate::{
    arguments::count,
    call::{self, Call},
    error::OrRaise,
    message::Message,
    pending,
    process::Owned,
    reader::Origin,
    settings::Settings,
    stream::Stream,
    then_ack::{Inputs, Write},
};

/// How an attempt went, and the write that its message's ack follows.
type Outcome = (Result<(), HandlerError>, Option<Box<Write>>);

/// Where a message's outcome goes, if a runner handed it over.
#[derive(Default)]
pub struct Reply(Mutex<Option<oneshot::Sender<Outcome>>>);

/// What the runner and the workers share.
#[derive(Default)]
struct Desk {
    attempts: Mutex<VecDeque<Message>>,
    /// The runner wants to be polled.
    stirred: AtomicBool,
    /// A worker is about to poll it, so no other need be woken.
    attended: AtomicBool,
    ended: AtomicBool,
    news: Notify,
}

impl Wake for Desk {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.stirred.store(true, SeqCst);
        if !self.attended.load(SeqCst) {
            self.news.notify_one();
        }
    }
}

enum Runner {
    Running(BoxFuture<'static, ackline::Result<RunReport>>),
    Ended(ackline::Result<RunReport>),
}

/// One call of `Reader.run`.
#[pyclass(frozen, module = "ackline._native")]
pub struct Run(Owned<Parts>);

struct Parts {
    runner: Mutex<Runner>,
    desk: Arc<Desk>,
    waker: Waker,
}

fn abandoned() -> Error {
    Error::new(ErrorKind::Handler, "the run was ended")
}

impl Run {
    pub fn new(
        reader: ackline::Reader,
        origin: Arc<Origin>,
        settings: &Settings<'_, '_>,
    ) -> PyResult<Self> {
        let mut options = RunOptions::default();
        settings.set("concurrency", count, &mut options.concurrency)?;
        settings.set("max_attempts", count, &mut options.max_attempts)?;
        options.backoff = settings.retry("backoff")?.unwrap_or_default();
        options.dead_letter = Stream::setting(settings, "dead_letter")?;

        let desk = Arc::new(Desk { stirred: AtomicBool::new(true), ..Desk::default() });
        let (waker, inbox) = (Waker::from(desk.clone()), desk.clone());
        let handler = move |message: ackline::Message| {
            let (reply, outcome) = oneshot::channel();
            let attempt = Message::new(message.clone(), origin.clone(), Reply(Some(reply).into()));
            inbox.attempts.lock().push_back(attempt);
            async move {
                let (result, write) =
                    outcome.await.map_err(|_| HandlerError::Fatal(abandoned()))?;
                // Success acks, which must not overtake the write that the ack was to follow.
                let Some(write) = write else { return result };
                write.done().await;
                if message.is_acked() {
                    return result;
                }
                let failure = write.writer.failure().await;
                Err(HandlerError::Fatal(
                    failure.context(format!("{} is not acked", message.place())),
                ))
            }
        };
        let runner = Box::pin(async move { reader.run_inline(options, handler).await });
        Ok(Self(Owned::new(Parts { runner: Runner::Running(runner).into(), desk, waker })))
    }

    fn tell(&self, message: &Message, result: Result<(), HandlerError>) -> PyResult<()> {
        let parts = self.0.get()?;
        if let Some(reply) = message.reply().0.lock().take() {
            parts.desk.attended.store(true, SeqCst);
            _ = reply.send((result, message.tie().write()));
        }
        parts.advance();
        Ok(())
    }
}

impl Parts {
    /// Polls the runner until it waits. The GIL is held throughout, so workers take turns.
    fn advance(&self) {
        let (desk, mut runner) = (&self.desk, self.runner.lock());
        while desk.stirred.swap(false, SeqCst)
            && let Runner::Running(future) = &mut *runner
        {
            desk.attended.store(true, SeqCst);
            if let Poll::Ready(result) = call::poll(future.as_mut(), &self.waker) {
                self.end(&mut runner, result);
            }
        }
        desk.attended.store(false, SeqCst);
        if desk.stirred.load(SeqCst) {
            desk.news.notify_one();
        }
    }

    fn end(&self, runner: &mut Runner, result: ackline::Result<RunReport>) {
        *runner = Runner::Ended(result);
        self.desk.attempts.lock().clear();
        self.desk.ended.store(true, SeqCst);
        self.desk.news.notify_waiters();
    }
}

#[pymethods]
impl Run {
    /// The next message to try, `None` if there is none yet, or `False` at the end.
    fn take(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let parts = self.0.get()?;
        if parts.desk.stirred.load(SeqCst) {
            parts.advance();
        }
        let mut attempts = parts.desk.attempts.lock();
        let (next, more) = (attempts.pop_front(), !attempts.is_empty());
        drop(attempts);
        if more {
            parts.desk.news.notify_one();
        }
        match next {
            Some(message) => message.into_py_any(py),
            None if parts.desk.ended.load(SeqCst) => false.into_py_any(py),
            None => Ok(py.None()),
        }
    }

    /// Waits until a take may find something.
    fn ready(&self) -> PyResult<Call> {
        let desk = self.0.get()?.desk.clone();
        Ok(Call::unit(async move {
            let news = desk.news.notified();
            let waiting = !desk.attempts.lock().is_empty();
            if !(waiting || desk.stirred.load(SeqCst) || desk.ended.load(SeqCst)) {
                news.await;
            }
            Ok(())
        }))
    }

    /// Ties the ack to `result`, if that is the handle of a write. Tells whether it is.
    fn follow(&self, message: &Bound<'_, Message>, result: &Bound<'_, PyAny>) -> PyResult<bool> {
        let Some(write) = pending::write_of(result)? else { return Ok(false) };
        if message.get().tie().write().is_none() {
            Inputs::new(Some(message))?.follow(&write);
        }
        Ok(true)
    }

    fn succeeded(&self, message: &Message) -> PyResult<()> {
        self.tell(message, Ok(()))
    }

    /// With `last`, further attempts are pointless.
    fn failed(&self, message: &Message, cause: String, last: bool) -> PyResult<()> {
        let error = if last { HandlerError::Rejected(cause) } else { HandlerError::Failed(cause) };
        self.tell(message, Err(error))
    }

    /// The handler is at fault. Others finish their attempts, and the run ends.
    fn broke(&self, message: &Message) -> PyResult<()> {
        self.tell(message, Err(HandlerError::Fatal(abandoned())))
    }

    /// Ends the run at once, unless it has ended. Messages in hand stay unacked.
    fn abort(&self) {
        let Ok(parts) = self.0.get() else { return };
        let mut runner = parts.runner.lock();
        if matches!(*runner, Runner::Running(_)) {
            parts.end(&mut runner, Err(abandoned()));
        }
    }

    /// The fields of `RunReport`.
    fn result(&self) -> PyResult<[u64; 3]> {
        let result = match &*self.0.get()?.runner.lock() {
            Runner::Ended(result) => result.clone(),
            Runner::Running(_) => Err(abandoned()),
        };
        result.map(|report| [report.handled, report.failures, report.dead_letters]).or_raise()
    }
}
