//! Between ackline's message and Fila's, which is a payload and a map of text headers.

use std::borrow::Cow;

use ackline_attributes::{BodyRule, Received, Rules, decode, encode};
use ackline_core::{BatchBuilder, RecordRef, Result, Time};
use uuid::Uuid;

use crate::{config::MAX_TEXT_BYTES, delivered::Delivered};

/// The header that holds a key, where a queue's hook can make it the fairness key.
const KEY: &str = "ackline-key";

/// At most what either protocol adds to a message, and to each of its headers.
const MESSAGE_FRAMING: usize = 16;
const HEADER_FRAMING: usize = 12;

const RULES: Rules = Rules {
    max_attributes: 256,
    max_value_bytes: MAX_TEXT_BYTES,
    name: |name| (1..=MAX_TEXT_BYTES).contains(&name.len()) && name != KEY,
    value: |_| true,
    carries_key: |key| key.len() <= MAX_TEXT_BYTES,
    body: BodyRule::Bytes,
};

/// A message as Fila takes it. No name or value is longer than [`MAX_TEXT_BYTES`].
pub struct Outgoing<'a> {
    pub headers: Vec<(Cow<'a, str>, Cow<'a, str>)>,
    pub payload: &'a [u8],
}

impl<'a> Outgoing<'a> {
    pub fn new(record: RecordRef<'a>) -> Result<Self> {
        let (key, payload) = (record.key, record.value.unwrap_or_default());
        let mut headers = encode(record, &RULES)?.attributes;
        let key = key.and_then(|key| str::from_utf8(key).ok());
        let carried = key.filter(|key| (RULES.carries_key)(key));
        headers.extend(carried.map(|key| (KEY.into(), key.into())));
        Ok(Self { headers, payload })
    }

    /// At most what it takes in a request.
    pub fn size(&self, queue: &str) -> usize {
        let headers = self.headers.iter().map(|(name, value)| name.len() + value.len());
        let framing = MESSAGE_FRAMING + HEADER_FRAMING * self.headers.len();
        queue.len() + self.payload.len() + headers.sum::<usize>() + framing
    }
}

impl Delivered {
    pub fn add_to(&self, batch: &mut BatchBuilder) {
        let headers = self.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
        let received = Received {
            body: &self.payload,
            attributes: headers.clone().filter(|(name, _)| *name != KEY).collect(),
            key: headers.clone().find(|(name, _)| *name == KEY).map(|(_, key)| key),
            time: self.enqueued(),
        };
        decode(received, batch);
    }

    /// The server never fills its time fields, but its ids hold the millisecond.
    fn enqueued(&self) -> Option<Time> {
        let (seconds, nanos) = Uuid::try_parse_ascii(&self.id).ok()?.get_timestamp()?.to_unix();
        let whole = i64::try_from(seconds).ok()?.checked_mul(1_000_000_000)?;
        whole.checked_add(nanos.into()).map(Time::from_nanos)
    }
}
