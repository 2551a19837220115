//! The lossless format: all of a message as one JSON object.

use std::io::Write;

use ackline_core::{Headers, RecordRef, Result, Time};
use ackline_table::walk;
use base64::{Engine, engine::general_purpose::STANDARD};

use crate::{DecodeOptions, Origin, bad_data, excerpt, fields::parse_time, json};

/// Holds the bytes of the last envelope parsed.
#[derive(Default)]
pub(crate) struct Parser {
    value: Vec<u8>,
    key: Vec<u8>,
    headers: Vec<u8>,
    header_name: Vec<u8>,
    header_value: Vec<u8>,
}

impl Parser {
    pub fn parse(&mut self, line: &[u8], options: &DecodeOptions) -> Result<RecordRef<'_>> {
        let names = ["value", "value_base64", "key", "key_base64", "headers", "time"];
        let [value, value_base64, key, key_base64, headers, time] =
            pick(line, names, options.max_depth)?;
        if value.or(value_base64).is_none() {
            return Err(bad_data("the envelope has no `value`")
                .remedy("Give `value` or `value_base64`. A tombstone has \"value\":null"));
        }
        self.headers.clear();
        if let Some(headers) = not_null(headers) {
            self.parse_headers(headers).map_err(|error| error.context("in `headers`"))?;
        }
        let time = not_null(time).map(|time| parse_time(&walk::text(time), options.time_unit));
        Ok(RecordRef {
            value: bytes("value", value, value_base64, &mut self.value)?,
            key: bytes("key", key, key_base64, &mut self.key)?,
            headers: Headers::from_packed(&self.headers),
            time: time.transpose().map_err(|error| error.context("in `time`"))?,
        })
    }

    fn parse_headers(&mut self, list: &str) -> Result<()> {
        let shape = "Write them as [{\"name\":\"a\",\"value\":\"b\"}]";
        if !list.starts_with('[') {
            return Err(bad_data(format!("{} is not a list", excerpt(list))).remedy(shape));
        }
        let mut headers = Vec::new();
        walk::children(list, usize::MAX, |_, header| headers.push(header))?;
        for header in headers {
            let [name, name_base64, value, value_base64] = pick(
                header.as_bytes(),
                ["name", "name_base64", "value", "value_base64"],
                usize::MAX,
            )
            .map_err(|error| error.remedy(shape))?;
            let name = bytes("name", name, name_base64, &mut self.header_name)?
                .ok_or_else(|| bad_data("a header has no `name`").remedy(shape))?;
            let value = bytes("value", value, value_base64, &mut self.header_value)?;
            Headers::pack(&mut self.headers, name, value);
        }
        Ok(())
    }
}

/// What reading adds to an envelope, and writing passes over.
const PLACE: [&str; 7] =
    ["topic", "shard", "offset", "attempt", "fairness_key", "fairness_key_base64", "replayed"];

/// The JSON text of each named member. Any other is refused, since it would be dropped.
fn pick<'a, const N: usize>(
    object: &'a [u8],
    names: [&str; N],
    max_depth: usize,
) -> Result<[Option<&'a str>; N]> {
    let mut found = [None; N];
    let mut fault = None;
    walk::children(json::object(object)?, max_depth, |name, value| {
        match names.iter().position(|known| *known == name) {
            Some(index) if found[index].replace(value).is_some() => {
                fault = Some((name, "repeated"))
            }
            None if fault.is_none() && !PLACE.contains(&&*name) => fault = Some((name, "unknown")),
            _ => {}
        }
    })?;
    match fault {
        None => Ok(found),
        Some((name, fault)) => {
            Err(bad_data(format!("the envelope's field {} is {fault}", excerpt(&name))).remedy(
                format!(
                    "The fields are {}. To write each line as it is, use --format lines",
                    names.join(", ")
                ),
            ))
        }
    }
}

fn not_null(json: Option<&str>) -> Option<&str> {
    json.filter(|json| *json != "null")
}

