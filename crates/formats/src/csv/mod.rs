//! CSV: a JSON object a row.

mod dialect;
mod header;
mod print;
mod rows;
mod types;

use std::{
    fs::File,
    io::{Seek, SeekFrom},
};

use ackline_core::{Error, RecordRef, Result};

pub(crate) use self::print::Printer;
pub use self::types::{CellType, Types};
use self::{header::Columns, rows::Rows, types::Survey};
use crate::{collect::Collector, feed::Feed, json};

/// How to read CSV. What is unset is found from the file.
#[derive(Clone, Debug, Default)]
pub struct CsvOptions {
    /// What parts the cells of a row.
    pub delimiter: Option<u8>,
    /// A quote is a character like any other.
    pub no_quotes: bool,
    /// How many lines stand above the table.
    pub skip_lines: Option<u64>,
    /// The names of the columns, for a table that has no header.
    pub columns: Vec<String>,
    /// The types of columns.
    pub types: Types,
    /// Numbers are written like `1.234,5`.
    pub decimal_comma: bool,
}

pub(crate) fn read(mut file: &File, out: &mut Collector<'_>) -> Result<()> {
    let options = out.options;
    let cannot_seek = |cause| Error::io("read it twice", &cause);
    let start = if out.regular { file.stream_position().map_err(cannot_seek)? } else { 0 };
    let rewind = move || { file }.seek(SeekFrom::Start(start)).map_err(cannot_seek);

    if out.regular && out.encoding.is_none() {
        out.encoding = dialect::encoding(file, out)?;
        rewind()?;
    }
    let mut feed = Feed::new(file, out.encoding)?;
    let layout = dialect::layout(&mut feed, out)?;
    let mut rows = Rows::new(feed, &layout);
    let Some(columns) = Columns::read(&mut rows, out)? else { return Ok(()) };
    out.fields.rename(|name| Ok(columns.names[columns.find(name)?].clone()))?;

    let mut survey = Survey::new(&columns, &options.csv, layout.delimiter)?;
    if out.regular {
        while let Some(row) = rows.next(out)? {
            columns.check(&row)?;
            survey.observe(&row, out.line)?;
        }
        rewind()?;
        rows = Rows::new(Feed::new(file, out.encoding)?, &layout);
        if options.csv.columns.is_empty() {
            rows.next(out)?;
        }
    }
    let kinds = survey.conclude(out);

    let openings: Vec<Vec<u8>> = (columns.names.iter())
        .map(|name| {
            let mut opening = vec![b','];
            json::push_string(&mut opening, name);
            opening.push(b':');
            opening
        })
        .collect();
    let mut value = Vec::new();
    while let Some(row) = rows.next(out)? {
        columns.check(&row)?;
        value.clear();
        for (index, cell) in row.cells().enumerate().take(kinds.len()) {
            if columns.named[index] || !cell.trim_ascii().is_empty() {
                value.extend_from_slice(&openings[index]);
                kinds[index].push(cell, &mut value).map_err(|error| columns.blame(index, error))?;
            }
        }
        // A row is never blank, so there is a first member, whose comma becomes the brace.
        value[0] = b'{';
        value.push(b'}');
        out.push(RecordRef::new(&value))?;
    }
    Ok(())
}
