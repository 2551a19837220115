use ackline_core::{ErrorKind, Fate, Record, Time, TrimSpec};

use crate::fixture::*;

/// Sends `records` from sequence 0 in a new writer, and gives a letter for each one's fate.
async fn import(log: &Log, records: &[Record], each: usize) -> String {
    let sink = log.writer(Some("import: a/b")).await.unwrap();
    let mut fates = String::new();
    for batch in records.chunks(each) {
        for (count, fate) in send(&*sink, fates.len() as u64, batch).await {
            fates.push_str(
                &match fate {
                    Fate::Stored(_) => "s",
                    Fate::Duplicate => "d",
                    Fate::Failed(error) if error.kind() == ErrorKind::Sequence => "!",
                    Fate::Failed(error) => panic!("{error}"),
                }
                .repeat(count),
            );
        }
    }
    fates
}

#[tokio::test]
async fn a_rerun_stores_only_what_is_new_whatever_the_batches_and_segments() {
    let log = Log::new("segment_bytes=1024");
    assert_eq!(import(&log, &numbered(0..40), 7).await, "s".repeat(40));
    log.fill(1000..1030, 10).await;
    assert_eq!(import(&log, &numbered(0..60), 11).await, "d".repeat(40) + &"s".repeat(20));
    assert_eq!(import(&log, &numbered(0..60), 60).await, "d".repeat(60));
    assert!(numbers(&log.read().await).into_iter().eq((0..40).chain(1000..1030).chain(40..60)));
}

#[tokio::test]
async fn any_difference_in_content_is_an_error_and_nothing_is_stored_behind_it() {
    let log = Log::new("");
    let time = Time::from_nanos(5);
    let stored = Record::new("v").key("k").header("h", "1").time(time);
    let run =
        async |second: Record| import(&log, &[Record::new(""), second, Record::new("z")], 3).await;
    assert_eq!(import(&log, &[Record::new(""), stored.clone()], 2).await, "ss");
    for other in [
        Record { value: None, ..stored.clone() },
        stored.clone().key("K"),
        stored.clone().header("h", "1"),
        stored.clone().time(Time::from_nanos(6)),
    ] {
        assert_eq!(run(other).await, "d!!");
    }
    assert_eq!(run(Record { time: None, ..stored.clone() }).await, "dds");
    assert_eq!(run(stored).await, "ddd");
}

#[tokio::test]
async fn a_hole_and_a_second_live_writer_are_refused() {
    let log = Log::new("");
    let sink = log.writer(Some("p")).await.unwrap();
    store(&*sink, 0, &numbered(0..2)).await;
    let [(1, Fate::Failed(error))] = &send(&*sink, 3, &numbered(3..4)).await[..] else { panic!() };
    assert!(error.message().contains("sequence 3 where 2 was due"), "{error}");

    assert_eq!(log.writer(Some("p")).await.err().unwrap().kind(), ErrorKind::Conflict);
    store(&*log.writer(Some("P")).await.unwrap(), 0, &numbered(0..2)).await;
    sink.close().await.unwrap();
    store(&*log.writer(Some("p")).await.unwrap(), 2, &numbered(2..3)).await;
}

#[tokio::test]
async fn a_trimmed_sequence_is_never_called_a_duplicate() {
    let log = Log::new("segment_bytes=1024");
    import(&log, &numbered(0..40), 10).await;
    log.trim(&TrimSpec { before: at(20), ..TrimSpec::default() }).await.unwrap();
    assert_eq!(
        import(&log, &numbered(0..45), 10).await,
        "!".repeat(20) + &"d".repeat(20) + "sssss"
    );
}

#[tokio::test]
async fn a_rerun_after_a_repair_stores_just_what_was_lost() {
    let log = Log::new("segment_bytes=2000");
    import(&log, &numbered(0..60), 10).await;
    let segments = log.segments();
    flip(&segments[1], 200);
    resize(&segments[2], 2000);
    log.repair().await.unwrap();

    let lost = "d".repeat(20) + &"s".repeat(10);
    assert_eq!(import(&log, &numbered(0..60), 25).await, lost.repeat(2));
    assert_eq!(import(&log, &numbered(0..60), 7).await, "d".repeat(60));
    let mut stored = numbers(&log.read().await);
    stored.sort_unstable();
    assert!(stored.into_iter().eq(0..60));
}

#[tokio::test]
async fn a_producers_damaged_file_is_rebuilt_from_the_frames() {
    let log = Log::new("segment_bytes=1024");
    import(&log, &numbered(0..40), 10).await;
    std::fs::write(&log.files("producers", ".state")[0], "rubbish").unwrap();
    assert_eq!(import(&log, &numbered(0..41), 9).await, "d".repeat(40) + "s");
}

#[tokio::test]
async fn a_producer_can_go_on_after_all_that_it_wrote_is_trimmed() {
    let log = Log::new("");
    store(&*log.writer(Some("p")).await.unwrap(), 0, &numbered(0..5)).await;
    log.trim(&TrimSpec { before: at(5), ..TrimSpec::default() }).await.unwrap();
    assert_eq!(store(&*log.writer(Some("p")).await.unwrap(), 5, &numbered(5..6)).await, 5);
}
