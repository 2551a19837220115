//! Broken connections, refusals, nonsense and wrong addresses.

use std::{collections::BTreeSet, time::Duration};

use ackline::{CreateSpec, ErrorKind, ReaderOptions, RetryPolicy, Status, Stream, WriterOptions};
use ackline_testkit::{
    numbered::{drain, number, record, sorted, write},
    proxy::Proxy,
};
use fila_double::{Call, Dialect, Double, Fault, Settings};

use crate::{
    LEASE, depth, detail, next, nothing_until, on_each, orders, reader, reader_of, start, until,
};

#[tokio::test]
async fn the_dialect_is_found_and_a_wrong_choice_is_named() {
    on_each(async |dialect| {
        let (double, stream) = start(dialect, "").await;
        let (right, wrong) =
            if dialect == Dialect::Binary { ("binary", "grpc") } else { ("grpc", "binary") };
        assert_eq!(stream.info().await.unwrap().details["protocol"], right);
        write(&orders(double.address(), &format!("protocol={right}")), 0..2).await;
        let stream = orders(double.address(), &format!("protocol={wrong}"));
        let error = stream.with_connect_timeout(Duration::from_secs(1)).info().await.unwrap_err();
        assert!(error.to_string().contains("`protocol`"), "{error}");
    })
    .await;
}

#[tokio::test]
async fn overload_is_retried_on_every_call() {
    on_each(async |dialect| {
        let (double, stream) = start(dialect, "").await;
        for call in [Call::Stats, Call::Enqueue, Call::BatchEnqueue, Call::Consume, Call::Ack] {
            double.fail(call, Fault::Overloaded);
        }
        write(&stream, 0..5).await;
        assert_eq!(sorted(drain(reader_of(&stream, 5).await).await), [0, 1, 2, 3, 4]);
        assert_eq!(depth(&stream).await, 0);
    })
    .await;
}

#[tokio::test]
async fn a_lost_reply_ends_in_a_duplicate_or_in_stated_doubt() {
    on_each(async |dialect| {
        let (double, stream) = start(dialect, "request_timeout=2s").await;
        double.fail(Call::Enqueue, Fault::LostReply);
        write(&stream, 0..1).await;
        assert_eq!(depth(&stream).await, 2);

        double.fail(Call::Ack, Fault::LostReply);
        assert_eq!(drain(reader_of(&stream, 2).await).await, [0, 0]);
        assert_eq!(depth(&stream).await, 0);

        double.fail(Call::Enqueue, Fault::LostReply);
        let once = stream.with_retry(RetryPolicy::default().with_max_attempts(1));
        let writer = once.writer(WriterOptions::default()).await.unwrap();
        let failure = writer.send_many([record(1)]).await.unwrap_err();
        assert_eq!(failure.receipts.count(Status::Unknown), 1);
    })
    .await;
}

#[tokio::test]
async fn a_malformed_reply_confirms_nothing_and_is_named() {
    on_each(async |dialect| {
        let (double, stream) = start(dialect, "").await;
        let writer = stream.writer(WriterOptions::default()).await.unwrap();
        double.fail(Call::Enqueue, Fault::Garbage);
        let error = writer.send("a").await.unwrap_err();
        assert!(error.message().contains("malformed frame") && error.is_in_doubt(), "{error}");
        writer.send("b").await.unwrap();

        double.fail(Call::Consume, Fault::Garbage);
        let error = reader(&stream).await.next().await.unwrap_err();
        assert!(error.message().contains("malformed frame"), "{error}");
    })
    .await;
}

#[tokio::test]
async fn a_reader_and_a_writer_outlive_cut_and_silent_connections() {
    on_each(async |dialect| {
        let (double, direct) = start(dialect, "").await;
        let proxy = Proxy::start(&double.address().to_string());
        let stream = orders(proxy.address(), "request_timeout=2s");
        let writer = stream.writer(WriterOptions::default()).await.unwrap();
        let reader = reader(&stream).await;
        for round in 0..3 {
            let subscriptions = double.calls(Call::Consume);
            match round {
                0 => {}
                1 => proxy.cut(),
                _ => {
                    let connections = proxy.connections();
                    proxy.freeze();
                    nothing_until(&reader, async || proxy.connections() > connections).await;
                    proxy.heal();
                }
            }
            let alone = async || detail(&direct, "consumers").await == 1;
            nothing_until(&reader, async || {
                double.calls(Call::Consume) > subscriptions && alone().await
            })
            .await;
            writer.send(record(round)).await.unwrap();
            let message = next(&reader).await;
            assert_eq!(number(&message), round);
            message.ack();
            reader.flush().await.unwrap();
        }
        assert_eq!(depth(&direct).await, 0);
    })
    .await;
}

