//! Waiting until everything committed so far has reached every consumer.

use std::sync::Arc;

use rowtide_core::{Error, Offset, Result};
use rowtide_store::{Head, Stream};

use crate::Runner;
use crate::capture::SourceTask;
use crate::deliver::SinkTask;
use crate::supervise::{Health, Task};

impl Runner {
    /// Returns once all that was committed before the call, DDL included, has reached every sink and every scan is
    /// done. What cannot get there does not hold up the rest; the gravest such fault is returned at the end.
    pub async fn caught_up(&self) -> Result<()> {
        let (sources, sinks): (Vec<Arc<SourceTask>>, Vec<Arc<SinkTask>>) = {
            let running = self.running.lock();
            (
                running.sources.values().map(|running| running.task.clone()).collect(),
                running.sinks.values().map(|running| running.task.clone()).collect(),
            )
        };
        let (mut faults, mut targets) = (Vec::new(), Vec::<(&str, Offset)>::new());
        for source in &sources {
            match self.source_caught_up(source).await {
                Ok(head) => {
                    faults.extend(stopped_streams(&source.plan.name, &head));
                    targets.push((&source.plan.name, head.offset()));
                }
                Err(fault) => faults.push(fault),
            }
        }
        for sink in &sinks {
            let arrived = || targets.iter().all(|(source, offset)| sink.has_delivered(source, *offset)).then_some(());
            faults.extend(self.wait(sink.health(), arrived).await.err());
        }
        faults.into_iter().max_by_key(Error::exit_code).map_or(Ok(()), Err)
    }

    async fn source_caught_up(&self, source: &SourceTask) -> Result<Head> {
        // A fence is lost with its session, and is then put to the next one.
        while self.wait(source.health(), || source.remote()).await?.call(true, |_| Ok(())).await.is_none() {}
        let log = self.store().log(&source.plan.name)?;
        self.wait(source.health(), || {
            let head = log.head();
            let is_busy = |stream: &Arc<Stream>| {
                stream.stopped.is_none()
                    && !stream.gone
                    && (stream.scan.is_some() || head.count(stream.id()).queued > 0)
            };
            let is_idle = !head.catalog.newest().any(is_busy);
            is_idle.then_some(head)
        })
        .await
    }

    async fn wait<T>(&self, health: &Health, ready: impl Fn() -> Option<T>) -> Result<T> {
        let mut changed = self.shared.changed.subscribe();
        loop {
            if let Some(value) = ready() {
                return Ok(value);
            }
            if let Some(fault) = health.lasting_fault() {
                return Err(fault.within(health.label()));
            }
            changed.changed().await.expect("the runner holds the sender");
        }
    }
}

fn stopped_streams(source: &str, head: &Head) -> Vec<Error> {
    let stopped = head.catalog.newest().filter_map(|stream| Some((&stream.table.name, stream.stopped.as_ref()?)));
    let faults = stopped.chain(head.catalog.refused.iter().map(|(name, error)| (name, error)));
    let needs_attention = |error: &Error| Error { cure: error.cure.clone(), ..Error::attention(&error.message) };
    faults.map(|(name, error)| needs_attention(error).within(format!("{source}.{name}"))).collect()
}
