//! Listing, describing, creating, trimming and deleting topics, and moving groups.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ackline_core::{
    CreateSpec, Error, ErrorClass, ErrorKind, GroupInfo, GroupShard, Listing, Mark, Result, Shard,
    ShardInfo, StreamInfo, Time, TrimReport, TrimSpec,
};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, sleep};

use crate::cluster::{Cluster, OffsetMap, or_nothing, shards_of};
use crate::driver::since;
use crate::error::has_members;
use crate::ffi::{self, Client, Code, Failure, Member, Offsets};

/// The topic settings that bear on what is kept, and on what a confirmation is worth.
const SHOWN: &[&str] = &[
    "cleanup.policy",
    "max.message.bytes",
    "message.timestamp.type",
    "min.insync.replicas",
    "retention.bytes",
    "retention.ms",
];

pub async fn list(cluster: &Cluster) -> Result<Vec<Listing>> {
    let names =
        |client: std::sync::Arc<Client>| ffi::blocking(move || client.topic_names(Client::TIMEOUT));
    let mut names = cluster.ask(names).await?;
    names.retain(|name| {
        !matches!(&**name, "__consumer_offsets" | "__transaction_state" | "__share_group_state")
    });
    names.sort();
    let listing = |name| Listing {
        address: format!("kafka://{}/{name}", cluster.config.hosts),
        kind: "topic",
        ..Listing::default()
    };
    Ok(names.into_iter().map(listing).collect())
}

pub async fn info(cluster: &Cluster) -> Result<StreamInfo> {
    let config = &cluster.config;
    let topics = cluster.describe().await?;
    let shards = shards_of(&topics);
    // In this order, no commit lies past its head.
    let groups = groups(cluster).await?;
    let oldest = cluster.offsets(&shards, Offsets::Oldest).await?;
    let heads = cluster.offsets(&shards, Offsets::Stable).await?;

    let mut details = BTreeMap::new();
    if let ([name], [topic]) = (&config.topics[..], &topics[..]) {
        details = unless_denied(cluster.ask(|client| client.topic_settings(name)).await)?;
        details.retain(|name, _| SHOWN.contains(&name.as_str()));
        details.insert("replication.factor".into(), topic.replicas.to_string());
    }
    let topic =
        |shard: &Shard| (topics.len() > 1).then(|| config.topics[shard.topic as usize].clone());
    let group = |Group { name, commits, members }| {
        let progress = |shard: &Shard| {
            let committed = commits.get(shard).copied();
            let lag = heads[shard].saturating_sub(committed.unwrap_or(0).max(oldest[shard]));
            GroupShard { topic: topic(shard), shard: shard.number, committed, lag }
        };
        let shards: Vec<_> = shards.iter().map(progress).collect();
        let members = members.iter().map(|member| in_words(cluster, member)).collect();
        GroupInfo { name, lag: shards.iter().map(|shard| shard.lag).sum(), shards, members }
    };
    let bounds = |shard: &Shard| ShardInfo {
        topic: topic(shard),
        shard: shard.number,
        oldest: oldest[shard],
        head: heads[shard],
    };
    let messages = shards.iter().map(|shard| heads[shard].saturating_sub(oldest[shard])).sum();
    let address = config.name.clone();
    Ok(StreamInfo {
        listing: Listing { address, kind: "topic", messages: Some(messages), bytes: None },
        shards: shards.iter().map(bounds).collect(),
        groups: groups.into_iter().map(group).collect(),
        details,
    })
}

struct Group {
    name: String,
    commits: OffsetMap,
    members: Vec<Member>,
}

/// The groups that we may see and that have a commit or a member on our topics, by name.
async fn groups(cluster: &Cluster) -> Result<Vec<Group>> {
    let names = unless_denied(cluster.ask(Client::group_names).await)?;
    let describe = |name: String| async move {
        let (commits, members) = tokio::join!(cluster.commits(&name), members(cluster, &name));
        Ok(Group { name, commits: unless_denied(commits)?, members: unless_denied(members)? })
    };
    let names = stream::iter(BTreeSet::from_iter(names));
    let mut groups: Vec<Group> = names.map(describe).buffered(32).try_collect().await?;
    groups.retain(|group| {
        let mut held = group.members.iter().flat_map(|member| &member.holds);
        !group.commits.is_empty() || held.any(|entry| cluster.config.shard(entry).is_some())
    });
    Ok(groups)
}

async fn members(cluster: &Cluster, group: &str) -> Result<Vec<Member>> {
    or_nothing(cluster.ask(|client| client.members(group)).await)
}

fn in_words(cluster: &Cluster, member: &Member) -> String {
    let held: BTreeSet<_> = member.holds.iter().flat_map(|x| cluster.config.shard(x)).collect();
    let held: Vec<_> = held.into_iter().map(|shard| cluster.config.place(shard)).collect();
    let held = if held.is_empty() { "nothing here".into() } else { held.join(", ") };
    format!("{} on {} holds {held}", member.id, member.host.trim_start_matches('/'))
}

fn unless_denied<T: Default>(answer: Result<T>) -> Result<T> {
    answer.or_else(|error| match error.kind() {
        ErrorKind::Denied => Ok(T::default()),
        _ => Err(error),
    })
}

