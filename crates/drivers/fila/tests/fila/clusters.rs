//! What a cluster does otherwise than a single server.

use std::time::Duration;

use ackline::{CreateSpec, RetryPolicy, Status, Stream, WriterOptions};
use ackline_testkit::numbered::{drain, record, take, write};
use fila_double::{Call, Dialect, Double, Fault, Right, Settings};

use crate::{depth, next, orders, reader, reader_of};

async fn node(dialect: Dialect, options: &str) -> (Double, Stream) {
    let settings = Settings { clustered: true, ..Default::default() };
    let double = Double::start(dialect, settings).await.unwrap();
    let stream = orders(double.address(), options);
    stream.create(&CreateSpec::default()).await.unwrap();
    (double, stream)
}

#[tokio::test]
async fn a_cluster_gets_frames_that_it_can_replicate_and_its_acks_count() {
    for dialect in [Dialect::Batch, Dialect::Binary] {
        let (double, stream) = node(dialect, "").await;
        write(&stream, 0..250).await;
        let reader = reader_of(&stream, 250).await;
        assert_eq!(drain(reader.clone()).await, Vec::from_iter(0..250));
        assert_eq!((reader.stats().stale_acks, double.calls(Call::Consume)), (0, 1));
        assert_eq!(stream.info().await.unwrap().listing.messages.unwrap_or(0), 0);
    }
}

#[tokio::test]
async fn a_nacked_message_comes_again_by_its_timeout() {
    for dialect in [Dialect::Batch, Dialect::Binary] {
        let (double, stream) = node(dialect, "visibility_timeout=1s&release=nack").await;
        write(&stream, 0..1).await;
        let reader = reader(&stream).await;
        next(&reader).await.nack_after(Duration::ZERO);
        assert!(next(&reader).await.attempt() > 1);
        reader.close().await.unwrap();
        assert_eq!((double.calls(Call::Nack), depth(&stream).await), (0, 1));
    }
}

#[tokio::test]
async fn only_the_frame_whose_reply_was_lost_is_in_doubt() {
    let (double, stream) = node(Dialect::Binary, "request_timeout=2s").await;
    // The first frame has no such entry, and so passes.
    double.fail(Call::Enqueue, Fault::OverloadedEntry(1));
    double.fail(Call::Enqueue, Fault::LostReply);
    let once = stream.with_retry(RetryPolicy::default().with_max_attempts(1));
    let writer = once.writer(WriterOptions::default()).await.unwrap();
    let failure = writer.send_many((0..3).map(record)).await.unwrap_err();
    let statuses: Vec<_> = failure.receipts.iter().map(|receipt| receipt.status()).collect();
    assert_eq!(statuses, [Status::Stored, Status::Unknown, Status::Failed]);
}

#[tokio::test]
async fn a_key_that_cannot_see_a_cluster_nacks_only_once_the_server_is_known_to_be_single() {
    for (clustered, options, nacks) in [(true, "", 0), (false, "", 1), (false, "&cluster=false", 2)]
    {
        let keys = vec![("admin".into(), vec![Right::Admin]), ("own".into(), vec![Right::Consume])];
        let settings = Settings { clustered, keys, ..Default::default() };
        let double = Double::start(Dialect::Batch, settings).await.unwrap();
        let stream = orders(double.address(), "api_key=admin");
        stream.create(&CreateSpec::default()).await.unwrap();
        write(&stream, 0..3).await;
        let reader = reader(&orders(double.address(), &format!("api_key=own{options}"))).await;
        for (nth, message) in take(&reader, 3).await.into_iter().enumerate() {
            if nth == 1 {
                message.ack()
            } else {
                message.nack_after(Duration::ZERO)
            }
            reader.flush().await.unwrap();
        }
        reader.close().await.unwrap();
        assert_eq!(double.calls(Call::Nack), nacks, "{clustered} {options}");
    }
}
