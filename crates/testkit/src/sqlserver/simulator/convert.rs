//! `CAST`, and the conversion of a value that is assigned or compared.

use chrono::{Datelike, NaiveDate, NaiveTime, Timelike};

use super::value::Kind::*;
use super::value::{Type, Value, without_trailing};
use super::{Result, fault};

pub const SECOND: i64 = 10_000_000;
pub const MINUTE: i64 = 60 * SECOND;
pub const DAY: i64 = 1440 * MINUTE;
pub const YEAR_1900: i64 = 693_595 * DAY;

/// A cast cuts a long value short, where an assignment fails.
pub fn convert(value: &Value, from: Type, to: Type, is_cast: bool) -> Result<Value> {
    let clash =
        || fault(529, format!("Conversion from data type {} to {} is not allowed.", from.kind.name(), to.kind.name()));
    let failed = |number| fault(number, format!("Conversion failed when converting the value '{}'.", value.string()));
    let overflow = || fault(8115, format!("Arithmetic overflow error converting expression to {}.", to.kind.name()));
    Ok(match value {
        Value::Null => Value::Null,
        _ if from == to => value.clone(),
        Value::Variant(_) if to.kind == Variant => value.clone(),
        Value::Variant(inner) => convert(&inner.1, inner.0, to, is_cast)?,
        _ if to.kind == Variant && from.is_large() => return Err(clash()),
        _ if to.kind == Variant => Value::Variant((from, value.clone()).into()),
        Value::Text(_) if matches!(to.kind, Xml | Hierarchy) => value.clone(),
        Value::Text(units)
            if matches!(to.kind, NVarChar | NText) && to.size.is_none_or(|size| units.len() <= size.into()) =>
        {
            value.clone()
        }
        _ if to.kind.is_text() => {
            let mut units = match value {
                Value::Text(units) => units.to_vec(),
                Value::Bytes(bytes) if from.kind != Guid && !to.kind.is_narrow() => utf16(bytes),
                _ => print(value, from).ok_or_else(clash)?.encode_utf16().collect(),
            };
            if to.kind.is_narrow() {
                units = to.code_page().decode_without_bom_handling(&narrow(&units, to)).0.encode_utf16().collect();
            }
            Value::Text(fit(units, 32, to, is_cast)?.into())
        }
        _ if to.kind.is_binary() => {
            let bytes = match value {
                Value::Bytes(bytes) => bytes.to_vec(),
                Value::Text(units) if is_cast && to.kind <= VarBinary => encode_text(units, from),
                _ => return Err(clash()),
            };
            Value::Bytes(fit(bytes, 0, to, is_cast)?.into())
        }
        Value::Bytes(_) if from.kind == to.kind => value.clone(),
        Value::Text(_) if to.kind == Guid => {
            let id = hex::decode(value.string().replace('-', "")).ok().filter(|id| id.len() == 16);
            Value::Bytes(id.ok_or_else(|| failed(8169))?.into())
        }
        Value::Text(_) if to.kind.is_temporal() => {
            // The older types take at most three digits of a second.
            let text = value.string();
            let is_too_fine = text.split_once('.').is_some_and(|(_, fraction)| fraction.len() > 3);
            let parsed = parse_time(&text).filter(|_| !(is_too_fine && matches!(to.kind, DateTime | SmallDateTime)));
            convert(&parsed.ok_or_else(|| failed(241))?, DateTimeOffset.into(), to, is_cast)?
        }
        Value::Time(ticks, offset) if to.kind.is_temporal() => {
            let (offset, ticks) =
                if to.kind == DateTimeOffset { (*offset, *ticks) } else { (0, ticks + i64::from(*offset) * MINUTE) };
            let round = |unit: i64| (ticks + unit / 2) / unit * unit;
            let (ticks, years) = match to.kind {
                Date => (ticks / DAY * DAY, 1..=9999),
                Time => (round(10i64.pow(7 - u32::from(to.scale))) % DAY, 1..=1),
                SmallDateTime => (round(MINUTE), 1900..=2079),
                DateTime => (ticks / DAY * DAY + (three_hundredths(ticks) * 10 + 1) / 3 * 10_000, 1753..=9999),
                _ => (round(10i64.pow(7 - u32::from(to.scale))), 1..=9999),
            };
            if !years.contains(&date(ticks).year()) {
                return Err(fault(242, "The conversion resulted in an out-of-range value."));
            }
            Value::Time(ticks, offset)
        }
        _ if matches!(to.kind, Real | Float) => {
            let text = match value {
                Value::Float(number) => number.to_string(),
                Value::Text(_) => value.string(),
                _ => print(value, from).ok_or_else(clash)?,
            };
            let number: f64 = text.trim().parse().map_err(|_| failed(8114))?;
            let number = if to.kind == Real { f64::from(number as f32) } else { number };
            Value::Float(Some(number).filter(|number| number.is_finite()).ok_or_else(overflow)?)
        }
        _ if to.kind.is_exact() => {
            let (number, scale) = match value {
                Value::Exact(number) => (*number, from.scale),
                Value::Float(number) => parse_exact(&format!("{number:.*}", to.scale.into())).ok_or_else(overflow)?,
                Value::Text(_) if to.kind == Bit && ["true", "false"].contains(&&*value.string()) => {
                    (i128::from(value.string() == "true"), 0)
                }
                Value::Text(_) => parse_exact(&value.string())
                    .filter(|found| found.1 == 0 || to.kind > BigInt)
                    .ok_or_else(|| failed(245))?,
                _ => return Err(clash()),
            };
            let unit = 10i128.pow(scale.abs_diff(to.scale).into());
            let number = match to.kind {
                Bit => i128::from(number != 0),
                _ if to.scale >= scale => number.checked_mul(unit).ok_or_else(overflow)?,
                TinyInt | SmallInt | Int | BigInt => number / unit,
                _ => (number + number.signum() * unit / 2) / unit,
            };
            let fits = match to.kind {
                Bit | TinyInt => u8::try_from(number).is_ok(),
                SmallInt => i16::try_from(number).is_ok(),
                Int | SmallMoney => i32::try_from(number).is_ok(),
                BigInt | Money => i64::try_from(number).is_ok(),
                _ => number.abs() < 10i128.pow(to.size.unwrap_or(18).into()),
            };
            Value::Exact(fits.then_some(number).ok_or_else(overflow)?)
        }
        _ => return Err(clash()),
    })
}

