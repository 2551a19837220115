//! Parquet files as messages.

use std::{fs::File, io, sync::Arc};

use ackline_core::{Batch, Error, ErrorKind, Result};
use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_schema::{DataType, Field, FieldRef, Schema};
use parquet::{
    arrow::arrow_reader::{
        ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
        ParquetRecordBatchReaderBuilder,
    },
    basic::{ConvertedType, LogicalType, Type},
    column::reader::ColumnReaderImpl,
    data_type::FixedLenByteArrayType,
    errors::ParquetError,
    file::{
        metadata::{ColumnChunkMetaData, ParquetMetaData},
        serialized_reader::SerializedPageReader,
    },
    schema::types::ColumnDescPtr,
};

use crate::{JSON_EXTENSION, RowOptions, to_messages, with_extension};

/// About how much of the file is decoded at a time.
const CHUNK_BYTES: i64 = 1 << 20;

/// Reads a Parquet file as batches of messages, a JSON object a row, in bounded memory. It blocks
/// on the file. After an error it gives nothing more.
pub struct ParquetReader {
    tables: Option<ParquetRecordBatchReader>,
    options: RowOptions,
    ready: std::vec::IntoIter<Batch>,
    /// Follows the rows before it, which are in `ready`.
    failure: Option<Error>,
    rows_read: usize,
    rows: u64,
}

impl ParquetReader {
    /// Reads the file's footer, and checks that its columns can be messages. A file that cannot
    /// seek, such as a pipe, is copied as [`from_stream`](Self::from_stream) does.
    pub fn open(file: File, options: RowOptions) -> Result<Self> {
        if !file.metadata().is_ok_and(|metadata| metadata.is_file()) {
            return Self::from_stream(file, options);
        }
        let plain =
            ArrowReaderMetadata::load(&file, ArrowReaderOptions::new()).map_err(unreadable)?;
        refuse_months(&file, plain.metadata())?;
        let mut leaves = plain.parquet_schema().columns().iter();
        let fields: Vec<_> =
            plain.schema().fields().iter().map(|f| refine(f, &mut leaves)).collect();
        let refined = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
        let metadata =
            ArrowReaderMetadata::try_new(plain.metadata().clone(), refined).map_err(unreadable)?;

        let groups = plain.metadata().row_groups();
        let row_bytes =
            groups.iter().map(|group| group.total_byte_size() / group.num_rows().max(1));
        let chunk = (CHUNK_BYTES / row_bytes.max().unwrap_or(1).max(1)).clamp(1, 1024);
        let tables = ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata)
            .with_batch_size(chunk as usize)
            .build()
            .map_err(unreadable)?;
        to_messages(&RecordBatch::new_empty(tables.schema()), &options)?;
        Ok(Self {
            tables: Some(tables),
            options,
            ready: Vec::new().into_iter(),
            failure: None,
            rows_read: 0,
            rows: plain.metadata().file_metadata().num_rows().max(0) as u64,
        })
    }

    /// Copies a stream to a temporary file first, since Parquet is read from its end.
    pub fn from_stream(mut stream: impl io::Read, options: RowOptions) -> Result<Self> {
        let copy = tempfile::tempfile().and_then(|mut file| {
            io::copy(&mut stream, &mut file)?;
            Ok(file)
        });
        Self::open(copy.map_err(|e| Error::io("copy the input to a temporary file", &e))?, options)
    }

    /// How many rows the file says that it has.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    fn convert(&mut self, table: &RecordBatch) {
        let first = self.rows_read;
        self.rows_read += table.num_rows();
        let batches = to_messages(table, &self.options).or_else(|error| {
            let good = table.slice(0, error.row.unwrap_or(0));
            self.failure = Some(error.named(|row| format!("row {}", first + row + 1)));
            to_messages(&good, &self.options)
        });
        self.ready = batches.unwrap_or_default().into_iter();
    }
}

