//! Membership, commits and rebalances.

use std::collections::BTreeSet;
use std::time::Duration;

use ackline_core::*;
use tokio::time::Instant;

use crate::server::{PATIENCE, unique};
use crate::topic::*;

#[tokio::test]
async fn a_group_resumes_at_its_commit_and_nothing_else_commits() {
    let (topic, name) = (Topic::new(1, "auto.commit.interval.ms=10").await, unique());
    topic.write(&numbered(0..10)).await;
    let spec = |rewind| SourceSpec { start: vec![mark(0, 2)], rewind, ..group(&name) };
    let first = async |spec| {
        let mut tap = topic.source(spec).await;
        let assignment = loop {
            if let LogEvent::Assigned(assigned) = tap.step(0).await.unwrap() {
                break assigned[0];
            }
        };
        tap.read_to(&[mark(0, 10)]).await.unwrap();
        assert_eq!(tap.values()[0], assignment.start.offset.to_string());
        (tap, assignment.start.offset, assignment.committed.map(|at| at.offset))
    };

    let (tap, start, committed) = first(spec(false)).await;
    assert_eq!((start, committed), (2, None));
    tap.commit(&[tap.seen[2].0]).await;
    tap.source.close().await.unwrap();
    for (rewind, expected) in [(false, 5), (true, 2)] {
        let (tap, start, committed) = first(spec(rewind)).await;
        assert_eq!((start, committed), (expected, Some(5)));
        tap.source.close().await.unwrap();
    }
    assert_eq!(topic.offsets(Locate::Committed(name)).await, [5]);
}

/// A second member joins one that is partway through, with much fetched and not yet handed out.
async fn hand_over(options: &str) -> usize {
    let (topic, name) = (Topic::new(4, options).await, unique());
    topic.write(&numbered(0..8000)).await;
    let heads = topic.locate(Locate::Head).await;
    let mut old = topic.source(group(&name)).await;
    old.read_until(|tap| !tap.seen.is_empty()).await.unwrap();
    let mut new = topic.source(group(&name)).await;

    let (deadline, mut revoked) = (Instant::now() + PATIENCE, Vec::new());
    while (old.held.len(), new.held.len()) != (2, 2) {
        assert!(Instant::now() < deadline, "{:?} and {:?}", old.held, new.held);
        let held = old.held.clone();
        if let LogEvent::Revoking(shards) = old.step(0).await.unwrap() {
            revoked = shards.iter().map(|&shard| Mark { shard, position: held[&shard] }).collect();
            old.commit(&revoked).await;
        }
        new.step(0).await.unwrap();
    }
    // An ack from the earlier assignment moves nothing.
    let stale: Vec<_> = heads.iter().filter(|x| new.held.contains_key(&x.shard)).copied().collect();
    let committed = topic.locate(Locate::Committed(name.clone())).await;
    old.commit(&stale).await;
    assert_eq!(topic.locate(Locate::Committed(name)).await, committed);

    for tap in [&mut old, &mut new] {
        let ends: Vec<_> =
            heads.iter().filter(|x| tap.held.contains_key(&x.shard)).copied().collect();
        tap.read_to(&ends).await.unwrap();
    }
    let values = [old.values(), new.values()].concat();
    assert_eq!((values.len(), BTreeSet::from_iter(values).len()), (8000, 8000));

    old.source.close().await.unwrap();
    new.read_until(|tap| tap.held.len() == 4).await.unwrap();
    revoked.len()
}

#[tokio::test]
async fn a_rebalance_moves_only_some_partitions_and_hands_each_message_to_one_member() {
    assert_eq!(hand_over("").await, 2);
}

#[tokio::test]
async fn an_eager_rebalance_hands_each_message_to_one_member() {
    assert_eq!(hand_over("partition.assignment.strategy=range").await, 4);
}

#[tokio::test]
async fn a_rebalance_of_the_newer_protocol_hands_each_message_to_one_member() {
    assert_eq!(hand_over("group.protocol=consumer").await, 2);
}

const IMPATIENT: &str = "session.timeout.ms=3000&max.poll.interval.ms=3000";

#[tokio::test]
async fn a_full_reader_keeps_its_partitions_past_the_poll_interval() {
    let topic = Topic::new(1, IMPATIENT).await;
    topic.write(&numbered(0..10)).await;
    let mut tap = topic.source(group(&unique())).await;
    while !matches!(tap.step(0).await.unwrap(), LogEvent::Assigned(_)) {}
    let end = Instant::now() + Duration::from_secs(6);
    while Instant::now() < end {
        assert!(matches!(tap.step(0).await.unwrap(), LogEvent::Idle));
    }
    tap.read_to(&[mark(0, 10)]).await.unwrap();
    assert_eq!(tap.seen.len(), 10);
}

#[tokio::test]
async fn a_member_that_was_thrown_out_commits_nothing_and_hears_of_it() {
    let (topic, name) = (Topic::new(1, IMPATIENT).await, unique());
    topic.write(&numbered(0..10)).await;
    let mut stuck = topic.source(group(&name)).await;
    stuck.read_to(&[mark(0, 10)]).await.unwrap();
    let mut other = topic.source(group(&name)).await;
    other.read_to(&[mark(0, 10)]).await.unwrap();
    other.commit(&[mark(0, 8)]).await;
    other.source.close().await.unwrap();

    assert!(stuck.source.commit(&[mark(0, 3)]).await.is_err());
    let mut last = LogEvent::Idle;
    while !stuck.held.is_empty() {
        last = stuck.step(1).await.unwrap();
    }
    assert!(matches!(last, LogEvent::Lost(_)), "{last:?}");
    stuck.seen.clear();
    stuck.read_to(&[mark(0, 10)]).await.unwrap();
    assert_eq!(stuck.values(), ["8", "9"]);
}

#[tokio::test]
async fn a_group_that_cannot_be_joined_says_why() {
    let (topic, name) = (Topic::new(1, "").await, unique());
    let mut eager = topic.with("partition.assignment.strategy=range").source(group(&name)).await;
    eager.read_to(&[mark(0, 0)]).await.unwrap();
    let result = topic.source(group(&name)).await.read_until(|_| false).await;
    assert_error(result, ErrorKind::Conflict, &["partition.assignment.strategy"]);

    let hasty = topic.with("session.timeout.ms=600");
    let result = hasty.source(group(&unique())).await.read_until(|_| false).await;
    assert_error(result, ErrorKind::Usage, &["session.timeout.ms"]);
}
