//! Writing a history.
//!
//! A step is written before it is handed over, so a crash of the program leaves it in the file, and
//! is synced before an ack is stored, so a loss of power leaves all that will not come again.
//!
//! A reader that takes its messages in small steps gets one entry for many of them, written ahead.
//! A tally at the end of the file is then overwritten at each step. If the steps come too quickly
//! for a system call each, the tally says that any of them may have been handed over, until the
//! next entry settles it.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use ackline_core::{
    Delivery, Error, ErrorKind, Position, Result, Shard, Time, on_disk, sync_folder_of,
};
use parking_lot::{Mutex, MutexGuard};

use super::{
    file::{Entry, Facts, Frame, Header, Link, frame},
    range::{Range, Stored, lay_out},
};

/// The most steps in an entry, and so the most that a crash can leave in doubt.
const AHEAD: usize = 1024;
/// Exact tallies are written this often at most, which keeps them to a few percent of the time.
const TALLY_EVERY: Duration = Duration::from_micros(100);
/// How far a burst of them may run ahead of that rate.
const BURST: Duration = Duration::from_millis(200);

/// Messages that go into a history.
pub(crate) struct Taking {
    pub shard: Shard,
    pub from: Position,
    pub stored: Stored,
    pub deliveries: Vec<Delivery>,
}

/// Which messages a step has: rows of one of the reader's handouts.
pub(crate) struct Handover {
    pub handout: u64,
    pub rows: std::ops::Range<usize>,
    /// How far the rows reach that are likely to follow in steps of this size.
    pub reach: usize,
    pub retries: u32,
    pub link: Link,
}

pub(crate) struct Recorder {
    disk: Arc<Disk>,
    tape: Mutex<Tape>,
}

struct Disk {
    path: PathBuf,
    file: File,
    /// How many writes there have been, and how many of them are synced.
    writes: AtomicU64,
    synced: Mutex<Result<u64>>,
}

pub(crate) struct Tape {
    disk: Arc<Disk>,
    /// The end of the file, but for the tally of an open offer.
    at: u64,
    entries: u64,
    keeps_bodies: bool,
    offer: Option<Offer>,
    /// How many steps the next entry may have.
    ahead: usize,
    /// Until when the exact tallies so far have used up their rate.
    spent: Instant,
    /// The last handout at which the reader stopped because it could not be decoded.
    pub refused: u64,
    /// Why nothing more can be written.
    pub failure: Option<Error>,
}

/// The last entry, if it has several steps.
struct Offer {
    handout: u64,
    left: std::ops::Range<usize>,
    stride: usize,
    steps: u32,
    taken: u32,
    /// The tally in the file counts each step.
    exact: bool,
}

/// Makes a file that only its owner can read, since it may come to hold messages.
fn create_new(path: &Path) -> io::Result<File> {
    File::options().write(true).create_new(true).mode(0o600).open(path)
}

pub(super) fn cannot_create(path: &Path, cause: &io::Error, remedy: &str) -> Error {
    if cause.kind() != io::ErrorKind::AlreadyExists {
        return Error::io(format_args!("create {}", path.display()), cause);
    }
    let text = format!("{} exists, and a history never replaces a file", path.display());
    Error::new(ErrorKind::Conflict, text).remedy(remedy)
}

impl Recorder {
    /// Makes the file, or a file of a new name if `path` is a folder. If it is dropped before it has
    /// [begun](Self::begin), the file goes again.
    pub async fn create(path: PathBuf) -> Result<Self> {
        on_disk(move || {
            let mut path = std::path::absolute(&path)
                .map_err(|_| Error::usage("the name of the history is empty"))?;
            if path.is_dir() {
                let now = Time::now().to_string().replace([':', '-'], "");
                let second = now.get(..15).unwrap_or(&now);
                path.push(format!("{second}Z-{:08x}.history", uuid::Uuid::new_v4().as_fields().0));
            }
            let remedy = "Choose another name, remove it, or name a folder to get a file a run";
            let file = create_new(&path).map_err(|cause| cannot_create(&path, &cause, remedy))?;
            let disk = Arc::new(Disk { path, file, writes: 0.into(), synced: Mutex::new(Ok(0)) });
            let tape = Tape {
                disk: disk.clone(),
                at: 0,
                entries: 0,
                keeps_bodies: false,
                offer: None,
                ahead: 1,
                spent: Instant::now(),
                refused: 0,
                failure: None,
            };
            Ok(Self { disk, tape: Mutex::new(tape) })
        })
        .await
    }

    pub fn path(&self) -> &Path {
        &self.disk.path
    }

    pub fn begin(&self, header: &Header) -> Result<()> {
        let (mut tape, bytes) = (self.tape(), header.encode());
        tape.keeps_bodies = header.queue;
        tape.write(&bytes, bytes.len())
    }

