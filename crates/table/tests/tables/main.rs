//! Messages to tables and back, through the public interface.

mod columns;
mod files;
mod random;
mod rows;
mod schemas;

use ackline_core::{Batch, Error, RecordRef};
use ackline_table::{RecordBatch, RowOptions, TableOptions, Tabulator, to_messages};

fn batch(values: &[impl AsRef<[u8]>]) -> Batch {
    values.iter().map(|value| RecordRef::new(value.as_ref())).collect()
}

/// The table of these values, and its notices.
fn tabulate(
    values: &[impl AsRef<[u8]>],
    options: TableOptions,
) -> Result<(RecordBatch, Vec<String>), Error> {
    let mut tabulator = Tabulator::new(options)?;
    Ok((tabulator.table(&[batch(values)])?, tabulator.take_notices()))
}

fn values(batches: &[Batch]) -> Vec<String> {
    let text = |message: RecordRef<'_>| String::from_utf8(message.value.unwrap().into()).unwrap();
    batches.iter().flat_map(Batch::iter).map(text).collect()
}

fn json(table: &RecordBatch) -> Vec<String> {
    values(&to_messages(table, &RowOptions::default()).unwrap())
}

#[track_caller]
fn assert_says(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    assert!(parts.iter().all(|part| text.contains(part)), "{text:?} lacks one of {parts:?}");
}
