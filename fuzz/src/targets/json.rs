//! The JSON scanner against serde_json, and the tables that are built with it.

use ackline::{Batch, RecordRef};
use ackline_table::{RowOptions, TableOptions, Tabulator, to_messages, walk};
use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use crate::fixtures::texts;

/// serde_json gives a member of this name a meaning of its own.
const RESERVED: &str = "serde_json::private";

pub fn seeds() -> Vec<Vec<u8>> {
    texts(&[
        r#"{"a": [1, -0.5e+3, 12345678901234567890, true, false, null], "b": {"c": {}}}"#,
        r#"["a longer text \n\t\b\f\r\/\\\"", "\u00e9\ud83d\ude00 é", []]"#,
        r#"{"\u0061": NaN, "a.b": -Infinity}"#,
    ])
}

pub fn check(input: &[u8]) -> bool {
    let Ok(json) = str::from_utf8(input) else { return false };
    let mut children = Vec::new();
    let ours = walk::children(json, usize::MAX, |name, value| children.push((name, value)));
    // A `Value` refuses huge numbers and deep nesting too, which are JSON all the same.
    let standard =
        json.replace("NaN", "null").replace("-Infinity", "null").replace("Infinity", "null");
    assert!(ours.is_err() || serde_json::from_str::<IgnoredAny>(&standard).is_ok());
    let Some(theirs) =
        serde_json::from_str::<Value>(json).ok().filter(|_| !json.contains(RESERVED))
    else {
        return ours.is_ok();
    };
    ours.unwrap();
    let value = |json: &str| {
        let (value, mut pushed) = (serde_json::from_str::<Value>(json).unwrap(), Vec::new());
        walk::push_text(&mut pushed, json).unwrap();
        let text = value.as_str().unwrap_or(json);
        assert_eq!((&*walk::text(json), &*pushed), (text, text.as_bytes()));
        value
    };
    let children = children.into_iter().map(|(name, json)| (name.into_owned(), value(json)));
    match theirs {
        Value::Object(members) => assert_eq!(children.collect::<Map<_, _>>(), members),
        Value::Array(items) => assert!(children.map(|(_, value)| value).eq(items)),
        _ => assert_eq!(children.count(), 0),
    }
    true
}

pub fn table_seeds() -> Vec<Vec<u8>> {
    texts(&[
        "{\"a\":1,\"b\":\"x\\n\"}\n{\"a\":2.5,\"c\":[1,null]}\n{\"b\":null,\"d\":{\"e\":true}}",
        "{\"a\":[{\"b\":1}]}\n{\"a\":[{\"b\":\"x\"},{}]}\n{\"n\":18446744073709551615,\"f\":NaN}",
    ])
}

/// Whether a value is still in what a table gave back, which may have added nulls, made an integer a
/// float, or kept a value as its JSON text.
fn survives(given: &Value, back: &Value) -> bool {
    match (given, back) {
        (Value::Object(given), Value::Object(back)) => {
            given.iter().all(|(name, one)| survives(one, back.get(name).unwrap_or(&Value::Null)))
        }
        (Value::Array(given), Value::Array(back)) => {
            given.len() == back.len() && given.iter().zip(back).all(|(a, b)| survives(a, b))
        }
        (Value::Number(given), Value::Number(back)) => match (given.as_i128(), back.as_i128()) {
            (Some(given), Some(back)) => given == back,
            // serde_json may round the last bit.
            _ => {
                let (given, back) = (given.as_f64().unwrap(), back.as_f64().unwrap());
                (given - back).abs() <= given.abs() * 1e-15 + 1e-300
            }
        },
        (_, Value::String(text)) if given != back => {
            serde_json::from_str::<Value>(text).is_ok_and(|back| survives(given, &back))
        }
        _ => given == back,
    }
}

pub fn check_table(input: &[u8]) -> bool {
    let batch: Batch = input.split(|byte| *byte == b'\n').map(RecordRef::new).collect();
    let mut tabulator = Tabulator::new(TableOptions::default()).unwrap();
    let Ok(table) = tabulator.table(std::slice::from_ref(&batch)) else { return false };
    assert_eq!(table.num_rows(), batch.len());
    let back = match to_messages(&table, &RowOptions::default()) {
        Err(refusal) if refusal.error.message().contains("infinite number") => return true,
        back => back.unwrap(),
    };
    assert_eq!(back.iter().map(Batch::len).sum::<usize>(), batch.len());
    for (given, back) in batch.iter().zip(back.iter().flat_map(Batch::iter)) {
        let [given, back] = [given, back].map(|one| str::from_utf8(one.value.unwrap()).unwrap());
        walk::children(back, usize::MAX, |_, _| {}).unwrap();
        if let [Ok(a), Ok(b)] = [given, back].map(serde_json::from_str) {
            assert!(given.contains(RESERVED) || survives(&a, &b), "{given} comes back as {back}");
        }
    }
    true
}
