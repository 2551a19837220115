//! Lists of items, as polls and publishes carry them in JSON.

use std::{borrow::Cow, sync::Arc};

use ackline_core::Bytes;
use base64::{Engine, engine::general_purpose::STANDARD};
use serde::Deserialize;

pub struct Item {
    pub topic: Arc<str>,
    /// An encoded [`Payload`](crate::wire::Payload).
    pub payload: Bytes,
}

/// The answer to a poll of all topics.
pub struct Page {
    /// The offset of the first item, or the head if there is none.
    pub first: u64,
    pub items: Vec<Item>,
    pub more: bool,
}

/// The argument of a publish signal.
pub struct Published {
    pub sequence: u64,
    pub items: Vec<Item>,
}

/// Either. A worker may leave out what is zero or empty.
#[derive(Default, Deserialize)]
#[serde(default)]
struct List<'a> {
    #[serde(borrow)]
    items: Option<Vec<Listed<'a>>>,
    next_offset: u64,
    more_ready: bool,
    publisher_id: String,
    sequence: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Listed<'a> {
    #[serde(borrow)]
    topic: Cow<'a, str>,
    #[serde(borrow)]
    data: Cow<'a, str>,
    offset: u64,
}

impl Page {
    pub fn parse(json: &[u8]) -> Option<Self> {
        let list: List = serde_json::from_slice(json).ok()?;
        let listed = list.items.unwrap_or_default();
        let first = list.next_offset.checked_sub(listed.len() as u64)?;
        let dense = listed.iter().map(|item| item.offset).eq(first..list.next_offset);
        let more = list.more_ready && !listed.is_empty();
        Some(Self { first, items: items(&listed).filter(|_| dense)?, more })
    }

    /// The offset after the last item.
    pub fn end(&self) -> u64 {
        self.first + self.items.len() as u64
    }
}

impl Published {
    /// `None` if it is another publisher's, or no publish at all.
    pub fn parse(json: &[u8], publisher: &str) -> Option<Self> {
        let list: List = serde_json::from_slice(json).ok()?;
        let listed = list.items.filter(|_| list.publisher_id == publisher)?;
        Some(Self { sequence: list.sequence, items: items(&listed)? })
    }
}

/// The items share one buffer, and neighbours their topic.
fn items(listed: &[Listed<'_>]) -> Option<Vec<Item>> {
    let mut buffer = Vec::with_capacity(listed.iter().map(|item| item.data.len()).sum());
    let mut lengths = Vec::with_capacity(listed.len());
    for item in listed {
        let before = buffer.len();
        STANDARD.decode_vec(&*item.data, &mut buffer).ok()?;
        lengths.push(buffer.len() - before);
    }
    let (mut buffer, mut topic) = (Bytes::from(buffer), Arc::<str>::from(""));
    let item = |(item, length): (&Listed, usize)| {
        if *topic != *item.topic {
            topic = Arc::from(&*item.topic);
        }
        Item { topic: topic.clone(), payload: buffer.split_to(length) }
    };
    Some(listed.iter().zip(lengths).map(item).collect())
}
