//! Publishing by signal, and reading back what became of it.
//!
//! A workflow drops, whole and in silence, a batch whose number is not above its publisher's last. A
//! batch is numbered after its *first* message, and begins where the publisher's stored items end.
//! So of all batches that begin at one message, however they are cut and whoever sends them, just
//! one is taken. Reading back tells which, and only the messages that it lacks are sent again.

use std::time::Duration;

use ackline_core::{
    Batch, Error, ErrorKind, Fate, Limits, Link, Outcomes, Place, RecordRef, Result, SendContext,
    Sink, SinkSpec, Time, async_trait,
};
use tokio::{sync::Mutex, time::Instant};
use uuid::Uuid;

use crate::{
    client::Client,
    item::{self, Encoder, Stamp},
    lineage::replaced,
    sightings::Sightings,
    trail::{Step, Trail},
};

/// The server logs a warning for a larger signal, and a batch of this size reads back in one page.
const BATCH_BYTES: usize = 500_000;
/// Room in a signal for what surrounds its items.
const ENVELOPE_BYTES: usize = 4096;
const LONGEST_PUBLISHER: usize = 1000;
/// After a longer pause the writer looks at the workflow before it sends.
const FRESH: Duration = Duration::from_secs(1);

pub struct Publisher {
    client: Client,
    /// It has a producer id, which other writers may have had, or have now.
    shared: bool,
    id: u64,
    state: Mutex<State>,
}

struct State {
    trail: Trail,
    sightings: Sightings,
    /// When the trail was last at the head. `None` until the last batch is settled.
    read_at: Option<Instant>,
    /// The workflow has closed for good.
    closed: bool,
    /// Items were truncated before the trail came to them, so not seeing one proves nothing.
    blind: bool,
    /// The last page may have ended within a batch.
    partway: bool,
    /// What followed such a page was truncated, so the highest sequence seen may not end a batch.
    torn: bool,
    /// The run's check and the first sequence of the last signal that the server has confirmed.
    signalled: Option<(u64, u64)>,
}

impl Publisher {
    pub async fn open(client: Client, spec: &SinkSpec) -> Result<Self> {
        let config = client.config();
        if config.topics.len() > 1 {
            return Err(Error::usage("a writer cannot write to several topics")
                .remedy("Name one, or none and give each message a `temporal-topic` header"));
        }
        let id = Uuid::new_v4();
        // Each topic is a stream of its own to a producer.
        let publisher = match &spec.producer {
            Some(producer) => serde_json::json!(["ackline", config.topic(), producer]).to_string(),
            None => format!("ackline-{}", id.simple()),
        };
        if publisher.len() > LONGEST_PUBLISHER {
            return Err(Error::usage("the producer id and the topic are too long together")
                .remedy("Keep them under 900 bytes"));
        }
        let (run, shared) = (client.current().await?, spec.producer.is_some());
        let next = if shared { 0 } else { client.head(run.id()).await? };
        let mut state = State {
            trail: Trail::new(run, Some(next), true),
            sightings: Sightings::new(publisher),
            read_at: None,
            closed: false,
            blind: false,
            partway: false,
            torn: false,
            signalled: None,
        };
        state.catch_up(&client).await?;
        state.read_at = Some(Instant::now());
        // A rerun may find that all it has was stored before the workflow closed.
        if state.closed && !shared {
            return Err(state.too_late());
        }
        Ok(Self { client, shared, id: id.as_u64_pair().1, state: Mutex::new(state) })
    }

