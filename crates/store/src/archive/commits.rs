//! The archive's list of commits, which keeps transactions whole and ties offsets to times.

use std::sync::Arc;

use arrow::array::{AsArray, Int64Array, RecordBatch, TimestampMicrosecondArray};
use arrow::datatypes::TimestampMicrosecondType;
use rowtide_core::{Offset, Result, meta};

use super::read::offsets;
use super::{Archive, OpenPart, flatten};
use crate::Moment;

const TIME: &str = "stored_at";

pub fn to_commits(commits: &[Moment]) -> Result<RecordBatch> {
    let offsets = Int64Array::from_iter_values(commits.iter().map(|commit| commit.offset.0));
    let times = TimestampMicrosecondArray::from_iter_values(commits.iter().map(|commit| commit.time));
    let columns = [(meta::TIMESTAMP, Arc::new(offsets) as _), (TIME, Arc::new(times.with_timezone("UTC")) as _)];
    Ok(RecordBatch::try_from_iter(columns)?)
}

impl Archive {
    pub fn commits_after(self: Arc<Self>, after: Offset) -> impl Iterator<Item = Result<Moment>> + Send {
        let parts = self.manifest.commits.partition_point(|part| part.last <= after)..self.manifest.commits.len();
        let batches = parts.flat_map(move |index| {
            flatten(OpenPart::new(&self, &self.manifest.commits[index]).map(|open| {
                let groups = open.groups_between(after, Offset(i64::MAX));
                open.batches(groups, None)
            }))
        });
        let commits = batches.flat_map(|batch| flatten(batch.map(|batch| moments(&batch).into_iter().map(Ok))));
        commits.filter(move |commit| !commit.as_ref().is_ok_and(|commit| commit.offset <= after))
    }

    /// The last commit for which `is_early` holds. It must hold for all before that one too.
    pub fn last_commit(self: &Arc<Self>, is_early: impl Fn(Moment) -> bool) -> Result<Option<Moment>> {
        for part in self.manifest.commits.iter().rev() {
            let open = OpenPart::new(self, part)?;
            let (mut groups, mut found) = (open.groups(), None);
            while !groups.is_empty() {
                let middle = groups.start.midpoint(groups.end);
                let batches: Vec<_> = open.clone().batches(middle..middle + 1, None).collect::<Result<_>>()?;
                match batches.iter().flat_map(moments).take_while(|commit| is_early(*commit)).last() {
                    Some(commit) => (found, groups.start) = (Some(commit), middle + 1),
                    None => groups.end = middle,
                }
            }
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }
}

fn moments(batch: &RecordBatch) -> Vec<Moment> {
    let times = batch[TIME].as_primitive::<TimestampMicrosecondType>().values();
    offsets(batch).iter().zip(times).map(|(offset, time)| Moment { offset: Offset(*offset), time: *time }).collect()
}
