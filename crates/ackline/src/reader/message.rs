//! What a reader hands over.

use std::{
    fmt,
    ops::Range,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use ackline_core::{Batch, Bytes, Error, ErrorKind, Headers, Mark, RecordRef, Result, Time};

use super::{
    Shared,
    chunk::{Chunk, Tenure},
};
use crate::{Cursor, history::Recorded, writer::Promises};

/// The place in each shard of a log before a chunk.
pub(super) struct Snapshot {
    pub marks: Vec<Mark>,
    /// How often shards had been taken from the reader by then.
    pub losses: u64,
    /// Set if the chunk comes from a history.
    pub recorded: Option<Recorded>,
}

/// Rows of a chunk, decoded and filtered.
pub(super) struct Handout {
    pub reader: Arc<Shared>,
    /// Its place among the reader's handouts.
    pub number: u64,
    pub chunk: Arc<Chunk>,
    /// The chunk's messages as they are stored.
    pub stored: Batch,
    /// The rows of the chunk that this covers.
    pub span: Range<usize>,
    /// What the user gets of them.
    pub records: Batch,
    /// The chunk's row for each record, if the filter skipped any.
    pub picked: Option<Vec<u32>>,
    pub before: Option<Arc<Snapshot>>,
    /// Why its one record could not be decoded.
    pub undecodable: Option<Error>,
}

impl Handout {
    #[inline]
    pub fn chunk_row(&self, row: usize) -> usize {
        self.picked.as_ref().map_or(self.span.start + row, |picked| picked[row] as usize)
    }

    #[inline]
    fn ack(&self, rows: Range<usize>) {
        let (chunk, counts) = (&self.chunk, &self.reader.counts);
        let fresh = if !chunk.deliveries.is_empty() {
            self.reader.settle(chunk, rows.map(|row| self.chunk_row(row)), None)
        } else if self.picked.is_some() {
            rows.map(|row| self.chunk_row(row)).map(|row| chunk.settled.set(row..row + 1)).sum()
        } else {
            chunk.settled.set(self.span.start + rows.start..self.span.start + rows.end)
        };
        let stale = chunk.claim.is(Tenure::Gone) || self.reader.is_closed();
        let count = if stale { &counts.stale_acks } else { &counts.acked };
        count.fetch_add(fresh as u64, Relaxed);
    }
}

/// One message. Cloning is cheap, and it keeps its whole batch in memory.
///
/// Dropping it never acks. A message that is not acked comes again: on a log when the group next
/// reads that shard, and on a queue when its lease ends or the reader closes.
#[derive(Clone)]
pub struct Message {
    pub(super) handout: Arc<Handout>,
    pub(super) row: usize,
    /// How often this reader has handed it over before.
    pub(super) retries: u32,
    /// A runner has it, and reads a nack as a failed attempt.
    pub(super) in_runner: bool,
}

impl Message {
    /// The content.
    #[inline]
    pub fn record(&self) -> RecordRef<'_> {
        self.handout.records.get(self.row)
    }

    /// The value. Null differs from empty.
    #[inline]
    pub fn value(&self) -> Option<&[u8]> {
        self.handout.records.parts().values.get(self.row)
    }

    /// The key.
    #[inline]
    pub fn key(&self) -> Option<&[u8]> {
        self.handout.records.parts().keys.get(self.row)
    }

    /// The headers, in order.
    pub fn headers(&self) -> Headers<'_> {
        self.record().headers
    }

    /// When the event happened, or else when it was written.
    pub fn time(&self) -> Option<Time> {
        self.record().time
    }

    /// Parses the value as JSON.
    pub fn json<'a, T: serde::Deserialize<'a>>(&'a self) -> Result<T> {
        serde_json::from_slice(self.value().unwrap_or(b"null")).map_err(|error| {
            let text = format!("the value is not the JSON expected: {error}");
            self.blame(Error::new(ErrorKind::Data, text))
        })
    }

    pub(super) fn chunk_row(&self) -> usize {
        self.handout.chunk_row(self.row)
    }

    /// Its shard and the place after it, on a log. Committing this consumes it.
    #[inline]
    pub fn mark(&self) -> Option<Mark> {
        self.handout.chunk.mark(self.chunk_row())
    }

    /// Its shard's number, on a log.
    pub fn shard(&self) -> Option<u32> {
        self.handout.chunk.positions.as_ref().map(|_| self.handout.chunk.shard.number)
    }

    /// Its offset, on a log.
    pub fn offset(&self) -> Option<u64> {
        Some(self.mark()?.position.offset - 1)
    }

    /// Which of the address's topics it came from.
    pub fn topic(&self) -> &str {
        let reader = &self.handout.reader;
        let topic = reader.topics.get(self.handout.chunk.shard.topic as usize);
        topic.map_or(reader.stream.name(), String::as_str)
    }

    /// The back end's id for it, on a queue that gives one.
    pub fn id(&self) -> Option<&[u8]> {
        self.handout.delivery(self.row)?.id.as_deref()
    }

    /// The key by which a fair queue shares out its deliveries.
    pub fn fairness_key(&self) -> Option<Bytes> {
        self.handout.delivery(self.row)?.fairness_key.clone()
    }

    /// The cursor after it, and after all that this reader handed over before it, on a log but for
    /// a shared group. If
    /// messages are handled out of order, store [`Reader::checkpoint`](crate::Reader::checkpoint).
    pub fn cursor(&self) -> Option<Cursor> {
        let (reader, before) = (&self.handout.reader, self.handout.before.as_ref()?);
        let mut cursor = reader.plan().cursor(before.marks.clone())?;
        // What was prefetched from a shard that went is counted in the marks, and was never handed over.
        cursor.partial |= before.losses != reader.counts.losses.load(Relaxed);
        Some(cursor.with(self.mark()?))
    }

    /// How often it has been delivered, this time included. A queue may count earlier readers'
    /// deliveries. On a log the count starts again with each reader.
    pub fn attempt(&self) -> u32 {
        let count = self.handout.delivery(self.row).and_then(|delivery| delivery.count);
        count.unwrap_or(1).saturating_add(self.handout.retries(self.retries))
    }

    /// Whether the group had consumed it when the reader opened, as it may have after a
    /// [rewind](crate::ReaderOptions::rewind).
    pub fn consumed_before(&self) -> bool {
        self.handout.reader.consumed_before(&self.handout.chunk, self.chunk_row())
    }

    /// Whether it is still this reader's. It is not once its shard is leaving for another member,
    /// its lease has run out, or the reader has closed.
    pub fn is_held(&self) -> bool {
        self.handout.chunk.claim.is(Tenure::Held) && !self.handout.reader.is_closed()
    }

    /// Says that it is dealt with. The ack is stored within moments, and a flush or a close waits
    /// for that. Acks may come in any order, and a second one does nothing.
    #[inline]
    pub fn ack(&self) {
        self.handout.ack(self.row..self.row + 1);
    }

    /// Asks for it again, after the retry policy's backoff for this attempt. Later messages go on
    /// meanwhile, except those of its key on a queue that keeps order.
    pub fn nack(&self) {
        self.nack_after(self.handout.reader.stream.retry.delay(self.attempt()));
    }

    /// Asks for it again after `delay`, or after the longest delay that a queue allows.
    pub fn nack_after(&self, delay: Duration) {
        let (chunk, row) = (&self.handout.chunk, self.chunk_row());
        if !chunk.settled.get(row) && chunk.nacked.set(row..row + 1) == 1 && !self.in_runner {
            self.handout.reader.redeliver(self, delay);
        }
    }

    /// Says why it failed, for the nack that follows: `message.because("no stock").nack()`. A queue
    /// that takes reasons is told, and in a run it is the cause that a dead letter records.
    pub fn because(&self, reason: &str) -> &Self {
        self.handout.chunk.reasons.lock().insert(self.chunk_row(), reason.into());
        self
    }

    /// Takes back what [`because`](Self::because) said.
    pub(crate) fn take_reason(&self) -> Option<Arc<str>> {
        self.handout.chunk.reasons.lock().remove(&self.chunk_row())
    }

    /// Where it is, in words, as errors name it.
    pub fn place(&self) -> String {
        let place = self.handout.chunk.place(self.chunk_row(), &self.handout.reader.topics);
        match self.step() {
            Some(step) => format!("{place} (step {step})"),
            None => place,
        }
    }

    pub(crate) fn blame(&self, error: Error) -> Error {
        error.context(self.place()).on(self.handout.reader.stream.name())
    }

    /// The content before the codec.
    pub(crate) fn stored(&self) -> RecordRef<'_> {
        self.handout.stored.get(self.chunk_row())
    }

    pub(crate) fn undecodable(&self) -> Option<&Error> {
        self.handout.undecodable.as_ref()
    }

    /// A copy for a runner's handler, after this many failures.
    pub(crate) fn for_attempt(&self, failures: u32) -> Self {
        if failures > 0 {
            self.handout.reader.counts.repeats.fetch_add(1, Relaxed);
        }
        Self { retries: self.retries + failures, in_runner: true, ..self.clone() }
    }

    /// Makes it next in line again, at no cost in attempts.
    pub(crate) fn put_back(self) {
        let reader = self.handout.reader.clone();
        reader.delay(self, reader.opened);
    }

    /// Whether it was nacked since the last call.
    pub(crate) fn take_nack(&self) -> bool {
        self.handout.chunk.nacked.clear(self.chunk_row())
    }

    /// Whether it has been acked, or given back to its queue by a nack.
    pub fn is_acked(&self) -> bool {
        self.handout.chunk.settled.get(self.chunk_row())
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Message({})", self.place())
    }
}

