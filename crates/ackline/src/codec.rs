//! The hook between a user's messages and the stored ones.

use ackline_core::{Batch, Error, ErrorKind, Record, Result, async_trait};
use futures_util::{StreamExt, stream, stream::BoxStream};

/// Converts keys and values on their way into and out of a stream, as encryption does.
///
/// Messages pass one at a time, in order. Filters see what `decode` gives, and a dead letter keeps
/// what was stored.
#[async_trait]
pub trait Codec: Send + Sync + 'static {
    /// Gives the message to store. An error refuses it.
    async fn encode(&self, record: Record) -> Result<Record>;

    /// Gives the message to hand over. It may wait, as for a key: that holds back this message and
    /// those behind it, while earlier ones are handed over and leases are kept. After an error the
    /// message goes to the dead-letter stream if there is one, and else the reader stops at it.
    async fn decode(&self, record: Record) -> Result<Record>;

    /// What [`encode`](Self::encode) gives for each message. Override it if a call has a high fixed
    /// cost, such as a change of thread.
    fn encode_batch<'a>(&'a self, batch: &'a Batch) -> BoxStream<'a, Result<Record>> {
        stream::iter(0..batch.len()).then(|row| self.encode(batch.get(row).into())).boxed()
    }

    /// The same for [`decode`](Self::decode). Results that are ready together stay in one batch.
    fn decode_batch<'a>(&'a self, batch: &'a Batch) -> BoxStream<'a, Result<Record>> {
        stream::iter(0..batch.len()).then(|row| self.decode(batch.get(row).into())).boxed()
    }
}

/// The results of a codec, with an error for each message that it left out.
pub(crate) fn padded(results: BoxStream<'_, Result<Record>>) -> BoxStream<'_, Result<Record>> {
    let missing = || Err(Error::new(ErrorKind::Data, "the codec gave no result for it"));
    results.chain(stream::repeat_with(missing)).boxed()
}

impl std::fmt::Debug for dyn Codec {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Codec")
    }
}
