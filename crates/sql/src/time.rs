//! Times and lengths of time as people write them.

use std::time::Duration;

use chrono::{DateTime, NaiveDate, NaiveDateTime};
use rowtide_core::{Error, Result};

use crate::spell_time;

const CLOCKS: [&str; 2] = ["%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M"];
const UNITS: [(&[&str], f64); 6] = [
    (&["ms", "millisecond", "milliseconds"], 0.001),
    (&["s", "sec", "secs", "second", "seconds"], 1.0),
    (&["m", "min", "mins", "minute", "minutes"], 60.0),
    (&["h", "hr", "hrs", "hour", "hours"], 3600.0),
    (&["d", "day", "days"], 86_400.0),
    (&["w", "week", "weeks"], 604_800.0),
];
/// A thousand years, which keeps every sum of microseconds in range.
const LONGEST_SECONDS: f64 = 3.2e10;

/// A past time in microseconds since 1970. One that could mean different moments in different places is refused.
pub fn parse_time(text: &str, now: i64) -> Result<i64> {
    let text = text.trim();
    let spaced = text.to_uppercase().replace("UTC", "Z").replace("GMT", "Z").replacen('T', " ", 1);
    let zoned = CLOCKS.iter().find_map(|clock| DateTime::parse_from_str(&spaced, &format!("{clock} %#z")).ok());
    let ago = || Some(now - parse_span(text.strip_suffix("ago")?).ok()?.as_micros() as i64);
    let unix = || Some((text.strip_prefix('@')?.parse::<f64>().ok().filter(|it| it.is_finite())? * 1e6).round() as i64);
    let time = zoned.or_else(|| DateTime::parse_from_rfc2822(text).ok()).map(|time| time.timestamp_micros());
    match time.or_else(ago).or_else(unix).or((text == "now").then_some(now)) {
        Some(time) if time <= now => Ok(time),
        Some(time) => Err(Error::usage(format!("--as-of: {} is in the future", spell_time(time)))
            .cure("check the time zone, or leave out --as-of for the latest state")),
        None if CLOCKS.iter().any(|clock| NaiveDateTime::parse_from_str(&spaced, clock).is_ok()) => {
            Err(Error::usage(format!("--as-of: {text} has no time zone, so it could mean several moments"))
                .cure(format!("write '{text}Z' for UTC, or add an offset such as +02:00")))
        }
        None if text.parse::<NaiveDate>().is_ok() => {
            Err(Error::usage(format!("--as-of: {text} is a whole day, and has no time zone"))
                .cure(format!("write {text}T00:00Z for its start in UTC")))
        }
        None => Err(Error::usage(format!("--as-of: {text:?} is not a time"))
            .cure("write it as 2026-03-01T12:00:00Z, '2026-03-01 14:00 +02:00', '90 minutes ago' or @UNIX_SECONDS")),
    }
}

/// Such as `90s`, `1.5 hours` or `1h 30m`.
pub fn parse_span(text: &str) -> Result<Duration> {
    let sum = || {
        let (mut rest, mut seconds) = (Some(text.trim()).filter(|text| !text.is_empty())?, 0.0);
        while !rest.is_empty() {
            let (number, after) = rest.split_at(rest.find(|letter: char| letter.is_ascii_alphabetic())?);
            let unit;
            (unit, rest) =
                after.split_at(after.find(|letter: char| !letter.is_ascii_alphabetic()).unwrap_or(after.len()));
            let number = number.trim().parse::<f64>().ok().filter(|number| *number >= 0.0)?;
            seconds += number * UNITS.iter().find(|(names, _)| names.contains(&unit))?.1;
        }
        (seconds <= LONGEST_SECONDS).then(|| Duration::from_secs_f64(seconds))
    };
    sum().ok_or_else(|| {
        Error::usage("this is not a length of time").cure("write it as \"90s\", \"15m\", \"12h\" or \"30d\"")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOON: i64 = 1_772_366_400_000_000;
    const NOW: i64 = NOON + 5_400_000_000;

    #[test]
    fn every_usual_spelling_of_one_moment_gives_it() {
        let spellings = [
            "2026-03-01T12:00:00Z",
            "2026-03-01t12:00z",
            "2026-03-01T12:00:00.000000+00:00",
            "2026-03-01 12:00:00+00",
            "2026-03-01 14:00 +02:00",
            "2026-03-01 06:30:00 -0530",
            " 2026-03-01 12:00:00 UTC ",
            "Sun, 01 Mar 2026 12:00:00 GMT",
            "@1772366400",
            "90 minutes ago",
            "1.5h ago",
            "1h 30m ago",
        ];
        spellings.iter().for_each(|text| assert_eq!(parse_time(text, NOW), Ok(NOON), "{text}"));
        assert_eq!(parse_time(&spell_time(NOON + 7), NOW), Ok(NOON + 7));
    }

    #[test]
    fn a_time_that_could_mean_several_moments_or_none_is_refused() {
        let cases = [
            ("2026-03-01 12:00:00", "no time zone"),
            ("2026-03-01T12:00", "no time zone"),
            ("2026-03-01", "whole day"),
            ("2026-03-01 12:00 IST", "not a time"),
            ("01/03/2026 12:00 UTC", "not a time"),
            ("1772366400", "not a time"),
            ("1M ago", "not a time"),
            ("-1h ago", "not a time"),
            ("", "not a time"),
            ("2026-03-01T14:00Z", "future"),
        ];
        for (text, cause) in cases {
            assert!(parse_time(text, NOW).unwrap_err().message.contains(cause), "{text}");
        }
    }
}
