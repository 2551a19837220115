//! A cursor, both as text and as the bytes under its checksum.

use ackline::{Cursor, Mark, Position, Shard};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};

use crate::fixtures::{block_on, filled};

pub fn seeds() -> Vec<Vec<u8>> {
    let folder = tempfile::tempdir().unwrap();
    let one = block_on(async { filled(folder.path(), 3).await.latest().await.unwrap() });
    let two = one.clone().with(Mark { shard: Shard::new(9), position: Position::at(1 << 40) });
    [one, two]
        .iter()
        .flat_map(|cursor| [postcard::to_stdvec(cursor).unwrap(), cursor.to_string().into()])
        .collect()
}

pub fn check(input: &[u8]) -> bool {
    let sealed = [input, &crc_fast::crc32_iscsi(input).to_le_bytes()].concat();
    let texts =
        [format!("ak1{}", URL_SAFE_NO_PAD.encode(sealed)), String::from_utf8_lossy(input).into()];
    let cursors: Vec<Cursor> = texts.iter().flat_map(|text| text.parse()).collect();
    for cursor in &cursors {
        assert_eq!(&cursor.to_string().parse::<Cursor>().unwrap(), cursor);
        let Some(last) = cursor.marks().last() else { continue };
        let mark = Mark { position: Position::at(!last.position.offset), ..*last };
        let moved = cursor.clone().with(mark);
        let places = moved.marks().iter().filter(|known| known.shard == mark.shard);
        assert!(places.eq([&mark]), "it has two places in a shard: {:?}", moved.marks());
    }
    !cursors.is_empty()
}
