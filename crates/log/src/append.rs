//! Adds frames to the newest segment, and starts the next.

use std::sync::Arc;

use ackline_core::{Place, Result, Time};

use crate::{
    config::Durability,
    disk::{Access, File},
    frame::{AFTER_SYNC, Draft},
    head::{Head, Point, State},
    index,
    lock::{Held, Lock},
    recovery::recover,
    segment::{self, Flaw, corrupt},
    stream::{APPEND_LOCK, Stream},
};

/// A sync that need not record a new length for the file takes about a third less time. So a writer
/// that keeps making small appends lengthens the file by this much in advance, which takes no space.
const RESERVE: u64 = 64 << 10;
const SMALL_APPENDS_BEFORE_RESERVING: u64 = 3;

/// One writer's way to the end of a stream.
pub(crate) struct Appender {
    stream: Arc<Stream>,
    lock: Lock,
    /// The segment last written to.
    open: Option<(u64, Arc<File>)>,
    /// How many small appends it has made in a row.
    small_appends: u64,
    /// About how many bytes the stream has taken, as of the last turn.
    pub stored: u64,
}

/// The append lock, with a head that matches the newest segment.
pub(crate) struct Turn<'a> {
    appender: &'a mut Appender,
    held: Held,
    file: Arc<File>,
    pub head: Head,
}

impl Appender {
    pub fn new(stream: Arc<Stream>) -> Result<Self> {
        stream.check_writable()?;
        Ok(Self {
            lock: stream.lock(APPEND_LOCK)?,
            stream,
            open: None,
            small_appends: 0,
            stored: 0,
        })
    }

    /// Waits for the lock. With [`Durability::Sync`], all that is stored is synced on return.
    pub fn turn(&mut self, durability: Durability) -> Result<Turn<'_>> {
        let held = self.lock.hold(self.stream.config.lock_timeout)?;
        if let Some(head) = self.stream.published()?
            && head.state == State::Open
            && (head.synced == head.end || durability == Durability::Os)
            && let Some((segment, file)) = self.open.clone()
            && segment == head.end.segment
            && file.len()? == head.length
            // A writer that died may have left a frame in the reserve.
            && (head.length == head.end.byte || file.read(head.end.byte, 1)? == [0])
        {
            return Ok(self.begin(held, file, head));
        }
        let head = recover(&self.stream, &held)?;
        let file = self.open_at(head.end)?;
        Ok(self.begin(held, file, head))
    }

    fn begin(&mut self, held: Held, file: Arc<File>, head: Head) -> Turn<'_> {
        let filled = if head.end.segment > 0 { self.stream.config.segment_bytes } else { 0 };
        self.stored = filled + head.end.byte;
        Turn { appender: self, held, file, head }
    }

    fn open_at(&mut self, end: Point) -> Result<Arc<File>> {
        let dir = self.stream.dir();
        let file = (dir.open(&segment::name(end.segment), Access::Write)?)
            .ok_or_else(|| Flaw::Missing.error(dir, Point::unknown(end.segment)))?;
        let len = file.len()?;
        if len < end.byte {
            let cause = format!("the last {} bytes of confirmed data are cut off", end.byte - len);
            return Err(corrupt(segment::place(dir, Point { byte: len, ..end }), cause));
        }
        Ok(self.open.insert((end.segment, Arc::new(file))).1.clone())
    }
}

impl Turn<'_> {
    /// Ends the file with its last frame.
    pub fn drop_reserve(&mut self) -> Result<()> {
        if self.head.length > self.head.end.byte {
            self.head.length = self.head.end.byte;
            self.file.set_len(self.head.length)?;
            self.appender.stream.publish(&mut self.head, &self.held)?;
        }
        Ok(())
    }

    /// Makes room in advance for frames that end at `end`, if that is likely to pay.
    fn reserve(&mut self, end: u64, durability: Durability) {
        let small = durability == Durability::Sync && end - self.head.end.byte < RESERVE / 4;
        self.appender.small_appends = if small { self.appender.small_appends + 1 } else { 0 };
        if end > self.head.length {
            let due = self.appender.small_appends > SMALL_APPENDS_BEFORE_RESERVING;
            let reserved = due && self.file.set_len(end + RESERVE).is_ok();
            self.head.length = if reserved { end + RESERVE } else { end };
        }
    }

    /// Ends the newest segment, unless it is empty, and starts another.
    pub fn roll(&mut self) -> Result<()> {
        let stream = self.appender.stream.clone();
        self.head = recover(&stream, &self.held)?;
        if self.head.end.byte == 0 {
            return Ok(());
        }
        self.drop_reserve()?;
        // Should we die after making the file, this keeps others from adding to the old one.
        self.head.state = State::Unsettled;
        stream.publish(&mut self.head, &self.held)?;
        stream.sync_head()?;
        stream.dir().create(&segment::name(self.head.end.offset))?;
        self.head = recover(&stream, &self.held)?;
        self.file = self.appender.open_at(self.head.end)?;
        Ok(())
    }

    /// Stores the frames, all or none, and gives the place of the first message.
    pub fn append(mut self, drafts: &[Draft], durability: Durability) -> Result<Place> {
        let start = self.head.end;
        // Rising strictly, so that an offset that is used again gets another time.
        let append = Time::now().nanos().max(start.append.saturating_add(1));
        let (mut end, mut headers, mut entries) = (start, Vec::new(), Vec::new());
        for draft in drafts {
            let mut header = draft.header(end.offset, append);
            if end == self.head.synced {
                header.flags |= AFTER_SYNC;
            }
            headers.push(header.encode(end.byte));
            let next = end.after(&header);
            if index::is_due(end, next) {
                entries.push(next);
            }
            end = next;
        }
        let mut parts = Vec::with_capacity(drafts.len() * 5);
        for (header, draft) in headers.iter().zip(drafts) {
            parts.push(&header[..]);
            parts.extend(draft.body().into_iter().filter(|part| !part.is_empty()));
        }

        self.reserve(end.byte, durability);
        let stream = &self.appender.stream;
        let sync = || if durability == Durability::Sync { self.file.sync() } else { Ok(()) };
        if let Err(error) = self.file.write(start.byte, &parts).and_then(|()| sync()) {
            // After a failed sync the system may call the bytes clean, so a second proves nothing.
            let undone = self.file.set_len(start.byte).and_then(|()| self.file.sync());
            return Err(if undone.is_ok() { error } else { error.in_doubt() });
        }
        self.head.end = end;
        if durability == Durability::Sync {
            self.head.synced = end;
            index::add(stream.dir(), &entries);
        }
        stream.publish(&mut self.head, &self.held).map_err(|error| error.in_doubt())?;
        Ok(Place { shard: 0, offset: start.offset, check: append as u64 })
    }
}
