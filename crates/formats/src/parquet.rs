//! Parquet, through `ackline-table`.

use std::{
    fs::File,
    io::{self, Write},
};

use ackline_core::{Batch, Error, RecordRef, Result};
use ackline_table::{ParquetReader, ParquetWriter, RowError, RowOptions, TableOptions};

use crate::{EncodeOptions, collect::Collector};

pub(crate) fn read(file: &File, out: &mut Collector<'_>) -> Result<()> {
    let file = file.try_clone().map_err(|cause| Error::io("read it", &cause))?;
    out.unit = "row";
    let mut row = 0;
    for batch in ParquetReader::open(file, RowOptions::default())? {
        // The reader's errors name their own row.
        out.line = 0;
        for record in batch?.iter() {
            row += 1;
            out.line = row;
            out.push(record)?;
        }
    }
    Ok(())
}

/// Gathers rows, and prints the whole file at the end.
pub(crate) struct Printer(Result<ParquetWriter>);

impl Printer {
    pub fn new(options: EncodeOptions) -> Self {
        let EncodeOptions { fields, max_depth, columns, .. } = options;
        let fields = Some(fields).filter(|fields| !fields.is_empty());
        Self(ParquetWriter::new(TableOptions { fields, max_depth, ..columns }))
    }

    pub fn print<'a>(
        &mut self,
        records: impl Iterator<Item = RecordRef<'a>>,
    ) -> Result<(), (usize, Error)> {
        let writer = self.0.as_mut().map_err(|error| (0, error.clone()))?;
        let batch: Batch = records.collect();
        let Err(RowError { row, error }) = writer.push(&batch) else { return Ok(()) };
        let good = row.filter(|row| writer.push(&batch.slice(0..*row)).is_ok());
        Err((good.unwrap_or(0), error))
    }

    pub fn finish(self, out: &mut (dyn Write + Send)) -> io::Result<Vec<String>> {
        let mut out = Watched { out, failure: None };
        let finished = self.0.and_then(|writer| writer.finish(&mut out));
        finished.map_err(|error| out.failure.unwrap_or_else(|| io::Error::other(error)))
    }
}

/// Keeps a failed write as it was, since the caller treats a closed pipe apart.
struct Watched<'a> {
    out: &'a mut (dyn Write + Send),
    failure: Option<io::Error>,
}

impl Write for Watched<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.out.write_all(bytes).map(|()| bytes.len());
        written.map_err(|cause| self.failure.insert(cause).kind().into())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
