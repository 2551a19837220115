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

/// One writer's way to the end of a stream.
pub(crate) struct Appender {
    stream: Arc<Stream>,
    lock: Lock,
    /// The segment last written to.
    open: Option<(u64, Arc<File>)>,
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
        Ok(Self { lock: stream.lock(APPEND_LOCK)?, stream, open: None })
    }

    /// Waits for the lock. With [`Durability::Sync`], all that is stored is synced on return.
    pub fn turn(&mut self, durability: Durability) -> Result<Turn<'_>> {
        let held = self.lock.hold(self.stream.config.lock_timeout)?;
        if let Some(head) = self.stream.published()?
            && head.state == State::Open
            && (head.synced == head.end || durability == Durability::Os)
            && let Some((segment, file)) = self.open.clone()
            && segment == head.end.segment
            && file.len()? == head.end.byte
        {
            return Ok(Turn { appender: self, held, file, head });
        }
        let head = recover(&self.stream, &held)?;
        let file = self.open_at(head.end)?;
        Ok(Turn { appender: self, held, file, head })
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
    /// Ends the newest segment, unless it is empty, and starts another.
    pub fn roll(&mut self) -> Result<()> {
        let stream = self.appender.stream.clone();
        self.head = recover(&stream, &self.held)?;
        if self.head.end.byte == 0 {
            return Ok(());
        }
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
        let (stream, start) = (&self.appender.stream, self.head.end);
        // Rising strictly, so that an offset that is used again gets another time.
        let append = Time::now().nanos().max(start.append + 1);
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
