//! The arguments of the `files` commands.

use std::{ffi::OsString, path::PathBuf, time::Duration};

use ackline::parse_duration;
use ackline_files::Pattern;
use clap::{Args, Subcommand, builder::RangedU64ValueParser, value_parser};

use super::{Backend, Skipped, StartPoint, size};

#[derive(Subcommand)]
pub enum FilesCommands {
    /// Send files through a stream, and receive them whole
    #[command(
        subcommand,
        after_help = "\
Examples:
  ackline files send /data/xrd scans
  ackline files receive scans incoming"
    )]
    Files(Files),
}

#[derive(Subcommand)]
pub enum Files {
    /// Send a file or a folder in chunks, and end when all is confirmed
    #[command(after_help = "\
A rerun sends only what is new or has changed. Exit status 3 says that some file was not sent.

Examples:
  ackline files send scan.tif scans
  ackline files send /data/xrd kafka://localhost:9092/xrd --watch --prefix lab-a
  ackline files send /mnt/share xrd --config lab.config --poll 10s --include '*.raw'")]
    Send(Box<SendFiles>),

    /// Put a stream's files together in a folder
    #[command(after_help = "\
A rerun goes on where the last one stopped. Exit status 3 says that a file is unfinished, or that
something was set aside in DIR/.ackline/aside.

Examples:
  ackline files receive scans incoming
  ackline files receive kafka://localhost:9092/xrd /archive/xrd -g archive --follow
  ackline files receive sqs://scans incoming --idle 30s --exec ./analyse.sh --results fits")]
    Receive(Box<ReceiveFiles>),
}

#[derive(Args)]
pub struct SendFiles {
    /// A file, or a folder whose files keep their paths below it
    pub path: PathBuf,

    /// A stream's name or address
    pub stream: String,

    /// Go on sending new and changed files until a signal
    #[arg(short, long)]
    pub watch: bool,

    /// Watch by looking at every file this often, which a network share needs [default: 2s]
    #[arg(long, value_name = "DURATION", num_args = 0..=1, default_missing_value = "2s", value_parser = parse_duration)]
    pub poll: Option<Duration>,

    /// How long a file must stay unchanged before it is sent [default: 1s, or 3s when watching]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub settle: Option<Duration>,

    /// The data in a chunk [default: 512KiB, or less if the back end needs that]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub chunk_size: Option<usize>,

    /// A folder to put before every path, which keeps two senders' files apart
    #[arg(long, value_name = "FOLDER")]
    pub prefix: Option<String>,

    /// How long to go on with an unconfirmed chunk, or with a file that keeps changing [default: 60s, or 24h when watching]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub timeout: Option<Duration>,

    /// Only files that match this glob. One with no / is for the name alone
    #[arg(long, value_name = "GLOB", help_heading = "Which files")]
    pub include: Vec<String>,

    /// Leave out files and folders that match this glob
    #[arg(long, value_name = "GLOB", help_heading = "Which files")]
    pub exclude: Vec<String>,

    /// Only files whose path matches from its start
    #[arg(long, value_name = "REGEX", help_heading = "Which files")]
    pub path_regex: Option<Pattern>,

    /// Also send hidden files, *.log and the folder LOGS
    #[arg(long, help_heading = "Which files")]
    pub all: bool,

    /// Leave out the files that are there at the first run, until they change
    #[arg(long, help_heading = "Which files")]
    pub skip_existing: bool,

    /// Forget what was sent before
    #[arg(long, help_heading = "Which files")]
    pub again: bool,

    /// Where progress is kept [default: @files in $ACKLINE_DIR or your data folder]
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,

    #[command(flatten)]
    pub heartbeat: Heartbeats,

    #[command(flatten)]
    pub backend: Backend,
}

#[derive(Args)]
pub struct ReceiveFiles {
    /// A stream's name or address
    pub stream: String,

    /// The folder, which is made if it is missing
    #[arg(value_name = "DIR")]
    pub folder: PathBuf,

    /// Ack as this group. Only one of its receivers works at a time [default: keep the place in DIR]
    #[arg(short, long, value_name = "NAME")]
    pub group: Option<String>,

    /// Wait for new files [default: end where the stream ended at the start]
    #[arg(short, long)]
    pub follow: bool,

    /// End once nothing has come for this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub idle: Option<Duration>,

    /// Only files whose path matches from its start
    #[arg(long, value_name = "REGEX")]
    pub path_regex: Option<Pattern>,

    /// On a queue: remove what --path-regex skips, or leave it for others
    #[arg(long, value_name = "WHAT", ignore_case = true, requires = "path_regex")]
    pub unmatched: Option<Skipped>,

    /// Receive into this folder below DIR, which keeps two streams' files apart
    #[arg(long, value_name = "FOLDER")]
    pub prefix: Option<String>,

    /// Replace files that no receiver wrote here, or that were edited since
    #[arg(long)]
    pub overwrite: bool,

    /// Delete what earlier runs left unfinished
    #[arg(long)]
    pub discard_unfinished: bool,

    /// Run this shell command for each whole file, which is "$1", $ACKLINE_FILE and its standard input
    #[arg(long, value_name = "COMMAND", help_heading = "Processing")]
    pub exec: Option<OsString>,

    /// Write what the command prints to this stream, as one message for each file
    #[arg(long, value_name = "STREAM", requires = "exec", help_heading = "Processing")]
    pub results: Option<String>,

    /// How many commands run at a time [default: 1]
    #[arg(short, long, value_name = "N", requires = "exec", value_parser = RangedU64ValueParser::<usize>::new().range(1..), help_heading = "Processing")]
    pub jobs: Option<usize>,

    /// Kill a command that runs longer, which fails its attempt
    #[arg(long, value_name = "DURATION", requires = "exec", value_parser = parse_duration, help_heading = "Processing")]
    pub exec_timeout: Option<Duration>,

    /// How often one run tries a file [default: 5]
    #[arg(long, value_name = "N", requires = "exec", value_parser = value_parser!(u32).range(1..), help_heading = "Processing")]
    pub max_attempts: Option<u32>,

    #[command(flatten)]
    pub start: Option<StartPoint>,

    #[command(flatten)]
    pub heartbeat: Heartbeats,

    #[command(flatten)]
    pub backend: Backend,
}

#[derive(Args)]
#[command(next_help_heading = "Heartbeats")]
pub struct Heartbeats {
    /// Write OpenMSIStream's heartbeats to this stream
    #[arg(long, value_name = "STREAM")]
    pub heartbeat: Option<String>,

    /// The program's name in them [default: the path that is sent, or DIR]
    #[arg(long, value_name = "ID", requires = "heartbeat")]
    pub heartbeat_id: Option<String>,

    /// The time between two [default: 15m]
    #[arg(long, value_name = "DURATION", requires = "heartbeat", value_parser = parse_duration)]
    pub heartbeat_interval: Option<Duration>,
}
