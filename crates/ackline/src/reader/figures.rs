//! What a reader gives to the process's [figures](crate::figures).

use std::sync::atomic::Ordering::Relaxed;

use ackline_core::{Locate, Result, async_trait};

use super::Shared;
use crate::{
    ReaderFigures,
    figures::{Counted, timely},
};

#[async_trait]
impl Counted<ReaderFigures> for Shared {
    fn counts(&self) -> ReaderFigures {
        let (state, counts) = (self.state.lock(), &self.counts);
        ReaderFigures {
            delivered: state.ready.delivered,
            redelivered: state.ready.redelivered + counts.repeats.load(Relaxed),
            skipped: state.ready.skipped,
            acked: counts.acked.load(Relaxed) + counts.stale_acks.load(Relaxed),
            stale_acks: counts.stale_acks.load(Relaxed),
            nacked: counts.nacked.load(Relaxed),
            dead_letters: counts.dead_letters.load(Relaxed),
            retries: counts.retries.load(Relaxed),
            ..ReaderFigures::default()
        }
    }

    async fn gauges(&self) -> ReaderFigures {
        let (lag, oldest_unacked) = (timely(self.lag()).await, self.oldest_unacked());
        ReaderFigures { open: 1, lag, oldest_unacked, ..ReaderFigures::default() }
    }
}

impl Shared {
    /// One try at the back end, since whoever asks will ask again.
    pub async fn lag(&self) -> Result<Option<u64>> {
        let (driver, group) = (&self.stream.driver, self.options.joined());
        if self.lease.get().is_some() {
            let info = driver.info().await?;
            let Some(group) = group else { return Ok(info.listing.messages) };
            return Ok(info.groups.iter().find(|own| own.name == *group).map(|own| own.lag));
        }
        let mut heads = driver.locate(&Locate::Head).await?;
        heads.sort_by_key(|head| head.shard);
        let mut state = self.state.lock();
        let (places, waiting) = match group {
            Some(_) => (state.ledger.prefix(), 0),
            None => (state.ledger.shards().collect(), state.waiting() as u64),
        };
        let behind = places.iter().filter_map(|place| {
            let head = heads.binary_search_by_key(&place.shard, |head| head.shard).ok()?;
            Some(heads[head].position.offset.saturating_sub(place.position.offset))
        });
        Ok(Some(behind.sum::<u64>() + waiting))
    }
}
