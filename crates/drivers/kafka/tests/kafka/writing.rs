//! What is stored, where, and what is refused before it is sent.

use std::collections::BTreeSet;

use ackline_core::*;

use crate::server::{PATIENCE, kcat, shared, unique};
use crate::topic::*;

fn hours_ago(hours: i64) -> Time {
    Time::from_millis(Time::now().millis() - hours * 3_600_000)
}

#[tokio::test]
async fn nulls_empties_repeated_headers_and_times_come_back_as_they_were_written() {
    let topic = Topic::new(1, "").await;
    let mut headed = Record::new("v").header("a", "1").header("", "").header("a", &b"\0\xff"[..]);
    headed.headers.push(Header { name: Bytes::from_static(b"null"), value: None });
    let bare = [
        Record::default(),
        Record::default().key("tombstone"),
        Record::new("").key(""),
        Record::new((0..=255).collect::<Vec<u8>>()).key(&b"\xff\0"[..]),
    ];
    let around =
        [Record::default().header("on", "tombstone"), Record::new("").header("on", "empty")];
    let timed: Vec<_> =
        bare.iter().cloned().chain(around).chain([headed]).map(|x| x.time(hours_ago(1))).collect();
    let before = hours_ago(0);
    topic.write(&bare).await;
    topic.write(&timed).await;

    let mut read = topic.read().await;
    assert_eq!(read.split_off(bare.len()), timed);
    for record in &mut read {
        assert!((before..=Time::now()).contains(&record.time.take().unwrap()));
    }
    assert_eq!(read, bare);
}

#[tokio::test]
async fn each_message_is_where_its_result_says() {
    let topic = Topic::new(5, "").await;
    let (sink, records) = (topic.sink().await, numbered(0..3000));
    let sends = records.chunks(500).map(|chunk| store(&*sink, chunk));
    let places = futures_util::future::join_all(sends).await.concat();

    let mut tap = topic.source(SourceSpec::default()).await;
    tap.read_to(&topic.locate(Locate::Head).await).await.unwrap();
    assert_eq!(tap.seen.len(), records.len());
    let mut last = [None; 5];
    for ((after, _), value) in tap.seen.iter().zip(tap.values()) {
        let number: usize = value.parse().unwrap();
        let Place { shard, offset, .. } = places[number];
        assert_eq!((shard, offset + 1), (after.shard.number, after.position.offset));
        assert!(last[shard as usize].replace(number) < Some(number), "sends keep their order");
    }
}

#[tokio::test]
async fn every_codec_crosses_to_and_from_kcat() {
    let topic = Topic::new(1, "").await;
    let line = |codec: &str| codec.repeat(500);
    let codecs = ["none", "gzip", "snappy", "lz4", "zstd"];
    for codec in codecs {
        let size = || std::fs::metadata(topic.segment()).unwrap().len();
        let before = size();
        topic.with(&format!("compression.type={codec}")).write(&[Record::new(line(codec))]).await;
        assert_eq!(size() - before < 500, codec != "none", "{codec} on the broker's disk");
        kcat(&shared(""), &["-P", "-t", &topic.name, "-z", codec], line(codec).as_bytes());
    }
    let written: Vec<_> = codecs.iter().flat_map(|codec| [line(codec), line(codec)]).collect();
    let theirs = kcat(&shared(""), &["-C", "-e", "-t", &topic.name], b"");
    assert_eq!(theirs.lines().collect::<Vec<_>>(), written);
    let ours: Vec<_> = topic.read().await.into_iter().map(|record| record.value.unwrap()).collect();
    assert_eq!(ours, written);
}

#[tokio::test]
async fn the_largest_message_that_passes_the_check_is_one_that_the_broker_takes() {
    for limit in [3000, 2_500_000] {
        let topic = Topic::new(1, &format!("create.max.message.bytes={limit}")).await;
        let sink = topic.sink().await;
        let sized = |size| Record::new(vec![7; size]).key("key").header("name", "value");
        let fits = (0..limit).rev().find(|size| sink.check(sized(*size).view()).is_ok()).unwrap();
        store(&*sink, &[sized(fits), sized(fits), sized(1)]).await;
        assert_eq!(topic.read().await[1].value.as_ref().unwrap().len(), fits);

        let refusal = sink.check(sized(fits + 1).view());
        assert_error(refusal, ErrorKind::TooLarge, &["max.message.bytes", &limit.to_string()]);
        topic.configure("max.message.bytes", &(limit - 1).to_string()).await;
        let fates = send_within(&*sink, &[sized(fits)], PATIENCE).await;
        assert!(matches!(fates[0], Fate::Failed(_)), "the check gives away no byte: {fates:?}");
    }
}

#[tokio::test]
async fn nothing_is_stored_behind_a_message_that_the_broker_refuses() {
    let topic = Topic::new(1, "batch.size=1000").await;
    let sink = topic.sink().await;
    store(&*sink, &numbered(0..1)).await;
    topic.configure("max.message.bytes", "2000").await;

    let (large, later) = ([Record::new(vec![0; 5000]).key("1")], numbered(1..500));
    let (refused, behind) =
        tokio::join!(send_within(&*sink, &large, PATIENCE), send_within(&*sink, &later, PATIENCE));
    assert!(matches!(&refused[0], Fate::Failed(error) if error.message().contains("too large")));
    for fate in behind {
        assert!(matches!(&fate, Fate::Failed(x) if x.kind() != ErrorKind::TooLarge), "{fate:?}");
    }
    // Now that the failure has been reported, the same sink goes on.
    assert_eq!(store(&*sink, &numbered(1..2)).await[0].offset, 1);
}

