//! The Fila driver of ackline.
//!
//! Fila has three dialects: gRPC, gRPC with batches, and a binary protocol. `wire` is what they have
//! in common, and the sink, the source and the administration know nothing else.

mod binary;
mod client;
mod config;
mod delivered;
mod error;
mod grpc;
mod message;
mod sink;
mod source;
mod wire;

use std::sync::Arc;

use ackline_core::{
    Address, Capabilities, CreateSpec, Driver, Error, Listing, Model, Result, Retention, Sink,
    SinkSpec, Source, SourceSpec, StreamInfo, async_trait,
};

use crate::{client::Client, config::Config, sink::Enqueuer, source::Consumer, wire::Stats};

/// Checks a `fila://` address and its options, and gives the driver for it. It does no I/O.
pub fn open(address: Address) -> Result<Arc<dyn Driver>> {
    let config = Arc::new(Config::new(address)?);
    Ok(Arc::new(Fila { name: config.address(&config.queue), config }))
}

struct Fila {
    name: String,
    config: Arc<Config>,
}

impl Fila {
    /// A client for the address's queue.
    fn client(&self) -> Result<Client> {
        if self.config.queue.is_empty() {
            return Err(Error::usage("the address names no queue")
                .remedy(format!("Write {0}/QUEUE; `ackline ls {0}` lists them", self.name)));
        }
        Client::new(&self.config)
    }

    fn listing(&self, queue: &str, stats: Stats) -> Listing {
        let (address, messages) =
            (self.config.address(queue), stats.are_known().then_some(stats.depth));
        Listing { address, kind: "queue", messages, bytes: None }
    }
}

#[async_trait]
impl Driver for Fila {
    fn name(&self) -> &str {
        &self.name
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::new(Model::Queue)
    }

    async fn sink(&self, _spec: &SinkSpec) -> Result<Box<dyn Sink>> {
        Ok(Box::new(Enqueuer::open(self.client()?).await?))
    }

    async fn source(&self, _spec: &SourceSpec) -> Result<Source> {
        Ok(Source::Queue(Box::new(Consumer::open(self.client()?).await?)))
    }

    async fn list(&self) -> Result<Vec<Listing>> {
        let client = Client::new(&self.config)?;
        let listed = client.wire().await?.list().await;
        let mut queues = listed.map_err(client.explain("list the queues"))?;
        queues.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(queues.iter().map(|(queue, stats)| self.listing(queue, *stats)).collect())
    }

    async fn info(&self) -> Result<StreamInfo> {
        let client = self.client()?;
        let wire = client.wire().await?;
        let stats = wire.stats().await.map_err(client.explain("describe the queue"))?;
        let details = [
            stats.are_known().then(|| ("in_flight", stats.in_flight.to_string())),
            stats.are_known().then(|| ("consumers", stats.consumers.to_string())),
            (stats.leader != 0).then(|| ("leader_node", stats.leader.to_string())),
            Some(("protocol", wire.protocol().to_owned())),
        ];
        Ok(StreamInfo {
            listing: self.listing(&self.config.queue, stats),
            details: details
                .into_iter()
                .flatten()
                .map(|(name, value)| (name.to_owned(), value))
                .collect(),
            ..StreamInfo::default()
        })
    }

    async fn create(&self, spec: &CreateSpec) -> Result<()> {
        if spec.shards.is_some() || spec.retention != Retention::default() {
            return Err(Error::unsupported("a Fila queue has no shards and no retention").remedy(
                "Its settings are the options visibility_timeout, on_enqueue and on_failure",
            ));
        }
        let client = self.client()?;
        let created = client.wire().await?.create().await;
        created.map_err(client.explain("create the queue"))
    }

    async fn delete(&self) -> Result<()> {
        let client = self.client()?;
        let deleted = client.wire().await?.delete().await;
        deleted.map_err(client.explain("delete the queue"))
    }
}
