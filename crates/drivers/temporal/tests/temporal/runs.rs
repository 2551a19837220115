//! Continue-as-new, pinned runs, closed workflows, resets and reused ids.

use ackline::ErrorKind;
use ackline_testkit::numbered::{self, NOTHING, write};
use serde_json::json;

use crate::{host::Host, *};

#[test]
fn a_follower_a_writer_and_cursors_carry_on_over_continue_as_new() {
    run(async {
        let host = Host::new().await;
        let stream = host.stream();
        let (reader, writer) = (follow(&stream, Start::Beginning).await, writer(&stream).await);
        let mut cursors = Vec::new();
        for round in 0..3 {
            send(&writer, round * 3..round * 3 + 2).await;
            cursors.push(writer.send(record(round * 3 + 2)).await.unwrap().cursor().unwrap());
            host.end("roll").await;
        }
        host.publish("", 9).await;
        assert_eq!(take(&reader, 10).await, numbers(0..10));
        for (cursor, next) in cursors.into_iter().zip([3, 6, 9]) {
            assert_eq!(read(&stream, Start::After(cursor)).await, numbers(next..10));
        }
    });
}

#[test]
fn nothing_is_lost_or_repeated_while_the_workflow_keeps_rolling_over() {
    run(async {
        let host = Host::with(json!({"roll_after": 15})).await;
        let stream = host.stream();
        let first = host.detail("run").await;
        let reader = follow(&stream, Start::Beginning).await;
        let write = async |base: u64, producer: Option<&str>| {
            let options =
                WriterOptions { producer: producer.map(Into::into), ..Default::default() };
            let writer = stream.writer(options).await.unwrap();
            for number in (base..base + 100).step_by(5) {
                assert_eq!(send(&writer, number..number + 5).await, (5, 0));
            }
        };
        let (read, (), ()) =
            tokio::join!(take(&reader, 200), write(0, None), write(100, Some("p")));
        assert_eq!(read_all(&stream).await, read);
        let (plain, produced): (Vec<u64>, Vec<u64>) = read.iter().partition(|n| **n < 100);
        assert_eq!((plain, produced), (numbers(0..100), numbers(100..200)));
        assert_ne!(host.detail("run").await, first);
    });
}

#[test]
fn a_cursor_finds_in_its_own_run_what_a_later_one_has_truncated() {
    run(async {
        let host = Host::new().await;
        let stream = host.stream();
        let empty = stream.latest().await.unwrap();
        write(&stream, 0..3).await;
        host.end("roll").await;
        write(&stream, 3..5).await;
        host.truncate(3).await;
        assert_eq!(read(&stream, Start::After(empty.clone())).await, numbers(0..5));
        host.truncate(4).await;
        let reader = follow(&stream, Start::After(empty)).await;
        assert_eq!(take(&reader, 3).await, numbers(0..3));
        assert_says(&reader.next().await.unwrap_err(), ErrorKind::Expired, "1 unread");
    });
}

#[test]
fn a_cursor_of_a_deleted_run_holds_while_the_next_run_is_there() {
    run(async {
        let host = Host::new().await;
        let stream = host.stream();
        write(&stream, 0..2).await;
        let cursor = stream.latest().await.unwrap();
        write(&stream, 2..4).await;
        let delete = async |run: String| {
            host.command(&["delete", "--run-id", &run]).await;
            let pinned = host.with_options(&format!("run={run}"));
            until(async || pinned.info().await.is_err()).await;
        };
        delete(host.end("roll").await).await;
        assert_eq!(read(&stream, Start::After(cursor.clone())).await, [2, 3]);
        delete(host.end("roll").await).await;
        assert_says(&refusal(&stream, &cursor).await, ErrorKind::Cursor, "no longer has the runs");
    });
}

#[test]
fn a_pinned_reader_and_writer_end_with_their_run() {
    run(async {
        let host = Host::new().await;
        let pinned = host.with_options(&format!("run={}", host.detail("run").await));
        let (reader, writer) = (follow(&pinned, Start::Beginning).await, writer(&pinned).await);
        send(&writer, 0..3).await;
        host.end("roll").await;
        write(&host.stream(), 3..5).await;
        assert_eq!(drain(reader).await, numbers(0..3));
        assert_eq!(read_all(&pinned).await, numbers(0..3));
        let error = writer.send(record(9)).await.unwrap_err();
        assert_says(&error, ErrorKind::Conflict, "continued as new");
        assert!(!error.is_in_doubt());
        let later = host.stream().latest().await.unwrap();
        assert_says(&refusal(&pinned, &later).await, ErrorKind::Cursor, "does not lead to");
        assert_eq!(read_all(&host.stream()).await, numbers(0..5));
    });
}

