//! A receiver's settings and its report.

use std::{fmt, ops::RangeInclusive, path::PathBuf, sync::Arc, time::Duration};

use ackline::{HandlerError, Record, RetryPolicy, Start, Stream, Time, Unmatched};
use futures_util::future::BoxFuture;

use crate::{Omission, Pattern};

/// The settings of [`receive`](crate::receive). The defaults go on from where the folder's last run
/// stopped, to the end of the stream as it stood at the start.
#[derive(Clone, Debug, Default)]
pub struct ReceiveOptions {
    /// The group whose acks are stored. Only one of its receivers works at a time.
    pub group: Option<String>,
    /// Where to start in a log, in place of where the folder stopped. It applies to a group only if
    /// that is new.
    pub start: Option<Start>,
    /// Wait for new chunks until stopped. A queue has no end in any case.
    pub follow: bool,
    /// End once nothing has come for this long.
    pub idle: Option<Duration>,
    /// Take only files whose path, as it was sent, matches.
    pub path_regex: Option<Pattern>,
    /// What becomes of other files' chunks on a queue, where `path_regex` requires it.
    pub unmatched: Option<Unmatched>,
    /// A folder below the given one to receive into, with state of its own.
    pub prefix: String,
    /// Replace files that no receiver of this folder wrote, or that were edited since.
    pub overwrite: bool,
    /// Delete what earlier runs left unfinished.
    pub discard_unfinished: bool,
    /// What to do with each whole file.
    pub processing: Option<Processing>,
}

type Handler =
    dyn Fn(WholeFile) -> BoxFuture<'static, Result<Option<Record>, HandlerError>> + Send + Sync;

/// A handler for whole files, and how to run it.
#[derive(Clone)]
pub struct Processing {
    pub(super) handler: Arc<Handler>,
    /// The most handlers at a time. The default is 1.
    pub concurrency: usize,
    /// How often one run tries a file. The default is 5.
    pub max_attempts: u32,
    /// Gives the waits between those attempts.
    pub backoff: RetryPolicy,
    /// Where the handler's results go. Without it they are ignored.
    pub results: Option<Stream>,
}

impl Processing {
    /// `handler` gets each file once it is in the folder, and the receiver leaves the file alone
    /// meanwhile. A file is done when the handler has succeeded and its result, if any, is
    /// confirmed. Until then every run tries it again. A result with no key gets OpenMSIStream's:
    /// `FOLDER_NAME_chunk_processing_result`.
    pub fn new<H, F>(handler: H) -> Self
    where
        H: Fn(WholeFile) -> F + Send + Sync + 'static,
        F: Future<Output = Result<Option<Record>, HandlerError>> + Send + 'static,
    {
        Self {
            handler: Arc::new(move |file| Box::pin(handler(file))),
            concurrency: 1,
            max_attempts: 5,
            backoff: RetryPolicy::default(),
            results: None,
        }
    }
}

impl fmt::Debug for Processing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Processing({} at a time)", self.concurrency)
    }
}

/// A verified file, as a handler gets it.
#[derive(Clone, Debug, PartialEq)]
pub struct WholeFile {
    /// Its path in the folder, joined by `/`.
    pub path: String,
    /// Its absolute path on this machine.
    pub location: PathBuf,
    /// Its bytes.
    pub size: u64,
    /// Its SHA-512, in hexadecimal.
    pub sha512: String,
    /// When it was modified, if the sender said.
    pub modified: Option<Time>,
    /// How often this run has tried it, this time included.
    pub attempt: u32,
}

/// What a [`receive`](crate::receive) did, and what it leaves undone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ReceiveReport {
    /// Files that appeared in the folder. A file that was replaced counts each time.
    pub files: u64,
    /// The new chunks that were stored.
    pub chunks: u64,
    /// The data in them.
    pub bytes: u64,
    /// Chunks that the folder had already.
    pub duplicates: u64,
    /// Chunks that `path_regex` left out.
    pub skipped: u64,
    /// Files whose handler succeeded.
    pub handled: u64,
    /// Files that lack chunks, from earlier runs too.
    pub unfinished: Vec<Unfinished>,
    /// Unfinished versions that this run saw overtaken by a newer, whole one.
    pub abandoned: Vec<Unfinished>,
    /// Whole versions that came after a newer one.
    pub older: Vec<SetAside>,
    /// Whole files whose path is taken or leads through a link. Every run tries them again.
    pub blocked: Vec<SetAside>,
    /// How many messages this run set aside as foreign, corrupt or unsafe.
    pub set_aside: u64,
    /// How many messages wait for their key, from earlier runs too.
    pub undecrypted: u64,
    /// Files whose handler failed or had no turn. The next run tries them again.
    pub unhandled: Vec<Omission>,
}

impl ReceiveReport {
    /// Whether every file that was seen is in the folder, and handled.
    pub fn is_complete(&self) -> bool {
        self.unfinished.is_empty()
            && self.blocked.is_empty()
            && self.unhandled.is_empty()
            && self.set_aside + self.undecrypted == 0
    }
}

/// A version of a file that is not whole.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unfinished {
    /// Its path in the folder.
    pub path: String,
    /// The SHA-512 that it should have, in hexadecimal.
    pub sha512: String,
    /// How many chunks it has in all.
    pub chunks: u64,
    /// The numbers of the chunks that are missing. If none is, the chunks do not add up to the
    /// file's hash.
    pub missing: Vec<RangeInclusive<u64>>,
}

impl fmt::Display for Unfinished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { path, chunks, missing, .. } = self;
        if missing.is_empty() {
            return write!(f, "{path:?}: its chunks do not add up to its hash");
        }
        let count: u64 = missing.iter().map(|run| run.end() - run.start() + 1).sum();
        write!(f, "{path:?}: {count} of {chunks} chunks missing: ")?;
        for (nth, run) in missing.iter().take(10).enumerate() {
            write!(f, "{}{}", if nth == 0 { "" } else { ", " }, run.start())?;
            if run.end() > run.start() {
                write!(f, "-{}", run.end())?;
            }
        }
        f.write_str(if missing.len() > 10 { ", …" } else { "" })
    }
}

/// A whole file that is kept, but not under its path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SetAside {
    /// The path that it came with.
    pub path: String,
    /// Why it is not there.
    pub reason: String,
    /// Where it is.
    pub location: PathBuf,
}

impl fmt::Display for SetAside {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}. It is kept as {:?}", self.path, self.reason, self.location)
    }
}
