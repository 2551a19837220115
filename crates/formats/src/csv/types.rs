//! Decides which columns hold numbers, and writes cells as JSON.
//!
//! A number goes into JSON as it was spelled, so `12.50` stays `12.50`. It must also survive being
//! read from there, as a 64-bit integer or float.

use std::{io::Write, str::FromStr};

use ackline_core::{Error, Result};

use super::{CsvOptions, header::Columns, rows::Row};
use crate::{bad_data, collect::Collector, excerpt, json};

/// What a column's cells become in JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CellType {
    /// Strings.
    Text,
    /// Numbers, and null for an empty cell.
    Number,
    /// `true` or `false`, and null for an empty cell.
    Bool,
}

/// The types that a user gave, written as `amount=number,zip=text`. A bare type stands for all
/// other columns.
#[derive(Clone, Debug, Default)]
pub struct Types {
    columns: Vec<(String, CellType)>,
    others: Option<CellType>,
}

impl FromStr for Types {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut types = Self::default();
        for entry in text.split(',') {
            let (column, name) = entry.rsplit_once(['=', ':']).unwrap_or(("", entry));
            let kind = match name.trim().to_lowercase().as_str() {
                "text" | "string" | "str" => CellType::Text,
                "number" | "int" | "integer" | "float" => CellType::Number,
                "bool" | "boolean" => CellType::Bool,
                _ => {
                    return Err(Error::usage(format!("{} is not a type", excerpt(name)))
                        .remedy("Use text, number or bool, as in amount=number,zip=text"));
                }
            };
            match column.trim() {
                "" => types.others = Some(kind),
                column => types.columns.push((column.to_owned(), kind)),
            }
        }
        Ok(types)
    }
}

/// A column's type, with the way in which its numbers are written.
#[derive(Clone, Copy)]
pub(super) struct Kind {
    cell: CellType,
    decimal_comma: bool,
}

impl Kind {
    #[inline]
    pub fn push(self, cell: &str, out: &mut Vec<u8>) -> Result<()> {
        let bare = cell.trim_ascii();
        let wrong = |what: &str| {
            Err(bad_data(format!("{} is not {what}", excerpt(cell)))
                .remedy("Mend the cell, or make the column text with --types"))
        };
        match self.cell {
            CellType::Text => json::push_string(out, cell),
            _ if bare.is_empty() => out.extend_from_slice(b"null"),
            CellType::Number => match Number::parse(bare, self.decimal_comma) {
                Some(number) => number.push(out),
                None => return wrong("a number"),
            },
            CellType::Bool => {
                let any =
                    |words: [&str; 3]| words.iter().any(|word| bare.eq_ignore_ascii_case(word));
                match (any(["true", "yes", "1"]), any(["false", "no", "0"])) {
                    (true, _) => out.extend_from_slice(b"true"),
                    (_, true) => out.extend_from_slice(b"false"),
                    _ => return wrong("true or false"),
                }
            }
        }
        Ok(())
    }
}

/// The parts of a cell that reads as a number.
struct Number<'a> {
    sign: &'a str,
    /// Digits, and with a decimal comma also the marks between thousands.
    whole: &'a str,
    fraction: Option<&'a str>,
    /// With its `e`.
    exponent: &'a str,
}

const THOUSANDS: [char; 4] = ['.', ' ', '\u{a0}', '\u{202f}'];

fn all_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

impl<'a> Number<'a> {
    #[inline]
    fn parse(cell: &'a str, decimal_comma: bool) -> Option<Self> {
        let find =
            |text: &str, wanted: [u8; 2]| text.bytes().position(|byte| wanted.contains(&byte));
        let (sign, rest) = cell.split_at(usize::from(cell.starts_with(['-', '+'])));
        let (mantissa, exponent) = rest.split_at(find(rest, *b"eE").unwrap_or(rest.len()));
        let (whole, fraction) = match find(mantissa, if decimal_comma { *b",," } else { *b".." }) {
            Some(mark) => (&mantissa[..mark], Some(&mantissa[mark + 1..])),
            None => (mantissa, None),
        };
        let grouped = || {
            whole.split(THOUSANDS).enumerate().all(|(index, group)| {
                all_digits(group)
                    && (group.len() == 3 || (index == 0 && (1..3).contains(&group.len())))
            })
        };
        let valid = (all_digits(whole) || (decimal_comma && grouped()))
            && fraction.is_none_or(all_digits)
            && whole.len() + fraction.map_or(0, str::len) > 0
            && (exponent.is_empty() || exponent[1..].parse::<i16>().is_ok());
        valid.then_some(Self { sign, whole, fraction, exponent })
    }

