//! Windows on the embedded log, and on the scripted back end for several shards and for faults.

mod channels;
mod live;
mod oracle;
mod segments;
mod stored;

use ackline::{Record, Stream, Time, TimeUnit};
use ackline_window::{EventTime, Rows, Window, WindowOptions};

/// A whole hour in 2023, in Unix milliseconds.
const BASE: i64 = 1_699_999_200_000;

fn at(millis: i64) -> Time {
    Time::from_millis(BASE + millis)
}

/// A message whose own time and whose field `t` are both this long after the base.
fn event(millis: i64) -> Record {
    Record::new(format!(r#"{{"t":{}}}"#, BASE + millis)).time(at(millis))
}

fn by_field() -> WindowOptions {
    let (time, time_unit) = (EventTime::Field("t".into()), Some(TimeUnit::Millis));
    WindowOptions { time, time_unit, ..Default::default() }
}

fn times(rows: &Rows) -> Vec<i64> {
    rows.iter().map(|row| row.time.millis() - BASE).collect()
}

fn gaps(window: &Window) -> Vec<(i64, i64)> {
    let spans = window.report().gaps.spans().iter();
    spans.map(|gap| (gap.start.millis() - BASE, gap.end.millis() - BASE)).collect()
}

fn embedded() -> (tempfile::TempDir, Stream) {
    let folder = tempfile::tempdir().unwrap();
    let address = format!("file://{}/s?durability=os", folder.path().display());
    (folder, Stream::new(&address).unwrap())
}
