//! Enqueueing.

use ackline_core::{
    Batch, Error, ErrorKind, Fate, Limits, Link, Order, Outcomes, RecordRef, Result, SendContext,
    Sink, async_trait,
};

use crate::{client::Client, message::Outgoing};

pub struct Enqueuer {
    client: Client,
    max_message: usize,
}

impl Enqueuer {
    pub async fn open(client: Client) -> Result<Self> {
        let wire = client.wire().await?;
        client.look_up(&*wire).await?;
        Ok(Self { client, max_message: wire.max_message() })
    }
}

#[async_trait]
impl Link for Enqueuer {
    async fn reconnect(&self) -> Result<()> {
        self.close().await
    }

    async fn close(&self) -> Result<()> {
        self.client.disconnect();
        Ok(())
    }
}

#[async_trait]
impl Sink for Enqueuer {
    fn limits(&self) -> Limits {
        Limits {
            // A cluster replicates them one by one, and all must be done within the writer's timeout.
            max_messages: if self.client.is_clustered() { 100 } else { 1000 },
            max_bytes: self.max_message.min(1 << 20),
            // The server stores on one thread, so a second batch would only overtake the first.
            max_in_flight: 1,
            order: Order::AsSent,
        }
    }

    fn check(&self, record: RecordRef<'_>) -> Result<usize> {
        let size = Outgoing::new(record)?.size(&self.client.config.queue);
        if size > self.max_message {
            let message = format!(
                "the message takes {size} bytes with its headers, and this Fila server's limit is {}",
                self.max_message
            );
            return Err(Error::new(ErrorKind::TooLarge, message)
                .remedy("Split it, or store it elsewhere and send its address"));
        }
        Ok(size)
    }

    async fn send(&self, batch: &Batch, _context: &SendContext<'_>) -> Result<Outcomes> {
        let explain = self.client.explain("write to the queue");
        let wire = self.client.wire().await.map_err(Error::not_sent)?;
        let (mut outcomes, mut next) = (Outcomes::default(), 0);
        for (row, failure) in wire.enqueue(batch).await.map_err(&explain)? {
            outcomes.push(row - next, Fate::Stored(None));
            outcomes.push(1, Fate::Failed(explain(failure)));
            next = row + 1;
        }
        outcomes.push(batch.len() - next, Fate::Stored(None));
        Ok(outcomes)
    }
}
