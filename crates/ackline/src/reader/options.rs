//! A reader's settings.

use std::{path::PathBuf, sync::Arc, time::Duration};

use ackline_core::{Error, Model, Result};

use crate::{Codec, Cursor, Filter, Reset, Start, Stream, Unmatched};

/// Which messages the filter applies to when a group reads again what it has consumed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rewind {
    /// Only those before the group's commit as it stood at open. All newer ones pass.
    FilterReplayed,
    /// All of them.
    FilterAll,
}

/// A reader's settings. The defaults read a log from its oldest message to its end as it stood at
/// open, with no group.
#[derive(Clone, Debug)]
pub struct ReaderOptions {
    /// The group whose acks are stored. A new group starts at `start`, and one that exists goes on
    /// from its commit.
    pub group: Option<String>,
    /// The group is an unordered work queue, in which every member gets messages.
    pub shared: bool,
    /// Read what the group has yet to read, without joining it or changing it.
    pub peek: bool,
    /// Start at `start` if that lies before the group's commit, which never moves backwards.
    pub rewind: Option<Rewind>,
    /// Where to start in a log.
    pub start: Start,
    /// Wait for new messages rather than end. A queue has no end in any case.
    pub follow: bool,
    /// End at this cursor, and not where the stream ends at the open.
    pub end: Option<Cursor>,
    /// End after handing over this many messages. Redeliveries after a nack do not count on a log.
    pub limit: Option<u64>,
    /// End once the back end has had nothing new for this long. An outage is not idleness.
    pub idle: Option<Duration>,
    /// Which messages to hand over.
    pub filter: Filter,
    /// What becomes of the others on a queue or in a shared group, where a filter requires it.
    pub unmatched: Option<Unmatched>,
    /// Converts each stored message.
    pub codec: Option<Arc<dyn Codec>>,
    /// The most bytes to fetch ahead. The default is 64 MiB.
    pub prefetch: usize,
    /// How far a group's reader may run ahead of its oldest unacked message, since all of that
    /// would come again after a restart. The default is 1,000,000 messages.
    pub max_unacked: u64,
    /// How long to keep extending a lease. The default is 12 h, or the back end's limit if lower.
    pub max_hold: Duration,
    /// How long a flush or a close waits for acks to be stored. The default is 30 s.
    pub ack_timeout: Duration,
    /// How long messages in hand may take to be acked when the group moves their shard to another
    /// member. The default is 10 s.
    pub revoke_timeout: Duration,
    /// Keep a [history](crate::History) of what is handed over, in this file, which must not exist.
    /// Given a folder, each reader makes a file of its own there.
    pub record: Option<PathBuf>,
    /// Hand over a recorded step again, and then go on live from where the recorded reader stood
    /// after it. A group is rewound for this, and goes on from its commit if that lies further back.
    pub reset: Option<Reset>,
}

impl Default for ReaderOptions {
    fn default() -> Self {
        Self {
            group: None,
            shared: false,
            peek: false,
            rewind: None,
            start: Start::Beginning,
            follow: false,
            end: None,
            limit: None,
            idle: None,
            filter: Filter::default(),
            unmatched: None,
            codec: None,
            prefetch: 64 << 20,
            max_unacked: 1_000_000,
            max_hold: Duration::from_secs(12 * 3600),
            ack_timeout: Duration::from_secs(30),
            revoke_timeout: Duration::from_secs(10),
            record: None,
            reset: None,
        }
    }
}

impl ReaderOptions {
    /// The defaults, in a group.
    pub fn group(name: impl Into<String>) -> Self {
        Self { group: Some(name.into()), ..Self::default() }
    }

    /// The group that the reader joins.
    pub(crate) fn joined(&self) -> Option<&String> {
        self.group.as_ref().filter(|_| !self.peek)
    }

    /// Whether messages of `stream` are acked one by one, rather than by a commit.
    pub(crate) fn leases(&self, stream: &Stream) -> bool {
        stream.capabilities().model == Model::Queue || (self.shared && !self.peek)
    }

    pub(super) fn check(&self, stream: &Stream) -> Result<()> {
        if self.group.is_some() || self.shared || self.peek || self.rewind.is_some() {
            stream.require_log("groups")?;
            if self.group.as_ref().is_none_or(String::is_empty) {
                return Err(Error::usage("the name of the group is missing"));
            }
        }
        if self.start != Start::Beginning || self.end.is_some() {
            stream.require_log("cursors or start points")?;
        }
        if self.end.is_some() && self.follow {
            return Err(Error::usage("a reader that follows has no end"));
        }
        if self.shared && !stream.capabilities().shared_groups {
            return Err(Error::unsupported("this back end has no shared groups")
                .remedy("The members of an ordinary group share its shards"));
        }
        if self.rewind.is_some() && (self.shared || self.peek) {
            return Err(Error::usage("only a member of an ordinary group can rewind"));
        }
        if self.reset.is_some() && (self.shared || self.peek || self.start != Start::Beginning) {
            return Err(Error::usage(
                "a reader that is reset has no other start point, and cannot share or peek",
            ));
        }
        if self.leases(stream) && !self.filter.is_empty() && self.unmatched.is_none() {
            return Err(Error::usage(
                "a filter on a queue would delete the messages that it skips",
            )
            .remedy("Set unmatched to `ack` to remove them, or to `release` to leave them"));
        }
        if self.prefetch == 0 || self.max_unacked == 0 {
            return Err(Error::usage(
                "the prefetch and the limit on unacked messages cannot be zero",
            ));
        }
        Ok(())
    }
}
