//! Copying one stream into another.

use std::collections::VecDeque;

use ackline_core::{Error, Result};

use crate::{
    MessageBatch, OnFailure, PendingBatch, Reader, Stream, Writer, WriterOptions, WriterStats,
    dead_letter::{self, DeadLetters},
};

/// The settings of [`Reader::pipe`].
#[derive(Clone, Debug, Default)]
pub struct PipeOptions {
    /// The destination's writer. The pipe sets `on_failure` itself.
    pub writer: WriterOptions,
    /// Where a message goes that cannot be decoded, or that the destination refuses for its size or
    /// content. Without it the pipe stops there with an error. An outage sets nothing aside.
    pub dead_letter: Option<Stream>,
}

/// What a pipe did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PipeReport {
    /// What became of the copies.
    pub written: WriterStats,
    /// Messages set aside.
    pub dead_letters: u64,
}

impl Reader {
    /// Copies keys, headers, times and values to `to` until the end or a [stop](Self::stop), then
    /// flushes the acks. Each message is acked once its copy is confirmed.
    ///
    /// An outage of the destination is waited out until the writer's timeout, and is then an error.
    /// Cancelling leaves the messages on their way unacked, so they may be copied twice.
    pub async fn pipe(&self, to: &Stream, mut options: PipeOptions) -> Result<PipeReport> {
        if to.is_same_as(self.stream()).await {
            return Err(Error::usage("a stream cannot be piped into itself").on(to.name()));
        }
        if options.writer.producer.is_some()
            && (self.stores_acks() || options.dead_letter.is_some())
        {
            return Err(Error::usage(
                "a producer id needs the same messages from the start on each run, which a group, a \
                 queue or a dead-letter stream does not give",
            ));
        }
        let dead = DeadLetters::open(self, options.dead_letter.as_ref()).await?;
        options.writer.on_failure =
            if dead.is_some() { OnFailure::PassRefused } else { OnFailure::Stop };
        let writer = to.writer(options.writer).await?;
        let before = self.stats().dead_letters;

        let mut pipe =
            Pipe { reader: self, writer: &writer, dead, out: VecDeque::new(), failure: None };
        pipe.copy().await;
        let copied = pipe.failure.map_or(Ok(()), Err);
        let closed = writer.close().await.and(DeadLetters::close(pipe.dead).await);
        copied.and(closed).and(self.flush().await)?;
        Ok(PipeReport { written: writer.stats(), dead_letters: self.stats().dead_letters - before })
    }
}

struct Pipe<'a> {
    reader: &'a Reader,
    writer: &'a Writer,
    dead: Option<DeadLetters>,
    /// The batches whose copies are on their way, oldest first.
    out: VecDeque<(MessageBatch, PendingBatch)>,
    failure: Option<Error>,
}

impl Pipe<'_> {
    /// After a failure it reads nothing more, but still acks every copy that is confirmed.
    async fn copy(&mut self) {
        // Enough to keep the destination busy. More would only make a stop slow.
        let window = self.writer.window().saturating_mul(2).clamp(64, 200_000);
        let (mut in_flight, mut end) = (0, None);
        loop {
            let wanted = end.is_none() && self.failure.is_none() && in_flight < window;
            if !wanted {
                self.writer.hurry();
            }
            let oldest = async { self.out.front()?.1.done().await.into() };
            let result = tokio::select! {
                biased;
                Some(()) = oldest => {
                    let Some((batch, pending)) = self.out.pop_front() else { continue };
                    // An ack may let a queue deliver more, so the end is asked for again.
                    (in_flight, end) = (in_flight - batch.len(), None);
                    self.settle(batch, pending).await
                }
                next = self.reader.wait_for(window / 2, true), if wanted => match next {
                    Ok(Some(batch)) => self.submit(batch).await.map(|count| in_flight += count),
                    other => {
                        end = Some(other.map(drop));
                        Ok(())
                    }
                },
                else => break,
            };
            self.failure = self.failure.take().or(result.err());
        }
        self.failure = self.failure.take().or(end.and_then(Result::err));
    }

    /// Tells how many messages are now on their way.
    async fn submit(&mut self, batch: MessageBatch) -> Result<usize> {
        if let Some(error) = batch.get(0).and_then(|first| first.undecodable().cloned()) {
            return self.set_aside(&batch, &error).await.map(|()| 0);
        }
        match self.writer.submit_batch(batch.records()).await {
            Ok(pending) => {
                self.out.push_back((batch.clone(), pending));
                Ok(batch.len())
            }
            // The writer has stopped. The results on their way tell at which message.
            Err(error) if self.writer.has_stopped() => {
                while let Some((batch, pending)) = self.out.pop_front() {
                    let settled = self.settle(batch, pending).await;
                    self.failure = self.failure.take().or(settled.err());
                }
                Err(error)
            }
            // The codec refused one message, so they go one by one to find it.
            Err(_) if batch.len() > 1 => {
                let mut count = 0;
                for index in 0..batch.len() {
                    count += Box::pin(self.submit(batch.slice(index..index + 1))).await?;
                }
                Ok(count)
            }
            Err(error) => self.set_aside(&batch, &error).await.map(|()| 0),
        }
    }

    async fn settle(&self, batch: MessageBatch, pending: PendingBatch) -> Result<()> {
        let receipts = pending.receipts().await;
        let mut result = Ok(());
        for (indexes, _, error) in receipts.runs() {
            match error {
                None => batch.slice(indexes).ack(),
                Some(error) if result.is_ok() && self.failure.is_none() => {
                    result = self.set_aside(&batch.slice(indexes), error).await;
                }
                Some(_) => {}
            }
        }
        result
    }

    async fn set_aside(&self, batch: &MessageBatch, error: &Error) -> Result<()> {
        for message in batch.iter() {
            let cause = match error.stream() {
                Some(to) => format!("{to} refused it: {}", error.message()),
                None => error.message().to_owned(),
            };
            match &self.dead {
                _ if !error.is_about_the_message() => return Err(error.clone()),
                Some(dead) => dead.take(&message, &cause, 1).await?,
                None => {
                    return Err(dead_letter::stop_at(&message, Error::new(error.kind(), cause)));
                }
            }
        }
        Ok(())
    }
}
