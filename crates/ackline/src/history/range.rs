//! Some messages of one shard, by their offsets and a digest of their stored bytes.
//!
//! The digest is taken over a *body*: the messages in a layout that does not depend on how they were
//! paged. Bodies are also what an export holds, so its bytes are checked just as a stream's are.

use std::ops;

use ackline_core::{
    Batch, BatchParts, Bytes, Column, Error, ErrorKind, Position, Positions, Result, Shard,
};
use crc_fast::{CrcAlgorithm, Digest};
use serde::{Deserialize, Serialize};

type Rows = ops::Range<usize>;

/// Messages as they are stored. Those of a queue are numbered from zero.
#[derive(Clone)]
pub(crate) struct Stored {
    pub batch: Batch,
    pub positions: Positions,
}

impl Stored {
    pub fn slice(&self, rows: Rows) -> Self {
        let mut positions = Positions::default();
        copy_positions(&self.positions, rows.clone(), &mut positions);
        Self { batch: self.batch.slice(rows), positions }
    }

    /// How many messages in a row have each [`Position::check`].
    pub fn checks(&self) -> Vec<(u64, u64)> {
        let mut checks: Vec<(u64, u64)> = Vec::new();
        spans(
            &self.positions,
            0..self.batch.len(),
            &mut |_, count, check| match checks.last_mut() {
                Some(last) if last.1 == check => last.0 += count as u64,
                _ => checks.push((count as u64, check)),
            },
        );
        checks
    }
}

/// Calls `span` with the first offset, the count and the check of rows that have no hole between
/// them. Halving finds those without a look at each row.
fn spans(positions: &Positions, rows: Rows, span: &mut impl FnMut(u64, usize, u64)) {
    let Some(last) = rows.clone().next_back() else { return };
    let (first, last) = (positions.after(rows.start), positions.after(last));
    if last == (Position { offset: first.offset + rows.len() as u64 - 1, ..first }) {
        return span(first.offset - 1, rows.len(), first.check);
    }
    let middle = rows.start.midpoint(rows.end);
    spans(positions, rows.start..middle, span);
    spans(positions, middle..rows.end, span);
}

