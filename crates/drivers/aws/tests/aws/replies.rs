//! Failures inside and around a reply, from the canned responder.

use std::{collections::HashSet, time::Duration};

use ackline::{
    ErrorKind, ReaderOptions, Record, Status, WriterOptions,
    driver::{Budget, QueueEvent, Source, SourceSpec},
};
use serde_json::{Value, json};

use crate::{
    account::{numbered, soon, until, write},
    responder::{Reply, Request, Responder, SECRET, TOPIC},
};

const SEND: &str = "SendMessageBatch";

/// A script for one action.
fn on(
    action: &'static str,
    mut reply: impl FnMut(&Request) -> Option<Reply>,
) -> impl FnMut(&Request) -> Option<Reply> {
    move |request| if request.action == action { reply(request) } else { None }
}

/// A fault that strikes the first entry whose `field` is `value`.
fn once(
    field: &'static str,
    value: &'static str,
) -> impl FnMut(&Value) -> Option<(&'static str, bool)> {
    let mut struck = false;
    move |entry| {
        (entry[field] == value && !std::mem::replace(&mut struck, true))
            .then_some(("InternalError", false))
    }
}

/// Hands out `count` messages, whose receipts are their numbers.
fn holding(count: usize) -> impl FnMut(&Request) -> Option<Reply> {
    let mut numbers = (0..count).map(|number| number.to_string());
    on("ReceiveMessage", move |request| {
        let most = request.body["MaxNumberOfMessages"].as_u64().unwrap() as usize;
        let message = |n| json!({"MessageId": n, "ReceiptHandle": n, "Body": n});
        let messages: Vec<_> = numbers.by_ref().take(most).map(message).collect();
        (!messages.is_empty()).then(|| Reply::json(json!({"Messages": messages})))
    })
}

fn sorted(mut texts: Vec<String>) -> Vec<String> {
    texts.sort();
    texts
}

#[tokio::test]
async fn only_the_failed_entries_of_a_send_are_retried_or_reported() {
    let mut flaky = once("MessageBody", "1");
    let server = Responder::start(on(SEND, move |request| {
        Some(request.settle(|entry| match entry["MessageBody"].as_str() {
            Some("3") => Some(("InvalidMessageContents", true)),
            _ => flaky(entry),
        }))
    }))
    .await;
    let writer = server.stream("sqs://q").writer(WriterOptions::default()).await.unwrap();
    let receipts = soon(writer.send_many(numbered(5))).await.unwrap_err().receipts;
    let stored: Vec<_> =
        receipts.iter().map(|receipt| receipt.status() == Status::Stored).collect();
    assert_eq!(stored, [true, true, true, false, true]);
    assert_eq!(receipts.get(3).unwrap().error().unwrap().kind(), ErrorKind::Rejected);
    assert_eq!(sorted(server.sent(SEND, "MessageBody")), ["0", "1", "1", "2", "3", "4"]);
}

#[tokio::test]
async fn throttling_faults_and_replies_that_confirm_nothing_are_retried() {
    let mut replies = vec![
        Reply::sqs_error(400, "RequestThrottled", "slow down"),
        Reply::sqs_error(403, "ThrottlingException", "slow down"),
        Reply(503, "<html>bad gateway</html>".into()),
        Reply(200, "{}".into()),
        Reply(200, "<html>log in first</html>".into()),
    ];
    let server = Responder::start(on(SEND, move |_| replies.pop())).await;
    write(&server.stream("sqs://q"), &["a".into()]).await;
    assert_eq!(server.sent(SEND, "MessageBody"), ["a"; 6]);
}

