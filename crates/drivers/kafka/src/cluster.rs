//! Questions to the cluster about an address's topics.
//!
//! They have a client of their own, since on a consumer's connections they would wait behind fetches.

use std::collections::BTreeMap;
use std::sync::Arc;

use ackline_core::{Error, ErrorClass, ErrorKind, Result, Shard, SourceSpec};
use futures_util::future::try_join_all;
use parking_lot::Mutex;

use crate::config::Config;
use crate::error::{classify, no_topic};
use crate::ffi::{Client, Code, Entry, Failure, Offsets, Role, TopicDescription};

/// An offset in each of some partitions.
pub type OffsetMap = BTreeMap<Shard, u64>;

/// A client, made when it is first needed.
type Slot = Mutex<Option<Arc<Client>>>;

pub struct Cluster {
    pub config: Config,
    admin: Slot,
    /// For reading commits. When a coordinator has moved, librdkafka 2.16 tells the client's own group,
    /// and crashes if there is none. So this client names a group, which it never joins.
    grouped: Slot,
}

impl Cluster {
    pub fn new(config: Config) -> Self {
        Self { config, admin: Slot::default(), grouped: Slot::default() }
    }

    /// Makes one request. It fails as soon as the client learns why no answer can come, where
    /// librdkafka would go on trying and then report a time-out.
    pub async fn ask<T, F>(&self, request: impl FnOnce(Arc<Client>) -> F) -> Result<T>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        ask(&self.admin, || Client::new(Role::Admin, self.config.admin()), request).await
    }

    /// Describes each topic, in the order of their names.
    pub async fn describe(&self) -> Result<Vec<TopicDescription>> {
        let topics = self.config.some_topics()?;
        try_join_all(topics.iter().map(|topic| async move {
            let found = self.ask(|client| client.describe_topic(topic, None)).await;
            found.map_err(|error| match error.kind() {
                ErrorKind::NotFound if topics.len() > 1 => no_topic(Some(topic)),
                _ => error,
            })
        }))
        .await
    }

    /// Every partition, as of now.
    pub async fn shards(&self) -> Result<Vec<Shard>> {
        Ok(shards_of(&self.describe().await?))
    }

    /// An offset in each of `shards`. Only a search by time leaves some out.
    pub async fn offsets(&self, shards: &[Shard], which: Offsets) -> Result<OffsetMap> {
        if shards.is_empty() {
            return Ok(OffsetMap::new());
        }
        let entries = shards.iter().map(|shard| self.config.entry(*shard, 0)).collect();
        let found = self.ask(|client| async move {
            client.offsets(entries, which).await.map_err(|failure| match failure.code {
                // The partitions are known to exist, so it is this broker that is behind.
                Code::UnknownTopicOrPartition => {
                    Failure::new(Code::LeaderNotAvailable, failure.text)
                }
                _ => failure,
            })
        });
        let found = self.ours(&found.await?);
        match shards.iter().find(|shard| !found.contains_key(shard)) {
            Some(shard) if !matches!(which, Offsets::Since(_)) => Err(Error::new(
                ErrorKind::Transient,
                format!("the broker gave no offset for {}", self.config.place(*shard)),
            )),
            _ => Ok(found),
        }
    }

    /// A group's commits on every topic. A group that does not exist has none.
    pub async fn all_commits(&self, group: &str) -> Result<Vec<Entry>> {
        let spec = SourceSpec { group: Some(group.into()), ..SourceSpec::default() };
        let connect = || Client::new(Role::Consumer, self.config.consumer(&spec));
        or_nothing(ask(&self.grouped, connect, |client| client.commits(group)).await)
    }

    pub async fn commits(&self, group: &str) -> Result<OffsetMap> {
        Ok(self.ours(&self.all_commits(group).await?))
    }

    /// The entries of our topics that have an offset.
    pub fn ours(&self, entries: &[Entry]) -> OffsetMap {
        let known =
            |entry: &Entry| Some((self.config.shard(entry)?, entry.offset.try_into().ok()?));
        entries.iter().filter_map(known).collect()
    }
}

async fn ask<T, F>(
    slot: &Slot,
    connect: impl FnOnce() -> Result<Arc<Client>, Failure>,
    request: impl FnOnce(Arc<Client>) -> F,
) -> Result<T>
where
    F: Future<Output = Result<T, Failure>>,
{
    let client = match &mut *slot.lock() {
        // librdkafka reports a trouble only once, so a client that has had one would keep silent.
        Some(client) if client.trouble().borrow().is_none() => client.clone(),
        slot => slot.insert(connect().map_err(|failure| classify(&failure))?).clone(),
    };
    watched(&client, request(client.clone())).await.inspect_err(|error| {
        if error.class() != ErrorClass::Permanent {
            // The next attempt starts afresh, with no stale leaders and no reconnect backoff.
            slot.lock().take_if(|current| Arc::ptr_eq(current, &client));
        }
    })
}

pub fn shards_of(topics: &[TopicDescription]) -> Vec<Shard> {
    let shards = |(description, topic): (&TopicDescription, u32)| {
        (0..description.in_sync.len() as u32).map(move |number| Shard { topic, number })
    };
    topics.iter().zip(0..).flat_map(shards).collect()
}

/// Takes "not found" for an empty answer.
pub fn or_nothing<T: Default>(answer: Result<T>) -> Result<T> {
    answer.or_else(|error| match error.kind() {
        ErrorKind::NotFound => Ok(T::default()),
        _ => Err(error),
    })
}

/// The answer to a request of `client`'s, or the trouble that keeps it from coming.
pub async fn watched<T>(
    client: &Client,
    request: impl Future<Output = Result<T, Failure>>,
) -> Result<T> {
    let mut trouble = client.trouble();
    let failure = tokio::select! {
        biased;
        answer = request => match answer {
            Ok(answer) => return Ok(answer),
            Err(failure) => failure,
        },
        Ok(failure) = trouble.wait_for(Option::is_some) => failure.clone().expect("waited for"),
    };
    // A time-out says less than the failure of a connection that led to it.
    Err(classify(&match (failure.code, client.last_failure()) {
        (Code::OperationTimedOut | Code::BrokerTransportFailure, Some(cause)) => {
            Failure::new(Code::AllBrokersDown, cause)
        }
        _ => failure,
    }))
}
