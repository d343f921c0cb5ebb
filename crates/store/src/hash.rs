//! Hashes of keys and rows, for comparing them by their stored bytes.

use std::sync::LazyLock;

use arrow::array::ArrayRef;
use rowtide_core::text::{Cells, Values};
use xxhash_rust::xxh3::xxh3_128_with_seed;

/// Random, so that no data can be made to collide. These hashes are therefore never stored.
static SEED: LazyLock<u64> = LazyLock::new(|| fastrand::u64(..));

/// Hashes some columns of a batch, row by row. At 128 bits, equal hashes are taken as equal values.
pub struct RowHasher<'a> {
    columns: Vec<Cells<'a>>,
    bytes: Vec<u8>,
    seed: u64,
}

impl<'a> RowHasher<'a> {
    pub fn new(columns: &'a [ArrayRef]) -> Self {
        Self { columns: columns.iter().map(|array| Cells::new(array)).collect(), bytes: Vec::new(), seed: *SEED }
    }

    #[inline]
    pub fn hash(&mut self, row: usize) -> u128 {
        // Most keys are one integer, which can be its own upper half. The lower half picks partitions.
        let integer = match self.columns[..] {
            [ref only] if only.is_null(row) => None,
            [Cells { values: Values::Int64(values), .. }] => Some(values[row] as u64),
            [Cells { values: Values::Int32(values), .. }] => Some(values[row] as u64),
            _ => None,
        };
        let Some(integer) = integer else { return self.hash_bytes(row) };
        let product = u128::from(integer ^ self.seed) * 0x9e37_79b9_7f4a_7c15;
        u128::from(integer) << 64 | u128::from(product as u64 ^ (product >> 64) as u64)
    }

    fn hash_bytes(&mut self, row: usize) -> u128 {
        let bytes = &mut self.bytes;
        bytes.clear();
        for cells in &self.columns {
            bytes.push(cells.is_null(row).into());
            let mut with_length = |value: &[u8]| {
                bytes.extend((value.len() as u32).to_le_bytes());
                bytes.extend_from_slice(value);
            };
            match cells.values {
                _ if cells.is_null(row) => {}
                Values::Text(values) => with_length(values.value(row).as_bytes()),
                Values::Bytes(values) => with_length(values.value(row)),
                Values::Bool(values) => bytes.push(values.value(row).into()),
                Values::Int16(values) => bytes.extend(values[row].to_le_bytes()),
                Values::Int32(values) | Values::Date(values) => bytes.extend(values[row].to_le_bytes()),
                Values::Int64(values)
                | Values::Time(values)
                | Values::Timestamp(values)
                | Values::TimestampTz(values) => {
                    bytes.extend(values[row].to_le_bytes());
                }
                Values::Float32(values) => bytes.extend(values[row].to_le_bytes()),
                Values::Float64(values) => bytes.extend(values[row].to_le_bytes()),
                Values::Decimal(values, _) => bytes.extend(values[row].to_le_bytes()),
            }
        }
        xxh3_128_with_seed(bytes, self.seed)
    }
}
