//! Several processes on one stream. Each test starts copies of itself to play the others.

use std::{collections::BTreeSet, io::Read, path::Path, process::Stdio};

use ackline_core::{ErrorKind, Fate, LogEvent, QueueEvent, Settle};
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
};

use crate::fixture::*;

const OPTIONS: &str = "segment_bytes=20000";

/// The stream and the part to play, if this process is such a copy.
fn part() -> Option<(Log, String)> {
    let path = std::env::var_os("ACKLINE_TEST_STREAM")?;
    Some((Log::at(Path::new(&path), OPTIONS), std::env::var("ACKLINE_TEST_PART").unwrap()))
}

/// Tells the test a number, in one write.
fn tell(number: u64) {
    println!("\ntold {number}");
}

struct Other {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Other {
    fn start(log: &Log, part: &str) -> Self {
        let mut child = Command::new(std::env::current_exe().unwrap())
            .args([std::thread::current().name().unwrap(), "--exact", "--nocapture"])
            .env("ACKLINE_TEST_STREAM", &log.path)
            .env("ACKLINE_TEST_PART", part)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        Self { lines: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    /// The next number that it tells, or `None` once it is gone.
    async fn next(&mut self) -> Option<u64> {
        loop {
            let line = tokio::time::timeout(DEADLINE, self.lines.next_line()).await.unwrap();
            if let Some(number) = line.unwrap()?.strip_prefix("told ") {
                return Some(number.parse().unwrap());
            }
        }
    }

    /// Kills it once it has told `count` numbers, and gives all that it told.
    async fn kill_after(mut self, count: usize) -> Vec<u64> {
        let mut told = Vec::new();
        while let Some(number) = self.next().await {
            told.push(number);
            if told.len() == count {
                self.child.start_kill().unwrap();
            }
        }
        let status = self.child.wait().await.unwrap();
        assert!(status.success() || status.code().is_none(), "it failed by itself");
        told
    }
}

#[tokio::test]
async fn killed_writers_that_run_again_store_each_message_once_and_in_order() {
    const EACH: u64 = 3000;
    if let Some((log, writer)) = part() {
        let (sink, base) =
            (log.writer(Some(&writer)).await.unwrap(), writer.parse::<u64>().unwrap());
        let mut next = 0;
        while next < EACH {
            let end = EACH.min(next + fastrand::u64(1..30));
            match send(&*sink, next, &numbered(base + next..base + end)).await.pop().unwrap().1 {
                Fate::Stored(_) => tell(base + end - 1),
                Fate::Duplicate => {}
                Fate::Failed(error) => panic!("{error}"),
            }
            next = end;
        }
        return;
    }

    let log = Log::new(OPTIONS);
    drop(log.writer(None).await.unwrap());
    let source = log.reader(Default::default()).await.unwrap();
    let follow = async {
        let mut followed = Vec::new();
        while followed.len() < 3 * EACH as usize {
            match source.fetch(WAITING).await.unwrap() {
                LogEvent::Messages(fetched) => followed.extend(numbers(&records(&fetched.batch))),
                event => assert!(matches!(event, LogEvent::Assigned(_)), "{event:?}"),
            }
        }
        followed
    };
    let write = async |base: u64| {
        for count in [1, 7, 2, 13, 3, 5, 21, 8, usize::MAX] {
            let told = Other::start(&log, &base.to_string()).kill_after(count).await;
            let stored = numbers(&log.read().await);
            assert!(told.iter().all(|confirmed| stored.contains(confirmed)));
        }
    };
    let (followed, ..) = tokio::join!(follow, write(0), write(EACH), write(2 * EACH));

    assert_eq!(numbers(&log.read().await), followed);
    for writer in 0..3 {
        let own = followed.iter().copied().filter(|number| number / EACH == writer);
        assert!(own.eq(writer * EACH..(writer + 1) * EACH));
    }
    assert!(log.verify().await.unwrap().damage.is_empty());
}

#[tokio::test]
async fn killed_workers_leave_every_message_handled_and_few_twice() {
    const COUNT: u64 = 3000;
    if let Some((log, _)) = part() {
        let worker = log.worker("g", Some(COUNT)).await.unwrap();
        let budget = ackline_core::Budget { messages: 10, ..WAITING };
        while let QueueEvent::Messages(leased) = worker.receive(budget).await.unwrap() {
            numbers(&records(&leased.batch)).into_iter().for_each(tell);
            settle(&*worker, &leased, 0..leased.batch.len(), Settle::Ack).await;
        }
        return;
    }

    let log = Log::new(OPTIONS);
    log.fill(0..COUNT, 100).await;
    let work = async || {
        let mut handled = Vec::new();
        for count in [1, 75, 12, 133, usize::MAX] {
            handled.extend(Other::start(&log, "").kill_after(count).await);
        }
        handled
    };
    let handled = <[_; 3]>::from(tokio::join!(work(), work(), work())).concat();
    assert!(handled.iter().copied().collect::<BTreeSet<_>>().into_iter().eq(0..COUNT));
    assert!(handled.len() as u64 <= COUNT + 12 * 10, "more repeats than the killed ones held");
    assert_eq!(log.info().await.unwrap().groups[0].lag, 0);
}

#[tokio::test]
#[allow(unsafe_code)]
async fn a_forked_child_neither_keeps_nor_frees_its_parents_locks() {
    if let Some((log, _)) = part() {
        let held = (log.writer(Some("p")).await.unwrap(), log.member("g").await.unwrap());
        // SAFETY: the child frees memory and makes system calls, which the C library supports
        // after a fork, and leaves without running anything of the test harness.
        unsafe {
            for drops_them in [true, false] {
                let child = libc::fork();
                if child == 0 {
                    match drops_them {
                        true => drop(held),
                        false => drop(libc::write(1, c"\ntold 1\n".as_ptr().cast(), 8)),
                    }
                    libc::read(0, [0u8].as_mut_ptr().cast(), usize::from(!drops_them));
                    libc::_exit(0);
                } else if drops_them {
                    libc::waitpid(child, std::ptr::null_mut(), 0);
                }
            }
        }
        std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
        return;
    }

    let log = Log::new(OPTIONS);
    let mut parent = Other::start(&log, "");
    parent.next().await.unwrap();
    assert_eq!(log.writer(Some("p")).await.err().unwrap().kind(), ErrorKind::Conflict);
    assert_eq!(log.delete_group("g").await.unwrap_err().kind(), ErrorKind::Conflict);

    // The second child lives until this is closed.
    let _input = parent.child.stdin.take();
    parent.child.kill().await.unwrap();
    log.writer(Some("p")).await.unwrap();
    log.delete_group("g").await.unwrap();
}
