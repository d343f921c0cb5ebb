//! Reads a log in order, checking every frame that it decodes.

use std::fs::File;
use std::io::{BufReader, ErrorKind, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use rowtide_core::{At, Error, Offset, Result, Rows, StreamId, StreamSchema};

use super::frame::{self, HEADER, Header, Kind, PREAMBLE};
use super::{Head, Segment, codec};

/// Follows a log from a commit to its head.
pub struct Reader {
    head: Head,
    /// Everything up to here has been returned or passed over.
    after: Offset,
    /// The greatest offset in the frames so far. The next segment must start there, or one is missing.
    reached: Offset,
    open: Option<OpenSegment>,
}

pub enum Entry {
    /// At most one batch to a stream, each in the schema version that it was written in.
    Rows(Vec<Rows>),
    /// The rows so far are whole transactions.
    Commit(Offset),
}

struct OpenSegment {
    segment: Segment,
    path: PathBuf,
    file: BufReader<File>,
    salt: u32,
    at: u64,
    end: u64,
}

impl Reader {
    pub fn new(head: Head, after: Offset) -> Self {
        Self { head, after, reached: after, open: None }
    }

    pub fn head(&self) -> &Head {
        &self.head
    }

    /// Reads on to a later head.
    pub fn extend(&mut self, head: Head) -> Result<()> {
        self.head = head;
        if let Some(open) = &mut self.open {
            // What was read ahead may have been rolled back and written again.
            open.file.seek(SeekFrom::Start(open.at)).at(&open.path)?;
            open.find_end(&self.head)?;
        }
        Ok(())
    }

    /// The next commit, or the next rows of the selected streams. `None` at the head.
    pub fn next(&mut self, selected: impl Fn(StreamId) -> bool) -> Result<Option<Entry>> {
        self.next_columns(selected, None)
    }

    fn next_columns(
        &mut self,
        selected: impl Fn(StreamId) -> bool,
        wanted: Option<&StreamSchema>,
    ) -> Result<Option<Entry>> {
        let mut group = Vec::new();
        while self.reach_frame()? {
            let open = self.open.as_mut().expect("a frame was reached");
            let (start, header) = (open.at, open.header()?);
            if header.kind == Kind::Rows && header.offset > self.after && selected(header.stream) {
                let (payload, stream) = (open.payload(&header)?, self.head.catalog.streams.get(&header.stream));
                let rows = stream.filter(|_| header.covers(&payload)).and_then(|s| codec::decode(payload, s, wanted));
                group.push(rows.ok_or_else(|| frame::damaged(&open.path, start))?);
            } else {
                open.file.seek_relative(header.length as i64).at(&open.path)?;
            }
            open.at += HEADER as u64 + header.length;
            self.reached = self.reached.max(header.offset);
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

    /// Moves to the segment that holds the next frame, if there is one.
    fn reach_frame(&mut self) -> Result<bool> {
        let segments = &self.head.segments;
        let next = match &self.open {
            Some(open) if open.at < open.end => return Ok(true),
            Some(open) => segments.partition_point(|segment| segment.after <= open.segment.after),
            None => segments.partition_point(|segment| segment.after <= self.after).saturating_sub(1),
        };
        let Some(segment) = segments.get(next) else { return Ok(false) };
        if segment.after > self.reached {
            return Err(missing(&self.head, segment));
        }
        let mut opened = OpenSegment::new(&self.head, *segment)?;
        opened.find_end(&self.head)?;
        self.open = Some(opened);
        Ok(true)
    }
}

impl OpenSegment {
    fn new(head: &Head, segment: Segment) -> Result<Self> {
        let path = segment.path(&head.dir);
        let file = BufReader::with_capacity(32 << 10, File::open(&path).at(&path)?);
        let mut open = Self { segment, path, file, salt: 0, at: 0, end: 0 };
        open.salt = frame::salt(&open.read::<PREAMBLE>()?).ok_or_else(|| frame::damaged(&open.path, 0))?;
        open.at = PREAMBLE as u64;
        Ok(open)
    }

    fn find_end(&mut self, head: &Head) -> Result<()> {
        let is_last = head.segments.last() == Some(&self.segment);
        self.end = if is_last { head.end } else { self.file.get_ref().metadata().at(&self.path)?.len() };
        Ok(())
    }

    fn header(&mut self) -> Result<Header> {
        let header = Header::decode(&self.read::<HEADER>()?, self.salt, self.at);
        let header = header.filter(|header| self.at + HEADER as u64 + header.length <= self.end);
        header.ok_or_else(|| frame::damaged(&self.path, self.at))
    }

    fn payload(&mut self, header: &Header) -> Result<Vec<u8>> {
        let mut payload = Vec::with_capacity(header.length as usize);
        (&mut self.file).take(header.length).read_to_end(&mut payload).at(&self.path)?;
        Ok(payload)
    }

    fn read<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        match self.file.read_exact(&mut bytes) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Err(frame::damaged(&self.path, self.at)),
            outcome => outcome.map(|()| bytes).at(&self.path),
        }
    }
}

fn missing(head: &Head, segment: &Segment) -> Error {
    let path = segment.path(&head.dir);
    Error { message: format!("part of the log before {} is missing", path.display()), ..frame::damaged(&path, 0) }
}

/// One stream's rows in a range of offsets.
pub(super) struct Changes {
    /// `None` once the range has been read.
    reader: Option<Reader>,
    schema: Arc<StreamSchema>,
    after: Offset,
    until: Offset,
}

impl Changes {
    pub fn new(head: &Head, schema: &Arc<StreamSchema>, after: Offset, until: Offset) -> Self {
        let born = head.catalog.streams.get(&schema.stream).map(|stream| stream.versions[0].since);
        let (after, until) = (after.max(born.unwrap_or_default()), until.min(head.count(schema.stream).last));
        let reader = (after < until).then(|| Reader::new(head.clone(), after));
        Self { reader, schema: schema.clone(), after, until }
    }

    fn read(&mut self) -> Result<Option<Rows>> {
        while let Some(reader) = &mut self.reader {
            match reader.next_columns(|stream| stream == self.schema.stream, Some(&self.schema))? {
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
