//! Copying one stream into another.

use std::collections::VecDeque;

use ackline_core::{Error, Result};

use crate::{
    Message, MessageBatch, OnFailure, PendingBatch, Reader, Stream, Writer, WriterOptions,
    WriterStats,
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
    /// After an error or a cancellation, all that is unacked is next in line again, and so may be
    /// copied twice.
    pub async fn pipe(&self, to: &Stream, mut options: PipeOptions) -> Result<PipeReport> {
        let impatient =
            to.clone().with_connect_timeout(to.connect_timeout.min(options.writer.timeout));
        if impatient.is_same_as(self.stream()).await? {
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

        let (out, taken) = (VecDeque::new(), Taken::default());
        let mut pipe =
            Pipe { reader: self, writer: &writer, dead, out, in_flight: 0, taken, failure: None };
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
    in_flight: usize,
    taken: Taken,
    failure: Option<Error>,
}

/// The batches that may still have an unacked message.
#[derive(Default)]
struct Taken(VecDeque<MessageBatch>);

impl Drop for Taken {
    fn drop(&mut self) {
        self.0.iter().flat_map(MessageBatch::unacked).for_each(Message::put_back);
    }
}

impl Pipe<'_> {
    /// After a failure it reads nothing more, but still acks every copy that is confirmed.
    async fn copy(&mut self) {
        // Enough to keep the destination busy. More would only make a stop slow.
        let window = self.writer.window().saturating_mul(2).clamp(64, 200_000);
        let mut end = None;
        loop {
            let wanted = end.is_none() && self.failure.is_none() && self.in_flight < window;
            if !wanted {
                self.writer.hurry();
            }
            let oldest = async {
                self.out.front()?.1.done().await;
                Some(())
            };
            let result = tokio::select! {
                biased;
                Some(()) = oldest => {
                    // An ack may let a queue deliver more, so the end is asked for again.
                    end = None;
                    self.settle_oldest().await
                }
                next = self.reader.wait_for(window / 2, true), if wanted => match next {
                    Ok(Some(batch)) => {
                        while self.taken.0.pop_front_if(|old| old.unacked().next().is_none()).is_some() {}
                        self.taken.0.push_back(batch.clone());
                        self.submit(batch).await
                    }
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

    async fn submit(&mut self, batch: MessageBatch) -> Result<()> {
        if let Some(error) = batch.get(0).and_then(|first| first.undecodable().cloned()) {
            return self.set_aside(&batch, &error).await;
        }
        match self.writer.submit_batch(batch.records()).await {
            Ok(pending) => {
                self.in_flight += batch.len();
                self.out.push_back((batch, pending));
                Ok(())
            }
            // The writer has stopped. The results on their way tell at which message.
            Err(error) if self.writer.has_stopped() => {
                while !self.out.is_empty() {
                    let settled = self.settle_oldest().await;
                    self.failure = self.failure.take().or(settled.err());
                }
                Err(error)
            }
            // The codec refused one message, so they go one by one to find it.
            Err(_) if batch.len() > 1 => {
                for index in 0..batch.len() {
                    Box::pin(self.submit(batch.slice(index..index + 1))).await?;
                }
                Ok(())
            }
            Err(error) => self.set_aside(&batch, &error).await,
        }
    }

    async fn settle_oldest(&mut self) -> Result<()> {
        let Some((batch, pending)) = self.out.pop_front() else { return Ok(()) };
        self.in_flight -= batch.len();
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
