use ackline::{ErrorKind, ReaderOptions, Start};
use ackline_testkit::{
    numbered::{NOTHING, drain, number, record, take, write_all},
    scripted::Scripted,
};
use tokio::time::timeout;

use crate::{filled, group, open, seconds, sleep};

fn following() -> ReaderOptions {
    ReaderOptions { follow: true, ..group() }
}

/// Even numbers in shard 0, and odd ones in shard 1.
async fn two_shards(count: u64) -> Scripted {
    let log = Scripted::log(2);
    write_all(&log.stream(), (0..count).map(|n| record(n).key(vec![n as u8 % 2]))).await;
    log
}

#[tokio::test(start_paused = true)]
async fn time_closes_no_gap_and_one_shard_does_not_hold_another() {
    let log = two_shards(40).await;
    let reader = open(&log, group()).await;
    let messages = take(&reader, 40).await;
    messages.iter().rev().filter(|message| number(message) != 6).for_each(|message| message.ack());
    sleep(3600).await;
    assert_eq!((log.committed("g", 0), log.committed("g", 1)), (Some(3), Some(20)));
    drop(messages);
    reader.close().await.unwrap();
    assert_eq!(log.committed("g", 0), Some(3), "dropping or closing acked");
}

#[tokio::test(start_paused = true)]
async fn a_revoked_shard_waits_for_the_work_in_hand_and_hands_over_no_more() {
    let log = filled(Scripted::log(1), 20).await;
    let reader = open(&log, following()).await;
    let message = reader.next().await.unwrap().unwrap();
    log.revoke(0);
    sleep(5).await;
    assert!(!message.is_held());
    message.ack();
    assert!(timeout(seconds(60), reader.next()).await.is_err());
    assert_eq!((log.committed("g", 0), reader.stats().stale_acks), (Some(1), 0));
}

#[tokio::test(start_paused = true)]
async fn an_ack_from_an_earlier_assignment_is_ignored() {
    for take_away in [Scripted::lose, Scripted::revoke] {
        let log = filled(Scripted::log(1), 3).await;
        let reader = open(&log, following()).await;
        let old = take(&reader, 3).await;
        sleep(1).await;
        take_away(&log, 0);
        log.assign(&[0]);
        let new = take(&reader, 3).await;
        assert_eq!(number(&new[0]), 0);
        old.iter().for_each(|message| message.ack());
        reader.close().await.unwrap();
        assert_eq!((log.committed("g", 0), reader.stats().stale_acks), (Some(0), 3));
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_ends_only_once_its_group_has_passed_the_other_shards() {
    for own in [&[][..], &[0]] {
        let log = two_shards(4).await;
        log.assign(own);
        let mut reading = Box::pin(drain(open(&log, group()).await));
        assert!(timeout(seconds(60), &mut reading).await.is_err());
        log.set_committed("g", 0, 2);
        log.set_committed("g", 1, 2);
        assert_eq!(reading.await.len(), 2 * own.len());
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_that_acks_at_the_end_does_not_wait_for_others_and_its_cursor_is_partial() {
    let log = two_shards(4).await;
    log.assign(&[1]);
    let reader = open(&log, group()).await;
    let messages = take(&reader, 2).await;
    assert!(reader.next().await.unwrap().is_none());
    let start = Start::After(messages[1].cursor().unwrap());
    let refusal =
        log.stream().reader(ReaderOptions { start, ..Default::default() }).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Cursor);
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_never_acks_stalls_with_an_error_that_names_the_message() {
    for keeps_messages in [false, true] {
        let log = filled(Scripted::log(1), 200).await;
        let reader = open(&log, ReaderOptions { max_unacked: 50, ..group() }).await;
        let mut kept = Vec::new();
        let error = loop {
            match reader.next().await {
                Ok(message) => kept.extend(message.filter(|_| keeps_messages)),
                Err(error) => break error,
            }
        };
        assert!(
            error.kind() == ErrorKind::Stalled && error.message().contains("offset 0"),
            "{error}"
        );
        assert!(reader.stats().delivered < 60);
    }
}

#[tokio::test(start_paused = true)]
async fn one_slow_message_pauses_the_reader_at_its_limit_until_it_is_acked() {
    let log = filled(Scripted::log(1), 200).await;
    let reader = open(&log, ReaderOptions { max_unacked: 50, ..group() }).await;
    let slow = reader.next().await.unwrap().unwrap();
    let mut reading = Box::pin(drain(reader));
    assert!(timeout(seconds(600), &mut reading).await.is_err());
    slow.ack();
    assert_eq!(reading.await, Vec::from_iter(1..200));
}

#[tokio::test(start_paused = true)]
async fn explicit_commits_work_without_acks_and_never_pass_what_was_read() {
    let log = filled(Scripted::log(1), 200).await;
    let reader = open(&log, ReaderOptions { max_unacked: 50, ..group() }).await;
    while let Some(mark) = reader.next().await.unwrap().and_then(|message| message.mark()) {
        if mark.position.offset % 20 == 0 {
            sleep(1).await;
            reader.commit(&[mark]).unwrap();
            let mut ahead = mark;
            ahead.position.offset += 500;
            assert_eq!(reader.commit(&[ahead]).unwrap_err().kind(), ErrorKind::Usage);
        }
    }
    reader.close().await.unwrap();
    assert_eq!(drain(open(&log, group()).await).await, NOTHING);
}

#[tokio::test(start_paused = true)]
async fn a_rewind_never_starts_past_the_commit() {
    let log = filled(Scripted::log(1), 10).await;
    log.set_committed("g", 0, 3);
    let rewind = Some(ackline::Rewind::FilterAll);
    let reader = open(&log, ReaderOptions { rewind, start: Start::Last(2), ..group() }).await;
    assert_eq!(number(&take(&reader, 1).await[0]), 3);
    reader.close().await.unwrap();
    assert_eq!(log.committed("g", 0), Some(3));
}

#[tokio::test(start_paused = true)]
async fn acks_count_again_once_a_commit_has_passed_a_dropped_message() {
    let log = filled(Scripted::log(1), 30).await;
    let reader = open(&log, group()).await;
    let mark = reader.next_batch().await.unwrap().unwrap().iter().last().unwrap().mark().unwrap();
    sleep(1).await;
    reader.commit(&[mark]).unwrap();
    drain(reader).await;
    assert_eq!(log.committed("g", 0), Some(30));
}

#[tokio::test(start_paused = true)]
async fn a_cursor_does_not_cover_what_was_prefetched_from_a_shard_that_went() {
    let log = two_shards(4).await;
    let reader = open(&log, following()).await;
    sleep(1).await;
    log.revoke(0);
    sleep(1).await;
    assert!(take(&reader, 1).await[0].cursor().unwrap().is_partial());
}
