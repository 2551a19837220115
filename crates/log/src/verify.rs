//! Checks every stored byte, and sets damage aside.
//!
//! A repair copies the damaged bytes away and writes a gap's header over them. No frame moves and no
//! offset is used again, so cursors, groups and running readers stay valid.

use std::{ops::Range, path::Path};

use ackline_core::{Damage, Error, ErrorKind, Result, Retention, VerifyReport};

use crate::{
    config::Config,
    frame::{HEADER, Header},
    group,
    head::{Floor, Head, Point},
    index,
    lock::Lock,
    meta::{self, Meta},
    segment::{self, ASIDE, Flaw, Segment},
    stream::{APPEND_LOCK, FLOOR, Stream, TRIM_LOCK, store_floor},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Report,
    Repair,
}

pub(crate) fn verify(config: &Config, mode: Mode) -> Result<VerifyReport> {
    let (dir, mut report) = (&config.dir, VerifyReport::default());
    let mut note = |path: &Path, remedy: &str| {
        let cause = format!("the file is missing or fails its checksum; a repair {remedy}");
        let (place, repaired) = (path.display().to_string(), mode == Mode::Repair);
        report.damage.push(Damage { place, cause, offsets: 0..0, repaired });
    };

    let stream = match Stream::open(config) {
        Err(error) if is_damage(&error) => {
            note(&dir.path.join(meta::FILE), "gives the stream a new identity and no retention");
            if mode == Mode::Report {
                return Ok(report);
            }
            let held = Lock::open(dir.path.join(APPEND_LOCK))?.hold(config.lock_timeout)?;
            if !matches!(Meta::load(dir), Ok(Some(_))) {
                Meta::new(Retention::default()).store(dir)?;
            }
            drop(held);
            Stream::open(config)?
        }
        opened => opened?,
    };
    if mode == Mode::Repair {
        stream.check_writable()?;
    }

    // What a trim frees looks like damage, and must not be repaired.
    let trim = (mode == Mode::Repair).then(|| stream.hold(TRIM_LOCK)).transpose()?;
    let floor = match stream.floor() {
        Err(error) if is_damage(&error) => {
            note(&dir.path.join(FLOOR), "starts the stream at its oldest segment");
            let floor = Floor::at(Point::unknown(segment::list(dir)?.first().map_or(0, |s| *s)));
            if mode == Mode::Repair {
                store_floor(dir, floor)?;
                dir.sync()?;
            }
            floor
        }
        floor => floor?,
    };
    let mut damaged_groups = Vec::new();
    for name in group::list(&stream)? {
        match group::read(&stream, &name) {
            Err(error) if is_damage(&error) => {
                note(&group::journal_path(&stream, &name), "moves the group to the oldest message");
                damaged_groups.push(name);
            }
            read => drop(read?),
        }
    }
    Scan { stream: &stream, head: stream.head()?, floor, mode, report: &mut report }.run()?;
    drop(trim);
    stream.head()?;
    let trimmed = stream.floor().map_or(0, |floor| floor.offset);
    report.damage.retain(|damage| damage.offsets.is_empty() || damage.offsets.end > trimmed);

    for name in damaged_groups.iter().filter(|_| mode == Mode::Repair) {
        group::seek(&stream, name, None)?;
    }
    Ok(report)
}

fn is_damage(error: &Error) -> bool {
    error.kind() == ErrorKind::Corrupt
}

struct Scan<'a> {
    stream: &'a Stream,
    head: Head,
    floor: Floor,
    mode: Mode,
    report: &'a mut VerifyReport,
}

