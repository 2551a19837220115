//! Outages, made by the fault proxy in front of the emulator.

use std::{collections::HashSet, time::Duration};

use ackline::{ErrorKind, Record, Status, WriterOptions};
use ackline_testkit::proxy::Proxy;

use crate::account::{Scratch, numbered, read, reader, soon, text, until, write};

/// Ends a fault once clients have given up on `count` connections and made others.
async fn heal_after_retries(proxy: &Proxy, count: usize) {
    let before = proxy.connections();
    until(async || proxy.connections() >= before + count).await;
    proxy.heal();
}

fn numbers(records: &[Record]) -> Vec<usize> {
    records.iter().map(|record| text(record).parse().unwrap()).collect()
}

#[tokio::test]
async fn a_writer_and_a_reader_carry_on_through_a_restart_and_a_freeze() {
    let queue = Scratch::queue("?lease=3s").await;
    let ((to, sends), (from, receives)) = (queue.behind_proxy(), queue.behind_proxy());
    let (writer, reader) =
        (to.writer(WriterOptions::default()).await.unwrap(), reader(&from).await);
    let mut records = numbered(90);
    let mut seen = HashSet::new();
    for (round, fault) in (1..).zip([Proxy::cut, Proxy::refuse, Proxy::freeze]) {
        fault(&sends);
        fault(&receives);
        let sending = async { drop(writer.send_many(records.by_ref().take(30)).await.unwrap()) };
        let reading = async {
            while seen.len() < round * 30 {
                let message = reader.next().await.unwrap().unwrap();
                seen.insert(message.value().unwrap().to_vec());
                message.ack();
            }
        };
        // A freeze ends only after a request has timed out: three sends open three connections.
        let retries = if round == 1 { [0, 0] } else { [4, 2] };
        let healing = async {
            tokio::join!(
                heal_after_retries(&sends, retries[0]),
                heal_after_retries(&receives, retries[1])
            )
        };
        soon(async { tokio::join!(sending, reading, healing) }).await;
    }
    writer.close().await.unwrap();
    reader.close().await.unwrap();
    assert_eq!(seen, numbered(90).map(|record| text(&record).into()).collect());
}

#[tokio::test]
async fn one_key_stays_in_order_through_a_freeze() {
    for stream in [Scratch::queue(".fifo").await, Scratch::subscription(".fifo", true).await] {
        let (proxied, proxy) = stream.behind_proxy();
        let writer = proxied.writer(WriterOptions::default()).await.unwrap();
        for (number, record) in numbered(100).enumerate() {
            if number == 50 {
                writer.flush().await.unwrap();
                proxy.freeze();
            }
            writer.submit(record.key("k")).await.unwrap();
        }
        heal_after_retries(&proxy, 2).await;
        soon(writer.close()).await.unwrap();
        assert_eq!(numbers(&read(&stream, 100).await), (0..100).collect::<Vec<_>>());
        stream.emptied().await;
    }
}

#[tokio::test]
async fn a_lost_reply_stores_a_fifo_message_once_and_a_standard_one_twice() {
    for (suffix, copies) in [(".fifo", 1), ("", 2)] {
        let queue = Scratch::queue(suffix).await;
        let (proxied, proxy) = queue.behind_proxy();
        proxy.drop_reply_to("SendMessageBatch");
        write(&proxied, &["once".into()]).await;
        assert_eq!(proxy.dropped_replies(), 1);
        assert_eq!(queue.info().await.unwrap().listing.messages, Some(copies));
    }
}

#[tokio::test]
async fn an_ack_whose_reply_is_lost_still_counts() {
    let queue = Scratch::queue("").await;
    write(&queue, &["a".into()]).await;
    let (proxied, proxy) = queue.behind_proxy();
    proxy.drop_reply_to("DeleteMessageBatch");
    read(&proxied, 1).await;
    assert_eq!(proxy.dropped_replies(), 1);
    queue.emptied().await;
}

#[tokio::test]
async fn a_send_that_times_out_is_unknown_and_nothing_follows_it() {
    let queue = Scratch::queue(".fifo").await;
    let (proxied, proxy) = queue.behind_proxy();
    let options = WriterOptions { timeout: Duration::from_secs(5), ..WriterOptions::default() };
    let writer = proxied.writer(options).await.unwrap();
    proxy.freeze();
    let receipts = soon(writer.send_many(numbered(3))).await.unwrap_err().receipts;
    let statuses: Vec<_> = receipts.iter().map(|receipt| receipt.status()).collect();
    assert_eq!(statuses, [Status::Unknown, Status::Failed, Status::Failed]);
    assert_eq!(receipts.get(0).unwrap().error().unwrap().kind(), ErrorKind::Connection);
    proxy.heal();
    write(&queue, &["9".into()]).await;
    until(async || queue.info().await.unwrap().listing.messages == Some(2)).await;
    assert_eq!(numbers(&read(&queue, 2).await).into_iter().collect::<HashSet<_>>(), [0, 9].into());
}
