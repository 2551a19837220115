use std::sync::Arc;

use ackline_core::ErrorKind;
use ackline_table::{
    TableOptions, Tabulator,
    arrow_schema::{
        DataType::{self, *},
        Field, Schema,
        TimeUnit::*,
        UnionFields, UnionMode,
    },
};

use crate::{assert_says, json, tabulate};

fn with(fields: Vec<Field>) -> TableOptions {
    TableOptions { schema: Some(Arc::new(Schema::new(fields))), ..TableOptions::default() }
}

fn map_of(values: DataType) -> DataType {
    let (key, value) = (Field::new("key", Utf8, false), Field::new("value", values, true));
    Field::new_map("", "entries", key, value, false, true).data_type().clone()
}

fn rows(value: &str) -> [String; 2] {
    [r#"{"a":null}"#.into(), format!(r#"{{"a":{value}}}"#)]
}

#[test]
fn values_take_the_types_of_the_schema() {
    let paris = Some("Europe/Paris".into());
    for (kind, input, output) in [
        (Int8, "-128", "-128"),
        (Int32, "3.0", "3"),
        (Int64, r#""9007199254740993""#, "9007199254740993"),
        (UInt64, "18446744073709551615", "18446744073709551615"),
        (Float32, "0.1", "0.1"),
        (Float64, "3", "3.0"),
        (Boolean, "false", "false"),
        (Utf8, "1.50", r#""1.50""#),
        (Utf8View, r#"{"x":1}"#, r#""{\"x\":1}""#),
        (Decimal128(30, 2), "1234567890123456789012.10", "1234567890123456789012.10"),
        (Decimal128(5, 2), "1250e-3", "1.25"),
        (Date32, r#""2018-02-03T00:00:00""#, r#""2018-02-03""#),
        (Time64(Microsecond), r#""12:30:01.500""#, r#""12:30:01.500""#),
        (Timestamp(Millisecond, None), "1517616000001", r#""2018-02-03T00:00:00.001""#),
        (Timestamp(Second, None), r#""9999-12-31 23:59:59""#, r#""9999-12-31T23:59:59""#),
        (
            Timestamp(Microsecond, paris),
            r#""2018-02-03T00:00:00Z""#,
            r#""2018-02-03T01:00:00+01:00""#,
        ),
        (Duration(Millisecond), r#""PT1.5S""#, r#""PT1.5S""#),
        (Binary, r#""/wA=""#, r#""/wA=""#),
        (Dictionary(Box::new(Int8), Box::new(Utf8)), r#""x""#, r#""x""#),
        (DataType::new_large_list(Int8, true), "[1,null]", "[1,null]"),
        (DataType::new_fixed_size_list(Float32, 2, true), "[1.5,2.5]", "[1.5,2.5]"),
        (map_of(Int8), r#"{"x":1,"y":null}"#, r#"{"x":1,"y":null}"#),
        (Struct(vec![Field::new("x", Int8, false)].into()), r#"{"x":1}"#, r#"{"x":1}"#),
    ] {
        let options = with(vec![Field::new("a", kind.clone(), true)]);
        let schema = options.schema.clone().unwrap();
        let (table, _) = tabulate(&rows(input), options).unwrap_or_else(|e| panic!("{kind}: {e}"));
        assert_eq!((table.schema(), json(&table)), (schema, rows(output).into()));
    }
}

#[test]
fn what_a_type_would_round_or_cut_is_an_error_that_names_the_message() {
    for (kind, input) in [
        (Int8, "128"),
        (Int64, "1.5"),
        (Int64, r#""one""#),
        (UInt8, "-1"),
        (Float32, "1e39"),
        (Float64, "true"),
        (Boolean, "2"),
        (Null, "1"),
        (Decimal128(5, 2), "1.005"),
        (Decimal128(5, 2), "1000"),
        (Date32, r#""2018-02-03T12:00:00""#),
        (Time32(Second), r#""12:30:01.5""#),
        (Timestamp(Second, None), r#""2018-02-03T00:00:00.5Z""#),
        (Timestamp(Nanosecond, None), r#""9999-12-31T00:00:00Z""#),
        (Binary, r#""not base64""#),
        (DataType::new_list(Int8, true), "1"),
        (DataType::new_list(Int8, true), "[1,2,3,300]"),
        (DataType::new_list(Int8, false), "[null]"),
        (DataType::new_fixed_size_list(Int8, 2, true), "[1]"),
        (map_of(Int8), r#"{"x":1,"y":2,"z":300}"#),
        (Struct(vec![Field::new("x", Int8, false)].into()), "{}"),
    ] {
        let result = tabulate(&rows(input), with(vec![Field::new("a", kind.clone(), true)]));
        let error = result.err().unwrap_or_else(|| panic!("{kind} took {input}"));
        assert_says(error, &["row 2: field `a"]);
    }
}

#[test]
fn a_field_outside_the_schema_is_reported_unless_a_field_list_chose() {
    let input = [r#"{"a":1,"b":2,"c":3}"#];
    let options = with(vec![Field::new("a", Float64, true)]);
    let (table, notices) = tabulate(&input, options.clone()).unwrap();
    assert_eq!(json(&table), [r#"{"a":1.0}"#]);
    assert_says(notices.concat(), &["`b`, `c`"]);

    let chosen = TableOptions { fields: Some(vec!["b".into(), "a".into()]), ..options };
    let (table, notices) = tabulate(&input, chosen).unwrap();
    assert_eq!((json(&table), notices), (vec![r#"{"b":2,"a":1.0}"#.into()], vec![]));
}

#[test]
fn an_inferred_schema_given_back_makes_the_same_table() {
    let input = [
        r#"{"a":1,"m":1,"l":[{"x":0.5}],"n":null,"e":{}}"#,
        r#"{"m":"1","u":18446744073709551615}"#,
    ];
    let (table, _) = tabulate(&input, TableOptions::default()).unwrap();
    let options = TableOptions { schema: Some(table.schema()), ..TableOptions::default() };
    assert_eq!(tabulate(&input, options).unwrap().0, table);
}

#[test]
fn a_schema_that_cannot_work_is_refused_before_any_message() {
    let union = Field::new("a", Union(UnionFields::empty(), UnionMode::Dense), true);
    for fields in [vec![union], vec![Field::new("a", Int8, true); 2]] {
        let error = Tabulator::new(with(fields)).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Usage);
        assert_says(error, &["`a`"]);
    }
}
