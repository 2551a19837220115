//! Messages to columns.

mod build;
mod declared;
mod node;
mod object;

use std::sync::Arc;

use ackline_core::{Batch, Error, RecordRef, Result, Time};
use arrow_array::{
    Array, ArrayRef, ListArray, RecordBatch, RecordBatchOptions, StringArray, StructArray,
    TimestampNanosecondArray,
};
use arrow_buffer::NullBufferBuilder;
use arrow_schema::{Field, Schema, SchemaRef};

use self::{
    node::{Kind, Node, Offsets, Pass, Texts},
    object::{Object, Others},
};
use crate::{
    RowError,
    error::{Fault, excerpt},
    scanner::Scanner,
};

/// Which columns a table has.
#[derive(Clone, Debug)]
pub struct TableOptions {
    /// The types of the fields. Without `fields`, also which are kept: a notice names any other.
    pub schema: Option<SchemaRef>,
    /// The top-level fields to keep, in this order. Those not in `schema` get their types inferred.
    pub fields: Option<Vec<String>>,
    /// The name of a column for each message's key.
    pub key: Option<String>,
    /// The name of a column for each message's time.
    pub time: Option<String>,
    /// The name of a column for each message's headers, as a list of names and values.
    pub headers: Option<String>,
    /// The name of a column for values that are not JSON objects. Without it, they are errors.
    pub data: Option<String>,
    /// The deepest nesting of a value: 128 by default.
    pub max_depth: usize,
    /// The most fields that are inferred, nested ones included: 4,096 by default. Each takes memory
    /// in every row.
    pub max_columns: usize,
}

impl Default for TableOptions {
    fn default() -> Self {
        Self {
            schema: None,
            fields: None,
            key: None,
            time: None,
            headers: None,
            data: None,
            max_depth: 128,
            max_columns: 4096,
        }
    }
}

/// Makes tables of messages whose values are JSON objects.
///
/// It remembers what it has seen: each table has every column of the tables before it, with the
/// same type or a wider one.
pub struct Tabulator {
    options: TableOptions,
    root: Object,
    pass: Pass,
    keys: ByteColumn,
    header_names: ByteColumn,
    header_values: ByteColumn,
    data: ByteColumn,
}

impl Tabulator {
    /// Checks the options. A schema with a type that JSON cannot fill is refused here.
    pub fn new(options: TableOptions) -> Result<Self> {
        let usage = |error: RowError| Error::usage(error.error.message());
        let root = chosen_members(&options).map_err(|fault| usage(fault.into()))?;
        let mut tabulator = Self {
            pass: Pass {
                columns: root.columns(),
                max_columns: options.max_columns,
                ..Pass::default()
            },
            options,
            root,
            keys: ByteColumn::default(),
            header_names: ByteColumn::default(),
            header_values: ByteColumn::default(),
            data: ByteColumn::default(),
        };
        tabulator.table(&[]).map_err(usage)?;
        Ok(tabulator)
    }

    /// One table with a row for each message of `batches`.
    pub fn table(&mut self, batches: &[Batch]) -> Result<RecordBatch, RowError> {
        let messages = || batches.iter().flat_map(Batch::iter);
        let rows = batches.iter().map(Batch::len).sum();
        let mut strays = self.parse(messages())?;
        while self.pass.stale {
            strays = self.parse(messages())?;
        }
        let (mut fields, mut arrays) = self.root.build(rows, None)?;

        let mut add = |name: &str, what: &str, array: ArrayRef| {
            if fields.iter().any(|field| field.name() == name) {
                return Err(Fault::new(format!("two columns would be called `{}`", excerpt(name)))
                    .remedy(&format!("Give the column of {what} another name")));
            }
            fields.push(Arc::new(Field::new(name, array.data_type().clone(), true)));
            arrays.push(array);
            Ok(())
        };
        if let Some(name) = &self.options.data {
            let mut strays = strays.into_iter().peekable();
            let stray = |(row, message): (usize, _)| strays.next_if_eq(&row).and(Some(message));
            let values = messages().enumerate().map(stray).map(|m: Option<RecordRef<'_>>| m?.value);
            add(name, "values that are not objects", self.data.build(values)?)?;
        }
        if let Some(name) = &self.options.key {
            add(name, "keys", self.keys.build(messages().map(|message| message.key))?)?;
        }
        if let Some(name) = &self.options.time {
            let times: TimestampNanosecondArray =
                messages().map(|m| m.time.map(Time::nanos)).collect();
            add(name, "message times", Arc::new(times.with_timezone("UTC")))?;
        }
        if let Some(name) = &self.options.headers {
            let all = || messages().flat_map(|message| message.headers);
            let names = self.header_names.build(all().map(|header| Some(header.0)))?;
            let values = self.header_values.build(all().map(|header| header.1))?;
            add(name, "headers", header_lists(messages(), names, values)?)?;
        }

        let metadata = self.options.schema.as_ref().map(|schema| schema.metadata().clone());
        let schema = Schema::new_with_metadata(fields, metadata.unwrap_or_default());
        let size = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(Arc::new(schema), arrays, &size)
            .map_err(Fault::from)?)
    }

