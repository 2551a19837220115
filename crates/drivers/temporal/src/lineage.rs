//! How a workflow's runs follow one another.
//!
//! An offset means the same in two runs only if the later one was handed the earlier one's stream. A
//! reset, a retry and a continue-as-new without the stream all use offsets again, for other items.
//! So a position's check is the [`fingerprint`] of its run, and the start events tell the rest.

use std::collections::VecDeque;

use ackline_core::{Error, ErrorKind, Result};
use serde_json::Value;

use crate::{client::Client, item::fingerprint, wire::Started};

/// How a run began.
pub struct Birth {
    pub run: String,
    /// The offset at which the stream that it was handed ends.
    pub inherited: Option<u64>,
    pub by_reset: bool,
    initiator: i32,
}

/// The runs that lead to one run, oldest first.
pub struct Route {
    /// The run that was looked for, unless it is not among the ancestors that the server still has.
    pub from: Option<String>,
    /// Those after it, or else all that the server has.
    pub runs: VecDeque<Birth>,
}

/// A run that does not continue the stream of the one before it.
pub struct Break {
    /// That run and those after it.
    pub runs: VecDeque<Birth>,
    pub cause: String,
}

impl Birth {
    fn new(run: String, started: &Started) -> Self {
        let end = |state: Value| {
            let kept = state["log"].as_array().map_or(0, Vec::len);
            state["base_offset"].as_u64()?.checked_add(kept as u64)
        };
        // These start over with the earlier run's input, so a stream in it is an old one.
        let again = [Started::BY_RETRY, Started::BY_CRON].contains(&started.initiator);
        Self {
            inherited: handed_over(started).filter(|_| !again).and_then(end),
            by_reset: !started.original_run.is_empty() && started.original_run != run,
            initiator: started.initiator,
            run,
        }
    }
}

/// The `WorkflowStreamState` in a run's input, wherever the workflow has put it.
pub fn handed_over(started: &Started) -> Option<Value> {
    fn find(value: Value) -> Option<Value> {
        match value {
            Value::Object(map) if map.contains_key("base_offset") && map.contains_key("log") => {
                Some(Value::Object(map))
            }
            Value::Object(map) => map.into_values().find_map(find),
            Value::Array(values) => values.into_iter().find_map(find),
            _ => None,
        }
    }
    started
        .input
        .list
        .iter()
        .find_map(|payload| find(serde_json::from_slice(payload.json()?).ok()?))
}

impl Route {
    /// Walks back from `to` until the run with this check.
    pub async fn find(client: &Client, check: u64, to: &str) -> Result<Self> {
        let (mut run, mut runs) = (to.to_owned(), VecDeque::new());
        while !run.is_empty() {
            if fingerprint(&run) == check {
                return Ok(Self { from: Some(run), runs });
            }
            let started = match client.start_of(&run).await {
                Err(error) if error.kind() == ErrorKind::NotFound && !runs.is_empty() => break,
                other => other?,
            };
            runs.push_front(Birth::new(run, &started));
            run = started.previous_run;
        }
        Ok(Self { from: None, runs })
    }

    /// This route, if a position at `offset` in its first run holds in the `hops` runs that follow.
    pub fn unbroken(mut self, mut offset: u64, hops: usize) -> Result<Self, Break> {
        if self.from.is_none() {
            let reset = self.runs.iter().rposition(|birth| birth.by_reset);
            let cause = match reset {
                Some(index) => format!("the workflow was reset, into run {}", self.runs[index].run),
                None => "the server no longer has the runs that would show whether the workflow \
                         was reset"
                    .to_owned(),
            };
            return Err(Break { runs: self.runs.split_off(reset.unwrap_or(0)), cause });
        }
        for index in 0..hops.min(self.runs.len()) {
            let Birth { run, inherited, initiator, .. } = &self.runs[index];
            let cause = match (*inherited, *initiator) {
                (Some(end), _) if end >= offset => {
                    offset = end;
                    continue;
                }
                (Some(end), _) => format!(
                    "the workflow continued as new, but passed its stream on to run {run} only up \
                     to offset {end}"
                ),
                (None, Started::BY_RETRY) => format!("the workflow was retried, as run {run}"),
                (None, Started::BY_CRON) => {
                    format!("its schedule started the workflow again, as run {run}")
                }
                (None, _) => format!(
                    "the workflow continued as new without passing its stream on to run {run}"
                ),
            };
            return Err(Break { runs: self.runs.split_off(index), cause });
        }
        Ok(self)
    }
}

impl Break {
    pub fn error(&self, offset: u64) -> Error {
        let text = format!("{}, so offset {offset} may now stand for another message", self.cause);
        Error::new(ErrorKind::Cursor, text).remedy(
            "To go on from the beginning of that run, and get some messages again, add \
             on_reset=restart to the address",
        )
    }
}

pub fn replaced(run: &str) -> Error {
    Error::new(ErrorKind::Cursor, format!("a new workflow has started under this id, as run {run}"))
        .remedy("Its stream is another one: open it anew, with no cursor")
}
