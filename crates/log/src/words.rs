//! The records of every file but a segment: a fixed number of 64-bit words, then their checksum.

use ackline_core::Result;

use crate::{disk::File, frame::UNREACHED};

/// The bytes that a record of `words` words takes.
pub(crate) const fn size(words: usize) -> usize {
    (words + 1) * 8
}

/// Appends a record to `out`.
pub(crate) fn seal(words: &[u64], out: &mut Vec<u8>) {
    let start = out.len();
    out.extend(words.iter().flat_map(|word| word.to_le_bytes()));
    out.extend(crc_fast::crc64_nvme(&out[start..]).to_le_bytes());
}

/// The record at the start of `bytes`, if it is whole and intact.
pub(crate) fn unseal<const N: usize>(bytes: &[u8]) -> Option<[u64; N]> {
    let (words, checksum) = bytes.get(..size(N))?.split_last_chunk()?;
    (crc_fast::crc64_nvme(words) == u64::from_le_bytes(*checksum))
        .then(|| std::array::from_fn(|index| u64::from_le_bytes(words.as_chunks().0[index])))
}

/// A file that holds one record, overwritten in place, so that it can change on a full disk.
///
/// Versions alternate between two slots in separate sectors. A write that is torn, by a crash or as
/// a reader sees it, leaves the version before it. The first of the `N` words is the version.
pub(crate) struct Slots<const N: usize>(pub File);

const SLOT: usize = 512;

impl<const N: usize> Slots<N> {
    /// The newest intact version.
    pub fn read(&self) -> Result<Option<[u64; N]>> {
        self.read_as(Some)
    }

    /// The newest intact version that `decode` takes.
    pub fn read_as<T>(&self, decode: impl Fn([u64; N]) -> Option<T>) -> Result<Option<T>> {
        let sound = |slot: &[u8]| {
            let words = unseal(slot).filter(|words: &[u64; N]| words[0] < UNREACHED)?;
            Some((words, decode(words)?))
        };
        // A slow read can overlap two writes, and so find both slots torn.
        for _ in 0..3 {
            let bytes = self.0.read(0, SLOT + size(N))?;
            if let Some(newest) = bytes.chunks(SLOT).filter_map(sound).max_by_key(|slot| slot.0) {
                return Ok(Some(newest.1));
            }
        }
        Ok(None)
    }

    /// Writes a version, which must be one more than the last.
    pub fn write(&self, words: [u64; N]) -> Result<()> {
        let mut bytes = Vec::with_capacity(size(N));
        seal(&words, &mut bytes);
        self.0.write(words[0] % 2 * SLOT as u64, &[&bytes])
    }

    /// Writes a record durably to both slots, so that damage to one cannot bring an old one back.
    /// It sets the versions itself.
    pub fn store(&self, mut words: [u64; N]) -> Result<()> {
        words[0] = self.read()?.map_or(0, |last| last[0]);
        for _ in 0..2 {
            words[0] += 1;
            self.write(words)?;
            self.0.sync()?;
        }
        Ok(())
    }
}
