//! The one connection under some windows, and how far it has come in each shard.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use ackline::{
    Cursor, Error, Mark, MessageBatch, Position, Reader, ReaderOptions, Result, Shard, Start,
    Stream, Time,
    driver::{Clock, Locate},
};

use crate::{SeekClock, WindowOptions, nanos, time_at};

/// How many offsets before the place that a seek found are read too, to see that it was right.
const PROBE: u64 = 8;

/// What is known of one shard.
#[derive(Clone, Default)]
pub(crate) struct Track {
    /// No message of the current window lies before this offset.
    pub from: u64,
    /// After all that has been read.
    pub position: Position,
    /// The oldest offset at the start.
    oldest: u64,
    /// Where a seek found that the windows begin.
    pub sought: u64,
    /// What lies before this offset was read by an earlier connection.
    pub seen: u64,
    /// The latest time that two messages in a row have reached. One alone may be wrong.
    pub watermark: Option<Time>,
    previous: Option<Time>,
    /// Retention has removed messages whose times may reach this far.
    pub expired: Option<Time>,
    /// The first offset of each window that was later than all before it, with its start.
    ahead: VecDeque<(u64, Time)>,
}

impl Track {
    /// At the place that a seek found, or at `oldest` with none.
    fn sought(oldest: u64, found: u64) -> Self {
        let sought = found.max(oldest);
        let from = sought.saturating_sub(PROBE).max(oldest);
        let expired = (oldest > 0 && sought == oldest).then(Time::now);
        Self { from, position: Position::at(from), oldest, sought, expired, ..Self::default() }
    }

    pub fn resumed(position: Position, seen: u64, expired: Option<Time>) -> Self {
        Self { from: position.offset, position, seen, expired, ..Self::default() }
    }

    /// Starts again at the oldest message.
    pub fn scan(&mut self) {
        *self = Self::sought(self.oldest, 0);
    }

    pub fn observe(&mut self, time: Time) {
        match self.previous.replace(time) {
            Some(previous) => self.watermark = self.watermark.max(Some(previous.min(time))),
            None => self.expired = self.expired.map(|until| until.min(time)),
        }
    }

    /// Notes that the message at `offset` belongs to the window that starts at `window`.
    pub fn owe(&mut self, offset: u64, window: Time) {
        if self.ahead.back().is_none_or(|(_, latest)| *latest < window) {
            self.ahead.push_back((offset, window));
        }
    }

    pub fn has_passed(&self, time: Time) -> bool {
        self.watermark >= Some(time)
    }

    /// Whether its newest message is of this time or later.
    pub fn has_later(&self, time: Time) -> bool {
        self.watermark.max(self.previous) >= Some(time)
    }

    pub fn without_read_ahead(&self) -> Self {
        Self { ahead: VecDeque::new(), ..*self }
    }

    /// The place before the first message that a later window is owed.
    pub fn owed(&self) -> Position {
        if self.from == self.position.offset { self.position } else { Position::at(self.from) }
    }

    /// Moves on to the window that starts at `since`.
    pub fn advance(&mut self, since: Time) {
        while self.ahead.pop_front_if(|(_, window)| *window < since).is_some() {}
        self.sought = 0;
        self.from = self.ahead.front().map_or(self.position.offset, |(offset, _)| *offset);
    }

    /// Goes back to the first message that is still owed.
    pub fn rewind(&mut self) {
        let seen = self.seen.max(self.position.offset);
        *self = Self::resumed(self.owed(), seen, self.expired);
    }
}

pub(crate) type Tracks = BTreeMap<Shard, Track>;

/// Finds where each chosen shard's messages from `since` on begin.
pub(crate) async fn seek(
    stream: &Stream,
    options: &WindowOptions,
    clock: SeekClock,
    since: Time,
) -> Result<Tracks> {
    let margin = if options.is_indexed() { 0 } else { options.seek_margin.as_nanos() as i128 };
    let target = time_at(nanos(since) - margin);
    let at = match clock {
        SeekClock::Message => Locate::Time(Clock::Event, target),
        SeekClock::Append => Locate::Time(Clock::Append, target),
        SeekClock::Gps => Locate::Time(
            Clock::Event,
            Time::from_millis(target.gps_nanos().div_euclid(1_000_000_000) as i64),
        ),
        SeekClock::None => Locate::Oldest,
    };
    let found: BTreeMap<_, _> = stream
        .locate(at)
        .await?
        .into_iter()
        .map(|mark| (mark.shard, mark.position.offset))
        .collect();
    let all = stream.locate(Locate::Oldest).await?;
    if let Some(number) =
        options.shards.iter().find(|number| !all.iter().any(|mark| mark.shard.number == **number))
    {
        return Err(Error::usage(format!("there is no shard {number}")));
    }
    let track = |Mark { shard, position: oldest }| {
        (shard, Track::sought(oldest.offset, found.get(&shard).copied().unwrap_or(0)))
    };
    Ok(all.into_iter().filter(|mark| options.reads(mark.shard)).map(track).collect())
}

impl WindowOptions {
    pub(crate) fn reads(&self, shard: Shard) -> bool {
        self.shards.is_empty() || self.shards.contains(&shard.number)
    }
}

/// `base`, moved to a place in each track.
pub(crate) fn cursor(base: &Cursor, tracks: &Tracks, place: impl Fn(&Track) -> Position) -> Cursor {
    let marks = tracks.iter().map(|(&shard, track)| Mark { shard, position: place(track) });
    marks.fold(base.clone(), Cursor::with)
}

/// Opens a reader at the tracks' positions. A chosen shard that has no track is new, and is read
/// whole. The others start at their heads, and what they bring is dropped.
pub(crate) async fn connect(
    stream: &Stream,
    options: &WindowOptions,
    base: &Cursor,
    tracks: &mut Tracks,
) -> Result<Reader> {
    let mut start = base.clone();
    for head in stream.locate(Locate::Head).await? {
        let own = options.reads(head.shard).then(|| tracks.entry(head.shard).or_default().position);
        start = start.with(Mark { position: own.unwrap_or(head.position), ..head });
    }
    let (start, codec) = (Start::After(start), options.codec.clone());
    stream.reader(ReaderOptions { start, codec, follow: true, ..Default::default() }).await
}

/// The next batch, if one comes in time. Cancelling takes nothing.
pub(crate) async fn next(reader: &Reader, wait: Duration) -> Result<Option<MessageBatch>> {
    tokio::time::timeout(wait, reader.next_batch()).await.unwrap_or(Ok(None))
}
