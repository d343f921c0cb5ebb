//! Finds each key's last change, in bounded memory.
//!
//! Offsets are the ordering column and rise through the log, so the last row of a key is the greatest.

use std::path::Path;
use std::sync::Arc;
use std::thread;

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::BooleanBuffer;
use rowtide_core::{Operation, Result, Rows, StreamSchema};

use crate::hash::RowHasher;
use crate::partition::Partitions;
use crate::view::{Resolved, no_rows};
use crate::{Detail, Share};

/// A table of 17 MB. With more keys than this, the work goes through partitions on disk.
const KEYS_IN_MEMORY: usize = if cfg!(test) { 30 } else { 450_000 };
const THREADS: usize = 2;

/// What a record in a partition stands for.
const LOSES: u64 = 0;
const WINS: u64 = 1;
const RESOLVED: u64 = 2;

pub struct Winners {
    /// The number of each key's last change, and whether that would win.
    few: foldhash::HashMap<u128, (u64, u64)>,
    many: Option<Partitions>,
    changes: u64,
}

impl Winners {
    /// `keys` are changes with only their key columns.
    pub fn among(dir: &Path, keys: impl Iterator<Item = Result<Rows>>, deletes_win: bool) -> Result<Self> {
        let mut this = Self { few: Default::default(), many: None, changes: 0 };
        for rows in keys {
            let rows = rows?;
            if this.many.is_none() && this.few.len() + rows.len() > KEYS_IN_MEMORY {
                let (many, few) = (this.many.insert(Partitions::new(dir)), std::mem::take(&mut this.few));
                few.into_iter().try_for_each(|(hash, (number, kind))| many.push((hash, number, kind)))?;
            }
            let mut hasher = RowHasher::new(&rows.values);
            for row in 0..rows.len() {
                let kind = if deletes_win || rows.operation(row) != Operation::Delete { WINS } else { LOSES };
                match &mut this.many {
                    Some(many) => many.push((hasher.hash(row), this.changes, kind))?,
                    None => drop(this.few.insert(hasher.hash(row), (this.changes, kind))),
                }
                this.changes += 1;
            }
        }
        Ok(this)
    }

    /// Which rows of a table the changes leave as they are, and which of the changes win.
    pub fn lay_over(self, table: Option<&Resolved>, key: &Arc<StreamSchema>) -> Result<(BooleanBuffer, BooleanBuffer)> {
        let (all, mut winners) = (BooleanBuffer::new_set(table.map_or(0, Resolved::len)), no_rows(self.changes));
        let keys = |share| table.map(|table| table.rows(key, Detail::Values, share, all.clone())).into_iter().flatten();
        let Some(mut many) = self.many else {
            let won = self.few.values().filter(|(_, kind)| *kind == WINS);
            won.for_each(|(number, _)| winners.set_bit(*number as usize, true));
            let kept = if self.few.is_empty() || all.is_empty() { all.clone() } else { self.unchanged(keys)? };
            return Ok((kept, winners.finish()));
        };
        let (mut number, mut kept) = (0, no_rows(all.len() as u64));
        for rows in keys(Share::ALL) {
            let rows = rows?;
            let mut hasher = RowHasher::new(&rows.values);
            (0..rows.len()).try_for_each(|row| many.push((hasher.hash(row), number + row as u64, RESOLVED)))?;
            number += rows.len() as u64;
        }
        many.fold(
            |last: &mut Option<(u64, u64)>, number, kind| {
                *last = last.filter(|_| kind == RESOLVED).or(Some((number, kind)));
            },
            |last| match last {
                Some((number, WINS)) => winners.set_bit(number as usize, true),
                Some((number, RESOLVED)) => kept.set_bit(number as usize, true),
                _ => {}
            },
        )?;
        Ok((kept.finish(), winners.finish()))
    }

    /// Which of a table's keys are not among the few.
    fn unchanged<Keys: Iterator<Item = Result<Rows>>>(
        &self,
        keys: impl Fn(Share) -> Keys + Sync,
    ) -> Result<BooleanBuffer> {
        // Most keys have not changed, and a filter that fits the processor's cache rules out nearly all of those.
        let mut filter = vec![0u64; (self.few.len() / 4).next_power_of_two()];
        let mask = filter.len() - 1;
        let place = |hash: u128| ((hash as usize >> 12) & mask, 1 << (hash & 63) | 1 << (hash >> 6 & 63));
        self.few.keys().map(|hash| place(*hash)).for_each(|(word, bits): (usize, u64)| filter[word] |= bits);
        let share = |index| -> Result<Vec<BooleanBuffer>> {
            let batches = keys(Share { index, of: THREADS }).map(|rows| {
                let rows = rows?;
                let mut hasher = RowHasher::new(&rows.values);
                Ok(BooleanBuffer::collect_bool(rows.len(), |row| {
                    let hash = hasher.hash(row);
                    let (word, bits) = place(hash);
                    filter[word] & bits != bits || !self.few.contains_key(&hash)
                }))
            });
            batches.collect()
        };
        thread::scope(|scope| {
            let mut kept = BooleanBufferBuilder::new(0);
            for thread in std::array::from_fn::<_, THREADS, _>(|index| scope.spawn(move || share(index))) {
                let batches = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
                batches.iter().for_each(|batch| kept.append_buffer(batch));
            }
            Ok(kept.finish())
        })
    }
}
