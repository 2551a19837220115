//! The history file. `docs/replay.md` gives its layout, which is fixed: a change needs a new
//! version, and must still read this one.
//!
//! A recording that was killed ends in mid-air, maybe in mid-frame, and is read up to there. Damage
//! anywhere else is an error, and so is any cut in an export.

use std::{fs::File, io, os::unix::fs::FileExt, sync::Arc};

use ackline_core::{Bytes, Delivery, Error, ErrorKind, Mark, Result, Shard};
use crc_fast::CrcAlgorithm;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::range::{Range, corrupt};
use crate::cursor::Origin;

const MAGIC: &[u8; 16] = b"ackline history\n";
const VERSION: u32 = 1;
/// The payload of every tally has this length, so that one can be written over another.
const TALLY: usize = 6;

/// What was read. It holds no options, since they may be secret.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Header {
    pub name: String,
    pub topics: Vec<String>,
    pub queue: bool,
    /// Messages were acked one by one, so they had no cursors.
    pub leased: bool,
    pub exported: bool,
    pub origin: Option<Origin>,
    pub start: Vec<Mark>,
    /// The group's commit at open.
    pub consumed: Vec<Mark>,
}

impl Header {
    /// The start of a file.
    pub fn encode(&self) -> Vec<u8> {
        let mut out = [MAGIC.as_slice(), &VERSION.to_le_bytes()].concat();
        frame(self, &mut out);
        out
    }

    /// A stream that did not exist yet is known by its name.
    pub fn origin(&self) -> Origin {
        self.origin.unwrap_or_else(|| Origin::name(&self.name))
    }
}

#[derive(Serialize, Deserialize)]
pub(super) enum Frame {
    Entry(Entry),
    /// How many steps of the entry before it were handed over. If it is not `sure`, at most so many.
    Tally {
        steps: [u8; 4],
        sure: bool,
    },
    /// `unsure` is set in the export of a recording that was not closed.
    End {
        entries: u64,
        unsure: Option<u64>,
    },
}

impl Frame {
    pub fn tally(steps: u32, sure: bool) -> Self {
        Self::Tally { steps: steps.to_le_bytes(), sure }
    }
}

/// One step, or several that follow each other in a range. Then a tally comes after it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Entry {
    /// How many entries lie before it.
    pub index: u64,
    pub link: Link,
    /// The messages in each step but the last.
    pub stride: u32,
    /// How often the reader had handed them over before.
    pub retries: u32,
    pub range: Range,
    /// How many messages in a row have each set of facts, where messages were leased.
    pub facts: Vec<(u32, Facts)>,
    /// Set if the body follows the frame.
    pub checks: Option<Vec<(u64, u64)>>,
}

impl Entry {
    pub fn steps(&self) -> u32 {
        self.range.count().div_ceil(self.stride.into()) as u32
    }

    fn is_sound(&self) -> bool {
        let described: u64 = self.facts.iter().map(|run| u64::from(run.0)).sum();
        self.range.is_sound()
            && self.stride > 0
            && [0, self.range.count()].contains(&described)
            && (self.link == Link::None || self.steps() == 1)
            && (self.link != Link::Joined || self.index > 0)
    }
}

/// What an entry has to do with earlier ones.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Link {
    None,
    /// It is more of the step before it: they reached the user as one batch.
    Joined,
    /// It is a runner's next attempt at a message whose handler failed.
    Retry,
}

/// A [`Delivery`] without its receipt, which would let the holder of the file remove the message.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Facts {
    id: Option<Vec<u8>>,
    count: Option<u32>,
    fairness_key: Option<Vec<u8>>,
}

impl Facts {
    pub fn of<'a>(deliveries: impl Iterator<Item = &'a Delivery>) -> Vec<(u32, Self)> {
        let mut runs: Vec<(u32, Self)> = Vec::new();
        for Delivery { id, count, fairness_key, .. } in deliveries {
            let copy = |bytes: &Option<Bytes>| bytes.as_deref().map(<[u8]>::to_vec);
            let facts = Self { id: copy(id), count: *count, fairness_key: copy(fairness_key) };
            match runs.last_mut() {
                Some(last) if last.1 == facts => last.0 += 1,
                _ => runs.push((1, facts)),
            }
        }
        runs
    }

    pub fn expand(runs: &[(u32, Self)]) -> impl Iterator<Item = Delivery> {
        runs.iter().cloned().flat_map(|(rows, Self { id, count, fairness_key })| {
            let (id, fairness_key) = (id.map(Bytes::from), fairness_key.map(Bytes::from));
            let delivery = Delivery { id, count, fairness_key, ..Delivery::default() };
            std::iter::repeat_n(delivery, rows as usize)
        })
    }
}

