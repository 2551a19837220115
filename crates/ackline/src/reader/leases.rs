//! The messages that a reader holds from a queue, and what it owes the queue for them.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use ackline_core::{Bytes, Delivery, Lease, Settle};
use tokio::time::Instant;

use super::chunk::{Chunk, Tenure};

/// How long an ack may wait for others to share its request.
const GATHER: Duration = Duration::from_millis(100);
/// How many released messages are remembered, for a queue that does not count deliveries.
const REMEMBERED: usize = 100_000;

/// What is to be done with a message.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Errand {
    pub how: Settle,
    /// Why it failed, which makes a release a nack.
    pub failure: Option<Arc<str>>,
}

impl From<Settle> for Errand {
    fn from(how: Settle) -> Self {
        Self { how, failure: None }
    }
}

/// Receipts, by what is to be done with them.
pub(super) type Owed = HashMap<Errand, Vec<Bytes>>;

struct Held {
    chunk: Arc<Chunk>,
    /// After this the lease cannot be extended.
    last_moment: Instant,
    ends: Instant,
}

#[derive(Default)]
pub(super) struct Leases {
    /// By when each is next looked at, and then by arrival.
    held: BTreeMap<(Instant, u64), Held>,
    arrivals: u64,
    unsettled: usize,
    owed: Owed,
    owed_since: Option<Instant>,
    /// The queue cannot delay a release, so a nack waits in `postponed`, by when it is due.
    postpones: bool,
    postponed: BTreeMap<(Instant, u64), (Errand, Bytes)>,
    /// Deliveries so far of the messages that this reader released, in a newer and an older half.
    counts: [HashMap<Bytes, u32>; 2],
}

impl Leases {
    /// Fills in the delivery counts that the queue does not give.
    pub fn count(&mut self, deliveries: &mut [Delivery]) {
        for delivery in deliveries.iter_mut().filter(|delivery| delivery.count.is_none()) {
            let known = |id: &Bytes| self.counts.iter_mut().find_map(|half| half.remove(id));
            delivery.count = delivery.id.as_ref().and_then(known).map(|count| count + 1);
        }
    }

    pub fn hold(&mut self, chunk: &Arc<Chunk>, lease: &Lease, max_hold: Duration) {
        self.unsettled += chunk.len;
        let Some(duration) = lease.duration else { return };
        self.postpones = lease.max_delay.is_zero();
        let (now, last_moment) = (Instant::now(), crate::wait::after(max_hold.min(lease.max_hold)));
        let held = Held { chunk: chunk.clone(), last_moment, ends: now + duration };
        self.look_again(now + duration / 2, held);
    }

    fn look_again(&mut self, at: Instant, held: Held) {
        self.arrivals += 1;
        self.held.insert((at, self.arrivals), held);
    }

    /// Acks rows, even late ones, which may still be taken. Tells how many were unsettled.
    pub fn ack(&mut self, chunk: &Chunk, rows: impl Iterator<Item = usize>) -> usize {
        let mut fresh = rows.filter(|&row| chunk.settled.set(row..row + 1) == 1).peekable();
        if fresh.peek().is_none() {
            return 0;
        }
        let owed = self.owed_for(Settle::Ack.into());
        let before = owed.len();
        owed.extend(fresh.map(|row| chunk.deliveries[row].receipt.clone()));
        let count = owed.len() - before;
        self.unsettled -= if chunk.claim.is(Tenure::Gone) { 0 } else { count };
        count
    }

    /// Releases a row with a delay. Tells whether it was still unsettled.
    pub fn release(&mut self, chunk: &Chunk, row: usize, delay: Duration) -> bool {
        if chunk.settled.set(row..row + 1) == 0 {
            return false;
        }
        let gone = chunk.claim.is(Tenure::Gone);
        self.unsettled -= usize::from(!gone);
        let Delivery { receipt, id, count, .. } = &chunk.deliveries[row];
        if let Some(id) = id {
            if self.counts[0].len() >= REMEMBERED / 2 {
                self.counts[1] = std::mem::take(&mut self.counts[0]);
            }
            self.counts[0].insert(Bytes::copy_from_slice(id), count.unwrap_or(1));
        }
        let errand = match chunk.failure(row) {
            // A late release could cut short another reader's lease.
            _ if gone => return true,
            failure @ Some(_) if self.postpones && !delay.is_zero() => {
                self.arrivals += 1;
                let nack = Errand { how: Settle::Release(Duration::ZERO), failure };
                let due = (crate::wait::after(delay), self.arrivals);
                self.postponed.insert(due, (nack, receipt.clone()));
                Settle::Extend(delay).into()
            }
            failure => Errand { how: Settle::Release(delay), failure },
        };
        self.owed_for(errand).push(receipt.clone());
        true
    }

