//! Trials of writing, reading and acking.
#![allow(missing_docs, reason = "each trial is named for its promise")]

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use ackline::{
    Bytes, ErrorKind, Filter, HandlerError, Header, ReaderOptions, Record, RetryPolicy, RunOptions,
    Status, Time, Unmatched, WriterOptions,
};
use futures_util::future::join_all;
use parking_lot::Mutex;

use super::{Subject, Trial};
use crate::{
    numbered::{NOTHING, drain, number, record, sorted, take, write, write_all},
    scripted::Scripted,
};

pub async fn every_kind_of_message_comes_back_identical(subject: &impl Subject) {
    let ends = Trial::new(subject).await;
    let mut repeated = Record::new("headers").header("a", "1").header("b", "").header("a", "2");
    repeated.headers.push(Header { name: Bytes::from_static(b"null"), value: None });
    let many = (0..15).fold(Record::new("many"), |record, n| record.header(format!("h{n}"), "v"));
    let records = [
        Record::new(r#"{"plain": "text ü"}"#).key("k").header("trace-id", "abc"),
        Record::new((0..=255).collect::<Vec<u8>>()).key(&b"\xff\0"[..]).header("bin", &b"\xfe"[..]),
        Record::new("").key(""),
        Record::default().key("tombstone"),
        Record::new("\u{1}\r\n ").header("a name: with spaces", "ü\n"),
        Record::new(vec![b'x'; 100_000]).key("k".repeat(300)),
        repeated,
        many,
    ];
    // Their times tell them apart. Whole milliseconds are what every back end can carry.
    let start = Time::now().millis() - 60_000;
    let records: Vec<Record> = records
        .into_iter()
        .zip(start..)
        .map(|(record, at)| record.time(Time::from_millis(at)))
        .collect();
    write_all(&ends.writing, records.iter().cloned().chain([Record::new("no time")])).await;

    let reader = ends.reader_of(records.len() as u64 + 1).await;
    let mut read = Vec::new();
    while let Some(message) = reader.next().await.unwrap() {
        read.push(Record::from(message.record()));
        message.ack();
    }
    read.sort_by_key(|record| record.time);
    let stamped = read.pop().unwrap();
    assert_eq!(read, records);
    assert!(stamped.time.unwrap().millis() > start + 30_000 && stamped.key.is_none());
    reader.close().await.unwrap();
}

pub async fn concurrent_writers_lose_nothing_and_keep_each_keys_order(subject: &impl Subject) {
    let ends = Trial::new(subject).await;
    let writer = ends.writing.writer(WriterOptions::default()).await.unwrap();
    join_all((0..8_u64).map(|key| {
        let writer = &writer;
        async move {
            let keyed = |n: u64| record(key * 25 + n).key(format!("key{key}"));
            let receipts = writer.send_many((0..20).map(keyed)).await.unwrap();
            assert_eq!(receipts.count(Status::Stored), 20);
            for n in 20..25 {
                assert_eq!(writer.send(keyed(n)).await.unwrap().status(), Status::Stored);
            }
        }
    }))
    .await;
    writer.close().await.unwrap();

    let read = drain(ends.reader_of(200).await).await;
    assert_eq!(sorted(read.clone()), Vec::from_iter(0..200));
    let in_order = |key| read.iter().filter(|number| *number / 25 == key).is_sorted();
    assert!(!subject.keeps_order() || (0..8).all(in_order), "{read:?}");
    assert_eq!(ends.rest().await, NOTHING);
}

pub async fn close_sends_what_was_submitted(subject: &impl Subject) {
    let ends = Trial::new(subject).await;
    let batching = ackline::Batching::Linger(Duration::from_secs(3600));
    let writer =
        ends.writing.writer(WriterOptions { batching, ..Default::default() }).await.unwrap();
    for number in 0..35 {
        writer.submit(record(number)).await.unwrap();
    }
    writer.close().await.unwrap();
    assert_eq!(writer.send("late").await.unwrap_err().kind(), ErrorKind::Closed);
    assert_eq!(sorted(drain(ends.reader_of(35).await).await), Vec::from_iter(0..35));
}

pub async fn an_oversize_message_fails_alike_alone_and_in_a_batch(subject: &impl Subject) {
    let ends = Trial::new(subject).await;
    // Over every broker's own limit, which a broker must then name, and over the log's as set here.
    let huge = Record::new(vec![b'x'; subject.oversize()]);
    let max_message = if ends.writing.capabilities().embedded { 10_000_000 } else { 64 << 20 };
    let writer =
        ends.writing.writer(WriterOptions { max_message, ..Default::default() }).await.unwrap();
    assert_eq!(writer.send(huge.clone()).await.unwrap_err().kind(), ErrorKind::TooLarge);

    let failure = writer
        .send_many([record(0).key("a"), huge.key("b"), record(1).key("c")])
        .await
        .unwrap_err();
    assert_eq!(failure.error.kind(), ErrorKind::TooLarge);
    let statuses: Vec<Status> = failure.receipts.iter().map(|receipt| receipt.status()).collect();
    assert_eq!(statuses, [Status::Stored, Status::Failed, Status::Stored]);
    writer.close().await.unwrap();
    assert_eq!(sorted(drain(ends.reader_of(2).await).await), [0, 1]);
}

pub async fn a_follower_gets_what_is_written_after_it_opened(subject: &impl Subject) {
    let ends = Trial::new(subject).await;
    let reader = ends.reader_of(3).await;
    for expected in 0..3 {
        let early = tokio::time::timeout(Duration::from_millis(400), reader.next()).await;
        assert!(early.is_err(), "an empty poll was taken for the end: {early:?}");
        write(&ends.writing, expected..expected + 1).await;
        let message = reader.next().await.unwrap().unwrap();
        assert_eq!(number(&message), expected);
        message.ack();
    }
    reader.close().await.unwrap();
}

pub async fn what_is_not_acked_comes_again(subject: &impl Subject) {
    let ends = Trial::new(subject).await;
    write(&ends.writing, 0..6).await;
    let reader = ends.reader_of(3).await;
    let mut acked = Vec::new();
    for _ in 0..2 {
        let message = reader.next().await.unwrap().unwrap();
        acked.push(number(&message));
        message.ack();
    }
    drop(take(&reader, 1).await);
    reader.close().await.unwrap();
    let again = drain(ends.reader_of(4).await).await;
    assert_eq!(sorted(acked.into_iter().chain(again)), Vec::from_iter(0..6));

    if ends.is_log() {
        write(&ends.writing, 6..10).await;
        let reader = ends.reader_of(4).await;
        let messages = take(&reader, 4).await;
        [3, 0, 2].into_iter().for_each(|index| messages[index].ack());
        reader.close().await.unwrap();
        assert_eq!(ends.rest().await, [7, 8, 9], "only the acked prefix is committed");
    }
}

pub async fn a_nacked_message_comes_again_with_its_attempt_counted(subject: &impl Subject) {
    let ends = Trial::new(subject).await;
    write(&ends.writing, 0..1).await;
    let reader = ends.reader(ReaderOptions { follow: true, ..ends.acking() }).await;
    for attempt in 1..=3 {
        let message = reader.next().await.unwrap().unwrap();
        assert_eq!((number(&message), message.attempt()), (0, attempt));
        if attempt < 3 { message.nack() } else { message.ack() }
    }
    reader.close().await.unwrap();
    assert_eq!(ends.rest().await, NOTHING);
}

pub async fn a_message_that_keeps_failing_becomes_a_dead_letter(subject: &impl Subject) {
    let ends = Trial::new(subject).await;
    write_all(&ends.writing, ["bad", "bad", "good"].map(Record::from)).await;
    let dead = Scripted::log(1);
    let backoff = RetryPolicy::default().with_base_delay(Duration::from_millis(1));
    let options =
        RunOptions { max_attempts: 3, backoff, dead_letter: Some(dead.stream()), concurrency: 2 };
    let reader = ends.reader_of(3).await;
    let handler = |message: ackline::Message| async move {
        if message.value() == Some(b"good") { Ok(()) } else { Err(HandlerError::from("no good")) }
    };
    let report = reader.run(options, handler).await.unwrap();
    reader.close().await.unwrap();
    assert_eq!((report.failures, report.dead_letters, report.handled), (6, 2, 1));
    assert_eq!(dead.stored().len(), 2);
    for letter in dead.stored() {
        assert_eq!(letter.value.as_deref(), Some(&b"bad"[..]));
        assert_eq!(letter.view().headers.get(b"ackline-dead-cause"), Some(&b"no good"[..]));
    }
    assert_eq!(ends.rest().await, NOTHING);
}

pub async fn a_filter_skips_and_counts(subject: &impl Subject) {
    let ends = Trial::new(subject).await;
    let tagged = |n: u64| record(n).key(["even", "odd"][n as usize % 2]).header("n", n.to_string());
    write_all(&ends.writing, (0..10).map(tagged)).await;
    let filter = Filter::default().key("^odd$").unwrap().header("n", "[^5]").unwrap();
    let mut options = ReaderOptions { filter, ..ends.acking() };
    if !ends.is_log() {
        let refusal = ends.reading.reader(options.clone()).await.unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Usage);
        (options.unmatched, options.idle) = (Some(Unmatched::Ack), Some(Duration::from_secs(3)));
    }
    let reader = ends.reader(options).await;
    assert_eq!(sorted(drain(reader.clone()).await), [1, 3, 7, 9]);
    assert_eq!(reader.stats().skipped, 6);
    assert_eq!(ends.rest().await, NOTHING);
}

