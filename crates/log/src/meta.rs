//! The file that makes a folder a stream: its format, its identity and its retention.

use std::time::Duration;

use ackline_core::{Error, Result, Retention};

use crate::{disk::Dir, segment::corrupt, words};

pub(crate) const FILE: &str = "meta";
pub(crate) const FORMAT: u64 = 1;

/// Every format starts with this and its number, as one record.
const MAGIC: u64 = u64::from_le_bytes(*b"ackline\n");
const UNSET: u64 = u64::MAX;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Meta {
    /// Random, so that a stream differs from an earlier one of the same name.
    pub id: [u64; 2],
    pub retention: Retention,
}

impl Meta {
    pub fn new(retention: Retention) -> Self {
        // A forked child would repeat its parent's random numbers, but not its time and its pid.
        let now = ackline_core::Time::now().nanos() as u64;
        Self { id: [now, fastrand::u64(..) ^ u64::from(std::process::id())], retention }
    }

    /// `None` if the folder has no such file.
    pub fn load(dir: &Dir) -> Result<Option<Self>> {
        let Some(bytes) = dir.read(FILE)? else { return Ok(None) };
        let damaged = || corrupt(dir.path.join(FILE).display(), "it fails its checksum");
        match words::unseal(&bytes) {
            Some([MAGIC, FORMAT]) => {}
            Some([MAGIC, format]) => {
                return Err(Error::unsupported(format!(
                    "the stream is in format {format}, and this release knows only format {FORMAT}"
                ))
                .remedy("Upgrade ackline"));
            }
            _ => return Err(damaged()),
        }
        let [first, second, age, size] =
            words::unseal(&bytes[words::size(2)..]).ok_or_else(damaged)?;
        let retention = Retention {
            max_age: (age != UNSET).then(|| Duration::from_nanos(age)),
            max_bytes: (size != UNSET).then_some(size),
        };
        Ok(Some(Self { id: [first, second], retention }))
    }

    pub fn store(&self, dir: &Dir) -> Result<()> {
        let age = self.retention.max_age.and_then(|age| age.as_nanos().try_into().ok());
        let size = self.retention.max_bytes;
        let mut bytes = Vec::new();
        words::seal(&[MAGIC, FORMAT], &mut bytes);
        let [first, second] = self.id;
        words::seal(&[first, second, age.unwrap_or(UNSET), size.unwrap_or(UNSET)], &mut bytes);
        dir.replace(FILE, &bytes)
    }
}
