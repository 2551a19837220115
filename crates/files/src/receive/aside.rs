//! Messages that gave no chunk, kept as files so that they can be acked and tried again.
//!
//! Each is one envelope, as `ackline write -J` reads it, with the cause beside it.

use std::{
    fs::File,
    io::{self, Read, Write},
};

use ackline::{Bytes, Header, Record, RecordRef, Result};
use base64::{Engine, engine::general_purpose::STANDARD};
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use crate::{dir::Dir, journal::name_of};

const EXTENSION: &str = ".message";

/// The names of the messages. A whole file's has a dash, whatever it ends with.
pub fn names(dir: &Dir) -> Result<Vec<String>> {
    let mut names = dir.names()?;
    names.retain(|name| name.ends_with(EXTENSION) && !name.contains('-'));
    Ok(names)
}

#[derive(Serialize, Deserialize)]
struct Envelope {
    cause: String,
    time: Option<String>,
    key_base64: Option<String>,
    headers: Vec<Pair>,
    value_base64: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Pair {
    name_base64: String,
    value_base64: Option<String>,
}

/// Gives the file's name, which is the same for a duplicate, and the file, which needs a sync.
pub fn write(dir: &Dir, record: RecordRef<'_>, cause: String) -> Result<(String, File)> {
    let text = |bytes: Option<&[u8]>| bytes.map(|bytes| STANDARD.encode(bytes));
    let pair =
        |(name, value)| Pair { name_base64: STANDARD.encode(name), value_base64: text(value) };
    let envelope = Envelope {
        cause,
        time: record.time.map(|time| time.to_string()),
        key_base64: text(record.key),
        headers: record.headers.clone().map(pair).collect(),
        value_base64: text(record.value),
    };
    let mut parts = vec![record.key.unwrap_or_default(), record.value.unwrap_or_default()];
    parts.extend(record.headers.flat_map(|(name, value)| [name, value.unwrap_or_default()]));
    let name = name_of(&parts) + EXTENSION;
    let write = || -> io::Result<File> {
        let mut file = dir.open(&name, OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC)?;
        let mut line = serde_json::to_vec(&envelope)?;
        line.push(b'\n');
        file.write_all(&line).map(|()| file)
    };
    let file = write().map_err(dir.failure("write", &name))?;
    Ok((name, file))
}

/// `None` if it is gone, or if a crash cut it short, in which case its message was not acked.
pub fn read(dir: &Dir, name: &str) -> Result<Option<Record>> {
    let mut line = Vec::new();
    match dir.open(name, OFlags::RDONLY).and_then(|mut file| file.read_to_end(&mut line)) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(dir.failure("read", name)(cause)),
        Ok(_) => Ok(serde_json::from_slice(&line).ok().and_then(record)),
    }
}

fn record(envelope: Envelope) -> Option<Record> {
    let decode = |text: String| STANDARD.decode(text).map(Bytes::from);
    let nullable = |text: Option<String>| text.map(decode).transpose().ok();
    let header = |pair: Pair| {
        Some(Header { name: decode(pair.name_base64).ok()?, value: nullable(pair.value_base64)? })
    };
    Some(Record {
        value: nullable(envelope.value_base64)?,
        key: nullable(envelope.key_base64)?,
        headers: envelope.headers.into_iter().map(header).collect::<Option<_>>()?,
        time: envelope.time.and_then(|time| time.parse().ok()),
    })
}
