//! Numbered messages, so that a test can account for every one.

use std::ops::Range;

use ackline::{Message, Reader, Record, Stream, WriterOptions};

/// No numbers, to compare with.
pub const NOTHING: [u64; 0] = [];

/// A message whose value is its number.
pub fn record(number: u64) -> Record {
    Record::new(number.to_string())
}

/// The number in a message made by [`record`].
pub fn number(message: &Message) -> u64 {
    message.json().unwrap()
}

/// Writes these numbers under one key, which keeps them in one shard and in order.
pub async fn write(stream: &Stream, numbers: Range<u64>) {
    write_all(stream, numbers.map(|number| record(number).key("key"))).await;
}

/// Writes these messages with a writer of its own.
pub async fn write_all(stream: &Stream, records: impl IntoIterator<Item = Record>) {
    let writer = stream.writer(WriterOptions::default()).await.unwrap();
    writer.send_many(records).await.unwrap();
    writer.close().await.unwrap();
}

/// The next `count` messages, unacked.
pub async fn take(reader: &Reader, count: usize) -> Vec<Message> {
    let mut messages = Vec::new();
    while messages.len() < count {
        let got = messages.len();
        messages
            .push(reader.next().await.unwrap().unwrap_or_else(|| panic!("only {got} of {count}")));
    }
    messages
}

/// Reads and acks to the end, closes the reader, and gives the numbers in the order read.
pub async fn drain(reader: Reader) -> Vec<u64> {
    let mut numbers = Vec::new();
    while let Some(message) = reader.next().await.unwrap() {
        numbers.push(number(&message));
        message.ack();
    }
    reader.close().await.unwrap();
    numbers
}

/// The numbers in rising order, repeats included.
pub fn sorted(numbers: impl IntoIterator<Item = u64>) -> Vec<u64> {
    let mut numbers: Vec<u64> = numbers.into_iter().collect();
    numbers.sort_unstable();
    numbers
}
