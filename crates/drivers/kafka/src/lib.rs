//! The Kafka driver of ackline, on librdkafka.
//!
//! It serves addresses of the form `kafka://host:9092[,host…]/topic[,topic…]`. Programs use it through
//! the `ackline` crate's `kafka` feature.

mod admin;
mod cluster;
mod config;
mod driver;
mod error;
#[allow(unsafe_code)]
mod ffi;
mod options;
mod sink;
mod source;

use std::sync::Arc;

use ackline_core::{Address, Driver, Result};

/// Checks an address and its options, and gives the driver for it. It does no I/O.
pub fn open(address: Address) -> Result<Arc<dyn Driver>> {
    let cluster = cluster::Cluster::new(config::Config::new(address)?);
    Ok(Arc::new(driver::Kafka(Arc::new(cluster))))
}
