//! Sets of numbers, whose cost follows what they hold and not how large the numbers are.

use std::{collections::BTreeMap, ops::Range};

use serde::{Deserialize, Serialize};

/// The end of each run by its start. Runs never touch.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Ranges(BTreeMap<u64, u64>);

impl Ranges {
    pub fn insert(&mut self, Range { mut start, mut end }: Range<u64>) {
        while let Some((&from, &to)) = self.0.range(..=end).next_back()
            && to >= start
        {
            self.0.remove(&from);
            (start, end) = (start.min(from), end.max(to));
        }
        if start < end {
            self.0.insert(start, end);
        }
    }

    /// The parts of `within` that it lacks, in order.
    pub fn gaps(&self, within: Range<u64>) -> Vec<Range<u64>> {
        let (mut gaps, mut at) = (Vec::new(), within.start);
        let before = self.0.range(..within.start).next_back();
        for (&from, &to) in before.into_iter().chain(self.0.range(within.clone())) {
            gaps.extend((at < from).then_some(at..from));
            at = at.max(to);
        }
        gaps.extend((at < within.end).then_some(at..within.end));
        gaps
    }

    /// The first number that it lacks.
    pub fn prefix(&self) -> u64 {
        self.0.get(&0).copied().unwrap_or(0)
    }

    pub fn count(&self) -> u64 {
        self.0.iter().map(|(from, to)| to - from).sum()
    }
}
