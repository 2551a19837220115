//! One version of one file, put together from its chunks.
//!
//! It is whole when its bytes, up to the end of a last chunk, have the file's hash. Chunk numbers
//! only say what is missing, so sendings with different chunk sizes add up.
//!
//! No offset is trusted. Bytes that are in the data file are never replaced by a later chunk, and
//! the file never reaches far past what has arrived. A chunk that would do either goes to the end
//! of a second file, the spill, until it is needed.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io,
    ops::Range,
    os::unix::fs::FileExt,
    time::{Duration, UNIX_EPOCH},
};

use aws_lc_rs::digest::{Context, SHA512};
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use super::ranges::Ranges;
use crate::{
    Chunk, Unfinished,
    dir::{self, Dir},
    journal::name_of,
};

/// How many times its arrived bytes a data file may be long. A file system with no holes pays that.
const REACH: u64 = 32;
const BLOCK: u64 = 256 << 10;

/// A path, and a file's hash in hexadecimal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key {
    pub path: String,
    pub hash: String,
}

impl Key {
    /// The name of its data file.
    pub fn name(&self) -> String {
        name_of(&[self.path.as_bytes(), self.hash.as_bytes()])
    }

    pub fn spill_name(&self) -> String {
        self.name() + ".spill"
    }
}

/// What orders the versions of a path. Both are Unix nanoseconds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Age {
    pub modified: Option<i64>,
    pub sent: i64,
}

impl Age {
    pub fn is_before(self, other: Self) -> bool {
        match self.modified.zip(other.modified) {
            Some((own, others)) if own != others => own < others,
            _ => self.sent < other.sent,
        }
    }

    /// The same content may be sent again with a later time.
    pub fn latest(self, other: Self) -> Self {
        Self { modified: self.modified.max(other.modified), sent: self.sent.max(other.sent) }
    }

    pub fn stamp(self, file: &File) -> io::Result<()> {
        let time = self.modified.map(|nanos| UNIX_EPOCH + Duration::from_nanos(nanos as u64));
        time.map_or(Ok(()), |time| file.set_modified(time))
    }
}

/// A chunk in the spill.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Spilled {
    offset: u64,
    length: u64,
    at: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Assembly {
    pub age: Age,
    /// When its last chunk arrived, in Unix nanoseconds.
    pub touched: i64,
    /// It is known once the file is verified.
    pub size: Option<u64>,
    /// It is whole, and its file was moved aside.
    pub is_blocked: bool,
    /// What is in the data file.
    bytes: Ranges,
    /// The bytes in both files.
    held: u64,
    /// Where chunks that claim to be the last end.
    ends: BTreeSet<u64>,
    /// The numbers that have come, by the count that came with them.
    chunks: BTreeMap<u64, Ranges>,
    /// Chunks that came too early for the data file.
    far: BTreeSet<Spilled>,
    /// Chunks that disagree with the data file. One of the two sides is false.
    rivals: Vec<Spilled>,
    spill_length: u64,
    #[serde(skip)]
    hashing: Hashing,
}

/// It is begun again after a restart.
#[derive(Clone, Default)]
struct Hashing {
    /// The hash so far, and of how many bytes.
    start: Option<Box<(Context, u64)>>,
    /// The ends that gave another hash, and how many rivals there were then.
    failed: BTreeMap<u64, usize>,
}

/// An assembly's files, which stay open until they are synced.
pub struct Files {
    pub data: File,
    pub spill: Option<File>,
    spill_name: String,
}

impl Files {
    pub fn open(dir: &Dir, key: &Key, is_new: bool) -> io::Result<Self> {
        let (name, new) = (key.name(), OFlags::CREATE | OFlags::TRUNC);
        let data = dir.open(&name, OFlags::RDWR | if is_new { new } else { OFlags::empty() })?;
        Ok(Self { data, spill: None, spill_name: name + ".spill" })
    }