    /// Adds the fates of the first messages to `fates`. An error is the fate of the others.
    async fn store(
        &self,
        state: &mut State,
        batch: &Batch,
        sequences: &[u64],
        fates: &mut Vec<Fate>,
    ) -> Result<()> {
        let client = &self.client;
        state.sightings.forget_before(sequences[0]);
        let before = async {
            if state.read_at.is_none_or(|at| at.elapsed() > FRESH) {
                if !self.shared && state.read_at.is_some() {
                    state.skip_to_the_head(client).await?;
                }
                state.catch_up(client).await?;
                state.read_at = state.read_at.map(|_| Instant::now());
            }
            self.settle(state, batch, sequences, fates).await?;
            if fates.len() < batch.len() && state.closed {
                return Err(state.too_late());
            }
            Ok(())
        };
        before.await.map_err(Error::not_sent)?;
        let from = fates.len();
        if from == batch.len() {
            return Ok(());
        }

        state.read_at = None;
        let signal = (state.trail.position().check, sequences[from]);
        if state.signalled != Some(signal) {
            let argument = self.argument(
                &state.sightings,
                &batch.slice(from..batch.len()),
                &sequences[from..],
            );
            state.has_room(client, argument.len())?;
            client.publish(state.trail.run(), argument).await?;
            state.signalled = Some(signal);
        }

        let lost = state.catch_up(client).await.map_err(Error::in_doubt)?;
        // Nobody shares this publisher id, so the workflow took the batch, and has truncated it.
        let missing = sequences[from..].iter().filter(|at| state.sightings.get(**at).is_none());
        let taken = !self.shared && !state.closed && state.trail.position().check == signal.0;
        if taken && (1..=lost).contains(&(missing.count() as u64)) {
            let place = |at: &u64| state.sightings.get(*at).and_then(|seen| seen.place);
            fates.extend(sequences[from..].iter().map(|at| Fate::Stored(place(at))));
            return Ok(());
        }
        self.settle(state, batch, sequences, fates).await.map_err(Error::in_doubt)?;
        if fates.len() == batch.len() {
            return Ok(());
        }
        let text = match fates.len() > from {
            true => "another writer with this producer id came first",
            false => "the server took the batch, but the workflow has not put it into its stream",
        };
        Err(Error::new(ErrorKind::Transient, text).in_doubt())
    }

    /// Adds the fates of the next messages that are stored already.
    async fn settle(
        &self,
        state: &mut State,
        batch: &Batch,
        sequences: &[u64],
        fates: &mut Vec<Fate>,
    ) -> Result<()> {
        let mut recalled = false;
        while let Some(&sequence) = sequences.get(fates.len()) {
            let end = state.sightings.end.unwrap_or(sequence);
            let wrong = |text: String| {
                Err(Error::new(ErrorKind::Sequence, text)
                    .remedy("Send the same messages in the same order, or use a new producer id"))
            };
            // Truncation may hide it, unless it is known to be the next and no signal has had it.
            let unknown = self.shared && (state.torn || state.sightings.end.is_none());
            let hidden = unknown || sequence < end || state.read_at.is_none();
            fates.push(match state.sightings.get(sequence) {
                Some(seen) if seen.writer == self.id => Fate::Stored(seen.place),
                Some(seen) if seen.digest == item::digest(&batch.get(fates.len())) => {
                    Fate::Duplicate
                }
                Some(_) => {
                    return wrong(format!("message {sequence} of this producer has other content"));
                }
                None if state.blind && hidden && !recalled => {
                    state.sightings.recall(&self.client, state.trail.run(), sequence).await?;
                    (recalled, state.torn) = (true, false);
                    continue;
                }
                None if sequence == end || !self.shared => break,
                None if sequence < end => {
                    return wrong(format!(
                        "this producer has stored later messages, and its message {sequence} is \
                         not there to compare with"
                    ));
                }
                None => {
                    return wrong(format!(
                        "this producer is at {end}, so {sequence} leaves a hole"
                    ));
                }
            });
        }
        Ok(())
    }

