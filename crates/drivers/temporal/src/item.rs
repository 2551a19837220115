//! A message as an item: a topic and a payload, whose data is the bare value.
//!
//! | Metadata | Holds |
//! |---|---|
//! | `encoding` | `json/plain`, `binary/plain`, or `binary/null` for a null value |
//! | `ackline` | The [`Stamp`] |
//! | `ackline-key` | The key |
//! | `ackline-headers` | All headers, packed, unless the other entries give them in order of name |
//! | Any other | A header |
//!
//! Workflows keep these items, so the layout is fixed.

use std::hash::{DefaultHasher, Hash, Hasher};

use ackline_core::{Error, ErrorKind, Headers, RecordRef, Result, Time};
use base64::{Engine, engine::general_purpose::STANDARD};
use prost::Message;
use serde::de::IgnoredAny;

use crate::{config::Config, page::Item, wire::Payload};

const ENCODING: &[u8] = b"encoding";
const STAMP: &[u8] = b"ackline";
const KEY: &[u8] = b"ackline-key";
const HEADERS: &[u8] = b"ackline-headers";

const JSON: &[u8] = b"json/plain";
const BINARY: &[u8] = b"binary/plain";
const NULL: &[u8] = b"binary/null";

/// The header for the topic, where the address does not name just one.
const TOPIC_HEADER: &[u8] = b"temporal-topic";
/// The header for any encoding but the three above.
const ENCODING_HEADER: &[u8] = b"temporal-encoding";

/// Who sent an item, which is how a writer finds it again: four little-endian 64-bit numbers in this
/// order, and a byte for `timed`.
#[derive(Clone, Copy)]
pub struct Stamp {
    /// A digest of the publisher id.
    pub publisher: u64,
    /// Tells apart the writers that share a producer id.
    pub writer: u64,
    pub sequence: u64,
    pub time: Time,
    /// The time is the message's own, and not that of sending.
    pub timed: bool,
}

impl Stamp {
    fn bytes(&self) -> [u8; 33] {
        let mut bytes = [u8::from(self.timed); 33];
        let words = [self.publisher, self.writer, self.sequence, self.time.nanos() as u64];
        for (place, word) in bytes.as_chunks_mut().0.iter_mut().zip(words) {
            *place = word.to_le_bytes();
        }
        bytes
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let (&[publisher, writer, sequence, time], &[timed]) = bytes.as_chunks() else {
            return None;
        };
        let [publisher, writer, sequence] = [publisher, writer, sequence].map(u64::from_le_bytes);
        let time = Time::from_nanos(i64::from_le_bytes(time));
        Some(Self { publisher, writer, sequence, time, timed: timed != 0 })
    }
}

/// Whether a header can be a metadata entry of its own.
fn is_plain(name: &[u8]) -> bool {
    ![ENCODING, STAMP, KEY, HEADERS, TOPIC_HEADER, ENCODING_HEADER].contains(&name)
        && str::from_utf8(name).is_ok()
}

pub fn topic_of<'a>(config: &'a Config, record: &RecordRef<'a>) -> &'a str {
    let named = || str::from_utf8(record.headers.get(TOPIC_HEADER)?).ok();
    config.topic().or_else(named).unwrap_or_default()
}

/// The most bytes that a message takes in a signal.
pub fn size(config: &Config, record: &RecordRef<'_>) -> usize {
    let length = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
    let header = |(name, value)| 2 * (length(Some(name)) + length(value)) + 24;
    let headers: usize = record.headers.clone().map(header).sum();
    let payload = length(record.value) + length(record.key) + headers + 144;
    payload.div_ceil(3) * 4 + 6 * topic_of(config, record).len() + 24
}

/// Turns messages into items, with buffers that it reuses.
#[derive(Default)]
pub struct Encoder {
    payload: Vec<u8>,
    packed: Vec<u8>,
}