    fn spill(&mut self, dir: &Dir) -> io::Result<&File> {
        let open = || dir.open(&self.spill_name, OFlags::RDWR | OFlags::CREATE);
        let spill = self.spill.take().map_or_else(open, Ok)?;
        Ok(self.spill.insert(spill))
    }

    fn unspill(&mut self, dir: &Dir, chunk: Spilled) -> io::Result<Vec<u8>> {
        read(self.spill(dir)?, chunk.at..chunk.at + chunk.length)
    }
}

impl Assembly {
    pub fn new(age: Age) -> Self {
        Self {
            age,
            touched: 0,
            size: None,
            is_blocked: false,
            bytes: Ranges::default(),
            held: 0,
            ends: BTreeSet::new(),
            chunks: BTreeMap::new(),
            far: BTreeSet::new(),
            rivals: Vec::new(),
            spill_length: 0,
            hashing: Hashing::default(),
        }
    }

    pub fn has_spill(&self) -> bool {
        self.spill_length > 0
    }

    /// Takes a chunk whose data matches its hash, and says whether its number is new.
    pub fn add(&mut self, chunk: &Chunk<'_>, files: &mut Files, dir: &Dir) -> io::Result<bool> {
        let numbers = self.chunks.entry(chunk.count).or_default();
        let is_new = !numbers.gaps(chunk.index..chunk.index + 1).is_empty();
        numbers.insert(chunk.index..chunk.index + 1);
        let length = chunk.data.len() as u64;
        let end = chunk.offset + length;
        if chunk.offset == 0 && chunk.chunk_hash == chunk.file_hash {
            files.data.write_all_at(chunk.data, 0)?;
            dir::start_writing(&files.data);
            return self.finish(end, files).map(|()| is_new);
        }
        self.ends.extend((chunk.index == chunk.count).then_some(end));
        if end <= REACH * (self.held + length) {
            self.write(chunk.offset, chunk.data, files, dir)?;
        } else {
            let far = self.spill(chunk.offset, chunk.data, files, dir)?;
            self.far.insert(far);
        }
        while let Some(far) =
            self.far.first().copied().filter(|far| far.offset <= self.bytes.prefix())
        {
            self.far.pop_first();
            self.write(far.offset, &files.unspill(dir, far)?, files, dir)?;
        }
        dir::start_writing(&files.data);
        if let Some(size) = self.verify(&hex::encode(chunk.file_hash), files, dir)? {
            self.finish(size, files)?;
        }
        Ok(is_new)
    }

    fn finish(&mut self, size: u64, files: &Files) -> io::Result<()> {
        let Self { touched, spill_length, .. } = *self;
        *self = Self { size: Some(size), touched, spill_length, ..Self::new(self.age) };
        self.age.stamp(&files.data)
    }

    fn write(&mut self, offset: u64, data: &[u8], files: &mut Files, dir: &Dir) -> io::Result<()> {
        let span = offset..offset + data.len() as u64;
        let mut fresh = 0;
        for gap in self.bytes.gaps(span.clone()) {
            let part = &data[(gap.start - offset) as usize..(gap.end - offset) as usize];
            files.data.write_all_at(part, gap.start)?;
            fresh += part.len();
        }
        self.held += fresh as u64;
        self.bytes.insert(span.clone());
        // One that agrees with the data file is a rival too, if that outvotes an earlier rival.
        let is_contested =
            |it: &Spilled| it.offset < span.end && span.start < it.offset + it.length;
        if fresh < data.len()
            && (self.rivals.iter().any(is_contested) || read(&files.data, span)? != data)
        {
            let rival = self.spill(offset, data, files, dir)?;
            self.rivals.push(rival);
        }
        Ok(())
    }

    fn spill(
        &mut self,
        offset: u64,
        data: &[u8],
        files: &mut Files,
        dir: &Dir,
    ) -> io::Result<Spilled> {
        let spilled = Spilled { offset, length: data.len() as u64, at: self.spill_length };
        files.spill(dir)?.write_all_at(data, spilled.at)?;
        self.spill_length += spilled.length;
        self.held += spilled.length;
        Ok(spilled)
    }

