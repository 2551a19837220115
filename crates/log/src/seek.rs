//! Walks over frames, and finds the one that holds an offset or a time.
//!
//! A search picks a segment by halves, then an entry of its index, and walks at most 64 KiB on.

use ackline_core::{Batch, Clock, Error, ErrorKind, Position, Result};

use crate::{
    frame::Header,
    head::{Head, Point},
    index,
    segment::{self, Flaw, Segment},
    stream::Stream,
};

pub(crate) fn expired(from: u64, oldest: u64) -> Error {
    Error::expired("the stream", from, oldest)
}

/// A place in the stream that moves a frame at a time, from one segment into the next.
pub(crate) struct Walk {
    pub at: Point,
    segment: Segment,
}

impl Walk {
    pub fn new(stream: &Stream, at: Point) -> Result<Self> {
        Ok(Self { at, segment: Segment::open(stream.dir(), at.segment)? })
    }

    /// Stands at the frame that holds `offset`, or at the head.
    pub fn to_offset(stream: &Stream, head: &Head, offset: u64) -> Result<Self> {
        let floor = stream.floor()?;
        if offset < floor.offset {
            return Err(expired(offset, floor.offset));
        }
        if offset >= head.end.offset {
            return Self::new(stream, head.end);
        }
        let segments = segment::list(stream.dir())?;
        let segment = segments.into_iter().rfind(|segment| *segment <= offset).unwrap_or(0);
        let entry = index::last(stream.dir(), segment, |point| point.offset <= offset)?;
        let start = entry.unwrap_or(Point::unknown(segment));
        let start = if start.offset > floor.frame.offset { start } else { floor.frame };
        let mut walk = Self::new(stream, start)?;
        while let Some(header) = walk.header(stream, head)?
            && header.end() <= offset
        {
            walk.pass(&header);
        }
        Ok(walk)
    }

    /// The header of the frame here, or `None` at the head.
    pub fn header(&mut self, stream: &Stream, head: &Head) -> Result<Option<Header>> {
        if self.at.offset >= head.end.offset {
            return Ok(None);
        }
        if self.at.segment == head.end.segment {
            self.segment.limit = head.end.byte;
        } else if self.at.byte >= self.segment.limit {
            self.segment.limit = self.segment.len()?;
        }
        let flaw = match self.segment.header(self.at)? {
            Ok(header) => return Ok(Some(header)),
            Err(flaw) => flaw,
        };
        // A segment ends where the next one's name says, whatever bytes follow.
        if self.at.segment < head.end.segment && self.at.offset > self.at.segment {
            let next = Self::new(stream, self.at.rolled())?;
            if next.segment.exists() {
                *self = next;
                return self.header(stream, head);
            } else if self.at.byte == self.segment.limit {
                return Err(self.failure(stream, Flaw::Missing));
            }
        }
        Err(self.failure(stream, flaw))
    }

    /// The messages of the frame here, which must not be a gap.
    pub fn batch(&mut self, stream: &Stream, header: &Header) -> Result<Batch> {
        (self.segment.body(self.at, header)?)
            .and_then(|body| header.batch(body).ok_or(Flaw::Body))
            .map_err(|flaw| self.failure(stream, flaw))
    }

    pub fn pass(&mut self, header: &Header) {
        self.at = self.at.after(header);
    }

    /// What looks like damage may be a trim or a deletion that overtook us.
    fn failure(&self, stream: &Stream, flaw: Flaw) -> Error {
        match stream.head().and_then(|_| stream.floor()) {
            Ok(floor) if self.at.offset < floor.frame.offset => {
                expired(self.at.offset, floor.offset)
            }
            Ok(_) => flaw.error(stream.dir(), self.at),
            Err(error) => error,
        }
    }
}

