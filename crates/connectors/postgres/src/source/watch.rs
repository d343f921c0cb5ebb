//! Watches the catalog and the slot beside the log, and turns fences into positions in it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rowtide_core::{Error, Fence, Result};
use tokio::sync::{Notify, mpsc};

use super::catalog::{Catalog, Session};
use super::publish;
use super::slot::{self, Lsn};

/// DDL that sends nothing to the log is noticed within this time.
const POLL: Duration = Duration::from_secs(2);
/// With many tables the catalog is read less often, so that it takes at most this share of one server process.
const POLL_SHARE: u32 = 50;

/// Things to do once the log has been read up to `lsn`.
pub struct Sighting {
    pub lsn: Lsn,
    pub catalog: Option<Arc<Catalog>>,
    pub fences: Vec<u64>,
    pub retained_bytes: Option<u64>,
}

pub struct Watcher {
    pub session: Arc<Session>,
    pub fences: mpsc::UnboundedReceiver<Fence>,
    /// The log has hinted at DDL.
    pub hint: Arc<Notify>,
    pub sightings: mpsc::UnboundedSender<Sighting>,
    pub last: Arc<Catalog>,
}

impl Watcher {
    /// Runs until it fails or the session ends.
    pub async fn run(mut self) -> Result<()> {
        let (mut last_poll, mut cost) = (Instant::now(), Duration::ZERO);
        loop {
            let (mut fences, rested) = (Vec::new(), last_poll + cost * POLL_SHARE);
            let hinted = async {
                tokio::time::sleep_until(rested.into()).await;
                self.hint.notified().await;
            };
            tokio::select! {
                count = self.fences.recv_many(&mut fences, usize::MAX) => if count == 0 { return Ok(()) },
                () = hinted => {}
                () = tokio::time::sleep_until(rested.max(last_poll + POLL).into()) => {}
            }
            let mut sighting = Sighting { lsn: 0, catalog: None, fences: Vec::new(), retained_bytes: None };
            let is_due = Instant::now() > rested.max(last_poll + POLL);
            if is_due || fences.is_empty() || fences.iter().any(|fence| fence.tables) {
                let started = Instant::now();
                (sighting.catalog, sighting.retained_bytes) = self.poll().await?;
                // A wait for a lock is not work.
                (last_poll, cost) = (Instant::now(), started.elapsed().min(POLL / 4));
            }
            if sighting.catalog.is_some() || !fences.is_empty() {
                sighting.lsn = slot::fence(&self.session).await?;
            }
            sighting.fences = fences.iter().map(|fence| fence.id).collect();
            if self.sightings.send(sighting).is_err() {
                return Ok(());
            }
        }
    }

    /// The catalog if it has changed, and how much WAL the slot holds.
    async fn poll(&mut self) -> Result<(Option<Arc<Catalog>>, Option<u64>)> {
        let catalog = publish::synchronize(&self.session).await?;
        let id = |catalog: &Catalog| catalog.publication.as_ref().map(|publication| publication.id);
        if id(&catalog) != id(&self.last) {
            return Err(Error::transient("the publication was dropped"));
        }
        let retained = slot::look_up(&self.session).await?.map(|slot| slot.retained_bytes);
        if self.session.settings.max_retained_wal.is_some_and(|most| retained > Some(most)) {
            return Err(Error::transient("the slot holds more WAL than max_retained_wal"));
        }
        let has_changed = catalog.tables != self.last.tables;
        self.last = Arc::new(catalog);
        Ok((has_changed.then(|| self.last.clone()), retained))
    }
}
