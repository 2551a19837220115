//! What is received stays ours until it is settled, and no longer.

use std::{sync::Arc, time::Duration};

use ackline::{ReaderOptions, Record, RunOptions};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::account::{Scratch, numbered, read, reader, soon, text, write};

#[tokio::test]
async fn messages_in_hand_outlast_their_lease_behind_a_slow_handler() {
    let queue = Scratch::queue("?lease=4s").await;
    write(&queue, &numbered(3).collect::<Vec<_>>()).await;
    let reader = reader(&queue).await;
    let mut attempts = Vec::new();
    for _ in 0..3 {
        let message = soon(reader.next()).await.unwrap().unwrap();
        sleep(Duration::from_secs(6)).await;
        attempts.push(message.attempt());
        message.ack();
    }
    reader.close().await.unwrap();
    assert_eq!(attempts, [1, 1, 1]);
    queue.emptied().await;
}

#[tokio::test]
async fn closing_gives_back_what_was_not_acked_without_waiting_for_the_lease() {
    let queue = Scratch::queue("?lease=1h").await;
    write(&queue, &numbered(25).collect::<Vec<_>>()).await;
    let mut seen = Vec::new();
    for count in [1, 4, 20] {
        seen.extend(
            read(&queue, count).await.iter().map(|record| text(record).parse::<u8>().unwrap()),
        );
    }
    seen.sort();
    assert_eq!(seen, (0..25).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_nack_comes_back_after_its_delay_with_a_higher_count() {
    let queue = Scratch::queue("?lease=1h").await;
    write(&queue, &["a".into()]).await;
    let reader = reader(&queue).await;
    let (message, delay) =
        (soon(reader.next()).await.unwrap().unwrap(), Duration::from_millis(1500));
    let nacked = Instant::now();
    message.nack_after(delay);
    assert_eq!(soon(reader.next()).await.unwrap().unwrap().attempt(), 2);
    assert!(nacked.elapsed() >= delay);
    reader.close().await.unwrap();
    let later = crate::account::reader(&queue).await;
    assert_eq!(soon(later.next()).await.unwrap().unwrap().attempt(), 3);
    later.close().await.unwrap();
}

#[tokio::test]
async fn a_nack_on_a_fifo_queue_comes_back_before_the_rest_of_its_key() {
    let queue = Scratch::queue(".fifo").await;
    write(&queue, &numbered(4).map(|record| record.key("k")).collect::<Vec<_>>()).await;
    let reader = reader(&queue).await;
    let mut seen = String::new();
    while seen.len() < 5 {
        let message = soon(reader.next()).await.unwrap().unwrap();
        seen += text(&Record::from(message.record()));
        if seen == "01" { message.nack() } else { message.ack() }
    }
    reader.close().await.unwrap();
    assert_eq!(seen, "01123");
    queue.emptied().await;
}

#[tokio::test]
async fn concurrent_handlers_keep_the_order_of_messages_with_no_key_on_a_fifo_queue() {
    let queue = Scratch::queue(".fifo").await;
    write(&queue, &numbered(25).collect::<Vec<_>>()).await;
    let reader =
        queue.reader(ReaderOptions { limit: Some(25), ..ReaderOptions::default() }).await.unwrap();
    let finished = Arc::new(Mutex::new(Vec::new()));
    let log = finished.clone();
    let run = reader.run(RunOptions { concurrency: 8, ..RunOptions::default() }, move |message| {
        let log = log.clone();
        async move {
            let number: u64 = text(&message.record().into()).parse()?;
            sleep(Duration::from_millis(50 - 2 * number)).await;
            log.lock().push(number);
            Ok(())
        }
    });
    soon(run).await.unwrap();
    reader.close().await.unwrap();
    assert_eq!(*finished.lock(), (0..25).collect::<Vec<_>>());
}
