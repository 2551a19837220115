//! The statement in a queue's policy that lets a topic deliver to it.
//!
//! Without it SNS confirms each message and then discards it.

use ackline_core::{Error, ErrorKind, Result};
use serde_json::{Value, json};

fn statement(queue_arn: &str, topic_arn: &str) -> Value {
    json!({
        "Effect": "Allow",
        "Principal": {"Service": "sns.amazonaws.com"},
        "Action": "sqs:SendMessage",
        "Resource": queue_arn,
        "Condition": {"ArnEquals": {"aws:SourceArn": topic_arn}},
    })
}

/// Rewrites a policy's statements, leaving out ours for this topic, and adding it anew if `allow`.
/// Every other statement stays. A policy with no statement is the empty string.
pub fn rewrite(
    policy: Option<&str>,
    queue_arn: &str,
    topic_arn: &str,
    allow: bool,
) -> Result<String> {
    let mut policy = match policy {
        None | Some("") => json!({"Version": "2012-10-17"}),
        Some(text) => {
            serde_json::from_str(text).ok().filter(Value::is_object).ok_or_else(|| {
                Error::new(ErrorKind::Data, "the queue's policy is not a JSON object")
                    .remedy("Correct or remove the policy")
            })?
        }
    };
    let mut statements = match policy["Statement"].take() {
        Value::Array(statements) => statements,
        Value::Null => Vec::new(),
        single => vec![single],
    };
    let ours = statement(queue_arn, topic_arn);
    statements.retain(|statement| *statement != ours);
    statements.extend(allow.then_some(ours));
    if statements.is_empty() {
        return Ok(String::new());
    }
    policy["Statement"] = statements.into();
    Ok(policy.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_statements_stay_and_ours_is_there_once() {
        let theirs = json!({"Effect": "Deny", "Action": "sqs:*"});
        let mut policy = json!({"Id": "p", "Statement": theirs}).to_string();
        let mut step = |topic, allow| {
            policy = rewrite(Some(&policy), "q", topic, allow).unwrap();
            serde_json::from_str::<Value>(&policy).unwrap()
        };
        step("a", true);
        step("b", true);
        let all = json!([theirs, statement("q", "b"), statement("q", "a")]);
        assert_eq!(step("a", true), json!({"Id": "p", "Statement": all}));
        assert_eq!(step("b", false)["Statement"], json!([theirs, statement("q", "a")]));
    }

    #[test]
    fn removing_the_only_statement_removes_the_policy() {
        let policy = rewrite(None, "q", "t", true).unwrap();
        assert_eq!(rewrite(Some(&policy), "q", "t", false).unwrap(), "");
    }
}
