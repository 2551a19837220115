//! The Google Pub/Sub driver of ackline.
//!
//! It reads with unary pulls, not a streaming pull: a pull takes just as many messages as the engine
//! has room for, so none waits in a buffer with its lease running.

mod admin;
mod client;
mod config;
mod credentials;
mod error;
mod name;
mod sink;
mod source;

use std::sync::Arc;

use ackline_core::{
    Address, Capabilities, CreateSpec, Driver, Error, Listing, Model, Result, SeekTarget, Sink,
    SinkSpec, Source, SourceSpec, StreamInfo, async_trait,
};

use crate::{admin::Admin, config::Config, sink::Publisher, source::Subscriber};

/// Checks an address and its options, and gives the driver for it. It does no I/O.
pub fn open(address: Address) -> Result<Arc<dyn Driver>> {
    let config = Config::new(address, |name| std::env::var(name).ok())?;
    Ok(Arc::new(PubSub { name: config.address(), config }))
}

struct PubSub {
    name: String,
    config: Config,
}

#[async_trait]
impl Driver for PubSub {
    fn name(&self) -> &str {
        &self.name
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::new(Model::Queue)
    }

    async fn sink(&self, _spec: &SinkSpec) -> Result<Box<dyn Sink>> {
        Ok(Box::new(Publisher::open(&self.config).await?))
    }

    async fn source(&self, _spec: &SourceSpec) -> Result<Source> {
        Ok(Source::Queue(Box::new(Subscriber::open(&self.config).await?)))
    }

    /// The topic's, so that the engine sees a pipe from a subscription into its own topic.
    async fn identity(&self) -> Result<String> {
        let place = self.config.topic.as_ref().or(self.config.subscription.as_ref());
        Ok(format!("{}{}", self.config.endpoint, place.unwrap_or(&self.config.project).path()))
    }

    async fn list(&self) -> Result<Vec<Listing>> {
        Admin::new(&self.config)?.list().await
    }

    async fn info(&self) -> Result<StreamInfo> {
        Admin::new(&self.config)?.info().await
    }

    async fn create(&self, spec: &CreateSpec) -> Result<()> {
        Admin::new(&self.config)?.create(spec).await
    }

    async fn delete(&self) -> Result<()> {
        Admin::new(&self.config)?.delete().await
    }

    async fn seek(&self, target: &SeekTarget) -> Result<()> {
        match target {
            SeekTarget::Time(time) => Admin::new(&self.config)?.seek(*time).await,
            SeekTarget::Group { .. } => Err(Error::unsupported("Pub/Sub has no groups")
                .remedy("Name a subscription in the address, and seek it to a time")),
        }
    }
}
