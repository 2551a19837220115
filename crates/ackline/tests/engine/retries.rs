use ackline::{
    ErrorClass, ErrorKind, ReaderOptions, RetryPolicy, Status, WriterOptions,
    driver::{Limits, Order},
};
use ackline_testkit::{
    numbered::{drain, record, take},
    scripted::{Call, Scripted, Step},
};
use tokio::time::Instant;

use crate::{filled, group, open, seconds, sleep, until_idle};

const BROKEN: Step = Step::Fail(ErrorKind::Connection);
const BUSY: Step = Step::Fail(ErrorKind::Transient);

async fn send(back_end: &Scripted, retry: RetryPolicy) -> ackline::Result<ackline::Receipt> {
    back_end
        .stream()
        .with_retry(retry)
        .writer(WriterOptions::default())
        .await?
        .send(record(0))
        .await
}

#[tokio::test(start_paused = true)]
async fn only_a_connection_error_reconnects_and_it_does_so_after_the_wait() {
    let log = Scripted::log(1);
    log.script(Call::Send, [BUSY, BROKEN]);
    send(&log, RetryPolicy::default()).await.unwrap();
    let (sends, reconnects) = (log.calls(Call::Send), log.calls(Call::Reconnect));
    assert_eq!((sends.len(), reconnects.len()), (3, 1));
    assert!(sends[1].at < reconnects[0].at && reconnects[0].at == sends[2].at);
}

#[tokio::test(start_paused = true)]
async fn a_failed_reconnect_costs_an_attempt_and_the_last_error_is_reported() {
    let log = Scripted::log(1);
    log.always(Call::Send, BROKEN);
    log.script(Call::Reconnect, [BROKEN, Step::Pass, BROKEN]);
    let error = send(&log, RetryPolicy::default().with_max_attempts(4)).await.unwrap_err();
    assert_eq!((log.calls(Call::Send).len(), error.message()), (2, "Reconnect 3 failed"));
    assert_eq!(
        (error.class(), error.stream()),
        (ErrorClass::Connection, Some(log.stream().name()))
    );
}

#[tokio::test(start_paused = true)]
async fn a_permanent_error_is_not_retried() {
    let log = Scripted::log(1);
    log.always(Call::Send, Step::Fail(ErrorKind::Denied));
    assert_eq!(
        send(&log, RetryPolicy::default()).await.unwrap_err().class(),
        ErrorClass::Permanent
    );
    assert_eq!(log.calls(Call::Send).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_hangs_is_in_doubt_and_is_told_as_the_last_real_error() {
    let log = Scripted::log(1);
    log.script(Call::Send, [BUSY, Step::Wait(seconds(9999))]);
    let error = send(&log, RetryPolicy::default()).await.unwrap_err();
    assert_eq!((error.message(), error.is_in_doubt()), ("Send 1 failed", true));
}

#[tokio::test(start_paused = true)]
async fn only_failed_entries_are_sent_again_and_they_keep_their_sequences() {
    let log = Scripted::log(1);
    let partly = |entries: &[usize]| Step::FailEntries(entries.to_vec(), ErrorKind::Transient);
    log.script(Call::Send, [partly(&[1, 3]), partly(&[1])]);
    let writer = log.stream().writer(WriterOptions::default()).await.unwrap();
    let receipts = writer.send_many((0..4).map(record)).await.unwrap();
    let sent: Vec<_> = log.calls(Call::Send).into_iter().map(|send| send.sequences).collect();
    assert_eq!(sent, [vec![0, 1, 2, 3], vec![1, 3], vec![3]]);
    assert_eq!(
        receipts.iter().map(|receipt| receipt.offset().unwrap()).collect::<Vec<_>>(),
        [0, 2, 1, 3]
    );
}

#[tokio::test(start_paused = true)]
async fn after_a_lost_reply_the_result_is_unknown_and_what_waited_fails_with_it() {
    let log = Scripted::log(1).with_limits(Limits { max_messages: 2, ..Default::default() });
    log.script(Call::Send, [Step::LoseReply]);
    log.always(Call::Send, BROKEN);
    let writer = log.stream().writer(WriterOptions::default()).await.unwrap();
    let start = Instant::now();
    let receipts = writer.send_many((0..50).map(record)).await.unwrap_err().receipts;
    assert_eq!((receipts.count(Status::Unknown), receipts.count(Status::Failed)), (2, 48));
    assert_eq!(start.elapsed().as_secs(), 60, "one timeout for all, not one for each batch");
}

#[tokio::test(start_paused = true)]
async fn a_sink_that_retries_by_itself_is_not_retried() {
    let log =
        Scripted::log(1).with_limits(Limits { order: Order::Pipelined, ..Default::default() });
    log.script(Call::Send, [BUSY]);
    assert!(send(&log, RetryPolicy::default()).await.is_err());
    assert_eq!(log.calls(Call::Send).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn opening_tries_until_the_start_up_limit() {
    let log = Scripted::log(1);
    log.always(Call::Open, BROKEN);
    let start = Instant::now();
    let error = log.stream().reader(ReaderOptions::default()).await.unwrap_err();
    assert_eq!((start.elapsed().as_secs(), error.kind()), (15, ErrorKind::Connection));

    log.always(Call::Locate, BROKEN);
    assert_eq!(log.stream().latest().await.unwrap_err().kind(), ErrorKind::Connection);
}

#[tokio::test(start_paused = true)]
async fn a_running_reader_outlasts_any_outage_and_does_not_take_it_for_idleness() {
    for back_end in [Scripted::log(1), Scripted::queue(Scripted::LEASE)] {
        let back_end = filled(back_end, 20).await;
        back_end.script(Call::Fetch, [Step::Pass].into_iter().chain(vec![BROKEN; 500]));
        assert_eq!(drain(open(&back_end, until_idle()).await).await, Vec::from_iter(0..20));
        assert_eq!(back_end.calls(Call::Reconnect).len(), 500);
    }
}

#[tokio::test(start_paused = true)]
async fn acks_are_retried_and_a_flush_waits_for_them() {
    let log = filled(Scripted::log(1), 3).await;
    let reader = open(&log, group()).await;
    log.script(Call::Ack, [BROKEN, BUSY, BUSY]);
    take(&reader, 3).await.iter().for_each(|message| message.ack());
    reader.flush().await.unwrap();
    assert_eq!(log.committed("g", 0), Some(3));

    let queue = filled(Scripted::queue(Scripted::LEASE), 3).await;
    let reader = open(&queue, ReaderOptions::default()).await;
    queue.script(Call::Ack, [BROKEN, Step::FailEntries(vec![1], ErrorKind::Transient)]);
    reader.next_batch().await.unwrap().unwrap().ack();
    reader.flush().await.unwrap();
    assert_eq!((queue.depth().0, queue.sizes(Call::Ack)), (0, vec![3, 3, 1]));
}

#[tokio::test(start_paused = true)]
async fn acks_that_cannot_be_stored_fail_the_flush_and_the_close() {
    for kind in [ErrorKind::Connection, ErrorKind::Denied] {
        for (back_end, options) in
            [(Scripted::log(1), group()), (Scripted::queue(Scripted::LEASE), until_idle())]
        {
            let back_end = filled(back_end, 3).await;
            let reader = open(&back_end, options).await;
            let message = reader.next().await.unwrap().unwrap();
            sleep(1).await;
            back_end.always(Call::Ack, Step::Fail(kind));
            message.ack();
            assert_eq!(reader.flush().await.unwrap_err().kind(), kind);
            let error = reader.close().await.unwrap_err();
            assert!(error.kind() == kind && error.message().contains("come again"), "{error}");
        }
    }
}
