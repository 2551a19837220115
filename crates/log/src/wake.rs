//! Lets a follower sleep until the head changes.
//!
//! A wake-up is only a hint: the follower reads the head whenever its wait ends, for any reason.

use std::{path::PathBuf, time::Duration};

/// The longest that one blocking wait lasts, and so the longest that a dropped reader lingers. It is
/// also how often a member looks for another's death.
pub(crate) const SLICE: Duration = Duration::from_millis(50);

const FIRST_PAUSE: Duration = Duration::from_micros(100);
const LAST_PAUSE: Duration = Duration::from_millis(20);

pub(crate) struct Wake {
    head: PathBuf,
    /// Set up at the first wait, which most readers never reach.
    watch: Option<Option<Watch>>,
    pause: Duration,
}

impl Wake {
    pub fn new(head: PathBuf) -> Self {
        Self { head, watch: None, pause: FIRST_PAUSE }
    }

    /// Notes that there was something to read, so that more may follow soon.
    pub fn reset(&mut self) {
        self.pause = FIRST_PAUSE;
    }

    /// Returns soon after any change to the head since the last return, and by `most` at the latest.
    pub fn wait(&mut self, most: Duration) {
        match &self.watch {
            None => self.watch = Some(Watch::new(&self.head)),
            Some(Some(watch)) => watch.wait(most),
            Some(None) => {
                std::thread::sleep(self.pause.min(most));
                self.pause = LAST_PAUSE.min(self.pause * 2);
            }
        }
    }
}

#[cfg(target_os = "linux")]
struct Watch(std::os::fd::OwnedFd);

#[cfg(target_os = "linux")]
impl Watch {
    /// `None` if this user has as many watches as the system allows.
    fn new(path: &std::path::Path) -> Option<Self> {
        use rustix::fs::inotify::{CreateFlags, WatchFlags, add_watch, init};
        let events = init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
        add_watch(&events, path, WatchFlags::MODIFY).ok()?;
        Some(Self(events))
    }

    fn wait(&self, most: Duration) {
        use rustix::event::{PollFd, PollFlags, poll};
        let ready = poll(&mut [PollFd::new(&self.0, PollFlags::IN)], most.try_into().ok().as_ref());
        if ready == Ok(1) {
            let _ = rustix::io::read(&self.0, &mut [0; 256]);
        }
    }
}

#[cfg(not(target_os = "linux"))]
enum Watch {}

#[cfg(not(target_os = "linux"))]
impl Watch {
    fn new(_path: &std::path::Path) -> Option<Self> {
        None
    }

    fn wait(&self, _most: Duration) {}
}