#[test]
fn a_closed_workflow_is_drained_and_takes_no_more() {
    run(async {
        for status in ["completed", "terminated"] {
            let host = Host::new().await;
            let stream = host.stream();
            let (early, writer) = (follow(&stream, Start::Beginning).await, writer(&stream).await);
            let padded = (0..12).map(|n| format!("{n}{}", " ".repeat(100_000)));
            writer.send_many(padded).await.unwrap();
            match status {
                "completed" => host.end("finish").await,
                _ => host.command(&["terminate"]).await,
            };
            assert_eq!(drain(early).await, numbers(0..12));
            assert_eq!(drain(follow(&stream, Start::Beginning).await).await, numbers(0..12));
            assert_eq!(drain(follow(&stream, Start::Latest).await).await, NOTHING);
            assert_says(&writer.send("late").await.unwrap_err(), ErrorKind::Conflict, status);
            let error = stream.writer(WriterOptions::default()).await.unwrap_err();
            assert_says(&error, ErrorKind::Conflict, status);
        }
    });
}

#[test]
fn a_reset_is_reported_even_where_the_new_run_has_as_many_items() {
    run(async {
        let host = Host::new().await;
        let stream = host.stream();
        write(&stream, 0..3).await;
        let (reader, cursor) =
            (follow(&stream, Start::Beginning).await, stream.latest().await.unwrap());
        let old = host.detail("run").await;
        host.reset(false).await;
        write(&stream, 10..15).await;
        assert_eq!(take(&reader, 3).await, numbers(0..3));
        let new = format!("was reset, into run {}", host.detail("run").await);
        assert_says(&reader.next().await.unwrap_err(), ErrorKind::Cursor, &new);
        assert_says(&refusal(&stream, &cursor).await, ErrorKind::Cursor, &new);
        assert_eq!(read_all(&host.with_options(&format!("run={old}"))).await, numbers(0..3));

        host.end("roll").await;
        assert_says(&refusal(&stream, &cursor).await, ErrorKind::Cursor, &new);
        let restarting = host.with_options("on_reset=restart");
        assert_eq!(read(&restarting, Start::After(cursor)).await, numbers(10..15));
    });
}

#[test]
fn a_reader_can_go_on_through_a_chain_of_two_resets() {
    run(async {
        let host = Host::new().await;
        let stream = host.with_options("on_reset=restart");
        write(&stream, 0..4).await;
        let reader = follow(&stream, Start::Beginning).await;
        let next = async |expected: &[u64]| {
            let messages = numbered::take(&reader, expected.len()).await;
            assert_eq!(messages.iter().map(number).collect::<Vec<_>>(), expected);
            messages.iter().for_each(|message| message.ack());
            reader.checkpoint().unwrap()
        };
        let first = next(&[0, 1, 2, 3]).await;
        host.reset(true).await;
        write(&stream, 4..5).await;
        let second = next(&[0, 1, 2, 3, 4]).await;
        assert_eq!(read(&host.stream(), Start::After(second.clone())).await, NOTHING);
        host.reset(false).await;
        write(&stream, 20..22).await;
        let third = next(&[20, 21]).await;

        write(&stream, 22..23).await;
        assert_eq!(read(&host.stream(), Start::After(third)).await, [22]);
        for stale in [first, second] {
            assert_says(&refusal(&host.stream(), &stale).await, ErrorKind::Cursor, "was reset");
            assert_eq!(read(&stream, Start::After(stale)).await, numbers(20..23));
        }
    });
}

#[test]
fn continuing_as_new_without_the_stream_is_reported() {
    run(async {
        let host = Host::new().await;
        let (stream, restarting) = (host.stream(), host.with_options("on_reset=restart"));
        let writer = writer(&stream).await;
        let cursor = writer.send(record(0)).await.unwrap().cursor().unwrap();
        send(&writer, 1..2).await;
        host.end("drop").await;
        send(&writer, 2..7).await;
        assert_says(&refusal(&stream, &cursor).await, ErrorKind::Cursor, "without passing");
        let reader = follow(&stream, Start::After(cursor.clone())).await;
        assert_eq!(take(&reader, 1).await, [1]);
        assert_says(&reader.next().await.unwrap_err(), ErrorKind::Cursor, "without passing");
        assert_eq!(take(&follow(&restarting, Start::After(cursor)).await, 6).await, numbers(1..7));
    });
}

#[test]
fn a_new_workflow_under_the_same_id_is_reported() {
    run(async {
        let host = Host::new().await;
        let stream = host.with_options("on_reset=restart");
        let (reader, writer) = (follow(&stream, Start::Beginning).await, writer(&stream).await);
        send(&writer, 0..2).await;
        let cursor = stream.latest().await.unwrap();
        let start = ["start", "--type", "Host", "--task-queue", &host.queue, "-i", "{}"];
        host.command(&[&start[..], &["--id-conflict-policy", "TerminateExisting"]].concat()).await;
        write(&stream, 10..15).await;
        assert_eq!(take(&reader, 2).await, [0, 1]);
        assert_says(&reader.next().await.unwrap_err(), ErrorKind::Cursor, "a new workflow");
        assert_says(
            &writer.send(record(2)).await.unwrap_err(),
            ErrorKind::Cursor,
            "a new workflow",
        );
        assert_says(&refusal(&stream, &cursor).await, ErrorKind::Cursor, "an earlier one");
        assert_eq!(read_all(&stream).await, numbers(10..15));
    });
}
