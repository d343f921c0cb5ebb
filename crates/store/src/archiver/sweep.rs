//! Deletes the files that no reader needs any more.

use std::collections::HashSet;
use std::fs;
use std::sync::Weak;
use std::time::{Duration, Instant};

use rowtide_core::{Offset, Result, failpoint};

use super::purge::MARKER;
use super::{Archiver, names};
use crate::{Log, files};

/// How long a sweep waits for readers to move on to the newest manifest.
const PATIENCE: Duration = Duration::from_secs(1);

impl Log {
    /// Whether a reader that kept files from the last sweep has let go.
    pub fn has_garbage(&self) -> bool {
        self.retired.lock().iter().any(|archive| archive.strong_count() == 0)
    }
}

impl Archiver<'_> {
    /// After a purge nothing is spared, and a query that is still reading those files fails.
    pub fn sweep(&self) -> Result<()> {
        self.publish()?;
        let (started, marker) = (Instant::now(), self.log.dir().join(MARKER));
        let purged = fs::read_to_string(&marker).ok().map(|offset| Offset(offset.parse().unwrap_or_default()));
        while self.log.retired.lock().iter().any(|held| held.strong_count() > 0) && started.elapsed() < PATIENCE {
            std::thread::sleep(Duration::from_millis(2));
        }
        let head = self.log.head();
        let mut held = vec![head.archive.clone()];
        held.extend(self.log.retired.lock().iter().filter(|_| purged.is_none()).filter_map(Weak::upgrade));

        failpoint::reach("before_sweep")?;
        let until = held.iter().map(|archive| archive.manifest.until.offset).min().unwrap_or_default();
        let hot_after = self.log.delete_segments(until)?;
        failpoint::reach("during_sweep")?;
        let (manifest, objects) = (&head.archive.manifest, &head.archive.objects);
        let parts = held.iter().flat_map(|archive| archive.manifest.parts()).map(|part| part.path.clone());
        let resolved = head.catalog.streams.values().filter(|stream| manifest.table(stream.id()).is_some());
        let tables = resolved.map(|stream| names::table(stream.schema()));
        let needed: HashSet<String> = parts.chain(tables).chain([manifest.path()]).collect();
        // A file for a later version may be another writer's, and one that has no version is not ours.
        let is_ours = |path: &String| match path.split_once('/') {
            Some((names::TABLES, _)) => path.ends_with(".parquet"),
            _ => names::version(path).is_some_and(|version| version <= manifest.version),
        };
        if manifest.version > 0 {
            objects.delete(
                objects.list("")?.into_iter().filter(|path| is_ours(path) && !needed.contains(path)).collect(),
            )?;
        }
        objects.clear_unfinished()?;
        self.log.retired.lock().retain(|retired| held.iter().any(|held| std::ptr::eq(retired.as_ptr(), &**held)));
        // Listing clears away what a kill left of a manifest.
        files::list(self.log.dir())?;
        if purged.is_some_and(|purged| purged <= hot_after) { files::remove_file(&marker) } else { Ok(()) }
    }
}
