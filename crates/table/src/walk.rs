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
    mut each: impl FnMut(Cow<'a, str>, &'a str),
) -> Result<()> {
    let mut scanner = Scanner::new(json, max_depth);
    let mut scratch = Vec::new();
    let mut walk = || -> Scan<()> {
        let closer = match scanner.peek() {
            b'{' => b'}',
            b'[' => b']',
            _ => return scanner.value(&mut scratch).and_then(|_| scanner.end()),
        };
        let mut more = scanner.open(closer)?;
        while more {
            let name = if closer == b'}' { scanner.raw_name()? } else { "" };
            each(text(name), scanner.value(&mut scratch)?);
            more = scanner.more(closer)?;
        }
        scanner.end()
    };
    walk().map_err(plain)
}

/// The JSON text at each of some dotted paths. A member whose whole name matches wins over a nested
/// one.
pub fn lookup<'a, const N: usize>(
    object: &'a str,
    paths: [Option<&str>; N],
    max_depth: usize,
) -> Result<[Option<&'a str>; N]> {
    let mut found = [None; N];
    children(object, max_depth, |name, value| {
        for (path, found) in paths.iter().zip(&mut found) {
            match path.and_then(|path| path.strip_prefix(&*name)) {
                Some("") => *found = Some(value),
                Some(rest)
                    if found.is_none() && rest.starts_with('.') && value.starts_with('{') =>
                {
                    *found =
                        lookup(value, [Some(&rest[1..])], max_depth).ok().and_then(|[inner]| inner);
                }
                _ => {}
            }
        }
    })?;
    Ok(found)
}

/// The content of a JSON string that [`children`] gave, and the JSON text of anything else.
#[inline]
pub fn text(json: &str) -> Cow<'_, str> {
    match json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(content) if content.contains('\\') => {
            serde_json::from_str(json).map_or(content.into(), Cow::Owned)
        }
        content => content.unwrap_or(json).into(),
    }
}

/// Appends what [`text`] gives, with no allocation of its own.
pub fn push_text(out: &mut Vec<u8>, json: &str) -> Result<()> {
    if json.starts_with('"') {
        return Scanner::new(json, 0).string(out).map_err(plain);
    }
    out.extend_from_slice(json.as_bytes());
    Ok(())
}