    /// The receipts of an errand, to which at least one must be added.
    fn owed_for(&mut self, errand: Errand) -> &mut Vec<Bytes> {
        self.owed_since.get_or_insert_with(Instant::now);
        self.owed.entry(errand).or_default()
    }

    /// The leases that are half over, to extend. Also tells whether any that was wanted ran out.
    pub fn renew(&mut self, duration: Duration) -> (Owed, bool) {
        // A fast reader would otherwise keep settled chunks for half a lease.
        while let Some(held) = self.held.first_entry()
            && held.get().chunk.unsettled().next().is_none()
        {
            held.remove();
        }
        let (now, mut extend, mut lost) = (Instant::now(), Owed::new(), false);
        if self.held.first_key_value().is_none_or(|((due, _), _)| *due > now) {
            return (extend, lost);
        }
        // Leases that fall due soon go along, so that they share requests.
        let later = self.held.split_off(&(now + duration / 8, u64::MAX));
        for mut held in std::mem::replace(&mut self.held, later).into_values() {
            let rows: Vec<usize> = held.chunk.unsettled().collect();
            // With no handle left nobody can ack them, so their lease is left to run out.
            let wanted = Arc::strong_count(&held.chunk) > 1;
            let by = duration.min(held.last_moment.saturating_duration_since(now));
            if rows.is_empty() {
                continue;
            } else if now >= held.ends {
                held.chunk.claim.becomes(Tenure::Gone);
                self.unsettled -= rows.len();
                lost |= wanted;
            } else if wanted && held.last_moment > held.ends {
                let receipts = rows.iter().map(|&row| held.chunk.deliveries[row].receipt.clone());
                extend.entry(Settle::Extend(by).into()).or_default().extend(receipts);
                held.ends = now + by;
                self.look_again(now + by / 2, held);
            } else {
                self.look_again(held.ends, held);
            }
        }
        (extend, lost)
    }

    /// Releases all that is unsettled.
    pub fn release_all(&mut self) {
        for held in std::mem::take(&mut self.held).into_values() {
            for row in held.chunk.unsettled() {
                self.release(&held.chunk, row, Duration::ZERO);
            }
        }
        for (nack, receipt) in std::mem::take(&mut self.postponed).into_values() {
            self.owed_for(nack).push(receipt);
        }
    }

    /// The acks and releases to send now: those that fill requests, or all if `hurry` is set, if
    /// they have waited long enough, or if no more can join them.
    pub fn take_owed(&mut self, per_request: usize, hurry: bool) -> Owed {
        while let Some(due) = self.postponed.first_entry()
            && due.key().0 <= Instant::now()
        {
            let (nack, receipt) = due.remove();
            self.owed_for(nack).push(receipt);
        }
        let mut full = Owed::new();
        let Some(since) = self.owed_since else { return full };
        if hurry || self.unsettled == 0 || since.elapsed() >= GATHER {
            self.owed_since = None;
            return std::mem::take(&mut self.owed);
        }
        for (how, receipts) in self.owed.iter_mut().filter(|owed| owed.1.len() >= per_request) {
            let rest = receipts.split_off(receipts.len() / per_request * per_request);
            full.insert(how.clone(), std::mem::replace(receipts, rest));
        }
        self.owed.retain(|_, receipts| !receipts.is_empty());
        // What is left over from a full request is the newest of its kind.
        if self.owed.keys().all(|how| full.contains_key(how)) {
            self.owed_since = (!self.owed.is_empty()).then(Instant::now);
        }
        full
    }

    /// When there is next something to do.
    pub fn next_due(&self) -> Option<Instant> {
        let renewal = self.held.first_key_value().map(|((due, _), _)| *due);
        let nack = self.postponed.first_key_value().map(|((due, _), _)| *due);
        [renewal, nack, self.owed_since.map(|since| since + GATHER)].into_iter().flatten().min()
    }
}