impl Scan<'_> {
    fn run(mut self) -> Result<()> {
        let (first, last) = (self.floor.frame.segment, self.head.end.segment);
        let mut later = segment::list(self.stream.dir())?;
        later.retain(|segment| first < *segment && *segment < last);
        later.extend((first < last).then_some(last));
        // The times of trimmed messages no longer count, which can make a search shorter.
        let mut at = Point { event: i64::MIN, disorder: 0, ..self.floor.frame };
        for next in later {
            at = self.segment(at, next)?.rolled();
        }
        let end = self.segment(at, self.head.end.offset)?;

        let end = Point { byte: self.head.end.byte, append: self.head.end.append, ..end };
        if self.mode == Mode::Repair && end != self.head.end {
            let held = self.stream.hold(APPEND_LOCK)?;
            let mut head = self.stream.head()?;
            if head == self.head && head.synced == head.end {
                (head.end, head.synced) = (end, end);
                self.stream.publish(&mut head, &held)?;
            }
        }
        Ok(())
    }

    /// Checks one segment from `at` to offset `end`, and gives the point there.
    fn segment(&mut self, mut at: Point, end: u64) -> Result<Point> {
        let dir = self.stream.dir();
        let mut segment = Segment::open(dir, at.segment)?;
        let newest = at.segment == self.head.end.segment;
        if newest {
            segment.limit = segment.limit.min(self.head.end.byte);
        }
        let (mut entries, mut gaps) = (vec![at], Vec::new());
        while at.offset < end {
            let header = match segment.check(at)? {
                Ok(header) if header.is_gap() => {
                    self.note(at, &header, "an earlier repair set these messages aside", true);
                    header
                }
                Ok(header) => {
                    self.report.messages += self.kept(&header).end - self.kept(&header).start;
                    header
                }
                Err(flaw) => {
                    let last = if newest { self.head.end.byte } else { segment.limit };
                    let (byte, offset) = match segment.header(at)? {
                        Ok(header) => (at.byte + header.size(), header.end()),
                        _ => (segment.search(at, |header| header.offset < end)?)
                            .map_or((last, end), |next| (next.byte, next.offset)),
                    };
                    let bytes = at.byte..byte.max(at.byte + HEADER as u64);
                    let gap = Header::gap(bytes, at.offset..offset, at.append);
                    let ends_cleanly = !newest && at.byte == segment.limit && at.byte > 0;
                    let cause = if ends_cleanly { Flaw::Missing } else { flaw }.cause();
                    self.note(at, &gap, cause, self.mode == Mode::Repair);
                    gaps.push((at, gap));
                    gap
                }
            };
            self.report.bytes += header.size();
            let next = at.after(&header);
            if index::is_due(at, next) && next.offset <= self.head.synced.offset {
                entries.push(next);
            }
            at = next;
        }
        if self.mode == Mode::Repair {
            let _append = self.stream.hold(APPEND_LOCK)?;
            // The index goes first, since an old entry may point into a gap.
            index::rebuild(dir, at.segment, &entries)?;
            for (start, gap) in gaps {
                self.cover(&mut segment, start, &gap)?;
            }
        }
        Ok(at)
    }

    fn kept(&self, header: &Header) -> Range<u64> {
        header.offset.max(self.floor.offset).min(header.end())..header.end()
    }

    fn note(&mut self, at: Point, gap: &Header, cause: &str, repaired: bool) {
        let (place, offsets) = (segment::place(self.stream.dir(), at), self.kept(gap));
        self.report.damage.push(Damage { place, cause: cause.to_owned(), offsets, repaired });
    }

    fn cover(&self, segment: &mut Segment, at: Point, gap: &Header) -> Result<()> {
        let (dir, end) = (self.stream.dir(), at.byte + gap.size());
        let name = format!("{}-{}.damaged", at.segment, at.byte);
        // A copy from a repair that was interrupted may be of bytes that are now overwritten.
        let copied = dir.child(ASIDE).len_of(&name)?.unwrap_or(0);
        if at.byte + copied < end.min(segment.limit) {
            segment.set_aside(dir, &name, at.byte..end.min(segment.limit))?;
        }
        let file = dir.create(&segment::name(at.segment))?;
        file.write(at.byte, &[&gap.encode(at.byte)])?;
        if file.len()? < end {
            file.set_len(end)?;
        }
        file.sync()?;
        dir.sync()
    }
}
