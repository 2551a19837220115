//! Prints JSON objects as rows.
//!
//! The header must come first, yet any row may bring a new field. So rows wait in a spool, each with
//! its number of cells, until the columns are fixed.

use std::{
    collections::HashMap,
    io::{self, BufReader, BufWriter, Read, Seek, Write},
    ops::Range,
};

use ackline_core::{Error, RecordRef, Result};
use ackline_table::walk;
use tempfile::SpooledTempFile;

use crate::{EncodeOptions, bad_data, excerpt, json, listed};

/// A longer spool moves to a temporary file.
const SPOOL_MEMORY: usize = 16 << 20;

pub(crate) struct Printer {
    options: EncodeOptions,
    names: Vec<String>,
    columns: HashMap<String, usize>,
    /// The rows that wait for the header. `None` once that is printed.
    spool: Option<BufWriter<SpooledTempFile>>,
    spooled: u64,
    /// For each column, whether a message has had its field. Empty until the first message.
    seen: Vec<bool>,
    cells: Vec<Option<Range<usize>>>,
    row: Vec<u8>,
    text: Vec<u8>,
}

impl Printer {
    pub fn new(options: EncodeOptions) -> Self {
        let mut names = options.fields.clone();
        let mut columns = HashMap::new();
        names.retain(|name| {
            let index = columns.len();
            *columns.entry(name.clone()).or_insert(index) == index
        });
        let spool = Some(BufWriter::with_capacity(1 << 16, SpooledTempFile::new(SPOOL_MEMORY)));
        let (seen, cells, row, text) = Default::default();
        Self { options, names, columns, spool, spooled: 0, seen, cells, row, text }
    }

    pub fn print<'a>(
        &mut self,
        records: impl Iterator<Item = RecordRef<'a>>,
        out: &mut Vec<u8>,
    ) -> Result<(), (usize, Error)> {
        let result = records.enumerate().try_for_each(|(index, record)| {
            self.make_row(record.value)
                .and_then(|()| self.put_row(out))
                .map_err(|error| (index, error))
        });
        if self.spooled > 0 && !(self.options.may_defer && self.options.fields.is_empty()) {
            self.release(out).map_err(|cause| (0, spool_failed(cause)))?;
        }
        result
    }

    /// Gives a note if a column that was asked for stayed empty, since it may be misspelt.
    pub fn finish(mut self, out: &mut dyn Write) -> io::Result<Option<String>> {
        let mut out = BufWriter::with_capacity(1 << 18, out);
        self.release(&mut out)?;
        out.flush()?;
        let unseen = self.names.iter().zip(&self.seen).filter(|(_, seen)| !**seen);
        let unseen: Vec<_> = unseen.map(|(name, _)| name).collect();
        Ok((!unseen.is_empty()).then(|| format!("no message had the field {}", listed(unseen))))
    }

    fn make_row(&mut self, value: Option<&[u8]>) -> Result<()> {
        let no_row = |error: Error| error.remedy("CSV needs JSON objects. -J prints any message");
        let value = value.ok_or_else(|| no_row(bad_data("the value is null")))?;
        let object = json::object(value).map_err(no_row)?;
        let known = self.names.len();
        self.cells.clear();
        self.cells.resize(known, None);
        let (mut expected, mut fault) = (0, None);
        let parsed = walk::children(object, self.options.max_depth, |name, member| {
            match self.column(&name, expected) {
                Ok(None) => {}
                Ok(Some(column)) => {
                    expected = column + 1;
                    let start = member.as_ptr() as usize - object.as_ptr() as usize;
                    if self.cells[column].replace(start..start + member.len()).is_some() {
                        fault = Some(no_row(bad_data(format!(
                            "the field {} is repeated",
                            excerpt(&name)
                        ))));
                    }
                }
                Err(error) => fault = Some(error),
            }
        });
        if let Some(error) = parsed.err().or(fault) {
            self.names.drain(known..).for_each(|name| _ = self.columns.remove(&name));
            return Err(error);
        }
        self.row.clear();
        self.seen.resize(self.cells.len(), false);
        for (index, cell) in self.cells.iter().enumerate() {
            self.seen[index] |= cell.is_some();
            if index > 0 {
                self.row.push(self.options.delimiter);
            }
            match cell.clone().map(|cell| &object[cell]) {
                None | Some("null") => {}
                Some(string) if string.starts_with('"') => {
                    self.text.clear();
                    walk::push_text(&mut self.text, string)?;
                    push_cell(&mut self.row, &self.text, &self.options);
                }
                Some(other) => push_cell(&mut self.row, other.as_bytes(), &self.options),
            }
        }
        Ok(())
    }

    /// The column of a field, or `None` if the user left it out. Fields mostly come in the same
    /// order, which `expected` uses.
    fn column(&mut self, name: &str, expected: usize) -> Result<Option<usize>> {
        if self.names.get(expected).is_some_and(|known| known == name) {
            return Ok(Some(expected));
        }
        let known = self.columns.get(name).copied();
        if known.is_some() || !self.options.fields.is_empty() {
            return Ok(known);
        }
        if self.spool.is_none() {
            return Err(bad_data(format!(
                "the field {} is new, and the header is printed already",
                excerpt(name)
            ))
            .remedy("List the columns that you want with --fields"));
        }
        // Every row has a cell in every column, so ever new fields would make the output quadratic.
        let limit = self.options.columns.max_columns;
        if self.names.len() >= limit {
            return Err(bad_data(format!("the fields are over the limit of {limit} columns"))
                .remedy("Choose some with --fields, or raise --max-columns"));
        }
        self.columns.insert(name.to_owned(), self.names.len());
        self.names.push(name.to_owned());
        self.cells.push(None);
        Ok(Some(self.names.len() - 1))
    }

    fn put_row(&mut self, out: &mut Vec<u8>) -> Result<()> {
        let Some(spool) = &mut self.spool else {
            end_row(&mut self.row, 0, self.options.delimiter);
            out.extend_from_slice(&self.row);
            return Ok(());
        };
        for part in [&self.row.len().to_ne_bytes(), &self.cells.len().to_ne_bytes(), &*self.row] {
            spool.write_all(part).map_err(spool_failed)?;
        }
        self.spooled += 1;
        Ok(())
    }

    /// Fixes the columns, and prints the header and the rows that waited for it.
    fn release(&mut self, out: &mut impl Write) -> io::Result<()> {
        let Some(spool) = self.spool.take() else { return Ok(()) };
        let delimiter = self.options.delimiter;
        self.row.clear();
        for (index, name) in self.names.iter().enumerate() {
            self.row.extend((index > 0).then_some(delimiter));
            push_cell(&mut self.row, name.as_bytes(), &self.options);
        }
        if !self.options.no_header && (self.spooled > 0 || !self.names.is_empty()) {
            end_row(&mut self.row, 0, delimiter);
            out.write_all(&self.row)?;
        }
        let mut spool = spool.into_inner()?;
        spool.rewind()?;
        let mut spool = BufReader::with_capacity(1 << 16, spool);
        for _ in 0..std::mem::take(&mut self.spooled) {
            let mut sizes = [[0; size_of::<usize>()]; 2];
            spool.read_exact(sizes.as_flattened_mut())?;
            let [length, cells] = sizes.map(usize::from_ne_bytes);
            self.row.resize(length, 0);
            spool.read_exact(&mut self.row)?;
            end_row(&mut self.row, self.names.len().saturating_sub(cells.max(1)), delimiter);
            out.write_all(&self.row)?;
        }
        Ok(())
    }
}