pub async fn create(cluster: &Cluster, spec: &CreateSpec) -> Result<()> {
    let (name, mut new) = (cluster.config.topic()?, cluster.config.new_topic.clone());
    let count = |shards: u32| i32::try_from(shards).ok().filter(|count| *count > 0);
    let wrong = || Error::usage("a topic needs at least one partition");
    new.partitions = spec.shards.map(|shards| count(shards).ok_or_else(wrong)).transpose()?;
    if let Some(age) = spec.retention.max_age {
        new.settings.insert("retention.ms".into(), age.as_millis().to_string());
    }
    if let Some(bytes) = spec.retention.max_bytes {
        // Kafka's limit is for each partition, and ours for the whole stream.
        let share = bytes.div_ceil(*new.partitions.get_or_insert(1) as u64);
        new.settings.insert("retention.bytes".into(), share.to_string());
    }
    cluster.ask(|client| client.create_topic(name, &new)).await?;

    // The controller has answered, but the brokers learn of the topic a moment later.
    let usable = || async {
        let topics = cluster.describe().await?;
        for broker in BTreeSet::from_iter(topics[0].in_sync.iter().flatten()) {
            cluster.ask(|client| client.describe_topic(name, Some(*broker))).await?;
        }
        cluster.offsets(&shards_of(&topics), Offsets::End).await
    };
    settle(|| async {
        usable().await.err().is_none_or(|error| {
            error.class() == ErrorClass::Permanent && error.kind() != ErrorKind::NotFound
        })
    })
    .await;
    Ok(())
}

pub async fn delete(cluster: &Cluster) -> Result<()> {
    let name = cluster.config.topic()?;
    cluster.ask(|client| client.delete_topic(name)).await?;
    settle(|| async { cluster.describe().await.is_err() }).await;
    Ok(())
}

/// Waits a while for a change to show. It has been made, so running out of time is no failure.
async fn settle<F: Future<Output = bool>>(shows: impl Fn() -> F) {
    let wait = async {
        while !shows().await {
            sleep(Duration::from_millis(25)).await;
        }
    };
    let _ = tokio::time::timeout_at(Instant::now() + Client::TIMEOUT, wait).await;
}

/// A Kafka group can span topics, and keeps its place in those that the address does not name.
pub async fn delete_group(cluster: &Cluster, group: &str) -> Result<()> {
    cluster.describe().await?;
    if !members(cluster, group).await?.is_empty() {
        return Err(has_members());
    }
    let (ours, others): (Vec<_>, Vec<_>) = (cluster.all_commits(group).await?.into_iter())
        .partition(|entry| cluster.config.shard(entry).is_some());
    match (ours.is_empty(), others.is_empty()) {
        (_, true) => cluster.ask(|client| client.delete_group(group)).await,
        (false, false) => cluster.ask(|client| client.delete_commits(group, &ours)).await,
        (true, false) => Err(Error::new(ErrorKind::NotFound, "the group has not read this topic")),
    }
}

pub async fn seek(cluster: &Cluster, group: &str, marks: &[Mark]) -> Result<()> {
    let entry = |mark: &Mark| cluster.config.entry(mark.shard, mark.position.offset);
    let offsets: Vec<_> = marks.iter().map(entry).collect();
    if offsets.is_empty() {
        return Ok(());
    }
    let moved = cluster.ask(|client| async move {
        client.set_commits(group, &offsets).await.map_err(|failure| match failure.code {
            // This is how a broker refuses a commit from outside a group that has members.
            Code::UnknownMemberId | Code::RebalanceInProgress => {
                Failure::new(Code::NonEmptyGroup, failure.text)
            }
            _ => failure,
        })
    });
    moved.await
}

pub async fn trim(cluster: &Cluster, spec: &TrimSpec) -> Result<TrimReport> {
    if spec.retention.max_bytes.is_some()
        || (spec.retention.max_age.is_none() && spec.before.is_empty())
    {
        return Err(Error::unsupported(
            "Kafka applies a topic's retention and size limit by itself",
        )
        .remedy("To remove messages now, give an age or a position"));
    }
    let shards = cluster.shards().await?;
    let oldest = cluster.offsets(&shards, Offsets::Oldest).await?;
    let mut cuts = oldest.clone();
    let mut wanted: Vec<_> = spec.before.iter().map(|x| (x.shard, x.position.offset)).collect();
    if let Some(age) = spec.retention.max_age {
        let age = i64::try_from(age.as_nanos()).unwrap_or(i64::MAX);
        wanted.extend(since(cluster, Time::from_nanos(Time::now().nanos() - age)).await?);
    }
    for (shard, offset) in wanted {
        cuts.entry(shard).and_modify(|cut| *cut = offset.max(*cut));
    }
    let mut held_by = None;
    for group in if spec.force { Vec::new() } else { groups(cluster).await? } {
        for (shard, cut) in &mut cuts {
            let acked = group.commits.get(shard).copied().unwrap_or(0).max(oldest[shard]);
            if acked < *cut {
                (*cut, held_by) = (acked, Some(group.name.clone()));
            }
        }
    }
    cuts.retain(|shard, cut| *cut > oldest[shard]);
    let before: Vec<_> =
        cuts.iter().map(|(shard, cut)| cluster.config.entry(*shard, *cut)).collect();
    if !before.is_empty() {
        cluster.ask(|client| client.delete_records(&before)).await?;
    }
    let messages = cuts.iter().map(|(shard, cut)| cut - oldest[shard]).sum();
    Ok(TrimReport { messages, bytes: 0, held_by })
}
