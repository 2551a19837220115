//! Watching and stopping a transfer from outside.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

/// Shows how far one [`send`](crate::send) or [`receive`](crate::receive) has come, and stops it.
/// Clones share all of that.
#[derive(Clone, Debug, Default)]
pub struct Control {
    progress: Arc<Mutex<Progress>>,
    pub(crate) stop: CancellationToken,
}

/// The totals of one run so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// Files whose every chunk is confirmed, or that have appeared in the folder.
    pub files: u64,
    /// Chunks that are confirmed, or safe on disk.
    pub chunks: u64,
    /// The data in those chunks.
    pub bytes: u64,
    /// The bytes that are yet to go, where that is known. A receiver estimates it.
    pub bytes_left: Option<u64>,
    /// A sender's bytes that are hashed, which comes before they are sent.
    pub bytes_hashed: u64,
    /// A receiver's messages, with duplicates and those that it skipped or set aside.
    pub messages_read: u64,
    /// The size of their values.
    pub bytes_read: u64,
    /// Files whose handler succeeded.
    pub handled: u64,
    /// Results that are confirmed.
    pub results: u64,
    /// The size of their values.
    pub result_bytes: u64,
}

impl Control {
    /// The totals so far.
    pub fn progress(&self) -> Progress {
        *self.progress.lock()
    }

    /// Asks the run to store its progress and return its report. Handlers that are running finish
    /// first. It does not wait.
    pub fn stop(&self) {
        self.stop.cancel();
    }

    /// Whether [`stop`](Self::stop) was called.
    pub fn is_stopped(&self) -> bool {
        self.stop.is_cancelled()
    }

    /// For one run, whose totals start at zero, and which can stop its own threads.
    pub(crate) fn child(&self) -> Self {
        self.count(|progress| *progress = Progress::default());
        Self { progress: self.progress.clone(), stop: self.stop.child_token() }
    }

    pub(crate) fn count(&self, change: impl FnOnce(&mut Progress)) {
        change(&mut self.progress.lock());
    }
}
