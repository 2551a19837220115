//! Turns librdkafka's messages into batches, and keeps each partition's place.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use ackline_core::{
    Assignment, BatchBuilder, Error, ErrorClass, ErrorKind, Fetched, Headers, LogEvent, Mark,
    Position, Positions, RecordRef, Shard,
};

use super::fetch_size::FetchSize;
use super::start::rewritten;
use crate::config::Config;
use crate::error::classify;
use crate::ffi::{Code, Consumer, Failure, Message};

/// The most messages taken at once. More would leave the processor's cache before they were copied.
const TAKE: usize = 1024;

const BATCH_BYTES: usize = 1 << 20;

/// How often to ask which transaction markers have been passed. An end that is a marker is otherwise
/// told only by a fetch that finds nothing, which a busy writer can put off for ever.
const MARKER_CHECK: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Progress {
    /// For each partition that is being read, the place after all that was put in `ready`.
    next: BTreeMap<Shard, Position>,
    ready: VecDeque<LogEvent>,
    /// Comes after `ready`. While it stands, nothing more is taken.
    fault: Option<Fault>,
    markers_checked: Option<Instant>,
    headers: Vec<u8>,
    /// Unless the user has fixed it.
    fetch_size: Option<FetchSize>,
}

pub enum Fault {
    Final(Error),
    /// librdkafka goes on trying.
    Reported(Failure),
    OutOfRange {
        shard: Shard,
        offset: u64,
        text: String,
    },
}

/// A position's check is one more than the leader epoch of the message before it, as zero means none.
fn check(epoch: i32) -> u64 {
    (i64::from(epoch) + 1).max(0) as u64
}

pub fn epoch(position: Position) -> Option<i32> {
    position.check.checked_sub(1)?.try_into().ok()
}

impl Progress {
    pub fn new(consumer: &Consumer, config: &Config) -> Self {
        let fetch_size = (!config.fixes_fetch_size()).then(|| FetchSize::new(consumer));
        Self { fetch_size, ..Self::default() }
    }

    pub fn start(&mut self, assignment: &Assignment) {
        self.next.insert(assignment.shard, assignment.start);
    }

    pub fn stop(&mut self, shards: &[Shard]) {
        shards.iter().for_each(|shard| _ = self.next.remove(shard));
        self.ready.retain(|event| match event {
            LogEvent::Messages(Fetched { shard, .. }) | LogEvent::Reached(Mark { shard, .. }) => {
                self.next.contains_key(shard)
            }
            _ => true,
        });
    }

    pub fn fault(&self) -> Option<&Fault> {
        self.fault.as_ref()
    }

    pub fn clear_fault(&mut self) {
        self.fault = None;
    }

    pub fn pop(&mut self) -> Option<LogEvent> {
        self.ready.pop_front()
    }

    /// Whether an event is ready. None is once librdkafka has nothing more, or at a fault.
    pub fn fill(&mut self, consumer: &Consumer, config: &Config) -> bool {
        while self.ready.is_empty() && self.fault.is_none() {
            let messages = consumer.take(TAKE);
            if let Some(size) = &mut self.fetch_size {
                size.note(consumer, &messages);
            }
            let mut reported = None;
            for run in messages.chunk_by(Message::continues) {
                match self.add(consumer.shard_of(&run[0]), run, config) {
                    Ok(()) => {}
                    // The messages after it have been taken, and will not come again.
                    Err(Fault::Reported(failure)) if passes(&failure) => reported = Some(failure),
                    Err(fault) => {
                        self.fault = Some(fault);
                        return !self.ready.is_empty();
                    }
                }
            }
            self.fault = reported.map(Fault::Reported);
            self.pass_markers(consumer, config);
            if messages.is_empty() {
                break;
            }
        }
        !self.ready.is_empty()
    }

