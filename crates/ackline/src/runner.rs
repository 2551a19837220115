//! Running a handler on each message.

use std::{
    collections::{BTreeMap, HashMap, VecDeque, hash_map::Entry},
    fmt,
};

use ackline_core::{Error, ErrorKind, Result};
use futures_util::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::{
    Message, Reader, RetryPolicy, Stream,
    dead_letter::{self, DeadLetters},
    reader::Lane,
};

/// How many messages for each handler may wait behind a busy key while others are looked for.
const LOOKAHEAD: usize = 16;

/// The settings of [`Reader::run`].
#[derive(Clone, Debug)]
pub struct RunOptions {
    /// The most handlers at a time. Messages with the same key are never handled together, or out
    /// of order. The default is 1.
    pub concurrency: usize,
    /// How often to try a message. The default is 5.
    pub max_attempts: u32,
    /// Gives the waits between those attempts.
    pub backoff: RetryPolicy,
    /// Where a message goes after its last attempt. Without it the run stops there with an error.
    pub dead_letter: Option<Stream>,
}

impl Default for RunOptions {
    fn default() -> Self {
        Self { concurrency: 1, max_attempts: 5, backoff: RetryPolicy::default(), dead_letter: None }
    }
}

/// What a run did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RunReport {
    /// Messages whose handler succeeded.
    pub handled: u64,
    /// Attempts that failed.
    pub failures: u64,
    /// Messages set aside.
    pub dead_letters: u64,
}

/// Why a handler did not succeed. Anything that can be displayed converts into a failed attempt.
#[derive(Clone, Debug)]
pub enum HandlerError {
    /// This attempt failed.
    Failed(String),
    /// The message is at fault, and further attempts are pointless.
    Rejected(String),
    /// The handler is at fault. The run stops with this error, and nothing is set aside.
    Fatal(Error),
}

impl<E: fmt::Display> From<E> for HandlerError {
    fn from(cause: E) -> Self {
        Self::Failed(cause.to_string())
    }
}

struct Run<'a, H> {
    reader: &'a Reader,
    options: RunOptions,
    handler: H,
    dead: Option<DeadLetters>,
    /// No further attempt may begin.
    ending: CancellationToken,
    report: Mutex<RunReport>,
}

impl Reader {
    /// Calls `handler` for each message until the end or a [stop](Self::stop), then flushes the acks.
    ///
    /// Success acks. After an error or a nack the message is tried again, while later ones of its
    /// key wait. Attempts are counted by this run, so a restart begins at one again. Each call is a
    /// task of its own, and a panic stops the run. Cancelling the run aborts the handlers. Whatever
    /// it leaves unfinished is next in line again.
    pub async fn run<H, F>(&self, options: RunOptions, handler: H) -> Result<RunReport>
    where
        H: Fn(Message) -> F,
        F: Future<Output = Result<(), HandlerError>> + Send + 'static,
    {
        self.run_inline(options, |message| {
            // Dropping the set aborts the task.
            let mut task = JoinSet::new();
            task.spawn(handler(message).in_current_span());
            async move {
                let panicked = || Error::new(ErrorKind::Handler, "the handler panicked");
                let ended = task.join_next().await.and_then(Result::ok);
                ended.unwrap_or_else(|| Err(HandlerError::Fatal(panicked())))
            }
        })
        .await
    }

    /// [`run`](Self::run), with the handlers polled inside the returned future. They then take turns
    /// on one thread, and may borrow.
    pub async fn run_inline<H, F>(&self, options: RunOptions, handler: H) -> Result<RunReport>
    where
        H: Fn(Message) -> F,
        F: Future<Output = Result<(), HandlerError>>,
    {
        if options.concurrency == 0 || options.max_attempts == 0 {
            return Err(Error::usage("the concurrency and the number of attempts cannot be zero"));
        }
        let dead = DeadLetters::open(self, options.dead_letter.as_ref()).await?;
        let (ending, report) = (CancellationToken::new(), Mutex::default());
        let run = Run { reader: self, options, handler, dead, ending, report };
        let ran = run.dispatch().await;
        let closed = DeadLetters::close(run.dead).await;
        ran.and(closed).and(self.flush().await)?;
        Ok(run.report.into_inner())
    }
}

/// The messages that a run has taken and not finished, by the order in which it took them.
#[derive(Default)]
struct InHand(BTreeMap<u64, Message>);

impl Drop for InHand {
    fn drop(&mut self) {
        std::mem::take(&mut self.0).into_values().for_each(Message::put_back);
    }
}

