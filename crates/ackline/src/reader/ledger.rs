//! The acked prefix of each shard of a log.
//!
//! The prefix follows the order of delivery, never arithmetic on offsets, which have holes. Time
//! closes no gap: one unacked message holds it for as long as the shard is ours.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, atomic::Ordering},
};

use ackline_core::{Assignment, Error, Mark, Position, Positions, Result, Shard};

use super::chunk::{Chunk, Claim, Tenure};

#[derive(Default)]
pub(super) struct Ledger {
    /// With no group, nothing limits how far the reader runs ahead, and no commit can pass a dropped
    /// message. So a shard that is stuck keeps no chunks.
    pub forgetful: bool,
    tracks: BTreeMap<Shard, Track>,
}

#[derive(Default)]
struct Track {
    /// The chunks that are not wholly in the prefix, each with the place that the prefix reaches
    /// once it is: after its last message, or past the empty offsets that follow.
    chunks: VecDeque<(Arc<Chunk>, Position)>,
    /// The rows in `chunks`, or that would be there if they were kept.
    span: u64,
    /// The oldest unacked message has no handle left, so no ack can move the prefix.
    stuck: bool,
    fetched: Position,
    acked: Position,
    committed: Option<Position>,
    claim: Claim,
}

impl Track {
    fn advance(&mut self) {
        while let Some((chunk, after)) = self.chunks.front() {
            // Read before the bits, since an ack comes before the drop of its handle.
            let orphan = Arc::strong_count(chunk) == 1;
            std::sync::atomic::fence(Ordering::Acquire);
            let prefix = chunk.settled.prefix();
            if prefix == chunk.len {
                (self.acked, self.stuck) = (*after, false);
                self.span -= chunk.len as u64;
                self.chunks.pop_front();
                continue;
            }
            if let Some(mark) = prefix.checked_sub(1).and_then(|row| chunk.mark(row)) {
                self.acked = mark.position;
            }
            self.stuck = orphan;
            break;
        }
    }
}

/// The oldest unacked message of the shard in which the reader is furthest ahead.
pub(super) struct Obstacle {
    pub shard: Shard,
    pub offset: u64,
    /// No handle on it is left.
    pub dropped: bool,
}

impl Ledger {
    pub fn assign(&mut self, Assignment { shard, start, committed }: Assignment) {
        self.remove(shard);
        self.tracks
            .insert(shard, Track { fetched: start, acked: start, committed, ..Track::default() });
    }

    /// Records the next messages of a shard, if there are any and it is ours.
    pub fn push(&mut self, shard: Shard, positions: Positions) -> Option<Arc<Chunk>> {
        let track = self.tracks.get_mut(&shard)?;
        track.advance();
        track.fetched = positions.after(positions.len().checked_sub(1)?);
        track.span += positions.len() as u64;
        let chunk = Arc::new(Chunk::of_log(shard, positions, track.claim.clone()));
        if track.stuck && self.forgetful {
            track.chunks.clear();
        } else {
            track.chunks.push_back((chunk.clone(), track.fetched));
        }
        Some(chunk)
    }

    /// Records that no message lies between what was fetched and `mark`.
    pub fn reach(&mut self, Mark { shard, position }: Mark) {
        let Some(track) = self.tracks.get_mut(&shard) else { return };
        if position.offset > track.fetched.offset {
            track.fetched = position;
            match track.chunks.back_mut() {
                Some((_, after)) => *after = position,
                None if track.stuck => {}
                None => track.acked = position,
            }
        }
    }

    /// Acks all that lies before `mark`.
    pub fn ack_before(&mut self, Mark { shard, position }: Mark) -> Result<()> {
        let (number, offset) = (shard.number, position.offset);
        let refuse = |why: String| {
            Err(Error::usage(format!("cannot commit offset {offset} of shard {number}: {why}"))
                .remedy("To move a group freely, stop its readers and seek"))
        };
        let Some(track) = self.tracks.get_mut(&shard) else {
            return refuse("this reader does not hold that shard".to_owned());
        };
        if offset > track.fetched.offset {
            return refuse(format!("the reader has come only to {}", track.fetched.offset));
        }
        for (chunk, _) in &track.chunks {
            let rows =
                chunk.positions.as_ref().map_or(0, |positions| positions.count_below(offset));
            chunk.settled.set(0..rows);
        }
        Ok(())
    }

    /// The place after what has been fetched from a shard, if it is ours.
    pub fn fetched(&self, shard: Shard) -> Option<Position> {
        Some(self.tracks.get(&shard)?.fetched)
    }

    /// Each shard that is ours, with the place after what has been fetched.
    pub fn shards(&self) -> impl Iterator<Item = Mark> {
        self.tracks.iter().map(|(&shard, track)| Mark { shard, position: track.fetched })
    }

    /// The acked prefix of each shard.
    pub fn prefix(&mut self) -> Vec<Mark> {
        self.tracks.values_mut().for_each(Track::advance);
        self.tracks.iter().map(|(&shard, track)| Mark { shard, position: track.acked }).collect()
    }

    /// The prefixes that are ahead of the group's commit. A shard with no commit is listed even if
    /// nothing is acked, which makes a new group's start point last.
    pub fn uncommitted(&mut self) -> Vec<Mark> {
        let mut marks = self.prefix();
        marks.retain(|mark| {
            self.tracks[&mark.shard].committed.is_none_or(|at| at.offset < mark.position.offset)
        });
        marks
    }

