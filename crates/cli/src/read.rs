//! `read`: prints messages, or hands them to a command.

use std::{
    io::{self, IsTerminal, Write},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use ackline::{
    Ack, Error, ErrorKind, History, MessageBatch, Model, Reader, ReaderOptions, Result, RunOptions,
    Stream, Taken,
};
use ackline_formats::{EncodeOptions, Encoder, Format};

use crate::{
    Failure, Outcome, Session,
    args::{Handling, Read},
    console::{Console, counted},
    exec::Handler,
    output::{Output, Written},
    reading::{Reading, origin, set_aside, stopped_at_message},
};

/// How long a pipe or a terminal may stay blocked after a signal.
const STALL_GRACE: Duration = Duration::from_secs(2);
/// Output is gathered up to this size while more is at hand.
const WRITE_SIZE: usize = 128 << 10;
/// The most output that shares one sync, and so the most that a crash repeats.
const SYNC_SIZE: usize = 16 << 20;
/// How many messages are printed and acked together on a pipe, whose reader may be slow.
const PIPE_STEP: usize = 256;

/// Where the messages come from.
pub struct Input {
    pub address: String,
    pub stream: Stream,
    pub options: ReaderOptions,
    /// A history and its first step, for which the stream is only fetched from.
    pub replay: Option<(History, u64)>,
    pub cursor_file: Option<PathBuf>,
    pub ack: bool,
}

impl Input {
    async fn open<'a>(&self, session: &'a Session) -> Result<Reading<'a>, Failure> {
        let (stream, options) = (&self.stream, self.options.clone());
        match &self.replay {
            Some(replay) => Reading::replay(replay, stream, options, session).await,
            None => Reading::open(stream, options, self.cursor_file.as_deref(), session).await,
        }
    }
}

pub async fn run(args: Read, session: &Session) -> Outcome {
    let stream = args.handling.backend.reading(&args.stream)?;
    let mut options = args.reading.options(&stream, &args.handling.limits)?;
    let executes = args.handling.exec.is_some();
    let (group, cursor_file) = (&args.reading.group, args.reading.cursor_file.as_deref());
    let refusal = match (stream.capabilities().model, args.ack) {
        (Model::Queue, false) => {
            Some(("reading a queue removes its messages", "Add --ack, or use --exec"))
        }
        (Model::Log, true) if group.is_none() && cursor_file.is_none() => Some((
            "--ack has nowhere to store its acks",
            "Name a group with -g, or use --cursor-file",
        )),
        (Model::Log, false) if group.is_some() && args.reading.reset.is_some() => {
            Some(("--reset joins the group", "Add --ack, or use --exec"))
        }
        (Model::Log, false) if args.reading.rewind => {
            Some(("--rewind joins the group", "Add --ack, or use --exec"))
        }
        _ => None,
    };
    if let Some((cause, remedy)) = refusal.filter(|_| !executes) {
        return Err(Error::usage(cause).remedy(remedy).on(stream.name()).into());
    }
    options.peek = group.is_some() && !args.ack && !executes;
    let (address, cursor_file) = (args.stream, args.reading.cursor_file);
    let input = Input { address, stream, options, replay: None, cursor_file, ack: args.ack };
    hand_over(input, args.handling, session).await
}

pub async fn hand_over(input: Input, args: Handling, session: &Session) -> Outcome {
    let format = args.format.chosen().unwrap_or_default();
    let for_csv = args.keep_formulas
        || args.no_header
        || args.format.delimiter.is_some()
        || (!args.fields.is_empty() && format != Format::Parquet);
    if for_csv && format != Format::Csv {
        return Err(Error::usage("a flag for CSV is given, but the output is not CSV")
            .remedy("Add --format csv")
            .into());
    }
    args.columns.check(format)?;
    match args.exec {
        Some(_) => exec(input, args, format, session).await,
        None => print(input, args, format, session).await,
    }
}

