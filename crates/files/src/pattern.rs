//! Regular expressions that match as Python's `re.match` does.

use std::str::FromStr;

use ackline::{Error, Result};
use fancy_regex::Regex;

/// A regular expression that must match from the start of a text, and need not reach its end. It
/// may look ahead and behind.
#[derive(Clone, Debug)]
pub struct Pattern(Regex);

impl Pattern {
    /// Whether it matches. A pattern that backtracks too much on this text is an error.
    pub fn matches(&self, text: &str) -> Result<bool> {
        let found = self.0.find(text).map_err(|cause| {
            Error::usage(format!("the pattern `{}` failed on {text:?}: {cause}", self.as_str()))
                .remedy("Simplify the pattern")
        })?;
        Ok(found.is_some_and(|found| found.start() == 0))
    }

    /// The pattern as it was given.
    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }
}

impl FromStr for Pattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        (Regex::new(text).map(Self))
            .map_err(|cause| Error::usage(format!("`{text}` is not a regular expression: {cause}")))
    }
}