/// Consecutive messages of one shard. Cloning is cheap, and dropping it never acks.
#[derive(Clone)]
pub struct MessageBatch {
    pub(super) handout: Arc<Handout>,
    pub(super) rows: Range<usize>,
    pub(super) retries: u32,
}

impl MessageBatch {
    /// The number of messages.
    #[inline]
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// Whether it has none. A reader never hands over an empty one.
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// The contents, as columns. Their bytes are shared, not copied.
    pub fn records(&self) -> Batch {
        self.handout.records.slice(self.rows.clone())
    }

    /// One message.
    #[inline]
    pub fn get(&self, index: usize) -> Option<Message> {
        let (row, retries) = (self.rows.clone().nth(index)?, self.retries);
        Some(Message { handout: self.handout.clone(), row, retries, in_runner: false })
    }

    /// Every message, in order.
    pub fn iter(&self) -> impl Iterator<Item = Message> {
        (0..self.len()).filter_map(|index| self.get(index))
    }

    /// Its first message. A reader never hands over an empty batch, so this is how to get the one
    /// message of [`try_take(1)`](crate::Reader::try_take).
    ///
    /// # Panics
    /// If it is empty.
    #[inline]
    pub fn into_first(self) -> Message {
        assert!(!self.is_empty());
        Message {
            handout: self.handout,
            row: self.rows.start,
            retries: self.retries,
            in_runner: false,
        }
    }

