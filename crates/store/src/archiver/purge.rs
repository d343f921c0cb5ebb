//! Erases a stream, or one key of it, from everywhere that Rowtide has stored it.
//!
//! The hot log is never edited: it is moved whole into the archive, whose files are rewritten without the key. What is
//! derived from the log, the index and the spools, is deleted and made again. A stream is purged once the log's commit
//! has made it void, and a key once the manifest without it is committed. A marker file, which holds the log's offset,
//! is there from before that until the old files are gone, so after a kill the next run deletes them.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::buffer::BooleanBuffer;
use rowtide_core::text::Cells;
use rowtide_core::{ColumnBuilder, ColumnId, Error, Key, Offset, Result, Rows, StreamSchema, failpoint};

use super::series::Series;
use super::{Archiver, names};
use crate::archive::offsets;
use crate::{Detail, Head, Stream, Writer, files};

pub const MARKER: &str = "purging";

/// What is to be erased.
pub struct Purge {
    /// Every generation under the stream's name, or with a key those that have its columns.
    pub streams: Vec<Arc<Stream>>,
    /// Generations that lack a column of the key, and stay as they are.
    pub skipped: usize,
    /// The name and value of each key column.
    key: Vec<(String, String)>,
}

impl Purge {
    /// `values` are none for the whole stream, or one for each key column: in order, or as `column=value`.
    pub fn new(head: &Head, name: &str, values: &[String]) -> Result<Self> {
        let all = head.catalog.streams.values().filter(|stream| stream.name() == name);
        let mut streams: Vec<_> = all.cloned().collect();
        let newest = streams.last().ok_or_else(|| Error::usage(format!("there is no stream {name}")))?;
        let key = if values.is_empty() { Vec::new() } else { name_values(newest.schema(), values)? };
        let count = streams.len();
        streams.retain(|stream| stream.is_void() || Matcher::new(stream, &key).is_some());
        Ok(Self { skipped: count - streams.len(), streams, key })
    }

    /// How many stored changes would go, and whether the key's last one is a row and not a delete.
    pub fn count(&self, head: &Head) -> Result<(u64, bool)> {
        let (mut changes, mut is_live) = (0, false);
        for (stream, matcher) in self.matchers() {
            let schema = Arc::new(stream.schema().project(&matcher.indexes(stream.schema())));
            for rows in head.changes_with(&schema, Offset::default(), head.offset(), Detail::Values) {
                let rows = rows?;
                let found = matcher.matches(&schema, &rows.values, rows.len());
                changes += found.count_set_bits() as u64;
                is_live = found.set_indices().last().map_or(is_live, |row| !rows.deleted().value(row));
            }
        }
        Ok((changes, is_live))
    }

    fn matchers(&self) -> impl Iterator<Item = (&Arc<Stream>, Matcher)> {
        let streams = self.streams.iter().filter(|stream| !stream.is_void());
        streams.filter_map(|stream| Some((stream, Matcher::new(stream, &self.key)?)))
    }
}

