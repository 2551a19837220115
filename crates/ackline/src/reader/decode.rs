//! From a fetched batch to what the user gets: the codec, then the filter.

use std::{convert::Infallible, ops::Range, sync::Arc, task::Poll};

use ackline_core::{Batch, BatchBuilder, Error, ErrorKind};
use futures_util::StreamExt;

use super::{
    Rewind, Shared,
    chunk::{Chunk, Tenure},
    message::{Handout, Snapshot},
};
use crate::{Codec, Unmatched, codec::padded, wait};

/// A fetched batch, as it is stored.
#[derive(Clone)]
pub(super) struct Arrival {
    pub chunk: Arc<Chunk>,
    pub stored: Batch,
    pub before: Option<Arc<Snapshot>>,
}

/// Passes a batch on towards the user. Batches keep their order.
pub(super) fn accept(reader: &Arc<Shared>, arrival: Arrival) {
    if reader.options.codec.is_some() {
        reader.state.lock().undecoded.push_back(arrival);
        reader.work.notify_waiters();
    } else {
        publish(reader, &arrival, 0..arrival.stored.len(), arrival.stored.clone(), None);
    }
}

/// Runs the codec beside the fetching, so that a decode that waits costs no lease or membership.
pub(super) async fn run(reader: &Arc<Shared>) -> Infallible {
    let Some(codec) = &reader.options.codec else { return std::future::pending().await };
    loop {
        // It stays in line while it is decoded, which keeps the reader from seeming to have ended.
        let next = wait::until(&reader.work, || reader.state.lock().undecoded.front().cloned());
        decode(reader, &**codec, &next.await).await;
        reader.state.lock().undecoded.pop_front();
        reader.changed();
    }
}

async fn decode(reader: &Arc<Shared>, codec: &dyn Codec, arrival: &Arrival) {
    let (mut decoded, mut from) = (BatchBuilder::default(), 0);
    let mut emit = |decoded: &mut BatchBuilder, error: Option<Error>| {
        let span = from..from + decoded.len();
        from = span.end;
        if !span.is_empty() {
            publish(reader, arrival, span, decoded.finish(), error);
        }
    };
    let mut results = padded(codec.decode_batch(&arrival.stored)).fuse();
    for row in (0..arrival.stored.len()).take_while(|_| arrival.chunk.claim.is(Tenure::Held)) {
        tokio::task::consume_budget().await;
        let mut call = results.select_next_some();
        let result = match futures_util::poll!(&mut call) {
            Poll::Ready(result) => result,
            Poll::Pending => {
                // A recorded step keeps its bounds.
                if arrival.before.as_ref().is_none_or(|before| before.recorded.is_none()) {
                    emit(&mut decoded, None);
                }
                call.await
            }
        };
        match result {
            Ok(record) => decoded.push(record.view()),
            Err(error) => {
                emit(&mut decoded, None);
                decoded.push(arrival.stored.get(row));
                let text = format!("it cannot be decoded: {}", error.message());
                let remedy = "Mend the codec or its key, or set it aside with a dead-letter stream";
                emit(&mut decoded, Some(Error::new(ErrorKind::Data, text).remedy(remedy)));
            }
        }
    }
    emit(&mut decoded, None);
}

fn publish(
    reader: &Arc<Shared>,
    arrival: &Arrival,
    span: Range<usize>,
    mut records: Batch,
    undecodable: Option<Error>,
) {
    let Arrival { chunk, stored, before } = arrival.clone();
    let mut picked = None;
    if !reader.options.filter.is_empty() && undecodable.is_none() {
        let only_replayed = reader.options.rewind == Some(Rewind::FilterReplayed);
        let passes = |row: &usize| {
            (only_replayed && !reader.consumed_before(&chunk, *row))
                || reader.options.filter.passes(&records.get(row - span.start))
        };
        let (kept, skipped): (Vec<usize>, Vec<usize>) = span.clone().partition(passes);
        if !skipped.is_empty() {
            skip(reader, &chunk, skipped);
            records = kept.iter().map(|row| records.get(row - span.start)).collect();
            picked = Some(kept.into_iter().map(|row| row as u32).collect());
        }
    }
    let mut state = reader.state.lock();
    if chunk.claim.is(Tenure::Held) {
        let reader = reader.clone();
        state.ready.push(Handout {
            reader,
            number: 0,
            chunk,
            stored,
            span,
            records,
            picked,
            before,
            undecodable,
        });
    }
    drop(state);
    reader.readable.notify_waiters();
}

fn skip(reader: &Shared, chunk: &Chunk, rows: Vec<usize>) {
    let rows = rows.into_iter();
    let lease = reader.lease.get().filter(|_| !chunk.deliveries.is_empty());
    match (lease.map(|lease| lease.duration), reader.options.unmatched) {
        (None, _) => rows.for_each(|row| _ = chunk.settled.set(row..row + 1)),
        (Some(_), Some(Unmatched::Ack)) => _ = reader.settle(chunk, rows, None),
        // Given back at once, they would come straight back here, in a busy loop.
        (Some(Some(duration)), _) => _ = reader.settle(chunk, rows, Some(duration)),
        // With no lease to run out, they are ours until the reader closes.
        (Some(None), _) => {}
    }
}
