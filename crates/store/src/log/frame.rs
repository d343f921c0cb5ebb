//! The hot log on disk.
//!
//! A log is a folder of segments, each named by the offset that its content comes after. Numbers are little-endian.
//!
//! ```text
//! segment  "ROWTIDE\n"  format version u32  salt u32  a state frame  more frames
//! frame    marker u32  kind u8  more u8  zero u16  stream u32  length u64  offset i64  synced u64
//!          payload CRC-32  header CRC-32  payload
//! ```
//!
//! - A **state** frame is JSON: the whole catalog as of the last commit, so that recovery reads only one segment.
//! - A **rows** frame is one batch of one stream (see `codec`), and `offset` is its last row's. `more` says that the
//!   next frame belongs to the same group, whose offsets interleave.
//! - A **commit** frame is JSON: the source position, the time, the epoch, and what changed in the catalog. It makes
//!   all rows before it visible.
//!
//! The header's checksum covers the salt and the frame's place in the file, so user data cannot pass for a frame.
//!
//! **Recovery** drops whatever follows the last commit. `synced` is how much of the segment was known to be on disk
//! when the frame was written. A bad frame is a torn write unless a later frame's `synced` lies beyond it; then it is
//! damage, and the log is refused.

use std::path::Path;

use rowtide_core::{Error, Offset, StreamId};

use crate::FORMAT_VERSION;

pub const PREAMBLE: usize = 16;
pub const HEADER: usize = 44;
pub const MARKER: [u8; 4] = *b"\xf7RTf";
const MAGIC: &[u8; 8] = b"ROWTIDE\n";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    State = 0,
    Rows = 1,
    Commit = 2,
}

#[derive(Clone, Copy, Debug)]
pub struct Header {
    pub kind: Kind,
    pub more: bool,
    pub stream: StreamId,
    pub length: u64,
    pub offset: Offset,
    pub synced: u64,
    pub checksum: u32,
}

impl Header {
    pub fn new(kind: Kind, offset: Offset, synced: u64, payload: &[u8]) -> Self {
        let (length, checksum) = (payload.len() as u64, crc32fast::hash(payload));
        Self { kind, more: false, stream: StreamId(0), length, offset, synced, checksum }
    }

    pub fn encode(&self, salt: u32, at: u64) -> [u8; HEADER] {
        let mut bytes = [0; HEADER];
        bytes[..4].copy_from_slice(&MARKER);
        bytes[4..6].copy_from_slice(&[self.kind as u8, self.more.into()]);
        bytes[8..12].copy_from_slice(&self.stream.0.to_le_bytes());
        bytes[12..20].copy_from_slice(&self.length.to_le_bytes());
        bytes[20..28].copy_from_slice(&self.offset.0.to_le_bytes());
        bytes[28..36].copy_from_slice(&self.synced.to_le_bytes());
        bytes[36..40].copy_from_slice(&self.checksum.to_le_bytes());
        let checksum = header_checksum(&bytes, salt, at);
        bytes[40..].copy_from_slice(&checksum.to_le_bytes());
        bytes
    }

    pub fn decode(bytes: &[u8], salt: u32, at: u64) -> Option<Self> {
        let bytes: &[u8; HEADER] = bytes.first_chunk()?;
        if u32::from_le_bytes(field(bytes, 40)) != header_checksum(bytes, salt, at) || bytes[..4] != MARKER {
            return None;
        }
        Some(Self {
            kind: *[Kind::State, Kind::Rows, Kind::Commit].get(usize::from(bytes[4]))?,
            more: bytes[5] != 0,
            stream: StreamId(u32::from_le_bytes(field(bytes, 8))),
            length: u64::from_le_bytes(field(bytes, 12)),
            offset: Offset(i64::from_le_bytes(field(bytes, 20))),
            synced: u64::from_le_bytes(field(bytes, 28)),
            checksum: u32::from_le_bytes(field(bytes, 36)),
        })
    }

    pub fn covers(&self, payload: &[u8]) -> bool {
        payload.len() as u64 == self.length && crc32fast::hash(payload) == self.checksum
    }
}

pub fn preamble(salt: u32) -> Vec<u8> {
    [&MAGIC[..], &FORMAT_VERSION.to_le_bytes(), &salt.to_le_bytes()].concat()
}

/// The salt of a segment in this release's format.
pub fn salt(segment: &[u8]) -> Option<u32> {
    let salt = u32::from_le_bytes(field(segment.get(..PREAMBLE)?, 12));
    segment.starts_with(&preamble(salt)).then_some(salt)
}

pub fn damaged(path: &Path, at: u64) -> Error {
    Error::failed(format!("{} is damaged at byte {at}; nothing was changed", path.display())).cure(
        "restore the data folder from a backup. Without one, move this source's folder under sources/ away, and the \
         next run goes on from its archive and reconciles",
    )
}

fn header_checksum(header: &[u8; HEADER], salt: u32, at: u64) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(salt);
    hasher.update(&at.to_le_bytes());
    hasher.update(&header[..HEADER - 4]);
    hasher.finalize()
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    *bytes[at..].first_chunk().expect("the field is inside the header")
}
