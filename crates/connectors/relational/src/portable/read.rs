//! Reads a table back, a chunk ahead of whoever asked.

use arrow::array::ArrayRef;
use async_trait::async_trait;
use rowtide_core::{Contents, Error, Result, StreamSchema, TableName};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::{Chunks, Connection, ledger};
use crate::{Collector, Owner, Policy};

struct Reading {
    progress: Option<String>,
    merged: bool,
    chunks: mpsc::Receiver<Vec<ArrayRef>>,
    reader: Option<JoinHandle<Result<()>>>,
}

/// The connection is in a transaction that sees the table and the ledger as one commit left them.
pub async fn read_back(
    mut connection: impl Connection,
    policy: &Policy,
    schema: &StreamSchema,
) -> Result<Option<Box<dyn Contents>>> {
    let (name, owner) = (policy.table(schema)?, Owner::new(&policy.identity, schema));
    let Some(found) = connection.describe(&name).await? else { return Ok(None) };
    let records = ledger::find(&mut connection, policy, Some(&found), &owner).await?;
    let Some(record) = found.intact(policy.engine, &name, &owner, &records) else {
        return Ok(None);
    };
    if record.pending.is_some() {
        return Err(Error::transient(format!("table {name} is being loaded or altered"))
            .cure("try again once the sink has caught up"));
    }
    let progress = ledger::progress(&mut connection, policy, None).await?;
    let ((sender, chunks), collector) = (mpsc::channel(1), Collector::new(schema, record));
    let reader = tokio::spawn(async move { Chunks { collector, sender }.fill(&mut connection, &name).await });
    Ok(Some(Box::new(Reading { progress, merged: record.merged, chunks, reader: Some(reader) })))
}

#[async_trait]
impl Contents for Reading {
    fn progress(&self) -> Option<&str> {
        self.progress.as_deref()
    }

    fn is_shared(&self) -> bool {
        self.merged
    }

    async fn next(&mut self) -> Result<Option<Vec<ArrayRef>>> {
        let chunk = self.chunks.recv().await;
        if let Some(reader) = self.reader.take_if(|_| chunk.is_none()) {
            reader.await.map_err(|cause| Error::failed(cause.to_string()))??;
        }
        Ok(chunk)
    }
}

impl Chunks {
    /// Sends the rows so far if they are enough for a chunk.
    pub async fn pass_on(&mut self) -> Result<()> {
        if self.collector.is_full() { self.send().await } else { Ok(()) }
    }

    pub(super) async fn fill(mut self, connection: &mut impl Connection, table: &TableName) -> Result<()> {
        connection.read(table, &mut self).await?;
        self.send().await
    }

    async fn send(&mut self) -> Result<()> {
        let Some(chunk) = self.collector.take()? else { return Ok(()) };
        self.sender.send(chunk).await.map_err(|_| Error::failed("the rows are no longer wanted"))
    }
}
