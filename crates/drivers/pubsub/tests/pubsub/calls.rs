//! Single calls of the driver, with no engine to retry them.

use std::time::Duration;

use ackline::{
    ErrorClass, ErrorKind, Record, Stream, WriterOptions,
    driver::{Budget, QueueEvent, Settle},
};
use serde_json::json;
use tokio::{runtime::Handle, time::timeout};

use crate::{
    BUDGET, PATIENCE, create,
    place::{Front, Place, assert_says, proxy},
    publish, pull, receipts, send, sink, source, until, values,
};

#[tokio::test]
async fn an_idle_pull_is_nothing_yet_however_the_server_ends_it() {
    let (place, mut front) = (Place::local(), Front::start(&[]));
    create(&place.subscription("")).await;
    let source = source(&place.subscription(&front.option())).await.unwrap();
    front.fail("Pull", "DEADLINE_EXCEEDED", 1);
    front.fail("Pull", "SILENCE", 1);
    for _ in 0..3 {
        assert!(matches!(source.receive(BUDGET).await, Ok(QueueEvent::Idle)));
    }
    assert_eq!(front.calls("Pull").len(), 3);
}

#[tokio::test]
async fn a_dead_connection_is_not_taken_for_an_idle_subscription() {
    let (place, proxy) = (Place::local(), proxy());
    create(&place.subscription("")).await;
    let options = format!("&endpoint=http://{}&request_timeout=3s", proxy.address());
    let source = source(&place.subscription(&options)).await.unwrap();
    proxy.freeze();
    assert_eq!(source.receive(BUDGET).await.unwrap_err().class(), ErrorClass::Connection);
}

#[tokio::test]
async fn a_pull_keeps_to_its_budget_and_can_bring_more_than_grpcs_default_limit() {
    let place = Place::new();
    create(&place.subscription("")).await;
    let large = "x".repeat(5 << 20);
    publish(&place.topic(""), &[&large]).await;
    let source = source(&place.subscription("")).await.unwrap();
    assert!(values(&pull(&*source, 1).await) == [&large]);

    publish(&place.topic(""), &["a"; 10]).await;
    for (budget, most) in
        [(Budget { bytes: 1 << 20, ..BUDGET }, 1), (Budget { messages: 3, ..BUDGET }, 3)]
    {
        let next = async {
            loop {
                if let QueueEvent::Messages(leased) = source.receive(budget).await.unwrap() {
                    break leased.batch.len();
                }
            }
        };
        assert!(timeout(PATIENCE, next).await.unwrap() <= most);
    }
}

#[tokio::test]
async fn the_ack_of_a_lapsed_lease_is_reported_alone_where_the_subscription_confirms_each() {
    let place = Place::new();
    create(&place.subscription("&exactly_once=true&ordering=false&lease=5m")).await;
    publish(&place.topic(""), &["a", "b", "c"]).await;
    let source = source(&place.subscription("")).await.unwrap();
    let first = pull(&*source, 3).await;
    source.settle(&receipts(&first[1..2]), &Settle::Release(Duration::ZERO)).await.unwrap();
    let again = pull(&*source, 1).await;
    assert_eq!((values(&again), &again[0].1.id), (vec!["b"], &first[1].1.id));

    let failed = source.settle(&receipts(&first), &Settle::Ack).await.unwrap();
    let failed: Vec<_> = failed.iter().map(|(index, error)| (*index, error.kind())).collect();
    assert_eq!(failed, [(1, ErrorKind::Expired)]);
    assert!(source.settle(&receipts(&again), &Settle::Ack).await.unwrap().is_empty());
}

#[tokio::test]
async fn an_ack_that_fails_for_now_can_be_retried_and_an_outage_confirms_none() {
    let (place, mut front) = (Place::local(), Front::start(&[]));
    create(&place.subscription("")).await;
    publish(&place.topic(""), &["a", "b"]).await;
    let source = source(&place.subscription(&front.option())).await.unwrap();
    let receipts = receipts(&pull(&*source, 2).await);
    for (code, indexes) in [("UNAVAILABLE", &[0, 1][..]), ("INVALID_ARGUMENT", &[0])] {
        let cause = "TRANSIENT_FAILURE_UNORDERED_ACK_ID";
        front.rule(
            json!({"method": "Acknowledge", "code": code, "times": 1, "first_ack_id": cause}),
        );
        let failed = source.settle(&receipts, &Settle::Ack).await.unwrap();
        assert!(failed.iter().all(|(_, error)| error.class() == ErrorClass::Transient));
        assert!(failed.iter().map(|(index, _)| index).eq(indexes));
    }
}

#[tokio::test]
async fn deliveries_are_counted_only_under_a_dead_letter_policy() {
    let (counted, plain) = (Place::new(), Place::new());
    create(&plain.subscription("")).await;
    let dead = format!("projects/{}/topics/{}", plain.project, plain.name);
    counted.peer(
        "subscribe",
        json!({"dead_letter_policy": {"dead_letter_topic": dead, "max_delivery_attempts": 5}}),
    );
    for (place, counts) in [(&counted, [Some(1), Some(2)]), (&plain, [None, None])] {
        publish(&place.topic(""), &["a"]).await;
        let source = source(&place.subscription("")).await.unwrap();
        for count in counts {
            let pulled = pull(&*source, 1).await;
            assert_eq!(pulled[0].1.count, count);
            source.settle(&receipts(&pulled), &Settle::Release(Duration::ZERO)).await.unwrap();
        }
    }
}