pub async fn two_readers_share_the_work_and_miss_nothing(subject: &impl Subject) {
    let ends = Trial::new(subject).await;
    write_all(&ends.writing, (0..100).map(|n| record(n).key(format!("key{}", n % 10)))).await;
    if ends.by_cursor {
        // With no group to share it in, each gets all.
        for reader in [ends.reader_of(100).await, ends.reader_of(100).await] {
            assert_eq!(sorted(drain(reader).await), Vec::from_iter(0..100));
        }
        return;
    }
    let seen = Arc::new(Mutex::new(BTreeMap::new()));
    let options = ReaderOptions { follow: true, ..ends.acking() };
    let readers = join_all([0, 1].map(|_| ends.reading.reader(options.clone()))).await;
    let readers: Arc<Vec<_>> = Arc::new(readers.into_iter().map(Result::unwrap).collect());
    join_all(readers.iter().map(|reader| async {
        while let Some(message) = reader.next().await.unwrap() {
            let mut seen = seen.lock();
            *seen.entry(number(&message)).or_insert(0) += 1;
            message.ack();
            if seen.len() == 100 {
                readers.iter().for_each(|reader| reader.stop());
            }
        }
    }))
    .await;
    for closed in join_all(readers.iter().map(|reader| reader.close())).await {
        closed.unwrap();
    }
    assert_eq!(*seen.lock(), (0..100).map(|number| (number, 1)).collect());
    assert_eq!(ends.rest().await, NOTHING);
}