async fn exec(input: Input, args: Handling, format: Format, session: &Session) -> Outcome {
    let command = args.exec.unwrap_or_default();
    if command.as_encoded_bytes().trim_ascii().is_empty() {
        return Err(Error::usage("--exec is empty, which would ack every message unseen").into());
    }
    if !matches!(format, Format::Lines | Format::Raw | Format::Envelope) {
        return Err(Error::usage(
            "--exec hands over a value, or with -J an envelope, and no table",
        )
        .into());
    }
    let dead_letter =
        args.dead_letter.map(|address| args.backend.beside(&input.address, &address, None, &[]));
    let dead_letter = dead_letter.transpose()?;
    let defaults = RunOptions::default();
    let run_options = RunOptions {
        concurrency: args.jobs.unwrap_or(defaults.concurrency),
        max_attempts: args.max_attempts.unwrap_or(defaults.max_attempts),
        dead_letter: dead_letter.clone(),
        ..defaults
    };
    let reading = input.open(session).await?;
    let reader = reading.reader.clone();
    let stream = reader.stream();
    let handler = Arc::new(Handler {
        command,
        envelope: format == Format::Envelope,
        timeout: args.exec_timeout,
        stream: stream.name().to_owned(),
        topics: stream.topics(),
        signals: session.signals.clone(),
    });

    let work = async {
        let ran = reader.run(run_options, move |message| {
            let handler = handler.clone();
            async move { handler.handle(message).await }
        });
        ran.await.map(drop).map_err(|error| stopped_at_message(error, dead_letter.as_ref()))
    };
    let verb = (!io::stdout().is_terminal()).then_some("handled");
    let summary = |stats: &ackline::ReaderStats| {
        let handled = counted(stats.acked + stats.stale_acks - stats.dead_letters, "message");
        Some(format!("handled {handled}{}", set_aside(stats, dead_letter.as_ref())))
    };
    reading.drive(verb, work, summary).await
}

async fn print(mut input: Input, args: Handling, format: Format, session: &Session) -> Outcome {
    let output = Output::open()?;
    if format == Format::Parquet {
        output.check_fit_for_parquet()?;
        // Nothing can be acked before the whole file is written.
        input.options.max_unacked = u64::MAX;
    }
    let reading = input.open(session).await?;
    let (reader, endless) = (reading.reader.clone(), reading.is_endless());
    let acks_count = input.ack || input.cursor_file.is_some();
    let encode_options = EncodeOptions {
        fields: args.fields.iter().map(|field| field.trim().to_owned()).collect(),
        delimiter: args.format.delimiter.unwrap_or(b','),
        no_header: args.no_header,
        keep_formulas: args.keep_formulas,
        may_defer: !acks_count && !endless,
        max_depth: args.limits.max_depth,
        columns: args.columns.options(),
    };
    let printer = Printer {
        reader: reader.clone(),
        topics: reader.stream().topics(),
        encoder: Encoder::new(format, encode_options),
        console: session.console.clone(),
        durable: acks_count,
        deferred: acks_count && format == Format::Parquet,
        buffer: Vec::new(),
        unacked: Vec::new(),
        unsynced: 0,
    };

    let work = async {
        let mut printing = std::pin::pin!(output.with(move |output| printer.run(format, output)));
        let printed = tokio::select! {
            biased;
            printed = &mut printing => printed,
            () = session.signals.stopped_for(STALL_GRACE), if !output.is_file() => {
                return Err(session.signals.interruption());
            }
            () = output.closed(), if endless => {
                reader.stop();
                let complete = || reader.options().limit == Some(reader.stats().delivered);
                (printing.await).map(|(written, read)| (if complete() { written } else { Written::Closed }, read))
            }
        };
        match printed.map_err(Failure::at_work)? {
            (Written::Closed, Ok(())) if acks_count => Err(Failure::at_work(
                Error::new(
                    ErrorKind::Io,
                    "standard output was closed early, maybe with acked messages unread",
                )
                .remedy("Use -n to read only some, or --exec for work that must not be lost"),
            )),
            (_, read) => read.map_err(Failure::from),
        }
    };
    // What a pipe's reader prints would mix with the bar.
    let verb = (!output.is_pipe() && !io::stdout().is_terminal()).then_some("printed");
    let summary = |stats: &ackline::ReaderStats| match &input.options.group {
        _ if input.ack => Some(format!("acked {}", counted(stats.acked, "message"))),
        Some(group) => Some(format!(
            "nothing is acked, so the group {group} is unchanged. --ack or --exec moves it on"
        )),
        None => None,
    };
    reading.drive(verb, work, summary).await
}

