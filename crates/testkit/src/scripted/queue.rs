//! The scripted back end as a queue with leases.

use std::collections::BTreeMap;

use ackline::driver::{
    BatchBuilder, Budget, Bytes, Delivery, Error, ErrorKind, Fate, Lease, Leased, Link, QueueEvent,
    QueueSource, Record, Result, Settle, async_trait,
};
use tokio::time::Instant;

use super::{Call, Scripted};

#[derive(Default)]
pub(super) struct Queue {
    entries: BTreeMap<u32, Entry>,
    pushed: u32,
    deliveries: usize,
}

struct Entry {
    record: Record,
    deliveries: u32,
    hidden_until: Instant,
}

impl Queue {
    pub fn push(&mut self, record: Record) -> Fate {
        self.pushed += 1;
        self.entries
            .insert(self.pushed, Entry { record, deliveries: 0, hidden_until: Instant::now() });
        Fate::Stored(None)
    }
}

impl Scripted {
    /// How many of a queue's messages are unacked, and how many of those are hidden.
    pub fn depth(&self) -> (usize, usize) {
        let entries = &self.0.state.lock().queue.entries;
        (
            entries.len(),
            entries.values().filter(|entry| entry.hidden_until > Instant::now()).count(),
        )
    }

    /// How many messages a queue has handed out, repeats included.
    pub fn deliveries(&self) -> usize {
        self.0.state.lock().queue.deliveries
    }
}

pub(super) struct Receiver {
    pub back_end: Scripted,
    pub lease: Lease,
}

fn receipt(id: u32, entry: &Entry) -> Bytes {
    [id, entry.deliveries].map(u32::to_le_bytes).concat().into()
}

impl Receiver {
    fn lease_some(&self, queue: &mut Queue, most: usize) -> Option<Leased> {
        let (mut batch, mut deliveries, now) =
            (BatchBuilder::default(), Vec::new(), Instant::now());
        for (id, entry) in
            queue.entries.iter_mut().filter(|entry| entry.1.hidden_until <= now).take(most)
        {
            entry.deliveries += 1;
            entry.hidden_until = now + self.lease.duration.expect("the scripted queue has leases");
            batch.push(entry.record.view());
            deliveries.push(Delivery {
                receipt: receipt(*id, entry),
                id: Some(id.to_string().into()),
                ..Delivery::default()
            });
        }
        queue.deliveries += deliveries.len();
        (!batch.is_empty()).then(|| Leased { batch: batch.finish(), deliveries, positions: None })
    }
}

#[async_trait]
impl Link for Receiver {
    async fn reconnect(&self) -> Result<()> {
        self.back_end.reconnect().await
    }
}

#[async_trait]
impl QueueSource for Receiver {
    fn lease(&self) -> Lease {
        self.lease
    }

    async fn receive(&self, budget: Budget) -> Result<QueueEvent> {
        assert!((1..=self.lease.max_receive).contains(&budget.messages));
        self.back_end.play(Call::Fetch, budget.messages, &[]).await?;
        let found = self
            .back_end
            .poll(budget.wait, |state| self.lease_some(&mut state.queue, budget.messages));
        Ok(found.await.map_or(QueueEvent::Idle, QueueEvent::Messages))
    }

    async fn settle(&self, receipts: &[Bytes], how: &Settle) -> Result<Vec<(usize, Error)>> {
        assert!((1..=self.lease.max_settle).contains(&receipts.len()));
        let call = match how {
            Settle::Ack => Call::Ack,
            Settle::Release(_) => Call::Release,
            Settle::Extend(_) => Call::Extend,
        };
        let step = self.back_end.play(call, receipts.len(), &[]).await?;
        let entries = &mut self.back_end.0.state.lock().queue.entries;
        let mut failed = Vec::new();
        for (index, given) in receipts.iter().enumerate() {
            let id = u32::from_le_bytes(*given.first_chunk().expect("a receipt of ours"));
            let current = entries.get_mut(&id).filter(|entry| receipt(id, entry) == given);
            match (step.failure_of(index), current, how) {
                (Some(error), ..) => failed.push((index, error)),
                (_, None, _) => {
                    failed.push((index, Error::new(ErrorKind::Expired, "a stale receipt")))
                }
                (_, Some(_), Settle::Ack) => drop(entries.remove(&id)),
                (_, Some(entry), Settle::Release(time) | Settle::Extend(time)) => {
                    entry.hidden_until = Instant::now() + *time;
                }
            }
        }
        self.back_end.0.changed.notify_waiters();
        Ok(failed)
    }
}
