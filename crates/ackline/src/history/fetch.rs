//! Reading ranges from a log again, with no group.
//!
//! One source reads all shards, in an order of its own. So what it brings early is kept until it is
//! wanted, and a shard that runs too far ahead is dropped and read again later.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use ackline_core::{
    BatchBuilder, Budget, Error, ErrorKind, Fetched, Locate, LogEvent, LogSource, Mark, Position,
    Positions, Result, Shard, Source, SourceSpec,
};
use tokio::time::Instant;

use super::range::{Range, Stored, copy_positions, corrupt};
use crate::{
    Stream,
    cursor::Origin,
    retry::{Attempts, Connection, no_answer},
    wait,
};

const PAGE: Budget = Budget { messages: 100_000, bytes: 1 << 20, wait: Duration::from_millis(100) };
/// Up to this many bytes, pages are kept after their turn, for redeliveries.
const LOOK_BACK: usize = 8 << 20;
/// The most bytes that are kept for shards whose turn has not come.
const LOOK_AHEAD: usize = 64 << 20;
/// Passing more offsets than this costs more than a new source.
const LONGEST_SKIP: u64 = 200_000;

type Link = Connection<dyn LogSource>;

/// Fetches [steps](super::Step) from a stream, over a connection that it keeps between them.
pub struct Fetcher {
    pub(super) stream: Stream,
    source: Option<Link>,
    /// Where the next range of each shard is likely to start.
    expected: BTreeMap<Shard, u64>,
    lanes: BTreeMap<Shard, Lane>,
    bytes: usize,
}

/// A shard that the source is reading for us. `pages` has all its messages in `from..to`.
struct Lane {
    from: u64,
    to: u64,
    /// The head when the source was opened.
    head: u64,
    pages: VecDeque<Stored>,
}

fn end_of(page: &Stored) -> u64 {
    page.positions.after(page.positions.len() - 1).offset
}

impl Fetcher {
    /// It connects at its first fetch.
    pub fn new(stream: &Stream) -> Self {
        let (expected, lanes) = (BTreeMap::new(), BTreeMap::new());
        Self { stream: stream.clone(), source: None, expected, lanes, bytes: 0 }
    }

    /// Lets go of the connection.
    pub async fn close(&mut self) {
        if let Some(source) = self.source.take() {
            _ = tokio::time::timeout(Duration::from_secs(5), source.close()).await;
        }
    }

    /// Says where shards will be wanted, so that one source can serve them all.
    pub(super) fn expect(&mut self, marks: &[Mark]) {
        self.expected.extend(marks.iter().map(|mark| (mark.shard, mark.position.offset)));
    }

    /// The messages of a range, verified. `origin` is the stream on which it was recorded.
    pub(super) async fn range(&mut self, range: &Range, origin: Origin) -> Result<Stored> {
        let (first, end) = (range.offset(0), range.end());
        let furthest = self.expected.insert(range.shard, first).map_or(end, |at| at.max(end));
        let near = self.lanes.get(&range.shard).is_some_and(|lane| {
            (lane.from..=lane.to.saturating_add(LONGEST_SKIP)).contains(&first) && end <= lane.head
        });
        // It is out of its place while a fetch is pending, so a cancellation drops it.
        let mut found = None;
        if let Some(source) = self.source.take_if(|_| near) {
            // A failure may be another shard's, or the old connection's.
            found = self.read(source, range).await.ok();
        }
        let stored = match found {
            Some(stored) => Ok(stored),
            None => match self.open(range).await {
                Ok(source) => self.read(source, range).await,
                Err(error) => Err(error),
            },
        };
        self.expected.insert(range.shard, furthest);
        match stored {
            Ok(stored) => Ok(stored),
            Err(error) => Err(self.explain(error, origin).await),
        }
    }

    async fn explain(&self, error: Error, origin: Origin) -> Error {
        let mismatch = matches!(error.kind(), ErrorKind::Corrupt | ErrorKind::Cursor);
        if mismatch
            && matches!(origin, Origin::Identity(_))
            && self.stream.origin().await.is_ok_and(|now| now != origin)
        {
            return error.remedy(
                "This is not the stream that was recorded, or it was deleted and made anew. Name \
                 that one, or replay an export",
            );
        }
        match error.kind() {
            ErrorKind::Expired => {
                error.remedy("Start at a later step, or replay an export that was made in time")
            }
            _ => error,
        }
    }

