//! The driver as the engine sees it.

use std::sync::Arc;

use ackline_core::{
    Capabilities, Clock, CreateSpec, Driver, Error, Listing, Locate, Mark, Model, Position, Result,
    SeekTarget, Sink, SinkSpec, Source, SourceSpec, StreamInfo, Time, TrimReport, TrimSpec,
    async_trait,
};

use crate::admin;
use crate::cluster::{Cluster, OffsetMap};
use crate::ffi::{Client, Offsets};
use crate::sink::KafkaSink;
use crate::source::KafkaSource;

pub struct Kafka(pub Arc<Cluster>);

#[async_trait]
impl Driver for Kafka {
    fn name(&self) -> &str {
        &self.0.config.name
    }

    fn capabilities(&self) -> Capabilities {
        let dedupe = Err("Kafka cannot dedupe across a producer's restarts");
        Capabilities { dedupe, seek: true, trim: true, ..Capabilities::new(Model::Log) }
    }

    fn topics(&self) -> Vec<String> {
        self.0.config.topics.clone()
    }

    async fn sink(&self, _spec: &SinkSpec) -> Result<Box<dyn Sink>> {
        Ok(Box::new(KafkaSink::open(&self.0).await?))
    }

    async fn source(&self, spec: &SourceSpec) -> Result<Source> {
        Ok(Source::Log(Box::new(KafkaSource::open(self.0.clone(), spec).await?)))
    }

    async fn identity(&self) -> Result<String> {
        let topics = self.0.describe().await?;
        let mut identity = String::from("kafka");
        if topics.iter().any(|topic| topic.id == 0) {
            identity += &self.0.ask(Client::cluster_id).await?;
        }
        for (name, topic) in self.0.config.topics.iter().zip(topics) {
            identity += &format!("/{name}:{:x}", topic.id);
        }
        Ok(identity)
    }

    async fn locate(&self, at: &Locate) -> Result<Vec<Mark>> {
        let cluster = &self.0;
        let shards = cluster.shards().await?;
        let offsets = match at {
            Locate::Oldest => cluster.offsets(&shards, Offsets::Oldest).await?,
            Locate::Head => cluster.offsets(&shards, Offsets::Stable).await?,
            Locate::Committed(group) => cluster.commits(group).await?,
            Locate::Time(clock, time) => {
                if *clock == Clock::Append {
                    require_append_times(cluster).await?;
                }
                since(cluster, *time).await?
            }
        };
        let mark = |(shard, offset)| Mark { shard, position: Position::at(offset) };
        Ok(offsets.into_iter().map(mark).collect())
    }

    async fn list(&self) -> Result<Vec<Listing>> {
        admin::list(&self.0).await
    }

    async fn info(&self) -> Result<StreamInfo> {
        admin::info(&self.0).await
    }

    async fn create(&self, spec: &CreateSpec) -> Result<()> {
        admin::create(&self.0, spec).await
    }

    async fn delete(&self) -> Result<()> {
        admin::delete(&self.0).await
    }

    async fn delete_group(&self, group: &str) -> Result<()> {
        admin::delete_group(&self.0, group).await
    }

    async fn seek(&self, target: &SeekTarget) -> Result<()> {
        match target {
            SeekTarget::Group { group, marks } => admin::seek(&self.0, group, marks).await,
            SeekTarget::Time(_) => Err(Error::usage("a seek on Kafka needs the group to move")),
        }
    }

    async fn trim(&self, spec: &TrimSpec) -> Result<TrimReport> {
        admin::trim(&self.0, spec).await
    }
}

/// In each partition, the first message from `time` on, or else the head.
pub async fn since(cluster: &Cluster, time: Time) -> Result<OffsetMap> {
    let shards = cluster.shards().await?;
    // The heads come first: one taken after the search would pass a message that arrived in between.
    let mut offsets = cluster.offsets(&shards, Offsets::Stable).await?;
    let millis = time.millis() + i64::from(Time::from_millis(time.millis()) < time);
    offsets.extend(cluster.offsets(&shards, Offsets::Since(millis)).await?);
    Ok(offsets)
}

async fn require_append_times(cluster: &Cluster) -> Result<()> {
    for topic in &cluster.config.topics {
        let settings = cluster.ask(|client| client.topic_settings(topic)).await?;
        if settings.get("message.timestamp.type").is_none_or(|kind| kind != "LogAppendTime") {
            return Err(Error::unsupported(format!(
                "topic {topic} keeps the times that writers give, not the times of storing"
            ))
            .remedy(
                "Seek by event time, or set the topic's message.timestamp.type to LogAppendTime",
            ));
        }
    }
    Ok(())
}
