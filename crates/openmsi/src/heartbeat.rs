//! Messages that say that a program is alive, and how much it has moved since the last one.

use std::time::Duration;

use ackline::{Error, Record, Result, Stream, Writer, WriterOptions};
use serde_json::{Map, Value};
use tokio::{sync::oneshot, task::JoinHandle, time};

/// How long a program that has finished waits for its last heartbeat.
const LAST_WAIT: Duration = Duration::from_secs(5);

/// Messages, and the bytes of files that they hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// How many messages.
    pub messages: u64,
    /// How many bytes.
    pub bytes: u64,
}

/// A program's totals since it started. What it does not do is `None`, and is not reported.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// What a sender has had confirmed, or a processor's results.
    pub produced: Option<Tally>,
    /// What a receiver has read.
    pub read: Option<Tally>,
    /// What a receiver has read and stored.
    pub processed: Option<Tally>,
}

/// Who beats, and how often.
#[derive(Clone, Debug)]
pub struct HeartbeatOptions {
    /// The key of each message is this and `_heartbeat`.
    pub program_id: String,
    /// The time between two messages.
    pub interval: Duration,
    /// For the heartbeats' own writer. Its codec encrypts them.
    pub writer: WriterOptions,
}

impl HeartbeatOptions {
    /// A heartbeat every 15 minutes, as OpenMSIStream has it.
    pub fn new(program_id: impl Into<String>) -> Self {
        let (interval, writer) = (Duration::from_secs(900), WriterOptions::default());
        Self { program_id: program_id.into(), interval, writer }
    }
}

/// Beats until it is stopped or dropped.
///
/// A heartbeat that fails is a warning, never the end of a transfer. Its counts go into the next.
#[derive(Debug)]
pub struct Heartbeat {
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Heartbeat {
    /// Opens the stream, so that a missing topic is an error now. `totals` must not block.
    /// Cancelling it starts nothing.
    pub async fn start(
        stream: &Stream,
        options: HeartbeatOptions,
        totals: impl Fn() -> Counts + Send + 'static,
    ) -> Result<Self> {
        if options.interval.is_zero() {
            return Err(Error::usage("the heartbeat interval must be more than zero"));
        }
        let writer = Some(stream.writer(options.writer.clone()).await?);
        let (stop, mut stopped) = oneshot::channel();
        let stream = stream.clone();
        let mut pulse = Pulse { stream, options, writer, reported: Counts::default() };
        let task = tokio::spawn(async move {
            while time::timeout(pulse.options.interval, &mut stopped).await.is_err() {
                let counts = totals();
                pulse.beat(counts).await;
            }
            let counts = totals();
            pulse.beat(counts).await;
        });
        Ok(Self { stop, task })
    }

    /// Sends a last heartbeat, so that the counts add up to the totals, and waits 5 s at most for
    /// it. Cancelling it leaves that one on its way.
    pub async fn stop(mut self) {
        drop(self.stop);
        if time::timeout(LAST_WAIT, &mut self.task).await.is_err() {
            self.task.abort();
            tracing::warn!("the last heartbeat was not confirmed in time");
        }
    }
}

struct Pulse {
    stream: Stream,
    options: HeartbeatOptions,
    /// `None` after a failure, which may have stopped it for good.
    writer: Option<Writer>,
    reported: Counts,
}

impl Pulse {
    async fn beat(&mut self, totals: Counts) {
        match self.send(totals).await {
            Ok(()) => self.reported = totals,
            Err(error) => tracing::warn!("a heartbeat was not sent: {error}"),
        }
    }

    async fn send(&mut self, totals: Counts) -> Result<()> {
        let writer = match self.writer.take() {
            Some(writer) => writer,
            None => self.stream.writer(self.options.writer.clone()).await?,
        };
        let key = format!("{}_heartbeat", self.options.program_id);
        writer.send(Record::new(message(totals, self.reported)).key(key)).await?;
        self.writer = Some(writer);
        Ok(())
    }
}

fn message(now: Counts, before: Counts) -> String {
    // Python before 3.11 reads neither a `Z` nor nanoseconds.
    let time = jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%S.%6f+00:00").to_string();
    let mut fields = Map::from_iter([("timestamp".to_owned(), time.into())]);
    for (verb, now, before) in [
        ("produced", now.produced, before.produced),
        ("read", now.read, before.read),
        ("processed", now.processed, before.processed),
    ] {
        let (Some(now), before) = (now, before.unwrap_or_default()) else { continue };
        let messages = now.messages.saturating_sub(before.messages);
        fields.insert(format!("n_messages_{verb}"), messages.into());
        fields.insert(format!("n_bytes_{verb}"), now.bytes.saturating_sub(before.bytes).into());
    }
    Value::Object(fields).to_string()
}
