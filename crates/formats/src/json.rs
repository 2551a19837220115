//! Looks into JSON objects without building them, so that numbers keep their spelling.

use std::{borrow::Cow, fmt};

use ackline_core::{Error, Result};
use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;

use crate::{bad_data, excerpt};

/// A JSON string, borrowed unless it has escapes.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// Checks that bytes can be JSON of at most `max_depth` levels.
pub(crate) fn checked(bytes: &[u8], max_depth: usize) -> Result<&str> {
    if memchr::memchr2_iter(b'[', b'{', bytes).nth(max_depth).is_some() && depth(bytes) > max_depth
    {
        return Err(bad_data(format!("the JSON is over the nesting limit of {max_depth} levels"))
            .remedy("Raise it with --max-depth"));
    }
    str::from_utf8(bytes).map_err(|cause| {
        bad_data(format!("byte {} is not UTF-8, so this is not JSON", cause.valid_up_to() + 1))
    })
}

fn depth(json: &[u8]) -> usize {
    let (mut level, mut deepest, mut in_string) = (0_usize, 0, false);
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match (byte, in_string) {
            (b'"', _) => in_string = !in_string,
            (b'\\', true) => _ = bytes.next(),
            (b'[' | b'{', false) => level += 1,
            (b']' | b'}', false) => level = level.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(level);
    }
    deepest
}

/// Calls `each` with the name and the JSON text of every member of an object.
pub(crate) fn members<'a>(json: &'a str, each: impl FnMut(Cow<'a, str>, &'a str)) -> Result<()> {
    struct Members<F>(F);

    impl<'a, F: FnMut(Cow<'a, str>, &'a str)> Visitor<'a> for Members<F> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<(), A::Error> {
            while let Some((Text(name), value)) = map.next_entry::<_, &RawValue>()? {
                self.0(name, value.get());
            }
            Ok(())
        }
    }

    if !json.trim_ascii_start().starts_with('{') {
        return Err(bad_data(format!("{} is not a JSON object", excerpt(json))));
    }
    let mut parser = serde_json::Deserializer::from_str(json);
    parser
        .deserialize_map(Members(each))
        .and_then(|()| parser.end())
        .map_err(|cause| broken(json, &cause))
}

/// The content of a JSON string, and the JSON text of anything else.
#[inline]
pub(crate) fn text(json: &str) -> Result<Cow<'_, str>> {
    match json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        None => Ok(json.into()),
        Some(plain) if !plain.contains('\\') => Ok(plain.into()),
        Some(_) => serde_json::from_str(json).map(Cow::Owned).map_err(|cause| broken(json, &cause)),
    }
}

/// Appends what [`text`] gives. The parser would allocate for each string that has escapes, as
/// every JSON value in an envelope does, so the commonest two are undone here.
pub(crate) fn push_text(out: &mut Vec<u8>, json: &str) -> Result<()> {
    let start = out.len();
    if let Some(content) = json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        let mut rest = content.as_bytes();
        loop {
            let Some(at) = rest.iter().position(|byte| *byte == b'\\') else {
                out.extend_from_slice(rest);
                return Ok(());
            };
            let Some(&escaped @ (b'"' | b'\\')) = rest.get(at + 1) else { break };
            out.extend_from_slice(&rest[..at]);
            out.push(escaped);
            rest = &rest[at + 2..];
        }
    }
    out.truncate(start);
    out.extend_from_slice(text(json)?.as_bytes());
    Ok(())
}

/// Appends text as a JSON string.
#[inline]
pub(crate) fn push_string(out: &mut Vec<u8>, text: &str) {
    serde_json::to_writer(out, text).expect("writing to memory cannot fail");
}

/// Leaves out the parser's "line 1", which is not the line of the file.
fn broken(json: &str, cause: &serde_json::Error) -> Error {
    let text = cause.to_string();
    let reason = text.rsplit_once(" at line ").map_or(&*text, |(reason, _)| reason);
    let line = json.lines().nth(cause.line().saturating_sub(1)).unwrap_or_default();
    let near = excerpt(&line[line.floor_char_boundary(cause.column().saturating_sub(12))..]);
    bad_data(format!("broken JSON at column {}: {reason}, near {near}", cause.column()))
}
