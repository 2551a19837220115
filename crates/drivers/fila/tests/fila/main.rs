//! The driver against Fila servers: run `eval "$(scripts/servers up fila)"` first.
//!
//! The tests under `served` use the servers that the environment names, which may be real. The others
//! start doubles of their own, to count calls and to cause faults.

mod batching;
mod clusters;
#[path = "../../src/delivered.rs"]
mod delivered;
mod faults;
mod frames;
mod leases;
mod security;
mod served;

use std::time::Duration;

use ackline::{CreateSpec, Message, Reader, ReaderOptions, Stream};
use fila_double::{Dialect, Double, Settings};
use tokio::time::timeout;

/// How long a test waits for what must happen.
const PATIENCE: Duration = Duration::from_secs(60);

/// Longer than the visibility timeout of a queue that states none.
const LEASE: Duration = Duration::from_secs(31);

const DIALECTS: [Dialect; 3] = [Dialect::Base, Dialect::Batch, Dialect::Binary];

/// Runs a test for each dialect, side by side.
async fn on_each<F: Future<Output = ()>>(test: impl Fn(Dialect) -> F) {
    let all = futures_util::future::join_all(DIALECTS.map(test));
    timeout(2 * PATIENCE, all).await.expect("the test ends");
}

/// The queue `orders` on a server.
fn orders(server: impl std::fmt::Display, options: &str) -> Stream {
    Stream::new(&format!("fila://{server}/orders?{options}")).unwrap()
}

/// A double with the queue `orders`.
async fn start(dialect: Dialect, options: &str) -> (Double, Stream) {
    let double = Double::start(dialect, Settings::default()).await.unwrap();
    let stream = orders(double.address(), options);
    stream.create(&CreateSpec::default()).await.unwrap();
    (double, stream)
}

async fn reader(stream: &Stream) -> Reader {
    stream.reader(ReaderOptions::default()).await.unwrap()
}

async fn reader_of(stream: &Stream, count: u64) -> Reader {
    stream.reader(ReaderOptions { limit: Some(count), ..Default::default() }).await.unwrap()
}

async fn next(reader: &Reader) -> Message {
    timeout(PATIENCE, reader.next()).await.expect("a message comes").unwrap().unwrap()
}

async fn depth(stream: &Stream) -> u64 {
    stream.info().await.unwrap().listing.messages.unwrap()
}

async fn detail(stream: &Stream, name: &str) -> u64 {
    stream.info().await.unwrap().details[name].parse().unwrap()
}

/// Waits for a condition that another task makes true.
async fn until(mut condition: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(PATIENCE, wait).await.expect("the condition comes true");
}

/// Waits for a condition while the reader is asked for a message, which must not come.
async fn nothing_until(reader: &Reader, condition: impl AsyncFnMut() -> bool) {
    tokio::select! {
        message = reader.next() => panic!("{message:?} was handed over"),
        () = until(condition) => {}
    }
}
