//! A workflow of a test's own, driven by Temporal's command, and the workers that run it.

use std::{
    env,
    io::{BufRead, BufReader},
    net::SocketAddr,
    process::{Child, Command, Stdio},
    sync::LazyLock,
    time::Duration,
};

use ackline::Stream;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::until;

const HINT: &str = r#"run eval "$(scripts/servers up temporal)""#;

pub fn server() -> String {
    let address: SocketAddr = env::var("ACKLINE_TEST_TEMPORAL").expect(HINT).parse().unwrap();
    assert!(address.ip().is_loopback(), "ACKLINE_TEST_TEMPORAL is not on loopback");
    address.to_string()
}

pub fn python(script: &str) -> Command {
    let python = env::var("ACKLINE_TEST_PYTHON").expect(r#"run eval "$(scripts/setup)""#);
    let mut command = Command::new(python);
    command.args(["-c", script, &server()]).stdin(Stdio::piped()).stdout(Stdio::piped());
    command
}

/// A Python program that is killed when this is dropped, and ends with the tests in any case.
pub struct Program(Child);

impl Program {
    /// Gives the first line that it prints.
    pub fn start(command: &mut Command) -> (Self, String) {
        let (mut child, mut line) = (command.spawn().unwrap(), String::new());
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let program = Self(child);
        assert!(!line.is_empty(), "the program did not start");
        (program, line.trim().to_owned())
    }

    pub fn worker(queue: &str) -> Self {
        let script = include_str!("../../../../../scripts/server/temporal_host.py");
        Self::start(python(script).args(["--with-input", "--task-queue", queue])).0
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

static SHARED: LazyLock<(String, Program)> = LazyLock::new(|| {
    let queue = Uuid::new_v4().to_string();
    let worker = Program::worker(&queue);
    (queue, worker)
});

pub struct Host {
    pub id: String,
    pub queue: String,
}

impl Host {
    /// An id, for the worker that all tests share.
    pub fn unstarted() -> Self {
        Self { id: format!("host-{}", Uuid::new_v4()), queue: SHARED.0.clone() }
    }

    pub async fn new() -> Self {
        Self::with(json!({})).await
    }

    pub async fn with(settings: Value) -> Self {
        let host = Self::unstarted();
        host.start("Host", settings).await;
        host
    }

    /// One on a task queue of its own, which has no worker yet.
    pub async fn unserved() -> Self {
        let host = Self { queue: Uuid::new_v4().to_string(), ..Self::unstarted() };
        host.start("Host", json!({})).await;
        host
    }

    pub async fn start(&self, kind: &str, settings: Value) {
        let input = settings.to_string();
        self.command(&["start", "--type", kind, "--task-queue", &self.queue, "-i", &input]).await;
    }

    /// Runs `temporal workflow …` on it.
    pub async fn command(&self, arguments: &[&str]) -> String {
        let mut command =
            tokio::process::Command::new(env::var("ACKLINE_TEST_TEMPORAL_CLI").expect(HINT));
        command.env_clear().env("TEMPORAL_VERSION_CHECK_DISABLED", "1").env("HOME", "/nonexistent");
        command.arg("workflow").args(arguments).args(["-w", &self.id, "--address", &server()]);
        let output = command.output().await.unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn stream(&self) -> Stream {
        self.at(&server(), "")
    }

    pub fn with_options(&self, query: &str) -> Stream {
        self.at(&server(), query)
    }

    /// Patient, since tests share one worker on a loaded machine.
    pub fn at(&self, server: &str, query: &str) -> Stream {
        let stream = Stream::new(&format!("temporal://{server}/default/{}?{query}", self.id));
        stream.unwrap().with_connect_timeout(Duration::from_secs(60))
    }

    /// One of the details that `info` gives. It waits until the workflow has handled its signals.
    pub async fn detail(&self, name: &str) -> String {
        self.stream().info().await.unwrap().details[name].clone()
    }

    /// Publishes a number from inside the workflow.
    pub async fn publish(&self, topic: &str, number: u64) {
        let (topic, number) = (json!(topic).to_string(), number.to_string());
        self.command(&["signal", "--name", "publish", "-i", &topic, "-i", &number]).await;
    }

    pub async fn truncate(&self, offset: u64) {
        self.command(&["signal", "--name", "truncate", "-i", &offset.to_string()]).await;
    }

    /// Ends the run as `Host.end` describes, and gives its id.
    pub async fn end(&self, how: &str) -> String {
        let run = self.detail("run").await;
        self.command(&["signal", "--name", "end", "-i", &json!(how).to_string()]).await;
        let pinned = self.with_options(&format!("run={run}"));
        until(async || pinned.info().await.unwrap().details["status"] != "running").await;
        run
    }

    /// Resets the run to its first task. `again` applies its signals to the new run.
    pub async fn reset(&self, again: bool) {
        self.detail("run").await;
        let reset = ["reset", "--event-id", "4", "--reason", "test"];
        let exclude: &[&str] = if again { &[] } else { &["--reapply-exclude", "All"] };
        self.command(&[&reset, exclude].concat()).await;
    }

    /// How many events of the current run have this type, as in `WORKFLOW_EXECUTION_SIGNALED`.
    pub async fn events(&self, kind: &str) -> usize {
        self.command(&["show", "-o", "json"]).await.matches(&format!("EVENT_TYPE_{kind}")).count()
    }
}
