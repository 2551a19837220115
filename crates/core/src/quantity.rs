//! Durations and sizes as people type them.

use std::time::Duration;

use crate::{Error, Result};

/// Reads a duration such as `500ms`, `1.5s`, `5m`, `1h30m` or `7d`. Only zero needs no unit.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let wrong = || {
        Error::usage(format!("`{text}` is not a duration"))
            .remedy("Give a number with a unit, as in 500ms, 5m or 7d")
    };
    if text.trim() == "0" {
        return Ok(Duration::ZERO);
    }
    if text.trim().strip_suffix('M').is_some_and(|number| number.trim().parse::<f64>().is_ok()) {
        return Err(Error::usage(format!("`{text}` could be minutes or months"))
            .remedy("Write minutes as 5m, and months as days"));
    }
    let span: jiff::Span = text.trim().to_lowercase().parse().map_err(|_| wrong())?;
    let duration = span.to_duration(jiff::SpanRelativeTo::days_are_24_hours());
    duration.ok().and_then(|duration| duration.try_into().ok()).ok_or_else(wrong)
}

/// Writes seconds in the largest unit that holds them whole, as in `7d` or `90s`.
pub fn show_seconds(seconds: u64) -> String {
    let units = [(86_400, 'd'), (3600, 'h'), (60, 'm')];
    let whole = units.into_iter().find(|(size, _)| seconds > 0 && seconds.is_multiple_of(*size));
    let (size, unit) = whole.unwrap_or((1, 's'));
    format!("{}{unit}", seconds / size)
}

/// Reads a size in bytes, such as `4096`, `64MiB` or `1.5GB`. `k`, `M`, `G` and `T` count in
/// thousands, and `Ki`, `Mi`, `Gi` and `Ti` in 1024s.
pub fn parse_size(text: &str) -> Result<u64> {
    parse_size::parse_size(text.trim()).map_err(|_| {
        Error::usage(format!("`{text}` is not a size"))
            .remedy("Give bytes, or a number with a unit, as in 64MiB or 1.5GB")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_needs_a_unit() {
        for (text, millis) in [
            ("500ms", 500),
            ("1.5S", 1500),
            ("1h30m", 5_400_000),
            ("2 days", 172_800_000),
            ("0", 0),
        ] {
            assert_eq!(parse_duration(text).unwrap(), Duration::from_millis(millis), "{text}");
        }
        for text in ["5", "", "-1s", "1 month", "1M", "soon"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_size_counts_in_thousands_or_1024s() {
        assert_eq!(parse_size("64MiB").unwrap(), 64 << 20);
        assert_eq!(parse_size("1.5 gb").unwrap(), 1_500_000_000);
        assert!(parse_size("-1").is_err());
    }
}
