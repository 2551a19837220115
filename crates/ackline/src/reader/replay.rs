//! Messages that come from a history: all those of a replay, or the first of a reset.

use std::sync::Arc;

use ackline_core::{Delivery, Result};
use futures_util::{StreamExt, stream::BoxStream};

use super::{
    Handle, Message, MessageBatch, Reader, ReaderOptions, Shared,
    chunk::{Chunk, Claim},
    decode::{self, Arrival},
    message::{Handout, Snapshot},
    plan::{self, Plan},
    shared::Extent,
    task::Finisher,
};
use crate::{
    Stream,
    history::{Header, Played, Recorded},
    wait,
};

type Feed = BoxStream<'static, Result<Played>>;

impl Reader {
    /// `stream` only lends its name. The codec in `options` must be the composed one.
    pub(crate) fn replaying(
        stream: Stream,
        options: ReaderOptions,
        of: &Header,
        feed: Feed,
    ) -> Self {
        let mut reader = Shared::new(&stream, options);
        reader.replays = true;
        reader.plan.get_or_init(|| Plan {
            origin: (!of.leased).then(|| of.origin()),
            start: plan::places(&of.start),
            consumed: plan::places(&of.consumed),
            end: None,
        });
        let finisher = Finisher(Arc::new(reader));
        let reader = Self(Arc::new(Handle(finisher.0.clone())));
        tokio::spawn(async move {
            let finisher = finisher;
            let reader = &finisher.0;
            tokio::select! {
                () = async { tokio::join!(fetch(reader, feed), decode::run(reader)); } => {}
                () = reader.closing() => {}
            }
            reader.finish(Ok(()));
        });
        reader
    }
}

async fn fetch(reader: &Arc<Shared>, mut feed: Feed) {
    let room = || {
        let state = reader.state.lock();
        (reader.wanted(&state) > 0 && reader.has_room(&state, 4)).then_some(())
    };
    loop {
        wait::until(&reader.work, room).await;
        match feed.next().await {
            Some(Ok(played)) => drop(accept(reader, played)),
            Some(Err(error)) => return reader.fail(error),
            None => break,
        }
        tokio::task::consume_budget().await;
    }
    reader.state.lock().fetched = Extent::All;
    reader.changed();
}

/// The chunk is in no ledger and has no receipts, so its acks go nowhere.
pub(super) fn accept(reader: &Arc<Shared>, played: Played) -> Arc<Chunk> {
    let Played { shard, stored, before, recorded } = played;
    let mut chunk = Chunk::of_log(shard, stored.positions, Claim::default());
    chunk.positions.take_if(|_| recorded.queue);
    let chunk = Arc::new(chunk);
    let before = Some(Arc::new(Snapshot { marks: before, losses: 0, recorded: Some(recorded) }));
    decode::accept(reader, Arrival { chunk: chunk.clone(), stored: stored.batch, before });
    chunk
}

impl Shared {
    /// Whether the step to which it was reset is still unacked. All that follows lies after that
    /// step, so no place may be stored until then.
    pub fn owes_its_step(&self) -> bool {
        self.step.get().into_iter().flatten().any(|chunk| chunk.settled.prefix() < chunk.len)
    }
}

impl Handout {
    #[inline]
    fn recorded(&self) -> Option<&Recorded> {
        self.before.as_ref()?.recorded.as_ref()
    }

    #[inline]
    pub fn delivery(&self, row: usize) -> Option<&Delivery> {
        let all = self.recorded().map_or(&self.chunk.deliveries, |recorded| &recorded.deliveries);
        all.get(self.chunk_row(row))
    }

    /// The reader's own count of retries, or the recorded one if that is higher.
    #[inline]
    pub fn retries(&self, own: u32) -> u32 {
        self.recorded().map_or(own, |recorded| recorded.retries.max(own))
    }

    /// The most records from `row` on that one read may have.
    #[inline]
    pub fn rest_of_step(&self, row: usize) -> usize {
        let Some(Recorded { stride, .. }) = self.recorded() else { return usize::MAX };
        let at = self.chunk_row(row);
        let end = (at / stride + 1) * stride;
        match &self.picked {
            Some(picked) => picked[row..].partition_point(|row| (*row as usize) < end),
            None => end.min(self.span.end) - at,
        }
    }
}

impl Message {
    /// Its step, if it comes from a [history](crate::History).
    pub fn step(&self) -> Option<u64> {
        let recorded = self.handout.recorded()?;
        Some(recorded.step + (self.chunk_row() / recorded.stride) as u64)
    }

    /// In a replay, how many attempts at it came before this step.
    pub(crate) fn recorded_failures(&self) -> u32 {
        if self.handout.reader.replays { self.handout.retries(0) } else { 0 }
    }

    /// Lets go of it, if a later step of a replay is the next attempt at it. Tells whether it is so.
    pub(crate) fn leave_to_its_next_step(&self) -> bool {
        let row = self.chunk_row();
        let retried = self.handout.recorded().is_some_and(|at| at.retried.contains(&row));
        if retried {
            self.handout.chunk.settled.set(row..row + 1);
        }
        retried
    }
}

impl MessageBatch {
    /// If it comes from a history: whether the next messages reached the user in the same batch.
    pub fn step_goes_on(&self) -> Option<bool> {
        let (recorded, last) = (self.handout.recorded()?, self.rows.clone().next_back()?);
        let ends_its_entry = self.rows.end == self.handout.records.len();
        Some(self.handout.rest_of_step(last) > 1 || (ends_its_entry && recorded.goes_on))
    }

    /// Makes its unacked messages next in line again, at no cost in attempts. It is for messages
    /// that were taken and never reached the user.
    pub fn put_back(&self) {
        self.unacked().for_each(Message::put_back);
    }
}
