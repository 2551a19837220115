//! The last step: a verified file gets its path, unless something else has it.

use std::{collections::HashMap, io, path::PathBuf, sync::Arc};

use ackline::{Error, Result};
use rustix::{
    fs::{FileType, OFlags, Stat},
    io::Errno,
};

use super::assembly::hash_file;
use crate::{
    chunk::split,
    dir::{self, Dir},
};

/// How many changed folders stay open for one sync.
const OPEN_FOLDERS: usize = 64;
const NOT_OURS: &str = "a file that this receiver did not write, or that was edited since, has \
                        its path (--overwrite replaces it)";

/// A file's size, and its hash in hexadecimal.
pub type Content<'a> = (u64, &'a str);

pub struct Move<'a> {
    pub from: &'a Dir,
    pub name: &'a str,
    pub path: &'a str,
    pub content: Content<'a>,
    /// What the receiver last wrote there.
    pub ours: Option<Content<'a>>,
    pub overwrite: bool,
    /// A path that was received too, and that differs only in case.
    pub twin: Option<&'a str>,
}

pub enum Moved {
    Done,
    /// Somebody else's file with the same content is there, and stays.
    Needless,
    Blocked(String),
}

pub struct Target {
    pub root: Arc<Dir>,
    unsynced: HashMap<PathBuf, Arc<Dir>>,
}

impl Target {
    pub fn new(root: Dir) -> Self {
        Self { root: Arc::new(root), unsynced: HashMap::new() }
    }

    /// A path's folder, if no link leads there, and its name.
    fn find<'a>(&self, path: &'a str) -> Option<(Arc<Dir>, &'a str)> {
        let (folder, name) = split(path);
        let step = |dir: Arc<Dir>, name| dir.child(name).map(Arc::new);
        Some((folder.split_terminator('/').try_fold(self.root.clone(), step).ok()?, name))
    }

    pub fn stat(&self, path: &str) -> Option<Stat> {
        self.find(path).and_then(|(dir, name)| dir.stat(name).ok()?)
    }

    pub fn holds(&self, path: &str, (size, hash): Content<'_>) -> bool {
        let file = self.find(path).and_then(|(dir, name)| dir.open(name, OFlags::RDONLY).ok());
        file.filter(|file| file.metadata().is_ok_and(|it| it.is_file() && it.len() == size))
            .is_some_and(|file| hash_file(&file, size).is_ok_and(|found| found == hash))
    }

    pub fn has_file(&self, path: &str) -> bool {
        self.stat(path).is_some_and(|stat| dir::kind(&stat) == FileType::RegularFile)
    }

    /// The move is durable after [`sync`](Self::sync).
    pub fn place(&mut self, order: &Move<'_>) -> Result<Moved> {
        let (folder, name) = split(order.path);
        let mut dir = self.root.clone();
        for step in folder.split_terminator('/') {
            let child = match dir.make_child(step) {
                Ok(child) => Arc::new(child),
                Err(_) if dir.is_link(step) => {
                    return Ok(Moved::Blocked(format!("{step:?} on its way is a symbolic link")));
                }
                Err(cause) => return blame(cause, &dir, step),
            };
            self.note(std::mem::replace(&mut dir, child))?;
        }
        let moved = self.rename(order, &dir, name).or_else(|cause| blame(cause, &dir, name));
        self.note(dir)?;
        moved
    }

    fn rename(&self, order: &Move<'_>, dir: &Dir, name: &str) -> io::Result<Moved> {
        let blocked = |why: &str| Ok(Moved::Blocked(why.to_owned()));
        match order.from.rename_new(order.name, dir, name) {
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {}
            renamed => return renamed.map(|()| Moved::Done),
        }
        let Some(before) = dir.stat(name)? else {
            return order.from.rename_new(order.name, dir, name).map(|()| Moved::Done);
        };
        match dir::kind(&before) {
            FileType::RegularFile => {}
            FileType::Symlink => return blocked("a symbolic link has its path"),
            _ => return blocked("a folder or a device has its path"),
        }
        let same_file =
            |other: Stat| (other.st_dev, other.st_ino) == (before.st_dev, before.st_ino);
        if let Some(twin) = order.twin.filter(|twin| self.stat(twin).is_some_and(same_file)) {
            return blocked(&format!("this file system takes its path for {twin:?}"));
        }
        if !order.overwrite {
            // Only the content tells an edit, since sizes and times can stay the same.
            let size = before.st_size as u64;
            if size != order.content.0 && order.ours.is_none_or(|ours| size != ours.0) {
                return blocked(NOT_OURS);
            }
            let hash = hash_file(&dir.open(name, OFlags::RDONLY)?, size)?;
            let changed = |stat: &Stat| (stat.st_size, stat.st_ctime, stat.st_ctime_nsec);
            let still = dir
                .stat(name)?
                .is_some_and(|now| changed(&now) == changed(&before) && same_file(now));
            match (size, &*hash) {
                found if still && order.ours == Some(found) => {}
                found if still && order.content == found => return Ok(Moved::Needless),
                _ => return blocked(NOT_OURS),
            }
        }
        order.from.rename(order.name, dir, name).map(|()| Moved::Done)
    }

    fn note(&mut self, dir: Arc<Dir>) -> Result<()> {
        self.unsynced.insert(dir.path.clone(), dir);
        if self.unsynced.len() >= OPEN_FOLDERS { self.sync(&[]) } else { Ok(()) }
    }

    /// Syncs the folders that have changed, and these others.
    pub fn sync(&mut self, others: &[&Dir]) -> Result<()> {
        let changed = std::mem::take(&mut self.unsynced);
        let all = changed.values().map(|dir| &**dir).chain(others.iter().copied());
        dir::sync_all(&Vec::from_iter(all.map(|dir| &dir.file)))
            .map_err(self.root.failure("sync", ""))
    }
}

/// A failure that is about one path holds up no other. A full or failing disk ends the run.
fn blame(cause: io::Error, dir: &Dir, name: &str) -> Result<Moved, Error> {
    use Errno as E;
    match Errno::from_io_error(&cause) {
        Some(E::NOSPC | E::DQUOT | E::IO | E::ROFS | E::MFILE | E::NFILE | E::NOMEM | E::STALE) => {
            Err(dir.failure("write", name)(cause))
        }
        Some(E::XDEV) => Ok(Moved::Blocked("its folder is on another file system".into())),
        _ => Ok(Moved::Blocked(format!("{name:?} cannot be made: {cause}"))),
    }
}
