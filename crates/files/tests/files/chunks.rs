//! The decoder on OpenMSIStream's own messages, and on damaged ones.

use std::{fs, path::PathBuf};

use ackline_files::{Chunk, Pattern, sha512};
use base64::{Engine, engine::general_purpose::STANDARD};
use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};

pub fn fixture(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests/openmsistream", name].iter().collect()
}

/// The keys and values in a fixture.
pub fn messages(name: &str) -> Vec<(String, Vec<u8>)> {
    let message = |line| {
        let fields: serde_json::Value = serde_json::from_str(line).unwrap();
        let value = STANDARD.decode(fields["value_base64"].as_str().unwrap()).unwrap();
        (fields["key"].as_str().unwrap().to_owned(), value)
    };
    fs::read_to_string(fixture(name)).unwrap().lines().map(message).collect()
}

#[test]
fn every_fixture_decodes_and_encodes_to_the_same_bytes() {
    let sets = ["", "_filename_append", "_default_chunk_size"];
    let all = sets.map(|set| messages(&format!("messages{set}.jsonl"))).concat();
    assert_eq!(all.len(), 19);
    for (key, value) in all {
        let chunk = Chunk::decode(&value).unwrap();
        assert_eq!((chunk.key(), chunk.encode()), (key, value.clone()));
    }
}

#[test]
fn a_suffix_goes_before_the_last_extension() {
    let value = &messages("messages_filename_append.jsonl")[0].1;
    let chunk = Chunk::decode(value).unwrap();
    assert_eq!([chunk.path(), chunk.saved_path()], ["notes.txt", "notes_copy.txt"]);
    for (filename, saved) in [("a.tar.gz", "d/a.tar_copy.gz"), ("a", "d/a_copy")] {
        assert_eq!(Chunk { filename, subdir: "d", ..chunk }.saved_path(), saved);
    }
}

#[test]
fn nine_fields_and_text_for_bytes_are_accepted_and_other_counts_are_not() {
    let hash = [&[0xd9, 64][..], &sha512(b"hi")].concat();
    let fields = [b"\xc4\x01f", &hash[..], &hash, b"\x00\x01\x01\xc4\x00\xa0\xa2hi"].concat();
    let nine = [&[0x99], &fields[..]].concat();
    let chunk = Chunk::decode(&nine).unwrap();
    assert_eq!((chunk.filename, chunk.data, chunk.mtime), ("f", &b"hi"[..], 0.0));
    assert_eq!(Chunk::decode(&[&[0x9a], &fields[..], &[7]].concat()).unwrap().mtime, 7.0);
    let error = Chunk::decode(&[&[0x9b], &fields[..], &[7, 7]].concat()).unwrap_err();
    assert!(error.message().contains("9 or 10 fields"), "{error}");
}

#[test]
fn patterns_match_from_the_start_and_may_look_ahead() {
    let matches = |pattern: &str, text| pattern.parse::<Pattern>().unwrap().matches(text).unwrap();
    assert!(matches("sub", "sub/in.csv") && !matches("in.csv", "sub/in.csv"));
    assert!(matches(r"(?!.*\.log$)", "a.csv") && !matches(r"(?!.*\.log$)", "a.log"));
    assert!("*.csv".parse::<Pattern>().is_err());
}

proptest! {
    #![proptest_config(Config {
        cases: 2000,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn any_chunk_comes_back_and_no_part_of_one_does(
        names in any::<[String; 3]>(),
        numbers in any::<[u64; 3]>(),
        shift in 0..64_u32,
        data in any::<Vec<u8>>(),
        cut in any::<prop::sample::Index>(),
    ) {
        let ([filename, subdir, filename_append], hash) = (&names, &sha512(&data));
        let [offset, index, count] = numbers.map(|number| number >> shift);
        let chunk = Chunk {
            filename, subdir, filename_append, offset, index, count,
            file_hash: hash, chunk_hash: hash, data: &data, mtime: offset as f64,
        };
        let value = chunk.encode();
        prop_assert_eq!(Chunk::decode(&value).unwrap(), chunk);
        prop_assert!(Chunk::parse(&value[..cut.index(value.len())]).is_err());
        prop_assert!(Chunk::parse(&[&value[..], &[0]].concat()).is_err());
    }

    #[test]
    fn damage_is_refused_or_leaves_the_data_as_it_was(
        edits in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>(), 0..3), 1..4),
    ) {
        let (data, hash) = (&[0xc6; 40][..], &sha512(&[0xc6; 40]));
        let mut value = Chunk {
            filename: "é.dat", subdir: "a/b", filename_append: "", offset: 70_000, index: 300,
            count: 301, file_hash: hash, chunk_hash: hash, data, mtime: 1.5,
        }
        .encode();
        for (place, byte, how) in edits {
            let place = place.index(value.len());
            match how {
                0 => value[place] = byte,
                1 => value.insert(place, byte),
                _ => _ = value.remove(place),
            }
        }
        if let Ok(chunk) = Chunk::decode(&value) {
            prop_assert_eq!(chunk.data, data);
            prop_assert!(chunk.saved_path().len() >= chunk.path().len());
        }
    }

    #[test]
    fn noise_is_refused(first in 0x99..=0x9a_u8, rest in any::<Vec<u8>>()) {
        prop_assert!(Chunk::decode(&[&[first], &rest[..]].concat()).is_err());
    }
}
