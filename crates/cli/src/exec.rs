//! `read --exec`: a shell command as the handler.
//!
//! A message reaches the command on standard input and in environment variables, and never in the
//! text that the shell parses.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io::{self, Seek, Write},
    os::unix::{ffi::OsStrExt, process::ExitStatusExt},
    time::Duration,
};

use ackline::{Error, ErrorKind, HandlerError, Message, RecordRef};
use ackline_formats::{EncodeOptions, Encoder, Format, Origin, headers_json};
use base64::{Engine, engine::general_purpose::STANDARD};
use rustix::process::Pid;
use tokio::process::Command;

use crate::{reading::origin, signals::Signals};

/// Linux refuses a variable of 128 KiB, name included.
const LONGEST_VARIABLE: usize = 120 << 10;

pub struct Handler {
    pub command: OsString,
    /// Standard input is the envelope, and not the bare value.
    pub envelope: bool,
    pub timeout: Option<Duration>,
    pub stream: String,
    pub topics: Vec<String>,
    pub signals: Signals,
}

fn cannot_run(cause: io::Error) -> HandlerError {
    HandlerError::Fatal(Error::io("run the --exec command", &cause))
}

pub fn shell(script: &OsStr) -> Command {
    let mut command = Command::new("/bin/sh");
    // In a group of its own, it is spared the Ctrl-C that asks this process to finish up.
    command.arg("-c").arg(script).process_group(0);
    command
}

/// Runs a command to its end, and gives what its exit status means for a handler.
pub async fn supervise(
    command: &mut Command,
    timeout: Option<Duration>,
    signals: &Signals,
) -> Result<(), HandlerError> {
    let mut child = command.spawn().map_err(cannot_run)?;
    let mut adopted =
        child.id().and_then(|id| Pid::from_raw(id as i32)).map(|leader| signals.adopt(leader));
    let status = match timeout {
        None => child.wait().await,
        Some(limit) => (tokio::time::timeout(limit, child.wait()).await)
            .map_err(|_| format!("the command ran past --exec-timeout ({limit:?})"))?,
    };
    adopted.iter_mut().for_each(|child| child.exited = true);
    let status = status.map_err(cannot_run)?;
    match (status.code(), status.signal()) {
        (Some(0), _) => Ok(()),
        // No message is to blame, and every one would end up a dead letter.
        (Some(code @ (126 | 127)), _) => Err(HandlerError::Fatal(
            Error::new(
                ErrorKind::Other,
                format!("the shell could not find or run a command (exit status {code})"),
            )
            .remedy("Check the --exec command. What it was run for is not acked"),
        )),
        (Some(code), _) => Err(format!("exit status {code}").into()),
        (_, signal) => Err(format!("killed by signal {}", signal.unwrap_or(0)).into()),
    }
}

impl Handler {
    pub async fn handle(&self, message: Message) -> Result<(), HandlerError> {
        let (record, origin) = (message.record(), origin(&message, &self.topics));
        let mut command = shell(&self.command);
        for (name, value) in self.variables(&record, &origin, message.step()) {
            let name = format!("ACKLINE_{name}");
            match value {
                Some(value) if value.len() <= LONGEST_VARIABLE => {
                    command.env(name, OsStr::from_bytes(&value))
                }
                Some(_) if !self.envelope => {
                    return Err(HandlerError::Rejected(format!(
                        "{name} would be too long for an environment variable; -J passes it on standard input"
                    )));
                }
                // It may be set by an ackline that runs this one.
                _ => command.env_remove(name),
            };
        }
        command.stdin(self.input(record, origin).map_err(cannot_run)?);
        supervise(&mut command, self.timeout, &self.signals).await
    }

    fn variables(
        &self,
        record: &RecordRef<'_>,
        origin: &Origin<'_>,
        step: Option<u64>,
    ) -> [(&str, Option<Vec<u8>>); 13] {
        fn text(value: Option<impl ToString>) -> Option<Vec<u8>> {
            value.map(|value| value.to_string().into_bytes())
        }
        let plain_key = record.key.filter(|key| !key.contains(&0) && str::from_utf8(key).is_ok());
        let other_key = record.key.filter(|_| plain_key.is_none());
        [
            ("STREAM", text(Some(&self.stream))),
            ("KEY", plain_key.map(<[u8]>::to_vec)),
            ("KEY_BASE64", text(other_key.map(|key| STANDARD.encode(key)))),
            ("HEADERS", Some(headers_json(record.headers.clone()))),
            ("TIME", text(record.time)),
            ("NULL", text(record.value.is_none().then_some(1))),
            ("TOPIC", text(origin.topic)),
            ("SHARD", text(origin.shard)),
            ("OFFSET", text(origin.offset)),
            ("ATTEMPT", text(origin.attempt)),
            (
                "FAIRNESS_KEY",
                origin.fairness_key.clone().filter(|key| !key.contains(&0)).map(Vec::from),
            ),
            ("STEP", text(step)),
            ("REPLAYED", text(origin.replayed.then_some(1))),
        ]
    }

    /// A file that is whole before the command starts. Through a pipe, a crash of this process
    /// would hand it half a message.
    fn input(&self, record: RecordRef<'_>, origin: Origin<'_>) -> io::Result<File> {
        #[cfg(target_os = "linux")]
        let mut file =
            File::from(rustix::fs::memfd_create("message", rustix::fs::MemfdFlags::CLOEXEC)?);
        #[cfg(not(target_os = "linux"))]
        let mut file = tempfile::tempfile()?;
        let format = if self.envelope { Format::Envelope } else { Format::Raw };
        let mut bytes = Vec::new();
        (Encoder::new(format, EncodeOptions::default()))
            .encode([record].into_iter(), |_| origin.clone(), &mut bytes)
            .map_err(|(_, error)| io::Error::other(error))?;
        file.write_all(&bytes)?;
        file.rewind()?;
        Ok(file)
    }
}
