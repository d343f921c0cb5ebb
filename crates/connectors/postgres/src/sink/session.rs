//! One open sink: its transaction, and the tables declared to it.

use async_trait::async_trait;
use foldhash::HashMap;
use rowtide_core::{ColumnId, Error, Result, Rows, Sink, StreamSchema, TableName};
use tokio_postgres::Client;
use tokio_postgres::error::SqlState;

use super::claim::{Claim, Relation, Start};
use super::ledger::{Held, Lease, Owner, Record};
use super::pipeline::{Pipeline, failure};
use super::reject::ddl_error;
use super::table::Table;
use super::{PostgresSink, shape, types};
use crate::connect::classify;

pub struct Session {
    sink: PostgresSink,
    pipeline: Pipeline,
    lease: Lease,
    /// A second connection, outside the transaction. It is opened at the first need and closed at the next commit.
    side: Option<Client>,
    tables: HashMap<(String, TableName), Table>,
    /// The transaction is incomplete after any error, so nothing more may be done in it.
    fault: Option<Error>,
}

#[async_trait]
impl Sink for Session {
    async fn declare(&mut self, schema: &StreamSchema, reload: bool) -> Result<()> {
        self.fault.clone().map_or(Ok(()), Err)?;
        self.declare_table(schema, reload).await.inspect_err(|error| self.fault = Some(error.clone()))
    }

    async fn write(&mut self, batches: &[Rows]) -> Result<()> {
        self.fault.clone().map_or(Ok(()), Err)?;
        for rows in batches {
            self.write_rows(rows).await.inspect_err(|error| self.fault = Some(error.clone()))?;
        }
        Ok(())
    }

    async fn flush(&mut self) -> Result<()> {
        self.fault.clone().map_or(Ok(()), Err)?;
        self.pipeline.idle().await.map(drop).inspect_err(|error| self.fault = Some(error.clone()))
    }

    async fn commit(&mut self, progress: &str) -> Result<()> {
        self.fault.clone().map_or(Ok(()), Err)?;
        self.finish(progress.into()).await.inspect_err(|error| self.fault = Some(error.clone()))
    }
}

impl Session {
    pub fn new(sink: PostgresSink, client: Client, lease: Lease) -> Self {
        Self { sink, pipeline: Pipeline::new(client), lease, side: None, tables: HashMap::default(), fault: None }
    }

    async fn declare_table(&mut self, schema: &StreamSchema, reload: bool) -> Result<()> {
        let claim = self.claim(schema, reload).await?;
        let mut altered = false;
        if claim.relation.is_none() || !schema.types.is_empty() {
            let side = side(&mut self.side, &self.sink).await?;
            let namespace = &claim.name.namespace;
            types::create_schema(side, namespace)
                .await
                .map_err(|error| ddl_error(error, &format!("schema {namespace}")))?;
            altered = types::create(self.pipeline.idle().await?, side, &self.sink.identity, schema).await?;
        }
        if claim.start == Start::Merge && !claim.held.is_empty() {
            tracing::warn!(
                "table {} is loaded again without being emptied, so it may keep rows that the source has deleted. \
                 Set existing = \"replace\" to have it emptied",
                claim.name
            );
        }
        let parked = still_parked(self.pipeline.idle().await?, &claim, schema).await?;
        self.reshape(claim, schema, &parked).await?;

        let affected = self.tables.values().filter(|table| altered && table.has_nested_types());
        for schema in affected.map(|table| table.schema.clone()).collect::<Vec<_>>() {
            self.park(&schema, Vec::new()).await?;
        }
        Ok(())
    }

    async fn claim(&mut self, schema: &StreamSchema, reload: bool) -> Result<Claim> {
        let (name, client) = (self.sink.template.table(schema)?, self.pipeline.idle().await?);
        let records = Record::find(client, &name, &Owner::new(&self.sink.identity, schema)).await?;
        Claim::assess(client, &self.sink, schema, name, records, reload).await
    }

