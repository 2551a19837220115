//! What names a stream and reaches its back end.

use std::{path::PathBuf, time::Duration};

use ackline::parse_duration;
use clap::Args;

use super::size;

#[derive(Args)]
pub struct Target {
    /// A stream's name or address
    pub stream: String,

    #[command(flatten)]
    pub backend: Backend,
}

// Options are plain strings here, because clap would show a refused value, which may be a secret.
#[derive(Args)]
#[command(next_help_heading = "Back end")]
pub struct Backend {
    /// A back-end option. ${env:NAME} or ${file:PATH} as the value keeps a secret off the command line
    #[arg(short = 'X', long = "option", value_name = "NAME=VALUE")]
    pub options: Vec<String>,

    /// A file of NAME=VALUE lines, such as kcat's
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// How long to wait for an unreachable broker at the start
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = parse_duration)]
    pub connect_timeout: Duration,
}

#[derive(Args)]
#[command(next_help_heading = "Back end")]
pub struct Sides {
    /// Like -X, for FROM alone
    #[arg(long, value_name = "NAME=VALUE")]
    pub source_option: Vec<String>,

    /// Like --config, for FROM alone
    #[arg(long, value_name = "FILE")]
    pub source_config: Option<PathBuf>,

    /// Like -X, for TO alone
    #[arg(long, value_name = "NAME=VALUE")]
    pub dest_option: Vec<String>,

    /// Like --config, for TO alone
    #[arg(long, value_name = "FILE")]
    pub dest_config: Option<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "Limits")]
pub struct Limits {
    /// The largest message or input line that is written
    #[arg(long, value_name = "SIZE", default_value = "64MiB", value_parser = message_size)]
    pub max_message: usize,

    /// The most that is buffered for writing, or prefetched for reading [default: 64MiB at most]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub buffer: Option<usize>,

    /// The deepest nesting of JSON that has to be parsed
    #[arg(long, value_name = "LEVELS", default_value_t = 128)]
    pub max_depth: usize,
}

fn message_size(text: &str) -> ackline::Result<usize> {
    match size(text)? {
        size if size <= 1 << 30 => Ok(size),
        _ => Err(ackline::Error::usage("a message can have at most 1GiB")),
    }
}
