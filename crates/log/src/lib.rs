//! The embedded durable log of ackline: a stream is a folder, shared by any number of processes.
//!
//! `docs/log-format.md` describes the files. The rules that the modules rely on:
//!
//! - Segments are the truth. The head and the indexes only save work, and can be rebuilt.
//! - A frame is synced before the head names it as synced, so whatever fails its checks below
//!   that point is damage, and is never cut.
//! - Readers take no lock and stop at the head, so they never see bytes that may yet be cut.
//! - Locks nest in the order group, trim, append.
//!
//! Only `driver`, `sink`, `source` and `queue` are async. They run the rest on blocking threads.

#[cfg(not(unix))]
compile_error!("the embedded log needs a Unix system, such as Linux or macOS");

mod append;
mod config;
mod disk;
mod driver;
mod folder;
mod frame;
mod group;
mod head;
mod index;
mod lock;
mod meta;
mod producer;
mod queue;
mod read;
mod recovery;
mod seek;
mod segment;
mod sink;
mod source;
mod stream;
#[cfg(test)]
mod tests;
mod trim;
mod verify;
mod wake;
mod words;
mod write;

use std::sync::Arc;

use ackline_core::{Address, Driver, Result};

/// Checks an address and its options, and gives the driver for it. It does no I/O.
///
/// The address is a bare name, or `file:///folder/stream`. To list streams it may also be empty, or
/// name a folder of streams.
pub fn open(address: Address) -> Result<Arc<dyn Driver>> {
    Ok(Arc::new(driver::Log::new(config::Config::new(address)?)))
}
