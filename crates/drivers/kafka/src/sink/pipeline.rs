//! One idempotent producer, from its start to its first failure.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ackline_core::{Batch, Error, ErrorKind, Fate, Outcomes, Place, Result};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::ledger::{Ledger, State};
use super::route::Router;
use super::rules::Rules;
use crate::config::Config;
use crate::error::{classify, no_topic, plain};
use crate::ffi::{self, Client, Code, Failure, Producer};

/// After this long without a message, a partition's leader may have forgotten the producer.
const REMEMBERED: Duration = Duration::from_secs(60);

pub struct Pipeline {
    producer: Arc<Producer>,
    ledger: Arc<Mutex<Ledger>>,
    /// Sends take turns here, in the order in which they began.
    line: tokio::sync::Mutex<Line>,
    /// Held to submit and to purge, so that no message is queued behind one that was purged.
    gate: Mutex<()>,
    /// Whether each partition has a leader.
    partitions: Mutex<Vec<bool>>,
}

struct Line {
    router: Router,
    /// When each partition last got a message.
    used: HashMap<u32, Instant>,
}

/// Rows that were submitted together.
struct Ticket<'a> {
    partition: u32,
    rows: &'a [u32],
    states: oneshot::Receiver<Vec<State>>,
}

impl Pipeline {
    pub fn new(config: &Config, rules: &Rules, partitions: Vec<bool>) -> Result<Self> {
        let ledger = Arc::new(Mutex::new(Ledger::default()));
        let reported = ledger.clone();
        let settings = config.producer(rules.max_batch, rules.max_message);
        let producer = Producer::new(settings, config.topic()?, move |reports| {
            reported.lock().record(reports)
        });
        Ok(Self {
            producer: Arc::new(producer.map_err(|failure| classify(&failure))?),
            ledger,
            line: Line { router: Router::new(config.hash, config.partition), used: HashMap::new() }
                .into(),
            gate: Mutex::default(),
            partitions: Mutex::new(partitions),
        })
    }

    pub fn client(&self) -> &Client {
        self.producer.client()
    }

    pub fn has_failed(&self) -> bool {
        self.ledger.lock().failure().is_some()
    }

    pub fn partitions(&self) -> Vec<bool> {
        self.partitions.lock().clone()
    }

    /// Looks for new partitions and leaders, and tells how many partitions there are.
    pub async fn refresh(&self) -> Result<usize, Failure> {
        let producer = self.producer.clone();
        let found = ffi::blocking(move || producer.partitions()).await?;
        let mut known = self.partitions.lock();
        // Partitions are never removed, so a shorter list is from a broker that is behind.
        if found.len() >= known.len() {
            *known = found;
        }
        Ok(known.len())
    }

    pub async fn send(&self, batch: &Batch, deadline: Instant) -> Outcomes {
        // Unconstrained, the first poll always takes a place in the line.
        let mut line = tokio::task::unconstrained(self.line.lock()).await;
        let lanes = line.router.split(batch, &self.partitions.lock());
        let mut states = vec![(0, State::NotSent); batch.len()];

        // A leader that does not know a producer takes any sequence number as its first. Were two
        // requests out and the first to fail, the second would be stored, and librdkafka would then
        // report both as stored. So one message goes ahead alone, and makes the producer known.
        let now = Instant::now();
        let (mut ahead, mut rest) = (Vec::new(), Vec::new());
        for (partition, rows) in &lanes {
            let known = line.used.insert(*partition, now).is_some_and(|at| now - at < REMEMBERED);
            let (first, others) = rows.split_at(usize::from(!known).min(rows.len()));
            ahead.push((*partition, first));
            rest.push((*partition, others));
        }
        self.collect(self.submit(batch, ahead), deadline, &mut states).await;
        let tickets = self.submit(batch, rest);
        drop(line);
        self.collect(tickets, deadline, &mut states).await;
        self.outcomes(states)
    }

    fn submit<'a>(&self, batch: &Batch, lanes: Vec<(u32, &'a [u32])>) -> Vec<Ticket<'a>> {
        let _gate = self.gate.lock();
        let submit = |(partition, rows): (u32, &'a [u32])| {
            let (tag, states) = self.ledger.lock().enter(rows.len());
            if let Some(Err(failure)) =
                tag.map(|tag| self.producer.submit(partition, batch, rows, tag))
            {
                self.ledger.lock().fail(failure);
            }
            Ticket { partition, rows, states }
        };
        lanes.into_iter().filter(|(_, rows)| !rows.is_empty()).map(submit).collect()
    }

    /// Waits for reports, and ends the pipeline if the deadline comes first.
    async fn collect(&self, tickets: Vec<Ticket<'_>>, deadline: Instant, all: &mut [(u32, State)]) {
        for mut ticket in tickets {
            let states = match timeout_at(deadline, &mut ticket.states).await {
                Ok(states) => states,
                Err(_) => {
                    self.ledger.lock().fail(self.timed_out());
                    ticket.states.await
                }
            };
            let states = states.expect("the ledger answers every entry");
            for (row, state) in ticket.rows.iter().zip(states) {
                all[*row as usize] = (ticket.partition, state);
            }
        }
        if self.has_failed() {
            let _gate = self.gate.lock();
            self.producer.purge();
        }
    }

    fn timed_out(&self) -> Failure {
        let cause = self.client().last_failure();
        let cause = cause.map(|text| format!("; the last connection to fail was {}", plain(&text)));
        let text = format!("Kafka did not confirm within the timeout{}", cause.unwrap_or_default());
        Failure::new(Code::MessageTimedOut, text)
    }

    fn outcomes(&self, states: Vec<(u32, State)>) -> Outcomes {
        let (cause, refused) = {
            let ledger = self.ledger.lock();
            (ledger.failure().cloned(), ledger.refused())
        };
        let cause = cause.map(|failure| match failure.code {
            // Partitions go only with their topic.
            Code::UnknownPartition => no_topic(None),
            _ => match classify(&self.producer.explain(failure)) {
                // Each of them may fit alone, so none must become a dead letter.
                error if error.kind() == ErrorKind::TooLarge && refused > 1 => Error::new(
                    ErrorKind::Other,
                    format!("the broker refused a batch of {refused} messages as too large"),
                )
                .remedy("Set message.max.bytes and batch.size to the topic's max.message.bytes"),
                error => error,
            },
        });
        let mut outcomes = Outcomes::default();
        let same_fate = |a: &(u32, State), b: &(u32, State)| match (a.1, b.1) {
            (State::Stored(first), State::Stored(next)) => a.0 == b.0 && first + 1 == next,
            (a, b) => a == b,
        };
        for run in states.chunk_by(same_fate) {
            let fate = match run[0] {
                (shard, State::Stored(offset)) => {
                    Fate::Stored(offset.try_into().ok().map(|offset| Place {
                        shard,
                        offset,
                        check: 0,
                    }))
                }
                (_, state) => Fate::Failed(state.error(cause.as_ref().expect("it has failed"))),
            };
            outcomes.push(run.len(), fate);
        }
        outcomes
    }
}
