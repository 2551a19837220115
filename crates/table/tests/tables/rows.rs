use std::sync::Arc;

use ackline_core::{Batch, Error, Time, TimeUnit};
use ackline_table::{
    RowOptions,
    arrow_array::{builder::*, types::*, *},
    arrow_schema::{Field, Schema},
    to_messages,
};

use crate::{assert_says, json, values};

fn table(array: impl Array + 'static) -> RecordBatch {
    RecordBatch::try_from_iter([("a", Arc::new(array) as ArrayRef)]).unwrap()
}

fn extended(array: impl Array + 'static, name: &str) -> RecordBatch {
    let field = Field::new("a", array.data_type().clone(), true)
        .with_metadata([("ARROW:extension:name", name)]);
    RecordBatch::try_new(Arc::new(Schema::new(vec![field])), vec![Arc::new(array)]).unwrap()
}

#[test]
fn every_kind_of_column_becomes_json() {
    let mut map = MapBuilder::new(None, Int32Builder::new(), StringBuilder::new());
    map.keys().append_value(7);
    map.values().append_value("x");
    map.append(true).unwrap();
    let mut union = UnionBuilder::new_dense();
    union.append::<Int32Type>("i", 1).unwrap();
    union.append::<Float64Type>("f", 0.5).unwrap();
    let decimals = |scale| {
        Decimal128Array::from(vec![0, -123_456_789_012_345_678_901_234_567])
            .with_precision_and_scale(38, scale)
            .unwrap()
    };
    let uuid = FixedSizeBinaryArray::try_from_iter([(0..16).collect::<Vec<u8>>()].iter()).unwrap();
    let lists = [Some(vec![Some(9)]), Some(vec![Some(1), None]), None];
    let times = TimestampSecondArray::from(vec![0, 1_530_000_000, -5_000_000_000]);

    for (table, expected) in [
        (
            table(StringViewArray::from(vec![Some("a \"long\" é\ntext"), None])),
            r#""a \"long\" é\ntext"|null"#,
        ),
        (
            table(DictionaryArray::<Int8Type>::from_iter([Some("x"), None, Some("x")])),
            r#""x"|null|"x""#,
        ),
        (table(DictionaryArray::<Int8Type>::from_iter([None::<&str>])), "null"),
        (table(RunArray::<Int16Type>::from_iter([Some("x"), Some("x"), None])), r#""x"|"x"|null"#),
        (table(UInt64Array::from(vec![u64::MAX])), "18446744073709551615"),
        (table(Float32Array::from(vec![0.1, f32::NAN, 2.0])), "0.1|null|2.0"),
        (table(decimals(2)), "0.00|-1234567890123456789012345.67"),
        (table(decimals(-2)), "0|-12345678901234567890123456700"),
        (table(Date32Array::from(vec![17_565])), r#""2018-02-03""#),
        (table(Date64Array::from(vec![86_400_000])), r#""1970-01-02""#),
        (table(TimestampNanosecondArray::from(vec![1])), r#""1970-01-01T00:00:00.000000001""#),
        (
            table(times.with_timezone("America/New_York").slice(1, 2)),
            r#""2018-06-26T04:00:00-04:00"|"1811-07-23T15:06:40Z""#,
        ),
        (table(DurationMillisecondArray::from(vec![90_500])), r#""PT1M30.5S""#),
        (table(BinaryViewArray::from(vec![&b"\xff\x00"[..], b""])), r#""/wA="|"""#),
        (
            table(LargeListArray::from_iter_primitive::<Int8Type, _, _>(lists).slice(1, 2)),
            "[1,null]|null",
        ),
        (table(map.finish()), r#"{"7":"x"}"#),
        (table(union.build().unwrap()), "1|0.5"),
        (table(NullArray::new(1)), "null"),
        (extended(uuid, "arrow.uuid"), r#""00010203-0405-0607-0809-0a0b0c0d0e0f""#),
        (extended(StringArray::from(vec!["{\"x\":\n1}"]), "arrow.json"), r#"{"x":1}"#),
    ] {
        let expected: Vec<_> = expected.split('|').map(|a| format!(r#"{{"a":{a}}}"#)).collect();
        assert_eq!(json(&table), expected);
    }
}

#[test]
fn what_json_cannot_hold_is_an_error_that_names_its_row_and_column() {
    for (table, cause) in [
        (table(Float64Array::from(vec![1.0, f64::INFINITY])), "infinite"),
        (table(Date32Array::from(vec![0, i32::MAX])), "calendar"),
        (table(TimestampSecondArray::from(vec![0, i64::MAX]).with_timezone("UTC")), "calendar"),
        (extended(StringArray::from(vec!["1", r#"1,"admin":true"#]), "arrow.json"), "not valid"),
    ] {
        let error = to_messages(&table, &RowOptions::default()).unwrap_err();
        assert_says(Error::from(error), &["row 2: field `a`", cause]);
    }
    let ones: ArrayRef = Arc::new(Int64Array::from(vec![1]));
    let twice = RecordBatch::try_from_iter([("a", ones.clone()), ("a", ones)]).unwrap();
    for table in [twice, extended(Int64Array::from(vec![1]), "pandas.period")] {
        assert_says(to_messages(&table, &RowOptions::default()).unwrap_err().error, &["`a`"]);
    }
}

#[test]
fn a_key_is_the_same_whatever_type_its_column_has() {
    let options = RowOptions { key: Some("a".into()), ..RowOptions::default() };
    for (table, key) in [
        (table(StringViewArray::from(vec![Some("é\"7"), None])), "é\"7".as_bytes()),
        (table(DictionaryArray::<Int8Type>::from_iter([Some("null"), None])), b"null"),
        (table(BinaryArray::from(vec![Some(&b"\xff"[..]), None])), b"\xff"),
        (table(Int8Array::from(vec![Some(7), None])), b"7"),
        (table(Float64Array::from(vec![7.0, f64::NAN])), b"7"),
    ] {
        let batch = &to_messages(&table, &options).unwrap()[0];
        assert_eq!([batch.get(0).key, batch.get(1).key], [Some(key), None]);
    }
    let error =
        to_messages(&table(NullArray::new(0)), &RowOptions { key: Some("A".into()), ..options });
    assert_says(error.unwrap_err().error, &["no column `A`", "columns are a"]);
}

#[test]
fn a_time_comes_from_timestamps_dates_text_or_numbers() {
    let options = |time_unit| RowOptions { time: Some("a".into()), time_unit, key: None };
    let millis = || TimestampMillisecondArray::from(vec![Some(1_517_616_000_000), None]);
    for (table, unit) in [
        (table(millis()), None),
        (table(millis().with_timezone("Asia/Tokyo")), Some(TimeUnit::Seconds)),
        (table(Date32Array::from(vec![Some(17_565), None])), None),
        (table(StringArray::from(vec![Some("2018-02-03T01:00:00+01:00"), None])), None),
        (table(Float64Array::from(vec![1_517_616_000.0, f64::NAN])), Some(TimeUnit::Seconds)),
        (table(Int64Array::from(vec![Some(1_517_616_000_000_000), None])), None),
    ] {
        let batch = &to_messages(&table, &options(unit)).unwrap()[0];
        let expected = [Some(Time::from_millis(1_517_616_000_000)), None];
        assert_eq!([batch.get(0).time, batch.get(1).time], expected);
    }
    for bad in
        [table(StringArray::from(vec!["soon"])), table(TimestampSecondArray::from(vec![1 << 36]))]
    {
        assert_says(
            Error::from(to_messages(&bad, &options(None)).unwrap_err()),
            &["row 1: field `a`"],
        );
    }
}

#[test]
fn a_large_table_is_cut_into_batches_in_order() {
    let batches =
        to_messages(&table(Int32Array::from_iter_values(0..100_000)), &RowOptions::default());
    let batches = batches.unwrap();
    assert!(batches.len() > 1 && batches.iter().map(Batch::memory).all(|bytes| bytes < 2 << 20));
    assert!(values(&batches).into_iter().eq((0..100_000).map(|n| format!(r#"{{"a":{n}}}"#))));
}