    /// Appends it in JSON's spelling.
    fn push(&self, out: &mut Vec<u8>) {
        if self.sign == "-" {
            out.push(b'-');
        }
        let start = out.len();
        out.extend(
            self.whole.bytes().filter(u8::is_ascii_digit).skip_while(|digit| *digit == b'0'),
        );
        if out.len() == start {
            out.push(b'0');
        }
        if let Some(fraction) = self.fraction.filter(|fraction| !fraction.is_empty()) {
            out.push(b'.');
            out.extend_from_slice(fraction.as_bytes());
        }
        out.extend_from_slice(self.exponent.as_bytes());
    }

    fn is_integer(&self) -> bool {
        self.fraction.is_none() && self.exponent.is_empty()
    }

    /// Whether it is spelled as a quantity is, and not as a code: `08123`, `+4917…` or `0E0`.
    fn is_quantity(&self) -> bool {
        self.sign != "+"
            && !(self.whole.len() > 1 && self.whole.starts_with('0'))
            && self.fraction != Some("")
            && (self.exponent.is_empty()
                || self.fraction.is_some()
                || self.exponent.contains(['+', '-']))
    }

    /// Whether it survives as a 64-bit integer, and whether as a 64-bit float.
    fn survives(&self, scratch: &mut Vec<u8>) -> (bool, bool) {
        if self.whole.len() + self.fraction.map_or(0, str::len) <= 15 && self.exponent.is_empty() {
            return (self.is_integer(), true);
        }
        scratch.clear();
        self.push(scratch);
        let text = str::from_utf8(scratch).unwrap_or_default();
        let (integer, float) = (text.parse::<i64>(), text.parse::<f64>().unwrap_or(f64::NAN));
        if self.is_integer() {
            return (
                integer.is_ok(),
                integer.is_ok_and(|integer| integer.unsigned_abs() <= 1 << 53),
            );
        }
        let end = scratch.len();
        let digits = significant(scratch).count();
        // A float's digits are printed either as few as tell it apart, or to a set number.
        let mut printed_back = |precision: Option<usize>| {
            scratch.truncate(end);
            _ = match precision {
                None => write!(scratch, "{float:e}"),
                Some(precision) => write!(scratch, "{float:.precision$e}"),
            };
            significant(&scratch[..end]).eq(significant(&scratch[end..]))
        };
        let exact = digits <= 40 && (printed_back(None) || printed_back(Some(digits.max(1) - 1)));
        (false, float.is_finite() && exact)
    }
}

/// A number's digits from the first that is not zero to the last.
fn significant(number: &[u8]) -> impl Iterator<Item = &u8> {
    let mantissa = number.split(|byte| b"eE".contains(byte)).next().unwrap_or_default();
    let nonzero = |byte: &u8| (b'1'..=b'9').contains(byte);
    let start = mantissa.iter().position(nonzero).unwrap_or(0);
    let end = mantissa.iter().rposition(nonzero).map_or(0, |last| last + 1);
    mantissa[start..end].iter().filter(|byte| byte.is_ascii_digit())
}

/// What speaks against reading a column's cells as numbers with one decimal mark.
#[derive(Clone, Default)]
struct Reading {
    not_integers: bool,
    not_floats: bool,
    /// The line and the cell that ruled it out.
    ruled_out: Option<(u64, String)>,
}

impl Reading {
    #[inline]
    fn observe(&mut self, cell: &str, decimal_comma: bool, line: u64, scratch: &mut Vec<u8>) {
        if self.ruled_out.is_some() {
            return;
        }
        let number = Number::parse(cell, decimal_comma).filter(Number::is_quantity);
        let (integer, float) = number.map_or((false, false), |number| number.survives(scratch));
        self.not_integers |= !integer;
        self.not_floats |= !float;
        if self.not_integers && self.not_floats {
            self.ruled_out = Some((line, excerpt(cell)));
        }
    }
}

#[derive(Clone, Default)]
struct Evidence {
    given: Option<CellType>,
    filled: u64,
    /// The cells that a person would take for numbers.
    numeric_looking: u64,
    point: Reading,
    comma: Reading,
    /// A comma was seen that cannot stand between thousands.
    comma_is_decimal: bool,
}

/// Gathers evidence on every column in a first pass over a file.
pub(super) struct Survey<'a> {
    columns: &'a Columns,
    evidence: Vec<Evidence>,
    decimal_comma: bool,
    comma_delimited: bool,
    scratch: Vec<u8>,
}

