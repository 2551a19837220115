//! Which calls a writer makes.

use std::time::Duration;

use ackline::{Batching, Status, WriterOptions};
use ackline_testkit::numbered::{drain, record, sorted, write};
use fila_double::{Call, Dialect, Double, Fault};
use futures_util::future::join_all;

use crate::{depth, on_each, reader_of, start};

/// The single calls or frames, and the calls of BatchEnqueue.
fn calls(double: &Double) -> (u64, u64) {
    (double.calls(Call::Enqueue), double.calls(Call::BatchEnqueue))
}

#[tokio::test]
async fn a_lone_message_takes_the_single_call_and_many_share_one_where_they_can() {
    on_each(async |dialect| {
        let (double, stream) = start(dialect, "").await;
        write(&stream, 0..1).await;
        assert_eq!(calls(&double), (1, 0));
        write(&stream, 1..2001).await;
        let expected = match dialect {
            Dialect::Base => (2001, 0),
            Dialect::Batch => (1, 2),
            Dialect::Binary => (3, 0),
        };
        assert_eq!(calls(&double), expected);
        let read = drain(reader_of(&stream, 2001).await).await;
        assert!(dialect == Dialect::Base || read.is_sorted());
        assert_eq!(sorted(read), Vec::from_iter(0..2001));
    })
    .await;
}

#[tokio::test]
async fn concurrent_senders_share_calls_as_the_mode_says() {
    let linger = Batching::Linger(Duration::from_secs(3600));
    for dialect in [Dialect::Batch, Dialect::Binary] {
        for (batching, expected) in
            [(Batching::Auto, 10..=32), (linger, 10..=10), (Batching::Off, 320..=320)]
        {
            let (double, stream) = start(dialect, "").await;
            let options = WriterOptions { batching, batch_size: Some(32), ..Default::default() };
            let writer = stream.writer(options).await.unwrap();
            join_all((0..32).map(async |_| {
                for number in 0..10 {
                    writer.send(record(number)).await.unwrap();
                }
            }))
            .await;
            let (single, batched) = calls(&double);
            assert!(expected.contains(&(single + batched)), "{batching:?}: {single}, {batched}");
            assert_eq!(depth(&stream).await, 320);
        }
    }
}

#[tokio::test]
async fn only_the_refused_entry_of_a_batch_is_sent_again() {
    for (dialect, call) in [(Dialect::Batch, Call::BatchEnqueue), (Dialect::Binary, Call::Enqueue)]
    {
        let (double, stream) = start(dialect, "").await;
        double.fail(call, Fault::OverloadedEntry(2));
        write(&stream, 0..5).await;
        assert_eq!(depth(&stream).await, 5);
        assert_eq!(drain(reader_of(&stream, 5).await).await, [0, 1, 3, 4, 2]);
    }
}

#[tokio::test]
async fn each_message_has_its_own_result_in_order() {
    for (dialect, call) in [(Dialect::Batch, Call::BatchEnqueue), (Dialect::Binary, Call::Enqueue)]
    {
        let (double, stream) = start(dialect, "").await;
        double.fail(call, Fault::OverloadedEntry(1));
        double.fail(Call::Enqueue, Fault::Overloaded);
        let once = stream.with_retry(ackline::RetryPolicy::default().with_max_attempts(1));
        let writer = once.writer(WriterOptions::default()).await.unwrap();
        let failure = writer.send_many((0..3).map(record)).await.unwrap_err();
        let statuses: Vec<_> = failure.receipts.iter().map(|receipt| receipt.status()).collect();
        assert_eq!(statuses, [Status::Stored, Status::Failed, Status::Stored]);
        assert_eq!(failure.error.kind(), ackline::ErrorKind::Transient);
    }
}