    async fn reshape(&mut self, claim: Claim, schema: &StreamSchema, parked: &[ColumnId]) -> Result<()> {
        let mut columns = shape::columns(schema);
        for column in columns.iter_mut().filter(|column| parked.contains(&column.id)) {
            (column.sql_type, column.parked) = ("text".into(), true);
        }
        let statements = shape::plan(&claim, schema, &columns)?;
        let Claim { name, owner, mut relation, merged, records, .. } = claim;
        let (client, object) = (self.pipeline.idle().await?, format!("table {name}"));
        let fault = |error| ddl_error(error, &object);
        if !statements.is_empty() {
            client.batch_execute(&statements.join(";\n")).await.map_err(fault)?;
            relation = Relation::find(client, &name).await?;
        }
        let relation = relation.expect("the table was found or has just been created");
        let record = Record { name: name.quoted(), relation: relation.oid, owner, columns, merged, void: false };
        record.replace(client, &records).await.map_err(fault)?;
        let table = Table::prepare(client, schema, name, &relation, record.columns).await.map_err(fault)?;
        self.tables.insert(stream(schema), table);
        Ok(())
    }

    /// Makes these columns text as well as those that already are, and reads the table's types again.
    async fn park(&mut self, schema: &StreamSchema, mut columns: Vec<ColumnId>) -> Result<()> {
        columns.extend(self.table(schema)?.held.iter().filter(|held| held.parked).map(|held| held.id));
        let claim = self.claim(schema, false).await?;
        self.reshape(claim, schema, &columns).await
    }

    async fn write_rows(&mut self, rows: &Rows) -> Result<()> {
        let (additions, misfits) = self.table(&rows.schema)?.admit(rows)?;
        for addition in additions {
            let outcome = side(&mut self.side, &self.sink).await?.batch_execute(&addition).await;
            outcome.map_err(|error| ddl_error(error, &format!("an enum of {}", rows.schema.name())))?;
        }
        if !misfits.is_empty() {
            tracing::warn!("{}: a composite type has changed, so its column is text for now", rows.schema.name());
            self.park(&rows.schema, misfits).await?;
        }
        let table = self.tables.get_mut(&stream(&rows.schema)).expect("it was found above");
        table.write(&mut self.pipeline, rows).await
    }

    async fn finish(&mut self, progress: String) -> Result<()> {
        let (advance, session) = (self.lease.advance.clone(), self.lease.session);
        let request = |client: std::sync::Arc<Client>| async move {
            match client.execute(&advance, &[&session, &progress]).await {
                Err(error) if error.code() == Some(&SqlState::DIVISION_BY_ZERO) => {
                    Err(failure(Error::transient("this sink's progress was changed by someone else")))
                }
                outcome => outcome.map(drop).map_err(|error| failure(classify(error))),
            }
        };
        self.side = None;
        self.pipeline.send(0, request).await?;
        self.pipeline.commit().await
    }

    fn table(&mut self, schema: &StreamSchema) -> Result<&mut Table> {
        let same_columns =
            |held: &[Held]| held.iter().map(|held| held.id).eq(schema.columns.iter().map(|column| column.id));
        let table = self.tables.get_mut(&stream(schema)).filter(|table| same_columns(&table.held));
        table.ok_or_else(|| Error::failed(format!("rows of {} came before their schema", schema.name())))
    }
}

fn stream(schema: &StreamSchema) -> (String, TableName) {
    (schema.source.clone(), schema.table.clone())
}

async fn side<'a>(side: &'a mut Option<Client>, sink: &PostgresSink) -> Result<&'a Client> {
    match side {
        Some(client) => Ok(client),
        None => Ok(side.insert(sink.connect().await?)),
    }
}

/// The parked columns that still hold a value which their own type would refuse.
async fn still_parked(client: &Client, claim: &Claim, schema: &StreamSchema) -> Result<Vec<ColumnId>> {
    let mut parked = Vec::new();
    for held in claim.held.iter().filter(|held| held.parked && claim.start == Start::Resume) {
        let Some(index) = schema.index_of(held.id) else { continue };
        let (column, sql_type) = (TableName::quote(&held.name), shape::sql_type(schema, &schema.columns[index]));
        let trial = format!("SAVEPOINT trial; SELECT count({column}::{sql_type}) FROM {}", claim.name.quoted());
        if client.batch_execute(&trial).await.is_err() {
            parked.push(held.id);
        }
        client.batch_execute("ROLLBACK TO trial; RELEASE trial").await.map_err(classify)?;
    }
    Ok(parked)
}
