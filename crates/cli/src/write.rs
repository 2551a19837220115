//! `write`: a thread parses the input into batches, and the writer takes them whole.

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, IsTerminal, Seek},
    os::fd::AsFd,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use ackline::{
    Error, ErrorClass, ErrorKind, PendingBatch, Result, Writer, WriterStats, driver::Positions,
};
use ackline_formats::{Consumer, DecodeOptions, Decoded, Format};
use tokio::{sync::mpsc, time::timeout};

use crate::{
    Failure, Outcome, Session,
    args::Write,
    console::{Progress, counted},
};

/// How long to wait, after a signal, for input that was read and is still being parsed.
const PARSE_GRACE: Duration = Duration::from_millis(100);
/// How long to go on reading after a failure, only to count what is not written.
const COUNT_GRACE: Duration = Duration::from_millis(500);

struct Input {
    /// `None` is standard input.
    path: Option<PathBuf>,
    format: Format,
    /// Known for a regular file.
    size: Option<u64>,
}

impl Input {
    /// Finds a wrong name before anything is written.
    fn check(path: &Path, format: Option<Format>) -> Result<Self> {
        let format = format.unwrap_or_else(|| Format::of_path(path));
        let mut input = Self { path: (path != "-").then(|| path.into()), format, size: None };
        let metadata = match &input.path {
            Some(path) => path.metadata(),
            None => input.open()?.metadata(),
        };
        let metadata = metadata.map_err(|cause| input.unreadable(&cause))?;
        if metadata.is_dir() {
            return Err(input
                .unreadable(&io::ErrorKind::IsADirectory.into())
                .remedy("Name its files"));
        }
        if metadata.is_file() {
            input.open()?;
            input.size = Some(metadata.len());
        }
        Ok(input)
    }

    fn name(&self) -> &Path {
        self.path.as_deref().unwrap_or(Path::new("standard input"))
    }

    fn open(&self) -> Result<File> {
        match &self.path {
            Some(path) => File::open(path),
            None => io::stdin().as_fd().try_clone_to_owned().map(File::from),
        }
        .map_err(|cause| self.unreadable(&cause))
    }

    fn unreadable(&self, cause: &io::Error) -> Error {
        let error = Error::new(ErrorKind::Io, cause.to_string());
        error.context(format!("cannot read {}", self.name().display()))
    }
}

/// Messages on their way from the parser, with the input that they came from.
type Parsed = (Arc<Input>, Decoded);

/// The parser's side of the channel.
struct Parser<'a> {
    input: &'a Arc<Input>,
    file: &'a File,
    sender: &'a mpsc::Sender<Result<Parsed>>,
    session: &'a Session,
    bytes_before: u64,
    bytes_read: &'a AtomicU64,
}

impl Consumer for Parser<'_> {
    fn batch(&mut self, decoded: Decoded) -> Result<()> {
        let position = self.file.stream_position().unwrap_or(0);
        self.bytes_read.store(self.bytes_before + position, Ordering::Relaxed);
        self.sender.blocking_send(Ok((self.input.clone(), decoded))).map_err(|_| stopped())?;
        self.pipe_ended()
    }

    fn note(&mut self, note: String) {
        self.session.console.note(note);
    }

    fn pipe_ended(&mut self) -> Result<()> {
        if self.session.signals.is_stopping() { Err(stopped()) } else { Ok(()) }
    }
}

fn stopped() -> Error {
    Error::new(ErrorKind::Closed, "stopped")
}

/// Starts the thread that parses. It is never joined, since it may be blocked on a silent input.
fn parse(
    inputs: Vec<Arc<Input>>,
    options: DecodeOptions,
    bytes_read: Arc<AtomicU64>,
    session: Session,
) -> mpsc::Receiver<Result<Parsed>> {
    let (sender, receiver) = mpsc::channel(2);
    std::thread::spawn(move || {
        let mut bytes_before = 0;
        let parse_all = std::panic::AssertUnwindSafe(|| {
            inputs.iter().try_for_each(|input| {
                let file = &input.open()?;
                crate::output::widen_pipe(file);
                let (sender, session, bytes_read) = (&sender, &session, &*bytes_read);
                let mut parser = Parser { input, file, sender, session, bytes_before, bytes_read };
                bytes_before += input.size.unwrap_or(0);
                ackline_formats::decode(file, input.name(), input.format, &options, &mut parser)
            })
        });
        // A closed channel means that all was read, so a panic must not end in just that.
        let panicked = |_| Err(Error::new(ErrorKind::Other, "the parser failed"));
        if let Err(error) = std::panic::catch_unwind(parse_all).unwrap_or_else(panicked) {
            _ = sender.blocking_send(Err(error));
        }
    });
    receiver
}

