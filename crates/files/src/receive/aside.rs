//! Messages that gave no chunk, kept as files so that they can be acked and tried again.
//!
//! Each is one envelope, as `ackline write -J` reads it, with the cause in a last header.

use std::{
    fs::File,
    io::{self, Read, Write},
};

use ackline::{Bytes, Header, Record, RecordRef, Result};
use base64::{Engine, engine::general_purpose::STANDARD};
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use crate::{dir::Dir, journal::name_of};

const CAUSE: &str = "ackline-dead-cause";
const EXTENSION: &str = ".message";

/// The names of the messages. A whole file's has a dash, whatever it ends with.
pub fn names(dir: &Dir) -> Result<Vec<String>> {
    let mut names = dir.names()?;
    names.retain(|name| name.ends_with(EXTENSION) && !name.contains('-'));
    Ok(names)
}

#[derive(Serialize, Deserialize)]
struct Envelope {
    headers: Vec<Pair>,
    time: Option<String>,
    key_base64: Option<String>,
    value_base64: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Pair {
    Own { name_base64: String, value_base64: Option<String> },
    Cause { name: String, value: String },
}

/// Gives the file's name, which is the same for a duplicate, and the file, which needs a sync.
pub fn write(dir: &Dir, record: RecordRef<'_>, cause: String) -> Result<(String, File)> {
    let mut parts = vec![record.key.unwrap_or_default(), record.value.unwrap_or_default()];
    let headers = record.headers.clone();
    parts.extend(headers.flat_map(|(name, value)| [name, value.unwrap_or_default()]));
    let name = name_of(&parts) + EXTENSION;
    let is_there = read(dir, &name)?.is_some();
    let write = || -> io::Result<File> {
        let mut file = dir.open(&name, OFlags::WRONLY | OFlags::CREATE)?;
        if !is_there {
            let mut line = serde_json::to_vec(&envelope(record, cause))?;
            line.push(b'\n');
            file.set_len(0).and_then(|()| file.write_all(&line))?;
        }
        Ok(file)
    };
    let file = write().map_err(dir.failure("write", &name))?;
    Ok((name, file))
}

fn envelope(record: RecordRef<'_>, cause: String) -> Envelope {
    let text = |bytes: Option<&[u8]>| bytes.map(|bytes| STANDARD.encode(bytes));
    let own = record.headers.map(|(name, value)| Pair::Own {
        name_base64: STANDARD.encode(name),
        value_base64: text(value),
    });
    Envelope {
        headers: own.chain([Pair::Cause { name: CAUSE.into(), value: cause }]).collect(),
        time: record.time.map(|time| time.to_string()),
        key_base64: text(record.key),
        value_base64: text(record.value),
    }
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
    let mut headers = Vec::new();
    for pair in envelope.headers {
        if let Pair::Own { name_base64, value_base64 } = pair {
            headers
                .push(Header { name: decode(name_base64).ok()?, value: nullable(value_base64)? });
        }
    }
    Some(Record {
        value: nullable(envelope.value_base64)?,
        key: nullable(envelope.key_base64)?,
        headers,
        time: envelope.time.and_then(|time| time.parse().ok()),
    })
}
