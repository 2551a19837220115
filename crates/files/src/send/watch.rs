//! Learning which parts of the source to look at again.

use std::{collections::BTreeSet, path::PathBuf, sync::Arc, time::Duration};

use notify::{Config, Event, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::tree::Tree;

/// Events can be lost, and a share gives none for what other machines write.
const FULL_SCAN: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_secs(1);
/// Past this, one scan of everything is cheaper.
const MOST_PLACES: usize = 10_000;

#[derive(Default)]
struct Changes {
    places: Mutex<BTreeSet<PathBuf>>,
    news: Notify,
}

pub struct Watch {
    root: PathBuf,
    changes: Arc<Changes>,
    every: Duration,
    next_scan: Instant,
    _watcher: Option<RecommendedWatcher>,
}

impl Watch {
    pub fn start(tree: &Tree, poll: Option<Duration>) -> Self {
        let changes = Arc::<Changes>::default();
        let listens = poll.is_none() && tree.single.is_none();
        let watcher = listens.then(|| listen(tree, changes.clone())).and_then(|watcher| {
            let warn = |cause: &_| tracing::warn!("cannot watch for changes ({cause}): polling");
            watcher.inspect_err(warn).ok()
        });
        let every = poll.unwrap_or(if watcher.is_some() { FULL_SCAN } else { POLL });
        let next_scan = super::after(every);
        Self { root: tree.root.clone(), changes, every, next_scan, _watcher: watcher }
    }

    /// Waits until [`take`](Self::take) may have something.
    pub async fn wait(&self) {
        if tokio::time::timeout_at(self.next_scan, self.changes.news.notified()).await.is_ok() {
            // A file that is being written makes an event for each write.
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    pub fn take(&mut self) -> Vec<PathBuf> {
        let places = std::mem::take(&mut *self.changes.places.lock());
        if Instant::now() >= self.next_scan || places.contains(&self.root) {
            self.next_scan = super::after(self.every);
            return vec![self.root.clone()];
        }
        // A folder comes just before what is in it, and its scan covers that.
        let mut places = Vec::from_iter(places);
        places.dedup_by(|later, folder| later.starts_with(folder));
        places
    }
}

fn listen(tree: &Tree, changes: Arc<Changes>) -> notify::Result<RecommendedWatcher> {
    let root = tree.root.clone();
    let handler = move |event: notify::Result<Event>| {
        let mut places = changes.places.lock();
        match event {
            Ok(event) if !event.need_rescan() && places.len() < MOST_PLACES => {
                places.extend(event.paths.into_iter().filter(|place| place.starts_with(&root)));
            }
            _ => _ = places.insert(root.clone()),
        }
        changes.news.notify_one();
    };
    let config =
        Config::default().with_follow_symlinks(false).with_event_kinds(EventKindMask::CORE);
    let mut watcher = RecommendedWatcher::new(handler, config)?;
    watcher.watch(&tree.root, RecursiveMode::Recursive)?;
    Ok(watcher)
}
