//! File streaming for ackline, in OpenMSIStream's chunks.
//!
//! [`send`] cuts files into [`Chunk`]s and writes them to any stream. [`receive`] puts them together
//! again, and can run a handler on each. Both go on where a kill left them.

mod chunk;
mod control;
mod dir;
mod journal;
mod path;
mod pattern;
mod receive;
mod send;

pub use chunk::{Chunk, Hash, sha512};
pub use control::{Control, Progress};
pub use pattern::Pattern;
pub use receive::{
    Processing, ReceiveOptions, ReceiveReport, SetAside, Unfinished, WholeFile, receive,
};
pub use send::{Omission, SendOptions, SendReport, send};

/// Begins `work` at once on a thread that may block. It runs to its end even if nobody waits.
fn blocking<T, W>(work: W) -> impl Future<Output = T> + Send + use<T, W>
where
    T: Send + 'static,
    W: FnOnce() -> T + Send + 'static,
{
    let task = tokio::task::spawn_blocking(work);
    async {
        match task.await.map_err(tokio::task::JoinError::try_into_panic) {
            Ok(value) => value,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is shutting down, and drops this task next.
            Err(Err(_)) => std::future::pending().await,
        }
    }
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/files.md")]
struct Manual;
