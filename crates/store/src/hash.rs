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
