//! Watches a reader's topics for what librdkafka does not report: new partitions, and a topic that is
//! deleted or made anew.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ackline_core::{Error, ErrorKind, Result, Shard};
use tokio::sync::{Notify, watch};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::progress::passes;
use crate::cluster::{Cluster, shards_of};
use crate::error::classify;
use crate::ffi::{Client, Code, Failure, TopicDescription};

const WARN_EVERY: Duration = Duration::from_secs(60);

pub struct Watch {
    shared: Arc<Shared>,
    news: watch::Receiver<Result<Vec<Shard>>>,
    trouble: watch::Receiver<Option<Failure>>,
    warned: Option<Instant>,
    _task: AbortOnDropHandle<()>,
}

struct Shared {
    cluster: Arc<Cluster>,
    /// The topics as they were at open.
    topics: Vec<TopicDescription>,
    hurry: Notify,
}

impl Watch {
    pub fn new(cluster: Arc<Cluster>, topics: Vec<TopicDescription>, consumer: &Client) -> Self {
        let (tell, news) = watch::channel(Ok(shards_of(&topics)));
        let shared = Arc::new(Shared { cluster, topics, hurry: Notify::new() });
        let task = AbortOnDropHandle::new(tokio::spawn(shared.clone().run(tell)));
        Self { shared, news, trouble: consumer.trouble(), warned: None, _task: task }
    }

    /// Every partition, if there are new ones. An outage is an error once each time that it is found.
    pub fn news(&mut self) -> Result<Option<Vec<Shard>>> {
        if self.trouble.has_changed().unwrap_or(false)
            && let Some(failure) = &*self.trouble.borrow_and_update()
        {
            // The credentials have worked, so even a refusal may be a broker's that is starting up.
            return Err(Error::new(ErrorKind::Connection, classify(failure).message()));
        }
        let changed = self.news.has_changed().unwrap_or(false);
        changed.then(|| self.news.borrow_and_update().clone()).transpose()
    }

    /// Resolves once there may be news.
    pub async fn news_ready(&mut self) {
        tokio::select! {
            Ok(()) = self.news.changed() => self.news.mark_changed(),
            Ok(()) = self.trouble.changed() => self.trouble.mark_changed(),
            else => std::future::pending().await,
        }
    }

    /// Fails if the topics are no longer the ones that were opened.
    pub async fn check_now(&self) -> Result<()> {
        self.shared.look().await.map(drop)
    }

    /// Fails for what librdkafka cannot get past. It reports a missing topic while leaders move too,
    /// so that is only a reason to look.
    pub fn judge(&mut self, failure: &Failure) -> Result<()> {
        if !passes(failure) {
            return Err(classify(failure));
        }
        let (name, now) = (&self.shared.cluster.config.name, Instant::now());
        // Nothing else would tell of a partition that its broker keeps failing to read.
        if failure.code == Code::Unknown && self.warned.is_none_or(|at| now - at >= WARN_EVERY) {
            tracing::warn!("{name}: {}; still trying", failure.text);
            self.warned = Some(now);
        } else {
            tracing::debug!("{name}: {}", failure.text);
        }
        self.shared.hurry.notify_one();
        Ok(())
    }
}

impl Shared {
    async fn run(self: Arc<Self>, tell: watch::Sender<Result<Vec<Shard>>>) {
        let mut count = shards_of(&self.topics).len();
        loop {
            let _ = timeout(self.cluster.config.refresh_interval(), self.hurry.notified()).await;
            match self.look().await {
                Ok(shards) if shards.len() > count => {
                    count = shards.len();
                    tell.send_replace(Ok(shards)).ok();
                }
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Cursor) => {
                    tell.send_replace(Err(error)).ok();
                }
                // The consumer's own connections tell of an outage.
                _ => {}
            }
        }
    }

    async fn look(&self) -> Result<Vec<Shard>> {
        let topics = self.cluster.describe().await?;
        if topics.iter().zip(&self.topics).any(|(now, then)| now.id != then.id) {
            return Err(Error::new(ErrorKind::Cursor, "the topic was deleted and made anew")
                .remedy("Start the reader again to read the new one"));
        }
        Ok(shards_of(&topics))
    }
}
