//! The `files` commands.

mod exec;
mod receive;
mod send;

use std::{fmt::Display, path::Path};

use ackline::Result;
use ackline_files::{Control, Progress};
use ackline_openmsi::{Counts, Heartbeat, HeartbeatOptions, Role};

use crate::{
    Failure, Outcome, Session,
    args::{
        Backend,
        files::{Files, FilesCommands, Heartbeats},
    },
    connect::Side,
};

/// How many of one kind a report lists, unless it is verbose.
const LISTED: usize = 100;

pub async fn run(FilesCommands::Files(command): FilesCommands, session: &Session) -> Outcome {
    match command {
        Files::Send(args) => send::run(*args, session).await,
        Files::Receive(args) => receive::run(*args, session).await,
    }
}

impl Heartbeats {
    /// `first` is the address of the files' stream, and `place` names the program by default.
    async fn start(
        &self,
        (backend, first): (&Backend, &str),
        place: &Path,
        control: &Control,
        counts: impl Fn(Progress) -> Counts + Send + 'static,
    ) -> Result<Option<Heartbeat>> {
        let Some(address) = &self.heartbeat else { return Ok(None) };
        let stream = backend.near(first, address, &Side::of(Role::Heartbeat))?;
        let id = self.heartbeat_id.clone().unwrap_or_else(|| place.display().to_string());
        let (mut options, control) = (HeartbeatOptions::new(id), control.clone());
        options.interval = self.heartbeat_interval.unwrap_or(options.interval);
        Heartbeat::start(&stream, options, move || counts(control.progress())).await.map(Some)
    }
}

/// Runs a transfer, which a signal asks to stop, and then sends the last heartbeat.
async fn drive<T>(
    transfer: impl Future<Output = T>,
    control: &Control,
    heartbeat: Option<Heartbeat>,
    session: &Session,
) -> T {
    let mut transfer = std::pin::pin!(transfer);
    let outcome = match session.signals.unless_stopped(&mut transfer).await {
        Ok(outcome) => outcome,
        Err(_) => {
            control.stop();
            transfer.await
        }
    };
    if let Some(heartbeat) = heartbeat {
        heartbeat.stop().await;
    }
    outcome
}

/// Prints a line for each item with `print`.
fn list(label: &str, items: &[impl Display], print: impl Fn(String)) {
    for (nth, item) in items.iter().enumerate() {
        match nth {
            ..LISTED => print(format!("{label} {item}")),
            _ => tracing::debug!("{label} {item}"),
        }
    }
}

/// Ends with the summary and the status. A signal is the usual end only of an endless run.
fn conclude(session: &Session, endless: bool, status: u8, summary: String) -> Outcome {
    if session.signals.is_stopping() && !endless {
        return Err(session.signals.interruption().with_tally(summary));
    }
    if status != 0 {
        return Err(Failure { status, error: None, tally: vec![summary] });
    }
    session.console.note(summary);
    Ok(())
}

/// Joins the parts whose count is not zero to the first.
fn summary(first: String, others: &[(usize, &str)]) -> String {
    let others = others.iter().filter(|(count, _)| *count > 0);
    others.fold(first, |text, (count, what)| format!("{text}, {count} {what}"))
}
