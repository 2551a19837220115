//! A whole embedded stream, which is read, repaired and written to.
//!
//! The input is a mode, and then the stream's files. In an even mode they stay as they are, which is
//! damage: nothing may be invented or skipped in silence, and a repair must let a reader through.
//! In an odd one their checksums are made to fit, which is forgery: it must only not crash or hang.

use std::fs;

use ackline::{ReaderOptions, Result, Start, Stream, Time, WriterOptions};

use super::frame::{self, HEADER};
use crate::fixtures::{block_on, filled, message, stream_in};

const BETWEEN: &[u8] = b"<file>";
const MESSAGES: u64 = 27;
const SLOT: usize = 512;

/// Each with the bytes of its records, if it is no segment.
const FILES: [(&str, usize); 8] = [
    ("00000000000000000000.seg", 0),
    ("00000000000000000021.seg", 0),
    ("00000000000000000000.idx", 64),
    ("00000000000000000021.idx", 64),
    ("groups/g.journal", 48),
    ("head", 144),
    ("floor", 80),
    ("meta", 0),
];

pub fn seeds() -> Vec<Vec<u8>> {
    let folder = tempfile::tempdir().unwrap();
    block_on(async {
        let stream = filled(folder.path(), MESSAGES).await;
        let reader = stream.reader(shared()).await.unwrap();
        for offset in 0..6 {
            let message = reader.next().await.unwrap().unwrap();
            if offset != 3 {
                message.ack();
            }
        }
        reader.close().await.unwrap();
    });
    let names: Vec<_> = fs::read_dir(folder.path()).unwrap().flatten().collect();
    let files = FILES.map(|(name, _)| {
        fs::read(folder.path().join(name)).unwrap_or_else(|_| panic!("{name} is not in {names:?}"))
    });
    (0..2).map(|mode| [vec![mode], files.join(BETWEEN)].concat()).collect()
}

fn shared() -> ReaderOptions {
    ReaderOptions { shared: true, ..ReaderOptions::group("g") }
}

fn seal(name: &str, record: usize, bytes: &mut [u8]) {
    let mut at = 0;
    while name.ends_with(".seg")
        && let Some(length) = bytes.get(at + 4..at + 8)
        && let end = at + HEADER + u32::from_le_bytes(length.try_into().unwrap()) as usize
        && let Some(frame) = bytes.get_mut(at..end).filter(|frame| frame[0] != 0)
    {
        frame::seal(frame, at as u64);
        at = end;
    }
    if record > 0 {
        let step = if name.contains('.') { record } else { SLOT };
        for record in bytes.chunks_mut(step).filter_map(|slot| slot.get_mut(..record)) {
            let (words, sum) = record.split_last_chunk_mut().unwrap();
            *sum = crc_fast::crc64_nvme(words).to_le_bytes();
        }
    }
}

/// The offsets that a reader gives.
async fn read(stream: &Stream, start: Start, forged: bool) -> Result<Vec<u64>> {
    let reader = stream.reader(ReaderOptions { start, ..Default::default() }).await?;
    let mut offsets = Vec::new();
    let ended = loop {
        let next = match reader.next().await {
            Ok(Some(next)) => next,
            ended => break ended,
        };
        let offset = next.offset().unwrap();
        assert!(forged || offsets.last() < Some(&offset), "{offset} follows {offsets:?}");
        assert!(forged || next.record() == message(offset).view(), "{offset} is altered");
        offsets.push(offset);
    };
    _ = reader.close().await;
    ended.map(|_| offsets)
}

pub fn check(input: &[u8]) -> bool {
    let Some((mode, mut rest)) = input.split_first() else { return false };
    let (folder, forged) = (tempfile::tempdir().unwrap(), mode % 2 == 1);
    fs::create_dir(folder.path().join("groups")).unwrap();
    for (name, record) in FILES {
        let end = rest.windows(BETWEEN.len()).position(|window| window == BETWEEN);
        let mut bytes = rest[..end.unwrap_or(rest.len())].to_vec();
        rest = end.map_or(&[], |end| &rest[end + BETWEEN.len()..]);
        if forged {
            seal(name, record, &mut bytes);
        }
        if !bytes.is_empty() {
            fs::write(folder.path().join(name), bytes).unwrap();
        }
    }
    block_on(exercise(&stream_in(folder.path()), forged))
}

async fn exercise(stream: &Stream, forged: bool) -> bool {
    let before = read(stream, Start::Beginning, forged).await;
    if let (Ok(offsets), false) = (&before, forged) {
        assert!(offsets.windows(2).all(|pair| pair[0] + 1 == pair[1]), "it skips: {offsets:?}");
    }
    _ = stream.info().await;
    _ = read(stream, Start::Since(Time::from_millis(1_700_000_000_016)), forged).await;

    let Ok(report) = stream.repair().await else { return false };
    let after = read(stream, Start::Beginning, forged).await;
    if !forged {
        let after = after.expect("a repair lets a reader through");
        assert_eq!(after.len() as u64, report.messages, "{report:?}");
        let reported = |offset| report.damage.iter().any(|damage| damage.offsets.contains(&offset));
        assert!(after.windows(2).all(|pair| (pair[0] + 1..pair[1]).all(reported)), "{report:?}");
        assert!(
            before.iter().flatten().all(|offset| after.contains(offset)),
            "a repair loses some"
        );
    }
    let written = async {
        let writer = stream.writer(WriterOptions::default()).await?;
        writer.send("more").await?;
        writer.close().await
    };
    let written = written.await;
    assert!(forged || written.is_ok(), "{written:?}");
    before.is_ok_and(|offsets| offsets.len() as u64 == MESSAGES) && report.damage.is_empty()
}
