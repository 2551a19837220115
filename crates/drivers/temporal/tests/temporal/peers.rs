//! Items cross both ways with the stock `WorkflowStreamClient`.

use ackline::Record;
use ackline_testkit::numbered::{self, write_all};
use serde_json::{Value, json};

use crate::{
    host::{Host, Program, python},
    *,
};

fn peer(action: &str, host: &Host) -> Value {
    let (_program, line) = Program::start(python(include_str!("peer.py")).args([action, &host.id]));
    line.parse().unwrap()
}

#[test]
fn the_stock_client_reads_our_values_and_headers() {
    run(async {
        let host = Host::new().await;
        let json =
            Record::new(r#"{"n": "ü"}"#).key("k").header("trace", "1").header("encoding", "x");
        let others = ["plain text", "", "\"\u{1}\""].map(Record::from);
        let records =
            [json, Record::default(), Record::new(&b"\"\xff\""[..])].into_iter().chain(others);
        write_all(&host.with_options("topic=t"), records).await;
        host.end("roll").await;
        write_all(&host.with_options("topic=\"b\\&encoding=binary"), [record(7)]).await;
        host.end("finish").await;
        let expected = json!([
            ["t", "{'n': 'ü'}", "1"],
            ["t", "None", ""],
            ["t", r#"b'"\xff"'"#, ""],
            ["t", "b'plain text'", ""],
            ["t", "b''", ""],
            ["t", r#"b'"\x01"'"#, ""],
            ["\"b\\", "b'7'", ""],
        ]);
        assert_eq!(peer("subscribe", &host), expected);
    });
}

#[test]
fn we_read_the_stock_clients_items_and_a_copy_means_the_same_to_it() {
    run(async {
        let (host, copy) = (Host::new().await, Host::new().await);
        peer("publish", &host);
        let messages = numbered::take(&follow(&host.stream(), Start::Beginning).await, 6).await;
        let records: Vec<Record> = messages.iter().map(|message| message.record().into()).collect();
        let expected = [
            Record::new(r#"{"n":"\u00fc"}"#),
            Record::new(r#""text""#),
            Record::new(&b"\xff\0"[..]),
            Record::default(),
            Record::new(r#"{"name":"w"}"#)
                .header("messageType", "temporal.api.common.v1.WorkflowType")
                .header("temporal-encoding", "json/protobuf"),
        ];
        assert_eq!(records[..5], expected.map(|record| record.header("temporal-topic", "t")));
        let raw = Record::new("raw").header("a", "").header("trace", "1");
        assert_eq!(records[5], raw.header("temporal-topic", "other"));

        write_all(&copy.stream(), records).await;
        tokio::join!(host.end("finish"), copy.end("finish"));
        assert_eq!(peer("subscribe", &copy), peer("subscribe", &host));
    });
}
