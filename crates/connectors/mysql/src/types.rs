//! How each column type is held.
//!
//! | Type | Held as |
//! |---|---|
//! | Integers, `year`, `bit(n)` | The smallest integer that fits; `Decimal(20, 0)` for 64 bits without a sign |
//! | `decimal` | `Decimal` up to 38 digits, then `Number` |
//! | `date`, `datetime`, `timestamp` | `Date`, `Timestamp`, `TimestampTz` |
//! | Binary strings, geometries, `vector` | `Bytes`, as the server stores them |
//! | Strings, `enum`, `set`, `json`, `time`, `uuid`, `inet4`, `inet6` | `Text`, as the server prints them |
//!
//! A zero or impossible date widens its column. Its text follows [`rowtide_core::text`], so a fraction has no trailing
//! zeros and the zero `timestamp` is `0000-00-00 00:00:00+00`.

use rowtide_core::{ColumnBuilder, ValueType, text};

/// A type as `information_schema.columns.column_type` spells it, taken apart.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SqlType<'a> {
    /// Such as `int` or `varchar`.
    pub name: &'a str,
    /// What stands between the parentheses.
    pub arguments: &'a str,
    pub is_unsigned: bool,
}

/// The types that are stored and logged alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    /// Of this many bytes.
    Integer(u8),
    Year,
    Bit,
    Float,
    Double,
    Decimal,
    Date,
    Time,
    DateTime,
    Timestamp,
    Char,
    VarChar,
    Text,
    Binary,
    VarBinary,
    Blob,
    Geometry,
    Vector,
    Enum,
    Set,
    Json,
    Uuid,
    Inet4,
    Inet6,
}

impl<'a> SqlType<'a> {
    pub fn parse(text: &'a str) -> Self {
        let (name, rest) = text.split_at(text.find(['(', ' ']).unwrap_or(text.len()));
        let (arguments, flags) = rest.strip_prefix('(').and_then(|rest| rest.rsplit_once(')')).unwrap_or(("", rest));
        Self { name, arguments, is_unsigned: flags.contains("unsigned") }
    }

    /// A length, a precision or a scale.
    pub fn number(self, place: usize) -> Option<u32> {
        self.arguments.split(',').nth(place)?.parse().ok()
    }

    /// `None` for a type that Rowtide does not know.
    pub fn family(self) -> Option<Family> {
        Some(match self.name {
            "tinyint" => Family::Integer(1),
            "smallint" => Family::Integer(2),
            "mediumint" => Family::Integer(3),
            "int" => Family::Integer(4),
            "bigint" => Family::Integer(8),
            "year" => Family::Year,
            "bit" => Family::Bit,
            "float" => Family::Float,
            "double" => Family::Double,
            "decimal" => Family::Decimal,
            "date" => Family::Date,
            "time" => Family::Time,
            "datetime" => Family::DateTime,
            "timestamp" => Family::Timestamp,
            "char" => Family::Char,
            "varchar" => Family::VarChar,
            "tinytext" | "text" | "mediumtext" | "longtext" => Family::Text,
            "binary" => Family::Binary,
            "varbinary" => Family::VarBinary,
            "tinyblob" | "blob" | "mediumblob" | "longblob" => Family::Blob,
            "geometry" | "point" | "linestring" | "polygon" | "multipoint" | "multilinestring" | "multipolygon"
            | "geomcollection" | "geometrycollection" => Family::Geometry,
            "vector" => Family::Vector,
            "enum" => Family::Enum,
            "set" => Family::Set,
            "json" => Family::Json,
            "uuid" => Family::Uuid,
            "inet4" => Family::Inet4,
            "inet6" => Family::Inet6,
            _ => return None,
        })
    }

    pub fn value_type(self) -> ValueType {
        const UNSIGNED_64: ValueType = ValueType::Decimal { precision: 20, scale: 0 };
        let Some(family) = self.family() else { return ValueType::Text };
        match (family, self.is_unsigned) {
            (Family::Integer(1) | Family::Year, _) | (Family::Integer(2), false) => ValueType::Int16,
            (Family::Integer(2 | 3), _) | (Family::Integer(4), false) => ValueType::Int32,
            (Family::Integer(8), true) => UNSIGNED_64,
            (Family::Bit, _) if self.number(0) == Some(64) => UNSIGNED_64,
            (Family::Integer(_) | Family::Bit, _) => ValueType::Int64,
            (Family::Float, _) => ValueType::Float32,
            (Family::Double, _) => ValueType::Float64,
            (Family::Decimal, _) => match (self.number(0), self.number(1)) {
                (Some(precision @ 1..=38), Some(scale)) => {
                    ValueType::Decimal { precision: precision as u8, scale: scale as u8 }
                }
                _ => ValueType::Number,
            },
            (Family::Date, _) => ValueType::Date,
            (Family::DateTime, _) => ValueType::Timestamp,
            (Family::Timestamp, _) => ValueType::TimestampTz,
            (Family::Binary | Family::VarBinary | Family::Blob | Family::Geometry | Family::Vector, _) => {
                ValueType::Bytes
            }
            _ => ValueType::Text,
        }
    }

    /// What to select so that the text protocol gives the exact value of a quoted column, for [`Family::push`].
    pub fn select(self, column: &str) -> String {
        match self.family() {
            // A float is printed with six digits, and `double(m,d)` with `d` places.
            Some(Family::Float | Family::Double) => format!("{column} * 1e0"),
            Some(Family::Bit) => format!("{column} + 0"),
            // This drops the padding of `zerofill`.
            Some(Family::Integer(_) | Family::Decimal) if self.is_unsigned => format!("{column} + 0"),
            _ => column.into(),
        }
    }

    /// The members of an `enum` or a `set`, in order.
    pub fn labels(self) -> Vec<String> {
        let (mut labels, mut letters) = (Vec::new(), self.arguments.chars().peekable());
        while letters.any(|letter| letter == '\'') {
            let mut label = String::new();
            while let Some(letter) = letters.next() {
                label.push(match letter {
                    '\'' if letters.next_if_eq(&'\'').is_none() => break,
                    '\\' => match letters.next() {
                        Some('0') => '\0',
                        Some('n') => '\n',
                        Some('r') => '\r',
                        other => other.unwrap_or('\\'),
                    },
                    _ => letter,
                });
            }
            labels.push(label);
        }
        labels
    }
}

impl Family {
    /// Appends what a query gave for [`SqlType::select`], with any text in UTF-8. The column is of the type's value type.
    #[inline]
    pub fn push(self, value: &[u8], column: &mut ColumnBuilder) {
        match self {
            Self::Float => match str::from_utf8(value).ok().and_then(|text| text.parse::<f64>().ok()) {
                Some(widened) => column.push_fixed((widened as f32).to_bits().into()),
                None => column.push(Some(value)),
            },
            Self::DateTime | Self::Timestamp => match text::parse_timestamp(value, false) {
                Some(micros) => column.push_fixed(micros.into()),
                None => self.push_odd_moment(value, column),
            },
            _ => column.push_bytes(value),
        }
    }

    /// Appends a `datetime` or `timestamp` that is on no calendar, given as the server prints it.
    #[cold]
    pub fn push_odd_moment(self, value: &[u8], column: &mut ColumnBuilder) {
        let text = String::from_utf8_lossy(value);
        let text = if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { &text };
        column.push(Some(format!("{text}{}", if self == Self::Timestamp { "+00" } else { "" }).as_bytes()));
    }
}
