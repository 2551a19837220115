//! The messages that await their delivery reports.

use std::collections::BTreeMap;

use ackline_core::{Error, ErrorKind};
use tokio::sync::oneshot;

use crate::ffi::{Code, Failure, Report};

/// What is known of one message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// At this offset, which is negative if the broker did not tell it.
    Stored(i64),
    /// It is of the batch whose failure ended the pipeline, and the broker did not blame another.
    Refused { in_doubt: bool },
    /// Handed to librdkafka, with no report yet.
    Submitted,
    /// Not sent, or refused for the fault of another message in its batch.
    NotSent,
}

#[derive(Default)]
pub struct Ledger {
    /// Runs of messages, by the tag of the first.
    runs: BTreeMap<usize, Run>,
    next_tag: usize,
    /// What ended the pipeline. From then on nothing is entered.
    failure: Option<Failure>,
    /// How many messages were refused with it.
    refused: usize,
}

struct Run {
    states: Vec<State>,
    open: usize,
    done: oneshot::Sender<Vec<State>>,
}

impl Ledger {
    pub fn failure(&self) -> Option<&Failure> {
        self.failure.as_ref()
    }

    pub fn refused(&self) -> usize {
        self.refused
    }

    /// Enters `count` messages, at least one. It gives the tag of the first, unless the pipeline has
    /// ended, and where their states will arrive.
    pub fn enter(&mut self, count: usize) -> (Option<usize>, oneshot::Receiver<Vec<State>>) {
        let (done, states) = oneshot::channel();
        if self.failure.is_some() {
            let _ = done.send(vec![State::NotSent; count]);
            return (None, states);
        }
        let tag = self.next_tag;
        self.next_tag += count;
        self.runs.insert(tag, Run { states: vec![State::Submitted; count], open: count, done });
        (Some(tag), states)
    }

    pub fn record(&mut self, reports: impl Iterator<Item = Report>) {
        let (mut reports, mut failure, mut consequence) = (reports.peekable(), None, None);
        while let Some(tag) = reports.peek().map(|report| report.tag) {
            // Only a ledger that has failed has forgotten a tag.
            let Some((&first, run)) = self.runs.range_mut(..=tag).next_back() else { return };
            let tags = first..first + run.states.len();
            assert!(tags.contains(&tag), "a message is reported once");
            while let Some(Report { tag, result }) = reports.next_if(|x| tags.contains(&x.tag)) {
                run.open -= 1;
                run.states[tag - first] = match result {
                    Ok(offset) => State::Stored(offset),
                    // These follow a failure, and say nothing of the message itself.
                    Err((cause, _)) if matches!(cause.code, Code::PurgeQueue | Code::Fatal) => {
                        consequence.get_or_insert(cause);
                        State::Submitted
                    }
                    Err((cause, in_doubt)) if cause.code == Code::InvalidDifferentRecord => {
                        consequence.get_or_insert(cause);
                        if in_doubt { State::Submitted } else { State::NotSent }
                    }
                    Err((cause, in_doubt)) => {
                        failure.get_or_insert(cause);
                        self.refused += 1;
                        State::Refused { in_doubt }
                    }
                };
            }
            if run.open == 0 {
                self.runs.remove(&first).into_iter().for_each(Run::finish);
            }
        }
        if let Some(failure) = failure.or(consequence) {
            self.fail(failure);
        }
    }

    /// Ends the pipeline, and with it every wait.
    pub fn fail(&mut self, cause: Failure) {
        self.failure.get_or_insert(cause);
        std::mem::take(&mut self.runs).into_values().for_each(Run::finish);
    }
}

impl Run {
    fn finish(self) {
        let _ = self.done.send(self.states);
    }
}

impl State {
    /// The error of a message that is not stored, in a pipeline that `cause` ended.
    pub fn error(self, cause: &Error) -> Error {
        // A refusal for size or content must not be taken for one of the messages around it.
        let bystander = || match cause.kind() {
            ErrorKind::TooLarge | ErrorKind::Rejected | ErrorKind::Corrupt => Error::new(
                ErrorKind::HeldBack,
                format!("given up after another message failed: {}", cause.message()),
            ),
            _ => cause.clone(),
        };
        match self {
            Self::Refused { in_doubt: true } => cause.clone().in_doubt(),
            Self::Refused { in_doubt: false } => cause.clone(),
            Self::Submitted => bystander().in_doubt(),
            Self::NotSent | Self::Stored(_) => bystander().not_sent(),
        }
    }
}
