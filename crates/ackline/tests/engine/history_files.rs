use std::{fs, ops::Range, path::Path};

use ackline::{ErrorKind, History, Record, Stream, Time};
use ackline_testkit::scripted::Scripted;
use crc_fast::CrcAlgorithm;
use proptest::{
    prelude::*,
    sample::Index,
    test_runner::{RngSeed, TestRunner},
};

use crate::{
    filled,
    histories::{Folder, Seen, consume, replayed},
    open,
};

/// The magic and the version.
const START: usize = 20;

struct Recorded {
    folder: Folder,
    stream: Stream,
    live: Vec<Vec<Seen>>,
    ranges: Vec<u8>,
    export: Vec<u8>,
}

impl Recorded {
    async fn new(sizes: &[usize], nacked: u64) -> Self {
        let (log, folder) = (filled(Scripted::log(1), 24).await, Folder::new());
        let reader = open(&log, folder.recording(Default::default())).await;
        let (live, stream) = (consume(reader, sizes, nacked).await, log.stream());
        folder.history().await.export(&stream, folder.path("export")).await.unwrap();
        let [ranges, export] = ["h", "export"].map(|name| fs::read(folder.path(name)).unwrap());
        Self { folder, stream, live, ranges, export }
    }

    async fn replay(&self, bytes: &[u8]) -> (Vec<Vec<Seen>>, Option<ackline::Error>) {
        fs::write(self.folder.path("changed"), bytes).unwrap();
        replayed(&self.folder.path("changed"), Some(&self.stream)).await
    }
}

/// The frames of a file that has no bodies.
fn frames(bytes: &[u8]) -> Vec<Range<usize>> {
    let frame = |at: usize| {
        let length = u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?);
        Some(at..at + 12 + length as usize)
    };
    std::iter::successors(frame(START), |last| frame(last.end)).collect()
}

fn framed(payload: &[u8]) -> Vec<u8> {
    let sum = |bytes| (crc_fast::checksum(CrcAlgorithm::Crc32Iscsi, bytes) as u32).to_le_bytes();
    let length = (payload.len() as u32).to_le_bytes();
    [&length, &sum(&length), payload, &sum(payload)].concat()
}

fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap()
}

fn runner() -> TestRunner {
    let (rng_seed, failure_persistence) = (RngSeed::Fixed(8), None);
    TestRunner::new(ProptestConfig {
        rng_seed,
        failure_persistence,
        cases: 1000,
        ..Default::default()
    })
}

