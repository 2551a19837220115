use std::sync::Arc;

use ackline::{
    Bytes, Codec, Error, ErrorKind, Filter, PipeOptions, ReaderOptions, Record, Result, RunOptions,
    WriterOptions, async_trait,
};
use ackline_testkit::{
    numbered::{drain, number, record, take, write_all},
    scripted::Scripted,
};
use tokio::time::Instant;

use crate::{filled, group, open, sleep, until_idle};

/// Puts `#` before keys and values. The value 3 takes a minute to decode, and 13 cannot be encoded.
struct Marking;

#[async_trait]
impl Codec for Marking {
    async fn encode(&self, record: Record) -> Result<Record> {
        if record.value.as_deref() == Some(b"13") {
            return Err(Error::new(ErrorKind::Data, "unlucky"));
        }
        let mark = |bytes: Bytes| [b"#", &bytes[..]].concat().into();
        Ok(Record { value: record.value.map(mark), key: record.key.map(mark), ..record })
    }

    async fn decode(&self, record: Record) -> Result<Record> {
        match record.value.as_deref() {
            Some(b"#3") => sleep(60).await,
            Some([b'#', ..]) => {}
            _ => return Err(Error::new(ErrorKind::Data, "no mark")),
        }
        let unmark = |bytes: Bytes| bytes.slice(1..);
        Ok(Record { value: record.value.map(unmark), key: record.key.map(unmark), ..record })
    }
}

fn encoding() -> WriterOptions {
    WriterOptions { codec: Some(Arc::new(Marking)), ..Default::default() }
}

fn decoding(options: ReaderOptions) -> ReaderOptions {
    ReaderOptions { codec: Some(Arc::new(Marking)), ..options }
}

#[tokio::test(start_paused = true)]
async fn a_filter_sees_decoded_keys() {
    let log = Scripted::log(1);
    let writer = log.stream().writer(encoding()).await.unwrap();
    writer.send(record(0).key("a")).await.unwrap();
    writer.send_many([record(1).key("b"), record(2).key("a")]).await.unwrap();
    assert!(log.stored().iter().all(|stored| stored.key.as_ref().unwrap().starts_with(b"#")));
    let reader = open(
        &log,
        decoding(ReaderOptions { filter: Filter::default().key("^a$").unwrap(), ..group() }),
    )
    .await;
    assert_eq!((drain(reader.clone()).await, reader.stats().skipped), (vec![0, 2], 1));
}

#[tokio::test(start_paused = true)]
async fn a_decode_that_waits_holds_back_only_what_follows_and_keeps_the_leases() {
    for back_end in [Scripted::log(1), Scripted::queue(Scripted::LEASE)] {
        back_end
            .stream()
            .writer(encoding())
            .await
            .unwrap()
            .send_many((0..6).map(record))
            .await
            .unwrap();
        let (reader, start) = (open(&back_end, decoding(until_idle())).await, Instant::now());
        let mut seen = Vec::new();
        while let Some(message) = reader.next().await.unwrap() {
            seen.push((number(&message), start.elapsed().as_secs()));
            message.ack();
        }
        assert_eq!(seen, [(0, 0), (1, 0), (2, 0), (3, 60), (4, 60), (5, 60)]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_undecodable_message_stops_the_reader_or_is_set_aside_as_it_was_stored() {
    let (log, dead) = (Scripted::log(1), Scripted::log(1));
    write_all(&log.stream(), ["#0", "1", "#2"].map(Record::from)).await;
    let reader = open(&log, decoding(group())).await;
    take(&reader, 1).await[0].ack();
    assert_eq!(
        reader.run(RunOptions::default(), async |_| Ok(())).await.unwrap_err().kind(),
        ErrorKind::Data
    );
    for _ in 0..2 {
        let error = reader.next().await.unwrap_err();
        assert!(
            error.message().contains("offset 1 of shard 0: it cannot be decoded: no mark"),
            "{error}"
        );
    }
    let options = RunOptions { dead_letter: Some(dead.stream()), ..Default::default() };
    assert_eq!(reader.run(options, async |_| Ok(())).await.unwrap().handled, 1);
    assert_eq!((dead.numbers(), log.committed("g", 0)), (vec![1], Some(3)));
}

#[tokio::test(start_paused = true)]
async fn a_pipe_sets_aside_just_the_message_that_cannot_be_encoded() {
    let (from, to, dead) = (filled(Scripted::log(1), 20).await, Scripted::log(1), Scripted::log(1));
    let stopping = PipeOptions { writer: encoding(), dead_letter: None };
    assert!(open(&from, group()).await.pipe(&to.stream(), stopping).await.is_err());
    assert_eq!(from.committed("g", 0), Some(13));
    let options = PipeOptions { writer: encoding(), dead_letter: Some(dead.stream()) };
    open(&from, group()).await.pipe(&to.stream(), options).await.unwrap();
    assert_eq!(
        (to.stored().len(), dead.numbers(), from.committed("g", 0)),
        (19, vec![13], Some(20))
    );
}

#[tokio::test(start_paused = true)]
async fn a_streams_codec_lies_under_that_of_the_options_and_a_wait_holds_back_only_what_follows() {
    let log = Scripted::log(1);
    let stream = log.stream().with_codec(Arc::new(Marking));
    let writer = stream.writer(encoding()).await.unwrap();
    writer.send(record(0)).await.unwrap();
    writer.send_many((1..6).map(record)).await.unwrap();
    assert!(log.stored().iter().all(|stored| stored.value.as_ref().unwrap().starts_with(b"##")));
    let reader = stream.reader(decoding(ReaderOptions::default())).await.unwrap();
    let (mut seen, start) = (Vec::new(), Instant::now());
    while let Some(message) = reader.next().await.unwrap() {
        seen.push((number(&message), start.elapsed().as_secs()));
    }
    assert_eq!(seen, [(0, 0), (1, 0), (2, 0), (3, 60), (4, 60), (5, 60)]);
}

#[tokio::test(start_paused = true)]
async fn a_refused_message_is_handed_over_marked_and_is_set_aside_without_another_encoding() {
    let (log, dead) = (Scripted::log(1), Scripted::log(1));
    write_all(&log.stream(), ["#0", "1", "#2"].map(Record::from)).await;
    let stream = log.stream().with_codec(Arc::new(Marking));
    let reader = stream.reader(ReaderOptions::default()).await.unwrap();
    let mut seen = Vec::new();
    while let Some(batch) = reader.next_batch_or_undecoded(10).await.unwrap() {
        seen.extend(batch.iter().map(|one| (number(&one), one.undecoded().is_some())));
    }
    assert_eq!(seen, [(0, false), (1, true), (2, false)]);
    assert_eq!(reader.decode("#7".into()).await.unwrap(), "7".into());

    let dead_letter = Some(dead.stream().with_codec(Arc::new(Marking)));
    let options = RunOptions { dead_letter, max_attempts: 1, ..Default::default() };
    let reader = stream.reader(group()).await.unwrap();
    reader.run(options, async |_| Err("a secret".into())).await.unwrap();
    let values: Vec<_> = dead.stored().into_iter().map(|stored| stored.value.unwrap()).collect();
    assert_eq!(values, ["#0", "1", "#2"]);
    assert!(!format!("{:?}", dead.stored()).contains("a secret"));
}
