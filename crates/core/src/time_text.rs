//! Times as people and programs write them.

use std::str::FromStr;

use jiff::{
    Timestamp,
    civil::{Date, DateTime},
    fmt::{rfc2822, strtime},
    tz::Offset,
};

use crate::{Error, Result, Time, parse_duration};

/// What a number that stands for a time counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeUnit {
    /// Seconds since 1970.
    Seconds,
    /// Milliseconds since 1970.
    Millis,
    /// Microseconds since 1970.
    Micros,
    /// Nanoseconds since 1970.
    Nanos,
    /// Seconds since 6 January 1980, leap seconds included.
    Gps,
}

impl FromStr for TimeUnit {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.to_lowercase().as_str() {
            "s" => Ok(Self::Seconds),
            "ms" => Ok(Self::Millis),
            "us" | "µs" => Ok(Self::Micros),
            "ns" => Ok(Self::Nanos),
            "gps" => Ok(Self::Gps),
            _ => Err(Error::usage(format!("`{text}` is not a time unit"))
                .remedy("Use s, ms, us, ns or gps")),
        }
    }
}

impl TimeUnit {
    /// The Unix unit in which this number falls between 1973 and 5138, or seconds if it is small.
    fn fitting(number: f64) -> Self {
        match number.abs() {
            ..1e11 => Self::Seconds,
            ..1e14 => Self::Millis,
            ..1e17 => Self::Micros,
            _ => Self::Nanos,
        }
    }

    /// Decimal text in this unit. It never passes through a float, which would round nanoseconds.
    fn read(self, number: &str) -> Option<Time> {
        let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let scale = match self {
            Self::Seconds | Self::Gps => 9.0,
            Self::Millis => 6.0,
            Self::Micros => 3.0,
            Self::Nanos => 0.0,
        };
        let unsigned = whole.trim_start_matches(['-', '+']);
        // How many digits count whole nanoseconds. Forty more zeros overflow any number but zero.
        let kept = (unsigned.len() as f64 + scale + exponent.parse::<f64>().ok()?) as usize;
        let size = (unsigned.bytes().chain(fraction.bytes()).chain([b'0'; 40]).take(kept))
            .try_fold(0_i128, |sum, digit| {
                sum.checked_mul(10)?.checked_add((digit - b'0').into())
            })?;
        let nanos = if whole.starts_with('-') { -size } else { size };
        if self == Self::Gps { from_gps(nanos) } else { from_wide(nanos) }
    }
}

impl Time {
    /// Reads a time that stands in data: a number in `unit`, or a date with or without a time of
    /// day, in UTC unless it says otherwise. With no unit, a number's size tells which of the Unix
    /// units it counts. A date whose day and month could be swapped is refused.
    pub fn parse(text: &str, unit: Option<TimeUnit>) -> Result<Self> {
        let text = text.trim();
        let shown = || text.chars().take(64).collect::<String>();
        let out_of_range = || {
            Error::usage(format!("the time `{}` is not between 1678 and 2261", shown()))
                .remedy("Check its unit")
        };
        if let Some(number) = text.parse::<f64>().ok().filter(|number| number.is_finite()) {
            if unit.is_none() && is_compact_date(text) {
                return Err(Error::usage(format!("`{text}` could be a date or a Unix time"))
                    .remedy("Write a date as 2018-02-03, or state the unit"));
            }
            return unit.unwrap_or(TimeUnit::fitting(number)).read(text).ok_or_else(out_of_range);
        }
        match calendar_time(text)? {
            Some(time) => from_wide(time.as_nanosecond()).ok_or_else(out_of_range),
            None => Err(Error::usage(format!("`{}` is not a time", shown()))
                .remedy("Write it as 2018-02-03, 2018-02-03T12:00:00Z or Unix seconds")),
        }
    }

    /// Reads a time by a strftime pattern, in UTC unless it says otherwise.
    pub fn parse_by(pattern: &str, text: &str) -> Result<Self> {
        let time = strtime::parse(pattern, text.trim()).and_then(|parts| {
            match (parts.offset(), parts.timestamp(), parts.iana_time_zone()) {
                (None, None, None) => Offset::UTC.to_timestamp(parts.to_datetime()?),
                (_, _, Some(_)) => Ok(parts.to_zoned_datetime()?.timestamp()),
                _ => parts.to_timestamp(),
            }
        });
        let wrong = |cause: String| {
            let shown: String = text.chars().take(64).collect();
            Error::usage(format!("{shown:?} does not fit the time format: {cause}"))
        };
        let nanos = time.map_err(|cause| wrong(cause.to_string()))?.as_nanosecond();
        from_wide(nanos).ok_or_else(|| wrong("not between 1678 and 2261".into()))
    }

