//! The engine's way to a writer.

use std::sync::Arc;

use ackline_core::{
    Batch, Error, ErrorKind, Limits, Link, Order, Outcomes, RecordRef, Result, SendContext, Sink,
    async_trait, on_disk,
};
use parking_lot::Mutex;

use crate::{driver::closed, write::Writer};

/// Keeps a frame's length, and a gap's, within 32 bits.
const MAX_MESSAGE: usize = 1 << 30;

pub(crate) struct LogSink {
    writer: Arc<Mutex<Option<Writer>>>,
    has_producer: bool,
}

impl LogSink {
    pub fn new(writer: Writer, has_producer: bool) -> Self {
        Self { writer: Arc::new(Mutex::new(Some(writer))), has_producer }
    }
}

#[async_trait]
impl Link for LogSink {
    async fn close(&self) -> Result<()> {
        let writer = self.writer.clone();
        on_disk(move || writer.lock().take().map_or(Ok(()), Writer::close)).await
    }
}

#[async_trait]
impl Sink for LogSink {
    fn limits(&self) -> Limits {
        Limits { max_messages: 1 << 17, max_bytes: 4 << 20, max_in_flight: 1, order: Order::AsSent }
    }

    #[inline]
    fn check(&self, record: RecordRef<'_>) -> Result<usize> {
        match record.size() {
            size @ ..=MAX_MESSAGE => Ok(size),
            size => Err(Error::new(
                ErrorKind::TooLarge,
                format!("a message of {size} bytes is over the embedded log's limit of 1 GiB"),
            )),
        }
    }

    /// If it is cancelled, the batch is still stored or refused as a whole.
    async fn send(&self, batch: &Batch, context: &SendContext<'_>) -> Result<Outcomes> {
        let sequences = if self.has_producer { context.sequences.to_vec() } else { Vec::new() };
        let (writer, batch) = (self.writer.clone(), batch.clone());
        on_disk(move || Ok(writer.lock().as_mut().ok_or_else(closed)?.send(&batch, &sequences)))
            .await
    }
}
