//! `ackline._native.crypto`.

use pyo3::prelude::*;

#[pymodule(submodule, name = "crypto", module = "ackline._native")]
pub mod crypto_module {}