/// The digits without their point, and how many followed it.
pub fn parse_exact(text: &str) -> Option<(i128, u8)> {
    let (whole, fraction) = text.trim().split_once('.').unwrap_or((text.trim(), ""));
    Some((format!("{whole}{fraction}").parse().ok()?, fraction.len() as u8))
}

pub fn three_hundredths(ticks: i64) -> i64 {
    (ticks % DAY * 300 + SECOND / 2) / SECOND
}

pub fn date(ticks: i64) -> NaiveDate {
    NaiveDate::from_num_days_from_ce_opt((ticks / DAY) as i32 + 1).expect("it is in range")
}

pub fn utf16(bytes: &[u8]) -> Vec<u16> {
    bytes.chunks_exact(2).map(|pair| u16::from_le_bytes([pair[0], pair[1]])).collect()
}

pub fn encode_text(units: &[u16], own: Type) -> Vec<u8> {
    if own.kind.is_narrow() { narrow(units, own) } else { units.iter().flat_map(|unit| unit.to_le_bytes()).collect() }
}

/// What a code page lacks becomes a question mark, with no error.
fn narrow(units: &[u16], to: Type) -> Vec<u8> {
    let text = String::from_utf16_lossy(units);
    if let (bytes, _, false) = to.code_page().encode(&text) {
        return bytes.into();
    }
    let encode = |letter: char| match to.code_page().encode(&letter.to_string()) {
        (bytes, _, false) => bytes.into_owned(),
        _ => vec![b'?'; letter.len_utf16()],
    };
    text.chars().flat_map(encode).collect()
}

fn fit<T: PartialEq + Copy>(mut items: Vec<T>, padding: T, to: Type, is_cast: bool) -> Result<Vec<T>> {
    let Some(size) = to.size.map(usize::from) else { return Ok(items) };
    if !is_cast && without_trailing(&items, padding).len() > size {
        return Err(fault(2628, "String or binary data would be truncated."));
    }
    if items.len() > size || matches!(to.kind, Binary | Char | NChar) {
        items.resize(size, padding);
    }
    Ok(items)
}

/// Dates are in style 121.
fn print(value: &Value, own: Type) -> Option<String> {
    let point = |number: i128| match usize::from(own.scale) {
        0 => String::new(),
        digits => format!(".{:0digits$}", number % 10i128.pow(digits as u32)),
    };
    Some(match value {
        Value::Exact(number) => {
            let sign = if *number < 0 { "-" } else { "" };
            format!("{sign}{}{}", number.abs() / 10i128.pow(own.scale.into()), point(number.abs()))
        }
        Value::Float(number) => number.to_string(),
        Value::Bytes(id) if own.kind == Guid => {
            [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex::encode_upper(&id[part])).join("-")
        }
        Value::Time(ticks, offset) => {
            let ticks = ticks + i64::from(*offset) * MINUTE;
            let (seconds, fraction) =
                (ticks % DAY / SECOND, point((ticks / 10i64.pow(7 - u32::from(own.scale))).into()));
            let time = format!("{:02}:{:02}:{:02}{fraction}", seconds / 3600, seconds / 60 % 60, seconds % 60);
            let zone =
                format!("{}{:02}:{:02}", if *offset < 0 { '-' } else { '+' }, offset.abs() / 60, offset.abs() % 60);
            match own.kind {
                Date => date(ticks).to_string(),
                Time => time,
                DateTimeOffset => format!("{} {time} {zone}", date(ticks)),
                _ => format!("{} {time}", date(ticks)),
            }
        }
        _ => return None,
    })
}

fn parse_time(text: &str) -> Option<Value> {
    let text = text.trim().replace('T', " ");
    let (day, rest) = match NaiveDate::parse_and_remainder(&text, "%Y-%m-%d") {
        Ok((day, rest)) => (i64::from(day.num_days_from_ce() - 1) * DAY, rest.trim()),
        Err(_) => (YEAR_1900, text.as_str()),
    };
    let (time, zone) = rest.split_at(rest.find(['+', '-', 'Z']).unwrap_or(rest.len()));
    let time = if time.is_empty() { NaiveTime::MIN } else { time.trim().parse().ok()? };
    let offset = match zone {
        "" | "Z" => 0,
        _ => zone.parse::<chrono::FixedOffset>().ok().filter(|_| zone.contains(':'))?.local_minus_utc() / 60,
    };
    let ticks = i64::from(time.num_seconds_from_midnight()) * SECOND + i64::from(time.nanosecond() / 100);
    Some(Value::Time(day + ticks - i64::from(offset) * MINUTE, offset as i16))
}
