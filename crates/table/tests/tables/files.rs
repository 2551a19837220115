use std::{io, sync::Arc};

use ackline_core::{Batch, Error, ErrorKind, Record, Time};
use ackline_table::{
    ParquetReader, ParquetWriter, RowOptions, TableOptions,
    arrow_array::{ArrayRef, Float64Array, RecordBatch},
};
use parquet::{
    arrow::ArrowWriter,
    data_type::{ByteArrayType, FixedLenByteArrayType, Int96, Int96Type},
    file::writer::SerializedFileWriter,
    schema::parser::parse_message_type,
};

use crate::{assert_says, batch, values};

pub fn written(batches: &[Batch], options: TableOptions) -> (Vec<u8>, Vec<String>) {
    let (mut writer, mut file) = (ParquetWriter::new(options).unwrap(), Vec::new());
    batches.iter().for_each(|batch| writer.push(batch).unwrap());
    let notices = writer.finish(&mut file).unwrap();
    (file, notices)
}

pub fn read(file: &[u8]) -> Result<Vec<String>, Error> {
    let batches: Result<Vec<_>, _> =
        ParquetReader::from_stream(file, RowOptions::default())?.collect();
    Ok(values(&batches?))
}

#[test]
fn the_last_message_can_still_add_a_field_and_change_a_type() {
    let padding = "x".repeat(200);
    let early: Vec<_> = (0..30_000).map(|n| format!(r#"{{"id":{n},"p":"{padding}"}}"#)).collect();
    let last = r#"{"id":"last","p":"","late":{"x":[18446744073709551615],"e":{}}}"#;
    let (file, notices) = written(&[batch(&early), batch(&[last])], TableOptions::default());
    let expected =
        early.iter().map(|row| row.replace('}', r#","late":null}"#)).chain([last.into()]);
    assert!(read(&file).unwrap().into_iter().eq(expected));
    assert_says(notices.concat(), &["`id`"]);
}

#[test]
fn keys_and_times_survive_a_file_even_if_only_a_late_key_is_binary() {
    let record =
        |key: &'static [u8]| Record::new("{}").key(key).time(Time::from_nanos(123_456_789));
    let records = [record(b"text"), record(b"\xff")];
    let batches = records.each_ref().map(|record| [record].into_iter().collect());
    let (key, time) = (Some("k".to_owned()), Some("t".to_owned()));
    let options = TableOptions { key: key.clone(), time: time.clone(), ..TableOptions::default() };
    let file = written(&batches, options).0;
    let mut reader =
        ParquetReader::from_stream(&file[..], RowOptions { key, time, time_unit: None }).unwrap();
    let back = reader.next().unwrap().unwrap();
    assert!(
        back.iter().map(|m| (m.key, m.time)).eq(records.iter().map(|r| (r.key.as_deref(), r.time)))
    );
}

#[test]
fn a_refused_batch_leaves_no_trace_in_the_file() {
    let (mut writer, mut file) = (ParquetWriter::new(TableOptions::default()).unwrap(), Vec::new());
    writer.push(&batch(&[r#"{"a":1}"#])).unwrap();
    let mut bad = vec![r#"{"a":"x","b":1}"#; 2000];
    bad.push("oops");
    assert_eq!(writer.push(&batch(&bad)).unwrap_err().row, Some(2000));
    assert_eq!(writer.finish(&mut file).unwrap(), [""; 0]);
    assert_eq!(read(&file).unwrap(), [r#"{"a":1}"#]);
}

#[test]
fn no_messages_or_no_fields_still_make_a_file_with_every_row() {
    assert_eq!(read(&written(&[], TableOptions::default()).0).unwrap(), [""; 0]);
    let file = written(&[batch(&["{}", "{}"])], TableOptions::default()).0;
    assert_eq!(read(&file).unwrap(), [r#"{"data":null}"#; 2]);
}

#[test]
fn a_full_disk_is_an_error() {
    let mut writer = ParquetWriter::new(TableOptions::default()).unwrap();
    writer.push(&batch(&[r#"{"a":1}"#])).unwrap();
    assert_eq!(writer.finish(io::Cursor::new([0; 64])).unwrap_err().kind(), ErrorKind::Io);
}

#[test]
fn a_bad_row_comes_after_the_rows_before_it_and_is_named() {
    let floats = (0..3000).map(|n| if n == 2500 { f64::INFINITY } else { 1.0 });
    let column: ArrayRef = Arc::new(Float64Array::from_iter_values(floats));
    let table = RecordBatch::try_from_iter([("a", column)]).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), table.schema(), None).unwrap();
    writer.write(&table).unwrap();
    let file = writer.into_inner().unwrap();
    let mut items: Vec<_> =
        ParquetReader::from_stream(&file[..], RowOptions::default()).unwrap().collect();
    assert_says(items.pop().unwrap().unwrap_err(), &["row 2501: field `a`"]);
    assert_eq!(items.into_iter().map(|batch| batch.unwrap().len()).sum::<usize>(), 2500);
}

#[test]
fn the_json_uuids_enums_and_timestamps_of_other_writers_keep_their_meaning() {
    let schema = "message m { required binary j (JSON); required binary e (ENUM); \
                  required fixed_len_byte_array(16) u (UUID); required int96 t; }";
    let schema = Arc::new(parse_message_type(schema).unwrap());
    let mut writer = SerializedFileWriter::new(Vec::new(), schema, Arc::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    macro_rules! column {
        ($type:ty, $value:expr) => {
            let mut column = group.next_column().unwrap().unwrap();
            column.typed::<$type>().write_batch(&[$value], None, None).unwrap();
            column.close().unwrap();
        };
    }
    column!(ByteArrayType, "[1]".into());
    column!(ByteArrayType, "RED".into());
    column!(FixedLenByteArrayType, vec![0x11; 16].into());
    column!(Int96Type, Int96::from(vec![0, 0, 5_373_484]));
    group.close().unwrap();
    assert_eq!(
        read(&writer.into_inner().unwrap()).unwrap(),
        [
            r#"{"j":[1],"e":"RED","u":"11111111-1111-1111-1111-111111111111","t":"9999-12-31T00:00:00"}"#
        ]
    );
}

#[test]
fn a_file_that_is_cut_or_is_not_parquet_is_refused() {
    let file = written(&[batch(&[r#"{"a":1}"#])], TableOptions::default()).0;
    for bad in [&file[..file.len() - 7], b"", b"a,b\n1,2\n"] {
        assert_says(read(bad).unwrap_err(), &["as Parquet"]);
    }
}

#[test]
fn damage_anywhere_never_panics() {
    let rows = [r#"{"a":1,"s":"x","l":[1.5,null]}"#, r#"{"a":2,"o":{"b":true}}"#];
    let file = written(&[batch(&rows)], TableOptions::default()).0;
    let refused = (0..file.len()).filter(|at| {
        let mut damaged = file.clone();
        damaged[*at] ^= 0x15;
        read(&damaged).is_err()
    });
    assert!(refused.count() > 0);
}

#[test]
fn the_months_of_an_interval_are_never_dropped() {
    let file = |months: u8| {
        let schema = "message m { required fixed_len_byte_array(12) i (INTERVAL); }";
        let schema = Arc::new(parse_message_type(schema).unwrap());
        let mut writer = SerializedFileWriter::new(Vec::new(), schema, Arc::default()).unwrap();
        let mut group = writer.next_row_group().unwrap();
        let mut column = group.next_column().unwrap().unwrap();
        let value = vec![months, 0, 0, 0, 2, 0, 0, 0, 250, 0, 0, 0].into();
        column.typed::<FixedLenByteArrayType>().write_batch(&[value], None, None).unwrap();
        column.close().unwrap();
        group.close().unwrap();
        writer.into_inner().unwrap()
    };
    assert_eq!(read(&file(0)).unwrap(), [r#"{"i":"P0M2DT0.25S"}"#]);
    assert_says(read(&file(1)).unwrap_err(), &["\"i\"", "months"]);
}
