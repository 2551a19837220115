//! Messages in the order of their event times.

use std::{fmt, sync::Arc};

use ackline::{Batch, BatchBuilder, RecordRef, Shard, Time};

const BATCH_BYTES: usize = 1 << 20;

/// One message of a window.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row<'a> {
    /// Its event time.
    pub time: Time,
    /// Its shard.
    pub shard: Shard,
    /// Its offset.
    pub offset: u64,
    /// Its content.
    pub record: RecordRef<'a>,
}

impl Row<'_> {
    /// Where it is, in words, as errors name it.
    pub fn place(&self) -> String {
        format!("the message at offset {} of shard {}", self.offset, self.shard.number)
    }
}

/// The order of the fields is the order of a window.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    time: Time,
    shard: Shard,
    offset: u64,
    batch: u32,
    row: u32,
}

/// Messages, sorted by event time, then by shard and offset. They never change, and cloning is cheap.
#[derive(Clone, Default)]
pub struct Rows {
    batches: Arc<[Batch]>,
    entries: Arc<[Entry]>,
}

impl Rows {
    /// The number of messages.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// One message.
    pub fn get(&self, index: usize) -> Option<Row<'_>> {
        let Entry { time, shard, offset, batch, row } = *self.entries.get(index)?;
        Some(Row { time, shard, offset, record: self.batches[batch as usize].get(row as usize) })
    }

    /// Every message, in order.
    pub fn iter(&self) -> impl Iterator<Item = Row<'_>> {
        (0..self.len()).filter_map(|index| self.get(index))
    }

    /// The messages in order, in batches of about 1 MiB, each with its event time as its time.
    pub fn batches(&self) -> impl Iterator<Item = Batch> {
        let mut rows = self.iter();
        std::iter::from_fn(move || {
            let mut batch = BatchBuilder::default();
            while batch.memory() < BATCH_BYTES
                && let Some(row) = rows.next()
            {
                batch.push(RecordRef { time: Some(row.time), ..row.record });
            }
            (!batch.is_empty()).then(|| batch.finish())
        })
    }

    /// How many have a time before this.
    pub(crate) fn count_before(&self, time: Time) -> usize {
        self.entries.partition_point(|entry| entry.time < time)
    }

    /// Those that `keep` passes, asked in order.
    pub(crate) fn filtered<'a>(&'a self, mut keep: impl FnMut(Row<'a>) -> bool) -> Self {
        let entries = self
            .entries
            .iter()
            .zip(self.iter())
            .filter_map(|(entry, row)| keep(row).then_some(*entry));
        Self { batches: self.batches.clone(), entries: entries.collect() }
    }
}

impl fmt::Debug for Rows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Rows({} messages)", self.len())
    }
}

/// Messages in the order of their arrival. Each is copied, so that it holds no other in memory.
#[derive(Default)]
pub(crate) struct Pile {
    batches: Vec<Batch>,
    open: BatchBuilder,
    entries: Vec<Entry>,
}

impl Pile {
    /// What a message takes in a pile.
    pub fn cost(record: &RecordRef<'_>) -> usize {
        record.size() + Batch::ROW_OVERHEAD + size_of::<Entry>()
    }

    pub fn push(&mut self, Row { time, shard, offset, record }: Row<'_>) {
        let (batch, row) = (self.batches.len() as u32, self.open.len() as u32);
        self.entries.push(Entry { time, shard, offset, batch, row });
        self.open.push(record);
        if self.open.memory() >= BATCH_BYTES {
            // Room for the next at once, or growing by doubling would leave half of it unused.
            let next = BatchBuilder::with_capacity(self.open.len(), BATCH_BYTES);
            self.batches.push(std::mem::replace(&mut self.open, next).finish());
        }
    }

    pub fn finish(mut self) -> Rows {
        self.batches.push(self.open.finish());
        // This sort is quick on the few long runs that shards give.
        self.entries.sort();
        Rows { batches: self.batches.into(), entries: self.entries.into() }
    }
}
