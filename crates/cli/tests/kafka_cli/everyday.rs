//! Reading, administration and mistakes, as a user meets them.

use std::fs;
use std::time::{Duration, Instant};

use ackline_testkit::proxy::Proxy;

use crate::command::*;
use crate::server::{kcat, shared, unique, wait_until};

#[test]
fn reading_to_the_end_stops_with_an_empty_partition_and_a_busy_writer() {
    let address = topic(8);
    let (hosts, name) = (shared(""), name_of(&address));
    for partition in 0..7 {
        let lines = numbered(partition * 100..partition * 100 + 100).replace("\"n\"", "\"old\"");
        kcat(&hosts, &["-P", "-t", name, "-p", &partition.to_string()], lines.as_bytes());
    }
    // One key, so that the empty partition stays empty.
    let mut writer = Running::start(&format!("write {address} -k busy"));
    let mut input = writer.input();
    std::thread::spawn(move || {
        while std::io::Write::write_all(&mut input, b"new\n").is_ok() {
            std::thread::sleep(Duration::from_millis(1));
        }
    });
    wait_until("the writer is busy", || stored(&address) > 700);

    for flags in ["", &format!("-g {name} --ack")] {
        let out = ok(&format!("read {address} {flags}"));
        let old: String = out.split_inclusive('\n').filter(|line| line.contains("old")).collect();
        assert_each_once(&old, 700);
    }
    assert_eq!(info(&address)["shards"][7]["head"], 0);
    writer.signal("KILL");
}

#[test]
fn a_reader_starts_at_a_cursor_a_time_or_the_last_few() {
    let address = topic(3);
    let at = |n: u64, hours: u64| {
        let time = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() - hours * 3600 + n;
        format!("{{\"at\":{time},\"n\":{n}}}\n")
    };
    let write = |lines: String| {
        call(&format!("write {address} --key-field n --time-field at --time-unit s"), &lines).ok()
    };
    write((0..10).map(|n| at(n, 5)).collect());
    let cursor = ok(&format!("latest {address}"));
    write((10..20).map(|n| at(n, 1)).collect());

    let later: Vec<_> = (10..20).collect();
    assert_eq!(sorted(&ok(&format!("read {address} --after {cursor}"))), later);
    assert_eq!(sorted(&ok(&format!("read {address} --since -2h"))), later);
    assert_eq!(sorted(&ok(&format!("read {address} --last 4"))), later[6..]);

    ok(&format!("delete {address} --yes"));
    ok(&format!("create {address} --shards 3"));
    write((0..20).map(|n| at(n, 1)).collect());
    let refusal = call(&format!("read {address} --after {cursor}"), "");
    assert!(refusal.status != Some(0) && refusal.err.contains("earlier one"), "{}", refusal.err);
}

#[test]
fn a_group_is_listed_with_its_lag_and_can_be_moved() {
    let (address, group) = (topic(2), unique());
    call(&format!("write {address} --key-field key"), &numbered(0..50)).ok();
    assert!(ok(&format!("ls kafka://{}", shared(""))).contains(&address));

    let read = |flags: &str| ok(&format!("read {address} -g {group} {flags}")).lines().count();
    assert_eq!((read(""), read("--ack -n 20")), (50, 20));
    let shown = info(&address)["groups"][0].take();
    let lags = shown["shards"].as_array().unwrap().iter().map(|x| x["lag"].as_u64().unwrap());
    assert_eq!((lags.sum::<u64>(), &shown["lag"]), (30, &30.into()));
    assert_eq!((read("--ack"), read("--ack")), (30, 0));
    ok(&format!("seek {address} -g {group} --from beginning --yes"));
    assert_eq!(read("--ack"), 50);
}

#[test]
fn a_new_group_that_starts_at_the_end_misses_nothing_written_after_its_first_run() {
    let (address, group) = (topic(2), unique());
    let read = || ok(&format!("read {address} -g {group} --ack --from latest"));
    call(&format!("write {address} --key-field key"), &numbered(100..110)).ok();
    assert_eq!(read(), "");
    call(&format!("write {address} --key-field key"), &numbered(0..10)).ok();
    assert_each_once(&read(), 10);
}

#[test]
fn a_rewind_filters_only_what_the_group_had_consumed_and_never_moves_it_back() {
    let (address, group) = (topic(1), unique());
    call(&format!("write {address} --key-field key"), &numbered(0..6)).ok();
    let read = |flags: &str| numbers(&ok(&format!("read {address} -g {group} --ack {flags}")));
    assert_eq!(read("-n 4"), [0, 1, 2, 3]);
    assert_eq!(read("--rewind -n 1"), [0]);
    assert_eq!(info(&address)["groups"][0]["shards"][0]["committed"], 4);
    assert_eq!(read("--rewind --key-regex ^[15]$"), [1, 4, 5]);
    assert_eq!(read("--rewind --key-regex ^[15]$ --filter-scope all"), [1, 5]);
    assert_eq!(numbers(&ok(&format!("read {address} --offset 0:4"))), [4, 5]);
}

