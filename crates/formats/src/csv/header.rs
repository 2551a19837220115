//! Finds a table's header, and names its columns.

use std::collections::HashSet;

use ackline_core::{Error, Result};

use super::{
    dialect::DELIMITERS,
    rows::{Row, Rows, TopRow},
};
use crate::{bad_data, collect::Collector, excerpt, listed};

/// Each column takes memory even when it is empty, so a row of bare delimiters needs a bound.
const MAX_COLUMNS: usize = 1 << 20;

impl TopRow {
    fn filled(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(|cell| cell.trim()).filter(|cell| !cell.is_empty())
    }

    fn is_title(&self) -> bool {
        let first = self.cells[0].trim();
        first.starts_with('#') || (!first.is_empty() && self.filled().count() == 1)
    }
}

fn is_number(cell: &str) -> bool {
    cell.parse::<f64>().is_ok_and(f64::is_finite)
}

/// Which of the first rows is the header. Rows are passed over only if each is narrower than the
/// header and is a title, a comment, or parted from the table by an empty line.
pub(super) fn locate(top: &[TopRow], out: &mut Collector<'_>) -> Result<usize> {
    let Some(first) = top.first() else { return Ok(0) };
    let heads_the_rest = |index: usize| {
        let (row, below) = (&top[index], &top[index + 1..]);
        let fitting = below.iter().filter(|other| other.cells.len() == row.cells.len()).count();
        let narrower = |above: &TopRow| above.filled().count() < row.filled().count();
        let comment = |above: &TopRow| above.is_title() && above.cells.len() != row.cells.len();
        fitting * 2 > below.len()
            && !row.is_title()
            && !row.filled().next().is_some_and(is_number)
            && top[..index].iter().all(|above| narrower(above) || comment(above))
    };
    let set_apart = |index: usize| {
        let titles = top[..index].iter().rev().take_while(|row| row.is_title()).count();
        let block = index - titles;
        // Rows that hold numbers only are data, however narrow.
        block == 0
            || (top[block].line > top[block - 1].line + 1
                && !top[..block].iter().any(|row| row.filled().next().is_some_and(is_number)))
    };
    let titles_only = |index: usize| top[..index].iter().all(TopRow::is_title);
    let widest = top.iter().map(|row| row.cells.len()).max().unwrap_or(0);
    let header = (1..top.len().min(20)).find(|index| {
        // A first row that names every column is the header, even if it starts with `#`.
        first.filled().count() < widest
            && heads_the_rest(*index)
            && set_apart(*index)
            && (titles_only(*index) || first.filled().count() * 2 <= top[*index].filled().count())
    });
    if let Some(index) = header {
        out.note(format!(
            "line {} is taken as the header, and {} above it is left out. If that is wrong, use \
             --skip-lines",
            top[index].line,
            excerpt(first.filled().next().unwrap_or_default()),
        ));
        return Ok(index);
    }

    out.line = first.line;
    let keep = format!("If it is the header after all, add --skip-lines {}", first.line - 1);
    if first.filled().all(is_number) {
        return Err(bad_data(
            "the first row holds only numbers, so it looks like data and not a header",
        )
        .remedy(format!("Name the columns with --columns a,b,c. {keep}")));
    }
    if let Some(second) = top.get(1)
        && second.filled().count() >= first.filled().count() + 2
        && second.cells.len() == first.cells.len()
        && !second.filled().any(is_number)
    {
        return Err(bad_data(
            "this row leaves columns unnamed, and the next looks like a header too",
        )
        .remedy(format!("To start there, add --skip-lines {}. {keep}", second.line - 1)));
    }
    Ok(0)
}

pub(super) struct Columns {
    /// No two are the same.
    pub names: Vec<String>,
    /// Whether the header names the column. If not, its empty cells are left out.
    pub named: Vec<bool>,
    /// The cells that a row must have to reach every named column.
    needed: usize,
}

impl Columns {
    /// `None` if the input is empty.
    pub fn read(rows: &mut Rows<'_>, out: &mut Collector<'_>) -> Result<Option<Self>> {
        let options = &out.options.csv;
        let given: Vec<&str> = if options.columns.is_empty() {
            let Some(row) = rows.next(out)? else { return Ok(None) };
            if row.len() > MAX_COLUMNS {
                return Err(bad_data(format!("the header has more than {MAX_COLUMNS} columns")));
            }
            row.cells().map(str::trim).collect()
        } else {
            options.columns.iter().map(|name| name.trim()).collect()
        };
        if given.iter().any(|name| name.contains('\0')) {
            return Err(bad_data("the header holds a zero byte, so this is not CSV in UTF-8")
                .remedy("Save a workbook as CSV first. For UTF-16, add --encoding utf-16le"));
        }
        if let ([only], None) = (&*given, options.delimiter)
            && only.bytes().any(|byte| DELIMITERS.contains(&byte))
        {
            return Err(bad_data(format!(
                "cannot tell what parts the columns of {}",
                excerpt(only)
            ))
            .remedy("Name it with --delimiter"));
        }

        let reserved: HashSet<&str> = given.iter().copied().collect();
        let (mut seen, mut made) = (HashSet::new(), HashSet::new());
        let (mut names, mut repeats) = (Vec::new(), Vec::new());
        for (index, name) in given.iter().enumerate() {
            if !name.is_empty() && seen.insert(name) {
                names.push((*name).to_owned());
                continue;
            }
            let mut new =
                format!("{}_{}", if name.is_empty() { "column" } else { name }, index + 1);
            while reserved.contains(&*new) || !made.insert(new.clone()) {
                new.push('_');
            }
            repeats.extend((!name.is_empty()).then(|| new.clone()));
            names.push(new);
        }
        if !repeats.is_empty() {
            out.note(format!(
                "the header repeats a name, so a repeat has its column's number: {}",
                listed(repeats)
            ));
        }
        let named: Vec<bool> = given.iter().map(|name| !name.is_empty()).collect();
        let needed = named.iter().rposition(|named| *named).map_or(0, |last| last + 1);
        Ok(Some(Self { names, named, needed }))
    }

    /// The column of this name, or else the only one that differs from it in letter case.
    pub fn find(&self, name: &str) -> Result<usize> {
        let lower = name.to_lowercase();
        let mut alike =
            (0..self.names.len()).filter(|index| self.names[*index].to_lowercase() == lower);
        (self.names.iter().position(|column| column == name))
            .or_else(|| alike.next().filter(|_| alike.next().is_none()))
            .ok_or_else(|| {
                bad_data(format!(
                    "there is no column {} (the columns are {})",
                    excerpt(name),
                    listed(&self.names)
                ))
            })
    }

    /// Refuses a row that lacks a cell, or has something beyond the last column.
    #[inline]
    pub fn check(&self, row: &Row<'_>) -> Result<()> {
        let (cells, columns) = (row.len(), self.names.len());
        if cells == columns {
            return Ok(());
        }
        if cells < self.needed
            || row.cells().skip(columns).any(|cell| !cell.trim_ascii().is_empty())
        {
            let plural = if cells == 1 { "" } else { "s" };
            return Err(bad_data(format!(
                "the row has {cells} cell{plural}, but the header has {columns}"
            ))
            .remedy(
                "Mend the row, and put a cell that holds the delimiter in quotes. If the table \
                     was misread, use --delimiter or --skip-lines",
            ));
        }
        Ok(())
    }

    pub fn blame(&self, column: usize, error: Error) -> Error {
        error.context(format!("column {}", excerpt(&self.names[column])))
    }
}
