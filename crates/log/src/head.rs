//! The two ends of a stream.

use crate::frame::{Header, UNREACHED};

/// A place between two frames, with what a search needs to know of all that lies before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Point {
    /// The segment, by its first offset.
    pub segment: u64,
    /// The byte in that segment.
    pub byte: u64,
    /// The offset of the next message.
    pub offset: u64,
    /// The append time of the frame before, or zero.
    pub append: i64,
    /// No earlier message has a later event time. It never falls, so it can be searched by halves
    /// however disordered the times are.
    pub event: i64,
    /// The most by which an earlier message's time lies below the `event` of its frame's start.
    pub disorder: u64,
    /// The earliest event time in this segment so far or, at its start, in the segment before.
    pub least: i64,
}

impl Point {
    pub const WORDS: usize = 7;

    pub const ORIGIN: Self = Self {
        segment: 0,
        byte: 0,
        offset: 0,
        append: 0,
        event: i64::MIN,
        disorder: 0,
        least: i64::MAX,
    };

    /// The start of a segment, when nothing is known of what came before.
    pub fn unknown(segment: u64) -> Self {
        let start = Self { segment, offset: segment, ..Self::ORIGIN };
        if segment == 0 { start } else { Self { event: i64::MAX, ..start.disordered() } }
    }

    /// The same place, after messages whose times may have been in any order.
    pub fn disordered(self) -> Self {
        Self { disorder: u64::MAX, least: i64::MIN, ..self }
    }

    /// The point after the frame that starts here.
    pub fn after(self, frame: &Header) -> Self {
        Self {
            segment: self.segment,
            byte: self.byte + frame.size(),
            offset: frame.end(),
            append: frame.append,
            event: self.event.max(frame.event),
            disorder: self.disorder.max(self.event.abs_diff(frame.least.min(self.event))),
            least: if self.byte == 0 { frame.least } else { self.least.min(frame.least) },
        }
    }

    /// The same place, as the start of the next segment.
    pub fn rolled(self) -> Self {
        Self { segment: self.offset, byte: 0, ..self }
    }

    pub fn to_words(self) -> [u64; Self::WORDS] {
        let Self { segment, byte, offset, append, event, disorder, least } = self;
        [segment, byte, offset, append as u64, event as u64, disorder, least as u64]
    }

    /// `None` for a place that no stream can have, whose numbers could not be computed with.
    pub fn from_words(words: [u64; Self::WORDS]) -> Option<Self> {
        let [segment, byte, offset, append, event, disorder, least] = words;
        let [append, event, least] = [append, event, least].map(|time| time as i64);
        // One gap must be able to cover a whole segment.
        let sane = segment <= offset && offset < UNREACHED && u32::try_from(byte).is_ok();
        sane.then_some(Self { segment, byte, offset, append, event, disorder, least })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Open = 0,
    /// A roll or a recovery has begun, so the head may lag and a newer segment may exist.
    Unsettled = 1,
    /// The stream is gone, though some of its files may not be yet.
    Deleted = 2,
}

/// Where the stream ends. It is seldom synced, so after a loss of power it may lag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Head {
    pub version: u64,
    pub state: State,
    /// Readers stop here.
    pub end: Point,
    /// All before this is on the disk. Only `durability=os` leaves it short of `end`, and never in
    /// another segment.
    pub synced: Point,
    /// The length of the newest segment's file. What lies past `end` is a reserve of zeros.
    pub length: u64,
}

impl Head {
    pub const WORDS: usize = 17;

    /// The head of a stream that is synced up to `end`, and has nothing after it.
    pub fn at(end: Point) -> Self {
        Self { version: 0, state: State::Open, end, synced: end, length: end.byte }
    }

    pub fn to_words(self) -> [u64; Self::WORDS] {
        let mut words = [0; Self::WORDS];
        (words[0], words[1], words[16]) = (self.version, self.state as u64, self.length);
        words[2..9].copy_from_slice(&self.end.to_words());
        words[9..16].copy_from_slice(&self.synced.to_words());
        words
    }

    pub fn from_words(words: [u64; Self::WORDS]) -> Option<Self> {
        let point = |at: usize| Point::from_words(std::array::from_fn(|index| words[at + index]));
        let state = match words[1] {
            0 => State::Open,
            2 => State::Deleted,
            _ => State::Unsettled,
        };
        Some(Self {
            version: words[0],
            state,
            end: point(2)?,
            synced: point(9)?,
            length: words[16],
        })
    }
}

/// Where the stream starts. It is synced before anything below it is removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Floor {
    /// The oldest message kept.
    pub offset: u64,
    /// The start of the frame that holds it.
    pub frame: Point,
}

impl Floor {
    pub fn at(frame: Point) -> Self {
        Self { offset: frame.offset, frame }
    }

    pub fn to_words(self) -> [u64; 9] {
        let mut words = [0; 9];
        words[1] = self.offset;
        words[2..].copy_from_slice(&self.frame.to_words());
        words
    }

    pub fn from_words([_version, offset, frame @ ..]: [u64; 9]) -> Option<Self> {
        let frame = Point::from_words(frame).filter(|frame| frame.offset <= offset)?;
        Some(Self { offset, frame })
    }
}
