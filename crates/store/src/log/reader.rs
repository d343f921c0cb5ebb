//! Reads the hot log in order, checking every frame that it decodes.

use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use rowtide_core::{Error, Offset, Result, Rows, StreamId, StreamSchema};
use serde::Deserialize;

use super::frame::{self, Header, Kind};
use super::segment::OpenSegment;
use super::{Head, Segment, codec};
use crate::{Entry, Moment};

/// Follows the hot log from an offset that is not before the archive's end.
pub struct HotReader {
    pub head: Head,
    /// Everything up to here has been returned or passed over.
    after: Offset,
    /// The greatest offset in the frames so far. The next segment must start there, or one is missing.
    pub reached: Offset,
    open: Option<OpenSegment>,
}

pub enum Frame {
    Rows(StreamId, Place),
    Commit(Moment),
}

/// Where a frame starts.
#[derive(Clone, Copy)]
pub struct Place(Segment, u64);

impl HotReader {
    pub fn new(head: Head, after: Offset) -> Self {
        Self { head, after, reached: after, open: None }
    }

    /// Reads on to a later head.
    pub fn extend(&mut self, head: Head) -> Result<()> {
        self.head = head;
        if let Some(open) = &mut self.open {
            open.refresh()?;
            open.find_end(&self.head)?;
        }
        Ok(())
    }

    /// The next commit, or the next rows of the selected streams. `None` at the head.
    pub fn next(
        &mut self,
        selected: impl Fn(StreamId) -> bool,
        wanted: Option<&StreamSchema>,
    ) -> Result<Option<Entry>> {
        let mut group = Vec::new();
        while let Some(header) = self.header()? {
            if header.kind == Kind::Rows && header.offset > self.after && selected(header.stream) {
                group.push(self.rows(&header, wanted)?);
            } else {
                self.open().skip(&header)?;
            }
            if header.kind == Kind::Commit && header.offset > self.after {
                self.after = header.offset;
                return Ok(Some(Entry::Commit(header.offset)));
            }
            if !header.more && !group.is_empty() {
                return Ok(Some(Entry::Rows(group)));
            }
        }
        Ok(None)
    }

    /// The next frame, without reading any rows.
    pub fn next_frame(&mut self) -> Result<Option<Frame>> {
        #[derive(Deserialize)]
        struct Commit {
            moment: Moment,
        }
        while let Some(header) = self.header()? {
            let (is_new, open) = (header.offset > self.after, self.open());
            if is_new && header.kind == Kind::Commit {
                let commit: Commit = open.decode(&header, |payload| serde_json::from_slice(&payload).ok())?;
                return Ok(Some(Frame::Commit(commit.moment)));
            }
            let place = Place(open.segment, open.at);
            open.skip(&header)?;
            if is_new && header.kind == Kind::Rows {
                return Ok(Some(Frame::Rows(header.stream, place)));
            }
        }
        Ok(None)
    }

    /// The rows at a place that [`Self::next_frame`] gave. The reader is then of use for nothing else.
    pub fn rows_at(&mut self, Place(segment, at): Place) -> Result<Rows> {
        if self.open.as_ref().is_none_or(|open| open.segment != segment) {
            self.open = Some(OpenSegment::new(&self.head, segment)?);
        }
        self.open().move_to(at)?;
        let header = self.open().header()?;
        self.rows(&header, None)
    }

    fn rows(&mut self, header: &Header, wanted: Option<&StreamSchema>) -> Result<Rows> {
        let (stream, open) =
            (self.head.catalog.streams.get(&header.stream), self.open.as_mut().expect("it has a frame"));
        open.decode(header, |payload| codec::decode(payload, stream?, wanted))
    }

    /// The next frame's header, from the next segment if need be.
    fn header(&mut self) -> Result<Option<Header>> {
        let segments = &self.head.segments;
        let next = match &self.open {
            Some(open) if open.at < open.end => None,
            Some(open) => Some(segments.partition_point(|segment| segment.after <= open.segment.after)),
            None => Some(Segment::count_within(segments, self.after)),
        };
        match next.map(|next| segments.get(next)) {
            Some(None) => return Ok(None),
            Some(Some(segment)) if segment.after > self.reached => return Err(missing(&self.head, segment)),
            Some(Some(segment)) => self.open = Some(OpenSegment::new(&self.head, *segment)?),
            None => {}
        }
        let header = self.open().header()?;
        self.reached = self.reached.max(header.offset);
        Ok(Some(header))
    }

    fn open(&mut self) -> &mut OpenSegment {
        self.open.as_mut().expect("it has a frame")
    }
}

fn missing(head: &Head, segment: &Segment) -> Error {
    let path = segment.path(&head.dir);
    Error { message: format!("part of the log before {} is missing", path.display()), ..frame::damaged(&path, 0) }
}

/// One stream's rows in a range of offsets.
pub(super) struct Changes {
    /// `None` once the range has been read.
    reader: Option<HotReader>,
    schema: Arc<StreamSchema>,
    after: Offset,
    until: Offset,
}

impl Changes {
    pub fn new(head: &Head, schema: &Arc<StreamSchema>, after: Offset, until: Offset) -> Self {
        let born = head.catalog.streams.get(&schema.stream).map(|stream| stream.versions[0].since);
        let (after, until) = (after.max(born.unwrap_or_default()), until.min(head.count(schema.stream).last));
        let reader = (after < until).then(|| HotReader::new(head.clone(), after));
        Self { reader, schema: schema.clone(), after, until }
    }

    fn read(&mut self) -> Result<Option<Rows>> {
        while let Some(reader) = &mut self.reader {
            match reader.next(|stream| stream == self.schema.stream, Some(&self.schema))? {
                Some(Entry::Rows(mut group)) => {
                    let rows = group.pop().expect("a group is never empty");
                    let offsets = rows.offsets.values().clone();
                    if Offset(offsets[offsets.len() - 1]) >= self.until {
                        self.reader = None;
                    }
                    let inside = |row: usize| self.after.0 < offsets[row] && offsets[row] <= self.until.0;
                    let inside = BooleanBuffer::collect_bool(rows.len(), inside);
                    if inside.count_set_bits() > 0 {
                        return rows.conform(&self.schema)?.filter(&inside).map(Some);
                    }
                }
                Some(Entry::Commit(offset)) if offset < self.until => {}
                _ => self.reader = None,
            }
        }
        Ok(None)
    }
}

impl Iterator for Changes {
    type Item = Result<Rows>;

    fn next(&mut self) -> Option<Result<Rows>> {
        self.read().inspect_err(|_| self.reader = None).transpose()
    }
}
