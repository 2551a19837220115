//! An open folder, through which no symbolic link is followed.
//!
//! Each call names one component below a folder that is open already, so a link that appears on
//! the way at any moment cannot lead a write elsewhere.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use ackline::{Error, Result};
use rustix::{
    fs::{AtFlags, FileType, Mode, OFlags, RenameFlags, Stat},
    io::Errno,
};

/// A disk joins syncs that wait together into one write.
const SYNCS_AT_ONCE: usize = 16;

pub struct Dir {
    pub file: File,
    pub path: PathBuf,
}

impl Dir {
    /// Opens a folder that the user named, making it if it is missing. Its own path may hold links.
    pub fn create(path: &Path) -> Result<Self> {
        let open = || {
            let path = std::path::absolute(path)?;
            let missing = path.ancestors().take_while(|folder| !folder.exists()).count();
            fs::create_dir_all(&path)?;
            for parent in path.ancestors().skip(1).take(missing) {
                File::open(parent)?.sync_all()?;
            }
            Ok(Self { file: File::open(&path)?, path: path.canonicalize()? })
        };
        open().map_err(|cause| Error::io(format_args!("make the folder {path:?}"), &cause))
    }

    /// Words a failure on one of its entries.
    pub fn failure<'a>(&'a self, verb: &'a str, name: &'a str) -> impl Fn(io::Error) -> Error + 'a {
        move |cause| Error::io(format_args!("{verb} {:?}", self.path.join(name)), &cause)
    }

    pub fn open(&self, name: &str, flags: OFlags) -> io::Result<File> {
        // Without NONBLOCK, opening a named pipe would wait for its other end.
        let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC | OFlags::NONBLOCK;
        Ok(rustix::fs::openat(&self.file, name, flags, Mode::from_raw_mode(0o666))?.into())
    }

    pub fn child(&self, name: &str) -> io::Result<Self> {
        let file = self.open(name, OFlags::RDONLY | OFlags::DIRECTORY)?;
        Ok(Self { file, path: self.path.join(name) })
    }

    /// The same, making it if it is missing. This folder then needs a sync.
    pub fn make_child(&self, name: &str) -> io::Result<Self> {
        match self.child(name) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
            found => return found,
        }
        match rustix::fs::mkdirat(&self.file, name, Mode::from_raw_mode(0o777)) {
            Ok(()) | Err(Errno::EXIST) => self.child(name),
            Err(cause) => Err(cause.into()),
        }
    }

    pub fn stat(&self, name: &str) -> io::Result<Option<Stat>> {
        match rustix::fs::statat(&self.file, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => Ok(None),
            found => Ok(Some(found?)),
        }
    }

    pub fn has(&self, name: &str) -> Result<bool> {
        Ok(self.stat(name).map_err(self.failure("look at", name))?.is_some())
    }

    pub fn is_link(&self, name: &str) -> bool {
        matches!(self.stat(name), Ok(Some(stat)) if kind(&stat) == FileType::Symlink)
    }

    pub fn names(&self) -> Result<Vec<String>> {
        let list = || -> io::Result<Vec<String>> {
            let entries = rustix::fs::Dir::read_from(&self.file)?;
            let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
            names.filter(|name| !matches!(name.as_deref(), Ok("." | ".."))).collect()
        };
        list().map_err(self.failure("list", ""))
    }

    /// A file that is missing is removed already.
    pub fn remove(&self, name: &str) -> Result<()> {
        match rustix::fs::unlinkat(&self.file, name, AtFlags::empty()) {
            Ok(()) | Err(Errno::NOENT) => Ok(()),
            Err(cause) => Err(self.failure("remove", name)(cause.into())),
        }
    }

    pub fn rename(&self, name: &str, to: &Self, new_name: &str) -> io::Result<()> {
        Ok(rustix::fs::renameat(&self.file, name, &to.file, new_name)?)
    }

    /// A rename that fails if the new name is taken.
    pub fn rename_new(&self, name: &str, to: &Self, new_name: &str) -> io::Result<()> {
        let flags = RenameFlags::NOREPLACE;
        match rustix::fs::renameat_with(&self.file, name, &to.file, new_name, flags) {
            // A network share may not know the flag.
            Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => match to.stat(new_name)? {
                Some(_) => Err(Errno::EXIST.into()),
                None => self.rename(name, to, new_name),
            },
            renamed => Ok(renamed?),
        }
    }

    pub fn sync(&self) -> Result<()> {
        sync(&self.file).map_err(self.failure("sync", ""))
    }
}

pub fn kind(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

fn sync(file: &File) -> io::Result<()> {
    match file.sync_all() {
        // A network share may have no sync for folders, whose changes it makes at once.
        Err(cause) if cause.kind() == io::ErrorKind::InvalidInput && file.metadata()?.is_dir() => {
            Ok(())
        }
        synced => synced,
    }
}

/// Syncs files and folders together.
pub fn sync_all(files: &[&File]) -> io::Result<()> {
    let each = |files: &[&File]| files.iter().try_for_each(|file| sync(file));
    let mut shares = files.chunks(files.len().div_ceil(SYNCS_AT_ONCE).max(2));
    std::thread::scope(|scope| {
        let own = shares.next().unwrap_or_default();
        let spawn = |share| std::thread::Builder::new().spawn_scoped(scope, move || each(share));
        let threads = shares.map(spawn).collect::<io::Result<Vec<_>>>()?;
        each(own)?;
        threads.into_iter().try_for_each(|thread| thread.join().expect("a sync does not panic"))
    })
}

/// Has the disk begin on what was written, so that a later sync finds little left to do.
#[cfg(target_os = "linux")]
#[expect(unsafe_code)]
pub fn start_writing(file: &File) {
    use std::os::fd::AsRawFd;
    // SAFETY: it takes an open descriptor and numbers. A failure shows in the sync.
    unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
}

#[cfg(not(target_os = "linux"))]
pub fn start_writing(_: &File) {}
