//! Administration, and what is refused at open.

use std::time::Duration;

use ackline::{
    CreateSpec, ErrorKind, Retention, Time,
    driver::{SeekTarget, Settle},
};
use serde_json::json;

use crate::{
    create, driver,
    place::{Front, Place, assert_says},
    publish, pull, receipts, sink, source, values,
};

fn keeping(seconds: u64) -> CreateSpec {
    let retention = Retention { max_age: Some(Duration::from_secs(seconds)), max_bytes: None };
    CreateSpec { retention, shards: None }
}

#[tokio::test]
async fn topics_and_subscriptions_are_made_listed_described_and_deleted() {
    let place = Place::new();
    let topic = driver(&place.topic(""));
    let subscription = driver(&place.subscription("&lease=30s&exactly_once=true"));
    subscription.create(&keeping(7200)).await.unwrap();
    for existing in [&topic, &subscription] {
        assert_eq!(
            existing.create(&CreateSpec::default()).await.unwrap_err().kind(),
            ErrorKind::Conflict
        );
    }
    let listed = async || -> Vec<_> {
        let all = topic.list().await.unwrap().into_iter();
        all.filter(|item| item.address.contains(&place.name))
            .map(|item| (item.kind, item.address))
            .collect()
    };
    let names =
        [("topic", topic.name().to_owned()), ("subscription", subscription.name().to_owned())];
    assert_eq!(listed().await, names);

    assert_eq!(topic.info().await.unwrap().details["subscriptions"], place.name);
    let details = subscription.info().await.unwrap().details;
    let shown = ["lease", "retention", "keeps_acked", "ordering", "exactly_once"]
        .map(|name| &details[name]);
    assert_eq!(shown, ["30s", "2h", "true", "true", "true"]);
    assert_eq!(
        source(&place.subscription("")).await.unwrap().lease().duration,
        Some(Duration::from_secs(30))
    );

    subscription.delete().await.unwrap();
    assert_eq!(listed().await, names[..1]);
    topic.delete().await.unwrap();
    assert_eq!(listed().await, []);
    for gone in [&topic, &subscription] {
        assert_eq!(gone.delete().await.unwrap_err().kind(), ErrorKind::NotFound);
    }
}

#[tokio::test]
async fn a_setting_that_cannot_be_honoured_makes_nothing() {
    let place = Place::new();
    let by_size = Retention { max_bytes: Some(1 << 30), max_age: None };
    for (address, spec, cause) in [
        (place.subscription(""), CreateSpec { shards: Some(2), ..CreateSpec::default() }, "shards"),
        (place.subscription(""), CreateSpec { retention: by_size, shards: None }, "size"),
        (place.subscription(""), keeping(60), "10 minutes"),
        (place.topic("&exactly_once=true"), CreateSpec::default(), "?subscription="),
    ] {
        assert_says(driver(&address).create(&spec).await.unwrap_err(), &[cause]);
    }
    assert_eq!(driver(&place.topic("")).info().await.unwrap_err().kind(), ErrorKind::NotFound);
}

#[tokio::test]
async fn what_is_missing_is_named_at_open_with_its_remedy() {
    let place = Place::new();
    let topic = sink(&place.topic("")).await.err().unwrap();
    create(&place.topic("")).await;
    let reading = source(&place.subscription("")).await.err().unwrap();
    let writing = sink(&place.subscription("")).await.err().unwrap();
    for (error, kind) in [(topic, "topic"), (reading, "subscription"), (writing, "subscription")] {
        assert_eq!(error.kind(), ErrorKind::NotFound);
        assert_says(
            error,
            &[&format!("{kind} `{}`", place.name), &place.project, "ackline create"],
        );
    }
    assert_says(source(&place.topic("")).await.err().unwrap(), &["?subscription="]);
}

#[tokio::test]
async fn a_subscription_to_another_topic_is_neither_read_nor_deleted() {
    let (place, other) = (Place::new(), Place::new());
    create(&place.subscription("")).await;
    let mixed = other.topic(&format!("&subscription={}", place.name));
    assert_says(source(&mixed).await.err().unwrap(), &["belongs to", &other.name]);
    assert_says(driver(&mixed).delete().await.unwrap_err(), &["belongs to"]);
    assert!(source(&place.subscription("")).await.is_ok());
}

#[tokio::test]
async fn a_push_subscription_is_refused() {
    let place = Place::local();
    place.peer("subscribe", json!({"push_config": {"push_endpoint": "http://127.0.0.1:1/"}}));
    assert_says(source(&place.subscription("")).await.err().unwrap(), &["delivers by push"]);
}

#[tokio::test]
async fn a_topic_that_would_discard_messages_is_refused_unless_allowed() {
    let (bare, retaining) = (Place::new(), Place::new());
    create(&bare.topic("")).await;
    assert_says(
        sink(&bare.topic("")).await.err().unwrap(),
        &["discard", "allow_no_subscription=true"],
    );
    publish(&bare.topic("&allow_no_subscription=true"), &["lost"]).await;
    create(&bare.subscription("")).await;
    publish(&bare.topic(""), &["kept"]).await;

    driver(&retaining.topic("")).create(&keeping(3600)).await.unwrap();
    publish(&retaining.topic(""), &["kept"]).await;
}

#[tokio::test]
async fn the_publisher_and_subscriber_roles_are_enough_and_still_fail_at_open() {
    let (place, mut front) = (Place::local(), Front::start(&[]));
    create(&place.subscription("")).await;
    let address = place.subscription(&front.option());
    for method in ["GetTopic", "GetSubscription", "ListTopicSubscriptions"] {
        front.fail(method, "PERMISSION_DENIED", -1);
    }
    publish(&address, &["a"]).await;
    assert_eq!(values(&pull(&*source(&address).await.unwrap(), 1).await), ["a"]);

    front.fail("Publish", "PERMISSION_DENIED", -1);
    assert_says(sink(&address).await.err().unwrap(), &["roles/pubsub.publisher"]);
    front.fail("Acknowledge", "NOT_FOUND", -1);
    assert_eq!(source(&address).await.err().unwrap().kind(), ErrorKind::NotFound);
}

#[tokio::test]
async fn a_seek_brings_back_just_what_was_published_from_its_time_on() {
    let place = Place::local();
    let address = place.subscription("&ordering=false");
    driver(&address).create(&keeping(3600)).await.unwrap();
    publish(&address, &["before"]).await;
    // The emulator's publish times have whole milliseconds.
    let pause = || tokio::time::sleep(Duration::from_millis(20));
    pause().await;
    let between = Time::now();
    pause().await;
    publish(&address, &["from then"]).await;
    let reading = source(&address).await.unwrap();
    let first = pull(&*reading, 2).await;
    assert!(reading.settle(&receipts(&first), &Settle::Ack).await.unwrap().is_empty());

    driver(&address).seek(&SeekTarget::Time(between)).await.unwrap();
    assert_eq!(values(&pull(&*reading, 1).await), ["from then"]);
    driver(&address).seek(&SeekTarget::Time(Time::from_nanos(0))).await.unwrap();
    assert_eq!(values(&pull(&*reading, 2).await), ["before", "from then"]);
    pause().await;
    driver(&address).seek(&SeekTarget::Time(Time::now())).await.unwrap();
    publish(&address, &["new"]).await;
    assert_eq!(values(&pull(&*reading, 1).await), ["new"]);
}
