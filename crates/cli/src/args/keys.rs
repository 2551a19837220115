//! The arguments of the `keys` commands.

#[derive(clap::Subcommand)]
pub enum KeysCommands {}
