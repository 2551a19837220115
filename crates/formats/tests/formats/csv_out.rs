use ackline_core::RecordRef;
use ackline_formats::{DecodeOptions, EncodeOptions, Encoder, Format, Origin};
use proptest::{collection::vec, prelude::*};

use crate::{from_file, seeded};

/// Prints each value in a call of its own. An error follows what was printed before it.
fn print(values: &[impl AsRef<str>], options: EncodeOptions) -> String {
    let mut encoder = Encoder::new(Format::Csv, options);
    let mut out = Vec::new();
    let result = values.iter().try_for_each(|value| {
        let record = RecordRef::new(value.as_ref().as_bytes());
        encoder.encode([record].into_iter(), |_| Origin::default(), &mut out)
    });
    encoder.finish(&mut out).unwrap();
    String::from_utf8(out).unwrap()
        + &result.err().map_or(String::new(), |(_, error)| error.to_string())
}

fn deferred() -> EncodeOptions {
    EncodeOptions { may_defer: true, ..Default::default() }
}

#[test]
fn a_late_field_gets_a_column_or_stops_the_output() {
    let values = [r#"{"a":1}"#, "{}", r#"{"b":[1,{"c":null}],"a":null}"#];
    assert_eq!(print(&values, deferred()), "a,b\n1,\n,\n,\"[1,{\"\"c\"\":null}]\"\n");
    let streamed = print(&values, EncodeOptions::default());
    assert!(streamed.starts_with("a\n1\n\"\"\nthe field `b` is new"), "{streamed}");
    let fields = vec!["z".into(), "a".into()];
    assert_eq!(print(&values, EncodeOptions { fields, ..Default::default() }), "z,a\n,1\n,\n,\n");
}

#[test]
fn rows_too_many_for_memory_still_get_a_late_column() {
    let mut values = vec![format!(r#"{{"a":"{}"}}"#, "x".repeat(1 << 20)); 17];
    values.push(r#"{"b":1}"#.into());
    let printed = print(&values, deferred());
    assert!(printed.starts_with("a,b\nx") && printed.ends_with("x,\n,1\n"));
    assert_eq!(printed.lines().count(), 19);
}

#[test]
fn ever_new_fields_are_refused_at_the_limit() {
    let mut options = deferred();
    options.columns.max_columns = 2;
    let printed = print(&[r#"{"a":1,"b":2}"#, r#"{"c":3}"#], options);
    assert!(printed.starts_with("a,b\n1,2\nthe fields are over the limit of 2"), "{printed}");
}

#[test]
fn formulas_stay_text_and_numbers_stay_numbers() {
    let value = r#"{"=a":"=1+1","b":" @x","c":"+1","d":"-2+3","e":"\t1","f":"x;=1","g":-1.50,"h":"-7","i":12345678901234567890}"#;
    assert_eq!(
        print(&[value], deferred()),
        "'=a,b,c,d,e,f,g,h,i\n'=1+1,' @x,'+1,'-2+3,\"'\t1\",\"x;=1\",-1.50,-7,12345678901234567890\n"
    );
}

#[test]
fn a_value_that_makes_no_row_is_an_error_after_the_rows_before_it() {
    for (value, cause) in [("plain", "not a JSON object"), (r#"{"b":1,"b":2}"#, "repeated")] {
        let printed = print(&[r#"{"a":1}"#, value], deferred());
        assert!(printed.starts_with("a\n1\n") && printed.contains(cause), "{printed}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_text_survives_printing_and_reading(cells in vec(("[\",;\t\r\n a=é]{0,6}", "[\",\n\\\\ b]{0,6}"), 1..6)) {
        let values: Vec<String> =
            cells.iter().map(|(a, b)| serde_json::json!({"a": a, "k": "x", "b": b}).to_string()).collect();
        let printed = print(&values, EncodeOptions { keep_formulas: true, ..deferred() });

        prop_assert_eq!(from_file(&printed, Format::Csv, &DecodeOptions::default()).values(), values);
    }
}
