//! The JSON envelope in which SNS delivers to a queue when raw delivery is off.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, de::IgnoredAny};

use crate::target::Arn;

/// The header that takes an envelope's subject.
const SUBJECT: &str = "sns.subject";

/// What was published.
#[derive(Debug, PartialEq, Eq)]
pub struct Published {
    pub body: String,
    pub attributes: Vec<(String, Vec<u8>)>,
}

/// A field that is not listed marks the JSON as a user's, whose data unwrapping would drop. The
/// signature is optional, since FIFO topics send none.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "PascalCase")]
struct Envelope {
    r#type: String,
    message_id: String,
    topic_arn: String,
    message: String,
    #[serde(rename = "Timestamp")]
    _timestamp: IgnoredAny,
    #[serde(rename = "UnsubscribeURL")]
    unsubscribe_url: String,
    subject: Option<String>,
    #[serde(default)]
    message_attributes: BTreeMap<String, Attribute>,
    #[serde(rename = "SequenceNumber")]
    _sequence_number: Option<IgnoredAny>,
    #[serde(rename = "Replayed")]
    _replayed: Option<IgnoredAny>,
    #[serde(rename = "SignatureVersion")]
    _signature_version: Option<IgnoredAny>,
    #[serde(rename = "Signature")]
    _signature: Option<IgnoredAny>,
    #[serde(rename = "SigningCertURL")]
    _signing_cert_url: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "PascalCase")]
struct Attribute {
    r#type: String,
    value: String,
}

/// A quick test that every envelope passes. A writer marks each value that passes it, so that even
/// a perfect copy of an envelope arrives as it was sent.
pub fn may_be_one(body: &str) -> bool {
    body.starts_with('{') && body.contains("\"UnsubscribeURL\"")
}

/// What `body` wraps, if it is an envelope.
pub fn unwrap(body: &str) -> Option<Published> {
    if !may_be_one(body) {
        return None;
    }
    let envelope: Envelope = serde_json::from_str(body).ok()?;
    let genuine = envelope.r#type == "Notification"
        && envelope.message_id.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && Arn::parse(&envelope.topic_arn).is_some_and(|arn| arn.service == "sns")
        && envelope.unsubscribe_url.contains("Action=Unsubscribe");
    if !genuine {
        return None;
    }
    let mut attributes = Vec::new();
    for (name, Attribute { r#type, value }) in envelope.message_attributes {
        let binary = r#type.starts_with("Binary");
        let value = if binary { BASE64_STANDARD.decode(value).ok()? } else { value.into_bytes() };
        attributes.push((name, value));
    }
    attributes.extend(envelope.subject.map(|subject| (SUBJECT.to_owned(), subject.into_bytes())));
    Some(Published { body: envelope.message, attributes })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn fifo_envelope() -> Value {
        json!({
            "Type": "Notification",
            "MessageId": "0b0e7a52-5c1d-5f0e-9a41-6f2d3c4b5a69",
            "SequenceNumber": "10000000000000003000",
            "TopicArn": "arn:aws:sns:eu-west-1:123456789012:orders.fifo",
            "Subject": "hello",
            "Message": "{\"id\": 1}",
            "Timestamp": "2026-01-02T03:04:05.678Z",
            "UnsubscribeURL": "https://sns.eu-west-1.amazonaws.com/?Action=Unsubscribe&SubscriptionArn=x",
            "MessageAttributes": {
                "blob": {"Type": "Binary", "Value": "AP8="},
                "count": {"Type": "Number", "Value": "7"},
            },
        })
    }

    #[test]
    fn an_envelope_gives_its_message_attributes_and_subject() {
        let attributes = [("blob", &b"\0\xff"[..]), ("count", b"7"), ("sns.subject", b"hello")];
        let attributes = attributes.map(|(name, value)| (name.into(), value.into())).into();
        let published = unwrap(&format!("{:#}", fifo_envelope()));
        assert_eq!(published, Some(Published { body: "{\"id\": 1}".into(), attributes }));
    }

    #[test]
    fn json_that_differs_from_an_envelope_in_one_field_is_left_alone() {
        for field in
            ["Type", "MessageId", "TopicArn", "UnsubscribeURL", "MessageAttributes", "Mine"]
        {
            let mut body = fifo_envelope();
            body[field] = json!("mine");
            assert_eq!(unwrap(&body.to_string()), None, "with another {field}");
        }
        for field in ["Type", "MessageId", "TopicArn", "Message", "Timestamp", "UnsubscribeURL"] {
            let mut body = fifo_envelope();
            body.as_object_mut().unwrap().remove(field);
            assert_eq!(unwrap(&body.to_string()), None, "without {field}");
        }
    }
}