    /// What the user should be told about the tables so far, a sentence each: a field that became
    /// JSON text, that an object repeated, or that the schema lacks. Each is given once.
    pub fn take_notices(&mut self) -> Vec<String> {
        let mut notices = Vec::new();
        self.root.tell("", &mut notices);
        notices
    }

    /// The fields so far, nested ones included.
    pub(crate) fn columns(&self) -> usize {
        self.pass.columns
    }

    /// Fills the columns afresh. Gives the rows that belong in the data column.
    fn parse<'a>(
        &mut self,
        messages: impl Iterator<Item = RecordRef<'a>>,
    ) -> Result<Vec<usize>, Fault> {
        self.root.truncate(0);
        self.pass.stale = false;
        let mut strays = Vec::new();
        for (row, RecordRef { value, .. }) in messages.enumerate() {
            let Some(text) = object_text(value).filter(|text| self.is_for_columns(text)) else {
                if self.options.data.is_none() {
                    return Err(not_an_object(value).at(row));
                }
                strays.push(row);
                continue;
            };
            let mut json = Scanner::new(text, self.options.max_depth);
            json.peek();
            (self.root.push(row, usize::MAX, &mut json, &mut self.pass).and_then(|_| json.end()))
                .map_err(|fault| fault.at(row))?;
        }
        Ok(strays)
    }

    /// With a data column, broken JSON goes there, so it must be found before it fills any other.
    fn is_for_columns(&mut self, text: &str) -> bool {
        let mut json = Scanner::new(text, usize::MAX);
        self.options.data.is_none()
            || json.value(&mut self.pass.scratch).and_then(|_| json.end()).is_ok()
    }
}

fn chosen_members(options: &TableOptions) -> Result<Object, Fault> {
    let schema = options.schema.as_ref().map(|schema| schema.fields());
    let Some(names) = &options.fields else {
        return schema.map_or_else(|| Ok(Object::default()), |fields| Object::declared(fields, 0));
    };
    let mut root = Object::default();
    root.others = Others::Skipped;
    for name in names {
        let node = match schema.and_then(|fields| fields.find(name)) {
            Some((_, field)) => Node::declared(field, 0).map_err(|fault| fault.within(name))?,
            None => Node::new(Kind::Null),
        };
        root.choose(name, node)?;
    }
    Ok(root)
}

/// The value as text, if it starts as an object does.
#[inline]
fn object_text(value: Option<&[u8]>) -> Option<&str> {
    let text = str::from_utf8(value?).ok()?;
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    (Scanner::new(text, 0).peek() == b'{').then_some(text)
}

#[cold]
fn not_an_object(value: Option<&[u8]>) -> Fault {
    let what = match value.map(str::from_utf8) {
        None => "null".to_owned(),
        Some(Ok("")) => "empty".to_owned(),
        Some(Ok(text)) => format!("`{}`", excerpt(text)),
        Some(Err(_)) => "binary".to_owned(),
    };
    Fault::new(format!("the value is {what}, not a JSON object"))
        .remedy("Ask for a data column to keep such values")
}

fn header_lists<'a>(
    messages: impl Iterator<Item = RecordRef<'a>>,
    names: ArrayRef,
    values: ArrayRef,
) -> Result<ArrayRef, Fault> {
    let (mut offsets, mut count) = (Offsets::default(), 0);
    for message in messages {
        count += message.headers.count();
        offsets.push(count);
    }
    let field = |name, array: &ArrayRef| Field::new(name, array.data_type().clone(), true);
    let fields = vec![field("name", &names), field("value", &values)];
    let pairs = StructArray::try_new(fields.into(), vec![names, values], None)?;
    let item = Arc::new(Field::new_list_field(pairs.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(item, offsets.build(count)?, Arc::new(pairs), None)?))
}

/// Bytes as a string column, until one is not UTF-8. From then on it is a binary column.
#[derive(Default)]
struct ByteColumn {
    binary: bool,
}

impl ByteColumn {
    fn build<'a>(
        &mut self,
        rows: impl Iterator<Item = Option<&'a [u8]>>,
    ) -> Result<ArrayRef, Fault> {
        let (mut texts, mut valid) = (Texts::default(), NullBufferBuilder::new(0));
        for row in rows {
            texts.push(row.unwrap_or_default());
            valid.append(row.is_some());
        }
        let bytes = texts.binary(valid.finish())?;
        if !self.binary
            && let Ok(strings) = StringArray::try_from_binary(bytes.clone())
        {
            return Ok(Arc::new(strings));
        }
        self.binary = true;
        Ok(Arc::new(bytes))
    }
}
