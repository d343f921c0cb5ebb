//! Decimal types: the narrowest that holds a column of numbers stored as text, and those with room for a result.

use arrow::array::StringArray;
use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType};
use rowtide_core::{Column, ValueType};

/// The type of numbers that fit no decimal. No stream has it otherwise, so a plan shows where they go.
pub const UNFIT: DataType = DataType::LargeUtf8;

/// Stands in while a query is planned to learn which columns it reads.
pub const UNMEASURED: DataType = DataType::Decimal128(20, 6);

/// `sum` wraps around silently, so a type leaves room to add up ten billion values.
const SUM_DIGITS: usize = 10;

/// How many significant digits a quotient or an average has, as in Postgres.
const SIGNIFICANT: i16 = 16;
/// A quotient has no more places than this for the sake of those digits, so that two can still be multiplied.
const QUOTIENT_PLACES: i16 = 32;
/// How many places DataFusion itself adds when it divides or averages.
const ADDED_PLACES: i16 = 4;
const MOST_DIGITS: i16 = DECIMAL256_MAX_PRECISION as i16;

/// How many digits a type has before and after its point.
type Digits = (i16, i16);

pub fn is_stored_as_text(column: &Column) -> bool {
    let declared = column.value_type;
    declared == ValueType::Number || (column.widened && declared.arrow().is_numeric())
}

/// The most digits seen on each side of the point.
#[derive(Clone, Copy, Default)]
pub struct Extent {
    whole: usize,
    fraction: usize,
    misfit: bool,
}

impl Extent {
    pub fn cover(&mut self, values: &StringArray) {
        for value in values.iter().flatten() {
            match digits(value) {
                Some((whole, fraction)) => {
                    (self.whole, self.fraction) = (self.whole.max(whole), self.fraction.max(fraction))
                }
                None => self.misfit = true,
            }
        }
    }

    pub fn data_type(self) -> DataType {
        let precision = self.whole.max(1) + self.fraction;
        match precision + SUM_DIGITS {
            _ if self.misfit => UNFIT,
            room if room <= DECIMAL128_MAX_PRECISION.into() => {
                DataType::Decimal128(precision as u8, self.fraction as i8)
            }
            room if room <= DECIMAL256_MAX_PRECISION.into() => {
                DataType::Decimal256(precision as u8, self.fraction as i8)
            }
            _ => UNFIT,
        }
    }
}

/// A wider type for values whose sum could overflow their own.
pub fn room_to_sum(data_type: &DataType) -> Option<DataType> {
    match *data_type {
        DataType::Int64 | DataType::UInt64 => Some(DataType::Decimal128(20, 0)),
        DataType::Decimal128(precision, scale)
            if usize::from(precision) + SUM_DIGITS > DECIMAL128_MAX_PRECISION.into() =>
        {
            Some(DataType::Decimal256(precision, scale))
        }
        _ => None,
    }
}

/// A type for the dividend, from the smallest quotient that the two types can give.
pub fn room_to_divide((whole, places): Digits, divisor: Digits) -> DataType {
    let wanted = (places + divisor.0 + SIGNIFICANT).min(QUOTIENT_PLACES).min(MOST_DIGITS - whole - divisor.1);
    wide((whole, places.max(wanted - ADDED_PLACES)))
}

pub fn room_to_average(data_type: &DataType) -> Option<DataType> {
    let (whole, places) = digits_of(data_type).filter(|_| data_type.is_decimal())?;
    let places = places.max((places + SIGNIFICANT).min(MOST_DIGITS - SUM_DIGITS as i16 - whole));
    let fits = whole + places <= DECIMAL128_MAX_PRECISION.into();
    Some(if fits { DataType::Decimal128((whole + places) as u8, places as i8) } else { wide((whole, places)) })
}

/// Whether its neighbours should have 256 bits: it has, or its places leave 128 too little room for arithmetic.
pub fn needs_wide(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Decimal256(..)) || digits_of(data_type).is_some_and(|it| it.1 >= SIGNIFICANT)
}

pub fn wide((whole, places): Digits) -> DataType {
    DataType::Decimal256((whole + places) as u8, places as i8)
}

pub fn digits_of(data_type: &DataType) -> Option<Digits> {
    match *data_type {
        DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) => {
            Some((i16::from(precision) - i16::from(scale), scale.into()))
        }
        DataType::Int16 => Some((5, 0)),
        DataType::Int32 => Some((10, 0)),
        _ => data_type.is_integer().then_some((20, 0)),
    }
}

/// How many digits a plain decimal has before and after its point.
pub fn digits(text: &str) -> Option<(usize, usize)> {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let is_plain = !whole.is_empty() && whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
    is_plain.then_some((whole.len(), fraction.len()))
}
