//! A sender's settings and its report.

use std::{fmt, path::PathBuf, time::Duration};

use crate::Pattern;

/// The settings of [`send`](crate::send). The defaults send what is new or changed, once.
#[derive(Clone, Debug, Default)]
pub struct SendOptions {
    /// Go on sending new and changed files until stopped.
    pub watch: bool,
    /// Watch by looking at every file this often, which a network share needs.
    pub poll: Option<Duration>,
    /// Leave out the files that are there at the first run on this folder, until they change.
    pub skip_existing: bool,
    /// How long a file must stay unchanged before it is sent. The default is 1 s, or 3 s when
    /// watching.
    pub settle: Option<Duration>,
    /// The bytes of data in a chunk. The default is 512 KiB, halved until it fits the back end.
    pub chunk_size: Option<usize>,
    /// Send only files that match one of these globs. One with no `/` is for the name alone.
    pub include: Vec<String>,
    /// Leave out files and folders that match one of these globs.
    pub exclude: Vec<String>,
    /// Send only files whose path in the tree matches.
    pub path_regex: Option<Pattern>,
    /// Send hidden files, `*.log` and the folder `LOGS` too.
    pub all: bool,
    /// A folder to put before every path.
    pub prefix: String,
    /// Forget what was sent before.
    pub again: bool,
    /// Where progress is kept. The default is `@files` in the embedded log's folder.
    pub state_dir: Option<PathBuf>,
    /// How long to go on with a chunk that is not confirmed, and how long a single run waits for a
    /// file that keeps changing. The default is 60 s, or a day when watching.
    pub timeout: Option<Duration>,
}

/// What a [`send`](crate::send) did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SendReport {
    /// Files whose every chunk is confirmed. A file that changed counts each time.
    pub files: u64,
    /// The chunks that this run had confirmed.
    pub chunks: u64,
    /// The data in them.
    pub bytes: u64,
    /// Files that needed no sending, since they had been sent as they are or were left out as existing.
    pub unchanged: u64,
    /// The chunk size that was used.
    pub chunk_size: usize,
    /// What the settings leave out, and what is no regular file.
    pub skipped: Vec<Omission>,
    /// What should have been sent and is not.
    pub unsent: Vec<Omission>,
}

impl SendReport {
    /// Whether all that should be sent is confirmed.
    pub fn is_complete(&self) -> bool {
        self.unsent.is_empty()
    }
}

/// A file or a folder that was passed over.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Omission {
    /// Its path in the tree.
    pub path: String,
    /// Why.
    pub reason: String,
}

impl fmt::Display for Omission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.path, self.reason)
    }
}
