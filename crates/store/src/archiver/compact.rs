//! Merges small files. A file is merged only with as much again, so each row is rewritten a logarithmic number of times.

use std::ops::Range;

use arrow::buffer::BooleanBuffer;
use rowtide_core::{Offset, Result};

use super::series::Series;
use super::{Archiver, names};
use crate::archive::Part;

/// Fewer files than this are not worth a merge.
const FEWEST_PARTS: usize = 4;
/// Files of this size all count as equal.
const TINY_BYTES: u64 = 64 << 10;

impl Archiver<'_> {
    pub(super) fn compact(&self) -> Result<()> {
        let head = self.log.head();
        let (mut draft, mut has_changed) = (head.archive.manifest.clone(), false);
        let streams = draft
            .streams
            .iter_mut()
            .map(|(id, stream)| (names::changes(head.catalog.streams[id].schema()), &mut stream.parts));
        for (folder, parts) in streams.chain([(names::COMMITS.into(), &mut draft.commits)]) {
            let Some(run) = mergeable(parts, head.horizon().offset, self.policy.part_bytes()) else { continue };
            let mut series = Series::new(self, &head, &folder);
            for part in &parts[run.clone()] {
                series.copy(part, |batch| BooleanBuffer::new_set(batch.num_rows()))?;
            }
            parts.splice(run, series.finish()?);
            has_changed = true;
        }
        if has_changed { self.commit(&head, draft) } else { Ok(()) }
    }
}

/// The newest files, if they are enough. Those that retention has thinned are left to it.
fn mergeable(parts: &[Part], horizon: Offset, most_bytes: u64) -> Option<Range<usize>> {
    let (version, mut bytes) = (parts.last()?.schema_version, 0);
    let run = parts.iter().rev().take_while(|part| {
        let is_in_proportion = bytes == 0 || part.bytes <= bytes + bytes / 2 + TINY_BYTES;
        bytes += part.bytes;
        part.schema_version == version && part.first > horizon && is_in_proportion && bytes <= most_bytes
    });
    Some(parts.len() - run.count()..parts.len()).filter(|run| run.len() >= FEWEST_PARTS)
}
