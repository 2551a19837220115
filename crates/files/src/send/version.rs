//! One version of one file, read and cut into chunks.
//!
//! Every chunk carries the whole file's hash, so a file is read twice: to hash it, and to send it.
//! A checksum of each block ties the two readings together, so that no chunk leaves with a hash that
//! is not its own, whatever the file system says about changes.

use std::{
    fs::File,
    io,
    ops::Range,
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::Path,
    sync::{Arc, mpsc::sync_channel},
    thread,
};

use ackline::{BatchBuilder, RecordRef};
use aws_lc_rs::digest::{Context, SHA512};
use crc_fast::CrcAlgorithm;

use super::tree::{Stamp, is_gone};
use crate::{
    Chunk, Control, Hash,
    chunk::{hash_of, split},
    sha512,
};

/// About how much is read at a time.
pub const BLOCK: usize = 1 << 20;
/// The most chunks in a block, and the most files in a batch.
pub const ROWS: usize = 256;
/// The hashes of later chunks are left to the second reading, which bounds memory.
const HASHES_KEPT: usize = 1 << 16;

/// Why a file was not read to its end.
pub enum Upset {
    Changed(Stamp),
    Gone,
    Unreadable(io::Error),
    Stopped,
}

impl From<io::Error> for Upset {
    fn from(cause: io::Error) -> Self {
        if is_gone(&cause) { Self::Gone } else { Self::Unreadable(cause) }
    }
}

pub struct Version {
    file: File,
    /// The path that its chunks carry.
    path: String,
    pub stamp: Stamp,
    pub hash: Hash,
    chunk_size: usize,
    chunk_hashes: Vec<Hash>,
    block_sums: Vec<u64>,
}

impl Version {
    /// Hashes the file, which must have `stamp` from before to after.
    pub fn read(
        place: &Path,
        path: String,
        stamp: Stamp,
        chunk_size: usize,
        control: &Control,
    ) -> Result<Self, Upset> {
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        let file = File::options().read(true).custom_flags(flags).open(place)?;
        let (chunk_hashes, block_sums) = (Vec::new(), Vec::new());
        let mut version =
            Self { file, path, stamp, hash: [0; 64], chunk_size, chunk_hashes, block_sums };
        version.check()?;
        if version.chunks() == 1 {
            let data = version.block(0)?;
            version.hash = sha512(&data);
            (version.chunk_hashes, version.block_sums) = (vec![version.hash], vec![sum(&data)]);
            control.count(|progress| progress.bytes_hashed += stamp.size);
        } else {
            version.hash_in_parallel(control)?;
        }
        version.check()?;
        Ok(version)
    }

    /// One thread reads, one hashes the file, and one hashes its chunks.
    fn hash_in_parallel(&mut self, control: &Control) -> Result<(), Upset> {
        let (chunk_size, mut sums) = (self.chunk_size, Vec::new());
        let (hash, chunk_hashes) = thread::scope(|scope| {
            let (to_whole, for_whole) = sync_channel::<Arc<Vec<u8>>>(2);
            let (to_chunks, for_chunks) = sync_channel::<Arc<Vec<u8>>>(2);
            let whole = thread::Builder::new().spawn_scoped(scope, move || {
                let mut context = Context::new(&SHA512);
                for_whole.iter().for_each(|block| context.update(&block));
                hash_of(context.finish())
            })?;
            let chunks = thread::Builder::new().spawn_scoped(scope, move || {
                let mut hashes = Vec::new();
                for block in for_chunks {
                    let room = HASHES_KEPT - hashes.len();
                    hashes.extend(block.chunks(chunk_size).take(room).map(sha512));
                }
                hashes
            })?;
            for number in self.blocks_after(0) {
                if control.is_stopped() {
                    return Err(Upset::Stopped);
                }
                let block = Arc::new(self.block(number)?);
                sums.push(sum(&block));
                control.count(|progress| progress.bytes_hashed += block.len() as u64);
                _ = (to_whole.send(block.clone()), to_chunks.send(block));
            }
            drop((to_whole, to_chunks));
            let reason = "hashing does not panic";
            Ok((whole.join().expect(reason), chunks.join().expect(reason)))
        })?;
        (self.hash, self.chunk_hashes, self.block_sums) = (hash, chunk_hashes, sums);
        Ok(())
    }

    fn check(&self) -> Result<(), Upset> {
        match self.file.metadata()? {
            now if !now.is_file() => Err(Upset::Gone),
            now if Stamp::of(&now) != self.stamp => Err(Upset::Changed(Stamp::of(&now))),
            _ => Ok(()),
        }
    }

    fn changed(&self) -> Upset {
        self.check().err().unwrap_or(Upset::Changed(self.stamp))
    }

    /// An empty file has one.
    pub fn chunks(&self) -> u64 {
        self.stamp.size.div_ceil(self.chunk_size as u64).max(1)
    }

    /// The bytes in the first so many chunks.
    pub fn bytes_in(&self, chunks: u64) -> u64 {
        (chunks * self.chunk_size as u64).min(self.stamp.size)
    }

    fn chunks_in_a_block(&self) -> u64 {
        (BLOCK / self.chunk_size).clamp(1, ROWS) as u64
    }

    pub fn block_size(&self) -> usize {
        self.bytes_in(self.chunks_in_a_block()) as usize
    }

    /// The blocks that hold the chunks after the first `done`.
    pub fn blocks_after(&self, done: u64) -> Range<u64> {
        done / self.chunks_in_a_block()..self.chunks().div_ceil(self.chunks_in_a_block())
    }

    fn block(&self, number: u64) -> Result<Vec<u8>, Upset> {
        let start = |number| self.bytes_in(number * self.chunks_in_a_block());
        let mut data = vec![0; (start(number + 1) - start(number)) as usize];
        match self.file.read_exact_at(&mut data, start(number)) {
            Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => Err(self.changed()),
            read => Ok(read.map(|()| data)?),
        }
    }

    /// Adds a block's chunks, but for the file's first `done`, and gives their numbers from 0.
    pub fn encode(
        &self,
        number: u64,
        done: u64,
        out: &mut BatchBuilder,
    ) -> Result<Range<u64>, Upset> {
        let block = self.block(number)?;
        if sum(&block) != self.block_sums[number as usize] {
            return Err(self.changed());
        }
        let first = number * self.chunks_in_a_block();
        let chunks = first.max(done)..(first + self.chunks_in_a_block()).min(self.chunks());
        let within = |chunk| (self.bytes_in(chunk) - self.bytes_in(first)) as usize;
        let (subdir, filename) = split(&self.path);
        for nth in chunks.clone() {
            let data = &block[within(nth)..within(nth + 1)];
            let known = self.chunk_hashes.get(nth as usize).copied();
            let chunk = Chunk {
                filename,
                file_hash: &self.hash,
                chunk_hash: &known.unwrap_or_else(|| sha512(data)),
                offset: self.bytes_in(nth),
                index: nth + 1,
                count: self.chunks(),
                subdir,
                filename_append: "",
                data,
                mtime: self.stamp.mtime(),
            };
            let (key, value) = (chunk.key(), chunk.encode());
            out.push(RecordRef { key: Some(key.as_bytes()), ..RecordRef::new(&value) });
        }
        Ok(chunks)
    }
}

fn sum(data: &[u8]) -> u64 {
    crc_fast::checksum(CrcAlgorithm::Crc64Nvme, data)
}
