//! Key files and KafkaCrypto. The tests of `cluster` need `eval "$(scripts/servers up kafka)"`.
//!
//! Those against the released `kafkacrypto` package are in `python/tests/test_crypto`.

mod chains;
mod cluster;
mod damage;
mod key_files;
mod nodes;
mod vectors;

use std::{os::unix::fs::MetadataExt, path::Path};

use ackline::{ReaderOptions, Record, Stream};

fn bytes(hex: &str) -> Vec<u8> {
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
}

fn holds(haystack: &[u8], needle: impl AsRef<[u8]>) -> bool {
    haystack.windows(needle.as_ref().len()).any(|window| window == needle.as_ref())
}

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().mode() & 0o777
}

fn embedded(folder: &Path, name: &str) -> Stream {
    Stream::new(&format!("file://{}/{name}", folder.display())).unwrap()
}

/// All of a stream, without times.
async fn read_all(stream: &Stream) -> ackline::Result<Vec<Record>> {
    let (reader, mut all) = (stream.reader(ReaderOptions::default()).await?, Vec::new());
    while let Some(message) = reader.next().await? {
        all.push(Record { time: None, ..message.record().into() });
    }
    Ok(all)
}