#[tokio::test]
async fn a_time_past_the_retention_is_refused_with_its_remedies() {
    let topic = Topic::new(1, "create.retention.ms=7200000").await;
    let (old, recent) = (Record::new("x").time(hours_ago(3)), Record::new("x").time(hours_ago(1)));
    let sink = topic.sink().await;
    let remedies = ["retention.ms is 7200000", "without times", "allow.expired.times=true"];
    assert_error(sink.check(old.view()), ErrorKind::Rejected, &remedies);
    store(&*sink, &[recent]).await;

    let old = [old];
    topic.with("allow.expired.times=true").write(&old).await;
    for keeps in ["retention.ms=-1", "message.timestamp.type=LogAppendTime"] {
        let options = format!("create.retention.ms=7200000&create.{keeps}");
        Topic::new(1, &options).await.write(&old).await;
    }
}

#[tokio::test]
async fn a_message_that_would_fail_its_whole_batch_is_refused_alone() {
    let sink = Topic::new(1, "create.cleanup.policy=compact").await.sink().await;
    let keyed = || Record::new("x").key("k");
    for (record, cause) in [
        (Record::new("x"), "needs a key"),
        (keyed().time(hours_ago(-2)), "message.timestamp.after.max.ms"),
        (keyed().time(Time::from_millis(0)), "not after 1970"),
        (keyed().header("a\0b", ""), "zero byte"),
    ] {
        assert_error(sink.check(record.view()), ErrorKind::Rejected, &[cause]);
    }
    store(&*sink, &[keyed().time(Time::from_millis(1))]).await;
}

#[tokio::test]
async fn a_key_can_follow_the_partitioner_of_other_clients() {
    for partitioner in ["consistent_random", "fnv1a_random"] {
        let option = format!("partitioner={partitioner}");
        let topic = Topic::new(7, &option).await;
        let input: String = (0..50).map(|number| format!("{number}:{number}\n")).collect();
        kcat(&shared(""), &["-P", "-K:", "-t", &topic.name, "-X", &option], input.as_bytes());
        topic.write(&numbered(0..50)).await;
        let places = kcat(&shared(""), &["-C", "-e", "-t", &topic.name, "-f", "%k %p\n"], b"");
        assert_eq!((places.lines().count(), BTreeSet::from_iter(places.lines()).len()), (100, 50));
    }
}

#[tokio::test]
async fn a_fixed_partition_takes_every_key() {
    let topic = Topic::new(3, "partition=2").await;
    assert!(store(&*topic.sink().await, &numbered(0..20)).await.iter().all(|at| at.shard == 2));
}

#[tokio::test]
async fn a_running_sink_uses_partitions_that_are_added() {
    let topic = Topic::new(1, "topic.metadata.refresh.interval.ms=200").await;
    let (sink, records) = (topic.sink().await, numbered(0..20));
    topic.grow_to(2).await;
    let used = async || store(&*sink, &records).await.iter().any(|place| place.shard == 1);
    until("the new partition is used", used).await;
}

#[tokio::test]
async fn a_missing_topic_is_named_and_never_created() {
    let name = unique();
    let driver = open(&format!("kafka://{}/{name}", shared("")));
    let missing =
        |result: Result<()>| assert_error(result, ErrorKind::NotFound, &["does not exist"]);
    missing(driver.sink(&SinkSpec::default()).await.map(drop));
    missing(driver.source(&SourceSpec::default()).await.map(drop));
    missing(driver.source(&group(&unique())).await.map(drop));
    missing(driver.locate(&Locate::Head).await.map(drop));
    missing(driver.info().await.map(drop));
    missing(driver.delete().await);

    // Nor does a sink bring back a topic that is deleted under it.
    let deleted = Topic::new(1, "topic.metadata.propagation.max.ms=100").await;
    let sink = deleted.sink().await;
    deleted.driver.delete().await.unwrap();
    let fates = send_within(&*sink, &numbered(0..1), PATIENCE).await;
    assert!(matches!(&fates[0], Fate::Failed(x) if x.kind() == ErrorKind::NotFound), "{fates:?}");

    // This broker does create topics for a client that lets it.
    let control = unique();
    kcat(&shared(""), &["-P", "-t", &control], b"x");
    let listed = format!("{:?}", driver.list().await.unwrap());
    assert!(listed.contains(&format!("{control}\"")));
    assert!(
        !listed.contains(&format!("{name}\"")) && !listed.contains(&format!("{}\"", deleted.name))
    );
}

#[tokio::test]
async fn a_good_message_is_never_blamed_for_the_refusal_of_its_batch() {
    let mut one_bad = numbered(0..100);
    one_bad[50].key = None;
    for (setting, value, records, blamed) in [
        ("cleanup.policy", "compact", one_bad, Some(50)),
        ("max.message.bytes", "500", numbered(0..100), None),
    ] {
        // The sink keeps the rules that it found at open, like one that may not read them.
        let topic = Topic::new(1, "linger.ms=500").await;
        let sink = topic.sink().await;
        store(&*sink, &numbered(0..1)).await;
        topic.configure(setting, value).await;
        for (row, fate) in send_within(&*sink, &records, PATIENCE).await.iter().enumerate() {
            let Fate::Failed(error) = fate else { panic!("{fate:?}") };
            assert!(!error.is_about_the_message() || Some(row) == blamed, "{row}: {error}");
        }
    }
}
