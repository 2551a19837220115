//! One frame of the embedded log, under checksums that are made to fit.

#[path = "../../../crates/log/src/frame.rs"]
#[allow(dead_code)]
mod source;

use ackline::{Batch, Bytes, Record};
use crc_fast::crc32_iscsi;

pub(crate) use self::source::HEADER;
use self::source::{Draft, Header, Stamp};
use crate::fixtures::message;

const AT: u64 = 4096;

/// Mends the checksums of a whole frame that lies at byte `at`.
pub fn seal(frame: &mut [u8], at: u64) {
    let (header, body) = frame.split_at_mut(HEADER);
    header[64..68].copy_from_slice(&crc32_iscsi(body).to_le_bytes());
    let sum = crc32_iscsi(&[&header[..68], &at.to_le_bytes()].concat());
    header[68..].copy_from_slice(&sum.to_le_bytes());
}

fn encode(batch: &Batch) -> Vec<Vec<u8>> {
    let stored =
        |draft: &Draft| [&draft.header(7, 9).encode(AT)[..], &draft.body().concat()].concat();
    Draft::split(batch, Stamp { producer: 1, sequence: 2 }, 0).iter().map(stored).collect()
}

fn decode(frame: &[u8]) -> Option<(Header, Batch)> {
    // A gap's body means nothing, and no reader decodes it.
    let header = Header::decode(frame, AT).filter(|header| !header.is_gap())?;
    Some((header, header.batch(Bytes::copy_from_slice(&frame[HEADER..]))?))
}

pub fn seeds() -> Vec<Vec<u8>> {
    let records: Vec<_> = (0..4).map(message).chain([Record::new("untimed")]).collect();
    (records.chunks(1).chain([&records[..]]))
        .flat_map(|some| encode(&some.iter().collect()))
        .collect()
}

pub fn check(input: &[u8]) -> bool {
    let Some(length) = input.len().checked_sub(HEADER) else { return false };
    let mut frame = input.to_vec();
    frame[4..8].copy_from_slice(&(length as u32).to_le_bytes());
    seal(&mut frame, AT);
    let Some((header, batch)) = decode(&frame) else { return false };
    assert_eq!(header.encode(AT), frame[..HEADER]);
    assert_eq!(header.end() - header.offset, batch.len() as u64);
    assert!(Header::decode(&frame, AT + 1).is_none(), "it passes in another place");

    let rows = batch.len() / 3..batch.len();
    let again = encode(&batch.slice(rows.clone()));
    let again = again.iter().map(|frame| decode(frame).unwrap().1).collect::<Vec<_>>();
    let stamped = rows.map(|row| {
        let mut record = batch.get(row);
        record.time.get_or_insert(ackline::Time::from_nanos(9));
        record
    });
    assert!(again.iter().flat_map(Batch::iter).eq(stamped), "a round trip changes it");
    true
}
