//! What a node has made, been given and been told, in a folder beside its config.
//!
//! Each fact is a file that is written once, so any number of processes can share the folder with no
//! lock. Secrets are boxed under the node's store key, and never expire.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::PathBuf,
};

use ackline::{Error, ErrorKind, Result};
use zeroize::Zeroizing;

use super::{
    envelope,
    pack::{bin, fixed, list, pack, unpack_list},
};
use crate::secret::{self, Lock, Secret, sha256};

const VERSION: u64 = 1;

/// Where a secret came from. Only a node's own are handed out.
#[derive(Clone, Copy)]
pub enum Origin {
    Own,
    Given,
}

pub struct Vault {
    pub folder: PathBuf,
    pub key: Secret,
}

impl Vault {
    fn path(&self, origin: Origin, root: &str, index: &[u8]) -> PathBuf {
        let folder = match origin {
            Origin::Own => "own",
            Origin::Given => "given",
        };
        self.folder.join(folder).join(hex::encode(&sha256(&[root.as_bytes(), b"\0", index])[..16]))
    }

    /// Stores a secret unless it is there, and syncs it. A damaged one is replaced if it was given.
    pub fn put(&self, origin: Origin, root: &str, index: &[u8], secret: &Secret) -> Result<()> {
        let path = self.path(origin, root, index);
        let wrapped = || {
            let fields = list([VERSION.into(), root.into(), bin(index), bin(secret)]);
            envelope::wrap(&self.key, &Zeroizing::new(pack(&fields)))
        };
        match (self.get(origin, root, index), origin) {
            (Ok(None), _) => write_once(path, &wrapped()),
            (Err(error), Origin::Given) if error.kind() == ErrorKind::Corrupt => {
                secret::replace(&path, &wrapped())
            }
            (found, _) => found.map(drop),
        }
    }

    pub fn get(&self, origin: Origin, root: &str, index: &[u8]) -> Result<Option<Secret>> {
        let path = self.path(origin, root, index);
        let wrapped = match fs::read(&path) {
            Err(cause) if is_absent(&cause) => return Ok(None),
            read => read.map_err(|cause| Error::io(format!("read {}", path.display()), &cause))?,
        };
        let fields = envelope::unwrap(&self.key, &wrapped).and_then(|plain| unpack_list(&plain));
        let secret = match fields.as_deref() {
            Some([version, _, _, secret]) if version.as_u64() == Some(VERSION) => fixed(secret),
            _ => None,
        };
        let damaged = || format!("{} is damaged, or belongs to another node", path.display());
        Ok(Some(secret.ok_or_else(|| Error::new(ErrorKind::Corrupt, damaged()))?.into()))
    }

    /// A secret of either origin, for reading. A damaged file counts as missing, so that the secret
    /// is asked for again.
    pub fn find(&self, root: &str, index: &[u8]) -> Option<Secret> {
        [Origin::Own, Origin::Given].into_iter().find_map(|origin| {
            self.get(origin, root, index).inspect_err(|error| tracing::debug!("{error}")).ok()?
        })
    }

    /// Adds an entry to the list of this name.
    pub fn note(&self, list: &str, entry: &[u8]) -> Result<()> {
        write_once(self.folder.join(list).join(hex::encode(&sha256(&[entry])[..16])), entry)
    }

    pub fn noted(&self, list: &str) -> Result<Vec<Vec<u8>>> {
        let folder = self.folder.join(list);
        let read = || -> io::Result<Vec<_>> {
            let files = match fs::read_dir(&folder) {
                Err(cause) if is_absent(&cause) => return Ok(Vec::new()),
                files => files?.collect::<io::Result<Vec<_>>>()?,
            };
            let whole = files.iter().filter(|file| file.file_name().len() == 32);
            whole.map(|file| fs::read(file.path())).collect()
        };
        read().map_err(|cause| Error::io(format!("read {}", folder.display()), &cause))
    }

    fn serving(&self, root: &str) -> PathBuf {
        self.folder.join("serving").join(hex::encode(&sha256(&[root.as_bytes()])[..16]))
    }

    /// Tells the node's writers that the keys of a root are served, until the result is dropped.
    pub fn announce_serving(&self, root: &str) -> Result<Lock> {
        let path = self.serving(root);
        secret::create_folder(secret::folder_of(&path))?;
        secret::share(&path)
    }

    pub fn is_served(&self, root: &str) -> bool {
        let opened = File::options().append(true).open(self.serving(root));
        opened.is_ok_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock)))
    }
}

fn is_absent(cause: &io::Error) -> bool {
    matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

fn write_once(path: PathBuf, bytes: &[u8]) -> Result<()> {
    secret::create_folder(secret::folder_of(&path))?;
    match secret::create(&path, bytes) {
        Err(error) if error.kind() == ErrorKind::Conflict => Ok(()),
        other => other,
    }
}
