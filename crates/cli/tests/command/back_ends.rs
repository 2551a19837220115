//! The table in docs/back-ends.md comes from the drivers. `ACKLINE_WRITE_DOCS=1` writes it anew.

use std::{fs, path::Path};

use ackline::{Capabilities, Model, Stream};

const BACK_ENDS: [(&str, &str); 8] = [
    ("[Embedded log](embedded.md)", "orders"),
    ("[Kafka](kafka.md)", "kafka://host:9092/orders"),
    ("[SQS](aws.md)", "sqs://orders"),
    ("[SNS](aws.md#sns)", "sns://orders"),
    ("SNS, through a queue", "sns://orders?subscription=billing"),
    ("[Pub/Sub](pubsub.md)", "pubsub://project/orders?subscription=billing"),
    ("[Fila](fila.md)", "fila://host:5555/orders"),
    ("[Temporal](temporal.md)", "temporal://host:7233/namespace/workflow"),
];

type Column = (&'static str, fn(&Capabilities) -> bool);

const COLUMNS: [Column; 6] = [
    ("Cursors", |able| able.model == Model::Log),
    ("Groups", |able| able.groups),
    ("Shared groups", |able| able.shared_groups),
    ("Producer ids", |able| able.dedupe.is_ok()),
    ("`seek`", |able| able.seek),
    ("`trim`", |able| able.trim),
];

fn table() -> String {
    let titles = COLUMNS.map(|column| column.0).join(" | ");
    let rule = "|---".repeat(3 + COLUMNS.len());
    let mut text = format!("| Back end | Address | Read as | {titles} |\n{rule}|\n");
    for (name, address) in BACK_ENDS {
        let able = Stream::new(address).unwrap().capabilities();
        let model = match (able.readable, able.model) {
            (false, _) => "Cannot be read",
            (_, Model::Log) => "A log",
            (_, Model::Queue) => "A queue",
        };
        let cells = COLUMNS.map(|(_, has)| if has(&able) { "yes" } else { "no" }).join(" | ");
        text += &format!("| {name} | `{address}` | {model} | {cells} |\n");
    }
    text
}

#[test]
fn the_manual_says_what_each_driver_declares() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/back-ends.md");
    let page = fs::read_to_string(&path).unwrap();
    let start = page.find("| Back end |").unwrap();
    let written = &page[start..=start + page[start..].find("\n\n").unwrap()];
    if std::env::var_os("ACKLINE_WRITE_DOCS").is_some() {
        return fs::write(path, page.replace(written, &table())).unwrap();
    }
    assert_eq!(written, table());
}
