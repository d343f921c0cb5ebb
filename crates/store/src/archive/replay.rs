//! Merges the archived changelogs of a source's streams back into one sequence of rows and commits.

use rowtide_core::{Error, Offset, Result, Rows, StreamId};

use super::read::Items;
use crate::{Detail, Entry, Head, Moment};

pub struct Replay {
    head: Head,
    /// Everything up to here has been returned or passed over.
    reached: Offset,
    has_begun: bool,
    commits: Items<Moment>,
    next_commit: Option<Offset>,
    cursors: Vec<Cursor>,
}

struct Cursor {
    stream: StreamId,
    /// No row that is still to come is before this.
    next: Offset,
    /// What is left of the current batch.
    rest: Option<Rows>,
    batches: Option<Items<Rows>>,
}

impl Replay {
    pub fn new(head: &Head, after: Offset) -> Self {
        let cursors = head.archive.manifest.streams.iter().filter_map(|(stream, archived)| {
            let next = archived.parts.iter().find(|part| part.last > after)?.first;
            Some(Cursor { stream: *stream, next, rest: None, batches: None })
        });
        let commits = Box::new(head.archive.clone().commits_after(after));
        Self {
            head: head.clone(),
            reached: after,
            has_begun: false,
            commits,
            next_commit: None,
            cursors: cursors.collect(),
        }
    }

    pub fn reached(&self) -> Offset {
        self.reached
    }

    /// Must not be called once the archive's last commit has been returned.
    pub fn next(&mut self, selected: impl Fn(StreamId) -> bool) -> Result<Entry> {
        // A reader that has all its rows, as a sink that was up to date has, must not depend on reaching the archive.
        if !std::mem::replace(&mut self.has_begun, true) && !self.cursors.iter().any(|cursor| selected(cursor.stream)) {
            self.reached = self.head.archived().offset;
            return Ok(Entry::Commit(self.reached));
        }
        let commit = match self.next_commit {
            Some(commit) => commit,
            None => {
                self.commits.next().unwrap_or_else(|| Err(Error::failed("the archive lacks its last commit")))?.offset
            }
        };
        // A group must hold every selected row up to its end, so it ends no later than any batch at hand.
        let mut end = commit;
        for cursor in self.cursors.iter_mut().filter(|cursor| cursor.next < commit) {
            if selected(cursor.stream) {
                end = end.min(cursor.fill(&self.head, self.reached)?);
            } else {
                (cursor.rest, cursor.batches) = (None, None);
            }
        }
        let group: Vec<Rows> = self.cursors.iter_mut().filter_map(|cursor| cursor.take(end)).collect::<Result<_>>()?;
        let last = group.iter().map(|rows| Offset(rows.offsets.value(rows.len() - 1))).max();
        (self.reached, self.next_commit) = (last.unwrap_or(commit), last.map(|_| commit));
        Ok(if group.is_empty() { Entry::Commit(commit) } else { Entry::Rows(group) })
    }
}

impl Cursor {
    /// Has a batch at hand if there is one, and returns where it ends.
    fn fill(&mut self, head: &Head, after: Offset) -> Result<Offset> {
        let never = Offset(i64::MAX);
        if self.rest.is_none() {
            let open = || Box::new(head.archived_changes(self.stream, None, after, never, Detail::Full)) as _;
            self.rest = self.batches.get_or_insert_with(open).next().transpose()?;
        }
        let offsets = self.rest.as_ref().map_or(&[i64::MAX][..], |rows| rows.offsets.values());
        self.next = Offset(offsets[0]);
        Ok(Offset(offsets[offsets.len() - 1]))
    }

    /// The rows at hand, up to an offset.
    fn take(&mut self, end: Offset) -> Option<Result<Rows>> {
        let rows = self.rest.take_if(|_| self.next <= end)?;
        let count = rows.offsets.values().partition_point(|offset| *offset <= end.0);
        if count == rows.len() {
            return Some(Ok(rows));
        }
        self.next = Offset(rows.offsets.value(count));
        Some(rows.map(|array| Ok(array.slice(count, rows.len() - count))).and_then(|rest| {
            self.rest = Some(rest);
            rows.map(|array| Ok(array.slice(0, count)))
        }))
    }
}
