//! Prints MySQL's binary JSON exactly as the server does, so that the log and a scan give the same text.

use std::io::Write;

use base64::Engine;
use rowtide_core::text::write_integer;

use super::decimal;
use super::temporal::Packed;
use crate::input::{Input, little, signed};

/// The server allows 100.
pub const DEEPEST: usize = 110;

/// A value's type, and the bytes from its start.
#[derive(Clone, Copy)]
pub struct Json<'a> {
    kind: u8,
    bytes: &'a [u8],
}

/// An object or an array.
pub struct Container<'a> {
    bytes: &'a [u8],
    pub count: usize,
    pub is_object: bool,
    /// Of counts and offsets. It is four in a value above 64 kB.
    width: usize,
}

impl<'a> Json<'a> {
    /// A column that was given no value holds no bytes, and reads as the JSON null.
    pub fn of(document: &'a [u8]) -> Self {
        document.split_first().map_or(Self { kind: 4, bytes: &[0] }, |(kind, bytes)| Self { kind: *kind, bytes })
    }

    pub fn container(self) -> Option<Container<'a>> {
        let (mut input, width) = (Input(self.bytes), *[2, 4, 2, 4].get(usize::from(self.kind))?);
        let (count, size) = (input.little(width)? as usize, input.little(width)? as usize);
        Some(Container {
            bytes: self.bytes.get(..size).filter(|_| count <= size)?,
            count,
            is_object: self.kind < 2,
            width,
        })
    }

    pub fn write(self, out: &mut Vec<u8>) -> Option<()> {
        // No true document grows more. One whose parts overlap could grow without end.
        self.write_within(DEEPEST, out.len() + 12 * self.bytes.len() + 64, out)
    }

    fn write_within(self, depth: usize, limit: usize, out: &mut Vec<u8>) -> Option<()> {
        let mut input = Input(self.bytes);
        match self.kind {
            0..=3 => {
                let container = self.container()?;
                out.push(if container.is_object { b'{' } else { b'[' });
                for place in 0..container.count {
                    write_lead(place, if container.is_object { Some(container.key(place)?) } else { None }, out);
                    container.value(place)?.write_within(depth.checked_sub(1)?, limit, out)?;
                }
                out.push(if container.is_object { b'}' } else { b']' });
            }
            4 => out.extend_from_slice(["null", "true", "false"].get(usize::from(input.byte()?))?.as_bytes()),
            5..=10 => {
                let width = 2 << ((self.kind - 5) / 2);
                match input.little(width)? {
                    value if self.kind % 2 == 1 => write_integer(signed(value, width), out),
                    value => write_integer(value, out),
                }
            }
            11 => write_double(f64::from_bits(input.little(8)?), out)?,
            12 => write_string(variable(&mut input)?, out),
            15 => write_opaque(input.byte()?, variable(&mut input)?, out)?,
            _ => return None,
        }
        (out.len() <= limit).then_some(())
    }
}

impl<'a> Container<'a> {
    pub fn key(&self, place: usize) -> Option<&'a [u8]> {
        let mut entry = Input(self.bytes.get(2 * self.width + place * (self.width + 2)..)?);
        self.bytes.get(entry.little(self.width)? as usize..)?.get(..entry.little(2)? as usize)
    }

    pub fn value(&self, place: usize) -> Option<Json<'a>> {
        let keys = if self.is_object { self.count * (self.width + 2) } else { 0 };
        let mut entry = Input(self.bytes.get(2 * self.width + keys + place * (self.width + 1)..)?);
        let (kind, slot) = (entry.byte()?, entry.take(self.width)?);
        let is_inline = matches!((kind, self.width), (4..=6, _) | (7 | 8, 4));
        Some(Json { kind, bytes: if is_inline { slot } else { self.bytes.get(little(slot) as usize..)? } })
    }
}

/// What comes before a member of an object or an array.
#[inline]
pub fn write_lead(place: usize, key: Option<&[u8]>, out: &mut Vec<u8>) {
    if place > 0 {
        out.extend_from_slice(b", ");
    }
    if let Some(key) = key {
        write_string(key, out);
        out.extend_from_slice(b": ");
    }
}

/// Bytes after a length with seven bits to the byte.
fn variable<'a>(input: &mut Input<'a>) -> Option<&'a [u8]> {
    let mut length = 0;
    for shift in [0, 7, 14, 21, 28] {
        let byte = input.byte()?;
        length |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return input.take(length);
        }
    }
    None
}

fn write_string(mut text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    while let Some(at) = text.iter().position(|byte| matches!(byte, 0..32 | b'"' | b'\\')) {
        out.extend_from_slice(&text[..at]);
        match b"\"\\\x08\x0c\n\r\t".iter().position(|special| *special == text[at]) {
            Some(place) => out.extend([b'\\', b"\"\\bfnrt"[place]]),
            None => write!(out, "\\u{:04x}", text[at]).expect("a vector takes it"),
        }
        text = &text[at + 1..];
    }
    out.extend_from_slice(text);
    out.push(b'"');
}

/// The shortest digits, with an exponent only where that saves more than fourteen zeros.
fn write_double(value: f64, out: &mut Vec<u8>) -> Option<()> {
    let mut buffer = ryu::Buffer::new();
    let shortest = buffer.format_finite(Some(value.abs()).filter(|value| value.is_finite())?);
    let (mantissa, exponent) = shortest.split_once('e').unwrap_or((shortest, "0"));
    let all = mantissa.replace('.', "");
    let digits = all.trim_matches('0');
    let leading_zeros = all.len() - all.trim_start_matches('0').len();
    let point =
        mantissa.find('.').unwrap_or(mantissa.len()) as i32 - leading_zeros as i32 + exponent.parse::<i32>().ok()?;
    out.extend(value.is_sign_negative().then_some(b'-'));
    let written = match point {
        _ if digits.is_empty() => write!(out, "0.0"),
        -14..=0 => write!(out, "0.{}{digits}", "0".repeat(-point as usize)),
        1.. if digits.len() > point as usize => {
            write!(out, "{}.{}", &digits[..point as usize], &digits[point as usize..])
        }
        1..=15 => write!(out, "{digits:0<width$}.0", width = point as usize),
        _ if digits.len() == 1 => write!(out, "{digits}e{}", point - 1),
        _ => write!(out, "{}.{}e{}", &digits[..1], &digits[1..], point - 1),
    };
    written.ok()
}

/// A value of an SQL type that JSON lacks.
fn write_opaque(sql_type: u8, bytes: &[u8], out: &mut Vec<u8>) -> Option<()> {
    match (sql_type, bytes) {
        (246, [precision @ 1..=81, scale, digits @ ..]) => return decimal::write(digits, *precision, *scale, out),
        (253, _) => {
            write_string(bytes, out);
            return Some(());
        }
        _ => out.push(b'"'),
    }
    let packed = || Some(Packed(Input(bytes).little(8)? as i64));
    match sql_type {
        10 => packed()?.write_date(out),
        11 => packed()?.write_time(6, out),
        7 | 12 => packed()?.write_datetime(out),
        _ => {
            let lines: Vec<String> =
                bytes.chunks(57).map(|line| base64::prelude::BASE64_STANDARD.encode(line)).collect();
            write!(out, "base64:type{sql_type}:{}", lines.join("\\n")).ok()?;
        }
    }
    out.push(b'"');
    Some(())
}