pub async fn run(args: Write, session: &Session) -> Outcome {
    let stream = args.backend.stream(&args.stream)?;
    let options = args.sending.options(&args.limits)?;
    let inputs = inputs(&args)?;
    let typed = inputs.iter().any(|input| input.path.is_none()) && io::stdin().is_terminal();
    if typed {
        session.console.note("reading what you type; Ctrl-D ends it");
    }
    let total: Option<u64> = inputs.iter().map(|input| input.size).sum();
    let bytes_read = Arc::new(AtomicU64::new(0));
    let start_parser = || parse(inputs, args.decode_options(), bytes_read.clone(), session.clone());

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
        Job { parsed: start_parser(), writer, sent: VecDeque::new(), failure: None, refused: 0 };
    let watched = job.writer.clone();
    let bar = (!typed).then(|| {
        session.console.progress("confirmed", move || Progress {
            messages: watched.stats().confirmed(),
            share: total.map(|total| (bytes_read.load(Ordering::Relaxed), total)),
        })
    });
    let bad_input = job.feed(session).await.err();
    let interrupted = session.signals.is_stopping();
    job.close(session).await;
    drop(bar);

    let stats = job.writer.stats();
    if let Some(error) = job.failure {
        let (rest, is_all) = count_rest(&mut job.parsed).await;
        let is_all = is_all && bad_input.is_none();
        return Err(Failure::at_work(error).with_tally(tally(stats, (rest + job.refused, is_all))));
    }
    let confirmed = counted(stats.confirmed(), "message");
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

fn inputs(args: &Write) -> Result<Vec<Arc<Input>>> {
    let stdin = [PathBuf::from("-")];
    let paths = if args.files.is_empty() { &stdin[..] } else { &args.files };
    if args.files.is_empty() && io::stdin().is_terminal() && Path::new(&args.stream).is_file() {
        return Err(Error::usage(format!("{} is a file, and the stream comes first", args.stream))
            .remedy(format!("Run `ackline write STREAM {}`", args.stream)));
    }
    let inputs: Vec<_> = (paths.iter())
        .map(|path| Input::check(path, args.format.chosen()).map(Arc::new))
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

struct Job {
    parsed: mpsc::Receiver<Result<Parsed>>,
    writer: Writer,
    /// What has no result yet, with where it stood in the input.
    sent: VecDeque<(PendingBatch, Arc<Input>, Positions)>,
    /// The first message that was not confirmed.
    failure: Option<Error>,
    /// Messages that a stopped writer did not accept.
    refused: u64,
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
                Err(_) => {
                    self.refused = count;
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
                let name = input.name().display();
                self.failure = Some(error.clone().context(match lines.offset(row) {
                    0 => name.to_string(),
                    row if input.format == Format::Parquet => format!("{name} row {row}"),
                    line => format!("{name} line {line}"),
                }));
            }
        }
    }

    async fn close(&mut self, session: &Session) {
        let explain = async {
            session.signals.stopped_for(Duration::from_millis(500)).await;
            let stats = self.writer.stats();
            session.console.error(format!(
                "{} confirmed; waiting for {} more. A second signal gives them up",
                counted(stats.confirmed(), "message"),
                stats.unconfirmed(),
            ));
            std::future::pending().await
        };
        let closed = tokio::select! {
            closed = self.writer.close() => closed,
            never = explain => never,
        };
        self.take_results().await;
        let refused =
            || Error::new(ErrorKind::Closed, "the writer stopped early").on(self.writer.name());
        self.failure = self.failure.take().or(closed.err()).or((self.refused > 0).then(refused));
    }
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