#[tokio::test]
async fn fifo_order_and_dedupe_ids_hold_across_a_partial_failure() {
    let mut flaky = once("MessageBody", "4");
    let server = Responder::start(on(SEND, move |request| Some(request.settle(&mut flaky)))).await;
    let keyed = |(n, record): (usize, Record)| if n % 2 == 0 { record } else { record.key("odd") };
    write(&server.stream("sqs://q.fifo"), &numbered(8).enumerate().map(keyed).collect::<Vec<_>>())
        .await;

    let (bodies, groups) = (server.sent(SEND, "MessageBody"), server.sent(SEND, "MessageGroupId"));
    let of = |group: &str| {
        bodies
            .iter()
            .zip(&groups)
            .filter(|sent| sent.1 == group)
            .map(|sent| &**sent.0)
            .collect::<String>()
    };
    assert_eq!([of("ackline.keyless"), of("odd")], ["02446", "1357"]);
    let ids = server.sent(SEND, "MessageDeduplicationId");
    assert_eq!(ids.iter().collect::<HashSet<_>>().len(), 8);
    assert_eq!(ids.iter().zip(&bodies).collect::<HashSet<_>>().len(), 8);
}

#[tokio::test]
async fn nothing_follows_a_refused_fifo_message_under_its_key() {
    let refuse =
        |entry: &Value| (entry["MessageBody"] == "1").then_some(("InvalidMessageContents", true));
    let server = Responder::start(on(SEND, move |request| Some(request.settle(refuse)))).await;
    let writer = server.stream("sqs://q.fifo").writer(WriterOptions::default()).await.unwrap();
    let receipts = soon(writer.send_many(numbered(4).map(|record| record.key("k"))))
        .await
        .unwrap_err()
        .receipts;
    assert_eq!(receipts.get(3).unwrap().error().unwrap().kind(), ErrorKind::HeldBack);
    assert_eq!(server.sent(SEND, "MessageBody"), ["0", "1"]);
}

#[tokio::test]
async fn without_strict_order_one_key_fills_its_requests() {
    let server = Responder::start(|_| None).await;
    write(&server.stream("sqs://q.fifo?strict_order=false"), &numbered(30).collect::<Vec<_>>())
        .await;
    assert_eq!(server.requests(SEND).len(), 3);
    assert_eq!(
        server.sent(SEND, "MessageBody"),
        (0..30).map(|n| n.to_string()).collect::<Vec<_>>()
    );
}

#[tokio::test]
async fn a_failed_entry_of_a_publish_is_retried_alone() {
    let stored = "<Successful><member><Id>0</Id><MessageId>m</MessageId></member></Successful>";
    let failed = "<Failed><member><Id>1</Id><Code>InternalError</Code>\
                  <SenderFault>false</SenderFault></member></Failed>";
    let mut replies = vec![
        Reply::xml("PublishBatch", stored),
        Reply::xml("PublishBatch", &format!("{stored}{failed}")),
        Reply::sns_error(429, "Throttled"),
    ];
    let server = Responder::start(on("PublishBatch", move |_| replies.pop())).await;
    write(
        &server.stream(&format!("{TOPIC}?allow_no_subscription=true")),
        &["a".into(), "b".into()],
    )
    .await;
    let last = &server.requests("PublishBatch")[2].body;
    assert_eq!(last["PublishBatchRequestEntries.member.1.Message"], "b");
    assert_eq!(last.get("PublishBatchRequestEntries.member.2.Message"), None);
}

#[tokio::test]
async fn a_failed_delete_is_retried_and_a_lost_lease_is_not_fatal() {
    const DELETE: &str = "DeleteMessageBatch";
    let (mut messages, mut flaky) = (holding(3), once("ReceiptHandle", "1"));
    let mut deletes = on(DELETE, move |request| {
        let lost = |entry: &Value| {
            (entry["ReceiptHandle"] == "2").then_some(("ReceiptHandleIsInvalid", true))
        };
        Some(request.settle(|entry| lost(entry).or_else(|| flaky(entry))))
    });
    let server =
        Responder::start(move |request| messages(request).or_else(|| deletes(request))).await;
    let reader = server.stream("sqs://q").reader(ReaderOptions::default()).await.unwrap();
    for _ in 0..3 {
        soon(reader.next()).await.unwrap().unwrap().ack();
    }
    reader.close().await.unwrap();
    assert_eq!(sorted(server.sent(DELETE, "ReceiptHandle")), ["0", "1", "1", "2"]);
}

