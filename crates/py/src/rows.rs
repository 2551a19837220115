//! The argument of `send_many`, cut into batches.
//!
//! Whatever goes wrong at a row, all the rows before it come out first, and the error after them.

use std::collections::VecDeque;

use ackline::{Batch, BatchBuilder, MessageBatch, RecordRef, Time, TimeUnit};
use ackline_table::{
    RecordBatch, RowError, RowOptions, arrow_array::ffi_stream::RecordBatchStreamReader,
};
use parking_lot::Mutex;
use pyo3::{
    prelude::*,
    types::{PyByteArray, PyBytes, PyIterator, PyList, PyMapping, PyString, PyTuple},
};

use crate::{
    arguments::time_in_data,
    call::Turn,
    error::{self, OrRaise, named, raise, usage, wrong_type},
    json_dump::{Limits, scalar_text},
    record::{Converter, Extras, label},
    settings::{Settings, text},
    table::{arrow_failure, import_stream},
};

const CHUNK_BYTES: usize = 1 << 20;
/// A table is converted in steps of this many rows, which bounds the memory and the time between
/// two looks for a signal.
const TABLE_STEP: usize = 4096;

/// A batch on its way to a writer.
#[pyclass(frozen, module = "ackline._native")]
pub struct Chunk(pub Batch);

/// An iterator of chunks.
#[pyclass(module = "ackline._native")]
pub struct Rows {
    source: Source,
    shape: Shape,
    made: VecDeque<Batch>,
    failure: Option<PyErr>,
    /// How many rows have been converted.
    count: usize,
}

enum Source {
    /// With a turn if it may be slow, so that what it has given need not wait for a full chunk.
    Items(Py<PyIterator>, Option<Turn>),
    /// The stream, and what is left of its last batch.
    Table(Mutex<RecordBatchStreamReader>, Option<RecordBatch>),
    UsedUp,
}

struct Shape {
    extras: Extras,
    fields: RowOptions,
    converter: Converter,
}

fn time_unit(name: &str, value: &Bound<'_, PyAny>) -> PyResult<TimeUnit> {
    text(name, value)?.parse().or_raise()
}

impl Rows {
    pub fn new(
        source: &Bound<'_, PyAny>,
        settings: &Settings<'_, '_>,
        limits: Limits,
    ) -> PyResult<Self> {
        let extras =
            Extras::new(settings.any("key")?.as_ref(), settings.any("headers")?.as_ref(), None)?;
        let fields = RowOptions {
            key: settings.get("key_field", text)?,
            time: settings.get("time_field", text)?,
            time_unit: settings.get("time_unit", time_unit)?,
        };
        if extras.key.is_some() && fields.key.is_some() {
            return Err(usage("give key or key_field, not both"));
        }
        if fields.time_unit.is_some() && fields.time.is_none() {
            return Err(usage("time_unit goes only with time_field"));
        }
        let shape = Shape { extras, fields, converter: Converter::new(limits) };
        let mut rows =
            Self { source: Source::UsedUp, shape, made: VecDeque::new(), failure: None, count: 0 };
        rows.begin(source)?;
        Ok(rows)
    }

    fn begin(&mut self, source: &Bound<'_, PyAny>) -> PyResult<()> {
        let fields = &self.shape.fields;
        let whole = crate::batch::Batch::inside(source)?;
        if let Some(batch) = whole.filter(|_| fields.key.is_none() && fields.time.is_none()) {
            let parts = batch.get().parts().iter().map(MessageBatch::records);
            self.made.extend(parts.map(|records| self.shape.extras.over_all(records)));
        } else if let Some(stream) = import_stream(source)? {
            self.source = Source::Table(stream.into(), None);
        } else {
            // Iterating over these would send their letters, bytes or names.
            let single = source.is_instance_of::<PyString>()
                || source.is_instance_of::<PyBytes>()
                || source.is_instance_of::<PyByteArray>()
                || source.cast::<PyMapping>().is_ok()
                || source.hasattr("columns")?;
            let expected = "an iterable of messages, or a table with `__arrow_c_stream__`";
            let items = (source.try_iter().ok().filter(|_| !single))
                .ok_or_else(|| wrong_type("rows", expected, source))?;
            let at_hand = source.is_instance_of::<PyList>() || source.is_instance_of::<PyTuple>();
            self.source = Source::Items(items.unbind(), (!at_hand).then(Turn::new));
        }
        Ok(())
    }

