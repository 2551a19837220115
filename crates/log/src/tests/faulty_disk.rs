//! A disk that fails when told to, and that forgets what was not synced.
//!
//! Calls go through to a real folder, which plays the page cache. Beside it the disk keeps what a
//! sync has made safe. A power cut builds a new folder from that and a random part of the rest.

use std::{
    collections::{BTreeMap, HashMap},
    fs, io,
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use fastrand::Rng;
use parking_lot::Mutex;
use tempfile::TempDir;

use crate::{
    config::Config,
    disk::{Access, Dir, Disk, Os},
};

const SECTOR: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The process is dead: nothing has any effect.
    Killed,
    /// One call fails.
    Once,
    /// Nothing can grow.
    Full,
    ReadOnly,
}

enum Change {
    Write(usize, Vec<u8>),
    Resize(usize),
}

#[derive(Default)]
struct Content {
    safe: Vec<u8>,
    unsynced: Vec<Change>,
}

impl Content {
    fn settle(&mut self, mut keep: impl FnMut() -> bool) {
        for change in self.unsynced.drain(..).filter(|_| keep()) {
            match change {
                Change::Resize(len) => self.safe.resize(len, 0),
                Change::Write(at, bytes) => {
                    self.safe.resize(self.safe.len().max(at + bytes.len()), 0);
                    self.safe[at..at + bytes.len()].copy_from_slice(&bytes);
                }
            }
        }
    }
}

/// A folder's names, each with its file's inode, or `None` for a folder.
type Names = BTreeMap<String, Option<u64>>;

#[derive(Default)]
struct State {
    files: HashMap<u64, Content>,
    folders: HashMap<PathBuf, Names>,
    /// Open files, so that no inode is used twice.
    pinned: HashMap<u64, fs::File>,
    /// A fault, and how many calls succeed before it.
    fault: Option<(Fault, usize)>,
}

impl State {
    fn step(&mut self, grows: bool) -> io::Result<()> {
        let error = match &mut self.fault {
            None => return Ok(()),
            Some((_, calls @ 1..)) => {
                *calls -= 1;
                return Ok(());
            }
            Some((Fault::Full, _)) if !grows => return Ok(()),
            Some((Fault::Full, _)) => libc::ENOSPC,
            Some((Fault::ReadOnly, _)) => libc::EROFS,
            Some((Fault::Killed, _)) => libc::EIO,
            Some((Fault::Once, _)) => {
                self.fault = None;
                libc::EIO
            }
        };
        Err(io::Error::from_raw_os_error(error))
    }

    fn content(&mut self, file: &fs::File) -> &mut Content {
        self.files.entry(file.metadata().unwrap().ino()).or_default()
    }

    fn write(&mut self, file: &fs::File, mut at: usize, mut bytes: &[u8]) {
        file.write_all_at(bytes, at as u64).unwrap();
        let content = self.content(file);
        while let Some(sector) = bytes.split_off(..bytes.len().min(SECTOR - at % SECTOR))
            && !sector.is_empty()
        {
            content.unsynced.push(Change::Write(at, sector.to_vec()));
            at += sector.len();
        }
    }

    fn names(&mut self, folder: &Path) -> Names {
        let mut names = Names::new();
        for entry in fs::read_dir(folder).into_iter().flatten().map(Result::unwrap) {
            let metadata = entry.metadata().unwrap();
            let inode = metadata.is_file().then(|| metadata.ino());
            if let Some(inode) = inode {
                self.pinned.entry(inode).or_insert_with(|| fs::File::open(entry.path()).unwrap());
            }
            names.insert(entry.file_name().into_string().unwrap(), inode);
        }
        names
    }

    fn survive(&mut self, from: &Path, to: &Path, rng: &mut Rng, odds: f32) {
        let (safe, now) = (self.folders.remove(from).unwrap_or_default(), self.names(from));
        let names: std::collections::BTreeSet<_> = safe.keys().chain(now.keys()).collect();
        for name in names {
            match if rng.f32() < odds { now.get(name) } else { safe.get(name) } {
                None => {}
                Some(None) => {
                    fs::create_dir(to.join(name)).unwrap();
                    self.survive(&from.join(name), &to.join(name), rng, odds);
                }
                Some(Some(inode)) => {
                    let content = self.files.entry(*inode).or_default();
                    content.settle(|| rng.f32() < odds);
                    fs::write(to.join(name), &content.safe).unwrap();
                }
            }
        }
    }

