//! Reading without a group: ends, holes, start points and what can go wrong under a reader.

use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering};

use ackline_core::*;
use rdkafka::producer::{
    BaseProducer, BaseRecord, DefaultProducerContext, Producer, ThreadedProducer,
};

use crate::server::{PATIENCE, shared, unique};
use crate::topic::*;

/// Another client, which writes in transactions.
pub struct Transactor(ThreadedProducer<DefaultProducerContext>, String);

impl Transactor {
    pub fn new(topic: &Topic) -> Self {
        let producer: ThreadedProducer<_> =
            foreign().set("transactional.id", unique()).set("linger.ms", "0").create().unwrap();
        producer.init_transactions(PATIENCE).unwrap();
        Self(producer, topic.name.clone())
    }

    pub fn begin(&self, values: &[&str]) -> &Self {
        self.0.begin_transaction().unwrap();
        for value in values {
            self.0.send(BaseRecord::<(), _>::to(&self.1).partition(0).payload(*value)).unwrap();
        }
        self.0.flush(PATIENCE).unwrap();
        self
    }

    pub fn commit(&self) {
        self.0.commit_transaction(PATIENCE).unwrap();
    }

    pub fn abort(&self) {
        self.0.abort_transaction(PATIENCE).unwrap();
    }
}

fn from(start: Mark) -> SourceSpec {
    SourceSpec { start: vec![start], ..SourceSpec::default() }
}

#[tokio::test]
async fn the_end_is_reached_past_markers_and_aborted_messages_are_never_shown() {
    let topic = Topic::new(2, "").await;
    let other = Transactor::new(&topic);
    other.begin(&["a", "b"]).commit();
    other.begin(&["aborted"]).abort();
    other.begin(&["c"]).commit();
    other.begin(&["aborted"]).abort();
    other.begin(&["open"]);
    until("the markers are in", async || topic.offsets(Locate::Head).await == [9, 0]).await;

    let mut tap = topic.source(SourceSpec::default()).await;
    tap.read_to(&[mark(0, 9), mark(1, 0)]).await.unwrap();
    assert_eq!(tap.values(), ["a", "b", "c"]);
    other.commit();
    tap.read_to(&[mark(0, 11)]).await.unwrap();
    assert_eq!(tap.values(), ["a", "b", "c", "open"]);
}

#[tokio::test]
async fn an_end_that_is_a_marker_is_reached_while_a_writer_keeps_aborting() {
    // With this wait no fetch comes back empty, which is what librdkafka tells an end by.
    let topic = Topic::new(1, "fetch.wait.max.ms=20000").await;
    let (other, stop) = (Transactor::new(&topic), std::sync::Arc::new(AtomicBool::new(false)));
    other.begin(&["a"]).commit();
    let stopped = stop.clone();
    let busy = std::thread::spawn(move || {
        while !stopped.load(Ordering::Relaxed) {
            other.begin(&["aborted"]).abort();
        }
    });
    let mut tap = topic.source(SourceSpec::default()).await;
    let ended = tap.read_to(&[mark(0, 4)]).await;
    stop.store(true, Ordering::Relaxed);
    busy.join().unwrap();
    ended.unwrap();
    assert_eq!(tap.values(), ["a"]);
}

#[tokio::test]
async fn a_compacted_topic_is_read_to_its_end_with_true_offsets() {
    let settings =
        "create.cleanup.policy=compact&create.segment.ms=1&create.min.cleanable.dirty.ratio=0";
    let topic = Topic::new(1, settings).await;
    let sink = topic.sink().await;
    let version = |key: &'static str, value: u64| [Record::new(value.to_string()).key(key)];
    store(&*sink, &version("kept", 0)).await;
    let compacted = async || {
        let head = topic.offsets(Locate::Head).await[0];
        store(&*sink, &version("busy", head)).await;
        topic.read().await.len() as u64 <= head
    };
    until("the cleaner has run", compacted).await;

    let (mut tap, head) = (topic.source(from(mark(0, 1))).await, topic.locate(Locate::Head).await);
    tap.read_to(&head).await.unwrap();
    let offsets = tap.seen.iter().map(|(after, _)| (after.position.offset - 1).to_string());
    assert_eq!(tap.values(), offsets.collect::<Vec<_>>());
    assert_ne!(tap.values()[0], "1");
}

