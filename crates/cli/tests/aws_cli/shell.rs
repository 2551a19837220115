//! Runs the command in a folder of its own, with dummy credentials and nothing but the emulator.

use std::{
    env,
    ffi::OsStr,
    io::Write,
    path::PathBuf,
    process::{Child, Command, Output, Stdio},
    time::{Duration, Instant},
};

/// The emulator's `host:port`.
pub fn emulator() -> String {
    let endpoint = env::var("AWS_ENDPOINT_URL").unwrap_or_default();
    let port = endpoint.strip_prefix("http://127.0.0.1:");
    format!("127.0.0.1:{}", port.expect("run: eval \"$(scripts/servers up aws)\""))
}

pub fn until(mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < Duration::from_secs(120), "it took too long");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// The standard error of a run that failed.
pub fn failure(output: Output) -> String {
    let error = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success(), "it succeeded: {error}");
    error
}

pub struct Shell(tempfile::TempDir);

impl Shell {
    pub fn new() -> Self {
        Self(tempfile::Builder::new().prefix("ackline-test-").tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// A name that no other test has.
    pub fn name(&self, end: &str) -> String {
        format!("{}-{end}", self.0.path().file_name().unwrap().display())
    }

    fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        (command.env_clear().current_dir(&self.0))
            .env("PATH", env::var_os("PATH").unwrap())
            .env("HOME", self.0.path())
            .env("ACKLINE_DIR", self.path("streams"))
            .env("AWS_SHARED_CREDENTIALS_FILE", self.path("credentials"))
            .env("AWS_ENDPOINT_URL", format!("http://{}", emulator()))
            .envs([("AWS_ACCESS_KEY_ID", "test"), ("AWS_SECRET_ACCESS_KEY", "test")])
            .envs([("AWS_REGION", "us-east-1"), ("AWS_EC2_METADATA_DISABLED", "true")]);
        command
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_ackline"));
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn spawn(&self, arguments: &[&str]) -> Child {
        self.command(arguments).spawn().unwrap()
    }

    fn output(&self, arguments: &[&str], input: &str) -> Output {
        let mut child = self.spawn(arguments);
        // A command that is refused ends without reading.
        child.stdin.take().unwrap().write_all(input.as_bytes()).ok();
        until(|| child.try_wait().unwrap().is_some());
        child.wait_with_output().unwrap()
    }

    /// The standard output of a run that must succeed.
    pub fn run(&self, arguments: &[&str], input: &str) -> String {
        let output = self.output(arguments, input);
        assert!(
            output.status.success(),
            "{arguments:?}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn fail(&self, arguments: &[&str], input: &str) -> String {
        failure(self.output(arguments, input))
    }

    /// The address of a new queue.
    pub fn queue(&self, end: &str) -> String {
        let address = format!("sqs://{}", self.name(end));
        self.run(&["create", &address], "");
        address.split('?').next().unwrap().to_owned()
    }

    pub fn messages(&self, queue: &str) -> u64 {
        let info: serde_json::Value =
            serde_json::from_str(&self.run(&["info", queue, "--json"], "")).unwrap();
        info["messages"].as_u64().unwrap()
    }

    pub fn write_with_boto3(&self, queue: &str, values: &[&str]) {
        let script = "
import sys, boto3
name, *values = sys.argv[1:]
queue = boto3.resource('sqs', region_name='us-east-1').get_queue_by_name(QueueName=name)
for number, value in enumerate(values):
    fifo = {'MessageGroupId': 'g', 'MessageDeduplicationId': str(number)}
    queue.send_message(MessageBody=value, **(fifo if name.endswith('.fifo') else {}))
";
        let python = env::var("ACKLINE_TEST_PYTHON").expect("a Python with boto3");
        let mut command = self.program(python);
        assert!(
            command
                .args(["-c", script, &queue["sqs://".len()..]])
                .args(values)
                .status()
                .unwrap()
                .success()
        );
    }
}
