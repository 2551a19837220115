//! Lost replies, outages, and workers that are not there.

use ackline::{ErrorKind, RetryPolicy};
use ackline_testkit::proxy::Proxy;

use crate::{
    host::{Host, Program, server},
    *,
};

const PUBLISH: &str = "__temporal_workflow_stream_publish";

#[test]
fn a_lost_reply_stores_the_batch_once() {
    run(async {
        for producer in [None, Some("job".to_owned())] {
            let (host, proxy) = (Host::new().await, Proxy::start(&server()));
            let stream = host.at(&proxy.address().to_string(), "");
            let writer =
                stream.writer(WriterOptions { producer, ..Default::default() }).await.unwrap();
            for (round, call) in [(0, PUBLISH), (1, "__temporal_workflow_stream_poll")] {
                proxy.drop_reply_to(call);
                assert_eq!(send(&writer, round * 5..round * 5 + 5).await, (5, 0));
                assert_eq!(proxy.dropped_replies() as u64, round + 1);
            }
            assert_eq!(read_all(&stream).await, numbers(0..10));
        }
    });
}

#[test]
fn a_lost_reply_stores_the_batch_once_though_the_workflow_forgets_its_publisher() {
    run(async {
        let (host, proxy) = (Host::new().await, Proxy::start(&server()));
        let slow = RetryPolicy::default().with_base_delay(Duration::from_secs(2));
        let writer = writer(&host.at(&proxy.address().to_string(), "").with_retry(slow)).await;
        proxy.drop_reply_to(PUBLISH);
        let meanwhile = async {
            until(async || proxy.dropped_replies() == 1).await;
            until(async || !read_all(&host.stream()).await.is_empty()).await;
            proxy.refuse();
            host.end("forget").await;
            proxy.heal();
        };
        assert_eq!(tokio::join!(send(&writer, 0..5), meanwhile).0, (5, 0));
        assert_eq!(read_all(&host.stream()).await, numbers(0..5));
    });
}

#[test]
fn a_follower_rides_out_an_outage_in_which_the_workflow_rolls_over() {
    run(async {
        let (host, proxy) = (Host::new().await, Proxy::start(&server()));
        let stream = host.at(&proxy.address().to_string(), "request_timeout=2s");
        let (reader, writer) =
            (follow(&stream, Start::Beginning).await, writer(&host.stream()).await);
        for (round, fault) in [(0, Proxy::refuse as fn(&Proxy)), (1, Proxy::freeze)] {
            fault(&proxy);
            let connections = proxy.connections();
            for number in [round * 2, round * 2 + 1] {
                send(&writer, number..number + 1).await;
                host.end("roll").await;
            }
            until(async || proxy.connections() > connections).await;
            proxy.heal();
            assert_eq!(take(&reader, 2).await, [round * 2, round * 2 + 1]);
        }
    });
}

#[test]
fn a_missing_worker_is_named_and_nothing_is_sent() {
    run(async {
        let host = Host::unserved().await;
        let stream = host.stream().with_retry(RetryPolicy::default().with_max_attempts(1));
        let (reader, writer, latest) = tokio::join!(
            stream.reader(ReaderOptions::default()),
            stream.writer(WriterOptions::default()),
            stream.latest()
        );
        for error in [reader.unwrap_err(), writer.unwrap_err(), latest.unwrap_err()] {
            let words = format!("no worker answers on task queue `{}`", host.queue);
            assert_says(&error, ErrorKind::Transient, &words);
        }
        assert_eq!(host.events("WORKFLOW_EXECUTION_SIGNALED").await, 0);
    });
}

#[test]
fn a_killed_worker_leaves_a_write_unknown_and_its_successor_loses_nothing() {
    run(async {
        let host = Host::unserved().await;
        let worker = Program::worker(&host.queue);
        let stream = host.stream();
        let (reader, patient) = (follow(&stream, Start::Beginning).await, writer(&stream).await);
        let hasty = WriterOptions { timeout: Duration::from_secs(6), ..Default::default() };
        let hasty = stream.writer(hasty).await.unwrap();
        send(&hasty, 0..2).await;
        drop(worker);

        let receipts = hasty.send_many([record(2)]).await.unwrap_err();
        assert_says(&receipts.error, ErrorKind::Transient, "no worker answers");
        // It is unknown just if its signal has gone out.
        let sent = host.events("WORKFLOW_EXECUTION_SIGNALED").await == 2;
        assert_eq!(receipts.error.is_in_doubt(), sent);

        let waiting = patient.submit(record(3)).await.unwrap();
        let _successor = Program::worker(&host.queue);
        assert_eq!(waiting.receipt().await.unwrap().status(), Status::Stored);
        let expected: &[u64] = if sent { &[0, 1, 2, 3] } else { &[0, 1, 3] };
        assert_eq!(take(&reader, expected.len()).await, expected);
    });
}
