//! A column that learns its type from the values that it is given.
//!
//! A type only widens, and what it ends as does not depend on the order of the values. Numbers widen
//! in place. Any other change makes the column JSON text, which needs the earlier values as they
//! were written, so it marks the pass [stale](Pass::stale). One more pass is then enough.

use arrow_buffer::NullBufferBuilder;
use arrow_schema::{DataType, Field, FieldRef};

use super::object::Object;
use crate::{
    JSON_EXTENSION,
    error::Fault,
    scanner::{Number, Scan, Scanner},
};

/// Deeper containers are kept as text, since pyarrow and Parquet readers refuse deep schemas. It
/// also bounds every recursion over nodes.
pub(super) const MAX_LEVELS: usize = 32;

/// An object with more names is a dictionary, whose columns would be nearly all null.
pub(super) const MAX_MEMBERS: usize = 1000;

/// The first integer that Arrow's 128-bit decimal cannot hold.
const DECIMAL_END: u128 = 10_u128.pow(38);

/// What all nodes share during a pass over the messages.
#[derive(Default)]
pub(super) struct Pass {
    pub scratch: Vec<u8>,
    /// A column threw its values away.
    pub stale: bool,
    /// The members of all objects together.
    pub columns: usize,
    pub max_columns: usize,
}

pub(super) struct Node {
    /// One bit for each row so far. Rows without the field are filled in only when needed.
    pub valid: NullBufferBuilder,
    pub kind: Kind,
    /// What the user's schema says. With it, the kind never changes.
    pub declared: Option<FieldRef>,
    pub negative: bool,
    pub beyond_u64: bool,
    /// It has held an integer that a float would round.
    beyond_f64: bool,
}

pub(super) enum Kind {
    Null,
    Bool(Vec<bool>),
    Int(Vec<i64>),
    Wide(Vec<i128>),
    Float(Vec<f64>),
    /// Strings. Under a schema, any leaf: its text is converted when the table is built.
    Text(Texts),
    /// JSON text, and the reason for it until the user has been told.
    Json(Texts, Option<Reason>),
    List(Offsets, Box<Node>),
    Struct(Object),
    Map(Offsets, Texts, Box<Node>),
}

#[derive(Clone, Copy)]
pub(super) enum Reason {
    Mixed,
    Range,
    Deep,
    Dictionary,
}

/// Where each row starts, and where the last ends. Building a table refuses any that have wrapped.
pub(super) struct Offsets(pub Vec<i32>);

impl Default for Offsets {
    fn default() -> Self {
        Self(vec![0])
    }
}

impl Offsets {
    #[inline]
    pub fn push(&mut self, end: usize) {
        self.0.push(end as i32);
    }

    /// Cuts rows off or adds empty ones. Gives the number of items that the rest hold.
    fn resize(&mut self, rows: usize) -> usize {
        let end = self.0[rows.min(self.0.len() - 1)];
        self.0.resize(rows + 1, end);
        end as u32 as usize
    }
}

#[derive(Default)]
pub(super) struct Texts {
    pub offsets: Offsets,
    pub data: Vec<u8>,
}

impl Texts {
    #[inline]
    pub fn push(&mut self, text: &[u8]) {
        self.data.extend_from_slice(text);
        self.end_row();
    }

    #[inline]
    fn end_row(&mut self) {
        self.offsets.push(self.data.len());
    }

    fn resize(&mut self, rows: usize) {
        let cut = rows == 0 || rows + 1 < self.offsets.0.len();
        let end = self.offsets.resize(rows);
        if cut {
            self.data.truncate(end);
        }
    }
}

impl Node {
    pub fn new(kind: Kind) -> Self {
        let valid = NullBufferBuilder::new(0);
        Self { valid, kind, declared: None, negative: false, beyond_u64: false, beyond_f64: false }
    }

