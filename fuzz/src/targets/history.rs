//! A history's file, and a single step, under checksums and digests that are made to fit.

#[path = "../../../crates/ackline/src/history/file.rs"]
#[allow(dead_code)]
mod file;
#[path = "../../../crates/ackline/src/history/range.rs"]
#[allow(dead_code)]
mod range;

use std::fs;

use ackline::{Bytes, History, Message, ReaderOptions, Record, Result, history::Step};
use serde_json::Value;

use self::{
    file::{Frame, frame},
    range::Range,
};
use crate::fixtures::{block_on, filled};

/// The magic and the version.
const START: usize = 20;

fn digest(range: &Range, body: &[u8]) -> u64 {
    let mut all = [range.shard.topic, range.shard.number].map(u32::to_le_bytes).concat();
    all.extend(range.offsets().flat_map(|run| [run.start, run.end]).flat_map(u64::to_le_bytes));
    all.extend(body);
    crc_fast::crc64_nvme(&all)
}

/// What is left where the frames end stays as it is, so torn tails are tried too.
fn seal(mut input: &[u8]) -> Vec<u8> {
    let mut out = input.split_off(..START).unwrap_or_default().to_vec();
    while let Some(length) = input.first_chunk().map(|length| u32::from_le_bytes(*length) as usize)
        && length > 0
        && let Some(whole) = input.split_off(..length + 12)
    {
        let payload = &whole[8..8 + length];
        match postcard::from_bytes(payload) {
            Ok(Frame::Entry(mut entry)) if out.len() > START && entry.range.is_sound() => {
                let size = entry.checks.as_ref().map(|_| entry.range.size as usize);
                let body = size.and_then(|size| input.split_off(..size));
                entry.range.digest = body.map_or(0, |body| digest(&entry.range, body));
                frame(&Frame::Entry(entry), &mut out);
                out.extend(body.unwrap_or_default());
            }
            _ => {
                for part in [&whole[..4], payload] {
                    out.extend(part);
                    out.extend(crc_fast::crc32_iscsi(part).to_le_bytes());
                }
            }
        }
    }
    [&out, input].concat()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let folder = tempfile::tempdir().unwrap();
    block_on(async {
        let (stream, mut seeds) = (filled(&folder.path().join("s"), 9).await, Vec::new());
        let shared = ReaderOptions { shared: true, ..ReaderOptions::group("g") };
        for (most, options) in [(1, ReaderOptions::default()), (2, Default::default()), (3, shared)]
        {
            let paths = ["run", "export"].map(|name| folder.path().join(format!("{name}{most}")));
            let options = ReaderOptions { record: Some(paths[0].clone()), ..options };
            let reader = stream.reader(options).await.unwrap();
            for step in 0..3 {
                let batch = reader.next_batch_of(most).await.unwrap().unwrap();
                if step == 1 { batch.nack_after(Default::default()) } else { batch.ack() }
            }
            reader.close().await.unwrap();
            History::open(&paths[0]).await.unwrap().export(&stream, &paths[1]).await.unwrap();
            let [run, export] = paths.map(|path| fs::read(path).unwrap());
            assert_eq!(seal(&export), export, "the harness has the format wrong");
            seeds.extend([run, export]);
        }
        seeds
    })
}

/// All that a program can learn of a message.
#[derive(Debug, PartialEq)]
struct Seen {
    step: Option<u64>,
    record: Record,
    rest: String,
}

fn seen(message: &Message) -> Seen {
    let rest = (message.place(), message.attempt(), message.id(), message.consumed_before());
    _ = message.cursor().map(|cursor| cursor.to_string().parse::<ackline::Cursor>().unwrap());
    Seen { step: message.step(), record: message.record().into(), rest: format!("{rest:?}") }
}

async fn replay(history: &History, from: u64) -> Result<Vec<Seen>> {
    let reader = history.replay(&history.offline(), from, ReaderOptions::default()).await?;
    let mut all = Vec::new();
    while let Some(batch) = reader.next_batch().await? {
        all.extend(batch.iter().map(|message| seen(&message)));
        batch.ack();
    }
    reader.close().await.map(|()| all)
}

