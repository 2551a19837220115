//! The arguments of the administration commands.

use std::time::Duration;

use ackline::{Retention, Time, parse_duration, parse_size};
use clap::{ArgGroup, Args};

use super::{Backend, StartPoint, Target};

#[derive(Args)]
pub struct Ls {
    /// A folder or a broker, as in file:///srv/streams or kafka://host:9092 [default: the embedded log]
    pub place: Option<String>,

    /// Print JSON
    #[arg(long)]
    pub json: bool,

    #[command(flatten)]
    pub backend: Backend,
}

#[derive(Args)]
pub struct Info {
    /// Print JSON; with --watch, an object a line
    #[arg(long)]
    pub json: bool,

    /// Keep it up to date, with rates, until interrupted
    #[arg(short, long)]
    pub watch: bool,

    /// How often --watch looks
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = parse_duration, requires = "watch")]
    pub every: Duration,

    #[command(flatten)]
    pub target: Target,
}

#[derive(Args)]
pub struct Keep {
    /// Messages stored longer ago than this may go
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    max_age: Option<Duration>,

    /// The oldest messages may go while the stream is larger than this
    #[arg(long, alias = "max-bytes", value_name = "SIZE", value_parser = parse_size)]
    max_size: Option<u64>,
}

impl Keep {
    pub fn retention(&self) -> Retention {
        Retention { max_age: self.max_age, max_bytes: self.max_size }
    }
}

#[derive(Args)]
pub struct Create {
    /// The number of shards, which Kafka calls partitions
    #[arg(long, alias = "partitions", value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub shards: Option<u32>,

    #[command(flatten)]
    pub keep: Keep,

    /// Succeed if it exists, and leave it as it is
    #[arg(long)]
    pub if_missing: bool,

    #[command(flatten)]
    pub target: Target,
}

#[derive(Args)]
pub struct Delete {
    /// Remove only this group
    #[arg(short, long, value_name = "NAME")]
    pub group: Option<String>,

    /// Do not ask first
    #[arg(short, long)]
    pub yes: bool,

    /// Succeed if it does not exist
    #[arg(long)]
    pub if_exists: bool,

    #[command(flatten)]
    pub target: Target,
}

#[derive(Args)]
#[command(group = ArgGroup::new("place").args(StartPoint::FLAGS).required(true))]
pub struct Seek {
    /// The group to move, which is made if it is new. A queue has none
    #[arg(short, long, value_name = "NAME")]
    pub group: Option<String>,

    /// Do not ask before moving a queue, which discards what it passes
    #[arg(short, long)]
    pub yes: bool,

    #[command(flatten)]
    pub to: StartPoint,

    #[command(flatten)]
    pub target: Target,
}

#[derive(Args)]
pub struct Trim {
    #[command(flatten)]
    pub keep: Keep,

    /// Remove what precedes the first message of this time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub before: Option<Time>,

    /// Remove what precedes the newest N messages
    #[arg(long, value_name = "N", conflicts_with = "before")]
    pub keep_last: Option<u64>,

    /// Also remove what a group has not acked
    #[arg(long)]
    pub force: bool,

    /// Do not ask first
    #[arg(short, long)]
    pub yes: bool,

    /// Print JSON
    #[arg(long)]
    pub json: bool,

    #[command(flatten)]
    pub target: Target,
}

#[derive(Args)]
pub struct Verify {
    /// Set damaged data aside, so that readers can pass it
    #[arg(long)]
    pub repair: bool,

    /// Print JSON
    #[arg(long)]
    pub json: bool,

    #[command(flatten)]
    pub target: Target,
}
