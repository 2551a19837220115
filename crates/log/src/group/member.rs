//! One live member of a group.

use std::{ops::Range, sync::Arc};

use ackline_core::{Batch, Error, ErrorKind, Position, Positions, Result};

use super::{
    Files,
    journal::Journal,
    ledger::{Entry, Role, Seat},
};
use crate::{
    disk::{Access, File},
    lock::{Held, Lock},
    read::{Read, Reader},
    seek,
    stream::Stream,
};

pub(crate) struct Member {
    stream: Arc<Stream>,
    group: String,
    files: Files,
    lock: Lock,
    journal: Journal,
    seat: u64,
    /// This member made the group.
    pub founder: bool,
    _alive: Held,
}

/// Messages that a member of a shared group has taken.
pub(crate) struct Claim {
    pub batch: Batch,
    pub positions: Positions,
    /// How often they have been delivered, this time included.
    pub deliveries: u32,
}

impl Member {
    /// Takes a seat. A new group starts at `start`, or at the oldest message.
    pub fn join(
        stream: Arc<Stream>,
        group: &str,
        shared: bool,
        start: Option<Position>,
    ) -> Result<Self> {
        let files = Files::new(&stream, group)?;
        let mut lock = files.lock(&stream)?;
        let _held = lock.hold(stream.config.lock_timeout)?;
        let mut founder = false;
        let mut journal = loop {
            match Journal::open(&files.dir, &files.journal(), Access::Write)? {
                Some(journal) => break journal,
                None => files.place(&stream, start)?,
            }
            founder = true;
        };
        bury(&files, &mut journal, None)?;
        let members = &journal.ledger.members;
        if let Some(other) = members.values().find(|other| (other.role == Role::Shared) != shared) {
            let how = if shared { "in order" } else { "as a shared queue" };
            let message = format!("group `{group}` is being read {how} by process {}", other.pid);
            return Err(Error::new(ErrorKind::Conflict, message)
                .remedy("Make all of a group's readers shared, or none of them"));
        }
        let mut seat = 0;
        let alive = loop {
            if !members.contains_key(&seat)
                && let Some(alive) = files.seat(seat)?.try_hold()?
            {
                break alive;
            }
            seat += 1;
        };
        let role = if shared { Role::Shared } else { Role::Standby };
        journal.add(&[joining(seat, role)])?;
        let group = group.to_owned();
        Ok(Self { stream, group, files, lock, journal, seat, founder, _alive: alive })
    }

    /// Takes the group's lock, and catches up with its journal.
    fn enter(&mut self) -> Result<Held> {
        let held = self.lock.hold(self.stream.config.lock_timeout)?;
        self.stream.head()?;
        self.journal.catch_up()?;
        Ok(held)
    }

    /// Becomes the active member unless another is, and says whether it did.
    pub fn activate(&mut self) -> Result<bool> {
        let _held = self.enter()?;
        bury(&self.files, &mut self.journal, Some(self.seat))?;
        let mut members = self.journal.ledger.members.iter();
        if members.any(|(seat, other)| other.role == Role::Active && *seat != self.seat) {
            return Ok(false);
        }
        self.journal.add(&[joining(self.seat, Role::Active)])?;
        Ok(true)
    }

    /// The group's position, as of the last call.
    pub fn committed(&self) -> Position {
        self.journal.ledger.committed()
    }

    /// Refuses a group that has acked messages which the stream no longer has at those offsets.
    pub fn check(&self) -> Result<()> {
        seek::check(&self.stream, self.journal.ledger.furthest)
            .map_err(|error| error.context(format_args!("group `{}`", self.group)))
    }

    /// Takes the first free messages before `end`: at most `messages`, and about `bytes`.
    pub fn claim(
        &mut self,
        reader: &mut Reader,
        end: u64,
        messages: usize,
        bytes: usize,
    ) -> Result<Option<Claim>> {
        let _held = self.enter()?;
        bury(&self.files, &mut self.journal, Some(self.seat))?;
        let head = self.stream.head()?;
        while let Some((free, before)) = self.journal.ledger.first_free(end.min(head.end.offset)) {
            // An even share at most, so that the last messages are spread over all members.
            let share =
                (free.end - free.start).div_ceil(self.journal.ledger.members.len().max(1) as u64);
            let until = free.start + share.min(messages as u64);
            match reader.read(&head, free.start, until, bytes)? {
                Read::Gap(end) => {
                    self.journal.add(&[Entry::Ack { offsets: free.start..end, check: 0 }])?
                }
                Read::Messages(batch, positions) => {
                    let offsets = free.start..free.start + batch.len() as u64;
                    let deliveries = before.saturating_add(1);
                    self.journal.add(&[Entry::Hold {
                        offsets,
                        seat: Some(self.seat),
                        deliveries,
                    }])?;
                    return Ok(Some(Claim { batch, positions, deliveries }));
                }
            }
        }
        Ok(None)
    }

    /// Records acks, each with the check of the position after it. They are durable once the file
    /// that this returns is synced, which needs no lock.
    pub fn ack(&mut self, acks: &[(Range<u64>, u64)]) -> Result<Arc<File>> {
        self.stream.sync_through(acks.iter().map(|ack| ack.0.end).max().unwrap_or(0))?;
        let _held = self.enter()?;
        let entries = acks.iter().cloned().map(|(offsets, check)| Entry::Ack { offsets, check });
        self.journal.add(&entries.collect::<Vec<_>>())?;
        Ok(self.journal.file.clone())
    }

    /// Gives messages back to the group.
    pub fn release(&mut self, ranges: impl Iterator<Item = Range<u64>>) -> Result<()> {
        let _held = self.enter()?;
        let held = ranges.flat_map(|offsets| self.journal.ledger.held_within(self.seat, offsets));
        let entries: Vec<_> = held
            .map(|(offsets, deliveries)| Entry::Hold { offsets, seat: None, deliveries })
            .collect();
        self.journal.add(&entries)
    }
}

fn joining(seat: u64, role: Role) -> Entry {
    Entry::Join { seat, member: Seat { pid: std::process::id().into(), role } }
}

/// Records the death of each member that has let go of its seat.
fn bury(files: &Files, journal: &mut Journal, own: Option<u64>) -> Result<()> {
    let mut dead = Vec::new();
    for &seat in journal.ledger.members.keys() {
        if Some(seat) != own && !files.is_taken(seat)? {
            dead.push(Entry::Leave { seat });
        }
    }
    journal.add(&dead)
}
