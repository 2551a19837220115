//! The state that a reader's task, its callers and its messages share.

use std::{
    collections::VecDeque,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use ackline_core::{Error, Lease, Link, Result};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{
    Message, ReaderOptions,
    chunk::Chunk,
    decode::Arrival,
    leases::Leases,
    ledger::Ledger,
    pace::Pace,
    plan::Plan,
    ready::{self, Ready},
};
use crate::{Stream, history::Recorder, retry::no_answer, wait, writer::Promises};

pub(super) struct Shared {
    pub stream: Stream,
    pub topics: Vec<String>,
    pub opened: Instant,
    pub options: ReaderOptions,
    /// Unset while a follower waits for its stream to be made.
    pub plan: OnceLock<Plan>,
    /// Set if messages are acked one by one.
    pub lease: OnceLock<Lease>,
    pub state: Mutex<State>,
    pub counts: Counts,
    pub promises: Promises,
    pub recorder: Option<Recorder>,
    /// All its messages come from a history.
    pub replays: bool,
    /// The messages of the step to which it was reset.
    pub step: OnceLock<Vec<Arc<Chunk>>>,
    /// Wakes callers.
    pub readable: Notify,
    /// Wakes the task.
    pub work: Notify,
    pub stopped: CancellationToken,
    closed: AtomicBool,
}

#[derive(Default)]
pub(super) struct Counts {
    pub acked: AtomicU64,
    pub nacked: AtomicU64,
    pub stale_acks: AtomicU64,
    pub dead_letters: AtomicU64,
    /// Further attempts of a runner, and messages that a queue had delivered before.
    pub repeats: AtomicU64,
    pub retries: Arc<AtomicU64>,
    /// How often shards have been taken from the reader.
    pub losses: AtomicU64,
}

/// How much of what lies before the end has been fetched.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Extent {
    Some,
    /// All of this member's shards, while other members are still at work on theirs.
    OwnShards,
    All,
}

pub(super) struct State {
    pub ledger: Ledger,
    pub leases: Leases,
    pub pace: Pace,
    pub undecoded: VecDeque<Arrival>,
    pub ready: Ready,
    pub fetched: Extent,
    /// When something last arrived, or is next due to.
    pub active_at: Instant,
    /// When the back end last showed that it had nothing.
    pub quiet_at: Option<Instant>,
    /// Why the reader cannot go on. Callers get it after the messages that came before it.
    pub failure: Option<Error>,
    /// The last failure to store acks, until some are stored again.
    ack_failure: Option<Error>,
    /// Settle calls that wait for their turn.
    pub unsent_settles: usize,
    pub flushes_asked: u64,
    pub flushes_done: u64,
    pub stopped: bool,
    pub closing: bool,
    /// How the task ended.
    pub outcome: Option<Result<()>>,
}

impl State {
    /// The messages that are fetched and not yet handed over.
    pub fn waiting(&self) -> usize {
        self.ready.messages + self.undecoded.iter().map(|arrival| arrival.chunk.len).sum::<usize>()
    }
}

/// Where a queue cannot delay a release, the engine holds the message for as long.
fn longest_delay(lease: &Lease) -> Duration {
    if lease.max_delay.is_zero() { lease.max_hold } else { lease.max_delay }
}

impl Shared {
    pub fn new(stream: &Stream, options: ReaderOptions) -> Self {
        let mut ledger = Ledger::default();
        ledger.forgetful = options.joined().is_none();
        let state = State {
            ledger,
            leases: Leases::default(),
            pace: Pace::default(),
            undecoded: VecDeque::new(),
            ready: Ready::default(),
            fetched: Extent::Some,
            active_at: Instant::now(),
            quiet_at: None,
            failure: None,
            ack_failure: None,
            unsent_settles: 0,
            flushes_asked: 0,
            flushes_done: 0,
            stopped: false,
            closing: false,
            outcome: None,
        };
        Self {
            stream: stream.clone(),
            topics: stream.topics(),
            opened: Instant::now(),
            options,
            plan: OnceLock::new(),
            lease: OnceLock::new(),
            state: Mutex::new(state),
            counts: Counts::default(),
            promises: Promises::default(),
            recorder: None,
            replays: false,
            step: OnceLock::new(),
            readable: Notify::new(),
            work: Notify::new(),
            stopped: CancellationToken::new(),
            closed: AtomicBool::new(false),
        }
    }

