//! Creating, describing, trimming and deleting.

use std::time::Duration;

use ackline_core::*;

use crate::server::{shared, unique};
use crate::topic::*;

async fn seek(topic: &Topic, group: &str, marks: &[Mark]) -> Result<()> {
    let target = SeekTarget::Group { group: group.to_owned(), marks: marks.to_vec() };
    patiently(|| topic.driver.seek(&target)).await
}

#[tokio::test]
async fn a_topic_is_made_as_asked_or_not_at_all() {
    let address = format!("kafka://{}/{}", shared(""), unique());
    let retention =
        Retention { max_age: Some(Duration::from_secs(3600)), max_bytes: Some(3 << 30) };
    let spec = CreateSpec { shards: Some(3), retention };
    for (option, cause) in
        [("replication.factor=2", "replication factor"), ("colour=red", "colour")]
    {
        let result = open(&format!("{address}?create.{option}")).create(&spec).await;
        assert_error(result, ErrorKind::Usage, &[cause]);
    }
    let driver = open(&format!("{address}?create.cleanup.policy=compact,delete"));
    driver.create(&spec).await.unwrap();
    assert_error(driver.create(&spec).await, ErrorKind::Conflict, &["exists"]);

    let info = driver.info().await.unwrap();
    assert_eq!(info.shards.len(), 3);
    let shown = ["retention.ms", "retention.bytes", "cleanup.policy", "replication.factor"];
    assert_eq!(shown.map(|x| &*info.details[x]), ["3600000", "1073741824", "compact,delete", "1"]);

    let cluster = open(&format!("kafka://{}", shared("")));
    let listed = async || cluster.list().await.unwrap().iter().any(|x| x.address == address);
    assert!(listed().await);
    driver.delete().await.unwrap();
    assert!(!listed().await);
}

#[tokio::test]
async fn info_gives_the_lag_of_each_partition_and_who_holds_it() {
    let (topic, name) = (Topic::new(2, "").await, unique());
    topic.write(&numbered(0..20)).await;
    let heads = topic.offsets(Locate::Head).await;
    seek(&topic, &name, &[mark(0, 3)]).await.unwrap();
    seek(&Topic::new(1, "").await, &unique(), &[mark(0, 0)]).await.unwrap();
    let mut tap = topic.source(group(&name)).await;
    tap.read_until(|tap| tap.held.len() == 2).await.unwrap();

    let info = patiently(|| topic.driver.info()).await.unwrap();
    let [group] = &info.groups[..] else { panic!("{:?}", info.groups) };
    let shards: Vec<_> = group.shards.iter().map(|shard| (shard.committed, shard.lag)).collect();
    assert_eq!(shards, [(Some(3), heads[0] - 3), (None, heads[1])]);
    assert_eq!((&group.name, group.lag, info.listing.messages), (&name, 17, Some(20)));
    assert!(group.members[0].ends_with("holds partition 0, partition 1"), "{group:?}");

    assert_error(seek(&topic, &name, &[mark(0, 0)]).await, ErrorKind::Conflict, &["has members"]);
    assert_error(topic.driver.delete_group(&name).await, ErrorKind::Conflict, &["has members"]);
    tap.source.close().await.unwrap();
    seek(&topic, &name, &[mark(0, 0)]).await.unwrap();
    assert_eq!(topic.offsets(Locate::Committed(name)).await, [0]);
}

#[tokio::test]
async fn deleting_a_group_leaves_its_place_in_other_topics() {
    let (first, second, name) = (Topic::new(1, "").await, Topic::new(1, "").await, unique());
    for topic in [&first, &second] {
        seek(topic, &name, &[mark(0, 0)]).await.unwrap();
    }
    first.driver.delete_group(&name).await.unwrap();
    assert_error(first.driver.delete_group(&name).await, ErrorKind::NotFound, &["group"]);
    assert!(first.offsets(Locate::Committed(name.clone())).await.is_empty());
    assert_eq!(second.offsets(Locate::Committed(name.clone())).await, [0]);
    second.driver.delete_group(&name).await.unwrap();
    assert_error(second.driver.delete_group(&name).await, ErrorKind::NotFound, &["group"]);
}

#[tokio::test]
async fn a_trim_stops_at_the_slowest_group_unless_forced() {
    let (topic, name) = (Topic::new(1, "").await, unique());
    let old = |record: Record| record.time(Time::from_millis(Time::now().millis() - 7_200_000));
    topic
        .write(&numbered(0..6).into_iter().map(old).chain(numbered(6..8)).collect::<Vec<_>>())
        .await;
    seek(&topic, &name, &[mark(0, 2)]).await.unwrap();
    let retention = Retention { max_age: Some(Duration::from_secs(3600)), max_bytes: None };
    for (force, removed, held_by, oldest) in [(false, 2, Some(name.clone()), 2), (true, 4, None, 6)]
    {
        let spec = TrimSpec { retention, before: Vec::new(), force };
        let report = patiently(|| topic.driver.trim(&spec)).await.unwrap();
        assert_eq!((report.messages, report.held_by), (removed, held_by));
        assert_eq!(topic.offsets(Locate::Oldest).await, [oldest]);
    }
    let result = topic.source(group(&name)).await.read_until(|_| false).await;
    assert_error(result, ErrorKind::Expired, &["4 unread messages"]);
}
