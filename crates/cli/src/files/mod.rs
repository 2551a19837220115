//! The `files` commands.

use crate::{Outcome, Session, args::files::FilesCommands};

pub async fn run(command: FilesCommands, _session: &Session) -> Outcome {
    match command {}
}
