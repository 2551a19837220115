//! The writing side of a driver.

use async_trait::async_trait;
use tokio::time::Instant;

use crate::{Batch, Error, Link, RecordRef, Result};

/// What a sink is opened for.
#[derive(Clone, Debug, Default)]
pub struct SinkSpec {
    /// The producer id, given only to a driver that declares it can dedupe. One live sink may hold
    /// an id: a second is a [`Conflict`](crate::ErrorKind::Conflict).
    pub producer: Option<String>,
    /// How long the engine goes on with one batch, for a client library that retries by itself.
    pub timeout: std::time::Duration,
}

/// Stores batches.
#[async_trait]
pub trait Sink: Link {
    /// The shape of the batches that [`send`](Self::send) takes. Asked once.
    fn limits(&self) -> Limits;

    /// What a message counts towards [`Limits::max_bytes`], or why the back end would not take it:
    /// [`TooLarge`](crate::ErrorKind::TooLarge) or [`Rejected`](crate::ErrorKind::Rejected).
    /// It runs for every message, so it must be quick. A refused message is never sent.
    fn check(&self, record: RecordRef<'_>) -> Result<usize> {
        Ok(record.size())
    }

    /// Sends one batch, and resolves once the back end has confirmed or refused each message.
    /// `Err` is the same failure for all of them. An error after which a message may be stored must
    /// be [`in_doubt`](Error::in_doubt). The engine retries only the messages that failed.
    ///
    /// The future is dropped only if it is still pending shortly after the deadline.
    async fn send(&self, batch: &Batch, context: &SendContext<'_>) -> Result<Outcomes>;
}

/// What a sink may need to know about one send.
#[derive(Clone, Copy, Debug)]
pub struct SendContext<'a> {
    /// A random number, fixed for the life of the writer.
    pub writer: u128,
    /// A rising number for each message, which stays the same on a retry. With the writer's number
    /// it makes a dedupe id. Under a producer id these are its sequence, and have no holes.
    pub sequences: &'a [u64],
    /// When the engine gives up on these messages.
    pub deadline: Instant,
}

/// The shape of the batches that a sink takes.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The most messages in a batch.
    pub max_messages: usize,
    /// The most bytes in a batch. A larger message that passes [`Sink::check`] goes alone.
    pub max_bytes: usize,
    /// The most sends at a time.
    pub max_in_flight: usize,
    /// What the engine must do to keep order.
    pub order: Order,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_messages: 10_000, max_bytes: 1 << 20, max_in_flight: 1, order: Order::AsSent }
    }
}

/// What the engine must do so that a back end keeps messages in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Nothing. Messages are stored as they were sent if one send is out at a time, and in any
    /// order otherwise.
    AsSent,
    /// Start sends in order, and never retry. The sink takes its place in line before it first
    /// waits, retries by itself until the deadline, and stores nothing behind a message of the same
    /// key that it gave up on.
    Pipelined,
    /// All messages of a batch share one key, and each key has one batch out at a time. Messages
    /// with no key need no order.
    KeyPerBatch,
    /// Each key has one message out at a time, because part of a batch can fail. Messages with no
    /// key count as one key.
    MessagePerKey,
}

/// Where the first of some consecutive messages was stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    /// The shard's number.
    pub shard: u32,
    /// The message's offset.
    pub offset: u64,
    /// The [`Position::check`](crate::Position::check) of the place after it.
    pub check: u64,
}

/// What became of some consecutive messages.
#[derive(Clone, Debug)]
pub enum Fate {
    /// Stored: on a log, at consecutive offsets from this place.
    Stored(Option<Place>),
    /// Stored by an earlier send, with the same content.
    Duplicate,
    /// Not confirmed.
    Failed(Error),
}

impl Fate {
    /// The fate of the message that comes `count` after the first.
    #[inline]
    pub fn after(&self, count: u64) -> Self {
        match self {
            Self::Stored(Some(place)) => {
                Self::Stored(Some(Place { offset: place.offset + count, ..*place }))
            }
            other => other.clone(),
        }
    }
}

/// The fate of every message of a batch, in order, so that a clean batch takes one entry.
#[derive(Clone, Debug, Default)]
pub struct Outcomes(Vec<(usize, Fate)>);

impl Outcomes {
    /// One fate for all `count` messages.
    pub fn all(count: usize, fate: Fate) -> Self {
        Self(vec![(count, fate)])
    }

    /// Adds the fate of the next `count` messages.
    #[inline]
    pub fn push(&mut self, count: usize, fate: Fate) {
        if let (Some((run, Fate::Stored(last))), Fate::Stored(next)) = (self.0.last_mut(), &fate)
            && last.map(|place| Place { offset: place.offset + *run as u64, ..place }) == *next
        {
            *run += count;
        } else if count > 0 {
            self.0.push((count, fate));
        }
    }

    /// Each fate with the number of messages that share it.
    pub fn runs(&self) -> &[(usize, Fate)] {
        &self.0
    }
}

impl FromIterator<Fate> for Outcomes {
    fn from_iter<I: IntoIterator<Item = Fate>>(fates: I) -> Self {
        let mut outcomes = Self::default();
        fates.into_iter().for_each(|fate| outcomes.push(1, fate));
        outcomes
    }
}