/// The stream that a history names is never opened: it could be any address.
pub fn check(input: &[u8]) -> bool {
    let folder = tempfile::tempdir().unwrap();
    let [path, copy] = ["run", "export"].map(|name| folder.path().join(name));
    fs::write(&path, seal(input)).unwrap();
    block_on(async {
        let Ok(history) = History::open(&path).await else { return false };
        let listed = history.lines().collect::<Result<Vec<_>>>();
        assert!(listed.iter().flatten().all(|line| !line.contains(char::is_control)));
        let verified = history.verify(&history.offline()).await;
        let all = replay(&history, 1).await;
        assert_eq!(verified.is_ok(), all.is_ok(), "{verified:?}, {all:?}");
        let Ok(all) = all else { return listed.is_ok() && !history.has_bodies() };
        assert_eq!(all.len() as u64, history.messages());
        assert!(all.is_sorted_by_key(|seen| seen.step));
        assert_eq!(all.last().and_then(|seen| seen.step).unwrap_or(0), history.steps());

        let middle = history.steps() / 2 + 1;
        let later = all.iter().filter(|seen| seen.step >= Some(middle));
        assert!(later.eq(&replay(&history, middle).await.unwrap()), "a later start differs");
        history.export(&history.offline(), &copy).await.unwrap();
        assert_eq!(replay(&History::open(&copy).await.unwrap(), 1).await.unwrap(), all);
        true
    })
}

/// Each is a step's text, a line end, and its stored bytes.
pub fn step_seeds() -> Vec<Vec<u8>> {
    let folder = tempfile::tempdir().unwrap();
    block_on(async {
        let reader = filled(folder.path(), 9).await.reader(Default::default()).await.unwrap();
        let mut batches = Vec::new();
        for most in [1, 4, 2] {
            batches.push(reader.next_batch_of(most).await.unwrap().unwrap());
        }
        let described = [&batches[..1], &batches[1..]].map(|some| Step::describe(some).unwrap());
        described.map(|(step, bytes)| [format!("{step}\n").into(), bytes].concat()).into()
    })
}

fn seal_step(step: &Step, mut stored: &[u8]) -> Option<Step> {
    let mut step = serde_json::to_value(step).unwrap();
    for value in step["ranges"].as_array_mut().unwrap() {
        let range: Range = serde_json::from_value(value.clone()).unwrap();
        stored = postcard::take_from_bytes::<Vec<(u64, u64)>>(stored).ok()?.1;
        value["digest"] = Value::from(digest(&range, stored.split_off(..range.size as usize)?));
    }
    Some(step.to_string().parse().unwrap())
}

pub fn check_step(input: &[u8]) -> bool {
    let mut parts = input.splitn(2, |byte| *byte == b'\n');
    let text = String::from_utf8_lossy(parts.next().unwrap_or_default());
    let (Ok(step), stored) = (text.parse::<Step>(), parts.next().unwrap_or_default()) else {
        return false;
    };
    assert_eq!(step.to_string().parse::<Step>().unwrap(), step);
    assert!(!step.places().is_empty());
    let step = seal_step(&step, stored).unwrap_or(step);
    block_on(async {
        let Ok(batches) = step.load(Bytes::copy_from_slice(stored), None).await else {
            return false;
        };
        let ranges = serde_json::to_value(&step).unwrap()["ranges"].take();
        let ranges: Vec<Range> = serde_json::from_value(ranges).unwrap();
        let messages: Vec<_> = batches.iter().flat_map(|batch| batch.iter()).collect();
        let offsets = messages.iter().map(|message| message.offset().unwrap());
        assert!(offsets.eq(ranges.iter().flat_map(Range::offsets).flatten()));
        messages.iter().for_each(|message| drop(seen(message)));
        true
    })
}
