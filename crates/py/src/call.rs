//! Waiting for the engine, from a thread or from an event loop.
//!
//! The thread that waits polls the future itself, and gets the result in the same step in which the
//! future ends. So an interrupt or a cancellation can never fall between the two.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
    thread::Thread,
    time::{Duration, Instant},
};

use ackline::{Error, ErrorKind};
use parking_lot::Mutex;
use pyo3::{IntoPyObjectExt, prelude::*};
use tokio::task::JoinHandle;

use crate::{
    bell::Bell,
    error::{self, OrRaise},
    process::{Owned, Process},
};

/// The longest wait between two looks for a signal.
const SLICE: Duration = Duration::from_millis(25);

type Conversion = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;
type Work = Pin<Box<dyn Future<Output = Conversion> + Send>>;

/// A call of the engine that has yet to be waited for. It can be waited for once.
#[pyclass(frozen, generic, module = "ackline._native")]
pub struct Call(Owned<Mutex<Option<Work>>>);

impl Call {
    /// For a future that only waits. `convert` gets its output with the GIL held.
    pub fn with<T: Send + 'static>(
        future: impl Future<Output = T> + Send + 'static,
        convert: impl FnOnce(Python<'_>, T) -> PyResult<Py<PyAny>> + Send + 'static,
    ) -> Self {
        let work = async move {
            let output = future.await;
            Box::new(move |py: Python<'_>| convert(py, output)) as Conversion
        };
        Self(Owned::new(Mutex::new(Some(Box::pin(work)))))
    }

    pub fn new<T>(future: impl Future<Output = ackline::Result<T>> + Send + 'static) -> Self
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        Self::with(future, |py, output| output.or_raise()?.into_py_any(py))
    }

    pub fn unit(future: impl Future<Output = ackline::Result<()>> + Send + 'static) -> Self {
        Self::with(future, |py, output| output.or_raise().map(|()| py.None()))
    }

    fn take(&self) -> PyResult<Work> {
        self.0.get()?.lock().take().ok_or_else(|| error::usage("the call has been waited for"))
    }

    /// `None` if the time runs out. The future is dropped then, as it is on an interrupt.
    pub fn block(&self, py: Python<'_>, timeout: Option<Duration>) -> PyResult<Option<Py<PyAny>>> {
        let mut work = self.take()?;
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let waker = Waker::from(Arc::new(Unpark(std::thread::current())));
        // Beside a busy thread, getting the GIL back takes milliseconds.
        if let Poll::Ready(convert) = poll(work.as_mut(), &waker) {
            return convert(py).map(Some);
        }
        loop {
            let slice_end = Instant::now() + SLICE;
            let slice_end = deadline.map_or(slice_end, |deadline| deadline.min(slice_end));
            let finished = py.detach(|| {
                loop {
                    if let Poll::Ready(convert) = poll(work.as_mut(), &waker) {
                        return Some(convert);
                    }
                    std::thread::park_timeout(slice_end.checked_duration_since(Instant::now())?);
                }
            });
            if let Some(convert) = finished {
                return convert(py).map(Some);
            }
            py.check_signals()?;
            // A signal's handler may have forked.
            self.0.get()?;
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return Ok(None);
            }
        }
    }
}

#[pymethods]
impl Call {
    /// Waits with the GIL released. It gives `None`, and is cancelled, if the seconds run out.
    #[pyo3(signature = (timeout=None))]
    fn wait(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Option<Py<PyAny>>> {
        self.block(
            py,
            timeout.map(|seconds| Duration::try_from_secs_f64(seconds).unwrap_or_default()),
        )
    }

    /// The result, or else the call itself, after which the bell rings with `token` when it is
    /// worth asking again.
    fn poll(this: &Bound<'_, Self>, bell: &Bell, token: u64) -> PyResult<Py<PyAny>> {
        let mut work = this.get().take()?;
        match poll(work.as_mut(), &bell.waker(token)?) {
            Poll::Ready(convert) => convert(this.py()),
            Poll::Pending => {
                *this.get().0.get()?.lock() = Some(work);
                Ok(this.clone().into_any().unbind())
            }
        }
    }

    /// Drops the future, which a traceback could otherwise keep alive.
    fn cancel(&self) {
        drop(self.take());
    }
}

pub fn poll<F: Future + ?Sized>(future: Pin<&mut F>, waker: &Waker) -> Poll<F::Output> {
    let _runtime = Process::get().runtime.enter();
    future.poll(&mut Context::from_waker(waker))
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Moves a future that does work of its own, such as connecting, to the runtime's threads, so that
/// it holds up no event loop. Dropping the result cancels it.
pub async fn aside<T: Send + 'static>(
    future: impl Future<Output = ackline::Result<T>> + Send + 'static,
) -> ackline::Result<T> {
    struct Task<T>(JoinHandle<T>);
    impl<T> Drop for Task<T> {
        fn drop(&mut self) {
            self.0.abort();
        }
    }
    let mut task = Task(tokio::spawn(future));
    (&mut task.0).await.map_err(|panic| Error::new(ErrorKind::Other, panic.to_string()))?
}

/// Tells a loop that never has to wait when to let others run.
///
/// It reads the clock on every call while calls are slow, and seldom while they are quick.
#[pyclass(module = "ackline._native")]
pub struct Turn {
    began: Instant,
    looked: Instant,
    stride: u32,
    left: u32,
}

#[pymethods]
impl Turn {
    #[new]
    pub fn new() -> Self {
        Self { began: Instant::now(), looked: Instant::now(), stride: 1, left: 1 }
    }

    /// Whether the turn is over, in which case the next begins.
    #[inline]
    pub fn over(&mut self) -> bool {
        const LENGTH: Duration = Duration::from_millis(5);
        self.left -= 1;
        if self.left > 0 {
            return false;
        }
        let now = Instant::now();
        let quick = now - std::mem::replace(&mut self.looked, now) < LENGTH / 20;
        self.stride = if quick { (self.stride * 2).min(16) } else { 1 };
        self.left = self.stride;
        let over = now - self.began >= LENGTH;
        if over {
            self.began = now;
        }
        over
    }
}
