//! One window, once it is over.

use std::{collections::BTreeMap, fmt, sync::Arc};

use ackline::{Error, ErrorKind, Result, Stream};

use crate::{
    EventTime, Report, Rows, Segments, Verdict, WindowCursor, WindowOptions, Windows, channels,
    feed::Tracks,
};

/// The messages between two times, and a verdict. It never changes, and cloning is cheap.
#[derive(Clone)]
pub struct Window(pub(crate) Arc<Contents>);

pub(crate) struct Contents {
    pub report: Report,
    pub rows: Rows,
    /// Messages of other times that carry rows of this window.
    pub neighbours: Rows,
    pub late: Rows,
    /// The times that count.
    pub spans: Segments,
    pub cursor: WindowCursor,
    pub stream: Stream,
    pub options: Arc<WindowOptions>,
    /// Where each shard stood at the end.
    pub tracks: Tracks,
}

impl Window {
    /// The verdict, and the evidence for it.
    pub fn report(&self) -> &Report {
        &self.0.report
    }

    /// Its messages, in the order of their event times.
    pub fn rows(&self) -> &Rows {
        &self.0.rows
    }

    /// Among consecutive windows, the messages for earlier ones that have come since the last.
    pub fn late(&self) -> &Rows {
        &self.0.late
    }

    /// Its times that lie in the segments.
    pub fn spans(&self) -> &Segments {
        &self.0.spans
    }

    /// Where consecutive windows go on after this one.
    pub fn cursor(&self) -> &WindowCursor {
        &self.0.cursor
    }

    /// An error if it is partial.
    pub fn require_complete(&self) -> Result<()> {
        let Report { verdict, since, until, reason, stream, .. } = self.report();
        if *verdict != Verdict::Partial {
            return Ok(());
        }
        let text = format!("the window from {since} to {until} is partial: {reason}");
        Err(Error::new(ErrorKind::Data, text).on(stream))
    }

    /// A new result for the same span, which reads only what this one had not. It goes on to each
    /// shard's head, whatever lateness was stated.
    pub async fn refresh(&self) -> Result<Self> {
        Windows::refreshing(self).single().await
    }

    /// The rows of each channel whose own time is in the window, for messages that hold a `features`
    /// object of row lists, or one row with a `channel`. Rows are found in messages of neighbouring
    /// times too.
    pub fn channels(&self) -> Result<BTreeMap<String, Rows>> {
        let Contents { rows, neighbours, spans, options, stream, .. } = &*self.0;
        if !matches!(options.time, EventTime::Field(_)) {
            return Err(Error::usage(
                "rows at the window's edges can be found only by a time field",
            )
            .remedy("Name the messages' outer time field, such as `timestamp` or `time`"));
        }
        channels::split(rows.iter().chain(neighbours.iter()), spans, options)
            .map_err(|error| error.on(stream.name()))
    }
}

impl fmt::Debug for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.report().fmt(f)
    }
}