#[tokio::test]
async fn a_time_finds_the_first_message_from_then_on_or_the_head() {
    let topic = Topic::new(2, "").await;
    let base = Time::now().millis() - 10_000;
    let at = |millis| Record::new("x").key("k").time(Time::from_millis(base + millis));
    let shard = topic.write(&[at(0), at(10), at(5), at(20)]).await[0].shard as usize;
    let found = async |nanos: i64| {
        let time = Time::from_nanos(base * 1_000_000 + nanos);
        let offsets = topic.offsets(Locate::Time(Clock::Event, time)).await;
        assert_eq!(offsets[1 - shard], 0);
        offsets[shard]
    };
    assert_eq!(found(-base * 1_000_000 - 1_000_000).await, 0, "a time before 1970 is no code");
    assert_eq!((found(0).await, found(1).await), (0, 1));
    assert_eq!((found(10_000_001).await, found(20_000_001).await), (3, 4));

    let stored = Locate::Time(Clock::Append, Time::from_millis(base));
    assert_error(topic.driver.locate(&stored).await, ErrorKind::Unsupported, &["LogAppendTime"]);
    let stamped = Topic::new(1, "create.message.timestamp.type=LogAppendTime").await;
    stamped.write(&[at(-5)]).await;
    assert_eq!(stamped.offsets(stored).await, [0]);
}

#[tokio::test]
async fn a_start_lost_to_retention_says_how_much_is_gone() {
    let topic = Topic::new(1, "").await;
    topic.write(&numbered(0..10)).await;
    topic.trim_before(mark(0, 7)).await;
    let result = topic.source(from(mark(0, 2))).await.read_to(&[mark(0, 10)]).await;
    assert_error(result, ErrorKind::Expired, &["5 unread messages of partition 0", "seek"]);
    assert_eq!(topic.read().await.len(), 3);
}

#[tokio::test]
async fn messages_removed_ahead_of_a_slow_reader_are_an_error_after_all_that_it_had() {
    let topic = Topic::new(1, "queued.min.messages=1&max.partition.fetch.bytes=1").await;
    let sink = topic.sink().await;
    for number in 0..20 {
        store(&*sink, &numbered(number..number + 1)).await;
    }
    let mut tap = topic.source(SourceSpec::default()).await;
    tap.read_until(|tap| !tap.seen.is_empty()).await.unwrap();
    topic.trim_before(mark(0, 19)).await;
    let result = tap.read_to(&[mark(0, 20)]).await;
    let count = tap.seen.len();
    assert_error(result, ErrorKind::Expired, &[&format!("{} unread messages", 19 - count)]);
    assert_eq!(tap.values(), (0..count).map(|number| number.to_string()).collect::<Vec<_>>());
    assert!(tap.step(1).await.is_err(), "it never goes on past the hole");
}

#[tokio::test]
async fn a_position_whose_message_was_replaced_is_refused() {
    let topic = Topic::new(1, "").await;
    topic.write(&numbered(0..3)).await;
    let mut tap = topic.source(SourceSpec::default()).await;
    tap.read_to(&[mark(0, 3)]).await.unwrap();
    let mut after = tap.seen[1].0;
    assert_ne!(after.position.check, 0);

    let mut tap = topic.source(from(after)).await;
    tap.read_to(&[mark(0, 3)]).await.unwrap();
    assert_eq!(tap.values(), ["2"]);

    after.position.check += 1;
    let result = topic.source(from(after)).await.read_to(&[mark(0, 3)]).await;
    assert_error(result, ErrorKind::Cursor, &["offset 1 of partition 0"]);
    let result = topic.source(from(mark(0, 4))).await.read_to(&[mark(0, 3)]).await;
    assert_error(result, ErrorKind::Cursor, &["past the end"]);
}

#[tokio::test]
async fn a_damaged_batch_stops_the_reader_and_is_never_skipped() {
    let topic = Topic::new(1, "").await;
    let sink = topic.sink().await;
    for value in ["before", "damaged", "after"] {
        store(&*sink, &[Record::new(value)]).await;
    }
    let stored = std::fs::read(topic.segment()).unwrap();
    let place = stored.windows(7).position(|bytes| bytes == b"damaged").unwrap();
    let file = std::fs::File::options().write(true).open(topic.segment()).unwrap();
    file.write_all_at(b"D", place as u64).unwrap();

    let mut tap = topic.source(SourceSpec::default()).await;
    let result = tap.read_to(&[mark(0, 3)]).await;
    assert_error(result, ErrorKind::Corrupt, &["partition 0 at offset 1"]);
    assert_eq!(tap.values(), ["before"]);
    assert!(tap.step(1).await.is_err());
}

