//! A file's chunk, and the path at which a receiver would save it.

#[path = "../../../crates/files/src/path.rs"]
#[allow(dead_code)]
mod path;

use std::path::{Component, Path};

use crate::chunk::{Chunk, sha512};

pub fn seeds() -> Vec<Vec<u8>> {
    let hash = &sha512(b"data");
    let seed = |(subdir, filename_append, offset)| {
        let (filename, data, mtime) = ("scan.csv", b"data", 1.5e9);
        let (file_hash, chunk_hash, index, count) = (hash, hash, 2, 300);
        Chunk {
            filename,
            file_hash,
            chunk_hash,
            offset,
            index,
            count,
            subdir,
            filename_append,
            data,
            mtime,
        }
        .encode()
    };
    [("", "", 0), ("run/./\u{e9}", "_2", 1 << 33), ("../.ackline", "", 9)].map(seed).into()
}

pub fn check(input: &[u8]) -> bool {
    let Ok(chunk) = Chunk::parse(input) else { return false };
    let hash = sha512(chunk.data);
    assert_eq!(Chunk::decode(input).is_ok(), hash == *chunk.chunk_hash);

    // NaN would differ from itself.
    let mtime = if chunk.mtime.is_nan() { 0.0 } else { chunk.mtime };
    let chunk = Chunk { chunk_hash: &hash, mtime, ..chunk };
    let value = chunk.encode();
    assert_eq!(Chunk::decode(&value).unwrap(), chunk);
    let names = chunk.filename.len() + chunk.subdir.len() + chunk.filename_append.len();
    assert!(value.len() <= chunk.data.len() + names + Chunk::FRAMING);

    if let Ok(clean) = path::clean(&chunk.saved_path()) {
        let inside = |part| matches!(part, Component::Normal(name) if name != path::STATE);
        assert!(!clean.is_empty() && Path::new(&clean).components().all(inside), "{clean:?}");
        assert_eq!(path::clean(&clean).as_ref(), Ok(&clean), "it passes only in disguise");
    }
    true
}
