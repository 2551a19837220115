//! Producer identity: which sequences are stored, and whether a resent message is the same one.
//!
//! Frames carry their producer and sequence, and a message is a duplicate only if it equals the one
//! in such a frame. The producer's own file just says where to look: it is synced before the
//! producer first adds to a segment, so only that segment can hold more than the file knows of.

use std::sync::Arc;

use ackline_core::{Batch, Error, ErrorKind, RecordRef, Result};

use crate::{
    frame::Header,
    head::{Head, Point},
    lock::{Held, Lock},
    seek::Walk,
    stream::Stream,
    words::Slots,
};

pub(crate) const FOLDER: &str = "producers";

const NO_SEGMENT: u64 = u64::MAX;

pub(crate) struct Producer {
    stream: Arc<Stream>,
    id: String,
    /// What stands for the id in frames.
    pub tag: u64,
    /// The lowest sequence that has never been stored.
    pub next: u64,
    /// A trim has removed frames that may have taken it past `next`.
    vague: bool,
    /// None of its frames lies before this offset.
    first: u64,
    /// The segment that its file names.
    segment: u64,
    file: Slots<5>,
    /// The frame last compared with, and the place after it.
    found: Option<(Header, Batch, Point)>,
    _live: Held,
}

/// What is known of some resent messages, from the first on.
pub(crate) enum Resent {
    /// This many are stored.
    Stored(usize),
    /// This many were lost to damage, and must be stored again.
    Lost(usize),
}

fn refused(message: String) -> Error {
    Error::new(ErrorKind::Sequence, message)
}

impl Producer {
    /// Takes the id. [`catch_up`](Self::catch_up) must follow.
    pub fn open(stream: Arc<Stream>, id: &str) -> Result<Self> {
        if id.is_empty() {
            return Err(Error::usage("the producer id is empty"));
        }
        let tag = crc_fast::crc64_nvme(id.as_bytes()).max(1);
        let dir = stream.dir().child(FOLDER);
        dir.make()?;
        let lock = Lock::open(dir.path.join(format!("{tag:016x}.lock")))?;
        let Some(live) = lock.try_hold()? else {
            let message = format!("the producer id {id:?} is in use by {}", lock.holder());
            return Err(Error::new(ErrorKind::Conflict, message)
                .remedy("Wait for that writer to finish, or use another id"));
        };
        let file = Slots(dir.create(&format!("{tag:016x}.state"))?);
        dir.sync()?;
        let (id, segment) = (id.to_owned(), NO_SEGMENT);
        Ok(Self {
            stream,
            id,
            tag,
            next: 0,
            vague: false,
            first: 0,
            segment,
            file,
            found: None,
            _live: live,
        })
    }

    /// Learns how far the producer has come, from a head that is settled.
    pub fn catch_up(&mut self, head: &Head) -> Result<()> {
        let stream = &*self.stream;
        let from;
        (self.first, self.segment, from, self.next) = match self.file.read()? {
            Some([_version, first, segment, from, next]) => (first, segment, from, next),
            None if self.file.0.len()? == 0 => (head.end.offset, NO_SEGMENT, head.end.offset, 0),
            // The file is damaged, so its frames may be anywhere.
            None => (0, NO_SEGMENT, 0, 0),
        };
        let oldest = stream.floor()?.offset;
        self.vague = from < oldest;
        let mut walk = Walk::to_offset(stream, head, from.max(oldest))?;
        while let Some(header) = walk.header(stream, head)?
            && walk.at.segment <= self.segment
        {
            if header.stamp.producer == self.tag {
                self.next = self.next.max(header.stamp.sequence + header.count);
                self.vague = false;
            }
            walk.pass(&header);
        }
        Ok(())
    }

    /// Must come before each append, which will start at `end`.
    pub fn announce(&mut self, end: Point) -> Result<()> {
        if self.segment != end.segment {
            self.record(end.segment, end.offset)?;
        }
        Ok(())
    }

