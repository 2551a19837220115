//! From a history's entries to verified messages, and to the place from which a reset goes on.

use std::{
    collections::{BTreeMap, VecDeque},
    path::PathBuf,
};

use ackline_core::{Bytes, Delivery, Error, ErrorKind, Mark, Position, Result, Shard, on_disk};

use super::{
    Fetcher, History,
    file::{Entries, Facts, Item},
    range::Stored,
};
use crate::{Cursor, Start, Stream};

/// How many entries, and how many bytes of their bodies, share one trip to a blocking thread.
const ENTRIES: usize = 256;
const BODIES: u64 = 4 << 20;

/// The place in each shard after all that was handed over so far.
#[derive(Default)]
pub(super) struct Places(BTreeMap<Shard, Position>);

impl Places {
    pub fn new(marks: &[Mark]) -> Self {
        Self(marks.iter().map(|mark| (mark.shard, mark.position)).collect())
    }

    pub fn reach(&mut self, shard: Shard, position: Position) {
        let place = self.0.entry(shard).or_insert(position);
        if place.offset <= position.offset {
            *place = position;
        }
    }

    pub fn marks(&self) -> Vec<Mark> {
        self.0.iter().map(|(&shard, &position)| Mark { shard, position }).collect()
    }
}

/// Verified messages of one entry.
pub(crate) struct Played {
    pub shard: Shard,
    pub stored: Stored,
    /// The place in each shard before them.
    pub before: Vec<Mark>,
    pub recorded: Recorded,
}

/// How messages were handed over when they were recorded.
#[derive(Default)]
pub(crate) struct Recorded {
    /// The step of the first.
    pub step: u64,
    pub stride: usize,
    pub retries: u32,
    pub deliveries: Vec<Delivery>,
    /// Their offsets are a queue's, and mean nothing.
    pub queue: bool,
    /// The step goes on in the next entry.
    pub goes_on: bool,
    /// The rows whose handler failed, and whose next attempt is a later step.
    pub retried: Vec<usize>,
}

/// Gives the entries that have steps in a range.
pub(super) struct Player {
    history: History,
    entries: Entries,
    ahead: VecDeque<Result<(Item, Option<Bytes>)>>,
    fetcher: Fetcher,
    steps: std::ops::Range<u64>,
    places: Places,
}

impl Player {
    pub fn new(history: &History, stream: &Stream, steps: std::ops::Range<u64>) -> Self {
        let mut fetcher = Fetcher::new(stream);
        fetcher.expect(&history.0.firsts);
        let (entries, places) = (history.0.entries.clone(), Places::new(&history.header().start));
        Self { history: history.clone(), entries, ahead: VecDeque::new(), fetcher, steps, places }
    }

    /// What [`History::unsure`] says, as of the end that this has come to.
    pub fn unsure(&self) -> Option<u64> {
        self.entries.unsure
    }

    async fn next_item(&mut self) -> Result<Option<(Item, Option<Bytes>)>> {
        if self.ahead.is_empty() {
            let (mut entries, from) = (self.entries.clone(), self.steps.start);
            (self.entries, self.ahead) = on_disk(move || {
                let (mut ahead, mut bytes) = (VecDeque::new(), 0);
                while ahead.len() < ENTRIES
                    && bytes < BODIES
                    && let Some(item) = entries.next()
                {
                    ahead.push_back(item.and_then(|item| {
                        if item.entry.checks.is_none() || item.last_step() < from {
                            return Ok((item, None));
                        }
                        bytes += item.entry.range.size;
                        let body = entries.read(item.body_at, item.entry.range.size)?;
                        Ok((item, Some(body.into())))
                    }));
                }
                Ok((entries, ahead))
            })
            .await?;
        }
        self.ahead.pop_front().transpose()
    }

    pub async fn next(&mut self) -> Result<Option<(Item, Played)>> {
        let next = self.advance().await;
        if !matches!(next, Ok(Some(_))) {
            self.fetcher.close().await;
        }
        next.map_err(|error| self.history.blame(error))
    }

    async fn advance(&mut self) -> Result<Option<(Item, Played)>> {
        while let Some((item, body)) = self.next_item().await? {
            let range = &item.entry.range;
            let rows = item.rows_before(self.steps.start)..item.rows_before(self.steps.end);
            if item.step >= self.steps.end {
                break;
            }
            if let Some(last) = rows.start.checked_sub(1) {
                self.places.reach(range.shard, Position::at(range.offset(last) + 1));
                let position = self.places.0[&range.shard];
                self.fetcher.expect(&[Mark { shard: range.shard, position }]);
            }
            if rows.is_empty() {
                continue;
            }
            let header = self.history.header();
            let stored = match body.zip(item.entry.checks.as_deref()) {
                Some((body, checks)) => range.unpack(body, checks),
                None => self.fetcher.range(range, header.origin()).await.map_err(out_of_reach),
            };
            let stored = stored.map_err(|error| {
                // The fault may lie in messages that were written ahead, and are in none of its steps.
                let (steps, all) = (item.words(header), range.count());
                error.context(match item.rows() < all {
                    true => format!("{steps}, checked with {}", range.words(all, &header.topics)),
                    false => steps,
                })
            })?;
            let played = self.played(&item, &stored, rows.start as usize..rows.end as usize);
            return Ok(Some((item, played)));
        }
        Ok(None)
    }

