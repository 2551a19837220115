//! One step by itself, for a history that is kept elsewhere, such as a workflow's.

use std::{fmt, str::FromStr};

use ackline_core::{Bytes, Error, ErrorKind, Mark, Result};
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};

use super::{
    Fetcher, Header, Played, Recorded, offline,
    play::Places,
    range::{Range, Stored, corrupt, lay_out},
};
use crate::{MessageBatch, Reader, ReaderOptions, Stream, codec, cursor::Origin};

const VERSION: u32 = 1;

/// Some messages of a log by their ranges and digests, in the order in which they were delivered.
///
/// Its text is a line of JSON, with no address, no message and no secret in it. The *stored bytes*
/// that go with it hold the messages as they are in the stream, before any codec.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    v: u32,
    origin: Origin,
    before: Vec<Mark>,
    ranges: Vec<Range>,
    /// What its messages give as their topics. It is empty if the address names none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub topics: Vec<String>,
}

fn pack(stored: &Stored, out: &mut Vec<u8>) {
    out.extend(postcard::to_stdvec(&stored.checks()).expect("a list has a known length"));
    lay_out(&stored.batch, &mut |part| out.extend_from_slice(part));
}

impl Step {
    /// The step and the stored bytes of batches that one reader of a log gave in this order.
    pub fn describe(batches: &[MessageBatch]) -> Result<(Self, Vec<u8>)> {
        let no_place = || Error::usage("a step needs messages that have cursors");
        let first = batches.first().and_then(|batch| batch.get(0)).ok_or_else(no_place)?;
        let mut cursor = first.cursor().filter(|cursor| !cursor.partial).ok_or_else(no_place)?;
        let (mut ranges, mut bytes) = (Vec::new(), Vec::new());
        for taking in batches.iter().filter(|batch| !batch.is_empty()).map(MessageBatch::taking) {
            if ranges.is_empty() {
                cursor = cursor.with(Mark { shard: taking.shard, position: taking.from });
            }
            ranges.push(Range::of(taking.shard, taking.from, &taking.stored));
            pack(&taking.stored, &mut bytes);
        }
        let (origin, before, topics) = (cursor.origin, cursor.marks, first.named_topics());
        Ok((Self { v: VERSION, origin, before, ranges, topics }, bytes))
    }

    /// Its ranges, in words.
    pub fn places(&self) -> String {
        let words: Vec<_> = self.ranges.iter().map(|range| words(range, &self.topics)).collect();
        words.join(", ")
    }

    /// Verifies stored bytes, and gives their messages with the cursors that they had. Acks and
    /// nacks do nothing. `stream` is not read: it gives its name and its codec.
    pub async fn load(
        &self,
        mut bytes: Bytes,
        stream: Option<&Stream>,
    ) -> Result<Vec<MessageBatch>> {
        let header = Header {
            name: stream.map_or("the recorded stream", Stream::name).to_owned(),
            topics: self.topics.clone(),
            origin: Some(self.origin),
            ..Header::default()
        };
        let (mut places, mut parts) = (Places::new(&self.before), Vec::new());
        for (index, range) in self.ranges.iter().enumerate() {
            let blame = |error: Error| error.context(words(range, &header.topics)).on(&header.name);
            let (checks, rest) = postcard::take_from_bytes::<Vec<(u64, u64)>>(&bytes)
                .map_err(|_| blame(corrupt("its body is missing or malformed")))?;
            // Whatever is left over makes the last range the wrong size.
            let most = if index + 1 < self.ranges.len() { range.size as usize } else { usize::MAX };
            bytes = bytes.slice_ref(rest);
            let body = bytes.split_to(most.min(bytes.len()));
            let stored = range.unpack(body, &checks).map_err(blame)?;
            let (count, before) = (stored.batch.len(), places.marks());
            places.reach(range.shard, stored.positions.after(count - 1));
            let recorded = Recorded { step: 1, stride: count, ..Recorded::default() };
            parts.push(Ok(Played { shard: range.shard, stored, before, recorded }));
        }
        let mut options = ReaderOptions::default();
        if let Some(stream) = stream {
            options.codec = codec::compose(stream, None, None).await?;
        }
        let reader =
            Reader::replaying(offline(&header), options, &header, stream::iter(parts).boxed());
        let mut batches = Vec::new();
        while let Some(batch) = reader.next_batch().await? {
            batches.push(batch);
        }
        Ok(batches)
    }
}

fn words(range: &Range, topics: &[String]) -> String {
    range.words(range.count(), topics)
}

impl Fetcher {
    /// The stored bytes of a step, read from the stream again and verified. An error names the
    /// range. Cancelling it costs the connection and nothing else.
    pub async fn fetch(&mut self, step: &Step) -> Result<Vec<u8>> {
        self.expect(&step.before);
        let mut bytes = Vec::new();
        for range in &step.ranges {
            let stored = self.range(range, step.origin).await.map_err(|error| {
                error.context(words(range, &self.stream.topics())).on(self.stream.name())
            })?;
            pack(&stored, &mut bytes);
        }
        Ok(bytes)
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}

impl FromStr for Step {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let sound = |step: &Self| {
            step.v == VERSION && !step.ranges.is_empty() && step.ranges.iter().all(Range::is_sound)
        };
        serde_json::from_str(text).ok().filter(sound).ok_or_else(|| {
            Error::new(ErrorKind::Data, "the step is damaged, or was made by a newer ackline")
        })
    }
}
