//! A window's coverage, for people to see.

use ackline::Time;
use serde::Serialize;

use crate::{Window, nanos, time_at};

/// What is known of a stretch of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Cover {
    /// No gap touches it.
    Clear,
    /// A gap does, however short.
    Gap,
    /// It lies outside the segments.
    Excluded,
}

/// One of the equal parts of a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Cell {
    /// Where it begins.
    pub start: Time,
    /// The messages in it.
    pub count: usize,
    /// What is known of it.
    pub cover: Cover,
}

impl Window {
    /// The window in this many equal parts.
    pub fn cells(&self, count: usize) -> Vec<Cell> {
        let report = self.report();
        let (since, length) = (nanos(report.since), nanos(report.until) - nanos(report.since));
        let edge = |index: usize| time_at(since + length * index as i128 / count as i128);
        let cell = |index| {
            let (start, end) = (edge(index), edge(index + 1));
            let cover = if report.gaps.within(start..end).next().is_some() {
                Cover::Gap
            } else if self.spans().within(start..end).next().is_none() {
                Cover::Excluded
            } else {
                Cover::Clear
            };
            Cell {
                start,
                count: self.rows().count_before(end) - self.rows().count_before(start),
                cover,
            }
        };
        (0..count).map(cell).collect()
    }

    /// One line of this many characters: a bar for the messages in each part, `·` for none, `×` for a
    /// gap, and a space outside the segments.
    pub fn timeline(&self, width: usize) -> String {
        const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
        let cells = self.cells(width);
        let most = cells.iter().map(|cell| cell.count).max().unwrap_or(0);
        let draw = |cell: &Cell| match (cell.cover, cell.count) {
            (Cover::Gap, _) => '×',
            (Cover::Excluded, _) => ' ',
            (Cover::Clear, 0) => '·',
            (Cover::Clear, count) => BARS[(count * BARS.len()).div_ceil(most) - 1],
        };
        cells.iter().map(draw).collect()
    }
}
