//! A stream that was written in format 1, and that every release must open. It is never rewritten:
//! a new format gets a new sample beside it.

use std::path::Path;

use ackline_core::{
    Bytes, Clock, ErrorKind, Fate, Header, Locate, Position, QueueEvent, Record, SourceSpec, Time,
};

use crate::fixture::*;

/// Offsets 0 to 4 are trimmed, and 10 to 19 were damaged and set aside.
fn plain() -> Vec<Record> {
    let timed = |(record, second): (Record, i64)| record.time(Time::from_millis(second * 1000));
    numbered(0..40).into_iter().zip(0..).map(timed).collect()
}

/// Offsets 40 to 44, from the producer `sample`. The last was sent with no time.
fn awkward() -> Vec<Record> {
    let time = Time::from_nanos(-1);
    let mut headed = Record::new("headers").header("a", "1").header("a", "").time(time);
    headed.headers.push(Header { name: Bytes::from_static(b"\xff"), value: None });
    vec![
        Record::new((0..=255).collect::<Vec<u8>>()).key(&b"\xfe"[..]).time(time),
        Record::default().key("tombstone").time(time),
        Record::new("").key("").time(time),
        headed,
        Record::new("no time"),
    ]
}

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples/format-1");

fn sample() -> Log {
    Log::copy_of(Path::new(SAMPLE))
}

#[tokio::test]
async fn the_sample_gives_back_its_messages_and_its_history() {
    let log = sample();
    // Its identity, and the append time of offsets 40 to 44.
    let facts = std::fs::read_to_string(format!("{SAMPLE}.txt")).unwrap();
    let (identity, written) = facts.trim().split_once(' ').unwrap();
    let written: i64 = written.parse().unwrap();
    let mut expected = [&plain()[5..10], &plain()[20..], &awkward()].concat();
    expected[29].time = Some(Time::from_nanos(written));
    assert_eq!(log.read().await, expected);
    assert_eq!(log.identity().await.unwrap(), identity);
    assert_eq!(log.offset(Locate::Time(Clock::Event, Time::from_millis(32_500))).await, 33);
    assert_eq!(log.offset(Locate::Time(Clock::Append, Time::from_nanos(written))).await, 40);
    let bound = log.last_before(Time::from_nanos(-1)).await.unwrap().unwrap();
    assert_eq!(bound[0].position.offset, 5);
    assert_eq!(log.info().await.unwrap().details["retention"], "1MB");

    let report = log.verify().await.unwrap();
    let damage: Vec<_> = report.damage.iter().map(|d| (d.offsets.clone(), d.repaired)).collect();
    assert_eq!((report.messages, damage), (30, vec![(10..20, true)]));

    let mut start = at(0);
    start[0].position = Position { offset: 42, check: written as u64 };
    let source = log.reader(SourceSpec { start, ..SourceSpec::default() }).await.unwrap();
    assert_eq!(drain(&*source).await.0, expected[27..]);
}

#[tokio::test]
async fn the_samples_head_still_tells_a_cut_from_a_torn_tail() {
    let log = sample();
    let newest = log.segments().pop().unwrap();
    resize(&newest, len(&newest) - 7);
    assert_eq!(log.verify().await.unwrap().damage[1].offsets, 40..45);
}

#[tokio::test]
async fn the_samples_groups_and_producer_go_on_where_they_were() {
    let log = sample();
    assert_eq!(drain(&*log.member("Billing").await.unwrap()).await.0[0], plain()[25]);

    let (worker, mut unacked) = (log.worker("workers", Some(30)).await.unwrap(), Vec::new());
    while let QueueEvent::Messages(leased) = worker.receive(WAITING).await.unwrap() {
        let counts = leased.deliveries.iter().map(|delivery| delivery.count.unwrap());
        unacked.extend(numbers(&records(&leased.batch)).into_iter().zip(counts));
    }
    assert_eq!(unacked, [(20, 2), (21, 2), (27, 2), (28, 1), (29, 1)]);

    let sink = log.writer(Some("sample")).await.unwrap();
    assert!(matches!(send(&*sink, 0, &awkward()).await[..], [(5, Fate::Duplicate)]));
    let [(1, Fate::Failed(error))] = &send(&*sink, 4, &numbered(0..1)).await[..] else { panic!() };
    assert_eq!(error.kind(), ErrorKind::Sequence);
    assert_eq!(store(&*sink, 5, &numbered(0..1)).await, 45);
}
