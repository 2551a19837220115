//! The brokers that tests use, and other clients to compare with. The command's tests use this too.
#![allow(dead_code)]

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant, SystemTime};

use tempfile::TempDir;

/// How long to wait for what must happen, on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// A variable of the broker that all tests share.
pub fn shared(suffix: &str) -> String {
    let name = format!("ACKLINE_TEST_KAFKA{suffix}");
    std::env::var(&name)
        .unwrap_or_else(|_| panic!("{name} is not set: eval \"$(scripts/servers up kafka)\""))
}

/// A name for a topic or a group that no run has used.
pub fn unique() -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis();
    format!("t{now:x}-{}-{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed))
}

pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// Brokers of one test's own, which it may break.
pub struct OwnServer {
    name: &'static str,
    variables: BTreeMap<String, String>,
    /// Stops the brokers when its input closes, so that they end even if the test is killed.
    reaper: Child,
    state: TempDir,
}

fn servers() -> PathBuf {
    let mut folders = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors();
    folders.find_map(|folder| Some(folder.join("scripts/servers")).filter(|x| x.exists())).unwrap()
}

impl OwnServer {
    /// Starts `kafka` or `kafka3`. `proxy` is where the `PROXIED` listener says that it is, with
    /// spaces between those of several nodes.
    pub fn start(name: &'static str, proxy: Option<String>) -> Self {
        let state = TempDir::new().unwrap();
        let mut reaper = Command::new("sh");
        reaper
            .args(["-c", "trap '' INT TERM; cat; exec \"$0\" down \"$1\""])
            .arg(servers())
            .arg(name);
        let reaper = reaper.env("ACKLINE_SERVERS_STATE", state.path()).stdin(Stdio::piped());
        let mut server =
            Self { name, variables: BTreeMap::new(), reaper: reaper.spawn().unwrap(), state };
        let mut up = server.script("up");
        let variable = if name == "kafka" { "KAFKA_PROXY" } else { "KAFKA_PROXIES" };
        for line in run(up.envs(proxy.map(|address| (variable, address))), b"").lines() {
            let (name, value) = line.strip_prefix("export ").unwrap().split_once('=').unwrap();
            server.variables.insert(name.to_owned(), value.replace('\\', ""));
        }
        server
    }

    fn script(&self, verb: &str) -> Command {
        let mut command = Command::new(servers());
        command.env("ACKLINE_SERVERS_STATE", self.state.path()).args([verb, self.name]);
        command
    }

    pub fn variable(&self, suffix: &str) -> &str {
        &self.variables[&format!("ACKLINE_TEST_KAFKA{suffix}")]
    }

    /// `KILL`, `STOP` or `CONT`.
    pub fn signal(&self, node: u32, signal: &str) {
        run(self.script("signal").args([&format!("node{node}"), signal]), b"");
    }

    pub fn restart(&self, node: u32) {
        run(self.script("restart").arg(format!("node{node}")), b"");
    }
}

impl Drop for OwnServer {
    fn drop(&mut self) {
        let _ = self.reaper.wait();
    }
}

/// The output of a command that must succeed.
pub fn run(command: &mut Command, input: &[u8]) -> String {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let mut stdin = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input));
        child.wait_with_output().unwrap()
    });
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn limited(program: &str) -> Command {
    let mut command = Command::new("timeout");
    command.args([&PATIENCE.as_secs().to_string(), program]);
    command
}

pub fn kcat(hosts: &str, arguments: &[&str], input: &[u8]) -> String {
    run(limited("kcat").args(["-q", "-b", hosts]).args(arguments), input)
}

/// Runs one of Kafka's own tools, such as `tools.TopicCommand`, on the shared broker.
pub fn tool(class: &str, arguments: &[&str], input: &[u8]) -> String {
    let jars = shared("_JARS");
    let mut java = limited("java");
    java.args(["-Xmx128m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Dfile.encoding=UTF-8"])
        .arg(format!("-Dlog4j2.configurationFile={jars}/log4j2.properties"))
        .args(["-cp", &format!("{jars}/*"), &format!("org.apache.kafka.{class}")])
        .args(["--bootstrap-server", &shared("")]);
    run(java.args(arguments), input)
}
