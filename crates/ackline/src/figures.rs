//! The figures of all readers and writers of this process, summed by stream and group.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
    time::Duration,
};

use ackline_core::async_trait;
use arc_swap::ArcSwapOption;
use futures_util::future::join_all;
use parking_lot::Mutex;
use serde::{Serialize, Serializer};

/// How many streams and groups keep their counts once nothing is open on them.
const REMEMBERED: usize = 1000;
/// How long a back end may take to tell the lag.
const LAG_TIMEOUT: Duration = Duration::from_secs(2);

/// What this process has read and written. The counts never fall, and include what has closed.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Figures {
    /// One for each stream and group.
    pub readers: Vec<ReaderFigures>,
    /// One for each stream.
    pub writers: Vec<WriterFigures>,
}

/// The readers of one stream in one group.
#[derive(Clone, Debug, Default, Serialize)]
pub struct ReaderFigures {
    /// The address, without options or secrets.
    pub stream: String,
    /// The group that they have joined.
    pub group: Option<String>,
    /// How many are open.
    pub open: u64,
    /// Messages that came from the back end and were handed over.
    pub delivered: u64,
    /// Deliveries after a message's first: after a nack or a failed attempt, or as a queue counts.
    pub redelivered: u64,
    /// Messages that a filter skipped.
    pub skipped: u64,
    /// Messages acked, with dead letters and stale acks.
    pub acked: u64,
    /// Acks that came too late to be stored.
    pub stale_acks: u64,
    /// Nacks outside a runner.
    pub nacked: u64,
    /// Messages set aside in a dead-letter stream.
    pub dead_letters: u64,
    /// Calls on the back end that failed and were made again.
    pub retries: u64,
    /// The highest [lag](crate::Reader::lag) of the open ones, if the back end told it in time.
    pub lag: Option<u64>,
    /// The message that has been in hand the longest.
    pub oldest_unacked: Option<Unacked>,
}

/// The writers of one stream.
#[derive(Clone, Debug, Default, Serialize)]
pub struct WriterFigures {
    /// The address, without options or secrets.
    pub stream: String,
    /// How many are open.
    pub open: u64,
    /// Messages taken on. Those in none of the next four counts are on their way.
    pub accepted: u64,
    /// Stored.
    pub stored: u64,
    /// Found to be stored already.
    pub duplicates: u64,
    /// Not stored.
    pub failed: u64,
    /// Maybe stored.
    pub unknown: u64,
    /// Sends that failed and were made again. Kafka's client retries by itself, uncounted.
    pub retries: u64,
}

/// A message that was handed over and is not acked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Unacked {
    /// Where it is, in words, as errors name it.
    pub place: String,
    /// Its shard's number, on a log.
    pub shard: Option<u32>,
    /// Its offset, on a log.
    pub offset: Option<u64>,
    /// The time since it was first handed over, to within half a second.
    #[serde(serialize_with = "seconds")]
    pub age: Duration,
}

fn seconds<S: Serializer>(age: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(age.as_secs_f64())
}

/// The figures as they stand. It asks the back end of each open reader for its lag.
pub async fn figures() -> Figures {
    let census = Census::of_this_process();
    let (readers, writers) = tokio::join!(census.readers.read(), census.writers.read());
    let readers = readers.map(|((stream, group), sum)| ReaderFigures { stream, group, ..sum });
    let writers = writers.map(|((stream, _), sum)| WriterFigures { stream, ..sum });
    Figures { readers: readers.collect(), writers: writers.collect() }
}

pub(crate) trait Sum: Clone + Default + Send + 'static {
    fn add(&mut self, other: Self);
}

impl Sum for ReaderFigures {
    fn add(&mut self, other: Self) {
        self.open += other.open;
        self.delivered += other.delivered;
        self.redelivered += other.redelivered;
        self.skipped += other.skipped;
        self.acked += other.acked;
        self.stale_acks += other.stale_acks;
        self.nacked += other.nacked;
        self.dead_letters += other.dead_letters;
        self.retries += other.retries;
        self.lag = self.lag.max(other.lag);
        let oldest = self.oldest_unacked.take().into_iter().chain(other.oldest_unacked);
        self.oldest_unacked = oldest.max_by_key(|unacked| unacked.age);
    }
}

