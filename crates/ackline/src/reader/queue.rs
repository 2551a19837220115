//! The task that reads a queue: it receives, keeps the leases, and settles.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use ackline_core::{
    Budget, Bytes, Error, ErrorClass, ErrorKind, Lease, Leased, QueueEvent, QueueSource, Result,
    Settle,
};
use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{
    Shared,
    chunk::Chunk,
    decode::{self, Arrival},
    in_hand,
    leases::Errand,
    shared::Extent,
};
use crate::{
    retry::{Attempts, Connection},
    wait,
};

/// A poll that is dropped goes on at the server, and may take a message that nobody then holds. So
/// polls are short while there is traffic, and a close waits for them. They are long, which costs
/// fewer requests, only once the queue has been quiet for a while.
const SHORT_POLL: Duration = Duration::from_secs(1);
const LONG_POLL: Duration = Duration::from_secs(20);
const QUIET: Duration = Duration::from_secs(30);
const LAST_POLLS: Duration = Duration::from_secs(2);
const SETTLES_AT_ONCE: usize = 64;

type Link = Connection<dyn QueueSource>;

/// Reads until the reader closes. The result tells whether every ack was stored.
pub(super) async fn run(reader: &Arc<Shared>, source: Box<dyn QueueSource>) -> Result<()> {
    let lease = source.lease();
    let source = Connection::new(source, reader.counts.retries.clone());
    let received_all = CancellationToken::new();
    let receiving = async {
        if let Err(error) = receive(reader, &source, &lease).await {
            reader.fail(error);
        }
        _ = tokio::time::timeout(LAST_POLLS, source.stop_receiving()).await;
        received_all.cancel();
        reader.work.notify_waiters();
        std::future::pending().await
    };
    let result = tokio::select! {
        result = settle(reader, &source, &lease, &received_all) => result,
        error = reader.give_up() => Err(error),
        result = receiving => result,
        never = decode::run(reader) => match never {},
        never = in_hand::watch(reader) => match never {},
    };
    reader.let_go(&*source).await;
    result
}

async fn receive(reader: &Arc<Shared>, source: &Link, lease: &Lease) -> Result<()> {
    let mut polls = FuturesUnordered::new();
    // More than one poll at a time pays only while they come back full.
    let (mut ordered, mut width) = (0, 1);
    loop {
        let change = reader.work.notified();
        if reader.state.lock().closing {
            break;
        }
        while polls.len() < width
            && let Some(budget) = order(reader, lease, ordered)
        {
            ordered += budget.messages;
            let attempts = Attempts::on(reader.stream.name(), reader.stream.retry, source);
            let poll = async move { (budget, attempts.run(|| source.receive(budget)).await) };
            polls.push(poll.instrument(tracing::trace_span!("fetch")));
        }
        let (budget, event) = tokio::select! {
            Some(poll) = polls.next() => poll,
            () = change => continue,
        };
        ordered -= budget.messages;
        match event? {
            QueueEvent::Messages(leased) => {
                let full = leased.batch.len() >= budget.messages;
                width =
                    if full { width + 1 } else { width - 1 }.clamp(1, lease.max_receives.max(1));
                accept(reader, lease, leased)?;
            }
            QueueEvent::Idle => {
                width = 1;
                reader.state.lock().quiet_at = Some(Instant::now());
                reader.readable.notify_waiters();
            }
            QueueEvent::Ended => break,
        }
        tokio::task::consume_budget().await;
    }
    // After the end every poll counts. On a close, only leases that outlive the source matter.
    let time_up = async {
        reader.closing().await;
        tokio::time::sleep(lease.duration.map_or(Duration::ZERO, |_| LAST_POLLS)).await;
    };
    let mut rest = std::pin::pin!(polls.take_until(time_up));
    while let Some((_, event)) = rest.next().await {
        if let QueueEvent::Messages(leased) = event? {
            accept(reader, lease, leased)?;
        }
    }
    reader.state.lock().fetched = Extent::All;
    reader.readable.notify_waiters();
    Ok(())
}

/// The next receive, if one is wanted beside the `ordered` messages that are asked for already.
fn order(reader: &Shared, lease: &Lease, ordered: usize) -> Option<Budget> {
    let mut state = reader.state.lock();
    let target = state.pace.target(lease.max_receive);
    let room = target.saturating_sub(state.waiting() + ordered).min(lease.max_receive);
    // Waiting for room for a good part of the target keeps the requests full.
    let worthwhile = room >= target.div_ceil(2).min(lease.max_receive);
    let messages = room.min(reader.wanted(&state).saturating_sub(ordered));
    if messages == 0 || !worthwhile || !reader.has_room(&state, 4 * lease.max_receives.max(1)) {
        return None;
    }
    let poll = if state.active_at.elapsed() < QUIET { SHORT_POLL } else { LONG_POLL };
    let until_idle =
        reader.idle_from(&state).map(|at| at.saturating_duration_since(Instant::now()));
    let wait =
        until_idle.map_or(poll, |left| if left.is_zero() { SHORT_POLL } else { left.min(poll) });
    Some(Budget { messages, bytes: reader.options.prefetch.min(1 << 20), wait })
}

fn accept(reader: &Arc<Shared>, lease: &Lease, leased: Leased) -> Result<()> {
    let Leased { batch, mut deliveries, positions } = leased;
    if deliveries.len() != batch.len() {
        return Err(Error::new(
            ErrorKind::Other,
            "the driver did not give one receipt for each message",
        ));
    }
    let mut state = reader.state.lock();
    state.leases.count(&mut deliveries);
    let repeats = deliveries.iter().filter(|delivery| delivery.count > Some(1)).count();
    reader.counts.repeats.fetch_add(repeats as u64, Relaxed);
    let chunk = Arc::new(Chunk::of_queue(deliveries, positions));
    state.leases.hold(&chunk, lease, reader.options.max_hold);
    state.active_at = state.active_at.max(Instant::now());
    let closing = state.closing;
    drop(state);
    if !closing {
        decode::accept(reader, Arrival { chunk, stored: batch, before: None });
    }
    reader.work.notify_waiters();
    Ok(())
}

