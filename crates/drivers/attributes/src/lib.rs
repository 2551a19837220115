//! Carries a whole message through a service that has only a body and a map of string attributes.
//!
//! What the service can carry travels as it is, so other clients see an ordinary message. All the
//! rest goes into the *note*, one attribute called `ackline` that holds a JSON object:
//!
//! | Field | Holds |
//! |---|---|
//! | `key` | The key, unless the service has a field that takes it. |
//! | `time` | The message's time, in RFC 3339. |
//! | `value` | How to read the body: `base64`, `empty`, `null` or `plain`. |
//! | `headers` | Every header in order: an attribute's name, or a `[name, value]` pair. |
//!
//! A key, name or value is a string or `{"base64": …}`, and a value may be `null`. Without
//! `headers`, the headers are the attributes in order of name. A note that is too long for one
//! attribute goes on in `ackline.1`, `ackline.2` and so forth. A header with one of those names
//! travels inside the note. Where an attribute cannot hold JSON, the note is in base64.

mod decode;
mod encode;
mod note;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

pub use decode::{Received, decode};
pub use encode::{Body, Encoded, encode};

/// What a service carries unchanged.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    /// The most attributes on a message.
    pub max_attributes: usize,
    /// The most bytes in an attribute's value.
    pub max_value_bytes: usize,
    /// Whether this can be an attribute's name.
    pub name: fn(&str) -> bool,
    /// Whether this can be an attribute's value, if it is short enough.
    pub value: fn(&str) -> bool,
    /// Whether this key reaches a reader in a field of the service's own, which the driver fills
    /// from [`key_label`].
    pub carries_key: fn(&str) -> bool,
    /// What a body can be.
    pub body: BodyRule,
}

/// What a service takes as a body.
#[derive(Clone, Copy, Debug)]
pub enum BodyRule {
    /// Any bytes. An empty body needs an attribute beside it.
    Bytes,
    /// Text of at least one character.
    Text {
        /// Whether the service takes this text.
        allowed: fn(&str) -> bool,
        /// Whether a reader would take this text for something else if it came with no note.
        ambiguous: fn(&str) -> bool,
    },
}

/// The text that stands for a key in a service's ordering field: the key itself if it is `valid`
/// there, else `ackline.` and a digest. Keys that share a digest merely share an order.
///
/// The digest is 64-bit FNV-1a. It must never change, or two versions would order one key apart.
pub fn key_label(key: &[u8], valid: fn(&str) -> bool) -> Cow<'_, str> {
    match str::from_utf8(key) {
        Ok(text) if valid(text) => Cow::Borrowed(text),
        _ => {
            let step =
                |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
            format!("ackline.{:016x}", key.iter().fold(0xcbf2_9ce4_8422_2325, step)).into()
        }
    }
}
