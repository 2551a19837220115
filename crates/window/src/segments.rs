//! Sets of times, and the files in which people keep them.

use std::{ops::Range, path::Path};

use ackline::{Error, Result, Time, TimeUnit};
use serde::{Serialize, Serializer};

/// A set of times, as half-open spans that are sorted and merged.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Segments(Vec<Range<Time>>);

/// Empty and reversed spans hold nothing, and are left out.
impl FromIterator<Range<Time>> for Segments {
    fn from_iter<I: IntoIterator<Item = Range<Time>>>(spans: I) -> Self {
        let mut spans: Vec<_> = spans.into_iter().filter(|span| !span.is_empty()).collect();
        spans.sort_by_key(|span| span.start);
        spans.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            if touches {
                kept.end = kept.end.max(next.end);
            }
            touches
        });
        Self(spans)
    }
}

impl From<Range<Time>> for Segments {
    fn from(span: Range<Time>) -> Self {
        std::iter::once(span).collect()
    }
}

/// As `[start, end]` pairs.
impl Serialize for Segments {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(|span| [span.start, span.end]))
    }
}

impl Segments {
    /// The spans, in order.
    pub fn spans(&self) -> &[Range<Time>] {
        &self.0
    }

    /// Whether it holds no time.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether it holds this time.
    pub fn contains(&self, time: Time) -> bool {
        self.0
            .get(self.0.partition_point(|span| span.end <= time))
            .is_some_and(|span| span.start <= time)
    }

    /// The parts of its spans that lie in `bounds`.
    pub fn within(&self, bounds: Range<Time>) -> impl Iterator<Item = Range<Time>> {
        (self.0[self.0.partition_point(|span| span.end <= bounds.start)..].iter())
            .take_while(move |span| span.start < bounds.end)
            .map(move |span| span.start.max(bounds.start)..span.end.min(bounds.end))
    }

    /// The times in either.
    pub fn union(&self, other: &Self) -> Self {
        self.0.iter().chain(&other.0).cloned().collect()
    }

    /// The times in both.
    pub fn intersection(&self, other: &Self) -> Self {
        self.0.iter().flat_map(|span| other.within(span.clone())).collect()
    }

    /// The times in this one alone.
    pub fn difference(&self, other: &Self) -> Self {
        let mut kept = Vec::new();
        for span in &self.0 {
            let mut from = span.start;
            for hole in other.within(span.clone()) {
                kept.push(std::mem::replace(&mut from, hole.end)..hole.start);
            }
            kept.push(from..span.end);
        }
        kept.into_iter().collect()
    }

    /// One span as a user gave it. A reversed one is an error.
    pub fn span(start: Time, end: Time) -> Result<Range<Time>> {
        if end < start {
            return Err(Error::usage(format!(
                "the segment ends at {end}, before its start at {start}"
            )));
        }
        Ok(start..end)
    }

    /// Reads a file with a start and an end on each line, or a JSON list of such pairs.
    ///
    /// Commas, semicolons, tabs or spaces part the columns, and a header may name them. The four
    /// columns of a segwizard list work too. Numbers are GPS seconds if `gps` is set or the file's
    /// heading says so, and else Unix times.
    pub fn read(path: &Path, gps: bool) -> Result<Self> {
        let bytes = std::fs::read(path)
            .map_err(|cause| Error::usage(format!("cannot read {}: {cause}", path.display())))?;
        Self::parse(&encoding_rs::UTF_8.decode(&bytes).0, gps)
            .map_err(|error| error.context(path.display()))
    }

    /// The same from text.
    pub fn parse(text: &str, gps: bool) -> Result<Self> {
        let mut table = Table { gps, columns: None, spans: Vec::new() };
        if text.trim_start().starts_with('[')
            && let Ok(pairs) = json_rows(text)
        {
            for (index, cells) in pairs.iter().enumerate() {
                table.add(cells).map_err(|error| error.context(format!("item {}", index + 1)))?;
            }
            return Ok(table.spans.into_iter().collect());
        }
        for (index, line) in text.replace("\r\n", "\n").split(['\n', '\r']).enumerate() {
            let is_remark = |(_, rest): &(&str, &str)| {
                !SHEET_ERRORS.iter().any(|error| rest.starts_with(error))
            };
            let (line, remark) = line.split_once('#').filter(is_remark).unwrap_or((line, ""));
            if table.spans.is_empty() {
                table.heed(&cells(remark));
            }
            let cells = cells(line);
            let figures = cells.len() > 1
                && line.contains(char::is_numeric)
                && !line.contains(char::is_alphabetic);
            if table.spans.is_empty() && !figures && !cells.iter().any(|cell| table.is_data(cell)) {
                table.heed(&cells);
            } else if cells.iter().any(|cell| !cell.is_empty()) {
                table.add(&cells).map_err(|error| error.context(format!("line {}", index + 1)))?;
            }
        }
        if table.spans.is_empty() {
            return Err(Error::usage("it holds no segment").remedy(LAYOUT));
        }
        Ok(table.spans.into_iter().collect())
    }
}

