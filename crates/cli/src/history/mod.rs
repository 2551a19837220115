//! `replay` and the `history` commands.

use ackline::{History, ReaderOptions, Result, Stream};

use crate::{
    Outcome, Session,
    args::{
        Backend,
        history::{HistoryCommand, HistoryCommands, Recorded, Replay},
    },
    console::counted,
    output::{self, Written},
    read::{self, Input},
};

/// How many lines of `history show` share a write.
const LINES: usize = 4096;

pub async fn run(command: HistoryCommands, session: &Session) -> Outcome {
    match command {
        HistoryCommands::Replay(args) => replay(*args, session).await,
        HistoryCommands::History(command) => {
            Ok(session.signals.unless_stopped(examine(*command, session)).await??)
        }
    }
}

/// The history, the stream of its messages, and that stream's address.
async fn open(
    recorded: &Recorded,
    backend: &Backend,
    session: &Session,
) -> Result<(History, Stream, String)> {
    let history = History::open(&recorded.file).await?;
    tell_how_it_ended(&history, session);
    let address = match &recorded.stream {
        Some(named) => Some(named.clone()),
        None => history.address(backend.has_options() || backend.keys.node.is_some())?,
    };
    let stream = match &address {
        Some(address) => backend.reading(address)?,
        None => backend.encrypt(history.offline())?,
    };
    Ok((history, stream, address.unwrap_or_else(|| "file:///".to_owned())))
}

fn tell_how_it_ended(history: &History, session: &Session) {
    let doubt = match history.unsure() {
        None => return,
        Some(0) => String::new(),
        Some(steps) => format!(", maybe before its last {}", counted(steps, "step")),
    };
    session.console.note(format!("the recorded reader was killed, or is still running{doubt}"));
}

fn contents(history: &History) -> String {
    let (steps, messages) =
        (counted(history.steps(), "step"), counted(history.messages(), "message"));
    format!("{steps} with {messages} of {}", history.name())
}

async fn replay(args: Replay, session: &Session) -> Outcome {
    let Replay { recorded, from_step, count, handling } = args;
    let opening = open(&recorded, &handling.backend, session);
    let (history, stream, address) = session.signals.unless_stopped(opening).await??;
    let mut options = ReaderOptions { limit: count, ..ReaderOptions::default() };
    options.prefetch = handling.limits.buffer.unwrap_or(options.prefetch);
    let replay = Some((history, from_step));
    let input = Input { address, stream, options, replay, cursor_file: None, ack: false };
    read::hand_over(input, handling, session).await
}

async fn examine(command: HistoryCommand, session: &Session) -> Result<()> {
    match command {
        HistoryCommand::Export { recorded, out, backend } => {
            let (history, stream, _) = open(&recorded, &backend, session).await?;
            history.export(&stream, &out).await?;
            session.console.note(format!("exported {} to {}", contents(&history), out.display()));
        }
        HistoryCommand::Verify { recorded, backend } => {
            let (history, stream, _) = open(&recorded, &backend, session).await?;
            history.verify(&stream).await?;
            output::print(format!("{}: all as recorded\n", contents(&history)).into_bytes())
                .await?;
        }
        HistoryCommand::Show { file } => {
            let history = History::open(file).await?;
            session.console.note(contents(&history));
            tell_how_it_ended(&history, session);
            let mut lines = history.lines().peekable();
            while lines.peek().is_some() {
                let mut text = String::new();
                let read = (lines.by_ref().take(LINES))
                    .try_for_each(|line| line.map(|line| text.extend([&*line, "\n"])));
                if let Written::Closed = output::print(text.into_bytes()).await? {
                    break;
                }
                read?;
            }
        }
    }
    Ok(())
}
