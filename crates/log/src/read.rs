//! Turns frames into batches for one reader.

use std::sync::Arc;

use ackline_core::{Batch, BatchBuilder, Error, ErrorKind, Positions, Result};

use crate::{
    frame::Header,
    head::Head,
    seek::{Walk, expired},
    stream::Stream,
};

/// Pieces below this size are copied together. Larger ones are handed on as they were read.
const SMALL: usize = 64 << 10;

/// The most that is copied together.
const MERGED: usize = 1 << 20;

pub(crate) enum Read {
    Messages(Batch, Positions),
    /// The messages up to this offset were lost to damage, and a repair has reported them.
    Gap(u64),
}

pub(crate) struct Reader {
    stream: Arc<Stream>,
    walk: Option<Walk>,
    /// The last frame read, which a shared group takes in several parts. A gap's batch is empty.
    frame: Option<(Header, Batch)>,
}

impl Reader {
    pub fn new(stream: Arc<Stream>) -> Self {
        Self { stream, walk: None, frame: None }
    }

    /// Reads from offset `from`, which is before the head, to `until` at most. It gives about
    /// `bytes` bytes at most, and at least one message.
    pub fn read(&mut self, head: &Head, from: u64, until: u64, bytes: usize) -> Result<Read> {
        let until = until.min(head.end.offset);
        let (header, first) = self.piece(head, from, until, bytes)?;
        if header.is_gap() {
            let (stream, lost) = (&self.stream.config.name, from..header.end().min(until));
            let last = lost.end - 1;
            tracing::warn!(
                "{stream}: offsets {from} to {last} were damaged, and a repair set them aside"
            );
            return Ok(Read::Gap(lost.end));
        }
        let mut positions = Positions::default();
        positions.push(from, first.len(), header.append as u64);
        let mut next = from + first.len() as u64;
        if first.memory() >= SMALL || next == until || next < header.end() {
            return Ok(Read::Messages(first, positions));
        }

        let mut merged = BatchBuilder::default();
        first.iter().for_each(|record| merged.push(record));
        while next < until && merged.memory() < bytes.min(MERGED) {
            // The next read meets a failure again, once the messages before it are handed over.
            let Ok((header, piece)) = self.piece(head, next, until, bytes) else { break };
            if header.is_gap() || piece.memory() >= SMALL {
                break;
            }
            piece.iter().for_each(|record| merged.push(record));
            positions.push(next, piece.len(), header.append as u64);
            next += piece.len() as u64;
        }
        Ok(Read::Messages(merged.finish(), positions))
    }

    /// The messages from `from` on, within one frame.
    fn piece(
        &mut self,
        head: &Head,
        from: u64,
        until: u64,
        bytes: usize,
    ) -> Result<(Header, Batch)> {
        let (header, batch) = match self.frame.take() {
            Some(frame) if (frame.0.offset..frame.0.end()).contains(&from) => frame,
            stale => {
                drop(stale);
                self.load(head, from).map_err(|error| self.exact(error, from))?
            }
        };
        self.frame = Some((header, batch.clone()));
        if header.is_gap() {
            return Ok((header, batch));
        }
        let first = (from - header.offset) as usize;
        let mut rows = (header.end().min(until) - from) as usize;
        // Halving only what is well over the budget leaves most frames whole.
        while rows > 1 && batch.size_of(first..first + rows) / 2 > bytes {
            rows /= 2;
        }
        Ok((header, batch.slice(first..first + rows)))
    }

    fn load(&mut self, head: &Head, offset: u64) -> Result<(Header, Batch)> {
        let stream = &*self.stream;
        let mut walk = match self.walk.take() {
            Some(walk) if walk.at.offset == offset => walk,
            _ => Walk::to_offset(stream, head, offset)?,
        };
        let header = walk.header(stream, head)?.ok_or_else(|| {
            Error::new(
                ErrorKind::Cursor,
                format!("offset {offset} lies past the end of the stream"),
            )
        })?;
        let batch = if header.is_gap() { Batch::default() } else { walk.batch(stream, &header)? };
        walk.pass(&header);
        self.walk = Some(walk);
        Ok((header, batch))
    }

    /// A walk knows only the frame that has expired, and not the reader's place in it.
    fn exact(&self, error: Error, from: u64) -> Error {
        match self.stream.floor() {
            Ok(floor) if error.kind() == ErrorKind::Expired => expired(from, floor.offset),
            _ => error,
        }
    }
}