/// What follows the `#` of a spreadsheet's failed cell, which must not pass for a remark.
const SHEET_ERRORS: [&str; 7] = ["N/A", "VALUE!", "REF!", "DIV/0!", "NUM!", "NAME?", "NULL!"];

const LAYOUT: &str = "Put a start and an end on each line, or name the columns `start` and `end`";

fn json_rows(text: &str) -> Result<Vec<Vec<&str>>> {
    let (mut items, mut rows) = (Vec::new(), Vec::new());
    ackline_table::walk::children(text, 2, |_, item| items.push(item))?;
    for item in items {
        let mut cells = Vec::new();
        ackline_table::walk::children(item, 1, |name, cell| {
            cells.insert(if name == "start" { 0 } else { cells.len() }, cell.trim_matches('"'));
        })?;
        rows.push(cells);
    }
    Ok(rows)
}

/// A comma yields to the other marks, since it may stand in a number or a date.
fn cells(line: &str) -> Vec<&str> {
    let cells: Vec<&str> = match ['\t', ';', '|', ','].into_iter().find(|mark| line.contains(*mark))
    {
        Some(mark) => line.split(mark).collect(),
        None => line.split_whitespace().collect(),
    };
    cells.into_iter().map(|cell| cell.trim_matches([' ', '"', '[', ']', '(', ')'])).collect()
}

struct Table {
    gps: bool,
    /// Where a header has put the start and the end.
    columns: Option<(usize, usize)>,
    spans: Vec<Range<Time>>,
}

impl Table {
    /// A small number is more likely part of a title, as in `Run 4`.
    fn is_data(&self, cell: &str) -> bool {
        cell.bytes().filter(u8::is_ascii_digit).count() >= 8
            && !cell.starts_with(char::is_alphabetic)
            || (cell.parse::<f64>().is_err() && self.time(cell).is_ok())
    }

    /// Takes what a title, a header or a remark above the data says.
    fn heed(&mut self, cells: &[&str]) {
        let names: Vec<String> = cells.iter().map(|cell| cell.to_lowercase()).collect();
        self.gps |= names.iter().any(|name| name.contains("gps"));
        let column = |words: &[&str]| {
            names.iter().position(|name| {
                name.split(|c: char| !c.is_alphabetic()).any(|word| words.contains(&word))
            })
        };
        let found = column(&["start", "begin", "since", "from"])
            .zip(column(&["end", "stop", "until", "to"]));
        self.columns = found.filter(|(start, end)| start != end).or(self.columns);
    }

    fn time(&self, cell: &str) -> Result<Time> {
        let number = cell.replacen(',', ".", 1);
        match number.parse::<f64>() {
            Ok(_) => Time::parse(&number, self.gps.then_some(TimeUnit::Gps)),
            Err(_) if cell.to_lowercase().starts_with("gps:") => cell.parse(),
            Err(_) => Time::parse(cell, None),
        }
    }

    fn add(&mut self, mut cells: &[&str]) -> Result<()> {
        while let [rest @ .., ""] = cells {
            cells = rest;
        }
        let number = |index: usize| cells.get(index)?.parse::<f64>().ok();
        let lasts = |start: usize| {
            Some((number(start + 1)? - number(start)? - number(start + 2)?).abs() < 1.0)
        };
        let (start, end) = match (cells.len(), self.columns) {
            (2, Some((start, end))) => (usize::from(start > end), usize::from(start < end)),
            (2, None) => (0, 1),
            (count, Some((start, end))) if start.max(end) < count => (start, end),
            (3, _) if lasts(0) == Some(true) => (0, 1),
            (4, _) if lasts(1) == Some(true) => (1, 2),
            (count, _) => {
                let text =
                    format!("which of its {count} columns are the start and the end is not clear");
                return Err(Error::usage(text).remedy(LAYOUT));
            }
        };
        self.spans.push(Segments::span(self.time(cells[start])?, self.time(cells[end])?)?);
        Ok(())
    }
}
