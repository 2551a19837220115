//! What a topic takes.
//!
//! A broker refuses a whole batch for one message, and confirms some that it will not keep. So each
//! message is checked here first.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use ackline_core::{Error, ErrorKind, RecordRef, Result, Time};

use crate::config::Config;

/// The header of a batch, and the fields of its only record that do not grow with the message.
const FRAME: usize = 61 + 3;

/// What a broker's default settings come to, for a user who may not read a topic's own.
const DEFAULT_MAX_BATCH: i64 = 1_048_588;
const DEFAULT_RETENTION_MS: i64 = 7 * 24 * 3_600_000;

pub struct Rules {
    /// The most bytes in a batch as the broker gets it.
    pub max_batch: usize,
    /// The most bytes in a batch of one message before compression.
    pub max_message: usize,
    /// Whose limit that is, and how to raise it.
    limit: (&'static str, &'static str),
    needs_key: bool,
    /// How many milliseconds old a message may be and still be kept.
    retention: Option<i64>,
    /// The topic's settings could not be read.
    assumed: bool,
    /// How many milliseconds the broker lets a message's time lie before and after its own.
    window: (i64, i64),
    /// In milliseconds, and up to a tick behind.
    now: AtomicI64,
}

impl Rules {
    pub fn new(config: &Config, settings: Option<&BTreeMap<String, String>>) -> Self {
        let text = |name: &str| settings.and_then(|all| all.get(name)).map(String::as_str);
        let number = |name| text(name).and_then(|value| value.parse::<i64>().ok());
        let policy = text("cleanup.policy").unwrap_or("delete");
        let keeps_times = text("message.timestamp.type") != Some("LogAppendTime");
        let window = |name| {
            let older = || number("message.timestamp.difference.max.ms");
            number(name).or_else(older).filter(|_| keeps_times).unwrap_or(i64::MAX)
        };
        let retention = number("retention.ms").unwrap_or(DEFAULT_RETENTION_MS);
        let expires = keeps_times && policy.contains("delete") && retention >= 0;

        let max_batch = number("max.message.bytes").unwrap_or(DEFAULT_MAX_BATCH) as usize;
        // Only the broker can tell whether a message that is compressed fits.
        let may_exceed = config.compresses() || settings.is_none();
        let (max_message, limit) = match config.max_message() {
            Some(own) if own < max_batch || may_exceed => {
                (own, ("the option message.max.bytes", "Raise the option"))
            }
            _ if settings.is_none() => (
                max_batch,
                ("Kafka's default limit", "If the topic takes more, set message.max.bytes"),
            ),
            _ => (max_batch, ("the topic's max.message.bytes", "Raise that setting")),
        };
        Self {
            max_batch,
            max_message,
            limit,
            needs_key: policy.contains("compact"),
            retention: (expires && !config.allow_expired_times).then_some(retention),
            assumed: settings.is_none(),
            window: (
                window("message.timestamp.before.max.ms"),
                window("message.timestamp.after.max.ms"),
            ),
            now: AtomicI64::new(Time::now().millis()),
        }
    }

    pub fn tick(&self) -> i64 {
        let now = Time::now().millis();
        self.now.store(now, Relaxed);
        now
    }

    /// The bytes that a message takes in a batch.
    #[inline]
    pub fn check(&self, record: RecordRef<'_>) -> Result<usize> {
        let (mut size, mut headers) = (field(record.key) + field(record.value), 0);
        if !record.headers.is_empty() {
            for (name, value) in record.headers.clone() {
                if name.contains(&0) {
                    return Err(rejected(
                        "a header's name holds a zero byte, at which readers cut it",
                    ));
                }
                (size, headers) = (size + field(Some(name)) + field(value), headers + 1);
            }
        }
        size += varint(headers);
        size += varint(size + 3);
        if size + FRAME > self.max_message {
            return Err(self.too_large(size + FRAME));
        }
        if self.needs_key && record.key.is_none() {
            return Err(rejected("the topic is compacted, so a message needs a key"));
        }
        if let Some(time) = record.time {
            self.check_time(time)?;
        }
        Ok(size)
    }

    #[cold]
    fn too_large(&self, size: usize) -> Error {
        let (limit, (name, remedy)) = (self.max_message, self.limit);
        let text =
            format!("the message is too large: it takes {size} bytes, and {name} is {limit}");
        Error::new(ErrorKind::TooLarge, text).remedy(format!("{remedy}, or send smaller messages"))
    }

    #[inline]
    fn check_time(&self, time: Time) -> Result<()> {
        let age = self.now.load(Relaxed) - time.millis();
        let (before, after) = self.window;
        // librdkafka takes a time of zero for none, and brokers take none below it.
        if time.millis() <= 0 {
            return Err(rejected(format!(
                "Kafka cannot store the time {time}, as it is not after 1970"
            ))
            .remedy("Keep the time in the value, and give the message none"));
        }
        if let Some(retention) = self.retention.filter(|retention| age > *retention) {
            return Err(self.expired(time, retention));
        }
        let outside = |side: &str| {
            rejected(format!(
                "the message's time, {time}, lies further {side} now than the topic's \
                 message.timestamp.{side}.max.ms allows"
            ))
            .remedy("Check the time and its unit, or raise that setting")
        };
        if age > before {
            return Err(outside("before"));
        }
        if -age > after && time.millis() - self.tick() > after {
            return Err(outside("after"));
        }
        Ok(())
    }

    #[cold]
    fn expired(&self, time: Time, retention: i64) -> Error {
        let kept = match self.assumed {
            true => "Kafka's default retention of 7 days (this user may not read the topic's own)"
                .into(),
            false => format!("the topic's retention (retention.ms is {retention})"),
        };
        rejected(format!(
            "the message's time, {time}, is already past {kept}, so Kafka would confirm the message \
             and then delete it within minutes"
        ))
        .remedy(
            "Raise the topic's retention.ms (-1 keeps everything), write the messages without \
             times, or accept the risk with the option allow.expired.times=true",
        )
    }
}

fn rejected(text: impl Into<String>) -> Error {
    Error::new(ErrorKind::Rejected, text)
}

/// The bytes of a length in Kafka's zigzag form.
#[inline]
fn varint(length: usize) -> usize {
    (length << 1 | 1).ilog2() as usize / 7 + 1
}

#[inline]
fn field(bytes: Option<&[u8]>) -> usize {
    let length = bytes.map_or(0, <[u8]>::len);
    varint(length) + length
}
