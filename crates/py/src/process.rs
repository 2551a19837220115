//! What belongs to one process, and is left behind by a fork.
//!
//! A child has none of its parent's threads, and any lock may have been held by one of them. So it
//! never uses or drops what it inherits, and starts a runtime of its own.

use std::{
    mem::ManuallyDrop,
    sync::{
        Once, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use pyo3::prelude::*;
use tokio::runtime::{Builder, Runtime};

use crate::{error, exit::Open, logs::Logs};

/// How many forks lie between the first process and this one.
static FORKS: AtomicUsize = AtomicUsize::new(0);

pub struct Process {
    pub runtime: Runtime,
    pub logs: Logs,
    pub open: Open,
}

/// A slot for each generation, so that a child needs nothing reset.
struct Slot {
    process: OnceLock<Process>,
    child: OnceLock<Box<Slot>>,
}

impl Slot {
    const fn new() -> Self {
        Self { process: OnceLock::new(), child: OnceLock::new() }
    }

    fn current() -> &'static Self {
        static FIRST: Slot = Slot::new();
        (0..FORKS.load(Relaxed))
            .fold(&FIRST, |slot, _| slot.child.get_or_init(|| Self::new().into()))
    }
}

impl Process {
    /// Starts the runtime on first use.
    pub fn get() -> &'static Self {
        Slot::current().process.get_or_init(|| {
            crate::logs::subscribe();
            let workers =
                std::thread::available_parallelism().map_or(1, |cores| cores.get().min(4));
            let runtime = (Builder::new_multi_thread().worker_threads(workers))
                .thread_name("ackline")
                .enable_all()
                .build()
                .expect("the system refused the threads or descriptors that ackline needs");
            Self { runtime, logs: Logs::default(), open: Open::default() }
        })
    }

    pub fn if_started() -> Option<&'static Self> {
        Slot::current().process.get()
    }
}

#[expect(unsafe_code)]
pub fn watch_for_forks() {
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Relaxed);
    }
    static HANDLER: Once = Once::new();
    // SAFETY: the handler is a plain function that only adds to an atomic.
    HANDLER.call_once(|| unsafe {
        libc::pthread_atfork(None, None, Some(in_child));
    });
}

/// A value that only the process that made it may use. A child leaks it.
pub struct Owned<T> {
    value: ManuallyDrop<T>,
    forks: usize,
}

impl<T> Owned<T> {
    #[inline]
    pub fn new(value: T) -> Self {
        Self { value: ManuallyDrop::new(value), forks: FORKS.load(Relaxed) }
    }

    #[inline]
    pub fn is_inherited(&self) -> bool {
        self.forks != FORKS.load(Relaxed)
    }

    #[inline]
    pub fn get(&self) -> PyResult<&T> {
        if self.is_inherited() { Err(inherited()) } else { Ok(&self.value) }
    }

    /// For reading data that never changes, which a child may do too.
    #[inline]
    pub fn data(&self) -> &T {
        &self.value
    }
}

impl<T> Drop for Owned<T> {
    #[inline]
    #[expect(unsafe_code)]
    fn drop(&mut self) {
        if !self.is_inherited() {
            // SAFETY: the value is never used again.
            unsafe { ManuallyDrop::drop(&mut self.value) }
        }
    }
}

#[cold]
fn inherited() -> PyErr {
    error::named(
        "ForkError",
        "this was opened before the fork, and belongs to the parent process. Open a new reader or \
         writer in the child.",
    )
}
