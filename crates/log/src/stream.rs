//! An open stream: what readers, writers and administration all start from.

use std::{io, sync::Arc, time::Duration};

use ackline_core::{Error, ErrorKind, Result};

use crate::{
    config::Config,
    disk::{Access, Dir, failed},
    folder,
    head::{Floor, Head, State},
    lock::{Held, Lock},
    meta::Meta,
    recovery, segment,
    words::Slots,
};

pub(crate) const HEAD: &str = "head";
pub(crate) const FLOOR: &str = "floor";
pub(crate) const APPEND_LOCK: &str = "append.lock";
pub(crate) const TRIM_LOCK: &str = "trim.lock";

/// How long opening waits for a writer in mid-append before it trusts the head as it stands.
const PATIENCE: Duration = Duration::from_millis(100);

pub(crate) struct Stream {
    pub config: Config,
    pub meta: Meta,
    head: Option<Slots<{ Head::WORDS }>>,
    /// Why the stream cannot be changed, if it cannot.
    read_only: Option<Error>,
    /// What recovery found but could not publish. It stands until the head's version changes.
    private_head: Option<Head>,
}

impl Stream {
    /// Opens a stream that exists, and finishes whatever a crash left undone.
    pub fn open(config: &Config) -> Result<Arc<Self>> {
        let meta = folder::find(config)?.ok_or_else(|| folder::missing(config))?;
        let dir = &config.dir;
        let (head, read_only) = match dir.try_open(HEAD, Access::Create) {
            Ok(file) => (Some(file), None),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Err(folder::missing(config));
            }
            Err(error) => {
                (dir.open(HEAD, Access::Read)?, Some(failed("write to", &dir.path)(error)))
            }
        };
        let (config, head) = (config.clone(), head.map(Slots));
        let mut stream = Self { config, meta, head, read_only, private_head: None };

        let published = stream.published()?;
        if let Some(head) = &published
            && recovery::is_settled(dir, head)?
        {
            return Ok(Arc::new(stream));
        }
        match stream.wait_for_writer() {
            Ok(None) => {}
            // The head that we made must not bring back a stream that was deleted meanwhile.
            Ok(_) if published.is_none() && Meta::load(dir)?.is_none() => {
                return Err(folder::missing(&stream.config));
            }
            Ok(Some(held)) if stream.read_only.is_none() => {
                recovery::recover(&stream, &held)?;
            }
            Err(error) if stream.read_only.is_none() || error.kind() == ErrorKind::Transient => {
                return Err(error);
            }
            // A read-only copy may lack its lock file.
            _held => stream.private_head = Some(recovery::survey(&stream)?.head),
        }
        Ok(Arc::new(stream))
    }

    /// Takes the append lock, unless a slow or suspended writer has it. That writer has recovered
    /// the stream, or the head would say so, and readers need not wait for it.
    fn wait_for_writer(&self) -> Result<Option<Held>> {
        let mut lock = self.lock(APPEND_LOCK)?;
        match lock.hold(PATIENCE) {
            Err(error) if error.kind() == ErrorKind::Transient => match self.published()? {
                Some(head) if head.state == State::Open => Ok(None),
                _ => lock.hold(self.config.lock_timeout).map(Some),
            },
            held => held.map(Some),
        }
    }

    pub fn dir(&self) -> &Dir {
        &self.config.dir
    }

    pub fn check_writable(&self) -> Result<()> {
        self.read_only.clone().map_or(Ok(()), Err)
    }

    pub fn lock(&self, name: &str) -> Result<Lock> {
        Lock::open(self.dir().path.join(name))
    }

    /// Waits for one of the stream's locks.
    pub fn hold(&self, name: &str) -> Result<Held> {
        self.lock(name)?.hold(self.config.lock_timeout)
    }

    /// The head as its file has it, unless that is damaged.
    ///
    /// It fails once the stream is deleted. Call it before using a path, which by then could lead
    /// into a new stream of the same name.
    pub fn published(&self) -> Result<Option<Head>> {
        let Some(slots) = &self.head else { return Ok(None) };
        let head = slots.read_as(Head::from_words)?;
        if head.is_some_and(|head| head.state == State::Deleted) || !slots.0.is_current()? {
            return Err(Error::new(ErrorKind::NotFound, "the stream has been deleted"));
        }
        Ok(head)
    }

    pub fn head(&self) -> Result<Head> {
        let published = self.published()?;
        let version = published.map_or(0, |head| head.version);
        (self.private_head.filter(|head| head.version == version).or(published))
            .ok_or_else(|| self.damaged(HEAD))
    }

    /// Makes `head` the next version.
    pub fn publish(&self, head: &mut Head, _append: &Held) -> Result<()> {
        head.version += 1;
        self.head_file()?.write(head.to_words())
    }

    pub fn sync_head(&self) -> Result<()> {
        self.head_file()?.0.sync()
    }

    fn head_file(&self) -> Result<&Slots<{ Head::WORDS }>> {
        self.check_writable()?;
        self.head.as_ref().ok_or_else(|| self.damaged(HEAD))
    }

    pub fn floor(&self) -> Result<Floor> {
        let file = self.dir().open(FLOOR, Access::Read)?;
        let floor = file.map(|file| Slots(file).read_as(Floor::from_words)).transpose()?;
        floor.flatten().ok_or_else(|| self.damaged(FLOOR))
    }

    /// A trim that died may have left a floor that can be read, but is not yet on the disk.
    pub fn sync_floor(&self, _trim: &Held) -> Result<()> {
        self.dir().open(FLOOR, Access::Write)?.ok_or_else(|| self.damaged(FLOOR))?.sync()
    }

    fn damaged(&self, file: &str) -> Error {
        let path = self.dir().path.join(file);
        segment::corrupt(path.display(), "it is missing or fails its checksum")
    }

    /// Makes sure that all before `offset` is on the disk. A group calls it before it records an
    /// ack, so that no ack can outlive its message and fall on another that reuses the offset.
    pub fn sync_through(&self, offset: u64) -> Result<()> {
        if self.head()?.synced.offset < offset {
            recovery::recover(self, &self.hold(APPEND_LOCK)?)?;
        }
        Ok(())
    }

    /// The bytes that the frames between the floor and the head take.
    pub fn bytes(&self, floor: &Floor, head: &Head) -> Result<u64> {
        let mut total = head.end.byte;
        for segment in segment::list(self.dir())? {
            if (floor.frame.segment..head.end.segment).contains(&segment) {
                total += self.dir().len_of(&segment::name(segment))?.unwrap_or(0);
            }
        }
        Ok(total.saturating_sub(floor.frame.byte))
    }
}

pub(crate) fn store_floor(dir: &Dir, floor: Floor) -> Result<()> {
    Slots(dir.create(FLOOR)?).store(floor.to_words())
}
