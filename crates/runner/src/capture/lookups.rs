//! Finds a stream's rows by the values of a foreign key. It lives in the keyed index, beside the rows.
//!
//! The rows with one value form a bucket: a count, and a key at each place below it. Each key also records its place,
//! so that it can leave by swapping with the last.
//!
//! The server compares text by a collation that is not known here. So texts that differ only in letter case or
//! trailing spaces share a bucket, and all that are not printable ASCII share the one called [`ODD`].

use std::collections::HashMap;

use rowtide_core::{ColumnId, Key, Offset, Result, Rows, Snapshot};
use rowtide_store::{IndexedRow, StreamIndex};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::fill::indexed_row;

pub const ODD: &str = "odd";
const ENTRY: ColumnId = ColumnId(0);

pub struct Lookups {
    /// The entries have one part more than the stream's key, so that no row can be taken for one.
    key_length: usize,
    all: Vec<Lookup>,
    /// The last transaction that cascaded into each bucket while the stream lacked rows.
    noted: HashMap<(usize, String), String>,
}

/// Each column, and whether it is text.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Lookup(pub Vec<(ColumnId, bool)>);

impl Lookup {
    /// `None` if a value is null, since such a row refers to nothing.
    pub fn bucket<'a>(&self, values: impl Iterator<Item = Option<&'a [u8]>>) -> Option<String> {
        let (mut bucket, mut is_odd) = (String::new(), false);
        for ((_, is_text), value) in self.0.iter().zip(values) {
            let value = value?;
            is_odd |= *is_text && !value.iter().all(|byte| (b' '..=b'~').contains(byte));
            bucket +=
                &if *is_text { hex::encode(value.trim_ascii_end().to_ascii_lowercase()) } else { hex::encode(value) };
            bucket.push(',');
        }
        Some(if is_odd { ODD.into() } else { bucket })
    }

    fn bucket_of(&self, row: &IndexedRow) -> Option<String> {
        self.bucket(self.0.iter().map(|(id, _)| row.value(*id)))
    }
}

impl Lookups {
    pub fn load(index: &StreamIndex, key_length: usize) -> Result<Self> {
        let mut lookups = Self { key_length, all: Vec::new(), noted: HashMap::new() };
        lookups.all = lookups.get(index, "all")?.unwrap_or_default();
        Ok(lookups)
    }

    pub fn find(&self, lookup: &Lookup) -> Option<usize> {
        self.all.iter().position(|known| known == lookup)
    }

    /// Starts a lookup over the stream's rows, and returns its number.
    pub fn add(
        &mut self,
        index: &mut StreamIndex,
        lookup: Lookup,
        stored: impl Iterator<Item = Result<Rows>>,
    ) -> Result<usize> {
        let number = self.all.len();
        for rows in stored {
            let rows = rows?;
            let key = rows.key_cells();
            for row in 0..rows.len() {
                if let Some(bucket) = lookup.bucket_of(&indexed_row(&rows, row, None, true)) {
                    self.join(index, number, &bucket, &Rows::key_at(&key, row))?;
                }
            }
        }
        self.all.push(lookup);
        self.set(index, "all", Some(&self.all))?;
        Ok(number)
    }

    /// Follows a change, before the index has it.
    pub fn update(&self, index: &mut StreamIndex, key: &Key, now: Option<&IndexedRow>) -> Result<()> {
        let before = if self.all.is_empty() { None } else { index.get(key)? };
        for (number, lookup) in self.all.iter().enumerate() {
            let [from, to] = [before.as_ref(), now].map(|row| lookup.bucket_of(row?));
            if from != to {
                from.iter().try_for_each(|bucket| self.leave(index, number, bucket, key))?;
                to.iter().try_for_each(|bucket| self.join(index, number, bucket, key))?;
            }
        }
        Ok(())
    }

    pub fn count(&self, index: &StreamIndex, number: usize, bucket: &str) -> Result<u64> {
        Ok(self.get(index, (number, bucket))?.unwrap_or(0))
    }

    pub fn key_at(&self, index: &StreamIndex, number: usize, bucket: &str, place: u64) -> Result<Option<Key>> {
        self.get(index, (number, bucket, place))
    }

    /// Remembers a cascade, which may have changed rows that are on their way from the source. Returns how many
    /// there are.
    pub fn note(&mut self, number: usize, bucket: &str, transaction: &str) -> usize {
        self.noted.insert((number, ODD.into()), transaction.into());
        self.noted.insert((number, bucket.into()), transaction.into());
        self.noted.len()
    }

    pub fn has_noted(&self) -> bool {
        !self.noted.is_empty()
    }

    pub fn forget_noted(&mut self) {
        self.noted = HashMap::new();
    }

    /// Whether a noted cascade may have changed a row since it was read.
    pub fn may_be_stale(&self, rows: &Rows, row: usize, snapshot: Option<&dyn Snapshot>) -> bool {
        self.has_noted() && {
            let row = indexed_row(rows, row, None, true);
            let noted = |(number, lookup): (usize, &Lookup)| self.noted.get(&(number, lookup.bucket_of(&row)?));
            self.all.iter().enumerate().filter_map(noted).any(|id| snapshot.is_none_or(|snapshot| !snapshot.saw(id)))
        }
    }

    fn join(&self, index: &mut StreamIndex, number: usize, bucket: &str, key: &Key) -> Result<()> {
        let count = self.count(index, number, bucket)?;
        self.put(index, number, bucket, count, key)?;
        self.set(index, (number, bucket), Some(count + 1))
    }

    fn leave(&self, index: &mut StreamIndex, number: usize, bucket: &str, key: &Key) -> Result<()> {
        let Some(place) = self.get::<u64>(index, (number, key))? else { return Ok(()) };
        let last = self.count(index, number, bucket)? - 1;
        if let Some(moved) = self.key_at(index, number, bucket, last)?.filter(|_| place != last) {
            self.put(index, number, bucket, place, &moved)?;
        }
        self.set(index, (number, key), None::<u64>)?;
        self.set(index, (number, bucket, last), None::<Key>)?;
        self.set(index, (number, bucket), (last > 0).then_some(last))
    }

    fn put(&self, index: &mut StreamIndex, number: usize, bucket: &str, place: u64, key: &Key) -> Result<()> {
        self.set(index, (number, bucket, place), Some(key))?;
        self.set(index, (number, key), Some(place))
    }

    fn get<T: DeserializeOwned>(&self, index: &StreamIndex, name: impl Serialize) -> Result<Option<T>> {
        Ok(index.get(&self.entry(name))?.and_then(|entry| serde_json::from_slice(entry.value(ENTRY)?).ok()))
    }

    fn set(&self, index: &mut StreamIndex, name: impl Serialize, value: Option<impl Serialize>) -> Result<()> {
        let row = |value| IndexedRow::new(Offset::default(), [(ENTRY, json(value).as_bytes())].into_iter());
        index.set(&self.entry(name), value.map(row))
    }

    fn entry(&self, name: impl Serialize) -> Key {
        std::iter::repeat_n(String::new(), self.key_length).chain([json(name)]).collect()
    }
}

fn json(value: impl Serialize) -> String {
    serde_json::to_string(&value).expect("it is plain data")
}
