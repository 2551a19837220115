//! Time windows on a real broker.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::{
    command::{Running, call, ok},
    server::{OwnServer, shared, unique},
};

/// A topic of three partitions. The tests use two keys, so at least one stays empty.
fn topic(hosts: &str, options: &str) -> String {
    let address = format!("kafka://{hosts}/{}", unique());
    ok(&format!("create {address} --shards 3 {options}"));
    address
}

fn write(address: &str, envelopes: impl Iterator<Item = Value>) {
    call(
        &format!("write {address} -J"),
        &envelopes.map(|line| format!("{line}\n")).collect::<String>(),
    )
    .ok();
}

fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs()
}

fn stamp(millis: u64) -> String {
    ackline::Time::from_millis(millis as i64).to_string()
}

#[test]
fn gps_timestamps_and_send_times_both_give_the_window_of_a_full_scan() {
    let sample = |n: u64| json!({"key": (n % 2).to_string(), "value": json!({"t": 1_400_000_000 + n}).to_string()});
    let order = || (0..300).filter(|n| *n != 101).chain([101]);
    let expected: String =
        (100..110).map(|n| format!("{{\"t\":{}}}\n", 1_400_000_000 + n)).collect();
    let span = "--since gps:1400000100 --until gps:1400000110 --time-unit gps --sample-rate 1";

    let sent = topic(&shared(""), "");
    write(&sent, order().map(sample));
    let stamped = topic(&shared(""), "-X create.retention.ms=-1");
    let with_gps = |n| {
        let mut envelope = sample(n);
        envelope["time"] = stamp(1_400_000_000 + n).into();
        envelope
    };
    write(&stamped, order().map(with_gps));

    for (address, flags, from_the_oldest) in [
        (&sent, "--time-field t --seek-clock message", true),
        (&stamped, "--time-field t --seek-clock gps", false),
        (&stamped, "", false),
        // The wrong clock, under which a seek finds only the end.
        (&stamped, "--time-field t --seek-clock message", true),
    ] {
        let report = tempfile::NamedTempFile::new().unwrap();
        assert_eq!(
            ok(&format!("window {address} {span} {flags} --report {}", report.path().display())),
            expected
        );
        let report: Value = serde_json::from_reader(report).unwrap();
        let shards = report["shards"].as_array().unwrap();
        assert_eq!(
            (&report["verdict"], shards.iter().all(|shard| shard["start"] == 0)),
            (&json!("complete"), from_the_oldest)
        );
        assert!(shards.iter().any(|shard| shard["end"] == 0), "no partition is empty");
    }
    call(&format!("window {stamped} --since gps:1400000100 --until gps:1400000110"), "")
        .fails(1, &["`gps`"]);
}

#[test]
fn a_stalled_producer_is_a_gap_of_its_key_once_the_deadline_has_passed() {
    let (address, start) = (topic(&shared(""), ""), now());
    let sample = |(key, second): (&str, u64)| json!({"key": key, "value": key, "time": stamp((start + second) * 1000)});
    write(&address, [("a", 0), ("b", 0), ("a", 1), ("a", 2), ("a", 3)].into_iter().map(sample));
    let expecting = "--sample-rate 1 --expect-key a --expect-key b --latency-timeout 1s";
    let ended =
        call(&format!("window {address} --since {start} --until {} {expecting}", start + 2), "");
    assert!(now() >= start + 3 && ended.out.lines().count() == 3);
    ended.fails(3, &["1 slot is missing", &format!("gap from {}", stamp((start + 1) * 1000))]);
}

#[test]
fn consecutive_windows_go_on_through_a_restart_of_the_broker() {
    let broker = OwnServer::start("kafka", None);
    let (address, start) = (topic(broker.variable(""), ""), now() / 2 * 2);
    let samples = |seconds: std::ops::Range<u64>| {
        seconds.map(move |n| json!({"key": (n % 2).to_string(), "value": n.to_string(), "time": stamp((start + n) * 1000)}))
    };
    write(&address, samples(0..3));
    let patient = "--every 2s --sample-rate 1 --latency-timeout 10m --connect-timeout 2m --retry-cadence 200ms";
    let mut running = Running::start(&format!(
        "window {address} --since {start} --until {} {patient}",
        start + 6
    ));
    running.wait_for("the first window", |out| out == "0\n1\n");
    broker.signal(1, "KILL");
    broker.restart(1);
    write(&address, samples(3..6));
    assert_eq!(running.end().ok(), "0\n1\n2\n3\n4\n5\n");
}
