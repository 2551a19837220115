//! The ack state of one fetched batch. It holds no message data, so it is cheap to keep.

use std::{
    collections::BTreeMap,
    ops::Range,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU8, AtomicU32, AtomicU64, AtomicUsize, Ordering::SeqCst},
    },
};

use ackline_core::{Delivery, Mark, Positions, Shard};
use parking_lot::Mutex;

/// A bit for each row.
#[derive(Default)]
pub(super) struct Bits(Box<[AtomicU64]>);

impl Bits {
    fn new(len: usize) -> Self {
        Self((0..len.div_ceil(64)).map(|_| AtomicU64::new(0)).collect())
    }

    #[inline]
    pub fn get(&self, row: usize) -> bool {
        self.0[row / 64].load(SeqCst) & (1 << (row % 64)) != 0
    }

    /// Sets the bits of `rows`, and tells how many were clear.
    #[inline]
    pub fn set(&self, rows: Range<usize>) -> usize {
        let (mut row, mut fresh) = (rows.start, 0);
        while row < rows.end {
            let count = (64 - row % 64).min(rows.end - row);
            let mask = (u64::MAX >> (64 - count)) << (row % 64);
            fresh += (mask & !self.0[row / 64].fetch_or(mask, SeqCst)).count_ones() as usize;
            row += count;
        }
        fresh
    }

    /// Clears a bit, and tells whether it was set.
    pub fn clear(&self, row: usize) -> bool {
        let mask = 1 << (row % 64);
        self.0[row / 64].fetch_and(!mask, SeqCst) & mask != 0
    }

    /// The number of leading bits that are set.
    pub fn prefix(&self) -> usize {
        let mut count = 0;
        for word in &self.0 {
            let ones = word.load(SeqCst).trailing_ones() as usize;
            count += ones;
            if ones < 64 {
                break;
            }
        }
        count
    }
}

/// Whether messages are still this reader's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tenure {
    Held = 0,
    /// The shard is on its way to another member. Acks still count, but no work should begin.
    Leaving,
    /// An ack can no longer be stored.
    Gone,
}

/// The tenure of one lease, or of one assignment of a shard. Clones share it.
#[derive(Clone, Default)]
pub(super) struct Claim(Arc<AtomicU8>);

impl Claim {
    #[inline]
    pub fn is(&self, tenure: Tenure) -> bool {
        self.0.load(SeqCst) == tenure as u8
    }

    pub fn becomes(&self, tenure: Tenure) {
        self.0.store(tenure as u8, SeqCst);
    }
}

#[derive(Default)]
pub(super) struct Chunk {
    pub shard: Shard,
    pub len: usize,
    /// The offsets, on a log.
    pub positions: Option<Positions>,
    /// The receipts, where messages are acked one by one.
    pub deliveries: Vec<Delivery>,
    /// The rows that need nothing more: acked, skipped, or given back to a queue.
    pub settled: Bits,
    /// The rows that were nacked and have not been handed over again.
    pub nacked: Bits,
    /// For each row, the most retries that it has been brought back with, once any has.
    retries: OnceLock<Box<[AtomicU32]>>,
    /// Why rows failed, where that was said.
    pub reasons: Mutex<BTreeMap<usize, Arc<str>>>,
    /// How many leading rows have been handed over or passed.
    pub passed: AtomicUsize,
    pub claim: Claim,
}

impl Chunk {
    pub fn of_log(shard: Shard, positions: Positions, claim: Claim) -> Self {
        let len = positions.len();
        Self { shard, positions: Some(positions), claim, ..Self::of_len(len) }
    }

    pub fn of_queue(deliveries: Vec<Delivery>, positions: Option<Positions>) -> Self {
        let len = deliveries.len();
        Self { positions, deliveries, ..Self::of_len(len) }
    }

    fn of_len(len: usize) -> Self {
        Self { len, settled: Bits::new(len), nacked: Bits::new(len), ..Self::default() }
    }

    /// The place after a row, on a log.
    #[inline]
    pub fn mark(&self, row: usize) -> Option<Mark> {
        Some(Mark { shard: self.shard, position: self.positions.as_ref()?.after(row) })
    }

    /// Where a row is, in words.
    pub fn place(&self, row: usize, topics: &[String]) -> String {
        match (self.mark(row), self.deliveries.get(row).and_then(|delivery| delivery.id.as_ref())) {
            (Some(Mark { shard, position }), _) => {
                let place = format!("offset {} of shard {}", position.offset - 1, shard.number);
                match topics.get(shard.topic as usize).filter(|_| topics.len() > 1) {
                    Some(topic) => format!("the message at {place} of {topic}"),
                    None => format!("the message at {place}"),
                }
            }
            (None, Some(id)) => format!("the message {}", id.escape_ascii()),
            (None, None) => "a message".to_owned(),
        }
    }

    pub fn note_retry(&self, row: usize, retries: u32) {
        let all = self.retries.get_or_init(|| (0..self.len).map(|_| AtomicU32::new(0)).collect());
        all[row].fetch_max(retries, SeqCst);
    }

    /// Whether a row was nacked after it was handed over with this many retries.
    #[inline]
    pub fn nacked_since(&self, row: usize, retries: u32) -> bool {
        self.retries.get().is_some_and(|all| all[row].load(SeqCst) > retries)
    }

    /// Why a row failed, if it did. A plain nack has an empty reason.
    pub fn failure(&self, row: usize) -> Option<Arc<str>> {
        self.reasons.lock().get(&row).cloned().or_else(|| self.nacked.get(row).then(Arc::default))
    }

    pub fn unsettled(&self) -> impl Iterator<Item = usize> {
        (self.settled.prefix()..self.len).filter(|row| !self.settled.get(*row))
    }
}
