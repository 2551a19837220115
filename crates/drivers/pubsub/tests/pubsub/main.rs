//! The driver against a Pub/Sub server: run `eval "$(scripts/servers up pubsub)"` first.

mod admin;
mod calls;
mod conformance;
mod delivery;
mod outages;
mod peers;
mod place;

use std::{collections::HashSet, sync::Arc, time::Duration};

use ackline::{
    Batch, CreateSpec, Message, Reader, Record, Result, Stream,
    driver::{
        Budget, Delivery, Driver, Fate, Outcomes, QueueEvent, QueueSource, SendContext, Sink,
        SinkSpec, Source, SourceSpec,
    },
};
use tokio::time::{Instant, timeout};

/// How long a test waits for what must happen.
const PATIENCE: Duration = Duration::from_secs(60);

const BUDGET: Budget = Budget { messages: 1000, bytes: 64 << 20, wait: Duration::from_millis(200) };

fn driver(address: &str) -> Arc<dyn Driver> {
    ackline_pubsub::open(address.parse().unwrap()).unwrap()
}

async fn create(address: &str) {
    driver(address).create(&CreateSpec::default()).await.unwrap();
}

async fn sink(address: &str) -> Result<Box<dyn Sink>> {
    driver(address).sink(&SinkSpec::default()).await
}

async fn source(address: &str) -> Result<Box<dyn QueueSource>> {
    match driver(address).source(&SourceSpec::default()).await? {
        Source::Queue(source) => Ok(source),
        Source::Log(_) => panic!("Pub/Sub is a queue"),
    }
}

/// One send, with no retry. Gives each message's failure.
async fn send(sink: &dyn Sink, records: &[Record]) -> Vec<Option<ackline::Error>> {
    let batch: Batch = records.iter().collect();
    let context = SendContext { writer: 0, sequences: &[], deadline: Instant::now() + PATIENCE };
    let outcomes = (sink.send(&batch, &context).await)
        .unwrap_or_else(|error| Outcomes::all(batch.len(), Fate::Failed(error)));
    let fates = outcomes.runs().iter().flat_map(|(count, fate)| vec![fate.clone(); *count]);
    fates.map(|fate| if let Fate::Failed(error) = fate { Some(error) } else { None }).collect()
}

async fn publish(address: &str, values: &[&str]) {
    let records: Vec<Record> = values.iter().map(|value| (*value).into()).collect();
    assert!(send(&*sink(address).await.unwrap(), &records).await.iter().all(Option::is_none));
}

/// Pulls until at least `count` messages have come, and sorts them by value.
async fn pull(source: &dyn QueueSource, count: usize) -> Vec<(String, Delivery)> {
    let mut pulled = Vec::new();
    let gather = async {
        while pulled.len() < count {
            if let QueueEvent::Messages(leased) = source.receive(BUDGET).await.unwrap() {
                let values = leased.batch.iter().map(|m| String::from_utf8_lossy(m.value.unwrap()));
                pulled.extend(values.map(String::from).zip(leased.deliveries));
            }
        }
    };
    timeout(PATIENCE, gather).await.expect("the messages come");
    pulled.sort_by(|a, b| a.0.cmp(&b.0));
    pulled
}

fn values(pulled: &[(String, Delivery)]) -> Vec<&str> {
    pulled.iter().map(|(value, _)| value.as_str()).collect()
}

fn receipts(pulled: &[(String, Delivery)]) -> Vec<ackline::Bytes> {
    pulled.iter().map(|(_, delivery)| delivery.receipt.clone()).collect()
}

async fn made(address: &str) -> Stream {
    create(address).await;
    Stream::new(address).unwrap()
}

fn text(message: &Message) -> String {
    String::from_utf8(message.value().unwrap().to_vec()).unwrap()
}

async fn next(reader: &Reader) -> Message {
    timeout(PATIENCE, reader.next()).await.expect("a message comes").unwrap().unwrap()
}

/// Acks messages until `count` different values have come. Gives the first copies, in order.
async fn first_copies(reader: &Reader, count: usize) -> Vec<String> {
    let (mut seen, mut firsts) = (HashSet::new(), Vec::new());
    while firsts.len() < count {
        let message = next(reader).await;
        firsts.extend(seen.insert(text(&message)).then(|| text(&message)));
        message.ack();
    }
    firsts
}

/// Waits for a condition that another task makes true.
async fn until(mut condition: impl FnMut() -> bool) {
    let wait = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(PATIENCE, wait).await.expect("the condition comes true");
}
