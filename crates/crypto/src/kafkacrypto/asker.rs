//! Asking writers for the keys of one root.

use std::{
    collections::HashMap,
    sync::{Arc, Once, OnceLock},
    time::Duration,
};

use ackline::{Error, ReaderOptions, Result, Start};
use parking_lot::{Mutex, RwLock};
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};

use super::{
    Task,
    chain::{REQUEST, SUBSCRIBE},
    envelope::Index,
    exchange::Asking,
    lists::Lists,
    now, on_disk,
    site::{Channel, Outbox, Site, keep_up},
    vault::Origin,
};
use crate::secret::Secret;

/// The first and the longest gap between two requests for one key.
const ASK_AGAIN: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(60)];
/// Beyond this the key that was missed first is no longer asked for, until it is missed again.
const MOST_WANTED: usize = 1000;
const MOST_IN_A_REQUEST: usize = 100;

struct Want {
    since: Instant,
    due: Instant,
    gap: Duration,
}

/// A reader's keys for one root. It connects once a key is missing, and asks until it is dropped.
pub struct Asker {
    shared: Arc<Shared>,
    task: OnceLock<Task>,
}

struct Shared {
    site: Site,
    root: String,
    known: RwLock<HashMap<Index, Secret>>,
    wanted: Mutex<HashMap<Index, Want>>,
    /// Why a key may not come.
    trouble: Mutex<Option<String>>,
    work: Notify,
    unkept: Once,
    /// Counts the keys that have come, for all of a reader's roots.
    arrivals: watch::Sender<u64>,
}

impl Asker {
    pub fn new(site: Site, root: String, arrivals: watch::Sender<u64>) -> Self {
        let (known, wanted, trouble, work) = Default::default();
        let unkept = Once::new();
        let shared =
            Arc::new(Shared { site, root, known, wanted, trouble, work, unkept, arrivals });
        Self { shared, task: OnceLock::new() }
    }

    pub fn root(&self) -> &str {
        &self.shared.root
    }

    pub fn trouble(&self) -> Option<String> {
        self.shared.trouble.lock().clone()
    }

    /// The secret, if it is in memory or in the node's folder.
    pub fn secret(&self, index: &[u8]) -> Option<Secret> {
        let known = self.shared.known.read().get(index).cloned();
        known.or_else(|| self.shared.recall(index))
    }

    /// Has a secret asked for, and tells since when it has been. `None` if nobody can be asked.
    pub fn want(&self, index: &[u8]) -> Option<Instant> {
        let shared = &self.shared;
        if !shared.site.has_brokers() {
            *shared.trouble.lock() = Some("the node has no Kafka brokers to ask on".into());
            return None;
        }
        self.task.get_or_init(|| {
            let shared = shared.clone();
            Task::new(tokio::spawn(async move {
                let run = || async {
                    let noted =
                        |error: &Error| *shared.trouble.lock() = Some(error.message().into());
                    shared.run().await.inspect_err(noted)
                };
                keep_up("ask for keys", run).await;
            }))
        });
        let mut wanted = shared.wanted.lock();
        if let Some(want) = wanted.get(index) {
            return Some(want.since);
        }
        if wanted.len() >= MOST_WANTED {
            let oldest = wanted.iter().min_by_key(|(_, want)| want.since)?.0.clone();
            wanted.remove(&oldest);
        }
        let now = Instant::now();
        wanted.insert(index.to_vec(), Want { since: now, due: now, gap: ASK_AGAIN[0] });
        shared.work.notify_one();
        Some(now)
    }

    /// Asks no more for a secret.
    pub fn forget(&self, index: &[u8]) {
        self.shared.wanted.lock().remove(index);
    }
}

impl Shared {
    fn recall(&self, index: &[u8]) -> Option<Secret> {
        let secret = self.site.node.vault.find(&self.root, index)?;
        self.learn(index.to_vec(), secret.clone());
        Some(secret)
    }

    fn learn(&self, index: Index, secret: Secret) {
        self.known.write().insert(index.clone(), secret);
        if self.wanted.lock().remove(&index).is_some() {
            self.arrivals.send_modify(|count| *count += 1);
        }
    }

