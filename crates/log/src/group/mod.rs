//! Groups: their files, and what can be done to one from outside.
//!
//! A member holds a lock on the file of its seat for as long as it lives. If anyone else can take
//! that lock the member is dead, so there are no heartbeats and no timeouts.

mod journal;
pub(crate) mod ledger;
mod member;

use std::path::PathBuf;

use ackline_core::{Error, ErrorKind, GroupInfo, GroupShard, Position, Result};

use self::{
    journal::Journal,
    ledger::{Holder, Role},
};
pub(crate) use self::{
    ledger::Ledger,
    member::{Claim, Member},
};
use crate::{
    config::check_name,
    disk::{Access, Dir},
    lock::Lock,
    seek,
    stream::{Stream, TRIM_LOCK},
};

pub(crate) const FOLDER: &str = "groups";

/// The files of one group.
struct Files {
    dir: Dir,
    /// The group's name with `+` before each capital, which keeps it apart on any disk.
    stem: String,
}

impl Files {
    fn new(stream: &Stream, group: &str) -> Result<Self> {
        check_name("group", group)?;
        let mut stem = String::new();
        for letter in group.chars() {
            stem.extend(letter.is_ascii_uppercase().then_some('+'));
            stem.push(letter);
        }
        Ok(Self { dir: stream.dir().child(FOLDER), stem })
    }

    fn journal(&self) -> String {
        format!("{}.journal", self.stem)
    }

    /// The lock under which the journal changes.
    fn lock(&self, stream: &Stream) -> Result<Lock> {
        stream.check_writable()?;
        self.dir.make()?;
        Lock::open(self.dir.path.join(format!("{}.lock", self.stem)))
    }

    fn seat_name(&self, seat: u64) -> String {
        format!("{}.{seat}.member", self.stem)
    }

    fn seat(&self, seat: u64) -> Result<Lock> {
        Lock::open(self.dir.path.join(self.seat_name(seat)))
    }

    fn is_taken(&self, seat: u64) -> Result<bool> {
        Ok(self.dir.len_of(&self.seat_name(seat))?.is_some() && self.seat(seat)?.is_held()?)
    }

    /// Every seat that has a file, whatever the journal says.
    fn seats(&self) -> Result<Vec<u64>> {
        let seat = |name: &String| {
            name.strip_prefix(&self.stem)?.strip_prefix('.')?.strip_suffix(".member")?.parse().ok()
        };
        Ok(self.dir.list()?.iter().filter_map(seat).collect())
    }

    fn check_empty(&self, group: &str) -> Result<()> {
        for seat in self.seats()? {
            if self.is_taken(seat)? {
                let holder = self.seat(seat)?.holder();
                let message = format!("group `{group}` is being read by {holder}");
                return Err(
                    Error::new(ErrorKind::Conflict, message).remedy("Stop its readers first")
                );
            }
        }
        Ok(())
    }

    /// Starts the group afresh at `start`, or at the oldest message. No trim can pass that position
    /// between the check and the write.
    fn place(&self, stream: &Stream, start: Option<Position>) -> Result<()> {
        let trim = stream.hold(TRIM_LOCK)?;
        stream.sync_floor(&trim)?;
        let oldest = stream.floor()?.offset;
        let start = start.unwrap_or(Position::at(oldest));
        seek::check(stream, start)?;
        if start.offset < oldest {
            return Err(seek::expired(start.offset, oldest));
        }
        stream.sync_through(start.offset)?;
        Journal::store(&self.dir, &self.journal(), &Ledger::starting_at(start))
    }
}

pub(crate) fn journal_path(stream: &Stream, group: &str) -> PathBuf {
    Files::new(stream, group).map(|files| files.dir.path.join(files.journal())).unwrap_or_default()
}

