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

use crate::{admin::Admin, config::Config, name::Name, sink::Publisher, source::Subscriber};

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
        let queue = Capabilities::new(Model::Queue);
        let deletion = match self.config.subscription {
            Some(_) => queue.deletion,
            None => " (its subscriptions stay, with their messages)",
        };
        let readable = self.config.subscription.is_some();
        Capabilities { deletion, readable, seek: readable, ..queue }
    }

    async fn sink(&self, _spec: &SinkSpec) -> Result<Box<dyn Sink>> {
        Ok(Box::new(Publisher::open(&self.config).await?))
    }

    async fn source(&self, _spec: &SourceSpec) -> Result<Source> {
        Ok(Source::Queue(Box::new(Subscriber::open(&self.config).await?)))
    }

    /// The topic's, so that the engine sees a pipe from a subscription into its own topic. All of the
    /// service's endpoints reach the same topics, and each emulator has its own.
    async fn identity(&self) -> Result<String> {
        let config = &self.config;
        let place = match (&config.topic, &config.subscription) {
            (None, Some(name)) => {
                let found = Admin::new(config)?.subscription_if_allowed(name).await?;
                found
                    .and_then(|found| Name::from_path(&found.topic))
                    .as_ref()
                    .unwrap_or(name)
                    .path()
            }
            (topic, _) => topic.as_ref().unwrap_or(&config.project).path(),
        };
        Ok(if config.is_emulator() { format!("{}{place}", config.endpoint) } else { place })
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
