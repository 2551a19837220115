//! The Temporal workflow stream driver of ackline.
//!
//! A stream is a list in one workflow's memory, as `temporalio.contrib.workflow_streams` keeps it.
//! Signals add to it, and queries, which a worker answers, read it.

mod client;
mod config;
mod item;
mod lineage;
mod page;
mod sightings;
mod sink;
mod source;
mod trail;
mod wire;

use std::sync::Arc;

use ackline_core::{
    Address, Capabilities, Clock, CreateSpec, Driver, Error, Listing, Locate, Mark, Model,
    Position, Result, SeekTarget, Shard, ShardInfo, Sink, SinkSpec, Source, SourceSpec, StreamInfo,
    Time, TrimReport, TrimSpec, async_trait,
};

use crate::{
    client::{Client, Workflow},
    config::Config,
    item::{Decoder, fingerprint},
    sink::Publisher,
    source::{Subscriber, no_groups},
};

const SHARD: Shard = Shard::new(0);

/// Checks an address and its options, and gives the driver for it. It does no I/O.
pub fn open(address: Address) -> Result<Arc<dyn Driver>> {
    let config = Config::new(address, |name| std::env::var(name).ok())?;
    Ok(Arc::new(Temporal { name: config.address(), workflow: Arc::new(Workflow::new(config)) }))
}

struct Temporal {
    name: String,
    workflow: Arc<Workflow>,
}

impl Temporal {
    fn client(&self) -> Result<Client> {
        Client::new(&self.workflow)
    }
}

#[async_trait]
impl Driver for Temporal {
    fn name(&self) -> &str {
        &self.name
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities { dedupe: Ok(()), groups: false, ..Capabilities::new(Model::Log) }
    }

    async fn sink(&self, spec: &SinkSpec) -> Result<Box<dyn Sink>> {
        Ok(Box::new(Publisher::open(self.client()?, spec).await?))
    }

    async fn source(&self, spec: &SourceSpec) -> Result<Source> {
        if spec.group.is_some() {
            return Err(no_groups());
        }
        Ok(Source::Log(Box::new(Subscriber::open(self.client()?, spec).await?)))
    }

    /// The same for every topic, since they share their offsets.
    async fn identity(&self) -> Result<String> {
        Ok(format!("temporal/{}", self.client()?.current().await?.first_run))
    }

    async fn locate(&self, at: &Locate) -> Result<Vec<Mark>> {
        let client = self.client()?;
        let run = client.current().await?.execution.run;
        let offset = match at {
            Locate::Oldest => client.poll(&run, 0).await?.first,
            Locate::Head => client.head(&run).await?,
            Locate::Time(Clock::Event, time) => first_since(&client, &run, *time).await?,
            Locate::Time(Clock::Append, _) => {
                return Err(Error::unsupported("a workflow does not note when it stores an item"));
            }
            Locate::Committed(_) => return Err(no_groups()),
        };
        Ok(vec![Mark { shard: SHARD, position: Position { offset, check: fingerprint(&run) } }])
    }

    async fn resume(&self, marks: &[Mark]) -> Result<Option<Vec<Mark>>> {
        if !marks.is_empty() {
            return Ok(Some(marks.to_vec()));
        }
        let run = match self.workflow.config.run.clone() {
            Some(pinned) => pinned,
            None => self.client()?.current().await?.first_run,
        };
        let position = Position { offset: 0, check: fingerprint(&run) };
        Ok(Some(vec![Mark { shard: SHARD, position }]))
    }

    async fn info(&self) -> Result<StreamInfo> {
        let client = self.client()?;
        let run = client.current().await?;
        let (oldest, head) = (client.poll(run.id(), 0).await?.first, client.head(run.id()).await?);
        // Counting one topic's messages would take reading all.
        let messages = client.config().topics.is_empty().then(|| head.saturating_sub(oldest));
        let details = [
            ("run", run.id().to_owned()),
            ("first run", run.first_run.clone()),
            ("status", run.status_name().to_owned()),
            ("task queue", run.task_queue.clone()),
            ("history events", run.history_events.to_string()),
            ("history bytes", run.history_bytes.to_string()),
        ];
        Ok(StreamInfo {
            listing: Listing {
                address: self.name.clone(),
                kind: "workflow",
                messages,
                bytes: None,
            },
            shards: vec![ShardInfo { topic: None, shard: 0, oldest, head }],
            groups: Vec::new(),
            details: details.map(|(name, value)| (name.to_owned(), value)).into(),
        })
    }

    async fn create(&self, _spec: &CreateSpec) -> Result<()> {
        Err(Error::unsupported("only a workflow can make its stream")
            .remedy("Start a workflow whose `@workflow.init` makes a `WorkflowStream`"))
    }

    async fn seek(&self, _target: &SeekTarget) -> Result<()> {
        Err(no_groups())
    }

    async fn trim(&self, _spec: &TrimSpec) -> Result<TrimReport> {
        Err(Error::unsupported("only a workflow can trim its stream")
            .remedy("Let it call `truncate`"))
    }
}

/// There is no index, but a stream is small enough to live in memory.
async fn first_since(client: &Client, run: &str, time: Time) -> Result<u64> {
    let (mut decoder, mut next) = (Decoder::default(), 0);
    loop {
        let page = client.poll(run, next).await?;
        let items = page.items.iter().zip(page.first..);
        for (item, offset) in items.filter(|(item, _)| client.config().reads(&item.topic)) {
            match decoder.read(item, false)?.0.time {
                Some(stamped) if stamped < time => {}
                Some(_) => return Ok(offset),
                None => {
                    let text = format!(
                        "the item at offset {offset} has no time, as another client published it"
                    );
                    return Err(Error::unsupported(text)
                        .remedy("Start from a cursor, from the beginning or from latest"));
                }
            }
        }
        next = page.end();
        if !page.more {
            return Ok(next);
        }
    }
}
