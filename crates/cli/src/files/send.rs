//! `files send`.

use ackline_files::{Control, SendOptions};
use ackline_openmsi::{Counts, Tally};
use indicatif::HumanBytes;

use super::{conclude, drive, list, summary};
use crate::{
    Failure, Outcome, Session,
    args::files::SendFiles,
    console::{Progress, counted},
};

pub async fn run(args: SendFiles, session: &Session) -> Outcome {
    let (stream, control) = (args.backend.writing(&args.stream)?, Control::default());
    let watch = args.watch || args.poll.is_some();
    let options = SendOptions {
        watch,
        poll: args.poll,
        skip_existing: args.skip_existing,
        settle: args.settle,
        chunk_size: args.chunk_size,
        include: args.include,
        exclude: args.exclude,
        path_regex: args.path_regex,
        all: args.all,
        prefix: args.prefix.unwrap_or_default(),
        again: args.again,
        state_dir: args.state_dir,
        timeout: args.timeout,
    };
    let beating =
        args.heartbeat.start((&args.backend, &args.stream), &args.path, &control, |done| {
            let produced = Some(Tally { messages: done.chunks, bytes: done.bytes });
            Counts { produced, ..Counts::default() }
        });
    let heartbeat = session.signals.unless_stopped(beating).await??;

    let watched = control.clone();
    let bar = session.console.progress_in_bytes("sent", move || {
        let done = watched.progress();
        // Hashing a byte takes about as long as sending it, and comes first.
        let share = done.bytes_left.filter(|left| *left > 0).map(|left| {
            let all = done.bytes + left;
            (done.bytes_hashed.min(all) + done.bytes, 2 * all)
        });
        Progress { messages: done.bytes, share }
    });
    let sending = ackline_files::send(&args.path, &stream, options, &control);
    let outcome = drive(sending, &control, heartbeat, session).await;
    drop(bar);

    let done = control.progress();
    let sent = format!("sent {} ({})", counted(done.files, "file"), HumanBytes(done.bytes));
    let report = outcome.map_err(|error| match done.chunks {
        0 => Failure::from(error),
        _ => {
            Failure::at_work(error).with_tally(format!("it {sent}, and a rerun goes on from there"))
        }
    })?;
    list("not sent", &report.unsent, |line| session.console.error(line));
    let others = [
        (report.unchanged as usize, "unchanged"),
        (report.skipped.len(), "skipped"),
        (report.unsent.len(), "not sent"),
    ];
    conclude(session, watch, if report.is_complete() { 0 } else { 3 }, summary(sent, &others))
}
