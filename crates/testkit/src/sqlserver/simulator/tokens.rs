//! The tokens of an answer, as MS-TDS lays them out.

use bytes::BufMut;

use super::Fault;
use super::convert::{DAY, MINUTE, YEAR_1900, encode_text, three_hundredths};
use super::table::Column;
use super::value::Kind::*;
use super::value::{KINDS, Type, Value};

pub const DONE: u8 = 0xfd;
pub const DONE_PROC: u8 = 0xfe;
pub const DONE_IN_PROC: u8 = 0xff;
pub const MORE: u16 = 1;
pub const FAILED: u16 = 2;

pub fn done(out: &mut Vec<u8>, token: u8, status: u16, count: Option<usize>) {
    out.put_u8(token);
    out.put_u16_le(status | if count.is_some() { 0x10 } else { 0 });
    out.put_u16_le(0);
    out.put_u64_le(count.unwrap_or(0) as u64);
}

pub fn error(out: &mut Vec<u8>, fault: &Fault) {
    let mut body = fault.number.to_le_bytes().to_vec();
    body.extend([1, 16]);
    long_text(&mut body, &fault.message.chars().take(2000).collect::<String>());
    body.extend([0, 0, 1, 0, 0, 0]);
    sized(out, 0xaa, &body);
}

pub fn environment(out: &mut Vec<u8>, kind: u8, values: &[u8]) {
    sized(out, 0xe3, &[&[kind], values].concat());
}

pub fn sized(out: &mut Vec<u8>, token: u8, body: &[u8]) {
    out.put_u8(token);
    out.put_u16_le(body.len() as u16);
    out.extend(body);
}

pub fn short_text(out: &mut Vec<u8>, text: &str) {
    out.put_u8(text.encode_utf16().count() as u8);
    text.encode_utf16().for_each(|unit| out.put_u16_le(unit));
}

pub fn long_text(out: &mut Vec<u8>, text: &str) {
    out.put_u16_le(text.encode_utf16().count() as u16);
    text.encode_utf16().for_each(|unit| out.put_u16_le(unit));
}

pub fn columns(out: &mut Vec<u8>, columns: &[Column]) {
    out.put_u8(0x81);
    out.put_u16_le(columns.len() as u16);
    for column in columns {
        let (own, (_, name, id, width)) = (wire_type(column.own), KINDS[wire_type(column.own).kind as usize]);
        out.put_u32_le(0);
        // Updatable, and perhaps nullable.
        out.put_u16_le(4 | u16::from(column.is_nullable));
        match own.kind {
            _ if is_fixed(column) => out.put_u8(fixed_token(own)),
            Bit => out.extend([0x68, 1]),
            TinyInt | SmallInt | Int | BigInt => out.extend([0x26, width as u8]),
            Real | Float => out.extend([0x6d, width as u8]),
            SmallMoney | Money => out.extend([0x6e, width as u8]),
            SmallDateTime | DateTime => out.extend([0x6f, width as u8]),
            Guid => out.extend([0x24, 16]),
            Numeric | Decimal => out.extend([id as u8, 17, own.size.unwrap_or(18) as u8, own.scale]),
            Date => out.put_u8(id as u8),
            Time | DateTime2 | DateTimeOffset => out.extend([id as u8, own.scale]),
            Xml => out.extend([0xf1, 0]),
            Variant => out.extend([0x62, 0x49, 0x1f, 0, 0]),
            Hierarchy | Geometry | Geography => {
                out.extend([0xf0, 0xff, 0xff]);
                ["", "sys", name].iter().for_each(|part| short_text(out, part));
                long_text(out, "Microsoft.SqlServer.Types");
            }
            Image | Text | NText => {
                out.extend([id as u8, 0xff, 0xff, 0xff, 0x7f]);
                out.extend(collation(own));
                out.put_u8(1);
                long_text(out, "t");
            }
            _ => {
                out.put_u8(id as u8);
                out.put_u16_le(declared_bytes(own));
                out.extend(collation(own));
            }
        }
        short_text(out, &column.name);
    }
}

