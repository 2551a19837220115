//! Detector features: messages that carry rows for several channels, each row with its own time.

use std::collections::BTreeMap;

use ackline::{RecordRef, Result, Time};
use ackline_table::walk;

use crate::{
    Row, Rows, Segments, WindowOptions,
    rows::Pile,
    stamp::{json, lookup},
};

/// Calls `each` with the channel, the JSON text and the time of every row in `features`, which maps
/// a channel's name to a list of rows. A null row is no row, and one may lack a usable time.
pub(crate) fn rows<'a>(
    features: &'a str,
    options: &WindowOptions,
    mut each: impl FnMut(&[u8], &'a str, Option<Time>),
) -> Result<()> {
    walk::children(features, options.max_depth, |channel, list| {
        let mut add = |row: &'a str| {
            if row.starts_with('{') {
                each(channel.as_bytes(), row, time_of(row, options));
            }
        };
        // The whole value has been checked by now, so its parts cannot fail.
        if list.starts_with('[') {
            _ = walk::children(list, options.max_depth, |_, row| add(row))
        } else {
            add(list)
        }
    })
}

fn time_of(row: &str, options: &WindowOptions) -> Option<Time> {
    let (time, _) = lookup(row, "time", options.max_depth).ok()?;
    options.read_time(&walk::text(time?)).ok()
}

/// The rows of `messages` whose own time is in `spans`, by channel. A message with no `features`
/// is one row, of the channel that it names.
pub(crate) fn split<'a>(
    messages: impl Iterator<Item = Row<'a>>,
    spans: &Segments,
    options: &WindowOptions,
) -> Result<BTreeMap<String, Rows>> {
    let mut channels: BTreeMap<Vec<u8>, Pile> = BTreeMap::new();
    for message in messages {
        let mut add = |channel: &[u8], row: &str, time: Option<Time>| {
            let time = time.unwrap_or(message.time);
            if spans.contains(time) {
                let record = RecordRef { value: Some(row.as_bytes()), ..message.record.clone() };
                channels.entry(channel.to_vec()).or_default().push(Row { time, record, ..message });
            }
        };
        let value = json(&message.record)?;
        match lookup(value, "channel", options.max_depth)? {
            (_, Some(features)) => rows(features, options, add)?,
            (Some(channel), None) => {
                add(walk::text(channel).as_bytes(), value, time_of(value, options))
            }
            (None, None) => {
                return Err(crate::stamp::bad("it has neither `features` nor a `channel`")
                    .context(message.place()));
            }
        }
    }
    let name = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
    Ok(channels.into_iter().map(|(channel, pile)| (name(channel), pile.finish())).collect())
}
