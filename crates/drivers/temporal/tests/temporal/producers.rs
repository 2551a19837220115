//! A producer's messages are stored once, whatever its attempts and the workflow do.

use ackline::ErrorKind;
use futures_util::future::join_all;
use serde_json::json;

use crate::{host::Host, *};

fn options(batch_size: usize) -> WriterOptions {
    WriterOptions {
        producer: Some("job".into()),
        batch_size: Some(batch_size),
        ..Default::default()
    }
}

/// An attempt of an activity, which starts from its first message.
async fn attempt(stream: &Stream, batch_size: usize) -> Writer {
    stream.writer(options(batch_size)).await.unwrap()
}

#[test]
fn a_retry_that_cuts_its_batches_differently_stores_each_message_once() {
    run(async {
        let host = Host::new().await;
        let stream = host.stream();
        assert_eq!(send(&attempt(&stream, 4).await, 0..10).await, (10, 0));
        assert_eq!(send(&attempt(&stream, 7).await, 0..20).await, (10, 10));
        assert_eq!(send(&attempt(&stream, 100).await, 0..21).await, (1, 20));
        assert_eq!(send(&attempt(&stream, 1).await, 0..21).await, (0, 21));
        assert_eq!(read_all(&stream).await, numbers(0..21));
        assert_eq!(host.events("WORKFLOW_EXECUTION_SIGNALED").await, 3 + 2 + 1);

        host.end("finish").await;
        let last = attempt(&stream, 100).await;
        assert_eq!(send(&last, 0..21).await, (0, 21));
        assert_says(&last.send(record(21)).await.unwrap_err(), ErrorKind::Conflict, "completed");
    });
}

#[test]
fn attempts_that_run_at_the_same_time_store_each_message_once() {
    run(async {
        let stream = Host::new().await.stream();
        let writers = join_all([3, 5, 8].map(|size| attempt(&stream, size))).await;
        let counts = join_all(writers.iter().map(|writer| send(writer, 0..60))).await;
        assert_eq!(counts.iter().map(|count| count.0).sum::<usize>(), 60, "{counts:?}");
        assert_eq!(read_all(&stream).await, numbers(0..60));
    });
}

#[test]
fn other_content_or_a_hole_is_an_error() {
    run(async {
        let stream = Host::new().await.stream();
        let rival = attempt(&stream, 9).await;
        send(&attempt(&stream, 9).await, 0..3).await;
        // The workflow drops this batch, and says nothing.
        let failure = rival.send_many([0, 1, 99, 3].map(record)).await.unwrap_err();
        assert_says(&failure.error, ErrorKind::Sequence, "message 2 of this producer");
        for other in [record(0).key("k"), record(0).header("h", "v")] {
            let error = attempt(&stream, 9).await.send(other).await.unwrap_err();
            assert_says(&error, ErrorKind::Sequence, "other content");
        }
        let ahead = stream.writer(WriterOptions { first_sequence: 5, ..options(9) }).await.unwrap();
        assert_says(&ahead.send(record(5)).await.unwrap_err(), ErrorKind::Sequence, "hole");
        assert_eq!(read_all(&stream).await, numbers(0..3));
    });
}

#[test]
fn each_topic_numbers_a_producers_messages_by_itself() {
    run(async {
        let host = Host::new().await;
        for query in ["topic=a", "topic=b", ""] {
            assert_eq!(send(&attempt(&host.with_options(query), 9).await, 0..2).await, (2, 0));
        }
        assert_eq!(read_all(&host.stream()).await, [0, 1, 0, 1, 0, 1]);
    });
}

#[test]
fn a_producer_that_the_workflow_has_forgotten_is_known_by_its_items() {
    run(async {
        let host = Host::new().await;
        send(&attempt(&host.stream(), 3).await, 0..5).await;
        host.end("forget").await;
        assert_eq!(send(&attempt(&host.stream(), 9).await, 0..8).await, (3, 5));
        assert_eq!(read_all(&host.stream()).await, numbers(0..8));
    });
}

#[test]
fn truncated_messages_are_compared_with_the_history() {
    run(async {
        let host = Host::new().await;
        let stream = host.stream();
        send(&attempt(&stream, 4).await, 0..6).await;
        host.truncate(3).await;
        assert_eq!(send(&attempt(&stream, 9).await, 0..8).await, (2, 6));
        host.truncate(8).await;
        host.end("roll").await;
        host.end("roll").await;
        let failure = attempt(&stream, 9).await.send_many([0, 99].map(record)).await.unwrap_err();
        assert_says(&failure.error, ErrorKind::Sequence, "other content");
        // Its batch would be numbered above the last one, which holds messages 6 and 7.
        let resumed =
            stream.writer(WriterOptions { first_sequence: 7, ..options(9) }).await.unwrap();
        assert_eq!(send(&resumed, 7..9).await, (1, 1));
        assert_eq!(send(&attempt(&stream, 5).await, 0..12).await, (3, 9));
        assert_eq!(read_all(&stream).await, numbers(8..12));
    });
}

#[test]
fn a_batch_that_can_be_neither_stored_nor_compared_is_an_error() {
    run(async {
        let host = Host::new().await;
        send(&attempt(&host.stream(), 9).await, 0..4).await;
        host.truncate(4).await;
        let run = host.end("roll").await;
        host.command(&["delete", "--run-id", &run]).await;
        let pinned = host.with_options(&format!("run={run}"));
        until(async || pinned.info().await.is_err()).await;
        let error = attempt(&host.stream(), 9).await.send(record(0)).await.unwrap_err();
        assert_says(&error, ErrorKind::Sequence, "not there to compare");
    });
}

#[test]
fn a_workflow_that_truncates_at_once_still_confirms() {
    run(async {
        let stream = Host::with(json!({"keep": 0})).await.stream();
        assert_eq!(send(&writer(&stream).await, 0..5).await, (5, 0));
        assert_eq!(send(&attempt(&stream, 2).await, 0..5).await, (5, 0));
        assert_eq!(send(&attempt(&stream, 4).await, 0..7).await, (2, 5));
        assert_eq!(stream.info().await.unwrap().shards[0].head, 12);
    });
}

#[test]
fn a_reset_keeps_what_it_applies_again_and_forgets_the_rest() {
    run(async {
        let host = Host::new().await;
        let stream = host.stream();
        let live = attempt(&stream, 2).await;
        send(&live, 0..4).await;
        host.reset(true).await;
        let cursor = live.send(record(4)).await.unwrap().cursor().unwrap();
        assert_eq!(send(&attempt(&stream, 9).await, 0..6).await, (1, 5));
        assert_eq!(read(&stream, Start::After(cursor)).await, [5]);

        host.reset(false).await;
        assert_eq!(send(&attempt(&stream, 9).await, 0..3).await, (3, 0));
        assert_says(&live.send(record(5)).await.unwrap_err(), ErrorKind::Sequence, "hole");
        assert_eq!(read_all(&stream).await, numbers(0..3));
    });
}
