//! Brings the head into line with the newest segment, after a crash or an unsynced write.
//!
//! Older segments were synced before the next was made, so only the newest is looked at, and only
//! from the last point known to be synced. A crash during recovery leaves work for the next one.

use ackline_core::{Result, Time};

use crate::{
    disk::Dir,
    frame::AFTER_SYNC,
    head::{Head, Point, State},
    index,
    lock::Held,
    segment::{self, ASIDE, Segment},
    stream::Stream,
};

/// How many unconfirmed tails are kept, so that a crashing writer cannot fill the disk with them.
const TAILS_KEPT: usize = 16;

/// Whether the head names the end of the newest segment, and all of it is synced.
pub(crate) fn is_settled(dir: &Dir, head: &Head) -> Result<bool> {
    let Head { state, end, synced, length, .. } = *head;
    if state != State::Open || synced != end {
        return Ok(false);
    }
    let mut segment = Segment::open(dir, end.segment)?;
    Ok(segment.exists()
        && segment.limit == length
        && segment.is_blank_from(end.byte)?
        && (end.byte == 0 || dir.len_of(&segment::name(end.offset))?.is_none()))
}

/// What the newest segment holds.
pub(crate) struct Survey {
    /// The true head, with the version of the published one.
    pub head: Head,
    /// Where the walk began.
    from: Point,
    /// The index entries that the walk passed.
    entries: Vec<Point>,
    segment: Segment,
}

/// Finds the true head, and changes nothing.
pub(crate) fn survey(stream: &Stream) -> Result<Survey> {
    let (dir, known) = (stream.dir(), stream.published()?);
    let newest = segment::list(dir)?.pop();
    let from = match (known, newest) {
        (Some(head), _) if Some(head.end.segment) >= newest => head.synced,
        (Some(head), Some(newest)) if head.end.offset == newest => head.end.rolled(),
        (_, newest) => {
            let floor = stream.floor().ok().map(|floor| floor.frame);
            let newest = newest.max(floor.map(|floor| floor.segment)).unwrap_or(0);
            let points = index::last(dir, newest, |_| true)?.into_iter().chain(floor);
            (points.filter(|point| point.segment == newest).max_by_key(|point| point.byte))
                .unwrap_or(Point::unknown(newest))
        }
    };

    let mut segment = Segment::open(dir, from.segment)?;
    let (mut end, mut entries) = (from, Vec::new());
    if from.byte == 0 && index::first(dir, from.segment)?.is_none() {
        entries.push(from);
    }
    while end.byte < segment.limit {
        let next = match segment.check(end)? {
            Ok(header) => end.after(&header),
            // A frame written after a sync proves that what lies before it was confirmed. Then
            // this is damage, which stays for readers to report, and not a torn tail.
            Err(_) => match segment.search(end, |header| header.flags & AFTER_SYNC != 0)? {
                Some(next) => next.disordered(),
                None => break,
            },
        };
        if index::is_due(end, next) {
            entries.push(next);
        }
        end = next;
    }
    let version = known.map_or(0, |head| head.version);
    Ok(Survey { head: Head { version, ..Head::at(end) }, from, entries, segment })
}

/// Keeps every whole frame, sets the rest aside, syncs, and publishes the head.
///
/// A segment that has lost confirmed bytes is left as it is, shorter than the head says.
pub(crate) fn recover(stream: &Stream, append: &Held) -> Result<Head> {
    let (dir, known) = (stream.dir(), stream.published()?);
    if let Some(head) = known {
        if is_settled(dir, &head)? {
            return Ok(head);
        }
        stream.publish(&mut Head { state: State::Unsettled, ..head }, append)?;
    }
    let Survey { mut head, from, entries, mut segment } = survey(stream)?;
    let end = head.end;
    if segment.exists() || end.byte == 0 {
        let file = dir.create(&segment::name(end.segment))?;
        if segment.limit > end.byte {
            let reserved = known.is_some_and(|known| known.length > known.end.byte);
            if !(reserved && segment.is_blank_from(end.byte)?) {
                set_tail_aside(dir, &mut segment, end);
            }
            file.set_len(end.byte)?;
        }
        file.sync()?;
    }
    // Whoever made the segment or the stream may have died before it synced the folder.
    if from.byte == 0 || known.is_none() {
        dir.sync()?;
    }
    if let Some(lost) = known.map(|known| end.offset..known.end.offset)
        && !lost.is_empty()
    {
        let stream = &stream.config.name;
        tracing::warn!(
            "{stream}: offsets {lost:?}, written with durability=os, did not reach the disk"
        );
    }
    index::add(dir, &entries);
    stream.publish(&mut head, append)?;
    Ok(head)
}

/// Nothing in a tail was confirmed, so failing to keep a copy must not stop the stream.
fn set_tail_aside(dir: &Dir, segment: &mut Segment, end: Point) {
    let name = format!("{}-{}-{}.tail", Time::now().nanos(), end.segment, end.byte);
    let (aside, tail) = (dir.child(ASIDE), end.byte..segment.limit);
    let (bytes, place) = (tail.end - tail.start, segment::place(dir, end));
    match segment.set_aside(dir, &name, tail) {
        Ok(()) => tracing::info!("set aside {bytes} unconfirmed bytes from {place}"),
        Err(error) => {
            tracing::warn!("dropped {bytes} unconfirmed bytes from {place}: {}", error.message());
            let _ = aside.remove(&name);
        }
    }
    let names = aside.list().unwrap_or_default();
    for old in names.iter().rev().filter(|name| name.ends_with(".tail")).skip(TAILS_KEPT) {
        let _ = aside.remove(old);
    }
}