pub fn row(out: &mut Vec<u8>, columns: &[Column], values: &[Value]) {
    out.put_u8(0xd1);
    for (column, value) in columns.iter().zip(values) {
        let own = wire_type(column.own);
        let prefix = match own.kind {
            _ if is_fixed(column) => 0,
            Image | Text | NText | Variant => 4,
            _ if own.is_large() || own.kind == Hierarchy => 8,
            _ if own.kind <= NVarChar => 2,
            _ => 1,
        };
        match (value, prefix) {
            (Value::Null, _) if own.kind.is_legacy_large() => out.put_u8(0),
            (Value::Null, _) => out.put_bytes(if prefix == 2 || prefix == 8 { 0xff } else { 0 }, prefix),
            (_, 8) => {
                let mut bytes = Vec::new();
                encode(&mut bytes, value, own);
                out.put_u64_le(bytes.len() as u64);
                for chunk in bytes.chunks(8000) {
                    out.put_u32_le(chunk.len() as u32);
                    out.extend(chunk);
                }
                out.put_u32_le(0);
            }
            _ => {
                // A text pointer and a timestamp.
                out.put_bytes(16, if own.kind.is_legacy_large() { 25 } else { 0 });
                let start = out.len();
                out.put_bytes(0, prefix);
                encode(out, value, own);
                let length = (out.len() - start - prefix).to_le_bytes();
                out[start..start + prefix].copy_from_slice(&length[..prefix]);
            }
        }
    }
}

fn encode(out: &mut Vec<u8>, value: &Value, own: Type) {
    match (value, own.kind) {
        (Value::Null, _) => {}
        (Value::Exact(number), Numeric | Decimal) => {
            out.put_u8((*number >= 0).into());
            out.put_u128_le(number.unsigned_abs());
        }
        (Value::Exact(number), Money) => out.put_u64_le((*number as u64).rotate_left(32)),
        (Value::Exact(number), kind) => out.put_int_le(*number as i64, KINDS[kind as usize].3 as usize),
        (Value::Float(number), Real) => out.put_f32_le(*number as f32),
        (Value::Float(number), _) => out.put_f64_le(*number),
        (Value::Text(units), kind) if !kind.is_narrow() => units.iter().for_each(|unit| out.put_u16_le(*unit)),
        (Value::Text(units), _) => out.extend(encode_text(units, own)),
        (Value::Bytes(id), Guid) => {
            out.extend([3, 2, 1, 0, 5, 4, 7, 6].into_iter().chain(8..16).map(|index| id[index]))
        }
        (Value::Bytes(bytes), _) => out.extend_from_slice(bytes),
        (Value::Time(ticks, _), DateTime) => {
            let ticks = (ticks / DAY * 25_920_000) + three_hundredths(*ticks);
            out.put_i32_le((ticks / 25_920_000 - YEAR_1900 / DAY) as i32);
            out.put_u32_le((ticks % 25_920_000) as u32);
        }
        (Value::Time(ticks, _), SmallDateTime) => {
            out.put_u16_le(((ticks - YEAR_1900) / DAY) as u16);
            out.put_u16_le((ticks % DAY / MINUTE) as u16);
        }
        (Value::Time(ticks, offset), kind) => {
            let width = if kind == Date { 0 } else { [3, 3, 3, 4, 4, 5, 5, 5][usize::from(own.scale)] };
            out.put_int_le(ticks % DAY / 10i64.pow(7 - u32::from(own.scale)), width);
            out.put_int_le(ticks / DAY, if kind == Time { 0 } else { 3 });
            out.put_int_le((*offset).into(), if kind == DateTimeOffset { 2 } else { 0 });
        }
        (Value::Variant(inner), _) => {
            let own = inner.0;
            let properties = match own.kind {
                Numeric | Decimal => vec![own.size.unwrap_or(18) as u8, own.scale],
                Time | DateTime2 | DateTimeOffset => vec![own.scale],
                kind if kind <= NVarChar => [collation(own), &declared_bytes(own).to_le_bytes()].concat(),
                _ => Vec::new(),
            };
            out.extend([fixed_token(own), properties.len() as u8]);
            out.extend(properties);
            encode(out, &inner.1, own);
        }
    }
}

fn wire_type(own: Type) -> Type {
    if own.kind == RowVersion { Type::sized(Binary, 8) } else { own }
}

/// A column that cannot be null has a token of its own, and no lengths.
fn is_fixed(column: &Column) -> bool {
    let kind = column.own.kind;
    !column.is_nullable && ((Bit..=Money).contains(&kind) || matches!(kind, Real | Float | SmallDateTime | DateTime))
}

/// These are the type ids, apart from that of `bit`.
fn fixed_token(own: Type) -> u8 {
    if own.kind == Bit { 0x32 } else { KINDS[own.kind as usize].2 as u8 }
}

fn declared_bytes(own: Type) -> u16 {
    own.size.map_or(0xffff, |size| size * if matches!(own.kind, NChar | NVarChar) { 2 } else { 1 })
}

fn collation(own: Type) -> &'static [u8] {
    match own.collation {
        _ if !own.kind.is_text() => &[],
        name if name.ends_with("UTF8") => &[0x09, 0x04, 0xd0, 0x24, 0],
        name if name.starts_with("Cyrillic") => &[0x19, 0x04, 0xd0, 0, 0],
        _ => &[0x09, 0x04, 0xd0, 0, 0x34],
    }
}
