//! Opaque places in a log.
//!
//! The text is `ak1` and then URL-safe base64 of a postcard-encoded [`Cursor`] and its CRC-32C.
//! Users store it, so this layout is fixed: a change needs a new prefix, and must still read this.

use std::{fmt, str::FromStr};

use ackline_core::{Error, ErrorKind, Mark, Result};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use crc_fast::CrcAlgorithm;
use serde::{Deserialize, Serialize};

const PREFIX: &str = "ak1";

/// A place to resume after, in every shard of one stream.
///
/// Store its text, and give it back as [`Start::After`](crate::Start::After). It holds no secret,
/// and cursors have no order.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    pub(crate) origin: Origin,
    /// It lacks shards that other members of a group were reading.
    pub(crate) partial: bool,
    pub(crate) marks: Vec<Mark>,
}

/// The stream that a cursor belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Origin {
    /// A digest of the driver's identity.
    Identity([u8; 8]),
    /// A digest of the address, for a stream that did not exist yet.
    Name([u8; 8]),
}

impl Origin {
    pub fn identity(identity: &str) -> Self {
        Self::Identity(digest(identity))
    }

    pub fn name(name: &str) -> Self {
        Self::Name(digest(name))
    }
}

fn digest(text: &str) -> [u8; 8] {
    crc_fast::checksum(CrcAlgorithm::Crc64Nvme, text.as_bytes()).to_le_bytes()
}

fn checksum(bytes: &[u8]) -> [u8; 4] {
    (crc_fast::checksum(CrcAlgorithm::Crc32Iscsi, bytes) as u32).to_le_bytes()
}

impl Cursor {
    /// Whether it came from a group member that held only some shards. Such a cursor cannot start
    /// a reader.
    pub fn is_partial(&self) -> bool {
        self.partial
    }

    /// Its place in each shard, in their order.
    pub fn marks(&self) -> &[Mark] {
        &self.marks
    }

    /// This cursor, moved in one shard.
    pub fn with(mut self, mark: Mark) -> Self {
        match self.marks.binary_search_by_key(&mark.shard, |known| known.shard) {
            Ok(index) => self.marks[index] = mark,
            Err(index) => self.marks.insert(index, mark),
        }
        self
    }

    fn decode(text: &str) -> Option<Self> {
        let bytes = URL_SAFE_NO_PAD.decode(text.strip_prefix(PREFIX)?).ok()?;
        let (body, sum) = bytes.split_last_chunk()?;
        let cursor: Self = (checksum(body) == *sum).then(|| postcard::from_bytes(body).ok())??;
        // With two places in a shard, or shards out of order, `with` could move the wrong one.
        cursor.marks.is_sorted_by(|one, next| one.shard < next.shard).then_some(cursor)
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut bytes = postcard::to_stdvec(self).map_err(|_| fmt::Error)?;
        bytes.extend(checksum(&bytes));
        write!(f, "{PREFIX}{}", URL_SAFE_NO_PAD.encode(bytes))
    }
}

impl fmt::Debug for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Cursor({self})")
    }
}

/// Space and a byte-order mark around the text, as a file may add, are ignored.
impl FromStr for Cursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::decode(text.trim_start_matches('\u{feff}').trim()).ok_or_else(|| {
            Error::new(ErrorKind::Cursor, "the cursor is damaged, cut short, or not a cursor")
                .remedy("Give the whole text, as `latest` or a message gave it")
        })
    }
}

#[cfg(test)]
mod tests {
    use ackline_core::{Position, Shard};
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn cursors() -> impl Strategy<Value = Cursor> {
        let mark = any::<(u32, u32, u64, u64)>().prop_map(|(topic, number, offset, check)| Mark {
            shard: Shard { topic, number },
            position: Position { offset, check },
        });
        (any::<([u8; 8], bool)>(), prop::collection::vec(mark, 0..6)).prop_map(
            |((id, partial), marks)| {
                let empty = Cursor { origin: Origin::Identity(id), partial, marks: Vec::new() };
                marks.into_iter().fold(empty, Cursor::with)
            },
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_text_is_url_safe_and_gives_the_cursor_back(cursor in cursors()) {
            let text = cursor.to_string();
            prop_assert!(text.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_".contains(&c)));
            prop_assert_eq!(format!("{text}\r\n").parse::<Cursor>().unwrap(), cursor);
        }

        #[test]
        fn a_changed_or_cut_text_is_refused(
            cursor in cursors(),
            place: prop::sample::Index,
            letter in "[A-Za-z0-9_-]",
        ) {
            let text = cursor.to_string();
            let place = place.index(text.len());
            let changed = format!("{}{letter}{}", &text[..place], &text[place + 1..]);
            prop_assert!(changed == text || changed.parse::<Cursor>().is_err());
            prop_assert_eq!(text[..place].parse::<Cursor>().unwrap_err().kind(), ErrorKind::Cursor);
        }
    }

    #[test]
    fn shards_that_repeat_or_are_out_of_order_are_refused() {
        for shards in [[0, 0], [1, 0]] {
            let mark = |number| Mark { shard: Shard::new(number), position: Position::at(3) };
            let marks = shards.map(mark).into();
            let text = Cursor { origin: Origin::name("log"), partial: false, marks }.to_string();
            assert_eq!(text.parse::<Cursor>().unwrap_err().kind(), ErrorKind::Cursor);
        }
    }

    #[test]
    fn a_stored_cursor_keeps_its_meaning() {
        let mark = Mark { shard: Shard::new(2), position: Position { offset: 300, check: 7 } };
        let cursor = Cursor { origin: Origin::identity("log"), partial: false, marks: vec![mark] };
        assert_eq!(cursor.to_string(), "ak1AIEsSjOVIon9AAEAAqwCB_87yj0");
    }
}
