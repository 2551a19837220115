//! Splits text into rows and cells.
//!
//! The tokenizer accepts anything: after a stray quote it would join the following rows into one
//! cell. So each quoted cell is compared with the text that it came from.

use ackline_core::{Error, Result};
use csv_core::{ReadFieldResult, Reader, ReaderBuilder};

use super::dialect::Layout;
use crate::{bad_data, collect::Collector, feed::Feed};

pub(super) struct Rows<'a> {
    feed: Feed<'a>,
    tokenizer: Reader,
    layout: Layout,
    /// The line on which the feed stands.
    line: u64,
    after_cr: bool,
    cells: Vec<u8>,
    ends: Vec<usize>,
}

pub(super) struct Row<'a> {
    text: &'a str,
    ends: &'a [usize],
}

/// A row near the top, kept while the header is sought.
pub(super) struct TopRow {
    pub line: u64,
    pub cells: Vec<String>,
}

impl<'a> Row<'a> {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    #[inline]
    pub fn cells(&self) -> impl Iterator<Item = &'a str> {
        let (text, mut start) = (self.text, 0);
        self.ends.iter().map(move |end| &text[std::mem::replace(&mut start, *end)..*end])
    }
}

impl<'a> Rows<'a> {
    pub fn new(feed: Feed<'a>, layout: &Layout) -> Self {
        let tokenizer =
            ReaderBuilder::new().delimiter(layout.delimiter).quoting(layout.quotes).build();
        let (cells, ends) = (vec![0; 1024], Vec::new());
        Self { feed, tokenizer, layout: *layout, line: 1, after_cr: false, cells, ends }
    }

    /// The first rows, as far as they can be read.
    pub fn top(mut self, out: &mut Collector<'_>) -> Vec<TopRow> {
        let mut top = Vec::new();
        while let (..40, Ok(Some(row))) = (top.len(), self.next(out)) {
            top.push(TopRow { line: out.line, cells: row.cells().map(str::to_owned).collect() });
        }
        top
    }

    /// The next row that has anything in it. Its line is left in `out`.
    pub fn next(&mut self, out: &mut Collector<'_>) -> Result<Option<Row<'_>>> {
        let length = loop {
            if !self.reach_row(out)? {
                return Ok(None);
            }
            out.line = self.line;
            let length = self.split_row(out)?;
            if !self.cells[..length].trim_ascii_start().is_empty() {
                break length;
            }
        };
        let text = (str::from_utf8(&self.cells[..length]).ok())
            .filter(|text| self.ends.iter().all(|end| text.is_char_boundary(*end)))
            .ok_or_else(|| {
                bad_data("the row is not UTF-8")
                    .remedy("Name its encoding, as in --encoding windows-1252")
            })?;
        Ok(Some(Row { text, ends: &self.ends }))
    }

    /// Passes line ends, and the lines above the table.
    fn reach_row(&mut self, out: &mut Collector<'_>) -> Result<bool> {
        loop {
            match self.feed.data().first().copied() {
                None if out.fill(&mut self.feed)? => {}
                None => return Ok(false),
                Some(b'\r' | b'\n') => self.pass(1),
                Some(_) if self.line <= self.layout.skip_lines => self.pass(1),
                Some(_) => return Ok(true),
            }
        }
    }

    /// Consumes bytes, and counts the line ends among them.
    fn pass(&mut self, count: usize) {
        for byte in &self.feed.data()[..count] {
            self.line += u64::from(*byte == b'\r' || (*byte == b'\n' && !self.after_cr));
            self.after_cr = *byte == b'\r';
        }
        self.feed.consume(count);
    }

    /// Fills `cells` and `ends`, and returns how much of `cells` is used.
    fn split_row(&mut self, out: &mut Collector<'_>) -> Result<usize> {
        self.ends.clear();
        let (mut cell_start, mut at, mut length, mut any_quoted) = (0, 0, 0, false);
        loop {
            if at == self.feed.data().len() {
                out.check_size("the row (is a quote left open?)", at)?;
                if !out.fill(&mut self.feed)? {
                    return Err(stray_quote("a quote is never closed"));
                }
            }
            let data = self.feed.data();
            if self.layout.padded && at == cell_start && at > 0 && data[at] == b' ' {
                (cell_start, at) = (at + 1, at + 1);
                continue;
            }
            let (state, read, written) =
                self.tokenizer.read_field(&data[at..], &mut self.cells[length..]);
            (at, length) = (at + read, length + written);
            match state {
                ReadFieldResult::Field { record_end } => {
                    if self.layout.quotes && data[cell_start] == b'"' {
                        any_quoted = true;
                        let cell = &self.cells[self.ends.last().copied().unwrap_or(0)..length];
                        if !is_quoted_form(&data[cell_start..at - 1], cell) {
                            let cell = self.ends.len() + 1;
                            return Err(stray_quote(&format!(
                                "cell {cell} goes on after its closing quote"
                            )));
                        }
                    }
                    self.ends.push(length);
                    cell_start = at;
                    if record_end {
                        break;
                    }
                }
                ReadFieldResult::OutputFull => self.cells.resize(self.cells.len() * 2, 0),
                ReadFieldResult::InputEmpty | ReadFieldResult::End => {}
            }
        }
        out.check_size("the row", at - 1)?;
        if any_quoted {
            self.pass(at);
        } else {
            self.feed.consume(at - 1);
            self.after_cr = false;
            self.pass(1);
        }
        Ok(length)
    }
}

/// Whether `source` is `cell` in quotes, with its own quotes doubled and at most spaces behind.
fn is_quoted_form(source: &[u8], cell: &[u8]) -> bool {
    let quotes = memchr::memchr_iter(b'"', cell).count();
    source.trim_ascii_end().ends_with(b"\"") && source.len() == cell.len() + quotes + 2
}

fn stray_quote(cause: &str) -> Error {
    bad_data(cause).remedy(
        "Put a cell that holds a quote in quotes and double its own, or use --no-quotes if the \
         file has no quoted cells",
    )
}
