//! The slots of a sample rate, and which of them a window has.

use std::{collections::HashSet, ops::Range};

use ackline::Time;

use crate::{Segments, nanos, time_at};

/// A grid of `count` slots in each `period` of nanoseconds, one of which starts at `origin`.
#[derive(Clone, Copy)]
pub(crate) struct Slots {
    count: i128,
    period: i128,
    origin: i128,
    /// How early a time may be for its slot. Floats and Kafka's milliseconds both round.
    slack: i128,
}

impl Slots {
    pub fn new(rate: f64, origin: i128) -> Self {
        let (count, period) = match rate {
            1.0.. => ((rate * 1e6).round() as i128, 1_000_000_000_000_000),
            _ => (1, (1e6 / rate).round() as i128 * 1000),
        };
        Self { count, period, origin, slack: (period / count / 4).min(1_000_000) }
    }

    pub fn of(&self, time: Time) -> i128 {
        ((nanos(time) - self.origin + self.slack) * self.count).div_euclid(self.period)
    }

    /// Where the last slot that starts before `time` ends, or `time` if that is later.
    pub fn end_of_last_before(&self, time: Time) -> Time {
        self.start(self.starting_in(&(time..time)).start).max(time)
    }

    pub fn start(&self, slot: i128) -> Time {
        time_at(self.origin + (slot * self.period).div_euclid(self.count))
    }

    /// The slots that start in a span.
    fn starting_in(&self, span: &Range<Time>) -> Range<i128> {
        let first_from = |time| -((self.origin - nanos(time)) * self.count).div_euclid(self.period);
        first_from(span.start)..first_from(span.end)
    }
}

/// The slots that one window expects and has, for each expected key or else for all keys as one.
pub(crate) struct Coverage {
    slots: Slots,
    /// The window's times that count, and the slots that start in each span of them.
    spans: Segments,
    expected: Vec<Range<i128>>,
    filled: Vec<HashSet<i128>>,
    missing: i128,
}

impl Coverage {
    pub fn new(slots: Slots, spans: Segments, keys: usize) -> Self {
        let expected: Vec<_> = spans.spans().iter().map(|span| slots.starting_in(span)).collect();
        let missing =
            expected.iter().map(|slots| slots.end - slots.start).sum::<i128>() * keys as i128;
        Self { slots, spans, expected, filled: vec![HashSet::new(); keys], missing }
    }

    pub fn add(&mut self, key: usize, time: Time) {
        let slot = self.slots.of(time);
        let span = self.expected.get(self.expected.partition_point(|span| span.end <= slot));
        if span.is_some_and(|span| span.start <= slot) && self.filled[key].insert(slot) {
            self.missing -= 1;
        }
    }

    pub fn expects_any(&self) -> bool {
        self.expected.iter().any(|slots| !slots.is_empty())
    }

    pub fn missing(&self) -> i128 {
        self.missing
    }

    /// The gaps of each key. The work follows the messages, however many slots are empty.
    pub fn gaps(&self) -> impl Iterator<Item = Segments> {
        self.filled.iter().map(|filled| {
            let mut filled: Vec<i128> = filled.iter().copied().collect();
            filled.sort_unstable();
            let mut filled = filled.into_iter().peekable();
            let mut gaps = Vec::new();
            for span in &self.expected {
                let mut from = span.start;
                while let Some(slot) = filled.next_if(|slot| *slot < span.end) {
                    gaps.extend((from < slot).then_some(from..slot));
                    from = slot + 1;
                }
                gaps.push(from..span.end);
            }
            let gaps =
                gaps.into_iter().map(|gap| self.slots.start(gap.start)..self.slots.start(gap.end));
            gaps.collect::<Segments>().intersection(&self.spans)
        })
    }
}
