//! What is confirmed of each file, for one source and one stream.
//!
//! It records only what the back end has confirmed, so a crash costs duplicates and nothing else.

use std::{collections::HashMap, path::Path};

use ackline::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

use super::{tree::Stamp, version::Version};
use crate::{blocking, dir::Dir, journal::Journal};

/// The last version of a path that was begun.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Sent {
    pub stamp: Stamp,
    /// The start of its hash. One that was passed over as existing has none.
    hash: Option<u128>,
    chunk_size: usize,
    /// Its first so many chunks are confirmed.
    pub confirmed: u64,
    pub done: bool,
}

impl Sent {
    pub fn existing(stamp: Stamp) -> Self {
        Self { stamp, hash: None, chunk_size: 0, confirmed: 0, done: true }
    }

    /// Where sending `version` begins, given what was sent of its path.
    pub fn start(version: &Version, chunk_size: usize, before: Option<Self>) -> Self {
        let hash = version.hash.first_chunk().map(|start| u128::from_be_bytes(*start));
        let new = Self { stamp: version.stamp, hash, chunk_size, confirmed: 0, done: false };
        match before.filter(|old| old.hash == hash && old.stamp.modified == new.stamp.modified) {
            Some(old) if old.done || old.chunk_size == chunk_size => {
                Self { stamp: new.stamp, ..old }
            }
            _ => new,
        }
    }

    /// The state once the first so many chunks of `version` are confirmed.
    pub fn after(self, confirmed: u64, version: &Version) -> Self {
        Self { confirmed, done: confirmed == version.chunks(), ..self }
    }

    /// Whether a file with this stamp needs no reading.
    pub fn covers(&self, stamp: Stamp) -> bool {
        let alike = (self.stamp.size, self.stamp.modified) == (stamp.size, stamp.modified);
        self.done && (self.stamp == stamp || (alike && self.hash.is_none()))
    }

    /// Whether any of it went into the stream.
    pub fn was_sent(&self) -> bool {
        self.hash.is_some()
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Entry<P> {
    /// The source has been listed once.
    Listed,
    File(P, Sent),
    Forget,
}

pub struct Ledger {
    /// It is away while it is written, and stays so after a failure.
    journal: Option<Journal>,
    files: HashMap<String, Sent>,
    pub listed: bool,
    unsaved: Vec<Entry<String>>,
}

impl Ledger {
    pub fn open(folder: &Path, forget: bool) -> Result<Self> {
        let mut ledger =
            Self { journal: None, files: HashMap::new(), listed: false, unsaved: Vec::new() };
        let journal = Journal::open(Dir::create(folder)?, "sender", |entry| ledger.apply(entry))?;
        ledger.journal = Some(journal.ok_or_else(|| {
            Error::new(ErrorKind::Conflict, "another sender is sending this source to this stream")
                .remedy("Stop it, or wait until it has ended")
        })?);
        if forget {
            ledger.apply(Entry::Forget);
            ledger.unsaved.push(Entry::Forget);
        }
        Ok(ledger)
    }

    fn apply(&mut self, entry: Entry<String>) {
        match entry {
            Entry::Listed => self.listed = true,
            Entry::File(path, sent) => _ = self.files.insert(path, sent),
            Entry::Forget => (self.files, self.listed) = (HashMap::new(), false),
        }
    }

    pub fn get(&self, path: &str) -> Option<Sent> {
        self.files.get(path).copied()
    }

    pub fn put(&mut self, path: &str, sent: Sent) {
        self.unsaved.pop_if(|last| matches!(last, Entry::File(same, _) if same == path));
        self.unsaved.push(Entry::File(path.to_owned(), sent));
        self.files.insert(path.to_owned(), sent);
    }

    pub fn note_listing(&mut self) {
        if !std::mem::replace(&mut self.listed, true) {
            self.unsaved.push(Entry::Listed);
        }
    }

    pub async fn save(&mut self) -> Result<()> {
        let Some(mut journal) = self.journal.take_if(|_| !self.unsaved.is_empty()) else {
            return Ok(());
        };
        let (files, unsaved) = (std::mem::take(&mut self.files), std::mem::take(&mut self.unsaved));
        let listed = self.listed.then_some(Entry::Listed);
        let (files, saved) = blocking(move || {
            let all = files.iter().map(|(path, sent)| Entry::File(path.clone(), *sent));
            let saved = journal.append(&unsaved).and_then(|()| journal.compact(all.chain(listed)));
            (files, saved.map(|()| journal))
        })
        .await;
        self.files = files;
        self.journal = Some(saved?);
        Ok(())
    }
}