    /// Hashes what has no hole before it, and gives the size if some end has the file's hash.
    fn verify(&mut self, hash: &str, files: &mut Files, dir: &Dir) -> io::Result<Option<u64>> {
        let prefix = self.bytes.prefix();
        for end in Vec::from_iter(self.ends.range(..=prefix).copied()) {
            let tried = self.hashing.failed.insert(end, self.rivals.len());
            if tried.is_none() && finish(self.hash_to(end, &files.data)?.clone()) == hash {
                return Ok(Some(end));
            }
            if tried.unwrap_or(0) < self.rivals.len() && self.try_rivals(end, hash, files, dir)? {
                return Ok(Some(end));
            }
        }
        self.hash_to(prefix, &files.data)?;
        Ok(None)
    }

    fn hash_to(&mut self, end: u64, data: &File) -> io::Result<&Context> {
        self.hashing.start.take_if(|start| start.1 > end);
        let start = self.hashing.start.get_or_insert_with(|| Box::new((Context::new(&SHA512), 0)));
        update(&mut start.0, data, start.1..end)?;
        start.1 = end;
        Ok(&start.0)
    }

    /// Lays the rivals over the data file, but only if that gives the file's hash.
    fn try_rivals(&self, end: u64, hash: &str, files: &mut Files, dir: &Dir) -> io::Result<bool> {
        // Of two that overlap, the later counts, so that sending the file again mends it.
        let (mut rivals, mut covered) = (BTreeSet::new(), Ranges::default());
        for rival in self.rivals.iter().rev() {
            let span = rival.offset..rival.offset + rival.length;
            if span.end <= end && covered.gaps(span.clone()).first() == Some(&span) {
                covered.insert(span);
                rivals.insert(*rival);
            }
        }
        let (mut context, mut at) = (Context::new(&SHA512), 0);
        for rival in &rivals {
            update(&mut context, &files.data, at..rival.offset)?;
            context.update(&files.unspill(dir, *rival)?);
            at = rival.offset + rival.length;
        }
        update(&mut context, &files.data, at..end)?;
        let matches = finish(context) == hash;
        for rival in rivals.into_iter().filter(|_| matches) {
            let data = files.unspill(dir, rival)?;
            files.data.write_all_at(&data, rival.offset)?;
        }
        Ok(matches)
    }

    /// What is missing of the sending that has come furthest.
    pub fn unfinished(&self, key: &Key) -> Unfinished {
        let best = self.chunks.iter().min_by_key(|(count, numbers)| **count - numbers.count());
        let missing = best.map(|(count, numbers)| numbers.gaps(1..count + 1)).unwrap_or_default();
        Unfinished {
            path: key.path.clone(),
            sha512: key.hash.clone(),
            chunks: best.map_or(0, |(count, _)| *count),
            missing: missing.into_iter().map(|gap| gap.start..=gap.end - 1).collect(),
        }
    }
}

fn read(file: &File, span: Range<u64>) -> io::Result<Vec<u8>> {
    let mut data = vec![0; (span.end - span.start) as usize];
    file.read_exact_at(&mut data, span.start).map(|()| data)
}

fn update(context: &mut Context, file: &File, span: Range<u64>) -> io::Result<()> {
    let mut buffer = vec![0; (span.end - span.start).min(BLOCK) as usize];
    for at in span.clone().step_by(BLOCK as usize) {
        let block = &mut buffer[..(span.end - at).min(BLOCK) as usize];
        file.read_exact_at(block, at)?;
        context.update(block);
    }
    Ok(())
}

fn finish(context: Context) -> String {
    hex::encode(context.finish().as_ref())
}

/// The hash of a file's first `size` bytes, in hexadecimal.
pub fn hash_file(file: &File, size: u64) -> io::Result<String> {
    let mut context = Context::new(&SHA512);
    update(&mut context, file, 0..size).map(|()| finish(context))
}
