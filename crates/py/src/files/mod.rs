//! `ackline._native.files`.

mod chunks;
mod options;
mod reports;
mod transfer;

use pyo3::prelude::*;

#[pymodule(submodule, name = "files", module = "ackline._native")]
pub mod files_module {
    #[pymodule_export]
    use super::{
        chunks::{consumer_config, decode_chunk, is_left_out, next_message},
        transfer::{Job, Transfer, receive, send},
    };
}
