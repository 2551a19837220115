//! A window's settings.

use std::{collections::HashSet, str::FromStr, sync::Arc, time::Duration};

use ackline::{Bytes, Codec, Error, Result, Time, TimeUnit};

use crate::Segments;

/// Where a message's event time is, which decides the window that it belongs to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum EventTime {
    /// It is the message's own time.
    #[default]
    Message,
    /// It is the text of this header.
    Header(String),
    /// It is this field of the JSON value. Dots reach into nested objects.
    Field(String),
}

/// What the stream's index of times can be trusted to mean. It only finds where to start reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SeekClock {
    /// A message's time is that of its event or later, as the time of sending is.
    Message,
    /// A message's time holds the event's GPS seconds, in place of Unix milliseconds.
    Gps,
    /// A message was stored at the time of its event or later.
    Append,
    /// Nothing: read from the oldest message.
    None,
}

impl FromStr for SeekClock {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.to_lowercase().as_str() {
            "message" | "send" | "unix" | "event" => Ok(Self::Message),
            "gps" => Ok(Self::Gps),
            "append" => Ok(Self::Append),
            "none" | "scan" => Ok(Self::None),
            _ => Err(Error::usage(format!("`{text}` is not a seek clock"))
                .remedy("Use message, gps, append or none")),
        }
    }
}

/// A window's settings. The defaults leave out nothing that is stored.
#[derive(Clone, Debug)]
pub struct WindowOptions {
    /// Where the event time is.
    pub time: EventTime,
    /// What it counts, if it is a number. Without a unit, its size tells which Unix unit. For the
    /// message's own time, [`TimeUnit::Gps`] says that GPS seconds stand in place of milliseconds.
    pub time_unit: Option<TimeUnit>,
    /// How it is written, as a strftime pattern such as `%m/%d/%Y %H:%M`.
    pub time_format: Option<String>,
    /// A time at which one of the consecutive windows begins, such as a local midnight. By default
    /// it is the start of Unix time, or of GPS time if the events count that.
    pub origin: Option<Time>,
    /// How to find where to start. By default the message's own time is sought, and a header or a
    /// field is scanned for from the oldest message, since the index says nothing about them.
    pub seek_clock: Option<SeekClock>,
    /// How much earlier than the window to seek, for a header or a field. The default is 5 s.
    pub seek_margin: Duration,
    /// The shards to read. All, if it is empty.
    pub shards: Vec<u32>,
    /// How far behind its shard a message can be. With it, a shard is read only until its times have
    /// passed the window by this much.
    pub lateness: Option<Duration>,
    /// How long after the window's end to wait for data. The default is 5 s.
    pub latency_timeout: Duration,
    /// How many messages a second are expected. With it, missing slots are gaps, and a window whose
    /// slots are all there is complete.
    pub sample_rate: Option<f64>,
    /// The keys that must each fill every slot.
    pub expect_keys: Vec<Bytes>,
    /// The times that count, for messages and for slots alike.
    pub segments: Option<Segments>,
    /// Keep only the first message of a key in each slot, or with no sample rate at each time.
    pub unique: bool,
    /// A message with no usable time is an error, where it would be counted and passed.
    pub strict: bool,
    /// The longest single wait for a message. It never decides a window.
    pub poll_timeout: Duration,
    /// The pause between attempts to reach the back end, in place of the stream's backoff.
    pub retry_cadence: Option<Duration>,
    /// The most memory for one window's messages. The default is 1 GiB.
    pub max_bytes: usize,
    /// The deepest nesting of JSON that is searched for a field. The default is 128.
    pub max_depth: usize,
    /// Converts each stored message.
    pub codec: Option<Arc<dyn Codec>>,
}

impl Default for WindowOptions {
    fn default() -> Self {
        Self {
            time: EventTime::Message,
            time_unit: None,
            time_format: None,
            origin: None,
            seek_clock: None,
            seek_margin: Duration::from_secs(5),
            shards: Vec::new(),
            lateness: None,
            latency_timeout: Duration::from_secs(5),
            sample_rate: None,
            expect_keys: Vec::new(),
            segments: None,
            unique: false,
            strict: false,
            poll_timeout: Duration::from_secs(1),
            retry_cadence: None,
            max_bytes: 1 << 30,
            max_depth: 128,
            codec: None,
        }
    }
}

impl WindowOptions {
    pub(crate) fn check(&self) -> Result<()> {
        if self.sample_rate.is_some_and(|rate| !(1e-7..=1e9).contains(&rate)) {
            return Err(Error::usage(
                "the sample rate must be between 0.0000001 and 1,000,000,000",
            ));
        }
        if !self.expect_keys.is_empty() && self.sample_rate.is_none() {
            return Err(Error::usage(
                "expected keys need a sample rate, which says how often each is due",
            ));
        }
        if self.expect_keys.iter().collect::<HashSet<_>>().len() < self.expect_keys.len() {
            return Err(Error::usage("an expected key is named twice"));
        }
        let own_unit = matches!(self.time_unit, None | Some(TimeUnit::Gps | TimeUnit::Millis));
        if self.time == EventTime::Message && !own_unit {
            return Err(Error::usage("a time unit needs the field or the header that it is for"));
        }
        if self.time_format.is_some()
            && (self.time == EventTime::Message || self.time_unit.is_some())
        {
            return Err(Error::usage("a time format needs a field or a header, and takes no unit"));
        }
        if self.poll_timeout.is_zero() || self.max_bytes == 0 {
            return Err(Error::usage("the poll timeout and the size limit cannot be zero"));
        }
        Ok(())
    }

    /// Whether event times count GPS seconds. Asking to seek a message's own time as such says so.
    pub fn is_gps(&self) -> bool {
        self.time_unit == Some(TimeUnit::Gps)
            || (self.time == EventTime::Message && self.seek_clock == Some(SeekClock::Gps))
    }

    /// A checksum of where the event time is, and of its epoch.
    pub(crate) fn clock(&self) -> u32 {
        let (kind, name) = match &self.time {
            EventTime::Message => ('m', ""),
            EventTime::Header(name) => ('h', &**name),
            EventTime::Field(name) => ('f', &**name),
        };
        crc_fast::crc32_iscsi(format!("{kind}{}{name}", u8::from(self.is_gps())).as_bytes())
    }

    /// Reads an event time that stands in a message.
    pub(crate) fn read_time(&self, text: &str) -> Result<Time> {
        match &self.time_format {
            Some(pattern) => Time::parse_by(pattern, text),
            None => Time::parse(text, self.time_unit),
        }
    }

    /// Whether the stream's index is of the event times themselves.
    pub(crate) fn is_indexed(&self) -> bool {
        self.time == EventTime::Message && self.codec.is_none()
    }
}
