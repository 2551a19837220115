//! A group's state, as the entries of its journal build it up.
//!
//! Any entry may be missing, after a crash or through damage. That can only leave messages unacked.

use std::{collections::BTreeMap, ops::Range};

use ackline_core::Position;

/// What a member does in its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Standby = 0,
    Active = 1,
    Shared = 2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Seat {
    pub pid: u64,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Holder {
    Nobody,
    Member(u64),
    Acked,
}

/// Consecutive offsets, up to `end`, in the same state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Span {
    end: u64,
    holder: Holder,
    deliveries: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Entry {
    /// The first entry of every journal: all before `prefix` is acked.
    Start { prefix: u64, furthest: Position },
    /// A member takes a seat, or changes its role.
    Join { seat: u64, member: Seat },
    /// A member is gone, and what it held is free.
    Leave { seat: u64 },
    /// Offsets pass to a member, or to nobody, and have now been delivered this often.
    Hold { offsets: Range<u64>, seat: Option<u64>, deliveries: u32 },
    /// `check` is that of the position after the last of them.
    Ack { offsets: Range<u64>, check: u64 },
}

const NOBODY: u64 = u64::MAX;

impl Entry {
    pub fn to_words(&self) -> [u64; 5] {
        match *self {
            Self::Start { prefix, furthest } => [1, prefix, furthest.offset, furthest.check, 0],
            Self::Join { seat, member } => [2, seat, member.pid, member.role as u64, 0],
            Self::Leave { seat } => [3, seat, 0, 0, 0],
            Self::Hold { ref offsets, seat, deliveries } => {
                [4, offsets.start, offsets.end, seat.unwrap_or(NOBODY), deliveries.into()]
            }
            Self::Ack { ref offsets, check } => [5, offsets.start, offsets.end, check, 0],
        }
    }

    pub fn from_words(words: [u64; 5]) -> Option<Self> {
        Some(match words {
            [1, prefix, offset, check, _] => {
                Self::Start { prefix, furthest: Position { offset, check } }
            }
            [2, seat, pid, role, _] => {
                let role = *[Role::Standby, Role::Active, Role::Shared].get(role as usize)?;
                Self::Join { seat, member: Seat { pid, role } }
            }
            [3, seat, ..] => Self::Leave { seat },
            [4, start, end, seat, deliveries] => Self::Hold {
                offsets: start..end,
                seat: (seat != NOBODY).then_some(seat),
                deliveries: deliveries as u32,
            },
            [5, start, end, check, _] => Self::Ack { offsets: start..end, check },
            _ => return None,
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Ledger {
    /// All before this offset is acked.
    pub prefix: u64,
    /// The place after the highest ack, which shows whether the stream is still the one acked.
    pub furthest: Position,
    pub members: BTreeMap<u64, Seat>,
    /// By first offset, with no holes from the prefix on. What lies beyond was never handed out.
    spans: BTreeMap<u64, Span>,
}

impl Ledger {
    pub fn starting_at(start: Position) -> Self {
        Self { prefix: start.offset, furthest: start, ..Self::default() }
    }

    pub fn apply(&mut self, entry: &Entry) {
        match entry.clone() {
            Entry::Start { prefix, furthest } => {
                *self = Self { prefix, furthest, ..Self::default() }
            }
            Entry::Join { seat, member } => drop(self.members.insert(seat, member)),
            Entry::Leave { seat } => {
                self.members.remove(&seat);
                for span in self.spans.values_mut().filter(|s| s.holder == Holder::Member(seat)) {
                    span.holder = Holder::Nobody;
                }
            }
            Entry::Hold { offsets, seat, deliveries } => {
                let seat = seat.filter(|seat| self.members.contains_key(seat));
                self.set(offsets, seat.map_or(Holder::Nobody, Holder::Member), deliveries);
            }
            Entry::Ack { offsets, check } => {
                if offsets.end > self.furthest.offset {
                    self.furthest = Position { offset: offsets.end, check };
                }
                self.set(offsets, Holder::Acked, 0);
            }
        }
    }

    /// The fewest entries that build this state.
    pub fn entries(&self) -> Vec<Entry> {
        let mut entries = vec![Entry::Start { prefix: self.prefix, furthest: self.furthest }];
        entries.extend(self.members.iter().map(|(&seat, &member)| Entry::Join { seat, member }));
        entries.extend(self.spans().map(|(offsets, holder, deliveries)| match holder {
            Holder::Acked => Entry::Ack { offsets, check: 0 },
            Holder::Member(seat) => Entry::Hold { offsets, seat: Some(seat), deliveries },
            Holder::Nobody => Entry::Hold { offsets, seat: None, deliveries },
        }));
        entries
    }

    pub fn span_count(&self) -> usize {
        self.spans.len()
    }

    pub fn spans(&self) -> impl Iterator<Item = (Range<u64>, Holder, u32)> {
        self.spans.iter().map(|(start, span)| (*start..span.end, span.holder, span.deliveries))
    }

    /// The parts of `offsets` that `seat` holds, each with its deliveries.
    pub fn held_within(
        &self,
        seat: u64,
        offsets: Range<u64>,
    ) -> impl Iterator<Item = (Range<u64>, u32)> {
        (self.spans.range(..offsets.end).rev())
            .take_while(move |(_, span)| span.end > offsets.start)
            .filter(move |(_, span)| span.holder == Holder::Member(seat))
            .map(move |(start, span)| {
                (offsets.start.max(*start)..offsets.end.min(span.end), span.deliveries)
            })
    }

    /// The place after the acked prefix.
    pub fn committed(&self) -> Position {
        if self.furthest.offset == self.prefix { self.furthest } else { Position::at(self.prefix) }
    }

    /// How many of `offsets` are not acked.
    pub fn unacked(&self, offsets: Range<u64>) -> u64 {
        let (start, end) = (offsets.start.max(self.prefix), offsets.end);
        let acked = self.spans().filter(|span| span.1 == Holder::Acked);
        let acked = acked.map(|(span, ..)| span.end.min(end).saturating_sub(span.start.max(start)));
        end.saturating_sub(start) - acked.sum::<u64>()
    }

    /// The first offsets before `end` that nobody holds, and how often they have been delivered.
    pub fn first_free(&self, end: u64) -> Option<(Range<u64>, u32)> {
        let (free, _, deliveries) = (self.spans().find(|span| span.1 == Holder::Nobody))
            .unwrap_or((self.frontier()..end, Holder::Nobody, 0));
        (free.start < end).then(|| (free.start..free.end.min(end), deliveries))
    }

    fn frontier(&self) -> u64 {
        self.spans.last_key_value().map_or(self.prefix, |(_, span)| span.end)
    }

    /// Gives `offsets` a new state, but for those that are acked.
    fn set(&mut self, offsets: Range<u64>, holder: Holder, deliveries: u32) {
        let (start, end) = (offsets.start.max(self.prefix), offsets.end);
        if start >= end {
            return;
        }
        if end > self.frontier() {
            self.spans.insert(self.frontier(), Span { end, holder: Holder::Nobody, deliveries: 0 });
        }
        self.split(start);
        self.split(end);
        for (_, span) in self.spans.range_mut(start..end) {
            if span.holder != Holder::Acked {
                (span.holder, span.deliveries) = (holder, deliveries);
            }
        }
        let starts: Vec<u64> = self.spans.range(start..=end).map(|(start, _)| *start).collect();
        starts.into_iter().for_each(|start| self.join(start));
        if let Some(first) = self.spans.first_entry()
            && first.get().holder == Holder::Acked
        {
            self.prefix = first.remove().end;
        }
    }

    fn split(&mut self, at: u64) {
        if let Some((_, span)) = self.spans.range_mut(..at).next_back()
            && span.end > at
        {
            let rest = *span;
            span.end = at;
            self.spans.insert(at, rest);
        }
    }

    /// Joins the span that starts at `at` to the one before it, if they are alike.
    fn join(&mut self, at: u64) {
        let span = self.spans[&at];
        if let Some((_, before)) = self.spans.range_mut(..at).next_back()
            && (before.holder, before.deliveries) == (span.holder, span.deliveries)
        {
            before.end = span.end;
            self.spans.remove(&at);
        }
    }
}
