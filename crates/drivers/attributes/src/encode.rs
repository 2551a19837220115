//! From a message to a body and attributes.

use std::borrow::Cow;

use ackline_core::{Error, ErrorKind, Headers, RecordRef, Result};
use base64::{Engine, prelude::BASE64_STANDARD};

use crate::{
    BodyRule, Rules,
    note::{self, Blob, Entry, Form, Note},
};

type Attribute<'a> = (Cow<'a, str>, Cow<'a, str>);

/// A message as a service takes it.
#[derive(Clone, Debug)]
pub struct Encoded<'a> {
    /// The body.
    pub body: Body<'a>,
    /// The attributes' names and values. No name repeats.
    pub attributes: Vec<(Cow<'a, str>, Cow<'a, str>)>,
}

impl Encoded<'_> {
    /// The bytes of the body and of the attributes' names and values.
    pub fn size(&self) -> usize {
        let attributes = self.attributes.iter().map(|(name, value)| name.len() + value.len());
        self.body.size() + attributes.sum::<usize>()
    }
}

/// A body, which is not built until it is asked for.
#[derive(Clone, Copy, Debug)]
pub enum Body<'a> {
    /// These bytes.
    Plain(&'a [u8]),
    /// These bytes in base64.
    Base64(&'a [u8]),
}

impl<'a> Body<'a> {
    /// The length of [`bytes`](Self::bytes).
    pub fn size(self) -> usize {
        match self {
            Self::Plain(bytes) => bytes.len(),
            Self::Base64(bytes) => bytes.len().div_ceil(3) * 4,
        }
    }

    /// What to send. Under [`BodyRule::Text`] it is UTF-8.
    pub fn bytes(self) -> Cow<'a, [u8]> {
        match self {
            Self::Plain(bytes) => bytes.into(),
            Self::Base64(bytes) => BASE64_STANDARD.encode(bytes).into_bytes().into(),
        }
    }
}

/// Fits a message to a service's rules. A bare value costs no allocation.
///
/// It fails, as `TooLarge`, only if the note needs more attributes than a message can have. The
/// driver checks the size of the whole.
pub fn encode<'a>(record: RecordRef<'a>, rules: &Rules) -> Result<Encoded<'a>> {
    let (body, form) = body(record.value, rules.body);
    let carried = |key: &&[u8]| str::from_utf8(key).is_ok_and(rules.carries_key);
    let mut note = Note {
        key: record.key.filter(|key| !carried(key)).map(|key| Blob::new(key, rules.value)),
        time: record.time.map(|time| time.to_string()),
        value: form,
        headers: Vec::new(),
    };
    if body.size() == 0 && record.headers.is_empty() {
        note.value.get_or_insert(Form::Empty);
    }
    // Each attribute that the note takes pushes a header into it, which may make it longer still.
    let mut reserved = 0;
    loop {
        let room = rules.max_attributes - reserved;
        let (mut attributes, complete) = ordinary(record.headers.clone(), rules, room);
        if !complete {
            note.headers = entries(record.headers.clone(), &attributes, rules);
        }
        if note == Note::default() {
            return Ok(Encoded { body, attributes });
        }
        let text = serde_json::to_string(&note).expect("a note holds only strings and lists");
        let text = if (rules.value)(&text) { text } else { BASE64_STANDARD.encode(text) };
        let parts = split(text, rules.max_value_bytes);
        if attributes.len() + parts.len() <= rules.max_attributes {
            attributes.extend((0..).map(note::part_name).zip(parts.into_iter().map(Cow::Owned)));
            return Ok(Encoded { body, attributes });
        }
        reserved = parts.len();
        if reserved > rules.max_attributes {
            return Err(too_large(rules));
        }
    }
}

fn body(value: Option<&[u8]>, rule: BodyRule) -> (Body<'_>, Option<Form>) {
    match (value, rule) {
        (None, BodyRule::Bytes) => (Body::Plain(b""), Some(Form::Null)),
        (Some(bytes), BodyRule::Bytes) => (Body::Plain(bytes), None),
        (None, _) => (Body::Plain(note::NULL_BODY), Some(Form::Null)),
        (Some([]), _) => (Body::Plain(note::EMPTY_BODY), Some(Form::Empty)),
        (Some(bytes), BodyRule::Text { allowed, ambiguous }) => match str::from_utf8(bytes) {
            Ok(text) if allowed(text) => {
                (Body::Plain(bytes), ambiguous(text).then_some(Form::Plain))
            }
            _ => (Body::Base64(bytes), Some(Form::Base64)),
        },
    }
}

/// The first `room` headers that can be attributes, and whether those alone tell a reader all the
/// headers and their order.
fn ordinary<'a>(headers: Headers<'a>, rules: &Rules, room: usize) -> (Vec<Attribute<'a>>, bool) {
    let mut attributes: Vec<Attribute<'a>> = Vec::new();
    let mut complete = true;
    for (name, value) in headers {
        match as_attribute(name, value, rules) {
            Some((name, value))
                if attributes.len() < room && attributes.iter().all(|taken| taken.0 != name) =>
            {
                complete &= attributes.last().is_none_or(|last| *last.0 < *name);
                attributes.push((name.into(), value.into()));
            }
            _ => complete = false,
        }
    }
    (attributes, complete)
}

fn as_attribute<'a>(
    name: &'a [u8],
    value: Option<&'a [u8]>,
    rules: &Rules,
) -> Option<(&'a str, &'a str)> {
    let (name, value) = (str::from_utf8(name).ok()?, str::from_utf8(value?).ok()?);
    let fits = value.len() <= rules.max_value_bytes && (rules.value)(value);
    (fits && (rules.name)(name) && !note::is_reserved(name)).then_some((name, value))
}

/// `attributes` are some of `headers`, in the same order.
fn entries<'a>(
    headers: Headers<'a>,
    attributes: &[Attribute<'a>],
    rules: &Rules,
) -> Vec<Entry<'a>> {
    let mut attributes = attributes.iter().peekable();
    let blob = |bytes| Blob::new(bytes, rules.value);
    headers
        .map(|(name, value)| {
            let same =
                |next: &&Attribute| next.0.as_bytes() == name && Some(next.1.as_bytes()) == value;
            match attributes.next_if(same) {
                Some((name, _)) => Entry::Attribute(name.clone()),
                None => Entry::Pair(blob(name), value.map(blob)),
            }
        })
        .collect()
}

fn split(text: String, max_bytes: usize) -> Vec<String> {
    if text.len() <= max_bytes {
        return vec![text];
    }
    let mut rest = text.as_str();
    let mut parts = Vec::new();
    while !rest.is_empty() {
        let part;
        (part, rest) = rest.split_at(rest.floor_char_boundary(max_bytes));
        parts.push(part.to_owned());
    }
    parts
}

fn too_large(rules: &Rules) -> Error {
    let Rules { max_attributes, max_value_bytes, .. } = rules;
    let message = format!(
        "the key and headers do not fit the limit of {max_attributes} attributes of \
         {max_value_bytes} bytes"
    );
    Error::new(ErrorKind::TooLarge, message).remedy("Move some of that data into the value")
}
