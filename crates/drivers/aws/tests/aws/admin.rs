//! Making, listing, describing and deleting, and what is refused at open.

use std::time::Duration;

use ackline::{
    CreateSpec, Error, ErrorKind, ReaderOptions, Result, Retention, Stream, WriterOptions,
};
use serde_json::{Value, json};

use crate::{
    account::{Scratch, numbered, read, text, unique, until, write},
    boto3::Boto3,
};

fn refusal<T>(result: Result<T>, kind: ErrorKind, words: &[&str]) -> Error {
    let error = result.err().expect("it was not refused");
    assert_eq!(error.kind(), kind, "{error}");
    assert!(words.iter().all(|word| error.to_string().contains(word)), "{error}");
    error
}

fn keeping(seconds: u64) -> CreateSpec {
    let retention = Retention { max_age: Some(Duration::from_secs(seconds)), max_bytes: None };
    CreateSpec { retention, ..CreateSpec::default() }
}

async fn is_listed(root: &str, address: &str, kind: &str) -> bool {
    let listings = Stream::new(root).unwrap().list().await.unwrap();
    listings.iter().any(|listing| listing.address == address && listing.kind == kind)
}

#[tokio::test]
async fn a_queue_is_made_described_listed_and_deleted() {
    let address = format!("sqs://{}", unique(""));
    let queue = Scratch::planned(format!("{address}?lease=2m"), vec![address.clone()]);
    queue.create(&keeping(7 * 86_400)).await.unwrap();
    refusal(queue.create(&keeping(7 * 86_400)).await, ErrorKind::Conflict, &[&address]);
    assert_eq!([queue.detail("lease").await, queue.detail("retention").await], ["2m", "7d"]);
    write(&queue, &numbered(3).collect::<Vec<_>>()).await;
    until(async || queue.info().await.unwrap().listing.messages == Some(3)).await;
    until(async || is_listed("sqs://", &address, "queue").await).await;
    queue.delete().await.unwrap();
    until(async || !is_listed("sqs://", &address, "queue").await).await;
}

#[tokio::test]
async fn urls_and_arns_are_addresses() {
    let stream = Scratch::subscription("", true).await;
    let (url, arn) = (stream.detail("url").await, stream.detail("queue").await);
    let topic = stream.detail("topic").await;
    let subscription = format!("{topic}?subscription={}", arn.rsplit(':').next().unwrap());
    for (to, from) in [(&url, &arn), (&arn, &url), (&topic, &subscription)] {
        write(&Stream::new(to).unwrap(), &[to.as_str().into()]).await;
        assert_eq!(text(&read(&Stream::new(from).unwrap(), 1).await[0]), to);
    }
}

#[tokio::test]
async fn what_is_missing_is_named_with_the_remedy() {
    let existing = Scratch::subscription("", true).await;
    let name = unique("");
    let url = format!("{}x", existing.detail("url").await);
    let unsubscribed = format!("{}?subscription={name}", existing.parts[0]);
    for address in [format!("sqs://{name}"), url, unsubscribed, format!("sns://{name}")] {
        let stream = Stream::new(&address).unwrap();
        let words = [address.as_str(), "does not exist", "ackline create"];
        refusal(stream.writer(WriterOptions::default()).await, ErrorKind::NotFound, &words);
        refusal(stream.info().await, ErrorKind::NotFound, &words);
        if !address.starts_with("http") {
            refusal(stream.delete().await, ErrorKind::NotFound, &words);
        }
        if address != format!("sns://{name}") {
            refusal(stream.reader(ReaderOptions::default()).await, ErrorKind::NotFound, &words);
        }
    }
}

#[tokio::test]
async fn what_a_queue_or_topic_cannot_do_is_refused() {
    let stream = Scratch::subscription("", true).await;
    let (topic, queue) = (stream.part(0), stream.part(1));
    refusal(
        topic.reader(ReaderOptions::default()).await,
        ErrorKind::Usage,
        &["?subscription=QUEUE"],
    );
    refusal(queue.latest().await, ErrorKind::Unsupported, &["queue"]);
    let producer = WriterOptions { producer: Some("p".into()), ..WriterOptions::default() };
    refusal(queue.writer(producer).await, ErrorKind::Unsupported, &["five minutes"]);

    let new = Stream::new(&format!("sqs://{}", unique(""))).unwrap();
    let sharded = CreateSpec { shards: Some(4), ..CreateSpec::default() };
    refusal(new.create(&sharded).await, ErrorKind::Unsupported, &["shards"]);
    refusal(new.create(&keeping(59)).await, ErrorKind::Usage, &["1m to 14d"]);
    refusal(topic.create(&keeping(60)).await, ErrorKind::Unsupported, &["subscription"]);
    refusal(new.info().await, ErrorKind::NotFound, &[]);
}

