//! From messages to bytes.

use std::io::{self, Write};

use ackline_core::{Batch, RecordRef, Result};

use crate::{Format, TableOptions, csv, envelope, parquet};

/// How to print messages.
#[derive(Clone, Debug)]
pub struct EncodeOptions {
    /// The columns of a table. If empty, every field gets one.
    pub fields: Vec<String>,
    /// What parts the cells of a CSV row.
    pub delimiter: u8,
    /// Leave out the header.
    pub no_header: bool,
    /// Leave text as it is even if a spreadsheet would run it.
    pub keep_formulas: bool,
    /// Output may wait for [`Encoder::finish`], so that a table has a column for a field that comes
    /// late. Otherwise the first call's messages fix the columns, and a later field is an error.
    pub may_defer: bool,
    /// The deepest nesting of JSON that has to be parsed.
    pub max_depth: usize,
    /// What Parquet has for columns, beside `fields`. Its limit on columns holds for CSV too.
    pub columns: TableOptions,
}

impl Default for EncodeOptions {
    fn default() -> Self {
        Self {
            fields: Vec::new(),
            delimiter: b',',
            no_header: false,
            keep_formulas: false,
            may_defer: false,
            max_depth: 128,
            columns: TableOptions::default(),
        }
    }
}

/// Where a message came from, as far as its stream can tell.
#[derive(Clone, Debug, Default)]
pub struct Origin<'a> {
    /// The topic, where an address names several.
    pub topic: Option<&'a str>,
    /// The shard's number.
    pub shard: Option<u32>,
    /// The offset in the shard.
    pub offset: Option<u64>,
    /// How often it has been delivered, this time included.
    pub attempt: Option<u32>,
    /// The key by which a fair queue shares out its deliveries.
    pub fairness_key: Option<ackline_core::Bytes>,
    /// Its group had acked it before.
    pub replayed: bool,
}

/// Prints messages in one format.
pub struct Encoder {
    kind: Kind,
    lossy: bool,
}

enum Kind {
    Lines,
    Raw,
    Envelope(envelope::Printer),
    Csv(Box<csv::Printer>),
    Parquet(Box<parquet::Printer>),
}

impl Encoder {
    /// An encoder that has printed nothing yet.
    pub fn new(format: Format, options: EncodeOptions) -> Self {
        let kind = match format {
            Format::Lines => Kind::Lines,
            Format::Raw => Kind::Raw,
            Format::Envelope => Kind::Envelope(envelope::Printer::default()),
            Format::Parquet => Kind::Parquet(Box::new(parquet::Printer::new(options))),
            Format::Csv => Kind::Csv(Box::new(csv::Printer::new(options))),
        };
        Self { kind, lossy: false }
    }

    /// [`encode`](Self::encode) for a whole batch, whose values lie together and are quicker to print.
    pub fn encode_batch<'a>(
        &mut self,
        batch: &'a Batch,
        origin: impl Fn(usize) -> Origin<'a>,
        out: &mut Vec<u8>,
    ) -> Result<(), (usize, ackline_core::Error)> {
        if !matches!(self.kind, Kind::Lines) {
            return self.encode(batch.iter(), origin, out);
        }
        let values = &batch.parts().values;
        self.lines((0..batch.len()).map(|row| values.get(row)), out);
        self.lossy = self.lossy || has_line_end(values.data());
        Ok(())
    }

    fn lines<'a>(&mut self, values: impl Iterator<Item = Option<&'a [u8]>>, out: &mut Vec<u8>) {
        for value in values {
            self.lossy |= value.is_none();
            out.extend_from_slice(value.unwrap_or_default());
            out.push(b'\n');
        }
    }

    /// Appends messages to `out`. `origin` takes an index into `records`, and is called only by a
    /// format that needs it.
    ///
    /// An error comes with the index of the message that cannot be printed. Those before it were.
    pub fn encode<'a>(
        &mut self,
        records: impl Iterator<Item = RecordRef<'a>>,
        origin: impl Fn(usize) -> Origin<'a>,
        out: &mut Vec<u8>,
    ) -> Result<(), (usize, ackline_core::Error)> {
        match &mut self.kind {
            Kind::Lines => {
                let mut broken = false;
                let values = records.map(|record| record.value);
                self.lines(values.inspect(|value| broken |= value.is_some_and(has_line_end)), out);
                self.lossy |= broken;
            }
            Kind::Raw => {
                records.for_each(|record| out.extend_from_slice(record.value.unwrap_or_default()));
            }
            Kind::Envelope(printer) => {
                for (index, record) in records.enumerate() {
                    printer.print(record, &origin(index), out);
                }
            }
            Kind::Csv(printer) => return printer.print(records, out),
            Kind::Parquet(printer) => return printer.print(records),
        }
        Ok(())
    }

    /// Whether `lines` has met a value that is null or holds a line end.
    pub fn is_lossy(&self) -> bool {
        self.lossy
    }

    /// Writes whatever was deferred. Gives remarks for the user on what became of some fields.
    pub fn finish(self, out: &mut (dyn Write + Send)) -> io::Result<Vec<String>> {
        match self.kind {
            Kind::Csv(printer) => printer.finish(out).map(Vec::from_iter),
            Kind::Parquet(printer) => printer.finish(out),
            _ => Ok(Vec::new()),
        }
    }
}

fn has_line_end(bytes: &[u8]) -> bool {
    memchr::memchr2(b'\n', b'\r', bytes).is_some()
}