    fn step(&mut self, py: Python<'_>) -> PyResult<()> {
        match &mut self.source {
            Source::Items(items, turn) => {
                let (mut items, mut chunk) = (items.bind(py).clone(), BatchBuilder::default());
                let used_up = loop {
                    let added = match items.next() {
                        None => break Ok(true),
                        Some(Err(error)) => break Err(error),
                        Some(Ok(item)) => self.shape.add(&item, &mut chunk),
                    };
                    if let Err(error) = added {
                        break Err(error::within(py, error, place(self.count)));
                    }
                    self.count += 1;
                    if chunk.memory() >= CHUNK_BYTES || turn.as_mut().is_some_and(Turn::over) {
                        break Ok(false);
                    }
                };
                self.made.extend((!chunk.is_empty()).then(|| chunk.finish()));
                if used_up? {
                    self.source = Source::UsedUp;
                }
            }
            Source::Table(stream, rest) => {
                let next = rest.take().map(Ok).or_else(|| py.detach(|| stream.lock().next()));
                let Some(table) = next.transpose().map_err(arrow_failure)? else {
                    self.source = Source::UsedUp;
                    return Ok(());
                };
                let count = table.num_rows().min(TABLE_STEP);
                let left = table.num_rows() - count;
                *rest = (left > 0).then(|| table.slice(count, left));
                let Self { shape, made, .. } = &mut *self;
                let converted = py.detach(|| shape.add_table(&table.slice(0, count), made));
                converted.map_err(|error| raise(error.named(|row| place(self.count + row))))?;
                self.count += count;
            }
            Source::UsedUp => {}
        }
        Ok(())
    }
}

fn place(index: usize) -> String {
    format!("the row at index {index}")
}

impl Shape {
    #[inline]
    fn add(&mut self, item: &Bound<'_, PyAny>, chunk: &mut BatchBuilder) -> PyResult<()> {
        let field = |name: &Option<String>| name.as_ref().map(|name| field(item, name)).transpose();
        let key = field(&self.fields.key)?.map(|key| label("a key", &key)).transpose()?.flatten();
        let time = field(&self.fields.time)?.map(|time| self.time(&time)).transpose()?.flatten();
        self.converter.convert(item, &self.extras, |record| {
            let (key, time) = (key.as_deref().or(record.key), time.or(record.time));
            chunk.push(RecordRef { key, time, ..record });
        })
    }

    /// A missing value, such as `None` or `NaT`, is no time.
    fn time(&self, value: &Bound<'_, PyAny>) -> PyResult<Option<Time>> {
        match time_in_data("a time", value, self.fields.time_unit) {
            Err(_) if matches!(scalar_text("a time", value), Ok(None)) => Ok(None),
            time => time.map(Some),
        }
    }

    fn add_table(&self, table: &RecordBatch, made: &mut VecDeque<Batch>) -> Result<(), RowError> {
        let table = without_row_numbers(table);
        let mut add = |table: &RecordBatch| {
            let batches = ackline_table::to_messages(table, &self.fields)?;
            made.extend(batches.into_iter().map(|batch| self.extras.over_all(batch)));
            Ok(())
        };
        add(&table).or_else(|error: RowError| {
            add(&table.slice(0, error.row.unwrap_or(0)))?;
            Err(error)
        })
    }
}

fn field<'py>(row: &Bound<'py, PyAny>, name: &str) -> PyResult<Bound<'py, PyAny>> {
    let found = if row.cast::<PyMapping>().is_ok() {
        row.get_item(name)
    } else if row.hasattr("__dataclass_fields__")? {
        row.getattr(name)
    } else {
        return Err(wrong_type(
            "a row with a key_field or time_field",
            "a dict or a dataclass",
            row,
        ));
    };
    found.map_err(|_| named("DataError", format!("it has no field `{name}`")))
}

/// pandas exports the row numbers of a filtered or sorted frame as a column that the frame lacks.
fn without_row_numbers(table: &RecordBatch) -> RecordBatch {
    let mut table = table.clone();
    let schema = table.schema();
    if let Some((index, field)) = schema.column_with_name("__index_level_0__")
        && field.data_type().is_integer()
        && schema.metadata().contains_key("pandas")
    {
        table.remove_column(index);
    }
    table
}

#[pymethods]
impl Rows {
    /// Goes on with more rows, once these are used up.
    fn resume(&mut self, source: &Bound<'_, PyAny>) -> PyResult<()> {
        self.begin(source)
    }

    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__(&mut self, py: Python<'_>) -> PyResult<Option<Chunk>> {
        while self.made.is_empty() && !matches!(self.source, Source::UsedUp) {
            if let Err(error) = self.step(py) {
                (self.source, self.failure) = (Source::UsedUp, Some(error));
            }
        }
        match self.made.pop_front() {
            Some(batch) => Ok(Some(Chunk(batch))),
            None => self.failure.take().map_or(Ok(None), Err),
        }
    }
}
