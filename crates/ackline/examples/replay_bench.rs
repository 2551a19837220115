//! Runs one case of `bench/suites/replay.py`, and prints what it counted and how long that took.
//! Opening and closing, with its sync, are timed.

use std::{error::Error, time::Instant};

use ackline::{History, ReaderOptions, Stream};

const USAGE: &str = "usage: replay_bench STREAM MOST read GROUP [HISTORY]
       replay_bench STREAM MOST replay HISTORY";

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [stream, most, action, rest @ ..] = &arguments[..] else { return Err(USAGE.into()) };
    let (stream, most, began) = (Stream::new(stream)?, most.parse()?, Instant::now());
    let reader = match (action.as_str(), rest) {
        ("read", [group, history @ ..]) => {
            let record = history.first().map(Into::into);
            stream.reader(ReaderOptions { record, ..ReaderOptions::group(group) }).await?
        }
        ("replay", [history]) => {
            History::open(history).await?.replay(&stream, 1, ReaderOptions::default()).await?
        }
        _ => return Err(USAGE.into()),
    };
    let mut messages = 0;
    while let Some(batch) = reader.next_batch_of(most).await? {
        messages += batch.len();
        batch.ack();
    }
    reader.close().await?;
    println!("{messages} {}", began.elapsed().as_secs_f64());
    Ok(())
}
