//! Turns the driver's values into text that a [`ColumnBuilder`] reads. The value itself says what type it has, since
//! a change table's columns can change type under a reader.

use std::io::Write;

use rowtide_core::{ColumnBuilder, ValueType, text};
use tiberius::ColumnData;
use tiberius::time::{DateTime, DateTime2, Time};

/// From the server's two epochs to 1970.
const DAYS_FROM_YEAR_ONE: i32 = 719_162;
const DAYS_FROM_1900: i64 = 25_567;

/// Appends a value that [`super::SqlType::select`] gave, with no text in between where it has the column's type.
#[inline]
pub(crate) fn push_as(value: &ColumnData<'_>, held_as: ValueType, column: &mut ColumnBuilder, scratch: &mut Vec<u8>) {
    let fixed: i128 = match (value, held_as) {
        (ColumnData::I16(Some(number)), ValueType::Int16) => (*number).into(),
        (ColumnData::I32(Some(number)), ValueType::Int32) => (*number).into(),
        (ColumnData::I64(Some(number)), ValueType::Int64) => (*number).into(),
        (ColumnData::Numeric(Some(number)), ValueType::Decimal { scale, .. }) if number.scale() == scale => {
            number.value()
        }
        (ColumnData::DateTime(Some(moment)), ValueType::Timestamp) => datetime_micros(*moment).into(),
        (ColumnData::DateTime2(Some(moment)), ValueType::Timestamp) if moment.time().scale() <= 6 => {
            let days = i64::from(moment.date().days() as i32 - DAYS_FROM_YEAR_ONE);
            let micros = moment.time().increments() as i64 * 10i64.pow(6 - u32::from(moment.time().scale()));
            (days * text::MICROS_PER_DAY + micros).into()
        }
        (ColumnData::Binary(Some(bytes)), ValueType::Bytes) => return column.push_bytes(bytes),
        _ => return column.push(spell(value, scratch)),
    };
    column.push_fixed(fixed);
}

/// A value in the spelling of [`rowtide_core::text`]. Times have all the digits of their scale, as the server prints them.
#[inline]
pub(crate) fn spell<'a>(value: &'a ColumnData<'_>, out: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    out.clear();
    match value {
        ColumnData::String(text) => return Some(text.as_ref()?.as_bytes()),
        ColumnData::Xml(xml) => return Some(xml.as_deref()?.as_ref().as_bytes()),
        ColumnData::Bit(bit) => return Some(if (*bit)? { b"true" } else { b"false" }),
        ColumnData::U8(number) => text::write_integer((*number)?, out),
        ColumnData::I16(number) => text::write_integer((*number)?, out),
        ColumnData::I32(number) => text::write_integer((*number)?, out),
        ColumnData::I64(number) => text::write_integer((*number)?, out),
        ColumnData::F32(number) => text::write_float((*number)?, out),
        ColumnData::F64(number) => text::write_float((*number)?, out),
        ColumnData::Numeric(number) => text::write_decimal((*number)?.value(), (*number)?.scale(), out),
        ColumnData::Guid(id) => out.extend_from_slice((*id)?.hyphenated().encode_upper(&mut [0; 36]).as_bytes()),
        ColumnData::Binary(bytes) => {
            let bytes = bytes.as_deref()?;
            out.extend_from_slice(b"\\x");
            out.resize(2 + 2 * bytes.len(), 0);
            hex::encode_to_slice(bytes, &mut out[2..]).expect("the length is exact");
        }
        ColumnData::DateTime(moment) => text::write_timestamp(datetime_micros((*moment)?), false, out),
        ColumnData::SmallDateTime(moment) => {
            let (days, minutes) = ((*moment)?.days(), (*moment)?.seconds_fragments());
            let moment = DateTime::new(days.into(), u32::from(minutes) * 60 * 300);
            text::write_timestamp(datetime_micros(moment), false, out);
        }
        ColumnData::Date(date) => text::write_date((*date)?.days() as i32 - DAYS_FROM_YEAR_ONE, out),
        ColumnData::Time(time) => write_time((*time)?, out),
        ColumnData::DateTime2(moment) => write_moment((*moment)?, 0, out),
        ColumnData::DateTimeOffset(moment) => {
            let minutes = (*moment)?.offset();
            write_moment((*moment)?.datetime2(), minutes, out);
            let sign = if minutes < 0 { '-' } else { '+' };
            write!(out, " {sign}{:02}:{:02}", minutes.abs() / 60, minutes.abs() % 60).expect("a Vec takes all");
        }
    }
    Some(out)
}

#[inline]
pub(crate) fn is_null(value: &ColumnData<'_>) -> bool {
    use ColumnData::*;
    matches!(value, U8(None) | I16(None) | I32(None) | I64(None) | F32(None) | F64(None) | Bit(None) | Numeric(None))
        || matches!(value, String(None) | Guid(None) | Binary(None) | Xml(None) | Date(None) | Time(None))
        || matches!(value, DateTime(None) | SmallDateTime(None) | DateTime2(None) | DateTimeOffset(None))
}

/// About how much memory a value takes.
#[inline]
pub(crate) fn size(value: &ColumnData<'_>) -> usize {
    size_of::<ColumnData>()
        + match value {
            ColumnData::String(Some(text)) => text.len(),
            ColumnData::Binary(Some(bytes)) => bytes.len(),
            _ => 0,
        }
}

/// Microseconds since 1970. The type counts in 300ths of a second, and the server shows those as whole milliseconds.
pub(crate) fn datetime_micros(moment: DateTime) -> i64 {
    let millis = (i64::from(moment.seconds_fragments()) * 10 + 1) / 3;
    (i64::from(moment.days()) - DAYS_FROM_1900) * text::MICROS_PER_DAY + millis * 1000
}

/// The wire has a `datetimeoffset` in UTC, and its text is local.
fn write_moment(moment: DateTime2, offset_minutes: i16, out: &mut Vec<u8>) {
    let (time, per_minute) = (moment.time(), 60 * 10i64.pow(moment.time().scale().into()));
    let (ticks, per_day) = (time.increments() as i64 + i64::from(offset_minutes) * per_minute, 1440 * per_minute);
    text::write_date(moment.date().days() as i32 - DAYS_FROM_YEAR_ONE + ticks.div_euclid(per_day) as i32, out);
    out.push(b' ');
    write_time(Time::new(ticks.rem_euclid(per_day) as u64, time.scale()), out);
}

fn write_time(time: Time, out: &mut Vec<u8>) {
    let per_second = 10u64.pow(time.scale().into());
    text::write_time((time.increments() / per_second) as i64 * 1_000_000, out);
    if time.scale() > 0 {
        // The leading one keeps the fraction's zeros, and its place is the point's.
        let point = out.len();
        text::write_integer(per_second + time.increments() % per_second, out);
        out[point] = b'.';
    }
}
