//! Arrow tables in and out, through the PyCapsule protocol, which needs no pyarrow.

use std::{ffi::CStr, sync::Arc};

use ackline::{Batch, Error, ErrorKind};
use ackline_table::{
    RecordBatch, RowError, TableOptions, Tabulator,
    arrow_array::{
        RecordBatchIterator,
        ffi::FFI_ArrowSchema,
        ffi_stream::{FFI_ArrowArrayStream, RecordBatchStreamReader},
    },
    arrow_schema::{ArrowError, Schema, SchemaRef},
};
use parking_lot::Mutex;
use pyo3::{
    prelude::*,
    types::{PyCapsule, PyString},
};

use crate::{
    arguments::count,
    error::{raise, usage, wrong_type},
    settings::{Settings, text},
};

const SCHEMA: &CStr = c"arrow_schema";
const STREAM: &CStr = c"arrow_array_stream";

/// An Arrow table, which polars, DuckDB, pyarrow and others take as it is, with no copy.
///
/// `to_arrow` gives one where pyarrow is not installed.
#[pyclass(frozen, module = "ackline")]
pub struct Table(RecordBatch);

#[pymethods]
impl Table {
    /// The number of rows.
    #[getter]
    fn num_rows(&self) -> usize {
        self.0.num_rows()
    }

    /// The number of columns.
    #[getter]
    fn num_columns(&self) -> usize {
        self.0.num_columns()
    }

    /// The names of the columns, in order.
    #[getter]
    fn column_names(&self) -> Vec<&String> {
        self.0.schema_ref().fields().iter().map(|field| field.name()).collect()
    }

    fn __len__(&self) -> usize {
        self.0.num_rows()
    }

    fn __arrow_c_schema__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let schema = FFI_ArrowSchema::try_from(&**self.0.schema_ref()).map_err(arrow_failure)?;
        PyCapsule::new_with_value(py, schema, SCHEMA)
    }

    #[pyo3(signature = (requested_schema=None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        // The protocol lets a producer pass over the request. The consumer then casts.
        drop(requested_schema);
        let batches = RecordBatchIterator::new([Ok(self.0.clone())], self.0.schema());
        PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(batches)), STREAM)
    }

    fn __repr__(&self) -> String {
        let fields = self.0.schema_ref().fields().iter();
        let columns: Vec<_> = fields.map(|f| format!("{}: {}", f.name(), f.data_type())).collect();
        format!("<ackline.Table of {} rows: {}>", self.0.num_rows(), columns.join(", "))
    }
}

pub fn arrow_failure(cause: ArrowError) -> PyErr {
    raise(Error::new(ErrorKind::Data, format!("the table cannot be exchanged: {cause}")))
}

/// The stream of `source`, if it is a table. A single column, such as a series, is none.
#[expect(unsafe_code)]
pub fn import_stream(source: &Bound<'_, PyAny>) -> PyResult<Option<RecordBatchStreamReader>> {
    let Some(export) = source.getattr_opt("__arrow_c_stream__")? else { return Ok(None) };
    let capsule = export.call0()?.cast_into::<PyCapsule>()?;
    let pointer = capsule.pointer_checked(Some(STREAM))?.cast();
    // SAFETY: a capsule of this name holds an ArrowArrayStream, which its consumer may move out.
    let stream = unsafe { FFI_ArrowArrayStream::from_raw(pointer.as_ptr()) };
    match source.py().detach(|| RecordBatchStreamReader::try_new(stream)) {
        Ok(reader) => Ok(Some(reader)),
        Err(_) if !source.hasattr("columns")? && source.hasattr("__iter__")? => Ok(None),
        Err(cause) => Err(arrow_failure(cause)),
    }
}

#[expect(unsafe_code)]
fn schema(name: &str, source: &Bound<'_, PyAny>) -> PyResult<SchemaRef> {
    let export = (source.getattr_opt("__arrow_c_schema__")?)
        .ok_or_else(|| wrong_type(name, "a pyarrow or polars Schema", source))?;
    let capsule = export.call0()?.cast_into::<PyCapsule>()?;
    // SAFETY: a capsule of this name holds an ArrowSchema, and outlives the reference.
    let schema: &FFI_ArrowSchema =
        unsafe { capsule.pointer_checked(Some(SCHEMA))?.cast().as_ref() };
    Schema::try_from(schema).map(Arc::new).map_err(|cause| usage(format!("{name}: {cause}")))
}

fn names(name: &str, value: &Bound<'_, PyAny>) -> PyResult<Vec<String>> {
    let items = value.try_iter().ok().filter(|_| !value.is_instance_of::<PyString>());
    let items = items.ok_or_else(|| wrong_type(name, "a list of names", value))?;
    items.map(|item| text("a field's name", &item?)).collect()
}

/// The options of one table.
pub struct Shape(TableOptions);

impl Shape {
    pub fn new(settings: &Settings<'_, '_>) -> PyResult<Self> {
        let mut options = TableOptions {
            schema: settings.get("schema", schema)?,
            fields: settings.get("fields", names)?,
            key: settings.get("key", text)?,
            time: settings.get("time", text)?,
            headers: settings.get("headers", text)?,
            data: settings.get("data", text)?,
            ..TableOptions::default()
        };
        settings.set("max_depth", count, &mut options.max_depth)?;
        settings.set("max_columns", count, &mut options.max_columns)?;
        Ok(Self(options))
    }

    fn parts(&self) -> impl PartialEq {
        let TableOptions { schema, fields, key, time, headers, data, max_depth, max_columns } =
            &self.0;
        (schema, fields, key, time, headers, data, max_depth, max_columns)
    }
}

/// Gives a reader's tables the same columns, for as long as they are asked for in the same way.
#[derive(Default)]
pub struct Tables(Mutex<Option<(Shape, Tabulator)>>);

impl Tables {
    pub fn make(&self, shape: Shape, records: &[Batch]) -> Result<(Table, Vec<String>), RowError> {
        // It is put back only after a success, so that a refused message leaves no column behind.
        let kept = self.0.lock().take().filter(|kept| kept.0.parts() == shape.parts());
        let mut tabulator = match kept {
            Some((_, tabulator)) => tabulator,
            None => Tabulator::new(shape.0.clone())?,
        };
        let made = (Table(tabulator.table(records)?), tabulator.take_notices());
        *self.0.lock() = Some((shape, tabulator));
        Ok(made)
    }
}
