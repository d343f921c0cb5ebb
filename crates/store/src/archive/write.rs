//! Writes one Parquet file, to a nameless file in the data folder first.
//!
//! The Parquet library writes no checksums. So the footer carries one for each column chunk, beside each row group's
//! last offset, and the manifest carries the footer's.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, Encoding};
use parquet::errors::ParquetError;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::ColumnPath;
use rowtide_core::{At, Error, Offset, Result};

use super::Part;
use super::read::{GROUPS, Group, offsets};

/// A row group is what a reader holds in memory.
const GROUP_ROWS: usize = if cfg!(test) { 50 } else { 128 << 10 };
const GROUP_BYTES: usize = 16 << 20;

pub struct PartWriter {
    writer: ArrowWriter<File>,
    dir: PathBuf,
    part: Part,
    groups: Vec<Group>,
    /// The decoded size of the open row group.
    group_bytes: usize,
}

impl PartWriter {
    pub fn new(dir: &Path, schema: SchemaRef, schema_version: u32) -> Result<Self> {
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(Default::default()))
            .set_max_row_group_row_count(None)
            .set_dictionary_page_size_limit(128 << 10)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true);
        for field in schema.fields() {
            if matches!(
                field.data_type(),
                DataType::Int32 | DataType::Int64 | DataType::Timestamp(..) | DataType::Decimal128(2..=18, _)
            ) {
                let column = ColumnPath::new(vec![field.name().clone()]);
                properties = properties
                    .set_column_dictionary_enabled(column.clone(), false)
                    .set_column_encoding(column, Encoding::DELTA_BINARY_PACKED);
            }
        }
        let file = tempfile::tempfile_in(dir).at(dir)?;
        let writer =
            ArrowWriter::try_new(file, schema, Some(properties.build())).map_err(|cause| failed(dir, cause))?;
        let part = Part { schema_version, ..Part::default() };
        Ok(Self { writer, dir: dir.into(), part, groups: Vec::new(), group_bytes: 0 })
    }

    pub fn schema_version(&self) -> u32 {
        self.part.schema_version
    }

    pub fn bytes(&self) -> u64 {
        (self.writer.bytes_written() + self.writer.in_progress_size()) as u64
    }

    /// The batch must not be empty.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let offsets = offsets(batch);
        if self.part.rows == 0 {
            self.part.first = Offset(offsets[0]);
        }
        (self.part.last, self.part.rows) = (Offset(offsets[offsets.len() - 1]), self.part.rows + offsets.len() as u64);
        self.group_bytes +=
            batch.columns().iter().flat_map(|array| array.to_data().get_slice_memory_size()).sum::<usize>();
        self.writer.write(batch).map_err(|cause| failed(&self.dir, cause))?;
        if self.group_bytes >= GROUP_BYTES || self.writer.in_progress_rows() >= GROUP_ROWS {
            self.end_group()
        } else {
            Ok(())
        }
    }

    /// The part, which has no path yet, and its content.
    pub fn finish(mut self) -> Result<(Part, File)> {
        if self.writer.in_progress_rows() > 0 {
            self.end_group()?;
        }
        let groups = serde_json::to_string(&self.groups).expect("plain data");
        self.writer.append_key_value_metadata(KeyValue::new(GROUPS.into(), groups));
        let footer_start = self.writer.bytes_written() as u64;
        let file = self.writer.into_inner().map_err(|cause| failed(&self.dir, cause))?;
        let bytes = file.metadata().at(&self.dir)?.len();
        let footer_checksum = checksum(&file, (footer_start, bytes - footer_start)).at(&self.dir)?;
        Ok((Part { bytes, footer_bytes: bytes - footer_start, footer_checksum, ..self.part }, file))
    }

    fn end_group(&mut self) -> Result<()> {
        self.writer.flush().map_err(|cause| failed(&self.dir, cause))?;
        self.writer.sync().at(&self.dir)?;
        let chunks = self.writer.flushed_row_groups().last().expect("one was flushed").columns().iter();
        let checksums = chunks.map(|chunk| checksum(self.writer.inner(), chunk.byte_range()).at(&self.dir));
        let (checksums, decoded_bytes) = (checksums.collect::<Result<_>>()?, std::mem::take(&mut self.group_bytes));
        self.groups.push(Group { last: self.part.last, decoded_bytes, checksums });
        self.part.decoded_bytes += decoded_bytes as u64;
        Ok(())
    }
}

fn checksum(file: &File, (start, length): (u64, u64)) -> std::io::Result<u32> {
    let mut bytes = vec![0; length as usize];
    file.read_exact_at(&mut bytes, start).map(|()| crc32fast::hash(&bytes))
}

fn failed(dir: &Path, cause: ParquetError) -> Error {
    Error::failed(format!("{}: cannot write Parquet: {cause}", dir.display()))
        .cure("free some space if the disk is full. The hot log keeps every change meanwhile")
}
