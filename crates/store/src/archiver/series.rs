//! Writes batches into as many files as their size and schema versions call for.

use arrow::array::{BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use rowtide_core::{Result, failpoint};

use super::{Archiver, names};
use crate::Head;
use crate::archive::{OpenPart, Part, PartWriter};

pub struct Series<'a> {
    archiver: &'a Archiver<'a>,
    head: &'a Head,
    folder: String,
    open: Option<PartWriter>,
    parts: Vec<Part>,
}

impl<'a> Series<'a> {
    pub fn new(archiver: &'a Archiver<'a>, head: &'a Head, folder: &str) -> Self {
        Self { archiver, head, folder: folder.into(), open: None, parts: Vec::new() }
    }

    pub fn write(&mut self, batch: &RecordBatch, schema_version: u32) -> Result<()> {
        self.archiver.go_on()?;
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let most = self.archiver.policy.part_bytes();
        if self.open.as_ref().is_some_and(|open| open.schema_version() != schema_version || open.bytes() >= most) {
            self.close()?;
        }
        match &mut self.open {
            Some(open) => open.write(batch),
            none => none.insert(PartWriter::new(self.head.dir(), batch.schema(), schema_version)?).write(batch),
        }
    }

    /// Writes the rows of a file that `keep` picks from each batch.
    pub fn copy(&mut self, part: &Part, mut keep: impl FnMut(&RecordBatch) -> BooleanBuffer) -> Result<()> {
        let open = OpenPart::new(&self.head.archive, part)?;
        open.clone().batches(open.groups(), None).try_for_each(|batch| {
            let batch = batch?;
            self.write(&filter_record_batch(&batch, &BooleanArray::new(keep(&batch), None))?, part.schema_version)
        })
    }

    /// Goes on with a file as it is.
    pub fn keep(&mut self, part: &Part) -> Result<()> {
        self.close().map(|()| self.parts.push(part.clone()))
    }

    pub fn finish(mut self) -> Result<Vec<Part>> {
        self.close().map(|()| self.parts)
    }

    fn close(&mut self) -> Result<()> {
        let Some(open) = self.open.take() else { return Ok(()) };
        let ((part, file), archive) = (open.finish()?, &self.head.archive);
        let path = names::part(&self.folder, archive.manifest.version + 1);
        archive.objects.upload(&path, file, part.bytes)?;
        self.parts.push(Part { path, ..part });
        failpoint::reach("after_archive_file")
    }
}
