//! The arguments of the `history` commands.

#[derive(clap::Subcommand)]
pub enum HistoryCommands {}
