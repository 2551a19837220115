//! Which message has gone unacked the longest, at the cost of a clock read for each chunk and tick.

use std::{
    convert::Infallible,
    sync::{Arc, Weak, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::time::{Instant, sleep};

use super::{
    Shared,
    chunk::{Chunk, Tenure},
};
use crate::Unacked;

/// An age is too high by this much at most.
const TICK: Duration = Duration::from_millis(500);
/// How long a message may go unacked before the reader names it.
const PATIENCE: Duration = Duration::from_secs(60);

/// The rows of a chunk, from `from` on, were handed over no earlier than `at`.
struct Handed {
    /// Weak, since the ledger and the leases count handles.
    chunk: Weak<Chunk>,
    from: usize,
    at: Instant,
}

#[derive(Default)]
pub(super) struct InHand {
    /// In the order of delivery, in which the entries of one chunk are neighbours.
    handed: Vec<Handed>,
    /// The last entry is of this tick.
    current: bool,
}

impl InHand {
    /// Call it before `chunk.passed` moves past the rows.
    #[inline]
    pub fn note(&mut self, chunk: &Arc<Chunk>) {
        let same = |last: &Handed| last.chunk.as_ptr() == Arc::as_ptr(chunk);
        if !(self.current && self.handed.last().is_some_and(same)) {
            let (from, at) = (chunk.passed.load(Relaxed), Instant::now());
            self.handed.push(Handed { chunk: Arc::downgrade(chunk), from, at });
            self.current = true;
        }
    }

    /// Forgets what is settled, and gives the oldest row that is not.
    fn oldest(&mut self) -> Option<(Arc<Chunk>, usize, Instant)> {
        let mut oldest = None;
        let mut entries = std::mem::take(&mut self.handed).into_iter().peekable();
        while let Some(mut entry) = entries.next() {
            let Some(chunk) = entry.chunk.upgrade().filter(|chunk| !chunk.claim.is(Tenure::Gone))
            else {
                continue;
            };
            let next = entries.peek().filter(|next| next.chunk.ptr_eq(&entry.chunk));
            let end = next.map_or(chunk.passed.load(Relaxed), |next| next.from);
            if let Some(row) = (entry.from..end).find(|row| !chunk.settled.get(*row)) {
                oldest.get_or_insert((chunk, row, entry.at));
                entry.from = row;
                self.handed.push(entry);
            }
        }
        self.current = false;
        oldest
    }
}

impl Shared {
    pub fn oldest_unacked(&self) -> Option<Unacked> {
        let mut state = self.state.lock();
        let (chunk, row, at) = state.ready.in_hand.oldest()?;
        let offset = chunk.mark(row).map(|mark| mark.position.offset - 1);
        let shard = offset.map(|_| chunk.shard.number);
        Some(Unacked { place: chunk.place(row, &self.topics), shard, offset, age: at.elapsed() })
    }
}

/// Names a message that stays unacked, less and less often.
pub(super) async fn watch(reader: &Shared) -> Infallible {
    let stores_acks = reader.options.joined().is_some() || reader.lease.get().is_some();
    let mut patience = PATIENCE;
    loop {
        sleep(TICK).await;
        match reader.oldest_unacked().filter(|oldest| stores_acks && oldest.age >= PATIENCE) {
            Some(Unacked { place, age, .. }) if age >= patience => {
                let (name, seconds) = (reader.stream.name(), age.as_secs());
                let effect =
                    reader.lease.get().map_or(", and holds back the group's commit", |_| "");
                tracing::warn!(
                    "{name}: {place} has been in hand for {seconds} s with no ack{effect}"
                );
                patience = age * 2;
            }
            Some(_) => {}
            None => patience = PATIENCE,
        }
    }
}
