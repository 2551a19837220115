//! The messages that a writer has accepted, until their results are out.
//!
//! Each message gets the next sequence number and a row in a parcel. Parcels retire in order, so a
//! result is never seen before those of all earlier messages are known.

use std::{
    collections::VecDeque,
    ops::Range,
    sync::{Arc, atomic::Ordering},
};

use ackline_core::{Batch, BatchBuilder, Error, Fate, RecordRef};
use tokio::time::Instant;

use super::{
    Status, WriterStats,
    holds::Holds,
    pending::Ticket,
    receipt::{Run, Verdict},
};
use crate::Cursor;

pub(super) struct Parcel {
    pub batch: Batch,
    pub ticket: Arc<Ticket>,
    /// When its first message was accepted.
    since: Instant,
    runs: Vec<Run>,
    unsettled: usize,
}

impl Parcel {
    pub fn sequences(&self) -> Range<u64> {
        self.ticket.first..self.ticket.first + self.batch.len() as u64
    }
}

pub(super) struct Backlog {
    parcels: VecDeque<Parcel>,
    /// The parcel that is still taking messages, with its ticket and its age.
    open: Option<(BatchBuilder, Arc<Ticket>, Instant)>,
    /// The size at which the open parcel is sealed.
    pub parcel_bytes: usize,
    /// The size of the last open parcel, as a guess at the next.
    last_parcel: (usize, usize),
    pub holds: Holds,
    /// Retired tickets with failures that a handle may still report.
    failed: Vec<Arc<Ticket>>,
    /// The number and the first of the failures that only a flush can report.
    orphaned: Option<(usize, Error)>,
    /// The place after everything retired, on a log.
    cursor: Option<Cursor>,
    /// The sequence that the next message gets.
    pub next: u64,
    /// Results are out for all sequences below this.
    pub retired: u64,
    /// Each message from this sequence on came in a call of its own.
    pub alone_from: u64,
    /// Sequences below this must not linger.
    pub urgent: u64,
    /// The memory of all unretired messages.
    pub memory: usize,
    pub closing: bool,
    /// Why the messages that still wait are not to be sent.
    pub given_up: Option<Error>,
    pub stats: WriterStats,
    pub first_failure: Option<Error>,
}

