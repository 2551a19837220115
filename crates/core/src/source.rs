//! The reading side of a driver.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

use crate::{Batch, Error, Link, Mark, Position, Positions, Result, Shard};

/// What a source is opened for. For a queue everything is unset.
#[derive(Clone, Debug, Default)]
pub struct SourceSpec {
    /// The group to join. Without one, the source reads every shard and is never asked to commit.
    pub group: Option<String>,
    /// The group is an unordered work queue.
    pub shared: bool,
    /// Where to start in shards for which the group has no commit. A shard that is not listed, or
    /// is added later, starts at its oldest message. A position whose check no longer matches is a
    /// [`Cursor`](crate::ErrorKind::Cursor) error.
    pub start: Vec<Mark>,
    /// Use `start` in spite of the group's commit, the first time that a shard is assigned.
    pub rewind: bool,
    /// The heads at which the reader will stop, if it does not follow. A shared group's source must
    /// stop there by itself, and any other may.
    pub end: Option<Vec<Mark>>,
    /// The longest that the reader goes without a fetch, which is after [`LogEvent::Revoking`].
    pub longest_pause: Duration,
}

/// An open source.
pub enum Source {
    /// Messages in order, acked by committing a position.
    Log(Box<dyn LogSource>),
    /// Messages that are acked one by one.
    Queue(Box<dyn QueueSource>),
}

/// How much one fetch may bring, and how long it may wait.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// The most messages. A queue source must keep to it. For a log it is a hint, but for zero:
    /// the reader is full, so report only changes of assignment, and keep the group membership.
    pub messages: usize,
    /// The bytes to aim for. A single message or stored batch may be larger.
    pub bytes: usize,
    /// How long to wait if nothing is there. Return as soon as anything is.
    pub wait: Duration,
}

/// Reads a log.
///
/// One `fetch` runs at a time, maybe beside a `commit`. The engine drops a pending `fetch` only just
/// before it closes the source.
#[async_trait]
pub trait LogSource: Link {
    /// The next event. A position below the oldest message kept is [`Error::expired`].
    async fn fetch(&self, budget: Budget) -> Result<LogEvent>;

    /// Stores the group's positions, and resolves once they are safe. The engine names only shards
    /// that it has been assigned and has not seen go. If the group has moved on meanwhile, commit
    /// nothing for the shards that went, and report them `Lost`.
    async fn commit(&self, marks: &[Mark]) -> Result<()>;

    /// Whether all has been fetched and nothing more can ever come, so that even a follower ends.
    /// Asked after each fetch.
    fn has_ended(&self) -> bool {
        false
    }
}

/// What a log source has to tell.
#[derive(Debug)]
pub enum LogEvent {
    /// These shards are now ours too. It comes before their messages, with or without a group. A
    /// member that stands by reports an empty list once.
    Assigned(Vec<Assignment>),
    /// The next messages of a shard.
    Messages(Fetched),
    /// The shard has nothing more to deliver before this position. Required when a source passes
    /// offsets that hold no message and no message follows.
    Reached(Mark),
    /// The group wants these shards back. The engine commits what it can, and the next `fetch`
    /// tells the source to let them go.
    Revoking(Vec<Shard>),
    /// These shards are gone already, and nothing more can be committed for them.
    Lost(Vec<Shard>),
    /// Nothing within the wait. It never means the end.
    Idle,
}

/// A shard that a source has begun to read.
#[derive(Clone, Copy, Debug)]
pub struct Assignment {
    /// The shard.
    pub shard: Shard,
    /// Where reading starts.
    pub start: Position,
    /// The group's commit, if it has one.
    pub committed: Option<Position>,
}

/// Messages of one shard, in order.
#[derive(Debug)]
pub struct Fetched {
    /// The shard.
    pub shard: Shard,
    /// The messages. There is at least one.
    pub batch: Batch,
    /// The offset of each.
    pub positions: Positions,
}

