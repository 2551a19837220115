//! A frame: a header, and a batch's columns as they lie in memory.
//!
//! The header's checksum also covers the frame's place in its file. So a frame that is stored
//! inside a message is not mistaken for a real one by the search that follows damage.

use std::ops::{Range, RangeInclusive};

use ackline_core::{Batch, BatchParts, Bytes, Column};
use crc_fast::{CrcAlgorithm, Digest, crc32_iscsi};

pub(crate) const HEADER: usize = 72;
pub(crate) const MAGIC: [u8; 3] = *b"\xacKF";

/// The body has this column. The bits below it stand for values, keys and headers.
const TIMES: u8 = 1 << 3;
/// Everything before this frame was on the disk when it was written.
pub(crate) const AFTER_SYNC: u8 = 1 << 4;
/// The frame stands in for messages that were lost to damage. Its body means nothing.
const GAP: u8 = 1 << 5;

/// Large frames are cheaper to read. But damage costs a whole frame, and a trim frees only whole
/// ones, so a frame is about a sixteenth of a small stream.
const FRAME_BYTES: RangeInclusive<usize> = 16 << 10..=1 << 20;

/// No offset or version grows to this, so one that is below it can be added to.
pub(crate) const UNREACHED: u64 = 1 << 63;

/// Who wrote a frame, if its writer has a producer id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Stamp {
    /// A digest of the id, or zero.
    pub producer: u64,
    /// The sequence of the first message.
    pub sequence: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Header {
    pub flags: u8,
    pub body_len: u32,
    pub body_crc: u32,
    /// The offset of the first message.
    pub offset: u64,
    pub count: u64,
    /// When it was written. It never falls from one frame to the next.
    pub append: i64,
    /// The latest event time in it.
    pub event: i64,
    /// The earliest.
    pub least: i64,
    pub stamp: Stamp,
}

impl Header {
    /// The header that covers `bytes` of a segment, in which `offsets` were lost.
    pub fn gap(bytes: Range<u64>, offsets: Range<u64>, append: i64) -> Self {
        Self {
            flags: GAP,
            body_len: (bytes.end - bytes.start) as u32 - HEADER as u32,
            offset: offsets.start,
            count: offsets.end - offsets.start,
            append,
            event: i64::MIN,
            least: i64::MAX,
            ..Self::default()
        }
    }

    pub fn is_gap(&self) -> bool {
        self.flags & GAP != 0
    }

    /// The bytes of the whole frame.
    pub fn size(&self) -> u64 {
        HEADER as u64 + u64::from(self.body_len)
    }

    /// The offset after its last message.
    pub fn end(&self) -> u64 {
        self.offset + self.count
    }

    /// The header as it is stored at byte `at` of a segment.
    pub fn encode(&self, at: u64) -> [u8; HEADER] {
        let mut bytes = [0; HEADER];
        bytes[..3].copy_from_slice(&MAGIC);
        bytes[3] = self.flags;
        bytes[4..8].copy_from_slice(&self.body_len.to_le_bytes());
        let Self { offset, count, append, event, least, stamp, .. } = *self;
        let [append, event, least] = [append, event, least].map(|time| time as u64);
        let words = [offset, count, append, event, least, stamp.producer, stamp.sequence];
        bytes[8..64].copy_from_slice(words.map(u64::to_le_bytes).as_flattened());
        bytes[64..68].copy_from_slice(&self.body_crc.to_le_bytes());
        let checksum = Self::checksum(&bytes, at);
        bytes[68..].copy_from_slice(&checksum.to_le_bytes());
        bytes
    }

    /// The header at the start of `bytes`, if it is intact and was written at byte `at`.
    pub fn decode(bytes: &[u8], at: u64) -> Option<Self> {
        let bytes: &[u8; HEADER] = bytes.first_chunk()?;
        let half = |at: usize| u32::from_le_bytes(bytes.as_chunks().0[at / 4]);
        let word = |at: usize| u64::from_le_bytes(bytes.as_chunks().0[at / 8]);
        if bytes[..3] != MAGIC || half(68) != Self::checksum(bytes, at) {
            return None;
        }
        let header = Self {
            flags: bytes[3],
            body_len: half(4),
            offset: word(8),
            count: word(16),
            append: word(24) as i64,
            event: word(32) as i64,
            least: word(40) as i64,
            stamp: Stamp { producer: word(48), sequence: word(56) },
            body_crc: half(64),
        };
        // Every row takes some bytes of the body.
        let most = if header.is_gap() { u64::MAX } else { u64::from(header.body_len) };
        let sane = (1..=most).contains(&header.count)
            && header.offset.saturating_add(header.count) < UNREACHED
            && header.stamp.sequence.checked_add(header.count).is_some();
        sane.then_some(header)
    }

    fn checksum(bytes: &[u8; HEADER], at: u64) -> u32 {
        let mut covered = [0; 76];
        covered[..68].copy_from_slice(&bytes[..68]);
        covered[68..].copy_from_slice(&at.to_le_bytes());
        crc32_iscsi(&covered)
    }

