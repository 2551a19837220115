//! The arguments of `read`, and those that `pipe` and `seek` share with it.

use std::{ffi::OsString, path::PathBuf, time::Duration};

use ackline::{
    Error, Filter, Mark, Position, ReaderOptions, Reset, Result, Rewind, Shard, Start, Stream,
    Time, Unmatched, parse_duration,
};
use ackline_formats::{Format, TableOptions};
use clap::{ArgGroup, Args, ValueEnum, builder::RangedU64ValueParser, value_parser};

use super::{Backend, FormatChoice, Limits};

#[derive(Args)]
pub struct Read {
    /// A stream's name or address
    pub stream: String,

    #[command(flatten)]
    pub reading: Reading,

    /// Ack what has been written to standard output, and synced if that is a file
    #[arg(long, conflicts_with = "exec", help_heading = "Groups and resuming")]
    pub ack: bool,

    #[command(flatten)]
    pub handling: Handling,
}

// What `read` and `replay` do with their messages.
#[derive(Args)]
pub struct Handling {
    /// Run a shell command for each message, the value on its standard input. Exit 0 acks
    #[arg(long, value_name = "COMMAND", help_heading = "Handling")]
    pub exec: Option<OsString>,

    /// How many commands run at a time. Messages with the same key stay in order [default: 1]
    #[arg(short, long, value_name = "N", requires = "exec", value_parser = RangedU64ValueParser::<usize>::new().range(1..), help_heading = "Handling")]
    pub jobs: Option<usize>,

    /// Kill a command that runs longer, which fails its attempt
    #[arg(long, value_name = "DURATION", requires = "exec", value_parser = parse_duration, help_heading = "Handling")]
    pub exec_timeout: Option<Duration>,

    /// How often to try a message [default: 5]
    #[arg(long, value_name = "N", requires = "exec", value_parser = value_parser!(u32).range(1..), help_heading = "Handling")]
    pub max_attempts: Option<u32>,

    /// Where a message goes after its last attempt [default: stop there]
    #[arg(long, value_name = "STREAM", requires = "exec", help_heading = "Handling")]
    pub dead_letter: Option<String>,

    #[command(flatten)]
    pub format: FormatChoice,

    /// CSV and Parquet: the columns to print [default: every field]
    #[arg(long, value_name = "A,B,…", value_delimiter = ',', help_heading = "Format")]
    pub fields: Vec<String>,

    /// CSV: print no header
    #[arg(long, requires = "fields", help_heading = "Format")]
    pub no_header: bool,

    /// CSV: put no ' before text that a spreadsheet would run as a formula
    #[arg(long, help_heading = "Format")]
    pub keep_formulas: bool,

    #[command(flatten)]
    pub columns: ExtraColumns,

    #[command(flatten)]
    pub backend: Backend,

    #[command(flatten)]
    pub limits: Limits,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Format")]
pub struct ExtraColumns {
    /// Parquet: add a column of this name for the key
    #[arg(long, value_name = "NAME")]
    key_column: Option<String>,

    /// Parquet: add a column of this name for the time
    #[arg(long, value_name = "NAME")]
    time_column: Option<String>,

    /// Parquet: add a column of this name for the headers
    #[arg(long, value_name = "NAME")]
    headers_column: Option<String>,

    /// Parquet: keep values that are not JSON objects in a column of this name
    #[arg(long, value_name = "NAME")]
    data_column: Option<String>,

    /// CSV and Parquet: the most columns [default: 4096]
    #[arg(long, value_name = "N", help_heading = "Limits")]
    max_columns: Option<usize>,
}

impl ExtraColumns {
    /// Refuses columns that this format would leave out.
    pub fn check(&self, format: Format) -> Result<()> {
        let added = [&self.key_column, &self.time_column, &self.headers_column, &self.data_column];
        if format != Format::Parquet && added.iter().any(|name| name.is_some()) {
            return Err(Error::usage("a flag for Parquet is given, but the output is not Parquet")
                .remedy("Add --format parquet"));
        }
        Ok(())
    }

