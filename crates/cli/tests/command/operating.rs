use std::{
    io::{Read, Write},
    net::TcpStream,
};

use rustix::process::Signal;

use crate::shell::{Shell, eventually};

fn get(address: &str, path: &str) -> String {
    let (mut socket, mut reply) = (TcpStream::connect(address).unwrap(), String::new());
    write!(socket, "GET {path} HTTP/1.1\r\nHost: {address}\r\n\r\n").unwrap();
    socket.read_to_string(&mut reply).unwrap();
    reply
}

#[test]
fn metrics_show_the_dead_letter_the_lag_and_the_message_in_hand() {
    let shell = Shell::with_numbers(5);
    let running = shell.start(
        "exec ackline read s -g g -f --metrics 0 --max-attempts 2 --dead-letter dead \
         --exec 'n=$(cat); [ $n != 4 ] || until [ -e go ]; do sleep 0.1; done; [ $n != 2 ]'",
    );
    eventually("it listens", || running.err().contains("/metrics"));
    let said = running.err();
    let address = said.split("http://").nth(1).unwrap().split('/').next().unwrap();
    assert!(address.starts_with("127.0.0.1:"), "{address}");
    // A client that connects and says nothing holds up no other.
    let _silent = TcpStream::connect(address).unwrap();
    let value = |name: &str| {
        let (text, name) = (get(address, "/metrics"), format!("ackline_{name}{{"));
        let line = text.lines().find(|line| line.starts_with(&name))?;
        line.rsplit(' ').next()?.parse::<f64>().ok()
    };
    eventually("the fourth is in hand", || value("reader_delivered_total") == Some(4.0));
    for (name, expected) in [
        ("reader_acked_total", 3.0),
        ("reader_redelivered_total", 1.0),
        ("reader_dead_letters_total", 1.0),
        ("reader_lag", 2.0),
        ("writer_stored_total", 1.0),
    ] {
        assert_eq!(value(name), Some(expected), "{name}");
    }
    assert!(value("reader_oldest_unacked_seconds") > Some(0.0));
    assert!(get(address, "/").starts_with("HTTP/1.1 404"));
    shell.run(&format!("ackline read s --metrics {address}")).expect(1, &["metrics", "in use"]);

    shell.put("go", "");
    eventually("it catches up", || value("reader_lag") == Some(0.0));
    assert_eq!(value("reader_oldest_unacked_seconds"), Some(0.0));
    running.stop(Signal::TERM).expect(0, &[]);
}

#[test]
fn a_metrics_address_with_no_port_is_bad_usage() {
    Shell::with_numbers(1).run("ackline read s --metrics localhost").expect(2, &["has no port"]);
}

#[test]
fn json_logs_are_an_object_a_line_with_the_level() {
    let shell = Shell::with_numbers(1);
    let levels = |flags: &str| {
        let ended = shell.run(&format!(
            "ackline read s -g g --max-attempts 2 --exec 'exit 7' --log-format json {flags}"
        ));
        let lines = ended.expect(1, &["offset 0"]).err;
        let parse = |line| serde_json::from_str::<serde_json::Value>(line).unwrap();
        let lines: Vec<_> = lines.lines().map(parse).collect();
        assert!(lines.iter().all(|l| l["timestamp"].is_string() && l["message"].is_string()));
        lines.iter().map(|line| line["level"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(levels(""), ["WARN", "WARN", "ERROR"]);
    assert_eq!(levels("-q"), ["ERROR"]);
}
