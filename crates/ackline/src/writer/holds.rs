//! Keeps messages from following one that failed.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    ops::Range,
};

use ackline_core::{Batch, Error, ErrorKind, Order};

use super::OnFailure;

/// Having no key can be a key.
type Key = Option<Vec<u8>>;

struct Hold {
    /// From the failed message to the first that was accepted after its failure was reported.
    sequences: Range<u64>,
    cause: Error,
}

pub(super) struct Holds {
    on_failure: OnFailure,
    keyless_in_order: bool,
    stop: Option<Hold>,
    keys: HashMap<Key, Hold>,
    /// The keys whose failure has not been reported, by its sequence.
    unreported: BTreeMap<u64, Key>,
    /// The others, by where their hold ends.
    lifted: VecDeque<(u64, Key)>,
}

impl Holds {
    pub fn new(on_failure: OnFailure, order: Order) -> Self {
        let (keys, unreported, lifted) = Default::default();
        Self {
            on_failure,
            keyless_in_order: order == Order::MessagePerKey,
            stop: None,
            keys,
            unreported,
            lifted,
        }
    }

    /// The failure that has stopped the writer, if one has.
    pub fn stopped(&self) -> Option<&Error> {
        self.stop.as_ref().map(|stop| &stop.cause)
    }

    /// Why a message must not be sent, if it follows a failure.
    #[inline]
    pub fn held_back(&self, sequence: u64, key: Option<&[u8]>) -> Option<Error> {
        if self.stop.is_none() && self.keys.is_empty() {
            return None;
        }
        let hold = self.stop.as_ref().or_else(|| self.keys.get(&key.map(<[u8]>::to_vec)))?;
        hold.sequences.contains(&sequence).then(|| {
            let text =
                format!("not sent, as it must follow one that failed: {}", hold.cause.message());
            let error = Error::new(ErrorKind::HeldBack, text);
            match self.stop {
                Some(_) => error,
                None => error.remedy("Flush the writer to collect that failure, then send again"),
            }
        })
    }

    /// Notes that these rows have failed, in a parcel whose sequences begin at `first`.
    pub fn add(&mut self, batch: &Batch, first: u64, rows: Range<usize>, error: &Error) {
        let hold =
            |row: usize| Hold { sequences: first + row as u64..u64::MAX, cause: error.clone() };
        match self.on_failure {
            OnFailure::PassRefused if error.is_about_the_message() => {}
            OnFailure::Stop | OnFailure::PassRefused => {
                let holds = self.stop.take().into_iter().chain([hold(rows.start)]);
                self.stop = holds.min_by_key(|hold| hold.sequences.start);
            }
            OnFailure::HoldKey => {
                for row in rows {
                    let (key, hold) = (batch.get(row).key.map(<[u8]>::to_vec), hold(row));
                    let covered = |known: &Hold| known.sequences.contains(&hold.sequences.start);
                    if (key.is_some() || self.keyless_in_order)
                        && !self.keys.get(&key).is_some_and(covered)
                    {
                        self.unreported.insert(hold.sequences.start, key.clone());
                        self.keys.insert(key, hold);
                    }
                }
            }
        }
    }

    /// Lets the keys of these reported failures be used again from the sequence `next` on.
    pub fn lift(&mut self, reported: Range<u64>, next: u64) {
        for (start, key) in self.unreported.extract_if(reported, |_, _| true) {
            if let Some(hold) = self.keys.get_mut(&key).filter(|hold| hold.sequences.start == start)
            {
                hold.sequences.end = next;
                self.lifted.push_back((next, key));
            }
        }
    }

    /// Forgets the holds that end at or before `retired`.
    pub fn forget(&mut self, retired: u64) {
        while let Some((end, key)) = self.lifted.pop_front_if(|(end, _)| *end <= retired) {
            if self.keys.get(&key).is_some_and(|hold| hold.sequences.end == end) {
                self.keys.remove(&key);
            }
        }
    }
}