    fn played(&mut self, item: &Item, stored: &Stored, rows: std::ops::Range<usize>) -> Played {
        let (Item { entry, .. }, index) = (item, &self.history.0);
        let (header, shard) = (self.history.header(), entry.range.shard);
        let stored = stored.slice(rows.clone());
        let was_retried = |row: &usize| {
            index.retried.contains(&item.key(stored.positions.offset(*row), entry.retries, header))
        };
        // A runner takes its messages singly.
        let candidates =
            if entry.stride == 1 && !index.retried.is_empty() { rows.len() } else { 0 };
        let recorded = Recorded {
            step: item.step.max(self.steps.start),
            stride: entry.stride as usize,
            retries: entry.retries,
            deliveries: Facts::expand(&entry.facts).take(rows.end).skip(rows.start).collect(),
            queue: header.queue,
            goes_on: rows.end as u64 == item.rows() && index.joined.contains(&(entry.index + 1)),
            retried: (0..candidates).filter(was_retried).collect(),
        };
        let before = self.places.marks();
        self.places.reach(shard, stored.positions.after(rows.len() - 1));
        Played { shard, stored, before, recorded }
    }
}

fn out_of_reach(error: Error) -> Error {
    use ErrorKind::{Connection, Denied, NotFound, Transient, Unsupported};
    if !matches!(error.kind(), Connection | Transient | NotFound | Denied | Unsupported) {
        return error;
    }
    error.context("the history holds no bodies, and its stream cannot be read").remedy(
        "Give the address and the options with which the stream can be reached, or run `ackline \
         history export` where it can, and use that file",
    )
}

/// A step of a history, to which a reader is [reset](crate::ReaderOptions::reset).
#[derive(Clone, Debug)]
pub struct Reset {
    /// The history's file.
    pub history: PathBuf,
    /// The step, from 1.
    pub step: u64,
}

impl Reset {
    /// The step's messages, and the start of what follows them.
    pub(crate) async fn resolve(&self, stream: &Stream) -> Result<(Vec<Played>, Start)> {
        let (history, step) = (&History::open(&self.history).await?, self.step);
        let header = history.header();
        history.require_step(step)?;
        let is_queue = stream.require_log("").is_err();
        let same = match header.origin {
            _ if is_queue || header.queue => {
                is_queue == header.queue && header.name == stream.name()
            }
            Some(origin) => origin == stream.origin().await?,
            None => header.name == stream.name(),
        };
        if !same {
            let text = "it was recorded on another stream, or on an earlier one of this name";
            let remedy = format!("Reset a reader of the recorded {}, or replay it", header.name);
            return Err(history.blame(Error::new(ErrorKind::Cursor, text).remedy(remedy)));
        }
        let (mut player, mut input) = (Player::new(history, stream, step..step + 1), Vec::new());
        while let Some((_, mut played)) = player.next().await? {
            played.recorded.retried.clear();
            input.push(played);
        }
        if is_queue {
            return Ok((input, Start::Beginning));
        }
        // A message that came again after the step was unfinished at it, so it must not be passed.
        let (entries, mut places) = (history.0.entries.clone(), player.places);
        let own: Vec<_> =
            input.iter().map(|part| (part.shard, part.stored.positions.clone())).collect();
        let marks = on_disk(move || {
            for item in entries {
                let item = item?;
                let range = &item.entry.range;
                let Some(place) = places.0.get_mut(&range.shard) else { continue };
                let in_the_step = |offset: &u64| {
                    own.iter().any(|(shard, own)| {
                        *shard == range.shard
                            && own.count_below(offset + 1) > own.count_below(*offset)
                    })
                };
                let rows = item.rows_before(step + 1) as usize..item.rows() as usize;
                let later = range.offsets().flatten().take(rows.end).skip(rows.start);
                let mut behind = later.take_while(|offset| *offset < place.offset);
                if let Some(offset) = behind.find(|offset| !in_the_step(offset)) {
                    *place =
                        if offset == range.from.offset { range.from } else { Position::at(offset) };
                }
            }
            Ok(places.marks())
        });
        let marks = marks.await.map_err(|error| history.blame(error))?;
        Ok((input, Start::After(Cursor { origin: header.origin(), partial: false, marks })))
    }
}
