//! Running the command. Its arguments are given as one line, split at spaces.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tempfile::TempDir;

use crate::server::{run, shared, unique, wait_until};

pub fn ackline(line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ackline"));
    command.args(line.split_whitespace()).env_remove("KAFKA_BOOTSTRAP_SERVERS");
    command
}

/// A command that runs beside the test, and is killed with it.
pub struct Running {
    child: Child,
    folder: TempDir,
}

pub struct Ended {
    pub status: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Running {
    pub fn start(line: &str) -> Self {
        Self::of(ackline(line))
    }

    pub fn of(mut command: Command) -> Self {
        let folder = TempDir::new().unwrap();
        let file = |name| File::create(folder.path().join(name)).unwrap();
        command.stdin(Stdio::piped()).stdout(file("out")).stderr(file("err"));
        Self { child: command.spawn().unwrap(), folder }
    }

    pub fn input(&mut self) -> ChildStdin {
        self.child.stdin.take().unwrap()
    }

    fn text(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.path().join(name)).unwrap()).into_owned()
    }

    /// The whole lines printed so far.
    pub fn out(&self) -> String {
        let mut out = self.text("out");
        out.truncate(out.rfind('\n').map_or(0, |end| end + 1));
        out
    }

    #[track_caller]
    pub fn wait_for(&mut self, what: &str, mut condition: impl FnMut(&str) -> bool) {
        wait_until(what, || {
            let ended = self.child.try_wait().unwrap();
            let met = condition(&self.out());
            assert!(met || ended.is_none(), "{ended:?} before {what}: {}", self.text("err"));
            met
        });
    }

    pub fn signal(mut self, signal: &str) -> Ended {
        assert!(self.child.try_wait().unwrap().is_none(), "it had ended: {}", self.text("err"));
        run(Command::new("sh").args(["-c", &format!("kill -{signal} {}", self.child.id())]), b"");
        self.end()
    }

    pub fn end(mut self) -> Ended {
        drop(self.child.stdin.take());
        wait_until("the command ends", || self.child.try_wait().unwrap().is_some());
        Ended { status: self.child.wait().unwrap().code(), out: self.out(), err: self.text("err") }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

impl Ended {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.status, Some(0), "{}", self.err);
        self.out
    }

    #[track_caller]
    pub fn fails(self, status: i32, phrases: &[&str]) -> String {
        assert_eq!(self.status, Some(status), "{}", self.err);
        assert!(
            phrases.iter().all(|phrase| self.err.contains(phrase)),
            "{phrases:?}: {}",
            self.err
        );
        self.err
    }
}

pub fn call(line: &str, input: &str) -> Ended {
    let mut running = Running::start(line);
    // A command that refuses its arguments reads nothing.
    let _ = running.input().write_all(input.as_bytes());
    running.end()
}

#[track_caller]
pub fn ok(line: &str) -> String {
    call(line, "").ok()
}

/// The address of a new topic.
pub fn topic_on(hosts: &str, shards: u32) -> String {
    let address = format!("kafka://{hosts}/{}", unique());
    ok(&format!("create {address} --shards {shards} --connect-timeout 60s"));
    address
}

pub fn topic(shards: u32) -> String {
    topic_on(&shared(""), shards)
}

pub fn name_of(address: &str) -> &str {
    address.rsplit('/').next().unwrap()
}

pub fn info(address: &str) -> serde_json::Value {
    serde_json::from_str(&ok(&format!("info {address} --json --connect-timeout 60s"))).unwrap()
}

pub fn stored(address: &str) -> u64 {
    info(address)["messages"].as_u64().unwrap()
}

const KEYS: u64 = 41;

/// Lines for `write --key-field key`.
pub fn numbered(numbers: Range<u64>) -> String {
    numbers.map(|number| format!("{{\"key\":{},\"n\":{number}}}\n", number % KEYS)).collect()
}

pub fn numbers(out: &str) -> Vec<u64> {
    let number = |line: &str| line.strip_suffix('}')?.rsplit(':').next()?.parse().ok();
    out.lines().map(|line| number(line).unwrap_or_else(|| panic!("{line:?}"))).collect()
}

pub fn sorted(out: &str) -> Vec<u64> {
    let mut numbers = numbers(out);
    numbers.sort_unstable();
    numbers
}

#[track_caller]
pub fn assert_each_once(out: &str, count: u64) {
    let found = sorted(out);
    let wrong = found.iter().zip(0..).find(|(number, place)| *number != place);
    assert_eq!((found.len() as u64, wrong), (count, None));
}

/// The lowest number below `count` that is not there.
pub fn first_missing(out: &str, count: u64) -> Option<u64> {
    let found: HashSet<_> = numbers(out).into_iter().collect();
    (0..count).find(|number| !found.contains(number))
}

#[track_caller]
pub fn assert_first_copies_in_order(out: &str) {
    let (mut seen, mut last) = (HashSet::new(), BTreeMap::new());
    for number in numbers(out).into_iter().filter(|number| seen.insert(*number)) {
        let before = last.insert(number % KEYS, number);
        assert!(before < Some(number), "{number} came after {before:?}");
    }
}

/// A writer that gets a steady supply of numbered messages.
pub struct Load {
    writer: Running,
    stop: Arc<AtomicBool>,
    feeder: JoinHandle<u64>,
}

impl Load {
    /// `step` messages every 10 ms.
    pub fn start(address: &str, options: &str, step: u64) -> Self {
        let mut writer = Running::start(&format!("write {address} --key-field key {options}"));
        let (mut input, stop) = (writer.input(), Arc::new(AtomicBool::new(false)));
        let stopped = stop.clone();
        let feeder = thread::spawn(move || {
            let mut count = 0;
            while !stopped.load(Ordering::Relaxed)
                && input.write_all(numbered(count..count + step).as_bytes()).is_ok()
            {
                count += step;
                thread::sleep(Duration::from_millis(10));
            }
            count
        });
        Self { writer, stop, feeder }
    }

    /// The number of messages, all of which the writer has confirmed.
    #[track_caller]
    pub fn finish(self) -> u64 {
        self.stop.store(true, Ordering::Relaxed);
        self.writer.end().ok();
        self.feeder.join().unwrap()
    }
}
