//! The server's limits on signals, histories and polls.

use ackline::{ErrorKind, Record};
use futures_util::future::join_all;

use crate::{host::Host, *};

#[test]
fn the_largest_message_that_is_let_through_is_stored_and_read() {
    run(async {
        let host = Host::new().await;
        let writer = writer(&host.stream()).await;
        let error = writer.send(vec![1; 1_570_000]).await.unwrap_err();
        assert_says(&error, ErrorKind::TooLarge, "over the limit of 2097152");
        let in_headers = Record::new("").header("b", vec![1; 800_000]).header("a", "");
        assert_eq!(writer.send(in_headers).await.unwrap_err().kind(), ErrorKind::TooLarge);
        assert_eq!(host.events("WORKFLOW_EXECUTION_SIGNALED").await, 0);

        let largest = vec![1; writer.largest_value(b"", 2 << 20)];
        assert!(largest.len() > 1_569_000, "{}", largest.len());
        writer.send(largest.clone()).await.unwrap();
        let reader = follow(&host.stream(), Start::Beginning).await;
        assert!(reader.next().await.unwrap().unwrap().value() == Some(&largest));
    });
}

#[test]
fn a_limit_that_is_set_above_the_servers_fails_only_the_large_message() {
    run(async {
        let stream = Host::new().await.with_options("signal_limit=16MiB");
        let writer = writer(&stream).await;
        for size in [2_000_000, 4_000_000] {
            let error = writer.send(vec![1; size]).await.unwrap_err();
            assert_says(&error, ErrorKind::TooLarge, "signal_limit");
            assert!(!error.is_in_doubt());
        }
        send(&writer, 0..2).await;
        assert_eq!(read_all(&stream).await, [0, 1]);
    });
}

#[test]
fn a_writer_stops_short_of_the_history_limits_until_the_workflow_rolls_over() {
    run(async {
        for (query, option) in
            [("history_limit=64KiB", "`history_limit`"), ("event_limit=20", "`event_limit`")]
        {
            let host = Host::new().await;
            let once = ackline::RetryPolicy::default().with_max_attempts(3);
            let hasty = writer(&host.with_options(query).with_retry(once)).await;
            let padded = |n: u64| format!("{n:<10000}");
            let mut count = 0;
            let error = loop {
                match hasty.send(padded(count)).await {
                    Ok(_) => count += 1,
                    Err(error) => break error,
                }
                assert!(count < 10, "the limit is not kept");
            };
            assert_says(&error, ErrorKind::Transient, option);
            assert!(count > 1 && !error.is_in_doubt());

            let patient = writer(&host.with_options(query)).await;
            let waiting = patient.submit(padded(count)).await.unwrap();
            host.truncate(count).await;
            host.end("roll").await;
            waiting.receipt().await.unwrap();
            assert_eq!(read_all(&host.stream()).await, [count]);
        }
    });
}

#[test]
fn more_followers_than_the_server_takes_polls_add_nothing_to_the_history() {
    run(async {
        let host = Host::new().await;
        let stream = host.stream();
        stream.latest().await.unwrap();
        let idle = host.detail("history events").await;
        let readers = join_all((0..25).map(|_| follow(&stream, Start::Beginning))).await;
        assert_eq!(host.detail("history events").await, idle);
        let writer = writer(&stream).await;
        for number in 0..5 {
            send(&writer, number..number + 1).await;
            for read in join_all(readers.iter().map(|reader| take(reader, 1))).await {
                assert_eq!(read, [number]);
            }
        }
        assert_eq!(host.events("WORKFLOW_EXECUTION_UPDATE").await, 0);
        assert_eq!(host.events("WORKFLOW_EXECUTION_SIGNALED").await, 5);
    });
}
