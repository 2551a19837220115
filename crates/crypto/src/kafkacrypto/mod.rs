//! KafkaCrypto: each writer makes its own keys, and hands them to the nodes that it trusts.
//!
//! [`Encryption::node`](crate::Encryption::node) gives a stream the codec. [`Root`] makes and
//! revokes nodes, and [`Server`] hands out a node's keys after its writers have gone. The public
//! modules are the formats, and do no I/O.

mod asker;
pub mod chain;
mod codec;
mod config;
pub mod envelope;
pub mod exchange;
mod lists;
mod node;
mod pack;
mod provision;
mod reader;
mod server;
mod site;
mod vault;
mod writer;

pub(crate) use codec::KafkaCrypto;
pub use node::Node;
pub use provision::{NodeSpec, Role, Root};
pub use server::Server;

use std::time::{SystemTime, UNIX_EPOCH};

use ackline::driver::on_disk;

/// Unix seconds.
fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

/// A task that ends when this is dropped.
type Task = tokio_util::task::AbortOnDropHandle<()>;
