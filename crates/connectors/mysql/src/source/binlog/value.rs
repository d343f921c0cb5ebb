//! One logged value into its column's builder.

use std::io::Write;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use rowtide_core::{ColumnBuilder, ValueType};

use super::json::Json;
use super::reader::inflate;
use super::table_map::{Logged, TableMap};
use super::temporal::{self, Packed};
use super::{decimal, json_diff};
use crate::input::{big, little, signed};
use crate::source::charset::{Charset, Charsets};
use crate::source::gtid::uuid_text;
use crate::source::shape::{Field, Shape};
use crate::types::{Family, SqlType};

/// What the table map and the catalog together say of a column.
pub struct Codec {
    pub logged: Logged,
    pub value_type: ValueType,
    pub is_generated: bool,
    family: Family,
    is_unsigned: bool,
    charset: Arc<Charset>,
    /// `None` where the catalog has lost a letter of the label.
    labels: Vec<Option<String>>,
}

/// Buffers that are used again for each value.
#[derive(Default)]
pub struct Scratch {
    text: Vec<u8>,
    inflated: Vec<u8>,
}

impl Codec {
    /// `None` unless the map fits the shape. MariaDB's hidden columns get no codec: the two times of a versioned row,
    /// and a hash for each long unique key.
    pub fn of_table(map: &TableMap, shape: &Shape, charsets: &Charsets, is_mariadb: bool) -> Option<Vec<Self>> {
        let fields = &shape.fields;
        let (own, mut hidden) = map.columns.split_at_checked(fields.len())?;
        if shape.row_end > Some(fields.len()) {
            hidden = hidden.strip_prefix(&[Logged::Timestamp(6); 2])?;
        }
        let has_same_names = map.names.iter().zip(fields).all(|(name, field)| field.is_named(name));
        if !has_same_names || hidden.iter().any(|logged| !is_mariadb || *logged != Logged::Integer(8)) {
            return None;
        }
        let (mut enums, mut sets) = (map.enums.iter(), map.sets.iter());
        let codec = |(logged, field): (&Logged, &Field)| {
            let mut codec = Self::new(*logged, field, charsets.get(&field.charset)?)?;
            let logged_labels = match logged {
                Logged::Enum(_) => enums.next(),
                Logged::Set(_) => sets.next(),
                _ => None,
            };
            if let Some(labels) = logged_labels {
                let decode =
                    |label: &Vec<u8>| String::from_utf8(codec.charset.decode(label, &mut Vec::new())?.to_vec()).ok();
                codec.labels = labels.iter().map(decode).collect();
            }
            Some(codec)
        };
        own.iter().zip(fields).map(codec).collect()
    }

    pub fn new(logged: Logged, field: &Field, charset: Arc<Charset>) -> Option<Self> {
        let sql_type = SqlType::parse(&field.sql_type);
        let (family, first) = (sql_type.family()?, sql_type.number(0).unwrap_or(0));
        let fits = match (logged, family) {
            (Logged::Integer(size), Family::Integer(own)) => size == own,
            (Logged::Bit(bits), Family::Bit) | (Logged::Char(bits), Family::Binary) => bits == first,
            (Logged::Decimal { precision, scale }, Family::Decimal) => {
                (first, sql_type.number(1)) == (precision.into(), Some(scale.into()))
            }
            (Logged::Time(places), Family::Time)
            | (Logged::DateTime(places), Family::DateTime)
            | (Logged::Timestamp(places), Family::Timestamp) => first == u32::from(places),
            (Logged::Year, Family::Year)
            | (Logged::Float, Family::Float)
            | (Logged::Double, Family::Double)
            | (Logged::Date, Family::Date)
            | (Logged::Char(_), Family::Char)
            | (Logged::Char(16), Family::Uuid | Family::Inet6)
            | (Logged::Char(4), Family::Inet4)
            | (Logged::VarChar { .. }, Family::VarChar | Family::VarBinary)
            | (Logged::Blob { .. }, Family::Text | Family::Blob)
            | (Logged::Vector(_) | Logged::VarChar { .. }, Family::Vector)
            | (Logged::Geometry(_), Family::Geometry)
            | (Logged::Json(_), Family::Json)
            | (Logged::Enum(_), Family::Enum)
            | (Logged::Set(_), Family::Set) => true,
            _ => false,
        };
        let (value_type, is_unsigned, is_generated) =
            (sql_type.value_type(), sql_type.is_unsigned, !field.expression.is_empty());
        fits.then_some(Self { logged, value_type, is_generated, family, is_unsigned, charset, labels: field.labels() })
    }

