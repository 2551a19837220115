//! The envelope and CSV readers of the command.

use std::{collections::HashSet, fs, path::Path};

use ackline::{Record, Result};
use ackline_formats::{Consumer, DecodeOptions, Decoded, EncodeOptions, Encoder, Format, Origin};
use ackline_table::walk;
use serde::de::IgnoredAny;
use tempfile::NamedTempFile;

use crate::fixtures::{message, message_of, texts};

struct Gathered(Vec<Record>);

impl Consumer for Gathered {
    fn batch(&mut self, decoded: Decoded) -> Result<()> {
        assert_eq!(decoded.batch.len(), decoded.lines.len());
        self.0.extend(decoded.batch.iter().map(Record::from));
        Ok(())
    }

    fn note(&mut self, _: String) {}
}

/// The messages that came before the end or the error.
fn decode(bytes: &[u8], format: Format, options: &DecodeOptions) -> (Vec<Record>, Result<()>) {
    let (file, mut gathered) = (NamedTempFile::new().unwrap(), Gathered(Vec::new()));
    fs::write(&file, bytes).unwrap();
    let ended =
        ackline_formats::decode(file.as_file(), Path::new("f"), format, options, &mut gathered);
    (gathered.0, ended)
}

fn encode(records: &[Record], format: Format) -> Vec<u8> {
    let options = EncodeOptions { keep_formulas: true, ..Default::default() };
    let (mut encoder, mut out) = (Encoder::new(format, options), Vec::new());
    let origin = |row| Origin { offset: Some(row as u64), ..Origin::default() };
    encoder.encode(records.iter().map(Record::view), origin, &mut out).unwrap();
    encoder.finish(&mut out).unwrap();
    out
}

pub fn envelope_seeds() -> Vec<Vec<u8>> {
    let mut seeds = texts(&[r#"{"value": {"a": 1}, "key": 7, "time": 1519399800}"#]);
    seeds.extend((0..4).map(|offset| encode(&[message(offset)], Format::Envelope)));
    seeds
}

pub fn check_envelope(input: &[u8]) -> bool {
    let options = DecodeOptions::default();
    let (mut records, ended) = decode(input, Format::Envelope, &options);
    records.push(message_of(input));
    let (again, sound) = decode(&encode(&records, Format::Envelope), Format::Envelope, &options);
    sound.unwrap();
    assert_eq!(again, records);
    ended.is_ok()
}

pub fn csv_seeds() -> Vec<Vec<u8>> {
    let mut seeds = texts(&[
        "A title\r\n\r\nname;price;name\r\n\"a;\"\"b\";1.234,5;\r\nc;-2,25;007\r\n",
        "\u{feff}sep=|\na| b|\n1e+3| \"x\ny\"|\n",
    ]);
    seeds.push(b"\xff\xfea\0\t\0b\0\n\x001\0\t\0\xe9\0\n\0".to_vec());
    seeds.push(b"town,n\nM\xfcnchen,1\n".to_vec());
    seeds.push(encode(&[message(0), message(4)], Format::Csv));
    seeds
}

pub fn check_csv(input: &[u8]) -> bool {
    let (records, ended) = decode(input, Format::Csv, &DecodeOptions::default());
    assert!(ended.is_ok() || records.is_empty(), "rows came before {ended:?}");
    for record in &records {
        let json = str::from_utf8(record.value.as_ref().unwrap()).unwrap();
        serde_json::from_str::<IgnoredAny>(json).unwrap();
        let mut names = HashSet::new();
        walk::children(json, 1, |name, _| assert!(names.insert(name), "{json}")).unwrap();
    }

    // Any text survives as a cell.
    let row = |cell| Record::new(serde_json::json!({"n": "n", "cell": cell}).to_string());
    let rows: Vec<_> =
        String::from_utf8_lossy(input).split('|').map(str::to_owned).map(row).collect();
    let mut options = DecodeOptions {
        encoding: ackline_formats::Encoding::for_label(b"utf-8"),
        ..Default::default()
    };
    (options.csv.types, options.csv.delimiter) = ("text".parse().unwrap(), Some(b','));
    let (again, sound) = decode(&encode(&rows, Format::Csv), Format::Csv, &options);
    sound.unwrap();
    assert_eq!(again, rows);
    ended.is_ok()
}
