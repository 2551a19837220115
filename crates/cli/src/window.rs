//! `window`: prints the messages between two times, and says whether they are all.

use std::{
    fs::File,
    io::{self, IsTerminal, Write},
    path::{Path, PathBuf},
};

use ackline::{Error, ErrorKind, Result};
use ackline_formats::{EncodeOptions, Encoder, Format, Origin};
use ackline_window::{Ending, Report, Rows, Verdict, Window, WindowCursor, Windows};

use crate::{
    Failure, Outcome, Session, args,
    console::{Console, counted},
    cursor_file::CursorFile,
    output::{Output, Written},
};

const TIMELINE_WIDTH: usize = 64;
/// How many messages are encoded for one write, and how many gaps a note lists.
const STEP: usize = 4096;
const GAPS_SHOWN: usize = 5;

pub async fn run(args: args::Window, session: &Session) -> Outcome {
    let (stream, options) = (args.backend.reading(&args.stream)?, args.options()?);
    let format = args.format.chosen().unwrap_or_default();
    args.columns.check(format)?;
    if !args.fields.is_empty() && !matches!(format, Format::Csv | Format::Parquet) {
        return Err(Error::usage("--fields needs --format csv or parquet").into());
    }
    if (args.no_header || args.keep_formulas) && format != Format::Csv {
        return Err(Error::usage("--no-header and --keep-formulas need --format csv").into());
    }
    let output = Output::open()?;
    if format == Format::Parquet {
        output.check_fit_for_parquet()?;
        if args.cursor_file.is_some() {
            return Err(Error::usage(
                "Parquet is written only at the end, so no cursor can follow it",
            )
            .into());
        }
    }
    let mut cursor_file =
        args.cursor_file.as_deref().map(CursorFile::<WindowCursor>::open).transpose()?;
    let after = cursor_file.as_ref().and_then(CursorFile::stored).cloned();
    let opening = async {
        match (args.every, &after) {
            (Some(every), Some(after)) => {
                Windows::resume(&stream, after, args.until, every, options).await
            }
            (Some(every), None) => {
                Windows::open(&stream, args.since, args.until, every, options).await
            }
            (None, _) => {
                Windows::one(&stream, args.since..args.until.unwrap_or(args.since), options).await
            }
        }
    };
    let mut windows = session.signals.unless_stopped(opening).await??;
    // Stored before any work, so that a rerun starts at the same time and a bad path is found.
    if let Some(file) = &mut cursor_file {
        file.store(windows.cursor()).await?;
    }
    let encoding = EncodeOptions {
        fields: args.fields.iter().map(|field| field.trim().to_owned()).collect(),
        delimiter: args.format.delimiter.unwrap_or(b','),
        no_header: args.no_header,
        keep_formulas: args.keep_formulas,
        may_defer: args.every.is_none(),
        max_depth: args.max_depth,
        columns: args.columns.clone().options(),
    };
    let mut printer = Printer {
        encoder: Encoder::new(format, encoding),
        topics: stream.topics(),
        durable: cursor_file.is_some(),
        mid_line: after.is_some() && format != Format::Raw && output.ends_in_mid_line(),
        report: args
            .report
            .as_deref()
            .map(|path| SideFile::open(path, after.is_some()))
            .transpose()?,
        late: args.late.as_deref().map(|path| SideFile::open(path, true)).transpose()?,
    };

    let (stop, signals) = (windows.stopper(), session.signals.clone());
    tokio::spawn(async move {
        signals.stopped().await;
        stop.cancel();
    });
    let (mut partial, mut left_out) = (0, 0);
    let read = loop {
        let window = match windows.next().await {
            // The next run reads that one whole.
            Ok(Some(window))
                if args.every.is_some() && window.report().ending == Ending::Cancelled =>
            {
                break args.until.map_or(Ok(()), |_| Err(session.signals.interruption()));
            }
            Ok(Some(window)) => window,
            other => break other.map(drop).map_err(Failure::from),
        };
        let shown = window.clone();
        let printing = output.with(move |output| {
            let (written, printed) = printer.print(&shown, output);
            (written, printed.map(|()| printer))
        });
        printer = match printing.await? {
            (Written::Done, printer) => printer?,
            (Written::Closed, _) if cursor_file.is_none() => return Ok(()),
            (Written::Closed, _) => {
                return Err(Error::new(ErrorKind::Io, "standard output was closed early").into());
            }
        };
        tell(&window, &args, &session.console);
        partial += u64::from(window.report().verdict == Verdict::Partial);
        left_out += if args.late.is_none() { window.late().len() as u64 } else { 0 };
        if let Some(file) = &mut cursor_file {
            file.store(window.cursor().clone()).await?;
        }
    };
    windows.close().await;
    let finish = move |output: &mut Output| match printer.encoder.finish(output) {
        Ok(notes) => (Ok(()), notes),
        Err(cause) => (Err(cause), Vec::new()),
    };
    output.with(finish).await?.1.into_iter().for_each(|note| session.console.note(note));
    read?;
    let mut tally = match (partial, args.every) {
        (0, _) => Vec::new(),
        (_, None) => vec!["the window is partial".to_owned()],
        _ => vec![format!("partial: {}", counted(partial, "window"))],
    };
    if left_out > 0 {
        tally.push(format!("left out for coming late: {}", counted(left_out, "message")));
    }
    if tally.is_empty() { Ok(()) } else { Err(Failure { status: 3, error: None, tally }) }
}

