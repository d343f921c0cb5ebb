//! The keys that have changed while a scan runs, so that a row read earlier never overwrites a newer one.

use arrow::array::Array;
use arrow::buffer::BooleanBuffer;
use rowtide_core::text::Cells;
use rowtide_core::{Rows, Snapshot};
use xxhash_rust::xxh3::xxh3_128_with_seed;

/// 64 MB of hashes. A scan that falls further behind the changes starts over.
const MOST_KEYS: usize = 4 << 20;

pub struct Recent {
    /// Hashes of the keys' text, so that widening does not change them.
    keys: Vec<u128>,
    /// Each transaction, and how many of `keys` are its own. Empty unless snapshots decide what is recent.
    transactions: Vec<(String, usize)>,
    by_transaction: bool,
    seed: u64,
}

impl Recent {
    /// With `by_transaction`, only changes from the source's log are noted, and they can be forgotten again.
    pub fn new(by_transaction: bool) -> Self {
        Self { keys: Vec::new(), transactions: Vec::new(), by_transaction, seed: fastrand::u64(..) }
    }

    /// False if there are now too many.
    #[must_use]
    pub fn note(&mut self, rows: &Rows) -> bool {
        let (key, mut text) = (rows.key_cells(), Vec::new());
        for row in (0..rows.len()).filter(|row| !self.by_transaction || rows.transactions.is_valid(*row)) {
            self.keys.push(hash(&key, row, self.seed, &mut text));
            match self.transactions.last_mut() {
                _ if !self.by_transaction => {}
                Some((id, count)) if id == rows.transactions.value(row) => *count += 1,
                _ => self.transactions.push((rows.transactions.value(row).into(), 1)),
            }
        }
        self.keys.len() + 4 * self.transactions.len() <= MOST_KEYS
    }

    /// Forgets the changes that a snapshot saw, since every later one sees them too.
    pub fn forget_seen(&mut self, snapshot: &dyn Snapshot) {
        let mut keys = std::mem::take(&mut self.keys).into_iter();
        self.transactions.retain(|(id, count)| {
            let is_unseen = !snapshot.saw(id);
            self.keys.extend(keys.by_ref().take(*count).filter(|_| is_unseen));
            is_unseen
        });
    }

    /// Which of these rows have a key that has not changed.
    pub fn untouched(&self, rows: &Rows) -> BooleanBuffer {
        if self.keys.is_empty() {
            return BooleanBuffer::new_set(rows.len());
        }
        let (key, mut text) = (rows.key_cells(), Vec::new());
        let hashes: Vec<u128> = (0..rows.len()).map(|row| hash(&key, row, self.seed, &mut text)).collect();
        let mut untouched: foldhash::HashSet<u128> = hashes.iter().copied().collect();
        self.keys.iter().for_each(|changed| _ = untouched.remove(changed));
        hashes.iter().map(|hash| untouched.contains(hash)).collect()
    }
}

fn hash(key: &[Cells], row: usize, seed: u64, text: &mut Vec<u8>) -> u128 {
    text.clear();
    for cells in key {
        // Neither byte occurs in UTF-8.
        match cells.is_null(row) {
            true => text.push(0xfe),
            false => cells.write(row, text),
        }
        text.push(0xff);
    }
    xxh3_128_with_seed(text, seed)
}
