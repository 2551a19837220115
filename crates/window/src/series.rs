//! Reading windows: how far to read, and how long to wait.

use std::{
    collections::{BTreeMap, HashSet},
    ops::Range,
    sync::Arc,
    time::Duration,
};

use ackline::{
    Cursor, Error, ErrorClass, ErrorKind, Position, Reader, Result, RetryPolicy, Shard, Stream,
    Time, driver::Locate,
};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::{
    Ending, Report, SeekClock, Segments, ShardReport, ShardState, Window, WindowCursor,
    WindowOptions,
    feed::{self, Track, Tracks},
    later, nanos,
    slots::Coverage,
    sorter::{Bad, Grid, Sorter, WrongSeek},
    time_at,
    window::Contents,
};

/// Offsets with no message are passed without a word, so a reader that is behind looks this often.
const GLANCE: Duration = Duration::from_millis(10);
/// For this long, heads that were sampled after a window's deadline serve the next windows too.
const FRESH: Duration = Duration::from_secs(1);
/// A lone window that ends further ahead than this says that it waits.
const LONG_WAIT: Duration = Duration::from_secs(60);

/// Reads the messages of `span`, and waits for missing ones until its end and the latency timeout
/// have passed. Partial data is a result: see [`Window::require_complete`].
pub async fn window(stream: &Stream, span: Range<Time>, options: WindowOptions) -> Result<Window> {
    Windows::one(stream, span, options).await?.single().await
}

/// Consecutive windows over one connection. What it reads ahead is kept for the windows to come.
pub struct Windows {
    stream: Stream,
    options: Arc<WindowOptions>,
    sorter: Sorter,
    /// A cursor of this stream, from which others are made.
    base: Cursor,
    tracks: Tracks,
    reader: Option<Reader>,
    /// The heads, and the time just before they were sampled.
    heads: Option<(BTreeMap<Shard, u64>, Time)>,
    /// The offset up to which each shard must be read for the current window.
    targets: BTreeMap<Shard, u64>,
    rescanned: bool,
    stop: CancellationToken,
    ended: bool,
}

impl Windows {
    /// Windows of length `every`, from the one that holds `since`. They are aligned to whole
    /// multiples of it from their [origin](WindowOptions::origin). The last is cut at `until`.
    pub async fn open(
        stream: &Stream,
        since: Time,
        until: Option<Time>,
        every: Duration,
        options: WindowOptions,
    ) -> Result<Self> {
        until.map_or(Ok(()), |until| check_span(&(since..until)))?;
        Self::begin(stream, grid(since, until, every, &options)?, options).await
    }

    /// Just one window, for a caller that needs to [stop](Self::stopper) it.
    pub async fn one(stream: &Stream, span: Range<Time>, options: WindowOptions) -> Result<Self> {
        check_span(&span)?;
        if options.origin.is_some() {
            return Err(Error::usage("only consecutive windows have an origin"));
        }
        let windows = Self::begin(stream, whole(&span), options).await?;
        if span.end > later(Time::now(), LONG_WAIT) {
            tracing::warn!("{}: waiting for the window's end, at {}", stream.name(), span.end);
        }
        Ok(windows)
    }

    /// The windows after the one that gave the cursor. Nothing is repeated or left out, and what
    /// has come for earlier windows meanwhile is late.
    pub async fn resume(
        stream: &Stream,
        after: &WindowCursor,
        until: Option<Time>,
        every: Duration,
        options: WindowOptions,
    ) -> Result<Self> {
        if after.since == after.start {
            return Self::open(stream, after.start, until, every, options).await;
        }
        options.check()?;
        if after.clock != options.clock() {
            return Err(Error::new(
                ErrorKind::Cursor,
                "the cursor is of windows with another event time",
            )
            .remedy(
                "Give the time field or header that they had, and GPS time only if they had it",
            ));
        }
        let grid = Grid { start: after.start, ..grid(after.since, until, every, &options)? };
        let seen: BTreeMap<_, _> =
            after.seen.marks().iter().map(|mark| (mark.shard, mark.position.offset)).collect();
        let tracks =
            after.from.marks().iter().filter(|mark| options.reads(mark.shard)).map(|mark| {
                (
                    mark.shard,
                    Track::resumed(
                        mark.position,
                        seen.get(&mark.shard).copied().unwrap_or(0),
                        after.expired,
                    ),
                )
            });
        let tracks = tracks.collect();
        let sorter = Sorter::new(Arc::new(options), grid, after.since).trusted();
        let mut windows = Self::new(stream, sorter, after.from.clone(), tracks);
        windows.connect().await?;
        Ok(windows)
    }

