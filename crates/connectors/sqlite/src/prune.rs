//! Deletes acknowledged entries from the log. Each delete competes with the application for the one write lock, so
//! they are few and short, and give way when the lock is taken.

use std::time::{Duration, Instant};

use rowtide_core::{ErrorKind, Result};

use crate::database::Database;
use crate::log::{self, Mark};

/// The entries that one delete takes, and that make one worth doing at once.
const BATCH: i64 = 10_000;
/// How long fewer than a batch may wait.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Pruner {
    first: i64,
    /// This entry stays, to prove the position and so that SQLite goes on numbering from it.
    acknowledged: Mark,
    pruned_at: Instant,
}

impl Pruner {
    pub fn new(first: i64, acknowledged: Mark) -> Self {
        Self { first, acknowledged, pruned_at: Instant::now() }
    }

    pub fn acknowledge(&mut self, mark: Mark) {
        self.acknowledged = mark;
    }

    pub fn step(&mut self, database: &Database) -> Result<()> {
        let waiting = self.acknowledged.seq - self.first;
        if waiting >= BATCH || (waiting > 0 && self.pruned_at.elapsed() > PATIENCE) {
            self.delete_batch(database)?;
        }
        Ok(())
    }

    /// Whatever a busy database keeps from being deleted is left to the next session.
    pub fn finish(&mut self, database: &Database) -> Result<()> {
        while self.first < self.acknowledged.seq && self.delete_batch(database)? {}
        Ok(())
    }

    fn delete_batch(&mut self, database: &Database) -> Result<bool> {
        let first = self.acknowledged.seq.min(self.first + BATCH);
        let deleted = database.write_if_free(|database| {
            log::verify(database, self.acknowledged)?;
            let sql = format!("DELETE FROM {} WHERE seq < ?", database.settings.names.log);
            Ok(database.connection.prepare_cached(&sql)?.execute([first])?)
        });
        match deleted {
            Ok(_) => (self.first, self.pruned_at) = (first, Instant::now()),
            Err(error) if error.kind == ErrorKind::Transient => return Ok(false),
            Err(error) => return Err(error),
        }
        Ok(true)
    }
}