#[tokio::test]
async fn an_outage_is_not_taken_for_idleness() {
    on_each(async |dialect| {
        let (double, direct) = start(dialect, "").await;
        let proxy = Proxy::start(&double.address().to_string());
        let idle = Some(Duration::from_millis(500));
        let options = ReaderOptions { idle, ..Default::default() };
        let reader = orders(proxy.address(), "").reader(options).await.unwrap();
        proxy.refuse();
        assert!(tokio::time::timeout(Duration::from_secs(2), reader.next()).await.is_err());
        write(&direct, 0..1).await;
        proxy.heal();
        assert_eq!(drain(reader).await, [0]);
    })
    .await;
}

#[tokio::test]
async fn nothing_is_lost_when_the_server_restarts_under_load() {
    on_each(async |dialect| {
        let folder = tempfile::tempdir().unwrap();
        let settings = Settings { journal: Some(folder.path().join("j")), ..Default::default() };
        let mut double = Double::start(dialect, settings.clone()).await.unwrap();
        let proxy = Proxy::start(&double.address().to_string());
        let stream = orders(proxy.address(), "");
        stream.create(&CreateSpec::default()).await.unwrap();
        let writer = stream.writer(WriterOptions::default()).await.unwrap();
        let (reader, mut seen) = (reader(&stream).await, BTreeSet::new());
        for round in 0..3 {
            writer.send_many((round * 200..round * 200 + 100).map(record)).await.unwrap();
            for number in round * 200 + 100..round * 200 + 200 {
                writer.submit(record(number)).await.unwrap();
            }
            for _ in 0..50 {
                let message = next(&reader).await;
                seen.insert(number(&message));
                message.ack();
            }
            drop(double);
            double = Double::start(dialect, settings.clone()).await.unwrap();
            proxy.forward_to(&double.address().to_string());
        }
        writer.close().await.unwrap();
        let read = async {
            while seen.len() < 600 {
                let message = next(&reader).await;
                seen.insert(number(&message));
                message.ack();
            }
        };
        let hurry = until(async || {
            tokio::time::sleep(Duration::from_secs(2)).await;
            double.advance(LEASE);
            false
        });
        tokio::select! {
            () = read => {}
            () = hurry => {}
        }
        assert_eq!(seen, (0..600).collect());
    })
    .await;
}

#[tokio::test]
async fn a_wrong_address_is_refused_with_its_cause_and_no_secret() {
    for (address, cause) in [
        ("fila:///orders", "fila://HOST"),
        ("fila://127.0.0.1:port/orders", "not a host"),
        ("fila://127.0.0.1/orders?protocol=http", "auto, grpc or binary"),
        ("fila://127.0.0.1/orders?apikey=hunter2", "api_key"),
        ("fila://127.0.0.1/orders?api_key=Bearer hunter2", "`api_key`"),
        ("fila://127.0.0.1/orders?visibility_timeout=500ms", "1s or more"),
        ("fila://127.0.0.1/orders?on_enqueue=hook.lua", "${file:PATH}"),
        ("fila://127.0.0.1/orders?tls_key=hunter2", "`tls_cert`"),
        ("fila://127.0.0.1/orders?tls=false&tls_ca=ca.pem", "contradicts"),
        ("fila://127.0.0.1/orders?window=1", "`window`"),
    ] {
        let error = Stream::new(address).unwrap_err();
        let text = error.to_string();
        assert_eq!(error.kind(), ErrorKind::Usage);
        assert!(text.contains(cause) && !text.contains("hunter2"), "{address}: {text}");
    }
    let named = Stream::new("fila://LocalHost/orders?api_key=hunter2").unwrap();
    assert_eq!(named.name(), "fila://localhost:5555/orders");
    assert_eq!(Stream::new("fila://[::1]").unwrap().name(), "fila://[::1]:5555");

    let (double, stream) = start(Dialect::Base, "").await;
    let server = Stream::new(&format!("fila://{}", double.address())).unwrap();
    assert!(server.info().await.unwrap_err().message().contains("no queue"));
    let sharded = stream.create(&CreateSpec { shards: Some(2), ..Default::default() }).await;
    assert_eq!(sharded.unwrap_err().kind(), ErrorKind::Unsupported);
}