    async fn begin(stream: &Stream, grid: Grid, options: WindowOptions) -> Result<Self> {
        options.check()?;
        check_segments(&grid, &options)?;
        let base = stream.latest().await?;
        let clock = options.seek_clock.unwrap_or(match options.is_indexed() {
            true if options.is_gps() => SeekClock::Gps,
            true => SeekClock::Message,
            false => SeekClock::None,
        });
        let tracks = feed::seek(stream, &options, clock, grid.start).await;
        let tracks = tracks.map_err(|error| error.on(stream.name()))?;
        let mut windows =
            Self::new(stream, Sorter::new(Arc::new(options), grid, grid.start), base, tracks);
        windows.connect().await?;
        Ok(windows)
    }

    /// The window again, with all that it holds in place.
    pub(crate) fn refreshing(window: &Window) -> Self {
        let Contents { report, rows, neighbours, cursor, stream, options, tracks, .. } = &*window.0;
        let options = Arc::new(WindowOptions { lateness: None, ..WindowOptions::clone(options) });
        let mut sorter =
            Sorter::new(options, whole(&(report.since..report.until)), report.since).trusted();
        for (rows, neighbour) in [(rows, false), (neighbours, true)] {
            rows.iter().for_each(|row| _ = sorter.add(row, report.since, neighbour));
        }
        sorter.bucket(report.since).stragglers = report.stragglers;
        sorter.bad = Bad { count: report.bad, first: report.bad_records.clone() };
        Self::new(stream, sorter, cursor.seen.clone(), tracks.clone())
    }

    fn new(stream: &Stream, sorter: Sorter, base: Cursor, tracks: Tracks) -> Self {
        let steady = |pause| RetryPolicy::default().with_base_delay(pause).with_max_delay(pause);
        let stream = match sorter.options.retry_cadence {
            Some(pause) => stream.clone().with_retry(steady(pause)),
            None => stream.clone(),
        };
        let (options, targets, stop) =
            (sorter.options.clone(), BTreeMap::new(), CancellationToken::new());
        Self {
            stream,
            options,
            sorter,
            base,
            tracks,
            reader: None,
            heads: None,
            targets,
            rescanned: false,
            stop,
            ended: false,
        }
    }

    /// Where the next window begins.
    pub fn cursor(&self) -> WindowCursor {
        let seen = |track: &Track| Position::at(track.position.offset.max(track.seen));
        WindowCursor {
            start: self.sorter.grid.start,
            since: self.sorter.since,
            expired: (self.tracks.values().filter_map(|track| track.expired).max())
                .filter(|expired| *expired >= self.sorter.since),
            clock: self.options.clock(),
            from: feed::cursor(&self.base, &self.tracks, Track::owed),
            seen: feed::cursor(&self.base, &self.tracks, seen),
        }
    }

    /// Cancelling this ends the window that is being read, as partial, and there are none after it.
    pub fn stopper(&self) -> CancellationToken {
        self.stop.clone()
    }

    /// The next window, once it is over. Cancelling the call loses nothing.
    pub async fn next(&mut self) -> Result<Option<Window>> {
        if self.ended || self.sorter.grid.end.is_some_and(|end| end <= self.sorter.since) {
            return Ok(None);
        }
        let window = self.read().await.map_err(|error| error.on(self.stream.name()));
        // After an error, a message may be half sorted.
        self.ended =
            !window.as_ref().is_ok_and(|window| window.report().ending != Ending::Cancelled);
        window.map(Some)
    }

    pub(crate) async fn single(mut self) -> Result<Window> {
        let window = self.read().await.map_err(|error| error.on(self.stream.name()));
        self.close().await;
        window
    }

    /// Lets go of the connection. Dropping does the same in the background.
    pub async fn close(&mut self) {
        self.ended = true;
        if let Some(reader) = self.reader.take() {
            // It has no acks to store, so it cannot fail in a way that matters.
            _ = reader.close().await;
        }
    }

    async fn connect(&mut self) -> Result<Reader> {
        if let Some(reader) = &self.reader {
            return Ok(reader.clone());
        }
        let reader =
            feed::connect(&self.stream, &self.options, &self.base, &mut self.tracks).await?;
        Ok(self.reader.insert(reader).clone())
    }

    async fn read(&mut self) -> Result<Window> {
        if self.sorter.horizon.take_if(|horizon| *horizon <= self.sorter.since).is_some() {
            self.reader = None;
            self.tracks.values_mut().for_each(Track::rewind);
        }
        let stop = self.stop.clone();
        let waited =
            if stop.is_cancelled() { None } else { stop.run_until_cancelled(self.wait()).await };
        let ending = match waited {
            None => Ending::Cancelled,
            Some(Err(error)) if error.class() != ErrorClass::Permanent => Ending::Unreachable,
            Some(ending) => ending?,
        };
        self.sorter.check_times()?;
        Ok(self.finish(ending))
    }

