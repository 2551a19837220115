use std::time::Duration;

use ackline::{
    Batch, Batching, ErrorKind, OnFailure, Status, Writer, WriterOptions,
    driver::{Limits, Order},
};
use ackline_testkit::{
    numbered::{record, sorted, take},
    scripted::{Call, Scripted, Step},
};
use futures_util::future::join_all;
use tokio::time::{Instant, timeout};

use crate::{filled, group, open, seconds, sleep};

async fn writer(back_end: &Scripted, options: WriterOptions) -> Writer {
    back_end.stream().writer(options).await.unwrap()
}

fn slow(back_end: Scripted) -> Scripted {
    back_end.always(Call::Send, Step::Wait(seconds(1)));
    back_end
}

fn queue(order: Order) -> Scripted {
    let limits = Limits { max_messages: 10, max_in_flight: 8, order, ..Default::default() };
    Scripted::queue(Scripted::LEASE).with_limits(limits)
}

#[tokio::test(start_paused = true)]
async fn auto_sends_at_once_when_idle_and_gathers_while_a_send_is_out() {
    let log = slow(Scripted::log(1));
    let writer = writer(&log, WriterOptions::default()).await;
    let start = Instant::now();
    for number in 0..6 {
        writer.submit(record(number)).await.unwrap();
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    writer.close().await.unwrap();
    assert_eq!((log.sizes(Call::Send), log.calls(Call::Send)[0].at), (vec![1, 5], start));
}

#[tokio::test(start_paused = true)]
async fn linger_waits_for_its_time_its_size_or_a_flush() {
    let log = Scripted::log(1);
    let batching = Batching::Linger(seconds(5));
    let writer =
        writer(&log, WriterOptions { batching, batch_size: Some(3), ..Default::default() }).await;
    let start = Instant::now();
    for number in 0..4 {
        writer.submit(record(number)).await.unwrap();
    }
    sleep(10).await;
    writer.submit(record(4)).await.unwrap();
    writer.flush().await.unwrap();
    let sends: Vec<_> = (log.calls(Call::Send).iter())
        .map(|send| (send.messages, (send.at - start).as_secs()))
        .collect();
    assert_eq!(sends, [(3, 0), (1, 5), (1, 10)]);
}

#[tokio::test(start_paused = true)]
async fn off_sends_singly() {
    let log = slow(Scripted::log(1));
    let writer =
        writer(&log, WriterOptions { batching: Batching::Off, ..Default::default() }).await;
    writer.send_many((0..4).map(record)).await.unwrap();
    assert_eq!(log.sizes(Call::Send), [1; 4]);
}

#[tokio::test(start_paused = true)]
async fn requests_are_split_by_count_and_by_bytes_and_kept_full() {
    let queue = slow(queue(Order::AsSent));
    let writer = writer(&queue, WriterOptions::default()).await;
    for number in 0..205 {
        writer.submit(record(number)).await.unwrap();
    }
    writer.flush().await.unwrap();
    assert!(queue.calls(Call::Send).len() <= 22, "{:?}", queue.sizes(Call::Send));
    assert_eq!(sorted(queue.numbers()), Vec::from_iter(0..205));

    let before = queue.calls(Call::Send).len();
    writer
        .send_many([400_000, 400_000, 400_000, 2_000_000].map(|size| vec![0; size]))
        .await
        .unwrap();
    assert_eq!(queue.sizes(Call::Send)[before..], [2, 1, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_full_buffer_makes_the_caller_wait_and_a_cancelled_call_adds_nothing() {
    let log = Scripted::log(1);
    log.script(Call::Send, [Step::Wait(seconds(30))]);
    let writer = writer(&log, WriterOptions { buffer: 1000, ..Default::default() }).await;
    let mut accepted = 0;
    while timeout(seconds(1), writer.submit(vec![b'7'; 200])).await.is_ok() {
        accepted += 1;
    }
    writer.close().await.unwrap();
    assert_eq!((accepted, log.stored().len()), (5, 5));
}

#[tokio::test(start_paused = true)]
async fn each_message_gets_its_own_result() {
    let log = Scripted::log(1);
    log.script(Call::Send, [Step::FailEntries(vec![1], ErrorKind::Rejected)]);
    let writer = writer(&log, WriterOptions::default()).await;
    let failure = writer.send_many((0..3).map(record)).await.unwrap_err();
    let results: Vec<_> =
        failure.receipts.iter().map(|receipt| (receipt.status(), receipt.offset())).collect();
    assert_eq!(
        results,
        [(Status::Stored, Some(0)), (Status::Failed, None), (Status::Stored, Some(1))]
    );
    assert_eq!(failure.error.kind(), ErrorKind::Rejected);
    writer.close().await.expect("the failure was reported already");
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_no_handle_collects_is_raised_once_by_flush_or_close() {
    let log = slow(Scripted::log(1));
    let writer = writer(&log, WriterOptions::default()).await;
    log.script(Call::Send, [Step::Fail(ErrorKind::Denied)]);
    drop(writer.submit(record(0)).await.unwrap());
    let error = writer.flush().await.unwrap_err();
    assert!(error.kind() == ErrorKind::Denied && error.message().contains("1 message"), "{error}");
    writer.flush().await.unwrap();

    log.always(Call::Send, Step::Fail(ErrorKind::Connection));
    assert!(timeout(seconds(1), writer.send(record(1))).await.is_err(), "a cancelled send");
    assert_eq!(writer.close().await.unwrap_err().kind(), ErrorKind::Connection);
}

#[tokio::test(start_paused = true)]
async fn a_dropped_writer_still_sends_its_buffer() {
    let log = slow(Scripted::log(1));
    let writer = writer(
        &log,
        WriterOptions { batching: Batching::Linger(seconds(99)), ..Default::default() },
    )
    .await;
    writer.submit(record(0)).await.unwrap();
    drop(writer);
    sleep(2).await;
    assert_eq!(log.numbers(), [0]);
}

#[tokio::test(start_paused = true)]
async fn a_stop_lets_the_send_that_is_out_finish_and_fails_the_rest() {
    let log = slow(Scripted::log(1));
    let writer = writer(&log, WriterOptions { batch_size: Some(2), ..Default::default() }).await;
    let pending =
        writer.submit_batch((0..9).map(record).collect::<Vec<_>>().iter().collect()).await.unwrap();
    tokio::time::sleep(Duration::from_millis(1500)).await;
    writer.stop();
    let receipts = pending.await;
    assert_eq!((receipts.count(Status::Stored), receipts.count(Status::Failed)), (4, 5));
    assert_eq!(log.numbers(), [0, 1, 2, 3]);
}

#[tokio::test(start_paused = true)]
async fn nothing_follows_a_failed_message_of_its_key_until_the_failure_is_reported() {
    for order in [Order::AsSent, Order::KeyPerBatch, Order::MessagePerKey] {
        let log =
            Scripted::log(1).with_limits(Limits { max_messages: 1, order, ..Default::default() });
        log.script(Call::Send, [Step::Fail(ErrorKind::Rejected)]);
        let writer = writer(&log, WriterOptions::default()).await;
        let first = writer.submit(record(0).key("a")).await.unwrap();
        writer.send(record(1).key("b")).await.unwrap();
        assert_eq!(writer.send(record(2).key("a")).await.unwrap_err().kind(), ErrorKind::HeldBack);
        assert_eq!(first.await.unwrap_err().kind(), ErrorKind::Rejected);
        writer.send(record(3).key("a")).await.unwrap();
        assert_eq!(log.numbers(), [1, 3], "{order:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_writer_that_stops_on_failure_sends_nothing_later() {
    let log = Scripted::log(1);
    let options =
        WriterOptions { on_failure: OnFailure::Stop, max_message: 2, ..Default::default() };
    let writer = writer(&log, options).await;
    let failure = writer.send_many([1, 2, 300, 4].map(record)).await.unwrap_err();
    assert_eq!(failure.receipts.get(3).unwrap().error().unwrap().kind(), ErrorKind::HeldBack);
    assert_eq!(writer.send(record(5)).await.unwrap_err().kind(), ErrorKind::TooLarge);
    assert_eq!((log.numbers(), writer.stats().confirmed()), (vec![1, 2], 2));
}

#[tokio::test(start_paused = true)]
async fn each_key_keeps_its_order_through_partial_failures_and_slow_requests() {
    for (seed, order) in (0..20).zip([Order::KeyPerBatch, Order::MessagePerKey].into_iter().cycle())
    {
        let (queue, mut random) = (queue(order), fastrand::Rng::with_seed(seed));
        let step = |_| match random.u8(0..4) {
            0 if order == Order::MessagePerKey => {
                Step::FailEntries(vec![random.usize(0..4)], ErrorKind::Transient)
            }
            0 | 1 => Step::Fail(ErrorKind::Connection),
            _ => Step::Wait(Duration::from_millis(random.u64(1..500))),
        };
        queue.script(Call::Send, (0..100).map(step));
        let writer =
            writer(&queue, WriterOptions { timeout: seconds(3600), ..Default::default() }).await;
        let sent = (0..4).map(|part| {
            writer.send_many(
                (part * 100..part * 100 + 100).map(|n| record(n).key((n % 7).to_string())),
            )
        });
        join_all(sent).await.into_iter().for_each(|sent| _ = sent.unwrap());
        let stored = queue.numbers();
        assert_eq!(sorted(stored.clone()), Vec::from_iter(0..400));
        assert!(
            (0..7).all(|key| stored.iter().filter(|n| *n % 7 == key).is_sorted()),
            "seed {seed}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn then_ack_acks_only_behind_confirmed_writes() {
    let (input, output) = (filled(Scripted::log(1), 4).await, slow(Scripted::log(1)));
    let reader = open(&input, group()).await;
    let messages = take(&reader, 4).await;
    let batching = Batching::Linger(seconds(3600));
    let writer = writer(&output, WriterOptions { batching, ..Default::default() }).await;
    writer.submit(record(0)).await.unwrap().then_ack(messages[0].clone());
    writer.submit_batch(Batch::default()).await.unwrap().then_ack(messages[1].clone());
    sleep(5).await;
    assert_eq!(input.committed("g", 0), Some(0));
    reader.flush().await.unwrap();
    assert_eq!(input.committed("g", 0), Some(2));

    // The first of two outputs fails.
    output.script(Call::Send, [Step::FailEntries(vec![0], ErrorKind::Rejected)]);
    writer.submit(record(20)).await.unwrap();
    writer.submit(record(21)).await.unwrap().then_ack(messages[2].clone());
    reader.flush().await.unwrap();
    writer.submit_batch(Batch::default()).await.unwrap().then_ack(messages[3].clone());
    reader.close().await.unwrap();
    assert_eq!((input.committed("g", 0), reader.stats().acked), (Some(2), 2));
    assert_eq!(writer.close().await.unwrap_err().kind(), ErrorKind::Rejected);
}

#[tokio::test(start_paused = true)]
async fn a_key_is_held_after_the_sink_held_it_back_and_so_is_no_key_where_that_is_one() {
    for (order, key, kind) in [
        (Order::Pipelined, Some("k"), ErrorKind::HeldBack),
        (Order::MessagePerKey, None, ErrorKind::Rejected),
    ] {
        let queue = queue(order);
        queue.script(Call::Send, [Step::Fail(kind)]);
        let writer = writer(&queue, WriterOptions::default()).await;
        let keyed = |n| ackline::Record { key: key.map(Into::into), ..record(n) };
        writer.submit(keyed(0)).await.unwrap().done().await;
        assert_eq!(writer.send(keyed(1)).await.unwrap_err().kind(), ErrorKind::HeldBack);
        assert_eq!(writer.flush().await.unwrap_err().kind(), kind);
        writer.send(keyed(2)).await.unwrap();
        assert_eq!(queue.numbers(), [2]);
    }
}

#[tokio::test(start_paused = true)]
async fn one_failure_reported_twice_does_not_hide_another() {
    let log = Scripted::log(1);
    log.always(Call::Send, Step::Fail(ErrorKind::Denied));
    let writer = writer(&log, WriterOptions::default()).await;
    let first = writer.submit(record(0)).await.unwrap();
    writer.submit(record(1)).await.unwrap();
    assert!(first.clone().await.is_err() && first.await.is_err());
    assert!(writer.close().await.is_err());
}