impl Encoder {
    /// Appends the item as JSON.
    pub fn write(
        &mut self,
        config: &Config,
        record: &RecordRef<'_>,
        stamp: Stamp,
        out: &mut Vec<u8>,
    ) {
        out.extend(br#"{"topic":"#);
        serde_json::to_writer(&mut *out, topic_of(config, record)).expect("a vector takes all");
        out.extend(br#","data":""#);
        let payload = self.payload(config, record, stamp);
        let start = out.len();
        out.resize(start + payload.len().div_ceil(3) * 4, 0);
        STANDARD.encode_slice(payload, &mut out[start..]).expect("there is room");
        out.extend(br#""}"#);
    }

    fn payload(&mut self, config: &Config, record: &RecordRef<'_>, stamp: Stamp) -> &[u8] {
        let is_json = |value| {
            str::from_utf8(value).is_ok_and(|text| serde_json::from_str::<IgnoredAny>(text).is_ok())
        };
        let encoding = match (record.value, record.headers.get(ENCODING_HEADER)) {
            (None, _) => NULL,
            (_, Some(named)) if named != NULL => named,
            (Some(value), _) if !config.binary && is_json(value) => JSON,
            _ => BINARY,
        };
        let out = &mut self.payload;
        out.clear();
        entry(out, ENCODING, encoding);
        let stamp = Stamp {
            time: record.time.unwrap_or(stamp.time),
            timed: record.time.is_some(),
            ..stamp
        };
        entry(out, STAMP, &stamp.bytes());
        if let Some(key) = record.key {
            entry(out, KEY, key);
        }
        let (mut exact, mut last) = (true, None);
        self.packed.clear();
        for (name, value) in record.headers.clone() {
            Headers::pack(&mut self.packed, name, value);
            exact &= last.replace(name) < Some(name);
            match value.filter(|_| is_plain(name)) {
                Some(value) => entry(out, name, value),
                None => exact = false,
            }
        }
        if !exact {
            entry(out, HEADERS, &self.packed);
        }
        field(out, 2, record.value.unwrap_or_default());
        out
    }
}

/// Writes protobuf by hand, since building a [`Payload`] would allocate for each message.
fn entry(out: &mut Vec<u8>, name: &[u8], value: &[u8]) {
    let length = |bytes: &[u8]| 1 + prost::length_delimiter_len(bytes.len()) + bytes.len();
    open_field(out, 1, length(name) + length(value));
    field(out, 1, name);
    field(out, 2, value);
}

fn field(out: &mut Vec<u8>, tag: u8, bytes: &[u8]) {
    open_field(out, tag, bytes.len());
    out.extend_from_slice(bytes);
}

fn open_field(out: &mut Vec<u8>, tag: u8, length: usize) {
    out.push(tag << 3 | 2);
    prost::encode_length_delimiter(length, out).expect("a vector takes all");
}

/// Turns items into messages, with buffers that it reuses.
#[derive(Default)]
pub struct Decoder {
    payload: Payload,
    packed: Vec<u8>,
}

impl Decoder {
    /// The message, with a header for its topic if `labelled`, and its stamp if ackline sent it.
    pub fn read(&mut self, item: &Item, labelled: bool) -> Result<(RecordRef<'_>, Option<Stamp>)> {
        let Self { payload, packed } = self;
        payload.clear();
        (payload.merge(item.payload.clone())).map_err(|_| {
            Error::new(ErrorKind::Corrupt, "an item of the stream is not a payload")
        })?;
        packed.clear();
        match payload.get(HEADERS) {
            Some(all) => packed.extend_from_slice(all),
            None => {
                payload.metadata.sort_unstable_by(|a, b| a.name.cmp(&b.name));
                for entry in payload.metadata.iter().filter(|entry| is_plain(&entry.name)) {
                    Headers::pack(packed, &entry.name, Some(&entry.value));
                }
            }
        }
        let encoding = payload.get(ENCODING).unwrap_or(BINARY);
        let mut label = |name, value: &[u8]| {
            if Headers::from_packed(packed).get(name).unwrap_or_default() != value {
                Headers::pack(packed, name, Some(value));
            }
        };
        if ![JSON, BINARY, NULL].contains(&encoding) {
            label(ENCODING_HEADER, encoding);
        }
        if labelled {
            label(TOPIC_HEADER, item.topic.as_bytes());
        }
        let stamp = payload.get(STAMP).and_then(Stamp::parse);
        let record = RecordRef {
            value: (encoding != NULL).then_some(&*payload.data),
            key: payload.get(KEY),
            headers: Headers::from_packed(packed),
            time: stamp.map(|stamp| stamp.time),
        };
        Ok((record, stamp))
    }
}

/// Stands for a message's content, within this process.
pub fn digest(record: &RecordRef<'_>) -> u64 {
    let mut hasher = DefaultHasher::new();
    (record.value, record.key, record.time).hash(&mut hasher);
    record.headers.clone().for_each(|header| header.hash(&mut hasher));
    hasher.finish()
}

/// A digest of a name that is the same in every version, and never zero.
pub fn fingerprint(name: &str) -> u64 {
    crc_fast::checksum(crc_fast::CrcAlgorithm::Crc64Nvme, name.as_bytes()).max(1)
}