    /// # Panics
    /// Before the source is open, when there is no message and no fetch that could ask.
    pub fn plan(&self) -> &Plan {
        self.plan.get().expect("the source is open")
    }

    pub fn changed(&self) {
        self.readable.notify_waiters();
        self.work.notify_waiters();
    }

    pub fn fail(&self, error: Error) {
        self.state.lock().failure.get_or_insert(error.on(self.stream.name()));
        self.changed();
    }

    /// How many more first deliveries the limit allows.
    #[inline]
    pub fn allowance(&self, state: &State) -> usize {
        let left = |limit: u64| limit.saturating_sub(state.ready.delivered) as usize;
        self.options.limit.map_or(usize::MAX, left)
    }

    /// How many more messages are worth fetching.
    pub fn wanted(&self, state: &State) -> usize {
        match state.stopped || state.fetched == Extent::All {
            true => 0,
            false => self.allowance(state).saturating_sub(state.waiting()),
        }
    }

    /// Whether there is room for another batch. Beyond `batches` large ones, fetching ahead gains
    /// nothing and only pushes them out of the cache.
    pub fn has_room(&self, state: &State, batches: usize) -> bool {
        let undecoded = state.undecoded.iter().map(|arrival| arrival.stored.memory());
        let bytes = state.ready.bytes + undecoded.sum::<usize>();
        let count = state.ready.batches() + state.undecoded.len();
        bytes < self.options.prefetch
            && (count < batches || (bytes < 2 << 20 && count < 64 * batches))
            && state.unsent_settles < 256
    }

    /// The moment from which silence counts as idleness, if the reader ends on that.
    pub fn idle_from(&self, state: &State) -> Option<Instant> {
        state.active_at.checked_add(self.options.idle?)
    }

    pub fn consumed_before(&self, chunk: &Chunk, row: usize) -> bool {
        let consumed = self.plan().consumed.get(&chunk.shard);
        consumed.zip(chunk.mark(row)).is_some_and(|(at, mark)| mark.position.offset <= at.offset)
    }

    /// Acks rows of a queue, or releases them with a delay. Tells how many were unsettled.
    pub fn settle(
        &self,
        chunk: &Chunk,
        rows: impl Iterator<Item = usize>,
        release: Option<Duration>,
    ) -> usize {
        let release = release.zip(self.lease.get()).map(|(delay, lease)| {
            // Releases share a request only if their delays are equal, and queues count in seconds.
            Duration::from_secs(delay.as_secs_f64().round() as u64).min(longest_delay(lease))
        });
        let mut state = self.state.lock();
        let fresh = match release {
            None => state.leases.ack(chunk, rows),
            Some(delay) => rows.filter(|row| state.leases.release(chunk, *row, delay)).count(),
        };
        // An ack may let a queue that keeps order deliver more, so the silence so far proves nothing.
        state.active_at = state.active_at.max(Instant::now());
        drop(state);
        self.work.notify_waiters();
        fresh
    }

    /// Brings a nacked message back: through the queue if another reader could take it there, and
    /// else from memory.
    pub fn redeliver(&self, message: &Message, delay: Duration) {
        self.counts.nacked.fetch_add(1, Relaxed);
        if self.replays {
            return;
        }
        let has_receipt = !message.handout.chunk.deliveries.is_empty();
        let leased = (self.lease.get()).filter(|lease| {
            has_receipt && lease.duration.is_some() && ready::lane(lease.order, message).is_none()
        });
        if let Some(lease) = leased {
            self.settle(&message.handout.chunk, std::iter::once(message.chunk_row()), Some(delay));
            let mut state = self.state.lock();
            state.active_at = state.active_at.max(wait::after(delay.min(longest_delay(lease))));
        } else {
            let retries = message.retries + 1;
            message.handout.chunk.note_retry(message.chunk_row(), retries);
            self.delay(Message { retries, ..message.clone() }, wait::after(delay));
        }
    }