    fn adopt(&mut self, folder: &Path) {
        let names = self.names(folder);
        for (name, inode) in &names {
            let path = folder.join(name);
            match inode {
                Some(inode) => self.files.entry(*inode).or_default().safe = fs::read(path).unwrap(),
                None => self.adopt(&path),
            }
        }
        self.folders.insert(folder.to_owned(), names);
    }
}

pub struct FaultyDisk {
    root: TempDir,
    state: Mutex<State>,
}

impl FaultyDisk {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { root: tempfile::tempdir().unwrap(), state: Mutex::default() })
    }

    /// The settings for the one stream on this disk.
    pub fn config(self: &Arc<Self>, options: &str) -> Config {
        let address = format!("file://{}/streams/s?{options}", self.root.path().display());
        let config = Config::new(address.parse().unwrap()).unwrap();
        Config { dir: Dir::new(config.dir.path.clone(), self.clone()), ..config }
    }

    pub fn fail(&self, fault: Fault, after: usize) {
        self.state.lock().fault = Some((fault, after));
    }

    pub fn heal(&self) {
        self.state.lock().fault = None;
    }

    pub fn is_dead(&self) -> bool {
        self.state.lock().fault == Some((Fault::Killed, 0))
    }

    /// The disk as it is found afterwards. Each unsynced change has survived with these odds.
    pub fn cut_power(&self, rng: &mut Rng, odds: f32) -> Arc<Self> {
        let next = Self::new();
        self.state.lock().survive(self.root.path(), next.root.path(), rng, odds);
        next.state.lock().adopt(next.root.path());
        next
    }
}

impl Disk for FaultyDisk {
    fn open(&self, path: &Path, access: Access) -> io::Result<fs::File> {
        let mut state = self.state.lock();
        let read_only = state.fault == Some((Fault::ReadOnly, 0));
        if access == Access::Create && !path.exists() || access != Access::Read && read_only {
            state.step(false)?;
        }
        let file = Os.open(path, access)?;
        state.pinned.insert(file.metadata()?.ino(), file.try_clone()?);
        Ok(file)
    }

    fn write(&self, file: &fs::File, at: u64, parts: &[&[u8]]) -> io::Result<()> {
        let (mut state, bytes) = (self.state.lock(), parts.concat());
        let (at, len) = (at as usize, file.metadata()?.len() as usize);
        // Two steps, so that a fault can stop a write halfway. A sector is written whole or not.
        let half = ((at + bytes.len() / 2) / SECTOR * SECTOR).saturating_sub(at);
        for (at, bytes) in [(at, &bytes[..half]), (at + half, &bytes[half..])] {
            state.step((at + bytes.len()).div_ceil(4096) > len.div_ceil(4096))?;
            state.write(file, at, bytes);
        }
        Ok(())
    }

    fn set_len(&self, file: &fs::File, len: u64) -> io::Result<()> {
        let mut state = self.state.lock();
        state.step(false)?;
        state.content(file).unsynced.push(Change::Resize(len as usize));
        file.set_len(len)
    }

    fn punch(&self, file: &fs::File, len: u64) -> io::Result<()> {
        let mut state = self.state.lock();
        state.step(false)?;
        state.write(file, 0, &vec![0; len as usize]);
        Ok(())
    }

    fn sync(&self, file: &fs::File) -> io::Result<()> {
        let mut state = self.state.lock();
        state.step(false)?;
        state.content(file).settle(|| true);
        Ok(())
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        let mut state = self.state.lock();
        state.step(false)?;
        if path.starts_with(self.root.path()) {
            let names = state.names(path);
            state.folders.insert(path.to_owned(), names);
        }
        Ok(())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.state.lock().step(false)?;
        Os.rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.state.lock().step(false)?;
        Os.remove(path)
    }
}
