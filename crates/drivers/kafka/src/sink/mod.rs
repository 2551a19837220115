//! Writing to a topic.
//!
//! Sends share one [`Pipeline`], which is one idempotent producer. Any failure ends the pipeline and
//! fails all that it has not confirmed, so nothing is stored behind a message that was given up on.
//! Once every send that took part has returned, the engine knows which keys to hold back, and the next
//! send starts a new pipeline.

mod ledger;
mod pipeline;
mod route;
mod rules;

use std::sync::Arc;
use std::time::Duration;

use ackline_core::{
    Batch, Error, ErrorKind, Limits, Link, Order, Outcomes, RecordRef, Result, SendContext, Sink,
    async_trait,
};
use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use self::pipeline::Pipeline;
use self::rules::Rules;
use crate::cluster::{Cluster, watched};
use crate::error::no_topic;

pub struct KafkaSink {
    shared: Arc<Shared>,
    _upkeep: AbortOnDropHandle<()>,
}

struct Shared {
    cluster: Arc<Cluster>,
    rules: Rules,
    /// The pipeline, and a token of which each of its sends holds a clone.
    current: Mutex<(Arc<Pipeline>, Arc<()>)>,
}

impl KafkaSink {
    pub async fn open(cluster: &Arc<Cluster>) -> Result<Self> {
        let (config, topic) = (&cluster.config, cluster.config.topic()?);
        let (found, settings) =
            tokio::join!(cluster.describe(), cluster.ask(|client| client.topic_settings(topic)));
        found?;
        let settings = match settings {
            Err(error) if matches!(error.kind(), ErrorKind::Denied | ErrorKind::Unsupported) => {
                None
            }
            settings => Some(settings?),
        };
        let rules = Rules::new(config, settings.as_ref());
        let pipeline = Arc::new(Pipeline::new(config, &rules, Vec::new())?);
        let count = watched(pipeline.client(), pipeline.refresh()).await?;
        if count == 0 {
            return Err(no_topic(None));
        }
        if let Some(number) = config.partition.filter(|number| *number as usize >= count) {
            return Err(Error::usage(format!(
                "there is no partition {number}: the topic has {count}"
            )));
        }
        let current = Mutex::new((pipeline, Arc::default()));
        let shared = Arc::new(Shared { cluster: cluster.clone(), rules, current });
        Ok(Self { _upkeep: AbortOnDropHandle::new(tokio::spawn(upkeep(shared.clone()))), shared })
    }
}

/// Keeps the clock and the list of partitions current, so that no message has to ask for either.
async fn upkeep(shared: Arc<Shared>) {
    let clock = async {
        loop {
            sleep(Duration::from_secs(1)).await;
            shared.rules.tick();
        }
    };
    let partitions = async {
        loop {
            sleep(shared.cluster.config.refresh_interval()).await;
            let pipeline = shared.current.lock().0.clone();
            // Until an answer comes, the last one holds.
            let _ = pipeline.refresh().await;
        }
    };
    tokio::join!(clock, partitions);
}

#[async_trait]
impl Link for KafkaSink {}

#[async_trait]
impl Sink for KafkaSink {
    fn limits(&self) -> Limits {
        Limits {
            max_messages: 10_000,
            max_bytes: 900_000,
            max_in_flight: 8,
            order: Order::Pipelined,
        }
    }

    #[inline]
    fn check(&self, record: RecordRef<'_>) -> Result<usize> {
        self.shared.rules.check(record)
    }

    async fn send(&self, batch: &Batch, context: &SendContext<'_>) -> Result<Outcomes> {
        let (pipeline, _token) = {
            let mut current = self.shared.current.lock();
            if Arc::strong_count(&current.1) == 1 && current.0.has_failed() {
                let (config, rules) = (&self.shared.cluster.config, &self.shared.rules);
                current.0 = Arc::new(Pipeline::new(config, rules, current.0.partitions())?);
            }
            current.clone()
        };
        Ok(pipeline.send(batch, context.deadline).await)
    }
}
