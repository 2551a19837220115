//! The `ackline` command, as a function.
//!
//! It converts arguments and formats. Batching, retries and acks are the engine's.

mod admin;
mod args;
mod connect;
mod console;
mod cursor_file;
mod exec;
mod files;
mod history;
mod info;
mod input;
mod keys;
mod output;
mod pipe;
mod read;
mod reading;
mod signals;
mod window;
mod write;

use std::ffi::OsString;

use ackline::{Error, ErrorKind};
use ackline_metrics::Server;
use clap::{CommandFactory, Parser};

use crate::{
    args::{Cli, Command},
    console::Console,
    signals::Signals,
};

/// Runs the command line `args`, whose first item is the program's name, and gives its exit status.
///
/// It takes over SIGINT and SIGTERM and may leave a thread blocked on standard input or output, so
/// the process should exit when it returns.
pub fn run(args: impl IntoIterator<Item = impl Into<OsString>>) -> u8 {
    let cli = match Cli::try_parse_from(args.into_iter().map(Into::<OsString>::into)) {
        Ok(cli) => cli,
        Err(usage) => {
            _ = usage.print();
            return usage.exit_code() as u8;
        }
    };
    let console = Console::new(cli.quiet, cli.verbose, cli.log_format);
    let Err(Failure { status, error, tally }) = start(cli, &console) else { return 0 };
    let parts: Vec<_> = error.map(|error| error.to_string()).into_iter().chain(tally).collect();
    console.error(sentences(&parts));
    status
}

/// Joins an error and its counts, so that a log's last line holds both.
fn sentences(parts: &[String]) -> String {
    let mut text = parts.first().cloned().unwrap_or_default();
    for part in parts.iter().skip(1) {
        let (initial, rest) = part.split_at_checked(1).unwrap_or(("", part));
        text = format!("{}. {}{rest}.", text.trim_end_matches('.'), initial.to_uppercase());
    }
    text
}

/// What every command works with.
#[derive(Clone)]
struct Session {
    console: Console,
    signals: Signals,
}

/// Why a command does not exit with 0.
struct Failure {
    status: u8,
    error: Option<Error>,
    /// What was and was not done.
    tally: Vec<String>,
}

type Outcome = Result<(), Failure>;

impl Failure {
    /// A failure in the course of the work, which is never bad usage.
    fn at_work(error: Error) -> Self {
        Self { status: 1, error: Some(error), tally: Vec::new() }
    }

    fn with_tally(mut self, tally: String) -> Self {
        self.tally.push(tally);
        self
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let usage = matches!(error.kind(), ErrorKind::Usage | ErrorKind::Unsupported);
        Self { status: if usage { 2 } else { 1 }, error: Some(error), tally: Vec::new() }
    }
}

/// By default glibc gives each batch's memory back to the system, and faults it in again for the next.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[expect(unsafe_code)]
fn keep_freed_batches() {
    for (setting, bytes) in [(libc::M_MMAP_THRESHOLD, 8 << 20), (libc::M_TRIM_THRESHOLD, 16 << 20)]
    {
        // SAFETY: it takes two numbers, and is called before the runtime's threads start.
        unsafe { libc::mallopt(setting, bytes) };
    }
}

fn start(cli: Cli, console: &Console) -> Outcome {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    keep_freed_batches();
    let cannot_start = |cause| Error::io("start", &cause);
    let session =
        Session { console: console.clone(), signals: Signals::catch().map_err(cannot_start)? };
    let workers = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(4));
    let runtime = (tokio::runtime::Builder::new_multi_thread().worker_threads(workers))
        .enable_all()
        .build()
        .map_err(cannot_start)?;
    let outcome = runtime.block_on(async {
        let _server = serve_metrics(cli.metrics.as_deref(), console).await?;
        dispatch(cli.command, &session).await
    });
    runtime.shutdown_background();
    outcome
}

async fn serve_metrics(
    address: Option<&str>,
    console: &Console,
) -> ackline::Result<Option<Server>> {
    let Some(address) = address else { return Ok(None) };
    let server = Server::start(address).await?;
    console.note(format_args!("metrics are at http://{}/metrics", server.address()));
    Ok(Some(server))
}

async fn dispatch(command: Command, session: &Session) -> Outcome {
    let signals = &session.signals;
    match command {
        Command::Write(args) => write::run(*args, session).await,
        Command::Read(args) => read::run(*args, session).await,
        Command::Pipe(args) => pipe::run(*args, session).await,
        Command::Window(args) => window::run(*args, session).await,
        Command::Files(command) => files::run(command, session).await,
        Command::History(command) => history::run(command, session).await,
        Command::Keys(command) => keys::run(command, session).await,
        Command::Info(args) => info::run(args, session).await,
        Command::Latest(args) => signals.unless_stopped(admin::latest(args)).await?,
        Command::Ls(args) => signals.unless_stopped(admin::ls(args, session)).await?,
        Command::Create(args) => signals.unless_stopped(admin::create(args, session)).await?,
        Command::Delete(args) => signals.unless_stopped(admin::delete(args, session)).await?,
        Command::Seek(args) => signals.unless_stopped(admin::seek(args, session)).await?,
        Command::Trim(args) => signals.unless_stopped(admin::trim(args, session)).await?,
        Command::Verify(args) => signals.unless_stopped(admin::verify(args)).await?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "ackline", &mut script);
            Ok(output::print(script).await.map(drop)?)
        }
    }
}