impl Archiver<'_> {
    /// Capture must not be running. The old files are there until the next sweep.
    pub fn purge(&self, writer: &mut Writer, purge: &Purge) -> Result<()> {
        let dir = self.log.dir();
        self.publish()?;
        files::replace_file(&dir.join(MARKER), writer.offset().to_string().as_bytes())?;
        ["index", "scans"].iter().try_for_each(|derived| files::remove_tree(&dir.join(derived)))?;
        for id in purge.streams.iter().map(|stream| stream.id()) {
            let key: Option<Key> = Matcher::new(writer.stream(id), &purge.key).map(|matcher| matcher.key());
            let is_erased = |other: &Key| purge.key.is_empty() || key.as_ref() == Some(other);
            writer.queued(id).into_iter().filter(is_erased).for_each(|key| writer.set_queued(id, key, false));
            let stream = writer.stream_mut(id);
            stream.scan.iter_mut().for_each(|scan| drop(scan.cursor.take_if(|cursor| is_erased(cursor))));
            if purge.key.is_empty() {
                (stream.superseded, stream.current_after, stream.scan, stream.stopped) = (true, None, None, None);
            }
        }
        writer.commit()?;
        failpoint::reach("after_purge_commit")?;
        self.transfer()?;
        if purge.key.is_empty() { Ok(()) } else { self.erase_key(purge) }
    }

    fn erase_key(&self, purge: &Purge) -> Result<()> {
        let head = self.log.head();
        let mut draft = head.archive.manifest.clone();
        for (stream, matcher) in purge.matchers() {
            let Some(archived) = draft.streams.get_mut(&stream.id()) else { continue };
            let (mut series, mut last) = (Series::new(self, &head, &names::changes(stream.schema())), None);
            let key = Arc::new(stream.schema().project(&matcher.indexes(stream.schema())));
            let holds_key = |rows: Result<Rows>| {
                rows.map(|rows| matcher.matches(&key, &rows.values, rows.len()).count_set_bits() > 0)
            };
            for part in &archived.parts {
                let mut found =
                    head.changes_with(&key, Offset(part.first.0 - 1), part.last, Detail::Values).map(holds_key);
                if found.find(|found| *found != Ok(false)).transpose()?.is_none() {
                    series.keep(part)?;
                    continue;
                }
                series.copy(part, |batch| {
                    let stored = &stream.versions[part.schema_version as usize];
                    let found = matcher.matches(stored, batch.columns(), batch.num_rows());
                    last = found.set_indices().last().map(|row| Offset(offsets(batch)[row])).or(last);
                    !&found
                })?;
            }
            archived.parts = series.finish()?;
            let Some(last) = last else { continue };
            archived.erased.purged = archived.erased.purged.max(last);
            if let Some(table) = &mut archived.table {
                let until = head.last_complete(stream).map_or(table.until, |at| at.offset.max(table.until));
                let without = |rows: Rows| rows.filter(&!&matcher.matches(&rows.schema, &rows.values, rows.len()));
                *table = self.write_table(&head, stream, until, without)?;
            }
        }
        self.commit(&head, draft)
    }
}

/// A key's values, each in the one spelling of its column's type. With none, it matches every row.
struct Matcher(Vec<(ColumnId, String)>);

impl Matcher {
    fn new(stream: &Stream, key: &[(String, String)]) -> Option<Self> {
        let values = key.iter().map(|(name, value)| {
            let column = stream.schema().columns.iter().find(|column| column.name == *name)?;
            let mut builder = ColumnBuilder::new(column.value_type);
            builder.push(Some(value.as_bytes()));
            Some((column.id, Cells::new(&builder.finish().ok()?).text(0)?))
        });
        values.collect::<Option<_>>().map(Self)
    }

    fn key(&self) -> Key {
        self.0.iter().map(|(_, value)| value.clone()).collect()
    }

    fn indexes(&self, schema: &StreamSchema) -> Vec<usize> {
        self.0.iter().filter_map(|(id, _)| schema.index_of(*id)).collect()
    }

    fn matches(&self, schema: &StreamSchema, arrays: &[ArrayRef], length: usize) -> BooleanBuffer {
        let mut text = Vec::new();
        self.0.iter().fold(BooleanBuffer::new_set(length), |found, (id, value)| {
            let Some(cells) = schema.index_of(*id).map(|index| Cells::new(&arrays[index])) else {
                return BooleanBuffer::new_unset(length);
            };
            BooleanBuffer::collect_bool(length, |row| {
                text.clear();
                found.value(row) && !cells.is_null(row) && {
                    cells.write(row, &mut text);
                    text == value.as_bytes()
                }
            })
        })
    }
}

fn name_values(schema: &StreamSchema, values: &[String]) -> Result<Vec<(String, String)>> {
    if schema.has_hidden_key() {
        return Err(Error::usage(format!("{} has no key", schema.name())).cure("purge the whole stream"));
    }
    let names = schema.changelog().key;
    if values.len() != names.len() {
        let example: Vec<_> = names.iter().map(|name| format!("--key {name}=VALUE")).collect();
        return Err(Error::usage(format!("the key of {} is ({})", schema.name(), names.join(", ")))
            .cure(format!("give one value for each column: {}", example.join(" "))));
    }
    let named = |name: &String| values.iter().find_map(|value| value.strip_prefix(name.as_str())?.strip_prefix('='));
    let by_name: Option<Vec<String>> = names.iter().map(|name| named(name).map(Into::into)).collect();
    Ok(names.into_iter().zip(by_name.unwrap_or_else(|| values.to_vec())).collect())
}