    pub fn declared(field: &FieldRef, level: usize) -> Result<Self, Fault> {
        if level > MAX_LEVELS {
            return Err(Fault::new(format!("a schema can have {MAX_LEVELS} levels at most")));
        }
        let child = |field| Self::declared(field, level + 1).map(Box::new);
        let kind = match field.data_type() {
            DataType::Struct(fields) => Kind::Struct(Object::declared(fields, level + 1)?),
            DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
                Kind::List(Offsets::default(), child(item)?)
            }
            DataType::Map(entries, _) => {
                Kind::Map(Offsets::default(), Texts::default(), child(&map_parts(entries)?[1])?)
            }
            _ if field.extension_type_name() == Some(JSON_EXTENSION) => {
                Kind::Json(Texts::default(), None)
            }
            _ => Kind::Text(Texts::default()),
        };
        Ok(Self { declared: Some(field.clone()), ..Self::new(kind) })
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.valid.len()
    }

    /// Cuts rows off, or adds nulls.
    pub fn resize(&mut self, rows: usize) {
        match rows.checked_sub(self.len()) {
            Some(0) => {}
            Some(missing) => self.valid.append_n_nulls(missing),
            None => self.valid.truncate(rows),
        }
        match &mut self.kind {
            Kind::Null => {}
            Kind::Bool(values) => values.resize(rows, false),
            Kind::Int(values) => values.resize(rows, 0),
            Kind::Wide(values) => values.resize(rows, 0),
            Kind::Float(values) => values.resize(rows, 0.0),
            Kind::Text(texts) | Kind::Json(texts, _) => texts.resize(rows),
            Kind::List(offsets, items) => items.truncate(offsets.resize(rows)),
            Kind::Struct(object) => object.truncate(rows),
            Kind::Map(offsets, names, values) => {
                let entries = offsets.resize(rows);
                names.resize(entries);
                values.truncate(entries);
            }
        }
    }

    /// Cuts off what lies beyond `rows`. Cutting to 0 also clears what a failed message left.
    pub fn truncate(&mut self, rows: usize) {
        if rows == 0 || rows < self.len() {
            self.resize(rows);
        }
    }

    pub fn columns(&self) -> usize {
        match &self.kind {
            Kind::List(_, items) | Kind::Map(_, _, items) => items.columns(),
            Kind::Struct(object) => object.columns(),
            _ => 0,
        }
    }

    /// Reads the next value as the next row.
    #[inline]
    pub fn push(&mut self, json: &mut Scanner<'_>, pass: &mut Pass) -> Scan<()> {
        let first = json.peek();
        match (&mut self.kind, first) {
            (_, b'n') => {
                json.literal("null")?;
                self.resize(self.len() + 1);
                return Ok(());
            }
            (Kind::Text(texts), b'"') => {
                json.string(&mut texts.data)?;
                texts.end_row();
            }
            (Kind::Bool(values), b't' | b'f') => {
                json.literal(if first == b't' { "true" } else { "false" })?;
                values.push(first == b't');
            }
            (Kind::Int(_) | Kind::Wide(_) | Kind::Float(_), b'0'..=b'9' | b'-' | b'N' | b'I') => {
                let start = *json;
                if !self.push_number(json.number()?) {
                    *json = start;
                    return self.push_as_json(Reason::Range, json, pass);
                }
            }
            _ => return self.push_other(first, json, pass),
        }
        self.valid.append_non_null();
        Ok(())
    }

    fn push_other(&mut self, first: u8, json: &mut Scanner<'_>, pass: &mut Pass) -> Scan<()> {
        let row = self.len();
        match (&mut self.kind, first) {
            (Kind::List(offsets, items), b'[') => {
                let mut more = json.open(b']')?;
                while more {
                    items.push(json, pass)?;
                    more = json.more(b']')?;
                }
                offsets.push(items.len());
            }
            (Kind::Struct(object), b'{') => {
                let start = *json;
                if !object.push(row, MAX_MEMBERS, json, pass)? {
                    *json = start;
                    return self.push_as_json(Reason::Dictionary, json, pass);
                }
            }
            (Kind::Map(offsets, names, values), b'{') => {
                let mut more = json.open(b'}')?;
                while more {
                    json.name(&mut names.data)?;
                    names.end_row();
                    values.push(json, pass)?;
                    more = json.more(b'}')?;
                }
                offsets.push(values.len());
            }
            (Kind::Json(texts, _), _) => texts.push(json.value(&mut pass.scratch)?.as_bytes()),
            (Kind::Text(texts), _) if self.declared.is_some() => {
                texts.push(json.value(&mut pass.scratch)?.as_bytes());
            }
            (Kind::Null, b'[' | b'{') if json.depth() > MAX_LEVELS => {
                return self.push_as_json(Reason::Deep, json, pass);
            }
            (Kind::Null, _) => {
                // A value that is not JSON must not decide the type.
                json.clone().value(&mut pass.scratch)?;
                self.kind = match first {
                    b'"' => Kind::Text(Texts::default()),
                    b't' | b'f' => Kind::Bool(Vec::new()),
                    b'[' => Kind::List(Offsets::default(), Box::new(Self::new(Kind::Null))),
                    b'{' => Kind::Struct(Object::default()),
                    _ => Kind::Int(Vec::new()),
                };
                self.resize(row);
                return self.push(json, pass);
            }
            _ => {
                let text = json.clone().value(&mut pass.scratch)?;
                return match &self.declared {
                    Some(field) => Err(super::declared::misfit(text, field.data_type())),
                    None => self.push_as_json(Reason::Mixed, json, pass),
                };
            }
        }
        self.valid.append_non_null();
        Ok(())
    }

    /// False if no numeric type holds both this number and the earlier ones exactly.
    #[inline]
    fn push_number(&mut self, number: Number<'_>) -> bool {
        let real = match number {
            Number::Small(int) => return self.push_int(int.into()),
            Number::Large(text) => return text.parse().is_ok_and(|int| self.push_int(int)),
            Number::NotFinite(real) => real,
            Number::Real(text) => match text.parse::<f64>() {
                Ok(real) if real.is_finite() => real,
                _ => return false,
            },
        };
        let mut floats = match &mut self.kind {
            Kind::Float(values) => {
                values.push(real);
                return true;
            }
            Kind::Int(ints) if !self.beyond_f64 => ints.iter().map(|int| *int as f64).collect(),
            Kind::Wide(ints) if !self.beyond_f64 => {
                ints.iter().map(|int| *int as f64).collect::<Vec<_>>()
            }
            _ => return false,
        };
        floats.push(real);
        self.kind = Kind::Float(floats);
        true
    }

    #[inline]
    fn push_int(&mut self, int: i128) -> bool {
        self.negative |= int < 0;
        if int.unsigned_abs() > 1 << f64::MANTISSA_DIGITS {
            if int.unsigned_abs() >= DECIMAL_END {
                return false;
            }
            self.beyond_f64 |= int as f64 as i128 != int;
            self.beyond_u64 |= int > u64::MAX.into();
        }
        match (&mut self.kind, i64::try_from(int)) {
            (Kind::Int(values), Ok(int)) => values.push(int),
            (Kind::Int(values), Err(_)) => {
                self.kind =
                    Kind::Wide(values.iter().map(|int| (*int).into()).chain([int]).collect());
            }
            (Kind::Wide(values), _) => values.push(int),
            (Kind::Float(values), small) if !self.beyond_f64 => {
                values.push(small.map_or_else(|_| int as f64, |small| small as f64));
            }
            _ => return false,
        }
        true
    }

    #[cold]
    fn push_as_json(&mut self, why: Reason, json: &mut Scanner<'_>, pass: &mut Pass) -> Scan<()> {
        pass.stale = true;
        pass.columns -= self.columns();
        self.kind = Kind::Json(Texts::default(), Some(why));
        self.resize(self.len());
        self.push(json, pass)
    }
}

/// The key and the value of a map's entries.
pub(super) fn map_parts(entries: &Field) -> Result<&arrow_schema::Fields, Fault> {
    match entries.data_type() {
        DataType::Struct(parts) if parts.len() == 2 => Ok(parts),
        _ => Err(Fault::new("a map's entries must be pairs")),
    }
}
