//! Keeping every file in one folder, although a group or a queue would share its chunks out.
//!
//! A receiver stays out of a group that has a member, and takes messages only while it holds every
//! shard. If it follows another receiver that stopped in the middle of a file, it searches the log
//! for the chunks that the other one acked.

use std::{collections::HashSet, fs::File, sync::Arc, time::Duration};

use ackline::{
    Cursor, Error, ErrorKind, Mark, Reader, ReaderOptions, Result, Shard, Stream, driver::Locate,
};
use futures_util::stream::BoxStream;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::{
    assembly::Key,
    inspect::{Parcel, inspect, parcels},
};
use crate::{blocking, dir::Dir, journal};

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// How long a member with some of the shards waits for the other member to leave. The one that was
/// at work outlasts a newcomer, and of two newcomers only the one with the first shard waits.
const AT_WORK: Duration = Duration::from_secs(30);
const NEWCOMER: Duration = Duration::from_secs(8);

/// Waits until the group has no member. A run that is to end gives up after `patience`.
pub async fn stand_by(
    stream: &Stream,
    group: &str,
    patience: Option<Duration>,
    left: bool,
) -> Result<()> {
    let (began, mut said) = (Instant::now(), false);
    // In the middle of a rebalance, members hold nothing.
    let mut looks = if left { 3 } else { 1 };
    loop {
        // If the group cannot be described, joining it tells.
        let groups = stream.info().await.map(|info| info.groups).unwrap_or_default();
        let members = groups.into_iter().filter(|it| it.name == group).flat_map(|it| it.members);
        match members.into_iter().find(|member| !member.ends_with("holds nothing here")) {
            None if looks == 1 => return Ok(()),
            None => looks -= 1,
            Some(member) if patience.is_some_and(|patience| began.elapsed() >= patience) => {
                let text = format!(
                    "the group `{group}` has a member ({member}), and two would split files"
                );
                return Err(Error::new(ErrorKind::Conflict, text).on(stream.name()).remedy(
                    "Stop that one, stand by with --follow (follow), or use another group",
                ));
            }
            Some(member) => {
                if !std::mem::replace(&mut said, true) {
                    tracing::warn!(
                        "{}: the group `{group}` has a member ({member}); standing by",
                        stream.name()
                    );
                }
                looks = if stream.capabilities().embedded { 1 } else { 2 };
            }
        }
        sleep(LOOK_EVERY.mul_f64(0.5 + fastrand::f64())).await;
    }
}

/// What a reader may do, given the shards that it holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Turn {
    Take,
    /// It holds none, so it gets no messages, but it may learn of the end.
    Listen,
    Wait,
    Leave,
}

#[derive(Default)]
pub struct Hold {
    had_all: bool,
    shared_since: Option<Instant>,
    /// It has held every shard since the group's commits were compared with the folder's place.
    pub is_checked: bool,
}

impl Hold {
    pub fn judge(&mut self, reader: &Reader) -> Turn {
        // There is no checkpoint yet while the reader waits for its stream to be made.
        let held = reader.options().group.as_ref().map(|_| reader.checkpoint());
        let Some(held) = held.filter(|held| held.as_ref().is_none_or(Cursor::is_partial)) else {
            (self.had_all, self.shared_since) = (true, None);
            return Turn::Take;
        };
        self.is_checked = false;
        let patience = match held.as_ref().and_then(|held| held.marks().first()) {
            None => return Turn::Listen,
            Some(_) if self.had_all => AT_WORK,
            Some(first) if first.shard == Shard::default() => NEWCOMER,
            Some(_) => Duration::ZERO,
        };
        let since = self.shared_since.get_or_insert_with(Instant::now);
        if since.elapsed() < patience { Turn::Wait } else { Turn::Leave }
    }
}

/// Whether the group has acked anything past the folder's own `cursor`.
pub async fn is_ahead(stream: &Stream, group: &str, cursor: Option<Cursor>) -> Result<bool> {
    let own = cursor.as_ref().map_or(&[][..], Cursor::marks);
    let reached =
        |shard| own.iter().find(|own| own.shard == shard).map_or(0, |own| own.position.offset);
    let commits = stream.locate(Locate::Committed(group.to_owned())).await?;
    Ok(commits.iter().any(|&Mark { shard, position }| position.offset > reached(shard)))
}

/// Searches for chunks that went to another folder, at most once for each version.
#[derive(Default)]
pub struct Search {
    sought: HashSet<Key>,
    /// The versions of several chunks that the first search came across. No other is in a gap.
    seen: Option<Arc<Mutex<HashSet<String>>>>,
}

impl Search {
    pub async fn start(
        &mut self,
        stream: &Stream,
        mut wanted: HashSet<Key>,
    ) -> Result<Option<BoxStream<'static, Result<Parcel>>>> {
        let may_be_there =
            |key: &Key| self.seen.as_ref().is_none_or(|seen| seen.lock().contains(&key.name()));
        wanted.retain(|key| !self.sought.contains(key) && may_be_there(key));
        if wanted.is_empty() {
            return Ok(None);
        }
        tracing::info!("{}: searching for chunks that the group acked elsewhere", stream.name());
        self.sought.extend(wanted.iter().cloned());
        let (seen, wanted) = (self.seen.get_or_insert_default().clone(), Arc::new(wanted));
        let reader = stream
            .reader(ReaderOptions { prefetch: super::PREFETCH, ..Default::default() })
            .await?;
        Ok(Some(parcels(reader, move |value| {
            inspect(value, None, |key, chunk| {
                seen.lock().extend((chunk.count > 1).then(|| key.name()));
                wanted.contains(key)
            })
        })))
    }
}

/// A queue does not say who reads it, so only this user's receivers on this machine can be told.
pub async fn claim_queue(stream: &Stream) -> Result<Option<File>> {
    let name = journal::name_of(&[stream.name().as_bytes(), stream.identity().await?.as_bytes()]);
    let lock = move || journal::lock(&Dir::create(&journal::state_dir()?)?, &(name + ".lock"));
    match blocking(lock).await {
        Ok(None) => {
            let text = "another receiver is reading this queue, and two would split files";
            Err(Error::new(ErrorKind::Conflict, text)
                .on(stream.name())
                .remedy("Stop that one, or give each folder a queue or a subscription of its own"))
        }
        // A service may have no folder of its own, and must still receive.
        locked => Ok(locked.inspect_err(|error| tracing::debug!("{error}")).ok().flatten()),
    }
}
