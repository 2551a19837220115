//! Reads a stream as a member of a shared group: an unordered work queue.

use std::{ops::Range, sync::Arc, time::Duration};

use ackline_core::{
    Budget, Bytes, Delivery, Error, KeyOrder, Lease, Leased, Link, QueueEvent, QueueSource, Result,
    Settle, SourceSpec, async_trait, on_disk,
};
use parking_lot::Mutex;

use crate::{
    driver::{closed, position_in},
    group::{Claim, Member},
    read::Reader,
    source::{Follow, Follower, Membership, end_of, leave},
    stream::Stream,
};

/// A receipt is the position after its message: the offset, then the check.
const RECEIPT: usize = 16;

struct Claiming {
    reader: Reader,
    member: Membership,
    end: u64,
}

impl Follow for Claiming {
    type Event = QueueEvent;

    fn poll(&mut self, budget: Budget) -> Result<Option<QueueEvent>> {
        if budget.messages == 0 {
            return Ok(None);
        }
        let mut member = self.member.lock();
        let claim = (member.as_mut().ok_or_else(closed)?).claim(
            &mut self.reader,
            self.end,
            budget.messages,
            budget.bytes,
        )?;
        drop(member);
        let Some(Claim { batch, positions, deliveries }) = claim else {
            return Ok((self.end != u64::MAX).then_some(QueueEvent::Ended));
        };
        let mut receipts = Vec::with_capacity(batch.len() * RECEIPT);
        for after in (0..batch.len()).map(|row| positions.after(row)) {
            receipts.extend_from_slice(
                [after.offset, after.check].map(u64::to_le_bytes).as_flattened(),
            );
        }
        let mut receipts = Bytes::from(receipts);
        let count = Some(deliveries);
        let delivery =
            |_| Delivery { receipt: receipts.split_to(RECEIPT), count, ..Delivery::default() };
        let deliveries = (0..batch.len()).map(delivery).collect();
        Ok(Some(QueueEvent::Messages(Leased { batch, deliveries, positions: Some(positions) })))
    }
}

pub(crate) struct SharedSource {
    follower: Follower<Claiming>,
    member: Membership,
}

impl SharedSource {
    /// Blocks.
    pub fn open(stream: Arc<Stream>, spec: &SourceSpec) -> Result<Self> {
        let group =
            spec.group.as_ref().ok_or_else(|| Error::usage("a shared reader needs a group"))?;
        if spec.rewind {
            return Err(Error::unsupported("a shared group cannot rewind"));
        }
        let start = position_in(&spec.start)?;
        let member = Member::join(stream.clone(), group, true, start)?;
        member.check()?;
        let member = Arc::new(Mutex::new(Some(member)));
        let reader = Reader::new(stream.clone());
        let claiming = Claiming { reader, member: member.clone(), end: end_of(spec)? };
        Ok(Self { follower: Follower::new(&stream, claiming), member })
    }
}

/// The runs of offsets that receipts name, each with the check of the position after it.
fn runs(receipts: &[Bytes]) -> Result<Vec<(Range<u64>, u64)>> {
    let decode = |receipt: &Bytes| match receipt.as_chunks() {
        ([after, check], []) if *after != [0; 8] => {
            Ok((u64::from_le_bytes(*after), u64::from_le_bytes(*check)))
        }
        _ => Err(Error::usage("a receipt is not from the embedded log")),
    };
    let mut positions = receipts.iter().map(decode).collect::<Result<Vec<_>>>()?;
    positions.sort_unstable();
    let mut runs: Vec<(Range<u64>, u64)> = Vec::new();
    for (after, check) in positions {
        match runs.last_mut() {
            Some(run) if run.0.end + 1 >= after => *run = (run.0.start..after, check),
            _ => runs.push((after - 1..after, check)),
        }
    }
    Ok(runs)
}

#[async_trait]
impl Link for SharedSource {
    async fn close(&self) -> Result<()> {
        leave(&self.member).await
    }
}

#[async_trait]
impl QueueSource for SharedSource {
    fn lease(&self) -> Lease {
        Lease {
            duration: None,
            max_hold: Duration::MAX,
            max_delay: Duration::ZERO,
            max_receive: 10_000,
            max_receives: 1,
            max_settle: 1 << 17,
            order: KeyOrder::None,
        }
    }

    /// If it is cancelled, what it took stays with this member until the source is closed.
    async fn receive(&self, budget: Budget) -> Result<QueueEvent> {
        Ok(self.follower.next(budget).await?.unwrap_or(QueueEvent::Idle))
    }

    async fn settle(&self, receipts: &[Bytes], how: &Settle) -> Result<Vec<(usize, Error)>> {
        let (runs, member, how) = (runs(receipts)?, self.member.clone(), how.clone());
        on_disk(move || {
            let mut guard = member.lock();
            let member = guard.as_mut().ok_or_else(closed)?;
            match how {
                Settle::Ack => {
                    let journal = member.ack(&runs)?;
                    drop(guard);
                    journal.sync()
                }
                Settle::Release(_) => member.release(runs.into_iter().map(|run| run.0)),
                Settle::Extend(_) => Ok(()),
            }
        })
        .await?;
        Ok(Vec::new())
    }
}