    /// Adds one error, or consecutive messages of one partition.
    fn add(
        &mut self,
        shard: Option<Shard>,
        mut run: &[Message<'_>],
        config: &Config,
    ) -> Result<(), Fault> {
        let reading = shard.and_then(|shard| Some((shard, *self.next.get(&shard)?)));
        let offset = run[0].offset();
        let (shard, mut next) = match (run[0].check(), reading) {
            (Ok(()), Some(reading)) => reading,
            (Err(failure), None) if shard.is_none() => return Err(Fault::Reported(failure)),
            (_, None) => return Ok(()),
            (Err(failure), Some((shard, next))) => {
                let offset = offset.max(next.offset);
                return match failure.code {
                    Code::PartitionEOF => {
                        self.reach(shard, offset);
                        Ok(())
                    }
                    Code::AutoOffsetReset => {
                        Err(Fault::OutOfRange { shard, offset, text: failure.text })
                    }
                    _ if passes(&failure) => Err(Fault::Reported(failure)),
                    _ => Err(unreadable(&failure, config, shard, offset)),
                };
            }
        };
        while !run.is_empty() {
            let (mut rows, mut bytes) = (0, 0);
            while rows < run.len() && bytes < BATCH_BYTES {
                (rows, bytes) = (rows + 1, bytes + run[rows].value().map_or(0, <[u8]>::len));
            }
            let (mut batch, mut positions) =
                (BatchBuilder::with_capacity(rows, bytes), Positions::default());
            let copied = run[..rows].iter().try_for_each(|message| {
                let (offset, epoch) = (message.offset(), message.epoch());
                if offset < next.offset {
                    let same = [0, check(epoch)].contains(&next.check) || offset + 1 < next.offset;
                    return if same { Ok(()) } else { Err(replaced(config, shard, offset)) };
                }
                (message.pack_headers(epoch, &mut self.headers))
                    .map_err(|failure| unreadable(&failure, config, shard, offset))?;
                let headers = Headers::from_packed(&self.headers);
                let (value, key, time) = (message.value(), message.key(), message.time());
                batch.push(RecordRef { value, key, headers, time });
                next = Position { offset: offset + 1, check: check(epoch) };
                positions.push(offset, 1, next.check);
                Ok(())
            });
            self.next.insert(shard, next);
            if !batch.is_empty() {
                let batch = batch.finish();
                self.ready.push_back(LogEvent::Messages(Fetched { shard, batch, positions }));
            }
            copied?;
            run = &run[rows..];
        }
        Ok(())
    }

    fn reach(&mut self, shard: Shard, offset: u64) {
        if let Some(next) = self.next.get_mut(&shard).filter(|next| next.offset < offset) {
            *next = Position::at(offset);
            self.ready.push_back(LogEvent::Reached(Mark { shard, position: *next }));
        }
    }

    fn pass_markers(&mut self, consumer: &Consumer, config: &Config) {
        let now = Instant::now();
        if self.markers_checked.is_some_and(|checked| now - checked < MARKER_CHECK) {
            return;
        }
        self.markers_checked = Some(now);
        let entries: Vec<_> = self.next.keys().map(|shard| config.entry(*shard, 0)).collect();
        for entry in consumer.positions(&entries).unwrap_or_default() {
            if let (Some(shard), Ok(offset)) = (config.shard(&entry), entry.offset.try_into()) {
                self.reach(shard, offset);
            }
        }
    }
}

/// Whether librdkafka may get past this failure without skipping anything.
pub fn passes(failure: &Failure) -> bool {
    let error = classify(failure);
    error.class() != ErrorClass::Permanent || error.kind() == ErrorKind::NotFound
}

#[cold]
fn unreadable(failure: &Failure, config: &Config, shard: Shard, offset: u64) -> Fault {
    let place = format!("cannot read {} at offset {offset}", config.place(shard));
    Fault::Final(classify(failure).context(place))
}

#[cold]
fn replaced(config: &Config, shard: Shard, offset: u64) -> Fault {
    let place = config.place(shard);
    Fault::Final(rewritten(format!("offset {offset} of {place} is not the message that was read")))
}