#[tokio::test]
async fn the_largest_message_that_passes_the_check_fits_a_request() {
    let (place, front) = (Place::local(), Front::start(&[]));
    create(&place.subscription("")).await;
    let sink = sink(&place.topic(&front.option())).await.unwrap();
    let bytes = ackline::Bytes::from(vec![b'x'; 10_000_000]);
    let record =
        |size| Record::new(bytes.slice(..size)).key("k".repeat(1024)).header("h", "v".repeat(1024));
    let error = sink.check(record(10_000_000).view()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TooLarge);
    assert_says(error, &["10 MB"]);
    let largest =
        (9_997_000..9_998_000).rev().find(|size| sink.check(record(*size).view()).is_ok());
    assert!(send(&*sink, &[record(largest.unwrap())]).await[0].is_none());
}

#[tokio::test]
async fn a_message_that_the_topic_refuses_fails_alone_and_holds_back_only_its_key() {
    let (place, mut front) = (Place::local(), Front::start(&[]));
    create(&place.subscription("&ordering=false")).await;
    front.rule(
        json!({"method": "Publish", "code": "INVALID_ARGUMENT", "times": -1, "holding": "BAD"}),
    );
    let stream = Stream::new(&place.topic(&front.option())).unwrap();
    let writer = stream.writer(WriterOptions::default()).await.unwrap();
    let kinds = async |records: &[Record]| -> Vec<_> {
        let receipts = writer.send_many(records.to_vec()).await.unwrap_err().receipts;
        receipts.iter().map(|receipt| Some(receipt.error()?.kind())).collect()
    };
    let (rejected, held) = (Some(ErrorKind::Rejected), Some(ErrorKind::HeldBack));
    let keyless = ["1", "BAD", "2", "3", "BAD"].map(Record::new);
    assert_eq!(kinds(&keyless).await, [None, rejected, None, None, rejected]);
    let keyed = ["4", "BAD", "5", "6"].map(|value| Record::new(value).key("k"));
    assert_eq!(kinds(&keyed).await, [None, rejected, held, held]);
    let source = source(&place.subscription("")).await.unwrap();
    assert_eq!(values(&pull(&*source, 4).await), ["1", "2", "3", "4"]);
}

#[tokio::test]
async fn a_publish_whose_reply_is_lost_is_in_doubt() {
    let (place, proxy) = (Place::local(), proxy());
    create(&place.subscription("")).await;
    let sink = sink(&place.topic(&format!("&endpoint=http://{}", proxy.address()))).await.unwrap();
    proxy.drop_reply_to("marked");
    let error = send(&*sink, &["marked".into()]).await.remove(0).unwrap();
    assert_eq!((error.class(), error.is_in_doubt()), (ErrorClass::Connection, true));
    assert_eq!(proxy.dropped_replies(), 1);
}

/// Every socket belongs to a task, so counting the tasks of this test's runtime counts both.
#[tokio::test]
async fn reconnects_leave_no_task_behind_even_on_a_frozen_connection() {
    let settles_at = |count| until(move || Handle::current().metrics().num_alive_tasks() <= count);
    let (place, proxy) = (Place::local(), proxy());
    create(&place.subscription("")).await;
    settles_at(0).await;
    let address =
        place.subscription(&format!("&endpoint=http://{}&request_timeout=2s", proxy.address()));
    let (sink, source) = (sink(&address).await.unwrap(), source(&address).await.unwrap());
    let working = Handle::current().metrics().num_alive_tasks();

    for _ in 0..20 {
        proxy.cut();
        sink.reconnect().await.unwrap();
        source.reconnect().await.unwrap();
        assert!(send(&*sink, &["a".into()]).await[0].is_none());
        pull(&*source, 1).await;
    }
    assert_eq!(proxy.connections(), 42);
    settles_at(working).await;

    proxy.freeze();
    assert!(send(&*sink, &["a".into()]).await[0].is_some());
    sink.reconnect().await.unwrap();
    source.close().await.unwrap();
    settles_at(0).await;
}

#[tokio::test]
async fn a_topic_has_one_identity_through_every_endpoint_and_subscription() {
    let identity = async |address: &str| crate::driver(address).identity().await.unwrap();
    // An address that names its topic is not looked up, so nothing connects to these.
    let own = identity("pubsub://p/orders?endpoint=127.0.0.1:1").await;
    assert_eq!(identity("pubsub://p/orders?endpoint=127.0.0.1:2&subscription=mail").await, own);
    assert_ne!(identity("pubsub://q/orders?endpoint=127.0.0.1:1").await, own);
    let emulated = identity("pubsub://p/orders?endpoint=http://127.0.0.1:1").await;
    assert_ne!(emulated, own);
    assert_ne!(identity("pubsub://p/orders?endpoint=http://127.0.0.1:2").await, emulated);

    let place = Place::new();
    create(&place.subscription("")).await;
    let alone = place.subscription("").replace(&format!("/{}?", place.name), "?");
    assert_eq!(identity(&alone).await, identity(&place.topic("")).await);
}