    fn argument(&self, sightings: &Sightings, batch: &Batch, sequences: &[u64]) -> Vec<u8> {
        let (publisher, number) = (serde_json::json!(sightings.publisher), sequences[0] + 1);
        let mut out =
            format!(r#"{{"publisher_id":{publisher},"sequence":{number},"items":["#).into_bytes();
        let (mut encoder, time) = (Encoder::default(), Time::now());
        for (record, &sequence) in batch.iter().zip(sequences) {
            let stamp = Stamp {
                publisher: sightings.fingerprint(),
                writer: self.id,
                sequence,
                time,
                timed: false,
            };
            encoder.write(self.client.config(), &record, stamp, &mut out);
            out.push(b',');
        }
        out.pop();
        out.extend(b"]}");
        out
    }
}

impl State {
    /// Reads to the head, and gives how many items were truncated before it came to them.
    async fn catch_up(&mut self, client: &Client) -> Result<u64> {
        let mut truncated = 0;
        self.trail.expect_news();
        loop {
            match self.trail.step(client).await? {
                Step::Page { page, lost } => {
                    (truncated, self.blind) = (truncated + lost, self.blind || lost > 0);
                    self.torn |= std::mem::replace(&mut self.partway, page.more) && lost > 0;
                    let check = self.trail.position().check;
                    for (item, offset) in page.items.iter().zip(page.first..) {
                        self.sightings.note(item, Some(Place { shard: 0, offset, check }))?;
                    }
                    if page.more || self.trail.state().is_closed() {
                        continue;
                    }
                    self.closed = false;
                }
                Step::Restarted { by_reset } => {
                    // Its oldest item may not be its first.
                    self.blind = true;
                    // A reset run has only the signals that were applied to it again.
                    if by_reset {
                        self.sightings = Sightings::new(self.sightings.publisher.clone());
                    }
                    continue;
                }
                Step::Quiet => {}
                Step::End => self.closed = true,
            }
            return Ok(truncated);
        }
    }

    /// What others have published meanwhile is of no interest.
    async fn skip_to_the_head(&mut self, client: &Client) -> Result<()> {
        let run = client.current().await?;
        if run.first_run != self.trail.first_run() {
            return Err(replaced(run.id()));
        }
        let head = client.head(run.id()).await?;
        (self.trail, self.blind) = (Trail::new(run, Some(head), true), false);
        Ok(())
    }

    /// The server terminates a workflow whose history passes a limit. A tenth is left to it.
    fn has_room(&self, client: &Client, bytes: usize) -> Result<()> {
        let (run, config) = (self.trail.state(), client.config());
        for (used, limit, unit, option) in [
            (run.history_bytes + bytes as u64, config.history_limit, "bytes", "history_limit"),
            (run.history_events, config.event_limit, "events", "event_limit"),
        ] {
            if used > limit - limit / 10 {
                let text = format!(
                    "the run's history would have {used} {unit}, and the server terminates a \
                     workflow at {limit}"
                );
                return Err(Error::new(ErrorKind::Transient, text).remedy(format!(
                    "The workflow must continue as new. If the server allows more, set `{option}`"
                )));
            }
        }
        Ok(())
    }

    fn too_late(&self) -> Error {
        let (run, status) = (self.trail.run(), self.trail.state().status_name());
        Error::new(ErrorKind::Conflict, format!("run {run} of the workflow is closed ({status})"))
            .remedy("Its stream can still be read, but takes no more messages")
    }
}

#[async_trait]
impl Link for Publisher {
    async fn reconnect(&self) -> Result<()> {
        self.client.reconnect();
        Ok(())
    }
}

#[async_trait]
impl Sink for Publisher {
    fn limits(&self) -> Limits {
        let max_bytes = BATCH_BYTES.min(self.client.config().signal_limit - ENVELOPE_BYTES);
        Limits { max_bytes, ..Limits::default() }
    }

    fn check(&self, record: RecordRef<'_>) -> Result<usize> {
        let config = self.client.config();
        let (size, limit) = (item::size(config, &record), config.signal_limit);
        if size > limit - ENVELOPE_BYTES {
            let text = format!(
                "a message of {} bytes takes {} in a signal, which is over the limit of {limit}",
                record.size(),
                size + ENVELOPE_BYTES
            );
            return Err(Error::new(ErrorKind::TooLarge, text)
                .remedy("Split it. If the server allows more, set `signal_limit`"));
        }
        Ok(size)
    }

    async fn send(&self, batch: &Batch, context: &SendContext<'_>) -> Result<Outcomes> {
        let mut fates = Vec::with_capacity(batch.len());
        let state = &mut *self.state.lock().await;
        let stored = self.store(state, batch, context.sequences, &mut fates).await;
        if stored.is_ok() {
            state.read_at.get_or_insert_with(Instant::now);
        }
        let rest = batch.len() - fates.len();
        let mut outcomes: Outcomes = fates.into_iter().collect();
        if let Err(error) = stored {
            outcomes.push(rest, Fate::Failed(error));
        }
        Ok(outcomes)
    }
}