/// Takes, encodes, writes and acks, on a thread that may block. Without a group or a cursor file
/// an ack only counts the message.
struct Printer {
    reader: Reader,
    topics: Vec<String>,
    encoder: Encoder,
    console: Console,
    /// Acks are stored, so the output must be safe first.
    durable: bool,
    /// The output is safe only once the encoder has finished.
    deferred: bool,
    buffer: Vec<u8>,
    /// Encoded, and not yet safe.
    unacked: Vec<Ack>,
    unsynced: usize,
}

impl Printer {
    /// How the output went, and how the reading did. What precedes a failed read is still printed.
    fn run(mut self, format: Format, output: &mut Output) -> (io::Result<()>, Result<()>) {
        if !self.durable {
            output.widen();
        } else if format != Format::Raw && output.ends_in_mid_line() {
            self.buffer.push(b'\n');
        }
        let step = if self.durable && output.is_pipe() { PIPE_STEP } else { usize::MAX };
        let runtime = tokio::runtime::Handle::current();
        let read = loop {
            let written = match self.reader.try_take(step) {
                Ok(Taken::Batch(batch)) => match self.encode(batch) {
                    Ok(()) => self.pass_on(output),
                    Err(error) => break Err(error),
                },
                Ok(Taken::Nothing) => {
                    self.settle(output).map(|()| runtime.block_on(self.reader.ready()))
                }
                Ok(Taken::End) => break Ok(()),
                Err(error) => break Err(error),
            };
            if written.is_err() {
                return (written, Ok(()));
            }
        };
        (self.finish(output), read)
    }

    fn finish(mut self, output: &mut Output) -> io::Result<()> {
        self.settle(output)?;
        self.encoder.finish(output)?.into_iter().for_each(|note| self.console.note(note));
        if self.deferred {
            output.sync()?;
            self.unacked.drain(..).for_each(|ack| ack.ack());
        }
        Ok(())
    }

    fn encode(&mut self, batch: MessageBatch) -> Result<()> {
        let (records, was_lossy, topics) = (batch.records(), self.encoder.is_lossy(), &self.topics);
        let origin =
            |index| batch.get(index).map(|message| origin(&message, topics)).unwrap_or_default();
        let encoded = self.encoder.encode_batch(&records, origin, &mut self.buffer);
        if self.encoder.is_lossy() && !was_lossy {
            self.console.note("a value is null or holds a line end, which lines cannot show. -J is the lossless form");
        }
        self.unsynced += records.memory();
        let Err((index, error)) = encoded else {
            self.unacked.push(batch.into_ack());
            return Ok(());
        };
        self.unacked.push(batch.slice(0..index).into_ack());
        let place = batch.get(index).map(|message| message.place()).unwrap_or_default();
        Err(error.context(place).on(self.reader.stream().name()))
    }

    /// Writes, syncs and acks as seldom as each deserves, while more is at hand.
    fn pass_on(&mut self, output: &mut Output) -> io::Result<()> {
        let worth_settling = match (self.durable, output.is_file()) {
            (true, true) => SYNC_SIZE,
            (true, false) => 0,
            (false, _) => WRITE_SIZE,
        };
        if self.unsynced >= worth_settling {
            self.settle(output)
        } else if self.buffer.len() >= WRITE_SIZE {
            self.write(output)
        } else {
            Ok(())
        }
    }

    fn write(&mut self, output: &mut Output) -> io::Result<()> {
        output.write_all(&self.buffer)?;
        self.buffer.clear();
        Ok(())
    }

    fn settle(&mut self, output: &mut Output) -> io::Result<()> {
        self.write(output)?;
        if self.deferred {
            return Ok(());
        }
        if self.durable && !self.unacked.is_empty() {
            output.sync()?;
        }
        self.unacked.drain(..).for_each(|ack| ack.ack());
        self.unsynced = 0;
        Ok(())
    }
}