fn checksum(bytes: &[u8]) -> [u8; 4] {
    (crc_fast::checksum(CrcAlgorithm::Crc32Iscsi, bytes) as u32).to_le_bytes()
}

/// The length has a checksum of its own, or damage to it could pass for a torn tail.
pub(super) fn frame(value: &impl Serialize, out: &mut Vec<u8>) {
    let payload = postcard::to_stdvec(value).expect("every part has a known length");
    let length = (payload.len() as u32).to_le_bytes();
    for part in [length.as_slice(), &checksum(&length), &payload, &checksum(&payload)] {
        out.extend_from_slice(part);
    }
}

/// An entry in its place.
#[derive(Clone)]
pub(super) struct Item {
    pub entry: Entry,
    /// The number of its first step, from 1.
    pub step: u64,
    /// How many of its steps were handed over.
    pub steps: u32,
    /// Where its body is, if it has one.
    pub body_at: u64,
}

impl Item {
    /// How many of its messages were handed over before this step.
    pub fn rows_before(&self, step: u64) -> u64 {
        let steps = step.saturating_sub(self.step).min(self.steps.into());
        (steps * u64::from(self.entry.stride)).min(self.entry.range.count())
    }

    pub fn rows(&self) -> u64 {
        self.rows_before(u64::MAX)
    }

    pub fn last_step(&self) -> u64 {
        self.step + u64::from(self.steps) - 1
    }

    /// Tells one of its messages from all others, at one of its deliveries.
    pub fn key(&self, offset: u64, retries: u32, header: &Header) -> (Shard, u64, u32) {
        let range = &self.entry.range;
        (range.shard, if header.queue { range.digest } else { offset }, retries)
    }

    /// Its steps and its messages, as errors name them.
    pub fn words(&self, header: &Header) -> String {
        let steps = match self.steps {
            1 => format!("step {}", self.step),
            _ => format!("steps {} to {}", self.step, self.last_step()),
        };
        let id = self.entry.facts.first().and_then(|run| run.1.id.as_deref());
        let messages = match (header.queue, self.rows(), id.map(<[u8]>::escape_ascii)) {
            (false, rows, _) => self.entry.range.words(rows, &header.topics),
            (true, 1, Some(id)) => format!("the message {id}"),
            (true, 1, None) => "1 message".to_owned(),
            (true, rows, Some(id)) => format!("{rows} messages from {id} on"),
            (true, rows, None) => format!("{rows} messages"),
        };
        format!("{steps} ({messages})")
    }
}

/// Reads a file's entries in order. Every call blocks. A clone goes on from the same place.
#[derive(Clone)]
pub(super) struct Entries {
    file: Arc<File>,
    /// A recording may still grow, and is read as it was at first.
    length: u64,
    at: u64,
    pub header: Arc<Header>,
    count: u64,
    last: Option<Item>,
    /// Unless the recording was closed: how many of the last steps may not have been handed over.
    pub unsure: Option<u64>,
    ended: bool,
}

impl Entries {
    pub fn new(file: File) -> Result<Self> {
        let length = file.metadata().map_err(unreadable)?.len();
        let (file, header, unsure) = (Arc::new(file), Arc::default(), Some(0));
        let mut entries =
            Self { file, length, at: 0, header, count: 0, last: None, unsure, ended: false };
        let start = entries.bytes(MAGIC.len() as u64 + 4)?.unwrap_or_default();
        let Some(Ok(version)) = start.strip_prefix(MAGIC).map(<[u8; 4]>::try_from) else {
            return Err(Error::new(ErrorKind::Data, "it is not a history")
                .remedy("Give a file that --record or `ackline history export` has made"));
        };
        let version = u32::from_le_bytes(version);
        if version != VERSION {
            let text = format!("its format is version {version}, and this ackline reads {VERSION}");
            return Err(Error::new(ErrorKind::Data, text).remedy("Use a newer ackline"));
        }
        let header = entries.frame().map_err(|error| error.context("its header"))?;
        let mut header: Header = header.ok_or_else(|| corrupt("it is cut short in its header"))?;
        // They are shown on terminals, and the file may be anybody's.
        for name in header.topics.iter_mut().chain([&mut header.name]) {
            *name = name.replace(char::is_control, "\u{fffd}");
        }
        header.start.sort_by_key(|mark| mark.shard);
        entries.header = Arc::new(header);
        Ok(entries)
    }

