//! What a window says about itself.

use std::collections::BTreeMap;

use ackline::Time;
use serde::Serialize;

use crate::Segments;

/// Whether a window has all that belongs in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// Every slot of the sample rate is there.
    Complete,
    /// Nothing is known to be missing, and waiting is over. More could still be written.
    Settled,
    /// Something is missing, or may be.
    Partial,
}

impl Verdict {
    /// Its name in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Complete => "complete",
            Self::Settled => "settled",
            Self::Partial => "partial",
        }
    }
}

/// Why reading ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Ending {
    /// Every slot was there.
    Covered,
    /// Every shard had passed the window by the stated lateness.
    Lateness,
    /// The latency timeout was over, and all that was stored by then had been read.
    Deadline,
    /// The back end stopped answering.
    Unreachable,
    /// The caller stopped it.
    Cancelled,
}

/// How far a shard was read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ShardState {
    /// It holds nothing more for the window, and has later messages.
    Read,
    /// It holds nothing more for the window, and has not been seen to go on past it.
    Idle,
    /// It was left before its head, on the strength of the stated lateness.
    Passed,
    /// It was not read far enough.
    Behind,
}

/// What was read of one shard. Reading these offsets again gives the window's messages again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ShardReport {
    /// The topic, where an address names several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic: Option<String>,
    /// The shard's number.
    pub shard: u32,
    /// The first offset.
    pub start: u64,
    /// The offset after the last.
    pub end: u64,
    /// How far that is.
    pub state: ShardState,
    /// Retention has removed messages that may have belonged in the window.
    pub truncated: bool,
}

/// A window's verdict, and the evidence for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Report {
    /// The stream's address.
    pub stream: String,
    /// The first time that belongs.
    pub since: Time,
    /// The first time after that does not.
    pub until: Time,
    /// Whether it has all that belongs in it.
    pub verdict: Verdict,
    /// Why, in words.
    pub reason: String,
    /// Why reading ended.
    pub ending: Ending,
    /// The number of its messages.
    pub count: usize,
    /// The times whose slots are there. Without a sample rate, no time is claimed.
    pub covered: Segments,
    /// The times whose slots are missing, for any expected key, or that retention may have removed.
    pub gaps: Segments,
    /// The gaps of each expected key.
    pub gaps_by_key: BTreeMap<String, Segments>,
    /// Messages that came for earlier windows, and are handed over beside this one.
    pub late: usize,
    /// Its messages that were stored after their shard had passed its end. They are included.
    pub stragglers: u64,
    /// Repeats that were left out on request.
    pub duplicates: usize,
    /// Messages with no usable time, among all that were read for it.
    pub bad: u64,
    /// The place and the fault of the first few.
    pub bad_records: Vec<String>,
    /// The ranges that were read.
    pub shards: Vec<ShardReport>,
}

impl Report {
    /// Sets the verdict and its reason from the rest. `missing` counts slots, if any are expected.
    pub(crate) fn judge(
        &mut self,
        missing: Option<i128>,
        rescanned: bool,
        why_empty: Option<String>,
    ) {
        let named = |test: fn(&ShardReport) -> bool| {
            let numbers: Vec<String> = self
                .shards
                .iter()
                .filter(|shard| test(shard))
                .map(|shard| shard.shard.to_string())
                .collect();
            match numbers.len() {
                0 => None,
                1 => Some(format!("shard {}", numbers[0])),
                _ => Some(format!("shards {}", numbers.join(", "))),
            }
        };
        let behind =
            named(|shard| shard.state == ShardState::Behind).unwrap_or("the stream".to_owned());
        let mut faults = Vec::from_iter(match self.ending {
            Ending::Unreachable => {
                Some(format!("the back end stopped answering before {behind} was read"))
            }
            Ending::Cancelled => Some("reading was stopped before the window was over".to_owned()),
            _ => None,
        });
        faults.extend(missing.filter(|missing| *missing > 0).map(|missing| match missing {
            1 => "1 slot is missing".to_owned(),
            _ => format!("{missing} slots are missing"),
        }));
        let truncated = named(|shard| shard.truncated).filter(|_| missing != Some(0));
        faults.extend(
            truncated.map(|shards| format!("retention may have removed its start from {shards}")),
        );

        let mut clauses;
        (self.verdict, clauses) = match missing {
            _ if !faults.is_empty() => (Verdict::Partial, faults),
            Some(_) => (Verdict::Complete, vec!["every slot is there".to_owned()]),
            None => (Verdict::Settled, Vec::new()),
        };
        match named(|shard| shard.state == ShardState::Passed) {
            Some(shards) => clauses.push(format!(
                "reading of {shards} stopped early, which rests on the stated lateness"
            )),
            None if self.ending == Ending::Lateness => {
                clauses
                    .push("waiting stopped early, which rests on the stated lateness".to_owned());
            }
            None if clauses.is_empty() => {
                clauses.push("all that is stored for it was read".to_owned())
            }
            None => {}
        }
        let idle = named(|shard| shard.state == ShardState::Idle)
            .filter(|_| self.verdict != Verdict::Complete);
        clauses.extend(idle.map(|shards| format!("nothing later has come on {shards}")));
        if rescanned {
            clauses.push(
                "the seek clock did not hold, so the stream was read from its oldest message"
                    .to_owned(),
            );
        }
        if let Some(first) = self.bad_records.first() {
            let count = match self.bad {
                1 => "1 message".to_owned(),
                count => format!("{count} messages"),
            };
            clauses.push(format!("passed {count} with no usable time, such as {first}"));
        }
        clauses.extend(why_empty);
        self.reason = clauses.join("; ");
    }
}
