//! A back end in memory whose calls fail, wait or lose their replies as a script says.
//!
//! It keeps time by Tokio's clock, so a test with paused time can span hours.

mod log;
mod queue;

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use ackline::{
    Stream,
    driver::{
        Batch, Capabilities, Driver, Error, ErrorKind, Fate, KeyOrder, Lease, Limits, Link, Locate,
        Mark, Model, Outcomes, Record, Result, SendContext, Sink, SinkSpec, Source, SourceSpec,
        Time, async_trait,
    },
};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

/// A kind of call on the back end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "they are the names of the driver's methods")]
pub enum Call {
    Open,
    Locate,
    Reconnect,
    Send,
    /// A fetch or a receive.
    Fetch,
    /// A commit, or a settle that acks.
    Ack,
    Release,
    Extend,
}

/// What one call does.
#[derive(Clone, Debug)]
pub enum Step {
    /// It works.
    Pass,
    /// It works after this long.
    Wait(Duration),
    /// It does nothing, and fails with this kind of error.
    Fail(ErrorKind),
    /// A send is stored, and then fails in doubt.
    LoseReply,
    /// These entries of a send or a settle fail, and the others work.
    FailEntries(Vec<usize>, ErrorKind),
}

/// A call that was made.
#[derive(Clone, Debug)]
pub struct Made {
    /// When it began.
    pub at: Instant,
    /// How many messages it carried or asked for.
    pub messages: usize,
    /// The sequences of a send.
    pub sequences: Vec<u64>,
}

/// The back end. Clones share it.
#[derive(Clone)]
pub struct Scripted(Arc<Inner>);

struct Inner {
    name: String,
    lease: Option<Lease>,
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    limits: Limits,
    script: HashMap<Call, VecDeque<Step>>,
    otherwise: HashMap<Call, Step>,
    made: HashMap<Call, Vec<Made>>,
    stored: Vec<Record>,
    log: log::Log,
    queue: queue::Queue,
}

impl Scripted {
    /// A queue that holds messages for 10 s, moves ten at a time and counts no deliveries.
    pub const LEASE: Lease = Lease {
        duration: Some(Duration::from_secs(10)),
        max_hold: Duration::from_secs(3600),
        max_delay: Duration::from_secs(600),
        max_receive: 10,
        max_receives: 4,
        max_settle: 10,
        order: KeyOrder::None,
    };

    /// A log. The sum of a key's bytes chooses its shard.
    pub fn log(shards: u32) -> Self {
        Self::new(None, State { log: log::Log::new(shards), ..State::default() })
    }

    /// A queue.
    pub fn queue(lease: Lease) -> Self {
        Self::new(Some(lease), State::default())
    }

    fn new(lease: Option<Lease>, state: State) -> Self {
        let name = format!("scripted://{:x}", fastrand::u64(..));
        Self(Arc::new(Inner { name, lease, state: Mutex::new(state), changed: Notify::new() }))
    }

    /// Sets the shape of the batches that its sinks take.
    pub fn with_limits(self, limits: Limits) -> Self {
        self.0.state.lock().limits = limits;
        self
    }

    /// The way in for the engine.
    pub fn stream(&self) -> Stream {
        Stream::from_driver(Arc::new(self.clone()))
    }

    /// Says what the next calls of a kind do.
    pub fn script(&self, call: Call, steps: impl IntoIterator<Item = Step>) {
        self.0.state.lock().script.entry(call).or_default().extend(steps);
    }

    /// Says what calls of a kind do once their script has run out.
    pub fn always(&self, call: Call, step: Step) {
        self.0.state.lock().otherwise.insert(call, step);
    }

    /// The calls of a kind so far.
    pub fn calls(&self, call: Call) -> Vec<Made> {
        self.0.state.lock().made.get(&call).cloned().unwrap_or_default()
    }

    /// How many messages each of those carried.
    pub fn sizes(&self, call: Call) -> Vec<usize> {
        self.calls(call).iter().map(|made| made.messages).collect()
    }

    /// Everything that was ever stored, in that order.
    pub fn stored(&self) -> Vec<Record> {
        self.0.state.lock().stored.clone()
    }

