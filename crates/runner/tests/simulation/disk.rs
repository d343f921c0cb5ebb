//! What a crash leaves of the data folder.
//!
//! Threads cannot be killed. So the logs are copied at the moment of death, every later site fails, and once the
//! threads have ended the copy replaces whatever they tidied up meanwhile.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use fastrand::Rng;
use tempfile::TempDir;

use crate::process::{POOL_THREAD, SOURCE};

pub struct Disk {
    dir: TempDir,
    /// How much of each segment is safe. What one holds when it is first seen is.
    synced: HashMap<PathBuf, u64>,
    remains: Option<Remains>,
    rng: Rng,
}

struct Remains {
    segments: Vec<(PathBuf, Vec<u8>)>,
    keeps_index: bool,
}

impl Disk {
    pub fn new(rng: Rng) -> Self {
        Self { dir: TempDir::new().unwrap(), synced: HashMap::new(), remains: None, rng }
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn is_dead(&self) -> bool {
        self.remains.is_some()
    }

    /// Sites name no file, but only spools are written from the runtime's pool. One spool's sync counts for all.
    pub fn reach(&mut self, site: &str) {
        for path in if is_spooling() { self.spool_segments() } else { self.log_segments() } {
            let Ok(metadata) = path.metadata() else { continue };
            let synced = self.synced.entry(path).or_insert(metadata.len());
            if site == "after_sync" {
                *synced = metadata.len();
            }
        }
    }

    /// Leaves only a part of what the log's writer has written since its last sync.
    pub fn cut_write_short(&mut self) {
        let Some(path) = self.log_segments().pop().filter(|_| !is_spooling()) else { return };
        let length = path.metadata().unwrap().len();
        let kept = self.rng.u64(self.synced[&path].min(length)..=length);
        File::options().write(true).open(path).unwrap().set_len(kept).unwrap();
    }

    pub fn die(&mut self, loses_power: bool) {
        let (log, mut segments) = (self.log_segments(), Vec::new());
        for path in [log.clone(), self.spool_segments()].concat() {
            let Ok(mut bytes) = fs::read(&path) else { continue };
            let synced = self.synced.get(&path).map_or(bytes.len(), |synced| bytes.len().min(*synced as usize));
            let torn = self.rng.usize(synced..=bytes.len());
            match self.rng.u8(..3) {
                _ if !loses_power => {}
                0 => bytes.truncate(synced),
                // A later page was written and an earlier one was not.
                1 if log.contains(&path) => bytes[self.rng.usize(synced..=torn)..torn].fill(0),
                _ => bytes.truncate(torn),
            }
            segments.push((path, bytes));
        }
        self.remains = Some(Remains { segments, keeps_index: !loses_power || self.rng.bool() });
    }

    /// To be called while no process runs.
    pub fn restart(&mut self) {
        self.synced.clear();
        let Some(Remains { segments, keeps_index }) = self.remains.take() else { return };
        [self.log_segments(), self.spool_segments()].concat().iter().for_each(|path| fs::remove_file(path).unwrap());
        for (path, bytes) in segments {
            fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, bytes)).unwrap();
        }
        if !keeps_index {
            fs::remove_dir_all(self.source_dir().join("index")).ok();
        }
    }

    fn source_dir(&self) -> PathBuf {
        self.dir().join("sources").join(SOURCE)
    }

    fn log_segments(&self) -> Vec<PathBuf> {
        segments(&self.source_dir())
    }

    fn spool_segments(&self) -> Vec<PathBuf> {
        entries(&self.source_dir().join("scans")).flat_map(|spool| segments(&spool)).collect()
    }
}

fn is_spooling() -> bool {
    std::thread::current().name() == Some(POOL_THREAD)
}

/// Oldest first.
fn segments(dir: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = entries(&dir.join("log")).filter(|path| path.extension().is_some()).collect();
    paths.sort();
    paths
}

fn entries(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}
