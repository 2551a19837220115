//! The hook between a user's messages and the stored ones.

use std::{collections::VecDeque, sync::Arc, task::Poll};

use ackline_core::{Batch, Error, ErrorKind, Record, Result, async_trait};
use futures_util::{FutureExt, StreamExt, future::FusedFuture, stream, stream::BoxStream};
use parking_lot::Mutex;

use crate::{Message, MessageBatch, Reader, Stream, WriterOptions};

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
    /// message goes to the dead-letter stream if there is one, and else the reader stops at it. The
    /// kind [`Denied`](ErrorKind::Denied) says that a key is missing, so that it may succeed later.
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

    /// The most bytes that [`encode`](Self::encode) adds to a message.
    fn overhead(&self) -> usize {
        0
    }

    /// A number that changes whenever a decode that failed may now succeed, as when a key has come.
    fn revision(&self) -> u64 {
        0
    }

    /// Called as a reader opens. It may give a codec for that reader to use in place of this one,
    /// which is dropped with the reader and its messages. An error keeps the reader from opening.
    async fn for_reader(&self, _stream: &Stream) -> Result<Option<Arc<dyn Codec>>> {
        Ok(None)
    }

    /// The same for a writer. One with a producer id must store the same bytes on each run.
    async fn for_writer(
        &self,
        _stream: &Stream,
        _options: &WriterOptions,
    ) -> Result<Option<Arc<dyn Codec>>> {
        Ok(None)
    }

    /// Called once a closing writer knows every result. Its close waits for this.
    async fn writer_closed(&self) {}
}

/// The one codec of a reader or a writer: its own, if any, on top of the stream's.
pub(crate) async fn compose(
    stream: &Stream,
    own: Option<Arc<dyn Codec>>,
    writer: Option<&WriterOptions>,
) -> Result<Option<Arc<dyn Codec>>> {
    let mut opened = [own, stream.codec().cloned()];
    for codec in opened.iter_mut().flatten() {
        let call = match writer {
            Some(options) => codec.for_writer(stream, options),
            None => codec.for_reader(stream),
        };
        if let Some(special) = call.await? {
            *codec = special;
        }
    }
    Ok(match opened {
        [Some(upper), Some(lower)] => Some(Arc::new(Stack { upper, lower })),
        [upper, lower] => upper.or(lower),
    })
}

/// Two codecs, of which `lower` is nearer to storage.
struct Stack {
    upper: Arc<dyn Codec>,
    lower: Arc<dyn Codec>,
}

#[async_trait]
impl Codec for Stack {
    async fn encode(&self, record: Record) -> Result<Record> {
        self.lower.encode(self.upper.encode(record).await?).await
    }

    async fn decode(&self, record: Record) -> Result<Record> {
        self.upper.decode(self.lower.decode(record).await?).await
    }

    fn encode_batch<'a>(&'a self, batch: &'a Batch) -> BoxStream<'a, Result<Record>> {
        relay(batch, &*self.upper, &*self.lower, |codec, batch| codec.encode_batch(batch))
    }

    fn decode_batch<'a>(&'a self, batch: &'a Batch) -> BoxStream<'a, Result<Record>> {
        relay(batch, &*self.lower, &*self.upper, |codec, batch| codec.decode_batch(batch))
    }

    fn overhead(&self) -> usize {
        self.upper.overhead() + self.lower.overhead()
    }

    fn revision(&self) -> u64 {
        self.upper.revision().wrapping_add(self.lower.revision())
    }

    async fn writer_closed(&self) {
        self.upper.writer_closed().await;
        self.lower.writer_closed().await;
    }
}

type Convert = for<'a> fn(&'a dyn Codec, &'a Batch) -> BoxStream<'a, Result<Record>>;

/// Passes a batch through two codecs. What the first has ready goes to the second as one batch.
fn relay<'a>(
    batch: &'a Batch,
    first: &'a dyn Codec,
    second: &'a dyn Codec,
    convert: Convert,
) -> BoxStream<'a, Result<Record>> {
    let done = Arc::new(Mutex::new(VecDeque::new()));
    let out = done.clone();
    let work = async move {
        let results = padded(convert(first, batch)).take(batch.len());
        let mut runs = results.ready_chunks(batch.len().max(1));
        while let Some(run) = runs.next().await {
            let between: Batch = run.iter().flatten().collect();
            let mut results = padded(convert(second, &between)).fuse();
            for earlier in run {
                let result = match earlier {
                    Ok(_) => results.select_next_some().await,
                    failed => failed,
                };
                out.lock().push_back(result);
            }
        }
    };
    let mut work = work.boxed().fuse();
    stream::poll_fn(move |context| {
        if done.lock().is_empty() {
            let _ = work.poll_unpin(context);
        }
        match done.lock().pop_front() {
            None if !work.is_terminated() => Poll::Pending,
            next => Poll::Ready(next),
        }
    })
    .boxed()
}

impl Reader {
    /// [`next_batch_of`](Self::next_batch_of), but a message that the codec refuses is handed over,
    /// in a batch of its own and past any filter. Ask each batch's first message whether it is
    /// [`undecoded`](Message::undecoded).
    pub async fn next_batch_or_undecoded(&self, most: usize) -> Result<Option<MessageBatch>> {
        self.wait_for(most, true).await
    }

    /// Decodes a message as it was stored, such as one that was set aside for want of a key. The
    /// error is the codec's own: [`Denied`](ErrorKind::Denied) if the key is still missing.
    pub async fn decode(&self, stored: Record) -> Result<Record> {
        match &self.options().codec {
            Some(codec) => codec.decode(stored).await,
            None => Ok(stored),
        }
    }

    /// A number that changes whenever a [`decode`](Self::decode) that failed may now succeed.
    pub fn codec_revision(&self) -> u64 {
        self.options().codec.as_ref().map_or(0, |codec| codec.revision())
    }
}

impl Message {
    /// Why the codec refused it, if it did. Its content is then as it was stored, and is not to be
    /// trusted. The mark is kept beside the message, so nothing that is stored can set or clear it.
    pub fn undecoded(&self) -> Option<&Error> {
        self.undecodable()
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
