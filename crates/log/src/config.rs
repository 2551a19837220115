//! From an address to a folder and settings.

use std::{path::PathBuf, sync::Arc, time::Duration};

use ackline_core::{Address, Error, Result, parse_duration, parse_size};
use etcetera::{BaseStrategy, base_strategy::choose_native_strategy};

use crate::disk::{Dir, Os};

const OPTIONS: [&str; 5] = ["dir", "durability", "lock_timeout", "network_fs", "segment_bytes"];

/// Leaves room, within the 255 bytes of a file name, for a suffix and for escaped capitals.
const MAX_NAME: usize = 100;

/// What a confirmed write survives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Durability {
    /// A loss of power.
    Sync,
    /// The death of the process.
    Os,
}

#[derive(Clone)]
pub(crate) struct Config {
    /// The address as errors show it.
    pub name: String,
    /// The stream's folder or, if `name` is empty, the folder of all bare names.
    pub dir: Dir,
    /// A bare name alone finds the stream.
    pub bare: bool,
    pub durability: Durability,
    pub segment_bytes: u64,
    pub lock_timeout: Duration,
    pub allow_network: bool,
}

impl Config {
    pub fn new(address: Address) -> Result<Self> {
        let Address { scheme, host, path, mut options } = address;
        let root = options.take("dir");
        let bare = scheme.is_empty() && root.is_none();
        let (name, folder) = if scheme.is_empty() {
            if !path.is_empty() {
                check_name("stream", &path).map_err(|error| match path.contains('/') {
                    true => {
                        error.remedy("To name a stream by its folder, write file:///folder/stream")
                    }
                    false => error,
                })?;
            }
            let root = root.map_or_else(default_root, |root| Ok(root.into()))?;
            let root = std::path::absolute(&root)
                .map_err(|error| Error::io(format_args!("find {}", root.display()), &error))?;
            (path.clone(), root.join(path))
        } else if !["", "localhost"].contains(&host.as_str()) {
            return Err(Error::usage(format!("`file://{host}` does not start at the root folder"))
                .remedy(
                    "Write three slashes and the full path, as in file:///srv/streams/orders",
                ));
        } else if root.is_some() {
            return Err(Error::usage("option `dir` applies only to a bare name"));
        } else {
            let folder = format!("/{}", path.trim_matches('/'));
            (format!("file://{folder}"), folder.into())
        };

        let durability = options.take_with("durability", "sync or os", |value| match value {
            "sync" => Some(Durability::Sync),
            "os" => Some(Durability::Os),
            _ => None,
        })?;
        let segment_bytes =
            options.take_with("segment_bytes", "a size from 1KiB to 1GiB", |value| {
                parse_size(value).ok().filter(|size| (1 << 10..=1 << 30).contains(size))
            })?;
        let lock_timeout =
            options.take_with("lock_timeout", "a duration such as 10s", |value| {
                parse_duration(value).ok()
            })?;
        let allow_network = options.take_with("network_fs", "allow or refuse", |value| {
            ["allow", "refuse"].contains(&value).then(|| value == "allow")
        })?;
        options.finish(&OPTIONS)?;
        Ok(Self {
            name,
            dir: Dir::new(folder, Arc::new(Os)),
            bare,
            durability: durability.unwrap_or(Durability::Sync),
            segment_bytes: segment_bytes.unwrap_or(64 << 20),
            lock_timeout: lock_timeout.unwrap_or(Duration::from_secs(10)),
            allow_network: allow_network.unwrap_or(false),
        })
    }
}

fn default_root() -> Result<PathBuf> {
    let unusable = |cause| Error::usage(cause).remedy("Set ACKLINE_DIR to the folder for streams");
    match std::env::var_os("ACKLINE_DIR") {
        Some(root) if root.is_empty() => Err(unusable("ACKLINE_DIR is empty")),
        Some(root) => Ok(root.into()),
        None => choose_native_strategy()
            .map(|folders| folders.data_dir().join("ackline"))
            .map_err(|_| unusable("this user has no home folder")),
    }
}

/// Refuses a name for a stream or a group that could not safely be part of a file's name.
pub(crate) fn check_name(what: &str, name: &str) -> Result<()> {
    if name.len() > MAX_NAME {
        return Err(Error::usage(format!("a {what} name is at most {MAX_NAME} characters long")));
    }
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if !name.bytes().all(allowed) || name.bytes().all(|byte| byte == b'.') {
        return Err(Error::usage(format!("{name:?} is not a {what} name")).remedy(
            "Use the letters a to z and A to Z, digits, `.`, `_` and `-`, and not dots alone",
        ));
    }
    Ok(())
}
