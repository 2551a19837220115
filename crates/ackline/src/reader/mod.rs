//! The reader: one task fetches and stores acks, and callers take from what it has made ready.

mod chunk;
mod decode;
mod figures;
mod in_hand;
mod leases;
mod ledger;
mod log;
mod message;
mod options;
mod pace;
mod plan;
mod queue;
mod ready;
mod recording;
mod replay;
mod shared;
mod task;

use std::sync::{Arc, atomic::Ordering::Relaxed};

use ackline_core::{Error, KeyOrder, Mark, Result};

pub(crate) use self::ready::Lane;
pub use self::{
    message::{Ack, Message, MessageBatch},
    options::{ReaderOptions, Rewind},
};
use self::{
    ready::Ready,
    shared::{Extent, Shared, State},
};
use crate::{Cursor, Stream, Unacked, wait};

/// Reads a stream. Clones share one position and one connection.
///
/// Reading never acks. Cancelling a call takes nothing: the message stays next in line. Dropping
/// the last clone closes the reader in the background, with nobody to tell of a failure.
#[derive(Clone)]
pub struct Reader(Arc<Handle>);

struct Handle(Arc<Shared>);

impl Drop for Handle {
    fn drop(&mut self) {
        self.0.begin_closing();
    }
}

/// What a reader has at hand.
#[derive(Debug)]
pub enum Taken {
    /// Messages.
    Batch(MessageBatch),
    /// Nothing yet.
    Nothing,
    /// The end.
    End,
}

/// What a reader has done so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ReaderStats {
    /// Messages handed over, not counting those that it redelivered from memory.
    pub delivered: u64,
    /// Messages that it redelivered from memory after a nack.
    pub redelivered: u64,
    /// Messages that the filter skipped.
    pub skipped: u64,
    /// Messages acked, dead letters included.
    pub acked: u64,
    /// Nacks outside a runner.
    pub nacked: u64,
    /// Messages set aside in a dead-letter stream.
    pub dead_letters: u64,
    /// Acks that came after the shard, the lease or the reader had gone. Their messages come again.
    pub stale_acks: u64,
    /// About how many messages are left before the end, where there is one.
    pub remaining: Option<u64>,
}

impl Reader {
    pub(crate) async fn open(stream: &Stream, options: ReaderOptions) -> Result<Self> {
        options.check(stream)?;
        Ok(Self(Arc::new(Handle(task::start(stream, options).await?))))
    }

    fn shared(&self) -> &Shared {
        &self.0.0
    }

    /// The stream that it reads.
    pub fn stream(&self) -> &Stream {
        &self.shared().stream
    }

    /// The settings that it was opened with.
    pub fn options(&self) -> &ReaderOptions {
        &self.shared().options
    }

    /// Whether acks are stored: in a group, or on a queue. Otherwise they only move the
    /// [checkpoint](Self::checkpoint).
    pub fn stores_acks(&self) -> bool {
        self.options().joined().is_some() || self.options().leases(self.stream())
    }

    /// The next message, or `None` at the end. An empty poll is never the end. A later nack can
    /// bring a message after it.
    pub async fn next(&self) -> Result<Option<Message>> {
        Ok(self.wait_for(1, false).await?.map(MessageBatch::into_first))
    }

    /// The messages at hand of one shard, about 1 MiB at most. It waits only for the first.
    pub async fn next_batch(&self) -> Result<Option<MessageBatch>> {
        self.wait_for(usize::MAX, false).await
    }

    /// The same, with at most this many messages.
    pub async fn next_batch_of(&self, most: usize) -> Result<Option<MessageBatch>> {
        self.wait_for(most, false).await
    }

    /// At most this many of the messages at hand. It never waits, and needs no runtime.
    #[inline]
    pub fn try_take(&self, most: usize) -> Result<Taken> {
        self.take(most, false)
    }

    /// Waits until [`try_take`](Self::try_take) may have something other than [`Taken::Nothing`].
    /// It takes nothing itself.
    pub async fn ready(&self) {
        let shared = self.shared();
        loop {
            let change = shared.readable.notified();
            let due = {
                let mut state = shared.state.lock();
                let fresh = state.ready.messages > 0 && shared.allowance(&state) > 0;
                if fresh || state.stopped || self.conclusion(&mut state).is_some() {
                    return;
                }
                self.demand(&mut state, 1);
                state.ready.next_due()
            };
            tokio::select! {
                () = change => {}
                () = wait::sleep_until(due) => return,
            }
        }
    }

