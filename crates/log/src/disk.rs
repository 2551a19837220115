//! Files and folders, with errors that name them.
//!
//! Every change that a crash could undo goes through [`Disk`], so that tests can undo it.

use std::{
    fs::{self, OpenOptions},
    io::{self, IoSlice, Seek, SeekFrom},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use ackline_core::{Error, Result};
use rustix::{buffer::spare_capacity, io::retry_on_intr};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
    /// Write, and make the file if it is missing.
    Create,
}

/// The calls that change a file system. Each defaults to the system's own.
pub(crate) trait Disk: Send + Sync {
    fn open(&self, path: &Path, access: Access) -> io::Result<fs::File> {
        let (write, create) = (access != Access::Read, access == Access::Create);
        OpenOptions::new().read(true).write(write).create(create).truncate(false).open(path)
    }

    fn write(&self, file: &fs::File, mut at: u64, parts: &[&[u8]]) -> io::Result<()> {
        let mut slices: Vec<_> = parts.iter().map(|part| IoSlice::new(part)).collect();
        let mut slices = &mut slices[..];
        IoSlice::advance_slices(&mut slices, 0);
        while !slices.is_empty() {
            let written = retry_on_intr(|| rustix::io::pwritev(file, slices, at))?;
            if written == 0 {
                return Err(io::ErrorKind::WriteZero.into());
            }
            at += written as u64;
            IoSlice::advance_slices(&mut slices, written);
        }
        Ok(())
    }

    fn set_len(&self, file: &fs::File, len: u64) -> io::Result<()> {
        file.set_len(len)
    }

    /// Gives the space of the first `len` bytes back. They read as zeros afterwards.
    #[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
    fn punch(&self, file: &fs::File, len: u64) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        {
            use rustix::fs::{FallocateFlags as Flags, fallocate};
            Ok(fallocate(file, Flags::PUNCH_HOLE | Flags::KEEP_SIZE, 0, len)?)
        }
        #[cfg(not(target_os = "linux"))]
        Err(io::ErrorKind::Unsupported.into())
    }

    fn sync(&self, file: &fs::File) -> io::Result<()> {
        file.sync_data()
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        fs::File::open(path)?.sync_all()
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }
}

/// The real file system.
pub(crate) struct Os;

impl Disk for Os {}

/// Names the action and the file in a failure.
pub(crate) fn failed<'a>(action: &'a str, path: &'a Path) -> impl FnOnce(io::Error) -> Error + 'a {
    move |cause| Error::io(format_args!("{action} {}", path.display()), &cause)
}

fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    use io::ErrorKind::{NotADirectory, NotFound};
    match result {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(None),
        other => other.map(Some),
    }
}

/// Whether `path` still leads to the file that `opened` describes.
pub(crate) fn leads_to(path: &Path, opened: &fs::Metadata) -> Result<bool> {
    // Once a file's times have been asked for, Linux dirties its inode on the next write. For the
    // head, that would add a disk write to every sync.
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{AtFlags, CWD, StatxFlags, makedev, statx};
        if let Ok(now) = statx(CWD, path, AtFlags::empty(), StatxFlags::INO)
            && (makedev(now.stx_dev_major, now.stx_dev_minor), now.stx_ino)
                == (opened.dev(), opened.ino())
        {
            return Ok(true);
        }
    }
    let now = if_present(fs::metadata(path)).map_err(failed("look at", path))?;
    Ok(now.is_some_and(|now| (now.dev(), now.ino()) == (opened.dev(), opened.ino())))
}

/// A folder, which need not exist.
#[derive(Clone)]
pub(crate) struct Dir {
    pub path: PathBuf,
    disk: Arc<dyn Disk>,
}

impl Dir {
    pub fn new(path: PathBuf, disk: Arc<dyn Disk>) -> Self {
        Self { path, disk }
    }

    pub fn child(&self, name: &str) -> Self {
        Self::new(self.path.join(name), self.disk.clone())
    }

    pub fn parent(&self) -> Option<Self> {
        Some(Self::new(self.path.parent()?.to_owned(), self.disk.clone()))
    }

    /// Makes the folder and those above it, so that they survive a loss of power.
    pub fn make(&self) -> Result<()> {
        let Some(parent) = self.parent() else { return Ok(()) };
        if !self.path.is_dir() {
            parent.make()?;
            match fs::create_dir(&self.path) {
                Err(_) if self.path.is_dir() => {}
                made => made.map_err(failed("make the folder", &self.path))?,
            }
        }
        // Also when it was there: whoever made it may have died before this line.
        parent.sync()
    }