    pub fn options(self) -> TableOptions {
        let defaults = TableOptions::default();
        TableOptions {
            key: self.key_column,
            time: self.time_column,
            headers: self.headers_column,
            data: self.data_column,
            max_columns: self.max_columns.unwrap_or(defaults.max_columns),
            ..defaults
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum End {
    #[value(alias = "earliest", alias = "start")]
    Beginning,
    #[value(alias = "end")]
    Latest,
}

#[derive(Args)]
#[command(next_help_heading = "Start", group = ArgGroup::new("start").args(Self::FLAGS))]
pub struct StartPoint {
    /// At the oldest message, or after the newest
    #[arg(long, value_name = "END", ignore_case = true)]
    from: Option<End>,

    /// At the first message of this time: RFC 3339, a date, Unix seconds, now or -2h. UTC unless it says otherwise
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    since: Option<Time>,

    /// At the newest N messages
    #[arg(long, value_name = "N")]
    last: Option<u64>,

    /// After the message that a cursor names
    #[arg(long, value_name = "CURSOR")]
    after: Option<String>,

    /// At these offsets. Reading takes other shards from their oldest message, and a seek leaves them
    #[arg(long, alias = "offsets", value_name = "[[TOPIC:]SHARD:]OFFSET,…", value_delimiter = ',')]
    offset: Vec<String>,
}

impl StartPoint {
    pub const FLAGS: [&str; 5] = ["from", "since", "last", "after", "offset"];

    pub fn start(&self, stream: &Stream) -> Result<Start> {
        Ok(match self {
            Self { from: Some(End::Latest), .. } => Start::Latest,
            Self { since: Some(time), .. } => Start::Since(*time),
            Self { last: Some(count), .. } => Start::Last(*count),
            Self { after: Some(cursor), .. } => Start::After(cursor.parse()?),
            Self { offset, .. } if offset.is_empty() => Start::Beginning,
            Self { offset, .. } => {
                let topics = stream.topics();
                Start::Offsets(
                    offset.iter().map(|text| mark(text, &topics)).collect::<Result<_>>()?,
                )
            }
        })
    }
}

fn mark(text: &str, topics: &[String]) -> Result<Mark> {
    let mut parts = text.trim().rsplitn(3, [':', '=']);
    let offset = parts.next().and_then(|offset| offset.parse().ok());
    let number = parts.next().unwrap_or("0").parse().ok();
    let topic = match parts.next() {
        Some(name) => topics.iter().position(|topic| topic == name),
        None => (topics.len() <= 1).then_some(0),
    };
    match (topic, number, offset) {
        (Some(topic), Some(number), Some(offset)) => Ok(Mark {
            shard: Shard { topic: topic as u32, number },
            position: Position::at(offset),
        }),
        _ => Err(Error::usage(format!("`{text}` is not an offset of this stream")).remedy(
            "Write OFFSET or SHARD:OFFSET, and TOPIC:SHARD:OFFSET if there are several topics",
        )),
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum Scope {
    Replayed,
    All,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Skipped {
    Ack,
    Release,
}

#[derive(Args)]
pub struct Reading {
    #[command(flatten)]
    start: StartPoint,

    /// Wait for new messages [default: end where the stream ended at the start]
    #[arg(short, long, help_heading = "End")]
    pub follow: bool,

    /// End after this many messages
    #[arg(short = 'n', long, value_name = "N", help_heading = "End")]
    pub count: Option<u64>,

    /// End once nothing has come for this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, help_heading = "End")]
    idle: Option<Duration>,

    /// Only messages whose key holds a match
    #[arg(long, value_name = "REGEX", help_heading = "Filters")]
    key_regex: Option<String>,

    /// Only messages with this header, whose value holds a match
    #[arg(long, value_name = "NAME=REGEX", help_heading = "Filters")]
    header_regex: Vec<String>,

    /// On a queue or in a shared group: remove what a filter skips, or leave it for others
    #[arg(long, value_name = "WHAT", ignore_case = true, help_heading = "Filters")]
    unmatched: Option<Skipped>,

    /// With --rewind: filter only what the group had acked, or all [default: replayed]
    #[arg(
        long,
        value_name = "SCOPE",
        requires = "rewind",
        ignore_case = true,
        help_heading = "Filters"
    )]
    filter_scope: Option<Scope>,

    /// Go on from this group's place. A start point applies only to a new group
    #[arg(short, long, value_name = "NAME", help_heading = "Groups and resuming")]
    pub group: Option<String>,

    /// Divide the messages among the group's members, in no order
    #[arg(long, requires = "group", help_heading = "Groups and resuming")]
    shared: bool,

    /// Read again what the group has acked, without moving it back
    #[arg(
        long,
        requires = "group",
        conflicts_with = "shared",
        help_heading = "Groups and resuming"
    )]
    pub rewind: bool,

    /// Go on from the cursor in this file, and keep it up to date
    #[arg(
        long,
        value_name = "FILE",
        conflicts_with = "group",
        help_heading = "Groups and resuming"
    )]
    pub cursor_file: Option<PathBuf>,

