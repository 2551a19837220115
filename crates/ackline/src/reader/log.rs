//! The task that reads a log: it fetches, follows the group's assignment, and commits.

use std::{
    convert::Infallible,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use ackline_core::{
    Assignment, Budget, Error, ErrorKind, Fetched, Locate, LogEvent, LogSource, Mark, Positions,
    Result, Shard,
};
use tokio::time::{Instant, sleep, timeout};
use tracing::Instrument;

use super::{
    Shared,
    decode::{self, Arrival},
    in_hand,
    ledger::Obstacle,
    message::Snapshot,
    plan::{self, Places},
    shared::Extent,
};
use crate::{
    ReaderOptions,
    retry::{Attempts, Connection},
    wait,
};

/// The longest gap between fetches, which keeps a slow reader in its group.
const POLL: Duration = Duration::from_millis(100);
/// Shorter costs commits. Longer costs duplicates after a crash.
const COMMIT_EVERY: Duration = Duration::from_millis(200);
/// How often a member that stands by looks at how far its group has come.
const LOOK_EVERY: Duration = Duration::from_millis(500);
/// How long a reader may wait at its limit of unacked messages before it says so.
const PATIENCE: Duration = Duration::from_secs(10);
const BATCH: Budget = Budget { messages: 100_000, bytes: 1 << 20, wait: POLL };

type Link = Connection<dyn LogSource>;

/// How long the commit of a shard that is leaving may take. If it fails, that costs only duplicates,
/// and the group must not wait for ever.
pub(super) fn last_commit(options: &ReaderOptions) -> Duration {
    options.revoke_timeout.max(PATIENCE)
}

/// Reads until the reader closes. The result is that of the last commit.
pub(super) async fn run(reader: &Arc<Shared>, source: Box<dyn LogSource>) -> Result<()> {
    let source = &Connection::new(source, reader.counts.retries.clone());
    let fetcher = Fetcher {
        reader,
        source,
        assigned: false,
        commits: Places::new(),
        looked: None,
        stall: None,
    };
    let result = tokio::select! {
        result = commit(reader, source) => result,
        error = reader.give_up() => Err(error),
        never = fetcher.run() => match never {},
        never = decode::run(reader) => match never {},
        never = in_hand::watch(reader) => match never {},
    };
    reader.let_go(&**source).await;
    result
}

async fn commit(reader: &Shared, source: &Link) -> Result<()> {
    loop {
        let asked = wait::until(&reader.work, || {
            let state = reader.state.lock();
            (state.flushes_asked > state.flushes_done).then_some(())
        });
        let _ = timeout(COMMIT_EVERY, asked).await;
        let (asked, closing) = {
            let state = reader.state.lock();
            (state.flushes_asked, state.closing)
        };
        // The marks are taken anew for each attempt, since shards may have gone meanwhile.
        let attempt = || async {
            let marks = reader.state.lock().ledger.uncommitted();
            if reader.options.joined().is_some() && !marks.is_empty() && !reader.owes_its_step() {
                reader.sync_history().await?;
                let span = tracing::debug_span!("commit", shards = marks.len());
                reader.note_ack_result(source.commit(&marks).instrument(span).await)?;
                reader.state.lock().ledger.committed(&marks);
            }
            Ok(())
        };
        Attempts::on(reader.stream.name(), reader.stream.retry, source).run(attempt).await?;
        reader.flushed(asked);
        if closing {
            return Ok(());
        }
    }
}

struct Fetcher<'a> {
    reader: &'a Arc<Shared>,
    source: &'a Link,
    /// The source has said which shards are ours, if only that none is.
    assigned: bool,
    /// The group's commits, and when they were looked up.
    commits: Places,
    looked: Option<Instant>,
    /// Since when it has had nothing to hand over because of unacked messages, and whether it has
    /// said so.
    stall: Option<(Instant, bool)>,
}

