//! A topic and a subscription of a test's own, and the Python programs that tests run beside them.

use std::{
    env,
    io::{BufRead, BufReader, Write},
    net::SocketAddr,
    process::{Child, ChildStdout, Command, Stdio},
};

use ackline_testkit::proxy::Proxy;
use serde_json::{Value, json};

/// The test server, which is all that tests of faults ever use.
pub fn emulator() -> SocketAddr {
    let host =
        env::var("PUBSUB_EMULATOR_HOST").expect(r#"run eval "$(scripts/servers up pubsub)""#);
    let address: SocketAddr =
        host.parse().expect("PUBSUB_EMULATOR_HOST is an IP address and a port");
    assert!(address.ip().is_loopback(), "PUBSUB_EMULATOR_HOST is not on loopback");
    address
}

pub fn proxy() -> Proxy {
    Proxy::start(&emulator().to_string())
}

/// A name for a topic and its subscription. Both are deleted when it is dropped.
pub struct Place {
    pub project: String,
    pub name: String,
    endpoint: String,
}

impl Place {
    /// In the user's own project if `ACKLINE_TEST_PUBSUB_PROJECT` names one.
    pub fn new() -> Self {
        let mut place = Self::local();
        if let Ok(project) = env::var("ACKLINE_TEST_PUBSUB_PROJECT") {
            (place.project, place.endpoint) = (project, "https://pubsub.googleapis.com".into());
        }
        place
    }

    pub fn local() -> Self {
        let name = format!("ackline-test-{:016x}", fastrand::u64(..));
        Self { project: "ackline-tests".into(), name, endpoint: format!("http://{}", emulator()) }
    }

    /// The topic's address. `options` is empty or starts with `&`, and may name another endpoint.
    pub fn topic(&self, options: &str) -> String {
        format!("pubsub://{}/{}?endpoint={}{options}", self.project, self.name, self.endpoint)
    }

    pub fn subscription(&self, options: &str) -> String {
        self.topic(&format!("&subscription={}{options}", self.name))
    }

    /// Runs google-cloud-pubsub on this place.
    pub fn peer(&self, action: &str, input: Value) -> Value {
        let mut command = python(include_str!("peer.py"));
        if self.endpoint.starts_with("https") {
            command.env_remove("PUBSUB_EMULATOR_HOST");
        }
        let mut child = command.args([action, &self.project, &self.name]).spawn().unwrap();
        write!(child.stdin.take().unwrap(), "{input}").unwrap();
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success(), "the peer failed to {action}");
        serde_json::from_slice(&output.stdout).unwrap()
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let addresses = [self.subscription(""), self.topic("")];
        let delete = async move {
            for address in addresses {
                // A test may have deleted it, or never made it.
                let _ = ackline::Stream::new(&address).unwrap().delete().await;
            }
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        std::thread::spawn(move || runtime.block_on(delete)).join().unwrap();
    }
}

fn python(program: &str) -> Command {
    let python =
        env::var("ACKLINE_TEST_PYTHON").expect("ACKLINE_TEST_PYTHON, as scripts/test sets it");
    let mut command = Command::new(python);
    command.args(["-c", program]).env("NO_GCE_CHECK", "true").env("no_grpc_proxy", "127.0.0.1");
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    command
}

/// A running `front.py`.
pub struct Front {
    child: Child,
    replies: BufReader<ChildStdout>,
    pub addresses: Value,
}

impl Front {
    pub fn start(arguments: &[&str]) -> Self {
        emulator();
        let mut child = python(include_str!("front.py")).args(arguments).spawn().unwrap();
        let replies = BufReader::new(child.stdout.take().unwrap());
        let mut front = Self { child, replies, addresses: Value::Null };
        front.addresses = front.reply();
        front
    }

    fn reply(&mut self) -> Value {
        let mut line = String::new();
        self.replies.read_line(&mut line).unwrap();
        serde_json::from_str(&line).expect("the front is running")
    }

    /// The option that leads through it.
    pub fn option(&self) -> String {
        format!("&endpoint={}", self.addresses["endpoint"].as_str().unwrap())
    }

    /// Adds a rule, and gives the calls so far.
    pub fn rule(&mut self, rule: Value) -> Value {
        writeln!(self.child.stdin.as_ref().unwrap(), "{rule}").unwrap();
        self.reply()
    }

    /// Answers the next calls of a method with a status. -1 times is for ever.
    pub fn fail(&mut self, method: &str, code: &str, times: i32) {
        self.rule(json!({"method": method, "code": code, "times": times}));
    }

    pub fn calls(&mut self, method: &str) -> Vec<Value> {
        let calls = self.rule(json!({}));
        calls.as_array().unwrap().iter().filter(|call| call["method"] == method).cloned().collect()
    }
}

impl Drop for Front {
    fn drop(&mut self) {
        // It ends when its input does, which `wait` closes.
        self.child.wait().unwrap();
    }
}

#[track_caller]
pub fn assert_says(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    assert!(parts.iter().all(|part| text.contains(part)), "{text:?} lacks one of {parts:?}");
}
