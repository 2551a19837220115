//! Living with a server that has no flow control and extends no lease.

use std::time::Duration;

use ackline::{Message, Reader, Stream};
use ackline_testkit::numbered::{drain, number, record, sorted, take, write, write_all};
use fila_double::{Call, Dialect, Double};

use crate::{LEASE, depth, detail, next, nothing_until, on_each, reader, reader_of, start, until};

#[tokio::test]
async fn a_reader_that_stands_still_takes_only_what_the_transport_holds() {
    on_each(async |dialect| {
        let (_double, stream) = start(dialect, "").await;
        write_all(&stream, (0..400).map(|_| vec![0; 100_000].into())).await;
        let reader = reader(&stream).await;
        let _held = next(&reader).await;
        let mut leased = 0;
        until(async || {
            tokio::time::sleep(Duration::from_millis(500)).await;
            let now = detail(&stream, "in_flight").await;
            std::mem::replace(&mut leased, now) == now
        })
        .await;
        assert!(leased < 200, "{dialect:?}: {leased}");
    })
    .await;
}

#[tokio::test]
async fn copies_that_were_on_their_way_are_not_handed_over_after_the_ack() {
    on_each(async |dialect| {
        let (double, stream) = start(dialect, "").await;
        write(&stream, 0..1).await;
        let reader = reader(&stream).await;
        let message = next(&reader).await;
        for _ in 0..3 {
            double.advance(LEASE);
            until(async || detail(&stream, "in_flight").await == 1).await;
        }
        message.ack();
        reader.flush().await.unwrap();
        write(&stream, 1..2).await;
        assert_eq!((number(&next(&reader).await), reader.stats().stale_acks), (1, 0));
    })
    .await;
}

/// A message in hand whose lease has run out, with more behind it than the transport holds.
async fn lapsed(dialect: Dialect) -> (Double, Stream, Reader, Message) {
    let (double, stream) = start(dialect, "").await;
    let large = |n| record(n).header("padding", "x".repeat(60_000));
    write_all(&stream, (0..300).map(large)).await;
    let reader = reader(&stream).await;
    let late = next(&reader).await;
    double.advance(LEASE);
    (double, stream, reader, late)
}

#[tokio::test]
async fn a_late_ack_is_made_good_and_what_lapsed_in_the_transport_is_passed_over() {
    on_each(async |dialect| {
        let (double, stream, reader, late) = lapsed(dialect).await;
        late.ack();
        reader.flush().await.unwrap();
        assert_eq!((reader.stats().stale_acks, depth(&stream).await), (1, 300));

        let mut seen = vec![number(&late)];
        let read = async {
            loop {
                let message = next(&reader).await;
                seen.push(number(&message));
                message.ack();
            }
        };
        // The old subscription may have been leased a few more before it ended.
        let emptied = async {
            until(async || detail(&stream, "in_flight").await == depth(&stream).await).await;
            until(async || {
                tokio::time::sleep(Duration::from_secs(1)).await;
                reader.flush().await.unwrap();
                double.advance(LEASE);
                depth(&stream).await == 0
            })
            .await;
        };
        tokio::select! {
            () = read => {}
            () = emptied => {}
        }
        assert_eq!(sorted(seen), Vec::from_iter(0..300));
        assert!(double.calls(Call::Consume) > 1);
    })
    .await;
}

#[tokio::test]
async fn what_is_put_back_comes_next_and_the_server_hears_nothing() {
    let (double, stream) = start(Dialect::Binary, "").await;
    write(&stream, 0..2).await;
    let reader = reader(&stream).await;
    reader.next_batch().await.unwrap().unwrap().put_back();
    let again = take(&reader, 2).await;
    let seen: Vec<_> = again.iter().map(|message| (number(message), message.attempt())).collect();
    reader.close().await.unwrap();
    assert_eq!((seen, double.calls(Call::Nack)), (vec![(0, 1), (1, 1)], 0));
}

#[tokio::test]
async fn release_by_nack_gives_back_at_once_even_what_was_sent_ahead() {
    on_each(async |dialect| {
        let (double, stream) = start(dialect, "release=nack&visibility_timeout=1h").await;
        write(&stream, 0..20).await;
        let first = reader(&stream).await;
        let messages = take(&first, 2).await;
        messages[0].ack();
        first.close().await.unwrap();
        assert_eq!(double.reasons(), ["released"; 19]);
        let rest = drain(reader_of(&stream, 19).await).await;
        assert_eq!(sorted(rest.into_iter().chain([number(&messages[0])])), Vec::from_iter(0..20));
    })
    .await;
}

#[tokio::test]
async fn a_nack_has_a_reason_of_bounded_length_and_a_close_does_not_wait_for_its_delay() {
    on_each(async |dialect| {
        let (double, stream) = start(dialect, "").await;
        write(&stream, 0..2).await;
        let reader = reader(&stream).await;
        let (messages, hour) = (take(&reader, 2).await, Duration::from_secs(3600));
        messages[0].nack_after(hour);
        messages[1].because(&"€".repeat(100_000)).nack_after(hour);
        nothing_until(&reader, async || double.calls(Call::Stats) > 2).await;
        assert_eq!(double.calls(Call::Nack), 0);
        reader.close().await.unwrap();
        let mut reasons = double.reasons();
        reasons.sort();
        assert_eq!(reasons, ["nacked".to_owned(), "€".repeat(341)]);
        assert_eq!(detail(&stream, "in_flight").await, 0);
    })
    .await;
}

#[tokio::test]
async fn a_late_nack_replaces_the_subscription() {
    on_each(async |dialect| {
        let (double, _stream, reader, late) = lapsed(dialect).await;
        late.nack_after(Duration::ZERO);
        until(async || double.calls(Call::Nack) == 1).await;
        until(async || {
            _ = tokio::time::timeout(Duration::from_millis(100), reader.next_batch()).await;
            double.calls(Call::Consume) > 1
        })
        .await;
    })
    .await;
}