    pub fn matches(&self, body: &[u8]) -> bool {
        body.len() == self.body_len as usize && crc32_iscsi(body) == self.body_crc
    }

    /// The messages of a body, which share its bytes. `None` if it is damaged.
    pub fn batch(&self, mut body: Bytes) -> Option<Batch> {
        if !self.matches(&body) {
            return None;
        }
        let rows = self.count as usize;
        let mut take = |len: usize| (len <= body.len()).then(|| body.split_to(len));
        let mut ends: [Vec<u32>; 3] = Default::default();
        for (column, ends) in ends.iter_mut().enumerate() {
            if self.flags & 1 << column != 0 {
                let stored = take(rows.checked_mul(4)?)?;
                ends.extend(stored.as_chunks().0.iter().map(|end| u32::from_le_bytes(*end)));
            }
        }
        let times = if self.flags & TIMES == 0 {
            vec![self.append; rows]
        } else {
            let stored = take(rows.checked_mul(8)?)?;
            let times = stored.as_chunks().0.iter().map(|time| i64::from_le_bytes(*time));
            times.map(|time| if time == Batch::NO_TIME { self.append } else { time }).collect()
        };
        let [values, keys, headers] = ends.map(|ends| {
            let len = ends.last().map_or(0, |end| end & !Column::NULL);
            Column::from_parts(take(len as usize)?, ends)
        });
        let parts = BatchParts { values: values?, keys: keys?, headers: headers?, times };
        Batch::from_parts(parts).filter(|_| body.is_empty())
    }
}

/// A frame that lacks only what the append lock decides: its place and its time.
pub(crate) struct Draft {
    header: Header,
    /// Some message has no time of its own.
    untimed: bool,
    /// The ends and the times.
    tables: Vec<u8>,
    data: [Bytes; 3],
}

impl Draft {
    /// Splits a batch into frames of about equal size, for a stream that has taken `stored` bytes.
    /// The messages' bytes are not copied.
    pub fn split(batch: &Batch, stamp: Stamp, stored: u64) -> Vec<Self> {
        let size = |rows: Range<usize>| rows.len() * Batch::ROW_OVERHEAD + batch.size_of(rows);
        let total = size(0..batch.len());
        let aim =
            ((stored / 16) as usize + total / 16).clamp(*FRAME_BYTES.start(), *FRAME_BYTES.end());
        let share = total / ((total + aim / 2) / aim).max(1);
        let mut drafts = Vec::new();
        let mut from = 0;
        while from < batch.len() {
            let (mut to, mut most) = (from + 1, batch.len());
            while to < most {
                let middle = to.midpoint(most);
                if size(from..middle) < share { to = middle + 1 } else { most = middle }
            }
            let sequence = if stamp.producer == 0 { 0 } else { stamp.sequence + from as u64 };
            drafts.push(Self::new(&batch.slice(from..to), Stamp { sequence, ..stamp }));
            from = to;
        }
        drafts
    }

    fn new(batch: &Batch, stamp: Stamp) -> Self {
        let BatchParts { values, keys, headers, times } = batch.parts();
        let columns = [values, keys, headers];
        let (mut flags, mut tables) = (0, Vec::new());
        for (index, column) in columns.iter().enumerate() {
            if !column.ends().is_empty() {
                flags |= 1 << index;
                tables.extend(column.ends().iter().flat_map(|end| end.to_le_bytes()));
            }
        }
        let event = times.iter().copied().fold(Batch::NO_TIME, i64::max);
        let untimed = event == Batch::NO_TIME || times.contains(&Batch::NO_TIME);
        let timed = times.iter().copied().filter(|time| *time != Batch::NO_TIME);
        let least = timed.fold(i64::MAX, i64::min);
        // With at least one table, a body's length bounds the memory that decoding it takes.
        if event != Batch::NO_TIME || flags == 0 {
            flags |= TIMES;
            tables.extend(times.iter().flat_map(|time| time.to_le_bytes()));
        }
        let data = columns.map(|column| column.data().clone());
        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        digest.update(&tables);
        data.iter().for_each(|part| digest.update(part));
        let (body_len, body_crc) = (digest.get_amount() as u32, digest.finalize() as u32);
        let count = batch.len() as u64;
        let header =
            Header { flags, body_len, body_crc, count, event, least, stamp, offset: 0, append: 0 };
        Self { header, untimed, tables, data }
    }

    pub fn header(&self, offset: u64, append: i64) -> Header {
        let mut header = Header { offset, append, ..self.header };
        if self.untimed {
            (header.event, header.least) = (header.event.max(append), header.least.min(append));
        }
        header
    }

    pub fn body(&self) -> [&[u8]; 4] {
        [&self.tables, &self.data[0], &self.data[1], &self.data[2]]
    }
}
