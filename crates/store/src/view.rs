//! The latest view: `latestWins` over a stream.
//!
//! A first pass reads only the keys and marks the winning rows, one bit a row. Later passes stream the winners.

use std::sync::Arc;

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::BooleanBuffer;
use rowtide_core::{Offset, Operation, Result, Rows, StreamSchema};

use crate::Head;
use crate::hash::RowHasher;
use crate::partition::Partitions;

/// A stream's table as of an offset.
#[derive(Clone)]
pub struct View {
    head: Head,
    until: Offset,
    winners: BooleanBuffer,
}

impl View {
    /// `schema` is the version in force at `until`, or a later one.
    pub fn resolve(head: &Head, schema: &StreamSchema, until: Offset) -> Result<Self> {
        let key = Arc::new(schema.project(&schema.key_indexes()));
        let (mut partitions, mut count) = (Partitions::new(head.dir()), 0);
        for rows in head.changes(&key, Offset::default(), until) {
            let rows = rows?;
            let mut hasher = RowHasher::new(&rows.values);
            for row in 0..rows.len() {
                partitions.push((hasher.hash(row), count, (rows.operation(row) == Operation::Delete).into()))?;
                count += 1;
            }
        }
        // Offsets are the ordering column and rise through the log, so the last row of a key is the greatest.
        let mut winners = no_rows(count);
        partitions.fold(
            |winner: &mut Option<u64>, number, deleted| *winner = (deleted == 0).then_some(number),
            |winner| winner.into_iter().for_each(|number| winners.set_bit(number as usize, true)),
        )?;
        Ok(Self { head: head.clone(), until, winners: winners.finish() })
    }

    pub fn len(&self) -> usize {
        self.winners.count_set_bits()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The rows, in the schema that was resolved or a projection of it. Every call gives them in the same order.
    pub fn rows(&self, schema: &Arc<StreamSchema>) -> impl Iterator<Item = Result<Rows>> + Send + use<> {
        pick(self.head.changes(schema, Offset::default(), self.until), self.winners.clone())
    }
}

pub(crate) fn no_rows(count: u64) -> BooleanBufferBuilder {
    let mut bits = BooleanBufferBuilder::new(count as usize);
    bits.append_n(count as usize, false);
    bits
}

/// Keeps the rows whose number, counted across all batches, is set.
pub(crate) fn pick(
    batches: impl Iterator<Item = Result<Rows>>,
    picked: BooleanBuffer,
) -> impl Iterator<Item = Result<Rows>> {
    let (mut start, wanted) = (0, if picked.count_set_bits() == 0 { 0 } else { usize::MAX });
    let batches = batches.take(wanted).map(move |rows| {
        let rows = rows?;
        start += rows.len();
        rows.filter(&picked.slice(start - rows.len(), rows.len()))
    });
    batches.filter(|rows| !rows.as_ref().is_ok_and(Rows::is_empty))
}
