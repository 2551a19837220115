//! The Fila driver of ackline.

use std::sync::Arc;

use ackline_core::{Address, Driver, Error, Result};

/// The driver for a `fila://` address.
pub fn open(_address: Address) -> Result<Arc<dyn Driver>> {
    Err(Error::unsupported("this driver is not built yet"))
}