    pub fn committed(&mut self, marks: &[Mark]) {
        for mark in marks {
            // A shard that went and came back meanwhile may stand before this commit.
            if let Some(track) = self.tracks.get_mut(&mark.shard)
                && track.acked.offset >= mark.position.offset
                && track.committed.is_none_or(|at| at.offset < mark.position.offset)
            {
                track.committed = Some(mark.position);
            }
        }
    }

    /// What holds the reader back, if it is `limit` messages or more ahead of its acks.
    pub fn obstacle(&mut self, limit: u64) -> Option<Obstacle> {
        let ahead =
            |ledger: &Self| ledger.tracks.values().map(|track| track.span).sum::<u64>() >= limit;
        if !ahead(self) {
            return None;
        }
        self.tracks.values_mut().for_each(Track::advance);
        let (&shard, track) =
            self.tracks.iter().max_by_key(|(_, track)| (track.stuck, track.span))?;
        ahead(self).then_some(Obstacle { shard, offset: track.acked.offset, dropped: track.stuck })
    }

    pub fn has_unacked(&mut self) -> bool {
        self.tracks.values_mut().for_each(Track::advance);
        self.tracks.values().any(|track| track.span > 0)
    }

    /// Marks that a shard is on its way to another member.
    pub fn begin_leaving(&self, shard: Shard) {
        if let Some(track) = self.tracks.get(&shard) {
            track.claim.becomes(Tenure::Leaving);
        }
    }

    /// Whether a message in someone's hands could still move a shard's prefix.
    pub fn awaits_acks(&mut self, shard: Shard) -> bool {
        self.tracks.get_mut(&shard).is_some_and(|track| {
            track.advance();
            !track.stuck
                && (track.chunks.front()).is_some_and(|(chunk, _)| {
                    chunk.settled.prefix() < chunk.passed.load(Ordering::SeqCst)
                })
        })
    }

    /// Forgets a shard. Acks of its messages no longer count, even if it comes back.
    pub fn remove(&mut self, shard: Shard) {
        if let Some(track) = self.tracks.remove(&shard) {
            track.claim.becomes(Tenure::Gone);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::Index, test_runner::RngSeed};

    use super::*;

    #[derive(Clone, Debug)]
    enum Step {
        /// Messages, each after this many empty offsets.
        Fetch(Vec<u64>),
        Pass(u64),
        Ack(Index, Index, usize),
        Drop(Index),
        Reassign,
    }

    fn steps() -> impl Strategy<Value = Vec<Step>> {
        let hole = prop_oneof![5 => Just(0), 1 => 1..4_u64];
        let ack = (any::<Index>(), any::<Index>(), 1..200_usize);
        let step = prop_oneof![
            6 => prop::collection::vec(hole, 1..150).prop_map(Step::Fetch),
            3 => (1..5_u64).prop_map(Step::Pass),
            30 => ack.prop_map(|(chunk, row, count)| Step::Ack(chunk, row, count)),
            1 => any::<Index>().prop_map(Step::Drop),
            1 => Just(Step::Reassign),
        ];
        prop::collection::vec(step, 1..120)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), ..Default::default() })]

        #[test]
        fn the_prefix_is_all_that_is_acked_and_nothing_else(steps in steps(), forgetful: bool) {
            let shard = Shard::new(0);
            let assign = |offset| Assignment { shard, start: Position::at(offset), committed: None };
            let mut ledger = Ledger { forgetful, ..Ledger::default() };
            ledger.assign(assign(0));
            // The model: whether each offset of this assignment is acked, and the next offset.
            let (mut acked, mut next, mut start) = (BTreeMap::new(), 0, 0);
            let mut handles: Vec<(Arc<Chunk>, bool)> = Vec::new();
            for step in steps {
                match step {
                    Step::Fetch(holes) => {
                        let mut positions = Positions::default();
                        for hole in &holes {
                            positions.push(next + hole, 1, 0);
                            acked.insert(next + hole, false);
                            next += hole + 1;
                        }
                        handles.push((ledger.push(shard, positions).unwrap(), true));
                    }
                    Step::Pass(count) => {
                        next += count;
                        ledger.reach(Mark { shard, position: Position::at(next) });
                    }
                    Step::Ack(..) | Step::Drop(_) if handles.is_empty() => {}
                    Step::Ack(chunk, row, count) => {
                        let (chunk, current) = chunk.get(&handles);
                        let row = row.index(chunk.len);
                        let rows = row.saturating_sub(count)..(row + count).min(chunk.len);
                        chunk.settled.set(rows.clone());
                        for row in rows.filter(|_| *current) {
                            acked.insert(chunk.mark(row).unwrap().position.offset - 1, true);
                        }
                    }
                    Step::Drop(chunk) => drop(handles.remove(chunk.index(handles.len()))),
                    Step::Reassign => {
                        start = ledger.prefix()[0].position.offset;
                        (acked, next) = (BTreeMap::new(), start);
                        ledger.assign(assign(start));
                        handles.iter_mut().for_each(|handle| handle.1 = false);
                    }
                }
                let prefix = ledger.prefix()[0].position.offset;
                match acked.iter().find(|entry| !entry.1) {
                    None => prop_assert_eq!(prefix, next),
                    Some((&unacked, _)) => {
                        let least = acked.range(..unacked).last().map_or(start, |entry| entry.0 + 1);
                        prop_assert!((least..=unacked).contains(&prefix));
                    }
                }
            }
        }
    }
}