pub(crate) fn copy_positions(from: &Positions, rows: Rows, to: &mut Positions) {
    spans(from, rows, &mut |offset, count, check| to.push(offset, count, check));
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Range {
    pub shard: Shard,
    /// A place from which a source gives its first message next.
    pub from: Position,
    /// From there on: how many offsets to pass over, and then how many to take.
    runs: Vec<(u64, u64)>,
    /// The length of its body.
    pub size: u64,
    pub digest: u64,
}

impl Range {
    /// `from` must not lie past the first message.
    pub fn of(shard: Shard, from: Position, stored: &Stored) -> Self {
        let (mut runs, mut next) = (Vec::<(u64, u64)>::new(), from.offset);
        spans(&stored.positions, 0..stored.batch.len(), &mut |offset, count, _| {
            match runs.last_mut() {
                Some(last) if offset == next => last.1 += count as u64,
                _ => runs.push((offset.saturating_sub(next), count as u64)),
            }
            next = offset + count as u64;
        });
        let mut range = Self { shard, from, runs, size: 0, digest: 0 };
        (range.size, range.digest) = range.measure(|part| lay_out(&stored.batch, part));
        range
    }

    /// Whether its numbers can be computed with. All else here presumes that.
    pub fn is_sound(&self) -> bool {
        let end = self.runs.iter().try_fold(self.from.offset, |at, (gap, count)| {
            at.checked_add(*gap)?.checked_add(*count).filter(|_| *count > 0)
        });
        end.is_some() && (1..=(self.size / 8).min(u32::MAX.into())).contains(&self.count())
    }

    pub fn offsets(&self) -> impl Iterator<Item = ops::Range<u64>> {
        self.runs.iter().scan(self.from.offset, |at, (gap, count)| {
            *at += gap + count;
            Some(*at - count..*at)
        })
    }

    pub fn count(&self) -> u64 {
        self.runs.iter().map(|run| run.1).sum()
    }

    /// The offset of a message, or the end if there is no such row.
    pub fn offset(&self, mut row: u64) -> u64 {
        let mut end = self.from.offset;
        for run in self.offsets() {
            match row.checked_sub(run.end - run.start) {
                Some(rest) => (row, end) = (rest, run.end),
                None => return run.start + row,
            }
        }
        end
    }

    pub fn end(&self) -> u64 {
        self.offset(u64::MAX)
    }

    /// Its first so many messages, as errors name them.
    pub fn words(&self, count: u64, topics: &[String]) -> String {
        let place = match (self.offset(0), self.offset(count - 1), self.shard.number) {
            (first, last, shard) if first == last => format!("offset {first} of shard {shard}"),
            (first, last, shard) => format!("offsets {first} to {last} of shard {shard}"),
        };
        match topics.get(self.shard.topic as usize).filter(|_| topics.len() > 1) {
            Some(topic) => format!("{place} of {topic}"),
            None => place,
        }
    }

    /// The offsets are digested too, so that the same bytes cannot pass for other messages.
    fn measure(&self, body: impl FnOnce(&mut dyn FnMut(&[u8]))) -> (u64, u64) {
        let (mut size, mut digest) = (0, Digest::new(CrcAlgorithm::Crc64Nvme));
        let mut place = [self.shard.topic, self.shard.number].map(u32::to_le_bytes).concat();
        place
            .extend(self.offsets().flat_map(|run| [run.start, run.end]).flat_map(u64::to_le_bytes));
        digest.update(&place);
        body(&mut |part| {
            size += part.len() as u64;
            digest.update(part);
        });
        (size, digest.finalize())
    }

    fn compare(&self, (size, digest): (u64, u64)) -> Result<()> {
        if size != self.size {
            let recorded = self.size;
            return Err(corrupt(format!(
                "it is altered, and has the wrong size: {size} bytes, where {recorded} were recorded"
            )));
        }
        if digest != self.digest {
            return Err(corrupt("it is altered: its digest is not the one recorded"));
        }
        Ok(())
    }

    /// Checks the messages that a stream has at its offsets.
    pub fn check(&self, batch: &Batch) -> Result<()> {
        let (found, count) = (batch.len() as u64, self.count());
        if found != count {
            return Err(corrupt(format!(
                "it has the wrong size: {found} messages, where {count} were recorded. The stream \
                 has skipped or compacted offsets"
            )));
        }
        self.compare(self.measure(|part| lay_out(batch, part)))
    }

    /// Checks a body, and gives its messages.
    pub fn unpack(&self, body: Bytes, checks: &[(u64, u64)]) -> Result<Stored> {
        self.compare(self.measure(|part| part(&body)))?;
        let stored = parse(body, self.count() as usize)
            .and_then(|batch| Some(Stored { batch, positions: self.positions(checks)? }));
        stored.ok_or_else(|| corrupt("its body is malformed"))
    }

    fn positions(&self, checks: &[(u64, u64)]) -> Option<Positions> {
        let (mut positions, mut checks) = (Positions::default(), checks.iter().copied());
        let (mut left, mut check) = (0, 0);
        for mut run in self.offsets() {
            while !run.is_empty() {
                if left == 0 {
                    (left, check) = checks.next()?;
                }
                let count = left.min(run.end - run.start);
                positions.push(run.start, count as usize, check);
                (run.start, left) = (run.start + count, left - count);
            }
        }
        Some(positions)
    }
}

pub(crate) fn corrupt(text: impl Into<String>) -> Error {
    Error::new(ErrorKind::Corrupt, text)
}

/// Gives the body of a batch, part by part.
pub(crate) fn lay_out(batch: &Batch, part: &mut dyn FnMut(&[u8])) {
    let BatchParts { values, keys, headers, times } = batch.parts();
    for column in [values, keys, headers] {
        let filled = is_filled(column);
        part(&[filled.into()]);
        if filled {
            numbers(column.ends(), u32::to_le_bytes, part);
            part(column.data());
        }
    }
    numbers(times, i64::to_le_bytes, part);
}

/// Whether a column of nulls has ends depends on the rows that were fetched with them.
fn is_filled(column: &Column) -> bool {
    column.ends().iter().any(|end| *end != Column::NULL)
}

fn numbers<T: Copy, const N: usize>(
    all: &[T],
    bytes: impl Fn(T) -> [u8; N],
    part: &mut dyn FnMut(&[u8]),
) {
    let mut buffer = [[0; N]; 1024];
    for some in all.chunks(buffer.len()) {
        buffer.iter_mut().zip(some).for_each(|(slot, number)| *slot = bytes(*number));
        part(buffer[..some.len()].as_flattened());
    }
}

/// Takes only what [`lay_out`] gives, since a copy is laid out anew under the same digest.
fn parse(mut body: Bytes, rows: usize) -> Option<Batch> {
    let mut take = |length: usize| (length <= body.len()).then(|| body.split_to(length));
    let mut column = || {
        if let flag @ (0 | 2..) = take(1)?[0] {
            return (flag == 0).then(Column::default);
        }
        let ends = take(rows * 4)?;
        let ends: Vec<_> = ends.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
        Column::from_parts(take((ends.last()? & !Column::NULL) as usize)?, ends).filter(is_filled)
    };
    let (values, keys, headers) = (column()?, column()?, column()?);
    let times = take(rows * 8)?.as_chunks().0.iter().copied().map(i64::from_le_bytes).collect();
    Batch::from_parts(BatchParts { values, keys, headers, times }).filter(|_| body.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_that_would_be_laid_out_otherwise_is_refused() {
        // One message with these values, no key, no headers and the time zero.
        let rows = |values: &[u8]| parse([values, &[0; 10]].concat().into(), 1).map(|x| x.len());
        assert_eq!(rows(&[0]), Some(1));
        assert_eq!(rows(&[1, 1, 0, 0, 0, b'x']), Some(1));
        assert_eq!(rows(&[5, 1, 0, 0, 0, b'x']), None);
        assert_eq!(rows(&[1, 0, 0, 0, 0x80]), None);
    }
}
