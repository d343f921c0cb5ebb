//! Repairs that `verify` asks of a sink. They go through the delivery loop, so they are fenced and in order.

use arrow::array::{Int64Array, UInt8Array};
use rowtide_core::{Offset, Operation, Result, Rows, StreamId, now_micros};
use rowtide_store::{Diff, Head};
use tokio::sync::oneshot;

use crate::recent::Recent;

pub struct Mend {
    pub source: String,
    pub stream: StreamId,
    /// With none, the whole table is loaded again.
    pub patch: Option<Patch>,
    /// Dropped once the repair has been committed, or has failed.
    pub _done: oneshot::Sender<()>,
}

/// How a sink's table differed from the view at one commit.
pub struct Patch {
    pub diff: Diff,
    pub at: Offset,
}

impl Patch {
    /// The deletes and rows that mend a sink which has come as far as `offset`. A key that has changed since the
    /// comparison has been mended by that change. Gives nothing if there are too many of those, or the schema moved.
    pub fn rows(&self, head: &Head, offset: Offset) -> Result<impl Iterator<Item = Result<Rows>> + use<>> {
        let schema = head.catalog.streams[&self.diff.schema().stream].schema_at(offset).clone();
        let key = schema.project(&schema.key_indexes()).into();
        let (mut recent, mut is_usable) = (Recent::new(false), schema == *self.diff.schema());
        for rows in head.changes(&key, self.at, offset) {
            is_usable = is_usable && recent.note(&rows?);
        }
        let deletes = self.diff.scanned(false).map(move |rows| rows?.to_deletes(&schema, now_micros()));
        let updates = self.diff.viewed(true).map(|rows| {
            rows.map(|rows| Rows { operations: UInt8Array::from_value(Operation::Update as u8, rows.len()), ..rows })
        });
        let untouched = deletes.chain(updates).take_while(move |_| is_usable).map(move |rows| {
            let rows = rows?;
            let rows = rows.filter(&recent.untouched(&rows))?;
            Ok(Rows { before: None, offsets: Int64Array::from_value(offset.0, rows.len()), ..rows })
        });
        Ok(untouched.filter(|rows| !rows.as_ref().is_ok_and(Rows::is_empty)))
    }
}