#[tokio::test]
async fn a_partition_that_is_added_is_read_from_its_first_message() {
    let topic = Topic::new(1, "topic.metadata.refresh.interval.ms=200").await;
    let mut taps =
        [topic.source(SourceSpec::default()).await, topic.source(group(&unique())).await];
    for tap in &mut taps {
        tap.read_to(&[mark(0, 0)]).await.unwrap();
    }
    topic.grow_to(3).await;
    until("they show", async || topic.locate(Locate::Head).await.len() == 3).await;
    topic.write(&numbered(0..30)).await;
    for tap in &mut taps {
        tap.read_until(|tap| tap.seen.len() == 30).await.unwrap();
        assert_eq!(tap.held.len(), 3);
    }
}

#[tokio::test]
async fn a_reader_takes_several_topics() {
    let mut topics = [Topic::new(1, "").await, Topic::new(2, "").await];
    topics.sort_by(|a, b| a.name.cmp(&b.name));
    for topic in &topics {
        topic.write(&[Record::new(topic.name.clone())]).await;
    }
    let address = format!("kafka://{}/{},{}", shared(""), topics[1].name, topics[0].name);
    let both = Topic { name: String::new(), driver: open(&address) };
    for spec in [SourceSpec::default(), group(&unique())] {
        let mut tap = both.source(spec).await;
        tap.read_to(&both.locate(Locate::Head).await).await.unwrap();
        let topic_of =
            |(after, _): &(Mark, _)| both.driver.topics().remove(after.shard.topic as usize);
        assert_eq!(tap.seen.iter().map(topic_of).collect::<Vec<_>>(), tap.values());
        assert_eq!((tap.seen.len(), tap.held.len()), (2, 3));
    }
    assert_error(both.driver.sink(&SinkSpec::default()).await, ErrorKind::Usage, &["one topic"]);
    let result = open(&format!("{address},absent")).locate(&Locate::Head).await;
    assert_error(result, ErrorKind::NotFound, &["topic absent"]);
}

#[tokio::test]
async fn a_topic_that_is_deleted_or_made_anew_stops_its_readers() {
    let topic = Topic::new(1, "").await;
    topic.write(&numbered(0..3)).await;
    let identity = topic.driver.identity().await.unwrap();
    let mut taps =
        [topic.source(SourceSpec::default()).await, topic.source(group(&unique())).await];
    for tap in &mut taps {
        tap.read_to(&[mark(0, 3)]).await.unwrap();
    }
    topic.driver.delete().await.unwrap();
    for tap in &mut taps {
        assert_error(tap.read_until(|_| false).await, ErrorKind::NotFound, &["does not exist"]);
    }
    topic.driver.create(&CreateSpec::default()).await.unwrap();
    assert_ne!(topic.driver.identity().await.unwrap(), identity);

    // The new topic is soon longer than the old, so the reader's offset is a good one in it too.
    // Its long backoff keeps it from finding the topic missing, or still short.
    topic.write(&numbered(0..3)).await;
    let mut tap = topic.with("fetch.error.backoff.ms=2000").source(SourceSpec::default()).await;
    tap.read_to(&[mark(0, 3)]).await.unwrap();
    topic.driver.delete().await.unwrap();
    topic.driver.create(&CreateSpec::default()).await.unwrap();
    topic.write(&numbered(10..20)).await;
    let error = tap.read_until(|_| false).await.unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Cursor), "{error}");
    assert_eq!(tap.seen.len(), 3, "nothing of the new topic passes for the old");
}

/// No real broker fails on request, so this one is librdkafka's mock.
#[allow(unsafe_code)]
#[tokio::test]
async fn a_fault_in_the_broker_is_waited_out_by_a_reader_and_leaves_a_write_in_doubt() {
    use rdkafka::types::{
        RDKafkaApiKey as Api, RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN as FAULT,
    };
    let mut settings = rdkafka::ClientConfig::new();
    let host: BaseProducer = settings.set("test.mock.num.brokers", "1").create().unwrap();
    let cluster = host.client().mock_cluster().unwrap();
    // SAFETY: the client is live, and has a mock cluster.
    unsafe {
        let raw = rdkafka::bindings::rd_kafka_handle_mock_cluster(host.client().native_ptr());
        rdkafka::bindings::rd_kafka_mock_set_controller_id(raw, 1);
    }
    cluster.create_topic("t", 1, 1).unwrap();
    let driver = open(&format!("kafka://{}/t", cluster.bootstrap_servers()));
    let topic = Topic { name: "t".into(), driver };
    let sink = topic.sink().await;
    store(&*sink, &numbered(0..3)).await;
    cluster.request_errors(Api::Fetch, &[FAULT; 3]);
    assert_eq!(topic.read().await.len(), 3);

    cluster.request_errors(Api::Produce, &[FAULT]);
    let fates = send_within(&*sink, &numbered(3..4), PATIENCE).await;
    assert!(matches!(&fates[0], Fate::Failed(error) if error.is_in_doubt()), "{fates:?}");
}
