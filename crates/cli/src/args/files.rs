//! The arguments of the `files` commands.

#[derive(clap::Subcommand)]
pub enum FilesCommands {}
