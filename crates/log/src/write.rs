//! One writer: dedupes a batch, appends it, and applies the stream's retention now and then.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use ackline_core::{Batch, Fate, Outcomes, Place, Result, Retention};

use crate::{
    append::Appender,
    config::{Config, Durability},
    folder,
    frame::{Draft, Stamp},
    producer::{Producer, Resent},
    stream::Stream,
    trim,
};

/// A busy writer applies retention this often, and also for each eighth of the size limit.
const RETAIN_EVERY: Duration = Duration::from_secs(10);

pub(crate) struct Writer {
    stream: Arc<Stream>,
    appender: Appender,
    producer: Option<Producer>,
    /// An append failed, and may have been stored all the same.
    unsure: bool,
    /// When retention was last applied, and the bytes written since.
    retained: (Instant, u64),
}

impl Writer {
    /// Opens the stream, and makes it if it is missing.
    pub fn open(config: &Config, producer: Option<&str>) -> Result<Self> {
        folder::create(config, Retention::default())?;
        let stream = Stream::open(config)?;
        let appender = Appender::new(stream.clone())?;
        let producer = producer.map(|id| Producer::open(stream.clone(), id)).transpose()?;
        let retained = (Instant::now(), 0);
        let mut writer = Self { stream, appender, producer, unsure: true, retained };
        writer.catch_up()?;
        Ok(writer)
    }

    fn catch_up(&mut self) -> Result<()> {
        if self.unsure {
            let head = self.appender.turn(Durability::Sync)?.head;
            self.producer.as_mut().map_or(Ok(()), |producer| producer.catch_up(&head))?;
            self.unsure = false;
        }
        Ok(())
    }

    /// Stores what is new in a batch. `sequences` matter only under a producer id. Nothing is
    /// stored behind a message that fails.
    pub fn send(&mut self, batch: &Batch, sequences: &[u64]) -> Outcomes {
        let (mut outcomes, mut row) = (Outcomes::default(), 0);
        while row < batch.len() {
            let (count, fate) = (self.send_from(batch, row, sequences))
                .unwrap_or_else(|error| (batch.len() - row, Fate::Failed(error)));
            outcomes.push(count, fate);
            row += count;
        }
        let limit = self.stream.meta.retention.max_bytes.unwrap_or(u64::MAX);
        if self.retained.1 > (limit / 8).max(64 << 10) || self.retained.0.elapsed() > RETAIN_EVERY {
            self.retain();
        }
        outcomes
    }

    /// Settles as many messages from `row` on as share one fate.
    fn send_from(&mut self, batch: &Batch, row: usize, sequences: &[u64]) -> Result<(usize, Fate)> {
        self.catch_up()?;
        let (mut count, mut stamp) = (batch.len() - row, Stamp::default());
        if let Some(producer) = &mut self.producer {
            if row == 0 {
                producer.check_no_hole(sequences)?;
            }
            stamp = Stamp { producer: producer.tag, sequence: sequences[row] };
            if stamp.sequence < producer.next {
                match producer.compare(batch, row, stamp.sequence)? {
                    Resent::Stored(count) => return Ok((count, Fate::Duplicate)),
                    Resent::Lost(lost) => count = lost,
                }
            }
        }
        let place = self.append(&batch.slice(row..row + count), stamp)?;
        Ok((count, Fate::Stored(Some(place))))
    }

    fn append(&mut self, batch: &Batch, stamp: Stamp) -> Result<Place> {
        let Config { durability, segment_bytes, .. } = self.stream.config;
        let drafts = Draft::split(batch, stamp, self.appender.stored);
        let mut turn = self.appender.turn(durability)?;
        if turn.head.end.byte >= segment_bytes {
            turn.roll()?;
        }
        if let Some(producer) = &mut self.producer {
            producer.announce(turn.head.end)?;
        }
        let place = turn.append(&drafts, durability).inspect_err(|_| self.unsure = true)?;
        if let Some(producer) = &mut self.producer {
            producer.advance(stamp.sequence + batch.len() as u64);
        }
        self.retained.1 += batch.memory() as u64;
        Ok(place)
    }

    /// The messages are stored whatever happens here, so a failure is only logged.
    fn retain(&mut self) {
        self.retained = (Instant::now(), 0);
        if let Err(error) = trim::retain(&self.stream) {
            tracing::warn!("{}: retention was not applied: {error}", self.stream.config.name);
        }
    }

    /// Syncs what `durability=os` left unsynced. The rest only saves later work.
    pub fn close(mut self) -> Result<()> {
        let (mut head, mut tidied) = (self.stream.head()?, Ok(()));
        if head.synced != head.end || head.length > head.end.byte {
            let mut turn = self.appender.turn(Durability::Sync)?;
            (head, tidied) = (turn.head, turn.drop_reserve());
        }
        let producer = self.producer.take().filter(|_| !self.unsure);
        let noted =
            tidied.and_then(|()| producer.map_or(Ok(()), |producer| producer.close(head.end)));
        // A synced head lets the next process tell damage to the last frame from a torn tail.
        if let Err(error) = noted.and_then(|()| self.stream.sync_head()) {
            tracing::debug!(%error, "the next writer will have more to check");
        }
        self.retain();
        Ok(())
    }
}
