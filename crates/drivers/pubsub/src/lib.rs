//! The Google Pub/Sub driver of ackline.

use std::sync::Arc;

use ackline_core::{Address, Driver, Error, Result};

/// Checks an address and its options, and gives the driver for it. It does no I/O.
pub fn open(_address: Address) -> Result<Arc<dyn Driver>> {
    Err(Error::unsupported("this back end is not built yet"))
}
