//! The driver against a Temporal server: run `eval "$(scripts/servers up temporal)"` first.

mod access;
mod addresses;
mod conformance;
mod host;
mod limits;
mod outages;
mod peers;
mod producers;
mod reading;
mod runs;

use std::time::Duration;

use ackline::{Cursor, Error, Reader, ReaderOptions, Start, Status, Stream, Writer, WriterOptions};
use ackline_testkit::{
    conformance::run,
    numbered::{drain, number, record},
};

/// The numbers from a start point to the end as it stands.
async fn read(stream: &Stream, start: Start) -> Vec<u64> {
    drain(stream.reader(ReaderOptions { start, ..Default::default() }).await.unwrap()).await
}

async fn read_all(stream: &Stream) -> Vec<u64> {
    read(stream, Start::Beginning).await
}

async fn follow(stream: &Stream, start: Start) -> Reader {
    stream.reader(ReaderOptions { start, follow: true, ..Default::default() }).await.unwrap()
}

async fn take(reader: &Reader, count: usize) -> Vec<u64> {
    ackline_testkit::numbered::take(reader, count).await.iter().map(number).collect()
}

/// Why a reader cannot start after this cursor.
async fn refusal(stream: &Stream, cursor: &Cursor) -> Error {
    let start = Start::After(cursor.clone());
    stream.reader(ReaderOptions { start, ..Default::default() }).await.unwrap_err()
}

async fn writer(stream: &Stream) -> Writer {
    stream.writer(WriterOptions::default()).await.unwrap()
}

/// Sends these numbers, and gives how many were stored and how many were duplicates.
async fn send(writer: &Writer, numbers: std::ops::Range<u64>) -> (usize, usize) {
    let receipts = writer.send_many(numbers.map(record)).await.unwrap();
    (receipts.count(Status::Stored), receipts.count(Status::Duplicate))
}

fn numbers(range: std::ops::Range<u64>) -> Vec<u64> {
    range.collect()
}

#[track_caller]
fn assert_says(error: &Error, kind: ackline::ErrorKind, words: &str) {
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}

/// Waits for a condition that another task makes true.
async fn until(mut condition: impl AsyncFnMut() -> bool) {
    while !condition().await {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
