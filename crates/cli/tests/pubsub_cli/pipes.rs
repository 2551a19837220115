//! `pipe` between Pub/Sub and each other back end.

use std::env;

use serde_json::{Value, json};

use crate::{place::Place, shell::Shell, subscribed};

/// Their times have whole milliseconds, which is all that Kafka keeps.
fn envelopes() -> Vec<Value> {
    let header = |name: &str, value: Value| json!({"name": name, "value": value});
    let messages = [
        json!({"value": "plain", "key": "k", "headers": [header("a", "1".into())]}),
        json!({"value": null, "key": "k", "headers": [header("z", "".into()), header("z", Value::Null)]}),
        json!({"value": "", "key": "", "headers": [header("goog AWS.", "é\u{1}".into())]}),
        json!({"value_base64": "AAH/", "key_base64": "/w==", "headers": [header("ackline", "mine".into())]}),
        json!({"value": "no key", "headers": (0..12).map(|n| header(&format!("h{n}"), "v".into())).collect::<Value>()}),
    ];
    let now = ackline::Time::now().millis();
    let timed = (0..).zip(messages).map(|(n, mut message)| {
        message["time"] = ackline::Time::from_millis(now - 60_000 + n).to_string().into();
        message
    });
    timed.collect()
}

fn contents(shell: &Shell, stream: &str) -> Vec<Value> {
    let mut messages = shell.json(&format!("ackline read {stream} -J"));
    for message in &mut messages {
        message.as_object_mut().unwrap().remove("offset");
    }
    messages
        .sort_by_key(|message| message["time"].as_str().unwrap().parse::<ackline::Time>().unwrap());
    messages
}

/// From the embedded log through Pub/Sub, `other` and Pub/Sub again, back to the log.
fn round_trip(place: &Place, other: &str) {
    let (shell, pubsub) = subscribed(place, "");
    let (input, count) = (envelopes(), envelopes().len());
    shell.put("input", input.iter().map(|message| format!("{message}\n")).collect::<String>());
    shell.ok(&format!(
        "ackline write first -J input
         ackline create {other}
         trap 'ackline delete {other} --yes' EXIT
         ackline pipe first {pubsub}
         ackline pipe {pubsub} {other} -n {count}
         ackline pipe {other} {pubsub} -n {count}
         ackline pipe {pubsub} last --idle 2s"
    ));
    assert_eq!(contents(&shell, "first").len(), count);
    assert_eq!(contents(&shell, "last"), contents(&shell, "first"));
}

#[test]
fn keys_headers_and_times_survive_sqs() {
    let endpoint = env::var("AWS_ENDPOINT_URL").expect("scripts/servers up aws");
    assert!(endpoint.starts_with("http://127.0.0.1:"), "{endpoint} is not the test server");
    let place = Place::new();
    round_trip(&place, &format!("sqs://{}", place.name));
}

#[test]
fn keys_headers_and_times_survive_kafka() {
    let (host, place) =
        (env::var("ACKLINE_TEST_KAFKA").expect("scripts/servers up kafka"), Place::new());
    round_trip(&place, &format!("kafka://{host}/{}", place.name));
}
