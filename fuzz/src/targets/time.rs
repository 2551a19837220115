//! Times, durations and sizes as text.

use ackline::{Time, TimeUnit, parse_duration, parse_size};

use crate::fixtures::texts;

pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = texts(&[
        "2018-02-23 16:30+01:00",
        "23.02.2018 15:30 UTC",
        "Feb 23, 2018 3:30:01 PM",
        "Fri, 23 Feb 2018 15:30:00 GMT",
        "1519399800.123456789",
        "-1.5193998E+12",
        "gps:1167264018",
        "now-1h30m",
        "1.5 GiB",
    ]);
    seeds.push(Time::from_nanos(1_519_399_800_123_456_789).to_string().into());
    seeds
}

pub fn check(input: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(input) else { return false };
    let typed = text.parse::<Time>();
    if let Ok(time) = typed {
        assert_eq!(time.to_string().parse::<Time>().unwrap(), time);
    }
    // A float is the oracle for a number, to its own precision.
    if let Some(number) = text.trim().parse::<f64>().ok().filter(|number| number.is_finite()) {
        for (unit, scale) in
            [(TimeUnit::Seconds, 1e9), (TimeUnit::Micros, 1e3), (TimeUnit::Nanos, 1.0)]
        {
            let nanos = number * scale;
            match Time::parse(text, Some(unit)) {
                Ok(time) => assert!(
                    (time.nanos() as f64 - nanos).abs() <= 1.0 + nanos.abs() * 1e-15,
                    "{text} in {unit:?} is read as {time}"
                ),
                Err(error) => assert!(nanos.abs() > 9.2e18, "{error}"),
            }
        }
    }
    typed.is_ok() | parse_duration(text).is_ok() | parse_size(text).is_ok()
}
