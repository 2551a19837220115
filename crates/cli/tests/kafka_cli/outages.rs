//! A lone broker that stops, freezes or loses its replies.

use std::io::Write;
use std::thread::sleep;
use std::time::Duration;

use ackline_testkit::proxy::Proxy;

use crate::command::*;
use crate::server::{OwnServer, wait_until};

/// The number before `words` in a summary.
fn count_of(summary: &str, words: &str) -> u64 {
    let before = &summary[..summary.find(words).unwrap_or_else(|| panic!("{summary}"))];
    let word = before.rsplit(' ').find(|word| word.starts_with(|x: char| x.is_ascii_digit()));
    word.unwrap().replace(',', "").parse().unwrap()
}

#[test]
fn a_writer_whose_broker_stops_fails_and_counts_what_was_not_confirmed() {
    let server = OwnServer::start("kafka", None);
    let address = topic_on(server.variable(""), 1);
    let mut writer = Running::start(&format!("write {address} --timeout 3s"));
    let mut input = writer.input();
    input.write_all(b"1\n2\n3\n").unwrap();
    wait_until("the first half is stored", || stored(&address) == 3);
    server.signal(1, "KILL");
    input.write_all(b"4\n5\n6\n").unwrap();
    // Its input stays open, so only the timeout can end it.
    writer.end().fails(1, &["3 messages confirmed", "3 not confirmed", "Connection refused"]);

    let stopped = call(&format!("write {address} --timeout 2s"), "1\n2\n3\n4\n5\n6\n");
    stopped.fails(1, &["0 messages confirmed", "Connection refused"]);
}

#[test]
fn a_writer_and_its_readers_outlast_a_restart_and_a_freeze() {
    let server = OwnServer::start("kafka", None);
    let address = topic_on(server.variable(""), 3);
    let hasty = "-X socket.timeout.ms=2000 -X request.timeout.ms=2000";
    let load = Load::start(&address, &format!("{hasty} --timeout 120s"), 5);
    let mut readers = ["", "-g g --ack -X session.timeout.ms=3000"]
        .map(|flags| Running::start(&format!("read {address} -f {hasty} {flags}")));
    let mut flowing = || {
        let head = stored(&address);
        for reader in &mut readers {
            reader.wait_for("new messages come", |out| numbers(out).iter().any(|n| *n > head + 50));
        }
    };
    flowing();
    server.signal(1, "KILL");
    sleep(Duration::from_secs(2));
    server.restart(1);
    flowing();
    server.signal(1, "STOP");
    sleep(Duration::from_secs(5));
    server.signal(1, "CONT");
    flowing();

    let count = load.finish();
    let [alone, member] = readers.map(|mut reader| {
        reader.wait_for("all have come", |out| first_missing(out, count).is_none());
        reader.signal("TERM").out
    });
    assert_each_once(&alone, count);
    assert_first_copies_in_order(&alone);
    assert_first_copies_in_order(&member);
}

#[test]
fn a_key_stays_in_order_through_a_freeze_or_the_writer_fails_and_sends_no_more() {
    let proxy = Proxy::unconnected();
    let server = OwnServer::start("kafka", Some(proxy.address().to_string()));
    proxy.forward_to(server.variable("_PROXIED"));
    let hasty = "-X socket.timeout.ms=1000 -X request.timeout.ms=1000";

    // One to a hundred under one key, with a fault in the middle.
    let write = |timeout: &str, fault: &dyn Fn(), heal: &dyn Fn()| {
        let direct = topic_on(server.variable(""), 2);
        let address = format!("kafka://{}/{}", proxy.address(), name_of(&direct));
        let flags = format!("-k one --batch-size 1 --timeout {timeout} {hasty}");
        let mut writer = Running::start(&format!("write {address} {flags}"));
        let mut input = writer.input();
        input.write_all(numbered(0..50).as_bytes()).unwrap();
        wait_until("the first half is stored", || stored(&direct) == 50);
        fault();
        for number in 50..100 {
            let _ = input.write_all(numbered(number..number + 1).as_bytes());
            sleep(Duration::from_millis(if number < 80 { 120 } else { 1 }));
            if number == 80 {
                heal();
            }
        }
        drop(input);
        (writer.end(), numbers(&ok(&format!("read {direct}"))))
    };
    let all: Vec<u64> = (0..100).collect();
    let (stop, go) = (|| server.signal(1, "STOP"), || server.signal(1, "CONT"));

    let (ended, found) = write("60s", &stop, &go);
    assert_eq!((ended.ok(), &found), (String::new(), &all));

    let (ended, found) = write("60s", &|| proxy.drop_reply_to("\"n\":60}"), &|| ());
    assert_eq!((ended.ok(), &found, proxy.dropped_replies()), (String::new(), &all, 1));

    let (ended, found) = write("2s", &|| proxy.freeze(), &|| proxy.heal());
    let summary = ended.fails(1, &["within the timeout"]);
    assert_eq!(count_of(&summary, " confirmed,"), 50, "{summary}");
    assert!(found.len() >= 50 && found.len() < 80 && all.starts_with(&found), "{found:?}");
}
