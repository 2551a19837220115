//! Each format, read and printed through the crate's public calls.

mod csv_in;
mod csv_out;
mod envelope;
mod fields;
mod lines;

use std::{
    fs::File,
    io::{Seek, Write},
    os::fd::OwnedFd,
    path::Path,
};

use ackline_core::{Error, Record, Result};
use ackline_formats::{Consumer, DecodeOptions, Decoded, Format, decode};

#[derive(Debug, Default)]
struct Outcome {
    records: Vec<Record>,
    lines: Vec<u64>,
    notes: Vec<String>,
    error: Option<Error>,
}

impl Consumer for Outcome {
    fn batch(&mut self, Decoded { batch, lines }: Decoded) -> Result<()> {
        self.records.extend(batch.iter().map(Record::from));
        self.lines.extend((0..batch.len()).map(|row| lines.offset(row)));
        Ok(())
    }

    fn note(&mut self, note: String) {
        self.notes.push(note);
    }
}

impl Outcome {
    fn of(file: &File, format: Format, options: &DecodeOptions) -> Self {
        let mut outcome = Self::default();
        outcome.error = decode(file, Path::new("in"), format, options, &mut outcome).err();
        outcome
    }

    #[track_caller]
    fn values(&self) -> Vec<String> {
        assert!(self.error.is_none(), "{self:?}");
        let text = |record: &Record| String::from_utf8(record.value.clone().unwrap().into());
        self.records.iter().map(|record| text(record).unwrap()).collect()
    }

    #[track_caller]
    fn fails_with(&self, parts: &[&str]) {
        let error = self.error.as_ref().unwrap_or_else(|| panic!("no error: {self:?}")).to_string();
        assert!(parts.iter().all(|part| error.contains(part)), "{parts:?} in: {error}");
    }
}

fn from_file(input: impl AsRef<[u8]>, format: Format, options: &DecodeOptions) -> Outcome {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input.as_ref()).unwrap();
    file.rewind().unwrap();
    Outcome::of(&file, format, options)
}

/// A datagram is never joined to the next, so each read brings exactly one piece.
fn from_pieces<'a>(
    pieces: impl Iterator<Item = &'a [u8]> + Send,
    format: Format,
    options: &DecodeOptions,
) -> Outcome {
    let (sender, receiver) = std::os::unix::net::UnixDatagram::pair().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            pieces
                .chain(std::iter::repeat(&[][..]))
                .try_for_each(|piece| sender.send(piece).map(drop))
        });
        Outcome::of(&File::from(OwnedFd::from(receiver)), format, options)
    })
}

fn utf16(text: &str) -> Vec<u8> {
    "\u{feff}".encode_utf16().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect()
}

fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases: 64,
        rng_seed: proptest::test_runner::RngSeed::Fixed(7),
        failure_persistence: None,
        ..Default::default()
    }
}
