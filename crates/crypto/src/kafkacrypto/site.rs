//! The topics through which a node exchanges keys.

use std::{sync::Arc, time::Duration};

use ackline::{
    CreateSpec, Error, ErrorKind, Record, Result, Stream, Writer, WriterOptions,
    driver::{Address, Locate},
};

use super::Node;
use crate::Encryption;

/// The three topics of a root.
#[derive(Clone, Copy)]
pub enum Channel {
    Requests,
    Subscriptions,
    Keys,
}

/// A node on a cluster.
#[derive(Clone)]
pub struct Site {
    pub node: Arc<Node>,
    /// Missing for a copy that is read with the keys that the node has.
    brokers: Option<Address>,
    connect_timeout: Duration,
}

impl Site {
    pub fn new(node: Arc<Node>, settings: &Encryption, stream: &Stream) -> Result<Self> {
        let own = stream.address().filter(|address| address.scheme == "kafka");
        let brokers = match own.or(settings.brokers.as_ref()) {
            Some(address) => Some(address.clone()),
            None => node.brokers()?,
        };
        Ok(Self { node, brokers, connect_timeout: stream.connect_timeout() })
    }

    /// The roots of a stream's topics, each once.
    pub fn roots(&self, settings: &Encryption, stream: &Stream) -> Vec<String> {
        let topics =
            settings.key_topic.clone().map_or_else(|| stream.topics(), |topic| vec![topic]);
        let root = |topic: &String| {
            self.node.root_of(topic.rsplit('/').next().unwrap_or(topic)).to_owned()
        };
        let mut roots: Vec<_> = topics.iter().map(root).collect();
        roots.sort();
        roots.dedup();
        roots
    }

    pub fn has_brokers(&self) -> bool {
        self.brokers.is_some()
    }

    pub fn stream(&self, topic: &str) -> Result<Stream> {
        let brokers = self.brokers.as_ref().ok_or_else(|| {
            Error::usage(format!(
                "node {} has no Kafka brokers to exchange keys on",
                self.node.id()
            ))
            .remedy("Name them in the node's config, or use a key file")
        })?;
        Ok(first_partition(brokers, topic)?.with_connect_timeout(self.connect_timeout))
    }

    /// A root's topic, which is made if it is missing.
    pub async fn channel(&self, root: &str, channel: Channel) -> Result<Stream> {
        let (setting, default) = match channel {
            Channel::Requests => ("topic_suffix_reqs", ".reqs"),
            Channel::Subscriptions => ("topic_suffix_subs", ".subs"),
            Channel::Keys => ("topic_suffix_keys", ".keys"),
        };
        made(self.stream(&format!("{root}{}", self.node.topic(setting, default)?))?).await
    }
}

/// KafkaCrypto's nodes read no other partition.
pub fn first_partition(brokers: &Address, topic: &str) -> Result<Stream> {
    let mut address = Address { path: topic.to_owned(), ..brokers.clone() };
    address.options.set("partition", "0")?;
    Stream::at(address)
}

pub async fn made(stream: Stream) -> Result<Stream> {
    match stream.locate(Locate::Head).await {
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        found => return found.map(|_| stream),
    }
    match stream.create(&CreateSpec { shards: Some(1), ..CreateSpec::default() }).await {
        Err(error) if error.kind() != ErrorKind::Conflict => Err(error
            .context("key exchange needs this topic, and it cannot be made")
            .remedy("Have it made, with one partition")),
        _ => Ok(stream),
    }
}

/// Sends to a topic of the exchange, and connects only when there is something to send.
pub struct Outbox {
    stream: Stream,
    writer: Option<Writer>,
}

impl Outbox {
    pub fn new(stream: Stream) -> Self {
        Self { stream, writer: None }
    }

    pub async fn send(&mut self, records: Vec<Record>) -> Result<()> {
        let writer = match self.writer.take() {
            Some(writer) => writer,
            None => self.stream.writer(WriterOptions::default()).await?,
        };
        writer.send_many(records).await?;
        self.writer = Some(writer);
        Ok(())
    }
}

/// Runs work again after each failure, of which it tells once for each cause.
pub async fn keep_up<F: Future<Output = Result<()>>>(what: &str, work: impl Fn() -> F) {
    let mut told = String::new();
    loop {
        if let Err(error) = work().await
            && std::mem::replace(&mut told, error.to_string()) != told
        {
            tracing::warn!("cannot {what}, and will try again: {error}");
        }
        tokio::time::sleep(Duration::from_secs(5)).await;
    }
}
