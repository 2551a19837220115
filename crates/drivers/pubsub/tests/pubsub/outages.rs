//! Writers and readers through a broken, frozen or throttling service.

use std::time::Duration;

use ackline::{ErrorKind, ReaderOptions, Record, Status, Stream, Writer, WriterOptions};
use ackline_testkit::proxy::Proxy;
use tokio::time::sleep;

use crate::{
    first_copies, made, next,
    place::{Front, Place, assert_says, proxy},
    text, until,
};

async fn through(proxy: &Proxy, place: &Place) -> Stream {
    made(&place.subscription("")).await;
    let options = format!("&endpoint=http://{}&request_timeout=2s&lease=3s", proxy.address());
    Stream::new(&place.subscription(&options)).unwrap()
}

async fn submit(writer: &Writer, numbers: std::ops::Range<u32>, key: Option<&'static str>) {
    for number in numbers {
        let record = Record { key: key.map(Into::into), ..Record::new(format!("{number:03}")) };
        drop(writer.submit(record).await.unwrap());
    }
}

fn numbers(count: u32) -> Vec<String> {
    (0..count).map(|number| format!("{number:03}")).collect()
}

#[tokio::test]
async fn a_writer_and_a_reader_carry_on_through_an_outage_and_a_freeze() {
    let (place, proxy) = (Place::local(), proxy());
    let stream = through(&proxy, &place).await;
    let writer = stream.writer(WriterOptions::default()).await.unwrap();
    let reader = stream.reader(ReaderOptions::default()).await.unwrap();
    let writing = async {
        submit(&writer, 0..100, None).await;
        until(|| reader.stats().delivered >= 50).await;
        proxy.refuse();
        submit(&writer, 100..200, None).await;
        sleep(Duration::from_secs(5)).await;
        proxy.heal();
        writer.flush().await.unwrap();

        proxy.freeze();
        let connections = proxy.connections();
        submit(&writer, 200..300, None).await;
        // Both have given up on a request.
        until(|| proxy.connections() >= connections + 3).await;
        proxy.heal();
        writer.close().await.unwrap();
    };
    let ((), mut got) = tokio::join!(writing, first_copies(&reader, 300));
    reader.close().await.unwrap();
    got.sort();
    assert_eq!(got, numbers(300));
}

#[tokio::test]
async fn first_copies_of_one_key_stay_in_order_through_a_freeze_and_a_lost_reply() {
    let (place, proxy) = (Place::local(), proxy());
    let options = WriterOptions { batch_size: Some(7), ..WriterOptions::default() };
    let writer = through(&proxy, &place).await.writer(options).await.unwrap();
    proxy.drop_reply_to("020");
    submit(&writer, 0..50, Some("k")).await;
    writer.flush().await.unwrap();
    assert_eq!(proxy.dropped_replies(), 1);

    proxy.freeze();
    let connections = proxy.connections();
    submit(&writer, 50..100, Some("k")).await;
    until(|| proxy.connections() >= connections + 2).await;
    proxy.heal();
    writer.close().await.unwrap();
    let direct = Stream::new(&place.subscription("")).unwrap();
    let reader = direct.reader(ReaderOptions::default()).await.unwrap();
    assert_eq!(first_copies(&reader, 100).await, numbers(100));
}

#[tokio::test]
async fn after_a_failure_nothing_later_of_its_key_is_sent() {
    let (place, mut front) = (Place::local(), Front::start(&[]));
    let stream = made(&place.subscription(&front.option())).await;
    let options = WriterOptions { batch_size: Some(1), ..WriterOptions::default() };
    let writer = stream.writer(options).await.unwrap();
    let rule = serde_json::json!({"method": "Publish", "code": "FAILED_PRECONDITION", "times": 1, "holding": "SECOND"});
    front.rule(rule);
    let records = [("first", "k"), ("SECOND", "k"), ("third", "k"), ("other", "j")];
    let failed = writer
        .send_many(records.map(|(value, key)| Record::new(value).key(key)))
        .await
        .unwrap_err();
    let kinds: Vec<_> =
        failed.receipts.iter().map(|receipt| Some(receipt.error()?.kind())).collect();
    assert_eq!(kinds, [None, Some(ErrorKind::Other), Some(ErrorKind::HeldBack), None]);
    assert_eq!(front.calls("Publish").len(), 3);
}

#[tokio::test]
async fn a_write_that_outlasts_its_timeout_is_unknown_and_an_absent_server_is_named() {
    let (place, proxy) = (Place::local(), proxy());
    let stream = through(&proxy, &place).await;
    let options = WriterOptions { timeout: Duration::from_secs(3), ..WriterOptions::default() };
    let writer = stream.writer(options.clone()).await.unwrap();
    proxy.freeze();
    assert_eq!(writer.send_many(["a", "b"]).await.unwrap_err().receipts.count(Status::Unknown), 2);
    proxy.refuse();
    assert_says(stream.writer(options).await.err().unwrap(), &[&proxy.address().to_string()]);
}

#[tokio::test]
async fn throttling_and_server_errors_are_retried_on_every_call() {
    let (place, mut front) = (Place::local(), Front::start(&[]));
    let methods = ["CreateTopic", "GetTopic", "Publish", "GetSubscription", "Pull", "Acknowledge"];
    for method in methods {
        front.fail(method, "RESOURCE_EXHAUSTED", 1);
        front.fail(method, "INTERNAL", 1);
    }
    let stream = Stream::new(&place.subscription(&front.option())).unwrap();
    stream.create(&ackline::CreateSpec::default()).await.unwrap();
    stream.writer(WriterOptions::default()).await.unwrap().send("a").await.unwrap();
    let reader = stream.reader(ReaderOptions::default()).await.unwrap();
    let message = next(&reader).await;
    assert_eq!(text(&message), "a");
    message.ack();
    reader.close().await.unwrap();
    assert!(methods.iter().all(|method| front.calls(method).len() >= 3));
}

#[tokio::test]
async fn a_subscription_that_is_deleted_under_a_reader_ends_it_with_its_name() {
    let place = Place::new();
    let stream = made(&place.subscription("")).await;
    let reader = stream.reader(ReaderOptions::default()).await.unwrap();
    stream.delete().await.unwrap();
    let error = tokio::time::timeout(crate::PATIENCE, reader.next()).await.unwrap().err().unwrap();
    assert_says(error, &[&format!("subscription `{}`", place.name), "does not exist"]);
}
