//! Generated input, with serde_json as the judge.

use ackline_table::TableOptions;
use fastrand::Rng;
use serde_json::{Map, Value, json};

use crate::{batch, files, tabulate};

fn object(rng: &mut Rng, depth: u32) -> Value {
    let members = (0..rng.usize(..4))
        .map(|_| (["a", "b", "c\"", "é"][rng.usize(..4)].to_owned(), value(rng, depth)));
    Value::Object(members.collect())
}

fn value(rng: &mut Rng, depth: u32) -> Value {
    match rng.u32(..if depth == 0 { 7 } else { 12 }) {
        0 => Value::Null,
        1 => json!(rng.bool()),
        2 => json!(rng.i8(..)),
        3 => json!(rng.u64(..)),
        4 => json!(rng.i64(..)),
        5 => json!(f64::from(rng.i16(..)) / 8.0),
        6 => (0..rng.usize(..20))
            .map(|_| rng.choice(['x', '"', '\\', '\n', '\u{1}', '😀']).unwrap())
            .collect::<String>()
            .into(),
        7 | 8 => (0..rng.usize(..3)).map(|_| value(rng, depth - 1)).collect(),
        _ => object(rng, depth - 1),
    }
}

/// A table cannot tell a missing field from a null, nor 1 from 1.0.
fn essence(value: &Value) -> Value {
    match value {
        Value::Object(members) => {
            let present = members.iter().filter(|member| !member.1.is_null());
            present
                .map(|(name, value)| (name.clone(), essence(value)))
                .collect::<Map<_, _>>()
                .into()
        }
        Value::Array(items) => items.iter().map(essence).collect(),
        Value::Number(number) => match number.as_f64().filter(|_| number.is_f64()) {
            Some(real) if real.fract() == 0.0 => json!(real as i128),
            _ => value.clone(),
        },
        _ => value.clone(),
    }
}

#[test]
fn any_mix_of_objects_comes_back_from_a_table_and_from_a_file() {
    for seed in 0..500 {
        let rng = &mut Rng::with_seed(seed);
        let objects: Vec<_> = (0..rng.usize(1..6)).map(|_| object(rng, 3)).collect();
        let texts: Vec<_> = objects
            .iter()
            .map(|o| if rng.bool() { format!("{o}") } else { format!("{o:#}") })
            .collect();
        let singly: Vec<_> = texts.chunks(1).map(batch).collect();
        let from_table = crate::json(&tabulate(&texts, TableOptions::default()).unwrap().0);
        let from_file = files::read(&files::written(&singly, TableOptions::default()).0).unwrap();
        for rows in [from_table, from_file] {
            let back: Vec<_> = rows.iter().map(|row| essence(&row.parse().unwrap())).collect();
            assert_eq!(back, objects.iter().map(essence).collect::<Vec<_>>(), "seed {seed}");
        }
    }
}

#[test]
fn exactly_what_is_json_is_accepted() {
    let sample =
        br#"{"a":[-0.5e+1,10,true,null],"b":{"c":"x\n\u00e9\ud83d\ude00 long enough"},"d":false}"#;
    let skipping = TableOptions { fields: Some(vec![]), ..TableOptions::default() };
    let (rng, mut accepted) = (&mut Rng::with_seed(1), 0);
    for _ in 0..20_000 {
        let mut text = sample.to_vec();
        for _ in 0..rng.usize(1..3) {
            let at = rng.usize(1..text.len());
            let byte = *rng.choice(b"{}[],:\"\\ \t\x00\x1f019.e-+ud").unwrap();
            match rng.u8(..3) {
                0 => text[at] = byte,
                1 => text.insert(at, byte),
                _ => drop(text.remove(at)),
            }
        }
        let judged = serde_json::from_slice::<Value>(&text);
        if judged.as_ref().is_err_and(|error| error.to_string().contains("out of range")) {
            continue;
        }
        accepted += usize::from(judged.is_ok());
        for options in [TableOptions::default(), skipping.clone()] {
            let ours = tabulate(&[&text], options);
            assert_eq!(ours.is_ok(), judged.is_ok(), "{}", text.escape_ascii());
        }
    }
    assert!(accepted > 1000);
}