    /// With `undecodable`, a message that the codec refused is handed over, alone.
    pub(crate) async fn wait_for(
        &self,
        most: usize,
        undecodable: bool,
    ) -> Result<Option<MessageBatch>> {
        self.wait_with(|| self.take(most, undecodable)).await
    }

    /// The next message for a runner, which records each attempt when it begins.
    pub(crate) async fn wait_for_work(&self) -> Result<Option<MessageBatch>> {
        self.wait_with(|| self.take_unrecorded(1, true)).await
    }

    #[inline]
    async fn wait_with(&self, take: impl Fn() -> Result<Taken>) -> Result<Option<MessageBatch>> {
        // A caller that always finds a message must still let the reader's task run.
        tokio::task::consume_budget().await;
        loop {
            match take()? {
                Taken::Batch(batch) => return Ok(Some(batch)),
                Taken::End => return Ok(None),
                Taken::Nothing => self.ready().await,
            }
        }
    }

    #[inline]
    fn take(&self, most: usize, undecodable: bool) -> Result<Taken> {
        match &self.shared().recorder {
            None => self.take_next(most, undecodable),
            Some(recorder) => self.take_recorded(recorder, most, undecodable),
        }
    }

    #[inline]
    fn take_next(&self, most: usize, undecodable: bool) -> Result<Taken> {
        let (shared, most) = (self.shared(), most.max(1));
        let mut state = shared.state.lock();
        if state.stopped {
            return Ok(Taken::End);
        }
        if let Some(batch) = state.ready.take_due(most) {
            // A runner that stopped at it has put it back.
            if let Some(error) = batch.handout.undecodable.clone().filter(|_| !undecodable) {
                let message = batch.into_first();
                state.ready.delay(message.clone(), shared.opened);
                return Err(message.blame(error));
            }
            return Ok(Taken::Batch(batch));
        }
        while state.ready.messages > 0 && shared.allowance(&state) > 0 {
            if !undecodable && let Some(error) = state.ready.undecodable() {
                return Err(error);
            }
            let (most, batches) = (most.min(shared.allowance(&state)), state.ready.batches());
            let taken = state.ready.take_fresh(most);
            let leases = shared.lease.get().is_some();
            if leases || state.ready.batches() < batches {
                shared.work.notify_waiters();
            }
            if let Some(batch) = taken {
                if leases {
                    state.pace.took(batch.len());
                }
                return Ok(Taken::Batch(batch));
            }
        }
        if let Some(conclusion) = self.conclusion(&mut state) {
            return conclusion.map(|()| Taken::End);
        }
        self.demand(&mut state, most);
        Ok(Taken::Nothing)
    }

    /// Tells a queue's task that a caller waits for this many messages.
    fn demand(&self, state: &mut State, count: usize) {
        if state.pace.demand < count {
            state.pace.demand = count;
            self.shared().work.notify_waiters();
        }
    }

    /// How reading has ended, given that no message is at hand.
    fn conclusion(&self, state: &mut State) -> Option<Result<()>> {
        let complete = self.shared().allowance(state) == 0;
        if !complete && !state.undecoded.is_empty() {
            return None;
        }
        if let Some(failure) = state.failure.as_ref().filter(|_| !complete) {
            return Some(Err(failure.clone()));
        }
        let idle =
            state.quiet_at.zip(self.shared().idle_from(state)).is_some_and(|(at, from)| at >= from);
        let drained = match state.fetched {
            Extent::All => true,
            // Members that ack only after the end would otherwise wait for each other for ever.
            Extent::OwnShards => state.ledger.has_unacked(),
            Extent::Some => false,
        };
        ((complete || drained || idle) && state.ready.next_due().is_none()).then_some(Ok(()))
    }

    /// Hands over nothing more, as if the end had come. Messages in hand can still be acked, and a
    /// runner or a pipe finishes those and returns.
    pub fn stop(&self) {
        self.shared().stop();
    }

    /// Waits until the reader is stopped or closing.
    pub async fn stopped(&self) {
        self.shared().stopped.cancelled().await;
    }

    /// Whether it is stopped or closing.
    pub fn is_stopped(&self) -> bool {
        self.shared().state.lock().stopped
    }