impl Backlog {
    pub fn new(first: u64, parcel_bytes: usize, holds: Holds, cursor: Option<Cursor>) -> Self {
        Self {
            parcels: VecDeque::new(),
            open: None,
            parcel_bytes,
            last_parcel: (0, 0),
            holds,
            failed: Vec::new(),
            orphaned: None,
            cursor,
            next: first,
            retired: first,
            alone_from: first,
            urgent: first,
            memory: 0,
            closing: false,
            given_up: None,
            stats: WriterStats::default(),
            first_failure: None,
        }
    }

    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    /// Copies messages into the open parcel.
    pub fn add<'a>(
        &mut self,
        records: impl Iterator<Item = RecordRef<'a>>,
    ) -> (Arc<Ticket>, Range<usize>) {
        let (builder, ticket, _) = self.open.get_or_insert_with(|| {
            let (rows, bytes) = self.last_parcel;
            (BatchBuilder::with_capacity(rows, bytes), Ticket::new(self.next), Instant::now())
        });
        let (row, memory) = (builder.len(), builder.memory());
        records.for_each(|record| builder.push(record));
        let accepted = (ticket.clone(), row..builder.len());
        let (added, full) = (builder.memory() - memory, builder.memory() >= self.parcel_bytes);
        self.count(accepted.1.len(), added);
        if full {
            self.seal();
        }
        accepted
    }

    /// Takes a batch as a parcel of its own, with no copy.
    pub fn add_parcel(&mut self, batch: Batch) -> (Arc<Ticket>, Range<usize>) {
        self.seal();
        let accepted = (Ticket::new(self.next), 0..batch.len());
        self.count(batch.len(), batch.memory());
        self.push(batch, accepted.0.clone(), Instant::now());
        self.retire();
        accepted
    }

    fn count(&mut self, messages: usize, memory: usize) {
        self.next += messages as u64;
        if messages > 1 {
            self.alone_from = self.next;
        }
        self.stats.accepted += messages as u64;
        self.memory += memory;
    }

    fn push(&mut self, batch: Batch, ticket: Arc<Ticket>, since: Instant) {
        let unsettled = batch.len();
        self.parcels.push_back(Parcel { batch, ticket, since, runs: Vec::new(), unsettled });
    }

    pub fn seal(&mut self) {
        if let Some((mut builder, ticket, since)) = self.open.take() {
            self.last_parcel = (builder.len(), builder.memory().min(self.parcel_bytes));
            self.push(builder.finish(), ticket, since);
        }
    }

    fn index_of(&self, sequence: u64) -> usize {
        self.parcels.partition_point(|parcel| parcel.sequences().end <= sequence)
    }

    /// The parcel that holds an unretired message, which seals it if it was open.
    pub fn parcel(&mut self, sequence: u64) -> &Parcel {
        let index = self.index_of(sequence);
        if index == self.parcels.len() {
            self.seal();
        }
        &self.parcels[index]
    }

    /// When the parcel of an unretired message was begun, and whether the messages from that one on
    /// take `bytes` or more.
    pub fn waiting(&self, sequence: u64, bytes: usize) -> (Option<Instant>, bool) {
        let sealed = self.parcels.range(self.index_of(sequence)..).map(|parcel| {
            let from = sequence.saturating_sub(parcel.ticket.first) as usize;
            (parcel.since, parcel.batch.size_of(from..parcel.batch.len()))
        });
        let open = self.open.iter().map(|(builder, _, since)| (*since, builder.memory()));
        let mut parts = sealed.chain(open).peekable();
        let (since, mut sum) = (parts.peek().map(|part| part.0), 0);
        let enough = parts.any(|part| {
            sum += part.1;
            sum >= bytes
        });
        (since, enough)
    }

    /// Lets the keys of these reported failures be used again.
    pub fn lift_holds(&mut self, reported: Range<u64>) {
        self.holds.lift(reported, self.next);
    }

    /// Records the fate of consecutive messages.
    pub fn settle(&mut self, sequences: Range<u64>, fate: &Fate) {
        let count = sequences.end - sequences.start;
        *match Status::of(fate) {
            Status::Stored => &mut self.stats.stored,
            Status::Duplicate => &mut self.stats.duplicates,
            Status::Failed => &mut self.stats.failed,
            Status::Unknown => &mut self.stats.unknown,
        } += count;
        let mut from = sequences.start;
        while from < sequences.end {
            let within = self.parcel(from).sequences();
            let to = within.end.min(sequences.end);
            let rows = (from - within.start) as usize..(to - within.start) as usize;
            let index = self.index_of(from);
            if let Fate::Failed(error) = fate {
                let Parcel { batch, ticket, .. } = &self.parcels[index];
                self.holds.add(batch, ticket.first, rows.clone(), error);
                self.first_failure.get_or_insert_with(|| error.clone());
            }
            self.parcels[index].unsettled -= rows.len();
            self.parcels[index].runs.push(Run { rows, fate: fate.after(from - sequences.start) });
            from = to;
        }
    }

    /// Gives out the results of the leading parcels that have them all. Tells whether there were any.
    pub fn retire(&mut self) -> bool {
        let before = self.retired;
        while let Some(mut parcel) = self.parcels.pop_front_if(|parcel| parcel.unsettled == 0) {
            self.retired = parcel.sequences().end;
            self.memory -= parcel.batch.memory();
            parcel.runs.sort_unstable_by_key(|run| run.rows.start);
            let before = self.cursor.clone();
            let marks = parcel.runs.iter().filter_map(|run| run.mark(run.rows.end - 1));
            self.cursor = self.cursor.take().map(|cursor| marks.fold(cursor, Cursor::with));

            self.tidy_failures();
            let failures = || parcel.runs.iter().filter(|run| run.error().is_some());
            let clean = (self.orphaned.is_none() && self.failed.is_empty())
                .then(|| failures().next().map_or(parcel.batch.len(), |run| run.rows.start));
            let unreported = failures().map(|run| run.rows.len()).sum();
            if unreported > 0 {
                parcel.ticket.unreported.store(unreported, Ordering::Relaxed);
                self.failed.push(parcel.ticket.clone());
            }
            parcel.ticket.decide(Verdict { runs: parcel.runs, before, clean });
        }
        self.holds.forget(self.retired);
        self.retired > before
    }

    /// Forgets failures that were reported, and keeps only a count of those that have no handle.
    fn tidy_failures(&mut self) {
        self.failed.retain(|ticket| {
            let unreported = ticket.unreported.load(Ordering::Relaxed);
            let orphan = Arc::strong_count(ticket) == 1;
            if orphan {
                add_failures(&mut self.orphaned, ticket, unreported);
            }
            unreported > 0 && !orphan
        });
    }

    /// The failures of which nobody has been told, as one error. They then count as reported.
    pub fn take_failures(&mut self) -> Option<Error> {
        for ticket in self.failed.drain(..) {
            add_failures(&mut self.orphaned, &ticket, ticket.unreported.swap(0, Ordering::Relaxed));
        }
        self.lift_holds(0..self.retired);
        self.orphaned.take().map(|(count, error)| match count {
            1 => error.context("1 message is not confirmed"),
            _ => error.context(format!("{count} messages are not confirmed")),
        })
    }
}

fn add_failures(sum: &mut Option<(usize, Error)>, ticket: &Ticket, count: usize) {
    let first = ticket.verdict().and_then(|verdict| verdict.runs.iter().find_map(Run::error));
    if let Some(first) = first.filter(|_| count > 0) {
        sum.get_or_insert_with(|| (0, first.clone())).0 += count;
    }
}
