//! The engine's log lines, queued for a Python thread.

use std::{
    fmt::{self, Write},
    sync::Once,
    time::Duration,
};

use parking_lot::{Condvar, Mutex};
use pyo3::prelude::*;
use tracing::{
    Event, Level, Metadata, Subscriber,
    field::{Field, Visit},
    span,
};

use crate::process::Process;

/// Lines past this many are dropped, so that a blocked log handler cannot fill the memory.
const MOST: usize = 10_000;

/// A `logging` level, a logger's name and the text.
type Line = (u8, &'static str, String);

#[derive(Default)]
pub struct Logs {
    lines: Mutex<Vec<Line>>,
    added: Condvar,
}

pub fn subscribe() {
    static SUBSCRIBED: Once = Once::new();
    SUBSCRIBED.call_once(|| _ = tracing::subscriber::set_global_default(ToPython));
}

/// The lines so far. With `wait` it takes none, and returns once there are some.
#[pyfunction]
pub fn take_logs(py: Python<'_>, wait: bool) -> Vec<Line> {
    let logs = &Process::get().logs;
    if !wait {
        return std::mem::take(&mut logs.lines.lock());
    }
    py.detach(|| {
        let empty = |lines: &mut Vec<Line>| lines.is_empty();
        logs.added.wait_while_for(&mut logs.lines.lock(), empty, Duration::from_secs(3600));
    });
    Vec::new()
}

/// Other libraries' lines are left out, since those may show credentials.
fn logger(metadata: &Metadata<'_>) -> Option<&'static str> {
    match metadata.target() {
        "librdkafka" => Some("ackline.librdkafka"),
        target => target.starts_with("ackline").then_some("ackline"),
    }
}

struct ToPython;

impl Subscriber for ToPython {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && *metadata.level() <= Level::DEBUG && logger(metadata).is_some()
    }

    fn event(&self, event: &Event<'_>) {
        let (Some(process), Some(logger)) = (Process::if_started(), logger(event.metadata()))
        else {
            return;
        };
        let level = match *event.metadata().level() {
            Level::ERROR => 40,
            Level::WARN => 30,
            Level::INFO => 20,
            _ => 10,
        };
        let mut text = Text(String::new());
        event.record(&mut text);
        let mut lines = process.logs.lines.lock();
        if lines.len() < MOST || level == 40 {
            lines.push((level, logger, text.0));
            process.logs.added.notify_one();
        }
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}

struct Text(String);

impl Visit for Text {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        _ = match field.name() {
            "message" => write!(self.0, "{value:?}"),
            name => write!(self.0, " ({name}: {value:?})"),
        };
    }
}