#[tokio::test]
async fn a_refused_delete_is_reported() {
    let mut messages = holding(1);
    let mut deletes =
        on("DeleteMessageBatch", |request| Some(request.settle(|_| Some(("AccessDenied", true)))));
    let server =
        Responder::start(move |request| messages(request).or_else(|| deletes(request))).await;
    let reader = server.stream("sqs://q").reader(ReaderOptions::default()).await.unwrap();
    soon(reader.next()).await.unwrap().unwrap().ack();
    let error = reader.close().await.unwrap_err();
    assert!(error.to_string().contains("Allow sqs:DeleteMessage"), "{error}");
}

#[tokio::test]
async fn a_failed_extension_or_release_is_retried() {
    const CHANGE: &str = "ChangeMessageVisibilityBatch";
    let (mut messages, mut asked) = (holding(1), HashSet::new());
    let mut changes = on(CHANGE, move |request| {
        let first = |entry: &Value| {
            asked.insert(entry["VisibilityTimeout"] == 0).then_some(("InternalError", false))
        };
        Some(request.settle(first))
    });
    let server =
        Responder::start(move |request| messages(request).or_else(|| changes(request))).await;
    let count = |seconds: u64| {
        let requests = server.requests(CHANGE);
        requests
            .iter()
            .filter(|request| request.entries()[0]["VisibilityTimeout"] == seconds)
            .count()
    };
    let reader = server.stream("sqs://q?lease=6s").reader(ReaderOptions::default()).await.unwrap();
    let _held = soon(reader.next()).await.unwrap().unwrap();
    until(async || count(6) >= 2).await;
    reader.close().await.unwrap();
    assert_eq!(count(0), 2);
}

#[tokio::test]
async fn a_busy_queue_costs_about_one_request_for_each_ten_messages() {
    let server = Responder::start(holding(2000)).await;
    let stream = server.stream("sqs://q");
    let writer = stream.writer(WriterOptions::default()).await.unwrap();
    for record in numbered(2000) {
        writer.submit(record).await.unwrap();
    }
    writer.close().await.unwrap();
    let reader = stream.reader(ReaderOptions::default()).await.unwrap();
    for _ in 0..2000 {
        soon(reader.next()).await.unwrap().unwrap().ack();
    }
    reader.close().await.unwrap();
    for action in [SEND, "DeleteMessageBatch"] {
        assert_eq!(server.sent(action, "Id").len(), 2000);
        let requests = server.requests(action).len();
        assert!(requests <= 220, "{requests} calls of {action}");
    }
}

#[tokio::test]
async fn a_queues_own_size_limit_is_checked_before_sending() {
    let attributes =
        |_: &Request| Some(Reply::json(json!({"Attributes": {"MaximumMessageSize": "1024"}})));
    let server = Responder::start(on("GetQueueAttributes", attributes)).await;
    let writer = server.stream("sqs://q").writer(WriterOptions::default()).await.unwrap();
    assert_eq!(writer.send("x".repeat(1025)).await.unwrap_err().kind(), ErrorKind::TooLarge);
    assert!(server.requests(SEND).is_empty());
}

#[tokio::test]
async fn permission_to_send_is_enough_to_write() {
    let server = Responder::start(|request| match request.action.as_str() {
        SEND => None,
        "PublishBatch" => {
            Some(Reply::xml("PublishBatch", "<Successful><member><Id>0</Id></member></Successful>"))
        }
        "GetCallerIdentity" => {
            Some(Reply::xml("GetCallerIdentity", "<Arn>arn:aws:iam::123456789012:user/u</Arn>"))
        }
        action if action.contains("Queue") => {
            Some(Reply::sqs_error(400, "AccessDeniedException", "no"))
        }
        _ => Some(Reply::sns_error(403, "AuthorizationError")),
    })
    .await;
    write(&server.stream("http://127.0.0.1/123456789012/q"), &["a".into()]).await;
    assert_eq!(server.sent(SEND, "MessageBody"), ["a"]);
    write(&server.stream("sns://t"), &["a".into()]).await;
    assert_eq!(server.requests("PublishBatch")[0].body["TopicArn"], TOPIC);

    let error = server.stream("sqs://q").writer(WriterOptions::default()).await.err().unwrap();
    assert!(error.to_string().contains("use the queue's URL"), "{error}");
}

