//! Between a reader and its [`Recorder`].

use std::{ops::Range, path::Path};

use ackline_core::{ErrorKind, Model, Position, Positions, Result};

use super::{Message, MessageBatch, Reader, Shared, Taken, message::Handout, plan};
use crate::history::{Handover, Header, Link, Recorder, Stored, Taking, Tape, copy_positions};

impl Shared {
    pub fn begin_history(&self) -> Result<()> {
        let Some(recorder) = &self.recorder else { return Ok(()) };
        let unknown = plan::Plan::default();
        let plan = self.plan.get().unwrap_or(&unknown);
        recorder.begin(&Header {
            name: self.stream.name().to_owned(),
            topics: self.topics.clone(),
            queue: self.stream.capabilities().model == Model::Queue,
            leased: self.options.leases(&self.stream),
            exported: false,
            origin: plan.origin,
            start: plan::marks(&plan.start),
            consumed: plan::marks(&plan.consumed),
        })
    }

    /// It must come between the choice of acks and their storing: a message that will not come
    /// again is then in the history, even after a loss of power.
    pub async fn sync_history(&self) -> Result<()> {
        match &self.recorder {
            Some(recorder) => recorder.sync().await,
            None => Ok(()),
        }
    }
}

impl Reader {
    /// The file that it [records](super::ReaderOptions::record) in.
    pub fn history_path(&self) -> Option<&Path> {
        self.shared().recorder.as_ref().map(Recorder::path)
    }

    /// [`try_take`](Self::try_take), for messages that reach the user in one batch with those taken
    /// last. A history has them in the same step.
    pub fn try_take_more(&self, most: usize) -> Result<Taken> {
        match &self.shared().recorder {
            None => self.take_next(most, false),
            Some(recorder) => self.take_recorded(recorder, most, false, Link::Joined),
        }
    }

    /// What cannot be recorded is not handed over, and so stays unacked.
    pub(super) fn take_recorded(
        &self,
        recorder: &Recorder,
        most: usize,
        undecodable: bool,
        link: Link,
    ) -> Result<Taken> {
        let mut tape = recorder.tape();
        if let Some(failure) = &tape.failure
            && failure.kind() != ErrorKind::Closed
            && !self.is_stopped()
        {
            return Err(failure.clone().on(self.stream().name()));
        }
        let taken = self.take_next(most, undecodable);
        match &taken {
            Ok(Taken::Batch(batch)) => batch.note(&mut tape, batch.len() >= most, link)?,
            Ok(_) => {}
            // The message at which the program stops belongs in its history too.
            Err(_) => {
                let refused = self.shared().state.lock().ready.refused();
                if let Some(batch) = refused.filter(|batch| batch.handout.number != tape.refused) {
                    tape.refused = batch.handout.number;
                    batch.note(&mut tape, false, Link::None)?;
                }
            }
        }
        taken
    }
}

impl MessageBatch {
    /// With `full`, its size was the caller's choice, and so is likely to be that of the next.
    #[inline]
    fn note(&self, tape: &mut Tape, full: bool, link: Link) -> Result<()> {
        let (handout, rows) = (&self.handout, self.rows.clone());
        let reach = if full { handout.records.len() } else { rows.end };
        let retries = handout.retries(self.retries);
        let step = Handover { handout: handout.number, rows, reach, retries, link };
        (tape.note(step, |end| handout.taking(self.rows.start..end)))
            .map_err(|error| error.on(handout.reader.stream.name()))
    }

    pub(crate) fn taking(&self) -> Taking {
        self.handout.taking(self.rows.clone())
    }
}

impl Message {
    /// Records that a runner hands it to its handler again, after this many failures.
    pub(crate) fn record_retry(&self, failures: u32) -> Result<()> {
        let Some(recorder) = &self.handout.reader.recorder else { return Ok(()) };
        let again = Self { retries: self.retries + failures, ..self.clone() };
        MessageBatch::from(again).note(&mut recorder.tape(), false, Link::Retry)
    }
}

impl Handout {
    fn taking(&self, rows: Range<usize>) -> Taking {
        let (first, shard) = (self.chunk_row(rows.start), self.chunk.shard);
        let mut positions = Positions::default();
        let mut copy = |rows: Range<usize>| match &self.chunk.positions {
            Some(all) => copy_positions(all, rows, &mut positions),
            None => positions.push(positions.len() as u64, rows.len(), 0),
        };
        let batch = if self.picked.is_some() {
            let rows = rows.clone().map(|row| self.chunk_row(row));
            rows.inspect(|row| copy(*row..row + 1)).map(|row| self.stored.get(row)).collect()
        } else {
            copy(first..first + rows.len());
            self.stored.slice(first..first + rows.len())
        };
        let before = match first.checked_sub(1) {
            Some(row) => self.chunk.mark(row),
            None => (self.before.iter().flat_map(|before| &before.marks))
                .find(|mark| mark.shard == shard)
                .copied(),
        };
        let offset = positions.offset(0);
        let from = before.map(|mark| mark.position).filter(|from| from.offset <= offset);
        Taking {
            shard,
            from: from.unwrap_or(Position::at(offset)),
            stored: Stored { batch, positions },
            deliveries: rows.map_while(|row| self.delivery(row).cloned()).collect(),
        }
    }
}
