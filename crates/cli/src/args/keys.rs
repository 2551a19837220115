//! The arguments of the `keys` commands.

use std::{path::PathBuf, time::Duration};

use ackline::parse_duration;
use clap::{Args, Subcommand, ValueEnum};

use super::{Backend, Target};

#[derive(Subcommand)]
pub enum KeysCommands {
    /// Make and rotate key files; make, revoke and serve KafkaCrypto nodes
    #[command(
        subcommand,
        after_help = "\
Examples:
  ackline keys new lab.key
  ackline write orders orders.csv --key-file lab.key
  ackline keys provision microscope archive --dir site
  ackline keys serve kafka://localhost:9092/lab.images --node site/microscope"
    )]
    Keys(KeysCommand),
}

#[derive(Subcommand)]
pub enum KeysCommand {
    /// Make a key file for --key-file
    #[command(after_help = "Example:\n  ackline keys new lab.key")]
    New(KeyPath),

    /// Add a key to a key file. Writers use it from then on, and the older keys stay for reading
    #[command(after_help = "Example:\n  ackline keys rotate lab.key")]
    Rotate(KeyPath),

    /// Print the ids of a key file's keys, the newest last
    #[command(after_help = "Example:\n  ackline keys list lab.key")]
    List(KeyPath),

    /// Remove an old key from a key file. What it encrypted can no longer be read
    #[command(after_help = "Example:\n  ackline keys retire lab.key 3f9c2a7be01d4c58")]
    Retire(Retire),

    /// Make KafkaCrypto nodes, and their root of trust if there is none
    #[command(after_help = "\
Examples:
  ackline keys provision microscope archive --dir site --brokers localhost:9092
  ackline keys provision visitor --dir site --role reader --topic lab --valid-for 30d")]
    Provision(Provision),

    /// Hand out a KafkaCrypto node's keys to the readers that it trusts, until interrupted
    #[command(after_help = "\
Examples:
  ackline keys serve kafka://localhost:9092/lab.images --node site/microscope
  ackline keys serve lab.images --config uploader.config --for 1h")]
    Serve(Box<Serve>),

    /// Give a KafkaCrypto node a new end, with the rights that it had
    #[command(after_help = "\
Example:
  ackline keys renew site/visitor --root site/root.secret --valid-for 30d")]
    Renew(Renew),

    /// Tell a cluster's KafkaCrypto nodes to give a node no more keys
    #[command(after_help = "\
Example:
  ackline keys revoke site/visitor kafka://localhost:9092 --root site/root.secret")]
    Revoke(Box<Revoke>),
}

#[derive(Args)]
pub struct KeyPath {
    /// The key file
    pub file: PathBuf,
}

#[derive(Args)]
pub struct Retire {
    /// The key file
    pub file: PathBuf,

    /// The key's id, as `ackline keys list` prints it
    pub id: String,

    /// Do not ask first
    #[arg(short, long)]
    pub yes: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum NodeRole {
    #[value(alias = "prodcon")]
    Both,
    #[value(alias = "producer")]
    Writer,
    #[value(alias = "consumer")]
    Reader,
}

#[derive(Args)]
pub struct Provision {
    /// A name for each node, and so for its folder
    #[arg(required = true, value_name = "NODE")]
    pub names: Vec<String>,

    /// Where the nodes' folders go
    #[arg(long, value_name = "DIR", default_value = ".")]
    pub dir: PathBuf,

    /// An existing root that signs them [default: root.secret in DIR, made if it is missing]
    #[arg(long, value_name = "FILE")]
    pub root: Option<PathBuf>,

    /// What they may do
    #[arg(long, default_value = "both", ignore_case = true)]
    pub role: NodeRole,

    /// A topic's name up to its first dot, or a pattern that starts with ^ [default: all topics]
    #[arg(long = "topic", value_name = "ROOT")]
    pub topics: Vec<String>,

    /// How long they are trusted [default: until revoked]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub valid_for: Option<Duration>,

    /// The Kafka brokers to name in their configs
    #[arg(long, value_name = "HOST:PORT")]
    pub brokers: Option<String>,
}

#[derive(Args)]
pub struct Serve {
    /// End after this long
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_duration)]
    pub duration: Option<Duration>,

    #[command(flatten)]
    pub target: Target,
}

#[derive(Args)]
pub struct Renew {
    /// The node's folder or its config
    pub node: PathBuf,

    /// The root that made it
    #[arg(long, value_name = "FILE", default_value = "root.secret")]
    pub root: PathBuf,

    /// How long it is trusted from now [default: until revoked]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub valid_for: Option<Duration>,
}

#[derive(Args)]
pub struct Revoke {
    /// The node's folder, its config, or its public key in hexadecimal
    #[arg(value_name = "NODE")]
    pub revoked: PathBuf,

    /// The cluster, as in kafka://host:9092 [default: that of --config]
    pub cluster: Option<String>,

    /// The root that the other nodes trust
    #[arg(long, value_name = "FILE", default_value = "root.secret")]
    pub root: PathBuf,

    /// Do not ask first
    #[arg(short, long)]
    pub yes: bool,

    #[command(flatten)]
    pub backend: Backend,
}