    pub fn read(&self, at: u64, length: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length as usize];
        self.file.read_exact_at(&mut bytes, at).map_err(unreadable).map(|()| bytes)
    }

    fn bytes(&mut self, length: u64) -> Result<Option<Vec<u8>>> {
        if length > self.length - self.at {
            return Ok(None);
        }
        self.at += length;
        self.read(self.at - length, length).map(Some)
    }

    /// After a loss of power, a file may be longer than what reached the disk.
    fn is_blank_from(&self, start: u64) -> Result<bool> {
        const PIECE: u64 = 1 << 16;
        for at in (start..self.length).step_by(PIECE as usize) {
            if self.read(at, PIECE.min(self.length - at))?.iter().any(|byte| *byte != 0) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// `None` at a torn tail.
    fn frame<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        let start = self.at;
        let damaged = || corrupt(format!("the file is damaged at byte {start}"));
        let Some(head) = self.bytes(8)? else { return Ok(None) };
        let length = [head[0], head[1], head[2], head[3]];
        if checksum(&length) != head[4..] {
            return if self.is_blank_from(self.at)? { Ok(None) } else { Err(damaged()) };
        }
        let length = u32::from_le_bytes(length);
        let Some(rest) = self.bytes(u64::from(length) + 4)? else { return Ok(None) };
        let (payload, sum) = rest.split_at(length as usize);
        if checksum(payload) != sum {
            let overwritten = payload.len() == TALLY && self.at == self.length;
            let torn = overwritten || self.is_blank_from(self.at - 4)?;
            return if torn { Ok(None) } else { Err(damaged()) };
        }
        postcard::from_bytes(payload).map(Some).map_err(|_| damaged())
    }

    fn after_the_last(&self, error: Error) -> Error {
        match &self.last {
            Some(last) => error.context(format!("after {}", last.words(&self.header))),
            None => error.context("before step 1"),
        }
    }

    fn torn(&self) -> Result<Option<Item>> {
        if !self.header.exported {
            return Ok(None);
        }
        let error = corrupt("the export is cut short").remedy("Copy it again, or export it again");
        Err(self.after_the_last(error))
    }

    fn advance(&mut self) -> Result<Option<Item>> {
        let entry = match self.frame().map_err(|error| self.after_the_last(error))? {
            None => return self.torn(),
            Some(Frame::Entry(entry)) if entry.is_sound() => entry,
            Some(Frame::End { entries, unsure }) => {
                self.unsure = unsure;
                let fault = match entries == self.count {
                    true if self.at == self.length => return Ok(None),
                    true => "the file goes on past its end",
                    false => "the last entries are skipped",
                };
                return Err(self.after_the_last(corrupt(fault)));
            }
            Some(_) => return Err(self.after_the_last(corrupt("an entry is malformed"))),
        };
        let step = self.last.as_ref().map_or(0, Item::last_step);
        let step = step + u64::from(entry.link != Link::Joined);
        let mut item = Item { step, steps: entry.steps(), body_at: self.at, entry };
        let blame = |item: &Item, header: &Header, error: Error| error.context(item.words(header));
        if item.entry.index < self.count {
            return Err(blame(&item, &self.header, corrupt("it is repeated, or out of its place")));
        }
        if item.entry.index > self.count {
            let text = format!("entries are skipped, up to {}", item.words(&self.header));
            return Err(self.after_the_last(corrupt(text)));
        }
        if item.entry.checks.is_some() {
            if item.entry.range.size > self.length - self.at {
                return self.torn();
            }
            self.at += item.entry.range.size;
        } else if self.header.queue || self.header.exported {
            return Err(blame(&item, &self.header, corrupt("it has no body")));
        }
        if item.steps > 1 {
            let tally = self.frame().map_err(|error| blame(&item, &self.header, error))?;
            let (steps, sure) = match tally {
                Some(Frame::Tally { steps, sure }) => (u32::from_le_bytes(steps), sure),
                Some(_) => (0, true),
                None if self.header.exported => return self.torn(),
                None => {
                    self.at = self.length;
                    (item.steps, false)
                }
            };
            if !(1..=item.steps).contains(&steps) {
                return Err(blame(&item, &self.header, corrupt("its tally is missing or wrong")));
            }
            item.steps = steps;
            self.unsure = Some(if sure { 0 } else { u64::from(steps) - 1 });
        }
        self.count += 1;
        self.last = Some(item.clone());
        Ok(Some(item))
    }
}

impl Iterator for Entries {
    type Item = Result<Item>;

    fn next(&mut self) -> Option<Result<Item>> {
        let next = if self.ended { None } else { self.advance().transpose() };
        self.ended = !matches!(next, Some(Ok(_)));
        next
    }
}

fn unreadable(cause: io::Error) -> Error {
    Error::io("read it", &cause)
}
