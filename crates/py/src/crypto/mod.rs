//! `ackline._native.crypto`, and a stream's settings for encryption.

use std::path::PathBuf;

use ackline_crypto::{
    Encryption, KeyFile,
    kafkacrypto::{self, NodeSpec, Role, Root},
};
use parking_lot::Mutex;
use pyo3::{prelude::*, types::PyDict};

use crate::{
    arguments::duration,
    call::{Call, aside},
    error::{OrRaise, usage},
    process::Owned,
    settings::{Settings, text},
    stream::Stream,
};

fn path(_: &str, value: &Bound<'_, PyAny>) -> PyResult<PathBuf> {
    value.extract()
}

pub fn encryption(settings: &Settings<'_, '_>) -> PyResult<Encryption> {
    let mut encryption = Encryption {
        key_file: settings.get("key_file", path)?,
        node: settings.get("node", path)?,
        allow_plaintext: settings.flag("allow_plaintext")?,
        key_topic: settings.get("key_topic", text)?,
        ..Encryption::default()
    };
    settings.set("key_wait", duration, &mut encryption.key_wait)?;
    settings.set("later_key_wait", duration, &mut encryption.later_key_wait)?;
    settings.set("serve_for", duration, &mut encryption.serve_for)?;
    Ok(encryption)
}

/// Whether a config is OpenMSIStream's. One that cannot be read is refused when it is used.
#[pyfunction]
fn has_sections(config: PathBuf) -> bool {
    matches!(ackline_openmsi::Config::detect(&config), Ok(Some(_)))
}

#[pyfunction]
fn new_key_file(py: Python<'_>, path: PathBuf) -> PyResult<String> {
    py.detach(|| KeyFile::create(path)).or_raise()
}

#[pyfunction]
fn rotate(py: Python<'_>, path: PathBuf) -> PyResult<String> {
    py.detach(|| KeyFile::rotate(path)).or_raise()
}

#[pyfunction]
fn retire(py: Python<'_>, path: PathBuf, id: String) -> PyResult<()> {
    py.detach(|| KeyFile::retire(path, &id)).or_raise()
}

#[pyfunction]
fn key_ids(py: Python<'_>, path: PathBuf) -> PyResult<Vec<String>> {
    Ok(py.detach(|| KeyFile::open(path)).or_raise()?.ids())
}

#[pyfunction]
fn provision(
    folder: PathBuf,
    name: String,
    topics: Vec<String>,
    settings: &Bound<'_, PyDict>,
) -> PyResult<PathBuf> {
    let (py, settings) = (settings.py(), Settings(settings));
    let role = match settings.get("role", text)?.as_deref() {
        Some("both") => Role::Both,
        Some("writer") => Role::Writer,
        Some("reader") => Role::Reader,
        _ => return Err(usage("role must be one of 'both', 'writer', 'reader'")),
    };
    let (valid_for, brokers) =
        (settings.get("valid_for", duration)?, settings.get("brokers", text)?);
    let (spec, root) = (NodeSpec { role, topics, valid_for, brokers }, settings.get("root", path)?);
    let work = || {
        spec.check(&folder, &name)?;
        root.map_or_else(|| Root::of_folder(&folder), Root::open)?.provision(&folder, &name, &spec)
    };
    py.detach(work).or_raise()
}

#[pyfunction]
fn renew(node: PathBuf, root: PathBuf, settings: &Bound<'_, PyDict>) -> PyResult<()> {
    let valid_for = Settings(settings).get("valid_for", duration)?;
    settings.py().detach(|| Root::open(root)?.renew(&node, valid_for)).or_raise()
}

#[pyfunction]
fn revoke(node: PathBuf, cluster: &Stream, root: PathBuf) -> PyResult<Call> {
    let (root, cluster) = (Root::open(root).or_raise()?, cluster.engine()?);
    Ok(Call::new(aside(async move { root.revoke(&node, &cluster).await })))
}

/// Hands out a node's keys.
#[pyclass(frozen, module = "ackline._native.crypto")]
struct Server(Owned<Mutex<Result<kafkacrypto::Server, u64>>>);

#[pymethods]
impl Server {
    #[staticmethod]
    fn start(stream: &Stream, settings: &Bound<'_, PyDict>) -> PyResult<Call> {
        let (stream, settings) = (stream.engine()?, Settings(settings));
        let mut encryption = encryption(&settings)?;
        let config = settings.get("config", path)?;
        let role = ackline_openmsi::Role::Producer;
        encryption.configure(stream.name(), config.as_deref(), role).or_raise()?;
        let started = aside(async move { kafkacrypto::Server::start(&encryption, &stream).await });
        Ok(Call::new(async move { Ok(Self(Owned::new(Mutex::new(Ok(started.await?))))) }))
    }

    #[getter]
    fn answered(&self) -> PyResult<u64> {
        Ok(self.0.get()?.lock().as_ref().map_or_else(|count| *count, |open| open.answered()))
    }

    /// Leaves the last count in the server's place.
    fn close(&self) -> PyResult<()> {
        let count = self.answered()?;
        *self.0.get()?.lock() = Err(count);
        Ok(())
    }
}

#[pymodule(submodule, name = "crypto", module = "ackline._native")]
pub mod crypto_module {
    #[pymodule_export]
    use super::{
        Server, has_sections, key_ids, new_key_file, provision, renew, retire, revoke, rotate,
    };
}
