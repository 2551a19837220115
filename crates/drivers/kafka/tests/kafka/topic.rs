//! A topic of a test's own, reached through the driver's traits.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ackline_core::*;
use rdkafka::admin::{AdminClient, AdminOptions, AlterConfig, NewPartitions, ResourceSpecifier};
use rdkafka::client::DefaultClientContext;
use rdkafka::config::ClientConfig;
use tokio::time::Instant;

use crate::server::{PATIENCE, shared, unique};

pub struct Topic {
    pub name: String,
    pub driver: Arc<dyn Driver>,
}

pub fn open(address: &str) -> Arc<dyn Driver> {
    ackline_kafka::open(address.parse().unwrap()).unwrap()
}

/// Tries again while the cluster is not ready, as the engine does.
pub async fn patiently<T, F: Future<Output = Result<T>>>(mut call: impl FnMut() -> F) -> Result<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match call().await {
            Err(error) if error.class() != ErrorClass::Permanent && Instant::now() < deadline => {}
            result => return result,
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

pub async fn until<F: Future<Output = bool>>(what: &str, mut condition: impl FnMut() -> F) {
    let deadline = Instant::now() + PATIENCE;
    while !condition().await {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

pub fn numbered(numbers: std::ops::Range<u32>) -> Vec<Record> {
    numbers.map(|number| Record::new(number.to_string()).key(number.to_string())).collect()
}

pub fn mark(shard: u32, offset: u64) -> Mark {
    Mark { shard: Shard::new(shard), position: Position::at(offset) }
}

pub fn group(name: &str) -> SourceSpec {
    SourceSpec { group: Some(name.to_owned()), ..SourceSpec::default() }
}

#[track_caller]
pub fn assert_error<T>(result: Result<T>, kind: ErrorKind, phrases: &[&str]) -> Error {
    let Err(error) = result else { panic!("expected {kind:?} with {phrases:?}") };
    assert_eq!(error.kind(), kind, "{error}");
    assert!(phrases.iter().all(|phrase| error.to_string().contains(phrase)), "{error}");
    error
}

/// The fate of each message.
pub async fn send_within(sink: &dyn Sink, records: &[Record], timeout: Duration) -> Vec<Fate> {
    let context = SendContext { writer: 0, sequences: &[], deadline: Instant::now() + timeout };
    let outcomes = sink.send(&records.iter().collect(), &context).await.unwrap();
    let each = |(count, fate): &(usize, Fate)| (0..*count as u64).map(|x| fate.after(x)).collect();
    outcomes.runs().iter().flat_map::<Vec<_>, _>(each).collect()
}

pub async fn store(sink: &dyn Sink, records: &[Record]) -> Vec<Place> {
    records.iter().for_each(|record| _ = sink.check(record.view()).unwrap());
    let place = |fate| match fate {
        Fate::Stored(Some(place)) => place,
        other => panic!("{other:?}"),
    };
    send_within(sink, records, PATIENCE).await.into_iter().map(place).collect()
}

/// Another client's settings for the shared broker.
pub fn foreign() -> ClientConfig {
    ClientConfig::new().set("bootstrap.servers", shared("")).clone()
}

fn admin() -> AdminClient<DefaultClientContext> {
    foreign().create().unwrap()
}

impl Topic {
    pub async fn new(shards: u32, options: &str) -> Self {
        Self::on(&shared(""), shards, options).await
    }

    pub async fn on(hosts: &str, shards: u32, options: &str) -> Self {
        let name = unique();
        let driver = open(&format!("kafka://{hosts}/{name}?{options}"));
        let spec = CreateSpec { shards: Some(shards), ..CreateSpec::default() };
        patiently(|| driver.create(&spec)).await.unwrap();
        Self { name, driver }
    }

    /// The same topic with other options.
    pub fn with(&self, options: &str) -> Self {
        Self { name: self.name.clone(), driver: open(&format!("{}?{options}", self.driver.name())) }
    }

    pub async fn sink(&self) -> Box<dyn Sink> {
        let spec = SinkSpec::default();
        patiently(|| self.driver.sink(&spec)).await.unwrap()
    }

    pub async fn write(&self, records: &[Record]) -> Vec<Place> {
        store(&*self.sink().await, records).await
    }

    pub async fn locate(&self, at: Locate) -> Vec<Mark> {
        patiently(|| self.driver.locate(&at)).await.unwrap()
    }

    pub async fn offsets(&self, at: Locate) -> Vec<u64> {
        self.locate(at).await.iter().map(|mark| mark.position.offset).collect()
    }

    pub async fn source(&self, spec: SourceSpec) -> Tap {
        match patiently(|| self.driver.source(&spec)).await.unwrap() {
            Source::Log(source) => Tap { source, held: BTreeMap::new(), seen: Vec::new() },
            Source::Queue(_) => panic!("a topic is a log"),
        }
    }

    /// All that the topic holds, partition by partition.
    pub async fn read(&self) -> Vec<Record> {
        let mut tap = self.source(SourceSpec::default()).await;
        tap.read_to(&self.locate(Locate::Head).await).await.unwrap();
        tap.seen.sort_by_key(|(mark, _)| mark.shard);
        tap.seen.into_iter().map(|(_, record)| record).collect()
    }

    pub async fn grow_to(&self, partitions: usize) {
        let request = NewPartitions::new(&self.name, partitions);
        let done = admin().create_partitions([&request], &AdminOptions::new()).await;
        done.unwrap().remove(0).unwrap();
    }

    /// Replaces all of the topic's own settings with this one.
    pub async fn configure(&self, name: &str, value: &str) {
        let request = AlterConfig::new(ResourceSpecifier::Topic(&self.name)).set(name, value);
        admin().alter_configs([&request], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
        let shows = async || patiently(|| self.driver.info()).await.unwrap().details[name] == value;
        until("the setting shows", shows).await;
    }

    /// The shared broker's file for the start of partition 0.
    pub fn segment(&self) -> String {
        format!("{}/data1/{}-0/{:020}.log", shared("_CERTS"), self.name, 0)
    }

    pub async fn trim_before(&self, before: Mark) {
        let spec = TrimSpec { before: vec![before], force: true, ..TrimSpec::default() };
        patiently(|| self.driver.trim(&spec)).await.unwrap();
    }
}

/// A source, and what it has told.
pub struct Tap {
    pub source: Box<dyn LogSource>,
    /// How far each assigned shard has come.
    pub held: BTreeMap<Shard, Position>,
    /// Each message with the place after it.
    pub seen: Vec<(Mark, Record)>,
}

impl Tap {
    /// One fetch, which must keep to the order that the engine relies on.
    pub async fn step(&mut self, messages: usize) -> Result<LogEvent> {
        let budget = Budget { messages, bytes: 1 << 20, wait: Duration::from_millis(50) };
        let event = patiently(|| self.source.fetch(budget)).await?;
        let mut advance = |Mark { shard, position }| {
            let before = self.held.insert(shard, position).expect("the shard is assigned");
            assert!(before.offset < position.offset, "{position:?} follows {before:?}");
        };
        match &event {
            LogEvent::Messages(Fetched { shard, batch, positions }) => {
                assert!(messages > 0, "a full reader got messages");
                for (row, record) in batch.iter().enumerate() {
                    let after = Mark { shard: *shard, position: positions.after(row) };
                    advance(after);
                    self.seen.push((after, record.into()));
                }
            }
            LogEvent::Reached(mark) => advance(*mark),
            LogEvent::Assigned(assigned) => {
                assigned.iter().for_each(|x| assert!(self.held.insert(x.shard, x.start).is_none()));
            }
            LogEvent::Revoking(shards) | LogEvent::Lost(shards) => {
                shards.iter().for_each(|shard| assert!(self.held.remove(shard).is_some()));
            }
            LogEvent::Idle => {}
        }
        Ok(event)
    }

    pub async fn read_until(&mut self, done: impl Fn(&Self) -> bool) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        while !done(self) {
            assert!(Instant::now() < deadline, "stuck at {:?}", self.held);
            self.step(usize::MAX).await?;
        }
        Ok(())
    }

    pub async fn read_to(&mut self, end: &[Mark]) -> Result<()> {
        let reached = |tap: &Self, end: &Mark| {
            tap.held.get(&end.shard).is_some_and(|at| at.offset >= end.position.offset)
        };
        self.read_until(|tap| end.iter().all(|end| reached(tap, end))).await
    }

    pub fn values(&self) -> Vec<String> {
        let text = |record: &Record| String::from_utf8(record.value.clone().unwrap().into());
        self.seen.iter().map(|(_, record)| text(record).unwrap()).collect()
    }

    pub async fn commit(&self, marks: &[Mark]) {
        patiently(|| self.source.commit(marks)).await.unwrap();
    }
}
