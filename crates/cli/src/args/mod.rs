//! The command line, as clap parses it. Doc comments here are the help.

mod admin;
mod backend;
pub mod files;
pub mod history;
pub mod keys;
mod reading;
mod window;
mod writing;

use clap::{Args, Parser, Subcommand, ValueEnum};

pub use self::{admin::*, backend::*, reading::*, window::*, writing::*};

/// Write, read and pipe message streams, with nothing lost
#[derive(Parser)]
#[command(
    name = "ackline",
    bin_name = "ackline",
    version,
    max_term_width = 100,
    after_help = "\
Streams:
  orders                                   the embedded log, in $ACKLINE_DIR or your data folder
  file:///srv/streams/orders               the embedded log, in that folder
  kafka://host:9092/topic                  Kafka
  sqs://queue, sns://topic                 Amazon SQS and SNS
  pubsub://project/topic?subscription=S    Google Pub/Sub
  fila://host:5555/queue                   Fila
  temporal://host:7233/namespace/workflow  a Temporal workflow's stream

Examples:
  ackline write orders orders.csv --key-field customer
  ackline read orders --last 10
  ackline read orders -g billing --exec ./bill.sh
  ackline pipe orders kafka://localhost:9092/orders -g mirror --follow

Exit status: 0 all done and confirmed, 1 failure, 2 bad usage, 3 done but incomplete."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,

    /// Print no summaries, notes or progress, only errors
    #[arg(short, long, global = true, display_order = 900, help_heading = "General")]
    pub quiet: bool,

    /// Say more about connections and retries
    #[arg(
        short,
        long,
        global = true,
        conflicts_with = "quiet",
        display_order = 901,
        help_heading = "General"
    )]
    pub verbose: bool,

    /// The form of what goes to standard error
    #[arg(
        long,
        global = true,
        value_name = "FORMAT",
        default_value = "text",
        ignore_case = true,
        env = "ACKLINE_LOG_FORMAT",
        display_order = 902,
        help_heading = "General"
    )]
    pub log_format: LogFormat,

    /// Serve Prometheus metrics while the command runs, on loopback unless a host is given
    #[arg(
        long,
        global = true,
        value_name = "[HOST:]PORT",
        display_order = 903,
        help_heading = "General"
    )]
    pub metrics: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Subcommand)]
pub enum Command {
    /// Write standard input or files to a stream, and end when all is confirmed
    #[command(
        visible_alias = "produce",
        after_help = "\
Examples:
  echo hello | ackline write greetings
  ackline write orders orders.csv --key-field customer --time-field placed
  ackline write events events.jsonl --producer events-2024-03    # safe to run again
  ackline write images --format raw *.png -H camera=north
  ackline read orders -J | ackline write copy -J"
    )]
    Write(Box<Write>),

    /// Print a stream's messages, or run a command for each
    #[command(
        visible_alias = "consume",
        after_help = "\
Printing alone never acks. --ack acks what was printed, and --exec acks what its command handled.

Examples:
  ackline read orders --last 10
  ackline read orders --since -2h --format csv > recent.csv
  ackline read orders --follow --cursor-file orders.cursor >> orders.jsonl
  ackline read orders -g archive --ack >> archive.jsonl
  ackline read orders -g billing -j 8 --exec ./bill.sh --dead-letter orders.dead"
    )]
    Read(Box<Read>),

    /// Copy messages between streams, and ack each once its copy is confirmed
    #[command(after_help = "\
Examples:
  ackline pipe orders backup -g backup                # copies what is new at each run
  ackline pipe orders kafka://localhost:9092/orders -g mirror --follow
  ackline pipe sqs://inbox inbox --idle 10s
  ackline pipe orders.dead orders -g retry")]
    Pipe(Box<Pipe>),

    /// Print the messages between two times in time order, and say whether they are all
    #[command(after_help = "\
The verdict is complete (every slot of --sample-rate is there), settled (nothing is known to be
missing) or partial, which gives exit status 3.

Examples:
  ackline window quakes --since 2018-02-03 --until 2018-02-04 --time-field time
  ackline window feed --since -1m --until now --sample-rate 16 --report coverage.json
  ackline window feed --since now --every 1s --sample-rate 16 --cursor-file feed.cursor")]
    Window(Box<Window>),

    #[command(flatten)]
    Files(files::FilesCommands),

    #[command(flatten)]
    History(history::HistoryCommands),

    #[command(flatten)]
    Keys(keys::KeysCommands),

    /// Print the cursor of a stream's newest message
    #[command(after_help = "\
Example:
  cursor=$(ackline latest orders)
  ackline read orders --after \"$cursor\" --follow")]
    Latest(Target),

    /// List streams
    #[command(
        visible_alias = "list",
        after_help = "\
Examples:
  ackline ls
  ackline ls kafka://localhost:9092
  ackline ls sqs:// --json"
    )]
    Ls(Ls),

    /// Show a stream's size, its shards and each group's lag
    #[command(after_help = "\