    /// The numbers of those messages.
    pub fn numbers(&self) -> Vec<u64> {
        let number = |record: &Record| str::from_utf8(record.value.as_ref()?).ok()?.parse().ok();
        self.stored().iter().map(|record| number(record).unwrap()).collect()
    }

    /// Notes a call, and plays its step as far as that is the same for every kind. Each error says
    /// which call it was, so that a test can tell them apart.
    async fn play(&self, call: Call, messages: usize, sequences: &[u64]) -> Result<Step> {
        let (step, number) = {
            let mut state = self.0.state.lock();
            let made = state.made.entry(call).or_default();
            made.push(Made { at: Instant::now(), messages, sequences: sequences.to_vec() });
            let number = made.len();
            let next = state.script.get_mut(&call).and_then(VecDeque::pop_front);
            (next.or_else(|| state.otherwise.get(&call).cloned()).unwrap_or(Step::Pass), number)
        };
        match step {
            Step::Wait(time) => tokio::time::sleep(time).await,
            Step::Fail(kind) => return Err(Error::new(kind, format!("{call:?} {number} failed"))),
            _ => {}
        }
        Ok(step)
    }

    /// Waits up to `wait` for `look` to find something.
    async fn poll<T>(
        &self,
        wait: Duration,
        mut look: impl FnMut(&mut State) -> Option<T>,
    ) -> Option<T> {
        let deadline = Instant::now() + wait;
        loop {
            let changed = self.0.changed.notified();
            let found = look(&mut self.0.state.lock());
            if found.is_some() || Instant::now() >= deadline {
                return found;
            }
            // Leases end without notice.
            let look_again = deadline.min(Instant::now() + Duration::from_millis(100));
            let _ = tokio::time::timeout_at(look_again, changed).await;
        }
    }
}

impl Step {
    fn failure_of(&self, entry: usize) -> Option<Error> {
        match self {
            Self::FailEntries(entries, kind) if entries.contains(&entry) => {
                Some(Error::new(*kind, format!("entry {entry} failed")))
            }
            _ => None,
        }
    }
}

#[async_trait]
impl Driver for Scripted {
    fn name(&self) -> &str {
        &self.0.name
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::new(if self.0.lease.is_some() { Model::Queue } else { Model::Log })
    }

    async fn sink(&self, _spec: &SinkSpec) -> Result<Box<dyn Sink>> {
        self.play(Call::Open, 0, &[]).await?;
        Ok(Box::new(self.clone()))
    }

    async fn source(&self, spec: &SourceSpec) -> Result<Source> {
        self.play(Call::Open, 0, &[]).await?;
        Ok(match self.0.lease {
            Some(lease) => {
                Source::Queue(Box::new(queue::Receiver { back_end: self.clone(), lease }))
            }
            None => Source::Log(Box::new(log::Fetcher::new(self, spec))),
        })
    }

    async fn locate(&self, at: &Locate) -> Result<Vec<Mark>> {
        self.play(Call::Locate, 0, &[]).await?;
        Ok(self.0.state.lock().log.locate(at))
    }
}

#[async_trait]
impl Link for Scripted {
    async fn reconnect(&self) -> Result<()> {
        self.play(Call::Reconnect, 0, &[]).await.map(drop)
    }
}

#[async_trait]
impl Sink for Scripted {
    fn limits(&self) -> Limits {
        self.0.state.lock().limits
    }

    async fn send(&self, batch: &Batch, context: &SendContext<'_>) -> Result<Outcomes> {
        let step = self.play(Call::Send, batch.len(), context.sequences).await?;
        let mut state = self.0.state.lock();
        let mut outcomes = Outcomes::default();
        for (entry, record) in batch.iter().enumerate() {
            let record = Record { time: record.time.or(Some(Time::now())), ..record.into() };
            let fate = step.failure_of(entry).map(Fate::Failed).unwrap_or_else(|| {
                state.stored.push(record.clone());
                match self.0.lease {
                    Some(_) => state.queue.push(record),
                    None => state.log.push(record),
                }
            });
            outcomes.push(1, fate);
        }
        self.0.changed.notify_waiters();
        match step {
            Step::LoseReply => {
                Err(Error::new(ErrorKind::Connection, "the reply was lost").in_doubt())
            }
            _ => Ok(outcomes),
        }
    }
}
