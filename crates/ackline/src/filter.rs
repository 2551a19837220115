//! Choosing which messages a reader hands over.

use std::{fmt, sync::Arc};

use ackline_core::{Error, RecordRef, Result};
use regex::bytes::Regex;

type Test = Arc<dyn Fn(&RecordRef<'_>) -> bool + Send + Sync>;

/// Tests that a message must all pass, once decoded. In a group, a skipped message counts as acked.
#[derive(Clone, Default)]
pub struct Filter(Vec<Test>);

impl Filter {
    /// Also requires a key in which the regular expression is found.
    pub fn key(self, pattern: &str) -> Result<Self> {
        let pattern = compile(pattern)?;
        Ok(self.and(move |record| record.key.is_some_and(|key| pattern.is_match(key))))
    }

    /// Also requires a header of this name, in whose value the regular expression is found.
    pub fn header(self, name: &str, pattern: &str) -> Result<Self> {
        let (name, pattern) = (name.as_bytes().to_vec(), compile(pattern)?);
        Ok(self.and(move |record| {
            (record.headers.clone())
                .any(|header| header.0 == name && pattern.is_match(header.1.unwrap_or_default()))
        }))
    }

    /// Also requires that `test` holds. It runs on the reader's task, so it must not block.
    pub fn and(mut self, test: impl Fn(&RecordRef<'_>) -> bool + Send + Sync + 'static) -> Self {
        self.0.push(Arc::new(test));
        self
    }

    /// Whether it lets everything pass.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn passes(&self, record: &RecordRef<'_>) -> bool {
        self.0.iter().all(|test| test(record))
    }
}

impl fmt::Debug for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Filter({} tests)", self.0.len())
    }
}

fn compile(pattern: &str) -> Result<Regex> {
    Regex::new(pattern)
        .map_err(|error| Error::usage(format!("`{pattern}` is not a regular expression: {error}")))
}

/// What becomes of the messages that a filter skips on a queue or in a shared group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unmatched {
    /// Ack them, which removes them for every reader.
    Ack,
    /// Leave them for other readers.
    Release,
}