/// The offset of the first message whose time is at least `time`, or of the head.
pub(crate) fn offset_at(stream: &Stream, head: &Head, clock: Clock, time: i64) -> Result<u64> {
    let (dir, floor) = (stream.dir(), stream.floor()?);
    let all_earlier = |point: &Point| match clock {
        Clock::Append => point.append < time && point.append != 0,
        Clock::Event => point.event < time,
    };
    if all_earlier(&head.end) {
        return Ok(head.end.offset);
    }
    let mut segments = segment::list(dir)?;
    segments.retain(|segment| (floor.frame.segment + 1..=head.end.segment).contains(segment));
    // A segment with no index sends the search back, which costs time and never a message.
    let (mut segment, mut rest) = (floor.frame.segment, &segments[..]);
    while let Some(middle) = rest.get(rest.len() / 2) {
        if index::first(dir, *middle)?.is_some_and(|start| all_earlier(&start)) {
            (segment, rest) = (*middle, &rest[rest.len() / 2 + 1..]);
        } else {
            rest = &rest[..rest.len() / 2];
        }
    }
    let kept = floor.frame.offset + 1..=head.end.offset;
    let start = index::last(dir, segment, |at| all_earlier(at) && kept.contains(&at.offset))?;

    let mut walk = Walk::new(stream, start.unwrap_or(floor.frame))?;
    while let Some(header) = walk.header(stream, head)? {
        let first = header.offset.max(floor.offset);
        match clock {
            Clock::Append if header.append >= time => return Ok(first),
            Clock::Event if header.event >= time && !header.is_gap() => {
                let batch = walk.batch(stream, &header)?;
                let times = &batch.parts().times[(first - header.offset) as usize..];
                if let Some(row) = times.iter().position(|event| *event >= time) {
                    return Ok(first + row as u64);
                }
            }
            _ => {}
        }
        walk.pass(&header);
    }
    Ok(head.end.offset)
}

/// An offset from which on no message has an event time before `time`.
pub(crate) fn last_before(stream: &Stream, head: &Head, time: i64) -> Result<u64> {
    // Behind a frame that has reached `time` plus the greatest disorder, none falls below `time`.
    let mut bound = head.end.offset;
    if let Some(safe) = time.checked_add_unsigned(head.end.disorder)
        && head.end.disorder != u64::MAX
    {
        let first = offset_at(stream, head, Clock::Event, safe)?;
        let frame = Walk::to_offset(stream, head, first)?.header(stream, head)?;
        bound = frame.map_or(bound, |frame| frame.end());
    }

    // One stray time makes the disorder large for good. Whole segments can still be ruled out.
    let floor = stream.floor()?;
    let mut segments = segment::list(stream.dir())?;
    segments.retain(|segment| (floor.frame.segment..bound).contains(segment));
    for segment in segments.into_iter().rev() {
        if least_in(stream, head, floor.frame, segment)? < time {
            break;
        }
        bound = segment;
    }
    Ok(bound.max(floor.offset))
}

/// The earliest event time in a segment, from its last index entry and the frames after that.
fn least_in(stream: &Stream, head: &Head, floor: Point, segment: u64) -> Result<i64> {
    if segment == head.end.segment {
        return Ok(head.end.least);
    }
    let entry = index::last(stream.dir(), segment, |_| true)?.unwrap_or(Point::unknown(segment));
    let mut walk = Walk::new(stream, if entry.offset > floor.offset { entry } else { floor })?;
    while let Some(header) = walk.header(stream, head)?
        && walk.at.segment == segment
    {
        walk.pass(&header);
    }
    Ok(walk.at.least)
}

/// The place before `offset`, with the append time of the message before it if that is kept.
pub(crate) fn position(stream: &Stream, head: &Head, offset: u64) -> Result<Position> {
    let Some(before) = offset.checked_sub(1) else { return Ok(Position::at(0)) };
    let header =
        Walk::to_offset(stream, head, before).and_then(|mut walk| walk.header(stream, head));
    match header {
        Ok(Some(header)) if !header.is_gap() => {
            Ok(Position { offset, check: header.append as u64 })
        }
        Err(error) if ![ErrorKind::Expired, ErrorKind::Corrupt].contains(&error.kind()) => {
            Err(error)
        }
        _ => Ok(Position::at(offset)),
    }
}

/// Refuses a position after a message that the stream does not have, or no longer has.
pub(crate) fn check(stream: &Stream, wanted: Position) -> Result<()> {
    let head = stream.head()?;
    let (offset, end) = (wanted.offset, head.end.offset);
    let cause = if offset > end {
        format!("offset {offset} lies past the end of the stream, which is at {end}")
    } else if wanted.check == 0
        || [0, wanted.check].contains(&position(stream, &head, offset)?.check)
    {
        return Ok(());
    } else {
        format!("the message before offset {offset} is not the one that was read there")
    };
    Err(Error::new(ErrorKind::Cursor, cause).remedy(
        "The stream may have lost unsynced writes or been restored from a copy. Start from a time \
         or from the beginning; `ackline seek` moves a group",
    ))
}