    /// Saves the next writer the search. All that is stored must be synced.
    pub fn close(mut self, end: Point) -> Result<()> {
        if self.segment == end.segment {
            self.record(end.segment, end.offset)?;
        } else if self.segment != NO_SEGMENT {
            self.record(self.segment, end.offset)?;
        }
        Ok(())
    }

    fn record(&mut self, segment: u64, from: u64) -> Result<()> {
        self.file.store([0, self.first, segment, from, self.next])?;
        self.segment = segment;
        Ok(())
    }

    /// Notes that all before sequence `end` has been stored.
    pub fn advance(&mut self, end: u64) {
        (self.next, self.vague) = (self.next.max(end), false);
    }

    pub fn check_no_hole(&self, sequences: &[u64]) -> Result<()> {
        let due = if self.vague { u64::MAX } else { self.next };
        let expected = sequences.first().map_or(0, |first| due.min(*first))..;
        match sequences.iter().zip(expected).find(|(given, expected)| *given != expected) {
            Some((given, expected)) => Err(refused(format!(
                "producer {:?} sent sequence {given} where {expected} was due",
                self.id
            ))),
            None => Ok(()),
        }
    }

    /// Compares `batch` from `row` on with what is stored from `sequence`, which is below `next`.
    pub fn compare(&mut self, batch: &Batch, row: usize, sequence: u64) -> Result<Resent> {
        let rows = (batch.len() - row) as u64;
        let (header, stored) = match self.find(sequence)? {
            Ok(frame) => frame,
            Err(until) => return Ok(Resent::Lost((until - sequence).min(rows) as usize)),
        };
        let skip = (sequence - header.stamp.sequence) as usize;
        let same = (row..batch.len()).zip(skip..stored.len()).take_while(|(sent, kept)| {
            let (sent, kept) = (batch.get(*sent), stored.get(*kept));
            sent == RecordRef { time: sent.time.and(kept.time), ..kept }
        });
        match same.count() {
            0 => Err(refused(format!(
                "producer {:?} has stored different content as sequence {sequence}, at offset {}",
                self.id,
                header.offset + skip as u64
            ))
            .remedy("Send the same messages in the same order, or use a new producer id")),
            same => Ok(Resent::Stored(same)),
        }
    }

    /// The frame that holds `sequence` or, if it was lost, the next sequence that was not.
    fn find(&mut self, sequence: u64) -> Result<Result<(Header, Batch), u64>> {
        let holds = |header: &Header| {
            (header.stamp.sequence..header.stamp.sequence + header.count).contains(&sequence)
        };
        if let Some((header, batch, _)) = self.found.as_ref().filter(|found| holds(&found.0)) {
            return Ok(Ok((*header, batch.clone())));
        }
        let stream = &*self.stream;
        let (head, floor) = (stream.head()?, stream.floor()?);
        let (mut lowest, mut above) = (self.next, self.next);
        // Resends come in order, so the frame is nearly always the producer's next one.
        let onward = self.found.take().map(|found| found.2).filter(|at| at.offset > floor.offset);
        for start in onward.map(Some).into_iter().chain([None]) {
            let mut walk = match start {
                Some(at) => Walk::new(stream, at)?,
                None => Walk::to_offset(stream, &head, self.first.max(floor.offset))?,
            };
            while let Some(header) = walk.header(stream, &head)? {
                if header.stamp.producer == self.tag {
                    if holds(&header) {
                        let batch = walk.batch(stream, &header)?;
                        self.found = Some((header, batch.clone(), walk.at.after(&header)));
                        return Ok(Ok((header, batch)));
                    }
                    lowest = lowest.min(header.stamp.sequence);
                    if header.stamp.sequence > sequence {
                        above = above.min(header.stamp.sequence);
                    }
                }
                walk.pass(&header);
            }
        }
        if self.first < floor.offset && sequence < lowest {
            return Err(refused(format!(
                "producer {:?} has stored {} messages, but sequence {sequence} has since been \
                 trimmed, so it cannot be compared with this one",
                self.id, self.next
            ))
            .remedy("To store these messages all the same, use a new producer id"));
        }
        Ok(Err(above))
    }
}
