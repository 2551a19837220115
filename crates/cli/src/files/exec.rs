//! `files receive --exec`: a shell command as the handler.
//!
//! A path reaches the command as an argument and in variables, and never in the text that the shell
//! parses.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, Read, Seek},
    time::Duration,
};

use ackline::{Error, HandlerError, Record};
use ackline_files::WholeFile;

use crate::{
    exec::{shell, supervise},
    signals::Signals,
};

/// The limit on a message.
const LARGEST_RESULT: u64 = 64 << 20;

pub struct Handler {
    pub command: OsString,
    /// Standard output is the file's result.
    pub has_results: bool,
    pub timeout: Option<Duration>,
    pub stream: String,
    pub signals: Signals,
}

impl Handler {
    pub async fn handle(&self, file: WholeFile) -> Result<Option<Record>, HandlerError> {
        let cannot_keep =
            |cause| HandlerError::Fatal(Error::io("keep the command's output", &cause));
        let mut command = shell(&self.command);
        (command.arg("sh").arg(&file.location).stdin(File::open(&file.location)?))
            .env("ACKLINE_FILE", &file.location)
            .env("ACKLINE_PATH", &file.path)
            .env("ACKLINE_SIZE", file.size.to_string())
            .env("ACKLINE_SHA512", &file.sha512)
            .env("ACKLINE_ATTEMPT", file.attempt.to_string())
            .env("ACKLINE_STREAM", &self.stream);
        // A pipe would stay open in whatever the command leaves running.
        let output = self.has_results.then(tempfile::tempfile).transpose().map_err(cannot_keep)?;
        if let Some(output) = &output {
            command.stdout(output.try_clone().map_err(cannot_keep)?);
        }
        supervise(&mut command, self.timeout, &self.signals).await?;
        let mut result = output.map(read).transpose().map_err(cannot_keep)?.unwrap_or_default();
        if result.len() as u64 > LARGEST_RESULT {
            return Err(HandlerError::Rejected(
                "its result is over the message limit of 64 MiB".into(),
            ));
        }
        if result.ends_with(b"\n") && str::from_utf8(&result).is_ok() {
            result.pop();
        }
        Ok((!result.is_empty()).then(|| Record::new(result)))
    }
}

fn read(mut output: File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    output.rewind()?;
    output.take(LARGEST_RESULT + 1).read_to_end(&mut bytes).map(|_| bytes)
}