/// The bytes that a field or its `_base64` twin stands for. JSON that is no string stands for its
/// own text.
fn bytes<'a>(
    field: &str,
    plain: Option<&str>,
    encoded: Option<&str>,
    buffer: &'a mut Vec<u8>,
) -> Result<Option<&'a [u8]>> {
    buffer.clear();
    match (not_null(plain), not_null(encoded)) {
        (None, None) => return Ok(None),
        (Some(plain), None) => walk::push_text(buffer, plain)?,
        (None, Some(encoded)) => {
            STANDARD
                .decode_vec(&*walk::text(encoded), buffer)
                .map_err(|cause| bad_data(format!("`{field}_base64` is not base64 ({cause})")))?;
        }
        (Some(_), Some(_)) => {
            return Err(bad_data(format!("the envelope has both `{field}` and `{field}_base64`")));
        }
    }
    Ok(Some(buffer))
}

/// Writes envelopes. Neighbours often share a time, whose text is then made once.
#[derive(Default)]
pub(crate) struct Printer {
    time: Option<Time>,
    time_text: Vec<u8>,
}

impl Printer {
    pub fn print(&mut self, record: RecordRef<'_>, origin: &Origin<'_>, out: &mut Vec<u8>) {
        push_bytes(out, "{\"value", record.value);
        push_bytes(out, ",\"key", record.key);
        out.extend_from_slice(b",\"headers\":");
        push_headers(out, record.headers);
        if let Some(time) = record.time {
            if self.time.replace(time) != Some(time) {
                self.time_text.clear();
                _ = write!(self.time_text, ",\"time\":\"{time}\"");
            }
            out.extend_from_slice(&self.time_text);
        }
        if let Some(topic) = origin.topic {
            push_bytes(out, ",\"topic", Some(topic.as_bytes()));
        }
        push_number(out, ",\"shard\":", origin.shard.map(u64::from));
        push_number(out, ",\"offset\":", origin.offset);
        push_number(
            out,
            ",\"attempt\":",
            origin.attempt.filter(|attempt| *attempt > 1).map(u64::from),
        );
        if let Some(key) = &origin.fairness_key {
            push_bytes(out, ",\"fairness_key", Some(key));
        }
        if origin.replayed {
            out.extend_from_slice(b",\"replayed\":true");
        }
        out.extend_from_slice(b"}\n");
    }
}

/// Headers as the JSON list that stands in an envelope.
pub fn headers_json(headers: Headers<'_>) -> Vec<u8> {
    let mut json = Vec::new();
    push_headers(&mut json, headers);
    json
}

fn push_headers(out: &mut Vec<u8>, headers: Headers<'_>) {
    out.push(b'[');
    for (index, (name, value)) in headers.enumerate() {
        push_bytes(out, if index == 0 { "{\"name" } else { ",{\"name" }, Some(name));
        push_bytes(out, ",\"value", value);
        out.push(b'}');
    }
    out.push(b']');
}

fn push_number(out: &mut Vec<u8>, opening: &str, number: Option<u64>) {
    if let Some(number) = number {
        out.extend_from_slice(opening.as_bytes());
        _ = serde_json::to_writer(out, &number);
    }
}

/// `opening` ends inside the field's name, which the bytes decide.
fn push_bytes(out: &mut Vec<u8>, opening: &str, bytes: Option<&[u8]>) {
    out.extend_from_slice(opening.as_bytes());
    let Some(bytes) = bytes else { return out.extend_from_slice(b"\":null") };
    if let Ok(text) = str::from_utf8(bytes) {
        out.extend_from_slice(b"\":");
        json::push_string(out, text);
    } else {
        out.extend_from_slice(b"_base64\":\"");
        let start = out.len();
        out.resize(start + bytes.len().div_ceil(3) * 4, 0);
        STANDARD.encode_slice(bytes, &mut out[start..]).expect("there is room");
        out.push(b'"');
    }
}
