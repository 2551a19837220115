//! Messages as a Parquet file.
//!
//! A file has one schema, and the last message can still add a field or change a type. So messages
//! wait in a temporary file while the schema is learnt, and become row groups at the end.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, BufWriter, Seek, Write},
};

use ackline_core::{Batch, BatchParts, Column, Error, ErrorKind, Result};
use arrow_buffer::ToByteSlice;
use parquet::{
    arrow::ArrowWriter, basic::Compression, errors::ParquetError,
    file::properties::WriterProperties,
};

use crate::{RowError, TableOptions, Tabulator};

/// The most rows that are converted at a time while the number of columns is not known.
const SLICE_ROWS: usize = 1024;
/// The cells and the bytes of messages at which a table is cut.
const TABLE_CELLS: usize = 1 << 20;
const TABLE_BYTES: usize = 4 << 20;
/// A row group is held in memory until it is written.
const ROW_GROUP_BYTES: usize = 64 << 20;

/// Writes messages as the rows of one Parquet file, in bounded memory. It blocks on the disk.
///
/// Nothing is written before [`finish`](Self::finish), so no message may be acked before that.
pub struct ParquetWriter {
    options: TableOptions,
    tabulator: Tabulator,
    spool: BufWriter<File>,
    /// Why the spool may end in part of a batch.
    broken: Option<Error>,
    /// A refused batch may have left its fields in the schema.
    refused: bool,
}

impl ParquetWriter {
    /// Opens a temporary file, in `TMPDIR` or the platform's folder. It has no name, so nothing is
    /// left of it after a crash.
    pub fn new(options: TableOptions) -> Result<Self> {
        let tabulator = Tabulator::new(options.clone())?;
        let spool = BufWriter::with_capacity(1 << 16, tempfile::tempfile().map_err(spool_failed)?);
        Ok(Self { options, tabulator, spool, broken: None, refused: false })
    }

    /// Adds a row for each message. If one is refused, none of this batch is added, and the file
    /// can still be finished.
    pub fn push(&mut self, batch: &Batch) -> Result<(), RowError> {
        let slices = (0..batch.len()).step_by(SLICE_ROWS);
        let slices =
            slices.map(|first| (first, batch.slice(first..batch.len().min(first + SLICE_ROWS))));
        let slices: Vec<_> = slices.collect();
        for (first, slice) in &slices {
            self.tabulator.table(std::slice::from_ref(slice)).map_err(|error| {
                self.refused = true;
                RowError { row: error.row.map(|row| first + row), ..error }
            })?;
        }
        if self.broken.is_none() {
            let saved = slices.iter().try_for_each(|(_, slice)| save(slice, &mut self.spool));
            self.broken = saved.err().map(spool_failed);
        }
        self.broken.clone().map_or(Ok(()), |error| Err(error.into()))
    }

    /// Writes the whole file and flushes `out`. Gives the [notices](Tabulator::take_notices).
    pub fn finish(mut self, mut out: impl Write + Send) -> Result<Vec<String>> {
        if let Some(error) = self.broken {
            return Err(error);
        }
        let mut spool = self.spool.into_inner().map_err(|e| spool_failed(e.into_error()))?;
        spool.rewind().map_err(spool_failed)?;
        let mut spool = BufReader::with_capacity(1 << 16, spool);
        if self.refused {
            self.tabulator = Tabulator::new(self.options.clone())?;
            while let Some(batch) = load(&mut spool).map_err(spool_failed)? {
                self.tabulator.table(&[batch])?;
            }
            spool.rewind().map_err(spool_failed)?;
        }

        // A file with no column cannot count its rows, and DuckDB does not open one.
        if self.tabulator.table(&[])?.num_columns() == 0 {
            self.tabulator =
                Tabulator::new(TableOptions { data: Some("data".into()), ..self.options })?;
        }
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        let schema = self.tabulator.table(&[])?.schema();
        let mut writer =
            ArrowWriter::try_new(&mut out, schema, Some(properties)).map_err(unwritable)?;
        let max_rows = TABLE_CELLS / self.tabulator.columns().max(1);
        let (mut batches, mut rows, mut bytes) = (Vec::new(), 0, 0);
        loop {
            let next = load(&mut spool).map_err(spool_failed)?;
            if next.is_none() || rows >= max_rows.max(1) || bytes >= TABLE_BYTES {
                writer.write(&self.tabulator.table(&batches)?).map_err(unwritable)?;
                (batches, rows, bytes) = (Vec::new(), 0, 0);
                if writer.memory_size() >= ROW_GROUP_BYTES {
                    writer.flush().map_err(unwritable)?;
                }
            }
            let Some(batch) = next else { break };
            (rows, bytes) = (rows + batch.len(), bytes + batch.memory());
            batches.push(batch);
        }
        writer.close().map_err(unwritable)?;
        out.flush().map_err(|error| Error::io("write the Parquet file", &error))?;
        Ok(self.tabulator.take_notices())
    }
}

fn spool_failed(cause: io::Error) -> Error {
    let folder = std::env::temp_dir();
    Error::io(format_args!("keep the rows in a temporary file in {}", folder.display()), &cause)
        .remedy("Set TMPDIR to a folder with room for all the messages")
}

fn unwritable(cause: ParquetError) -> Error {
    if let ParquetError::External(cause) = &cause
        && let Some(cause) = cause.downcast_ref::<io::Error>()
    {
        return Error::io("write the Parquet file", cause);
    }
    Error::new(ErrorKind::Data, format!("cannot write the Parquet file: {cause}"))
}

/// Writes the times and each column's ends and data, each after its length in bytes.
fn save(batch: &Batch, out: &mut impl Write) -> io::Result<()> {
    let mut block = |bytes: &[u8]| {
        out.write_all(&bytes.len().to_ne_bytes())?;
        out.write_all(bytes)
    };
    let BatchParts { values, keys, headers, times } = batch.parts();
    block(times.to_byte_slice())?;
    [values, keys, headers].into_iter().try_for_each(|column| {
        block(column.ends().to_byte_slice())?;
        block(column.data())
    })
}

fn load(spool: &mut impl BufRead) -> io::Result<Option<Batch>> {
    if spool.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut block = || {
        let mut length = 0_usize.to_ne_bytes();
        spool.read_exact(&mut length)?;
        let mut bytes = vec![0; usize::from_ne_bytes(length)];
        spool.read_exact(&mut bytes).map(|()| bytes)
    };
    let times = block()?.as_chunks().0.iter().copied().map(i64::from_ne_bytes).collect();
    let mut column = || -> io::Result<Column> {
        let ends = block()?.as_chunks().0.iter().copied().map(u32::from_ne_bytes).collect();
        Ok(Column::from_parts(block()?.into(), ends).ok_or(io::ErrorKind::InvalidData)?)
    };
    let parts = BatchParts { values: column()?, keys: column()?, headers: column()?, times };
    Ok(Some(Batch::from_parts(parts).ok_or(io::ErrorKind::InvalidData)?))
}