impl<H, F> Run<'_, H>
where
    H: Fn(Message) -> F,
    F: Future<Output = Result<(), HandlerError>>,
{
    async fn dispatch(&self) -> Result<()> {
        let (reader, concurrency) = (self.reader, self.options.concurrency);
        let (mut in_hand, mut taken) = (InHand::default(), 0);
        let mut running = FuturesUnordered::new();
        let start = |number: u64, lane: Option<Lane>, message: Message| async move {
            let result = self.see_through(&message).await;
            (number, lane, message.is_acked() || !message.is_held(), result)
        };
        // The keys that are being handled, each with the messages that wait behind it.
        let mut lanes: HashMap<Lane, VecDeque<(u64, Message)>> = HashMap::new();
        // Why reading has paused. An ack may bring more, so the end is final only with nothing running.
        let mut end: Option<Result<()>> = None;
        let mut failure = None;
        loop {
            let wanted = end.is_none()
                && failure.is_none()
                && running.len() < concurrency
                && (running.is_empty() || in_hand.0.len() < concurrency.saturating_mul(LOOKAHEAD));
            tokio::select! {
                biased;
                Some((number, lane, finished, result)) = running.next() => {
                    if finished {
                        in_hand.0.remove(&number);
                    }
                    if let Err(error) = result {
                        failure.get_or_insert(error);
                        self.ending.cancel();
                    }
                    end = None;
                    let Some(lane) = lane else { continue };
                    match lanes.get_mut(&lane).and_then(VecDeque::pop_front) {
                        Some((number, message)) => running.push(start(number, Some(lane), message)),
                        None => drop(lanes.remove(&lane)),
                    }
                }
                next = reader.wait_for_work(), if wanted => match next {
                    Ok(Some(batch)) => {
                        let message = batch.into_first();
                        taken += 1;
                        in_hand.0.insert(taken, message.clone());
                        let lane = (concurrency > 1).then(|| reader.lane(&message)).flatten();
                        match lane.clone().map(|lane| lanes.entry(lane)) {
                            Some(Entry::Occupied(busy)) => busy.into_mut().push_back((taken, message)),
                            free => {
                                free.map(Entry::or_default);
                                running.push(start(taken, lane, message));
                            }
                        }
                    }
                    other => end = Some(other.map(drop)),
                },
                else => return failure.map_or(end.unwrap_or(Ok(())), Err),
            }
        }
    }

    /// Tries a message until it is acked or set aside. It is left unacked if the run is ending, or
    /// if it is no longer this reader's: both then hold for the rest of its key too.
    async fn see_through(&self, message: &Message) -> Result<()> {
        let mut failures = message.recorded_failures();
        let cause = loop {
            if self.ending.is_cancelled() || self.reader.is_stopped() || !message.is_held() {
                return Ok(());
            }
            message.record_attempt(failures)?;
            if let Some(error) = message.undecodable() {
                break error.clone();
            }
            let attempt = failures.saturating_add(1);
            let span = tracing::debug_span!("handle", place = message.place(), attempt);
            let result = span.in_scope(|| (self.handler)(message.for_attempt(failures)));
            let result = result.instrument(span).await;
            failures = attempt;
            let reason = message.take_reason();
            let (cause, last) = match (result, message.take_nack()) {
                (Ok(()), false) => {
                    message.ack();
                    self.report.lock().handled += 1;
                    return Ok(());
                }
                (Err(HandlerError::Fatal(error)), _) => return Err(error),
                (Err(HandlerError::Rejected(cause)), _) => (cause, true),
                (Err(HandlerError::Failed(cause)), _) => (cause, false),
                (Ok(()), true) => {
                    (reason.as_deref().unwrap_or("the handler nacked it").to_owned(), false)
                }
            };
            self.report.lock().failures += 1;
            let (name, most) = (self.reader.stream().name(), self.options.max_attempts);
            tracing::warn!(
                "{name}: attempt {failures} of {most} at {} failed: {cause}",
                message.place()
            );
            // A stop may be what made it fail, as when Ctrl-C reaches the handler too.
            if message.is_acked() || self.reader.is_stopped() || message.leave_to_its_next_step() {
                return Ok(());
            }
            if last || failures >= most {
                break Error::new(ErrorKind::Handler, cause);
            }
            tokio::select! {
                () = tokio::time::sleep(self.options.backoff.delay(failures)) => {}
                () = self.ending.cancelled() => {}
                () = self.reader.stopped() => {}
            }
        };
        match &self.dead {
            Some(dead) => dead.take(message, cause.message(), failures).await?,
            None if failures == 0 => return Err(dead_letter::stop_at(message, cause)),
            None => {
                // A close then gives it back as a nack, for a queue with its own rules for failures.
                message.because(cause.message());
                let cause = cause.context(format!("attempt {failures}, the last, failed"));
                return Err(dead_letter::stop_at(message, cause));
            }
        }
        self.report.lock().dead_letters += 1;
        Ok(())
    }
}
