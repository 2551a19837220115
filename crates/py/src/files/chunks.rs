//! What `ChunkReader` needs beyond an ordinary reader.

use std::{collections::BTreeMap, path::PathBuf};

use ackline_files::Chunk;
use ackline_openmsi::{Config, LEFT_OUT, Role};
use pyo3::{IntoPyObjectExt, prelude::*};

use crate::{
    call::Call,
    error::{OrRaise, raise},
    message::Message,
    reader::Reader,
    run::Reply,
};

/// A config file's options for a consumer, and its KafkaCrypto node.
#[pyfunction]
pub fn consumer_config(name: PathBuf) -> PyResult<(BTreeMap<String, String>, Option<PathBuf>)> {
    let config = Config::load(&name).or_raise()?;
    Ok((config.properties(Role::Consumer).or_raise()?, config.node().or_raise()?))
}

/// Whether an option of OpenMSIStream's does not go to the Kafka driver.
#[pyfunction]
pub fn is_left_out(name: &str) -> bool {
    LEFT_OUT.contains(&name)
}

/// The next message, and why it is not decrypted if it is not. `False` at the end.
#[pyfunction]
pub fn next_message(reader: &Reader) -> PyResult<Call> {
    let (reader, origin) = reader.engine()?;
    Ok(Call::with(async move { reader.next_batch_or_undecoded(1).await }, |py, taken| {
        let Some(batch) = taken.or_raise()? else { return false.into_py_any(py) };
        let message = batch.into_first();
        let failure = message.undecoded().map(|error| raise(error.clone()).into_value(py));
        (Message::new(message, origin, Reply::default()), failure).into_py_any(py)
    }))
}

/// The fields of `Chunk`, once the data has been checked against its hash.
#[pyfunction]
pub fn decode_chunk(py: Python<'_>, value: &[u8]) -> PyResult<Py<PyAny>> {
    // Beside a busy thread, getting the GIL back takes longer than hashing a small chunk.
    let decode = || Chunk::decode(value);
    let chunk = if value.len() > 64 << 10 { py.detach(decode) } else { decode() }.or_raise()?;
    let Chunk { filename, offset, index, count, subdir, filename_append, data, mtime, .. } = chunk;
    let (file_hash, chunk_hash) = (&chunk.file_hash[..], &chunk.chunk_hash[..]);
    let mtime = (mtime > 0.0).then_some(mtime);
    (filename, file_hash, chunk_hash, offset, index, count, subdir, filename_append, data, mtime)
        .into_py_any(py)
}