    /// Some of its messages.
    ///
    /// # Panics
    /// If it does not have them.
    #[inline]
    pub fn slice(&self, indexes: Range<usize>) -> Self {
        assert!(indexes.start <= indexes.end && indexes.end <= self.len());
        let rows = self.rows.start + indexes.start..self.rows.start + indexes.end;
        Self { handout: self.handout.clone(), rows, retries: self.retries }
    }

    /// The cursor after its last message, on a log.
    pub fn cursor(&self) -> Option<Cursor> {
        self.get(self.len().checked_sub(1)?)?.cursor()
    }

    /// Acks every message that was not nacked.
    pub fn ack(&self) {
        let Handout { chunk, .. } = &*self.handout;
        let nacked = |row: &usize| chunk.nacked_since(self.handout.chunk_row(*row), self.retries);
        let mut from = self.rows.start;
        for row in self.rows.clone().filter(nacked) {
            self.handout.ack(from..row);
            from = row + 1;
        }
        self.handout.ack(from..self.rows.end);
    }

    /// Says why they failed, as [`Message::because`] does.
    pub fn because(&self, reason: &str) -> &Self {
        let reason = Arc::<str>::from(reason);
        let rows = self.rows.clone().map(|row| (self.handout.chunk_row(row), reason.clone()));
        self.handout.chunk.reasons.lock().extend(rows);
        self
    }

    /// Nacks every message that was not acked. They come again in order.
    pub fn nack(&self) {
        let attempt = self.get(0).map_or(1, |first| first.attempt());
        self.nack_after(self.handout.reader.stream.retry.delay(attempt));
    }

    /// The same, after `delay`.
    pub fn nack_after(&self, delay: Duration) {
        self.iter().for_each(|message| message.nack_after(delay));
    }

    /// The means to ack it later without keeping its contents in memory.
    pub fn into_ack(self) -> Ack {
        let Handout { reader, chunk, span, picked, before, .. } = &*self.handout;
        let handout = Arc::new(Handout {
            reader: reader.clone(),
            number: self.handout.number,
            chunk: chunk.clone(),
            stored: Batch::default(),
            span: span.clone(),
            records: Batch::default(),
            picked: picked.clone(),
            before: before.clone(),
            undecodable: None,
        });
        Ack(Self { handout, ..self })
    }

    pub(crate) fn unacked(&self) -> impl Iterator<Item = Message> {
        let acked = |row| self.handout.chunk.settled.get(self.handout.chunk_row(row));
        (0..self.len())
            .filter(move |index| !acked(self.rows.start + index))
            .filter_map(|index| self.get(index))
    }

    pub(crate) fn promises(&self) -> &Promises {
        &self.handout.reader.promises
    }
}

/// Messages whose contents have been let go. Their leases are kept, and dropping it never acks.
#[derive(Debug)]
pub struct Ack(MessageBatch);

impl Ack {
    /// Acks them.
    pub fn ack(&self) {
        self.0.ack();
    }
}

impl From<Message> for MessageBatch {
    fn from(Message { handout, row, retries, .. }: Message) -> Self {
        Self { handout, rows: row..row + 1, retries }
    }
}

impl fmt::Debug for MessageBatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "MessageBatch({} messages)", self.len())
    }
}
