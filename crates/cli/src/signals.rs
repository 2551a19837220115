//! Ctrl-C and SIGTERM. The first asks for a clean stop, and the second ends the process.

use std::{
    collections::HashSet,
    io,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process_group};
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use tokio_util::sync::CancellationToken;

use crate::Failure;

/// `timeout` and some supervisors send one request twice: to the process, and to its group.
const ECHO: Duration = Duration::from_millis(50);

#[derive(Clone, Default)]
pub struct Signals {
    /// The signal's number, stored by the handler itself so that no thread has to wake first.
    caught: Arc<AtomicUsize>,
    stop: CancellationToken,
    children: Arc<Mutex<HashSet<Pid>>>,
}

impl Signals {
    /// Watches on a thread of its own, so that a second signal works whatever else is stuck.
    pub fn catch() -> io::Result<Self> {
        let signals = Self::default();
        let mut arrivals = signal_hook::iterator::Signals::new([SIGINT, SIGTERM])?;
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register_usize(signal, signals.caught.clone(), signal as usize)?;
        }
        // A file size limit then fails the write, as a full disk does, and does not kill.
        signal_hook::flag::register(SIGXFSZ, Arc::default())?;
        let watcher = signals.clone();
        std::thread::Builder::new().name("signals".into()).spawn(move || {
            let mut first = None;
            for signal in arrivals.forever() {
                watcher.caught.store(signal as usize, Ordering::SeqCst);
                if first.get_or_insert_with(Instant::now).elapsed() > ECHO {
                    watcher.children().iter().for_each(|child| kill_group(*child));
                    signal_hook::low_level::exit(128 + signal);
                }
                watcher.stop.cancel();
            }
        })?;
        Ok(signals)
    }

    pub fn is_stopping(&self) -> bool {
        self.caught.load(Ordering::SeqCst) != 0
    }

    pub async fn stopped(&self) {
        self.stop.cancelled().await;
    }

    /// Resolves this long after the later of the call and a signal.
    pub async fn stopped_for(&self, grace: Duration) {
        self.stopped().await;
        tokio::time::sleep(grace).await;
    }

    /// The end of a job that a signal cut short.
    pub fn interruption(&self) -> Failure {
        let status = 128 + self.caught.load(Ordering::SeqCst) as u8;
        Failure { status, error: None, tally: vec!["interrupted".into()] }
    }

    /// Runs work that is safe to drop at any point.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T, Failure> {
        self.stop.run_until_cancelled(work).await.ok_or_else(|| self.interruption())
    }

    /// Notes a child that leads a process group, which must not outlive an abrupt end.
    pub fn adopt(&self, leader: Pid) -> Adopted {
        self.children().insert(leader);
        Adopted { signals: self.clone(), leader, exited: false }
    }

    fn children(&self) -> std::sync::MutexGuard<'_, HashSet<Pid>> {
        self.children.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Kills the child's process group when dropped, unless the child has exited.
pub struct Adopted {
    signals: Signals,
    leader: Pid,
    pub exited: bool,
}

impl Drop for Adopted {
    fn drop(&mut self) {
        if self.signals.children().remove(&self.leader) && !self.exited {
            kill_group(self.leader);
        }
    }
}

fn kill_group(leader: Pid) {
    _ = kill_process_group(leader, Signal::KILL);
}
