//! The arguments of `window`.

use std::{path::PathBuf, time::Duration};

use ackline::{Result, Time, TimeUnit, parse_duration};
use ackline_window::{EventTime, SeekClock, Segments, WindowOptions};
use clap::Args;

use super::{Backend, ExtraColumns, FormatChoice, size};

#[derive(Args)]
pub struct Window {
    /// A stream's name or address
    pub stream: String,

    /// The first time that belongs
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub since: Time,

    /// The first time after that does not. With --every, leaving it out goes on for ever
    #[arg(
        long,
        value_name = "TIME",
        allow_hyphen_values = true,
        required_unless_present = "every"
    )]
    pub until: Option<Time>,

    /// Read only this shard. Repeat it, or give a list
    #[arg(long, value_name = "N", value_delimiter = ',')]
    shard: Vec<u32>,

    /// Take the event time from this field of the JSON value [default: the message's own time]
    #[arg(long, value_name = "FIELD", help_heading = "Event time")]
    time_field: Option<String>,

    /// Take the event time from this header
    #[arg(long, value_name = "NAME", conflicts_with = "time_field", help_heading = "Event time")]
    time_header: Option<String>,

    /// What a number there counts: s, ms, us, ns or gps [default: a Unix unit, by its size]
    #[arg(long, value_name = "UNIT", help_heading = "Event time")]
    time_unit: Option<TimeUnit>,

    /// How the time is written there, as in '%m/%d/%Y %H:%M'
    #[arg(long, value_name = "PATTERN", conflicts_with = "time_unit", help_heading = "Event time")]
    time_format: Option<String>,

    /// What to seek by: message (its time is the event's or later), gps (it holds GPS seconds), append or none [default: none for a field or a header]
    #[arg(long, value_name = "CLOCK", help_heading = "Event time")]
    seek_clock: Option<SeekClock>,

    /// How much earlier than the window to seek, for a field or a header
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = parse_duration, help_heading = "Event time")]
    seek_margin: Duration,

    /// Fail at a message with no usable time, rather than count it
    #[arg(long, help_heading = "Event time")]
    strict: bool,

    /// Stop reading a shard once its times have passed the window by this much [default: read to its head]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, help_heading = "Completeness")]
    lateness: Option<Duration>,

    /// How long after the window's end to wait for data
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = parse_duration, help_heading = "Completeness")]
    latency_timeout: Duration,

    /// How many messages a second are expected. Missing slots are then gaps
    #[arg(long, value_name = "HZ", help_heading = "Completeness")]
    sample_rate: Option<f64>,

    /// A key that must fill every slot. Repeat it for each
    #[arg(long, value_name = "KEY", requires = "sample_rate", help_heading = "Completeness")]
    expect_key: Vec<String>,

    /// A file of the times that count, with a start and an end on each line
    #[arg(long, value_name = "FILE", help_heading = "Completeness")]
    segments: Option<PathBuf>,

    /// Keep only the first message of a key in each slot, or at each time
    #[arg(long, help_heading = "Completeness")]
    unique: bool,

    /// Write the verdict and its evidence there as JSON, a line a window
    #[arg(long, value_name = "FILE", help_heading = "Completeness")]
    pub report: Option<PathBuf>,

    /// Draw the coverage even if standard error is not a terminal
    #[arg(long, help_heading = "Completeness")]
    pub timeline: bool,

    /// Print consecutive windows of this length, aligned to whole multiples of it
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, help_heading = "Consecutive windows")]
    pub every: Option<Duration>,

    /// A time at which a window begins, such as a local midnight [default: the start of 1970, or of GPS time]
    #[arg(
        long,
        value_name = "TIME",
        allow_hyphen_values = true,
        requires = "every",
        help_heading = "Consecutive windows"
    )]
    origin: Option<Time>,

    /// Keep the place after each window there, and go on from it in spite of --since
    #[arg(long, value_name = "FILE", requires = "every", help_heading = "Consecutive windows")]
    pub cursor_file: Option<PathBuf>,

    /// Add messages that come after their window was printed to this file, as envelopes
    #[arg(long, value_name = "FILE", requires = "every", help_heading = "Consecutive windows")]
    pub late: Option<PathBuf>,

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

    /// The longest single wait for a message
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = parse_duration)]
    poll_timeout: Duration,

    /// The pause between attempts to reach the back end [default: growing from 100ms]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    retry_cadence: Option<Duration>,

    /// The most memory for one window's messages
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = size, help_heading = "Limits")]
    max_bytes: usize,

    /// The deepest nesting of JSON that has to be parsed
    #[arg(long, value_name = "LEVELS", default_value_t = 128, help_heading = "Limits")]
    pub max_depth: usize,
}

impl Window {
    pub fn options(&self) -> Result<WindowOptions> {
        let time = match (self.time_field.clone(), self.time_header.clone()) {
            (Some(field), _) => EventTime::Field(field),
            (_, Some(header)) => EventTime::Header(header),
            _ => EventTime::Message,
        };
        let mut options = WindowOptions {
            time,
            time_unit: self.time_unit,
            time_format: self.time_format.clone(),
            origin: self.origin,
            seek_clock: self.seek_clock,
            seek_margin: self.seek_margin,
            shards: self.shard.clone(),
            lateness: self.lateness,
            latency_timeout: self.latency_timeout,
            sample_rate: self.sample_rate,
            expect_keys: self.expect_key.iter().cloned().map(Into::into).collect(),
            segments: None,
            unique: self.unique,
            strict: self.strict,
            poll_timeout: self.poll_timeout,
            retry_cadence: self.retry_cadence,
            max_bytes: self.max_bytes,
            max_depth: self.max_depth,
            codec: None,
        };
        options.segments = self
            .segments
            .as_ref()
            .map(|path| Segments::read(path, options.is_gps()))
            .transpose()?;
        Ok(options)
    }
}