    /// Hands a message over again from memory.
    pub fn delay(&self, message: Message, due: Instant) {
        let mut state = self.state.lock();
        if message.is_held() {
            state.ready.delay(message, due);
            self.readable.notify_waiters();
        }
    }

    pub fn acked(&self) -> u64 {
        self.counts.acked.load(Relaxed)
    }

    pub fn note_stale_acks(&self, count: u64) {
        // Under the lock, the sum of the two counts is never seen to fall.
        let _state = self.state.lock();
        let less = |acked: u64| Some(acked.saturating_sub(count));
        let _ = self.counts.acked.fetch_update(Relaxed, Relaxed, less);
        self.counts.stale_acks.fetch_add(count, Relaxed);
    }

    /// Keeps the result of a try at storing acks, for a flush that runs out of time.
    pub fn note_ack_result(&self, result: Result<()>) -> Result<()> {
        self.state.lock().ack_failure = result.clone().err();
        result
    }

    fn ack_failure(&self) -> Error {
        self.state.lock().ack_failure.clone().unwrap_or_else(no_answer)
    }

    fn unstored(&self, cause: Error) -> Error {
        cause
            .context("acks may not be stored, so their messages may come again")
            .on(self.stream.name())
    }

    fn ask_for_flush(&self, state: &mut State) -> u64 {
        state.flushes_asked += 1;
        self.work.notify_waiters();
        state.flushes_asked
    }

    pub fn flushed(&self, asked: u64) {
        if std::mem::replace(&mut self.state.lock().flushes_done, asked) != asked {
            self.readable.notify_waiters();
        }
    }

    /// Waits until the acks made so far are stored.
    pub async fn flush(&self) -> Result<()> {
        if self.plan.get().is_none() || self.replays {
            return Ok(());
        }
        let asked = self.ask_for_flush(&mut self.state.lock());
        let done = wait::until(&self.readable, || {
            let state = self.state.lock();
            if state.flushes_done >= asked { Some(Ok(())) } else { state.outcome.clone() }
        });
        let done = tokio::time::timeout_at(wait::after(self.options.ack_timeout), done).await;
        done.unwrap_or_else(|_| Err(self.unstored(self.ack_failure())))
    }

    pub fn stop(&self) {
        self.state.lock().stopped = true;
        self.stopped.cancel();
        self.changed();
    }

    pub fn begin_closing(&self) {
        let mut state = self.state.lock();
        state.closing = true;
        self.ask_for_flush(&mut state);
        drop(state);
        self.stop();
    }

    pub async fn closing(&self) {
        self.stopped.cancelled().await;
        wait::until(&self.work, || self.state.lock().closing.then_some(())).await;
    }

    /// Resolves once a close has waited as long as it may.
    pub async fn give_up(&self) -> Error {
        self.closing().await;
        wait::sleep_until(Some(wait::after(self.options.ack_timeout))).await;
        self.ack_failure()
    }

    /// Closes the source. The acks are stored or given up by now, so a failure loses nothing.
    pub async fn let_go(&self, source: &(impl Link + ?Sized)) {
        let closed = tokio::time::timeout(Duration::from_secs(5), source.close()).await;
        if let Err(error) = closed.unwrap_or_else(|_| Err(no_answer())) {
            tracing::debug!("{}", error.context("closing").on(self.stream.name()));
        }
    }

    pub fn is_closed(&self) -> bool {
        self.closed.load(Relaxed)
    }

    /// Records how the task ended, and drops the messages, which hold this state alive.
    pub fn finish(&self, outcome: Result<()>) {
        let outcome = outcome.map_err(|error| self.unstored(error));
        let mut state = self.state.lock();
        if let Err(error) = &outcome {
            state.failure = Some(error.clone());
        }
        state.ready.clear();
        state.undecoded.clear();
        state.outcome = Some(outcome);
        self.closed.store(true, Relaxed);
        drop(state);
        self.changed();
    }
}
