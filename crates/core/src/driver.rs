//! The contract between the engine and a back end.

use async_trait::async_trait;

use crate::{
    CreateSpec, Error, Listing, Mark, Result, SeekTarget, Sink, SinkSpec, Source, SourceSpec,
    StreamInfo, Time, TrimReport, TrimSpec, VerifyReport,
};

/// One stream on one back end.
///
/// A driver moves batches and classifies errors. It never retries, gathers messages, tracks acks or
/// times a lease: the engine does those, once, for every back end. Building a driver checks its
/// address and does no I/O. Any method may run beside any other.
///
/// Only the first two methods are required. The others refuse by default.
#[async_trait]
pub trait Driver: Send + Sync + 'static {
    /// The address as errors and logs show it, with no options and no secrets.
    fn name(&self) -> &str;

    /// What this address can do. The rest must be refused, by the engine or with a remedy here.
    fn capabilities(&self) -> Capabilities;

    /// The names that [`Shard::topic`](crate::Shard::topic) indexes, sorted.
    fn topics(&self) -> Vec<String> {
        vec![self.name().to_owned()]
    }

    /// Connects for writing. A missing stream or bad credentials fail here, not at the first send.
    async fn sink(&self, _spec: &SinkSpec) -> Result<Box<dyn Sink>> {
        Err(cannot("be written to"))
    }

    /// Connects for reading. It must not wait for a group's lock or for an assignment.
    async fn source(&self, _spec: &SourceSpec) -> Result<Source> {
        Err(cannot("be read"))
    }

    /// Tells this log from any other, and from an earlier one of the same name. It is the same
    /// through any address that reaches the log. Cursors carry a digest of it.
    async fn identity(&self) -> Result<String> {
        Ok(self.name().to_owned())
    }

    /// Finds a place in every shard of a log. A failed look-up is an error, never a guess.
    async fn locate(&self, _at: &Locate) -> Result<Vec<Mark>> {
        Err(cannot("find positions"))
    }

    /// Where a cursor's marks start a reader, for a log whose source checks that place itself, since
    /// offsets alone cannot tell. No marks means the very beginning. With `None` the engine compares
    /// them with the oldest and the head.
    async fn resume(&self, _marks: &[Mark]) -> Result<Option<Vec<Mark>>> {
        Ok(None)
    }

    /// A place in every shard after which no stored message has a time before `time`, found without
    /// reading them. The head is always such a place, and `None` says that nothing better is known.
    async fn last_before(&self, _time: Time) -> Result<Option<Vec<Mark>>> {
        Ok(None)
    }

    /// Lists the streams that live where this one does. The address may name no stream.
    async fn list(&self) -> Result<Vec<Listing>> {
        Err(cannot("list streams"))
    }

    /// Describes the stream and its groups.
    async fn info(&self) -> Result<StreamInfo> {
        Err(cannot("describe a stream"))
    }

    /// Makes the stream, which is usable on return. One that exists is a
    /// [`Conflict`](crate::ErrorKind::Conflict), and a setting that cannot be honoured is refused.
    async fn create(&self, _spec: &CreateSpec) -> Result<()> {
        Err(cannot("create a stream"))
    }

    /// Removes the stream and its messages.
    async fn delete(&self) -> Result<()> {
        Err(cannot("delete a stream"))
    }

    /// Removes a group. Refused while it has members.
    async fn delete_group(&self, _group: &str) -> Result<()> {
        Err(cannot("delete a group"))
    }

    /// Moves a group, making it if it is new, or moves a queue. Refused while a group has members.
    async fn seek(&self, _target: &SeekTarget) -> Result<()> {
        Err(cannot("seek"))
    }

    /// Removes old messages.
    async fn trim(&self, _spec: &TrimSpec) -> Result<TrimReport> {
        Err(cannot("be trimmed"))
    }

    /// Checks all stored data against its checksums.
    async fn verify(&self) -> Result<VerifyReport> {
        Err(cannot("be verified"))
    }

    /// Verifies, and sets damaged data aside so that readers can pass it.
    async fn repair(&self) -> Result<VerifyReport> {
        Err(cannot("be repaired"))
    }
}

fn cannot(what: &str) -> Error {
    Error::unsupported(format!("this back end cannot {what}"))
}

/// The connection under a sink or a source.
#[async_trait]
pub trait Link: Send + Sync + 'static {
    /// Replaces a broken connection. The engine calls it before it retries a
    /// [`Connection`](crate::ErrorKind::Connection) error, once for calls that failed together.
    /// A source goes on from where it was.
    async fn reconnect(&self) -> Result<()> {
        Ok(())
    }

    /// Lets go of the connection, and of any lock or group membership. It acks nothing. Dropping
    /// without it must free the same, though maybe later.
    async fn close(&self) -> Result<()> {
        Ok(())
    }
}

/// How a stream is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Model {
    /// Messages stay, and have positions. Groups, cursors and start points work.
    Log,
    /// Messages are leased one by one, and an ack removes them.
    Queue,
}

/// What an address can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capabilities {
    /// Log or queue.
    pub model: Model,
    /// It keeps messages to read, as a topic that only passes them on does not.
    pub readable: bool,
    /// It is a log that stores each group's place.
    pub groups: bool,
    /// [`Driver::seek`] works.
    pub seek: bool,
    /// [`Driver::trim`] works.
    pub trim: bool,
    /// A log's group can be an unordered work queue, whose source is a
    /// [`QueueSource`](crate::QueueSource).
    pub shared_groups: bool,
    /// `Ok` if a producer id and sequence are stored only once, across restarts. Else the reason.
    pub dedupe: Result<(), &'static str>,
    /// The stream is on this machine's disk, and opening a sink creates it.
    pub embedded: bool,
    /// What deleting it does to messages. It completes "delete STREAM", in the question that is
    /// asked first.
    pub deletion: &'static str,
}

impl Capabilities {
    /// A back end of this model that can be read, in groups if it is a log, and no more.
    pub const fn new(model: Model) -> Self {
        let dedupe = Err("this back end cannot recognise a message that it has stored before");
        let deletion = " and all its messages";
        Self {
            model,
            readable: true,
            groups: matches!(model, Model::Log),
            seek: false,
            trim: false,
            shared_groups: false,
            dedupe,
            embedded: false,
            deletion,
        }
    }
}

/// A place to find in each shard.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Locate {
    /// Before the oldest message kept.
    Oldest,
    /// After the newest message that a reader may see.
    Head,
    /// Before the first message whose time is at least this, or the head if there is none.
    Time(Clock, Time),
    /// After a group's acked prefix. Shards with no commit are left out.
    Committed(String),
}

/// Which of a message's times is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    /// The time that the message carries.
    Event,
    /// The time at which the back end stored it.
    Append,
}
