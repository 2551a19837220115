use std::time::Duration;

use ackline::{
    Filter, ReaderOptions, Unmatched,
    driver::{KeyOrder, Lease},
};
use ackline_testkit::{
    numbered::{drain, number, record, sorted, take, write_all},
    scripted::{Call, Scripted, Step},
};
use tokio::time::Instant;

use crate::{filled, open, seconds, sleep, until_idle};

async fn queue(count: u64) -> Scripted {
    filled(Scripted::queue(Scripted::LEASE), count).await
}

#[tokio::test(start_paused = true)]
async fn held_and_prefetched_messages_keep_their_leases_through_slow_work() {
    let queue = queue(3).await;
    let (reader, rival) =
        (open(&queue, until_idle()).await, open(&queue, ReaderOptions::default()).await);
    // Asking for a batch brings all three, and two of them then wait in the reader.
    drop(reader.try_take(10));
    sleep(1).await;
    let rival = tokio::spawn(async move { rival.next().await });
    while let Some(message) = reader.next().await.unwrap() {
        sleep(35).await;
        message.ack();
    }
    reader.close().await.unwrap();
    assert_eq!((queue.deliveries(), queue.depth().0, rival.is_finished()), (3, 0, false));
}

#[tokio::test(start_paused = true)]
async fn a_lease_is_extended_only_up_to_the_stated_maximum() {
    let queue = queue(1).await;
    let reader = open(&queue, ReaderOptions { max_hold: seconds(42), ..Default::default() }).await;
    let start = Instant::now();
    let (first, _again) = (take(&reader, 1).await, take(&reader, 1).await);
    assert_eq!((start.elapsed().as_secs(), first[0].is_held()), (42, false));
}

#[tokio::test(start_paused = true)]
async fn a_dropped_message_comes_again_within_a_lease() {
    let queue = queue(1).await;
    let reader = open(&queue, ReaderOptions::default()).await;
    drop(take(&reader, 1).await);
    let start = Instant::now();
    assert_eq!(number(&take(&reader, 1).await[0]), 0);
    assert_eq!(start.elapsed().as_secs(), 10);
}

#[tokio::test(start_paused = true)]
async fn a_close_gives_back_all_that_is_unfinished_even_from_a_receive_on_its_way() {
    let queue = queue(50).await;
    let reader = open(&queue, ReaderOptions::default()).await;
    queue.always(Call::Fetch, Step::Wait(Duration::from_millis(50)));
    let held = take(&reader, 20).await;
    held[..5].iter().for_each(|message| message.ack());
    tokio::time::sleep(Duration::from_millis(10)).await;
    reader.close().await.unwrap();
    assert!(queue.deliveries() > 20);
    assert_eq!(queue.depth(), (45, 0));
}

#[tokio::test(start_paused = true)]
async fn a_slow_reader_takes_one_at_a_time_and_a_fast_one_fills_its_requests() {
    let slow = queue(20).await;
    let reader = open(&slow, until_idle()).await;
    while let Some(message) = reader.next().await.unwrap() {
        sleep(3).await;
        assert_eq!(slow.depth().1, 1);
        message.ack();
    }

    let fast = queue(3000).await;
    for call in [Call::Fetch, Call::Ack] {
        fast.always(call, Step::Wait(Duration::from_millis(20)));
    }
    let start = Instant::now();
    assert_eq!(
        drain(open(&fast, ReaderOptions { limit: Some(3000), ..Default::default() }).await)
            .await
            .len(),
        3000
    );
    assert!(fast.calls(Call::Fetch).len() <= 330 && fast.calls(Call::Ack).len() <= 330);
    assert!(start.elapsed() < seconds(2), "one receive at a time would take 6 s of paused time");
}

#[tokio::test(start_paused = true)]
async fn a_limit_leases_no_more_than_it_needs() {
    let queue = queue(100).await;
    drain(open(&queue, ReaderOptions { limit: Some(13), ..Default::default() }).await).await;
    assert_eq!((queue.deliveries(), queue.depth().0), (13, 87));
}

#[tokio::test(start_paused = true)]
async fn a_nack_with_a_delay_goes_through_the_queue_and_is_counted() {
    let queue = queue(1).await;
    let reader = open(&queue, until_idle()).await;
    for attempt in 1..=3 {
        let start = Instant::now();
        let message = reader.next().await.unwrap().expect("idleness came before the redelivery");
        assert_eq!(
            (message.attempt(), start.elapsed().as_secs()),
            (attempt, if attempt > 1 { 30 } else { 0 })
        );
        message.nack_after(seconds(30));
    }
}

#[tokio::test(start_paused = true)]
async fn on_an_ordered_queue_a_nack_holds_back_its_key_and_no_other() {
    let queue = Scripted::queue(Lease { order: KeyOrder::Keyed, ..Scripted::LEASE });
    write_all(&queue.stream(), (0..6).map(|n| record(n).key(vec![n as u8 % 2]))).await;
    let reader = open(&queue, until_idle()).await;
    reader.next().await.unwrap().unwrap().nack_after(seconds(25));
    let others = take(&reader, 4).await;
    assert_eq!(others.iter().map(number).collect::<Vec<_>>(), [1, 3, 5, 0]);
    others[..3].iter().for_each(|message| message.ack());
    others[3].nack_after(seconds(25));
    assert_eq!(drain(reader).await, [0, 2, 4]);
    assert_eq!(queue.deliveries(), 6);
}

#[tokio::test(start_paused = true)]
async fn a_filter_removes_or_leaves_what_it_skips_as_chosen() {
    for (unmatched, left) in [(Unmatched::Ack, 0), (Unmatched::Release, 9)] {
        let queue = queue(10).await;
        let filter = Filter::default().and(|record| record.value == Some(b"7"));
        let reader =
            open(&queue, ReaderOptions { filter, unmatched: Some(unmatched), ..until_idle() })
                .await;
        assert_eq!((drain(reader).await, queue.depth().0, queue.deliveries()), (vec![7], left, 10));
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_lost_whatever_the_calls_do() {
    for seed in 0..30 {
        let (queue, mut random) = (queue(200).await, fastrand::Rng::with_seed(seed));
        for call in [Call::Fetch, Call::Ack, Call::Release, Call::Extend] {
            let step = |_| match random.u8(0..6) {
                0 => Step::Fail(ackline::ErrorKind::Connection),
                1 => Step::FailEntries(vec![0, 3], ackline::ErrorKind::Transient),
                2 => Step::Wait(seconds(random.u64(0..12))),
                _ => Step::Pass,
            };
            queue.script(call, (0..40).map(step));
        }
        let mut done = Vec::new();
        while queue.depth().0 > 0 {
            let reader = open(&queue, ReaderOptions { limit: Some(60), ..until_idle() }).await;
            while let Some(message) = reader.next().await.unwrap() {
                match random.u8(0..10) {
                    0 => message.nack(),
                    1 => sleep(7).await,
                    _ => {
                        done.push(number(&message));
                        message.ack();
                    }
                }
            }
            drop(reader.close().await);
        }
        let mut done = sorted(done);
        done.dedup();
        assert_eq!(done, Vec::from_iter(0..200), "seed {seed}");
    }
}
