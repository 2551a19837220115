//! `info`, and the tables and JSON that administration prints.

use std::{
    fmt::Write as _,
    io::{self, IsTerminal},
    time::Duration,
};

use ackline::{Error, ErrorClass, Stream, StreamInfo};
use indicatif::HumanBytes;
use tokio::time::Instant;

use crate::{
    Outcome, Session,
    args::Info,
    output::{Written, print},
};

pub async fn run(args: Info, session: &Session) -> Outcome {
    let stream = args.target.open()?;
    if args.every < Duration::from_millis(10) {
        return Err(Error::usage("--every must be at least 10ms").into());
    }
    match session.signals.unless_stopped(show(&stream, &args, session)).await {
        Err(_) if args.watch => Ok(()),
        other => other?,
    }
}

async fn show(stream: &Stream, args: &Info, session: &Session) -> Outcome {
    let mut last: Option<(StreamInfo, Instant)> = None;
    loop {
        match stream.info().await {
            Ok(info) => {
                let earlier = last.as_ref().map(|(info, at)| (info, at.elapsed()));
                let text = match (args.json, args.watch, io::stdout().is_terminal()) {
                    (true, ..) => json_line(&info),
                    (_, false, _) => describe(&info, None),
                    (_, true, true) => format!("\x1b[H\x1b[2J{}", describe(&info, earlier)),
                    (_, true, false) => describe(&info, earlier) + "\n",
                };
                last = Some((info, Instant::now()));
                if print(text).await? == Written::Closed || !args.watch {
                    return Ok(());
                }
            }
            Err(error) if last.is_some() && error.class() != ErrorClass::Permanent => {
                session.console.note(error);
            }
            Err(error) => return Err(error.into()),
        }
        tokio::time::sleep(args.every).await;
    }
}

/// With an earlier look and the time since, it adds rates.
fn describe(info: &StreamInfo, earlier: Option<(&StreamInfo, Duration)>) -> String {
    let written =
        |info: &StreamInfo| info.shards.iter().map(|shard| shard.head).sum::<u64>() as f64;
    let rate =
        |change: f64, time: Duration| format!("{:.0}/s", change.max(0.0) / time.as_secs_f64());
    let number = |number: u64| Some(number.to_string());

    let listing = &info.listing;
    let facts = [
        (listing.kind, Some(listing.address.clone())),
        ("messages", listing.messages.and_then(number)),
        ("size", listing.bytes.map(|bytes| HumanBytes(bytes).to_string())),
        (
            "writing",
            (earlier.filter(|_| !info.shards.is_empty()))
                .map(|(before, time)| rate(written(info) - written(before), time)),
        ),
    ];
    let details = info.details.iter().map(|(name, value)| (name.as_str(), Some(value.clone())));
    let facts = facts
        .into_iter()
        .chain(details)
        .filter_map(|(name, value)| Some(vec![name.to_owned(), value?]));
    let mut text = aligned(facts.collect());

    if !info.shards.is_empty() {
        let rows = info.shards.iter().map(|shard| {
            [
                shard.topic.clone(),
                number(shard.shard.into()),
                number(shard.oldest),
                number(shard.head),
            ]
        });
        _ = write!(text, "\n{}", table(["TOPIC", "SHARD", "OLDEST", "NEXT"], rows));
    }
    if !info.groups.is_empty() {
        let rows = info.groups.iter().map(|group| {
            let acking = earlier.and_then(|(before, time)| {
                let lag = before.groups.iter().find(|other| other.name == group.name)?.lag;
                Some(rate(written(info) - written(before) + lag as f64 - group.lag as f64, time))
            });
            let members = (!group.members.is_empty()).then(|| group.members.join("; "));
            [Some(group.name.clone()), number(group.lag), acking, members]
        });
        _ = write!(text, "\n{}", table(["GROUP", "LAG", "ACKING", "MEMBERS"], rows));
    }
    if !info.groups.is_empty() && info.shards.len() > 1 {
        let rows = info.groups.iter().flat_map(|group| {
            group.shards.iter().map(move |shard| {
                let (name, committed) =
                    (Some(group.name.clone()), shard.committed.and_then(number));
                [
                    name,
                    shard.topic.clone(),
                    number(shard.shard.into()),
                    committed,
                    number(shard.lag),
                ]
            })
        });
        _ = write!(text, "\n{}", table(["GROUP", "TOPIC", "SHARD", "COMMITTED", "LAG"], rows));
    }
    text
}

/// Rows under their titles. A column with nothing in it is left out.
pub fn table<const N: usize>(
    titles: [&str; N],
    rows: impl Iterator<Item = [Option<String>; N]>,
) -> String {
    let rows: Vec<_> =
        [titles.map(|title| Some(title.to_owned()))].into_iter().chain(rows).collect();
    let used: Vec<_> =
        (0..N).filter(|column| rows[1..].iter().any(|row| row[*column].is_some())).collect();
    let cells = |row: &[Option<String>; N]| {
        used.iter().map(|column| row[*column].clone().unwrap_or_else(|| "-".into())).collect()
    };
    aligned(rows.iter().map(cells).collect())
}

fn aligned(rows: Vec<Vec<String>>) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<usize> = (0..rows.first().map_or(0, Vec::len)).filter_map(width).collect();
    let mut text = String::new();
    for row in &rows {
        for (cell, width) in row.iter().zip(&widths) {
            // Other clients choose names, and a terminal would obey their control characters.
            _ = write!(text, "{:width$}  ", cell.replace(char::is_control, "\u{fffd}"));
        }
        text.truncate(text.trim_end_matches(' ').len());
        text.push('\n');
    }
    text
}

pub fn json_line(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("reports have only text for keys") + "\n"
}
