//! A scratch folder with its own streams, and the processes that run in it.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::process::{CommandExt, ExitStatusExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

/// Far longer than anything takes on a loaded machine.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Shell(TempDir);

#[derive(Debug)]
pub struct Ended {
    pub status: i32,
    pub out: String,
    pub err: String,
}

/// A script that is running. Dropping it kills all that it started.
pub struct Running {
    child: Child,
    out: NamedTempFile,
    err: NamedTempFile,
}

impl Shell {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// A shell whose stream `s` holds the numbers from 1 to `count`.
    pub fn with_numbers(count: u64) -> Self {
        let shell = Self::new();
        shell.ok(&format!("seq {count} | ackline write s"));
        shell
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn put(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    /// A file's text, which is empty if it is missing.
    pub fn get(&self, name: &str) -> String {
        text_of(&self.path(name))
    }

    /// Starts a script whose standard input stays open. One that is to get signals starts with `exec`.
    pub fn start(&self, script: &str) -> Running {
        let folder = Path::new(env!("CARGO_BIN_EXE_ackline")).parent().unwrap();
        let (out, err) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        let appending = |file: &NamedTempFile| File::options().append(true).open(file).unwrap();
        let child = Command::new("bash")
            .args(["-e", "-o", "pipefail", "-c", script])
            .current_dir(self.0.path())
            .env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()))
            .env("ACKLINE_DIR", self.path("streams"))
            .stdin(Stdio::piped())
            .stdout(appending(&out))
            .stderr(appending(&err))
            .process_group(0)
            .spawn()
            .unwrap();
        Running { child, out, err }
    }

    #[track_caller]
    pub fn run(&self, script: &str) -> Ended {
        let mut running = self.start(script);
        running.close_input();
        running.wait()
    }

    /// The standard output of a script that must succeed.
    #[track_caller]
    pub fn ok(&self, script: &str) -> String {
        self.run(script).expect(0, &[]).out
    }

    #[track_caller]
    pub fn json(&self, script: &str) -> Vec<Value> {
        self.ok(script).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    pub fn info(&self, stream: &str) -> Value {
        self.json(&format!("ackline info {stream} --json")).remove(0)
    }

    /// How many messages a stream holds, which is none if it is missing.
    pub fn count(&self, stream: &str) -> u64 {
        let info = self.run(&format!("ackline info {stream} --json")).out;
        serde_json::from_str::<Value>(&info).map_or(0, |info| info["messages"].as_u64().unwrap())
    }

    /// What the group `g` has yet to ack in the stream `s`.
    #[track_caller]
    pub fn unacked(&self) -> Vec<u64> {
        numbers(&self.ok("ackline read s -g g"))
    }
}

impl Running {
    pub fn send(&mut self, text: &str) {
        self.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    pub fn close_input(&mut self) {
        self.child.stdin.take();
    }

    pub fn out(&self) -> String {
        text_of(self.out.path())
    }

    pub fn err(&self) -> String {
        text_of(self.err.path())
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn signal(&mut self, signal: Signal) {
        if self.is_running() {
            kill_process(Pid::from_child(&self.child), signal).unwrap();
        }
    }

    /// Signals the whole job, as a terminal does on Ctrl-C.
    pub fn press_ctrl_c(&self) {
        kill_process_group(Pid::from_child(&self.child), Signal::INT).unwrap();
    }

    #[track_caller]
    pub fn stop(mut self, signal: Signal) -> Ended {
        self.signal(signal);
        self.wait()
    }

    #[track_caller]
    pub fn wait(mut self) -> Ended {
        let start = Instant::now();
        while self.is_running() {
            assert!(start.elapsed() < PATIENCE, "still running: {}", self.err());
            sleep(Duration::from_millis(5));
        }
        let status = self.child.wait().unwrap();
        let status = status.code().unwrap_or_else(|| -status.signal().unwrap());
        Ended { status, out: self.out(), err: self.err() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.is_running() {
            _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            _ = self.child.wait();
        }
    }
}

impl Ended {
    /// Asserts the exit status, and that standard error holds each of `said`.
    #[track_caller]
    pub fn expect(self, status: i32, said: &[&str]) -> Self {
        assert_eq!(self.status, status, "{}", self.err);
        for part in said {
            assert!(self.err.contains(part), "no {part:?} in: {}", self.err);
        }
        self
    }

    /// The number in "N messages confirmed".
    #[track_caller]
    pub fn confirmed(&self) -> u64 {
        let words: Vec<_> = self.err.split_whitespace().collect();
        let phrase = words
            .windows(3)
            .rfind(|w| w[1].starts_with("message") && w[2].starts_with("confirmed"));
        phrase.unwrap_or_else(|| panic!("no count in: {}", self.err))[0].parse().unwrap()
    }
}

fn text_of(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "never happened: {what}");
        sleep(Duration::from_millis(5));
    }
}

#[track_caller]
pub fn numbers(text: &str) -> Vec<u64> {
    text.lines()
        .map(|line| line.parse().unwrap_or_else(|_| panic!("no number: {line:?}")))
        .collect()
}

pub fn up_to(last: u64) -> Vec<u64> {
    (1..=last).collect()
}

/// The first copy of each number, in order of appearance.
pub fn first_copies(mut numbers: Vec<u64>) -> Vec<u64> {
    let mut seen = std::collections::HashSet::new();
    numbers.retain(|number| seen.insert(*number));
    numbers
}
