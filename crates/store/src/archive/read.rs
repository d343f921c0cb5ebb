//! Reads a Parquet file one row group at a time, fetching and checking only the columns that are wanted.

use std::io::Cursor;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Int64Type, SchemaRef};
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use parquet::errors::{ParquetError, Result as Outcome};
use parquet::file::metadata::ParquetMetaDataReader;
use parquet::file::reader::{ChunkReader, Length};
use rowtide_core::{Error, Offset, Result, meta};
use serde::{Deserialize, Serialize};

use super::{Archive, Part};

/// The footer's key for a list of [`Group`].
pub const GROUPS: &str = "rowtide.groups";
pub const BATCH_ROWS: usize = if cfg!(test) { 16 } else { 8192 };
const BATCH_BYTES: usize = 2 << 20;

pub type Items<T> = Box<dyn Iterator<Item = Result<T>> + Send>;

#[derive(Serialize, Deserialize)]
pub struct Group {
    pub last: Offset,
    pub decoded_bytes: usize,
    pub checksums: Vec<u32>,
}

pub struct OpenPart {
    archive: Arc<Archive>,
    path: String,
    metadata: ArrowReaderMetadata,
    groups: Vec<Group>,
}

impl OpenPart {
    pub fn new(archive: &Arc<Archive>, part: &Part) -> Result<Arc<Self>> {
        let range = part.bytes - part.footer_bytes..part.bytes;
        let footer = archive.objects.read_ranges(&part.path, vec![range]);
        let footer = footer.map_err(|error| archive.manifest.explain(&archive.objects, error))?.remove(0);
        let parse = || {
            let is_sound = crc32fast::hash(&footer) == part.footer_checksum;
            let (rest, end) = footer.split_last_chunk::<8>().filter(|_| is_sound)?;
            let length = u32::from_le_bytes(*end.first_chunk()?) as usize;
            let metadata = ParquetMetaDataReader::decode_metadata(&rest[rest.len() - length..]).ok()?;
            let groups = metadata.file_metadata().key_value_metadata()?.iter().find(|pair| pair.key == GROUPS)?;
            let groups = serde_json::from_str(groups.value.as_ref()?).ok()?;
            Some((ArrowReaderMetadata::try_new(Arc::new(metadata), Default::default()).ok()?, groups))
        };
        let (metadata, groups) = parse().ok_or_else(|| damaged(archive, &part.path))?;
        Ok(Arc::new(Self { archive: archive.clone(), path: part.path.clone(), metadata, groups }))
    }

    pub fn schema(&self) -> &SchemaRef {
        self.metadata.schema()
    }

    pub fn groups(&self) -> Range<usize> {
        0..self.groups.len()
    }

    /// The row groups that may hold something after one offset and up to another.
    pub fn groups_between(&self, after: Offset, until: Offset) -> Range<usize> {
        let end = self.groups.partition_point(|group| group.last < until) + 1;
        self.groups.partition_point(|group| group.last <= after)..end.min(self.groups.len())
    }

    pub fn rows_before(&self, group: usize) -> usize {
        self.metadata.metadata().row_groups()[..group].iter().map(|group| group.num_rows() as usize).sum()
    }

    /// Some leaf columns, in rising order, or with `None` all.
    pub fn batches(
        self: Arc<Self>,
        groups: Range<usize>,
        leaves: Option<Vec<usize>>,
    ) -> impl Iterator<Item = Result<RecordBatch>> + Send {
        let leaves = leaves.unwrap_or_else(|| (0..self.metadata.parquet_schema().num_columns()).collect());
        groups.flat_map(move |group| flatten(self.clone().group(group, &leaves)))
    }

    fn group(
        self: Arc<Self>,
        index: usize,
        leaves: &[usize],
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<>> {
        let (group, stored) = (&self.groups[index], self.metadata.metadata().row_group(index));
        let places = leaves.iter().map(|leaf| stored.column(*leaf).byte_range());
        let ranges: Vec<_> = places.map(|(start, length)| start..start + length).collect();
        let chunks = if ranges.is_empty() {
            Vec::new()
        } else {
            self.archive.objects.read_ranges(&self.path, ranges.clone())?
        };
        if leaves.iter().zip(&chunks).any(|(leaf, chunk)| crc32fast::hash(chunk) != group.checksums[*leaf]) {
            return Err(damaged(&self.archive, &self.path));
        }
        let rows = (BATCH_BYTES * stored.num_rows() as usize / group.decoded_bytes.max(1)).clamp(1, BATCH_ROWS);
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(Chunks(ranges, chunks), self.metadata.clone())
            .with_projection(ProjectionMask::leaves(self.metadata.parquet_schema(), leaves.iter().copied()))
            .with_row_groups(vec![index])
            .with_batch_size(rows);
        let reader = reader.build().map_err(|_| damaged(&self.archive, &self.path))?;
        Ok(reader.map(move |batch| batch.map_err(|_| damaged(&self.archive, &self.path))))
    }
}

/// Every file has this column.
pub fn offsets(batch: &RecordBatch) -> &[i64] {
    batch[meta::TIMESTAMP].as_primitive::<Int64Type>().values()
}

/// The items, or only the error that kept them from being read. Unboxed, nested readers would fill a thread's stack.
pub fn flatten<T: Send + 'static>(items: Result<impl Iterator<Item = Result<T>> + Send + 'static>) -> Items<T> {
    match items {
        Ok(items) => Box::new(items),
        Err(error) => Box::new(std::iter::once(Err(error))),
    }
}

fn damaged(archive: &Archive, path: &str) -> Error {
    Error::failed(format!("{} is damaged", archive.objects.spell(path))).cure("restore that file from a backup")
}

/// The pieces of a file that have been fetched.
struct Chunks(Vec<Range<u64>>, Vec<Bytes>);

impl Chunks {
    fn rest(&self, start: u64) -> Outcome<Bytes> {
        let found = self.0.iter().zip(&self.1).find(|(range, _)| range.contains(&start));
        let (range, bytes) = found.ok_or_else(|| ParquetError::EOF("outside the column chunks".into()))?;
        Ok(bytes.slice((start - range.start) as usize..))
    }
}

impl Length for Chunks {
    fn len(&self) -> u64 {
        self.0.last().map_or(0, |range| range.end)
    }
}

impl ChunkReader for Chunks {
    type T = Cursor<Bytes>;

    fn get_read(&self, start: u64) -> Outcome<Self::T> {
        self.rest(start).map(Cursor::new)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Outcome<Bytes> {
        Ok(self.rest(start)?.slice(..length))
    }
}