fn spool_failed(cause: io::Error) -> Error {
    Error::io(format!("keep rows in {}", std::env::temp_dir().display()), &cause)
        .remedy("Set TMPDIR to another folder, or list the columns with --fields")
}

fn end_row(row: &mut Vec<u8>, missing_cells: usize, delimiter: u8) {
    row.resize(row.len() + missing_cells, delimiter);
    if row.is_empty() {
        row.extend_from_slice(b"\"\"");
    }
    row.push(b'\n');
}

fn push_cell(row: &mut Vec<u8>, text: &[u8], options: &EncodeOptions) {
    let guard = !options.keep_formulas && is_formula(text);
    // A spreadsheet may split at any of these, and run what follows as a cell of its own.
    let special = |byte: &u8| {
        matches!(byte, b'"' | b',' | b';' | b'\t' | b'\n' | b'\r') || *byte == options.delimiter
    };
    let quoted = text.iter().any(special);
    row.extend(quoted.then_some(b'"'));
    row.extend(guard.then_some(b'\''));
    if quoted {
        for piece in text.split_inclusive(|byte| *byte == b'"') {
            row.extend_from_slice(piece);
            row.extend(piece.ends_with(b"\"").then_some(b'"'));
        }
        row.push(b'"');
    } else {
        row.extend_from_slice(text);
    }
}

/// Whether a spreadsheet would run it. A negative number or a lone dash runs nothing.
fn is_formula(text: &[u8]) -> bool {
    let is_number = |rest: &[u8]| {
        rest[0].is_ascii_digit()
            && str::from_utf8(rest).is_ok_and(|rest| rest.parse::<f64>().is_ok())
    };
    match text.trim_ascii_start() {
        [b'-', rest @ ..] => !rest.is_empty() && !is_number(rest),
        [b'=' | b'+' | b'@', ..] => true,
        // The full-width forms of the same four, which East Asian versions accept.
        [0xef, 0xbc, 0x9d | 0x8b | 0x8d | 0xa0, ..] => true,
        _ => matches!(text, [b'\t' | b'\r', ..]),
    }
}
