//! Splits an input into lines.

use std::fs::File;

use ackline_core::Result;
use memchr::{memchr, memchr2};

use crate::{collect::Collector, feed::Feed};

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// Calls `each` for every line that is not blank, without its line end.
///
/// A lone CR ends a line only in an input that begins with no LF in sight. Elsewhere it is data, as
/// in a log that holds a progress bar.
pub(crate) fn read(
    file: &File,
    out: &mut Collector<'_>,
    mut each: impl FnMut(&[u8], &mut Collector<'_>) -> Result<()>,
) -> Result<()> {
    let mut feed = Feed::new(file, out.options.encoding)?;
    let mut ends_at_cr = None;
    let mut after_cr = false;
    let mut searched = 0;
    out.line = 1;
    while out.fill(&mut feed)? {
        let data = feed.data();
        if ends_at_cr.is_none() && out.regular && data.len() < 64 << 10 && !feed.is_ended() {
            continue;
        }
        // The line end that the feed adds is no evidence.
        let fresh = &data[searched..data.len() - usize::from(feed.is_ended())];
        if ends_at_cr.is_none() && memchr2(b'\n', b'\r', fresh).is_some() {
            ends_at_cr = Some(memchr(b'\n', fresh).is_none());
        }
        let find = |rest| match ends_at_cr {
            Some(true) => memchr2(b'\n', b'\r', rest),
            _ => memchr(b'\n', rest),
        };
        let mut start = 0;
        while let Some(end) = find(&data[searched..]).map(|found| searched + found) {
            let line = &data[start..end];
            let second_half_of_crlf = after_cr && line.is_empty() && data[end] == b'\n';
            after_cr = data[end] == b'\r';
            (start, searched) = (end + 1, end + 1);
            let line = line.strip_suffix(b"\r").unwrap_or(line);
            // Files that were joined with `cat` have marks in the middle.
            let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
            if !line.trim_ascii_start().is_empty() {
                out.check_size("the line", line.len())?;
                each(line, out)?;
            }
            out.line += u64::from(!second_half_of_crlf);
        }
        searched = data.len() - start;
        out.check_size("the line", searched.saturating_sub(BYTE_ORDER_MARK.len() + 1))?;
        feed.consume(start);
    }
    Ok(())
}
