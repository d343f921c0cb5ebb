//! Turns fences into places in the log, and reads the catalog now and then for what the log does not tell: new grants,
//! and DDL that was not logged.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rowtide_core::{Fence, Result};
use tokio::sync::mpsc;

use super::binlog::Coordinates;
use super::catalog::Catalog;
use super::config::Settings;
use super::session::Session;

const POLL: Duration = Duration::from_secs(10);
/// With many tables the catalog is read less often, so that it takes at most this share of one server thread.
const POLL_SHARE: u32 = 50;

/// Things to do once the log has been read up to `at`.
pub struct Sighting {
    pub at: Coordinates,
    pub catalog: Option<Catalog>,
    pub fences: Vec<Fence>,
}

pub struct Watcher {
    pub settings: Arc<Settings>,
    pub fences: mpsc::UnboundedReceiver<Fence>,
    /// A table waits for the catalog to give it a shape.
    pub is_urgent: Arc<AtomicBool>,
    pub sightings: mpsc::UnboundedSender<Sighting>,
}

impl Watcher {
    /// Runs until it fails or the session ends. The first sighting has a catalog.
    pub async fn run(mut self) -> Result<()> {
        let mut session = Session::join(&self.settings).await?;
        let (mut last, mut fences) = (None::<Catalog>, Vec::<Fence>::new());
        let (mut rested, mut due) = (Instant::now(), Instant::now());
        loop {
            let started = Instant::now();
            let is_wanted = fences.iter().any(|fence| fence.tables)
                && (started >= rested || self.is_urgent.load(Ordering::Relaxed));
            let sighting = if is_wanted || started >= due {
                let mut catalog = session.catalog().await?;
                // Sightings pile up while the log is behind, so equal ones share their memory.
                if let Some(same) = last.filter(|last| last.tables == catalog.tables) {
                    catalog.tables = same.tables;
                }
                last = Some(catalog.clone());
                // A wait for a lock is not work.
                rested = Instant::now() + started.elapsed().min(POLL / 5) * POLL_SHARE;
                due = rested.max(Instant::now() + POLL);
                Sighting { at: catalog.to.clone(), catalog: Some(catalog), fences }
            } else {
                Sighting { at: session.end().await?.at, catalog: None, fences }
            };
            fences = Vec::new();
            let asked = tokio::time::timeout_at(due.into(), self.fences.recv_many(&mut fences, usize::MAX));
            if self.sightings.send(sighting).is_err() || asked.await == Ok(0) {
                return Ok(());
            }
        }
    }
}
