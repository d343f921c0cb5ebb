//! The ends of a log: segments are added at one, and deleted at the other once they are in the archive.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rowtide_core::{At, Offset, Result};

use super::frame::{self, Header, Kind, PREAMBLE};
use super::{Head, Log, Record, Segment};
use crate::files;

impl Log {
    /// Starts a new segment after the last commit, unless the writer is in the middle of the next.
    pub(crate) fn seal(&self) -> Result<()> {
        let is_appending = self.is_appending.lock();
        let (mut head, state) = self.state();
        let (segment, archived) = (Segment { after: head.offset() }, head.archived().offset);
        if *is_appending || head.segments.last() == Some(&segment) {
            return Ok(());
        }
        cut_back(&head)?;
        // The writer would go on in the old segment, and recovery would refuse that beside a new one.
        add_segment(&mut head, segment, &state, archived).inspect_err(|_| drop(cut_back(&head)))?;
        self.head.send_modify(|shown| (shown.segments, shown.end) = (head.segments, head.end));
        Ok(())
    }

    /// Deletes the segments that hold nothing after an offset, and returns what the first of the rest comes after.
    pub(crate) fn delete_segments(&self, until: Offset) -> Result<Offset> {
        // Listing clears away unfinished files, so it must not meet the writer's next segment.
        let entries = fs::read_dir(self.dir.join("log")).at(&self.dir)?.flatten();
        let head = self.head();
        let kept = head.segments[Segment::count_within(&head.segments, until)].after.min(until);
        let mut segments: Vec<_> =
            entries.filter_map(|entry| Segment::from_name(entry.file_name().to_str()?)).collect();
        segments.sort_by_key(|segment| segment.after);
        for segment in &segments[..Segment::count_within(&segments, kept)] {
            files::remove_file(&segment.path(&self.dir))?;
        }
        files::sync_dir(&self.dir.join("log")).map(|()| kept)
    }
}

/// Drops whatever follows a head on disk, and opens its last segment.
pub fn cut_back(head: &Head) -> Result<(PathBuf, File, u32)> {
    let last = head.segments.last().expect("a log has a segment");
    for segment in Segment::list(&head.dir)?.iter().rev().filter(|segment| segment.after > last.after) {
        files::remove_file(&segment.path(&head.dir))?;
        files::sync_dir(&head.dir.join("log"))?;
    }
    let (path, file, salt) = open_last(head)?;
    if file.metadata().at(&path)?.len() != head.end {
        file.set_len(head.end).and_then(|()| file.sync_data()).at(&path)?;
    }
    Ok((path, file, salt))
}

/// The last segment, for writing, with its salt.
pub fn open_last(head: &Head) -> Result<(PathBuf, File, u32)> {
    let path = head.segments.last().expect("a log has a segment").path(&head.dir);
    let (file, mut preamble) = (File::options().read(true).write(true).open(&path).at(&path)?, [0; PREAMBLE]);
    file.read_exact_at(&mut preamble, 0).at(&path)?;
    let salt = frame::salt(&preamble).ok_or_else(|| frame::damaged(&path, 0))?;
    Ok((path, file, salt))
}

/// Ends a head in a new segment, and forgets those that the archive holds.
pub fn add_segment(head: &mut Head, segment: Segment, state: &Record, archived: Offset) -> Result<()> {
    head.end = create_segment(&segment.path(&head.dir), state)?;
    let segments = Arc::make_mut(&mut head.segments);
    segments.drain(..Segment::count_within(segments, archived));
    segments.push(segment);
    Ok(())
}

/// Returns the new segment's length.
pub fn create_segment(path: &Path, state: &Record) -> Result<u64> {
    let (salt, payload) = (fastrand::u32(..), state.to_json());
    let header = Header::new(Kind::State, state.moment.offset, 0, &payload).encode(salt, PREAMBLE as u64);
    let content = [&frame::preamble(salt), &header[..], &payload].concat();
    files::replace_file(path, &content)?;
    Ok(content.len() as u64)
}
