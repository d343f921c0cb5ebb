//! Dates and times as the server packs them. Their fields are kept as they are, whether or not a calendar has them.

use std::io::Write;

use rowtide_core::text::{MICROS_PER_DAY, days_from_civil};

use crate::input::{big, little};

/// The fields above the low 24 bits, which hold microseconds. A negative time is the negative of all of it.
#[derive(Clone, Copy)]
pub struct Packed(pub i64);

impl Packed {
    pub fn of_date(bytes: &[u8]) -> Self {
        let value = little(bytes) as i64;
        Self((((value >> 9) * 13 + (value >> 5 & 15).min(12)) << 5 | value & 31) << 41)
    }

    /// Takes the five bytes of a `datetime` or the three of a `time`, and their fraction.
    #[inline]
    pub fn of_fields(bytes: &[u8], width: usize) -> Option<Self> {
        // The whole is one number with an offset, so the fraction of a negative time has borrowed from its seconds.
        let fraction_bits = 8 * bytes.len().checked_sub(width).filter(|extra| *extra <= 3)? as u32;
        let value = (big(bytes) as i64).wrapping_sub(1 << (8 * bytes.len() - 1));
        let magnitude = value.unsigned_abs();
        let micros = (magnitude & ((1 << fraction_bits) - 1)) * 100u64.pow(3 - fraction_bits / 8);
        let packed = (micros < 1_000_000).then_some((magnitude >> fraction_bits << 24 | micros) as i64)?;
        Some(Self(if value < 0 { packed.wrapping_neg() } else { packed }))
    }

    /// `None` if the calendar has no such day.
    #[inline]
    pub fn days(self) -> Option<i64> {
        let (year, month, day) = self.date();
        days_from_civil(year, month, day).filter(|_| year > 0)
    }

    #[inline]
    pub fn micros(self) -> Option<i64> {
        let (hours, minutes, seconds, micros) = self.clock(31);
        Some(self.days()? * MICROS_PER_DAY + (hours * 3600 + minutes * 60 + seconds) * 1_000_000 + micros)
    }

    pub fn write_date(self, out: &mut Vec<u8>) {
        let (year, month, day) = self.date();
        write!(out, "{year:04}-{month:02}-{day:02}").expect("a vector takes it");
    }

    pub fn write_datetime(self, out: &mut Vec<u8>) {
        self.write_date(out);
        out.push(b' ');
        self.write_clock(31, 6, out);
    }

    pub fn write_time(self, places: u8, out: &mut Vec<u8>) {
        out.extend((self.0 < 0).then_some(b'-'));
        self.write_clock(1023, places, out);
    }

    fn write_clock(self, hour_mask: i64, places: u8, out: &mut Vec<u8>) {
        let (hours, minutes, seconds, micros) = self.clock(hour_mask);
        write!(out, "{hours:02}:{minutes:02}:{seconds:02}.{micros:06}").expect("a vector takes it");
        out.truncate(out.len() - if places == 0 { 7 } else { 6 - usize::from(places) });
    }

    #[inline]
    fn date(self) -> (i64, i64, i64) {
        let date = (self.0.unsigned_abs() >> 41) as i64;
        ((date >> 5) / 13, (date >> 5) % 13, date & 31)
    }

    #[inline]
    fn clock(self, hour_mask: i64) -> (i64, i64, i64, i64) {
        let value = self.0.wrapping_abs();
        (value >> 36 & hour_mask, value >> 30 & 63, value >> 24 & 63, value & 0xff_ffff)
    }
}

/// Microseconds since 1970. Zero stands for the zero date.
#[inline]
pub fn timestamp(bytes: &[u8]) -> Option<i64> {
    let (seconds, fraction) = bytes.split_at_checked(4)?;
    Some((big(seconds) * 1_000_000 + big(fraction) * [0, 10_000, 100, 1].get(fraction.len())?) as i64)
}

/// Whether a `timestamp(6)` is the greatest, which MariaDB raised in 11.5.
pub fn is_last_timestamp(bytes: &[u8]) -> bool {
    matches!(bytes, [0x7f | 0xff, 0xff, 0xff, 0xff, fraction @ ..] if big(fraction) == 999_999)
}
