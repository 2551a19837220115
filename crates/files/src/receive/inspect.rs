//! Judging messages. It needs no state, so several threads do it ahead of the store.

use ackline::{Error, ErrorKind, MessageBatch, Reader, Result};
use futures_util::{StreamExt, stream, stream::BoxStream};

use super::assembly::Key;
use crate::{Chunk, Pattern, blocking, path};

/// No file system that is in use holds a larger file.
const LARGEST_FILE: u64 = 1 << 50;
/// How many batches are judged ahead.
const AHEAD: usize = 8;

pub enum Verdict {
    /// A sound chunk of this version.
    Chunk(Key),
    Skipped,
    /// Why it can never be used.
    Bad(String),
    /// Why it cannot be read yet.
    Undecrypted(String),
}

impl Verdict {
    pub fn of_undecoded(error: &Error) -> Self {
        match error.kind() {
            ErrorKind::Denied => Self::Undecrypted(error.message().to_owned()),
            _ => Self::Bad(error.message().to_owned()),
        }
    }
}

/// `wanted` is asked before the data is hashed.
pub fn inspect(
    value: Option<&[u8]>,
    filter: Option<&Pattern>,
    wanted: impl FnOnce(&Key, &Chunk<'_>) -> bool,
) -> Verdict {
    let judge = || {
        let value = value.unwrap_or_default();
        let chunk = Chunk::parse(value)?;
        let refuse = |why| Error::new(ErrorKind::Data, format!("{chunk:?} is refused: {why}"));
        if !filter.map_or(Ok(true), |filter| filter.matches(&chunk.path()))? {
            return Ok(Verdict::Skipped);
        }
        let path = path::clean(&chunk.saved_path())
            .map_err(|why| refuse(format!("its path is unsafe, as {why}")))?;
        if !is_possible(&chunk) {
            return Err(refuse(format!("no file has such a chunk at offset {}", chunk.offset)));
        }
        let key = Key { path, hash: hex::encode(chunk.file_hash) };
        if !wanted(&key, &chunk) {
            return Ok(Verdict::Skipped);
        }
        Chunk::decode(value).map(|_| Verdict::Chunk(key))
    };
    judge().unwrap_or_else(|error: Error| Verdict::Bad(error.message().to_owned()))
}

/// Chunks may differ in size, but only an empty file has an empty one.
fn is_possible(&Chunk { offset, index, count, data, .. }: &Chunk<'_>) -> bool {
    (1..=count).contains(&index)
        && offset.max(count) <= LARGEST_FILE
        && (index - 1..=(index - 1).saturating_mul(u32::MAX.into())).contains(&offset)
        && (count == 1 || !data.is_empty())
}

/// A batch, and the verdict on each of its messages.
pub type Parcel = (MessageBatch, Vec<Verdict>);

/// What `reader` gives, in order, up to its end or its first error.
pub fn parcels(
    reader: Reader,
    inspect: impl Fn(Option<&[u8]>) -> Verdict + Clone + Send + 'static,
) -> BoxStream<'static, Result<Parcel>> {
    let batches = stream::try_unfold(reader, async |reader| {
        Ok(reader.next_batch_or_undecoded(usize::MAX).await?.map(|batch| (batch, reader)))
    });
    let judge = move |batch: Result<MessageBatch>| {
        let inspect = inspect.clone();
        blocking(move || {
            let batch = batch?;
            let verdicts = (batch.iter())
                .map(|message| match message.undecoded() {
                    // Only a second attempt tells a missing key from damage.
                    Some(error) => Verdict::Undecrypted(error.message().to_owned()),
                    None => inspect(message.value()),
                })
                .collect();
            Ok((batch, verdicts))
        })
    };
    batches.map(judge).buffered(AHEAD).boxed()
}
