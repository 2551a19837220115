//! The arguments of `write`, and those that `pipe` shares with it.

use std::{ffi::OsString, path::PathBuf, time::Duration};

use ackline::{
    Batching, Error, Header, OnFailure, Result, TimeUnit, WriterOptions, parse_duration,
};
use ackline_formats::{CsvOptions, DecodeOptions, Encoding, Types};
use clap::{
    Args, ValueEnum,
    builder::{OsStringValueParser, RangedU64ValueParser, TypedValueParser},
};

use super::{Backend, FormatChoice, Limits};

#[derive(Args)]
pub struct Write {
    /// A stream's name or address
    pub stream: String,

    /// Files to write, in order. None, or -, means standard input
    #[arg(value_name = "FILE")]
    pub files: Vec<PathBuf>,

    #[command(flatten)]
    pub content: Content,

    #[command(flatten)]
    pub format: FormatChoice,

    /// The input's encoding, as in windows-1252 [default: from a byte-order mark; found from a CSV file; else UTF-8]
    #[arg(long, value_name = "NAME", value_parser = encoding, help_heading = "Format")]
    pub encoding: Option<&'static Encoding>,

    #[command(flatten)]
    pub table: TableInput,

    #[command(flatten)]
    pub sending: Sending,

    #[command(flatten)]
    pub backend: Backend,

    #[command(flatten)]
    pub limits: Limits,
}

impl Write {
    pub fn decode_options(&self) -> DecodeOptions {
        let TableInput { types, columns, skip_lines, decimal_comma, no_quotes } =
            self.table.clone();
        let (delimiter, types) = (self.format.delimiter, types.unwrap_or_default());
        DecodeOptions {
            encoding: self.encoding,
            csv: CsvOptions { delimiter, no_quotes, skip_lines, columns, types, decimal_comma },
            ..self.content.options(&self.limits)
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Key, time and headers")]
pub struct Content {
    /// The key of every message that has none
    #[arg(short, long, allow_negative_numbers = true)]
    key: Option<OsString>,

    /// Take the key from this field of each JSON value or CSV row. A dot reaches into an object
    #[arg(long, value_name = "FIELD")]
    key_field: Option<String>,

    /// Take the time from this field: a date, RFC 3339 or a number
    #[arg(long, value_name = "FIELD")]
    time_field: Option<String>,

    /// What a numeric time counts: s, ms, us, ns or gps [default: by its size]
    #[arg(long, value_name = "UNIT")]
    time_unit: Option<TimeUnit>,

    /// How the time field is written, as in '%d/%m/%Y %H:%M'
    #[arg(long, value_name = "PATTERN", requires = "time_field", conflicts_with = "time_unit")]
    time_format: Option<String>,

    /// Let a message pass whose key or time field is missing or null
    #[arg(long)]
    allow_missing: bool,

    /// Add a header to every message
    #[arg(short = 'H', long = "header", value_name = "NAME=VALUE", value_parser = OsStringValueParser::new().try_map(header))]
    headers: Vec<Header>,
}

impl Content {
    pub fn options(&self, limits: &Limits) -> DecodeOptions {
        DecodeOptions {
            key: self.key.clone().map(OsString::into_encoded_bytes),
            key_field: self.key_field.clone(),
            time_field: self.time_field.clone(),
            time_unit: self.time_unit,
            time_format: self.time_format.clone(),
            allow_missing: self.allow_missing,
            headers: self.headers.clone(),
            max_message_bytes: limits.max_message,
            max_depth: limits.max_depth,
            ..DecodeOptions::default()
        }
    }
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Format")]
pub struct TableInput {
    /// CSV: column types (text, number or bool), as in amount=number,zip=text. A bare type stands for all others
    #[arg(long)]
    types: Option<Types>,

    /// CSV: the names of the columns, if there is no header
    #[arg(long, value_name = "A,B,…", value_delimiter = ',')]
    columns: Vec<String>,

    /// CSV: how many lines stand above the table [default: found from the input]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(..1 << 32))]
    skip_lines: Option<u64>,

    /// CSV: numbers are written like 1.234,5
    #[arg(long)]
    decimal_comma: bool,

    /// CSV: a quote is a character like any other
    #[arg(long)]
    no_quotes: bool,
}

impl TableInput {
    pub fn is_used(&self) -> bool {
        let Self { types, columns, skip_lines, decimal_comma, no_quotes } = self;
        types.is_some()
            || !columns.is_empty()
            || skip_lines.is_some()
            || *decimal_comma
            || *no_quotes
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum BatchMode {
    Auto,
    Off,
    Linger,
}

#[derive(Args)]
#[command(next_help_heading = "Sending")]
pub struct Sending {
    /// Store nothing twice under this id, so that an interrupted run can be repeated
    #[arg(long, value_name = "ID")]
    pub producer: Option<String>,

    /// When to send: at once when idle (auto, the default), singly (off), or after a wait (linger)
    #[arg(long, value_name = "MODE", ignore_case = true)]
    batch: Option<BatchMode>,

    /// How long a batch waits to fill; implies --batch linger [default: 50ms]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    linger: Option<Duration>,

    /// The most messages in a batch
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    batch_size: Option<usize>,

    /// How long to keep trying a message
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = parse_duration)]
    timeout: Duration,
}

impl Sending {
    pub fn options(&self, limits: &Limits) -> Result<WriterOptions> {
        let batching = match (self.batch, self.linger) {
            (None | Some(BatchMode::Auto), None) => Batching::Auto,
            (Some(BatchMode::Off), None) => Batching::Off,
            (Some(BatchMode::Linger), None) => Batching::Linger(Duration::from_millis(50)),
            (None | Some(BatchMode::Linger), Some(wait)) => Batching::Linger(wait),
            _ => return Err(Error::usage("--linger goes only with --batch linger")),
        };
        Ok(WriterOptions {
            batching,
            producer: self.producer.clone(),
            batch_size: self.batch_size,
            timeout: self.timeout,
            buffer: limits.buffer.unwrap_or(WriterOptions::default().buffer),
            max_message: limits.max_message,
            on_failure: OnFailure::Stop,
            ..WriterOptions::default()
        })
    }
}

fn header(text: OsString) -> Result<Header, &'static str> {
    let mut name = text.into_encoded_bytes();
    let at = name.iter().position(|byte| *byte == b'=').filter(|at| *at > 0);
    let value = name.split_off(at.ok_or("write a header as NAME=VALUE")?).split_off(1);
    Ok(Header { name: name.into(), value: Some(value.into()) })
}

fn encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or("use a name such as utf-8, utf-16le, windows-1252 or shift_jis")
}
