//! Nets a transaction's changes to a table with a deferrable key, in which two rows can share a key until the end.

use std::collections::BTreeMap;
use std::sync::Arc;

use rowtide_core::{ChangesBuilder, ColumnBuilder, Operation};

use super::tables::Known;

/// A transaction that changes more of the table than this is not netted: the table is reconciled.
const MOST_BYTES: usize = 64 << 20;

pub type Row = Vec<Option<Box<[u8]>>>;

pub struct Netting {
    known: Arc<Known>,
    keys: BTreeMap<Row, Net>,
    bytes: usize,
}

#[derive(Default)]
struct Net {
    /// The row that had the key before the transaction, if it has been removed.
    removed: Option<Row>,
    added: Vec<Row>,
}

impl Netting {
    pub fn new(known: Arc<Known>) -> Self {
        Self { known, keys: BTreeMap::new(), bytes: 0 }
    }

    pub fn change(&mut self, old: Option<Row>, new: Option<Row>) {
        let cells = old.iter().chain(&new).flatten();
        self.bytes += cells.map(|cell| 40 + cell.as_ref().map_or(0, |text| text.len())).sum::<usize>();
        if self.bytes > MOST_BYTES {
            return self.keys.clear();
        }
        if let Some(old) = old {
            let net = self.net(&old);
            match net.added.iter().position(|added| *added == old) {
                Some(index) => drop(net.added.swap_remove(index)),
                None => net.removed = Some(old),
            }
        }
        if let Some(new) = new {
            self.net(&new).added.push(new);
        }
    }

    /// Writes out the net changes, deletes first. False if there were too many to keep.
    pub fn finish(self, changes: &mut ChangesBuilder) -> bool {
        let (deleted, written): (Vec<_>, Vec<_>) = self.keys.into_values().partition(|net| net.added.is_empty());
        for net in deleted.iter().chain(&written) {
            let (operation, values) = match (&net.removed, net.added.last()) {
                (None, None) => continue,
                (Some(old), None) => (Operation::Delete, old),
                (None, Some(new)) => (Operation::Insert, new),
                (Some(_), Some(new)) => (Operation::Update, new),
            };
            let row = changes.row(&self.known.table, operation);
            push(&mut row.values, values);
            net.removed.iter().for_each(|old| push(row.before(&self.known.table), old));
        }
        self.bytes <= MOST_BYTES
    }

    fn net(&mut self, row: &Row) -> &mut Net {
        self.keys.entry(self.known.key.iter().map(|index| row[*index].clone()).collect()).or_default()
    }
}

fn push(columns: &mut [ColumnBuilder], row: &Row) {
    columns.iter_mut().zip(row).for_each(|(column, cell)| column.push(cell.as_deref()));
}
