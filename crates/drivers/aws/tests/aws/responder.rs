//! A loopback server with canned replies, for the faults that no emulator makes.

use std::{collections::HashMap, sync::Arc};

use ackline::Stream;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufStream},
    net::{TcpListener, TcpStream},
};

pub const SECRET: &str = "hunter2";
pub const TOPIC: &str = "arn:aws:sns:us-east-1:123456789012:t";

#[derive(Clone, Debug)]
pub struct Request {
    pub action: String,
    /// The JSON of an SQS call, or the form of an SNS call as an object.
    pub body: Value,
}

impl Request {
    pub fn entries(&self) -> &[Value] {
        self.body["Entries"].as_array().unwrap()
    }

    /// The reply to an SQS batch call. `fault` gives an entry's code and whether it is the sender's.
    pub fn settle(&self, mut fault: impl FnMut(&Value) -> Option<(&'static str, bool)>) -> Reply {
        let (mut successful, mut failed) = (Vec::new(), Vec::new());
        for entry in self.entries() {
            let id = &entry["Id"];
            match fault(entry) {
                Some((code, ours)) => {
                    failed.push(json!({"Id": id, "Code": code, "SenderFault": ours}))
                }
                None => {
                    successful.push(json!({"Id": id, "MessageId": "m", "MD5OfMessageBody": ""}))
                }
            }
        }
        Reply::json(json!({"Successful": successful, "Failed": failed}))
    }
}

pub struct Reply(pub u16, pub String);

impl Reply {
    pub fn json(body: Value) -> Self {
        Self(200, body.to_string())
    }

    pub fn sqs_error(status: u16, code: &str, message: &str) -> Self {
        Self(
            status,
            json!({"__type": format!("com.amazonaws.sqs#{code}"), "message": message}).to_string(),
        )
    }

    pub fn xml(action: &str, result: &str) -> Self {
        Self(
            200,
            format!(
                "<{action}Response><{action}Result>{result}</{action}Result></{action}Response>"
            ),
        )
    }

    pub fn sns_error(status: u16, code: &str) -> Self {
        Self(status, format!("<ErrorResponse><Error><Code>{code}</Code></Error></ErrorResponse>"))
    }
}

type Script = Box<dyn FnMut(&Request) -> Option<Reply> + Send>;

pub struct Responder {
    endpoint: String,
    state: Arc<Mutex<(Script, Vec<Request>)>>,
}

impl Responder {
    /// Where `script` gives no reply, the call succeeds, on a queue with no messages.
    pub async fn start(script: impl FnMut(&Request) -> Option<Reply> + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::new(Mutex::new((Box::new(script) as Script, Vec::new())));
        let shared = state.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(serve(BufStream::new(socket), shared.clone()));
            }
        });
        Self { endpoint, state }
    }

    pub fn stream(&self, address: &str) -> Stream {
        Stream::new(&self.address(address)).unwrap()
    }

    /// Every setting is given, so the SDK consults neither the environment nor a metadata service.
    pub fn address(&self, address: &str) -> String {
        let joint = if address.contains('?') { '&' } else { '?' };
        format!(
            "{address}{joint}region=us-east-1&endpoint={}&access_key_id=test\
             &secret_access_key={SECRET}&session_token={SECRET}",
            self.endpoint
        )
    }

    pub fn requests(&self, action: &str) -> Vec<Request> {
        self.state.lock().1.iter().filter(|request| request.action == action).cloned().collect()
    }

    /// One field of every entry of every call of `action`, in order of arrival.
    pub fn sent(&self, action: &str, field: &str) -> Vec<String> {
        let text = |entry: &Value| entry[field].as_str().unwrap().to_owned();
        self.requests(action)
            .iter()
            .flat_map(|request| request.entries().iter().map(text))
            .collect()
    }
}

async fn serve(
    mut socket: BufStream<TcpStream>,
    state: Arc<Mutex<(Script, Vec<Request>)>>,
) -> Option<()> {
    loop {
        let request = receive(&mut socket).await?;
        let scripted = {
            let (script, requests) = &mut *state.lock();
            requests.push(request.clone());
            script(&request)
        };
        let Reply(status, body) = match scripted {
            Some(reply) => reply,
            None => usual(&request).await,
        };
        let reply = format!("HTTP/1.1 {status} -\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        socket.write_all(reply.as_bytes()).await.ok()?;
        socket.flush().await.ok()?;
    }
}

async fn usual(request: &Request) -> Reply {
    match request.action.as_str() {
        "GetQueueUrl" => {
            let name = request.body["QueueName"].as_str().unwrap();
            Reply::json(json!({"QueueUrl": format!("http://127.0.0.1/123456789012/{name}")}))
        }
        "GetQueueAttributes" => Reply::json(json!({"Attributes": {"VisibilityTimeout": "30"}})),
        "ReceiveMessage" => {
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
            Reply::json(json!({}))
        }
        "GetTopicAttributes" => Reply::xml("GetTopicAttributes", "<Attributes/>"),
        _ => request.settle(|_| None),
    }
}

async fn receive(socket: &mut BufStream<TcpStream>) -> Option<Request> {
    let mut headers = HashMap::new();
    loop {
        let mut line = String::new();
        socket.read_line(&mut line).await.ok().filter(|length| *length > 0)?;
        match line.trim_end().split_once(": ") {
            Some((name, value)) => drop(headers.insert(name.to_lowercase(), value.to_owned())),
            None if line == "\r\n" => break,
            None => {}
        }
    }
    let mut body = vec![0; headers["content-length"].parse().unwrap()];
    socket.read_exact(&mut body).await.ok()?;
    Some(match headers.get("x-amz-target") {
        Some(target) => Request {
            action: target.replace("AmazonSQS.", ""),
            body: serde_json::from_slice(&body).unwrap(),
        },
        None => {
            let pairs = str::from_utf8(&body).unwrap().split('&').filter_map(|p| p.split_once('='));
            let body: Value = pairs
                .map(|(name, value)| (name, percent_decode_str(value).decode_utf8_lossy()))
                .collect();
            Request { action: body["Action"].as_str().unwrap().to_owned(), body }
        }
    })
}
