//! The inputs of `write`, and the thread that parses them into batches.

use std::{
    fs::File,
    io::{self, Read, Seek},
    os::fd::AsFd,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use ackline::{Error, ErrorKind, Result};
use ackline_formats::{Consumer, DecodeOptions, Decoded, Encoding, Format};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::sync::mpsc;

use crate::{Session, output::widen_pipe};

pub struct Input {
    /// `None` is standard input.
    path: Option<PathBuf>,
    pub format: Format,
    /// Known for a regular file.
    pub size: Option<u64>,
}

impl Input {
    /// Finds a wrong name before anything is written. `-` is standard input.
    pub fn check(path: &Path, chosen: Option<Format>, options: &DecodeOptions) -> Result<Self> {
        let format = chosen.unwrap_or_else(|| Format::of_path(path));
        let mut input = Self { path: (path != "-").then(|| path.into()), format, size: None };
        let metadata = match &input.path {
            Some(path) => path.metadata(),
            None => input.open()?.metadata(),
        };
        let metadata = metadata.map_err(|cause| input.unreadable(&cause))?;
        if metadata.is_dir() {
            let error = input.unreadable(&io::ErrorKind::IsADirectory.into());
            return Err(error.remedy("Name its files"));
        }
        if metadata.is_file() {
            let file = input.open()?;
            input.size = Some(metadata.len());
            if input.path.is_some()
                && (chosen, format, options.encoding) == (None, Format::Lines, None)
            {
                let mut start = Vec::new();
                file.take(4096)
                    .read_to_end(&mut start)
                    .map_err(|cause| input.unreadable(&cause))?;
                suits_lines(&start).map_err(|error| error.context(path.display()))?;
            }
        }
        Ok(input)
    }

    pub fn is_stdin(&self) -> bool {
        self.path.is_none()
    }

    /// Where the message with this entry in [`Decoded::lines`] stands.
    pub fn place(&self, line: u64) -> String {
        let name = self.name().display();
        match line {
            0 => name.to_string(),
            row if self.format == Format::Parquet => format!("{name} row {row}"),
            line => format!("{name} line {line}"),
        }
    }

    fn name(&self) -> &Path {
        self.path.as_deref().unwrap_or(Path::new("standard input"))
    }

    fn open(&self) -> Result<File> {
        match &self.path {
            Some(path) => File::open(path),
            None => io::stdin().as_fd().try_clone_to_owned().map(File::from),
        }
        .map_err(|cause| self.unreadable(&cause))
    }

    fn unreadable(&self, cause: &io::Error) -> Error {
        let error = Error::new(ErrorKind::Io, cause.to_string());
        error.context(format!("cannot read {}", self.name().display()))
    }
}

/// Refuses a file that the default format would cut into meaningless pieces.
fn suits_lines(start: &[u8]) -> Result<()> {
    let text = start.strip_prefix(b"\xef\xbb\xbf").unwrap_or(start).trim_ascii_start();
    let (cause, remedy) = match text {
        _ if start.contains(&0) && Encoding::for_bom(start).is_none() => (
            "it is not text",
            "Unpack an archive or save a workbook as CSV first. --format raw writes the file as one message",
        ),
        [b'[' | b'{', b'\r' | b'\n', ..] => (
            "it is JSON that runs over several lines",
            "`jq -c '.[]'` gives an array's items a line each. --format raw writes the file as one message",
        ),
        _ => return Ok(()),
    };
    Err(Error::new(ErrorKind::Data, cause)
        .remedy(format!("{remedy}, and --format lines splits it as it is")))
}

/// Messages on their way from the parser, with the input that they came from.
pub type Parsed = (Arc<Input>, Decoded);

/// Starts the thread that parses. It is never joined, since it may be blocked on a silent input.
pub fn parse(
    inputs: Vec<Arc<Input>>,
    options: DecodeOptions,
    bytes_read: Arc<AtomicU64>,
    session: Session,
) -> mpsc::Receiver<Result<Parsed>> {
    let (sender, receiver) = mpsc::channel(1);
    std::thread::spawn(move || {
        let mut bytes_before = 0;
        let parse_all = std::panic::AssertUnwindSafe(|| {
            inputs.iter().try_for_each(|input| {
                let file = &input.open()?;
                widen_pipe(file);
                let (sender, session, bytes_read) = (&sender, &session, &*bytes_read);
                let mut parser = Parser { input, file, sender, session, bytes_before, bytes_read };
                bytes_before += input.size.unwrap_or(0);
                ackline_formats::decode(file, input.name(), input.format, &options, &mut parser)
            })
        });
        // A closed channel means that all was read, so a panic must not end in just that.
        let panicked = |_| Err(Error::new(ErrorKind::Other, "the parser failed"));
        if let Err(error) = std::panic::catch_unwind(parse_all).unwrap_or_else(panicked) {
            _ = sender.blocking_send(Err(error));
        }
    });
    receiver
}

/// The parser's side of the channel.
struct Parser<'a> {
    input: &'a Arc<Input>,
    file: &'a File,
    sender: &'a mpsc::Sender<Result<Parsed>>,
    session: &'a Session,
    bytes_before: u64,
    bytes_read: &'a AtomicU64,
}

impl Consumer for Parser<'_> {
    fn batch(&mut self, decoded: Decoded) -> Result<()> {
        let position = self.file.stream_position().unwrap_or(0);
        self.bytes_read.store(self.bytes_before + position, Ordering::Relaxed);
        self.sender.blocking_send(Ok((self.input.clone(), decoded))).map_err(|_| stopped())
    }

    fn note(&mut self, note: String) {
        self.session.console.note(note);
    }

    fn may_go_on(&mut self) -> Result<()> {
        if self.session.signals.is_stopping() { Err(stopped()) } else { Ok(()) }
    }

    fn has_input(&mut self) -> bool {
        poll(&mut [PollFd::new(self.file, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
    }
}

fn stopped() -> Error {
    Error::new(ErrorKind::Closed, "stopped")
}
