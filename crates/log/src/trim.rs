//! Removes old messages.
//!
//! A trim is exact to the message: it raises the floor, durably, and only then frees the space
//! below it. A crash in between leaves files that the next trim removes.

use std::sync::Arc;

use ackline_core::{Batch, Clock, Error, Result, Retention, Time, TrimReport, TrimSpec};

use crate::{
    append::Appender,
    config::Durability,
    disk::Access,
    frame::HEADER,
    group,
    head::{Floor, Head, Point},
    index,
    lock::Held,
    seek::{self, Walk},
    segment,
    stream::{Stream, TRIM_LOCK, store_floor},
};

/// Applies the stream's own retention, unless another process is at it.
pub(crate) fn retain(stream: &Arc<Stream>) -> Result<()> {
    let retention = stream.meta.retention;
    if retention != Retention::default()
        && let Some(held) = stream.lock(TRIM_LOCK)?.try_hold()?
    {
        apply(stream, &TrimSpec { retention, ..TrimSpec::default() }, &held)?;
    }
    Ok(())
}

pub(crate) fn trim(stream: &Arc<Stream>, mut spec: TrimSpec) -> Result<TrimReport> {
    stream.check_writable()?;
    if spec.before.is_empty() && spec.retention == Retention::default() {
        spec.retention = stream.meta.retention;
        if spec.retention == Retention::default() {
            return Err(Error::usage("the stream keeps everything, and no limit was given")
                .remedy("Give an age or a size to keep, or a place to trim before"));
        }
    }
    apply(stream, &spec, &stream.hold(TRIM_LOCK)?)
}

fn apply(stream: &Arc<Stream>, spec: &TrimSpec, trim: &Held) -> Result<TrimReport> {
    let (head, old) = (stream.head()?, stream.floor()?);
    let mut cut = old.offset;
    for mark in &spec.before {
        cut = cut.max(mark.position.offset.min(head.end.offset));
    }
    if let Some(age) = spec.retention.max_age {
        let since =
            Time::now().nanos().saturating_sub(age.as_nanos().try_into().unwrap_or(i64::MAX));
        cut = cut.max(seek::offset_at(stream, &head, Clock::Append, since)?);
    }
    if let Some(bytes) = spec.retention.max_bytes {
        cut = cut.max(oldest_within(stream, &head, &old, bytes)?);
    }

    let mut report = TrimReport::default();
    if cut > old.offset
        && !spec.force
        && let Some((acked, name)) = group::slowest(stream)?.filter(|slowest| slowest.0 < cut)
    {
        (cut, report.held_by) = (acked.max(old.offset), Some(name));
    }
    let mut floor = old;
    if cut > old.offset {
        stream.sync_through(cut)?;
        floor = floor_at(stream, cut)?;
        store_floor(stream.dir(), floor)?;
        report.messages = cut - old.offset;
    } else {
        stream.sync_floor(trim)?;
    }
    report.bytes = free(stream, old.frame, floor.frame)?;
    Ok(report)
}

/// The floor for `offset`. If that leaves the newest segment with nothing, it starts another.
fn floor_at(stream: &Arc<Stream>, offset: u64) -> Result<Floor> {
    if stream.head()?.end.offset == offset {
        let mut appender = Appender::new(stream.clone())?;
        let mut turn = appender.turn(Durability::Sync)?;
        if turn.head.end.offset == offset {
            turn.roll()?;
        }
    }
    let head = stream.head()?;
    Ok(Floor { offset, frame: Walk::to_offset(stream, &head, offset)?.at })
}

/// Frees what lies before `floor`, and says how many bytes that was.
fn free(stream: &Stream, old: Point, floor: Point) -> Result<u64> {
    let dir = stream.dir();
    let freed_before = |segment| if segment == old.segment { old.byte } else { 0 };
    let mut freed = 0;
    for segment in segment::list(dir)?.into_iter().take_while(|segment| *segment < floor.segment) {
        let name = segment::name(segment);
        freed += dir.len_of(&name)?.unwrap_or(0).saturating_sub(freed_before(segment));
        dir.remove(&index::name(segment))?;
        dir.remove(&name)?;
    }
    if floor.byte > freed_before(floor.segment)
        && let Some(file) = dir.open(&segment::name(floor.segment), Access::Write)?
        && file.punch(floor.byte)
    {
        freed += floor.byte - freed_before(floor.segment);
    }
    Ok(freed)
}

/// The oldest offset from which the rest of the stream takes at most `bytes`.
fn oldest_within(stream: &Stream, head: &Head, floor: &Floor, mut bytes: u64) -> Result<u64> {
    let dir = stream.dir();
    let mut segments = segment::list(dir)?;
    segments.retain(|segment| (floor.frame.segment..=head.end.segment).contains(segment));
    for segment in segments.into_iter().rev() {
        let len = match segment == head.end.segment {
            true => head.end.byte,
            false => dir.len_of(&segment::name(segment))?.unwrap_or(0),
        };
        let start =
            if segment == floor.frame.segment { floor.frame } else { Point::unknown(segment) };
        if len.saturating_sub(start.byte) <= bytes {
            bytes -= len.saturating_sub(start.byte);
            continue;
        }
        let byte = len - bytes;
        let entry = index::last(dir, segment, |at| (start.byte..=byte).contains(&at.byte))?;
        return first_after(stream, head, entry.unwrap_or(start), byte);
    }
    Ok(floor.offset)
}

/// The first message that lies wholly after `byte` of the segment that `from` is in.
fn first_after(stream: &Stream, head: &Head, from: Point, byte: u64) -> Result<u64> {
    let mut walk = Walk::new(stream, from)?;
    while let Some(header) = walk.header(stream, head)?
        && walk.at.segment == from.segment
        && walk.at.byte < byte
    {
        let room = (walk.at.byte + header.size()).saturating_sub(byte + HEADER as u64);
        if room > 0 && !header.is_gap() {
            let batch: Batch = walk.batch(stream, &header)?;
            let rows = batch.len();
            let tables = (header.body_len as usize - batch.size_of(0..rows)) / rows;
            let fits =
                |row: &usize| batch.size_of(*row..rows) + (rows - row) * tables <= room as usize;
            return Ok(header.offset + (0..rows).find(fits).unwrap_or(rows) as u64);
        }
        walk.pass(&header);
    }
    Ok(walk.at.offset)
}
