//! OpenMSIStream's message: one piece of one file.
//!
//! The value is a MessagePack array of ten fields, each in its shortest form. OpenMSIStream refuses
//! any other number but nine, so none can be added.

use std::{fmt, io};

use ackline::{Error, ErrorKind, Result};
use aws_lc_rs::digest::{self, SHA512};
use rmp::{Marker, decode, encode};

/// A SHA-512 digest.
pub type Hash = [u8; 64];

/// The digest of a chunk's data, or of a whole file.
pub fn sha512(data: &[u8]) -> Hash {
    hash_of(digest::digest(&SHA512, data))
}

pub(crate) fn hash_of(digest: digest::Digest) -> Hash {
    digest.as_ref().try_into().expect("SHA-512 has 64 bytes")
}

/// One piece of one file, borrowed from a message's value.
#[derive(Clone, Copy, PartialEq)]
pub struct Chunk<'a> {
    /// The last component of the file's path.
    pub filename: &'a str,
    /// The digest of the whole file.
    pub file_hash: &'a Hash,
    /// The digest of `data`.
    pub chunk_hash: &'a Hash,
    /// Where `data` lies in the file.
    pub offset: u64,
    /// The chunk's number, from 1.
    pub index: u64,
    /// How many chunks the file has.
    pub count: u64,
    /// The file's folder, joined by `/`. It is empty at the top.
    pub subdir: &'a str,
    /// What a receiver puts before the name's last extension. It is usually empty.
    pub filename_append: &'a str,
    /// The bytes.
    pub data: &'a [u8],
    /// When the file was modified, in Unix seconds. Zero or less means unknown.
    pub mtime: f64,
}

impl<'a> Chunk<'a> {
    /// Reads a message's value, and checks the data against its digest. It does not judge the path,
    /// the offset or the count.
    pub fn decode(value: &'a [u8]) -> Result<Self> {
        let chunk = Self::parse(value)?;
        if sha512(chunk.data) != *chunk.chunk_hash {
            let text = format!("{chunk:?} is corrupt: its data does not match its hash");
            return Err(Error::new(ErrorKind::Data, text));
        }
        Ok(chunk)
    }

    /// [`decode`](Self::decode) without the check of the data, which is nearly all of its cost.
    pub fn parse(value: &'a [u8]) -> Result<Self> {
        let mut fields = Fields(value);
        let length = (decode::read_array_len(&mut fields.0).ok())
            .filter(|length| (9..=10).contains(length))
            .ok_or_else(|| malformed(NO_ARRAY))?;
        let chunk = Self {
            filename: fields.next("name", Fields::text)?,
            file_hash: fields.next("file hash", Fields::hash)?,
            chunk_hash: fields.next("chunk hash", Fields::hash)?,
            offset: fields.next("offset", Fields::number)?,
            index: fields.next("number", Fields::number)?,
            count: fields.next("count", Fields::number)?,
            subdir: fields.next("folder", Fields::text)?,
            filename_append: fields.next("name suffix", Fields::text)?,
            data: fields.next("data", Fields::bytes)?,
            mtime: if length == 10 { fields.next("time", Fields::seconds)? } else { 0.0 },
        };
        if !fields.0.is_empty() {
            return Err(malformed("bytes follow its last field"));
        }
        Ok(chunk)
    }

    /// The message's value.
    ///
    /// # Panics
    /// If a field has 4 GiB.
    pub fn encode(&self) -> Vec<u8> {
        let names = self.filename.len() + self.subdir.len() + self.filename_append.len();
        let size = self.data.len() + names + Self::FRAMING;
        assert!(u32::try_from(size).is_ok());
        let mut value = Vec::with_capacity(size);
        self.write(&mut value).expect("a vector takes every write");
        value
    }

    /// The most bytes of a value beside its data and its three names.
    pub(crate) const FRAMING: usize = 1 + 2 * 66 + 4 * 9 + 4 * 5;

    fn write(&self, out: &mut Vec<u8>) -> io::Result<()> {
        encode::write_array_len(out, 10)?;
        encode::write_str(out, self.filename)?;
        encode::write_bin(out, self.file_hash)?;
        encode::write_bin(out, self.chunk_hash)?;
        for number in [self.offset, self.index, self.count] {
            encode::write_uint(out, number)?;
        }
        encode::write_str(out, self.subdir)?;
        encode::write_str(out, self.filename_append)?;
        encode::write_bin(out, self.data)?;
        Ok(encode::write_f64(out, self.mtime)?)
    }

    /// The message's key. Two paths can share one, so take the path from the value.
    pub fn key(&self) -> String {
        format!("{}_{}_of_{}", key_stem(self.subdir, self.filename), self.index, self.count)
    }

    /// The path that was sent, which is what filters match.
    pub fn path(&self) -> String {
        join(self.subdir, self.filename)
    }

    /// The path under which a receiver saves the file, which has `filename_append` in it.
    pub fn saved_path(&self) -> String {
        let dot = self.filename.rfind('.').filter(|dot| *dot > 0);
        let (stem, extension) = self.filename.split_at(dot.unwrap_or(self.filename.len()));
        join(self.subdir, &[stem, self.filename_append, extension].concat())
    }
}

impl fmt::Debug for Chunk<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "chunk {} of {} of {:?}", self.index, self.count, self.path())
    }
}

/// What the keys of a file's chunks and of its result begin with.
pub(crate) fn key_stem(subdir: &str, filename: &str) -> String {
    format!("{}_{filename}_chunk", subdir.replace('/', "_"))
}

pub(crate) fn join(folder: &str, rest: &str) -> String {
    if folder.is_empty() { rest.to_owned() } else { format!("{folder}/{rest}") }
}

/// A path's folder and its last component.
pub(crate) fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

const NO_ARRAY: &str =
    "it is no MessagePack array of 9 or 10 fields. If it is encrypted, give its key file or node";

fn malformed(why: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Data, format!("the value is not a file's chunk: {why}"))
}

/// What is left of a value. No length in it is trusted, and nothing is copied.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn next<T>(&mut self, name: &str, read: fn(&mut Self) -> Option<T>) -> Result<T> {
        read(self).ok_or_else(|| malformed(format_args!("its {name} is damaged or cut short")))
    }

    fn marker(&self) -> Option<Marker> {
        self.0.first().copied().map(Marker::from_u8)
    }

    /// Text and bytes may stand for each other.
    fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = match self.marker()? {
            Marker::Bin8 | Marker::Bin16 | Marker::Bin32 => decode::read_bin_len(&mut self.0),
            _ => decode::read_str_len(&mut self.0),
        };
        self.0.split_off(..length.ok()? as usize)
    }

    fn text(&mut self) -> Option<&'a str> {
        str::from_utf8(self.bytes()?).ok()
    }

    fn hash(&mut self) -> Option<&'a Hash> {
        self.bytes()?.try_into().ok()
    }

    fn number(&mut self) -> Option<u64> {
        decode::read_int(&mut self.0).ok()
    }

    fn seconds(&mut self) -> Option<f64> {
        match self.marker()? {
            Marker::F64 => decode::read_f64(&mut self.0).ok(),
            Marker::F32 => decode::read_f32(&mut self.0).ok().map(f64::from),
            Marker::Null => decode::read_nil(&mut self.0).ok().map(|()| 0.0),
            _ => decode::read_int::<i64, _>(&mut self.0).ok().map(|whole| whole as f64),
        }
    }
}
