//! One source's hot log: one writer, and any number of readers that see only what is on disk.

mod codec;
mod frame;
mod reader;
mod record;
mod recover;
mod writer;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
pub use reader::{Entry, Reader};
use rowtide_core::{Offset, Position, Result, Rows, StreamId, StreamSchema};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
pub use writer::{Durable, Writer};

use crate::{Catalog, Moment, Standing, Stream, files};

pub struct Log {
    dir: PathBuf,
    head: watch::Sender<Head>,
    /// As of the head.
    queue: Mutex<record::Queue>,
}

impl Log {
    /// Recovers the log under a source's folder, or starts one.
    pub fn open(dir: &Path) -> Result<Arc<Self>> {
        files::create_private_dir(&dir.join("log"))?;
        let (head, queue) = recover::recover(dir)?;
        Ok(Arc::new(Self { dir: dir.into(), head: watch::Sender::new(head), queue: Mutex::new(queue) }))
    }

    /// The source's folder.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The last commit.
    pub fn head(&self) -> Head {
        self.head.borrow().clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<Head> {
        self.head.subscribe()
    }
}

/// The source as of one commit. What it shows never changes, so holding one pins a query.
#[derive(Clone, Debug)]
pub struct Head {
    pub moment: Moment,
    pub position: Option<Position>,
    pub catalog: Arc<Catalog>,
    counts: Arc<BTreeMap<StreamId, Count>>,
    /// The source's folder.
    dir: Arc<Path>,
    /// Oldest first, and never empty.
    segments: Arc<Vec<Segment>>,
    /// Where this commit ends in the last segment.
    end: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Count {
    /// Rows and deletes ever appended.
    pub changes: u64,
    /// The offset of the last of them.
    pub last: Offset,
    /// Keys whose rows must be read from the source again.
    pub queued: u64,
}

impl Head {
    pub fn offset(&self) -> Offset {
        self.moment.offset
    }

    pub fn count(&self, stream: StreamId) -> Count {
        self.counts.get(&stream).copied().unwrap_or_default()
    }

    /// How far the stream under this generation's name can be trusted now.
    pub fn standing(&self, stream: &Stream) -> Standing {
        let successor = || self.catalog.newest().find(|newest| newest.table.name == stream.table.name);
        let newest = stream.superseded.then(successor).flatten().map_or(stream, Arc::as_ref);
        if let Some(error) = self.catalog.stopped.as_ref().or(newest.stopped.as_ref()) {
            return Standing::Stopped(error.clone());
        }
        match (&newest.scan, self.count(newest.id()).queued) {
            (Some(scan), _) => scan.reason.clone().map_or(Standing::Backfilling, Standing::Rebuilding),
            (None, 0) => Standing::Complete,
            (None, queued) => Standing::Rebuilding(format!("{queued} changed rows are being read again")),
        }
    }

    /// The last commit at which a generation was complete.
    pub fn last_complete(&self, stream: &Stream) -> Option<Moment> {
        Some(stream.open_gap().map_or(self.moment, |gap| gap.after)).filter(|at| stream.is_complete_at(at.offset))
    }

    /// A stream's changelog after one offset and up to another, in a late enough version or a projection of one.
    pub fn changes(
        &self,
        schema: &Arc<StreamSchema>,
        after: Offset,
        until: Offset,
    ) -> impl Iterator<Item = Result<Rows>> + Send + use<> {
        reader::Changes::new(self, schema, after, until)
    }

    /// The size of the hot log.
    pub fn log_bytes(&self) -> u64 {
        let sealed = self.segments.iter().rev().skip(1).filter_map(|segment| segment.path(&self.dir).metadata().ok());
        sealed.map(|metadata| metadata.len()).sum::<u64>() + self.end
    }

    /// Where readers may spill.
    pub(crate) fn dir(&self) -> &Path {
        &self.dir
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Segment {
    after: Offset,
}

impl Segment {
    fn from_name(name: &str) -> Option<Self> {
        Some(Self { after: Offset(name.strip_suffix(".log")?.parse().ok()?) })
    }

    fn path(self, source_dir: &Path) -> PathBuf {
        source_dir.join(format!("log/{:020}.log", self.after.0))
    }
}
