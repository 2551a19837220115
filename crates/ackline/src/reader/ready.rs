//! The messages that are fetched and not yet handed over.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use ackline_core::{Error, KeyOrder};
use tokio::time::Instant;

use super::{
    MessageBatch,
    chunk::Tenure,
    in_hand::InHand,
    message::{Handout, Message},
};

/// The nacks of one batch need not each move their lane.
const NEARLY_TOGETHER: Duration = Duration::from_millis(10);

/// A key within which order is kept. Having none can be such a key.
pub(crate) type Lane = Option<Vec<u8>>;

/// The lane in which a message must stay in order, if it must.
pub(super) fn lane(order: KeyOrder, message: &Message) -> Option<Lane> {
    match (order, message.key()) {
        (KeyOrder::None, _) | (KeyOrder::Keyed, None) => None,
        (_, key) => Some(key.map(<[u8]>::to_vec)),
    }
}

#[derive(Default)]
pub(super) struct Ready {
    /// What is left of each handout, and the memory that it stands for.
    fresh: VecDeque<(MessageBatch, usize)>,
    /// Nacked messages and those that must follow them, by when they are due and then in the order
    /// in which they were fetched.
    delayed: BTreeMap<(Instant, (u64, usize)), Message>,
    handouts: u64,
    /// On a queue that keeps order: the lanes with a nacked message, and when the last is due.
    blocked: HashMap<Lane, Instant>,
    pub order: Option<KeyOrder>,
    /// The bytes and the messages in `fresh`.
    pub bytes: usize,
    pub messages: usize,
    /// First deliveries so far, and the messages that the filter skipped between them.
    pub delivered: u64,
    pub skipped: u64,
    pub redelivered: u64,
    pub in_hand: InHand,
}

impl Ready {
    pub fn push(&mut self, mut handout: Handout) {
        self.handouts += 1;
        handout.number = self.handouts;
        let bytes = handout.stored.size_of(handout.span.clone()) + 32 * handout.span.len();
        let rows = 0..handout.records.len();
        self.bytes += bytes;
        self.messages += rows.len();
        self.fresh
            .push_back((MessageBatch { handout: Arc::new(handout), rows, retries: 0 }, bytes));
        self.drop_used();
    }

    pub fn batches(&self) -> usize {
        self.fresh.len()
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.delayed.first_key_value().map(|((due, _), _)| *due)
    }

    /// All that waits in one lane is due together, which keeps it in order.
    pub fn delay(&mut self, message: Message, mut due: Instant) {
        if let Some((order, own)) =
            self.order.and_then(|order| Some((order, lane(order, &message)?)))
        {
            let shared = self.blocked.entry(own.clone()).or_insert(due);
            if due > *shared + NEARLY_TOGETHER {
                let waiting = (*shared, (0, 0))..=(*shared, (u64::MAX, 0));
                let mates = self
                    .delayed
                    .extract_if(waiting, |_, other| lane(order, other).as_ref() == Some(&own));
                let moved: Vec<_> =
                    mates.map(|((_, place), other)| ((due, place), other)).collect();
                self.delayed.extend(moved);
                *shared = due;
            }
            due = *shared;
        }
        self.delayed.insert((due, (message.handout.number, message.row)), message);
    }

    /// The failure of the next fresh message, if it could not be decoded.
    #[inline]
    pub fn undecodable(&self) -> Option<Error> {
        let (batch, _) = self.fresh.front()?;
        let error = batch.handout.undecodable.clone()?;
        Some(batch.get(0)?.blame(error))
    }

    /// The next fresh message, if it could not be decoded.
    pub fn refused(&self) -> Option<MessageBatch> {
        let (batch, _) = self.fresh.front()?;
        batch.handout.undecodable.is_some().then(|| batch.clone())
    }

    /// Up to `most` delayed messages that are due.
    #[inline]
    pub fn take_due(&mut self, most: usize) -> Option<MessageBatch> {
        if self.delayed.is_empty() {
            return None;
        }
        let now = Instant::now();
        let mut taken: Option<MessageBatch> = None;
        while let Some(entry) = self.delayed.first_entry().filter(|entry| entry.key().0 <= now) {
            let next = entry.get();
            let joins = |batch: &MessageBatch| {
                Arc::ptr_eq(&batch.handout, &next.handout)
                    && (batch.rows.end, batch.retries) == (next.row, next.retries)
                    && batch.len() < most.min(batch.handout.rest_of_step(batch.rows.start))
            };
            if !taken.as_ref().is_none_or(joins) {
                break;
            }
            let message = entry.remove();
            message.take_nack();
            if message.is_acked() {
                continue;
            }
            self.redelivered += u64::from(message.retries > 0);
            match &mut taken {
                Some(batch) => batch.rows.end += 1,
                None => taken = Some(message.into()),
            }
        }
        if self.delayed.is_empty() {
            self.blocked.clear();
        }
        taken
    }

    /// Up to `most` messages that have not been handed over before. `None` with some still waiting
    /// means that the next had to queue behind a nacked one.
    #[inline]
    pub fn take_fresh(&mut self, most: usize) -> Option<MessageBatch> {
        let count = if self.blocked.is_empty() { most } else { 1 };
        let (rest, _) = self.fresh.front_mut()?;
        let count = count.min(rest.handout.rest_of_step(rest.rows.start));
        let taken = rest.slice(0..count.min(rest.len()));
        rest.rows.start = taken.rows.end;
        let through = taken.handout.chunk_row(taken.rows.end - 1) + 1;
        self.in_hand.note(&taken.handout.chunk);
        // The reader's lock is held wherever this is used.
        let passed = through - taken.handout.chunk.passed.load(Relaxed);
        taken.handout.chunk.passed.store(through, Relaxed);
        self.skipped += (passed - taken.len()) as u64;
        self.delivered += taken.len() as u64;
        self.messages -= taken.len();
        self.drop_used();
        let Some(due) = self.blocked_until(&taken) else { return Some(taken) };
        self.delay(taken.into_first(), due);
        None
    }

    #[inline]
    fn blocked_until(&self, batch: &MessageBatch) -> Option<Instant> {
        let order = self.order.filter(|_| !self.blocked.is_empty())?;
        let due = *self.blocked.get(&lane(order, &batch.get(0)?)?)?;
        (self.next_due()? <= due).then_some(due)
    }

    /// Keeps a used-up handout from standing at the front.
    #[inline]
    fn drop_used(&mut self) {
        while let Some((used, bytes)) = self.fresh.pop_front_if(|(rest, _)| rest.is_empty()) {
            let Handout { chunk, span, .. } = &*used.handout;
            self.skipped += (span.end - chunk.passed.swap(span.end, Relaxed)) as u64;
            self.bytes -= bytes;
        }
    }

    /// Drops what is no longer this reader's.
    pub fn drop_unheld(&mut self) {
        self.delayed.retain(|_, message| message.handout.chunk.claim.is(Tenure::Held));
        self.fresh.retain(|(rest, bytes)| {
            let held = rest.handout.chunk.claim.is(Tenure::Held);
            if !held {
                self.bytes -= bytes;
                self.messages -= rest.len();
            }
            held
        });
        self.drop_used();
    }

    pub fn clear(&mut self) {
        self.fresh.clear();
        self.delayed.clear();
        (self.bytes, self.messages) = (0, 0);
    }
}
