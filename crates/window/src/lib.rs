//! Everything between two times in a log, with a verdict on whether it is complete.
//!
//! ```
//! use ackline::{Stream, WriterOptions};
//! use ackline_window::{EventTime, Verdict, WindowOptions, window};
//!
//! # #[tokio::main] async fn main() -> ackline::Result<()> {
//! # let folder = tempfile::tempdir().unwrap();
//! # let stream = Stream::new(&format!("file://{}/feed", folder.path().display()))?;
//! let samples = ["12:00:02", "12:00:00", "12:00:03"].map(|at| format!(r#"{{"at":"2024-03-01T{at}Z"}}"#));
//! stream.writer(WriterOptions::default()).await?.send_many(samples).await?;
//!
//! let time = EventTime::Field("at".into());
//! let options = WindowOptions { time, sample_rate: Some(1.0), ..Default::default() };
//! let span = "2024-03-01 12:00:00".parse()?.."2024-03-01 12:00:04".parse()?;
//! let window = window(&stream, span, options).await?;
//!
//! assert_eq!((window.rows().len(), window.report().verdict), (3, Verdict::Partial));
//! assert_eq!(window.report().gaps.spans()[0].start.to_string(), "2024-03-01T12:00:01Z");
//! # Ok(()) }
//! ```
//!
//! A window is read with no group and commits nothing, so any number of processes can read at once.

mod channels;
mod cursor;
mod feed;
mod options;
mod report;
mod rows;
mod segments;
mod series;
mod slots;
mod sorter;
mod stamp;
mod timeline;
mod window;

pub use cursor::WindowCursor;
pub use options::{EventTime, SeekClock, WindowOptions};
pub use report::{Ending, Report, ShardReport, ShardState, Verdict};
pub use rows::{Row, Rows};
pub use segments::Segments;
pub use series::{Windows, window};
pub use timeline::{Cell, Cover};
pub use window::Window;

/// The time that is this many nanoseconds after 1970, or the nearest that there is.
fn time_at(nanos: i128) -> ackline::Time {
    ackline::Time::from_nanos(nanos.clamp(i128::from(i64::MIN) + 1, i64::MAX.into()) as i64)
}

/// Nanoseconds since 1970, wide enough for any sum or difference.
fn nanos(time: ackline::Time) -> i128 {
    time.nanos().into()
}

fn later(time: ackline::Time, by: std::time::Duration) -> ackline::Time {
    time_at(nanos(time) + by.as_nanos() as i128)
}
