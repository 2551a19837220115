//! Making secrets, and keeping them in files that only their user can read.

use std::{
    fs::{self, DirBuilder, File, OpenOptions},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt},
    path::Path,
};

use ackline::{Error, ErrorKind, Result, driver::sync_folder_of};
use zeroize::Zeroizing;

pub type Secret = Zeroizing<[u8; 32]>;

/// Straight from the system, so that no state is shared with a forked child.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the system gives random numbers");
    bytes
}

pub fn sha256(parts: &[&[u8]]) -> [u8; 32] {
    let mut context = aws_lc_rs::digest::Context::new(&aws_lc_rs::digest::SHA256);
    parts.iter().for_each(|part| context.update(part));
    context.finish().as_ref().try_into().expect("it has 32 bytes")
}

/// Reads a file of secrets. `what` names it, as in `the key file`.
pub fn read(what: &str, path: &Path) -> Result<Zeroizing<Vec<u8>>> {
    const LONGEST: u64 = 16 << 20;
    let mut bytes = Zeroizing::new(Vec::new());
    let read = File::open(path)
        .and_then(|file| io::Read::read_to_end(&mut io::Read::take(file, LONGEST), &mut bytes));
    match read {
        Ok(length) if (length as u64) < LONGEST => Ok(bytes),
        Ok(_) => Err(Error::usage(format!("{} is too large to be {what}", path.display()))),
        Err(cause) => Err(Error::usage(format!("cannot read {what} {}: {cause}", path.display()))),
    }
}

pub fn warn_if_exposed(path: &Path) {
    if path.metadata().is_ok_and(|found| found.is_file() && found.mode() & 0o004 != 0) {
        tracing::warn!("every user may read {0}; run `chmod o-r {0}`", path.display());
    }
}

/// Writes a file that must not exist yet. It is whole and synced on return.
pub fn create(path: &Path, bytes: &[u8]) -> Result<()> {
    let made = staged(path, bytes).and_then(|file| Ok(file.persist_noclobber(path)?));
    match made.and_then(|_| sync_folder_of(path)) {
        Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {
            Err(Error::new(ErrorKind::Conflict, format!("{} exists already", path.display())))
        }
        made => made.map_err(|cause| Error::io(format!("write {}", path.display()), &cause)),
    }
}

/// Replaces a file, or the one that it links to, and keeps its owner and permissions. A crash leaves
/// the old content or the new.
pub fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    let work = || {
        let path = fs::canonicalize(path)?;
        let (old, new) = (path.metadata()?, staged(&path, bytes)?);
        // Only root may give a file away, and nobody may give it to a group that they are not in.
        let owned = |owner| std::os::unix::fs::fchown(new.as_file(), owner, Some(old.gid()));
        if owned(Some(old.uid())).or_else(|_| owned(None)).is_ok() {
            new.as_file().set_permissions(old.permissions())?;
        }
        new.persist(&path)?;
        sync_folder_of(&path)
    };
    work().map_err(|cause| Error::io(format!("write {}", path.display()), &cause))
}

/// Writes over a file of a few bytes where it is, for the sake of a process that has it open.
pub fn overwrite(path: &Path, bytes: &[u8]) -> Result<()> {
    let work = || {
        let mut file = OpenOptions::new().write(true).open(path)?;
        file.write_all(bytes)?;
        file.set_len(bytes.len() as u64)?;
        file.sync_all()
    };
    work().map_err(|cause| Error::io(format!("write {}", path.display()), &cause))
}

/// Makes a folder and those above it, for this user alone.
pub fn create_folder(path: &Path) -> Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    create_folder(folder_of(path))?;
    (DirBuilder::new().recursive(true).mode(0o700).create(path).and_then(|()| sync_folder_of(path)))
        .map_err(|cause| Error::io(format!("make the folder {}", path.display()), &cause))
}

/// Lets go when it is dropped, even if a forked child has the file open too.
pub struct Lock(File);

impl Drop for Lock {
    fn drop(&mut self) {
        _ = self.0.unlock();
    }
}

/// Takes a share in the lock of a file that is only there to be locked.
pub fn share(path: &Path) -> Result<Lock> {
    let opened = OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(path);
    (opened.and_then(|file| file.lock_shared().map(|()| Lock(file))))
        .map_err(|cause| Error::io(format!("lock {}", path.display()), &cause))
}

/// Holds off others who would change or [`replace`] this file.
pub fn lock(path: &Path) -> Result<Lock> {
    let work = || loop {
        // Some network file systems lock only what is open for writing.
        let file = OpenOptions::new().append(true).open(path).or_else(|_| File::open(path))?;
        file.lock()?;
        if file.metadata()?.ino() == path.metadata()?.ino() {
            return io::Result::Ok(Lock(file));
        }
    };
    work().map_err(|cause| Error::io(format!("lock {}", path.display()), &cause))
}

fn staged(path: &Path, bytes: &[u8]) -> io::Result<tempfile::NamedTempFile> {
    let mut file = tempfile::NamedTempFile::new_in(folder_of(path))
        .map_err(|cause| io::Error::from(cause.kind()))?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    Ok(file)
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
