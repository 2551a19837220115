//! Which partition each message goes to.

use ackline_core::Batch;

use crate::ffi::Hash;

/// Messages with no key stay on a partition for at least this many bytes, as the Java client's do.
const STICKY_BYTES: usize = 16 << 10;

pub struct Router {
    hash: Hash,
    fixed: Option<u32>,
    /// Where messages with no key go, and how many bytes have gone there.
    sticky: (usize, usize),
}

impl Router {
    pub fn new(hash: Hash, fixed: Option<u32>) -> Self {
        Self { hash, fixed, sticky: (fastrand::u16(..).into(), 0) }
    }

    /// Each partition that gets rows, with those rows in order. `led` tells which have a leader.
    pub fn split(&mut self, batch: &Batch, led: &[bool]) -> Vec<(u32, Vec<u32>)> {
        let (keys, rows) = (&batch.parts().keys, 0..batch.len() as u32);
        if let Some(partition) = self.fixed {
            return vec![(partition, rows.collect())];
        }
        let keyless = self.keyless(led, batch.size_of(0..batch.len()) + batch.len());
        if keys.ends().is_empty() || led.len() == 1 {
            return vec![(keyless, rows.collect())];
        }
        let mut lanes: Vec<_> = (0..led.len() as u32).map(|number| (number, Vec::new())).collect();
        for row in rows {
            let keyed = |key| self.hash.partition(key, led.len() as u32);
            lanes[keys.get(row as usize).map_or(keyless, keyed) as usize].1.push(row);
        }
        lanes.retain(|(_, rows)| !rows.is_empty());
        lanes
    }

    fn keyless(&mut self, led: &[bool], bytes: usize) -> u32 {
        let (partition, sent) = &mut self.sticky;
        *partition %= led.len();
        if *sent >= STICKY_BYTES || !led[*partition] {
            let mut later = (1..=led.len()).map(|step| (*partition + step) % led.len());
            (*partition, *sent) = (later.find(|next| led[*next]).unwrap_or(*partition), 0);
        }
        *sent += bytes;
        *partition as u32
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use ackline_core::Record;

    use super::*;

    #[test]
    fn messages_with_no_key_spread_over_the_partitions_that_have_a_leader() {
        let batch: Batch = [Record::new(vec![0; STICKY_BYTES])].iter().collect();
        let mut router = Router::new(Hash::Murmur2, None);
        let used = (0..6).map(|_| router.split(&batch, &[true, false, true, true])[0].0);
        assert_eq!(used.collect::<BTreeSet<_>>(), [0, 2, 3].into());
    }
}