pub async fn a_missing_stream_is_an_error(subject: &impl Subject) {
    let missing = subject.missing();
    let error = missing.reader(ReaderOptions::default()).await.unwrap_err();
    assert_eq!((error.kind(), error.stream()), (ErrorKind::NotFound, Some(missing.name())));
    match missing.writer(WriterOptions::default()).await {
        Ok(_) => assert!(missing.capabilities().embedded, "a write made a stream on a broker"),
        Err(error) => assert_eq!(error.kind(), ErrorKind::NotFound),
    }
}

pub async fn a_producer_id_dedupes_or_is_refused(subject: &impl Subject) {
    let ends = Trial::new(subject).await;
    let options = WriterOptions { producer: Some("job".to_owned()), ..Default::default() };
    if let Err(reason) = ends.writing.capabilities().dedupe {
        let refusal = ends.writing.writer(options).await.unwrap_err();
        return assert!(
            refusal.kind() == ErrorKind::Unsupported && refusal.message().contains(reason)
        );
    }
    for (count, duplicates) in [(5, 0), (8, 5), (3, 3)] {
        let writer = ends.writing.writer(options.clone()).await.unwrap();
        let receipts = writer.send_many((0..count).map(record)).await.unwrap();
        assert_eq!(receipts.count(Status::Duplicate), duplicates);
        assert_eq!(receipts.get(0).unwrap().cursor().is_none(), duplicates > 0);
        writer.close().await.unwrap();
    }
    let writer = ends.writing.writer(options).await.unwrap();
    let failure = writer.send_many([0, 99].map(record)).await.unwrap_err();
    assert_eq!(failure.error.kind(), ErrorKind::Sequence);
    assert_eq!(ends.rest().await, Vec::from_iter(0..8));
}
