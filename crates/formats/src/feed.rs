//! A window of text that moves over an input.

use std::io::{self, BufRead, BufReader, Read};

use ackline_core::{Error, Result};
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// Small enough to stay in the processor's cache between the read and the parse.
const READ_SIZE: usize = 256 << 10;

/// The unparsed part of an input, with no byte-order mark and always with a last line end.
pub(crate) struct Feed<'a> {
    source: Box<dyn Read + 'a>,
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    ended: bool,
}

impl<'a> Feed<'a> {
    /// Transcodes to UTF-8 from what a byte-order mark names, or else from `encoding`. With
    /// neither, bytes pass as they are.
    pub fn new(source: impl Read + 'a, encoding: Option<&'static Encoding>) -> Result<Self> {
        let encoding = encoding.filter(|encoding| *encoding != UTF_8);
        let mut source = BufReader::new(source);
        let first = source.fill_buf().map_err(|cause| Error::io("read it", &cause))?.first();
        let ended = first.is_none();
        // The decoder waits for three bytes, which would hold back a first line of one letter.
        let source: Box<dyn Read> = if encoding.is_some() || first.is_some_and(|byte| *byte >= 0xef)
        {
            let mut decoder = DecodeReaderBytesBuilder::new();
            decoder.encoding(encoding).bom_override(true).utf8_passthru(true).strip_bom(true);
            Box::new(decoder.build(source))
        } else {
            Box::new(source)
        };
        Ok(Self { source, buffer: Vec::new(), start: 0, end: 0, ended })
    }

    /// A feed of just these bytes.
    pub fn of(bytes: &[u8]) -> Self {
        let source = Box::new(io::empty());
        Self { source, buffer: bytes.to_vec(), start: 0, end: bytes.len(), ended: true }
    }

    #[inline]
    pub fn data(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    #[inline]
    pub fn consume(&mut self, count: usize) {
        self.start += count;
    }

    pub fn is_ended(&self) -> bool {
        self.ended
    }

    /// Adds to [`data`](Self::data) with one read, which may wait. `false` means the end.
    pub fn fill(&mut self) -> Result<bool> {
        if self.ended {
            return Ok(false);
        }
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        let room = self.end..self.end + READ_SIZE;
        if self.buffer.len() < room.end {
            self.buffer.resize(room.end, 0);
        }
        let count = loop {
            match self.source.read(&mut self.buffer[room.clone()]) {
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                other => break other.map_err(|cause| Error::io("read it", &cause))?,
            }
        };
        if count == 0 {
            self.ended = true;
            self.buffer[self.end] = b'\n';
        }
        self.end += count.max(1);
        Ok(true)
    }
}