impl Fetcher<'_> {
    async fn run(mut self) -> Infallible {
        loop {
            if let Err(error) = self.step().await {
                self.reader.fail(error);
                // Acks for what was handed over can still be committed.
                return std::future::pending().await;
            }
            tokio::task::consume_budget().await;
        }
    }

    async fn step(&mut self) -> Result<()> {
        let reader = self.reader;
        let room = wait::until(&reader.work, || self.has_room().then_some(()));
        let budget = if timeout(POLL, room).await.is_ok() {
            self.stall = None;
            Budget { bytes: BATCH.bytes.min(reader.options.prefetch), ..BATCH }
        } else {
            self.watch_for_a_stall()?;
            Budget { messages: 0, bytes: 0, wait: Duration::ZERO }
        };
        let attempts = Attempts::on(reader.stream.name(), reader.stream.retry, self.source);
        let fetch = attempts.run(|| self.source.fetch(budget));
        match fetch.instrument(tracing::trace_span!("fetch")).await? {
            LogEvent::Assigned(shards) => self.assign(shards),
            LogEvent::Messages(fetched) => self.accept(fetched),
            LogEvent::Reached(mark) => self.reach(mark),
            LogEvent::Revoking(shards) => self.hand_back(&shards).await,
            LogEvent::Lost(shards) => {
                let (name, count) = (reader.stream.name(), shards.len());
                tracing::warn!(
                    "{name}: the group took {count} shards; unacked work will come again"
                );
                self.forget(&shards);
            }
            LogEvent::Idle if budget.messages > 0 => self.note_silence().await?,
            LogEvent::Idle => {}
        }
        self.judge_the_end().await
    }

    fn has_room(&self) -> bool {
        let mut state = self.reader.state.lock();
        self.reader.wanted(&state) > 0
            && self.reader.has_room(&state, 4)
            && (self.reader.options.joined().is_none()
                || state.ledger.obstacle(self.reader.options.max_unacked).is_none())
    }

    fn watch_for_a_stall(&mut self) -> Result<()> {
        let (reader, limit) = (self.reader, self.reader.options.max_unacked);
        let mut state = reader.state.lock();
        let starved =
            reader.options.joined().is_some() && reader.wanted(&state) > 0 && state.waiting() == 0;
        let obstacle = state.ledger.obstacle(limit).filter(|_| starved);
        drop(state);
        let Some(Obstacle { shard, offset, dropped }) = obstacle else {
            self.stall = None;
            return Ok(());
        };
        let (since, warned) = self.stall.get_or_insert_with(|| (Instant::now(), false));
        let overdue = since.elapsed() >= PATIENCE;
        let text = format!(
            "the reader is {limit} messages (max_unacked) past offset {offset} of shard {}, which has \
             not been acked",
            shard.number
        );
        if dropped || (overdue && reader.acked() == 0) {
            return Err(Error::new(ErrorKind::Stalled, text)
                .remedy("Ack each message once it is dealt with, or read without a group"));
        }
        if overdue && !std::mem::replace(warned, true) {
            tracing::warn!("{}: {text}; it waits for that ack", reader.stream.name());
        }
        Ok(())
    }

    fn assign(&mut self, shards: Vec<Assignment>) {
        if !self.assigned && shards.is_empty() {
            let name = self.reader.stream.name();
            tracing::warn!("{name}: other members of the group hold every shard; standing by");
        }
        let mut state = self.reader.state.lock();
        for assignment in shards {
            state.ledger.assign(assignment);
        }
        state.ready.drop_unheld();
        state.active_at = Instant::now();
        self.assigned = true;
    }

    fn accept(&self, Fetched { shard, mut batch, mut positions }: Fetched) {
        let end = self.reader.plan().end_of(shard);
        let count = end.map_or(batch.len(), |end| positions.count_below(end.offset));
        let passes_end = count < batch.len();
        if passes_end {
            let mut kept = Positions::default();
            for after in (0..count).map(|row| positions.after(row)) {
                kept.push(after.offset - 1, 1, after.check);
            }
            (batch, positions) = (batch.slice(0..count), kept);
        }
        let mut state = self.reader.state.lock();
        let losses = self.reader.counts.losses.load(Relaxed);
        let marks = state.ledger.shards().collect();
        let before = Some(Arc::new(Snapshot { marks, losses, recorded: None }));
        let chunk = state.ledger.push(shard, positions);
        state.active_at = Instant::now();
        drop(state);
        if let Some(chunk) = chunk {
            decode::accept(self.reader, Arrival { chunk, stored: batch, before });
        }
        if let (Some(position), true) = (end, passes_end) {
            self.reach(Mark { shard, position });
        }
    }

    /// Messages past the end are dropped unread, so the commit must never pass it.
    fn reach(&self, mark: Mark) {
        self.reader.state.lock().ledger.reach(self.reader.plan().clamp(mark));
    }

    /// Lets the work in hand finish and commits it, so that the next owner does not repeat it.
    async fn hand_back(&self, shards: &[Shard]) {
        let reader = self.reader;
        {
            let mut state = reader.state.lock();
            reader.counts.losses.fetch_add(1, Relaxed);
            shards.iter().for_each(|shard| state.ledger.begin_leaving(*shard));
            state.ready.drop_unheld();
        }
        let in_hand = || {
            let mut state = reader.state.lock();
            !state.closing && shards.iter().any(|shard| state.ledger.awaits_acks(*shard))
        };
        let deadline = wait::after(reader.options.revoke_timeout);
        while in_hand() && Instant::now() < deadline {
            sleep(Duration::from_millis(5)).await;
        }
        let _ = timeout(last_commit(&reader.options), reader.flush()).await;
        self.forget(shards);
    }

    fn forget(&self, shards: &[Shard]) {
        let mut state = self.reader.state.lock();
        self.reader.counts.losses.fetch_add(1, Relaxed);
        shards.iter().for_each(|shard| state.ledger.remove(*shard));
        state.ready.drop_unheld();
    }

    /// A dead connection is silent too, so idleness needs the heads as proof.
    async fn note_silence(&self) -> Result<()> {
        let (reader, now) = (self.reader, Instant::now());
        if !self.assigned || reader.idle_from(&reader.state.lock()).is_none_or(|at| now < at) {
            return Ok(());
        }
        let heads = self.locate(Locate::Head).await?;
        let mut state = reader.state.lock();
        let caught_up = |head: Mark| {
            state.ledger.fetched(head.shard).is_none_or(|at| at.offset >= head.position.offset)
        };
        if heads.into_iter().map(|head| reader.plan().clamp(head)).all(caught_up) {
            state.quiet_at = Some(now);
            reader.readable.notify_waiters();
        }
        Ok(())
    }

    /// A shard that is not ours has reached the end once the group's commit has. Until then it may
    /// still come to us.
    async fn judge_the_end(&mut self) -> Result<()> {
        let (reader, plan) = (self.reader, self.reader.plan());
        if self.source.has_ended() {
            if std::mem::replace(&mut reader.state.lock().fetched, Extent::All) != Extent::All {
                reader.readable.notify_waiters();
            }
            return Ok(());
        }
        let (Some(end), true) = (&plan.end, self.assigned) else { return Ok(()) };
        let reached = |places: &Places| {
            places
                .iter()
                .all(|(shard, at)| end.get(shard).is_none_or(|end| at.offset >= end.offset))
        };
        let own: Places =
            reader.state.lock().ledger.shards().map(|at| (at.shard, at.position)).collect();
        let mut others = Places::new();
        if reached(&own) {
            others.extend(plan.start.iter().chain(&self.commits));
            others.retain(|shard, _| !own.contains_key(shard));
        }
        if let Some(group) = reader.options.joined().filter(|_| !reached(&others))
            && self.looked.is_none_or(|at| at.elapsed() >= LOOK_EVERY)
        {
            self.commits = plan::places(&self.locate(Locate::Committed(group.clone())).await?);
            self.looked = Some(Instant::now());
        }
        let extent = match (reached(&own), reached(&others)) {
            (true, true) => Extent::All,
            (true, false) if !own.is_empty() => Extent::OwnShards,
            _ => Extent::Some,
        };
        if std::mem::replace(&mut reader.state.lock().fetched, extent) != extent {
            reader.readable.notify_waiters();
        }
        Ok(())
    }

    async fn locate(&self, at: Locate) -> Result<Vec<Mark>> {
        let stream = &self.reader.stream;
        Attempts::new(stream.name(), stream.retry).run(|| stream.driver.locate(&at)).await
    }
}
