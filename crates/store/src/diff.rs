//! Compares a scan with the latest view by key and row hash, one hash partition at a time.

use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use rowtide_core::{Offset, Result, Rows, StreamSchema};

use crate::hash::RowHasher;
use crate::partition::Partitions;
use crate::view::{no_rows, pick};
use crate::{Head, Spool, View};

/// Where a scanned table and a stream disagree.
pub struct Diff {
    schema: Arc<StreamSchema>,
    view: View,
    spool: Head,
    /// Scanned rows that the view lacks.
    only_scanned: BooleanBuffer,
    /// Scanned rows that the view has with other values, and those rows of the view.
    changed_scanned: BooleanBuffer,
    changed_viewed: BooleanBuffer,
    /// Rows of the view that the scan did not find.
    only_viewed: BooleanBuffer,
}

/// What is known of one key: the number and hash of its row on each side.
#[derive(Default)]
struct Sides {
    rows: [Option<(u64, u64)>; 2],
    /// The view's rows less the scan's. It tells more than `rows` only where equal rows share a key.
    surplus: i64,
    touched: bool,
}

const VIEWED: u64 = 0;
const SCANNED: u64 = 1;
const TOUCHED: u64 = 2;

impl Diff {
    /// Keys that changed after `since` are left out, because the scan may have read them at any moment.
    pub fn new(head: &Head, spool: &Spool, since: Offset) -> Result<Self> {
        Self::compare(head, spool, since, false)
    }

    /// The same for a scan of a source, which has no copy numbers. Of a row that a table with no key has more or less
    /// often than the view, one copy is taken to differ.
    pub fn of_scan(head: &Head, spool: &Spool, since: Offset) -> Result<Self> {
        Self::compare(head, spool, since, spool.schema().has_hidden_key())
    }

    fn compare(head: &Head, spool: &Spool, since: Offset, by_row_hash: bool) -> Result<Self> {
        let mut schema = StreamSchema::clone(head.catalog.streams[&spool.schema().stream].schema());
        schema.widen_as(spool.schema());
        let (schema, spool) = (Arc::new(schema), spool.head());
        let view = View::resolve(head, &schema, head.offset())?;
        let key = Arc::new(schema.project(&schema.key_indexes()));

        let mut partitions = Partitions::new(head.dir());
        let mut add = |side: u64, batches: &mut dyn Iterator<Item = Result<Rows>>| -> Result<u64> {
            let mut count = 0;
            for rows in batches {
                let rows = rows?;
                let mut key = rows.key();
                key.truncate(if by_row_hash { 1 } else { key.len() });
                let (mut keys, mut values) = (RowHasher::new(&key), RowHasher::new(&rows.values));
                for row in 0..rows.len() {
                    partitions.push((keys.hash(row), count << 2 | side, values.hash(row) as u64))?;
                    count += 1;
                }
            }
            Ok(count)
        };
        let viewed = add(VIEWED, &mut view.rows(&schema))?;
        let scanned = add(SCANNED, &mut spool.changes(&schema, Offset::default(), spool.offset()))?;
        add(TOUCHED, &mut head.changes(&key, since, head.offset()))?;

        let mut sets = [scanned, scanned, viewed, viewed].map(no_rows);
        let [only_scanned, changed_scanned, changed_viewed, only_viewed] = &mut sets;
        partitions.fold(
            |sides: &mut Sides, tagged, hash| match tagged & 3 {
                TOUCHED => sides.touched = true,
                side => {
                    sides.rows[side as usize] = Some((tagged >> 2, if by_row_hash { 0 } else { hash }));
                    sides.surplus += if side == VIEWED { 1 } else { -1 };
                }
            },
            |sides| match sides.rows {
                _ if sides.touched => {}
                [Some((viewed, _)), _] if sides.surplus > 0 => only_viewed.set_bit(viewed as usize, true),
                [_, Some((scanned, _))] if sides.surplus < 0 => only_scanned.set_bit(scanned as usize, true),
                [Some((viewed, old)), Some((scanned, new))] if old != new => {
                    changed_viewed.set_bit(viewed as usize, true);
                    changed_scanned.set_bit(scanned as usize, true);
                }
                _ => {}
            },
        )?;
        let [only_scanned, changed_scanned, changed_viewed, only_viewed] = sets.map(|mut set| set.finish());
        Ok(Self { schema, view, spool, only_scanned, changed_scanned, changed_viewed, only_viewed })
    }

    /// The stream's schema, with the columns widened that the scan had to widen.
    pub fn schema(&self) -> &Arc<StreamSchema> {
        &self.schema
    }

    /// Rows of the view that the scan found with other values.
    pub fn changed(&self) -> impl Iterator<Item = Result<Rows>> + Send + use<> {
        pick(self.view.rows(&self.schema), self.changed_viewed.clone())
    }

    /// How many keys differ.
    pub fn len(&self) -> usize {
        [&self.only_scanned, &self.changed_scanned, &self.only_viewed].map(BooleanBuffer::count_set_bits).iter().sum()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Scanned rows that the view lacks, and with `changed` also those that it has with other values.
    pub fn scanned(&self, changed: bool) -> impl Iterator<Item = Result<Rows>> + Send + use<> {
        let picked = if changed { &self.only_scanned | &self.changed_scanned } else { self.only_scanned.clone() };
        pick(self.spool.changes(&self.schema, Offset::default(), self.spool.offset()), picked)
    }

    /// Rows of the view that the scan did not find, and with `changed` also those that it found with other values.
    pub fn viewed(&self, changed: bool) -> impl Iterator<Item = Result<Rows>> + Send + use<> {
        let picked = if changed { &self.only_viewed | &self.changed_viewed } else { self.only_viewed.clone() };
        pick(self.view.rows(&self.schema), picked)
    }
}
