//! Reading topics, alone or as a member of a group.
//!
//! librdkafka runs the group's protocol, and waits for our answer to each change of assignment. Every
//! partition starts at an offset that is looked up here, so librdkafka never has to choose one.

mod fetch_size;
mod progress;
mod start;
mod watch;

use std::collections::BTreeSet;
use std::sync::Arc;

use ackline_core::{
    Budget, Error, ErrorClass, ErrorKind, Link, LogEvent, LogSource, Mark, Result, Shard,
    SourceSpec, async_trait,
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use self::progress::{Fault, Progress};
use self::start::Starts;
use self::watch::Watch;
use crate::cluster::{Cluster, shards_of};
use crate::error::classify;
use crate::ffi::{self, Consumer, Entry, GroupEvent};

pub struct KafkaSource {
    cluster: Arc<Cluster>,
    consumer: Arc<Consumer>,
    /// The partitions for which we may commit. Held while a commit is sent and while partitions are
    /// given back, so that no commit follows its partition's release.
    owned: Mutex<BTreeSet<Shard>>,
    state: tokio::sync::Mutex<State>,
}

struct State {
    step: Step,
    starts: Starts,
    progress: Progress,
    watch: Watch,
    /// Without a group, the partitions that have been started.
    known: Option<BTreeSet<Shard>>,
    /// The engine has been told of an assignment, if only an empty one.
    announced: bool,
    /// How many answers about metadata the consumer had when the topics' ids were last checked.
    checked_at: u64,
    /// Why reading cannot go on.
    failure: Option<Error>,
}

enum Step {
    Reading,
    /// These partitions are ours, once their offsets are known.
    Starting(Vec<Shard>),
    /// The engine has been told that these go, and its next fetch lets them.
    Releasing(Vec<Shard>),
}

impl KafkaSource {
    pub async fn open(cluster: Arc<Cluster>, spec: &SourceSpec) -> Result<Self> {
        let topics = cluster.describe().await?;
        let settings = cluster.config.consumer(spec);
        let consumer = Consumer::new(settings, &cluster.config.topics).map_err(|x| classify(&x))?;
        let all = spec.group.is_none().then(|| shards_of(&topics));
        let state = State {
            known: all.as_ref().map(|all| all.iter().copied().collect()),
            step: all.map_or(Step::Reading, Step::Starting),
            starts: Starts::new(spec),
            progress: Progress::new(&consumer, &cluster.config),
            watch: Watch::new(cluster.clone(), topics, consumer.client()),
            announced: false,
            checked_at: 0,
            failure: None,
        };
        Ok(Self {
            cluster,
            consumer: Arc::new(consumer),
            owned: Mutex::default(),
            state: state.into(),
        })
    }

    fn shards(&self, entries: &[Entry]) -> Vec<Shard> {
        entries.iter().filter_map(|entry| self.cluster.config.shard(entry)).collect()
    }

    /// The next change of assignment that the engine must hear of.
    async fn change(&self, state: &mut State) -> Result<Option<LogEvent>> {
        loop {
            match &state.step {
                Step::Reading => {}
                Step::Releasing(shards) => self.release(shards)?,
                Step::Starting(shards) => {
                    let starts = state.starts.find(&self.cluster, shards).await?;
                    let entry = |start: &start::Start| {
                        self.cluster.config.entry(start.assignment.shard, start.fetch_from)
                    };
                    let entries: Vec<_> = starts.iter().map(entry).collect();
                    self.consumer.assign(&entries).map_err(|failure| classify(&failure))?;
                    self.owned.lock().extend(shards);
                    state.step = Step::Reading;
                    let assigned: Vec<_> = starts.iter().map(|start| start.assignment).collect();
                    assigned.iter().for_each(|assignment| state.progress.start(assignment));
                    if !std::mem::replace(&mut state.announced, true) || !assigned.is_empty() {
                        return Ok(Some(LogEvent::Assigned(assigned)));
                    }
                }
            }
            state.step = Step::Reading;
            match self.consumer.event() {
                None => return Ok(None),
                Some(GroupEvent::Assigned(entries)) => {
                    state.step = Step::Starting(self.shards(&entries));
                }
                Some(GroupEvent::Revoked(entries)) => {
                    let shards = self.shards(&entries);
                    state.progress.stop(&shards);
                    state.step = Step::Releasing(shards.clone());
                    if !shards.is_empty() {
                        return Ok(Some(LogEvent::Revoking(shards)));
                    }
                }
                Some(GroupEvent::Lost(entries)) => {
                    let shards = self.shards(&entries);
                    state.progress.stop(&shards);
                    self.release(&shards)?;
                    if !shards.is_empty() {
                        return Ok(Some(LogEvent::Lost(shards)));
                    }
                }
                Some(GroupEvent::Failed(failure)) => state.watch.judge(&failure)?,
            }
        }
    }

    fn release(&self, shards: &[Shard]) -> Result<()> {
        let mut owned = self.owned.lock();
        shards.iter().for_each(|shard| _ = owned.remove(shard));
        let entries: Vec<_> = shards.iter().map(|x| self.cluster.config.entry(*x, 0)).collect();
        self.consumer.unassign(&entries).map_err(|failure| classify(&failure))
    }

    /// The next messages or end of a partition, if librdkafka has any.
    async fn data(&self, state: &mut State) -> Result<Option<LogEvent>> {
        let config = &self.cluster.config;
        loop {
            if state.progress.fill(&self.consumer, config) {
                // librdkafka follows a name to a topic that was made anew, and goes on there from the
                // old offset. It can learn of that topic only from an answer about metadata.
                let answers = self.consumer.client().metadata_answers();
                if answers != state.checked_at {
                    state.watch.check_now().await?;
                    state.checked_at = answers;
                }
                return Ok(state.progress.pop());
            }
            match state.progress.fault() {
                None => return Ok(None),
                Some(Fault::Final(error)) => return Err(error.clone()),
                Some(Fault::Reported(failure)) => state.watch.judge(failure)?,
                Some(&Fault::OutOfRange { shard, offset, ref text }) => {
                    state.watch.check_now().await?;
                    return Err(start::explain(&self.cluster, shard, offset, text).await);
                }
            }
            state.progress.clear_fault();
        }
    }

    async fn next(&self, state: &mut State, budget: Budget) -> Result<LogEvent> {
        let deadline = Instant::now() + budget.wait;
        loop {
            if let Some(event) = self.change(state).await? {
                return Ok(event);
            }
            if let Some(all) = state.watch.news()?
                && let Some(known) = &mut state.known
            {
                let added: Vec<_> = all.into_iter().filter(|shard| known.insert(*shard)).collect();
                state.step = Step::Starting(added);
                continue;
            }
            if budget.messages > 0
                && let Some(event) = self.data(state).await?
            {
                return Ok(event);
            }
            tokio::select! {
                biased;
                () = self.consumer.event_ready() => {}
                () = self.consumer.messages_ready(), if budget.messages > 0 => {}
                () = state.watch.news_ready() => {}
                () = sleep_until(deadline) => return Ok(LogEvent::Idle),
            }
        }
    }
}

#[async_trait]
impl LogSource for KafkaSource {
    async fn fetch(&self, budget: Budget) -> Result<LogEvent> {
        let state = &mut *self.state.lock().await;
        if let Some(failure) = &state.failure {
            return Err(failure.clone());
        }
        self.next(state, budget).await.inspect_err(|error| {
            state.failure = (error.class() == ErrorClass::Permanent).then(|| error.clone());
        })
    }

    async fn commit(&self, marks: &[Mark]) -> Result<()> {
        let answer = {
            let owned = self.owned.lock();
            // A member that was thrown out commits as an outsider, which an empty group would accept.
            if self.consumer.is_lost() {
                return Err(Error::new(
                    ErrorKind::Transient,
                    "the group has taken back the partitions",
                ));
            }
            let entry = |mark: &Mark| Entry {
                epoch: progress::epoch(mark.position),
                ..self.cluster.config.entry(mark.shard, mark.position.offset)
            };
            let ours = marks.iter().filter(|mark| owned.contains(&mark.shard));
            let entries: Vec<_> = ours.map(entry).collect();
            if entries.is_empty() {
                return Ok(());
            }
            self.consumer.commit(&entries)
        };
        async { answer?.await }.await.map_err(|failure| classify(&failure).context("cannot commit"))
    }
}

#[async_trait]
impl Link for KafkaSource {
    async fn close(&self) -> Result<()> {
        self.owned.lock().clear();
        let consumer = self.consumer.clone();
        ffi::blocking(move || consumer.close()).await;
        Ok(())
    }
}

impl Drop for KafkaSource {
    fn drop(&mut self) {
        // Leaving a group blocks.
        let consumer = self.consumer.clone();
        if !consumer.is_closed() {
            std::thread::spawn(move || consumer.close());
        }
    }
}
