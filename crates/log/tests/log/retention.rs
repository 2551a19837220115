use std::{os::unix::fs::MetadataExt, time::Duration};

use ackline_core::{
    Clock, CreateSpec, ErrorKind, Locate, LogEvent, Retention, SeekTarget, Time, TrimSpec,
};

use crate::fixture::*;

fn before(offset: u64) -> TrimSpec {
    TrimSpec { before: at(offset), ..TrimSpec::default() }
}

fn keeping(max_age: Option<Duration>, max_bytes: Option<u64>) -> TrimSpec {
    TrimSpec { retention: Retention { max_age, max_bytes }, ..TrimSpec::default() }
}

#[tokio::test]
async fn a_trim_is_exact_and_frees_space_even_in_a_single_segment() {
    let log = Log::new("");
    log.fill(0..10_000, 1000).await;
    let taken = || log.segments().iter().map(|s| s.metadata().unwrap().blocks() * 512).sum::<u64>();
    let full = taken();
    let report = log.trim(&before(7500)).await.unwrap();
    assert_eq!(report.messages, 7500);
    if cfg!(target_os = "linux") {
        assert!(report.bytes > 700_000 && taken() < full - 700_000, "{report:?}");
    }
    assert!(numbers(&log.read().await).into_iter().eq(7500..10_000));
    assert_eq!(log.offset(Locate::Time(Clock::Event, Time::from_nanos(0))).await, 7500);
    let verified = log.verify().await.unwrap();
    assert!(verified.messages == 2500 && verified.damage.is_empty());
    assert_eq!(log.trim(&before(10)).await.unwrap().messages, 0);

    assert_eq!(log.trim(&before(u64::MAX)).await.unwrap().messages, 2500);
    assert_eq!(taken(), 0);
    log.fill(10_000..10_001, 1).await;
    assert_eq!(numbers(&log.read().await), [10_000]);
    assert_eq!(log.offset(Locate::Oldest).await, 10_000);
}

#[tokio::test]
async fn a_size_limit_keeps_the_newest_messages_that_fit() {
    for (options, each) in [("", 1000), ("segment_bytes=10000", 50)] {
        let log = Log::new(options);
        log.fill(0..1000, each).await;
        for limit in [200_000, 50_000, 50_000, 3000, 0] {
            log.trim(&keeping(None, Some(limit))).await.unwrap();
            let kept = numbers(&log.read().await);
            assert!(kept.iter().copied().eq(1000 - kept.len() as u64..1000));
            let fit = (limit / 108).min(1000)..=limit / 104;
            assert!(fit.contains(&(kept.len() as u64)), "{} in {limit} bytes", kept.len());
        }
    }
}

#[tokio::test]
async fn an_age_limit_goes_by_the_time_of_writing() {
    let log = Log::new("");
    let old = numbered(0..1).remove(0).time(Time::from_nanos(0));
    store(&*log.writer(None).await.unwrap(), 0, &[old]).await;
    for (age, removed) in [(Duration::MAX, 0), (Duration::from_secs(3600), 0), (Duration::ZERO, 1)]
    {
        assert_eq!(log.trim(&keeping(Some(age), None)).await.unwrap().messages, removed);
    }
    assert_eq!(log.trim(&TrimSpec::default()).await.unwrap_err().kind(), ErrorKind::Usage);
}

#[tokio::test]
async fn a_trim_stops_at_the_slowest_group_unless_forced_and_then_its_reader_is_told() {
    let log = Log::new("segment_bytes=1024");
    log.fill(0..100, 10).await;
    log.member("fast").await.unwrap().commit(&at(90)).await.unwrap();
    log.member("slow").await.unwrap().commit(&at(25)).await.unwrap();
    let report = log.trim(&before(80)).await.unwrap();
    assert_eq!((report.messages, report.held_by.as_deref()), (25, Some("slow")));

    let slow = log.member("slow").await.unwrap();
    let report = log.trim(&TrimSpec { force: true, ..before(80) }).await.unwrap();
    assert_eq!((report.messages, report.held_by), (55, None));
    let error = drain(&*slow).await.1.unwrap_err();
    assert!(
        error.kind() == ErrorKind::Expired && error.message().starts_with("55 unread"),
        "{error}"
    );

    drop(slow);
    let marks = log.locate(&Locate::Oldest).await.unwrap();
    log.seek(&SeekTarget::Group { group: "slow".into(), marks }).await.unwrap();
    assert!(numbers(&drain(&*log.member("slow").await.unwrap()).await.0).into_iter().eq(80..100));
}

#[tokio::test]
async fn a_reader_that_a_trim_overtakes_gets_an_error_and_no_hole() {
    for options in ["", "segment_bytes=200000"] {
        let log = Log::new(options);
        log.fill(0..10_000, 1000).await;
        let source = log.reader(Default::default()).await.unwrap();
        source.fetch(AT_ONCE).await.unwrap();
        let LogEvent::Messages(first) = source.fetch(AT_ONCE).await.unwrap() else { panic!() };
        let read = first.batch.len() as u64;
        log.trim(&before(9000)).await.unwrap();
        let (rest, ending) = drain(&*source).await;
        assert!(numbers(&rest).into_iter().eq(read..read + rest.len() as u64));
        match ending {
            Ok(()) => assert_eq!(read + rest.len() as u64, 10_000),
            Err(error) => assert_eq!(error.kind(), ErrorKind::Expired, "{error}"),
        }
    }
}

#[tokio::test]
async fn a_streams_own_retention_is_applied_while_it_is_written() {
    let log = Log::new("segment_bytes=50000&durability=os");
    let retention = Retention { max_bytes: Some(200_000), max_age: None };
    log.create(&CreateSpec { retention, ..CreateSpec::default() }).await.unwrap();
    let sink = log.writer(None).await.unwrap();
    for batch in numbered(0..20_000).chunks(100) {
        store(&*sink, 0, batch).await;
        assert!(log.segments().iter().map(|segment| len(segment)).sum::<u64>() < 350_000);
    }
    sink.close().await.unwrap();
    let kept = numbers(&log.read().await);
    assert!((1900..2000).contains(&kept.len()) && kept.last() == Some(&19_999), "{}", kept.len());
}
