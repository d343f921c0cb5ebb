//! Compares a scan with the latest view by key and row hash, one hash partition at a time.

use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use parking_lot::Mutex;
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

/// A comparison that is under way. Its two sides can be added at the same time.
pub struct Differ {
    head: Head,
    schema: Arc<StreamSchema>,
    by_row_hash: bool,
    /// With the number of rows added to each side.
    records: Mutex<(Partitions, [u64; 3])>,
}

impl Differ {
    /// For the view at `head`. A scan of a source has no copy numbers, so with `of_source`, one copy is taken to differ
    /// of each row that a table with no key has more or less often than the view.
    pub fn new(head: &Head, schema: &Arc<StreamSchema>, of_source: bool) -> Self {
        let records = Mutex::new((Partitions::new(head.dir()), [0; 3]));
        Self { head: head.clone(), schema: schema.clone(), by_row_hash: of_source && schema.has_hidden_key(), records }
    }

    pub fn add_view(&self) -> Result<View> {
        let view = View::resolve(&self.head, &self.schema, self.head.offset())?;
        view.rows(&self.schema).try_for_each(|rows| self.add(VIEWED, &rows?))?;
        Ok(view)
    }

    /// Takes the spool's rows, in its order.
    pub fn add_scanned(&self, rows: &Rows) -> Result<()> {
        self.add(SCANNED, rows)
    }

    /// Keys that changed from `since` to `now` are left out, because the scan may have read them at any moment.
    pub fn finish(self, view: View, spool: &Spool, since: Offset, now: &Head) -> Result<Diff> {
        let mut schema = StreamSchema::clone(now.catalog.streams[&self.schema.stream].schema());
        schema.widen_as(spool.schema());
        if schema.columns != self.schema.columns {
            // A widened column hashes otherwise.
            return Self::new(now, &schema.into(), self.by_row_hash).compare(spool, since);
        }
        let key = Arc::new(schema.project(&schema.key_indexes()));
        now.changes(&key, since.min(self.head.offset()), now.offset())
            .try_for_each(|rows| self.add(TOUCHED, &rows?))?;

        let (partitions, [viewed, scanned, _]) = self.records.into_inner();
        let mut sets = [scanned, scanned, viewed, viewed].map(no_rows);
        let [only_scanned, changed_scanned, changed_viewed, only_viewed] = &mut sets;
        partitions.fold(
            |sides: &mut Sides, tagged, hash| match tagged & 3 {
                TOUCHED => sides.touched = true,
                side => {
                    sides.rows[side as usize] = Some((tagged >> 2, if self.by_row_hash { 0 } else { hash }));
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
        let (schema, spool) = (self.schema, spool.head());
        Ok(Diff { schema, view, spool, only_scanned, changed_scanned, changed_viewed, only_viewed })
    }

    fn compare(self, spool: &Spool, since: Offset) -> Result<Diff> {
        let (view, scanned, now) = (self.add_view()?, spool.head(), self.head.clone());
        scanned
            .changes(&self.schema, Offset::default(), scanned.offset())
            .try_for_each(|rows| self.add_scanned(&rows?))?;
        self.finish(view, spool, since, &now)
    }

    fn add(&self, side: u64, rows: &Rows) -> Result<()> {
        let mut key = rows.key();
        key.truncate(if self.by_row_hash { 1 } else { key.len() });
        let (mut keys, mut values) = (RowHasher::new(&key), RowHasher::new(&rows.values));
        let hashes: Vec<_> = (0..rows.len()).map(|row| (keys.hash(row), values.hash(row) as u64)).collect();
        let (partitions, counts) = &mut *self.records.lock();
        let first = counts[side as usize];
        counts[side as usize] += rows.len() as u64;
        (first..).zip(hashes).try_for_each(|(number, (key, values))| partitions.push((key, number << 2 | side, values)))
    }
}

impl Diff {
    /// Keys that changed after `since` are left out.
    pub fn new(head: &Head, spool: &Spool, since: Offset) -> Result<Self> {
        let mut schema = StreamSchema::clone(head.catalog.streams[&spool.schema().stream].schema());
        schema.widen_as(spool.schema());
        Differ::new(head, &schema.into(), false).compare(spool, since)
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
