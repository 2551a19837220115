//! Sorting messages into the windows that they belong to, within a limit on memory.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Range,
    sync::Arc,
    time::Duration,
};

use ackline::{Bytes, Error, ErrorKind, MessageBatch, Result, Time};

use crate::{
    EventTime, Row, Segments, WindowOptions,
    feed::{Track, Tracks},
    later, nanos,
    rows::Pile,
    slots::{Coverage, Slots},
    stamp::{Stamper, bad},
    time_at,
};

/// A time this far past both the clock and the windows is a mistake.
const FAR: Duration = Duration::from_secs(24 * 3600);
const BAD_SHOWN: usize = 10;
/// What a window takes while it is still empty.
const BUCKET_BYTES: usize = 1024;

/// Windows of one length, from `start` until `end`.
#[derive(Clone, Copy)]
pub(crate) struct Grid {
    pub start: Time,
    /// A time at which one of them begins.
    pub phase: Time,
    pub every: i128,
    pub end: Option<Time>,
}

impl Grid {
    /// The window that begins at `since`. It ends at the next whole stride.
    pub fn window(&self, since: Time) -> Range<Time> {
        let until = time_at(nanos(self.floor(since)) + self.every);
        since..self.end.map_or(until, |end| end.min(until))
    }

    fn floor(&self, time: Time) -> Time {
        time_at(nanos(time) - (nanos(time) - nanos(self.phase)).rem_euclid(self.every))
    }
}

/// What has arrived for one window.
#[derive(Default)]
pub(crate) struct Bucket {
    pub messages: Pile,
    /// Messages of other times that carry rows of this window, or fill one of its slots.
    pub neighbours: Pile,
    pub coverage: Option<Coverage>,
    pub stragglers: u64,
    bytes: usize,
}

/// The messages with no usable time.
#[derive(Clone, Default)]
pub(crate) struct Bad {
    pub count: u64,
    pub first: Vec<String>,
}

pub(crate) struct Sorter {
    pub options: Arc<WindowOptions>,
    pub grid: Grid,
    /// Where the current window begins.
    pub since: Time,
    pub slots: Option<Slots>,
    /// The number of each expected key.
    keys: HashMap<Bytes, usize>,
    buckets: BTreeMap<Time, Bucket>,
    /// Windows from this one on did not fit, and must be read again.
    pub horizon: Option<Time>,
    late: Bucket,
    bytes: usize,
    pub bad: Bad,
    stamper: Stamper,
    /// Whether any message has had a usable time, and whether any has belonged to a window.
    timed: bool,
    placed: bool,
    /// The first failure among the messages that only tested a seek.
    probe_failure: Option<String>,
}

/// A message that belongs to the windows lies before the place that a seek found.
pub(crate) struct WrongSeek;

impl Sorter {
    pub fn new(options: Arc<WindowOptions>, grid: Grid, since: Time) -> Self {
        let origin = if options.is_gps() { nanos(since) - since.gps_nanos() } else { 0 };
        Self {
            slots: options.sample_rate.map(|rate| Slots::new(rate, origin)),
            keys: options.expect_keys.iter().cloned().zip(0..).collect(),
            options,
            grid,
            since,
            buckets: BTreeMap::new(),
            horizon: None,
            late: Bucket::default(),
            bytes: 0,
            bad: Bad::default(),
            stamper: Stamper::default(),
            timed: false,
            placed: false,
            probe_failure: None,
        }
    }

    /// For windows that go on from earlier ones, which have shown the settings to be right.
    pub fn trusted(self) -> Self {
        Self { timed: true, placed: true, ..self }
    }

    /// The times of a window that count.
    pub fn spans(&self, window: Range<Time>) -> Segments {
        match &self.options.segments {
            Some(segments) => segments.within(window).collect(),
            None => window.into(),
        }
    }

    pub fn bucket(&mut self, since: Time) -> &mut Bucket {
        if !self.buckets.contains_key(&since) {
            let (spans, keys) = (self.spans(self.grid.window(since)), self.keys.len().max(1));
            let coverage = self.slots.map(|slots| Coverage::new(slots, spans, keys));
            self.bytes += BUCKET_BYTES;
            self.buckets
                .insert(since, Bucket { coverage, bytes: BUCKET_BYTES, ..Bucket::default() });
        }
        self.buckets.entry(since).or_default()
    }

    pub fn sort(
        &mut self,
        batch: &MessageBatch,
        tracks: &mut Tracks,
    ) -> Result<Result<(), WrongSeek>> {
        let far = later(Time::now().max(self.grid.end.unwrap_or(self.since)), FAR);
        let mut targets = Vec::new();
        for message in batch.iter() {
            let Some(mark) = message.mark().filter(|mark| self.options.reads(mark.shard)) else {
                break;
            };
            let (track, offset) = (tracks.entry(mark.shard).or_default(), mark.position.offset - 1);
            track.position = mark.position;
            let record = message.record();
            let time = match self.stamper.stamp(&record, &self.options) {
                Ok(time) if time <= far => time,
                found => {
                    let cause = found.map_or_else(
                        |error| error,
                        |time| bad(format!("its time, {time}, is far in the future")),
                    );
                    self.reject(cause.context(message.place()), offset, track)?;
                    continue;
                }
            };
            if offset < track.sought && time >= self.grid.start {
                return Ok(Err(WrongSeek));
            }
            self.timed = true;
            // It goes once to each window that holds its own time, a row's, or the start of its slot.
            let slot = self
                .slots
                .map(|slots| slots.start(slots.of(time)))
                .filter(|start| *start >= self.since);
            targets.clear();
            for (index, &at) in [time].iter().chain(&self.stamper.rows).chain(&slot).enumerate() {
                let counts =
                    self.options.segments.as_ref().is_none_or(|segments| segments.contains(at));
                let window = (at >= self.since).then(|| self.grid.floor(at).max(self.since));
                match self.grid.end.filter(|end| at >= *end) {
                    _ if at < self.grid.start || at > far => {}
                    // A cursor may yet go on past the end.
                    Some(end) => track.owe(offset, end),
                    None if counts => targets.push((window, index > 0)),
                    None => {}
                }
            }
            targets.sort_unstable();
            targets.dedup_by_key(|target| target.0);
            for &(window, neighbour) in &targets {
                let row = Row { time, shard: mark.shard, offset, record: record.clone() };
                self.place(row, window, neighbour, track)?;
            }
            track.observe(self.stamper.rows.iter().copied().fold(time, Time::min));
        }
        Ok(Ok(()))
    }

