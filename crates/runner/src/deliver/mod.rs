//! The delivery loop: one sink, following the logs of all sources.
//!
//! The sink stores its progress in the same commit as the rows, and every session starts from what the sink has
//! stored. So a crash at any step, or a commit that succeeded but was reported as failed, repeats and skips nothing.

mod lane;

use std::collections::BTreeMap;
use std::sync::Arc;

use lane::{Lane, Place};
use parking_lot::Mutex;
use rowtide_core::{Error, Offset, Result, failpoint};
use rowtide_store::{Store, create_private_dir, replace_file};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use crate::supervise::{Health, Task};
use crate::{Shared, SinkPlan};

pub struct SinkTask {
    pub plan: SinkPlan,
    shared: Arc<Shared>,
    epoch: u64,
    health: Health,
    report: Mutex<SinkReport>,
}

/// How far a sink has come. It is only for show; the sink itself holds the truth.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SinkReport {
    pub offsets: BTreeMap<String, Offset>,
    pub rows: u64,
    pub fault: Option<Error>,
}

impl SinkReport {
    pub fn load(store: &Store, sink: &str) -> Self {
        let saved = std::fs::read(store.dir().join(format!("sinks/{sink}.json"))).unwrap_or_default();
        serde_json::from_slice(&saved).unwrap_or_default()
    }
}

impl SinkTask {
    pub fn new(shared: &Arc<Shared>, plan: SinkPlan, epoch: u64) -> Self {
        let health = Health::new(format!("sink {}", plan.name), &shared.changed);
        Self { plan, shared: shared.clone(), epoch, health, report: Mutex::default() }
    }

    pub fn report(&self) -> SinkReport {
        SinkReport { fault: self.health.fault(), ..self.report.lock().clone() }
    }

    pub fn has_delivered(&self, source: &str, offset: Offset) -> bool {
        self.report.lock().offsets.get(source).is_some_and(|delivered| *delivered >= offset)
    }

    async fn deliver(&self) -> Result<()> {
        let (mut sink, stored) = self.plan.connector.open_sink(self.epoch).await?;
        let mut places: BTreeMap<String, Place> = serde_json::from_str(stored.as_deref().unwrap_or("{}"))
            .map_err(|_| Error::failed("its stored progress cannot be read").cure("deliver to a new, empty target"))?;
        let (mut lanes, mut changed) = (BTreeMap::<String, Lane>::new(), self.shared.changed.subscribe());
        loop {
            let mut is_behind = false;
            let sources = self.shared.sources.lock().clone();
            for source in sources {
                // A log that cannot be opened is its source's fault to report.
                let Ok(log) = self.shared.store.log(&source) else { continue };
                if !lanes.contains_key(&source) {
                    lanes.insert(source.clone(), Lane::new(&self.plan, log.head(), places.get(&source))?);
                }
                let lane = lanes.get_mut(&source).expect("it was just added");
                let step = lane.advance(log.head(), sink.as_mut()).await?;
                if step.needs_commit {
                    places.insert(source.clone(), lane.place());
                    failpoint::reach("before_sink_commit")?;
                    sink.commit(&serde_json::to_string(&places).expect("plain data")).await?;
                    failpoint::reach("after_sink_commit")?;
                }
                is_behind |= step.is_behind;
                let mut report = self.report.lock();
                report.rows += step.rows;
                if report.offsets.insert(source, lane.offset()) != Some(lane.offset()) {
                    self.shared.changed.send_replace(());
                }
            }
            self.health.recover();
            if !is_behind {
                changed.changed().await.expect("the runner holds the sender");
            }
        }
    }
}

impl Task for SinkTask {
    fn health(&self) -> &Health {
        &self.health
    }

    async fn session(&self, stop: &CancellationToken) -> Result<()> {
        stop.run_until_cancelled(self.deliver()).await.unwrap_or(Ok(()))
    }

    fn ended(&self, fault: Option<&Error>) -> Result<()> {
        let (mut report, dir) =
            (SinkReport::load(&self.shared.store, &self.plan.name), self.shared.store.dir().join("sinks"));
        let now = self.report.lock().clone();
        report.offsets.extend(now.offsets);
        (report.rows, report.fault) = (now.rows, fault.cloned());
        create_private_dir(&dir)?;
        replace_file(&dir.join(format!("{}.json", self.plan.name)), &serde_json::to_vec(&report).expect("plain data"))
    }
}
