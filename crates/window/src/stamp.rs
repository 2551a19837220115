//! Finding a message's event time, and noticing when all of them look wrong.

use std::{borrow::Cow, ops::Range, time::Duration};

use ackline::{Error, ErrorKind, RecordRef, Result, Time, TimeUnit};
use ackline_table::walk;

use crate::{EventTime, WindowOptions, channels, later};

const YEAR_1973: Time = Time::from_millis(100_000_000_000);
const NARROW: Duration = Duration::from_secs(24 * 3600);
const UNITS: [(TimeUnit, &str); 5] = [
    (TimeUnit::Gps, "gps"),
    (TimeUnit::Seconds, "s"),
    (TimeUnit::Millis, "ms"),
    (TimeUnit::Micros, "us"),
    (TimeUnit::Nanos, "ns"),
];

pub(crate) fn bad(cause: impl Into<String>) -> Error {
    Error::new(ErrorKind::Data, cause)
}

pub(crate) fn json<'a>(record: &RecordRef<'a>) -> Result<&'a str> {
    let value = record.value.ok_or_else(|| bad("its value is null"))?;
    str::from_utf8(value).map_err(|_| bad("its value is not UTF-8, so it is not JSON"))
}

/// The JSON text at a path, and the member `features` if that is an object.
pub(crate) fn lookup<'a>(
    object: &'a str,
    path: &str,
    max_depth: usize,
) -> Result<(Option<&'a str>, Option<&'a str>)> {
    let [found, features] = walk::lookup(object, [Some(path), Some("features")], max_depth)?;
    Ok((found, features.filter(|features| features.starts_with('{'))))
}

/// Reads event times, and remembers enough to judge them as a whole.
#[derive(Default)]
pub(crate) struct Stamper {
    /// The earliest and the latest time so far, each as it was written.
    extremes: Option<[(Time, String); 2]>,
    /// The times of the rows that the last message carried.
    pub rows: Vec<Time>,
    /// What the last message's time could be, if its day and month could be swapped.
    pub readings: Vec<Time>,
}

impl Stamper {
    pub fn stamp(&mut self, record: &RecordRef<'_>, options: &WindowOptions) -> Result<Time> {
        self.rows.clear();
        self.readings.clear();
        let text: Cow<'_, str> = match &options.time {
            EventTime::Message => {
                let time = record.time.ok_or_else(|| bad("it has no time"))?;
                if !options.is_gps() {
                    return Ok(self.note(time, ""));
                }
                let text = time.millis().to_string();
                let time = Time::parse(&text, Some(TimeUnit::Gps));
                return Ok(self.note(time.map_err(|error| bad(error.message()))?, &text));
            }
            EventTime::Header(name) => {
                let value = record.headers.get(name.as_bytes());
                let value = value.ok_or_else(|| bad(format!("it has no header `{name}`")))?;
                String::from_utf8_lossy(value)
            }
            EventTime::Field(path) => {
                let (found, features) = lookup(json(record)?, path, options.max_depth)?;
                let found = found.ok_or_else(|| bad(format!("it has no field `{path}`")))?;
                if let Some(features) = features {
                    channels::rows(features, options, |_, _, time| self.rows.extend(time))?;
                }
                walk::text(found)
            }
        };
        let time = options.read_time(&text).map_err(|error| {
            if options.time_format.is_none() {
                self.readings.extend(Time::readings(&text));
            }
            bad(error.message())
        })?;
        Ok(self.note(time, &text))
    }

    /// The earliest and the latest time so far.
    pub fn span(&self) -> Option<(Time, Time)> {
        self.extremes.as_ref().map(|[first, last]| (first.0, last.0))
    }

    fn note(&mut self, time: Time, text: &str) -> Time {
        let extremes = self.extremes.get_or_insert_with(|| [0, 1].map(|_| (time, text.to_owned())));
        let passed = [time < extremes[0].0, time > extremes[1].0];
        for (extreme, _) in extremes.iter_mut().zip(passed).filter(|pair| pair.1) {
            extreme.0 = time;
            text.clone_into(&mut extreme.1);
        }
        time
    }

    /// Refuses times that miss `span` altogether, and look like another unit.
    pub fn check_unit(&self, span: &Range<Time>, options: &WindowOptions) -> Result<()> {
        let years = Time::from_millis(1_900_000)..=Time::from_millis(2_100_000);
        let is_year = |time: Time| years.contains(&time) && time.nanos() % 1_000_000_000 == 0;
        let counts_from_zero = self.span().is_some_and(|(first, _)| first < YEAR_1973);
        if is_year(span.start) && is_year(span.end) && !counts_from_zero {
            return Err(Error::usage(format!(
                "the window begins at {}, since a number counts Unix seconds",
                span.start
            ))
            .remedy("Write a year as a date, such as 2018-01-01"));
        }
        let Some([first, last]) = &self.extremes else { return Ok(()) };
        let meets = |first: Time, last: Time| first < span.end && last >= span.start;
        if meets(first.0, last.0) {
            return Ok(());
        }
        let own = options.time == EventTime::Message;
        let written = |(time, text): &(Time, String)| {
            if text.is_empty() { time.millis().to_string() } else { text.clone() }
        };
        // A stated unit that gives likely times is doubted only for a narrow window, which another
        // would hardly meet by chance.
        let is_stated = options.time_unit.is_some() && last.0 >= YEAR_1973;
        if written(last).trim().parse::<f64>().is_err()
            || options.time_format.is_some()
            || (is_stated && span.end > later(span.start, NARROW))
        {
            return Ok(());
        }
        let fits = |(unit, _): &&(TimeUnit, &str)| {
            let read = |extreme| Time::parse(&written(extreme), Some(*unit)).ok();
            (!own || [TimeUnit::Gps, TimeUnit::Millis].contains(unit))
                && read(first)
                    .zip(read(last))
                    .is_some_and(|(first, last)| last >= YEAR_1973 && meets(first, last))
        };
        let remedy = match UNITS.iter().find(fits) {
            Some((_, "s")) if options.is_gps() => {
                "Write the window's own times as gps:1400000000 if they count GPS seconds, or else set the time unit to `s`".to_owned()
            }
            Some((_, name)) => format!("With the time unit `{name}` they meet it"),
            None if last.0 < YEAR_1973 && span.start >= YEAR_1973 && own => {
                "If the messages' times hold GPS seconds, set the time unit to `gps`".to_owned()
            }
            None if last.0 < YEAR_1973 && span.start >= YEAR_1973 => {
                "Check the time unit".to_owned()
            }
            None => return Ok(()),
        };
        let (example, time) = (written(last), last.0);
        Err(bad(format!(
            "the times look like another unit: {example} is read as {time}, far from the window"
        ))
        .remedy(remedy))
    }
}
