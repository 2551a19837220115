//! Failures that belong to one message or row.

use std::fmt;

use ackline_core::{Error, ErrorKind};
use arrow_schema::ArrowError;

/// A failure, with the message or row that caused it. Only the caller knows that one's offset or
/// its place in a file, so the caller [names](Self::named) it.
#[derive(Clone, Debug)]
pub struct RowError {
    /// Counted from 0 over all that the call was given. `None` if no single one is at fault.
    pub row: Option<usize>,
    /// What is wrong.
    pub error: Error,
}

impl RowError {
    /// The error, with what `name` calls the row in front, such as `offset 17`.
    pub fn named<N: fmt::Display>(self, name: impl FnOnce(usize) -> N) -> Error {
        match self.row {
            Some(row) => self.error.context(name(row)),
            None => self.error,
        }
    }
}

/// Calls the row by its number, counted from 1.
impl From<RowError> for Error {
    fn from(error: RowError) -> Self {
        error.named(|row| format!("row {}", row + 1))
    }
}

impl From<Error> for RowError {
    fn from(error: Error) -> Self {
        Self { row: None, error }
    }
}

/// A failure inside a value, which gathers its path on the way out. It is boxed to keep results
/// small on the hot path.
pub(crate) struct Fault(Box<Located>);

struct Located {
    error: Error,
    row: Option<usize>,
    innermost_first: Vec<String>,
}

impl Fault {
    #[cold]
    pub fn new(message: impl Into<String>) -> Self {
        Error::new(ErrorKind::Data, message).into()
    }

    pub fn remedy(mut self, remedy: &str) -> Self {
        self.0.error = self.0.error.clone().remedy(remedy);
        self
    }

    pub fn at(mut self, row: usize) -> Self {
        self.0.row = Some(row);
        self
    }

    /// Turns the index of an item into the row of the list that holds it.
    pub fn in_lists(mut self, offsets: &[i32]) -> Self {
        let holder = |item| offsets.partition_point(|start| *start as usize <= item) - 1;
        self.0.row = self.0.row.map(holder);
        self
    }

    #[cold]
    pub fn within(mut self, field: &str) -> Self {
        self.0.innermost_first.push(excerpt(field));
        self
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self(Box::new(Located { error, row: None, innermost_first: Vec::new() }))
    }
}

impl From<ArrowError> for Fault {
    fn from(error: ArrowError) -> Self {
        Self::new(error.to_string())
    }
}

impl From<Fault> for RowError {
    fn from(fault: Fault) -> Self {
        let Located { mut error, row, innermost_first: mut path } = *fault.0;
        if !path.is_empty() {
            path.reverse();
            error = error.context(format_args!("field `{}`", excerpt(&path.join("."))));
        }
        Self { row, error }
    }
}

/// The start of a user's text, fit for one line of a message.
pub(crate) fn excerpt(text: &str) -> String {
    let mut characters = text.chars().map(|c| if c.is_control() { '\u{fffd}' } else { c });
    let start: String = characters.by_ref().take(60).collect();
    if characters.next().is_some() { start + "…" } else { start }
}
