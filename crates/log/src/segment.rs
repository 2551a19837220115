//! One file of frames, named for its first offset.

use std::{fmt::Display, ops::Range};

use ackline_core::{Bytes, Error, ErrorKind, Result};

use crate::{
    disk::{Access, Dir, File},
    frame::{HEADER, Header, MAGIC},
    head::Point,
};

/// How much is read at once where frames are small.
const WINDOW: u64 = 64 << 10;

/// The folder for bytes that were taken out of a segment.
pub(crate) const ASIDE: &str = "aside";

pub(crate) fn name(segment: u64) -> String {
    format!("{segment:020}.seg")
}

/// The number in a name such as [`name`] gives, with this suffix.
pub(crate) fn number(name: &str, suffix: &str) -> Option<u64> {
    name.strip_suffix(suffix).filter(|digits| digits.len() == 20)?.parse().ok()
}

/// Every segment in the folder, oldest first.
pub(crate) fn list(dir: &Dir) -> Result<Vec<u64>> {
    Ok(dir.list()?.iter().filter_map(|name| number(name, ".seg")).collect())
}

/// A point in words.
pub(crate) fn place(dir: &Dir, at: Point) -> String {
    format!("{} byte {}", dir.path.join(name(at.segment)).display(), at.byte)
}

/// Damage to something that was confirmed.
pub(crate) fn corrupt(place: impl Display, cause: impl Display) -> Error {
    Error::new(ErrorKind::Corrupt, format!("stored data is damaged at {place}: {cause}"))
        .remedy("Run `ackline verify --repair` on the stream to set the damage aside and go on")
}

/// Why no frame can be read at a point.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Flaw {
    Missing,
    Cut,
    Header,
    Body,
}

impl Flaw {
    pub fn cause(self) -> &'static str {
        match self {
            Self::Missing => "the segment that should hold the next messages is missing",
            Self::Cut => "the file ends too early",
            Self::Header => "a frame's header fails its checksum",
            Self::Body => "a frame's messages fail their checksum",
        }
    }

    pub fn error(self, dir: &Dir, at: Point) -> Error {
        corrupt(format_args!("{} (offset {})", place(dir, at), at.offset), self.cause())
    }
}

/// A segment that is open for reading. A missing file reads as an empty one.
pub(crate) struct Segment {
    file: Option<File>,
    /// Nothing from here on is read, or kept in the window: those bytes may still change.
    pub limit: u64,
    window: Bytes,
    window_at: u64,
}

impl Segment {
    /// Opens it with its present length as the limit.
    pub fn open(dir: &Dir, segment: u64) -> Result<Self> {
        let file = dir.open(&name(segment), Access::Read)?;
        let mut segment = Self { file, limit: 0, window: Bytes::new(), window_at: 0 };
        segment.limit = segment.len()?;
        Ok(segment)
    }

    pub fn exists(&self) -> bool {
        self.file.is_some()
    }

    pub fn len(&self) -> Result<u64> {
        self.file.as_ref().map_or(Ok(0), File::len)
    }

    /// Some bytes, or fewer if the file ends first. A read from the file takes `ahead` more.
    fn bytes(&mut self, range: Range<u64>, ahead: u64) -> Result<Bytes> {
        let end = range.end.min(self.limit);
        let Some(file) = self.file.as_ref().filter(|_| range.start < end) else {
            return Ok(Bytes::new());
        };
        if range.start < self.window_at || end > self.window_at + self.window.len() as u64 {
            let len = (end + ahead).min(self.limit) - range.start;
            self.window = Bytes::new();
            self.window = file.read(range.start, len as usize)?.into();
            self.window_at = range.start;
        }
        let (from, to) = (range.start - self.window_at, end - self.window_at);
        Ok(self.window.slice(from as usize..self.window.len().min(to as usize)))
    }

    /// Whether it holds nothing but zeros from this byte on.
    pub fn is_blank_from(&mut self, byte: u64) -> Result<bool> {
        for start in (byte..self.limit).step_by(WINDOW as usize) {
            if self.bytes(start..start + WINDOW, 0)?.iter().fold(0, |all, byte| all | byte) != 0 {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The header of the frame that should start at `at`.
    pub fn header(&mut self, at: Point) -> Result<Result<Header, Flaw>> {
        // Frames tend to be like their neighbours, and reading ahead is wasted on large ones.
        let follows_small = at.byte.abs_diff(self.window_at) < 2 * WINDOW;
        let ahead = if follows_small && !self.window.is_empty() { WINDOW } else { 0 };
        let bytes = self.bytes(at.byte..at.byte + HEADER as u64, ahead)?;
        Ok(match Header::decode(&bytes, at.byte) {
            _ if !self.exists() => Err(Flaw::Missing),
            _ if bytes.len() < HEADER => Err(Flaw::Cut),
            Some(header) if header.offset == at.offset && header.append >= at.append => {
                if at.byte + header.size() <= self.limit { Ok(header) } else { Err(Flaw::Cut) }
            }
            _ => Err(Flaw::Header),
        })
    }

    /// The body of the frame at `at`, not yet checked against its checksum.
    pub fn body(&mut self, at: Point, header: &Header) -> Result<Result<Bytes, Flaw>> {
        let ahead = if header.size() < WINDOW { WINDOW } else { HEADER as u64 };
        let body = self.bytes(at.byte + HEADER as u64..at.byte + header.size(), ahead)?;
        Ok(if body.len() == header.body_len as usize { Ok(body) } else { Err(Flaw::Cut) })
    }

    /// The header of the frame at `at`, if the whole frame is intact.
    pub fn check(&mut self, at: Point) -> Result<Result<Header, Flaw>> {
        Ok(match self.header(at)? {
            Ok(header) if !header.is_gap() => (self.body(at, &header)?)
                .and_then(|body| header.matches(&body).then_some(header).ok_or(Flaw::Body)),
            other => other,
        })
    }

    /// Searches past the damaged frame at `from` for the next intact header that `accept` takes.
    pub fn search(
        &mut self,
        from: Point,
        accept: impl Fn(&Header) -> bool,
    ) -> Result<Option<Point>> {
        let mut start = from.byte + HEADER as u64;
        while start < self.limit {
            let bytes = self.bytes(start..start + WINDOW + HEADER as u64, 0)?;
            for index in (0..bytes.len()).filter(|index| bytes[*index] == MAGIC[0]) {
                let byte = start + index as u64;
                if let Some(header) = Header::decode(&bytes[index..], byte)
                    && header.offset > from.offset
                    && header.append >= from.append
                    && accept(&header)
                {
                    return Ok(Some(Point { byte, offset: header.offset, ..from }));
                }
            }
            start += WINDOW;
        }
        Ok(None)
    }

    /// Copies some of its bytes, durably, to a file of this name in the folder [`ASIDE`].
    pub fn set_aside(&mut self, dir: &Dir, name: &str, range: Range<u64>) -> Result<()> {
        let aside = dir.child(ASIDE);
        aside.make()?;
        let copy = aside.create(name)?;
        for start in range.clone().step_by(1 << 20) {
            let bytes = self.bytes(start..range.end.min(start + (1 << 20)), 0)?;
            copy.write(start - range.start, &[&bytes])?;
        }
        copy.sync()?;
        aside.sync()
    }
}