impl Sum for WriterFigures {
    fn add(&mut self, other: Self) {
        self.open += other.open;
        self.accepted += other.accepted;
        self.stored += other.stored;
        self.duplicates += other.duplicates;
        self.failed += other.failed;
        self.unknown += other.unknown;
        self.retries += other.retries;
    }
}

/// A reader or a writer.
#[async_trait]
pub(crate) trait Counted<F: Sum>: Send + Sync {
    /// What outlasts it.
    fn counts(&self) -> F;

    /// What holds only while it is open.
    async fn gauges(&self) -> F;
}

/// A stream and a group.
type Label = (String, Option<String>);

#[derive(Default)]
struct Entry<F: Sum> {
    closed: F,
    open: Vec<Weak<dyn Counted<F>>>,
}

#[derive(Default)]
pub(crate) struct Register<F: Sum>(Mutex<BTreeMap<Label, Entry<F>>>);

impl<F: Sum> Register<F> {
    /// Counts `member` as open until the result is dropped.
    pub fn enter(self: &Arc<Self>, label: Label, member: Arc<dyn Counted<F>>) -> Entered<F> {
        self.0.lock().entry(label.clone()).or_default().open.push(Arc::downgrade(&member));
        Entered { register: self.clone(), label, member }
    }

    async fn read(&self) -> impl Iterator<Item = (Label, F)> + use<F> {
        // The counts are taken under the lock, so that one which closes meanwhile is in them once.
        let entries: Vec<_> = (self.0.lock().iter())
            .map(|(label, Entry { closed, open })| {
                let open: Vec<_> = open.iter().filter_map(Weak::upgrade).collect();
                let mut sum = closed.clone();
                open.iter().for_each(|member| sum.add(member.counts()));
                (label.clone(), sum, open)
            })
            .collect();
        let sums = entries.into_iter().map(|(label, mut sum, open)| async move {
            let gauges = join_all(open.iter().map(|member| member.gauges())).await;
            gauges.into_iter().for_each(|gauges| sum.add(gauges));
            (label, sum)
        });
        join_all(sums).await.into_iter()
    }
}

pub(crate) struct Entered<F: Sum> {
    register: Arc<Register<F>>,
    label: Label,
    member: Arc<dyn Counted<F>>,
}

impl<F: Sum> Drop for Entered<F> {
    fn drop(&mut self) {
        let mut entries = self.register.0.lock();
        let Some(entry) = entries.get_mut(&self.label) else { return };
        entry.open.retain(|other| !std::ptr::addr_eq(other.as_ptr(), Arc::as_ptr(&self.member)));
        entry.closed.add(self.member.counts());
        if entry.open.is_empty() && entries.len() > REMEMBERED {
            entries.remove(&self.label);
        }
    }
}

#[derive(Default)]
pub(crate) struct Census {
    process: u32,
    pub readers: Arc<Register<ReaderFigures>>,
    pub writers: Arc<Register<WriterFigures>>,
}

impl Census {
    /// A forked child starts its own, since any lock in its parent's may be held for ever.
    pub fn of_this_process() -> Arc<Self> {
        static CENSUS: ArcSwapOption<Census> = ArcSwapOption::const_empty();
        let process = std::process::id();
        loop {
            match CENSUS.load_full() {
                Some(census) if census.process == process => return census,
                other => {
                    let own = Arc::new(Self { process, ..Self::default() });
                    CENSUS.compare_and_swap(&other, Some(own));
                    std::mem::forget(other);
                }
            }
        }
    }
}

/// A lag, if it comes in time.
pub(crate) async fn timely(lag: impl Future<Output = crate::Result<Option<u64>>>) -> Option<u64> {
    tokio::time::timeout(LAG_TIMEOUT, lag).await.ok()?.ok()?
}
