//! Bounds a result by bytes, where the server can bound it only by rows.

use futures::TryStreamExt;
use rowtide_core::Result;
use tiberius::{QueryItem, ToSql};

use super::decode::Cells;
use super::session::Session;
use crate::connect::{classify, size};

/// For one page, one chunk of a scan, and one batch of changes.
pub const BATCH_BYTES: usize = 4 << 20;

/// The size of a first page, before the size of the rows is known.
pub fn first_rows(has_large_values: bool) -> usize {
    if has_large_values { 256 } else { 8192 }
}

/// The answer to a `SELECT TOP`, of which only as much is kept as fits a budget.
pub struct Page {
    asked: usize,
    budget: usize,
    kept: usize,
    bytes: usize,
    is_cut: bool,
}

impl Page {
    pub fn new(asked: usize, budget: usize) -> Self {
        Self { asked, budget, kept: 0, bytes: 0, is_cut: false }
    }

    /// Reads to the end even after the budget is spent, since an error comes after the rows.
    pub async fn read(
        &mut self,
        session: &mut Session,
        sql: &str,
        parameters: &[&dyn ToSql],
        mut keep: impl FnMut(Cells, usize) -> Result<()>,
    ) -> Result<()> {
        let mut answer = session.client.query(sql, parameters).await.map_err(classify)?;
        while let Some(item) = answer.try_next().await.map_err(classify)? {
            let QueryItem::Row(row) = item else { continue };
            self.is_cut |= self.bytes > 2 * self.budget;
            if !self.is_cut {
                let cells: Cells = row.into_iter().collect();
                let bytes = cells.iter().map(size).sum();
                (self.kept, self.bytes) = (self.kept + 1, self.bytes + bytes);
                keep(cells, bytes)?;
            }
        }
        Ok(())
    }

    pub fn is_cut(&self) -> bool {
        self.is_cut
    }

    pub fn has_more(&self) -> bool {
        self.is_cut || self.kept == self.asked
    }

    /// How many rows like these fill the budget.
    pub fn next_rows(&self) -> usize {
        (self.budget * self.kept).checked_div(self.bytes).map_or(self.asked, |rows| rows.clamp(1, 8 * self.asked))
    }
}
