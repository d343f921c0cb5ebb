//! Decides whether a stream may write to a table, and what becomes of the rows that are there. Changes nothing.

use rowtide_core::{Error, Finding, Result, Severity, StreamSchema, TableName};

use crate::config::literal;
use crate::{Engine, Existing, Held, Owner, Policy, Record};

pub struct Claim {
    pub engine: Engine,
    pub name: TableName,
    pub owner: Owner,
    pub found: Option<Found>,
    pub start: Start,
    /// The table's record, if the stream has written to it.
    pub current: Option<Record>,
    /// What the ledger says of the table and of the stream.
    pub records: Vec<Record>,
}

/// A table as the server has it.
#[derive(Clone)]
pub struct Found {
    /// See [`Record::relation`].
    pub relation: String,
    /// Each column's name, and its type as [`Held::sql_type`] would spell it.
    pub columns: Vec<(String, String)>,
    /// The primary key's constraint and columns.
    pub key: Option<(String, Vec<String>)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    /// The table holds the stream's earlier rows.
    Resume,
    /// The table is to start with no rows.
    Empty,
    /// The table keeps rows that are not the stream's.
    Merge,
}

impl Claim {
    /// `has_rows` is awaited only if the table exists and the answer matters.
    pub async fn assess(
        policy: &Policy,
        schema: &StreamSchema,
        reload: bool,
        found: Option<Found>,
        records: Vec<Record>,
        has_rows: impl Future<Output = Result<bool>>,
    ) -> Result<Self> {
        let (engine, name, owner) = (policy.engine, policy.table(schema)?, Owner::new(&policy.identity, schema));
        let current = found.as_ref().and_then(|found| found.record(engine, &name, &records)).cloned();
        if let Some(record) = current.as_ref().filter(|record| record.owner != owner) {
            return Err(taken(engine, &name, &owner, record));
        }
        let start = match records.iter().find(|record| record.owner == owner && !reload) {
            Some(_) if current.is_some() => Start::Resume,
            Some(record) => {
                let (stream, table) = (schema.name(), &record.name);
                let message =
                    format!("the earlier rows of {stream} went to {table}, which is gone or no longer its table");
                let cure = format!("undo that change to the table or to `table`, or {}", policy.reload_cure());
                return Err(Error::attention(message).cure(cure));
            }
            None if found.is_none() || current.as_ref().is_some_and(|record| !record.merged) => Start::Empty,
            None => match (has_rows.await?, policy.existing) {
                (false, _) | (true, Existing::Replace) => Start::Empty,
                (true, Existing::Merge) => Start::Merge,
                (true, Existing::Refuse) => {
                    return Err(Error::attention(format!("table {name} holds rows that Rowtide did not write")).cure(
                        "set existing = \"merge\" to keep them or existing = \"replace\" to delete them, \
                         or choose other names with the sink's `table` template",
                    ));
                }
            },
        };
        if start == Start::Merge && current.is_some() {
            tracing::warn!(
                "table {name} is loaded again without being emptied, so it may keep rows that the source has deleted. \
                 Set existing = \"replace\" to have it emptied"
            );
        }
        Ok(Self { engine, name, owner, found, start, current, records })
    }

    /// The columns that the stream has written so far.
    pub fn held(&self) -> &[Held] {
        self.current.as_ref().map_or(&[], |record| &record.columns)
    }

    /// The type that the server has for a column.
    pub fn present_type(&self, column: &Held) -> Option<&str> {
        let held = self.held().iter().find(|held| held.id == column.id && self.start == Start::Resume);
        let (_, sql_type) = self.found.as_ref()?.column(self.engine, &held.unwrap_or(column).name)?;
        Some(sql_type)
    }

    /// The record of the table once it has these columns.
    pub fn record(&self, relation: String, columns: Vec<Held>) -> Record {
        let merged = match self.start {
            Start::Resume => self.current.as_ref().is_some_and(|record| record.merged),
            start => start == Start::Merge,
        };
        Record { name: self.name.quoted(), relation, owner: self.owner.clone(), columns, merged, pending: None }
    }

    /// What `check` says of rows that are about to go.
    pub fn warning(&self, policy: &Policy) -> Option<Finding> {
        let message = format!("any rows in table {} will be deleted, because existing = \"replace\"", self.name);
        let is_foreign = self.found.is_some() && self.current.is_none();
        (is_foreign && policy.existing == Existing::Replace).then(|| Finding::new(Severity::Warning, message))
    }
}

impl Found {
    /// The table's record, if the table is this owner's and still has all the columns that it wrote.
    pub fn intact<'a>(
        &self,
        engine: Engine,
        name: &TableName,
        owner: &Owner,
        records: &'a [Record],
    ) -> Option<&'a Record> {
        let is_whole = |record: &Record| record.columns.iter().all(|held| self.column(engine, &held.name).is_some());
        self.record(engine, name, records).filter(|record| record.owner == *owner && is_whole(record))
    }

    fn record<'a>(&self, engine: Engine, name: &TableName, records: &'a [Record]) -> Option<&'a Record> {
        records
            .iter()
            .find(|record| record.relation == self.relation && engine.is_same_name(&record.name, &name.quoted()))
    }

    pub(crate) fn column(&self, engine: Engine, name: &str) -> Option<&(String, String)> {
        let exact = self.columns.iter().find(|(found, _)| found == name);
        exact.or_else(|| self.columns.iter().find(|(found, _)| engine.is_same_name(found, name)))
    }
}

pub(crate) fn shared(table: &TableName, first: &str, second: &str) -> Error {
    Error::attention(format!("streams {first} and {second} would share the table {table}"))
        .cure("tell them apart with {source} or {schema} in the sink's `table` template")
}

fn taken(engine: Engine, table: &TableName, wanting: &Owner, record: &Record) -> Error {
    let Owner { installation, sink, stream } = &record.owner;
    let release = format!("DELETE FROM {} WHERE name = {}", engine.ledger("tables"), literal(&record.name));
    if (installation, sink) == (&wanting.installation, &wanting.sink) {
        let error = shared(table, stream, &wanting.stream);
        let cure = format!("{}. If the first is gone for good: {release}", error.cure.as_deref().unwrap_or_default());
        return error.cure(cure);
    }
    Error::attention(format!("table {table} is written by the sink {sink} of the Rowtide installation {installation}"))
        .cure(format!("choose other names with the sink's `table` template. If that sink is gone for good: {release}"))
}