Examples:
  ackline info orders --watch
  ackline info kafka://localhost:9092/orders --json")]
    Info(Info),

    /// Make a stream, a topic, a queue or a subscription
    #[command(after_help = "\
Examples:
  ackline create metrics --max-age 7d --max-size 10GB
  ackline create kafka://localhost:9092/orders --shards 8")]
    Create(Create),

    /// Remove a stream and its messages, or one of its groups
    #[command(after_help = "\
Examples:
  ackline delete scratch --yes
  ackline delete orders -g billing")]
    Delete(Delete),

    /// Move a group to another place in its stream
    #[command(after_help = "\
Examples:
  ackline seek orders -g billing --from beginning
  ackline seek orders -g billing --since 2024-03-01
  ackline seek 'pubsub://shop/orders?subscription=billing' --since -1h")]
    Seek(Seek),

    /// Remove a stream's oldest messages
    #[command(after_help = "\
With no limit given, the stream's own retention applies.

Examples:
  ackline trim metrics --max-age 7d --yes
  ackline trim metrics --before 2024-01-01")]
    Trim(Trim),

    /// Check an embedded stream against its checksums
    #[command(after_help = "\
Examples:
  ackline verify orders
  ackline verify orders --repair")]
    Verify(Verify),

    /// Print a completion script for a shell
    #[command(after_help = "\
Examples:
  ackline completions bash > ~/.local/share/bash-completion/completions/ackline
  ackline completions fish > ~/.config/fish/completions/ackline.fish")]
    Completions {
        /// The shell
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
pub struct Pipe {
    /// The stream to read
    #[arg(value_name = "FROM")]
    pub source: String,

    /// The stream to write
    #[arg(value_name = "TO")]
    pub dest: String,

    #[command(flatten)]
    pub reading: Reading,

    /// Where a message goes that TO refuses [default: stop there]
    #[arg(long, value_name = "STREAM", help_heading = "Sending")]
    pub dead_letter: Option<String>,

    /// Taken so that the flags of `read` carry over. A refusal is final at the first attempt
    #[arg(long, value_name = "N", hide = true)]
    pub max_attempts: Option<u32>,

    #[command(flatten)]
    pub content: Content,

    #[command(flatten)]
    pub sending: Sending,

    #[command(flatten)]
    pub backend: Backend,

    #[command(flatten)]
    pub sides: Sides,

    #[command(flatten)]
    pub limits: Limits,
}

#[derive(Clone, Copy, ValueEnum)]
enum FormatName {
    #[value(alias = "jsonl", alias = "ndjson")]
    Lines,
    Raw,
    Envelope,
    Csv,
    Parquet,
}

#[derive(Args)]
#[command(next_help_heading = "Format")]
pub struct FormatChoice {
    /// A value a line, a value a file, all of a message as JSON, or a row for each JSON object [default: lines, or by a file's extension]
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    format: Option<FormatName>,

    /// Short for --format envelope
    #[arg(short = 'J', conflicts_with = "format")]
    envelope: bool,

    /// CSV: what parts the cells, as in ';' or tab [default: found from the input; a comma in output]
    #[arg(long, value_name = "CHAR", value_parser = delimiter)]
    pub delimiter: Option<u8>,
}

impl FormatChoice {
    pub fn chosen(&self) -> Option<ackline_formats::Format> {
        use ackline_formats::Format;
        Some(match self.format.or(self.envelope.then_some(FormatName::Envelope))? {
            FormatName::Lines => Format::Lines,
            FormatName::Raw => Format::Raw,
            FormatName::Envelope => Format::Envelope,
            FormatName::Csv => Format::Csv,
            FormatName::Parquet => Format::Parquet,
        })
    }
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"\\t" => Ok(b'\t'),
        word if word.eq_ignore_ascii_case(b"tab") => Ok(b'\t'),
        &[byte] if !byte.is_ascii_alphanumeric() && !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => Err("give one punctuation mark, a space or `tab`"),
    }
}

fn size(text: &str) -> ackline::Result<usize> {
    match usize::try_from(ackline::parse_size(text)?) {
        Ok(size @ 1..) => Ok(size),
        _ => Err(ackline::Error::usage("the size must be above zero")),
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_example_in_the_help_parses() {
        let mut top = Cli::command();
        top.build();
        let mut commands = vec![&top];
        while let Some(command) = commands.pop() {
            commands.extend(command.get_subcommands().filter(|it| it.get_name() != "help"));
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            let examples: Vec<_> =
                help.lines().flat_map(|line| line.split("ackline ").skip(1)).collect();
            assert!(!examples.is_empty(), "{} has no example", command.get_name());
            for example in examples {
                let words = shlex::split(example.split(['|', '>', ')']).next().unwrap()).unwrap();
                if let Err(error) = Cli::try_parse_from(["ackline".into()].into_iter().chain(words))
                {
                    panic!("{example}: {error}");
                }
            }
        }
    }
}
