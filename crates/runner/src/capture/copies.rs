//! Numbers the equal rows of a table that has no key.
//!
//! The keyed index counts the copies of each row hash. An insert takes the next number and a delete the highest.
//!
//! Counting cannot tell a row that it has seen from its twin, so the scan has one snapshot, and exactly the changes
//! that the snapshot did not see are counted besides. A delete may come before the scan has reached its row. The count
//! then goes below zero, and the row cancels it when it arrives.

use std::sync::Arc;

use arrow::array::{AsArray, Int64Array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::Int64Type;
use rowtide_core::{ColumnId, Offset, Operation, Result, Rows, Snapshot};
use rowtide_store::{IndexedRow, StreamIndex};

const COUNT: ColumnId = ColumnId::HIDDEN_KEY[1];
/// Changes wait only until the scan's first chunk. If there are more than this, it starts over.
const MOST_HELD_BYTES: usize = 64 << 20;

pub struct Copies {
    index: StreamIndex,
    /// The changes since the scan began, and their size, until it is known which of them its snapshot saw.
    held: Option<(Vec<Rows>, usize)>,
}

impl Copies {
    pub fn new(index: StreamIndex) -> Self {
        Self { index, held: None }
    }

    /// Sets the copy numbers, and leaves out the rows that only cancel a count.
    pub fn number(&mut self, mut rows: Rows) -> Result<Rows> {
        let hashes = rows.values[rows.values.len() - 2].as_string::<i32>();
        let mut numbers = Vec::with_capacity(rows.len());
        for row in 0..rows.len() {
            let key = vec![hashes.value(row).to_string()];
            let count =
                self.index.get(&key)?.and_then(|row| Some(i64::from_le_bytes(*row.value(COUNT)?.first_chunk()?)));
            numbers.push(count.unwrap_or(0) + i64::from(rows.operation(row) != Operation::Delete));
            self.set(&rows, row, numbers[row])?;
        }
        let exists = BooleanBuffer::collect_bool(numbers.len(), |row| numbers[row] > 0);
        *rows.values.last_mut().expect("the hidden key") = Arc::new(Int64Array::from(numbers));
        rows.filter(&exists)
    }

    /// Brings the counts up to rows that are already in the log.
    pub fn replay(&mut self, rows: &Rows) -> Result<()> {
        let numbers = rows.values.last().expect("the hidden key").as_primitive::<Int64Type>();
        (0..rows.len()).try_for_each(|row| self.set(rows, row, numbers.value(row)))
    }

    pub fn commit(&mut self, offset: Offset) -> Result<()> {
        self.index.commit(offset)
    }

    pub fn start_holding(&mut self) {
        self.held = Some((Vec::new(), 0));
    }

    /// Keeps changes back if the scan's snapshot is not known yet, and then says whether there was room.
    pub fn hold(&mut self, rows: &Rows) -> Option<bool> {
        let (held, bytes) = self.held.as_mut()?;
        held.push(rows.clone());
        *bytes += rows.bytes();
        Some(*bytes <= MOST_HELD_BYTES)
    }

    /// The held changes that the snapshot did not see.
    pub fn release(&mut self, snapshot: &dyn Snapshot) -> Result<Vec<Rows>> {
        let unseen =
            |rows: &Rows| BooleanBuffer::collect_bool(rows.len(), |row| !snapshot.saw(rows.transactions.value(row)));
        self.held.take().unwrap_or_default().0.iter().map(|rows| rows.filter(&unseen(rows))).collect()
    }

    /// Records the count that follows from one row and its copy number.
    fn set(&mut self, rows: &Rows, row: usize, number: i64) -> Result<()> {
        let hash = rows.values[rows.values.len() - 2].as_string::<i32>().value(row);
        let count = number - i64::from(rows.operation(row) == Operation::Delete);
        let entry = || IndexedRow::new(Offset::default(), [(COUNT, &count.to_le_bytes()[..])].into_iter());
        self.index.set(&vec![hash.to_string()], (count != 0).then(entry))
    }
}
