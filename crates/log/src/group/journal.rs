//! The file in which a group's members record what they take and what they ack.
//!
//! Entries are added under the group's lock. A journal that has grown, or whose group is moved, is
//! replaced whole, so it can be read with no lock.

use std::sync::Arc;

use ackline_core::{Error, ErrorKind, Result};

use super::ledger::{Entry, Ledger};
use crate::{
    disk::{Access, Dir, File},
    segment::corrupt,
    words,
};

const ENTRY: usize = words::size(5);

/// How many entries beyond the necessary ones a journal may gather before it is rewritten.
const SLACK: usize = if cfg!(test) { 16 } else { 4096 };

pub(crate) struct Journal {
    dir: Dir,
    name: String,
    pub file: Arc<File>,
    /// How many entries of the file the ledger has seen.
    read: usize,
    pub ledger: Ledger,
}

fn encode(entries: &[Entry]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(entries.len() * ENTRY);
    entries.iter().for_each(|entry| words::seal(&entry.to_words(), &mut bytes));
    bytes
}

impl Journal {
    /// Reads the journal of this name, if there is one.
    pub fn open(dir: &Dir, name: &str, access: Access) -> Result<Option<Self>> {
        let Some(file) = dir.open(name, access)? else { return Ok(None) };
        if access != Access::Read {
            // Whoever replaced it may have died before it synced the folder.
            dir.sync()?;
        }
        let (dir, name, ledger) = (dir.clone(), name.to_owned(), Ledger::default());
        let mut journal = Self { dir, name, file: Arc::new(file), read: 0, ledger };
        journal.read_on()?;
        Ok(Some(journal))
    }

    /// Makes `ledger` the whole of a journal, durably.
    pub fn store(dir: &Dir, name: &str, ledger: &Ledger) -> Result<()> {
        dir.replace(name, &encode(&ledger.entries()))
    }

    /// Takes in what other members have done.
    pub fn catch_up(&mut self) -> Result<()> {
        if self.file.is_current()? {
            return self.read_on();
        }
        *self = Self::open(&self.dir, &self.name, Access::Write)?
            .ok_or_else(|| Error::new(ErrorKind::NotFound, "the group has been deleted"))?;
        Ok(())
    }

    fn read_on(&mut self) -> Result<()> {
        let from = (self.read * ENTRY) as u64;
        let bytes = self.file.read(from, self.file.len()?.saturating_sub(from) as usize)?;
        let decode = |bytes| words::unseal(bytes).and_then(Entry::from_words);
        if self.read == 0 && !matches!(decode(&bytes), Some(Entry::Start { .. })) {
            return Err(corrupt(
                self.file.path.display(),
                "the group's position fails its checksum",
            ));
        }
        bytes.chunks_exact(ENTRY).filter_map(decode).for_each(|entry| self.ledger.apply(&entry));
        self.read += bytes.len() / ENTRY;
        Ok(())
    }

    /// Adds entries, unsynced, to a journal that has caught up.
    pub fn add(&mut self, entries: &[Entry]) -> Result<()> {
        if entries.is_empty() {
            return Ok(());
        }
        if self.read > SLACK + 2 * self.ledger.span_count() {
            Self::store(&self.dir, &self.name, &self.ledger)?;
            self.catch_up()?;
        }
        self.file.write((self.read * ENTRY) as u64, &[&encode(entries)])?;
        entries.iter().for_each(|entry| self.ledger.apply(entry));
        self.read += entries.len();
        Ok(())
    }
}
