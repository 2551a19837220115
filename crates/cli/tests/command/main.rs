//! The built command, run from a shell as a user runs it, on the embedded log.

mod admin;
mod back_ends;
mod bad_input;
mod crashes;
mod docs;
mod exec;
mod operating;
mod pipe;
mod read;
mod shell;
mod stopping;
mod window;
mod write;