impl Iterator for ParquetReader {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Result<Batch>> {
        loop {
            if let Some(batch) = self.ready.next() {
                return Some(Ok(batch));
            }
            if let Some(error) = self.failure.take() {
                self.tables = None;
                return Some(Err(error));
            }
            let (read, rows) = (self.rows_read, self.rows);
            match self.tables.as_mut()?.next() {
                Some(Ok(table)) => self.convert(&table),
                Some(Err(cause)) => {
                    self.failure = Some(unreadable(cause).context(format!("after row {read}")));
                }
                None if (read as u64) < rows => {
                    self.failure = Some(unreadable(format!("it holds {read} of its {rows} rows")));
                }
                None => return None,
            }
        }
    }
}

fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Data, format!("cannot read it as Parquet ({cause})"))
        .remedy("Check that it is a Parquet file, and a whole one")
}

/// The Arrow reader drops the months of an interval and keeps the rest.
fn refuse_months(file: &File, metadata: &ParquetMetaData) -> Result<()> {
    let has_months = |chunk: &ColumnChunkMetaData, rows: i64| -> Result<bool, ParquetError> {
        let pages =
            SerializedPageReader::new(Arc::new(file.try_clone()?), chunk, rows as usize, None)?;
        let mut column = ColumnReaderImpl::<FixedLenByteArrayType>::new(
            chunk.column_descr_ptr(),
            Box::new(pages),
        );
        loop {
            let (mut defined, mut repeated, mut values) = (Vec::new(), Vec::new(), Vec::new());
            let read =
                column.read_records(4096, Some(&mut defined), Some(&mut repeated), &mut values)?;
            let found = values.iter().any(|value| !value.data().starts_with(&[0; 4]));
            if found || read.0 == 0 {
                return Ok(found);
            }
        }
    };
    for group in metadata.row_groups() {
        for chunk in group.columns() {
            if chunk.column_descr().converted_type() == ConvertedType::INTERVAL
                && has_months(chunk, group.num_rows()).map_err(unreadable)?
            {
                let message = format!("column {} has intervals with months", chunk.column_path());
                return Err(Error::new(ErrorKind::Data, message + ", which cannot be read")
                    .remedy("Cast it to text when you write the file"));
            }
        }
    }
    Ok(())
}

/// Adds what the file says of its columns and the plain Arrow schema leaves out.
fn refine<'a>(field: &FieldRef, leaves: &mut impl Iterator<Item = &'a ColumnDescPtr>) -> FieldRef {
    let retyped = |kind| Field::clone(field).with_data_type(kind);
    Arc::new(match field.data_type() {
        DataType::Struct(fields) => {
            retyped(DataType::Struct(fields.iter().map(|field| refine(field, leaves)).collect()))
        }
        DataType::List(item) => retyped(DataType::List(refine(item, leaves))),
        DataType::LargeList(item) => retyped(DataType::LargeList(refine(item, leaves))),
        DataType::ListView(item) => retyped(DataType::ListView(refine(item, leaves))),
        DataType::LargeListView(item) => retyped(DataType::LargeListView(refine(item, leaves))),
        DataType::FixedSizeList(item, size) => {
            retyped(DataType::FixedSizeList(refine(item, leaves), *size))
        }
        DataType::Map(pairs, sorted) => retyped(DataType::Map(refine(pairs, leaves), *sorted)),
        kind => {
            match (leaves.next().map(|leaf| (leaf.logical_type_ref(), leaf.physical_type())), kind)
            {
                (Some((Some(LogicalType::Json), _)), _) => {
                    with_extension(Field::clone(field), JSON_EXTENSION)
                }
                (Some((Some(LogicalType::Uuid), _)), _) => {
                    with_extension(Field::clone(field), "arrow.uuid")
                }
                (Some((Some(LogicalType::Enum), _)), DataType::Binary) => retyped(DataType::Utf8),
                // Spark's timestamps have microseconds, and in nanoseconds the year 9999 would wrap.
                (Some((_, Type::INT96)), DataType::Timestamp(_, zone)) => {
                    retyped(DataType::Timestamp(arrow_schema::TimeUnit::Microsecond, zone.clone()))
                }
                _ => Field::clone(field),
            }
        }
    })
}
