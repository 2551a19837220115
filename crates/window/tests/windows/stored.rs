//! Windows over what is stored already.

use std::time::Duration;

use ackline::{ErrorKind, Record, Stream, Time, TimeUnit};
use ackline_testkit::{
    numbered::write_all,
    scripted::{Call, Scripted, Step},
};
use ackline_window::{
    Ending, EventTime, SeekClock, ShardState, Verdict, WindowCursor, WindowOptions, Windows, window,
};

use crate::{BASE, at, by_field, embedded, event, gaps, times};

async fn log_of(records: impl IntoIterator<Item = Record>) -> Stream {
    let stream = Scripted::log(1).stream();
    write_all(&stream, records).await;
    stream
}

fn sampled(rate: f64) -> WindowOptions {
    WindowOptions { sample_rate: Some(rate), ..Default::default() }
}

#[tokio::test]
async fn a_straggler_is_included_unless_a_stated_lateness_stops_the_read_and_the_verdict_says_so() {
    let stream = log_of((0..500).map(|n| event(n * 100)).chain([event(150)])).await;
    let all = window(&stream, at(100)..at(300), WindowOptions::default()).await.unwrap();
    assert_eq!((times(all.rows()), all.report().stragglers), (vec![100, 150, 200], 1));

    let lateness = Some(Duration::from_secs(1));
    let early = window(&stream, at(100)..at(300), WindowOptions { lateness, ..Default::default() })
        .await
        .unwrap();
    let report = early.report();
    assert_eq!(
        (times(early.rows()), report.verdict, report.ending),
        (vec![100, 200], Verdict::Settled, Ending::Lateness)
    );
    assert!(
        report.reason.contains("rests on the stated lateness") && report.shards[0].end < 50,
        "{report:?}"
    );
    assert_eq!(times(early.refresh().await.unwrap().rows()), [100, 150, 200]);
}

#[tokio::test]
async fn a_refresh_reads_only_what_is_new_and_leaves_the_old_result() {
    let log = Scripted::log(1);
    write_all(&log.stream(), (0..700).filter(|n| *n != 2).map(|n| event(n * 1000))).await;
    let first = window(&log.stream(), at(0)..at(4000), sampled(1.0)).await.unwrap();
    write_all(&log.stream(), [event(2000)]).await;
    let fetches = log.calls(Call::Fetch).len();
    let second = first.refresh().await.unwrap();
    assert!(log.calls(Call::Fetch).len() - fetches < 20, "a full read takes 100 fetches");
    assert_eq!(
        (first.report().verdict, gaps(&first), first.rows().len()),
        (Verdict::Partial, vec![(2000, 3000)], 3)
    );
    assert_eq!(
        (second.report().verdict, times(second.rows())),
        (Verdict::Complete, vec![0, 1000, 2000, 3000])
    );
    assert!(first.require_complete().is_err() && second.require_complete().is_ok());
}

#[tokio::test]
async fn slots_survive_rounding_to_milliseconds_and_gaps_are_exact() {
    let stream = log_of((0..32).filter(|n| !(8..12).contains(n)).map(|n| event(n * 125 / 2))).await;
    let found = window(&stream, at(0)..at(2500), sampled(16.0)).await.unwrap();
    assert_eq!(gaps(&found), [(500, 750), (2000, 2500)]);
    assert_eq!((found.report().covered.spans().len(), &*found.timeline(10)), (2, "██×█████××"));
    assert!(found.report().reason.starts_with("12 slots are missing"));

    // The work follows the messages, and not the 10^15 empty slots.
    let vast = window(&stream, at(0)..at(1_000_000_000), sampled(1e9)).await.unwrap();
    assert_eq!(vast.report().gaps.spans().len(), 28);
}

#[tokio::test]
async fn each_expected_key_must_fill_each_slot_of_the_segments() {
    let fast = (0..10).map(|n| event(n * 1000).key("fast"));
    let stream = log_of(fast.chain([0, 1, 1, 8].map(|n| event(n * 1000).key("slow")))).await;
    let mut options =
        WindowOptions { expect_keys: vec!["fast".into(), "slow".into()], ..sampled(1.0) };
    options.segments = Some([at(0)..at(3000), at(8000)..at(9000)].into_iter().collect());
    let found = window(&stream, at(0)..at(10_000), options.clone()).await.unwrap();
    assert_eq!((gaps(&found), times(found.rows()).len()), (vec![(2000, 3000)], 8));
    assert!(
        found.report().gaps_by_key["fast"].is_empty()
            && !found.report().gaps_by_key["slow"].is_empty()
    );
    assert_eq!(found.timeline(10), "▆█×     ▆ ");

    let unique =
        window(&stream, at(0)..at(2000), WindowOptions { unique: true, ..options }).await.unwrap();
    assert_eq!(
        (unique.report().verdict, unique.report().count, unique.report().duplicates),
        (Verdict::Complete, 4, 1)
    );
}

