//! Locks between processes and threads, which the system frees when their holder dies.
//!
//! A lock belongs to an open file, and `fork` shares open files: a child would keep its parent's
//! locks alive, and by unlocking would take them from it. So each lock file is registered here, and
//! a child lets go of them all, without unlocking, before it runs.

use std::{
    cell::RefCell,
    fs::{self, TryLockError},
    io,
    os::fd::{AsRawFd, RawFd},
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex, MutexGuard, Once, PoisonError,
        atomic::{AtomicU64, Ordering},
        mpsc,
    },
    time::Duration,
};

use ackline_core::{Error, ErrorKind, Result};

use crate::disk::{failed, leads_to};

static OPEN: Mutex<Vec<RawFd>> = Mutex::new(Vec::new());

/// How many forks lie between the first process and this one.
static FORKS: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static FORKING: RefCell<Option<MutexGuard<'static, Vec<RawFd>>>> = const { RefCell::new(None) };
}

fn registry() -> MutexGuard<'static, Vec<RawFd>> {
    OPEN.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn before_fork() {
    FORKING.set(Some(registry()));
}

extern "C" fn in_parent() {
    FORKING.take();
}

#[allow(unsafe_code)]
extern "C" fn in_child() {
    FORKS.fetch_add(1, Ordering::Relaxed);
    for fd in FORKING.take().iter_mut().flat_map(|open| open.drain(..)) {
        // SAFETY: the call is async-signal-safe, and the descriptor's owner never uses or closes
        // it again, because its fork count is out of date.
        unsafe { libc::close(fd) };
    }
}

/// A registered lock file.
struct LockFile {
    file: Option<fs::File>,
    forks: u64,
}

impl LockFile {
    #[allow(unsafe_code)]
    fn open(path: &Path) -> io::Result<Self> {
        static HANDLERS: Once = Once::new();
        // SAFETY: the handlers are plain functions that live as long as the process.
        HANDLERS.call_once(|| unsafe {
            libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child));
        });
        let mut open = registry();
        // Locking needs no right to write, so this also works in a read-only folder.
        let file = (fs::OpenOptions::new().append(true).create(true).open(path))
            .or_else(|refusal| fs::File::open(path).map_err(|_| refusal))?;
        open.push(file.as_raw_fd());
        Ok(Self { file: Some(file), forks: FORKS.load(Ordering::Relaxed) })
    }

    fn file(&self) -> io::Result<&fs::File> {
        (self.file.as_ref().filter(|_| self.forks == FORKS.load(Ordering::Relaxed)))
            .ok_or_else(|| io::Error::other("it was opened before this process was forked"))
    }
}

impl Drop for LockFile {
    fn drop(&mut self) {
        match self.file().map(AsRawFd::as_raw_fd) {
            Ok(fd) => {
                let mut open = registry();
                open.retain(|other| *other != fd);
                self.file = None;
            }
            Err(_) => std::mem::forget(self.file.take()),
        }
    }
}

fn taken(attempt: Result<(), TryLockError>) -> io::Result<bool> {
    match attempt {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// A lock that is ours until this is dropped.
pub(crate) struct Held(Arc<LockFile>);

impl Drop for Held {
    fn drop(&mut self) {
        // Closing alone would leave it locked while a program that we are starting has a copy.
        let _ = self.0.file().and_then(fs::File::unlock);
    }
}

/// A lock file. Two of these on one path exclude each other, in one process too.
pub(crate) struct Lock {
    path: PathBuf,
    file: Arc<LockFile>,
}

impl Lock {
    pub fn open(path: PathBuf) -> Result<Self> {
        let file = LockFile::open(&path).map_err(failed("write", &path))?;
        Ok(Self { file: Arc::new(file), path })
    }

    /// Takes the lock if it is free.
    pub fn try_hold(&self) -> Result<Option<Held>> {
        let free = self.file.file().and_then(|file| taken(file.try_lock()));
        Ok(free.map_err(failed("lock", &self.path))?.then(|| Held(self.file.clone())))
    }

    /// Waits for the lock. Running out of time is a transient error that names the holder.
    pub fn hold(&mut self, timeout: Duration) -> Result<Held> {
        if let Some(held) = self.try_hold()? {
            return Ok(held);
        }
        // Polling would starve behind a busy holder, and the system's wait has no deadline. So a
        // thread waits, on a file of its own, and lets go at once if we have left by then.
        let waiter = Self::open(self.path.clone())?.file;
        let (sender, receiver) = mpsc::channel();
        let wait = move || {
            let locked = loop {
                match waiter.file().and_then(fs::File::lock) {
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    locked => break locked,
                }
            };
            let _ = sender.send(locked.map(|()| Held(waiter)));
        };
        let thread = std::thread::Builder::new().name("ackline-lock".into());
        thread.spawn(wait).map_err(failed("wait for", &self.path))?;
        let Ok(held) = receiver.recv_timeout(timeout) else {
            let (holder, path) = (self.holder(), self.path.display());
            let message = format!("waited {timeout:?} for {path}, which {holder} holds");
            return Err(Error::new(ErrorKind::Transient, message)
                .remedy("If that process is suspended, resume it or end it"));
        };
        let held = held.map_err(failed("lock", &self.path))?;
        self.file = held.0.clone();
        Ok(held)
    }

    /// Whether another holds it. Those who only ask do not see each other.
    pub fn is_held(&self) -> Result<bool> {
        let free = self.file.file().and_then(|file| taken(file.try_lock_shared()));
        let held = free.map_err(failed("lock", &self.path))?.then(|| Held(self.file.clone()));
        Ok(held.is_none())
    }

    /// Whether the file is still at its path. A lock on a removed file excludes nobody.
    pub fn is_current(&self) -> Result<bool> {
        let opened = self.file.file().and_then(fs::File::metadata);
        leads_to(&self.path, &opened.map_err(failed("look at", &self.path))?)
    }

    /// Who holds it, in words. Only Linux tells.
    pub fn holder(&self) -> String {
        let find = || {
            let metadata = fs::metadata(&self.path).ok()?;
            let inode = format!(":{}", std::os::unix::fs::MetadataExt::ino(&metadata));
            fs::read_to_string("/proc/locks").ok()?.lines().find_map(|line| {
                match line.split_whitespace().collect::<Vec<_>>()[..] {
                    [_, "FLOCK", _, _, pid, file, ..] if file.ends_with(&inode) => {
                        Some(format!("process {pid}"))
                    }
                    _ => None,
                }
            })
        };
        find().unwrap_or_else(|| "another process".to_owned())
    }
}
