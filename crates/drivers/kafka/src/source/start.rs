//! Where each partition starts.

use std::collections::{BTreeMap, BTreeSet};

use ackline_core::{Assignment, Error, ErrorKind, Position, Result, Shard, SourceSpec};

use crate::cluster::{Cluster, OffsetMap};
use crate::error::plain;
use crate::ffi::Offsets;

pub struct Starts {
    group: Option<String>,
    given: BTreeMap<Shard, Position>,
    rewind: bool,
    assigned_before: BTreeSet<Shard>,
}

pub struct Start {
    pub assignment: Assignment,
    /// One before the start, if the message there is to be checked.
    pub fetch_from: u64,
}

impl Starts {
    pub fn new(spec: &SourceSpec) -> Self {
        Self {
            group: spec.group.clone(),
            given: spec.start.iter().map(|mark| (mark.shard, mark.position)).collect(),
            rewind: spec.rewind,
            assigned_before: BTreeSet::new(),
        }
    }

    pub async fn find(&mut self, cluster: &Cluster, shards: &[Shard]) -> Result<Vec<Start>> {
        let commits = match &self.group {
            Some(group) if !shards.is_empty() => cluster.commits(group).await?,
            _ => OffsetMap::new(),
        };
        let (oldest, ends) = bounds(cluster, shards).await?;
        let start = |&shard: &Shard| {
            let committed = commits.get(&shard).copied().map(Position::at);
            let rewinds = self.rewind && !self.assigned_before.contains(&shard);
            let start = committed.filter(|_| !rewinds).or(self.given.get(&shard).copied());
            let start = start.unwrap_or(Position::at(oldest[&shard]));
            check(&cluster.config.place(shard), start.offset, oldest[&shard], ends[&shard])?;
            let checked = start.check != 0 && start.offset > oldest[&shard];
            let fetch_from = start.offset - u64::from(checked);
            Ok(Start { assignment: Assignment { shard, start, committed }, fetch_from })
        };
        let starts = shards.iter().map(start).collect::<Result<_>>()?;
        self.assigned_before.extend(shards);
        Ok(starts)
    }
}

async fn bounds(cluster: &Cluster, shards: &[Shard]) -> Result<(OffsetMap, OffsetMap)> {
    tokio::try_join!(
        cluster.offsets(shards, Offsets::Oldest),
        cluster.offsets(shards, Offsets::End)
    )
}

fn check(place: &str, offset: u64, oldest: u64, end: u64) -> Result<()> {
    if offset < oldest {
        return Err(Error::expired(place, offset, oldest));
    }
    if offset > end {
        return Err(rewritten(format!(
            "offset {offset} lies past the end of {place}, which is {end}"
        )));
    }
    Ok(())
}

/// The error of a position that the partition no longer has, though it has not expired.
pub fn rewritten(sign: String) -> Error {
    Error::new(
        ErrorKind::Cursor,
        format!("{sign}, so the partition has lost messages or was replaced"),
    )
    .remedy("Choose a new start point, or move the group with `ackline seek`")
}

/// Why librdkafka cannot go on from `offset`.
pub async fn explain(cluster: &Cluster, shard: Shard, offset: u64, text: &str) -> Error {
    let place = cluster.config.place(shard);
    let checked = (bounds(cluster, &[shard]).await)
        .and_then(|(oldest, ends)| check(&place, offset, oldest[&shard], ends[&shard]));
    checked.err().unwrap_or_else(|| {
        rewritten(format!("{place} cannot be read from offset {offset} ({})", plain(text)))
    })
}
