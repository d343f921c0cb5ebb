//! Types, values and their order.

use std::sync::Arc;

use super::{Result, fault};

/// In rising order of precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[rustfmt::skip]
pub enum Kind {
    Binary, VarBinary, Char, VarChar, NChar, NVarChar, Guid, RowVersion, Image, Text, NText, Bit, TinyInt, SmallInt, Int,
    BigInt, SmallMoney, Money, Numeric, Decimal, Real, Float, Time, Date, SmallDateTime, DateTime, DateTime2,
    DateTimeOffset, Xml, Variant, Hierarchy, Geometry, Geography,
}

use Kind::*;

/// Each type's name, `user_type_id`, and `max_length` unless that is declared.
#[rustfmt::skip]
pub const KINDS: [(Kind, &str, i64, i64); 33] = [
    (Binary, "binary", 173, 0), (VarBinary, "varbinary", 165, 0), (Char, "char", 175, 0), (VarChar, "varchar", 167, 0),
    (NChar, "nchar", 239, 0), (NVarChar, "nvarchar", 231, 0), (Guid, "uniqueidentifier", 36, 16),
    (RowVersion, "timestamp", 189, 8), (Image, "image", 34, 16), (Text, "text", 35, 16), (NText, "ntext", 99, 16),
    (Bit, "bit", 104, 1), (TinyInt, "tinyint", 48, 1), (SmallInt, "smallint", 52, 2), (Int, "int", 56, 4),
    (BigInt, "bigint", 127, 8), (SmallMoney, "smallmoney", 122, 4), (Money, "money", 60, 8),
    (Numeric, "numeric", 108, 17), (Decimal, "decimal", 106, 17), (Real, "real", 59, 4), (Float, "float", 62, 8),
    (Time, "time", 41, 5), (Date, "date", 40, 3), (SmallDateTime, "smalldatetime", 58, 4), (DateTime, "datetime", 61, 8),
    (DateTime2, "datetime2", 42, 8), (DateTimeOffset, "datetimeoffset", 43, 10), (Xml, "xml", 241, -1),
    (Variant, "sql_variant", 98, 8016), (Hierarchy, "hierarchyid", 128, 892), (Geometry, "geometry", 129, -1),
    (Geography, "geography", 130, -1),
];

pub const DEFAULT_COLLATION: &str = "SQL_Latin1_General_CP1_CI_AS";
const COLLATIONS: [&str; 6] = [
    DEFAULT_COLLATION,
    "Latin1_General_BIN2",
    "Latin1_General_100_BIN2",
    "Latin1_General_CS_AS",
    "Cyrillic_General_CI_AS",
    "Latin1_General_100_CI_AS_SC_UTF8",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Type {
    pub kind: Kind,
    /// A length or a precision. `None` is `max`, or no size.
    pub size: Option<u16>,
    pub scale: u8,
    pub collation: &'static str,
    pub label: Label,
}

/// Where a collation comes from. The higher one wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Label {
    Default,
    Column,
    Explicit,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    /// Any exact number, without the point that its type's scale gives it.
    Exact(i128),
    Float(f64),
    /// UTF-16, which need not be valid.
    Text(Arc<[u16]>),
    Bytes(Arc<[u8]>),
    /// Tenths of a microsecond since the year 1, and an offset in minutes. With an offset, the time is UTC.
    Time(i64, i16),
    Variant(Arc<(Type, Value)>),
}

/// What a value is compared by.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sort {
    Null,
    Number(i128),
    Text(Vec<u16>),
    Bytes(Vec<u8>),
}

impl Kind {
    pub fn name(self) -> &'static str {
        KINDS[self as usize].1
    }

    pub fn is_text(self) -> bool {
        matches!(self, Char | VarChar | NChar | NVarChar | Text | NText)
    }

    pub fn is_narrow(self) -> bool {
        matches!(self, Char | VarChar | Text)
    }

    pub fn is_binary(self) -> bool {
        matches!(self, Binary | VarBinary | RowVersion | Image | Geometry | Geography)
    }

    pub fn is_exact(self) -> bool {
        (Bit..=Decimal).contains(&self)
    }

    pub fn is_temporal(self) -> bool {
        (Time..=DateTimeOffset).contains(&self)
    }

    pub fn is_legacy_large(self) -> bool {
        matches!(self, Image | Text | NText)
    }
}

impl From<Kind> for Type {
    fn from(kind: Kind) -> Self {
        let (size, scale) = match kind {
            Money | SmallMoney => (None, 4),
            Numeric | Decimal => (Some(18), 0),
            DateTime => (None, 3),
            Time | DateTime2 | DateTimeOffset => (None, 7),
            _ => (None, 0),
        };
        Self { kind, size, scale, collation: DEFAULT_COLLATION, label: Label::Default }
    }
}

impl Type {
    pub fn sized(kind: Kind, size: usize) -> Self {
        let most = if matches!(kind, NChar | NVarChar) { 4000 } else { 8000 };
        Self { size: (size <= most).then_some(size.max(1) as u16), ..kind.into() }
    }

