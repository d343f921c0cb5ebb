//! One connection of the sink.

use async_trait::async_trait;
use futures::TryStreamExt;
use rowtide_core::{Result, Rows, StreamSchema, TableName, ValueType, text};
use rowtide_relational::portable::{Chunks, Connection, Layout};
use rowtide_relational::{Claim, Found, Held, Net, unalterable};
use tiberius::{QueryStream, Row, ToSql};

use super::shape::{self, sql_type};
use super::stage::Stages;
use super::write;
use crate::connect::{self, Client, Endpoint, SqlType, classify, quote, quote_table};

pub struct Link {
    pub client: Client,
    pub stages: Stages,
}

pub struct Database {
    pub has_snapshots: bool,
    pub is_read_only: bool,
}

impl Link {
    /// A lock that does not come is retried by the runner.
    pub async fn connect(endpoint: &Endpoint) -> Result<Self> {
        let mut link = Self { client: endpoint.connect().await?, stages: Stages::default() };
        link.run("SET LOCK_TIMEOUT 30000;").await.map(|()| link)
    }

    pub async fn run(&mut self, sql: &str) -> Result<()> {
        connect::run(&mut self.client, sql).await
    }

    /// The first value of a query, unless it is null.
    pub async fn value(&mut self, sql: &str, parameters: &[&str]) -> Result<Option<String>> {
        Ok(self.select(sql, parameters).await?.into_iter().flatten().next().filter(|value| !value.is_empty()))
    }

    pub async fn object_id(&mut self, table: &TableName) -> Result<Option<String>> {
        self.value("SELECT OBJECT_ID(?, N'U')", &[&quote_table(table)]).await
    }

    pub async fn has_schema(&mut self, name: &str) -> Result<bool> {
        Ok(self.value("SELECT SCHEMA_ID(?)", &[name]).await?.is_some())
    }

    pub async fn has_ledger(&mut self) -> Result<bool> {
        Ok(self.object_id(&TableName::new("dbo", "_rowtide_tables")).await?.is_some())
    }

    pub async fn database(&mut self) -> Result<Database> {
        let query = "SELECT snapshot_isolation_state, is_read_only FROM sys.databases WHERE name = DB_NAME()";
        let row = self.select(query, &[]).await?.concat();
        let is = |column: usize, value: &str| row.get(column).is_some_and(|found| found == value);
        Ok(Database { has_snapshots: is(0, "1"), is_read_only: is(1, "true") })
    }
}

#[async_trait]
impl Connection for Link {
    async fn execute(&mut self, sql: &str, parameters: &[&str]) -> Result<u64> {
        let outcome = self.client.execute(numbered(sql), &bound(parameters)).await.map_err(classify)?;
        Ok(outcome.total())
    }

    async fn select(&mut self, sql: &str, parameters: &[&str]) -> Result<Vec<Vec<String>>> {
        texts(self.client.query(numbered(sql), &bound(parameters)).await.map_err(classify)?).await.map_err(classify)
    }

    async fn describe(&mut self, table: &TableName) -> Result<Option<Found>> {
        let Some(relation) = self.object_id(table).await? else { return Ok(None) };
        let key = format!(
            "SELECT i.name, c.name FROM sys.indexes AS i \
             JOIN sys.index_columns AS k ON k.object_id = i.object_id AND k.index_id = i.index_id \
             JOIN sys.columns AS c ON c.object_id = k.object_id AND c.column_id = k.column_id \
             WHERE i.object_id = {relation} AND i.is_primary_key = 1"
        );
        let parts = self.select(&key, &[]).await?;
        let columns = format!(
            "SELECT name, TYPE_NAME(user_type_id), max_length, precision, scale, collation_name \
             FROM sys.columns WHERE object_id = {relation} ORDER BY column_id"
        );
        let column = |row: Vec<String>| {
            let number = |index: usize| row[index].parse::<i16>().unwrap_or_default();
            let found = SqlType::from_catalog(&row[1], number(2), number(3) as u8, number(4) as u8);
            let is_collated = !row[5].is_empty() && parts.iter().any(|part| part[1] == row[0]);
            (row[0].clone(), if is_collated { format!("{found} COLLATE {}", row[5]) } else { found.to_string() })
        };
        let columns = self.select(&columns, &[]).await?.into_iter().map(column).collect();
        let key = parts.first().map(|first| (first[0].clone(), parts.iter().map(|part| part[1].clone()).collect()));
        Ok(Some(Found { relation, columns, key }))
    }

    async fn has_rows(&mut self, table: &TableName) -> Result<bool> {
        let any = self.client.simple_query(format!("SELECT TOP 1 1 FROM {};", quote_table(table))).await;
        Ok(!texts(any.map_err(classify)?).await.map_err(classify)?.is_empty())
    }

    fn columns(&self, schema: &StreamSchema, claim: &Claim) -> Vec<Held> {
        shape::columns(schema, claim)
    }

    async fn add_column(&mut self, table: &TableName, column: &Held, _after: &str) -> Result<()> {
        let alter = format!("ALTER TABLE {} ADD {};", quote_table(table), shape::define(column, false));
        self.run(&alter).await.map_err(|error| unalterable(error, &format!("table {table}")))
    }

    async fn apply(&mut self, layout: &Layout, rows: &Rows, net: &Net) -> Result<()> {
        write::apply(self, layout, rows, net).await
    }

    async fn read(&mut self, table: &TableName, chunks: &mut Chunks) -> Result<()> {
        let list = chunks.collector.list(|held| sql_type(held).select(&quote(&held.name)));
        let result = self.client.simple_query(format!("SELECT {list} FROM {};", quote_table(table))).await;
        let (mut rows, mut scratch) = (result.map_err(classify)?.into_row_stream(), Vec::new());
        while let Some(row) = rows.try_next().await.map_err(classify)? {
            for (column, (_, value)) in row.cells().enumerate() {
                let spelled = connect::spell(value, &mut scratch);
                let utc = spelled.filter(|_| chunks.collector.fields[column].value_type == ValueType::TimestampTz);
                chunks.collector.push(column, utc.and_then(in_utc).as_deref().or(spelled));
            }
            chunks.pass_on().await?;
        }
        Ok(())
    }
}

/// The first result of a batch, once the whole batch has succeeded.
pub async fn texts(results: QueryStream<'_>) -> tiberius::Result<Vec<Vec<String>>> {
    let mut scratch = Vec::new();
    let mut text =
        |value| String::from_utf8_lossy(connect::spell(&value, &mut scratch).unwrap_or_default()).into_owned();
    let rows = results.into_results().await?.into_iter().next().unwrap_or_default();
    Ok(rows.into_iter().map(|row: Row| row.into_iter().map(&mut text).collect()).collect())
}

fn numbered(sql: &str) -> String {
    let mut pieces = sql.split('?');
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.zip(1..).fold(first, |sql, (piece, number)| format!("{sql}@P{number}{piece}")) + ";"
}

fn bound<'a>(parameters: &'a [&str]) -> Vec<&'a dyn ToSql> {
    parameters.iter().map(|text| text as &dyn ToSql).collect()
}

/// A stream's spelling of a `datetimeoffset` that the sink wrote.
fn in_utc(spelled: &[u8]) -> Option<Vec<u8>> {
    let (micros, mut out) = (text::parse_timestamp(spelled.strip_suffix(b" +00:00")?, false)?, Vec::new());
    text::write_timestamp(micros, true, &mut out);
    Some(out)
}
