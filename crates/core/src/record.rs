//! One message's content, owned or borrowed.

use bytes::Bytes;

use crate::Time;

/// A named value beside a message. Names may repeat, and their order is kept.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    /// The name. Usually text, but other clients may send any bytes.
    pub name: Bytes,
    /// The value. Null differs from empty.
    pub value: Option<Bytes>,
}

/// The content of one message.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    /// The value. Null (a tombstone) differs from empty.
    pub value: Option<Bytes>,
    /// The key. Messages with the same key stay in order.
    pub key: Option<Bytes>,
    /// The headers, in order.
    pub headers: Vec<Header>,
    /// When the event happened. Without one, the back end stamps the time of writing.
    pub time: Option<Time>,
}

impl Record {
    /// A message with this value and nothing else.
    pub fn new(value: impl Into<Bytes>) -> Self {
        Self { value: Some(value.into()), ..Self::default() }
    }

    /// Sets the key.
    pub fn key(mut self, key: impl Into<Bytes>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// Adds a header.
    pub fn header(mut self, name: impl Into<Bytes>, value: impl Into<Bytes>) -> Self {
        self.headers.push(Header { name: name.into(), value: Some(value.into()) });
        self
    }

    /// Sets the time.
    pub fn time(mut self, time: Time) -> Self {
        self.time = Some(time);
        self
    }

    /// A borrowed view.
    #[inline]
    pub fn view(&self) -> RecordRef<'_> {
        RecordRef {
            value: self.value.as_deref(),
            key: self.key.as_deref(),
            headers: Headers::from(self.headers.as_slice()),
            time: self.time,
        }
    }
}

macro_rules! record_from_value {
    ($($value:ty),*) => {$(
        impl From<$value> for Record {
            fn from(value: $value) -> Self {
                Self::new(value)
            }
        }
    )*};
}
record_from_value!(Bytes, String, Vec<u8>);

impl From<&str> for Record {
    fn from(value: &str) -> Self {
        Self::new(value.to_owned())
    }
}

impl From<&[u8]> for Record {
    fn from(value: &[u8]) -> Self {
        Self::new(value.to_owned())
    }
}

impl From<RecordRef<'_>> for Record {
    fn from(record: RecordRef<'_>) -> Self {
        let copy = Bytes::copy_from_slice;
        Self {
            value: record.value.map(copy),
            key: record.key.map(copy),
            headers: (record.headers)
                .map(|(name, value)| Header { name: copy(name), value: value.map(copy) })
                .collect(),
            time: record.time,
        }
    }
}

/// The content of one message, borrowed from a batch, a [`Record`] or a client's buffer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RecordRef<'a> {
    /// The value.
    pub value: Option<&'a [u8]>,
    /// The key.
    pub key: Option<&'a [u8]>,
    /// The headers.
    pub headers: Headers<'a>,
    /// When the event happened.
    pub time: Option<Time>,
}

impl<'a> RecordRef<'a> {
    /// A message with this value and nothing else.
    #[inline]
    pub fn new(value: &'a [u8]) -> Self {
        Self { value: Some(value), ..Self::default() }
    }

    /// The bytes of the value, the key and the packed headers together.
    #[inline]
    pub fn size(&self) -> usize {
        let length = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
        length(self.value) + length(self.key) + self.headers.packed_size()
    }
}

/// An iterator over a message's headers, as names and nullable values.
///
/// In a batch they are packed: for each, the name's length and the value's length as little-endian
/// `u32`, then the name and the value. A null value has the length `u32::MAX`.
#[derive(Clone, Default)]
pub struct Headers<'a> {
    packed: &'a [u8],
    listed: &'a [Header],
}

const NULL_LENGTH: u32 = u32::MAX;

impl<'a> Headers<'a> {
    /// Headers in their packed form. Iteration stops at anything malformed.
    #[inline]
    pub fn from_packed(packed: &'a [u8]) -> Self {
        Self { packed, listed: &[] }
    }

    /// Appends one header in the packed form.
    pub fn pack(out: &mut Vec<u8>, name: &[u8], value: Option<&[u8]>) {
        out.extend((name.len() as u32).to_le_bytes());
        out.extend(value.map_or(NULL_LENGTH, |value| value.len() as u32).to_le_bytes());
        out.extend_from_slice(name);
        out.extend_from_slice(value.unwrap_or_default());
    }

    /// Whether there are none left.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.packed.is_empty() && self.listed.is_empty()
    }

    /// The value of the last header called `name`, unless there is none or it is null.
    pub fn get(&self, name: &[u8]) -> Option<&'a [u8]> {
        self.clone().filter(|header| header.0 == name).last()?.1
    }

    #[inline]
    fn packed_size(&self) -> usize {
        let size =
            |header: &Header| 8 + header.name.len() + header.value.as_ref().map_or(0, Bytes::len);
        self.packed.len() + self.listed.iter().map(size).sum::<usize>()
    }

    pub(crate) fn pack_all(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.packed);
        for header in self.listed {
            Self::pack(out, &header.name, header.value.as_deref());
        }
    }

    fn unpack(&mut self) -> Option<(&'a [u8], Option<&'a [u8]>)> {
        let (name_length, rest) = std::mem::take(&mut self.packed).split_first_chunk()?;
        let (value_length, rest) = rest.split_first_chunk()?;
        let (name, mut rest) = rest.split_at_checked(u32::from_le_bytes(*name_length) as usize)?;
        let value = match u32::from_le_bytes(*value_length) {
            NULL_LENGTH => None,
            length => Some(rest.split_off(..length as usize)?),
        };
        self.packed = rest;
        Some((name, value))
    }
}

impl<'a> From<&'a [Header]> for Headers<'a> {
    #[inline]
    fn from(listed: &'a [Header]) -> Self {
        Self { packed: &[], listed }
    }
}

impl<'a> Iterator for Headers<'a> {
    type Item = (&'a [u8], Option<&'a [u8]>);

    fn next(&mut self) -> Option<Self::Item> {
        match self.listed.split_off_first() {
            Some(header) => Some((&header.name, header.value.as_deref())),
            None => self.unpack(),
        }
    }
}

impl PartialEq for Headers<'_> {
    fn eq(&self, other: &Self) -> bool {
        Iterator::eq(self.clone(), other.clone())
    }
}

impl Eq for Headers<'_> {}

impl std::fmt::Debug for Headers<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let text = String::from_utf8_lossy;
        f.debug_map()
            .entries(self.clone().map(|(name, value)| (text(name), value.map(text))))
            .finish()
    }
}
