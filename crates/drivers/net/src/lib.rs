//! TLS settings and gRPC calls that ackline's drivers share.
//!
//! A driver takes [`Tls`] from its options, makes a [`Server`] of it when it first needs I/O, and
//! then opens either a plain [`Socket`] or a gRPC [`Channel`]. Nothing here retries.

mod channel;
mod failure;
mod server;
mod tls;

pub use channel::{Channel, Replies};
pub use failure::{Failure, broken, classify, silent, with_causes};
pub use server::{Host, Server, Socket};
pub use tls::Tls;
