//! Telling a new delivery from a further copy of one that was handed over.
//!
//! Fila cannot extend a lease. When one runs out it sends the message again, under a new lease that
//! an ack of the same id settles. So swallowing the copy is this queue's way of extending.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use ackline_core::Bytes;
use tokio::time::Instant;

/// How long a message counts as in hand unless the engine extends that. It is not the visibility
/// timeout, which no call reveals.
pub const HOLD: Duration = Duration::from_secs(4);

/// The engine's clock starts a little after ours, and its word must end first.
const MARGIN: Duration = Duration::from_secs(1);

/// At least this many of the latest acks are remembered, and at most twice as many.
const REMEMBERED: usize = 50_000;

pub enum Copy {
    First,
    InHand,
    /// Its ack came too late, or this copy was on its way already.
    Acked,
}

struct Held {
    until: Instant,
    /// The number of the subscription that brought it.
    subscription: u64,
}

#[derive(Default)]
pub struct Copies {
    in_hand: HashMap<Bytes, Held>,
    /// The size at which `in_hand` is next cleared of what the engine let go.
    sweep_at: usize,
    /// In a newer and an older half.
    acked: [HashSet<Bytes>; 2],
}

impl Copies {
    /// A first copy is in hand from then on.
    pub fn arrive(&mut self, id: &Bytes, subscription: u64, now: Instant) -> Copy {
        if self.acked.iter().any(|half| half.contains(id)) {
            return Copy::Acked;
        }
        if self.in_hand.get(id).is_some_and(|held| held.until > now) {
            return Copy::InHand;
        }
        if self.in_hand.len() >= self.sweep_at {
            self.in_hand.retain(|_, held| held.until > now);
            self.sweep_at = 2 * self.in_hand.len() + 1024;
        }
        self.in_hand.insert(id.clone(), Held { until: now + HOLD + MARGIN, subscription });
        Copy::First
    }

    pub fn extend(&mut self, ids: &[Bytes], by: Duration) {
        let until = Instant::now() + by + MARGIN;
        for id in ids {
            if let Some(held) = self.in_hand.get_mut(id) {
                held.until = until;
            }
        }
    }

    /// Gives the subscription that brought each.
    pub fn release(&mut self, ids: &[Bytes]) -> Vec<Option<u64>> {
        ids.iter().map(|id| self.in_hand.remove(id).map(|held| held.subscription)).collect()
    }

    /// Gives the subscription that brought it, unless this ack is a repeat.
    pub fn ack(&mut self, id: &Bytes) -> Option<u64> {
        if self.acked[0].len() >= REMEMBERED {
            self.acked.swap(0, 1);
            self.acked[0].clear();
        }
        self.acked[0].insert(id.clone());
        self.in_hand.remove(id).map(|held| held.subscription)
    }
}
