//! JSON messages as Arrow tables and Parquet files, and back.
//!
//! ```
//! use ackline_core::{Batch, Record};
//! use ackline_table::{RowOptions, TableOptions, Tabulator, to_messages};
//!
//! let records = [Record::new(r#"{"id":1}"#), Record::new(r#"{"id":2,"late":true}"#)];
//! let batch: Batch = records.iter().collect();
//! let table = Tabulator::new(TableOptions::default())?.table(&[batch])?;
//! assert_eq!((table.num_rows(), table.num_columns()), (2, 2));
//!
//! let messages = to_messages(&table, &RowOptions::default())?;
//! assert_eq!(messages[0].get(0).value.unwrap(), br#"{"id":1,"late":null}"#);
//! # Ok::<(), ackline_core::Error>(())
//! ```

mod columns;
mod error;
mod parquet_reader;
mod parquet_writer;
mod rows;
mod scanner;
pub mod walk;

pub use arrow_array::{self, RecordBatch};
pub use arrow_schema;
pub use columns::{TableOptions, Tabulator};
pub use error::RowError;
pub use parquet_reader::ParquetReader;
pub use parquet_writer::ParquetWriter;
pub use rows::{RowOptions, to_messages};

/// Arrow's extension type for a string column that holds JSON text.
const JSON_EXTENSION: &str = "arrow.json";

fn with_extension(mut field: arrow_schema::Field, name: &str) -> arrow_schema::Field {
    use arrow_schema::extension::{EXTENSION_TYPE_METADATA_KEY, EXTENSION_TYPE_NAME_KEY};
    field.metadata_mut().insert(EXTENSION_TYPE_NAME_KEY, name);
    field.metadata_mut().insert(EXTENSION_TYPE_METADATA_KEY, "");
    field
}