#[test]
fn a_handler_slower_than_the_poll_interval_runs_once_for_each_message() {
    let (address, folder) = (topic(1), tempfile::tempdir().unwrap());
    call(&format!("write {address}"), "slow\nquick\n").ok();
    let options = "-X max.poll.interval.ms=3000 -X session.timeout.ms=3000";
    let mut reader = ackline(&format!("read {address} -g {} {options} --exec", unique()));
    reader
        .arg("read -r value; echo $value >>log; [ $value = quick ] || sleep 7")
        .current_dir(&folder);
    Running::of(reader).end().ok();
    assert_eq!(fs::read_to_string(folder.path().join("log")).unwrap(), "slow\nquick\n");
    assert_eq!(info(&address)["groups"][0]["lag"], 0);
}

#[test]
fn a_properties_file_serves_kcat_and_us_and_no_log_shows_its_password() {
    let (address, file) = (topic(1), tempfile::NamedTempFile::new().unwrap());
    let (hosts, name, folder) = (shared("_SASL"), name_of(&address), shared("_CERTS"));
    let properties = format!(
        "# The test cluster\nbootstrap.servers={hosts}\nsecurity.protocol=SASL_SSL\n\
         sasl.mechanisms=PLAIN\nsasl.username=test\nsasl.password=test-secret\n\
         ssl.ca.location={folder}/ca.pem\nauto.offset.reset=earliest\nsession.timeout.ms=45000\n"
    );
    fs::write(&file, properties).unwrap();
    let path = file.path().to_str().unwrap();
    kcat(&hosts, &["-F", path, "-P", "-t", name], b"theirs\n");
    let flags = format!("kafka:///{name} --config {path} -v -X debug=all");
    let (write, read) =
        (call(&format!("write {flags}"), "ours\n"), call(&format!("read {flags}"), ""));
    for ended in [&write, &read] {
        assert!(ended.err.contains("sasl.password"), "librdkafka's log is shown: {}", ended.err);
        assert!(!ended.err.contains("test-secret"));
    }
    assert_eq!((&*write.ok(), &*read.ok()), ("", "theirs\nours\n"));

    let mut by_variable = ackline(&format!("read kafka:///{name}"));
    by_variable.env("KAFKA_BOOTSTRAP_SERVERS", shared(""));
    assert_eq!(Running::of(by_variable).end().ok(), "theirs\nours\n");

    let wrong =
        call(&format!("write kafka:///{name} --config {path} -X sasl.password=hunter2"), "x\n");
    assert!(!wrong.fails(1, &["authentication failed"]).contains("hunter2"));
}

#[test]
fn each_mistake_is_named_and_nothing_is_written() {
    let (address, nobody) = (topic(1), Proxy::unconnected());
    let missing = format!("kafka://{}/{}", shared(""), unique());
    let large = "x".repeat(2 << 20) + "\n";
    let refused = format!("kafka://{}/t --connect-timeout 2s", nobody.address());
    for (arguments, input, status, phrase) in [
        (format!("write {missing}"), "x\n", 1, "topic does not exist"),
        (format!("read {missing} -f"), "", 1, "topic does not exist"),
        (format!("write {refused}"), "x\n", 1, "cannot reach a broker"),
        (format!("read {refused}"), "", 1, "cannot reach a broker"),
        (format!("write {address}"), &large, 1, "max.message.bytes"),
        (
            format!("write {address} --time-field t"),
            "{\"t\":\"2018-02-03T00:00:00Z\"}\n",
            1,
            "retention.ms",
        ),
        (format!("write {address} --producer p"), "x\n", 2, "across a producer's restarts"),
        (format!("write {address} -X acks=1"), "x\n", 2, "can be lost"),
        (format!("write {address} -X lingr.ms=1"), "x\n", 2, "unknown option `lingr.ms`"),
    ] {
        let started = Instant::now();
        call(&arguments, input).fails(status, &[phrase]);
        assert!(
            started.elapsed() < Duration::from_secs(15),
            "{arguments} passed the start-up limit"
        );
    }
    assert_eq!(stored(&address), 0);
    assert!(
        !ok(&format!("ls kafka://{}", shared("")))
            .lines()
            .any(|x| x.contains(&format!("{missing} ")))
    );
}
