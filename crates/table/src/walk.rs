//! Looks into JSON as tables read it, `NaN` included, without building anything.

use std::borrow::Cow;

use ackline_core::{Error, Result};

use crate::{
    RowError,
    error::Fault,
    scanner::{Scan, Scanner},
};

fn plain(fault: Fault) -> Error {
    RowError::from(fault).error
}

/// Calls `each` with the name and the JSON text of every member of an object, or with an empty name
/// for every item of an array. Anything else has none.
pub fn children<'a>(
    json: &'a str,
    max_depth: usize,
    mut each: impl FnMut(&[u8], &'a str),
) -> Result<()> {
    let mut scanner = Scanner::new(json, max_depth);
    let (mut name, mut scratch) = (Vec::new(), Vec::new());
    let mut walk = || -> Scan<()> {
        let closer = match scanner.peek() {
            b'{' => b'}',
            b'[' => b']',
            _ => return scanner.value(&mut scratch).and_then(|_| scanner.end()),
        };
        let mut more = scanner.open(closer)?;
        while more {
            if closer == b'}' {
                name.clear();
                scanner.name(&mut name)?;
            }
            each(&name, scanner.value(&mut scratch)?);
            more = scanner.more(closer)?;
        }
        scanner.end()
    };
    walk().map_err(plain)
}

/// The content of a JSON string that [`children`] gave, and the JSON text of anything else.
pub fn text(json: &str) -> Cow<'_, str> {
    match json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(content) if content.contains('\\') => {
            serde_json::from_str(json).map_or(content.into(), Cow::Owned)
        }
        content => content.unwrap_or(json).into(),
    }
}
