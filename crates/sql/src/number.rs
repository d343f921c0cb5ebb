//! Numbers that are stored as text get the narrowest decimal type that holds every one of them.

use arrow::array::StringArray;
use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType};
use rowtide_core::{Column, ValueType};

/// The type of numbers that fit no decimal. No stream has it otherwise, so a plan shows where they go.
pub const UNFIT: DataType = DataType::LargeUtf8;

/// Stands in while a query is planned to learn which columns it reads.
pub const UNMEASURED: DataType = DataType::Decimal128(20, 6);

/// `sum` wraps around silently, so a type leaves room to add up ten billion values.
const SUM_DIGITS: usize = 10;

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

/// How many digits a plain decimal has before and after its point.
pub fn digits(text: &str) -> Option<(usize, usize)> {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let is_plain = !whole.is_empty() && whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
    is_plain.then_some((whole.len(), fraction.len()))
}
