//! Reports as JSON, with the field names of the classes in `ackline.files`.

use ackline_files::{Omission, Progress, ReceiveReport, SendReport, SetAside, Unfinished};
use serde_json::{Value, json};

fn omissions(all: &[Omission]) -> Value {
    all.iter().map(|one| json!([one.path, one.reason])).collect()
}

fn unfinished(all: &[Unfinished]) -> Value {
    let fields = |one: &Unfinished| {
        let missing: Value =
            one.missing.iter().map(|run| json!([run.start(), run.end()])).collect();
        json!([one.path, one.sha512, one.chunks, missing])
    };
    all.iter().map(fields).collect()
}

/// A location goes as its bytes, which need not be UTF-8.
fn set_aside(all: &[SetAside]) -> Value {
    let location = |one: &SetAside| one.location.as_os_str().as_encoded_bytes().to_vec();
    all.iter().map(|one| json!([one.path, one.reason, location(one)])).collect()
}

pub fn sent(report: &SendReport) -> Value {
    json!({
        "complete": report.is_complete(),
        "files": report.files,
        "chunks": report.chunks,
        "bytes": report.bytes,
        "unchanged": report.unchanged,
        "chunk_size": report.chunk_size,
        "skipped": omissions(&report.skipped),
        "unsent": omissions(&report.unsent),
    })
}

pub fn received(report: &ReceiveReport) -> Value {
    json!({
        "complete": report.is_complete(),
        "files": report.files,
        "chunks": report.chunks,
        "bytes": report.bytes,
        "duplicates": report.duplicates,
        "skipped": report.skipped,
        "handled": report.handled,
        "unfinished": unfinished(&report.unfinished),
        "abandoned": unfinished(&report.abandoned),
        "older": set_aside(&report.older),
        "blocked": set_aside(&report.blocked),
        "set_aside": report.set_aside,
        "undecrypted": report.undecrypted,
        "unhandled": omissions(&report.unhandled),
    })
}

pub fn progress(progress: Progress) -> (u64, u64, u64, Option<u64>, u64) {
    (progress.files, progress.chunks, progress.bytes, progress.bytes_left, progress.handled)
}
