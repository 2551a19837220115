//! `write`: a thread parses the input into batches, and the writer takes them whole.

use std::{
    collections::VecDeque,
    convert::Infallible,
    io::{self, IsTerminal},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use ackline::{
    Error, ErrorClass, ErrorKind, Model, PendingBatch, Result, Writer, WriterStats,
    driver::Positions,
};
use ackline_formats::{DecodeOptions, Decoded, Format};
use rustix::fs::FileType;
use tokio::{sync::mpsc, time::timeout};

use crate::{
    Failure, Outcome, Session,
    args::Write,
    console::{Progress, counted},
    input::{Input, Parsed, parse},
};

/// Each batch costs the embedded log a sync, so it gets the largest that it takes.
const EMBEDDED_BATCH: usize = 4 << 20;
/// A few batches keep a disk or a broker busy, and more would only touch fresh memory. A queue may
/// need to see further ahead, to fill its requests key by key.
const LOG_BUFFER: usize = 16 << 20;
/// How long to wait, after a signal, for input that was read and is still being parsed.
const PARSE_GRACE: Duration = Duration::from_millis(100);
/// How long to go on reading after a failure, only to count what is not written.
const COUNT_GRACE: Duration = Duration::from_millis(500);

pub async fn run(args: Write, session: &Session) -> Outcome {
    let stream = args.backend.writing(&args.stream)?;
    let (mut options, mut decode_options) =
        (args.sending.options(&args.limits)?, args.decode_options());
    if stream.capabilities().model == Model::Log {
        options.buffer = args.limits.buffer.unwrap_or(LOG_BUFFER);
    }
    if stream.capabilities().embedded {
        decode_options.batch_bytes = EMBEDDED_BATCH;
    }
    decode_options.batch_bytes = decode_options.batch_bytes.min(options.buffer);
    let inputs = inputs(&args, &decode_options)?;
    let typed = inputs.iter().any(|input| input.is_stdin()) && io::stdin().is_terminal();
    if typed {
        session.console.note("reading what you type; Ctrl-D ends it");
    }
    let total: Option<u64> = inputs.iter().map(|input| input.size).sum();
    let bytes_read = Arc::new(AtomicU64::new(0));
    let start_parser = || parse(inputs, decode_options, bytes_read.clone(), session.clone());

    let writer = match session.signals.unless_stopped(stream.writer(options)).await? {
        Ok(writer) => writer,
        Err(error) if error.class() != ErrorClass::Permanent && !typed => {
            let rest = count_rest(&mut start_parser()).await;
            return Err(Failure::from(error).with_tally(tally(WriterStats::default(), rest)));
        }
        Err(error) if error.kind() == ErrorKind::Io => {
            return Err(Failure::from(error).with_tally("0 messages confirmed".into()));
        }
        Err(error) => return Err(error.into()),
    };
    let mut job =
        Job { parsed: start_parser(), writer, sent: VecDeque::new(), failure: None, refused: None };
    let watched = job.writer.clone();
    let bar = (!typed).then(|| {
        session.console.progress("confirmed", move || Progress {
            messages: watched.stats().confirmed(),
            share: total.map(|total| (bytes_read.load(Ordering::Relaxed), total)),
        })
    });
    let writer = job.writer.clone();
    let (bad_input, interrupted) = tokio::select! {
        ended = async {
            let ended = (job.feed(session).await.err(), session.signals.is_stopping());
            job.close().await;
            ended
        } => ended,
        never = wind_down(&writer, total.is_some(), session) => match never {},
    };
    drop(bar);

    let stats = writer.stats();
    let confirmed = counted(stats.confirmed(), "message");
    if let Some(error) = job.failure {
        let (rest, is_all) = count_rest(&mut job.parsed).await;
        let tally = tally(
            stats,
            (rest + job.refused.map_or(0, |(count, _)| count), is_all && bad_input.is_none()),
        );
        let by_signal = error.kind() == ErrorKind::Closed && session.signals.is_stopping();
        let failure =
            if by_signal { session.signals.interruption() } else { Failure::at_work(error) };
        return Err(failure.with_tally(tally));
    }
    if interrupted {
        let tally = format!("{confirmed} confirmed, and the rest of the input is not written");
        return Err(session.signals.interruption().with_tally(tally));
    }
    if let Some(error) = bad_input {
        let tally = format!("{confirmed} confirmed before that, and nothing after it is written");
        return Err(Failure::at_work(error).with_tally(tally));
    }
    let mut summary = format!("wrote {} to {}", counted(stats.stored, "message"), stream.name());
    if stats.duplicates > 0 {
        summary += &format!(
            ", and passed {} that this producer had stored",
            counted(stats.duplicates, "duplicate")
        );
    }
    session.console.note(summary);
    Ok(())
}

fn inputs(args: &Write, options: &DecodeOptions) -> Result<Vec<Arc<Input>>> {
    let stdin = [PathBuf::from("-")];
    let paths = if args.files.is_empty() { &stdin[..] } else { &args.files };
    if stream_was_left_out(args) {
        return Err(Error::usage(format!("{} is a file, and the stream comes first", args.stream))
            .remedy("Run `ackline write STREAM FILE…`. If that is the stream's name too, give its file:// address"));
    }
    let inputs: Vec<_> = (paths.iter())
        .map(|path| Input::check(path, args.format.chosen(), options).map(Arc::new))
        .collect::<Result<_>>()?;
    if (args.table.is_used() || args.format.delimiter.is_some())
        && !inputs.iter().any(|input| input.format == Format::Csv)
    {
        return Err(
            Error::usage("a flag for CSV is given, but no input is CSV").remedy("Add --format csv")
        );
    }
    if args.encoding.is_some() && args.format.chosen() == Some(Format::Raw) {
        return Err(Error::usage("--format raw keeps every byte, so it takes no --encoding"));
    }
    Ok(inputs)
}

/// As in `ackline write *.csv`, which would take the first file's name and drop its content.
fn stream_was_left_out(args: &Write) -> bool {
    let first = Path::new(&args.stream);
    let no_input = || {
        let stdin = rustix::fs::fstat(io::stdin());
        stdin.is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::CharacterDevice)
    };
    first.extension().is_some()
        && first.is_file()
        && args.files.first().map_or_else(no_input, |file| file.extension() == first.extension())
}