    async fn run(&self) -> Result<()> {
        let replies = async {
            let options =
                ReaderOptions { start: Start::Latest, follow: true, ..Default::default() };
            self.site.channel(&self.root, Channel::Keys).await?.reader(options).await
        };
        let (lists, replies) = tokio::try_join!(Lists::read(&self.site), replies)?;
        let asking = Asking::new(&self.root, self.site.node.legacy);
        self.wanted.lock().values_mut().for_each(|want| want.due = Instant::now());
        *self.trouble.lock() = None;
        let listen = async {
            while let Some(reply) = replies.next().await? {
                self.accept(&asking, reply.value().unwrap_or_default()).await;
            }
            Ok(())
        };
        tokio::try_join!(lists.follow(&self.site), listen, self.ask(&asking)).map(drop)
    }

    async fn accept(&self, asking: &Asking, reply: &[u8]) {
        let node = &self.site.node;
        let accepted = asking.accept(reply, &node.trust.read(), now());
        let mut secrets = accepted.unwrap_or_else(|refusal| {
            *self.trouble.lock() = Some(format!("a writer's answer was refused, as {refusal}"));
            Vec::new()
        });
        // The others may be needed once the writer has gone.
        secrets.sort_by_key(|(index, _)| !self.wanted.lock().contains_key(index));
        for (index, secret) in secrets {
            if self.known.read().contains_key(&index) {
                continue;
            }
            let kept = (node.clone(), self.root.clone(), index.clone(), secret.clone());
            let keep = move || {
                let (node, root, index, secret) = kept;
                match node.vault.find(&root, &index) {
                    Some(held) => Ok(held),
                    None => node.vault.put(Origin::Given, &root, &index, &secret).map(|()| secret),
                }
            };
            let held = on_disk(keep).await.inspect_err(|error| {
                self.unkept.call_once(|| tracing::warn!("keys are kept only in memory: {error}"));
            });
            self.learn(index, held.unwrap_or(secret));
        }
    }

    async fn ask(&self, asking: &Asking) -> Result<()> {
        let (mut direct, mut indirect) = (None, None);
        loop {
            let mut due = self.due().await;
            // Another process of this node may have been given some.
            due.retain(|index| self.recall(index).is_none());
            if !due.is_empty() {
                // A site may have writers that answer, a controller that passes requests on, or both.
                let (first, second) = tokio::join!(
                    self.send(asking, &due, (Channel::Requests, REQUEST), &mut direct),
                    self.send(asking, &due, (Channel::Subscriptions, SUBSCRIBE), &mut indirect)
                );
                second.or(first)?;
            }
        }
    }

    async fn send(
        &self,
        asking: &Asking,
        indexes: &[Index],
        (channel, usage): (Channel, &str),
        outbox: &mut Option<Outbox>,
    ) -> Result<()> {
        let (node, root) = (&self.site.node, &self.root);
        let chain = node.chain_for(root, usage);
        let chain = chain.map_err(|refusal| node.refused("ask for", root, refusal))?;
        let request = |some| asking.request(&node.sender(&chain), some);
        let requests = indexes.chunks(MOST_IN_A_REQUEST).map(request).collect();
        let outbox = match outbox {
            Some(outbox) => outbox,
            None => outbox.insert(Outbox::new(self.site.channel(root, channel).await?)),
        };
        outbox.send(requests).await
    }

    /// Waits until there are indexes to ask for.
    async fn due(&self) -> Vec<Index> {
        loop {
            let (now, mut due) = (Instant::now(), Vec::new());
            let mut next = now + ASK_AGAIN[1];
            for (index, want) in self.wanted.lock().iter_mut() {
                if want.due <= now {
                    (want.due, want.gap) = (now + want.gap, ASK_AGAIN[1].min(want.gap * 2));
                    due.push(index.clone());
                }
                next = next.min(want.due);
            }
            if !due.is_empty() {
                return due;
            }
            _ = tokio::time::timeout_at(next, self.work.notified()).await;
        }
    }
}
