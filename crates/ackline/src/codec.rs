//! The hook between a user's messages and the stored ones.

use ackline_core::{Record, Result, async_trait};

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
}

impl std::fmt::Debug for dyn Codec {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Codec")
    }
}