impl<'a> Survey<'a> {
    pub fn new(columns: &'a Columns, options: &CsvOptions, delimiter: u8) -> Result<Self> {
        let blank = Evidence { given: options.types.others, ..Evidence::default() };
        let mut evidence = vec![blank; columns.names.len()];
        for (name, kind) in &options.types.columns {
            evidence[columns.find(name).map_err(|error| error.context("--types"))?].given =
                Some(*kind);
        }
        let (decimal_comma, comma_delimited) = (options.decimal_comma, delimiter == b',');
        Ok(Self { columns, evidence, decimal_comma, comma_delimited, scratch: Vec::new() })
    }

    pub fn observe(&mut self, row: &Row<'_>, line: u64) -> Result<()> {
        for (index, (cell, evidence)) in row.cells().zip(&mut self.evidence).enumerate() {
            let cell = cell.trim_ascii();
            match evidence.given {
                Some(CellType::Text) => {}
                Some(given) => {
                    self.scratch.clear();
                    (Kind { cell: given, decimal_comma: self.decimal_comma })
                        .push(cell, &mut self.scratch)
                        .map_err(|error| self.columns.blame(index, error))?;
                }
                None if cell.is_empty() => {}
                None => {
                    evidence.filled += 1;
                    evidence.point.observe(cell, false, line, &mut self.scratch);
                    evidence.comma.observe(cell, true, line, &mut self.scratch);
                    evidence.numeric_looking +=
                        u64::from(evidence.point.ruled_out.is_none() || looks_numeric(cell));
                    if evidence.comma.ruled_out.is_none()
                        && let Some((whole, fraction)) = cell.split_once(',')
                    {
                        let whole = whole.trim_start_matches('-');
                        evidence.comma_is_decimal |=
                            fraction.len() != 3 || whole.len() > 3 || whole == "0";
                    }
                }
            }
        }
        Ok(())
    }

    /// Each column's kind. One that looks numeric and stays text gets a note that says why.
    pub fn conclude(self, out: &mut Collector<'_>) -> Vec<Kind> {
        // In a comma-separated file, "1,2" is more often a list than a number.
        let proven =
            |evidence: &Evidence| evidence.comma_is_decimal && evidence.comma.ruled_out.is_none();
        let decimal_comma =
            self.decimal_comma || (!self.comma_delimited && self.evidence.iter().any(proven));
        let mut kinds = Vec::new();
        for (evidence, name) in self.evidence.iter().zip(&self.columns.names) {
            // A file with decimal commas may still have a column such as 48.137154.
            let decimal_comma = decimal_comma
                && (self.decimal_comma
                    || evidence.comma.ruled_out.is_none()
                    || evidence.point.ruled_out.is_some());
            let reading = if decimal_comma { &evidence.comma } else { &evidence.point };
            // With decimal commas only guessed, 1.234 could be either.
            let in_doubt = decimal_comma
                && !self.decimal_comma
                && evidence.point.ruled_out.is_none()
                && evidence.point.not_integers;
            let numeric = evidence.filled > 0 && reading.ruled_out.is_none() && !in_doubt;
            let name = excerpt(name);
            if in_doubt {
                out.note(format!(
                    "column {name} stays text, since its points could mark decimals or thousands. \
                     For thousands, add --decimal-comma"
                ));
            } else if let Some((line, cell)) = &reading.ruled_out
                && evidence.numeric_looking * 2 >= evidence.filled
            {
                let flag = if !decimal_comma && evidence.comma.ruled_out.is_none() {
                    "--types or --decimal-comma"
                } else {
                    "--types"
                };
                out.note(format!("column {name} stays text, since line {line} holds {cell}. To choose, use {flag}"));
            }
            let found = if numeric { CellType::Number } else { CellType::Text };
            kinds.push(match evidence.given {
                Some(cell) => Kind { cell, decimal_comma: self.decimal_comma },
                None => Kind { cell: found, decimal_comma },
            });
        }
        kinds
    }
}

/// A number in any locale's spelling, maybe with a currency sign before it or a unit behind it.
fn looks_numeric(cell: &str) -> bool {
    let cell = cell.trim_start_matches(['-', '$', '€', '£', '¥']);
    let digits =
        cell.trim_start_matches(|c: char| c.is_numeric() || c == ',' || THOUSANDS.contains(&c));
    let (number, unit) = cell.split_at(cell.len() - digits.len());
    number.starts_with(char::is_numeric)
        && (number.contains(',') || number.matches('.').count() < 2)
        && (matches!(unit, "" | "%" | "€" | "$") || (number.ends_with(' ') && unit.len() <= 3))
}