#[tokio::test]
async fn bad_credentials_fail_at_once_and_are_not_shown() {
    let text =
        format!("It does not match. The canonical string was\nx-amz-security-token:{SECRET}");
    let server =
        Responder::start(move |_| Some(Reply::sqs_error(403, "SignatureDoesNotMatch", &text)))
            .await;
    let error = server.stream("sqs://q").writer(WriterOptions::default()).await.err().unwrap();
    assert_eq!((error.kind(), server.requests("GetQueueUrl").len()), (ErrorKind::Denied, 1));
    let shown = format!("{error} {error:?}");
    assert!(shown.contains("AWS_ACCESS_KEY_ID") && !shown.contains(SECRET), "{shown}");
}

#[tokio::test]
async fn a_listing_follows_every_page() {
    let server = Responder::start(on("ListQueues", |request| {
        Some(Reply::json(match request.body.get("NextToken") {
            None => json!({"QueueUrls": ["http://127.0.0.1/123456789012/b"], "NextToken": "2"}),
            Some(_) => json!({"QueueUrls": ["http://127.0.0.1/123456789012/a"]}),
        }))
    }))
    .await;
    let listings = server.stream("sqs://").list().await.unwrap();
    let addresses: Vec<_> = listings.iter().map(|listing| &listing.address).collect();
    assert_eq!(addresses, ["sqs://a?region=us-east-1", "sqs://b?region=us-east-1"]);
}

#[tokio::test]
async fn only_a_fault_of_the_message_itself_is_blamed_on_it() {
    for (code, kind) in [
        ("InvalidParameterValue", ErrorKind::Rejected),
        ("AWS.SimpleQueueService.UnsupportedOperation", ErrorKind::Other),
        ("KMS.DisabledException", ErrorKind::Denied),
    ] {
        let refuse = move |request: &Request| Some(request.settle(|_| Some((code, true))));
        let server = Responder::start(on(SEND, refuse)).await;
        let writer = server.stream("sqs://q").writer(WriterOptions::default()).await.unwrap();
        assert_eq!(soon(writer.send("a")).await.unwrap_err().kind(), kind, "{code}");
    }
}

#[tokio::test]
async fn an_outage_is_retried_whatever_its_words_and_even_if_it_is_kmss() {
    let mut replies = vec![
        Reply::sqs_error(504, "GatewayTimeout", "the request took too long"),
        Reply::sqs_error(400, "KMS.KMSInternalException", ""),
        Reply::sqs_error(400, "PriorRequestNotComplete", ""),
    ];
    let server = Responder::start(on(SEND, move |_| replies.pop())).await;
    write(&server.stream("sqs://q"), &["a".into()]).await;
    assert_eq!(server.sent(SEND, "MessageBody"), ["a"; 4]);
}

#[tokio::test]
async fn a_queue_that_may_not_be_looked_up_is_not_taken_for_gone() {
    let subscribed = format!(
        "<Subscriptions><member><TopicArn>{TOPIC}</TopicArn><SubscriptionArn>{TOPIC}:1\
         </SubscriptionArn><Endpoint>arn:aws:sqs:us-east-1:123456789012:q</Endpoint></member>\
         </Subscriptions>"
    );
    for (words, opens) in [(" or you do not have access to it", true), ("", false)] {
        let (subscribed, text) =
            (subscribed.clone(), format!("The specified queue does not exist{words}."));
        let server = Responder::start(move |request| match request.action.as_str() {
            "ListSubscriptionsByTopic" => Some(Reply::xml(&request.action, &subscribed)),
            "GetQueueUrl" => Some(Reply::sqs_error(400, "QueueDoesNotExist", &text)),
            _ => None,
        })
        .await;
        assert_eq!(server.stream(TOPIC).writer(WriterOptions::default()).await.is_ok(), opens);
        let error = server.stream("sqs://q").writer(WriterOptions::default()).await.err().unwrap();
        assert_eq!(error.to_string().contains("Allow sqs:GetQueueUrl"), opens, "{error}");
    }
}