/// The names of the stream's groups.
pub(crate) fn list(stream: &Stream) -> Result<Vec<String>> {
    let files = stream.dir().child(FOLDER).list()?;
    let names =
        files.iter().filter_map(|file| Some(file.strip_suffix(".journal")?.replace('+', "")));
    let mut names: Vec<_> = names.filter(|name| check_name("group", name).is_ok()).collect();
    names.sort_unstable();
    Ok(names)
}

/// A group's state, if there is such a group. It takes no lock and changes nothing.
pub(crate) fn read(stream: &Stream, group: &str) -> Result<Option<Ledger>> {
    let files = Files::new(stream, group)?;
    Ok(Journal::open(&files.dir, &files.journal(), Access::Read)?.map(|journal| journal.ledger))
}

/// The lowest acked prefix, and its group. What this finds is synced, so that a loss of power
/// cannot put a group back before a trim that relied on it.
pub(crate) fn slowest(stream: &Stream) -> Result<Option<(u64, String)>> {
    let mut prefixes = Vec::new();
    for name in list(stream)? {
        let files = Files::new(stream, &name)?;
        if let Some(journal) = Journal::open(&files.dir, &files.journal(), Access::Write)? {
            journal.file.sync()?;
            prefixes.push((journal.ledger.prefix, name));
        }
    }
    Ok(prefixes.into_iter().min())
}

/// Moves a group to `start` or to the oldest message, and makes it if it is new.
pub(crate) fn seek(stream: &Stream, group: &str, start: Option<Position>) -> Result<()> {
    let files = Files::new(stream, group)?;
    let _held = files.lock(stream)?.hold(stream.config.lock_timeout)?;
    files.check_empty(group)?;
    files.place(stream, start)
}

pub(crate) fn delete(stream: &Stream, group: &str) -> Result<()> {
    let files = Files::new(stream, group)?;
    if files.dir.len_of(&files.journal())?.is_none() {
        return Err(Error::new(ErrorKind::NotFound, format!("there is no group `{group}`"))
            .remedy("`ackline info` lists the groups"));
    }
    // The lock file stays, since another process may be waiting on it.
    let _held = files.lock(stream)?.hold(stream.config.lock_timeout)?;
    files.check_empty(group)?;
    files.dir.remove(&files.journal())?;
    files.seats()?.into_iter().try_for_each(|seat| files.dir.remove(&files.seat_name(seat)))?;
    files.dir.sync()
}

/// A group's lag and members, if there is such a group.
pub(crate) fn describe(stream: &Stream, group: &str) -> Result<Option<GroupInfo>> {
    let files = Files::new(stream, group)?;
    let Some(ledger) = read(stream, group)? else { return Ok(None) };
    let mut members = Vec::new();
    for (&seat, member) in &ledger.members {
        if files.is_taken(seat)? {
            let doing = match member.role {
                Role::Standby => "standing by".to_owned(),
                Role::Active => "active".to_owned(),
                Role::Shared => holdings(&ledger, seat),
            };
            members.push(format!("process {}: {doing}", member.pid));
        }
    }
    let lag = ledger.unacked(stream.floor()?.offset..stream.head()?.end.offset);
    let shard = GroupShard { topic: None, shard: 0, committed: Some(ledger.prefix), lag };
    Ok(Some(GroupInfo { name: group.to_owned(), lag, shards: vec![shard], members }))
}

fn holdings(ledger: &Ledger, seat: u64) -> String {
    let held = ledger.spans().filter(|span| span.1 == Holder::Member(seat));
    let held: Vec<_> = held.map(|span| span.0).collect();
    let count: u64 = held.iter().map(|offsets| offsets.end - offsets.start).sum();
    match (held.first(), held.last()) {
        (Some(only), _) if count == 1 => format!("shared, holds offset {}", only.start),
        (Some(first), Some(last)) => {
            format!("shared, holds {count} messages in offsets {} to {}", first.start, last.end - 1)
        }
        _ => "shared, holds nothing".to_owned(),
    }
}
