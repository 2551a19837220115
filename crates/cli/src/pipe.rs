//! `pipe`: the engine's pipe, between two sets of options.

use std::sync::Arc;

use ackline::{Codec, Error, PipeOptions, Record, Result, Stream, async_trait};
use ackline_formats::DecodeOptions;
use ackline_openmsi::Role;

use crate::{
    Outcome, Session,
    args::Pipe,
    connect::Side,
    console::counted,
    reading::{Reading, set_aside, stopped_at_message},
};

/// Gives each copy the key, time and headers asked for.
struct Labels(DecodeOptions);

#[async_trait]
impl Codec for Labels {
    async fn encode(&self, record: Record) -> Result<Record> {
        self.0.label(record)
    }

    async fn decode(&self, record: Record) -> Result<Record> {
        Ok(record)
    }
}

pub async fn run(args: Pipe, session: &Session) -> Outcome {
    let Pipe { backend, sides, .. } = &args;
    let both = Side::of(Role::Either);
    if backend.has_options() && !backend.same_broker(&args.source, &args.dest, &both)? {
        return Err(Error::usage(
            "-X and --config do not say which of the two back ends they are for",
        )
        .remedy("Use --source-option, --source-config, --dest-option or --dest-config")
        .into());
    }
    if args.sending.producer.is_some() && args.reading.cursor_file.is_some() {
        return Err(Error::usage("--producer needs the same messages from the start on each run, and --cursor-file skips them").into());
    }
    if args.max_attempts.is_some() {
        session.console.note("--max-attempts changes nothing here: a refusal is final, and an outage is waited out until --timeout");
    }
    let (from, to) = (sides.source(), sides.dest());
    let mut source = backend.side(&args.source, &from).map_err(|error| error.context("FROM"))?;
    let mut dest = backend.side(&args.dest, &to).map_err(|error| error.context("TO"))?;
    let mut dead_letter = match &args.dead_letter {
        Some(address) => {
            let dead = Side { role: Role::Producer, ..from };
            Some(match backend.same_broker(&args.source, address, &from)? {
                true => backend.side(address, &dead)?,
                false => backend.near(&args.dest, address, &to)?,
            })
        }
        None => None,
    };
    if sides.as_stored {
        (source, dest) = (source.without_codec(), dest.without_codec());
        dead_letter = dead_letter.map(Stream::without_codec);
    } else if source.codec().is_some() && dest.codec().is_none() {
        session.console.note(format_args!("the copies in {} are not encrypted", dest.name()));
    }
    let mut writer = args.sending.options(&args.limits)?;
    let labels = args.content.options(&args.limits);
    if labels.has_labels() {
        writer.codec = Some(Arc::new(Labels(labels)));
    }

    let options = args.reading.options(&source, &args.limits)?;
    let reading =
        Reading::open(&source, options, args.reading.cursor_file.as_deref(), session).await?;
    let reader = reading.reader.clone();
    let duplicates = std::cell::Cell::new(0);
    let work = async {
        let piped =
            reader.pipe(&dest, PipeOptions { writer, dead_letter: dead_letter.clone() }).await;
        let report = piped.map_err(|error| stopped_at_message(error, dead_letter.as_ref()))?;
        duplicates.set(report.written.duplicates);
        Ok(())
    };
    let summary = |stats: &ackline::ReaderStats| {
        let settled = stats.acked + stats.stale_acks;
        let copied = counted(settled - stats.dead_letters - duplicates.get(), "message");
        let mut summary =
            format!("copied {copied} to {}{}", dest.name(), set_aside(stats, dead_letter.as_ref()));
        if duplicates.get() > 0 {
            summary += &format!(", and passed {}", counted(duplicates.get(), "duplicate"));
        }
        if stats.delivered > settled {
            summary += &format!("; {} not confirmed, and not acked", stats.delivered - settled);
        }
        Some(summary)
    };
    reading.drive(Some("copied"), work, summary).await
}
