//! Where reading starts.

use std::collections::{BTreeMap, BinaryHeap, VecDeque};

use ackline_core::{Clock, Error, ErrorKind, Locate, Mark, Position, Result, Shard, Time};
use futures_util::future::BoxFuture;

use crate::{Cursor, Reader, ReaderOptions, Stream, cursor::Origin};

/// Where reading starts in a log.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Start {
    /// At the oldest message kept.
    #[default]
    Beginning,
    /// After the newest message.
    Latest,
    /// At the newest so many messages. Across shards, their times decide which those are.
    Last(u64),
    /// In each shard, at the first message whose time is at least this. What follows it is read
    /// whatever its time.
    Since(Time),
    /// After the message that the cursor names.
    After(Cursor),
    /// At these offsets, and in other shards at the oldest message.
    Offsets(Vec<Mark>),
}

impl Start {
    /// The position in every shard, in their order.
    pub(crate) async fn resolve(&self, stream: &Stream) -> Result<Vec<Mark>> {
        stream.require_log("start points")?;
        let marks = match self {
            Self::Beginning => stream.locate(Locate::Oldest).await,
            Self::Latest => stream.locate(Locate::Head).await,
            Self::Since(time) => stream.locate(Locate::Time(Clock::Event, *time)).await,
            Self::Last(count) => last(stream, *count).await,
            Self::After(cursor) => after(stream, cursor).await,
            Self::Offsets(marks) => within(stream, marks, |oldest| oldest, ErrorKind::Usage).await,
        };
        marks.map_err(|error| error.on(stream.name()))
    }
}

async fn after(stream: &Stream, cursor: &Cursor) -> Result<Vec<Mark>> {
    if cursor.partial {
        return Err(Error::new(
            ErrorKind::Cursor,
            "the cursor came from a group member that read only some shards",
        )
        .remedy("Resume in that group, or take cursors from a reader that has none"));
    }
    if cursor.origin != Origin::name(stream.name()) && cursor.origin != stream.origin().await? {
        return Err(Error::new(
            ErrorKind::Cursor,
            "the cursor belongs to another stream, or to an earlier one of this name",
        )
        .remedy("Check the address, or start without the cursor"));
    }
    if let Some(marks) = stream.call(|| stream.driver.resume(&cursor.marks)).await? {
        return Ok(marks);
    }
    // A shard that the cursor does not know was added after it, so all of that shard is unread.
    within(stream, &cursor.marks, |_| Position::at(0), ErrorKind::Cursor).await
}

/// Checks `marks` against what the stream holds, and adds the shards that they leave out.
async fn within(
    stream: &Stream,
    marks: &[Mark],
    unnamed: fn(Position) -> Position,
    kind: ErrorKind,
) -> Result<Vec<Mark>> {
    let mut named: BTreeMap<_, _> = marks.iter().map(|mark| (mark.shard, mark.position)).collect();
    let mut all = Vec::new();
    for (shard, oldest, head) in bounds(stream).await? {
        let position = named.remove(&shard).unwrap_or(unnamed(oldest));
        let (number, offset) = (shard.number, position.offset);
        if offset < oldest.offset {
            return Err(Error::expired(format!("shard {number}"), offset, oldest.offset));
        }
        if offset > head.offset {
            let end = head.offset;
            return Err(Error::new(
                kind,
                format!("offset {offset} lies past the end of shard {number}, which is {end}"),
            ));
        }
        all.push(Mark { shard, position });
    }
    match named.keys().next() {
        Some(shard) => Err(Error::new(kind, format!("there is no shard {}", shard.number))),
        None => Ok(all),
    }
}

/// Each shard with its oldest position and its head.
async fn bounds(stream: &Stream) -> Result<Vec<(Shard, Position, Position)>> {
    let oldest = stream.locate(Locate::Oldest).await?;
    let heads = stream.locate(Locate::Head).await?;
    let oldest: BTreeMap<_, _> = oldest.iter().map(|mark| (mark.shard, mark.position)).collect();
    let oldest = |shard| oldest.get(&shard).copied().unwrap_or_default();
    Ok(heads.iter().map(|head| (head.shard, oldest(head.shard), head.position)).collect())
}

async fn last(stream: &Stream, count: u64) -> Result<Vec<Mark>> {
    let bounds = bounds(stream).await?;
    let back = |(shard, oldest, head): &(Shard, Position, Position), span: u64| Mark {
        shard: *shard,
        position: Position::at(head.offset.saturating_sub(span).max(oldest.offset)),
    };
    if count == 0 || stream.capabilities().embedded {
        return Ok(bounds.iter().map(|shard| back(shard, count)).collect());
    }
    // Transactions and compaction leave offsets with no message, so counting back is not enough:
    // read ever longer tails, until each holds enough or is the whole shard.
    let mut span = count;
    let mut tails = loop {
        let from: Vec<Mark> = bounds.iter().map(|shard| back(shard, span)).collect();
        let tails = tails(stream, &from, &bounds, count).await?;
        let enough = |index: usize| {
            tails[index].len() as u64 == count
                || from[index].position.offset == bounds[index].1.offset
        };
        if (0..bounds.len()).all(enough) {
            break tails;
        }
        span = span.saturating_mul(4);
    };
    let mut marks: Vec<Mark> = bounds.iter().map(|shard| back(shard, 0)).collect();
    let mut newest = |index: usize| tails[index].pop_back().map(|(time, at)| (time, at, index));
    let mut candidates: BinaryHeap<_> = (0..bounds.len()).filter_map(&mut newest).collect();
    for _ in 0..count {
        let Some((_, offset, index)) = candidates.pop() else { break };
        marks[index].position = Position::at(offset);
        candidates.extend(newest(index));
    }
    Ok(marks)
}

/// The time and offset of the last `count` messages of each shard, between `from` and its head.
async fn tails(
    stream: &Stream,
    from: &[Mark],
    bounds: &[(Shard, Position, Position)],
    count: u64,
) -> Result<Vec<VecDeque<(Option<Time>, u64)>>> {
    let options = ReaderOptions { start: Start::Offsets(from.to_vec()), ..Default::default() };
    let reader = open(stream, options).await?;
    let mut tails = vec![VecDeque::new(); from.len()];
    while let Some(message) = reader.next().await? {
        let Some(Mark { shard, position }) = message.mark() else { continue };
        let Ok(index) = from.binary_search_by_key(&shard, |mark| mark.shard) else { continue };
        if position.offset <= bounds[index].2.offset {
            if tails[index].len() as u64 == count {
                tails[index].pop_front();
            }
            tails[index].push_back((message.time(), position.offset - 1));
        }
    }
    reader.close().await?;
    Ok(tails)
}

/// Boxed, since opening a reader may itself come here. Times need no codec, which may lack keys.
fn open(stream: &Stream, options: ReaderOptions) -> BoxFuture<'_, Result<Reader>> {
    Box::pin(async move { stream.clone().without_codec().reader(options).await })
}
