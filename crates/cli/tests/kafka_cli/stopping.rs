//! A pipe in a group that is stopped and started again.

use crate::command::*;
use crate::server::{unique, wait_until};

/// Pipes 20,000 messages or more, stopping five times under load, and gives their count and the copy.
fn pipe_with_stops(signal: &str) -> (u64, String) {
    let (from, to) = (topic(4), topic(3));
    let pipe = format!("pipe {from} {to} -g {}", unique());
    let load = Load::start(&from, "", 20);
    for round in 0..5 {
        // The last round shows that a killed member's partitions come back under the defaults too.
        let session = if round < 4 { "--source-option session.timeout.ms=2000" } else { "" };
        let (before, mut running) = (stored(&to), Running::start(&format!("{pipe} -f {session}")));
        running.wait_for("it has copied more", |_| stored(&to) > before + 1000);
        running.signal(signal);
    }
    wait_until("there are enough", || stored(&from) >= 20_000);
    let count = load.finish();
    ok(&pipe);
    assert_eq!(info(&from)["groups"][0]["lag"], 0);
    (count, ok(&format!("read {to}")))
}

#[test]
fn a_pipe_that_is_told_to_stop_copies_each_message_once() {
    let (count, copy) = pipe_with_stops("TERM");
    assert_each_once(&copy, count);
    assert_first_copies_in_order(&copy);
}

#[test]
fn a_pipe_that_is_killed_may_repeat_but_leaves_no_gap() {
    let (count, copy) = pipe_with_stops("KILL");
    assert_eq!(first_missing(&copy, count), None);
    assert_first_copies_in_order(&copy);
}
