//! The event that names a table and gives the storage of its columns, ahead of its rows.

use rowtide_core::TableName;

use crate::input::{Input, little};

pub struct TableMap {
    pub name: TableName,
    pub columns: Vec<Logged>,
    /// Only under `binlog_row_metadata = FULL`.
    pub names: Vec<String>,
    /// The same: the labels of each `enum` and of each `set`, in the column's character set.
    pub enums: Vec<Vec<Vec<u8>>>,
    pub sets: Vec<Vec<Vec<u8>>>,
}

/// How a column is logged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Logged {
    /// Of this many bytes.
    Integer(u8),
    Year,
    /// Of this many bits.
    Bit(u32),
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Date,
    /// Each with this many places of a second.
    Time(u8),
    DateTime(u8),
    Timestamp(u8),
    /// Each of at most this many bytes.
    Char(u32),
    VarChar {
        length: u32,
        is_compressed: bool,
    },
    /// Each after a length of this many bytes.
    Blob {
        width: u8,
        is_compressed: bool,
    },
    Geometry(u8),
    Vector(u8),
    Json(u8),
    /// Each of this many bytes.
    Enum(u8),
    Set(u8),
    /// The size of its values is not known, so no row of the table can be read.
    Unknown,
}

impl TableMap {
    /// The number by which row events refer to the map.
    pub fn number(body: &[u8]) -> Option<u64> {
        Input(body).little(6)
    }

    pub fn name(body: &[u8], folds_case: bool) -> Option<TableName> {
        read_name(&mut Input(body), folds_case)
    }

    pub fn parse(body: &[u8], folds_case: bool) -> Option<Self> {
        let mut input = Input(body);
        let name = read_name(&mut input, folds_case)?;
        let (types, mut details) = (input.counted().filter(|types| types.len() <= 8192)?, Input(input.counted()?));
        let columns = types.iter().map(|code| Logged::read(*code, &mut details).unwrap_or(Logged::Unknown)).collect();
        input.take(types.len().div_ceil(8))?;

        let mut map = Self { name, columns, names: Vec::new(), enums: Vec::new(), sets: Vec::new() };
        while let Some(field) = input.byte() {
            let mut value = Input(input.counted()?);
            while !value.0.is_empty() {
                match field {
                    4 => map.names.push(String::from_utf8_lossy(value.counted()?).into()),
                    5 => map.sets.push(read_labels(&mut value)?),
                    6 => map.enums.push(read_labels(&mut value)?),
                    _ => break,
                }
            }
        }
        Some(map)
    }
}

fn read_name(input: &mut Input, folds_case: bool) -> Option<TableName> {
    input.take(8)?;
    let mut part = || {
        let name = str::from_utf8(input.prefixed(1)?).ok()?;
        input.byte().map(|_| if folds_case { name.to_lowercase() } else { name.into() })
    };
    Some(TableName::new(part()?, part()?))
}

fn read_labels(input: &mut Input) -> Option<Vec<Vec<u8>>> {
    (0..input.packed()?).map(|_| input.counted().map(Vec::from)).collect()
}

impl Logged {
    fn read(code: u8, details: &mut Input) -> Option<Self> {
        let mut up_to = |most: u8| details.byte().filter(|value| *value <= most);
        Some(match code {
            1 | 2 => Self::Integer(code),
            9 => Self::Integer(3),
            3 => Self::Integer(4),
            8 => Self::Integer(8),
            13 => Self::Year,
            10 | 14 => Self::Date,
            4 => up_to(8).map(|_| Self::Float)?,
            5 => up_to(8).map(|_| Self::Double)?,
            16 => Self::Bit(Some(u32::from(up_to(7)?) + 8 * u32::from(up_to(8)?)).filter(|bits| *bits <= 64)?),
            17 => Self::Timestamp(up_to(6)?),
            18 => Self::DateTime(up_to(6)?),
            19 => Self::Time(up_to(6)?),
            246 => {
                let precision = up_to(65).filter(|precision| *precision > 0)?;
                Self::Decimal { precision, scale: up_to(precision)? }
            }
            140 | 252 => Self::Blob { width: up_to(4)?, is_compressed: code == 140 },
            242 => Self::Vector(up_to(4)?),
            245 => Self::Json(up_to(4)?),
            255 => Self::Geometry(up_to(4)?),
            15 | 141 => Self::VarChar { length: little(details.take(2)?) as u32, is_compressed: code == 141 },
            254 => match (details.byte()?, details.byte()?) {
                (247, width @ 1..=2) => Self::Enum(width),
                (248, width @ 1..=8) => Self::Set(width),
                // Two more bits of the length are hidden in the type, inverted.
                (real, low) if real | 0x30 == 254 => Self::Char(u32::from(!real & 0x30) << 4 | u32::from(low)),
                _ => return None,
            },
            _ => return None,
        })
    }

    /// Takes one value, without its length.
    #[inline]
    pub fn take<'a>(self, input: &mut Input<'a>) -> Option<&'a [u8]> {
        let size = match self {
            Self::Char(length) | Self::VarChar { length, .. } => {
                return input.prefixed(if length > 255 { 2 } else { 1 });
            }
            Self::Blob { width, .. } | Self::Geometry(width) | Self::Vector(width) | Self::Json(width) => {
                return input.prefixed(width.into());
            }
            Self::Integer(size) | Self::Enum(size) | Self::Set(size) => size,
            Self::Year => 1,
            Self::Bit(bits) => bits.div_ceil(8) as u8,
            Self::Float => 4,
            Self::Double => 8,
            Self::Decimal { precision, scale } => super::decimal::size(precision, scale),
            Self::Date => 3,
            Self::Time(places) => 3 + places.div_ceil(2),
            Self::DateTime(places) => 5 + places.div_ceil(2),
            Self::Timestamp(places) => 4 + places.div_ceil(2),
            Self::Unknown => return None,
        };
        input.take(size.into())
    }
}
