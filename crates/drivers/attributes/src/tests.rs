use ackline_core::{BatchBuilder, Bytes, ErrorKind, Header, Record, Time};

use super::*;

fn printable(text: &str) -> bool {
    !text.is_empty() && !text.contains(['\0', '\u{ffff}'])
}

const TEXT: Rules = Rules {
    max_attributes: 4,
    max_value_bytes: usize::MAX,
    name: |name| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_graphic()),
    value: printable,
    carries_key: |_| false,
    body: BodyRule::Text { allowed: printable, ambiguous: |text| text == "?" },
};

const BYTES: Rules = Rules {
    max_attributes: 20,
    max_value_bytes: 40,
    value: |_| true,
    carries_key: |key| !key.is_empty(),
    body: BodyRule::Bytes,
    ..TEXT
};

fn read(received: Received<'_>) -> Record {
    let mut batch = BatchBuilder::default();
    decode(received, &mut batch);
    assert_eq!(batch.len(), 1);
    batch.finish().get(0).into()
}

/// Sends a message through a service that enforces `rules` and forgets the attributes' order.
fn trip(record: &Record, rules: &Rules) -> Record {
    let encoded = encode(record.view(), rules).unwrap();
    let body = encoded.body.bytes();
    assert_eq!(body.len(), encoded.body.size());
    match rules.body {
        BodyRule::Bytes => assert!(!body.is_empty() || !encoded.attributes.is_empty()),
        BodyRule::Text { allowed, .. } => assert!(allowed(str::from_utf8(&body).unwrap())),
    }
    let map: std::collections::HashMap<_, _> = encoded.attributes.iter().cloned().collect();
    assert!(map.len() == encoded.attributes.len() && map.len() <= rules.max_attributes);
    for (name, value) in &map {
        assert!((rules.name)(name) && (rules.value)(value) && value.len() <= rules.max_value_bytes);
    }
    let label = record.key.as_deref().map(|key| key_label(key, rules.carries_key));
    read(Received {
        body: &body,
        attributes: map.iter().map(|(name, value)| (&**name, value.as_bytes())).collect(),
        key: label.as_deref().map(str::as_bytes),
        time: None,
    })
}

fn attributes(record: &Record, rules: &Rules) -> Vec<String> {
    let encoded = encode(record.view(), rules).unwrap();
    encoded.attributes.iter().map(|(name, value)| format!("{name}={value}")).collect()
}

#[test]
fn any_message_survives_the_trip() {
    let long = "é".repeat(25);
    let words = ["", "a", "b", "c", "d", "e", "a b", "\0", "\u{ffff}", "\"\\\n", "?", &long]
        .into_iter()
        .chain([
            "ackline",
            "ackline.1",
            "ackline.error",
            r#"{"value":"null"}"#,
            "(null)",
            "(empty)",
        ])
        .map(|word| Some(Bytes::copy_from_slice(word.as_bytes())))
        .chain([Some(Bytes::from_static(b"\xff\xfe")), None])
        .collect::<Vec<_>>();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..5000 {
        let count = random.usize(..7);
        let time = random.bool().then(|| Time::from_nanos(random.i64(i64::MIN + 1..)));
        let mut word = || words[random.usize(..words.len())].clone();
        let headers = (0..count)
            .map(|_| Header { name: word().unwrap_or_default(), value: word() })
            .collect();
        let record = Record { value: word(), key: word(), headers, time };
        assert_eq!(trip(&record, &TEXT), record);
        assert_eq!(trip(&record, &BYTES), record);
    }
}

#[test]
fn what_the_service_can_carry_needs_no_note() {
    let record = Record::new("text").header("a", "1").header("ackline.error", "2");
    assert_eq!(attributes(&record, &TEXT), ["a=1", "ackline.error=2"]);
    assert_eq!(attributes(&record.key("k"), &BYTES), ["a=1", "ackline.error=2"]);
}

#[test]
fn the_note_keeps_its_published_form() {
    let record = Record::new(vec![0]).key("k").time(Time::from_millis(1500));
    let record = record.header("b", "1").header("a", "2").header("b", vec![0xff]);
    let note = r#"ackline={"key":"k","time":"1970-01-01T00:00:01.5Z","value":"base64","headers":["b","a",["b",{"base64":"/w=="}]]}"#;
    assert_eq!(attributes(&record, &TEXT), ["b=1", "a=2", note]);
    assert_eq!(attributes(&Record::new("?"), &TEXT), [r#"ackline={"value":"plain"}"#]);
    assert_eq!(key_label(b"a", |_| false), "ackline.af63dc4c8601ec8c");
}

#[test]
fn a_note_that_does_not_fit_its_message_is_delivered_as_a_header() {
    for note in [
        "mine",
        "{}",
        r#"{"value":"null"}"#,
        r#"{"value":"base64"}"#,
        r#"{"time":"now"}"#,
        r#"{"key":"k","zip":true}"#,
        r#"{"headers":["gone"]}"#,
        r#"{"headers":["a","a"]}"#,
    ] {
        let attributes = vec![("ackline", note.as_bytes()), ("a", b"1")];
        let record = read(Received { body: b"new body", attributes, ..Received::default() });
        assert_eq!(record, Record::new("new body").header("a", "1").header("ackline", note));
    }
}

#[test]
fn an_attribute_added_on_the_way_becomes_a_header() {
    let note = br#"{"headers":["z",["a",""]]}"#;
    let attributes = vec![("trace", &b"t"[..]), ("ackline", note), ("z", b"1")];
    let record = read(Received { body: b"v", attributes, ..Received::default() });
    assert_eq!(record, Record::new("v").header("z", "1").header("a", "").header("trace", "t"));
}

#[test]
fn headers_beyond_all_the_attributes_are_refused() {
    let record = Record::new("v").header("a", "x".repeat(800));
    assert_eq!(encode(record.view(), &BYTES).unwrap_err().kind(), ErrorKind::TooLarge);
}
