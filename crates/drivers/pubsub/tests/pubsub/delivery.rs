//! Leases, nacks and acks, through the engine.

use std::{sync::Arc, time::Duration};

use ackline::{
    ErrorKind, HandlerError, Message, PipeOptions, ReaderOptions, Record, RunOptions, Start,
    Stream, WriterOptions,
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use crate::{
    PATIENCE, first_copies, made, next,
    place::{Front, Place, assert_says},
    publish, text,
};

fn until_idle() -> ReaderOptions {
    ReaderOptions { idle: Some(Duration::from_secs(2)), ..ReaderOptions::default() }
}

#[tokio::test]
async fn messages_held_past_the_ack_deadline_are_handled_once() {
    let place = Place::new();
    let stream = made(&place.subscription("&lease=10s")).await;
    publish(&place.topic(""), &["a", "b", "c"]).await;
    let calls = Arc::new(Mutex::new(Vec::new()));
    let seen = calls.clone();
    let handler = move |message: Message| {
        seen.lock().push(text(&message));
        async {
            sleep(Duration::from_secs(15)).await;
            Ok(())
        }
    };
    // The fourth worker keeps a pull open, which would get any message whose lease lapsed.
    let reader = stream.reader(until_idle()).await.unwrap();
    let run = reader.run(RunOptions { concurrency: 4, ..RunOptions::default() }, handler);
    assert_eq!(timeout(PATIENCE, run).await.unwrap().unwrap().handled, 3);
    calls.lock().sort();
    assert_eq!(*calls.lock(), ["a", "b", "c"]);
}

#[tokio::test]
async fn a_nack_never_lets_a_later_message_of_its_key_go_first() {
    let place = Place::new();
    let stream = made(&place.subscription("")).await;
    let records = (1..=30).map(|n| Record::new(n.to_string()).key("k"));
    let _ =
        stream.writer(WriterOptions::default()).await.unwrap().send_many(records).await.unwrap();
    let done = Arc::new(Mutex::new(Vec::new()));
    let log = done.clone();
    let handler = move |message: Message| {
        let number: u32 = text(&message).parse().unwrap();
        let fails = number % 10 == 5 && message.attempt() == 1;
        log.lock().extend((!fails).then_some(number));
        async move { if fails { Err(HandlerError::from("not yet")) } else { Ok(()) } }
    };
    let reader = stream.reader(until_idle()).await.unwrap();
    let run = reader.run(RunOptions { concurrency: 4, ..RunOptions::default() }, handler);
    assert_eq!(timeout(PATIENCE, run).await.unwrap().unwrap().failures, 3);
    assert_eq!(*done.lock(), Vec::from_iter(1..=30));
}

#[tokio::test]
async fn a_nack_waits_for_its_delay_and_counts_as_an_attempt() {
    let place = Place::new();
    let reader = made(&place.subscription("&lease=5m"))
        .await
        .reader(ReaderOptions::default())
        .await
        .unwrap();
    publish(&place.topic(""), &["a"]).await;
    let first = next(&reader).await;
    let nacked = Instant::now();
    first.nack_after(Duration::from_millis(1500));
    let second = next(&reader).await;
    assert!(nacked.elapsed() >= Duration::from_millis(1500));
    assert_eq!((first.attempt(), second.attempt()), (1, 2));
}

#[tokio::test]
async fn a_close_gives_back_what_is_unacked_without_waiting_for_its_lease() {
    let place = Place::new();
    let stream = made(&place.subscription("&lease=10m")).await;
    let values: Vec<_> = (10..60).map(|n| n.to_string()).collect();
    publish(&place.topic(""), &values.iter().map(String::as_str).collect::<Vec<_>>()).await;
    let reader = stream.reader(ReaderOptions::default()).await.unwrap();
    let mut all = first_copies(&reader, 30).await;
    let _held = next(&reader).await;
    reader.close().await.unwrap();
    all.extend(first_copies(&stream.reader(ReaderOptions::default()).await.unwrap(), 20).await);
    all.sort();
    assert_eq!(all, values);
}

#[tokio::test]
async fn a_flush_returns_only_when_the_service_has_confirmed_every_ack() {
    let (place, mut front) = (Place::local(), Front::start(&[]));
    let stream = made(&place.subscription(&(front.option() + "&exactly_once=true"))).await;
    publish(&place.topic(""), &["a", "b"]).await;
    let reader = stream.reader(ReaderOptions::default()).await.unwrap();
    let messages = [next(&reader).await, next(&reader).await];
    let cause = "TRANSIENT_FAILURE_ACK_ID";
    front.fail("Acknowledge", "UNAVAILABLE", 2);
    front.rule(json!({"method": "Acknowledge", "code": "INVALID_ARGUMENT", "times": 2, "first_ack_id": cause}));
    messages[0].ack();
    reader.flush().await.unwrap();
    assert_eq!((front.calls("Acknowledge").len(), reader.stats().stale_acks), (5, 0));

    front.fail("Acknowledge", "PERMISSION_DENIED", -1);
    messages[1].ack();
    assert_eq!(reader.flush().await.unwrap_err().kind(), ErrorKind::Denied);
}

#[tokio::test]
async fn cursors_and_a_pipe_into_the_same_topic_are_refused() {
    let place = Place::new();
    let stream = made(&place.subscription("")).await;
    let from_latest = ReaderOptions { start: Start::Latest, ..ReaderOptions::default() };
    assert_says(stream.reader(from_latest).await.err().unwrap(), &["a queue has no cursors"]);
    let (reader, topic) =
        (stream.reader(until_idle()).await.unwrap(), Stream::new(&place.topic("")).unwrap());
    assert_eq!(
        reader.pipe(&topic, PipeOptions::default()).await.unwrap_err().kind(),
        ErrorKind::Usage
    );
}
