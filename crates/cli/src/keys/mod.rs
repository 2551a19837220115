//! The `keys` commands.

use crate::{Outcome, Session, args::keys::KeysCommands};

pub async fn run(command: KeysCommands, _session: &Session) -> Outcome {
    match command {}
}
