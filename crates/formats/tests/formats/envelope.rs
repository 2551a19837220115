use ackline_core::{Bytes, Header, Record, Time};
use ackline_formats::{DecodeOptions, EncodeOptions, Encoder, Format, Origin};
use proptest::{collection::vec, option, prelude::*};

use crate::{from_file, seeded};

fn print(records: &[Record]) -> String {
    let origin = |index| Origin { shard: Some(2), offset: Some(index as u64), ..Origin::default() };
    let mut out = Vec::new();
    (Encoder::new(Format::Envelope, EncodeOptions::default()))
        .encode(records.iter().map(Record::view), origin, &mut out)
        .unwrap();
    String::from_utf8(out).unwrap()
}

fn bytes() -> impl Strategy<Value = Bytes> {
    prop_oneof![
        vec(any::<u8>(), 0..12).prop_map(Bytes::from),
        "[\"\\\\a\n\u{0}é😀]{0,8}".prop_map(Bytes::from)
    ]
}

fn record() -> impl Strategy<Value = Record> {
    let header = (bytes(), option::of(bytes())).prop_map(|(name, value)| Header { name, value });
    let time = (i64::MIN + 1..).prop_map(Time::from_nanos);
    (option::of(bytes()), option::of(bytes()), vec(header, 0..3), option::of(time))
        .prop_map(|(value, key, headers, time)| Record { value, key, headers, time })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_message_survives_the_round_trip(records in vec(record(), 0..8)) {
        let text = print(&records);
        for line in text.lines() {
            serde_json::from_str::<serde_json::Value>(line).unwrap();
        }
        let outcome = from_file(&text, Format::Envelope, &DecodeOptions::default());
        prop_assert_eq!(outcome.records, records, "{:?}", outcome.error);
    }
}

#[test]
fn an_envelope_has_the_documented_fields() {
    let record = Record::new("v").key(&b"\xff"[..]).header("h", "1").time(Time::from_millis(1500));
    assert_eq!(
        print(&[record]),
        concat!(
            r#"{"value":"v","key_base64":"/w==","headers":[{"name":"h","value":"1"}],"#,
            r#""time":"1970-01-01T00:00:01.5Z","shard":2,"offset":0}"#,
            "\n"
        )
    );
}

#[test]
fn only_a_value_is_required_and_json_stands_for_its_own_text() {
    let outcome = from_file(r#"{"value":{"n": 1.50}}"#, Format::Envelope, &Default::default());
    assert_eq!(outcome.records, [Record::new(r#"{"n": 1.50}"#)]);
}

#[test]
fn a_broken_envelope_is_named_with_the_cause() {
    for (line, cause) in [
        (r#"{"key":"k"}"#, "no `value`"),
        (r#"{"value":"v","Key":"k"}"#, "`Key` is unknown"),
        (r#"{"value":"v","value":"w"}"#, "`value` is repeated"),
        (r#"{"value":"v","value_base64":"dg=="}"#, "both"),
        (r#"{"value_base64":"*"}"#, "not base64"),
        (r#"{"value":"\ud800"}"#, "a valid escape"),
        (r#"{"value":"v","headers":{"a":"b"}}"#, "is not a list"),
        (r#"{"value":"v","headers":[{"value":"b"}]}"#, "no `name`"),
        (r#"{"value":"v","time":"soon"}"#, "in `time`"),
        (r#"{"value":"v"#, "a closing quote"),
    ] {
        let outcome =
            from_file(format!("{{\"value\":\"\"}}\n{line}"), Format::Envelope, &Default::default());
        outcome.fails_with(&["in line 2", cause]);
        assert_eq!(outcome.records, [Record::new("")]);
    }
}
