use std::time::Duration;

use ackline::{ErrorKind, Record, Time, TimeUnit};
use ackline_testkit::{numbered::write_all, scripted::Scripted};
use ackline_window::{EventTime, Window, WindowOptions, Windows, window};

fn gps(seconds: f64) -> Time {
    format!("gps:{}", 1_400_000_000.0 + seconds).parse().unwrap()
}

fn options(field: &str) -> WindowOptions {
    WindowOptions {
        time: EventTime::Field(field.into()),
        time_unit: Some(TimeUnit::Gps),
        ..Default::default()
    }
}

fn row(seconds: f64) -> String {
    format!(r#"{{"time":{},"snr":NaN}}"#, 1_400_000_000.0 + seconds)
}

fn message(field: &str, seconds: f64, a: &[f64], b: &str) -> Record {
    let a: Vec<String> = a.iter().copied().map(row).collect();
    let outer = 1_400_000_000.0 + seconds;
    format!(r#"{{"{field}":{outer},"features":{{"H1:A":[{}],"H1:B":[{b}]}}}}"#, a.join(",")).into()
}

fn channel(window: &Window, name: &str) -> Vec<Time> {
    window
        .channels()
        .unwrap()
        .get(name)
        .iter()
        .flat_map(|rows| rows.iter().map(|row| row.time))
        .collect()
}

#[tokio::test]
async fn rows_of_slots_are_chosen_by_their_own_time() {
    let stream = Scripted::log(1).stream();
    let slot = |n: i32| {
        message("timestamp", n.into(), &[f64::from(n) + 0.25, f64::from(n) + 0.75], "null")
    };
    write_all(&stream, (0..5).map(slot)).await;
    let found = window(&stream, gps(0.5)..gps(2.5), options("timestamp")).await.unwrap();
    assert_eq!(channel(&found, "H1:A"), [0.75, 1.25, 1.75, 2.25].map(gps));
    assert_eq!((found.report().count, found.channels().unwrap().len()), (2, 1));
}

#[tokio::test]
async fn a_batch_stamped_by_its_last_row_gives_rows_to_each_window_that_it_spans() {
    let stream = Scripted::log(1).stream();
    let batches =
        [message("time", 2.5, &[0.5, 1.5, 2.5], &row(1.0)), message("time", 3.0, &[3.0], "")];
    write_all(&stream, batches).await;
    let options = WindowOptions { lateness: Some(Duration::ZERO), ..options("time") };
    let mut windows =
        Windows::open(&stream, gps(0.0), Some(gps(3.0)), Duration::from_secs(1), options)
            .await
            .unwrap();
    for (a, b) in [(0.5, vec![]), (1.5, vec![gps(1.0)]), (2.5, vec![])] {
        let found = windows.next().await.unwrap().unwrap();
        assert_eq!(
            (channel(&found, "H1:A"), channel(&found, "H1:B"), found.late().len()),
            (vec![gps(a)], b, 0)
        );
    }
}

#[tokio::test]
async fn bare_rows_go_to_the_channel_that_they_name() {
    let stream = Scripted::log(1).stream();
    write_all(
        &stream,
        [r#"{"time":1400000000.5,"channel":"H1:A"}"#, r#"{"time":1400000001.5}"#].map(Record::from),
    )
    .await;
    let found = window(&stream, gps(0.0)..gps(1.0), options("time")).await.unwrap();
    assert_eq!(channel(&found, "H1:A"), [gps(0.5)]);
    let found = window(&stream, gps(0.0)..gps(2.0), options("time")).await.unwrap();
    assert_eq!(found.channels().unwrap_err().kind(), ErrorKind::Data);
}
