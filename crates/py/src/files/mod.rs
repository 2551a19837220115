//! `ackline._native.files`.

use pyo3::prelude::*;

#[pymodule(submodule, name = "files", module = "ackline._native")]
pub mod files_module {}
