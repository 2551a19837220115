//! Rows to messages.

mod encoder;

use ackline_core::{Batch, BatchBuilder, Error, RecordRef, Time, TimeUnit};
use arrow_array::{Array, ArrayRef, RecordBatch, cast::AsArray};
use arrow_schema::{DataType, Field};

use crate::{
    RowError,
    error::{Fault, excerpt},
    scanner::Scanner,
};

/// The memory at which a batch of messages is cut.
const BATCH_BYTES: usize = 1 << 20;

/// A larger value might, with the rows before it, pass the 2 GiB that a batch can hold.
const MAX_ROW_BYTES: usize = 1 << 30;

/// Where the messages of a table get their keys and times. Those columns stay in the value too.
#[derive(Clone, Debug, Default)]
pub struct RowOptions {
    /// The column of keys. Strings and bytes are taken as they are, and anything else as the text
    /// that it has in the value. A null is no key.
    pub key: Option<String>,
    /// The column of times: timestamps, dates, text or numbers. UTC applies where it has no zone. A
    /// null is no time.
    pub time: Option<String>,
    /// What the numbers of the time column count. Without it, their size tells.
    pub time_unit: Option<TimeUnit>,
}

/// A message for each row, whose value is a JSON object with every column. If any row cannot be
/// written, none is returned.
pub fn to_messages(table: &RecordBatch, options: &RowOptions) -> Result<Vec<Batch>, RowError> {
    let mut encode = encoder::object(table.schema_ref().fields(), table.columns())?;
    let key = options.key.as_deref().map(|name| column(table, name, "keys")).transpose()?;
    let time = options.time.as_deref().map(|name| column(table, name, "times")).transpose()?;
    let mut keys = key.as_ref().map(|(field, array)| Cells::new(field, array)).transpose()?;
    let mut times = time.as_ref().map(|(field, array)| Cells::new(field, array)).transpose()?;

    let (mut batches, mut batch, mut value) = (Vec::new(), BatchBuilder::default(), Vec::new());
    for row in 0..table.num_rows() {
        let mut add = || {
            value.clear();
            encode(row, &mut value)?;
            if value.len() > MAX_ROW_BYTES {
                return Err(Fault::new("the row is larger than 1 GiB"));
            }
            let mut message = RecordRef::new(&value);
            if let Some(keys) = &mut keys {
                message.key = keys.bytes(row)?;
            }
            if let Some(times) = &mut times {
                let name = times.field.name();
                message.time = times.time(row, options.time_unit).map_err(|f| f.within(name))?;
            }
            batch.push(message);
            Ok(())
        };
        add().map_err(|fault| fault.at(row))?;
        if batch.memory() >= BATCH_BYTES || row + 1 == table.num_rows() {
            batches.push(batch.finish());
        }
    }
    Ok(batches)
}

/// A column by name, with the several layouts of bytes made one.
fn column<'a>(
    table: &'a RecordBatch,
    name: &str,
    what: &str,
) -> Result<(&'a Field, ArrayRef), Fault> {
    let Some((index, field)) = table.schema_ref().column_with_name(name) else {
        let names: Vec<_> = table.schema_ref().fields().iter().map(|f| excerpt(f.name())).collect();
        return Err(Error::usage(format!("there is no column `{name}` to take {what} from"))
            .remedy(format!("The columns are {}", names[..names.len().min(50)].join(", ")))
            .into());
    };
    let kind = match field.data_type() {
        DataType::Dictionary(_, values) => values,
        kind => kind,
    };
    let array = table.column(index);
    if kind.is_binary() && field.extension_type_name().is_none() {
        return Ok((field, arrow_cast::cast(array, &DataType::LargeBinary)?));
    }
    Ok((field, array.clone()))
}

/// The cells of a column of keys or times.
struct Cells<'a> {
    field: &'a Field,
    array: &'a dyn Array,
    encode: encoder::Encoder<'a>,
    ticks: Option<(arrow_buffer::ScalarBuffer<i64>, arrow_schema::TimeUnit)>,
    json: Vec<u8>,
    text: Vec<u8>,
}

impl<'a> Cells<'a> {
    fn new(field: &'a Field, array: &'a dyn Array) -> Result<Self, Fault> {
        let ticks = match array.data_type() {
            DataType::Timestamp(unit, _) => Some((encoder::counts(array), *unit)),
            _ => None,
        };
        let encode = encoder::nullable(field, array)?;
        Ok(Self { field, array, encode, ticks, json: Vec::new(), text: Vec::new() })
    }

    fn bytes(&mut self, row: usize) -> Result<Option<&[u8]>, Fault> {
        if let Some(bytes) = self.array.as_binary_opt::<i64>() {
            return Ok(bytes.is_valid(row).then(|| bytes.value(row)));
        }
        self.json.clear();
        (self.encode)(row, &mut self.json)?;
        Ok(match self.json.as_slice() {
            b"null" => None,
            [b'"', ..] => {
                self.text.clear();
                Scanner::new(&String::from_utf8_lossy(&self.json), 0).string(&mut self.text)?;
                Some(&self.text)
            }
            // pandas makes a column of integers floats once it has a null, and a key must not
            // depend on that.
            json => Some(
                json.strip_suffix(b".0")
                    .filter(|_| self.array.data_type().is_floating())
                    .unwrap_or(json),
            ),
        })
    }

    fn time(&mut self, row: usize, unit: Option<TimeUnit>) -> Result<Option<Time>, Fault> {
        if let Some((counts, tick)) = self.ticks.as_ref().filter(|_| self.array.is_valid(row)) {
            let nanos = i64::try_from(encoder::duration(counts[row], *tick).as_nanos()).ok();
            let time = nanos.filter(|nanos| *nanos != Batch::NO_TIME).map(Time::from_nanos);
            return time
                .map(Some)
                .ok_or_else(|| Fault::new("the time is not between 1678 and 2261"));
        }
        let Some(text) = self.bytes(row)? else { return Ok(None) };
        Time::parse(&String::from_utf8_lossy(text), unit)
            .map(Some)
            .map_err(|error| Fault::new(error.to_string().trim_end_matches('.')))
    }
}
