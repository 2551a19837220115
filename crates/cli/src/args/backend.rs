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

    /// A file of NAME=VALUE lines, such as kcat's, or an OpenMSIStream config, beside which a bare name is a Kafka topic
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// How long to wait for an unreachable broker at the start
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = parse_duration)]
    pub connect_timeout: Duration,

    #[command(flatten)]
    pub keys: Keys,
}

#[derive(Args)]
#[command(next_help_heading = "Encryption")]
pub struct Keys {
    /// Encrypt and decrypt with this file, which `ackline keys new` makes
    #[arg(long, value_name = "FILE")]
    pub key_file: Option<PathBuf>,

    /// Encrypt and decrypt as this KafkaCrypto node: its folder or its config [default: the one that --config names]
    #[arg(long, alias = "kafkacrypto", value_name = "PATH", conflicts_with = "key_file")]
    pub node: Option<PathBuf>,

    /// Hand over messages that are not encrypted too, though anybody may have written them
    #[arg(
        long,
        aliases = ["treat-undecryptable-as-plaintext", "treat_undecryptable_as_plaintext"]
    )]
    pub allow_plaintext: bool,

    /// KafkaCrypto: how long to wait for a key
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_duration, hide_short_help = true)]
    pub key_wait: Duration,

    /// KafkaCrypto: the same after a wait that was in vain
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = parse_duration, hide_short_help = true)]
    pub later_key_wait: Duration,

    /// KafkaCrypto: how long a writer waits at its end for a first reader to fetch its key
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = parse_duration, hide_short_help = true)]
    pub serve_for: Duration,

    /// KafkaCrypto: the topic whose keys apply, for a copy under another name
    #[arg(long, value_name = "TOPIC", hide_short_help = true)]
    pub key_topic: Option<String>,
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

    /// Decrypt FROM with this file [default: ciphertext is copied as it is]
    #[arg(long, value_name = "FILE", help_heading = "Encryption")]
    pub source_key_file: Option<PathBuf>,

    /// Encrypt the copies with this file
    #[arg(long, value_name = "FILE", help_heading = "Encryption")]
    pub dest_key_file: Option<PathBuf>,

    /// Like --node, for FROM alone
    #[arg(
        long,
        value_name = "PATH",
        conflicts_with = "source_key_file",
        help_heading = "Encryption"
    )]
    pub source_node: Option<PathBuf>,

    /// Like --node, for TO alone
    #[arg(
        long,
        value_name = "PATH",
        conflicts_with = "dest_key_file",
        help_heading = "Encryption"
    )]
    pub dest_node: Option<PathBuf>,

    /// Copy ciphertext as it is, even if a config names a KafkaCrypto node
    #[arg(
        long,
        conflicts_with_all = ["key_file", "node", "source_key_file", "dest_key_file", "source_node", "dest_node"],
        help_heading = "Encryption"
    )]
    pub as_stored: bool,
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
