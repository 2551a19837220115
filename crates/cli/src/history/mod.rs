//! The `history` commands.

use crate::{Outcome, Session, args::history::HistoryCommands};

pub async fn run(command: HistoryCommands, _session: &Session) -> Outcome {
    match command {}
}
