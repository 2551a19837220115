//! The arguments of `replay` and of the `history` commands.

use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::{Backend, Handling};

#[derive(Subcommand)]
pub enum HistoryCommands {
    /// Hand over again what a read with --record did, and ack nowhere
    #[command(after_help = "\
Examples:
  ackline read orders -g billing --exec ./bill --record run.history
  ackline replay run.history --exec ./bill
  ackline replay run.history --stream kafka://host:9092/orders --config client.conf -J")]
    Replay(Box<Replay>),

    /// Export, verify or list what --record has recorded
    #[command(
        subcommand,
        after_help = "\
Examples:
  ackline history show run.history
  ackline history export run.history incident.history"
    )]
    History(Box<HistoryCommand>),
}

#[derive(Subcommand)]
pub enum HistoryCommand {
    /// Make one file that holds the messages too, as they are stored, and replays with no stream
    #[command(after_help = "\
Example:
  ackline history export run.history incident.history")]
    Export {
        #[command(flatten)]
        recorded: Recorded,

        /// The file to make, which must not exist
        out: PathBuf,

        #[command(flatten)]
        backend: Backend,
    },

    /// Check that every step is still as it was recorded
    #[command(after_help = "\
Example:
  ackline history verify run.history")]
    Verify {
        #[command(flatten)]
        recorded: Recorded,

        #[command(flatten)]
        backend: Backend,
    },

    /// List the steps and their offsets, without reading the stream
    #[command(after_help = "\
Example:
  ackline history show run.history | tail -n 1")]
    Show {
        /// A file that --record or `history export` has made
        file: PathBuf,
    },
}

#[derive(Args)]
pub struct Recorded {
    /// A file that --record or `history export` has made
    pub file: PathBuf,

    /// Where to fetch the messages [default: the recorded address, unless credentials would go there]
    #[arg(long, value_name = "STREAM")]
    pub stream: Option<String>,
}

#[derive(Args)]
pub struct Replay {
    #[command(flatten)]
    pub recorded: Recorded,

    /// Begin at this step
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub from_step: u64,

    /// End after this many messages
    #[arg(short = 'n', long, value_name = "N")]
    pub count: Option<u64>,

    #[command(flatten)]
    pub handling: Handling,
}
