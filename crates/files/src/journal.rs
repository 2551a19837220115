//! State on disk: a file of records, in which later ones replace earlier ones.
//!
//! The first line is `ackline KIND FORMAT`. Each later line is one commit: its CRC-32C in
//! hexadecimal, a space, and a JSON array of records. A line is synced before the next is begun, so
//! a crash can damage only the last, on which nothing relies yet. Other damage is an error.

use std::{
    fs::{File, TryLockError},
    io::{self, BufRead, BufReader, BufWriter, Write},
    path::PathBuf,
};

use ackline::{Error, ErrorKind, Result};
use etcetera::{BaseStrategy, base_strategy::choose_native_strategy};
use rustix::fs::OFlags;
use serde::{Serialize, de::DeserializeOwned};

use crate::dir::Dir;

const FORMAT: u32 = 1;
const NAME: &str = "journal";
const NEXT: &str = "journal.new";
/// How far it may grow beyond twice its useful size.
const SLACK: u64 = 1 << 20;

pub struct Journal {
    dir: Dir,
    kind: &'static str,
    file: File,
    length: u64,
    /// Its length when it last held nothing that was replaced.
    compact: u64,
    _lock: File,
}

impl Journal {
    /// Replays the records, or gives `None` if another process has the journal.
    pub fn open<R: DeserializeOwned>(
        dir: Dir,
        kind: &'static str,
        apply: impl FnMut(R),
    ) -> Result<Option<Self>> {
        let Some(lock) = lock(&dir, "lock")? else { return Ok(None) };
        if !dir.has(NAME)? {
            write_anew(&dir, kind, std::iter::empty::<()>())?;
        }
        let file = dir.open(NAME, OFlags::RDWR | OFlags::APPEND);
        let file = file.map_err(dir.failure("open", NAME))?;
        let mut journal = Self { dir, kind, file, length: 0, compact: 0, _lock: lock };
        journal.length = journal.replay(apply)?;
        // What a killed process wrote may not be on the disk yet, and is relied on from here.
        (journal.file.set_len(journal.length).and_then(|()| journal.file.sync_all()))
            .map_err(journal.dir.failure("write", NAME))?;
        Ok(Some(journal))
    }

    /// Gives the length of the whole lines.
    fn replay<R: DeserializeOwned>(&self, mut apply: impl FnMut(R)) -> Result<u64> {
        let (mut reader, mut line) = (BufReader::new(&self.file), Vec::new());
        let mut next = |line: &mut Vec<u8>| {
            line.clear();
            reader.read_until(b'\n', line).map_err(self.dir.failure("read", NAME))
        };
        let path = self.dir.path.join(NAME);
        let damaged = |at| {
            Error::new(ErrorKind::Corrupt, format!("{path:?} is damaged at byte {at}")).remedy(
                "Restore it, or move its folder away and transfer the files again from the beginning",
            )
        };
        let mut length = next(&mut line)? as u64;
        let header = String::from_utf8_lossy(&line);
        let format = header.strip_prefix(&format!("ackline {} ", self.kind));
        match format.and_then(|format| format.trim_end().parse().ok()) {
            Some(FORMAT) => {}
            Some(other) => {
                let text = format!("{path:?} has format {other}, and this ackline reads {FORMAT}");
                return Err(Error::unsupported(text).remedy("Upgrade ackline"));
            }
            None => return Err(damaged(0)),
        }
        while next(&mut line)? > 0 {
            let Some(body) = checked(&line) else {
                return if next(&mut line)? == 0 { Ok(length) } else { Err(damaged(length)) };
            };
            let records: Vec<R> = serde_json::from_slice(body).map_err(|_| damaged(length))?;
            records.into_iter().for_each(&mut apply);
            length += line.len() as u64;
        }
        Ok(length)
    }

    /// Stores all of the records or none. After an error the journal must not be used.
    pub fn append(&mut self, records: &[impl Serialize]) -> Result<()> {
        if records.is_empty() {
            return Ok(());
        }
        let line = line(records);
        self.length += line.len() as u64;
        (self.file.write_all(&line).and_then(|()| self.file.sync_data()))
            .map_err(self.dir.failure("write", NAME))
    }

    /// Replaces it by `all`, the records of the present state, if that is worth the work.
    pub fn compact(&mut self, all: impl Iterator<Item = impl Serialize>) -> Result<()> {
        if self.length > 2 * self.compact + SLACK {
            (self.file, self.length) = write_anew(&self.dir, self.kind, all)?;
            self.compact = self.length;
        }
        Ok(())
    }
}

fn write_anew(
    dir: &Dir,
    kind: &str,
    mut records: impl Iterator<Item = impl Serialize>,
) -> Result<(File, u64)> {
    let mut write = || -> io::Result<_> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC;
        let mut out = BufWriter::new(dir.open(NEXT, flags)?);
        writeln!(out, "ackline {kind} {FORMAT}")?;
        loop {
            let some: Vec<_> = records.by_ref().take(1000).collect();
            // The empty line at the end keeps damage to the others from passing for a crash.
            out.write_all(&line(&some))?;
            if some.is_empty() {
                break;
            }
        }
        let file = out.into_inner()?;
        file.sync_all()?;
        dir.rename(NEXT, dir, NAME)?;
        let length = file.metadata()?.len();
        Ok((file, length))
    };
    let written = write().map_err(dir.failure("write", NEXT))?;
    dir.sync()?;
    Ok(written)
}

fn line(records: &[impl Serialize]) -> Vec<u8> {
    let body = serde_json::to_vec(records).expect("records are plain data");
    [checksum(&body).as_bytes(), &body, b"\n"].concat()
}

fn checksum(body: &[u8]) -> String {
    format!("{:08x} ", crc_fast::crc32_iscsi(body))
}

fn checked(line: &[u8]) -> Option<&[u8]> {
    let (sum, body) = line.strip_suffix(b"\n")?.split_at_checked(9)?;
    (sum == checksum(body).as_bytes()).then_some(body)
}

/// Takes a lock that ends with the file or the process, or gives `None` if it is held.
pub fn lock(dir: &Dir, name: &str) -> Result<Option<File>> {
    let file = dir.open(name, OFlags::RDWR | OFlags::CREATE).map_err(dir.failure("open", name))?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(cause)) => Err(dir.failure("lock", name)(cause)),
    }
}

/// The embedded log's folder.
pub fn data_dir() -> Option<PathBuf> {
    match std::env::var_os("ACKLINE_DIR").filter(|folder| !folder.is_empty()) {
        Some(folder) => Some(folder.into()),
        None => Some(choose_native_strategy().ok()?.data_dir().join("ackline")),
    }
}

/// Where this user's state is kept. No stream can have this name.
pub fn state_dir() -> Result<PathBuf> {
    data_dir().map(|folder| folder.join("@files")).ok_or_else(|| {
        Error::usage("this user has no home folder")
            .remedy("Set ACKLINE_DIR to a folder in which progress can be kept")
    })
}

/// A short name for the same parts, and for no others.
pub fn name_of(parts: &[&[u8]]) -> String {
    let framed = parts.iter().map(|part| [&(part.len() as u64).to_le_bytes(), *part].concat());
    hex::encode(&crate::sha512(&framed.collect::<Vec<_>>().concat())[..16])
}
