//! Which waiting messages go into the next request.

use std::collections::{HashMap, VecDeque};

use ackline_core::{Batch, BatchBuilder, Error, Fate, Order};
use tokio::time::Instant;

use super::{Batching, Shared, backlog::Backlog};

/// A request this large is not made larger by copying in the next parcel.
const WORTH_SENDING: usize = 512 << 10;

type Key = Option<Vec<u8>>;

/// One batch for the sink.
pub(super) struct Request {
    pub batch: Batch,
    pub sequences: Vec<u64>,
    /// The lanes that it occupies.
    pub lanes: Vec<Key>,
}

/// The waiting messages of one key, for a sink that leaves their order to the engine.
#[derive(Default)]
struct Lane {
    waiting: VecDeque<u64>,
    in_flight: usize,
}

pub(super) struct Schedule<'a> {
    writer: &'a Shared,
    /// The first sequence that is neither in a request nor in a lane.
    next: u64,
    lanes: HashMap<Key, Lane>,
    /// The lanes that have messages and no request out, longest waiting first.
    ready: VecDeque<Key>,
    /// When lingering messages fall due.
    pub due: Option<Instant>,
}

/// A request in the making.
#[derive(Default)]
struct Draft {
    sequences: Vec<u64>,
    bytes: usize,
}

impl<'a> Schedule<'a> {
    pub fn new(writer: &'a Shared) -> Self {
        let next = writer.options.first_sequence;
        Self { writer, next, lanes: HashMap::new(), ready: VecDeque::new(), due: None }
    }

    /// The next request, if one should go now. A full one always should, and any other only when
    /// waiting would gather nothing more for free.
    pub fn next(&mut self, backlog: &mut Backlog, in_flight: usize) -> Option<Request> {
        let limits = self.writer.limits;
        loop {
            let (ripe, full) = self.ripe(backlog);
            let mut draft = Draft::default();
            let mut lanes = Vec::new();
            match limits.order {
                Order::AsSent | Order::Pipelined if full || (ripe && in_flight == 0) => {
                    self.fill_in_order(backlog, &mut draft);
                }
                Order::AsSent | Order::Pipelined => return None,
                Order::KeyPerBatch => {
                    self.sort_into_lanes(backlog, ripe || full);
                    lanes.push(self.ready.pop_front().or_else(|| self.full_keyless_lane())?);
                    self.fill_from_lane(backlog, &lanes[0], limits.max_messages, &mut draft);
                }
                Order::MessagePerKey => {
                    self.sort_into_lanes(backlog, ripe || full);
                    if self.ready.is_empty()
                        || (in_flight > 0 && self.ready.len() < limits.max_messages)
                    {
                        return None;
                    }
                    while lanes.len() < limits.max_messages
                        && let Some(key) = self.ready.pop_front()
                    {
                        self.fill_from_lane(backlog, &key, draft.sequences.len() + 1, &mut draft);
                        lanes.push(key);
                    }
                }
            }
            if !draft.sequences.is_empty() {
                let batch = gather(backlog, &draft.sequences);
                return Some(Request { batch, sequences: draft.sequences, lanes });
            }
            self.release(lanes);
        }
    }

    /// Whether the unscheduled messages have lingered enough, and whether they fill a request.
    fn ripe(&mut self, backlog: &Backlog) -> (bool, bool) {
        self.due = None;
        let Shared { limits, options, .. } = self.writer;
        let count = (backlog.next - self.next) as usize;
        if count == 0 {
            return (false, false);
        }
        let (since, large) = backlog.waiting(self.next, limits.max_bytes);
        let pressed = self.next < backlog.urgent || backlog.memory >= options.buffer;
        if let (Batching::Linger(linger), Some(since), false) = (options.batching, since, pressed) {
            let left = linger.saturating_sub(since.elapsed());
            self.due = (!left.is_zero()).then(|| crate::wait::after(left));
        }
        (self.due.is_none(), large || count >= limits.max_messages)
    }

    /// Adds a message to the draft, or fails it. `false` means that it does not fit.
    #[inline]
    fn offer(
        &self,
        backlog: &mut Backlog,
        batch: &Batch,
        at: (u64, usize),
        draft: &mut Draft,
    ) -> bool {
        let (sequence, record) = (at.0, batch.get(at.1));
        match backlog
            .holds
            .held_back(sequence, record.key)
            .map_or_else(|| self.writer.check(record), Err)
        {
            Ok(size)
                if draft.bytes + size > self.writer.limits.max_bytes
                    && !draft.sequences.is_empty() =>
            {
                return false;
            }
            Ok(size) => {
                draft.sequences.push(sequence);
                draft.bytes += size;
            }
            Err(error) => {
                backlog.settle(sequence..sequence + 1, &Fate::Failed(error.on(&self.writer.name)));
            }
        }
        true
    }

