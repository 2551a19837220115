//! Finds how a CSV was saved: its encoding, its delimiter and where its table starts.

use std::{
    fs::File,
    io::{BufRead, BufReader},
};

use ackline_core::{Error, Result};
use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use csv_nose::{Quote, Sniffer};
use encoding_rs::{Encoding, UTF_8};

use super::{header, rows::Rows};
use crate::{collect::Collector, extension, feed::Feed};

const SAMPLE: usize = 64 << 10;

/// The delimiters that are found unaided. A space or a slash is too often part of a cell.
pub(super) const DELIMITERS: &[u8] = b",;\t|";

#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub delimiter: u8,
    pub quotes: bool,
    /// Spaces after a delimiter belong to it.
    pub padded: bool,
    /// The lines above the table.
    pub skip_lines: u64,
}

/// The encoding of a file that is not UTF-8 and has no byte-order mark, judged by what follows its
/// first byte outside ASCII.
pub(super) fn encoding(file: &File, out: &mut Collector<'_>) -> Result<Option<&'static Encoding>> {
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    let mut source = BufReader::with_capacity(SAMPLE, file);
    let (mut first, mut samples) = (true, 0);
    while samples < 2 {
        let chunk = source.fill_buf().map_err(|cause| Error::io("read it", &cause))?;
        if std::mem::take(&mut first) && Encoding::for_bom(chunk).is_some() {
            return Ok(None);
        }
        let length = chunk.len();
        samples += usize::from(detector.feed(chunk, length == 0));
        if length == 0 {
            break;
        }
        source.consume(length);
    }
    let guess = Some(detector.guess(None, Utf8Detection::Allow)).filter(|guess| *guess != UTF_8);
    if let Some(guess) = guess {
        out.note(format!(
            "not UTF-8, so read as {}. If that is wrong, use --encoding",
            guess.name()
        ));
    }
    Ok(guess)
}

/// Looks at the start of the feed, and consumes nothing. From a pipe it waits for no more than the
/// two lines that the first message needs.
pub(super) fn layout(feed: &mut Feed<'_>, out: &mut Collector<'_>) -> Result<Layout> {
    let options = &out.options.csv;
    let needed =
        options.skip_lines.unwrap_or(0) as usize + 1 + usize::from(options.columns.is_empty());
    while feed.data().len() < SAMPLE
        && (out.regular
            || lines(whole_lines(feed.data())).filter(|line| has_text(line)).count() < needed)
        && feed.fill()?
    {}
    let sample = whole_lines(&feed.data()[..feed.data().len().min(SAMPLE)]);

    let declared = match lines(sample).next().unwrap_or_default().trim_ascii_start() {
        [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', delimiter, ..]
        | [b'"', b's', b'e', b'p', b'=', delimiter, b'"', ..] => Some(*delimiter),
        _ => None,
    };
    let skip_lines = options.skip_lines.unwrap_or(declared.is_some().into());
    let table = lines(sample).take(skip_lines as usize).map(<[u8]>::len).sum();
    let delimiter = (options.delimiter.or(declared))
        .or((extension(out.name) == "tsv").then_some(b'\t'))
        .or_else(|| sniff(&sample[table..]))
        .unwrap_or(b',');

    let mut layout = Layout { delimiter, quotes: !options.no_quotes, padded: false, skip_lines };
    let line = out.line;
    let top = Rows::new(Feed::of(sample), &layout).top(out);
    out.line = line;
    let mut header = 0;
    if options.skip_lines.is_none() && options.columns.is_empty() {
        header = header::locate(&top, out)?;
    }
    if let Some(row) = top.get(header) {
        layout.skip_lines = row.line - 1;
        layout.padded =
            row.cells.len() > 1 && row.cells[1..].iter().all(|cell| cell.starts_with(' '));
    }
    Ok(layout)
}

fn sniff(sample: &[u8]) -> Option<u8> {
    let found = Sniffer::new().quote(Quote::Some(b'"')).sniff_bytes(sample).ok()?;
    Some(found.dialect.delimiter).filter(|delimiter| DELIMITERS.contains(delimiter))
}

fn has_text(line: &[u8]) -> bool {
    line.iter().any(|byte| !byte.is_ascii_whitespace() && !DELIMITERS.contains(byte))
}

fn whole_lines(text: &[u8]) -> &[u8] {
    &text[..memchr::memrchr2(b'\n', b'\r', text).map_or(0, |end| end + 1)]
}

/// Each line with its line end.
fn lines(mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let end = memchr::memchr2(b'\n', b'\r', text)?;
        text.split_off(..end + if text[end..].starts_with(b"\r\n") { 2 } else { 1 })
    })
}