#[tokio::test(start_paused = true)]
async fn a_recording_that_is_cut_anywhere_replays_what_it_has_and_an_export_says_so() {
    let recorded = Recorded::new(&[1], 9999).await;
    let (mut known, messages) = (0, recorded.live.concat());
    for cut in frames(&recorded.ranges)[0].end..recorded.ranges.len() {
        // A loss of power may leave zeros in place of what was cut.
        let blank = [&recorded.ranges[..cut], &[0; 40]].concat();
        let (steps, error) = recorded.replay(&recorded.ranges[..cut]).await;
        assert!(error.is_none(), "{cut}: {error:?}");
        let history = History::open(recorded.folder.path("changed")).await.unwrap();
        let sure = steps.len() - history.unsure().unwrap() as usize;
        assert!(sure >= known && steps[..sure] == recorded.live[..sure], "{cut}");
        known = sure;
        if frames(&recorded.ranges).iter().all(|at| !(at.end - 3..at.end).contains(&cut)) {
            let (padded, error) = recorded.replay(&blank).await;
            assert!(error.is_none() && padded == steps, "{cut}: {error:?}");
        }
    }
    assert_eq!(known, messages.len());
    for cut in 0..recorded.export.len() {
        let (steps, error) = recorded.replay(&recorded.export[..cut]).await;
        assert!(recorded.live.starts_with(&steps));
        let text = error.unwrap().to_string();
        assert!(text.contains(if cut < START { "not a history" } else { "cut short" }), "{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_repeated_or_skipped_entry_is_named() {
    let recorded = Recorded::new(&[2, 3], 9999).await;
    let (bytes, frames) = (&recorded.ranges, frames(&recorded.ranges));
    let entries: Vec<_> = frames[1..].iter().filter(|at| bytes[at.start + 8] == 0).collect();
    let (second, third, last) = (entries[1], entries[2], entries[entries.len() - 1]);
    let end = frames[frames.len() - 1].start;
    let cases: [(&[&[u8]], &str); 4] = [
        (&[&bytes[..third.start], &bytes[second.start..]], "of shard 0): it is repeated"),
        (
            &[&bytes[..second.start], &bytes[third.start..]],
            "(offsets 0 to 1 of shard 0): entries are skipped, up to step",
        ),
        (&[&bytes[..last.start], &bytes[end..]], "of shard 0): the last entries are skipped"),
        (&[bytes, bytes], "goes on past its end"),
    ];
    for (parts, cause) in cases {
        let (steps, error) = recorded.replay(&parts.concat()).await;
        let error = error.unwrap();
        assert!(!steps.is_empty() && recorded.live.starts_with(&steps));
        assert!(error.kind() == ErrorKind::Corrupt && error.message().contains(cause), "{error}");
    }
}

#[test]
fn a_changed_byte_is_an_error_and_never_another_message() {
    let runtime = runtime();
    let recorded = runtime.block_on(Recorded::new(&[1, 1, 1, 4], 5));
    let test = |(exported, place, change): (bool, Index, u8)| {
        let mut bytes = if exported { &recorded.export } else { &recorded.ranges }.clone();
        *place.get_mut(&mut bytes) ^= change;
        let (steps, error) = runtime.block_on(recorded.replay(&bytes));
        prop_assert!(error.is_some() && recorded.live.starts_with(&steps));
        Ok(())
    };
    runner().run(&(any::<bool>(), any::<Index>(), 1..=255_u8), test).unwrap();
}

#[test]
fn frames_with_right_checksums_and_wrong_contents_bring_no_panic_and_no_other_message() {
    let runtime = runtime();
    let recorded = runtime.block_on(Recorded::new(&[1, 1, 1, 4], 5));
    let (frames, messages) = (frames(&recorded.ranges), recorded.live.concat());
    let huge = [[0xff; 9].as_slice(), &[1]].concat();
    let filling = prop_oneof![prop::collection::vec(any::<u8>(), 0..3), Just(huge), Just(vec![0])];
    let test = |(frame, place, filling): (Index, Index, Vec<u8>)| {
        let (bytes, frame) = (&recorded.ranges, frame.get(&frames));
        let mut payload = bytes[frame.start + 8..frame.end - 4].to_vec();
        let place = place.index(payload.len());
        payload.splice(place..=place, filling);
        let bytes = [&bytes[..frame.start], &framed(&payload), &bytes[frame.end..]].concat();
        let (steps, error) = runtime.block_on(recorded.replay(&bytes));
        prop_assert!(error.is_none_or(|error| error.kind() != ErrorKind::Other));
        let known = |one: &Seen| messages.iter().any(|live| live.0 == one.0);
        prop_assert!(steps.iter().flatten().all(known));
        Ok(())
    };
    runner().run(&(any::<Index>(), any::<Index>(), filling), test).unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_history_cannot_lead_credentials_or_files_anywhere() {
    let recorded = Recorded::new(&[4], 9999).await;
    let (bytes, header) = (&recorded.ranges, frames(&recorded.ranges)[0].clone());
    let address = async |name: &str, with_options| {
        let rest = &bytes[header.start + 9 + recorded.stream.name().len()..header.end - 4];
        let renamed = framed(&[&[name.len() as u8], name.as_bytes(), rest].concat());
        let path = recorded.folder.path("renamed");
        fs::write(&path, [&bytes[..START], &renamed, &bytes[header.end..]].concat()).unwrap();
        History::open(path).await.unwrap().address(with_options).map(Option::unwrap)
    };
    assert_eq!(address("orders", true).await.unwrap(), "orders");
    assert_eq!(address("kafka://127.0.0.1:1/t", false).await.unwrap(), "kafka://127.0.0.1:1/t");
    let folder = address("file:///a%20b?x=${env:HOME}", true).await.unwrap();
    assert_eq!(Stream::new(&folder).unwrap().name(), "file:///a%20b?x=${env:HOME}");
    for (name, with_options) in [
        ("kafka://127.0.0.1:1/t", true),
        ("kafka://127.0.0.1:1/t?client.id=${env:HOME}", false),
        ("orders?dir=/", false),
        ("temporal://127.0.0.1:1/default/w", false),
        ("http://127.0.0.1:1/0/q", false),
        ("arn:aws:sqs:us-east-1:0:q", false),
        ("\x1b[2J", false),
    ] {
        let text = address(name, with_options).await.unwrap_err().to_string();
        assert!(text.contains("--stream") && text.contains("export") && !text.contains('\x1b'));
    }
}

#[tokio::test]
async fn the_samples_of_format_1_keep_their_meaning() {
    let sample = |name| Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples").join(name);
    let time = |second: i64| Time::from_nanos((1_700_000_000 + second) * 1_000_000_000);
    let message = |n: u64, attempt| {
        let record = match n {
            2 => Record::default().key("gone"),
            3 => Record::new(b"\xff\x00".as_slice()).header("a", "1").header("a", ""),
            n => Record::new(format!("order {n}")),
        };
        (record.time(time(n as i64)), Some(0), Some(n), None, attempt)
    };
    let steps = [&[(0, 1)][..], &[(1, 1)], &[(2, 1)], &[(2, 2)], &[(3, 1), (4, 1), (5, 1)]];
    let steps: Vec<Vec<Seen>> =
        steps.iter().map(|step| step.iter().map(|one| message(one.0, one.1)).collect()).collect();
    let (found, error) = replayed(&sample("format-1-export.history"), None).await;
    assert!(error.is_none(), "{error:?}");
    assert_eq!(found, steps);

    let folder = Folder::new();
    let records = (0..6).map(|n| message(n, 1).0);
    ackline_testkit::numbered::write_all(&folder.stream("s"), records).await;
    let (found, error) = replayed(&sample("format-1.history"), Some(&folder.stream("s"))).await;
    assert!(error.is_none(), "{error:?}");
    assert_eq!(found, steps);

    let mut newer = fs::read(sample("format-1.history")).unwrap();
    newer[START - 4] = 2;
    fs::write(folder.path("newer"), newer).unwrap();
    let error = History::open(folder.path("newer")).await.unwrap_err();
    assert!(error.to_string().contains("version 2"), "{error}");
}
