//! The writer: callers put messages into a backlog, and one task sends them.

mod backlog;
mod figures;
mod holds;
mod options;
mod pending;
mod pump;
mod receipt;
mod schedule;

use std::{
    collections::VecDeque,
    ops::Range,
    sync::{Arc, OnceLock, Weak},
};

use ackline_core::{
    Batch, BatchBuilder, Error, ErrorKind, Limits, Locate, Model, Record, RecordRef, Result, Sink,
    SinkSpec,
};
use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

pub(crate) use self::pending::Promises;
use self::{backlog::Backlog, holds::Holds, pending::Ticket};
pub use self::{
    options::{Batching, OnFailure, WriterOptions},
    pending::{Pending, PendingBatch},
    receipt::{Receipt, Receipts, Status, Unconfirmed},
};
use crate::{
    Cursor, RetryPolicy, Stream,
    codec::{self, padded},
    retry::Connection,
    wait,
};

/// A batch smaller than this is copied, so that it can share a request with its neighbours.
const WORTH_A_PARCEL: usize = 64 << 10;
/// A batch's columns address less than 2 GiB.
const LARGEST_MESSAGE: usize = 1 << 30;

/// Writes to a stream. Clones share one buffer and one connection.
///
/// Messages are stored in the order in which they were accepted, as far as the back end keeps an
/// order. Cancelling a call leaves its message either not accepted, or on its way: a failure is
/// then reported by [`flush`](Self::flush) or [`close`](Self::close).
///
/// Dropping the last clone goes on sending for as long as the runtime lives, and can only log a
/// failure. Close it to be sure.
#[derive(Clone)]
pub struct Writer(Arc<Handle>);

struct Handle(Arc<Shared>);

impl Drop for Handle {
    fn drop(&mut self) {
        self.0.begin_closing();
    }
}

struct Shared {
    name: String,
    id: u128,
    options: WriterOptions,
    retry: RetryPolicy,
    sink: Connection<dyn Sink>,
    limits: Limits,
    backlog: Mutex<Backlog>,
    handle: OnceLock<Weak<Handle>>,
    /// Wakes the pump.
    work: Notify,
    /// Wakes those who wait for room or for results.
    progress: Notify,
    closed: CancellationToken,
}

/// How many of a writer's messages have met each fate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WriterStats {
    /// All that it took on. Those in no other count are on their way.
    pub accepted: u64,
    /// Stored.
    pub stored: u64,
    /// Found to be stored already.
    pub duplicates: u64,
    /// Not stored.
    pub failed: u64,
    /// Maybe stored.
    pub unknown: u64,
}

impl WriterStats {
    /// The messages that are known to be in the stream.
    pub fn confirmed(&self) -> u64 {
        self.stored + self.duplicates
    }

    /// The accepted messages that are not known to be in the stream.
    pub fn unconfirmed(&self) -> u64 {
        self.accepted - self.confirmed()
    }
}

