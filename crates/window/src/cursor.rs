//! The place between two consecutive windows.
//!
//! The text is `akw1`, the three times and the clock in hexadecimal, the two cursors and a CRC-32C of
//! all that, with dots between them. Users store it, so this layout is fixed.

use std::{fmt, str::FromStr};

use ackline::{Cursor, Error, ErrorKind, Result, Time};

/// Where consecutive windows go on after a restart.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WindowCursor {
    /// Where the first window began. A message from before that is not late, but none of ours.
    pub(crate) start: Time,
    /// Where the next window begins.
    pub(crate) since: Time,
    /// How far into the next windows retention may have removed messages.
    pub(crate) expired: Option<Time>,
    /// Stands for the settings that said where the event time is.
    pub(crate) clock: u32,
    /// Before the first message that was read ahead.
    pub(crate) from: Cursor,
    /// After all that was read. Of what lies before this, only the read-ahead is still owed.
    pub(crate) seen: Cursor,
}

impl WindowCursor {
    fn decode(text: &str) -> Option<Self> {
        let ["akw1", start, since, expired, clock, from, seen, _] =
            *text.split('.').collect::<Vec<_>>()
        else {
            return None;
        };
        let time = |text| Some(Time::from_nanos(u64::from_str_radix(text, 16).ok()? as i64));
        let (from, seen) = (from.parse().ok()?, seen.parse().ok()?);
        let cursor = Self {
            start: time(start)?,
            since: time(since)?,
            expired: time(expired),
            clock: u32::from_str_radix(clock, 16).ok()?,
            from,
            seen,
        };
        (cursor.to_string() == text).then_some(cursor)
    }
}

impl fmt::Display for WindowCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { start, since, expired, clock, from, seen } = self;
        let expired = expired.map(|time| format!("{:x}", time.nanos())).unwrap_or_default();
        let (start, since) = (start.nanos(), since.nanos());
        let body = format!("akw1.{start:x}.{since:x}.{expired}.{clock:x}.{from}.{seen}");
        write!(f, "{body}.{:x}", crc_fast::crc32_iscsi(body.as_bytes()))
    }
}

impl FromStr for WindowCursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::decode(text.trim_start_matches('\u{feff}').trim()).ok_or_else(|| {
            Error::new(
                ErrorKind::Cursor,
                "the cursor is damaged, cut short, or not that of a window",
            )
            .remedy("Give the whole text, as a window gave it")
        })
    }
}
