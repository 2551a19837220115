//! Places in a log.

use serde::{Deserialize, Serialize};

/// One ordered sequence of messages: a Kafka partition, or a whole embedded stream.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Shard {
    /// An index into [`Driver::topics`](crate::Driver::topics): 0, unless an address names several.
    pub topic: u32,
    /// The shard's number in its topic.
    pub number: u32,
}

impl Shard {
    /// This shard of the first topic.
    pub const fn new(number: u32) -> Self {
        Self { topic: 0, number }
    }
}

/// A place between two messages of a shard.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// The offset of the next message to read.
    pub offset: u64,
    /// Lets the driver see that the message before this place is still the same one: its append
    /// time, or its leader epoch. Zero means no check.
    pub check: u64,
}

impl Position {
    /// The place before `offset`, with no check.
    pub const fn at(offset: u64) -> Self {
        Self { offset, check: 0 }
    }
}

/// A position in a named shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    /// The shard.
    pub shard: Shard,
    /// The place in it.
    pub position: Position,
}

/// The offset of each message of a batch. Offsets rise, but may have holes.
#[derive(Clone, Debug, Default)]
pub struct Positions {
    runs: Vec<Run>,
    len: usize,
}

/// Rows with consecutive offsets and the same check, up to the next run's row.
#[derive(Clone, Copy, Debug)]
struct Run {
    row: usize,
    offset: u64,
    check: u64,
}

impl Positions {
    /// Adds `count` messages whose offsets start at `offset`. `check` is the [`Position::check`] of
    /// the place after each.
    #[inline]
    pub fn push(&mut self, offset: u64, count: usize, check: u64) {
        let continues = (self.runs.last()).is_some_and(|run| {
            run.check == check && run.offset + (self.len - run.row) as u64 == offset
        });
        if !continues && count > 0 {
            self.runs.push(Run { row: self.len, offset, check });
        }
        self.len += count;
    }

    /// The number of messages.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no message.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The offset of the message in `row`.
    #[inline]
    pub fn offset(&self, row: usize) -> u64 {
        self.after(row).offset - 1
    }

    /// The place after the message in `row`.
    #[inline]
    pub fn after(&self, row: usize) -> Position {
        let run = self.runs[self.runs.partition_point(|run| run.row <= row) - 1];
        Position { offset: run.offset + (row - run.row) as u64 + 1, check: run.check }
    }

    /// How many of the messages have an offset below `offset`.
    pub fn count_below(&self, offset: u64) -> usize {
        let next = self.runs.partition_point(|run| run.offset < offset);
        let Some(run) = next.checked_sub(1).map(|index| self.runs[index]) else { return 0 };
        let end = self.runs.get(next).map_or(self.len, |run| run.row);
        run.row + (offset - run.offset).min((end - run.row) as u64) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offsets_with_holes_map_both_ways() {
        let mut positions = Positions::default();
        positions.push(5, 2, 1);
        positions.push(7, 1, 2);
        positions.push(20, 2, 2);
        let offsets: Vec<u64> = (0..5).map(|row| positions.offset(row)).collect();
        assert_eq!(offsets, [5, 6, 7, 20, 21]);
        assert_eq!(positions.after(2), Position { offset: 8, check: 2 });
        for offset in (0..25).chain([u64::MAX]) {
            assert_eq!(
                positions.count_below(offset),
                offsets.iter().filter(|o| **o < offset).count()
            );
        }
    }
}