impl Writer {
    pub(crate) async fn open(stream: &Stream, mut options: WriterOptions) -> Result<Self> {
        let capabilities = stream.capabilities();
        if let (Some(_), Err(reason)) = (&options.producer, capabilities.dedupe) {
            return Err(Error::unsupported(format!("a producer id cannot be honoured: {reason}"))
                .remedy("Write without one, and let readers expect duplicates after a restart"));
        }
        if options.producer.is_some() {
            options.on_failure = OnFailure::Stop;
        }
        if options.batch_size == Some(0) || options.buffer == 0 || options.timeout.is_zero() {
            return Err(Error::usage("the batch size, the buffer and the timeout cannot be zero"));
        }
        if options.max_message > LARGEST_MESSAGE || options.first_sequence > u64::MAX / 2 {
            return Err(Error::usage(
                "the limit on a message cannot pass 1 GiB, nor the first sequence 2^63",
            ));
        }

        let stream =
            stream.clone().with_connect_timeout(stream.connect_timeout.min(options.timeout));
        let spec = SinkSpec { producer: options.producer.clone(), timeout: options.timeout };
        let sink = stream.call(|| stream.driver.sink(&spec)).await?;
        let cursor = match capabilities.model {
            Model::Log => head(&stream).await?,
            Model::Queue => None,
        };
        options.codec = codec::compose(&stream, options.codec.clone(), Some(&options)).await?;
        let mut limits = sink.limits();
        let wanted = if options.batching == Batching::Off { Some(1) } else { options.batch_size };
        limits.max_messages = limits.max_messages.min(wanted.unwrap_or(usize::MAX)).max(1);
        limits.max_in_flight = limits.max_in_flight.max(1);
        let parcel_bytes = limits.max_bytes.clamp(WORTH_A_PARCEL, 4 << 20);
        let backlog = Backlog::new(
            options.first_sequence,
            parcel_bytes,
            Holds::new(options.on_failure, limits.order),
            cursor,
        );
        let shared = Arc::new(Shared {
            name: stream.name().to_owned(),
            id: uuid::Uuid::new_v4().as_u128(),
            options,
            retry: stream.retry,
            sink: Connection::new(sink, Arc::default()),
            limits,
            backlog: Mutex::new(backlog),
            handle: OnceLock::new(),
            work: Notify::new(),
            progress: Notify::new(),
            closed: CancellationToken::new(),
        });
        let handle = Arc::new(Handle(shared.clone()));
        shared.handle.get_or_init(|| Arc::downgrade(&handle));
        pump::start(shared);
        Ok(Self(handle))
    }

    fn shared(&self) -> &Arc<Shared> {
        &self.0.0
    }

    /// The stream's address, without options or secrets.
    pub fn name(&self) -> &str {
        &self.shared().name
    }

    /// The longest value, up to `wanted` bytes, that is sure to fit in a message with this key and
    /// no headers, whatever its bytes are and after the codec has added its own.
    pub fn largest_value(&self, key: &[u8], wanted: usize) -> usize {
        let Shared { options, .. } = &**self.shared();
        // A codec may turn the key into bytes that a back end must escape.
        let added = options.codec.as_ref().map_or(0, |codec| codec.overhead() + key.len());
        let filler = vec![0xff; wanted.min(options.max_message) + added];
        let fits = |length: usize| {
            let record = RecordRef { key: Some(key), ..RecordRef::new(&filler[..length + added]) };
            self.shared().check(record).is_ok()
        };
        let (mut least, mut most) = (0, filler.len() - added);
        while least < most {
            let middle = (least + most).div_ceil(2);
            (least, most) = if fits(middle) { (middle, most) } else { (least, middle - 1) };
        }
        least
    }

    /// Writes one message, and returns once it is confirmed. Concurrent calls share batches.
    pub async fn send(&self, record: impl Into<Record>) -> Result<Receipt> {
        self.submit(record).await?.receipt().await
    }

    /// Accepts one message without waiting for its confirmation. It waits only while the buffer is
    /// full. A message that the back end is sure to refuse is an error here, and is not accepted.
    pub async fn submit(&self, record: impl Into<Record>) -> Result<Pending> {
        let mut record = record.into();
        if let Some(codec) = &self.shared().options.codec {
            record = codec.encode(record).await.map_err(|error| error.on(self.name()))?;
        }
        wait::until(&self.shared().progress, || self.accept(record.view()).transpose()).await
    }

    /// [`submit`](Self::submit) for a borrowed message, if that needs no wait. `None` means that it
    /// was not accepted, because the buffer is full or a codec must run.
    pub fn try_submit(&self, record: RecordRef<'_>) -> Result<Option<Pending>> {
        if self.shared().options.codec.is_some() {
            return Ok(None);
        }
        self.accept(record)
    }

