//! The readers and writers that nobody has seen closed, and what becomes of them at exit.

use std::{
    collections::BTreeMap,
    future::poll_fn,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use ackline::{Error, ErrorKind, Reader, Result, Writer};
use futures_util::future::join_all;
use parking_lot::Mutex;
use pyo3::prelude::*;
use tokio::time::timeout;

use crate::{call::Call, process::Process, reader::Origin};

/// After an interrupt, how long a writer may confirm nothing before it is given up.
const WRITER_PATIENCE: Duration = Duration::from_secs(1);
/// The same for a reader's close, which on a queue first waits two seconds for its last polls.
const READER_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub enum End {
    Writer(Writer),
    Reader(Reader, Arc<Origin>),
}

impl End {
    /// With `hurried`, it gives up on a back end that does not answer, and gives `None`.
    async fn close(&self, hurried: bool) -> Option<Result<()>> {
        match self {
            Self::Writer(writer) => loop {
                let before = writer.stats();
                match timeout(WRITER_PATIENCE, writer.close()).await {
                    Ok(result) => return Some(result),
                    Err(_) if hurried && writer.stats() == before => return None,
                    Err(_) => {}
                }
            },
            Self::Reader(reader, origin) => {
                origin.begin_closing();
                match hurried {
                    true => timeout(READER_PATIENCE, reader.close()).await.ok(),
                    false => Some(reader.close().await),
                }
            }
        }
    }

    fn on_its_way(&self) -> u64 {
        let Self::Writer(writer) = self else { return 0 };
        let stats = writer.stats();
        stats.unconfirmed() - stats.failed - stats.unknown
    }

    fn given_up(&self) -> Option<Error> {
        let (name, text) = match self {
            Self::Writer(_) if self.on_its_way() == 0 => return None,
            Self::Writer(writer) => {
                (writer.name(), format!("{} messages are not confirmed", self.on_its_way()))
            }
            Self::Reader(reader, _) => {
                (reader.stream().name(), "acks may not be stored".to_owned())
            }
        };
        Some(Error::new(ErrorKind::Connection, text).context("gave up waiting").on(name))
    }
}

#[derive(Default)]
pub struct Open {
    ends: Mutex<BTreeMap<u64, End>>,
    next: AtomicU64,
    /// A writer failed with no caller to tell.
    lost: AtomicBool,
    /// Only one of two closes gets a failure. This keeps the exit from ending before the other, in
    /// the background, has reported it.
    reporting: Mutex<()>,
}

impl Open {
    fn all(&self) -> Vec<(u64, End)> {
        self.ends.lock().iter().map(|(id, end)| (*id, end.clone())).collect()
    }

    fn report(&self, end: &End, error: &Error) {
        match end {
            End::Writer(_) => {
                self.lost.store(true, Relaxed);
                tracing::error!("a writer was not closed, and did not store everything: {error}");
            }
            End::Reader(..) => tracing::warn!("a reader was not closed: {error}"),
        }
    }

    async fn close_unattended(&self, id: u64, end: End, hurried: bool) {
        let mut closing = pin!(async {
            let failure = end.close(hurried).await.map_or_else(|| end.given_up(), Result::err);
            failure.inspect(|error| self.report(&end, error));
            if let (End::Reader(reader, origin), false) = (&end, hurried) {
                origin.forgotten_acks(reader).inspect(|note| tracing::warn!("{note}"));
            }
            self.ends.lock().remove(&id);
        });
        poll_fn(|context| {
            let _turn = self.reporting.lock();
            closing.as_mut().poll(context)
        })
        .await;
    }
}

/// Keeps a reader or writer in the list. Dropping it closes that in the background.
pub struct Entry(u64, End);

impl Entry {
    pub fn new(end: End) -> Self {
        let open = &Process::get().open;
        let id = open.next.fetch_add(1, Relaxed);
        open.ends.lock().insert(id, end.clone());
        Self(id, end)
    }

    /// Closes it for a caller, who gets the failure. If that gives up, the entry stays.
    pub fn close(&self, hurried: bool) -> impl Future<Output = Result<()>> + use<> {
        let (id, end) = (self.0, self.1.clone());
        async move {
            let Some(result) = end.close(hurried).await else { return Ok(()) };
            Process::get().open.ends.lock().remove(&id);
            result
        }
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let process = Process::get();
        if process.open.ends.lock().contains_key(&self.0) {
            process.runtime.spawn(process.open.close_unattended(self.0, self.1.clone(), false));
        }
    }
}

/// How many messages all writers have on their way.
#[pyfunction]
pub fn unconfirmed() -> u64 {
    Process::get().open.all().iter().map(|(_, end)| end.on_its_way()).sum()
}

/// Closes everything, and logs each failure. The writers go first, since they may have acks to make.
#[pyfunction]
pub fn close_all(hurried: bool) -> Call {
    let open = &Process::get().open;
    let (writers, readers): (Vec<_>, Vec<_>) =
        open.all().into_iter().partition(|(_, end)| matches!(end, End::Writer(_)));
    Call::new(async move {
        for ends in [writers, readers] {
            join_all(ends.into_iter().map(|(id, end)| open.close_unattended(id, end, hurried)))
                .await;
        }
        Ok(true)
    })
}

/// Flushes everything and leaves it open. It logs each failure, and tells whether a write failed.
#[pyfunction]
pub fn flush_all() -> Call {
    let open = &Process::get().open;
    let mut ends = open.all();
    ends.sort_by_key(|(_, end)| matches!(end, End::Reader(..)));
    Call::new(async move {
        for (_, end) in ends {
            let flushed = match &end {
                End::Writer(writer) => writer.flush().await,
                End::Reader(reader, _) => reader.flush().await,
            };
            _ = flushed.inspect_err(|error| open.report(&end, error));
        }
        Ok(open.lost.load(Relaxed))
    })
}

/// Makes the exit status 1 if a writer failed with no caller to tell, or has been given up.
#[pyfunction]
#[expect(unsafe_code)]
pub fn fail_exit() {
    extern "C" fn exit_with_1() {
        std::process::exit(1);
    }
    if Process::get().open.lost.load(Relaxed) || unconfirmed() > 0 {
        // SAFETY: the GIL is held, and the function uses nothing of the interpreter, which has
        // flushed its files and is gone by the time that it runs.
        unsafe { pyo3::ffi::Py_AtExit(Some(exit_with_1)) };
    }
}