    /// What a date that [`parse`](Self::parse) refuses could mean, with its day first or its month.
    pub fn readings(text: &str) -> impl Iterator<Item = Self> {
        local_dates(without_utc(text.trim())).filter_map(|time| from_wide(time.as_nanosecond()))
    }
}

/// As in `20180203` and `201802030100`.
fn is_compact_date(text: &str) -> bool {
    match text.len() {
        8 => text.parse::<Date>().is_ok(),
        12 => {
            DateTime::strptime("%Y%m%d%H%M", text).is_ok_and(|it| (1900..2100).contains(&it.year()))
        }
        _ => false,
    }
}

/// Reads a time that a user typed: what [`Time::parse`] takes, `now`, a distance from now such as
/// `-2h`, or `gps:1400000000`.
impl FromStr for Time {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let lower = text.trim().to_lowercase();
        if let Some(number) = lower.strip_prefix("gps:") {
            return Self::parse(number, Some(TimeUnit::Gps));
        }
        let distance = match lower.strip_prefix("now").unwrap_or(&lower).split_at_checked(1) {
            None if lower == "now" => Some(0),
            Some(("-", rest)) => parse_duration(rest).ok().map(|by| -(by.as_nanos() as i128)),
            Some(("+", rest)) => parse_duration(rest).ok().map(|by| by.as_nanos() as i128),
            _ => None,
        };
        let relative = distance.and_then(|by| from_wide(i128::from(Self::now().nanos()) + by));
        relative.map_or_else(|| Self::parse(text, None), Ok)
    }
}

/// The inverse of [`Time::gps_nanos`]. The library's own applies a leap second half a minute early.
/// A time within a leap second repeats the second before it.
fn from_gps(gps: i128) -> Option<Time> {
    const SECOND: i128 = 1_000_000_000;
    let without_leaps = from_wide(gps.checked_add(315_964_800 * SECOND)?)?;
    let time = i128::from(without_leaps.nanos()) - (without_leaps.gps_nanos() - gps);
    from_wide(time + SECOND).filter(|next| next.gps_nanos() <= gps).or(from_wide(time))
}

/// The lowest value is left out, since a batch uses it for "no time".
fn from_wide(nanos: i128) -> Option<Time> {
    i64::try_from(nanos).ok().filter(|nanos| *nanos != i64::MIN).map(Time::from_nanos)
}

const DATES: &[&str] = &[
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d.%m.%Y",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%d %b %Y",
    "%d %B %Y",
    "%d-%b-%Y",
    "%b %d, %Y",
    "%B %d, %Y",
    "%b %d %Y",
    "%B %d %Y",
];
const CLOCKS: &[&str] = &["", " %H:%M:%S%.f", " %H:%M", " %I:%M:%S %p", " %I:%M %p"];

fn calendar_time(text: &str) -> Result<Option<Timestamp>> {
    if let Ok(time) = text.parse() {
        return Ok(Some(time));
    }
    let plain = without_utc(text);
    // A zone in brackets with no offset would be parsed and ignored.
    if let (Ok(time), false) = (plain.parse(), plain.contains('[')) {
        return Ok(utc(time));
    }
    if let Ok(time) = rfc2822::DateTimeParser::new().parse_timestamp(text) {
        return Ok(Some(time));
    }
    let apart = text.rsplit_once(' ').filter(|(_, offset)| offset.starts_with(['+', '-']));
    if let Some(time) = apart.and_then(|(time, offset)| [time, offset].concat().parse().ok()) {
        return Ok(Some(time));
    }
    let mut readings = local_dates(plain);
    let first = readings.next();
    if readings.any(|other| Some(other) != first) {
        return Err(Error::usage(format!("in `{text}` the day and the month could be swapped"))
            .remedy("Write the date as year-month-day"));
    }
    Ok(first)
}