#[tokio::test]
async fn bad_records_are_counted_and_shown_and_one_far_ahead_closes_nothing() {
    let far = |millis: i64| Record::new(format!(r#"{{"t":{}}}"#, BASE + millis));
    let bad = [
        Record::from("not JSON"),
        Record::from(r#"{"t":null}"#),
        Record::default(),
        far(3_000_000_000_000),
    ];
    let records =
        [event(0), far(86_400_000)].into_iter().chain(bad).chain((1..30).map(|n| event(n * 10)));
    let stream = log_of(records).await;
    let options = WindowOptions { lateness: Some(Duration::ZERO), ..by_field() };
    let found = window(&stream, at(0)..at(250), options.clone()).await.unwrap();
    assert_eq!((found.report().count, found.report().bad), (25, 4));
    assert!(
        found.report().bad_records[3].starts_with("the message at offset 5 of shard 0: its time")
    );

    let error = window(&stream, at(0)..at(250), WindowOptions { strict: true, ..options })
        .await
        .unwrap_err();
    assert!(error.kind() == ErrorKind::Data && error.message().contains("offset 2"), "{error}");
}

#[tokio::test]
async fn times_come_from_a_header_a_nested_field_or_gps_seconds_across_a_leap_second() {
    // The second of these is 23:59:60, which Unix time cannot tell from its neighbour.
    let seconds = 1_167_264_015..1_167_264_021_i64;
    let record = |gps: i64| {
        let value = format!(r#"{{"snr":NaN,"at":{{"gps":{gps}.5}}}}"#);
        Record::new(value).header("gps", gps.to_string()).time(Time::from_millis(gps))
    };
    let stream = log_of(seconds.map(record)).await;
    let span = "2016-12-31 23:59:59".parse().unwrap().."2017-01-01 00:00:01".parse().unwrap();
    for time in
        [EventTime::Message, EventTime::Header("gps".into()), EventTime::Field("at.gps".into())]
    {
        for seek_clock in [None, Some(SeekClock::Gps)] {
            let options = WindowOptions {
                time: time.clone(),
                time_unit: Some(TimeUnit::Gps),
                seek_clock,
                ..Default::default()
            };
            let found = window(&stream, std::ops::Range::clone(&span), options).await.unwrap();
            let mut offsets: Vec<u64> = found.rows().iter().map(|row| row.offset).collect();
            offsets.sort_unstable();
            assert_eq!(offsets, [1, 2, 3], "{time:?}");
        }
    }
    let error = window(&stream, span, WindowOptions::default()).await.unwrap_err();
    assert!(error.to_string().contains("`gps`"), "{error}");
}

#[tokio::test]
async fn a_seek_clock_that_does_not_hold_never_gives_an_empty_window() {
    let stream =
        log_of((0..100).map(|n| event(n * 1000).time(Time::from_millis(1_400_000_000 + n)))).await;
    let options = WindowOptions { seek_clock: Some(SeekClock::Message), ..by_field() };
    let found = window(&stream, at(3000)..at(5000), options).await.unwrap();
    assert_eq!(times(found.rows()), [3000, 4000]);
    assert!(found.report().reason.contains("seek clock did not hold"));
}

#[tokio::test]
async fn named_shards_are_read_alone() {
    let stream = Scripted::log(3).stream();
    write_all(&stream, (0..9).map(|n| event(n).key(vec![n as u8]))).await;
    let only = |shards: &[u32]| WindowOptions { shards: shards.to_vec(), ..Default::default() };
    let found = window(&stream, at(0)..at(9), only(&[0, 2])).await.unwrap();
    assert_eq!((times(found.rows()), found.report().shards.len()), (vec![0, 2, 3, 5, 6, 8], 2));
    assert_eq!(
        window(&stream, at(0)..at(9), only(&[3])).await.unwrap_err().kind(),
        ErrorKind::Usage
    );
}

#[tokio::test]
async fn a_start_that_retention_removed_makes_it_partial() {
    let log = Scripted::log(1);
    write_all(&log.stream(), (0..10).map(|n| event(n * 1000))).await;
    log.expire(0, 4);
    let cut = window(&log.stream(), at(2000)..at(6000), WindowOptions::default()).await.unwrap();
    assert_eq!((cut.report().verdict, gaps(&cut)), (Verdict::Partial, vec![(2000, 4000)]));
    let whole = window(&log.stream(), at(5000)..at(6000), by_field()).await.unwrap();
    assert_eq!(whole.report().verdict, Verdict::Settled);
}

#[tokio::test(start_paused = true)]
async fn a_slow_back_end_is_waited_for_and_a_silent_one_is_reported() {
    let log = Scripted::log(1);
    write_all(&log.stream(), (0..70).map(event)).await;
    log.script(Call::Fetch, vec![Step::Wait(Duration::from_secs(7)); 11]);
    assert_eq!(window(&log.stream(), at(0)..at(70), by_field()).await.unwrap().report().count, 70);

    log.script(Call::Fetch, [Step::Pass, Step::Pass, Step::Pass]);
    log.always(Call::Fetch, Step::Fail(ErrorKind::Connection));
    let report = window(&log.stream(), at(0)..at(70), by_field()).await.unwrap().report().clone();
    assert_eq!(
        (report.verdict, report.ending, report.shards[0].state),
        (Verdict::Partial, Ending::Unreachable, ShardState::Behind)
    );

    log.always(Call::Locate, Step::Fail(ErrorKind::Connection));
    assert_eq!(
        window(&log.stream(), at(0)..at(70), by_field()).await.unwrap_err().kind(),
        ErrorKind::Connection
    );
}

#[tokio::test]
async fn bad_input_is_an_error_that_names_its_cause() {
    let stream = log_of((0..100).map(|n| event(n * 1000))).await;
    let (_folder, missing) = embedded();
    let queue = Scripted::queue(Scripted::LEASE).stream();
    let unit = |unit| WindowOptions { time_unit: Some(unit), ..by_field() };
    let gps = |millis| Time::from_nanos(at(millis).gps_nanos() as i64);
    for (stream, until, options, cause) in [
        (&stream, 0, by_field(), "not after its start"),
        (
            &stream,
            9000,
            WindowOptions { time: EventTime::Field("T".into()), ..by_field() },
            "no field `T`",
        ),
        (&stream, 9000, unit(TimeUnit::Seconds), "not between 1678 and 2261"),
        (&stream, 9000, unit(TimeUnit::Micros), "time unit `ms`"),
        (&stream, 90_000, WindowOptions { max_bytes: 4000, ..by_field() }, "size limit of 4000"),
        (&stream, 9000, sampled(0.0), "sample rate"),
        (
            &stream,
            9000,
            WindowOptions { segments: Some((gps(0)..gps(5000)).into()), ..by_field() },
            "as GPS seconds",
        ),
        (&queue, 9000, by_field(), "a queue has no"),
        (&missing, 9000, by_field(), "there is no stream"),
    ] {
        let error = window(stream, at(0)..at(until), options).await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }

    let text = window(&stream, at(0)..at(1), by_field()).await.unwrap().cursor().to_string();
    assert!(text.replacen("akw1.1", "akw1.2", 1).parse::<WindowCursor>().is_err());
    let (other, every) = (log_of([event(0)]).await, Duration::from_secs(1));
    let foreign = Windows::resume(&other, &text.parse().unwrap(), None, every, by_field()).await;
    assert_eq!(foreign.err().unwrap().kind(), ErrorKind::Cursor);
}

#[tokio::test]
async fn a_slot_at_an_edge_is_filled_from_beyond_it() {
    let (_folder, stream) = embedded();
    for second in 0..9 {
        write_all(&stream, [event(second * 1000 + 700)]).await;
    }
    let cut = window(&stream, at(1500)..at(5500), sampled(1.0)).await.unwrap();
    assert_eq!(
        (cut.report().verdict, times(cut.rows())),
        (Verdict::Complete, vec![1700, 2700, 3700, 4700])
    );

    let stream = log_of([0, 1000, 1999, 3000].map(event)).await;
    let every = Duration::from_secs(2);
    let mut windows =
        Windows::open(&stream, at(0), Some(at(4000)), every, sampled(1.0)).await.unwrap();
    for count in [3, 1] {
        let report = windows.next().await.unwrap().unwrap().report().clone();
        assert_eq!((report.verdict, report.count, report.late), (Verdict::Complete, count, 0));
    }
}

#[tokio::test]
async fn a_resumed_series_remembers_retention_and_a_stop_between_windows_is_not_the_end() {
    let log = Scripted::log(1);
    write_all(&log.stream(), (0..10).map(|n| event(n * 1000))).await;
    log.expire(0, 5);
    let (stream, every, options) = (log.stream(), Duration::from_secs(2), WindowOptions::default);
    let mut windows = Windows::open(&stream, at(0), None, every, options()).await.unwrap();
    let cursor = windows.next().await.unwrap().unwrap().cursor().to_string().parse().unwrap();
    let mut windows = Windows::resume(&stream, &cursor, None, every, options()).await.unwrap();
    assert_eq!(gaps(&windows.next().await.unwrap().unwrap()), [(2000, 4000)]);
    windows.stopper().cancel();
    assert_eq!(windows.next().await.unwrap().unwrap().report().ending, Ending::Cancelled);
}
