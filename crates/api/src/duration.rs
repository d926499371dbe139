//! Durations as Go writes them, which is how they stand in resources and settings.

use std::time::Duration;

/// Text that is not a duration.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0:?} is not a duration: write numbers with the units h, m, s or ms, such as 1h30m")]
pub struct BadDuration(pub String);

/// Reads Go's notation: `90s`, `1h30m`, `1.5h` or `0`. A negative duration is refused.
pub fn parse_duration(text: &str) -> Result<Duration, BadDuration> {
    let bad = || BadDuration(text.to_owned());
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut rest = text.strip_prefix('+').unwrap_or(text);
    if rest == "0" {
        return Ok(Duration::ZERO);
    }
    let mut nanoseconds = 0.0;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c)).ok_or_else(bad)?);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        let scale = match unit {
            "ns" => 1.0,
            "us" | "µs" | "μs" => 1e3,
            "ms" => 1e6,
            "s" => 1e9,
            "m" => 60e9,
            "h" => 3600e9,
            _ => return Err(bad()),
        };
        nanoseconds += number.parse::<f64>().map_err(|_| bad())? * scale;
        rest = tail;
        if nanoseconds > i64::MAX as f64 {
            return Err(bad());
        }
        if rest.is_empty() {
            return Ok(Duration::from_nanos(nanoseconds.round() as u64));
        }
    }
}

/// Like [`parse_duration`], but a bare number counts as seconds.
pub fn parse_seconds_or_duration(text: &str) -> Result<Duration, BadDuration> {
    match text.parse::<u32>() {
        Ok(seconds) => Ok(Duration::from_secs(seconds.into())),
        Err(_) => parse_duration(text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_go_reads() {
        for (text, milliseconds) in
            [("0", 0), ("1h30m", 5_400_000), ("1.5h", 5_400_000), (".5s", 500), ("+20ms", 20)]
        {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(milliseconds)), "{text}");
        }
    }

    #[test]
    fn refuses_the_rest() {
        for text in ["", "5", "2d", "h", "1h 30m", "-1h", "1..2s", "9999999999h"] {
            assert_eq!(parse_duration(text), Err(BadDuration(text.into())));
        }
    }

    #[test]
    fn a_bare_number_may_mean_seconds() {
        assert_eq!(parse_seconds_or_duration("5"), Ok(Duration::from_secs(5)));
        assert_eq!(parse_seconds_or_duration("2m"), Ok(Duration::from_secs(120)));
    }
}
