//! How many bytes a fetch may bring.
//!
//! librdkafka decompresses and parses all of a fetch at once, and holds it for a reader that is full.
//! That can take a thousand times the bytes that came. No fixed size both bounds it and keeps a
//! distant broker busy, so the size follows what the last fetches grew to.

use crate::config::FETCH_BYTES;
use crate::ffi::{Consumer, Message};

/// The memory that one fetch should take once it is parsed.
const TARGET: u64 = 16 << 20;

/// The first size, and the least. A broker sends its first stored batch whole, however large.
const LEAST: u64 = 32 << 10;

/// What librdkafka allocates for a message beside its bytes.
const OVERHEAD: u64 = 350;

pub struct FetchSize {
    size: u64,
    /// The memory of all messages taken so far.
    taken: u64,
    /// The bytes that had come at the last change, and the memory that they had grown to.
    before: (u64, u64),
}

impl FetchSize {
    pub fn new(consumer: &Consumer) -> Self {
        consumer.client().limit_fetches(LEAST);
        Self { size: LEAST, taken: 0, before: (0, 0) }
    }

    pub fn note(&mut self, consumer: &Consumer, messages: &[Message<'_>]) {
        if messages.is_empty() {
            return;
        }
        let length = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len) as u64;
        let memory: u64 =
            messages.iter().map(|x| OVERHEAD + length(x.value()) + length(x.key())).sum();
        self.taken += memory;
        let waiting = consumer.waiting() as u64 * (memory / messages.len() as u64);
        let now = (consumer.client().fetched_bytes(), self.taken + waiting);
        let (came, grown) = (now.0 - self.before.0, now.1.saturating_sub(self.before.1));
        // The last answer may be counted and not yet parsed, so one or two prove little.
        if grown >= TARGET || came >= 4 * self.size {
            let fitting = came.saturating_mul(TARGET) / grown.max(1);
            self.size = fitting.clamp(LEAST, FETCH_BYTES.min(8 * self.size));
            self.before = now;
            consumer.client().limit_fetches(self.size);
        }
    }
}
