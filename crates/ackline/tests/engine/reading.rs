use ackline::{ErrorKind, Filter, Mark, Position, ReaderOptions, Shard, Start, Time, async_trait};
use ackline_testkit::{
    conformance::{Ends, Subject},
    numbered::{NOTHING, drain, number, record, sorted, take, write, write_all},
    scripted::{Call, Scripted, Step},
};
use tokio::time::timeout;

use crate::{filled, group, open, seconds, sleep};

fn from(start: Start) -> ReaderOptions {
    ReaderOptions { start, ..Default::default() }
}

/// The trials that need several shards, which the embedded log does not have.
#[tokio::test(start_paused = true)]
async fn positions_cover_every_shard() {
    struct Sharded;

    #[async_trait]
    impl Subject for Sharded {
        async fn create(&self) -> Ends {
            Scripted::log(5).stream().into()
        }

        fn missing(&self) -> ackline::Stream {
            Scripted::log(5).stream()
        }
    }
    use ackline_testkit::conformance::positions;
    positions::reading_ends_at_the_head_as_it_stood(&Sharded).await;
    positions::cursors_resume_after_their_message(&Sharded).await;
    positions::start_points_choose_the_first_message(&Sharded).await;
    positions::a_start_point_applies_only_to_a_new_group(&Sharded).await;
}

#[tokio::test(start_paused = true)]
async fn offsets_with_no_message_neither_hang_the_end_nor_hold_the_commit() {
    let log = filled(Scripted::log(1), 3).await;
    log.skip_offsets(0, 50);
    write(&log.stream(), 3..5).await;
    log.skip_offsets(0, 1);
    let reader = open(&log, group()).await;
    log.skip_offsets(0, 1);
    write(&log.stream(), 5..6).await;
    assert_eq!(drain(reader).await, [0, 1, 2, 3, 4]);
    assert_eq!(log.committed("g", 0), Some(56));
    assert_eq!(drain(open(&log, from(Start::Last(5))).await).await, [1, 2, 3, 4, 5]);
}

#[tokio::test(start_paused = true)]
async fn the_last_messages_are_the_newest_over_all_shards() {
    let log = Scripted::log(3);
    let keyed =
        |n: u64| record(n).key(if n < 17 { "a" } else { "b" }).time(Time::from_millis(n as i64));
    write_all(&log.stream(), (0..20).map(keyed)).await;
    assert_eq!(sorted(drain(open(&log, from(Start::Last(5))).await).await), [15, 16, 17, 18, 19]);
}

#[tokio::test(start_paused = true)]
async fn what_retention_took_is_an_error_that_says_how_much() {
    let log = filled(Scripted::log(1), 10).await;
    let cursor = take(&open(&log, group()).await, 2).await[1].cursor().unwrap();
    sleep(1).await;
    log.expire(0, 7);
    let error = log.stream().reader(from(Start::After(cursor))).await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::Expired && error.message().starts_with("5 unread"),
        "{error}"
    );
    assert_eq!(open(&log, group()).await.next().await.unwrap_err().kind(), ErrorKind::Expired);
}

#[tokio::test(start_paused = true)]
async fn offsets_outside_the_stream_are_refused() {
    let log = filled(Scripted::log(1), 10).await;
    let at = |shard, offset| {
        from(Start::Offsets(vec![Mark {
            shard: Shard::new(shard),
            position: Position::at(offset),
        }]))
    };
    assert_eq!(drain(open(&log, at(0, 8)).await).await, [8, 9]);
    for options in [at(0, 11), at(1, 0)] {
        assert_eq!(log.stream().reader(options).await.unwrap_err().kind(), ErrorKind::Usage);
    }
}

