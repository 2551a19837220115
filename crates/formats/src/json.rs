//! JSON objects as text, so that numbers keep their spelling.

use ackline_core::Result;

use crate::{bad_data, excerpt};

/// The text of what begins as a JSON object does.
pub(crate) fn object(bytes: &[u8]) -> Result<&str> {
    let text = str::from_utf8(bytes).map_err(|cause| {
        bad_data(format!("byte {} is not UTF-8, so this is not JSON", cause.valid_up_to() + 1))
    })?;
    match text.trim_ascii_start().starts_with('{') {
        true => Ok(text),
        false => Err(bad_data(format!("{} is not a JSON object", excerpt(text)))),
    }
}

/// Appends text as a JSON string.
#[inline]
pub(crate) fn push_string(out: &mut Vec<u8>, text: &str) {
    serde_json::to_writer(out, text).expect("writing to memory cannot fail");
}
