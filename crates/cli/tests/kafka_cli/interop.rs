//! Messages and groups cross both ways with kcat and with Kafka's own tools.

use serde_json::{Value, json};

use crate::command::*;
use crate::server::{kcat, shared, tool};

fn envelopes(address: &str) -> Vec<Value> {
    let out = ok(&format!("read {address} -J"));
    out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn keys_headers_times_and_tombstones_cross_both_ways_with_kcat() {
    let (address, hosts) = (topic(1), shared(""));
    let name = name_of(&address);
    kcat(
        &hosts,
        &["-P", "-t", name, "-K:", "-Z", "-H", "a=1", "-H", "a=2"],
        "k:é\ngone:\n".as_bytes(),
    );
    let theirs = envelopes(&address);
    let headers = json!([{"name": "a", "value": "1"}, {"name": "a", "value": "2"}]);
    assert_eq!((&theirs[0]["key"], &theirs[0]["value"]), (&json!("k"), &json!("é")));
    assert_eq!((&theirs[1]["key"], &theirs[1]["value"]), (&json!("gone"), &Value::Null));
    assert!(theirs.iter().all(|message| message["headers"] == headers));

    call(&format!("write {address} -J"), &ok(&format!("read {address} -J"))).ok();
    let seen = kcat(&hosts, &["-C", "-e", "-Z", "-t", name, "-f", "%k %s %S %h %T\n"], b"");
    let seen: Vec<_> = seen.lines().collect();
    assert!(seen[0].starts_with("k é 2 a=1,a=2 ") && seen[1].starts_with("gone NULL -1 a=1,a=2 "));
    assert_eq!(seen[..2], seen[2..]);
}

#[test]
fn the_java_client_puts_each_key_where_we_do_and_reads_what_we_write() {
    let address = topic(7);
    let keys: Vec<_> =
        (0..60).map(|length| "ké".repeat(length / 3) + &"y".repeat(length % 3)).collect();
    let lines: String = keys.iter().map(|key| format!("h:java\t{key}\ttheirs\n")).collect();
    let parse = ["--reader-property", "parse.key=true", "--reader-property", "parse.headers=true"];
    let arguments = [&["--topic", name_of(&address)], &parse[..]].concat();
    tool("tools.ConsoleProducer", &arguments, lines.as_bytes());

    let theirs = envelopes(&address);
    assert_eq!(theirs.len(), keys.len());
    assert!(theirs.iter().all(|x| x["value"] == "theirs" && x["headers"][0]["value"] == "java"));
    let ours = |key| format!("{}\n", json!({"key": key, "value": "ours"}));
    let input: String = keys.iter().map(ours).collect();
    call(&format!("write {address} -J -H h=ackline -X compression.type=zstd"), &input).ok();

    let mut arguments =
        vec!["--topic", name_of(&address), "--from-beginning", "--max-messages", "120"];
    for shown in ["print.partition=true", "print.headers=true", "print.key=true"] {
        arguments.extend(["--formatter-property", shown]);
    }
    let seen = tool("tools.consumer.ConsoleConsumer", &arguments, b"");
    for message in theirs {
        let (partition, key) = (&message["shard"], message["key"].as_str().unwrap());
        let line = format!("Partition:{partition}\th:ackline\t{key}\tours");
        assert!(seen.lines().any(|other| other == line), "{line:?} is not in {seen}");
    }
}

#[test]
fn a_group_goes_on_where_another_client_left_it() {
    let address = topic(1);
    let name = name_of(&address);
    call(&format!("write {address}"), "1\n2\n3\n4\n5\n6\n").ok();
    assert_eq!(ok(&format!("read {address} -g {name} --ack -n 2")), "1\n2\n");
    let arguments = ["--topic", name, "--group", name, "--max-messages", "2"];
    assert_eq!(tool("tools.consumer.ConsoleConsumer", &arguments, b""), "3\n4\n");
    assert_eq!(ok(&format!("read {address} -g {name} --ack -n 1")), "5\n");
    assert_eq!(kcat(&shared(""), &["-e", "-G", name, name], b""), "6\n");
    assert_eq!(info(&address)["groups"][0]["lag"], 0);
}