fn utc(time: DateTime) -> Option<Timestamp> {
    Offset::UTC.to_timestamp(time).ok()
}

fn without_utc(text: &str) -> &str {
    [" UTC", " GMT", " utc"].iter().find_map(|zone| text.strip_suffix(zone)).unwrap_or(text)
}

fn local_dates(text: &str) -> impl Iterator<Item = Timestamp> {
    DATES.iter().filter_map(move |date| {
        let (date, used) = strtime::BrokenDownTime::parse_prefix(date, text).ok()?;
        // A year of two digits would be read as one of the first century.
        let date = date.to_date().ok().filter(|date| date.year() >= 1000)?;
        let clock = CLOCKS.iter().find_map(|clock| strtime::parse(clock, &text[used..]).ok())?;
        utc(date.to_datetime(clock.to_time().unwrap_or_default()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> String {
        text.parse::<Time>().unwrap_or_else(|error| panic!("{text}: {error}")).to_string()
    }

    #[test]
    fn every_spelling_gives_the_same_time() {
        for text in [
            "2018-02-23T15:30:00Z",
            "2018-02-23t16:30:00+01:00",
            "2018-02-23 07:30:00 -0800",
            "2018-02-23 15:30",
            "2018-02-23 15:30:00 UTC",
            "2018/2/23 15:30:00",
            "23.02.2018 15:30",
            "2/23/2018 3:30 PM",
            "23/02/2018 15:30",
            "Feb 23, 2018 15:30",
            "23 february 2018 15:30",
            "Fri, 23 Feb 2018 15:30:00 GMT",
            "1519399800",
            "1519399800000",
            "1.5193998E+12",
            "1519399800000000000",
            "GPS:1203435018",
        ] {
            assert_eq!(read(text), "2018-02-23T15:30:00Z", "{text}");
        }
        assert_eq!(read("2018-02-03"), "2018-02-03T00:00:00Z");
    }

    #[test]
    fn a_number_keeps_its_nanoseconds_and_its_sign() {
        assert_eq!(read("1519399800.123456789"), "2018-02-23T15:30:00.123456789Z");
        assert_eq!(Time::parse("-1.5", Some(TimeUnit::Millis)).unwrap().nanos(), -1_500_000);
    }

    #[test]
    fn a_number_may_have_any_exponent_and_any_leading_zeros() {
        for (text, nanos) in [
            ("99E-614", 0),
            ("0e99999999999999999999", 0),
            ("0.00000000000000000001519399800e29", 1_519_399_800_000_000_000),
            ("+1519399800000000000000000000000000000000000e-33", 1_519_399_800_000_000_000),
        ] {
            assert_eq!(
                Time::parse(text, Some(TimeUnit::Seconds)).unwrap().nanos(),
                nanos,
                "{text}"
            );
        }
    }

    #[test]
    fn gps_time_counts_the_leap_seconds_of_its_day() {
        assert_eq!(read("gps:0"), "1980-01-06T00:00:00Z");
        assert_eq!(read("gps:1126259462"), "2015-09-14T09:50:45Z");
        // The leap second at the end of 2016 lies between these two.
        for (gps, utc) in
            [(1167264016, "2016-12-31T23:59:59Z"), (1167264018, "2017-01-01T00:00:00Z")]
        {
            assert_eq!(read(&format!("gps:{gps}")), utc);
            assert_eq!(utc.parse::<Time>().unwrap().gps_nanos(), gps * 1_000_000_000);
        }
    }

    #[test]
    fn a_distance_counts_from_now() {
        let before = Time::now().nanos();
        let time = "-2h".parse::<Time>().unwrap().nanos() + 7_200_000_000_000;
        assert!((before..=Time::now().nanos()).contains(&time));
    }

    #[test]
    fn doubt_is_refused_with_its_cause() {
        for (text, cause) in [
            ("03/02/2018", "swapped"),
            ("20180203", "date or a Unix time"),
            ("201802030100", "date or a Unix time"),
            ("9999-01-01", "not between"),
            ("1e300", "not between"),
            ("2/23/18", "not a time"),
            ("2018-02-30", "not a time"),
            ("2018-02-03 12:00 CET", "not a time"),
            ("nan", "not a time"),
            ("", "not a time"),
        ] {
            let error = text.parse::<Time>().unwrap_err().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