    pub fn parse(spelling: &str) -> Result<Self> {
        let spelling = spelling.to_lowercase().replace(['[', ']'], "");
        let parts: Vec<&str> = spelling.split(['(', ',', ')']).map(str::trim).filter(|part| !part.is_empty()).collect();
        let name = match parts[0] {
            "rowversion" => "timestamp",
            "integer" => "int",
            "sysname" => return Ok(Self::sized(NVarChar, 128)),
            name => name,
        };
        let unknown = || fault(2715, format!("Cannot find data type {spelling}."));
        let kind = KINDS.iter().find(|known| known.1 == name).ok_or_else(unknown)?.0;
        let number = |index: usize| parts.get(index).and_then(|part| part.parse::<u16>().ok());
        match (kind, number(1), parts.get(1)) {
            (VarChar | NVarChar | VarBinary, None, Some(&"max")) => Ok(kind.into()),
            (Binary | VarBinary | Char | VarChar | NChar | NVarChar, size, _) => {
                Some(Self::sized(kind, size.unwrap_or(30).into())).filter(|own| own.size.is_some()).ok_or_else(unknown)
            }
            (Numeric | Decimal, size @ Some(1..=38), _) => {
                Ok(Self { size, scale: number(2).unwrap_or(0) as u8, ..kind.into() })
            }
            (Time | DateTime2 | DateTimeOffset, Some(scale @ ..=7), _) => {
                Ok(Self { scale: scale as u8, ..kind.into() })
            }
            (Float, Some(bits), _) => Ok(if bits <= 24 { Real } else { Float }.into()),
            (_, _, None) => Ok(kind.into()),
            _ => Err(unknown()),
        }
    }

    pub fn collate(self, name: &str, label: Label) -> Result<Self> {
        let collation = COLLATIONS.into_iter().find(|known| *known == name);
        let collation = collation.ok_or_else(|| fault(448, format!("Invalid collation '{name}'.")))?;
        match self.kind.is_text() {
            true => Ok(Self { collation, label, ..self }),
            false => Err(fault(447, format!("Expression type {} is invalid for COLLATE clause.", self.kind.name()))),
        }
    }

    pub fn code_page(self) -> &'static encoding_rs::Encoding {
        match self.collation {
            name if name.ends_with("UTF8") => encoding_rs::UTF_8,
            name if name.starts_with("Cyrillic") => encoding_rs::WINDOWS_1251,
            _ => encoding_rs::WINDOWS_1252,
        }
    }

    pub fn is_large(self) -> bool {
        KINDS[self.kind as usize].3 <= 0 && self.size.is_none() || self.kind.is_legacy_large()
    }

    /// The type in which two values are compared or joined.
    pub fn common(self, other: Self) -> Result<Self> {
        let (kind, scale) = (self.kind.max(other.kind), self.scale.max(other.scale));
        let stronger = if other.label > self.label { other } else { self };
        match kind {
            _ if kind.is_text() && self.label == other.label && self.collation != other.collation => {
                Err(fault(468, "Cannot resolve the collation conflict."))
            }
            _ if kind.is_text() => {
                Ok(Self { kind: if kind.is_narrow() { VarChar } else { NVarChar }, size: None, ..stronger })
            }
            Binary => Ok(VarBinary.into()),
            Numeric | Decimal => Ok(Self { size: Some(38), scale, ..kind.into() }),
            _ => Ok(kind.into()),
        }
    }

    pub fn sort(self, value: &Value) -> Sort {
        match value {
            Value::Null => Sort::Null,
            Value::Exact(number) => Sort::Number(*number),
            Value::Time(ticks, _) => Sort::Number((*ticks).into()),
            Value::Float(number) => Sort::Number(i128::from(number.abs().to_bits()) * number.signum() as i128),
            Value::Variant(inner) => inner.0.sort(&inner.1),
            // The last group counts most.
            Value::Bytes(id) if self.kind == Guid => {
                Sort::Bytes([10, 11, 12, 13, 14, 15, 8, 9, 7, 6, 5, 4, 3, 2, 1, 0].map(|index| id[index]).into())
            }
            Value::Bytes(bytes) => Sort::Bytes(without_trailing(bytes, 0).into()),
            Value::Text(units) if self.collation.contains("_CI_") => Sort::Text(
                String::from_utf16_lossy(without_trailing(units, 32)).to_lowercase().encode_utf16().collect(),
            ),
            Value::Text(units) => Sort::Text(without_trailing(units, 32).into()),
        }
    }
}

impl Value {
    /// Empty unless it is text.
    pub fn string(&self) -> String {
        if let Self::Text(units) = self { String::from_utf16_lossy(units) } else { String::new() }
    }

    pub fn number(&self) -> Option<i128> {
        if let Self::Exact(number) = self { Some(*number) } else { None }
    }

    pub fn lsn(number: u128) -> Self {
        Self::Bytes(number.to_be_bytes()[6..].into())
    }
}

macro_rules! into_value {
    ($($from:ty => $make:expr),*) => {$(
        impl From<$from> for Value {
            fn from(from: $from) -> Self {
                $make(from)
            }
        }
    )*};
}

into_value! {
    &str => |text: &str| Value::Text(text.encode_utf16().collect()),
    &String => |text: &String| Value::from(text.as_str()),
    bool => |flag: bool| Value::Exact(flag.into()),
    i32 => |number: i32| Value::Exact(number.into()),
    i64 => |number: i64| Value::Exact(number.into()),
    usize => |number: usize| Value::Exact(number as i128)
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

pub fn without_trailing<T: PartialEq>(items: &[T], padding: T) -> &[T] {
    &items[..items.iter().rposition(|item| *item != padding).map_or(0, |last| last + 1)]
}
