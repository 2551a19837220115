//! The task that sends a writer's messages. It owns every call of the sink, so that nothing a
//! caller cancels can cut one short.

use std::{ops::Range, panic::AssertUnwindSafe, sync::Arc, task::Poll, time::Duration};

use ackline_core::{
    Batch, Error, ErrorClass, ErrorKind, Fate, Order, Outcomes, Result, SendContext,
};
use futures_util::{FutureExt, StreamExt, stream::FuturesUnordered};
use tokio::time::Instant;
use tracing::Instrument;

use super::{
    OnFailure, Shared,
    schedule::{Request, Schedule},
};
use crate::{
    WriterFigures,
    figures::{Census, Entered},
    retry::Attempts,
    wait,
};

/// The fates of the messages with these sequences.
type Settled = (Vec<u64>, Outcomes);

/// The lanes of a request that has ended, and what became of its messages.
type Ended = (Vec<Option<Vec<u8>>>, Vec<Settled>);

/// The most turns that callers get to send again before the next request is cut.
const COURTESY: usize = 8;

/// From this many callers of `send` on, those on other threads are waited for too, and for how long.
const CROWD: u64 = 4;
const STRAGGLERS: Duration = Duration::from_millis(1);

pub(super) fn start(writer: Arc<Shared>) {
    let span = tracing::info_span!("writer", stream = writer.name);
    let label = (writer.name.clone(), None);
    let entered = Census::of_this_process().writers.enter(label, writer.clone());
    tokio::spawn(run(writer, entered).instrument(span));
}

async fn run(writer: Arc<Shared>, entered: Entered<WriterFigures>) {
    let mut schedule = Schedule::new(&writer);
    let mut in_flight = FuturesUnordered::new();
    loop {
        let (request, retired, finished) = {
            let mut backlog = writer.backlog.lock();
            if let Some(cause) = backlog.given_up.take() {
                schedule.fail_waiting(&mut backlog, &cause);
            }
            schedule.due = None;
            let free = in_flight.len() < writer.limits.max_in_flight;
            let request = free.then(|| schedule.next(&mut backlog, in_flight.len())).flatten();
            (request, backlog.retire(), backlog.closing && backlog.retired == backlog.next)
        };
        if retired {
            writer.progress.notify_waiters();
        }
        if finished {
            break;
        }
        if let Some(request) = request {
            // The first poll is made here, since a pipelined sink takes its place in line in it.
            let span = tracing::debug_span!("send", messages = request.batch.len());
            let mut send = Box::pin(deliver(&writer, request).instrument(span));
            match futures_util::poll!(&mut send) {
                Poll::Ready(ended) => record(&writer, &mut schedule, ended).await,
                Poll::Pending => in_flight.push(send),
            }
            tokio::task::consume_budget().await;
            continue;
        }
        let free = in_flight.len() < writer.limits.max_in_flight;
        tokio::select! {
            biased;
            Some(ended) = in_flight.next() => record(&writer, &mut schedule, ended).await,
            () = writer.work.notified(), if free => {}
            () = wait::sleep_until(schedule.due) => {}
        }
    }
    if writer.abandoned()
        && let Some(error) = writer.backlog.lock().take_failures()
    {
        tracing::error!("a writer was dropped without being closed: {error}");
    }
    // Every result is known by now, so a failure to let go of the connection loses nothing.
    if let Err(error) = writer.sink.close().await {
        tracing::warn!("{}", error.on(&writer.name));
    }
    if let Some(codec) = &writer.options.codec {
        codec.writer_closed().await;
    }
    drop(entered);
    writer.closed.cancel();
}

