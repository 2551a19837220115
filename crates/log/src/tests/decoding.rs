//! The frame decoder, on good input and on damaged input.

use ackline_core::{Batch, Bytes, Header as MessageHeader, Record, Time};
use fastrand::Rng;

use crate::frame::{Draft, HEADER, Header, Stamp};

const AT: u64 = 4096;
const APPEND: i64 = 1_700_000_000;

fn random_records(rng: &mut Rng) -> Vec<Record> {
    let odds: [f32; 4] = std::array::from_fn(|_| [0.0, 0.5, 1.0][rng.usize(..3)]);
    let maybe = |rng: &mut Rng, odds| {
        (rng.f32() < odds).then(|| (0..rng.usize(..20)).map(|_| rng.u8(..)).collect::<Bytes>())
    };
    let record = |rng: &mut Rng| Record {
        value: maybe(rng, odds[0]),
        key: maybe(rng, odds[1]),
        headers: (0..rng.usize(1..3))
            .filter_map(|_| {
                Some(MessageHeader { name: maybe(rng, odds[2])?, value: maybe(rng, 0.7) })
            })
            .collect(),
        time: (rng.f32() < odds[3]).then(|| Time::from_nanos(rng.i64(i64::MIN + 1..))),
    };
    (0..rng.usize(1..12)).map(|_| record(rng)).collect()
}

fn encode(draft: &Draft) -> Vec<u8> {
    [&draft.header(7, APPEND).encode(AT)[..], &draft.body().concat()].concat()
}

fn random_frame(rng: &mut Rng) -> (Vec<Record>, Vec<u8>) {
    let records = random_records(rng);
    let frame = encode(&Draft::split(&records.iter().collect(), Stamp::default(), 0)[0]);
    (records, frame)
}

fn decode(frame: &[u8], at: u64) -> Option<Vec<Record>> {
    let batch = Header::decode(frame, at)?.batch(Bytes::copy_from_slice(&frame[HEADER..]))?;
    Some(batch.iter().map(Record::from).collect())
}

#[test]
fn a_frame_gives_back_its_messages_but_only_in_its_own_place() {
    let rng = &mut Rng::with_seed(1);
    for _ in 0..2000 {
        let (mut records, frame) = random_frame(rng);
        for record in &mut records {
            record.time.get_or_insert(Time::from_nanos(APPEND));
        }
        let latest = records.iter().filter_map(|record| record.time).max().unwrap();
        let earliest = records.iter().filter_map(|record| record.time).min().unwrap();
        let header = Header::decode(&frame, AT).unwrap();
        assert_eq!((header.least, header.event), (earliest.nanos(), latest.nanos()));
        assert_eq!(decode(&frame, AT), Some(records));
        assert_eq!(decode(&frame, AT + 1), None);
    }
}

#[test]
fn no_changed_or_cut_frame_is_accepted() {
    let rng = &mut Rng::with_seed(2);
    for _ in 0..100 {
        let (_, frame) = random_frame(rng);
        for index in 0..frame.len() {
            let mut changed = frame.clone();
            changed[index] ^= rng.u8(1..);
            assert_eq!(decode(&changed, AT), None, "byte {index}");
            assert_eq!(decode(&frame[..index], AT), None, "cut at {index}");
        }
    }
}

#[test]
fn nonsense_under_a_valid_checksum_never_panics_or_balloons() {
    let (rng, mut accepted) = (&mut Rng::with_seed(3), 0);
    for _ in 0..20_000 {
        let (_, frame) = random_frame(rng);
        let (mut header, mut body) =
            (Header::decode(&frame, AT).unwrap(), frame[HEADER..].to_vec());
        let index = rng.usize(..body.len());
        match rng.usize(..5) {
            0 => header.count = rng.u64(..) >> rng.u32(..64),
            1 => header.flags = rng.u8(..32),
            2 => body.truncate(index),
            3 => header.offset = u64::MAX - rng.u64(..8),
            _ => body[index] = rng.u8(..),
        }
        (header.body_len, header.body_crc) = (body.len() as u32, crc_fast::crc32_iscsi(&body));
        if let Some(records) = decode(&[&header.encode(AT)[..], &body].concat(), AT) {
            assert!(records.len() <= body.len() && header.end() > header.offset);
            accepted += 1;
        }
    }
    assert!(accepted > 1000, "the checksums kept the decoder from being tried");
}

#[test]
fn a_large_batch_is_split_into_frames_that_carry_their_sequences() {
    let records: Vec<_> = (0..4000).map(|n| Record::new(format!("{n:01000}"))).collect();
    let batch: Batch = records.iter().collect();
    let split = |stored| Draft::split(&batch, Stamp { producer: 9, sequence: 100 }, stored);
    let drafts = split(1 << 30);
    assert_eq!((drafts.len(), split(0).len()), (4, 16));
    let mut values = Vec::new();
    for draft in &drafts {
        assert_eq!(draft.header(0, 0).stamp.sequence, 100 + values.len() as u64);
        values.extend(decode(&encode(draft), AT).unwrap().into_iter().map(|record| record.value));
    }
    assert!(values.iter().eq(records.iter().map(|record| &record.value)));
}
