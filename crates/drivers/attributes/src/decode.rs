//! From a body and attributes back to a message.

use std::borrow::Cow;

use ackline_core::{BatchBuilder, Headers, RecordRef, Time};
use base64::{Engine, prelude::BASE64_STANDARD};

use crate::note::{self, Entry, Form, Note};

/// A message as a service delivered it.
#[derive(Clone, Debug, Default)]
pub struct Received<'a> {
    /// The body.
    pub body: &'a [u8],
    /// The attributes' names and values, in any order.
    pub attributes: Vec<(&'a str, &'a [u8])>,
    /// The service's ordering field, which is the key unless the note has one.
    pub key: Option<&'a [u8]>,
    /// When the service took the message, which is its time unless the note has one.
    pub time: Option<Time>,
}

/// Adds a received message to a batch.
///
/// It cannot fail. If the note is damaged, or does not fit the body and attributes beside it, the
/// message is delivered as it came, with the note among its headers, so nothing is lost.
pub fn decode(mut received: Received<'_>, batch: &mut BatchBuilder) {
    received.attributes.sort_unstable();
    if with_note(&received, batch).is_none() {
        let mut packed = Vec::new();
        for (name, value) in &received.attributes {
            Headers::pack(&mut packed, name.as_bytes(), Some(value));
        }
        let Received { body, key, time, .. } = received;
        batch.push(RecordRef {
            value: Some(body),
            key,
            headers: Headers::from_packed(&packed),
            time,
        });
    }
}

/// Adds nothing unless it returns `Some`.
fn with_note(received: &Received<'_>, batch: &mut BatchBuilder) -> Option<()> {
    if received.attributes.is_empty() {
        return None;
    }
    let mut unused: Vec<_> = received.attributes.iter().map(|(_, value)| Some(*value)).collect();
    let mut take = |name: &str| {
        unused[received.attributes.binary_search_by_key(&name, |(name, _)| name).ok()?].take()
    };
    let mut text = Cow::Borrowed(take(&note::part_name(0))?);
    for part in (1..).map_while(|index| take(&note::part_name(index))) {
        text.to_mut().extend_from_slice(part);
    }
    if !text.starts_with(b"{") {
        text = BASE64_STANDARD.decode(&text).map_or(text, Cow::Owned);
    }
    let note: Note = serde_json::from_slice(&text).ok().filter(|note| *note != Note::default())?;

    let mut packed = Vec::new();
    for entry in &note.headers {
        match entry {
            Entry::Attribute(name) => {
                Headers::pack(&mut packed, name.as_bytes(), Some(take(name)?))
            }
            Entry::Pair(name, None) => Headers::pack(&mut packed, &name.bytes()?, None),
            Entry::Pair(name, Some(value)) => {
                Headers::pack(&mut packed, &name.bytes()?, Some(&value.bytes()?));
            }
        }
    }
    for ((name, _), value) in received.attributes.iter().zip(unused) {
        if value.is_some() {
            Headers::pack(&mut packed, name.as_bytes(), value);
        }
    }
    let value: Option<Cow<[u8]>> = match (note.value, received.body) {
        (None | Some(Form::Plain), body) => Some(body.into()),
        (Some(Form::Base64), body) => Some(BASE64_STANDARD.decode(body).ok()?.into()),
        (Some(Form::Empty), b"" | note::EMPTY_BODY) => Some(Cow::default()),
        (Some(Form::Null), b"" | note::NULL_BODY) => None,
        (Some(Form::Empty | Form::Null), _) => return None,
    };
    let key = match &note.key {
        Some(key) => Some(key.bytes()?),
        None => received.key.map(Cow::Borrowed),
    };
    let time = match &note.time {
        Some(text) => {
            let nanos = text.parse::<jiff::Timestamp>().ok()?.as_nanosecond();
            Some(Time::from_nanos(nanos.try_into().ok()?))
        }
        None => received.time,
    };
    let headers = Headers::from_packed(&packed);
    batch.push(RecordRef { value: value.as_deref(), key: key.as_deref(), headers, time });
    Some(())
}
