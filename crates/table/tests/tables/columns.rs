use ackline_core::{Batch, Error, Header, Record, Time};
use ackline_table::{
    TableOptions, Tabulator,
    arrow_array::{cast::AsArray, types::Float64Type},
    arrow_schema::DataType,
};

use crate::{assert_says, batch, json, tabulate};

fn defaults() -> TableOptions {
    TableOptions::default()
}

fn field_a(values: &[&str]) -> Vec<String> {
    values.iter().map(|value| format!(r#"{{"a":{value}}}"#)).collect()
}

#[test]
fn a_field_that_appears_late_gets_a_column() {
    let input = [r#"{"a":1,"o":{"x":1}}"#, "{}", r#"{"o":{"y":[{"z":true},{}]},"b":"é\n"}"#];
    let (table, notices) = tabulate(&input, defaults()).unwrap();
    assert_eq!(
        json(&table),
        [
            r#"{"a":1,"o":{"x":1,"y":null},"b":null}"#,
            r#"{"a":null,"o":null,"b":null}"#,
            r#"{"a":null,"o":{"x":null,"y":[{"z":true},{"z":null}]},"b":"é\n"}"#,
        ]
    );
    assert_eq!(notices, [""; 0]);
}

#[test]
fn numbers_get_the_narrowest_type_that_is_exact_in_either_order() {
    let nines = "9".repeat(38);
    for (values, kind) in [
        (["9007199254740993", "-9223372036854775808"], DataType::Int64),
        (["1", "18446744073709551615"], DataType::UInt64),
        (["-1", "18446744073709551615"], DataType::Decimal128(38, 0)),
        (["1", &nines], DataType::Decimal128(38, 0)),
        (["1", &format!("{nines}9")], DataType::Utf8),
        (["0.5", "9007199254740993"], DataType::Utf8),
        (["0.5", "1e999"], DataType::Utf8),
        (["0.1", "2.2250738585072014e-308"], DataType::Float64),
    ] {
        for input in [field_a(&values), field_a(&[values[1], values[0]])] {
            let (table, notices) = tabulate(&input, defaults()).unwrap();
            assert_eq!((table.column(0).data_type(), json(&table)), (&kind, input));
            assert_eq!(notices.len(), usize::from(kind == DataType::Utf8), "{values:?}");
        }
    }
}

#[test]
fn integers_beside_fractions_become_floats_and_pythons_nan_is_read() {
    let (table, _) =
        tabulate(&field_a(&["1", "2.5", "3", "-Infinity", "NaN"]), defaults()).unwrap();
    let floats = table.column(0).as_primitive::<Float64Type>().values();
    assert_eq!(floats[..4], [1.0, 2.5, 3.0, f64::NEG_INFINITY]);
    assert!(floats[4].is_nan());
}

#[test]
fn a_field_that_changes_type_keeps_every_value_as_written_and_is_reported_once() {
    let input = field_a(&["1.50", "null", r#""1.50""#, r#"{"x": [1]}"#, "true"]);
    let mut tabulator = Tabulator::new(defaults()).unwrap();
    let table = tabulator.table(&[batch(&input[..2]), batch(&input[2..])]).unwrap();
    assert_eq!(json(&table), input);
    assert_eq!(table.schema().field(0).extension_type_name(), Some("arrow.json"));
    assert_says(tabulator.take_notices().concat(), &["`a`", "several types"]);

    let later = tabulator.table(&[batch(&["{}"])]).unwrap();
    assert_eq!(later.schema(), table.schema());
    assert_eq!(tabulator.take_notices(), [""; 0]);
}

#[test]
fn a_nested_change_of_type_touches_only_that_field() {
    let input = field_a(&[r#"[{"x":1,"y":2}]"#, r#"[{"x":"one","y":3}]"#]);
    let (table, notices) = tabulate(&input, defaults()).unwrap();
    let items = table.column(0).as_list::<i32>().values().as_struct();
    assert_eq!(items.column(1).data_type(), &DataType::Int64);
    assert_eq!(json(&table), input);
    assert_says(notices.concat(), &["`a[].x`"]);
}

#[test]
fn of_a_repeated_name_the_last_is_kept_and_that_is_reported() {
    let input =
        [r#"{"a":{"x":["p"]},"b":1}"#, r#"{"a":{"x":["q","r"]},"\u0061":{"x":["s"]},"b":2}"#];
    let (table, notices) = tabulate(&input, defaults()).unwrap();
    assert_eq!(json(&table), [input[0], r#"{"a":{"x":["s"]},"b":2}"#]);
    assert_says(notices.concat(), &["`a` twice"]);
}

#[test]
fn a_value_that_is_no_object_is_named_and_does_not_spoil_the_next_table() {
    let mut tabulator = Tabulator::new(defaults()).unwrap();
    for (bad, cause) in [
        (&b"hello"[..], "`hello`, not a JSON object"),
        (b"[1]", "not a JSON object"),
        (b"", "empty"),
        (b"{\"a\":\"\xff\"}", "binary"),
        (br#"{"a":"cut"#, "ends"),
        (br#"{"a":"\ud800"}"#, "escape"),
        (br#"{"a":"x"} {"a":"y"}"#, "byte 11"),
        (b"{'a':1}", "double quotes"),
    ] {
        let error = tabulator.table(&[batch(&["{}"]), batch(&[bad])]).unwrap_err();
        assert_says(error.named(|row| format!("offset {}", row + 40)), &["offset 41: ", cause]);
        let good = tabulator.table(&[batch(&[r#"{"a":"ok"}"#])]).unwrap();
        assert_eq!(json(&good), [r#"{"a":"ok"}"#]);
    }
}

#[test]
fn a_data_column_takes_what_is_no_object_and_nothing_of_it_leaks_into_others() {
    let options = || TableOptions { data: Some("data".into()), ..defaults() };
    let (table, notices) =
        tabulate(&["42", r#"{"a":1}"#, r#"{"a":"x","b":2,"#], options()).unwrap();
    assert_eq!(
        json(&table),
        [
            r#"{"a":null,"data":"42"}"#,
            r#"{"a":1,"data":null}"#,
            r#"{"a":null,"data":"{\"a\":\"x\",\"b\":2,"}"#
        ]
    );
    assert_eq!(notices, [""; 0]);
    let (table, _) = tabulate(&[b"\xff\x00"], options()).unwrap();
    assert_eq!(table.column(0).as_binary::<i32>().value(0), b"\xff\x00");
}

#[test]
fn keys_times_and_headers_come_on_request_and_never_hide_a_field() {
    let mut first =
        Record::new(r#"{"time":1}"#).key("k").time(Time::from_nanos(1)).header("h", "1");
    first.headers.push(Header { name: "h".into(), value: None });
    let batches: [Batch; 1] = [[first, Record::new("{}")].iter().collect()];
    let options = |time: &str| TableOptions {
        key: Some("key".into()),
        time: Some(time.into()),
        headers: Some("headers".into()),
        ..defaults()
    };
    let table = Tabulator::new(options("at")).unwrap().table(&batches).unwrap();
    assert_eq!(
        json(&table),
        [
            concat!(
                r#"{"time":1,"key":"k","at":"1970-01-01T00:00:00.000000001Z","#,
                r#""headers":[{"name":"h","value":"1"},{"name":"h","value":null}]}"#
            ),
            r#"{"time":null,"key":null,"at":null,"headers":[]}"#
        ]
    );
    let error = Tabulator::new(options("time")).unwrap().table(&batches).unwrap_err();
    assert_says(Error::from(error), &["`time`", "another name"]);
}

#[test]
fn a_field_list_chooses_and_orders_the_columns() {
    let options =
        TableOptions { fields: Some(vec!["b".into(), "never".into(), "a".into()]), ..defaults() };
    let input: Vec<_> = (0..1100).map(|n| format!(r#"{{"a":1,"x{n}":[{{}}],"b":2}}"#)).collect();
    let (table, notices) = tabulate(&input, options).unwrap();
    assert_eq!(json(&table), vec![r#"{"b":2,"never":null,"a":1}"#; 1100]);
    assert_eq!(notices, [""; 0]);
}

#[test]
fn nesting_stops_at_its_limit_which_can_be_raised_without_harm_to_the_stack() {
    let nested = |levels: usize| {
        [format!(r#"{{"a":{}{}}}"#, "[".repeat(levels - 1), "]".repeat(levels - 1))]
    };
    assert_eq!(json(&tabulate(&nested(128), defaults()).unwrap().0), nested(128));
    assert_says(tabulate(&nested(129), defaults()).unwrap_err(), &["row 1", "128", "max_depth"]);
    let skipping = TableOptions { fields: Some(vec![]), ..defaults() };
    assert_says(tabulate(&nested(129), skipping).unwrap_err(), &["128"]);

    let raised = TableOptions { max_depth: 100_000, ..defaults() };
    let (table, notices) = tabulate(&nested(100_000), raised).unwrap();
    assert!(json(&table) == nested(100_000));
    assert_says(notices.concat(), &["32 levels"]);
}

#[test]
fn endless_names_do_not_make_endless_columns() {
    let input: Vec<_> = (0..5000).map(|n| format!(r#"{{"a":{{"user{n}":1}}}}"#)).collect();
    let (table, notices) = tabulate(&input, defaults()).unwrap();
    assert!(json(&table) == input);
    assert_says(notices.concat(), &["`a`", "different names"]);

    let input: Vec<_> = (0..11).map(|n| format!(r#"{{"user{n}":1}}"#)).collect();
    let narrow = || TableOptions { max_columns: 10, ..defaults() };
    assert_eq!(tabulate(&input[..10], narrow()).unwrap().0.num_columns(), 10);
    assert_says(tabulate(&input, narrow()).unwrap_err(), &["row 11", "max_columns"]);
}

#[test]
fn white_space_and_a_byte_order_mark_change_nothing() {
    let input = [r#"{"a":[1,2],"b":{}}"#, "\u{feff} {\r\n\t\"a\" : [ 1 , 2 ] , \"b\": { } }\n"];
    assert_eq!(json(&tabulate(&input, defaults()).unwrap().0), [input[0]; 2]);
}
