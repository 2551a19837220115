//! `files receive`.

use std::sync::Arc;

use ackline::{Model, Result, Stream, Unmatched};
use ackline_files::{Control, Processing, ReceiveOptions, ReceiveReport};
use ackline_openmsi::{Counts, Tally};
use indicatif::HumanBytes;

use super::{conclude, drive, exec::Handler, list, summary};
use crate::{
    Failure, Outcome, Session,
    args::{Skipped, files::ReceiveFiles},
    console::{Console, Progress, counted},
};

pub async fn run(args: ReceiveFiles, session: &Session) -> Outcome {
    let (stream, control) = (args.backend.reading(&args.stream)?, Control::default());
    let options = ReceiveOptions {
        processing: processing(&args, &stream, session)?,
        group: args.group,
        start: args.start.map(|start| start.start(&stream)).transpose()?,
        follow: args.follow,
        idle: args.idle,
        path_regex: args.path_regex,
        unmatched: args.unmatched.map(|unmatched| match unmatched {
            Skipped::Ack => Unmatched::Ack,
            Skipped::Release => Unmatched::Release,
        }),
        prefix: args.prefix.unwrap_or_default(),
        overwrite: args.overwrite,
        discard_unfinished: args.discard_unfinished,
    };
    let has_results = args.results.is_some();
    let counts = move |done: ackline_files::Progress| Counts {
        read: Some(Tally { messages: done.messages_read, bytes: done.bytes_read }),
        processed: Some(Tally { messages: done.chunks, bytes: done.bytes }),
        produced: has_results.then_some(Tally { messages: done.results, bytes: done.result_bytes }),
    };
    let beating =
        args.heartbeat.start((&args.backend, &args.stream), &args.folder, &control, counts);
    let heartbeat = session.signals.unless_stopped(beating).await??;

    let watched = control.clone();
    let bar = session.console.progress_in_bytes("received", move || {
        let done = watched.progress();
        let share =
            done.bytes_left.map(|left| (done.bytes_read, done.bytes_read.saturating_add(left)));
        Progress { messages: done.bytes, share }
    });
    let receiving = ackline_files::receive(&stream, &args.folder, options, &control);
    let outcome = drive(receiving, &control, heartbeat, session).await;
    drop(bar);

    let done = control.progress();
    let got = format!("received {} ({})", counted(done.files, "file"), HumanBytes(done.bytes));
    let report = outcome.map_err(|error| match done.chunks {
        0 => Failure::from(error),
        _ => {
            Failure::at_work(error).with_tally(format!("it {got}, and a rerun goes on from there"))
        }
    })?;
    let status = match report.is_complete() {
        true => 0,
        false if report.unhandled.is_empty() || session.signals.is_stopping() => 3,
        false => 1,
    };
    let endless = args.follow || stream.capabilities().model == Model::Queue;
    conclude(session, endless, status, tell(&report, got, &session.console))
}

fn processing(
    args: &ReceiveFiles,
    stream: &Stream,
    session: &Session,
) -> Result<Option<Processing>> {
    let Some(command) = args.exec.clone() else { return Ok(None) };
    let results = args.results.as_ref().map(|to| args.backend.beside(&args.stream, to, None, &[]));
    let handler = Arc::new(Handler {
        command,
        has_results: results.is_some(),
        timeout: args.exec_timeout,
        stream: stream.name().to_owned(),
        signals: session.signals.clone(),
    });
    let mut processing = Processing::new(move |file| {
        let handler = handler.clone();
        async move { handler.handle(file).await }
    });
    processing.concurrency = args.jobs.unwrap_or(processing.concurrency);
    processing.max_attempts = args.max_attempts.unwrap_or(processing.max_attempts);
    processing.results = results.transpose()?;
    Ok(Some(processing))
}

/// Lists what is amiss, and gives the summary.
fn tell(report: &ReceiveReport, got: String, console: &Console) -> String {
    list("abandoned", &report.abandoned, |line| console.note(line));
    list("set aside", &report.older, |line| console.note(line));
    list("set aside", &report.blocked, |line| console.error(line));
    list("unfinished", &report.unfinished, |line| console.error(line));
    list("not handled", &report.unhandled, |line| console.error(line));
    let messages = |count, what| {
        if count == 1 { format!("message {what}") } else { format!("messages {what}") }
    };
    let others = [
        (report.handled as usize, "handled"),
        (report.unhandled.len(), "not handled"),
        (report.unfinished.len(), "unfinished"),
        (report.abandoned.len(), "abandoned"),
        (report.older.len() + report.blocked.len(), "set aside"),
        (report.set_aside as usize, &messages(report.set_aside, "set aside")),
        (report.undecrypted as usize, &messages(report.undecrypted, "waiting for a key")),
        (report.skipped as usize, &messages(report.skipped, "skipped")),
    ];
    summary(got, &others)
}
