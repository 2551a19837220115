//! The other client.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
};

use crate::account::{require_settings, soon};

pub struct Boto3 {
    process: Child,
    replies: Lines<BufReader<ChildStdout>>,
}

impl Boto3 {
    pub fn start() -> Self {
        require_settings();
        let python = std::env::var("ACKLINE_TEST_PYTHON")
            .expect("ACKLINE_TEST_PYTHON must name a Python with boto3, as scripts/test arranges");
        let mut process = Command::new(python)
            .args(["-c", include_str!("peer.py")])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        Self { replies: BufReader::new(process.stdout.take().unwrap()).lines(), process }
    }

    /// Bytes are `{"base64": …}` in both directions.
    pub async fn call(&mut self, service: &str, method: &str, arguments: Value) -> Value {
        let line = format!("{}\n", json!([service, method, arguments]));
        self.process.stdin.as_mut().unwrap().write_all(line.as_bytes()).await.unwrap();
        let reply = soon(self.replies.next_line()).await.unwrap().expect("boto3 failed");
        serde_json::from_str(&reply).unwrap()
    }

    pub async fn send(&mut self, url: &str, mut message: Value) {
        message["QueueUrl"] = url.into();
        self.call("sqs", "send_message", message).await;
    }

    /// Receives and deletes `count` messages.
    pub async fn take(&mut self, url: &str, count: usize) -> Vec<Value> {
        let request = json!({
            "QueueUrl": url,
            "WaitTimeSeconds": 1,
            "MaxNumberOfMessages": 10,
            "MessageAttributeNames": ["All"],
            "MessageSystemAttributeNames": ["All"],
        });
        let mut messages = Vec::new();
        soon(async {
            while messages.len() < count {
                let reply = self.call("sqs", "receive_message", request.clone()).await;
                for message in reply["Messages"].as_array().into_iter().flatten() {
                    let which = json!({"QueueUrl": url, "ReceiptHandle": message["ReceiptHandle"]});
                    self.call("sqs", "delete_message", which).await;
                    messages.push(message.clone());
                }
            }
        })
        .await;
        messages
    }
}
