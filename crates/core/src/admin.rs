//! What administration calls take and give.

use std::{collections::BTreeMap, time::Duration};

use serde::Serialize;

use crate::{Mark, Time};

/// One stream in a list.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Listing {
    /// The address that opens it.
    pub address: String,
    /// What the back end calls it: a stream, topic, queue or subscription.
    pub kind: &'static str,
    /// How many messages it holds, where that is cheap to know.
    pub messages: Option<u64>,
    /// The space that it takes, where that is cheap to know.
    pub bytes: Option<u64>,
}

/// A stream's state.
#[derive(Clone, Debug, Default, Serialize)]
pub struct StreamInfo {
    /// Its address, kind and size.
    #[serde(flatten)]
    pub listing: Listing,
    /// A log's shards.
    pub shards: Vec<ShardInfo>,
    /// A log's groups.
    pub groups: Vec<GroupInfo>,
    /// Whatever else the back end has to tell, such as its retention.
    pub details: BTreeMap<String, String>,
}

/// The offsets that a shard holds.
#[derive(Clone, Debug, Default, Serialize)]
pub struct ShardInfo {
    /// The topic, where an address names several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic: Option<String>,
    /// The shard's number.
    pub shard: u32,
    /// The offset of the oldest message kept.
    pub oldest: u64,
    /// The offset that the next message will get.
    pub head: u64,
}

/// How far a group has come.
#[derive(Clone, Debug, Default, Serialize)]
pub struct GroupInfo {
    /// The group's name.
    pub name: String,
    /// The messages that it has yet to ack, over all shards.
    pub lag: u64,
    /// Its progress in each shard.
    pub shards: Vec<GroupShard>,
    /// Each live member and what it holds, in words.
    pub members: Vec<String>,
}

/// How far a group has come in one shard.
#[derive(Clone, Debug, Default, Serialize)]
pub struct GroupShard {
    /// The topic, where an address names several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic: Option<String>,
    /// The shard's number.
    pub shard: u32,
    /// The offset after the acked prefix, if anything was committed.
    pub committed: Option<u64>,
    /// The messages that it has yet to ack.
    pub lag: u64,
}

/// How much of a stream to keep. A limit that is unset does not apply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Retention {
    /// Messages stored longer ago than this may go.
    pub max_age: Option<Duration>,
    /// The oldest messages may go while the stream is larger than this.
    pub max_bytes: Option<u64>,
}

/// The settings of a new stream. The back end's defaults apply to what is unset.
#[derive(Clone, Debug, Default)]
pub struct CreateSpec {
    /// The number of shards.
    pub shards: Option<u32>,
    /// How much to keep.
    pub retention: Retention,
}

/// Where to move readers.
#[derive(Clone, Debug)]
pub enum SeekTarget {
    /// A log's group, to these positions.
    Group {
        /// The group's name.
        group: String,
        /// Its new positions.
        marks: Vec<Mark>,
    },
    /// A queue, so that just the messages published from this time on are unacked.
    Time(Time),
}

/// What to remove from a log.
#[derive(Clone, Debug, Default)]
pub struct TrimSpec {
    /// What to keep. With this and `before` unset, the stream's own retention applies.
    pub retention: Retention,
    /// Remove what lies before these positions.
    pub before: Vec<Mark>,
    /// Remove it even if a group has not acked it.
    pub force: bool,
}

/// What a trim did.
#[derive(Clone, Debug, Default, Serialize)]
pub struct TrimReport {
    /// The messages removed.
    pub messages: u64,
    /// The space freed.
    pub bytes: u64,
    /// The group that kept more from being removed.
    pub held_by: Option<String>,
}

/// What a check of stored data found.
#[derive(Clone, Debug, Default, Serialize)]
pub struct VerifyReport {
    /// The messages that are intact.
    pub messages: u64,
    /// The bytes checked.
    pub bytes: u64,
    /// What is not intact.
    pub damage: Vec<Damage>,
}

/// Stored data that fails its checks.
#[derive(Clone, Debug, Serialize)]
pub struct Damage {
    /// The file and the place in it.
    pub place: String,
    /// What is wrong.
    pub cause: String,
    /// The offsets of the messages that cannot be read. Empty if none is affected.
    pub offsets: std::ops::Range<u64>,
    /// Whether it has been set aside, so that readers pass it.
    pub repaired: bool,
}