    fn accept(&self, record: RecordRef<'_>) -> Result<Option<Pending>> {
        self.shared().check(record.clone()).map_err(|error| error.on(self.name()))?;
        Ok(self.accept_with(|backlog| backlog.add(std::iter::once(record)))?.map(Pending))
    }

    /// Accepts a whole batch, which is the fastest way in. It waits only while the buffer is full.
    /// After an error none of it was accepted. An empty batch is done once all before it is.
    pub async fn submit_batch(&self, mut batch: Batch) -> Result<PendingBatch> {
        if let Some(codec) = &self.shared().options.codec {
            let mut encoded = BatchBuilder::default();
            let mut results = padded(codec.encode_batch(&batch)).take(batch.len());
            while let Some(record) = results.next().await {
                encoded.push(record.map_err(|error| error.on(self.name()))?.view());
            }
            drop(results);
            batch = encoded.finish();
        }
        let add = |backlog: &mut Backlog| match batch.memory() {
            0 if !backlog.is_open() => backlog.add_parcel(batch.clone()),
            ..WORTH_A_PARCEL => backlog.add(batch.iter()),
            _ => backlog.add_parcel(batch.clone()),
        };
        wait::until(&self.shared().progress, || self.accept_with(add).transpose()).await
    }

    fn accept_with(
        &self,
        add: impl FnOnce(&mut Backlog) -> (Arc<Ticket>, Range<usize>),
    ) -> Result<Option<PendingBatch>> {
        let shared = self.shared();
        let mut backlog = shared.backlog.lock();
        if backlog.closing {
            return Err(Error::new(ErrorKind::Closed, "the writer is closed").on(self.name()));
        }
        if let Some(cause) = backlog.holds.stopped() {
            return Err(cause.clone().not_sent().context("the writer has stopped"));
        }
        if backlog.memory >= shared.options.buffer {
            return Ok(None);
        }
        let (ticket, rows) = add(&mut backlog);
        drop(backlog);
        shared.work.notify_one();
        Ok(Some(PendingBatch { writer: shared.clone(), ticket, rows }))
    }

    /// Writes any number of messages, and returns a result for each once all are known. It is an
    /// error, which still holds every result, if any is failed or unknown.
    pub async fn send_many<R: Into<Record>>(
        &self,
        records: impl IntoIterator<Item = R>,
    ) -> Result<Receipts, Unconfirmed> {
        let mut records = records.into_iter().map(Into::into);
        let (mut builder, size) =
            (BatchBuilder::default(), self.shared().backlog.lock().parcel_bytes);
        let batches = std::iter::from_fn(move || {
            while builder.memory() < size
                && let Some(record) = records.next()
            {
                builder.push(record.view());
            }
            // After a full batch another is likely, and room for it saves growing.
            let (rows, bytes) =
                if builder.memory() < size { (0, 0) } else { (builder.len(), size) };
            let batch =
                std::mem::replace(&mut builder, BatchBuilder::with_capacity(rows, bytes)).finish();
            (!batch.is_empty()).then_some(batch)
        });
        self.send_batches(batches).await
    }

    /// [`send_many`](Self::send_many) for messages that are in batches already.
    pub async fn send_batches(
        &self,
        batches: impl IntoIterator<Item = Batch>,
    ) -> Result<Receipts, Unconfirmed> {
        let mut pending = VecDeque::new();
        let mut refused: Option<(usize, Error)> = None;
        for batch in batches {
            let count = batch.len();
            match &mut refused {
                // Nothing may follow a batch that was not accepted, or a key's order would break.
                Some(refused) => refused.0 += count,
                None => match self.submit_batch(batch).await {
                    Ok(accepted) => pending.push_back(accepted),
                    Err(error) => refused = Some((count, error)),
                },
            }
        }
        self.shared().hurry();
        // Results are taken only after the last wait, so that a cancelled call has reported nothing.
        if let Some(last) = pending.back() {
            last.done().await;
        }
        let mut receipts = Receipts::default();
        for accepted in pending {
            receipts.append(accepted.receipts().await);
        }
        if let Some((count, error)) = refused {
            receipts.append(Receipts::refused(count, error));
        }
        receipts.confirmed()
    }