    /// Whoever takes messages holds this meanwhile, which keeps the steps in their order.
    pub fn tape(&self) -> MutexGuard<'_, Tape> {
        self.tape.lock()
    }

    /// Makes all steps so far safe. A failure is final, since a second sync proves nothing.
    pub async fn sync(&self) -> Result<()> {
        let (disk, writes) = (self.disk.clone(), self.disk.writes.load(SeqCst));
        if disk.synced.try_lock().is_some_and(|synced| matches!(*synced, Ok(at) if at >= writes)) {
            return Ok(());
        }
        let synced = on_disk(move || {
            let mut synced = disk.synced.lock();
            let (before, writes) = (synced.clone()?, disk.writes.load(SeqCst));
            let name = || if before == 0 { sync_folder_of(&disk.path) } else { Ok(()) };
            *synced = (disk.file.sync_data().and_then(|()| name()).map(|()| writes))
                .map_err(|cause| Error::io(format_args!("sync {}", disk.path.display()), &cause));
            synced.clone().map(drop)
        });
        synced.await.inspect_err(|error| _ = self.tape().failure.get_or_insert(error.clone()))
    }

    /// Syncs the steps, and marks the end. The mark needs no sync: without it no step is lost.
    pub async fn close(&self) -> Result<()> {
        self.sync().await?;
        let mut tape = self.tape();
        if tape.failure.is_some() {
            return Ok(());
        }
        let mut out = tape.settle_the_offer();
        frame(&Frame::End { entries: tape.entries, unsure: None }, &mut out);
        tape.write(&out, out.len())?;
        tape.failure = Some(Error::new(ErrorKind::Closed, "the reader is closed"));
        Ok(())
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        if self.tape.get_mut().at == 0 {
            _ = fs::remove_file(&self.disk.path);
        }
    }
}

impl Tape {
    /// Writes a step. `rows` gives the messages of its handout from its first up to a row.
    #[inline]
    pub fn note(&mut self, step: Handover, rows: impl FnOnce(usize) -> Taking) -> Result<()> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        let plain = step.link == Link::None && step.retries == 0;
        let foreseen = |offer: &&mut Offer| {
            let next = offer.left.start..offer.left.end.min(offer.left.start + offer.stride);
            plain && (offer.handout, &next) == (step.handout, &step.rows)
        };
        let Some(offer) = self.offer.as_mut().filter(foreseen) else {
            return self.add_entry(&step, plain, rows);
        };
        (offer.left.start, offer.taken) = (step.rows.end, offer.taken + 1);
        if offer.exact { self.write_with_tally(Vec::new()) } else { Ok(()) }
    }

    fn add_entry(
        &mut self,
        step: &Handover,
        plain: bool,
        rows: impl FnOnce(usize) -> Taking,
    ) -> Result<()> {
        // Looking further ahead only while that proves right bounds what is digested in vain.
        let right = plain && self.offer.as_ref().is_none_or(|offer| offer.left.is_empty());
        self.ahead = if right && !self.keeps_bodies { AHEAD.min(self.ahead * 2) } else { 1 };
        let stride = step.rows.len();
        let end = step.reach.min(step.rows.start + stride * self.ahead);
        let Taking { shard, from, stored, deliveries } = rows(end);
        let entry = Entry {
            index: self.entries,
            link: if self.entries == 0 { Link::None } else { step.link },
            stride: stride as u32,
            retries: step.retries,
            range: Range::of(shard, from, &stored),
            facts: Facts::of(deliveries.iter()),
            checks: self.keeps_bodies.then(|| stored.checks()),
        };
        let (steps, mut out) = (entry.steps(), self.settle_the_offer());
        frame(&Frame::Entry(entry), &mut out);
        if self.keeps_bodies {
            lay_out(&stored.batch, &mut |part| out.extend_from_slice(part));
        }
        self.entries += 1;
        let (handout, left) = (step.handout, step.rows.end..end);
        self.offer =
            (steps > 1).then_some(Offer { handout, left, stride, steps, taken: 1, exact: true });
        self.write_with_tally(out)
    }

    /// The final tally of the open offer, with which the next write must start.
    fn settle_the_offer(&mut self) -> Vec<u8> {
        let mut out = Vec::new();
        if let Some(offer) = self.offer.take() {
            frame(&Frame::tally(offer.taken, true), &mut out);
        }
        out
    }

    fn write_with_tally(&mut self, mut out: Vec<u8>) -> Result<()> {
        let lasting = out.len();
        if let Some(offer) = &mut self.offer {
            let now = Instant::now();
            offer.exact = self.spent <= now + BURST;
            if offer.exact {
                self.spent = self.spent.max(now) + TALLY_EVERY;
            }
            let steps = if offer.exact { offer.taken } else { offer.steps };
            frame(&Frame::tally(steps, offer.exact), &mut out);
        }
        self.write(&out, lasting)
    }

    /// What lies past the `lasting` bytes is overwritten by the next write.
    fn write(&mut self, bytes: &[u8], lasting: usize) -> Result<()> {
        let Disk { path, file, writes, .. } = &*self.disk;
        if let Err(cause) = file.write_all_at(bytes, self.at) {
            let error = Error::io(format_args!("write {}", path.display()), &cause);
            return Err(self.failure.insert(error).clone());
        }
        self.at += lasting as u64;
        writes.fetch_add(1, SeqCst);
        Ok(())
    }
}
