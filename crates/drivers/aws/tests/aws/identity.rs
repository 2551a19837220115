//! Which addresses reach the same queue or topic.

use ackline::{ErrorKind, PipeOptions, Stream};
use serde_json::json;

use crate::{
    account::{Scratch, reader, soon},
    responder::{Reply, Responder},
};

async fn identity(address: &str) -> String {
    ackline_aws::open(address.parse().unwrap()).unwrap().identity().await.unwrap()
}

/// The identity of `sqs://q`, where SQS answers with `url`.
async fn of_queue(region: &str, url: &'static str) -> String {
    let server = Responder::start(move |_| Some(Reply::json(json!({"QueueUrl": url})))).await;
    let found = identity(&server.address("sqs://q").replace("us-east-1", region)).await;
    assert!(server.requests("GetQueueAttributes").is_empty(), "a writer may not ask for those");
    found
}

#[tokio::test]
async fn a_queue_is_known_by_its_region_and_account_through_any_host() {
    let own = of_queue("eu-west-1", "https://sqs.eu-west-1.amazonaws.com/123456789012/q").await;
    for (region, url, same) in [
        ("eu-west-1", "https://eu-west-1.queue.amazonaws.com/123456789012/q", true),
        ("eu-west-1", "https://vpce-1.sqs.eu-west-1.vpce.amazonaws.com/123456789012/q", true),
        ("eu-west-1", "https://sqs.eu-west-1.amazonaws.com/210987654321/q", false),
        ("eu-west-2", "https://sqs.eu-west-2.amazonaws.com/123456789012/q", false),
        ("eu-west-1", "http://127.0.0.1:4566/123456789012/q", false),
    ] {
        assert_eq!(of_queue(region, url).await == own, same, "{url}");
    }
}

#[tokio::test]
async fn a_topic_is_known_by_its_account_and_emulator_with_leave_to_publish_alone() {
    let start = || {
        let mut accounts = ["123456789012", "210987654321"].into_iter().cycle();
        Responder::start(move |request| match request.action.as_str() {
            "GetCallerIdentity" => {
                let arn = format!("<Arn>arn:aws:iam::{}:user/u</Arn>", accounts.next()?);
                Some(Reply::xml("GetCallerIdentity", &arn))
            }
            _ => Some(Reply::sns_error(403, "AuthorizationError")),
        })
    };
    let (server, another) = (start().await, start().await);
    let own = identity(&server.address("sns://t")).await;
    assert_ne!(identity(&server.address("sns://t")).await, own);
    assert_eq!(identity(&server.address(crate::responder::TOPIC)).await, own);
    assert_ne!(identity(&another.address("sns://t")).await, own);
}

#[tokio::test]
async fn a_pipe_that_would_feed_itself_is_refused_under_any_address() {
    let (queue, subscription) = (Scratch::queue("").await, Scratch::subscription("", true).await);
    let by_arn = Stream::new(&queue.detail("arn").await).unwrap();
    for (from, to) in [(&queue, by_arn), (&subscription, subscription.part(0))] {
        let reader = reader(from).await;
        let error = soon(reader.pipe(&to, PipeOptions::default())).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Usage, "{error}");
        reader.close().await.unwrap();
    }
}

#[tokio::test]
async fn an_emulator_that_gives_one_url_in_two_regions_has_two_queues() {
    let url = "http://127.0.0.1:4566/123456789012/q";
    assert_ne!(of_queue("eu-west-1", url).await, of_queue("eu-west-2", url).await);
}