    /// Keep a history of what is handed over, for `ackline replay`, in a new file. A folder gets a file for each run
    #[arg(long, value_name = "FILE", help_heading = "Record and replay")]
    record: Option<PathBuf>,

    /// Hand over one step of this history again, and then go on live from there
    #[arg(long, value_name = "FILE", requires = "step", conflicts_with_all = ["start", "cursor_file", "shared"], help_heading = "Record and replay")]
    pub reset: Option<PathBuf>,

    /// The step for --reset, as `ackline history show` numbers them
    #[arg(long, value_name = "N", requires = "reset", help_heading = "Record and replay")]
    step: Option<u64>,

    /// How long to keep a queue's message that is not yet acked
    #[arg(long, value_name = "DURATION", default_value = "12h", value_parser = parse_duration, help_heading = "Limits")]
    max_hold: Duration,

    /// How many messages a group may run ahead of its oldest unacked one
    #[arg(long, value_name = "N", default_value_t = 1_000_000, help_heading = "Limits")]
    max_unacked: u64,
}

impl Reading {
    pub fn options(&self, stream: &Stream, limits: &Limits) -> Result<ReaderOptions> {
        let mut filter = Filter::default();
        if let Some(pattern) = &self.key_regex {
            filter = filter.key(pattern)?;
        }
        for test in &self.header_regex {
            let (name, pattern) = test.split_once('=').unwrap_or((test, ""));
            filter = filter.header(name, pattern)?;
        }
        let leased = self.shared || stream.capabilities().model == ackline::Model::Queue;
        if leased && !filter.is_empty() && self.unmatched.is_none() {
            return Err(Error::usage(
                "a filter here would take the messages that it skips from other readers",
            )
            .remedy("Add --unmatched ack to remove them, or --unmatched release to leave them"));
        }
        if self.unmatched.is_some() && !leased {
            return Err(Error::usage("--unmatched is for a queue or a shared group").remedy(
                "Leave it out. A log keeps what a filter skips, and the group moves past it",
            ));
        }
        Ok(ReaderOptions {
            group: self.group.clone(),
            shared: self.shared,
            rewind: self.rewind.then_some(match self.filter_scope {
                Some(Scope::All) => Rewind::FilterAll,
                Some(Scope::Replayed) | None => Rewind::FilterReplayed,
            }),
            start: self.start.start(stream)?,
            follow: self.follow,
            limit: self.count,
            idle: self.idle,
            filter,
            unmatched: self.unmatched.map(|choice| match choice {
                Skipped::Ack => Unmatched::Ack,
                Skipped::Release => Unmatched::Release,
            }),
            prefetch: limits.buffer.unwrap_or(ReaderOptions::default().prefetch),
            max_hold: self.max_hold,
            max_unacked: self.max_unacked,
            record: self.record.clone(),
            reset: self.reset.clone().zip(self.step).map(|(history, step)| Reset { history, step }),
            ..ReaderOptions::default()
        })
    }
}