async fn settle(
    reader: &Shared,
    source: &Link,
    lease: &Lease,
    received_all: &CancellationToken,
) -> Result<()> {
    let per_request = lease.max_settle.max(1);
    let mut calls = FuturesUnordered::new();
    let mut waiting: VecDeque<(u64, Errand, Vec<Bytes>)> = VecDeque::new();
    // The numbers of the ack calls that have not ended, and each flush with the first after it.
    let (mut open, mut next_number) = (BTreeSet::new(), 0);
    let mut flushes: VecDeque<(u64, u64)> = VecDeque::new();
    let (mut last_flush, mut released) = (0, false);
    loop {
        let change = reader.work.notified();
        let (due, lost) = {
            let mut state = reader.state.lock();
            // Releasing waits for the other calls, since a late extension would undo it.
            if state.closing
                && received_all.is_cancelled()
                && calls.is_empty()
                && waiting.is_empty()
            {
                state.leases.release_all();
                released = true;
            }
            let renewable = lease.duration.filter(|_| !state.closing);
            let (extensions, lost) = renewable.map(|by| state.leases.renew(by)).unwrap_or_default();
            if lost {
                state.ready.drop_unheld();
            }
            let (asked, closing) = (state.flushes_asked, state.closing);
            let owed = state.leases.take_owed(per_request, asked > last_flush || closing);
            for (errand, receipts) in extensions.into_iter().chain(owed) {
                for receipts in receipts.chunks(per_request) {
                    let call = (next_number, errand.clone(), receipts.to_vec());
                    match errand.how {
                        Settle::Extend(_) => waiting.push_front(call),
                        _ => waiting.push_back(call),
                    }
                    open.extend((errand.how == Settle::Ack).then_some(next_number));
                    next_number += 1;
                }
            }
            if asked > last_flush {
                flushes.push_back((asked, next_number));
                last_flush = asked;
            }
            state.unsent_settles = waiting.len();
            (state.leases.next_due().filter(|_| !closing), lost)
        };
        if lost {
            let name = reader.stream.name();
            tracing::warn!("{name}: a lease ran out before its ack; the message will come again");
            reader.changed();
        }
        while calls.len() < SETTLES_AT_ONCE
            && let Some((number, errand, receipts)) = waiting.pop_front()
        {
            let span = tracing::debug_span!("settle", how = ?errand.how, messages = receipts.len());
            let call =
                async move { (number, call(reader, source, lease, &errand, receipts).await) };
            calls.push(call.instrument(span));
        }
        let oldest = open.first().copied().unwrap_or(u64::MAX);
        while let Some((asked, _)) = flushes.pop_front_if(|(_, after)| *after <= oldest) {
            reader.flushed(asked);
        }
        if released && calls.is_empty() {
            return Ok(());
        }
        tokio::select! {
            biased;
            Some((number, result)) = calls.next() => {
                result?;
                open.remove(&number);
                if !waiting.is_empty() {
                    reader.work.notify_waiters();
                }
            }
            () = change => {}
            () = wait::sleep_until(due) => {}
        }
    }
}

/// One settle call, with its failed entries retried. Only an ack's failure is an error: if a release
/// or an extension fails, the lease runs out and the message comes again.
async fn call(
    reader: &Shared,
    source: &Link,
    lease: &Lease,
    Errand { how, failure }: &Errand,
    mut receipts: Vec<Bytes>,
) -> Result<()> {
    let name = reader.stream.name();
    if *how == Settle::Ack {
        reader.sync_history().await?;
    }
    let limit = match how {
        Settle::Ack => None,
        _ if reader.state.lock().closing => Some(LAST_POLLS),
        _ => lease.duration,
    };
    let mut attempts =
        Attempts::on(name, reader.stream.retry, source).until(limit.map(wait::after));
    let result = loop {
        let request = match (how, failure) {
            (Settle::Release(delay), Some(reason)) => source.nack(&receipts, *delay, reason),
            _ => source.settle(&receipts, how),
        };
        let mut failed = match attempts.attempt(request).await {
            Ok(failed) => failed,
            Err(error) => (0..receipts.len()).map(|index| (index, error.clone())).collect(),
        };
        let expired = failed.extract_if(.., |entry| entry.1.kind() == ErrorKind::Expired).count();
        if expired > 0 && *how == Settle::Ack {
            reader.note_stale_acks(expired as u64);
            tracing::warn!(
                "{name}: {expired} acks came after their lease; the messages will come again"
            );
        } else if expired > 0 && failure.is_some() {
            tracing::warn!("{name}: {expired} nacks came after their lease, and did not count");
        }
        let gravest = failed.iter().map(|entry| &entry.1).min_by_key(|error| match error.class() {
            ErrorClass::Permanent => 0,
            ErrorClass::Connection => 1,
            ErrorClass::Transient => 2,
        });
        let Err(error) = reader.note_ack_result(gravest.cloned().map_or(Ok(()), Err)) else {
            break Ok(());
        };
        if let Err(error) = attempts.again(error).await {
            break Err(error);
        }
        receipts = failed.iter().filter_map(|entry| receipts.get(entry.0).cloned()).collect();
    };
    match (result, how) {
        (Err(error), Settle::Release(_) | Settle::Extend(_)) => {
            tracing::warn!("{}", error.context("a lease could not be changed"));
            Ok(())
        }
        (result, _) => result,
    }
}
