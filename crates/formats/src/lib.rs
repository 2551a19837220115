//! The file formats of the `ackline` command: files to batches with [`decode`], and messages to
//! bytes with an [`Encoder`].
//!
//! Both ways block, stream, and allocate for each batch rather than for each message. Remedies in
//! errors name the command's flags.

mod collect;
mod csv;
mod decode;
mod encode;
mod envelope;
mod feed;
mod fields;
mod json;
mod lines;
mod parquet;

use std::path::Path;

pub use ackline_table::TableOptions;
pub use csv::{CellType, CsvOptions, Types};
pub use decode::{Consumer, DecodeOptions, Decoded, decode};
pub use encode::{EncodeOptions, Encoder, Origin};
pub use encoding_rs::Encoding;
pub use envelope::headers_json;

/// How messages stand in a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    /// A value a line.
    #[default]
    Lines,
    /// A value a file, byte for byte.
    Raw,
    /// A JSON object a line, which holds all of a message.
    Envelope,
    /// A row for each value, which is a JSON object.
    Csv,
    /// The same, with typed columns. Nothing is printed before [`Encoder::finish`].
    Parquet,
}

impl Format {
    /// The format that a file's extension stands for, in any letter case.
    pub fn of_path(path: &Path) -> Self {
        match extension(path).as_str() {
            "csv" | "tsv" => Self::Csv,
            "parquet" | "pq" => Self::Parquet,
            _ => Self::Lines,
        }
    }
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

fn bad_data(message: impl Into<String>) -> ackline_core::Error {
    ackline_core::Error::new(ackline_core::ErrorKind::Data, message)
}

/// A piece of input as an error shows it: short, and with no control character for a terminal to obey.
fn excerpt(text: &str) -> String {
    let mut shown = String::new();
    for (index, character) in text.chars().enumerate() {
        if index == 40 {
            shown.push('…');
            break;
        } else if character.is_control() {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    format!("`{shown}`")
}

/// The first few of some names, for an error.
fn listed(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut names = names.into_iter();
    let mut shown: Vec<_> = names.by_ref().take(12).map(|name| excerpt(name.as_ref())).collect();
    shown.extend(names.next().map(|_| "…".to_owned()));
    if shown.is_empty() { "none".to_owned() } else { shown.join(", ") }
}
