//! How many of a queue's messages to hold ready.
//!
//! A prefetched message is one that no other reader can have, so a reader fetches ahead only about
//! as many as it took in the last second. A fast reader doubles that with each round trip.

use std::time::Duration;

use tokio::time::Instant;

const WINDOW: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Pace {
    /// The messages taken in the current window and in the one before.
    taken: [usize; 2],
    window_start: Option<Instant>,
    /// How many messages a caller asked for and did not get.
    pub demand: usize,
}

impl Pace {
    fn roll(&mut self) {
        let now = Instant::now();
        let age = now - *self.window_start.get_or_insert(now);
        if age >= WINDOW {
            self.taken = [0, if age < 2 * WINDOW { self.taken[0] } else { 0 }];
            self.window_start = Some(now);
        }
    }

    pub fn took(&mut self, count: usize) {
        self.roll();
        self.taken[0] += count;
        self.demand = 0;
    }

    /// How many to have ready or on order. One message a second or fewer means no prefetch.
    pub fn target(&mut self, max_receive: usize) -> usize {
        self.roll();
        (self.taken[0] + self.taken[1]).saturating_sub(1).max(self.demand.min(max_receive))
    }
}
