//! The two ends of a stream.

use crate::frame::Header;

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
}

impl Point {
    pub const ORIGIN: Self = Self { segment: 0, byte: 0, offset: 0, append: 0, event: i64::MIN };

    /// The start of a segment, when nothing is known of what came before.
    pub fn unknown(segment: u64) -> Self {
        let event = if segment == 0 { i64::MIN } else { i64::MAX };
        Self { segment, byte: 0, offset: segment, append: 0, event }
    }

    /// The point after the frame that starts here.
    pub fn after(self, frame: &Header) -> Self {
        Self {
            segment: self.segment,
            byte: self.byte + frame.size(),
            offset: frame.end(),
            append: frame.append,
            event: self.event.max(frame.event),
        }
    }

    /// The same place, as the start of the next segment.
    pub fn rolled(self) -> Self {
        Self { segment: self.offset, byte: 0, ..self }
    }

    pub fn to_words(self) -> [u64; 5] {
        [self.segment, self.byte, self.offset, self.append as u64, self.event as u64]
    }

    pub fn from_words([segment, byte, offset, append, event]: [u64; 5]) -> Self {
        Self { segment, byte, offset, append: append as i64, event: event as i64 }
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
    pub const WORDS: usize = 13;

    /// The head of a stream that is synced up to `end`, and has nothing after it.
    pub fn at(end: Point) -> Self {
        Self { version: 0, state: State::Open, end, synced: end, length: end.byte }
    }

    pub fn to_words(self) -> [u64; Self::WORDS] {
        let mut words = [0; Self::WORDS];
        (words[0], words[1], words[12]) = (self.version, self.state as u64, self.length);
        words[2..7].copy_from_slice(&self.end.to_words());
        words[7..12].copy_from_slice(&self.synced.to_words());
        words
    }

    pub fn from_words(words: [u64; Self::WORDS]) -> Self {
        let point = |at: usize| Point::from_words(std::array::from_fn(|index| words[at + index]));
        let state = match words[1] {
            0 => State::Open,
            2 => State::Deleted,
            _ => State::Unsettled,
        };
        Self { version: words[0], state, end: point(2), synced: point(7), length: words[12] }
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

    pub fn to_words(self) -> [u64; 7] {
        let [segment, byte, offset, append, event] = self.frame.to_words();
        [0, self.offset, segment, byte, offset, append, event]
    }

    pub fn from_words([_version, offset, frame @ ..]: [u64; 7]) -> Self {
        Self { offset, frame: Point::from_words(frame) }
    }
}