    async fn open(&mut self, range: &Range) -> Result<Link> {
        self.close().await;
        (self.lanes, self.bytes) = (BTreeMap::new(), 0);
        let stream = &self.stream;
        stream.require_log("ranges to fetch")?;
        let oldest = stream.locate(Locate::Oldest).await?;
        let mut spec = SourceSpec::default();
        for Mark { shard, position: head } in stream.locate(Locate::Head).await? {
            let oldest = oldest.iter().find(|mark| mark.shard == shard);
            let kept = oldest.map_or(0, |mark| mark.position.offset)..=head.offset;
            let mut start = self.expected.get(&shard).copied().map(Position::at);
            if shard == range.shard {
                if range.offset(0) < *kept.start() {
                    let text =
                        format!("it has expired: the oldest offset kept is {}", kept.start());
                    return Err(Error::new(ErrorKind::Expired, text));
                }
                if range.end() > head.offset {
                    let text =
                        format!("it is missing: the shard ends before offset {}", head.offset);
                    return Err(corrupt(text));
                }
                // The digest proves more than an append time, and lets a copy of the log serve.
                if kept.contains(&range.from.offset) && !stream.capabilities().embedded {
                    start = Some(range.from);
                }
            }
            let start = start.filter(|start| kept.contains(&start.offset));
            if let Some(Position { offset, .. }) = start {
                let lane = Lane { from: offset, to: offset, head: head.offset, pages: [].into() };
                self.lanes.insert(shard, lane);
            }
            spec.start.push(Mark { shard, position: start.unwrap_or(Position::at(head.offset)) });
        }
        if !self.lanes.contains_key(&range.shard) {
            return Err(corrupt("it is missing: the stream has no such shard"));
        }
        match stream.call(|| stream.driver.source(&spec)).await? {
            Source::Log(source) => Ok(Connection::new(source, Default::default())),
            Source::Queue(_) => Err(Error::unsupported("a queue has no ranges to fetch")),
        }
    }

    async fn read(&mut self, source: Link, range: &Range) -> Result<Stored> {
        let (end, patience) = (range.end(), self.stream.connect_timeout);
        let mut deadline = wait::after(patience);
        while self.lanes[&range.shard].to < end && !source.has_ended() {
            let attempts = Attempts::on(self.stream.name(), self.stream.retry, &source);
            let event = attempts.until(Some(deadline)).run(|| source.fetch(PAGE)).await?;
            if self.accept(event, range.shard)? {
                deadline = wait::after(patience);
            } else if Instant::now() >= deadline {
                return Err(no_answer());
            }
            tokio::task::consume_budget().await;
        }
        self.source = Some(source);
        let stored = self.lanes[&range.shard].gather(range);
        range.check(&stored.batch).map(|()| stored)
    }

    /// Tells whether the source has come further through what was stored when it was opened.
    fn accept(&mut self, event: LogEvent, wanted: Shard) -> Result<bool> {
        let (shard, to, page) = match event {
            LogEvent::Messages(Fetched { shard, batch, positions }) if !positions.is_empty() => {
                let page = Stored { batch, positions };
                (shard, end_of(&page), Some(page))
            }
            LogEvent::Reached(Mark { shard, position }) => (shard, position.offset, None),
            _ => return Ok(false),
        };
        let Some(lane) = self.lanes.get_mut(&shard) else { return Ok(page.is_some()) };
        let further = lane.to < to.min(lane.head);
        if let Some(page) = page {
            let first = page.positions.offset(0);
            if first < lane.to {
                let number = shard.number;
                return Err(corrupt(format!(
                    "the stream repeated offset {first} of shard {number}"
                )));
            }
            self.bytes += page.batch.memory();
            lane.pages.push_back(page);
        }
        lane.to = lane.to.max(to);
        self.make_room(wanted);
        Ok(further)
    }

    fn make_room(&mut self, wanted: Shard) {
        for (shard, lane) in &mut self.lanes {
            while self.bytes > LOOK_BACK
                && let Some(page) =
                    lane.pages.pop_front_if(|page| end_of(page) <= self.expected[shard])
            {
                (lane.from, self.bytes) = (end_of(&page), self.bytes - page.batch.memory());
            }
        }
        let size = |lane: &Lane| lane.pages.iter().map(|page| page.batch.memory()).sum::<usize>();
        while self.bytes > LOOK_AHEAD {
            let others = self.lanes.iter().filter(|(shard, _)| **shard != wanted);
            let largest = others.map(|(shard, lane)| (size(lane), *shard)).max();
            let Some((bytes @ 1.., shard)) = largest else { break };
            self.lanes.remove(&shard);
            self.bytes -= bytes;
        }
    }
}

impl Lane {
    /// What it has at the offsets of a range.
    fn gather(&self, range: &Range) -> Stored {
        let (mut pieces, mut positions) = (Vec::new(), Positions::default());
        for run in range.offsets() {
            let skipped = self.pages.partition_point(|page| end_of(page) <= run.start);
            let pages = self.pages.range(skipped..);
            for page in pages.take_while(|page| page.positions.offset(0) < run.end) {
                let rows =
                    page.positions.count_below(run.start)..page.positions.count_below(run.end);
                copy_positions(&page.positions, rows.clone(), &mut positions);
                pieces.push((&page.batch, rows));
            }
        }
        let batch = match &pieces[..] {
            // A small part is copied, or it would hold its whole page in memory.
            [(page, rows)] if rows.len() > page.len() / 2 => page.slice(rows.clone()),
            _ => {
                let mut batch = BatchBuilder::default();
                for (page, rows) in pieces {
                    rows.for_each(|row| batch.push(page.get(row)));
                }
                batch.finish()
            }
        };
        Stored { batch, positions }
    }
}
