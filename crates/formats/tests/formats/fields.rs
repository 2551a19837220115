use ackline_core::TimeUnit;
use ackline_formats::{DecodeOptions, Format};

use crate::from_file;

fn keyed(field: &str) -> DecodeOptions {
    DecodeOptions { key_field: Some(field.into()), ..Default::default() }
}

fn timed() -> DecodeOptions {
    DecodeOptions { time_field: Some("t".into()), ..Default::default() }
}

#[test]
fn a_key_is_the_fields_text_and_the_value_is_untouched() {
    for (field, line, key) in [
        ("id", r#" { "n" : 1.50, "id" : "a\u00e9" } "#, "aé"),
        ("id", r#"{"in":{"id":1},"id":12345678901234567890123}"#, "12345678901234567890123"),
        ("user.id", r#"{"user":{"id":true}}"#, "true"),
        ("user.id", r#"{"user.id":"flat","user":{"id":"nested"}}"#, "flat"),
        ("id", r#"{"\u0069d":""}"#, ""),
    ] {
        let outcome = from_file(line, Format::Lines, &keyed(field));
        assert_eq!(outcome.values(), [line]);
        assert_eq!(outcome.records[0].key.as_deref(), Some(key.as_bytes()));
    }
}

#[test]
fn a_line_with_no_usable_key_is_named_with_the_cause() {
    for (line, cause) in [
        (r#"{"ID":1,"n":2}"#, "is missing (the fields here are `ID`, `n`)"),
        (r#"{"id":null}"#, "is empty"),
        (r#"{"id":[1]}"#, "holds `[1]`"),
        (r#"{"id":1"#, "the JSON ends where `,` or `}` should be"),
        (r#"{"id":1},"#, "byte 9 should be the end"),
        (r#"[{"id":1}]"#, "one object a line"),
        ("\x1b[31m", "`\\u{1b}[31m` is not a JSON object"),
    ] {
        let outcome = from_file(format!("{{\"id\":1}}\n\n{line}\n"), Format::Lines, &keyed("id"));
        outcome.fails_with(&["in line 3", cause]);
        assert_eq!(outcome.records.len(), 1);
    }
}

#[test]
fn a_line_with_python_s_nan_has_its_key() {
    let outcome = from_file(r#"{"snr":NaN,"\u0069d":7}"#, Format::Lines, &keyed("id"));
    assert_eq!(outcome.records[0].key.as_deref(), Some(&b"7"[..]));
}

#[test]
fn a_missing_field_passes_on_request() {
    let options = DecodeOptions { allow_missing: true, key: Some(b"other".into()), ..keyed("id") };
    let outcome = from_file("{\"id\":1}\n{}\n", Format::Lines, &options);
    let keys: Vec<_> = outcome.records.iter().map(|record| record.key.clone().unwrap()).collect();
    assert_eq!(keys, ["1", "other"]);
}

#[test]
fn nesting_is_limited_and_brackets_in_strings_do_not_count() {
    let nested = |levels: usize| {
        let text = format!("\\\"{}", "[".repeat(500));
        format!(r#"{{"id":"{text}","n":{}{}}}"#, "[".repeat(levels - 1), "]".repeat(levels - 1))
    };
    assert_eq!(from_file(nested(128), Format::Lines, &keyed("id")).values().len(), 1);
    from_file(nested(129), Format::Lines, &keyed("id")).fails_with(&["128 levels", "--max-depth"]);
    let options = DecodeOptions { max_depth: 100_000, ..keyed("id") };
    assert_eq!(from_file(nested(100_000), Format::Lines, &options).values().len(), 1);
}

#[test]
fn a_time_is_read_in_any_spelling_that_is_beyond_doubt() {
    let format = |pattern: &str| DecodeOptions { time_format: Some(pattern.into()), ..timed() };
    for (json, options) in [
        ("1517616000", timed()),
        ("1517616000000", timed()),
        ("\"1517616000.0\"", timed()),
        ("\"2018-02-03T01:00:00+01:00\"", timed()),
        ("\"3 Feb 2018\"", timed()),
        ("1201651218", DecodeOptions { time_unit: Some(TimeUnit::Gps), ..timed() }),
        ("\"03/02/2018\"", format("%d/%m/%Y")),
        ("\"02/03/18 01:00 +0100\"", format("%m/%d/%y %H:%M %z")),
        ("20180203", format("%Y%m%d")),
    ] {
        let outcome = from_file(format!("{{\"t\":{json}}}"), Format::Lines, &options);
        assert_eq!(outcome.values().len(), 1);
        assert_eq!(outcome.records[0].time.unwrap().to_string(), "2018-02-03T00:00:00Z", "{json}");
    }
}

#[test]
fn a_doubtful_time_is_refused() {
    for (json, cause) in [
        ("\"03/02/2018\"", "--time-format"),
        ("43134", "spreadsheet"),
        ("\"now\"", "not a time"),
        ("\"\"", "is empty"),
    ] {
        from_file(format!("{{\"t\":{json}}}"), Format::Lines, &timed()).fails_with(&[
            "line 1",
            "time field `t`",
            cause,
        ]);
    }
}
