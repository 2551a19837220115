//! What crosses the wire, to Google's client and through a check of the service's limits.

use ackline::{Header, ReaderOptions, Record, Stream, Time, WriterOptions};
use serde_json::{Value, json};

use crate::{
    create, made, next,
    place::{Front, Place},
};

#[tokio::test]
async fn googles_client_reads_our_values_keys_and_headers_as_ordinary_ones() {
    let place = Place::new();
    let writer =
        made(&place.subscription("")).await.writer(WriterOptions::default()).await.unwrap();
    let bytes: Vec<u8> = (0..=255).collect();
    let records = [
        Record::new("plain").key("k").header("a", "é").header("b", ""),
        Record::new(bytes.clone()).key("k"),
    ];
    let _ = writer.send_many(records).await.unwrap();
    assert_eq!(
        place.peer("receive", json!(2)),
        json!([
            {"data": b"plain", "key": "k", "attributes": {"a": "é", "b": ""}},
            {"data": bytes, "key": "k", "attributes": {}},
        ])
    );
}

#[tokio::test]
async fn we_read_what_googles_client_publishes() {
    let place = Place::new();
    let reader =
        made(&place.subscription("")).await.reader(ReaderOptions::default()).await.unwrap();
    let before = Time::now();
    let ids = place.peer(
        "publish",
        json!([
            {"data": [0, 255], "key": "k", "attributes": {"b": "2", "a": "1"}},
            {"data": [], "key": "k", "attributes": {"ackline": "not ours"}},
        ]),
    );
    let expected = [
        Record::new(&b"\0\xff"[..]).key("k").header("a", "1").header("b", "2"),
        Record::new("").key("k").header("ackline", "not ours"),
    ];
    for (record, id) in expected.into_iter().zip(ids.as_array().unwrap()) {
        let message = next(&reader).await;
        let published = message.time().unwrap();
        assert!((published.millis() - before.millis()).abs() < 120_000);
        assert_eq!(Record::from(message.record()), record.time(published));
        assert_eq!(message.id(), Value::as_str(id).map(str::as_bytes));
        message.ack();
    }
}

#[tokio::test]
async fn whatever_the_service_would_refuse_comes_back_unchanged_within_its_limits() {
    let mut null_header = Record::new("null header").header("a", "1").header("a", "2");
    null_header.headers.push(Header { name: "".into(), value: None });
    let records = [
        Record::default(),
        Record::default().key("tombstone"),
        Record::new(""),
        Record::new("empty key").key(""),
        Record::new("binary").key(&b"\xff"[..]).header(&b"\xfe"[..], &b"\xfd"[..]),
        Record::new("long").key("k".repeat(1025)).header("n".repeat(257), "é".repeat(513)),
        Record::new("reserved").header("Google", "1").header("ackline", "2"),
        (0..150).fold(Record::new("many"), |record, n| record.header(format!("h{n}"), "v")),
        null_header,
    ];
    let records = (0..).zip(records).map(|(n, record)| record.time(Time::from_nanos(n)));
    let records: Vec<_> = records.collect();
    let front = Front::start(&[]);
    for ordering in ["&ordering=true", "&ordering=false"] {
        let place = Place::local();
        let stream = made(&place.subscription(&(front.option() + ordering))).await;
        let writer = stream.writer(WriterOptions::default()).await.unwrap();
        let _ = writer.send_many(records.clone()).await.unwrap();
        let reader = stream.reader(ReaderOptions::default()).await.unwrap();
        let mut back = Vec::new();
        for _ in &records {
            back.push(Record::from(next(&reader).await.record()));
        }
        back.sort_by_key(|record| record.time);
        assert_eq!(back, records);
    }
}

#[tokio::test]
async fn requests_are_full_and_within_the_services_limits() {
    let (place, mut front) = (Place::local(), Front::start(&[]));
    create(&place.subscription("&ordering=false")).await;
    let small =
        |keys: usize| (0..2500).map(|n| Record::new("x").key((n % keys).to_string())).collect();
    let large = vec![Record::new(vec![0; 4_000_000]); 3];
    let mut before = 0;
    for (options, records, requests) in
        [("", small(1), 3), ("", small(5), 5), ("&ordering=false", small(2500), 3), ("", large, 3)]
    {
        let stream = Stream::new(&place.topic(&(front.option() + options))).unwrap();
        let _ = stream
            .writer(WriterOptions::default())
            .await
            .unwrap()
            .send_many(records)
            .await
            .unwrap();
        let total = front.calls("Publish").len();
        assert_eq!(total - std::mem::replace(&mut before, total), requests);
    }
}
