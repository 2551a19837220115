//! The note's JSON form, and the names of the attributes that hold it.

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};

const NAME: &str = "ackline";

/// The bodies that stand for no bytes where a body cannot be empty.
pub(crate) const EMPTY_BODY: &[u8] = b"(empty)";
pub(crate) const NULL_BODY: &[u8] = b"(null)";

/// The name of the attribute that holds this part of the note.
pub(crate) fn part_name<'a>(index: usize) -> Cow<'a, str> {
    if index == 0 { NAME.into() } else { format!("{NAME}.{index}").into() }
}

pub(crate) fn is_reserved(name: &str) -> bool {
    let number = |rest: &str| rest.bytes().all(|byte| byte.is_ascii_digit());
    (name.strip_prefix(NAME))
        .is_some_and(|rest| rest.is_empty() || rest.strip_prefix('.').is_some_and(number))
}

/// An unknown field could change how the body reads, so a note that has one is not interpreted.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Note<'a> {
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    pub key: Option<Blob<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<Form>,
    #[serde(borrow, skip_serializing_if = "Vec::is_empty")]
    pub headers: Vec<Entry<'a>>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Form {
    Plain,
    Base64,
    Empty,
    Null,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Entry<'a> {
    Attribute(#[serde(borrow)] Cow<'a, str>),
    Pair(#[serde(borrow)] Blob<'a>, Option<Blob<'a>>),
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Blob<'a> {
    Text(#[serde(borrow)] Cow<'a, str>),
    Binary { base64: String },
}

impl<'a> Blob<'a> {
    pub fn new(bytes: &'a [u8], allowed: fn(&str) -> bool) -> Self {
        match str::from_utf8(bytes) {
            Ok(text) if text.is_empty() || allowed(text) => Self::Text(text.into()),
            _ => Self::Binary { base64: BASE64_STANDARD.encode(bytes) },
        }
    }

    pub fn bytes(&self) -> Option<Cow<'_, [u8]>> {
        match self {
            Self::Text(text) => Some(text.as_bytes().into()),
            Self::Binary { base64 } => BASE64_STANDARD.decode(base64).ok().map(Cow::Owned),
        }
    }
}
