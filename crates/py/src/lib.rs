//! `ackline._native`, the module under the Python package.
//!
//! It converts types and waits. Retries, batching and acks are the engine's, and the documented
//! classes are in `python/ackline`. Two rules hold throughout:
//!
//! - No thread of the runtime calls Python. Work for Python waits in a queue until a Python thread
//!   takes it, so the interpreter can exit at any moment.
//! - No lock is held while Python code runs or while the GIL is being taken, except by `try_lock`.

mod arguments;
mod backend;
mod batch;
mod bell;
mod call;
mod codec;
mod crypto;
mod error;
mod exit;
mod files;
mod history;
mod host;
mod json_dump;
mod json_load;
mod logs;
mod message;
mod metrics;
mod pending;
mod process;
mod reader;
mod receipt;
mod record;
mod rows;
mod run;
mod settings;
mod stream;
mod table;
mod then_ack;
mod window;
mod writer;

use pyo3::prelude::*;

/// The native part of ackline.
#[pymodule(gil_used = true)]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        arguments::seconds,
        batch::Batch,
        bell::Bell,
        call::{Call, Turn},
        crypto::crypto_module,
        exit::{close_all, fail_exit, flush_all, unconfirmed},
        files::files_module,
        history::history_module,
        host::{Host, Request},
        logs::take_logs,
        message::Message,
        metrics::metrics_module,
        pending::{Pending, PendingMany, Shipment},
        reader::Reader,
        receipt::{Receipt, Receipts},
        rows::{Chunk, Rows},
        run::Run,
        stream::Stream,
        table::Table,
        window::{Events, Window, Windows},
        writer::Writer,
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::process::watch_for_forks();
        let loaded = module.py().import("sys")?.getattr("modules")?;
        for name in ["crypto", "files", "history", "metrics"] {
            loaded.set_item(format!("ackline._native.{name}"), module.getattr(name)?)?;
        }
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }

    /// Runs the `ackline` command, and gives its exit status.
    #[pyfunction]
    fn command(py: Python<'_>, args: Vec<OsString>) -> u8 {
        py.detach(|| ackline_cli::run(args))
    }
}
