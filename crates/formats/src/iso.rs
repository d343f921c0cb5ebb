//! ISO 8601 dates and timestamps of any year. Years outside 0000 to 9999 carry a sign, and year 0 is 1 BC.

use rowtide_core::text::{civil_from_days, write_integer};

const SECONDS_PER_DAY: i64 = 86_400;

#[inline]
pub fn write_date(days: i64, out: &mut Vec<u8>) {
    let (year, month, day) = civil_from_days(days);
    if !(0..10_000).contains(&year) {
        out.push(if year < 0 { b'-' } else { b'+' });
        if year.abs() >= 10_000 {
            write_integer(year.abs() / 10_000, out);
        }
    }
    let year = (year.abs() % 10_000) as u32;
    let ([y1, y2], [y3, y4]) = (pair(year / 100), pair(year % 100));
    let ([m1, m2], [d1, d2]) = (pair(month as u32), pair(day as u32));
    out.extend_from_slice(&[y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2]);
}

/// Writes up to nine `digits` of the fraction, and `Z` if `zoned`.
#[inline]
pub fn write_timestamp(seconds: i64, nanos: u32, digits: usize, zoned: bool, out: &mut Vec<u8>) {
    write_date(seconds.div_euclid(SECONDS_PER_DAY), out);
    let (time, micros) = (seconds.rem_euclid(SECONDS_PER_DAY) as u32, nanos / 1000);
    let ([h1, h2], [m1, m2], [s1, s2]) = (pair(time / 3600), pair(time / 60 % 60), pair(time % 60));
    let ([f1, f2], [f3, f4], [f5, f6]) = (pair(micros / 10_000), pair(micros / 100 % 100), pair(micros % 100));
    out.extend_from_slice(&[b'T', h1, h2, b':', m1, m2, b':', s1, s2, b'.', f1, f2, f3, f4, f5, f6]);
    match digits {
        0 => out.truncate(out.len() - 7),
        1..=6 => out.truncate(out.len() - (6 - digits)),
        _ => out.extend([100, 10, 1].iter().take(digits - 6).map(|unit| b'0' + (nanos / unit % 10) as u8)),
    }
    if zoned {
        out.push(b'Z');
    }
}

/// Whole seconds and nanoseconds.
#[inline]
pub fn split_micros(micros: i64) -> (i64, u32) {
    (micros.div_euclid(1_000_000), micros.rem_euclid(1_000_000) as u32 * 1000)
}

/// Fractions come in groups of three digits, as Arrow prints them.
pub fn digits_needed(nanos: u32) -> usize {
    3 * [1_000_000_000, 1_000_000, 1000].iter().filter(|unit| !nanos.is_multiple_of(**unit)).count()
}

#[inline]
fn pair(below_100: u32) -> [u8; 2] {
    static PAIRS: [[u8; 2]; 128] = {
        let (mut pairs, mut value) = ([[0; 2]; 128], 0);
        while value < 100 {
            pairs[value as usize] = [b'0' + value / 10, b'0' + value % 10];
            value += 1;
        }
        pairs
    };
    PAIRS[below_100 as usize % 128]
}
