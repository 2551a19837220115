//! Gathers parsed messages into batches, and gives them the key, time and headers asked for.

use std::{mem, path::Path};

use ackline_core::{Batch, BatchBuilder, Error, ErrorKind, Headers, Positions, RecordRef, Result};
use encoding_rs::{Encoding, UTF_8};

use crate::{Consumer, DecodeOptions, Decoded, bad_data, feed::Feed, fields::Fields};

pub(crate) struct Collector<'a> {
    pub name: &'a Path,
    /// The input is a regular file: a read never waits, and it can be read twice.
    pub regular: bool,
    pub options: &'a DecodeOptions,
    pub fields: Fields<'a>,
    /// What the text was converted from, if that was named or guessed.
    pub encoding: Option<&'static Encoding>,
    /// The line that is being parsed, which an error names. Zero stands for the whole input.
    pub line: u64,
    /// What the input has for lines.
    pub unit: &'static str,
    pub consumer: &'a mut dyn Consumer,
    builder: BatchBuilder,
    lines: Positions,
    /// The rows and bytes of the last batch, which the next is likely to match.
    last_shape: (usize, usize),
    added_headers: Vec<u8>,
    joined_headers: Vec<u8>,
}

impl<'a> Collector<'a> {
    pub fn new(
        name: &'a Path,
        regular: bool,
        options: &'a DecodeOptions,
        consumer: &'a mut dyn Consumer,
    ) -> Self {
        let mut added_headers = Vec::new();
        for header in &options.headers {
            Headers::pack(&mut added_headers, &header.name, header.value.as_deref());
        }
        Self {
            name,
            regular,
            options,
            fields: Fields::new(options),
            encoding: options.encoding,
            line: 0,
            unit: "line",
            consumer,
            builder: BatchBuilder::default(),
            lines: Positions::default(),
            last_shape: (0, 0),
            added_headers,
            joined_headers: Vec::new(),
        }
    }

    pub fn place(&self) -> String {
        match self.line {
            0 => self.name.display().to_string(),
            line => format!("{} {} {line}", self.name.display(), self.unit),
        }
    }

    pub fn note(&mut self, note: impl std::fmt::Display) {
        self.consumer.note(format!("{}: {note}", self.name.display()));
    }

    #[inline]
    pub fn check_size(&self, what: &str, size: usize) -> Result<()> {
        let limit = self.options.max_message_bytes;
        if size <= limit {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::TooLarge,
            format!("{what} is over the message size limit of {limit} bytes"),
        )
        .remedy("Raise it with --max-message"))
    }

    /// Reads more. What has been parsed never waits behind a slow input.
    pub fn fill(&mut self, feed: &mut Feed<'_>) -> Result<bool> {
        self.consumer.may_go_on()?;
        if !self.regular && !self.consumer.has_input() {
            self.flush()?;
        }
        let filled = feed.fill()?;
        if feed.is_ended() {
            self.consumer.may_go_on()?;
        }
        Ok(filled)
    }

    #[inline]
    pub fn push(&mut self, record: RecordRef<'_>) -> Result<()> {
        let RecordRef { value, key, headers, time } = record;
        let size = value.map_or(0, <[u8]>::len);
        if self.builder.memory() + size + Batch::ROW_OVERHEAD > self.options.batch_bytes {
            self.flush()?;
        }
        // A byte that means nothing in the encoding has become this character.
        if let Some(encoding) = self.encoding.filter(|encoding| encoding.output_encoding() != UTF_8)
            && memchr::memmem::find(value.unwrap_or_default(), "\u{fffd}".as_bytes()).is_some()
        {
            let error = bad_data(format!("the text is not {}", encoding.name()));
            return Err(error.remedy("Name the right encoding with --encoding"));
        }
        let found = self.fields.find(value)?;
        let headers = if self.added_headers.is_empty() {
            headers
        } else {
            self.joined_headers.clear();
            headers.for_each(|(name, value)| Headers::pack(&mut self.joined_headers, name, value));
            self.joined_headers.extend_from_slice(&self.added_headers);
            Headers::from_packed(&self.joined_headers)
        };
        let key = found.key.as_deref().map(str::as_bytes).or(key).or(self.options.key.as_deref());
        let record = RecordRef { value, key, headers, time: found.time.or(time) };
        if record.size() > self.options.max_message_bytes {
            return self.check_size("the message", record.size());
        }
        if self.builder.is_empty() {
            let (rows, bytes) = self.last_shape;
            self.builder = BatchBuilder::with_capacity(rows + rows / 16, bytes + bytes / 16);
        }
        self.builder.push(record);
        self.lines.push(self.line, 1, 0);
        Ok(())
    }

    pub fn flush(&mut self) -> Result<()> {
        if self.builder.is_empty() {
            return Ok(());
        }
        let batch = self.builder.finish();
        self.last_shape =
            (batch.len(), batch.parts().values.data().len().min(self.options.batch_bytes));
        self.consumer.batch(Decoded { batch, lines: mem::take(&mut self.lines) })
    }
}
