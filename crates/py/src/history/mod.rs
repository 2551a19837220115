//! `ackline._native.history`.

use pyo3::prelude::*;

#[pymodule(submodule, name = "history", module = "ackline._native")]
pub mod history_module {}
