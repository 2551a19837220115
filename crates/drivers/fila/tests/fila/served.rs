//! What must hold on a real server as on the double.

use std::time::{Duration, Instant};

use ackline::{
    CreateSpec, ErrorKind, HandlerError, ReaderOptions, Record, RunOptions, Status, Stream,
    WriterOptions, async_trait,
};
use ackline_testkit::{
    conformance::{Ends, Subject},
    numbered::{drain, number, record, sorted, take, write, write_all},
};

use crate::{depth, detail, next, nothing_until, reader, reader_of, until};

const BY_KEY: &str = r#"on_enqueue=function on_enqueue(msg)
    return { fairness_key = msg.headers["ackline-key"] or "default" } end"#;

/// A hook that makes a dead letter if a condition holds.
fn dead_if(condition: &str) -> String {
    format!(
        r#"on_failure=function on_failure(msg)
            if {condition} then return {{ action = "dlq" }} end return {{ action = "retry" }} end"#
    )
}

/// The server that a variable names, as `host:port` and maybe `?options`.
struct Served(&'static str);

impl Served {
    fn stream(&self, queue: &str, options: &str) -> Stream {
        let server = std::env::var(self.0).expect("`scripts/servers up fila` names the servers");
        let (host, own) = server.split_once('?').unwrap_or((&server, ""));
        Stream::new(&format!("fila://{host}/{queue}?{own}&{options}")).unwrap()
    }

    /// A new queue, and the name by which to open it again.
    async fn made(&self, options: &str) -> (Stream, String) {
        let name = format!("test-{:x}", fastrand::u64(..));
        let stream = self.stream(&name, options);
        stream.create(&CreateSpec::default()).await.unwrap();
        (stream, name)
    }
}

#[async_trait]
impl Subject for Served {
    async fn create(&self) -> Ends {
        self.made("visibility_timeout=10s").await.0.into()
    }

    fn missing(&self) -> Stream {
        self.stream("missing", "")
    }

    /// Single calls overtake each other.
    fn keeps_order(&self) -> bool {
        false
    }

    fn oversize(&self) -> usize {
        16 << 20
    }
}

async fn queues_are_made_listed_described_and_deleted(server: &Served) {
    let name = format!("a b/ü%25{:x}", fastrand::u64(..));
    let stream = server.stream(&name, "");
    stream.create(&CreateSpec::default()).await.unwrap();
    let again = stream.create(&CreateSpec::default()).await;
    assert_eq!(again.unwrap_err().kind(), ErrorKind::Conflict);
    write(&stream, 0..3).await;
    let reader = reader(&stream).await;
    take(&reader, 3).await;
    let described = (detail(&stream, "in_flight").await, detail(&stream, "consumers").await);
    assert_eq!((depth(&stream).await, described), (3, (3, 1)));
    reader.close().await.unwrap();

    let listed = async || {
        let all = server.stream("", "").list().await.unwrap().into_iter();
        let ours = all.filter(|queue| queue.address.starts_with(stream.name()));
        ours.map(|queue| (queue.address, queue.messages.unwrap())).collect::<Vec<_>>()
    };
    let address = stream.name().to_owned();
    assert_eq!(listed().await, [(address.clone(), 3), (format!("{address}.dlq"), 0)]);
    assert_eq!(Stream::new(&address).unwrap().name(), address);
    stream.delete().await.unwrap();
    assert_eq!(listed().await, []);
    assert_eq!(stream.delete().await.unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(stream.info().await.unwrap_err().kind(), ErrorKind::NotFound);

    let broken = server.stream(&name, "on_failure=function on_failure(");
    let refusal = broken.create(&CreateSpec::default()).await.unwrap_err();
    assert!(refusal.message().contains("lua"), "{refusal}");
}

async fn a_deleted_queue_is_one_error_alone_in_a_batch_and_for_a_reader(server: &Served) {
    let (stream, _) = server.made("").await;
    let writer = stream.writer(WriterOptions::default()).await.unwrap();
    let reader = reader(&stream).await;
    nothing_until(&reader, async || detail(&stream, "consumers").await == 1).await;
    stream.delete().await.unwrap();

    let alone = writer.send("alone").await.unwrap_err();
    assert_eq!(alone.kind(), ErrorKind::NotFound);
    let together = writer.send_many((0..5).map(record)).await.unwrap_err();
    assert_eq!(together.receipts.count(Status::Failed), 5);
    for receipt in together.receipts.iter() {
        assert_eq!(receipt.error().unwrap().to_string(), alone.to_string());
    }
    assert_eq!(reader.next().await.unwrap_err().to_string(), alone.to_string());
}

async fn a_hook_makes_the_key_the_fairness_key(server: &Served) {
    let (stream, _) = server.made(BY_KEY).await;
    let forged = record(2).header("ackline-key", "forged");
    write_all(&stream, [record(0).key("acme"), record(1).key("ü"), forged.clone()]).await;
    let mut messages = take(&reader(&stream).await, 3).await;
    messages.sort_by_key(number);
    let keys = messages.iter().map(|message| message.fairness_key().unwrap());
    assert_eq!(keys.collect::<Vec<_>>(), ["acme", "ü", "default"]);
    let read = Record::from(messages[2].record());
    assert_eq!((read.key, read.headers), (None, forged.headers));
}

async fn a_nack_tells_the_hook_its_reason_and_attempts(server: &Served) {
    let (stream, name) = server.made(&dead_if(r#"msg.attempts >= 2 and msg.error == "bad""#)).await;
    write(&stream, 7..8).await;
    let reader = reader(&stream).await;
    for (attempt, reason) in [(1, "bad"), (2, "busy"), (3, "bad")] {
        let message = next(&reader).await;
        assert_eq!(message.attempt(), attempt);
        message.because(reason).nack();
    }
    let letters = server.stream(&format!("{name}.dlq"), "");
    assert_eq!(drain(reader_of(&letters, 1).await).await, [7]);
    assert_eq!(depth(&stream).await, 0);
}

async fn a_nack_waits_out_its_delay_although_the_server_cannot(server: &Served) {
    let (stream, _) = server.made("visibility_timeout=1s").await;
    write(&stream, 0..1).await;
    let (reader, delay) = (reader(&stream).await, Duration::from_secs(3));
    let first = next(&reader).await;
    let nacked = Instant::now();
    first.nack_after(delay);
    assert_eq!(next(&reader).await.id(), first.id());
    assert!(nacked.elapsed() >= delay);
}

async fn a_run_that_gives_up_nacks_that_message_with_the_cause_and_no_other(server: &Served) {
    let (stream, name) = server.made(&dead_if(r#"msg.error == "no stock""#)).await;
    write(&stream, 0..20).await;
    let reader = reader(&stream).await;
    let options = RunOptions { max_attempts: 2, ..Default::default() };
    let ran = reader.run(options, |_| async { Err(HandlerError::from("no stock")) }).await;
    assert_eq!(ran.unwrap_err().kind(), ErrorKind::Handler);
    reader.close().await.unwrap();
    let letters = server.stream(&format!("{name}.dlq"), "");
    assert_eq!((depth(&stream).await, depth(&letters).await), (19, 1));
}

async fn closing_makes_no_dead_letter_of_what_nobody_tried(server: &Served) {
    let (stream, name) = server.made(&format!("visibility_timeout=2s&{}", dead_if("true"))).await;
    write(&stream, 0..50).await;
    let reader = reader(&stream).await;
    take(&reader, 10).await;
    reader.close().await.unwrap();
    assert_eq!(depth(&server.stream(&format!("{name}.dlq"), "")).await, 0);
    assert_eq!(sorted(drain(reader_of(&stream, 50).await).await), Vec::from_iter(0..50));
}

async fn a_copy_of_a_message_in_hand_is_not_handed_over(server: &Served) {
    let (stream, _) = server.made("visibility_timeout=1s").await;
    write(&stream, 0..1).await;
    let reader = reader(&stream).await;
    let message = next(&reader).await;
    // Several timeouts, and longer than the engine holds a message unless it extends that.
    assert!(tokio::time::timeout(Duration::from_secs(7), reader.next()).await.is_err());
    assert!(message.is_held());
    message.ack();
    nothing_until(&reader, async || depth(&stream).await == 0).await;
}

async fn a_dropped_message_comes_again_to_the_same_reader(server: &Served) {
    let (stream, _) = server.made("visibility_timeout=1s").await;
    write(&stream, 0..1).await;
    let reader = reader(&stream).await;
    drop(next(&reader).await);
    assert!(next(&reader).await.attempt() > 1);
}

async fn a_slow_reader_handles_each_message_once_and_empties_the_queue(server: &Served) {
    let (stream, _) = server.made("visibility_timeout=1s").await;
    write_all(&stream, (0..200).map(|n| record(n).header("padding", "x".repeat(2000)))).await;
    let (reader, mut seen) = (reader(&stream).await, Vec::new());
    while seen.len() < 200 {
        let message = next(&reader).await;
        tokio::time::sleep(Duration::from_millis(20)).await;
        seen.push(number(&message));
        message.ack();
    }
    assert_eq!(sorted(seen), Vec::from_iter(0..200));
    nothing_until(&reader, async || depth(&stream).await == 0).await;
}

async fn the_largest_message_that_passes_the_check_comes_back(server: &Served) {
    let (stream, _) = server.made("").await;
    let writer = stream.writer(WriterOptions::default()).await.unwrap();
    let refusal = writer.send(vec![7; 17 << 20]).await.unwrap_err();
    let figures: Vec<usize> = refusal.message().split(' ').flat_map(str::parse).collect();
    let largest = figures[1] - (figures[0] - (17 << 20));
    assert!(largest > 4_190_000, "{refusal}");
    assert_eq!(writer.send(vec![7; largest + 1]).await.unwrap_err().kind(), ErrorKind::TooLarge);
    writer.send(vec![7; largest]).await.unwrap();
    let reader = reader(&stream).await;
    assert!(next(&reader).await.value().unwrap() == vec![7; largest]);
    stream.delete().await.unwrap();
}

async fn a_reader_takes_nothing_before_it_reads_and_leaves_when_it_closes(server: &Served) {
    let (stream, _) = server.made("").await;
    write(&stream, 0..1).await;
    let reader = stream.reader(ReaderOptions::default()).await.unwrap();
    assert_eq!(detail(&stream, "in_flight").await, 0);
    next(&reader).await.ack();
    reader.close().await.unwrap();
    assert_eq!(depth(&stream).await, 0);
    until(async || detail(&stream, "consumers").await == 0).await;
}

macro_rules! served {
    ($module:ident, $variable:literal) => {
        mod $module {
            ackline_testkit::conformance!(super::Served($variable));
            served!($variable:
                queues_are_made_listed_described_and_deleted
                a_deleted_queue_is_one_error_alone_in_a_batch_and_for_a_reader
                a_hook_makes_the_key_the_fairness_key
                a_nack_tells_the_hook_its_reason_and_attempts
                a_nack_waits_out_its_delay_although_the_server_cannot
                a_run_that_gives_up_nacks_that_message_with_the_cause_and_no_other
                closing_makes_no_dead_letter_of_what_nobody_tried
                a_copy_of_a_message_in_hand_is_not_handed_over
                a_dropped_message_comes_again_to_the_same_reader
                a_slow_reader_handles_each_message_once_and_empties_the_queue
                the_largest_message_that_passes_the_check_comes_back
                a_reader_takes_nothing_before_it_reads_and_leaves_when_it_closes
            );
        }
    };
    ($variable:literal: $($trial:ident)*) => {$(
        #[test]
        fn $trial() {
            ackline_testkit::conformance::run(super::$trial(&super::Served($variable)));
        }
    )*};
}

served!(fila, "ACKLINE_TEST_FILA");
served!(batch, "ACKLINE_TEST_FILA_BATCH");
served!(binary, "ACKLINE_TEST_FILA_BINARY");
