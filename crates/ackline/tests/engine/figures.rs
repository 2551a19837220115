use ackline::{
    ErrorKind, HandlerError, ReaderFigures, ReaderOptions, RunOptions, WriterOptions, figures,
};
use ackline_testkit::{
    numbered::{number, record, take, write},
    scripted::{Call, Scripted, Step},
};

use crate::{filled, group, open, seconds, sleep};

async fn readers(back_end: &Scripted) -> ReaderFigures {
    let name = back_end.stream().name().to_owned();
    figures().await.readers.into_iter().find(|figures| figures.stream == name).unwrap()
}

#[tokio::test(start_paused = true)]
async fn the_oldest_unacked_message_is_aged_from_its_own_delivery() {
    let log = filled(Scripted::log(1), 10).await;
    let reader = open(&log, group()).await;
    let mut held = take(&reader, 2).await;
    sleep(100).await;
    held.extend(take(&reader, 2).await);
    sleep(7).await;
    let oldest = || reader.oldest_unacked().map(|oldest| (oldest.offset, oldest.age.as_secs()));
    held[0].ack();
    held[2].ack();
    assert_eq!(oldest(), Some((Some(1), 107)));
    assert_eq!(reader.oldest_unacked().unwrap().place, held[1].place());
    held[1].ack();
    assert_eq!(oldest(), Some((Some(3), 7)));
    held[3].ack();
    assert_eq!(oldest(), None, "what is only prefetched is not in hand");
}

#[tokio::test(start_paused = true)]
async fn lag_counts_from_the_acked_prefix_in_a_group_and_from_delivery_without() {
    let log = filled(Scripted::log(1), 10).await;
    let member = open(&log, ReaderOptions { follow: true, ..group() }).await;
    let loner = open(&log, ReaderOptions::default()).await;
    let (held, _seen) = (take(&member, 4).await, take(&loner, 4).await);
    held[0].ack();
    held[2].ack();
    write(&log.stream(), 10..15).await;
    assert_eq!((member.lag().await.unwrap(), loner.lag().await.unwrap()), (Some(14), Some(11)));
}

#[tokio::test(start_paused = true)]
async fn counts_outlast_their_readers_and_gauges_do_not() {
    let log = filled(Scripted::log(1), 10).await;
    log.script(Call::Fetch, [Step::Fail(ErrorKind::Connection), Step::Fail(ErrorKind::Transient)]);
    let first = open(&log, ReaderOptions { limit: Some(4), ..group() }).await;
    let flaky = |message: ackline::Message| async move {
        let fails = number(&message) == 2 && message.attempt() < 3;
        if fails { Err(HandlerError::Failed("not yet".into())) } else { Ok(()) }
    };
    first.run(RunOptions::default(), flaky).await.unwrap();
    first.close().await.unwrap();

    let second = open(&log, group()).await;
    let _held = take(&second, 1).await;
    sleep(3).await;
    let sum = readers(&log).await;
    assert_eq!((sum.open, sum.delivered, sum.acked), (1, 5, 4));
    assert_eq!((sum.redelivered, sum.retries, sum.lag), (2, 2, Some(6)));
    assert_eq!(sum.oldest_unacked.unwrap().age, seconds(3));
    second.close().await.unwrap();
    let sum = readers(&log).await;
    assert_eq!((sum.open, sum.delivered, sum.lag, sum.oldest_unacked), (0, 5, None, None));
}

#[tokio::test(start_paused = true)]
async fn a_back_end_that_does_not_answer_costs_only_the_lag() {
    let log = filled(Scripted::log(1), 3).await;
    let reader = open(&log, group()).await;
    take(&reader, 1).await[0].ack();
    log.always(Call::Locate, Step::Wait(seconds(3600)));
    let sum = readers(&log).await;
    assert_eq!((sum.acked, sum.lag), (1, None));
}

#[tokio::test(start_paused = true)]
async fn a_queue_s_redeliveries_and_a_writer_s_retries_are_counted() {
    let queue = Scripted::queue(Scripted::LEASE);
    queue.script(Call::Send, [Step::Fail(ErrorKind::Transient)]);
    let writer = queue.stream().writer(WriterOptions::default()).await.unwrap();
    writer.send(record(0)).await.unwrap();
    let written = figures().await.writers.into_iter().find(|sum| sum.stream == writer.name());
    assert_eq!(written.map(|sum| (sum.open, sum.stored, sum.retries)), Some((1, 1, 1)));

    let reader = open(&queue, ReaderOptions::default()).await;
    take(&reader, 1).await[0].nack();
    let _again = take(&reader, 1).await;
    let sum = readers(&queue).await;
    assert_eq!((sum.delivered, sum.nacked, sum.redelivered), (2, 1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_stuck_reader_names_the_message_less_and_less_often() {
    // A subscriber for one thread would miss events whose call site another thread reached first.
    let file = tempfile::NamedTempFile::new().unwrap();
    tracing_subscriber::fmt().with_writer(file.reopen().unwrap()).init();
    let log = filled(Scripted::log(1), 3).await;
    let lines = || -> Vec<String> {
        let text = std::fs::read_to_string(&file).unwrap();
        text.lines().filter(|line| line.contains(log.stream().name())).map(String::from).collect()
    };
    let (member, loner) = (open(&log, group()).await, open(&log, ReaderOptions::default()).await);
    let (held, _unacked_for_good) = (take(&member, 3).await, take(&loner, 3).await);
    held[0].ack();
    sleep(59).await;
    assert_eq!(lines(), [""; 0]);
    sleep(200).await;
    held[1..].iter().for_each(ackline::Message::ack);
    sleep(1000).await;
    let said = lines();
    assert_eq!(said.len(), 3, "{said:?}");
    for (line, age) in said.iter().zip([60, 120, 240]) {
        assert!(line.contains("reader{stream=") && line.contains("group=\"g\""), "{line}");
        assert!(
            line.contains(&format!("offset 1 of shard 0 has been in hand for {age} s")),
            "{line}"
        );
    }
}
