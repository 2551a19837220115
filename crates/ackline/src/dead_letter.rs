//! Setting aside messages that cannot be handled.

use ackline_core::{Error, Record, Result, Time};

use crate::{Message, Reader, Stream, Writer, WriterOptions};

const PREFIX: &str = "ackline-dead-";
/// A cause is cut to this many characters, so that it fits any back end's headers.
const LONGEST_CAUSE: usize = 500;

/// A reader's dead-letter stream.
pub(crate) struct DeadLetters {
    reader: Reader,
    writer: Writer,
}

impl DeadLetters {
    /// Opens it at once, so that a wrong address fails before any message does.
    pub async fn open(reader: &Reader, stream: Option<&Stream>) -> Result<Option<Self>> {
        let Some(stream) = stream else { return Ok(None) };
        let source = reader.stream();
        if stream.bare_name && !source.capabilities().embedded {
            return Err(Error::usage(
                "a bare name would move a broker's dead letters onto this disk",
            )
            .remedy("Give the dead-letter stream's full address, with file:// if you mean that")
            .on(stream.name()));
        }
        if stream.is_same_as(source).await? {
            return Err(Error::usage("a stream cannot take its own dead letters").on(stream.name()));
        }
        // Whatever could be read must fit, with its headers added.
        let options = WriterOptions { max_message: 1 << 30, ..WriterOptions::default() };
        // What the source's codec stored must not be encrypted twice, nor what it refused be vouched for.
        let stream = match source.codec() {
            Some(_) => stream.clone().without_codec(),
            None => stream.clone(),
        };
        Ok(Some(Self { reader: reader.clone(), writer: stream.writer(options).await? }))
    }

    /// Writes the message as it was stored, with the cause in headers, and only then acks it.
    pub async fn take(&self, message: &Message, cause: &str, attempts: u32) -> Result<()> {
        let mut record = Record::from(message.stored());
        record.headers.retain(|header| !header.name.starts_with(PREFIX.as_bytes()));
        // Headers are added in the clear, and a handler's words may quote what was encrypted.
        let told = match self.reader.stream().codec().is_some() && message.undecoded().is_none() {
            true => "withheld, as the stream is encrypted: see the reader's log",
            false => cause,
        };
        let facts = [
            ("cause", Some(told.chars().take(LONGEST_CAUSE).collect())),
            ("stream", Some(self.reader.stream().name().to_owned())),
            ("group", self.reader.options().group.clone()),
            ("shard", message.shard().map(|shard| shard.to_string())),
            ("offset", message.offset().map(|offset| offset.to_string())),
            ("attempts", Some(attempts.to_string())),
            ("time", Some(Time::now().to_string())),
        ];
        for (name, value) in facts.into_iter().filter_map(|(name, value)| Some((name, value?))) {
            record = record.header(format!("{PREFIX}{name}"), value);
        }
        let place = message.place();
        (self.writer.send(record).await)
            .map_err(|error| error.context(format!("cannot set aside {place} ({cause})")))?;
        message.ack();
        self.reader.note_dead_letter();
        tracing::warn!(
            "{}: {place} is set aside in {}{}",
            self.reader.stream().name(),
            self.writer.name(),
            if told == cause { String::new() } else { format!(": {cause}") }
        );
        Ok(())
    }

    pub async fn close(this: Option<Self>) -> Result<()> {
        match this {
            Some(dead) => dead.writer.close().await,
            None => Ok(()),
        }
    }
}

/// The error with which a reader stops at a message that it has nowhere to set aside.
pub(crate) fn stop_at(message: &Message, error: Error) -> Error {
    message.blame(error).remedy(
        "It is not acked. Mend the cause and start again, or set it aside with a dead-letter stream",
    )
}