#[tokio::test]
async fn a_long_poll_leases_briefly_and_hands_out_only_what_got_its_full_lease() {
    const CHANGE: &str = "ChangeMessageVisibilityBatch";
    let (mut messages, mut flaky) = (holding(4), once("ReceiptHandle", "0"));
    let mut changes = on(CHANGE, move |request| Some(request.settle(&mut flaky)));
    let server =
        Responder::start(move |request| messages(request).or_else(|| changes(request))).await;
    let driver = ackline_aws::open(server.address("sqs://q").parse().unwrap()).unwrap();
    let Ok(Source::Queue(source)) = driver.source(&SourceSpec::default()).await else { panic!() };
    let poll = |seconds| {
        source.receive(Budget { messages: 1, bytes: 1 << 20, wait: Duration::from_secs(seconds) })
    };
    assert_eq!(poll(20).await.unwrap_err().kind(), ErrorKind::Transient);
    for seconds in [20, 20, 1] {
        assert!(matches!(poll(seconds).await, Ok(QueueEvent::Messages(_))));
    }
    let lease = |part: &Value| part["VisibilityTimeout"].as_u64().unwrap();
    let asked: Vec<_> = server.requests("ReceiveMessage").iter().map(|x| lease(&x.body)).collect();
    let set: Vec<_> = server.requests(CHANGE).iter().map(|x| lease(&x.entries()[0])).collect();
    assert_eq!((asked, set), (vec![3, 30, 3, 30], vec![30, 0, 30]));
}

/// As when the queue's size limit may not be read, or was lowered since.
#[tokio::test]
async fn a_request_that_is_refused_whole_for_its_size_fails_only_a_message_that_is_too_large() {
    let mut flaky = once("MessageBody", "8");
    let server = Responder::start(on(SEND, move |request| {
        let size = |entry: &Value| entry["MessageBody"].as_str().unwrap().len();
        Some(match request.entries().iter().map(size).sum::<usize>() {
            ..=3 => request.settle(&mut flaky),
            _ => Reply::sqs_error(400, "BatchRequestTooLong", ""),
        })
    }))
    .await;
    for (address, failed) in [
        ("sqs://q", vec![(4, ErrorKind::TooLarge)]),
        (
            "sqs://q.fifo?strict_order=false",
            (4..10)
                .map(|n| (n, if n == 4 { ErrorKind::TooLarge } else { ErrorKind::HeldBack }))
                .collect(),
        ),
    ] {
        let mut records: Vec<_> = numbered(10).collect();
        records[4] = "large".into();
        let writer = server.stream(address).writer(WriterOptions::default()).await.unwrap();
        let receipts = soon(writer.send_many(records)).await.unwrap_err().receipts;
        let kinds = receipts.iter().enumerate().filter_map(|(n, x)| Some((n, x.error()?.kind())));
        assert_eq!(kinds.collect::<Vec<_>>(), failed, "{address}");
    }
    // Each part keeps its messages' own dedupe ids.
    let requests = server.requests(SEND);
    let ids: HashSet<_> = (requests.iter().flat_map(Request::entries))
        .filter_map(|x| Some((x["MessageDeduplicationId"].as_str()?, x["MessageBody"].as_str()?)))
        .collect();
    assert_eq!(ids.len(), 10);
}

#[tokio::test]
async fn no_attribute_is_published_that_would_hide_its_message_from_a_filter() {
    let stored = "<Successful><member><Id>0</Id></member></Successful>";
    let server =
        Responder::start(on("PublishBatch", |_| Some(Reply::xml("PublishBatch", stored)))).await;
    let record = Record::new("a").key("k").header("plain", "é 1").header("tab", "a\tb");
    write(&server.stream(&format!("{TOPIC}?allow_no_subscription=true")), &[record]).await;
    let form = &server.requests("PublishBatch")[0].body;
    let field = |number, name| {
        let entry = "PublishBatchRequestEntries.member.1.MessageAttributes.entry";
        form[format!("{entry}.{number}.{name}")].as_str().unwrap()
    };
    let names = sorted(vec![field(1, "Name").into(), field(2, "Name").into()]);
    assert_eq!(names, ["ackline", "plain"]);
    assert!(!form.to_string().contains("entry.3"));
    assert!((1..=2).all(|n| !field(n, "Value.StringValue").contains(['"', '\\', '\t'])));
}