    /// Waits until the acks made so far are stored. On a log that is the acked prefix of each shard.
    /// It first waits for the writes that are to [ack](crate::Pending::then_ack) its messages.
    pub async fn flush(&self) -> Result<()> {
        self.shared().promises.kept().await;
        self.shared().flush().await?;
        self.shared().sync_history().await
    }

    /// Acks all that lies before these places, which the reader must have reached. They are
    /// committed within moments: [`flush`](Self::flush) to wait for that.
    pub fn commit(&self, marks: &[Mark]) -> Result<()> {
        let on = |error: Error| error.on(self.stream().name());
        if self.options().leases(self.stream()) || self.options().joined().is_none() {
            return Err(on(Error::usage("only a member of an ordinary group can commit offsets")));
        }
        let mut state = self.shared().state.lock();
        marks.iter().try_for_each(|mark| state.ledger.ack_before(*mark)).map_err(on)
    }

    /// Stores the acks made so far, gives back everything else, and lets go of the connection. It
    /// acks nothing itself, and waits as [`flush`](Self::flush) does. If it is cancelled, call it again.
    pub async fn close(&self) -> Result<()> {
        let shared = self.shared();
        shared.stop();
        shared.promises.kept().await;
        shared.begin_closing();
        wait::until(&shared.readable, || shared.state.lock().outcome.clone()).await
    }

    /// The cursor after the acked prefix of each shard: the one to store when messages are handled
    /// out of order. A queue, a shared group and a replay have none, nor has a reader that was reset
    /// until its step is acked.
    pub fn checkpoint(&self) -> Option<Cursor> {
        let shared = self.shared();
        let plan = shared.plan.get().filter(|_| shared.lease.get().is_none())?;
        if shared.replays || shared.owes_its_step() {
            return None;
        }
        let mut places = plan::places(&shared.state.lock().ledger.prefix());
        // Shards that other members of a group hold are left out, which makes the cursor partial.
        if self.options().joined().is_none() {
            plan.start.iter().for_each(|(shard, start)| _ = places.entry(*shard).or_insert(*start));
        }
        plan.cursor(plan::marks(&places))
    }

    /// The counts so far.
    pub fn stats(&self) -> ReaderStats {
        let shared @ Shared { state, counts, plan, lease, .. } = self.shared();
        let state = state.lock();
        let Ready { delivered, redelivered, skipped, .. } = state.ready;
        let remaining = plan.get().filter(|_| lease.get().is_none()).and_then(|plan| {
            let left = plan.end.as_ref()?.iter().map(|(shard, end)| {
                let at = state.ledger.fetched(*shard).or(plan.start.get(shard).copied());
                end.offset.saturating_sub(at.unwrap_or(*end).offset)
            });
            Some((left.sum::<u64>() + state.waiting() as u64).min(shared.allowance(&state) as u64))
        });
        ReaderStats {
            delivered,
            redelivered,
            skipped,
            acked: counts.acked.load(Relaxed),
            nacked: counts.nacked.load(Relaxed),
            dead_letters: counts.dead_letters.load(Relaxed),
            stale_acks: counts.stale_acks.load(Relaxed),
            remaining,
        }
    }

    /// How far it is behind, as the back end tells now. In a group that is the offsets after the
    /// acked prefix of its own shards, with no group those not yet handed over, and on a queue or in
    /// a shared group all that is unacked, if the back end counts that.
    pub async fn lag(&self) -> Result<Option<u64>> {
        self.stream().call(|| self.shared().lag()).await
    }

    /// The message that was handed over the longest ago, and can still be acked.
    pub fn oldest_unacked(&self) -> Option<Unacked> {
        self.shared().oldest_unacked()
    }

    /// The lane in which a runner must keep a message in order, if it must.
    pub(crate) fn lane(&self, message: &Message) -> Option<Lane> {
        let declared = self.shared().lease.get().map(|lease| lease.order);
        ready::lane(
            declared.filter(|order| *order != KeyOrder::None).unwrap_or(KeyOrder::Keyed),
            message,
        )
    }

    pub(crate) fn note_dead_letter(&self) {
        self.shared().counts.dead_letters.fetch_add(1, Relaxed);
    }
}

impl std::fmt::Debug for Reader {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Reader({})", self.stream().name())
    }
}