    /// `None`, with nothing appended, if the value cannot be told from its bytes.
    #[inline]
    pub fn push(&self, bytes: &[u8], column: &mut ColumnBuilder, scratch: &mut Scratch) -> Option<()> {
        let Scratch { text, inflated } = scratch;
        text.clear();
        match self.logged {
            Logged::Integer(size) if !self.is_unsigned => column.push_fixed(signed(little(bytes), size.into()).into()),
            Logged::Integer(_) | Logged::Float | Logged::Double => column.push_fixed(little(bytes).into()),
            Logged::Year => column.push_fixed(match little(bytes) {
                0 => 0,
                since => 1900 + i128::from(since),
            }),
            Logged::Bit(_) => column.push_fixed(big(bytes).into()),
            Logged::Decimal { precision: precision @ ..=38, scale } => {
                column.push_fixed(decimal::unscaled(bytes, precision, scale)?);
            }
            Logged::Decimal { precision, scale } => {
                decimal::write(bytes, precision, scale, text)?;
                column.push_bytes(text);
            }
            Logged::Date => match Packed::of_date(bytes) {
                date if let Some(days) = date.days() => column.push_fixed(days.into()),
                date => {
                    date.write_date(text);
                    column.push(Some(text));
                }
            },
            Logged::DateTime(_) => match Packed::of_fields(bytes, 5)? {
                moment if let Some(micros) = moment.micros() => column.push_fixed(micros.into()),
                moment => {
                    moment.write_datetime(text);
                    self.family.push_odd_moment(text, column);
                }
            },
            Logged::Timestamp(_) => match temporal::timestamp(bytes)? {
                0 => self.family.push_odd_moment(b"0000-00-00 00:00:00", column),
                micros => column.push_fixed(micros.into()),
            },
            Logged::Time(places) => {
                Packed::of_fields(bytes, 3)?.write_time(places, text);
                column.push_bytes(text);
            }
            Logged::Char(_) if self.family == Family::Char => {
                let padded = self.charset.decode(bytes, text)?;
                column.push_bytes(&padded[..padded.iter().rposition(|byte| *byte != b' ').map_or(0, |last| last + 1)]);
            }
            Logged::Char(length) => {
                // The log leaves out trailing zeros.
                inflated.clear();
                inflated.extend_from_slice(bytes);
                inflated.resize(length as usize, 0);
                column.push_bytes(self.spell_fixed(inflated, text)?);
            }
            Logged::VarChar { is_compressed, .. } | Logged::Blob { is_compressed, .. } => {
                let bytes = match bytes {
                    [0, plain @ ..] if is_compressed => plain,
                    [_, ..] if is_compressed => inflate(bytes, inflated).map(|()| &inflated[..])?,
                    _ => bytes,
                };
                column.push_bytes(if self.value_type == ValueType::Bytes {
                    bytes
                } else {
                    self.charset.decode(bytes, text)?
                });
            }
            Logged::Geometry(_) | Logged::Vector(_) => column.push_bytes(bytes),
            Logged::Json(_) => {
                Json::of(bytes).write(text)?;
                column.push_bytes(Charset::Utf8.decode(text, inflated)?);
            }
            Logged::Enum(_) => column.push_bytes(match little(bytes) as usize {
                0 => b"",
                number => self.labels.get(number - 1)?.as_ref()?.as_bytes(),
            }),
            Logged::Set(_) => {
                for place in (0..64).filter(|place| little(bytes) >> place & 1 == 1) {
                    // As on the server, an empty label gets no comma after it.
                    text.extend((!text.is_empty()).then_some(b','));
                    text.extend_from_slice(self.labels.get(place)?.as_ref()?.as_bytes());
                }
                column.push_bytes(text);
            }
            Logged::Unknown => return None,
        }
        Some(())
    }

    pub fn push_changed_json(
        document: &[u8],
        steps: &[u8],
        column: &mut ColumnBuilder,
        scratch: &mut Scratch,
    ) -> Option<()> {
        scratch.text.clear();
        json_diff::write_changed(document, steps, &mut scratch.text)?;
        Charset::Utf8.decode(&scratch.text, &mut scratch.inflated).map(|text| column.push_bytes(text))
    }

    fn spell_fixed<'a>(&self, bytes: &'a [u8], text: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        match self.family {
            Family::Uuid => text.extend(uuid_text(bytes.first_chunk()?)),
            Family::Inet4 => write!(text, "{}", Ipv4Addr::from(*bytes.first_chunk()?)).ok()?,
            Family::Inet6 => text.extend(inet6_text(Ipv6Addr::from(*bytes.first_chunk::<16>()?)).bytes()),
            _ => return Some(bytes),
        }
        Some(text)
    }
}

/// Unlike the standard spelling, MariaDB's shortens even a single zero, and dots an address under `::/96`.
fn inet6_text(address: Ipv6Addr) -> String {
    let words = address.segments();
    let zeros_from = |start: usize| words[start..].iter().take_while(|word| **word == 0).count();
    let start = (0..8).rev().max_by_key(|start| zeros_from(*start)).unwrap_or(0);
    let spell = |words: &[u16]| words.iter().map(|word| format!("{word:x}")).collect::<Vec<_>>().join(":");
    let dotted = Ipv4Addr::from_bits(address.to_bits() as u32);
    match (start, zeros_from(start)) {
        (_, 0) => spell(&words),
        (0, 6) => format!("::{dotted}"),
        (0, 5) if words[5] == 0xffff => format!("::ffff:{dotted}"),
        (_, count) => format!("{}::{}", spell(&words[..start]), spell(&words[start + count..])),
    }
}
