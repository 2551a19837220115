//! Topics, truncation, and streams that are not there.

use ackline::{ErrorKind, Record, Time};
use ackline_testkit::numbered::{self, NOTHING, write};
use serde_json::json;

use crate::{
    host::{Host, server},
    *,
};

#[test]
fn topics_share_offsets_and_cursors() {
    run(async {
        let host = Host::new().await;
        let [a, b, both] =
            ["topic=a", "topic=b", "topic=a,b"].map(|query| host.with_options(query));
        write(&a, 0..2).await;
        let between = host.stream().latest().await.unwrap();
        write(&b, 2..4).await;
        host.publish("a", 4).await;
        write(&host.stream(), 5..6).await;
        numbered::write_all(&host.stream(), [record(6).header("temporal-topic", "b")]).await;
        host.publish("c", 7).await;

        assert_eq!(read_all(&a).await, [0, 1, 4]);
        assert_eq!(read(&a, Start::After(between)).await, [4]);
        assert_eq!(read(&b, Start::Last(2)).await, [3, 6]);
        assert_eq!(read_all(&both).await, [0, 1, 2, 3, 4, 6]);
        assert_eq!(read_all(&host.with_options("topic=none")).await, NOTHING);
        for message in numbered::take(&follow(&a, Start::Beginning).await, 3).await {
            assert!(message.record().headers.is_empty());
            assert_eq!(message.mark().unwrap().position.offset, number(&message) + 1);
        }
        let all = numbered::take(&follow(&host.stream(), Start::Beginning).await, 8).await;
        let topic = |message: &ackline::Message| {
            message.record().headers.get(b"temporal-topic").unwrap_or(b"-").to_vec()
        };
        assert_eq!(all.iter().flat_map(topic).collect::<Vec<u8>>(), b"aabba-bc");
        let error = both.writer(WriterOptions::default()).await.unwrap_err();
        assert_says(&error, ErrorKind::Usage, "several topics");
    });
}

#[test]
fn a_stream_of_many_pages_is_read_whole() {
    run(async {
        let stream = Host::new().await.stream();
        numbered::write_all(&stream, (0..3000).map(|n| Record::new(format!("{n:<1000}")))).await;
        assert_eq!(read_all(&stream).await, numbers(0..3000));
    });
}

#[test]
fn truncation_is_reported_to_a_cursor_and_the_beginning_moves() {
    run(async {
        let host = Host::new().await;
        let stream = host.with_options("topic=t");
        let empty = stream.latest().await.unwrap();
        write(&stream, 0..4).await;
        let at_four = stream.latest().await.unwrap();
        write(&stream, 4..6).await;
        host.truncate(4).await;
        assert_says(&refusal(&stream, &empty).await, ErrorKind::Expired, "4 unread messages");
        assert_eq!(read(&stream, Start::After(at_four.clone())).await, [4, 5]);
        assert_eq!(read_all(&stream).await, [4, 5]);
        let shard = &stream.info().await.unwrap().shards[0];
        assert_eq!((shard.oldest, shard.head), (4, 6));

        host.truncate(6).await;
        assert_says(&refusal(&stream, &at_four).await, ErrorKind::Expired, "truncated");
        assert_eq!(read_all(&stream).await, NOTHING);
    });
}

#[test]
fn truncation_ahead_of_a_follower_is_reported() {
    run(async {
        let stream = Host::with(json!({"keep": 3})).await.stream();
        let (reader, writer) = (follow(&stream, Start::Beginning).await, writer(&stream).await);
        send(&writer, 0..2).await;
        assert_eq!(take(&reader, 2).await, [0, 1]);
        assert_eq!(send(&writer, 2..10).await, (8, 0));
        assert_says(&reader.next().await.unwrap_err(), ErrorKind::Expired, "5 unread messages");
    });
}

#[test]
fn latest_before_the_start_is_the_beginning() {
    run(async {
        let host = Host::unstarted();
        let stream = host.stream();
        let before = stream.latest().await.unwrap();
        assert_says(&refusal(&stream, &before).await, ErrorKind::NotFound, "there is no workflow");
        host.start("Host", json!({})).await;
        write(&stream, 0..3).await;
        host.end("roll").await;
        write(&stream, 3..5).await;
        assert_eq!(read(&stream, Start::After(before.clone())).await, numbers(0..5));
        host.end("drop").await;
        assert_says(&refusal(&stream, &before).await, ErrorKind::Cursor, "without passing");
    });
}

#[test]
fn what_is_missing_is_named() {
    run(async {
        let host = Host::unstarted();
        let error = host.stream().writer(WriterOptions::default()).await.unwrap_err();
        assert_says(&error, ErrorKind::NotFound, &format!("no workflow `{}`", host.id));
        let elsewhere = Stream::new(&format!("temporal://{}/nowhere/job", server())).unwrap();
        assert_says(
            &elsewhere.latest().await.unwrap_err(),
            ErrorKind::Usage,
            "no namespace `nowhere`",
        );

        host.start("Plain", json!({})).await;
        let pinned = host.with_options(&format!("run={}", uuid::Uuid::new_v4()));
        assert_says(&pinned.info().await.unwrap_err(), ErrorKind::NotFound, "has no run");
        for error in [
            host.stream().writer(WriterOptions::default()).await.unwrap_err(),
            host.stream().reader(ReaderOptions::default()).await.unwrap_err(),
        ] {
            assert_says(&error, ErrorKind::Unsupported, "hosts no stream");
        }
        assert_eq!(host.events("WORKFLOW_EXECUTION_SIGNALED").await, 0);
    });
}

#[test]
fn a_start_by_time_is_refused_among_items_that_have_none() {
    run(async {
        let host = Host::new().await;
        host.publish("stock", 0).await;
        write(&host.with_options("topic=ours"), 1..3).await;
        let start = Start::Since(Time::from_nanos(0));
        assert_eq!(read(&host.with_options("topic=ours"), start.clone()).await, [1, 2]);
        let error = host.stream().reader(ReaderOptions { start, ..Default::default() }).await;
        assert_says(&error.unwrap_err(), ErrorKind::Unsupported, "offset 0 has no time");
    });
}
