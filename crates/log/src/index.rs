//! A segment's sparse index: its first point, and one more for every 64 KiB.
//!
//! Only synced points are entered, so an intact entry is always true. A missing one costs a longer
//! walk and nothing else, which is why an index is never synced and its failures are not errors.

use ackline_core::Result;

use crate::{
    disk::{Access, Dir},
    head::Point,
    words,
};

const SPACING: u64 = 64 << 10;
const ENTRY: usize = words::size(Point::WORDS);

pub(crate) fn name(segment: u64) -> String {
    format!("{segment:020}.idx")
}

/// Whether the end of the frame between these points gets an entry.
pub(crate) fn is_due(before: Point, after: Point) -> bool {
    before.byte / SPACING != after.byte / SPACING
}

fn encode(points: &[Point]) -> Vec<u8> {
    let mut bytes = Vec::new();
    points.iter().for_each(|point| words::seal(&point.to_words(), &mut bytes));
    bytes
}

fn decode(bytes: &[u8], segment: u64) -> impl Iterator<Item = Point> {
    let points = bytes.chunks(ENTRY).filter_map(words::unseal).filter_map(Point::from_words);
    points.filter(move |point| point.segment == segment)
}

/// Adds points of one segment. The caller holds the append lock.
pub(crate) fn add(dir: &Dir, points: &[Point]) {
    let Some(first) = points.first() else { return };
    let added = dir.create(&name(first.segment)).and_then(|file| {
        let len = file.len()?;
        file.write(len - len % ENTRY as u64, &[&encode(points)])
    });
    if let Err(error) = added {
        tracing::debug!(%error, "an index entry was left out");
    }
}

/// Makes these a segment's only entries.
pub(crate) fn rebuild(dir: &Dir, segment: u64, points: &[Point]) -> Result<()> {
    let (name, bytes) = (name(segment), encode(points));
    if dir.read(&name)?.unwrap_or_default() == bytes {
        return Ok(());
    }
    dir.replace(&name, &bytes)
}

/// The start of a segment.
pub(crate) fn first(dir: &Dir, segment: u64) -> Result<Option<Point>> {
    let Some(file) = dir.open(&name(segment), Access::Read)? else { return Ok(None) };
    Ok(decode(&file.read(0, ENTRY)?, segment).next())
}

/// The furthest point of a segment that `accept` takes.
pub(crate) fn last(
    dir: &Dir,
    segment: u64,
    accept: impl Fn(&Point) -> bool,
) -> Result<Option<Point>> {
    let bytes = dir.read(&name(segment))?.unwrap_or_default();
    Ok(decode(&bytes, segment).filter(accept).max_by_key(|point| point.byte))
}