    fn fill_in_order(&mut self, backlog: &mut Backlog, draft: &mut Draft) {
        let most = self.writer.limits.max_messages;
        draft.sequences.reserve(most.min((backlog.next - self.next) as usize));
        while self.next < backlog.next
            && draft.bytes < WORTH_SENDING
            && draft.sequences.len() < most
        {
            let parcel = backlog.parcel(self.next);
            let (batch, first) = (parcel.batch.clone(), parcel.ticket.first);
            for row in (self.next - first) as usize..batch.len() {
                if draft.sequences.len() == most
                    || !self.offer(backlog, &batch, (self.next, row), draft)
                {
                    return;
                }
                self.next += 1;
            }
        }
    }

    fn sort_into_lanes(&mut self, backlog: &mut Backlog, wanted: bool) {
        while wanted && self.next < backlog.next {
            let parcel = backlog.parcel(self.next);
            for (sequence, record) in parcel.sequences().zip(parcel.batch.iter()) {
                let key = record.key.map(<[u8]>::to_vec);
                let lane = self.lanes.entry(key.clone()).or_default();
                if lane.waiting.is_empty() && lane.in_flight == 0 {
                    self.ready.push_back(key);
                }
                lane.waiting.push_back(sequence);
            }
            self.next = parcel.sequences().end;
        }
    }

    /// Messages with no key need no order, so full requests of them may overlap.
    fn full_keyless_lane(&self) -> Option<Key> {
        (self.lanes.get(&None)?.waiting.len() >= self.writer.limits.max_messages).then_some(None)
    }

    /// Occupies a lane, and fills the draft from it up to `most` messages.
    fn fill_from_lane(&mut self, backlog: &mut Backlog, key: &Key, most: usize, draft: &mut Draft) {
        let Some((key, mut lane)) = self.lanes.remove_entry(key) else { return };
        while draft.sequences.len() < most
            && let Some(&sequence) = lane.waiting.front()
        {
            let parcel = backlog.parcel(sequence);
            let (batch, row) = (parcel.batch.clone(), (sequence - parcel.ticket.first) as usize);
            if !self.offer(backlog, &batch, (sequence, row), draft) {
                break;
            }
            lane.waiting.pop_front();
        }
        lane.in_flight += 1;
        self.lanes.insert(key, lane);
    }

    /// Frees the lanes of a request that has ended.
    pub fn release(&mut self, keys: Vec<Key>) {
        for key in keys {
            let Some(lane) = self.lanes.get_mut(&key) else { continue };
            lane.in_flight -= 1;
            match (lane.in_flight, lane.waiting.is_empty()) {
                (0, true) => drop(self.lanes.remove(&key)),
                (0, false) => self.ready.push_back(key),
                _ => {}
            }
        }
    }

    /// Fails all that waits. After an outage has outlasted the timeout, each further batch would
    /// only take as long again to fail.
    pub fn fail_waiting(&mut self, backlog: &mut Backlog, cause: &Error) {
        let fate = Fate::Failed(cause.clone().not_sent());
        for sequence in self.lanes.values_mut().flat_map(|lane| lane.waiting.drain(..)) {
            backlog.settle(sequence..sequence + 1, &fate);
        }
        self.ready.clear();
        self.lanes.retain(|_, lane| lane.in_flight > 0);
        backlog.settle(self.next..backlog.next, &fate);
        self.next = backlog.next;
    }
}

/// The messages with these sequences. Consecutive ones of one parcel are not copied.
fn gather(backlog: &mut Backlog, sequences: &[u64]) -> Batch {
    let (from, to) = (sequences[0], sequences[0] + sequences.len() as u64);
    let parcel = backlog.parcel(from);
    if to <= parcel.sequences().end && sequences.iter().copied().eq(from..to) {
        let row = (from - parcel.ticket.first) as usize;
        return parcel.batch.slice(row..row + sequences.len());
    }
    let mut builder = BatchBuilder::default();
    for &sequence in sequences {
        let parcel = backlog.parcel(sequence);
        builder.push(parcel.batch.get((sequence - parcel.ticket.first) as usize));
    }
    builder.finish()
}
