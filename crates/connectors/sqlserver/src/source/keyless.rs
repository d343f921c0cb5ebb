//! Reads a table that has no key, under one snapshot whose place in the log is known exactly.
//!
//! A second connection takes a shared lock on the table for a moment, so that no transaction which wrote to it is open.
//! Under that lock the snapshot begins, and a savepoint gives an LSN. Every commit to the table is then either before
//! that LSN and in the snapshot, or after it and not.

use async_trait::async_trait;
use futures::TryStreamExt;
use rowtide_core::{Chunk, Error, Key, Result, Scan};
use tiberius::numeric::Numeric;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::decode::Cells;
use super::page::BATCH_BYTES;
use super::position::Lsn;
use super::scan::{Collected, TableScan};
use crate::connect::{classify, run, size};

/// The application's writes queue behind a lock that is waited for, so the wait is short and is tried again later.
const LOCK_TIMEOUT_MS: u32 = 1000;

const SAVEPOINT: &str = "SELECT database_transaction_most_recent_savepoint_lsn FROM sys.dm_tran_database_transactions \
    WHERE transaction_id = CURRENT_TRANSACTION_ID() AND database_transaction_most_recent_savepoint_lsn IS NOT NULL \
    AND database_id = DB_ID()";

pub struct WholeScan {
    chunks: mpsc::Receiver<Chunk>,
    /// Dropping it ends the statement.
    reader: JoinSet<Result<()>>,
}

impl WholeScan {
    pub fn start(scan: TableScan) -> Self {
        let ((sender, chunks), mut reader) = (mpsc::channel(1), JoinSet::new());
        reader.spawn(read(scan, sender));
        Self { chunks, reader }
    }
}

#[async_trait]
impl Scan for WholeScan {
    async fn next(&mut self, _after: Option<&Key>) -> Result<Option<Chunk>> {
        if let Some(chunk) = self.chunks.recv().await {
            return Ok(Some(chunk));
        }
        match self.reader.join_next().await {
            Some(Err(_)) => Err(Error::failed("an internal error ended the scan")),
            Some(Ok(outcome)) => outcome.map(|()| None),
            None => Ok(None),
        }
    }

    async fn fetch(&mut self, _keys: &[Key]) -> Result<Option<Chunk>> {
        Err(Error::failed("a table with no key has no rows to look up"))
    }
}

/// Ends without a last chunk if the table has changed.
async fn read(mut scan: TableScan, chunks: mpsc::Sender<Chunk>) -> Result<()> {
    let (true, Some(source)) = (scan.is_unchanged().await?, &scan.source) else { return Ok(()) };
    let (sql, estimated_rows) = (format!("SELECT {} FROM {}", source.select, source.name), source.rows);
    let seen = begin_snapshot(&source.name.clone(), &mut scan).await?;
    let read_at = scan.session.now().await?;
    let (mut rows, mut bytes) = (Collected::new(&scan.table), 0);
    let mut answer = scan.session.client.query(sql, &[]).await.map_err(classify)?.into_row_stream();
    while let Some(row) = answer.try_next().await.map_err(classify)? {
        let cells: Cells = row.into_iter().collect();
        rows.push(&cells);
        bytes += cells.iter().map(size).sum::<usize>();
        if bytes >= BATCH_BYTES {
            let chunk = std::mem::replace(&mut rows, Collected::new(&scan.table)).finish(seen, read_at)?;
            _ = chunks.send(Chunk { cursor: Some(Key::new()), estimated_rows, ..chunk }).await;
            bytes = 0;
        }
    }
    drop(answer);
    run(&mut scan.session.client, "COMMIT TRANSACTION").await?;
    if scan.is_unchanged().await? {
        _ = chunks.send(Chunk { estimated_rows, ..rows.finish(seen, read_at)? }).await;
    }
    Ok(())
}

async fn begin_snapshot(table: &str, scan: &mut TableScan) -> Result<Lsn> {
    let mut locker = scan.session.settings.endpoint.connect().await?;
    // Both connections give up, since DDL that queues behind the lock would block the second one for good.
    let (timeout, touch) = (format!("SET LOCK_TIMEOUT {LOCK_TIMEOUT_MS}"), format!("SELECT TOP 1 1 FROM {table}"));
    run(&mut locker, &format!("{timeout}; BEGIN TRANSACTION; {touch} WITH (TABLOCK, HOLDLOCK)")).await?;
    // A snapshot begins with its first read.
    let begin = "SET TRANSACTION ISOLATION LEVEL SNAPSHOT; BEGIN TRANSACTION";
    run(&mut scan.session.client, &format!("{timeout}; {begin}; {touch}; SAVE TRANSACTION rowtide")).await?;
    let found = scan.session.rows(SAVEPOINT, &[]).await?;
    // This also proves that the lock was held all along.
    run(&mut locker, "COMMIT TRANSACTION").await?;
    let lsn = found.first().and_then(|row| row.try_get::<Numeric, _>(0).ok()?);
    let lsn =
        lsn.ok_or_else(|| Error::failed("the server gave no LSN for a snapshot").cure("give the table a primary key"))?;
    Ok(Lsn::from_decimal(lsn.value() as u128))
}