fn tell(window: &Window, args: &args::Window, console: &Console) {
    let Report { since, until, verdict, reason, count, gaps, late, .. } = window.report();
    let (count, verdict) = (counted(*count as u64, "message"), verdict.as_str());
    console.note(format!("{since} to {until}: {count}, {verdict}: {reason}"));
    if args.timeline || io::stderr().is_terminal() {
        console.note(format!("|{}|", window.timeline(TIMELINE_WIDTH)));
    }
    for gap in gaps.spans().iter().take(GAPS_SHOWN) {
        console.note(format!("gap from {} to {}", gap.start, gap.end));
    }
    if let Some(more @ 1..) = gaps.spans().len().checked_sub(GAPS_SHOWN) {
        console.note(format!("and {} more, which --report lists", counted(more as u64, "gap")));
    }
    if let Some(first) = window.late().get(0) {
        let kept = if args.late.is_some() { "" } else { ". --late FILE keeps them" };
        console.note(format!(
            "{} came late, such as {}{kept}",
            counted(*late as u64, "message"),
            first.place()
        ));
    }
}

/// A file beside standard output.
struct SideFile(File, PathBuf);

impl SideFile {
    fn open(path: &Path, keep: bool) -> Result<Self> {
        let file = File::options().create(true).write(true).append(keep).truncate(!keep).open(path);
        Ok(Self(
            file.map_err(|cause| Error::io(format!("write {}", path.display()), &cause))?,
            path.into(),
        ))
    }

    fn write(&mut self, bytes: &[u8], durable: bool) -> Result<()> {
        let sync = |file: &File| {
            if durable && file.metadata()?.is_file() { file.sync_data() } else { Ok(()) }
        };
        (self.0.write_all(bytes).and_then(|()| sync(&self.0)))
            .map_err(|cause| Error::io(format!("write {}", self.1.display()), &cause))
    }
}

struct Printer {
    encoder: Encoder,
    topics: Vec<String>,
    /// A cursor will pass what is printed, so that must be safe first.
    durable: bool,
    /// The output ends in half a line, as a killed run leaves it.
    mid_line: bool,
    report: Option<SideFile>,
    late: Option<SideFile>,
}

impl Printer {
    /// How standard output went, and how the rest did.
    fn print(&mut self, window: &Window, output: &mut Output) -> (io::Result<()>, Result<()>) {
        let mut buffer = Vec::new();
        if !window.rows().is_empty() && std::mem::take(&mut self.mid_line) {
            buffer.push(b'\n');
        }
        for from in (0..window.rows().len()).step_by(STEP) {
            let encoded = encode(&mut self.encoder, window.rows(), from, &self.topics, &mut buffer);
            let written = output.write_all(&buffer);
            if written.is_err() || encoded.is_err() {
                return (written, encoded);
            }
            buffer.clear();
        }
        (if self.durable { output.sync() } else { Ok(()) }, self.keep(window))
    }

    fn keep(&mut self, window: &Window) -> Result<()> {
        if let Some(file) = self.late.as_mut().filter(|_| !window.late().is_empty()) {
            let (mut encoder, mut buffer) =
                (Encoder::new(Format::Envelope, EncodeOptions::default()), Vec::new());
            for from in (0..window.late().len()).step_by(STEP) {
                encode(&mut encoder, window.late(), from, &self.topics, &mut buffer)?;
            }
            file.write(&buffer, self.durable)?;
        }
        let Some(file) = &mut self.report else { return Ok(()) };
        file.write(format!("{}\n", serde_json::json!(window.report())).as_bytes(), self.durable)
    }
}

/// Encodes one step's rows.
fn encode(
    encoder: &mut Encoder,
    rows: &Rows,
    from: usize,
    topics: &[String],
    out: &mut Vec<u8>,
) -> Result<()> {
    let origin = |index: usize| {
        let Some(row) = rows.get(from + index) else { return Origin::default() };
        let topic =
            topics.get(row.shard.topic as usize).filter(|_| topics.len() > 1).map(String::as_str);
        Origin {
            topic,
            shard: Some(row.shard.number),
            offset: Some(row.offset),
            ..Origin::default()
        }
    };
    let records = (from..from + STEP).map_while(|index| rows.get(index)).map(|row| row.record);
    (encoder.encode(records, origin, out)).map_err(|(index, error)| {
        error.context(rows.get(from + index).map(|row| row.place()).unwrap_or_default())
    })
}
