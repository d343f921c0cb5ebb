//! The parts of a sink that are the same over any [`Connection`]: claims, the ledger, checks and reading back.

pub mod ledger;
mod read;
mod widen;

use std::sync::Arc;

use arrow::array::ArrayRef;
use async_trait::async_trait;
pub use read::read_back;
use rowtide_core::text::Values;
use rowtide_core::{Error, Finding, Result, Rows, StreamSchema, TableName};
use tokio::sync::mpsc;
pub use widen::prepare_widening;

use crate::{Claim, Collector, Found, Held, Net, Owner, Plan, Policy};

#[async_trait]
pub trait Connection: Send + 'static {
    /// Runs a statement with a `?` for each parameter, and returns how many rows it changed.
    async fn execute(&mut self, sql: &str, parameters: &[&str]) -> Result<u64>;

    /// As `execute`, and gives each value as text. Null is empty.
    async fn select(&mut self, sql: &str, parameters: &[&str]) -> Result<Vec<Vec<String>>>;

    async fn describe(&mut self, table: &TableName) -> Result<Option<Found>>;

    async fn has_rows(&mut self, table: &TableName) -> Result<bool>;

    /// The stream's columns, within the limits of this server's keys and rows.
    fn columns(&self, schema: &StreamSchema, claim: &Claim) -> Vec<Held>;

    /// What a value is, if this server cannot hold it although others of its engine can.
    fn misfit(&self, _values: Values, _row: usize) -> Option<&'static str> {
        None
    }

    async fn add_column(&mut self, table: &TableName, column: &Held, after: &str) -> Result<()>;

    /// Applies rows of the layout's schema.
    async fn apply(&mut self, layout: &Layout, rows: &Rows, net: &Net) -> Result<()>;

    /// Pushes every row of the table, and calls [`Chunks::pass_on`] after each.
    async fn read(&mut self, table: &TableName, chunks: &mut Chunks) -> Result<()>;
}

/// How a stream's rows go into a table.
pub struct Layout {
    pub table: TableName,
    /// The stream's columns that the table has.
    pub schema: Arc<StreamSchema>,
    /// One for each of those.
    pub held: Vec<Held>,
}

/// Rows on their way out of a table.
pub struct Chunks {
    pub collector: Collector,
    sender: mpsc::Sender<Vec<ArrayRef>>,
}

impl Layout {
    /// The columns may be those of a later version of the schema.
    pub fn new(table: TableName, schema: &StreamSchema, columns: &[Held]) -> Self {
        let (mut schema, mut held) = (schema.clone(), Vec::new());
        schema.columns.retain_mut(|column| {
            let found = columns.iter().find(|held| held.id == column.id);
            column.widened |= found.is_some_and(|held| held.as_text);
            held.extend(found.cloned());
            found.is_some()
        });
        Self { table, schema: Arc::new(schema), held }
    }

    /// Takes rows of this or an earlier version of the schema.
    pub async fn write(&self, connection: &mut impl Connection, policy: &Policy, rows: &Rows) -> Result<()> {
        if rows.schema.version > self.schema.version {
            return Err(undeclared(&rows.schema));
        }
        let rows = Rows { before: None, ..rows.clone() }.conform(&self.schema)?;
        let net = Net::of(&rows, policy, &self.table, |values, row| connection.misfit(values, row))?;
        connection.apply(self, &rows, &net).await
    }
}

pub async fn claim(
    connection: &mut impl Connection,
    policy: &Policy,
    schema: &StreamSchema,
    reload: bool,
) -> Result<Claim> {
    assess(connection, policy, schema, reload, true).await
}

/// Every fault in the streams' tables.
pub async fn check(
    connection: &mut impl Connection,
    policy: &Policy,
    streams: &[StreamSchema],
    has_ledger: bool,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (schema, name) in streams.iter().zip(policy.tables(streams)) {
        let outcome = async {
            name?;
            let claim = assess(connection, policy, schema, false, has_ledger).await?;
            Plan::new(&claim, schema, &connection.columns(schema, &claim))?;
            Ok::<_, Error>(claim.warning(policy))
        };
        let finding = outcome.await.unwrap_or_else(|error| Some(error.into()));
        findings.extend(finding.filter(|finding| !findings.contains(finding)));
    }
    findings
}

/// What a session knows a stream's table by, whatever its generation.
pub fn stream(schema: &StreamSchema) -> (String, TableName) {
    (schema.source.clone(), schema.table.clone())
}

pub fn undeclared(schema: &StreamSchema) -> Error {
    Error::failed(format!("rows of {} came before their schema", schema.name()))
}

async fn assess(
    connection: &mut impl Connection,
    policy: &Policy,
    schema: &StreamSchema,
    reload: bool,
    has_ledger: bool,
) -> Result<Claim> {
    let (name, owner) = (policy.table(schema)?, Owner::new(&policy.identity, schema));
    let found = connection.describe(&name).await?;
    let records = if has_ledger { ledger::find(connection, policy, found.as_ref(), &owner).await? } else { Vec::new() };
    Claim::assess(policy, schema, reload, found, records, connection.has_rows(&name)).await
}
