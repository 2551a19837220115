//! Opening a source: what is fixed about a read before its first message.

use std::collections::BTreeMap;

use ackline_core::{Locate, Mark, Model, Position, Result, Shard, Source, SourceSpec};

use super::log;
use crate::{Cursor, ReaderOptions, Start, Stream, cursor::Origin};

pub(super) type Places = BTreeMap<Shard, Position>;

#[derive(Default)]
pub(super) struct Plan {
    /// The stream that cursors name. A queue has none.
    pub origin: Option<Origin>,
    /// Where reading starts, as far as is known before a group assigns shards.
    pub start: Places,
    /// The group's commit at open.
    pub consumed: Places,
    /// The heads at open, unless the reader follows.
    pub end: Option<Places>,
}

impl Plan {
    /// A cursor at `marks`, which are in the order of their shards.
    pub fn cursor(&self, marks: Vec<Mark>) -> Option<Cursor> {
        let has = |shard| marks.binary_search_by_key(shard, |mark| mark.shard).is_ok();
        let partial = !self.start.keys().all(has);
        Some(Cursor { origin: self.origin?, partial, marks })
    }

    /// Where to stop in a shard. One that was added after the open has nothing to read.
    pub fn end_of(&self, shard: Shard) -> Option<Position> {
        self.end.as_ref().map(|end| end.get(&shard).copied().unwrap_or_default())
    }

    /// `mark`, or the end if that comes first.
    pub fn clamp(&self, mark: Mark) -> Mark {
        let end = self.end_of(mark.shard).filter(|end| end.offset < mark.position.offset);
        Mark { position: end.unwrap_or(mark.position), ..mark }
    }
}

pub(super) fn places(marks: &[Mark]) -> Places {
    marks.iter().map(|mark| (mark.shard, mark.position)).collect()
}

pub(super) fn marks(places: &Places) -> Vec<Mark> {
    places.iter().map(|(&shard, &position)| Mark { shard, position }).collect()
}

pub(super) async fn connect(
    stream: &Stream,
    options: &ReaderOptions,
    start: &Start,
) -> Result<(Plan, Source)> {
    let (mut plan, mut spec) = (Plan::default(), SourceSpec::default());
    if stream.capabilities().model == Model::Log {
        plan.origin = Some(stream.origin().await?);
        if let Some(group) = &options.group {
            plan.consumed = places(&stream.locate(Locate::Committed(group.clone())).await?);
        }
        spec.group = options.joined().cloned();
        spec.shared = options.leases(stream);
        spec.rewind = options.rewind.is_some();
        spec.longest_pause = options.revoke_timeout.saturating_add(log::last_commit(options));

        let resumes = !plan.consumed.is_empty() && !spec.rewind;
        let start = if resumes { &Start::Beginning } else { start };
        plan.start = places(&start.resolve(stream).await?);
        if resumes {
            plan.start.extend(&plan.consumed);
        }
        // A rewind to a later place would commit past messages that the group never had.
        for (shard, commit) in plan.consumed.iter().filter(|_| spec.rewind) {
            plan.start.entry(*shard).and_modify(|start| {
                *start = std::cmp::min_by_key(*start, *commit, |place| place.offset);
            });
        }
        // "The oldest" is left to the source, since retention may move it before the first fetch.
        if *start != Start::Beginning || spec.rewind {
            spec.start = marks(&plan.start);
        } else if options.peek {
            spec.start = marks(&plan.consumed);
        }
        if !options.follow {
            let heads = match options.end.clone() {
                Some(end) => Start::After(end).resolve(stream).await?,
                None => stream.locate(Locate::Head).await?,
            };
            (plan.end, spec.end) = (Some(places(&heads)), Some(heads));
        }
    }
    Ok((plan, stream.call(|| stream.driver.source(&spec)).await?))
}
