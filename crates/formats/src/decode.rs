//! From a file to batches.

use std::{fs::File, io::Read, path::Path};

use ackline_core::{Batch, Error, Header, Positions, Record, RecordRef, Result, TimeUnit};
use encoding_rs::Encoding;

use crate::{
    CsvOptions, Format, collect::Collector, csv, envelope, fields::Fields, lines, parquet,
};

/// How to turn an input into messages.
#[derive(Clone, Debug)]
pub struct DecodeOptions {
    /// The key of every message that has none of its own.
    pub key: Option<Vec<u8>>,
    /// The field of each JSON value that gives its key. A dot reaches into a nested object.
    pub key_field: Option<String>,
    /// The field of each JSON value that gives its time.
    pub time_field: Option<String>,
    /// What a numeric time counts. Without it, the number's size decides.
    pub time_unit: Option<TimeUnit>,
    /// A `strptime` pattern for the time field.
    pub time_format: Option<String>,
    /// A key or time field that is missing or null is passed over, not an error.
    pub allow_missing: bool,
    /// Headers that follow each message's own.
    pub headers: Vec<Header>,
    /// The encoding of text that has no byte-order mark.
    pub encoding: Option<&'static Encoding>,
    /// The most bytes in a message, a line or a row.
    pub max_message_bytes: usize,
    /// The deepest nesting of JSON that has to be parsed.
    pub max_depth: usize,
    /// The memory at which a batch is full.
    pub batch_bytes: usize,
    /// What only CSV needs.
    pub csv: CsvOptions,
}

impl Default for DecodeOptions {
    fn default() -> Self {
        Self {
            key: None,
            key_field: None,
            time_field: None,
            time_unit: None,
            time_format: None,
            allow_missing: false,
            headers: Vec::new(),
            encoding: None,
            max_message_bytes: 64 << 20,
            max_depth: 128,
            batch_bytes: 1 << 20,
            csv: CsvOptions::default(),
        }
    }
}

impl DecodeOptions {
    /// Whether [`label`](Self::label) has anything to do.
    pub fn has_labels(&self) -> bool {
        let fields = self.key_field.is_some() || self.time_field.is_some();
        fields || self.key.is_some() || !self.headers.is_empty()
    }

    /// Gives a message that came from no file the key, time and headers that these options ask for.
    pub fn label(&self, mut record: Record) -> Result<Record> {
        let found = Fields::new(self).find(record.value.as_deref())?;
        let key = found.key.map(|key| key.into_owned().into());
        record.key = key.or(record.key).or_else(|| self.key.clone().map(Into::into));
        record.time = found.time.or(record.time);
        record.headers.extend_from_slice(&self.headers);
        Ok(record)
    }
}

/// The next messages of an input.
#[derive(Debug)]
pub struct Decoded {
    /// The messages. There is at least one.
    pub batch: Batch,
    /// The line on which each starts, as its offset, counted from 1. Zero if there are no lines.
    pub lines: Positions,
}

/// Takes what [`decode`] finds.
pub trait Consumer {
    /// Takes a batch. An error ends the decoding.
    fn batch(&mut self, decoded: Decoded) -> Result<()>;

    /// Takes a remark for the user on a choice that was made, such as a title that was passed over.
    fn note(&mut self, note: String);

    /// Asked before each read, and at the input's end. An error ends the decoding and leaves out a
    /// last line with no line end, since whoever wrote it may have been interrupted.
    fn may_go_on(&mut self) -> Result<()> {
        Ok(())
    }

    /// Whether a read of a pipe is sure not to wait, so that a batch may grow further.
    fn has_input(&mut self) -> bool {
        false
    }
}

/// Reads `file` from where it stands to its end. `name` is what errors call it.
///
/// Whatever has been parsed goes to the consumer before a read that may wait, and before an error
/// is returned. A CSV that is a regular file is checked in full before its first batch.
pub fn decode(
    file: &File,
    name: &Path,
    format: Format,
    options: &DecodeOptions,
    consumer: &mut dyn Consumer,
) -> Result<()> {
    let regular = file.metadata().is_ok_and(|metadata| metadata.is_file());
    let mut out = Collector::new(name, regular, options, consumer);
    let result = match format {
        Format::Lines => lines::read(file, &mut out, |line, out| out.push(RecordRef::new(line))),
        Format::Envelope => {
            let mut parser = envelope::Parser::default();
            lines::read(file, &mut out, |line, out| out.push(parser.parse(line, options)?))
        }
        Format::Raw => read_whole(file, &mut out),
        Format::Csv => csv::read(file, &mut out),
        Format::Parquet => parquet::read(file, &mut out),
    };
    out.flush()?;
    result.map_err(|error| error.context(out.place()))
}

fn read_whole(file: &File, out: &mut Collector<'_>) -> Result<()> {
    let mut value = Vec::new();
    (file.take(out.options.max_message_bytes as u64 + 1).read_to_end(&mut value))
        .map_err(|cause| Error::io("read it", &cause))?;
    out.check_size("the message", value.len())?;
    out.consumer.may_go_on()?;
    out.push(RecordRef::new(&value))
}
