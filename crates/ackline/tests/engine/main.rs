//! The engine against the scripted back end, and the conformance suite on the embedded log.
//!
//! Tests on the scripted back end run with Tokio's clock paused, so their waits cost nothing.

mod allocations;
mod codecs;
mod embedded;
mod figures;
mod groups;
mod histories;
mod history_files;
mod leases;
mod pipes;
mod reading;
mod retries;
mod runs;
mod writing;

use std::time::Duration;

use ackline::{Reader, ReaderOptions};
use ackline_testkit::{numbered::write, scripted::Scripted};

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

async fn sleep(count: u64) {
    tokio::time::sleep(seconds(count)).await;
}

/// The back end, with the numbers up to `count` written.
async fn filled(back_end: Scripted, count: u64) -> Scripted {
    write(&back_end.stream(), 0..count).await;
    back_end
}

async fn open(back_end: &Scripted, options: ReaderOptions) -> Reader {
    back_end.stream().reader(options).await.unwrap()
}

fn group() -> ReaderOptions {
    ReaderOptions::group("g")
}

/// For a queue, which has no other end.
fn until_idle() -> ReaderOptions {
    ReaderOptions { idle: Some(seconds(2)), ..Default::default() }
}