    /// Waits for the results of all that was accepted before the call. It is an error if any is a
    /// failure that no handle and no earlier flush has reported.
    pub async fn flush(&self) -> Result<()> {
        let shared = self.shared();
        let end = shared.hurry();
        let failures = wait::until(&shared.progress, || {
            let mut backlog = shared.backlog.lock();
            (backlog.retired >= end).then(|| backlog.take_failures())
        });
        failures.await.map_or(Ok(()), Err)
    }

    /// Accepts nothing more, sends what it has, lets go of the connection, and reports as
    /// [`flush`](Self::flush) does. If it is cancelled, closing goes on and can be awaited again.
    pub async fn close(&self) -> Result<()> {
        self.shared().begin_closing();
        self.shared().closed.cancelled().await;
        self.flush().await
    }

    /// Waits until any message has failed for good, and gives that first failure. It does not count
    /// as reported.
    pub async fn failure(&self) -> Error {
        wait::until(&self.shared().progress, || self.shared().backlog.lock().first_failure.clone())
            .await
    }

    /// The counts so far.
    pub fn stats(&self) -> WriterStats {
        self.shared().backlog.lock().stats
    }

    /// Accepts and sends nothing more. Sends that are out run to their end, and the messages that
    /// still wait fail as not sent. It does not wait: [`close`](Self::close) does.
    pub fn stop(&self) {
        let cause =
            Error::new(ErrorKind::Closed, "not sent, as the writer was stopped").on(self.name());
        self.shared().backlog.lock().given_up = Some(cause);
        self.shared().begin_closing();
    }

    /// Sends what has been accepted without further lingering. It does not wait.
    pub fn hurry(&self) {
        self.shared().hurry();
    }

    pub(crate) fn has_stopped(&self) -> bool {
        self.shared().backlog.lock().holds.stopped().is_some()
    }

    /// How many messages keep the back end busy.
    pub(crate) fn window(&self) -> usize {
        self.shared().limits.max_messages.saturating_mul(self.shared().limits.max_in_flight)
    }
}

/// The cursor at a log's head. A back end that only takes writes has none.
async fn head(stream: &Stream) -> Result<Option<Cursor>> {
    match stream.locate(Locate::Head).await {
        Ok(marks) => Ok(Some(Cursor { origin: stream.origin().await?, partial: false, marks })),
        Err(error) if error.kind() == ErrorKind::Unsupported => Ok(None),
        Err(error) => Err(error),
    }
}

impl Shared {
    /// What a message counts towards a request, or why it cannot be sent.
    #[inline]
    fn check(&self, record: RecordRef<'_>) -> Result<usize> {
        let (size, limit) = (record.size(), self.options.max_message);
        if size > limit {
            let text = format!("a message of {size} bytes is over the message limit of {limit}");
            return Err(Error::new(ErrorKind::TooLarge, text)
                .remedy("Split it, or raise the limit (--max-message, max_message)"));
        }
        self.sink.check(record)
    }

    /// Ends the lingering of all that has been accepted, and gives the sequence after it.
    fn hurry(&self) -> u64 {
        let mut backlog = self.backlog.lock();
        backlog.urgent = backlog.next;
        self.work.notify_one();
        backlog.urgent
    }

    fn begin_closing(&self) {
        self.backlog.lock().closing = true;
        self.hurry();
        self.progress.notify_waiters();
    }

    /// Whether nobody is left who could flush or close.
    fn abandoned(&self) -> bool {
        self.handle.get().is_none_or(|handle| handle.strong_count() == 0)
    }
}

impl std::fmt::Debug for Writer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Writer({})", self.name())
    }
}