    async fn wait(&mut self) -> Result<Ending> {
        let until = self.sorter.grid.window(self.sorter.since).end;
        let deadline = later(until, self.options.latency_timeout);
        loop {
            // What is stored is read first, so that no timeout can cut it off.
            let sampled = self.sample(until, deadline).await?;
            let mut progress = Instant::now();
            while self.tracks.keys().any(|shard| self.state(*shard, until) == ShardState::Behind) {
                if self.pull(GLANCE).await? {
                    progress = Instant::now();
                } else if progress.elapsed() > self.stream.connect_timeout() {
                    return Ok(Ending::Unreachable);
                }
            }
            if let Some(ending) =
                self.early_ending(until).or((sampled >= deadline).then_some(Ending::Deadline))
            {
                return Ok(ending);
            }
            while self.early_ending(until).is_none()
                && let Ok(left @ 1..) = u64::try_from(nanos(deadline) - nanos(Time::now()))
            {
                let to_end = u64::try_from(nanos(until) - nanos(Time::now())).unwrap_or(left);
                self.pull(Duration::from_nanos(to_end).min(self.options.poll_timeout)).await?;
            }
        }
    }

    /// Finds how far each shard must be read to have all that is stored, and tells as of when.
    async fn sample(&mut self, until: Time, deadline: Time) -> Result<Time> {
        let now = Time::now();
        let (heads, sampled) = match self.heads.take() {
            Some((heads, at)) if at >= deadline && later(at, FRESH) > now => (heads, at),
            _ => {
                let heads = self.stream.locate(Locate::Head).await?;
                let chosen = heads.into_iter().filter(|head| self.options.reads(head.shard));
                (chosen.map(|head| (head.shard, head.position.offset)).collect(), now)
            }
        };
        self.targets.clone_from(&heads);
        self.heads = Some((heads, sampled));
        if self.options.is_indexed() && !self.options.is_gps() {
            // The last slot may be filled from beyond the end.
            let reach = self.sorter.slots.map_or(until, |slots| slots.end_of_last_before(until));
            for bound in self.stream.last_before(reach).await?.unwrap_or_default() {
                self.targets
                    .entry(bound.shard)
                    .and_modify(|end| *end = bound.position.offset.min(*end));
            }
        }
        self.targets.keys().for_each(|shard| _ = self.tracks.entry(*shard).or_default());
        Ok(sampled)
    }

    fn has_passed(&self, track: &Track, until: Time) -> bool {
        self.options.lateness.is_some_and(|lateness| track.has_passed(later(until, lateness)))
    }

    fn state(&self, shard: Shard, until: Time) -> ShardState {
        let (track, target) =
            (&self.tracks[&shard], self.targets.get(&shard).copied().unwrap_or(0));
        let bounded =
            self.heads.as_ref().is_some_and(|(heads, _)| heads.get(&shard) > Some(&target));
        match track.position.offset {
            at if at < track.sought.max(track.seen) => ShardState::Behind,
            at if at >= target && (bounded || track.has_later(until)) => ShardState::Read,
            at if at >= target => ShardState::Idle,
            _ if self.has_passed(track, until) => ShardState::Passed,
            _ => ShardState::Behind,
        }
    }

    fn early_ending(&mut self, until: Time) -> Option<Ending> {
        let coverage = &self.sorter.bucket(self.sorter.since).coverage;
        // A window that expects nothing must still take its time, or a series would race ahead.
        let covered = |coverage: &Coverage| {
            coverage.missing() == 0 && (coverage.expects_any() || Time::now() >= until)
        };
        if coverage.as_ref().is_some_and(covered) {
            return Some(Ending::Covered);
        }
        self.tracks.values().all(|track| self.has_passed(track, until)).then_some(Ending::Lateness)
    }

    /// Sorts the next batch, if one comes in time. Tells whether any shard has moved.
    async fn pull(&mut self, wait: Duration) -> Result<bool> {
        let reader = self.connect().await?;
        let Some(batch) = feed::next(&reader, wait).await? else {
            let mut moved = false;
            for mark in reader.checkpoint().iter().flat_map(Cursor::marks) {
                if let Some(track) = self.tracks.get_mut(&mark.shard)
                    && track.position.offset < mark.position.offset
                {
                    (track.position, moved) = (mark.position, true);
                }
            }
            return Ok(moved);
        };
        // With no group, an ack only moves the checkpoint.
        batch.ack();
        if let Err(WrongSeek) = self.sorter.sort(&batch, &mut self.tracks)? {
            self.sorter = Sorter::new(self.options.clone(), self.sorter.grid, self.sorter.since);
            self.tracks.values_mut().for_each(Track::scan);
            (self.reader, self.rescanned) = (None, true);
        }
        Ok(true)
    }