/// Gives out the results of a request.
async fn record(writer: &Shared, schedule: &mut Schedule<'_>, (lanes, settled): Ended) {
    let (callers, each_alone, before) = {
        let mut backlog = writer.backlog.lock();
        schedule.release(lanes);
        let mut outage = None;
        for (sequences, fate) in settled.iter().flat_map(|part| runs(&part.0, &part.1)) {
            let mut done = 0;
            for run in sequences.chunk_by(|a, b| a + 1 == *b) {
                backlog.settle(run[0]..run[0] + run.len() as u64, &fate.after(done));
                done += run.len() as u64;
            }
            outage = outage.or(retryable(fate));
        }
        if let Some(cause) = outage {
            schedule.fail_waiting(&mut backlog, cause);
        }
        let retired = backlog.retired;
        backlog.retire();
        (backlog.retired - retired, backlog.alone_from <= retired, backlog.next)
    };
    writer.progress.notify_waiters();
    // Callers of `send` are about to send again. Going on at once would split them into two groups
    // that take turns, each with half a batch.
    let mut accepted = before;
    for _ in 0..if (2..1024).contains(&callers) { COURTESY } else { 0 } {
        tokio::task::yield_now().await;
        let now = writer.backlog.lock().next;
        if std::mem::replace(&mut accepted, now) == now {
            break;
        }
    }
    if each_alone && (CROWD..writer.limits.max_messages.min(1024) as u64).contains(&callers) {
        let gathered = || {
            let backlog = writer.backlog.lock();
            backlog.next - before >= callers
                || backlog.next - backlog.retired >= 2 * callers
                || backlog.urgent > backlog.retired
                || backlog.closing
        };
        let wait = async {
            while !gathered() {
                writer.work.notified().await;
            }
        };
        _ = tokio::time::timeout(STRAGGLERS, wait).await;
    }
}

/// Sends one request until each of its messages is confirmed or has failed for good.
async fn deliver(writer: &Shared, request: Request) -> Ended {
    let Request { mut batch, mut sequences, lanes } = request;
    let deadline = wait::after(writer.options.timeout);
    let mut attempts = Attempts::on(&writer.name, writer.retry, &writer.sink).until(Some(deadline));
    // For each message of a retry, whether an earlier attempt may have stored it.
    let mut doubts: Vec<bool> = Vec::new();
    let mut settled = Vec::new();
    loop {
        let context = SendContext { writer: writer.id, sequences: &sequences, deadline };
        let outcomes = (attempts.attempt(sift(writer, &batch, &context)).await)
            .unwrap_or_else(|error| Outcomes::all(batch.len(), Fate::Failed(error)));
        if !outcomes.runs().iter().any(|run| matches!(run.1, Fate::Failed(_))) {
            settled.push((sequences, outcomes));
            return (lanes, settled);
        }

        let causes = outcomes.runs().iter().filter_map(|run| retryable(&run.1));
        let cause = causes.min_by_key(|cause| cause.class() != ErrorClass::Connection);
        let retry = match cause {
            Some(cause) if writer.limits.order != Order::Pipelined => {
                Some(attempts.again(cause.clone()).await)
            }
            _ => None,
        };
        // What a sink held back behind a refused message may go on, once that one is passed.
        let refused = |run: &(usize, Fate)| matches!(&run.1, Fate::Failed(error) if error.is_about_the_message());
        let passes = writer.options.on_failure == OnFailure::PassRefused
            && writer.limits.order != Order::Pipelined
            && !matches!(retry, Some(Err(_)))
            && outcomes.runs().iter().any(refused);
        let (mut over, mut again) = (Settled::default(), Vec::new());
        let fates = (outcomes.runs().iter())
            .flat_map(|(count, fate)| (0..*count as u64).map(|skip| fate.after(skip)));
        for (row, mut fate) in fates.enumerate() {
            if let Fate::Failed(error) = &fate {
                let doubt = error.is_in_doubt() || doubts.get(row) == Some(&true);
                if passes && error.kind() == ErrorKind::HeldBack {
                    again.push((row, doubt));
                    continue;
                }
                let error = match retry.as_ref().filter(|_| retryable(&fate).is_some()) {
                    Some(Ok(())) => {
                        again.push((row, doubt));
                        continue;
                    }
                    Some(Err(last)) => last.clone(),
                    None => error.clone().on(&writer.name),
                };
                fate = Fate::Failed(if doubt { error.in_doubt() } else { error.not_sent() });
            }
            over.0.push(sequences[row]);
            over.1.push(1, fate);
        }
        settled.push(over);
        if again.is_empty() {
            return (lanes, settled);
        }
        if again.len() < batch.len() {
            batch = again.iter().map(|(row, _)| batch.get(*row)).collect();
            sequences = again.iter().map(|(row, _)| sequences[*row]).collect();
        }
        doubts = again.iter().map(|(_, doubt)| *doubt).collect();
    }
}

