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

    /// [`try_take`](Self::try_take), for a part of a batch that may never reach the user. A history
    /// has it only after [`gathered`](Self::gathered). With `fails`, an error ends the read with
    /// nothing handed over.
    pub fn try_gather(&self, most: usize, fails: bool) -> Result<Taken> {
        let taken = self.take_unrecorded(most, false);
        if let Some(recorder) = self.shared().recorder.as_ref().filter(|_| fails && taken.is_err())
        {
            self.note_refusal(&mut recorder.tape())?;
        }
        taken
    }

    /// Records that these parts reach the user as one batch, for which they asked for at most so
    /// many messages. After an error they must not.
    pub fn gathered(&self, parts: &[MessageBatch], most: usize) -> Result<()> {
        let Some(mut tape) = self.shared().recorder.as_ref().map(Recorder::tape) else {
            return Ok(());
        };
        let links = std::iter::once(Link::None).chain(std::iter::repeat(Link::Joined));
        (parts.iter().zip(links))
            .try_for_each(|(part, link)| part.note(&mut tape, part.len() >= most, link))
    }

    /// The caller records what it hands over.
    pub(super) fn take_unrecorded(&self, most: usize, undecodable: bool) -> Result<Taken> {
        if let Some(recorder) = &self.shared().recorder {
            self.require_tape(&recorder.tape())?;
        }
        self.take_next(most, undecodable)
    }

    pub(super) fn take_recorded(
        &self,
        recorder: &Recorder,
        most: usize,
        undecodable: bool,
    ) -> Result<Taken> {
        let mut tape = recorder.tape();
        self.require_tape(&tape)?;
        let taken = self.take_next(most, undecodable);
        match &taken {
            Ok(Taken::Batch(batch)) => batch.note(&mut tape, batch.len() >= most, Link::None)?,
            Ok(_) => {}
            Err(_) => self.note_refusal(&mut tape)?,
        }
        taken
    }

    /// What cannot be recorded is not handed over, and so stays unacked.
    #[inline]
    fn require_tape(&self, tape: &Tape) -> Result<()> {
        match &tape.failure {
            Some(failure) if failure.kind() != ErrorKind::Closed && !self.is_stopped() => {
                Err(failure.clone().on(self.stream().name()))
            }
            _ => Ok(()),
        }
    }

    /// The message at which the program stops belongs in its history too.
    fn note_refusal(&self, tape: &mut Tape) -> Result<()> {
        let refused = self.shared().state.lock().ready.refused();
        let Some(batch) = refused.filter(|batch| batch.handout.number != tape.refused) else {
            return Ok(());
        };
        tape.refused = batch.handout.number;
        batch.note(tape, false, Link::None)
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
    /// Its reader's topics, unless the address stands in for them.
    pub(crate) fn named_topics(&self) -> Vec<String> {
        let reader = &self.handout.reader;
        reader.topics.iter().filter(|topic| *topic != reader.stream.name()).cloned().collect()
    }

    /// Records that a runner begins an attempt at it, after this many failures.
    pub(crate) fn record_attempt(&self, failures: u32) -> Result<()> {
        let Some(recorder) = &self.handout.reader.recorder else { return Ok(()) };
        let again = Self { retries: self.retries + failures, ..self.clone() };
        let link = if failures == 0 { Link::None } else { Link::Retry };
        MessageBatch::from(again).note(&mut recorder.tape(), failures == 0, link)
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
