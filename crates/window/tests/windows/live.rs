//! Windows that wait. Timeouts are either far longer than a test or not waited out early.

use std::time::Duration;

use ackline::{Record, Time};
use ackline_testkit::{numbered::write_all, scripted::Scripted};
use ackline_window::{Ending, ShardState, Verdict, WindowOptions, Windows};
use tokio::time::timeout;

const MOMENT: Duration = Duration::from_millis(150);

/// The start of a second that has just begun, and a message so many seconds after it.
fn clock() -> (impl Fn(i64) -> Time, impl Fn(i64, u8) -> Record) {
    let start = Time::now().millis() / 1000;
    let at = move |seconds: i64| Time::from_millis((start + seconds) * 1000);
    (at, move |seconds, key| Record::new("x").key(vec![key]).time(at(seconds)))
}

fn patient() -> WindowOptions {
    WindowOptions { latency_timeout: Duration::from_secs(3600), ..Default::default() }
}

#[tokio::test]
async fn a_window_waits_for_its_slowest_key_and_ends_once_it_is_covered() {
    let (stream, (at, event)) = (Scripted::log(2).stream(), clock());
    let expect_keys = vec![vec![0].into(), vec![1].into()];
    let options = WindowOptions { sample_rate: Some(1.0), expect_keys, ..patient() };
    let mut windows =
        Windows::open(&stream, at(0), None, Duration::from_secs(2), options).await.unwrap();
    let first = if at(0).millis() % 2000 == 0 { 0 } else { -1 };
    write_all(&stream, (first..9).map(|second| event(second, 0)).chain([event(first, 1)])).await;
    assert!(timeout(MOMENT, windows.next()).await.is_err());

    write_all(&stream, (first + 1..first + 4).map(|second| event(second, 1))).await;
    for since in [first, first + 2] {
        let report = windows.next().await.unwrap().unwrap().report().clone();
        assert_eq!((report.since, report.verdict, report.count), (at(since), Verdict::Complete, 4));
        write_all(&stream, [event(first, 1)]).await;
        assert_eq!(report.late, usize::from(since > first));
    }
}

#[tokio::test]
async fn an_idle_shard_holds_a_window_until_the_deadline_and_is_named() {
    let (stream, (at, event)) = (Scripted::log(2).stream(), clock());
    write_all(&stream, (0..9).map(|second| event(second, 0))).await;
    let options = WindowOptions {
        latency_timeout: MOMENT,
        lateness: Some(Duration::ZERO),
        ..Default::default()
    };
    let report =
        ackline_window::window(&stream, at(0)..at(1), options).await.unwrap().report().clone();
    assert!(Time::now().millis() >= at(1).millis() + 150);
    assert_eq!(
        (report.verdict, report.ending, report.shards[1].state),
        (Verdict::Settled, Ending::Deadline, ShardState::Idle)
    );
    assert!(report.reason.contains("nothing later has come on shard 1"), "{}", report.reason);
}

#[tokio::test]
async fn a_stop_gives_what_there_is_as_partial_and_no_more_windows() {
    let (stream, (at, event)) = (Scripted::log(1).stream(), clock());
    write_all(&stream, [event(0, 0)]).await;
    let mut windows =
        Windows::open(&stream, at(0), None, Duration::from_secs(1), patient()).await.unwrap();
    assert!(timeout(MOMENT, windows.next()).await.is_err());
    windows.stopper().cancel();
    let report = windows.next().await.unwrap().unwrap().report().clone();
    assert_eq!(
        (report.verdict, report.ending, report.count),
        (Verdict::Partial, Ending::Cancelled, 1)
    );
    assert!(windows.next().await.unwrap().is_none());
}

#[tokio::test]
async fn a_window_that_expects_nothing_still_waits_for_its_end() {
    let (stream, (at, _)) = (Scripted::log(1).stream(), clock());
    let options = WindowOptions {
        sample_rate: Some(1.0),
        segments: Some((at(-9)..at(-8)).into()),
        ..patient()
    };
    let window = ackline_window::window(&stream, at(0)..at(2), options).await.unwrap();
    assert!(Time::now() >= at(2) && window.report().verdict == Verdict::Complete);
}