/// Sends a batch once. A back end may refuse all of it for one message, or for their joint size.
/// Halving it then finds those at fault, so that their neighbours do not become dead letters.
async fn sift(writer: &Shared, batch: &Batch, context: &SendContext<'_>) -> Result<Outcomes> {
    let divisible = |error: &Error, count: usize| {
        count > 1 && error.is_about_the_message() && writer.limits.order != Order::Pipelined
    };
    match send(writer, batch, context).await {
        Err(error) if divisible(&error, batch.len()) => {}
        result => return result,
    }
    let ordered = match writer.limits.order {
        Order::KeyPerBatch => batch.get(0).key.is_some(),
        Order::MessagePerKey => false,
        Order::AsSent | Order::Pipelined => writer.limits.max_in_flight == 1,
    };
    let halves = |rows: Range<usize>| {
        let middle = rows.start + rows.len() / 2;
        [middle..rows.end, rows.start..middle]
    };
    let (mut parts, mut outcomes) = (Vec::from(halves(0..batch.len())), Outcomes::default());
    while let Some(rows) = parts.pop() {
        if Instant::now() >= context.deadline {
            let text = "time ran out in the search for the message that the back end refuses";
            let error = Error::new(ErrorKind::Transient, text);
            outcomes.push(batch.len() - rows.start, Fate::Failed(error));
            break;
        }
        let part: Batch = rows.clone().map(|row| batch.get(row)).collect();
        let context = SendContext { sequences: &context.sequences[rows.clone()], ..*context };
        let sent = match send(writer, &part, &context).await {
            Err(error) if divisible(&error, rows.len()) => {
                parts.extend(halves(rows));
                continue;
            }
            sent => sent.unwrap_or_else(|error| Outcomes::all(rows.len(), Fate::Failed(error))),
        };
        sent.runs().iter().for_each(|(count, fate)| outcomes.push(*count, fate.clone()));
        let unsent = sent.runs().iter().find_map(|run| match &run.1 {
            Fate::Failed(error) if !error.is_about_the_message() => Some(error.clone().not_sent()),
            Fate::Failed(_) if ordered => {
                Some(Error::new(ErrorKind::HeldBack, "a message that it must follow was refused"))
            }
            _ => None,
        });
        if let Some(error) = unsent {
            outcomes.push(batch.len() - rows.end, Fate::Failed(error));
            break;
        }
    }
    Ok(outcomes)
}

/// One call of the sink. A driver that panics or miscounts has confirmed nothing.
async fn send(writer: &Shared, batch: &Batch, context: &SendContext<'_>) -> Result<Outcomes> {
    let broken = |what: &str| Error::new(ErrorKind::Other, format!("the driver {what}")).in_doubt();
    let call = AssertUnwindSafe(writer.sink.send(batch, context)).catch_unwind();
    let outcomes = call.await.map_err(|_| broken("panicked"))??;
    match outcomes.runs().iter().map(|run| run.0).sum::<usize>() == batch.len() {
        true => Ok(outcomes),
        false => Err(broken("did not give one result for each message")),
    }
}

fn retryable(fate: &Fate) -> Option<&Error> {
    match fate {
        Fate::Failed(error) if error.class() != ErrorClass::Permanent => Some(error),
        _ => None,
    }
}

/// Each fate with the sequences that share it.
fn runs<'a>(
    mut sequences: &'a [u64],
    outcomes: &'a Outcomes,
) -> impl Iterator<Item = (&'a [u64], &'a Fate)> {
    outcomes
        .runs()
        .iter()
        .map_while(move |(count, fate)| Some((sequences.split_off(..*count)?, fate)))
}