    fn finish(&mut self, ending: Ending) -> Window {
        let span = self.sorter.grid.window(self.sorter.since);
        let (spans, topics) = (self.sorter.spans(span.clone()), self.stream.topics());
        let shards = self.tracks.iter().map(|(shard, track)| ShardReport {
            topic: topics.get(shard.topic as usize).filter(|_| topics.len() > 1).cloned(),
            shard: shard.number,
            start: track.from,
            end: track.position.offset,
            state: self.state(*shard, span.end),
            truncated: track.expired >= Some(span.start),
        });
        let shards: Vec<_> = shards.collect();
        let (bucket, late, bad) = self.sorter.turn_over();
        let (all, late) = (bucket.messages.finish(), late.finish());
        let mut kept = HashSet::new();
        let slot = |time| self.sorter.slots.map_or(nanos(time), |slots| slots.of(time));
        let rows = match self.options.unique {
            true => all.filtered(|row| kept.insert((row.record.key, slot(row.time)))),
            false => all.clone(),
        };

        let by_key: Vec<Segments> =
            bucket.coverage.iter().flat_map(|coverage| coverage.gaps()).collect();
        let gaps: Segments = match &bucket.coverage {
            Some(_) => by_key.iter().flat_map(|gaps| gaps.spans().iter().cloned()).collect(),
            None => (self.tracks.values().filter_map(|track| track.expired))
                .flat_map(|expired| spans.within(span.start..expired))
                .collect(),
        };
        let names =
            self.options.expect_keys.iter().map(|key| String::from_utf8_lossy(key).into_owned());
        let mut report = Report {
            stream: self.stream.name().to_owned(),
            since: span.start,
            until: span.end,
            verdict: crate::Verdict::Partial,
            reason: String::new(),
            ending,
            count: rows.len(),
            covered: bucket.coverage.as_ref().map(|_| spans.difference(&gaps)).unwrap_or_default(),
            gaps,
            gaps_by_key: names.zip(by_key).collect(),
            late: late.len(),
            stragglers: bucket.stragglers,
            duplicates: all.len() - rows.len(),
            bad: bad.count,
            bad_records: bad.first,
            shards,
        };
        report.judge(
            bucket.coverage.map(|coverage| coverage.missing()),
            std::mem::take(&mut self.rescanned),
            self.sorter.why_empty(),
        );

        let tracks =
            self.tracks.iter().map(|(shard, track)| (*shard, track.without_read_ahead())).collect();
        self.tracks.values_mut().for_each(|track| track.advance(span.end));
        let cursor = self.cursor();
        let (stream, options, neighbours) =
            (self.stream.clone(), self.options.clone(), bucket.neighbours.finish());
        Window(Arc::new(Contents {
            report,
            rows,
            neighbours,
            late,
            spans,
            cursor,
            stream,
            options,
            tracks,
        }))
    }
}

fn whole(span: &Range<Time>) -> Grid {
    let every = nanos(span.end) - nanos(span.start);
    Grid { start: span.start, phase: span.start, every, end: Some(span.end) }
}

/// Whole strides, from the one that holds `since`.
fn grid(since: Time, end: Option<Time>, every: Duration, options: &WindowOptions) -> Result<Grid> {
    if every < Duration::from_millis(1) {
        return Err(Error::usage("consecutive windows must be at least 1ms long"));
    }
    let every = every.as_nanos() as i128;
    let clock = match options.origin {
        Some(origin) => nanos(since) - nanos(origin),
        None if options.is_gps() => since.gps_nanos(),
        None => nanos(since),
    };
    let start = time_at(nanos(since) - clock.rem_euclid(every));
    Ok(Grid { start, phase: start, every, end })
}

fn check_span(span: &Range<Time>) -> Result<()> {
    if span.is_empty() {
        return Err(Error::usage(format!(
            "the window ends at {}, which is not after its start at {}",
            span.end, span.start
        ))
        .remedy("Give the earlier time as since, and the later as until"));
    }
    Ok(())
}

/// Segments in the other epoch would silently leave nothing.
fn check_segments(grid: &Grid, options: &WindowOptions) -> Result<()> {
    let Some(segments) = &options.segments else { return Ok(()) };
    let span = grid.start..grid.end.unwrap_or(grid.window(grid.start).end);
    let meets = |by: i128| {
        segments
            .within(time_at(nanos(span.start) + by)..time_at(nanos(span.end) + by))
            .next()
            .is_some()
    };
    let epochs = nanos(span.start) - span.start.gps_nanos();
    let (read, meant) = match (meets(0), meets(-epochs), meets(epochs)) {
        (false, true, _) => ("Unix", "GPS"),
        (false, _, true) => ("GPS", "Unix"),
        _ => return Ok(()),
    };
    Err(Error::usage(format!("the segments miss the window as {read} times, and would meet it as {meant} seconds"))
        .remedy("Write GPS seconds as gps:1400000000 or under a heading with `GPS`, and Unix times as dates"))
}