    pub fn sync(&self) -> Result<()> {
        use io::ErrorKind::{InvalidInput, PermissionDenied};
        match self.disk.sync_dir(&self.path) {
            // We may not read the folder, or its file system has no such call.
            Err(error) if matches!(error.kind(), PermissionDenied | InvalidInput) => Ok(()),
            synced => synced.map_err(failed("sync", &self.path)),
        }
    }

    /// The names in the folder, sorted. A missing folder has none.
    pub fn list(&self) -> Result<Vec<String>> {
        let list = || {
            (if_present(fs::read_dir(&self.path))?.into_iter().flatten())
                .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
                .collect::<io::Result<Vec<_>>>()
        };
        let mut names = list().map_err(failed("list", &self.path))?;
        names.sort_unstable();
        Ok(names)
    }

    /// The length of a file, if there is one.
    pub fn len_of(&self, name: &str) -> Result<Option<u64>> {
        let path = self.path.join(name);
        let found = if_present(fs::metadata(&path)).map_err(failed("look at", &path))?;
        Ok(found.map(|metadata| metadata.len()))
    }

    /// Opens a file, if there is one.
    pub fn open(&self, name: &str, access: Access) -> Result<Option<File>> {
        if_present(self.try_open(name, access)).map_err(failed("open", &self.path.join(name)))
    }

    /// Opens a file for writing, and makes it if it is missing.
    pub fn create(&self, name: &str) -> Result<File> {
        self.try_open(name, Access::Create).map_err(failed("write", &self.path.join(name)))
    }

    pub fn try_open(&self, name: &str, access: Access) -> io::Result<File> {
        let path = self.path.join(name);
        let file = self.disk.open(&path, access)?;
        Ok(File { opened: file.metadata()?, file, path, disk: self.disk.clone() })
    }

    /// The whole of a small file, if there is one.
    pub fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let file = self.open(name, Access::Read)?;
        file.map(|file| file.read(0, file.opened.len() as usize)).transpose()
    }

    /// Gives a file new content, durably and all at once. The caller's lock covers the draft.
    pub fn replace(&self, name: &str, content: &[u8]) -> Result<()> {
        let draft = self.create(&format!("{name}.new"))?;
        draft.set_len(0)?;
        draft.write(0, &[content])?;
        draft.sync()?;
        let path = self.path.join(name);
        self.disk.rename(&draft.path, &path).map_err(failed("replace", &path))?;
        self.sync()
    }

    /// Removes a file, if there is one.
    pub fn remove(&self, name: &str) -> Result<()> {
        let path = self.path.join(name);
        if_present(self.disk.remove(&path)).map(drop).map_err(failed("remove", &path))
    }
}

/// An open file, read and written by position.
pub(crate) struct File {
    pub path: PathBuf,
    file: fs::File,
    opened: fs::Metadata,
    disk: Arc<dyn Disk>,
}

impl File {
    pub fn len(&self) -> Result<u64> {
        (&self.file).seek(SeekFrom::End(0)).map_err(failed("look at", &self.path))
    }

    /// Whether its path still leads to it: it has not been removed, moved or replaced.
    pub fn is_current(&self) -> Result<bool> {
        leads_to(&self.path, &self.opened)
    }

    /// Reads `len` bytes, or fewer if the file ends first.
    pub fn read(&self, at: u64, len: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(len);
        while bytes.len() < len {
            let at = at + bytes.len() as u64;
            let read =
                retry_on_intr(|| rustix::io::pread(&self.file, spare_capacity(&mut bytes), at));
            if read.map_err(io::Error::from).map_err(failed("read", &self.path))? == 0 {
                break;
            }
        }
        bytes.truncate(len);
        Ok(bytes)
    }

    pub fn write(&self, at: u64, parts: &[&[u8]]) -> Result<()> {
        self.disk.write(&self.file, at, parts).map_err(failed("write", &self.path))
    }

    pub fn set_len(&self, len: u64) -> Result<()> {
        self.disk.set_len(&self.file, len).map_err(failed("resize", &self.path))
    }

    /// Gives the space of the first `len` bytes back, and says whether the file system could.
    pub fn punch(&self, len: u64) -> bool {
        self.disk.punch(&self.file, len).is_ok()
    }

    pub fn sync(&self) -> Result<()> {
        self.disk.sync(&self.file).map_err(failed("sync", &self.path))
    }
}