struct Job {
    parsed: mpsc::Receiver<Result<Parsed>>,
    writer: Writer,
    /// What has no result yet, with where it stood in the input.
    sent: VecDeque<(PendingBatch, Arc<Input>, Positions)>,
    /// The first message that was not confirmed.
    failure: Option<Error>,
    /// How many messages a stopped writer did not accept, and why.
    refused: Option<(u64, Error)>,
}

impl Job {
    /// Goes on until the input ends, the writer fails or a signal comes. An error is the input's.
    async fn feed(&mut self, session: &Session) -> Result<()> {
        loop {
            let next = tokio::select! {
                biased;
                next = self.parsed.recv() => next,
                _ = self.writer.failure() => None,
                () = session.signals.stopped_for(PARSE_GRACE) => None,
            };
            let Some((input, Decoded { batch, lines })) = next.transpose()? else { return Ok(()) };
            let count = batch.len() as u64;
            match self.writer.submit_batch(batch).await {
                Ok(pending) => self.sent.push_back((pending, input, lines)),
                Err(error) => {
                    self.refused = Some((count, error));
                    return Ok(());
                }
            }
            self.take_results().await;
        }
    }

    async fn take_results(&mut self) {
        while let Some((pending, input, lines)) = self.sent.pop_front_if(|sent| sent.0.is_done()) {
            let receipts = pending.await;
            let failed = receipts.runs().find_map(|(rows, _, error)| Some((rows.start, error?)));
            if let (Some((row, error)), None) = (failed, &self.failure) {
                self.failure = Some(error.clone().context(input.place(lines.offset(row))));
            }
        }
    }

    async fn close(&mut self) {
        let closed = self.writer.close().await;
        self.take_results().await;
        let refused = self.refused.as_ref().map(|(_, error)| error.clone());
        self.failure = self.failure.take().or(closed.err()).or(refused);
    }
}

/// Waits for a signal. What came from files can be read again, so it is then given up at once. What
/// came from a pipe exists nowhere else, and is sent.
async fn wind_down(writer: &Writer, from_files: bool, session: &Session) -> Infallible {
    session.signals.stopped().await;
    if from_files {
        writer.stop();
    }
    tokio::time::sleep(Duration::from_millis(500)).await;
    let stats = writer.stats();
    session.console.error(format!(
        "{} confirmed, and {} more on the way. A second signal gives those up",
        counted(stats.confirmed(), "message"),
        stats.unconfirmed() - stats.failed,
    ));
    std::future::pending().await
}

/// How many more messages the input holds, and whether that is all of it.
async fn count_rest(parsed: &mut mpsc::Receiver<Result<Parsed>>) -> (u64, bool) {
    let mut count = 0;
    let counting = timeout(COUNT_GRACE, async {
        while let Some(next) = parsed.recv().await {
            count += next?.1.batch.len() as u64;
        }
        Ok::<_, Error>(())
    });
    let is_all = matches!(counting.await, Ok(Ok(())));
    (count, is_all)
}

fn tally(stats: WriterStats, (unsent, is_all): (u64, bool)) -> String {
    let (confirmed, unconfirmed) =
        (counted(stats.confirmed(), "message"), stats.unconfirmed() + unsent);
    let mut tally = format!("{confirmed} confirmed, {unconfirmed} not confirmed");
    if stats.unknown > 0 {
        tally += &format!(" ({} of those may be stored)", stats.unknown);
    }
    if !is_all {
        tally += ", and the rest of the input was not read";
    }
    tally
}