#[tokio::test(start_paused = true)]
async fn messages_fetched_before_a_failure_come_first_and_their_acks_are_kept() {
    let log = filled(Scripted::log(1), 20).await;
    log.script(Call::Fetch, [Step::Pass, Step::Pass, Step::Fail(ErrorKind::Corrupt)]);
    let reader = open(&log, group()).await;
    sleep(1).await;
    take(&reader, 7).await.iter().for_each(|message| message.ack());
    assert_eq!(reader.next().await.unwrap_err().kind(), ErrorKind::Corrupt);
    reader.close().await.unwrap();
    assert_eq!(log.committed("g", 0), Some(7));
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_read_takes_nothing() {
    let log = filled(Scripted::log(1), 30).await;
    log.always(Call::Fetch, Step::Wait(seconds(3)));
    let reader = open(&log, ReaderOptions::default()).await;
    let (mut read, mut cancelled) = (Vec::new(), 0);
    loop {
        match timeout(seconds(1), reader.next()).await.map(Result::unwrap) {
            Ok(Some(message)) => read.push(number(&message)),
            Ok(None) => break,
            Err(_) => cancelled += 1,
        }
    }
    assert!(cancelled > 5 && read == Vec::from_iter(0..30));
}

#[tokio::test(start_paused = true)]
async fn a_slow_caller_bounds_the_prefetch_and_the_source_is_still_polled() {
    let log = filled(Scripted::log(1), 1000).await;
    let reader = open(&log, ReaderOptions { prefetch: 1000, ..group() }).await;
    sleep(10).await;
    let sizes = log.sizes(Call::Fetch);
    assert!(sizes.iter().filter(|size| **size > 0).count() < 8 && sizes.len() > 50, "{sizes:?}");
    assert_eq!(drain(reader).await, Vec::from_iter(0..1000));
}

#[tokio::test(start_paused = true)]
async fn a_limit_and_a_filter_commit_nothing_past_the_first_match_left_unread() {
    let log = filled(Scripted::log(1), 40).await;
    let filter =
        Filter::default().and(|record| record.value.is_some_and(|value| value.ends_with(b"5")));
    let reader = open(&log, ReaderOptions { filter, limit: Some(2), ..group() }).await;
    assert_eq!(drain(reader).await, [5, 15]);
    assert!((16..=25).contains(&log.committed("g", 0).unwrap()));
}

#[tokio::test(start_paused = true)]
async fn a_nack_pins_the_commit_and_the_end_waits_for_the_redelivery() {
    let log = filled(Scripted::log(1), 5).await;
    let reader = open(&log, group()).await;
    let batch = reader.next_batch().await.unwrap().unwrap();
    for _ in 0..2 {
        batch.slice(1..3).nack_after(seconds(60));
    }
    batch.ack();
    sleep(1).await;
    assert_eq!(log.committed("g", 0), Some(1));
    assert_eq!(drain(reader.clone()).await, [1, 2]);
    assert_eq!((log.committed("g", 0), reader.stats().redelivered), (Some(5), 2));
}

#[tokio::test(start_paused = true)]
async fn a_follower_waits_for_an_embedded_stream_and_misses_nothing_of_it() {
    let folder = tempfile::tempdir().unwrap();
    let stream =
        ackline::Stream::new(&format!("file://{}/later", folder.path().display())).unwrap();
    let follow = |start| ReaderOptions { follow: true, limit: Some(3), ..from(start) };
    let cursor = stream.latest().await.unwrap();
    let readers =
        [follow(Start::Latest), follow(Start::After(cursor))].map(|how| stream.reader(how));
    let readers = futures_util::future::join_all(readers).await;
    tokio::time::resume();
    write(&stream, 0..3).await;
    for reader in readers {
        assert_eq!(drain(reader.unwrap()).await, [0, 1, 2]);
    }
    assert_eq!(drain(stream.reader(from(Start::Latest)).await.unwrap()).await, NOTHING);
}

#[tokio::test(start_paused = true)]
async fn a_late_ack_of_a_batch_leaves_out_a_message_that_was_nacked_and_has_come_again() {
    let log = filled(Scripted::log(1), 5).await;
    let reader = open(&log, group()).await;
    let batch = reader.next_batch().await.unwrap().unwrap();
    batch.get(3).unwrap().nack();
    let again = reader.next_batch().await.unwrap().unwrap();
    batch.into_ack().ack();
    reader.flush().await.unwrap();
    assert_eq!(log.committed("g", 0), Some(3));
    again.ack();
    reader.close().await.unwrap();
    assert_eq!(log.committed("g", 0), Some(5));
}
