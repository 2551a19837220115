//! Messages survive the trip, and cross to and from boto3.

use ackline::{Bytes, ErrorKind, Header, Record, Status, Time, WriterOptions};
use serde_json::{Value, json};

use crate::{
    account::{Scratch, numbered, read, soon, text, write},
    boto3::Boto3,
};

/// Each has a time of its own, by which it is found again.
fn awkward() -> Vec<Record> {
    let all_bytes: Vec<u8> = (0..=255).collect();
    let mut nulls = Record::default().header("a", "");
    nulls.headers.push(Header { name: Bytes::from_static(b"\xff"), value: None });
    let many = (0..30).fold(Record::new("many"), |record, n| record.header(format!("h{n}"), "v"));
    let records = [
        Record::new("plain é\r\n\t\"<&>%+ "),
        Record::new("\u{1}"),
        Record::new("\u{ffff}"),
        Record::new(all_bytes.clone()).key(all_bytes.clone()).header("blob", all_bytes),
        Record::new("").key(""),
        nulls,
        Record::new("(null)").key("ackline.keyless"),
        Record::new("v")
            .key("a key with spaces")
            .header("b", "1")
            .header("a", "2")
            .header("b", "3"),
        Record::new("v").key("k".repeat(129)).header("AWS.x", "1").header("a b", "\0"),
        Record::new("AAAA").header("ackline", r#"{"value":"base64"}"#).header("ackline.1", "x"),
        many,
    ];
    let stamp =
        |(n, record): (i64, Record)| record.time(Time::from_nanos(1_700_000_000_123_456_000 + n));
    (0..).zip(records).map(stamp).collect()
}

async fn awkward_messages_survive(stream: Scratch) {
    let sent = awkward();
    write(&stream, &sent).await;
    let mut received = read(&stream, sent.len()).await;
    received.sort_by_key(|record| record.time);
    assert_eq!(received, sent);
    stream.emptied().await;
}

#[tokio::test]
async fn awkward_messages_survive_a_standard_queue() {
    awkward_messages_survive(Scratch::queue("").await).await;
}

#[tokio::test]
async fn awkward_messages_survive_a_fifo_queue() {
    awkward_messages_survive(Scratch::queue(".fifo").await).await;
}

#[tokio::test]
async fn awkward_messages_survive_topics_with_and_without_raw_delivery() {
    for (suffix, raw) in [("", true), ("", false), (".fifo", true), (".fifo", false)] {
        awkward_messages_survive(Scratch::subscription(suffix, raw).await).await;
    }
}

#[tokio::test]
async fn binary_and_empty_values_leave_their_neighbours_plain_text() {
    let queue = Scratch::queue("").await;
    let mut sent: Vec<_> = numbered(7).collect();
    sent.extend([Record::new("\u{1}"), Record::new(vec![0xff]), Record::new("")]);
    write(&queue, &sent).await;
    let mut values: Vec<_> =
        read(&queue, 10).await.into_iter().map(|record| record.value).collect();
    let mut expected: Vec<_> = sent.iter().map(|record| record.value.clone()).collect();
    values.sort();
    expected.sort();
    assert_eq!(values, expected);

    write(&queue, &sent).await;
    let seen = Boto3::start().take(&queue.detail("url").await, 10).await;
    let bare = seen.iter().filter(|message| message.get("MessageAttributes").is_none());
    let mut bare: Vec<_> = bare.map(|message| message["Body"].as_str().unwrap()).collect();
    bare.sort();
    assert_eq!(bare, ["0", "1", "2", "3", "4", "5", "6"]);
}

#[tokio::test]
async fn boto3_sees_headers_as_attributes_and_the_key_as_the_group() {
    let queue = Scratch::queue(".fifo").await;
    write(&queue, &[Record::new("é").key("customer-7").header("colour", "red")]).await;
    let seen = &Boto3::start().take(&queue.detail("url").await, 1).await[0];
    assert_eq!(
        (&seen["Body"], &seen["Attributes"]["MessageGroupId"]),
        (&json!("é"), &json!("customer-7"))
    );
    assert_eq!(
        seen["MessageAttributes"],
        json!({"colour": {"DataType": "String", "StringValue": "red"}})
    );
}

#[tokio::test]
async fn attributes_of_each_type_from_boto3_become_headers() {
    let queue = Scratch::queue(".fifo").await;
    let message = json!({
        "MessageBody": "é",
        "MessageGroupId": "g",
        "MessageDeduplicationId": "d",
        "MessageAttributes": {
            "text": {"DataType": "String", "StringValue": "red"},
            "count": {"DataType": "Number", "StringValue": "7"},
            "blob": {"DataType": "Binary", "BinaryValue": {"base64": "AP8="}},
        },
    });
    Boto3::start().send(&queue.detail("url").await, message).await;
    let record = read(&queue, 1).await.remove(0);
    let time = record.time.unwrap();
    assert!((Time::now().millis() - time.millis()).abs() < 600_000, "{time}");
    let expected = Record::new("é").key("g").time(time).header("blob", vec![0, 0xff]);
    assert_eq!(record, expected.header("count", "7").header("text", "red"));
}

#[tokio::test]
async fn messages_cross_a_topic_both_ways_with_and_without_raw_delivery() {
    let mut boto3 = Boto3::start();
    for raw in [true, false] {
        let stream = Scratch::subscription("", raw).await;
        let message = json!({
            "TopicArn": stream.detail("topic").await,
            "Message": r#"{"id": 1}"#,
            "MessageAttributes": {"colour": {"DataType": "String", "StringValue": "red"}},
        });
        boto3.call("sns", "publish", message).await;
        let record = Record { time: None, ..read(&stream.part(1), 1).await.remove(0) };
        assert_eq!(record, Record::new(r#"{"id": 1}"#).header("colour", "red"));

        write(&stream.part(0), &[record]).await;
        let seen = &boto3.take(&stream.detail("url").await, 1).await[0];
        let body = seen["Body"].as_str().unwrap();
        if raw {
            assert_eq!(body, r#"{"id": 1}"#);
            assert_eq!(seen["MessageAttributes"]["colour"]["StringValue"], "red");
        } else {
            let envelope: Value = serde_json::from_str(body).unwrap();
            assert_eq!(envelope["Message"], r#"{"id": 1}"#);
            assert_eq!(envelope["MessageAttributes"]["colour"]["Value"], "red");
        }
    }
}

#[tokio::test]
async fn a_users_copy_of_an_envelope_is_not_unwrapped() {
    let (wrapped, raw) =
        (Scratch::subscription("", false).await, Scratch::subscription("", true).await);
    write(&wrapped, &[Record::new("inner")]).await;
    let envelope = read(&wrapped.with(&["unwrap=false"]), 1).await.remove(0);
    assert_eq!(serde_json::from_str::<Value>(text(&envelope)).unwrap()["Message"], "inner");

    let copy = [Record::new(text(&envelope).to_owned())];
    for (destination, source) in [(&*wrapped, &wrapped), (&*raw, &raw), (&raw.part(1), &raw)] {
        write(destination, &copy).await;
        assert_eq!(text(&read(source, 1).await[0]), text(&envelope));
    }

    let similar =
        json!({"Type": "Notification", "Message": "mine", "TopicArn": raw.detail("topic").await});
    Boto3::start()
        .send(&raw.detail("url").await, json!({"MessageBody": similar.to_string()}))
        .await;
    assert_eq!(text(&read(&raw, 1).await[0]), similar.to_string());
}

#[tokio::test]
async fn equal_messages_are_both_stored_under_content_based_deduplication() {
    let queue = Scratch::queue(".fifo").await;
    let change = json!({"QueueUrl": queue.detail("url").await, "Attributes": {"ContentBasedDeduplication": "true"}});
    Boto3::start().call("sqs", "set_queue_attributes", change).await;
    write(&queue, &["same".into(), "same".into()]).await;
    write(&queue, &["same".into(), "last".into()]).await;
    assert_eq!(
        read(&queue, 4).await.iter().map(text).collect::<Vec<_>>(),
        ["same", "same", "same", "last"]
    );
}

#[tokio::test]
async fn a_message_at_the_size_limit_is_stored_and_one_byte_more_is_refused() {
    for stream in [Scratch::queue("").await, Scratch::subscription("", true).await] {
        let destination = stream.part(0);
        let limit: usize =
            destination.info().await.unwrap().details["max_message_bytes"].parse().unwrap();
        // The attribute counts as its name, its type `String` and its value.
        let sized = |size: usize| Record::new("x".repeat(size - 8)).header("a", "b");
        let binary = Record::new(vec![0; limit / 4 * 3]);
        let writer = destination.writer(WriterOptions::default()).await.unwrap();
        for record in [sized(limit + 1), binary] {
            let error = writer.send(record).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::TooLarge);
            assert!(
                error.to_string().contains(&format!("MaximumMessageSize of {limit}")),
                "{error}"
            );
        }
        let fitting = [limit, limit / 3 + 1, limit / 3 + 1, limit / 3 + 1];
        assert_eq!(
            soon(writer.send_many(fitting.map(sized))).await.unwrap().count(Status::Stored),
            4
        );
        writer.close().await.unwrap();
        let mut sizes: Vec<_> = read(&stream, 4).await.iter().map(|r| text(r).len() + 8).collect();
        sizes.sort_by(|a, b| b.cmp(a));
        assert_eq!(sizes, fitting);
    }
}