#[test]
fn a_bad_option_is_refused_without_showing_a_secret() {
    for (address, words) in [
        ("sqs://q?regoin=x", "region, endpoint"),
        ("sqs://q?region=EU West", "eu-west-1"),
        ("arn:aws:sqs:eu-west-1:123456789012:q?region=us-east-1", "not eu-west-1"),
        ("sqs://q?endpoint=localhost:4566", "http://"),
        ("sqs://q?endpoint=http://me:hunter2@127.0.0.1", "http://"),
        ("sqs://q?secret_access_key=hunter2", "access_key_id"),
        ("sqs://q?lease=500ms", "1s to 12h"),
        ("sqs://q?requests=0", "1 to 1000"),
        ("sqs://q?unwrap=maybe", "true or false"),
        ("sqs://q?subscription=s", "sns://TOPIC"),
        ("sns://t?subscription=q.fifo", "standard topic"),
    ] {
        let error = refusal(Stream::new(address), ErrorKind::Usage, &[words]);
        assert!(!error.to_string().contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn a_topic_that_would_discard_messages_is_refused_unless_allowed() {
    let (address, name) = (format!("sns://{}", unique("")), unique(""));
    let topic = Scratch::planned(address.clone(), vec![address.clone(), format!("sqs://{name}")]);
    topic.create(&CreateSpec::default()).await.unwrap();
    refusal(topic.create(&CreateSpec::default()).await, ErrorKind::Conflict, &[&address]);
    let open = async || topic.writer(WriterOptions::default()).await;
    refusal(open().await, ErrorKind::Usage, &["no subscription", "allow_no_subscription=true"]);
    write(&topic.with(&["allow_no_subscription=true"]), &["discarded".into()]).await;

    topic.with(&[&format!("subscription={name}")]).create(&CreateSpec::default()).await.unwrap();
    write(&topic, &["kept".into()]).await;
    assert_eq!(text(&read(&topic.part(1), 1).await[0]), "kept");

    topic.part(1).delete().await.unwrap();
    until(async || topic.part(1).info().await.is_err()).await;
    refusal(open().await, ErrorKind::Usage, &["queues that are gone"]);
}

#[tokio::test]
async fn subscribing_lets_just_that_topic_send_and_unsubscribing_keeps_the_messages() {
    let first = Scratch::subscription("", true).await;
    refusal(first.create(&CreateSpec::default()).await, ErrorKind::Conflict, &["subscription"]);
    let topic = format!("sns://{}", unique(""));
    let address = format!("{topic}?subscription={}", first.parts[1].replace("sqs://", ""));
    let second = Scratch::planned(address.clone(), vec![topic.clone()]);
    refusal(second.create(&keeping(60)).await, ErrorKind::Usage, &["MessageRetentionPeriod"]);
    second.create(&CreateSpec::default()).await.unwrap();
    until(async || is_listed("sns://", &address, "subscription").await).await;
    assert!(is_listed("sns://", &topic, "topic").await);
    assert_eq!(second.part(0).info().await.unwrap().details["subscribers"], first.parts[1]);

    let (mut boto3, queue) = (Boto3::start(), first.detail("queue").await);
    let request = json!({"QueueUrl": first.detail("url").await, "AttributeNames": ["Policy"]});
    let mut senders = async || {
        let reply = boto3.call("sqs", "get_queue_attributes", request.clone()).await;
        let policy: Value =
            serde_json::from_str(reply["Attributes"]["Policy"].as_str().unwrap()).unwrap();
        let sender = |statement: &Value| {
            assert_eq!(statement["Principal"], json!({"Service": "sns.amazonaws.com"}));
            assert_eq!(
                (&statement["Action"], &statement["Resource"]),
                (&json!("sqs:SendMessage"), &json!(queue))
            );
            statement["Condition"]["ArnEquals"]["aws:SourceArn"].as_str().unwrap().to_owned()
        };
        policy["Statement"].as_array().unwrap().iter().map(sender).collect::<Vec<_>>()
    };
    let topics = [first.detail("topic").await, second.detail("topic").await];
    until(async || senders().await == topics).await;

    write(&first, &["kept".into()]).await;
    until(async || first.info().await.unwrap().listing.messages == Some(1)).await;
    first.delete().await.unwrap();
    until(async || senders().await == topics[1..]).await;
    assert_eq!(text(&read(&first.part(1), 1).await[0]), "kept");
}

#[tokio::test]
async fn only_deleting_a_queue_warns_of_lost_messages() {
    let stream = Scratch::subscription("", true).await;
    let warnings = [&*stream, &stream.part(0), &stream.part(1)].map(|x| x.capabilities().deletion);
    assert_eq!(warnings.map(|text| text.contains("all its messages")), [false, false, true]);
}