    fn reject(&mut self, error: Error, offset: u64, track: &Track) -> Result<()> {
        if offset < track.sought {
            self.probe_failure.get_or_insert_with(|| error.message().to_owned());
        } else if offset >= track.seen {
            let may_belong = |time: &Time| {
                *time >= self.grid.start && self.grid.end.is_none_or(|end| *time < end)
            };
            if self.stamper.readings.iter().any(may_belong) {
                return Err(error.remedy(
                    "Say how it is written (--time-format, time_format), as in '%m/%d/%Y %H:%M'",
                ));
            }
            if self.options.strict {
                return Err(error);
            }
            self.bad.count += 1;
            if self.bad.first.len() < BAD_SHOWN {
                self.bad.first.push(error.message().to_owned());
            }
        }
        Ok(())
    }

    /// With no window, it belongs to one that has been handed over.
    fn place(
        &mut self,
        row: Row<'_>,
        window: Option<Time>,
        neighbour: bool,
        track: &mut Track,
    ) -> Result<()> {
        self.placed = true;
        let Some(window) = window else {
            if row.offset >= track.seen {
                self.late.bytes += Pile::cost(&row.record);
                self.bytes += Pile::cost(&row.record);
                self.late.messages.push(row);
            }
            return self.make_room();
        };
        track.owe(row.offset, window);
        if self.horizon.is_some_and(|horizon| window >= horizon) {
            return Ok(());
        }
        let straggles = !neighbour && track.has_passed(self.grid.window(window).end);
        self.add(row, window, neighbour).stragglers += u64::from(straggles);
        self.make_room()
    }

    pub fn add(&mut self, row: Row<'_>, window: Time, neighbour: bool) -> &mut Bucket {
        let key = if self.keys.is_empty() {
            Some(0)
        } else {
            row.record.key.and_then(|key| self.keys.get(key)).copied()
        };
        let cost = Pile::cost(&row.record);
        self.bytes += cost;
        let bucket = self.bucket(window);
        bucket.bytes += cost;
        if let (Some(coverage), Some(key)) = (&mut bucket.coverage, key) {
            coverage.add(key, row.time);
        }
        if neighbour {
            bucket.neighbours.push(row)
        } else {
            bucket.messages.push(row)
        }
        bucket
    }

    /// Gives up the furthest read-ahead. Only the current window cannot be read again later.
    fn make_room(&mut self) -> Result<()> {
        while self.bytes > self.options.max_bytes {
            let Some(furthest) =
                self.buckets.last_entry().filter(|bucket| *bucket.key() > self.since)
            else {
                let text = format!(
                    "the window is over the size limit of {} bytes",
                    self.options.max_bytes
                );
                return Err(Error::new(ErrorKind::TooLarge, text)
                    .remedy("Read it as shorter, consecutive windows, or raise the limit (--max-bytes, max_bytes)"));
            };
            self.horizon = Some(*furthest.key());
            self.bytes -= furthest.remove().bytes;
        }
        Ok(())
    }

    /// Refuses to call a window empty if the times cannot be found, or look like another unit.
    pub fn check_times(&self) -> Result<()> {
        if self.placed {
            return Ok(());
        }
        let window = self.grid.window(self.since);
        self.stamper
            .check_unit(&(window.start..self.grid.end.unwrap_or(window.end)), &self.options)?;
        match self.bad.first.first().or(self.probe_failure.as_ref()).filter(|_| !self.timed) {
            Some(cause) => Err(bad(format!("no message has a usable time, as with {cause}"))
                .remedy("Check the name of the time field or header, and the time unit")),
            None => Ok(()),
        }
    }

    /// What helps to find a mistake in the settings, while no message has belonged to any window.
    pub fn why_empty(&self) -> Option<String> {
        match (&self.options.time, self.stamper.span()) {
            _ if self.placed => None,
            (EventTime::Message, _) => {
                Some("it goes by the messages' own times, and no field".into())
            }
            (_, span) => {
                span.map(|(first, last)| format!("the times read go from {first} to {last}"))
            }
        }
    }

    /// Ends the current window. Gives what it has, and the late and the bad messages since the last.
    pub fn turn_over(&mut self) -> (Bucket, Pile, Bad) {
        self.bucket(self.since);
        let bucket = self.buckets.remove(&self.since).unwrap_or_default();
        let late = std::mem::take(&mut self.late);
        self.bytes -= bucket.bytes + late.bytes;
        self.since = self.grid.window(self.since).end;
        (bucket, late.messages, std::mem::take(&mut self.bad))
    }
}