/// Reads a queue.
///
/// Up to [`Lease::max_receives`] calls of `receive` run at a time, beside any number of `settle`.
#[async_trait]
pub trait QueueSource: Link {
    /// How this queue holds messages. Asked once.
    fn lease(&self) -> Lease;

    /// Leases the next messages. When a reader closes, a pending call is left to finish for a
    /// moment, so that what it brings can be released, and is then dropped.
    async fn receive(&self, budget: Budget) -> Result<QueueEvent>;

    /// Settles up to [`Lease::max_settle`] messages, and resolves once the back end has confirmed.
    /// It returns the entries that failed, by index, and `Err` if all did. A lease that has run out
    /// is [`Expired`](crate::ErrorKind::Expired): the message will come again, so it is not fatal.
    async fn settle(&self, receipts: &[Bytes], how: &Settle) -> Result<Vec<(usize, Error)>>;

    /// Releases messages that have failed, as against those that a reader merely did not get to.
    /// The reason may be empty.
    async fn nack(
        &self,
        receipts: &[Bytes],
        delay: Duration,
        _reason: &str,
    ) -> Result<Vec<(usize, Error)>> {
        self.settle(receipts, &Settle::Release(delay)).await
    }

    /// Says that no `receive` will follow, so that a queue that pushes can stop. Settling goes on.
    async fn stop_receiving(&self) {}
}

/// How a queue holds the messages that it has handed out.
#[derive(Clone, Copy, Debug)]
pub struct Lease {
    /// How long a received message stays ours. `None`: for as long as the source is open, in which
    /// case the engine redelivers a nacked message by itself.
    pub duration: Option<Duration>,
    /// How long after its receipt a lease can last by extension. Zero if it cannot be extended.
    pub max_hold: Duration,
    /// The longest delay that a release can have. If it is zero, the engine extends the lease of a
    /// nacked message until its delay is over.
    pub max_delay: Duration,
    /// The most messages that one `receive` can bring.
    pub max_receive: usize,
    /// The most `receive` calls at a time.
    pub max_receives: usize,
    /// The most receipts in one `settle`.
    pub max_settle: usize,
    /// The order that the queue keeps. Where it keeps one, the engine redelivers a nacked message
    /// by itself, and holds back the later ones of its key.
    pub order: KeyOrder,
}

/// The order in which a queue delivers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyOrder {
    /// Any.
    None,
    /// Messages with the same key come in order.
    Keyed,
    /// The same, and messages with no key count as one key.
    KeyedAndKeyless,
}

/// What a queue source has to tell.
#[derive(Debug)]
pub enum QueueEvent {
    /// Messages that are now ours.
    Messages(Leased),
    /// Nothing within the wait. It never means the end.
    Idle,
    /// Proof that nothing is left to take before [`SourceSpec::end`], or that a finite source is
    /// used up.
    Ended,
}

/// Messages leased from a queue.
#[derive(Debug)]
pub struct Leased {
    /// The messages. There is at least one.
    pub batch: Batch,
    /// One for each message.
    pub deliveries: Vec<Delivery>,
    /// The offset of each in shard 0, if the queue is a log's shared group.
    pub positions: Option<Positions>,
}

/// One handing-out of a queue's message.
#[derive(Clone, Debug, Default)]
pub struct Delivery {
    /// What [`QueueSource::settle`] needs to find it.
    pub receipt: Bytes,
    /// The back end's id for the message, the same on every delivery.
    pub id: Option<Bytes>,
    /// How often it has been delivered, this time included, if the back end counts.
    pub count: Option<u32>,
    /// The key by which a fair queue shares out its deliveries.
    pub fairness_key: Option<Bytes>,
}

/// What to do with leased messages.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Settle {
    /// Remove them.
    Ack,
    /// Give them back, to be delivered again after the delay.
    Release(Duration),
    /// Keep them for this long from now.
    Extend(Duration),
}
