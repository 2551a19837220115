//! Peak memory under default settings.
#![cfg(target_os = "linux")]

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};

use crate::command::*;

fn peak_mib(child: &Child) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
    let line = status.lines().find(|line| line.starts_with("VmHWM")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() >> 10
}

#[test]
fn a_topic_that_compresses_a_hundredfold_is_read_in_bounded_memory() {
    const COUNT: usize = 200_000;
    let address = topic(4);
    let mut writer = Running::start(&format!("write {address} -X compression.type=zstd"));
    let (mut input, filler) = (writer.input(), "x".repeat(990));
    for number in 0..COUNT {
        input.write_all(format!("{number:09}{filler}\n").as_bytes()).unwrap();
    }
    drop(input);
    writer.end().ok();

    // A follower is still there to be measured when all has been read.
    let mut reader = ackline(&format!("read {address} -f --from beginning"));
    let mut reader = reader.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(reader.stdout.take().unwrap()).lines();
    let (count, peak) = (lines.by_ref().take(COUNT).count(), peak_mib(&reader));
    reader.kill().unwrap();
    reader.wait().unwrap();
    assert_eq!(count, COUNT);
    assert!(peak < 150, "{peak} MiB");
}
