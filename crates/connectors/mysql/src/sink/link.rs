//! One connection of the sink.

use async_trait::async_trait;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Params, Row, Value};
use rowtide_core::text::Values;
use rowtide_core::{Error, Result, Rows, StreamSchema, TableName, ValueType};
use rowtide_relational::portable::{Chunks, Connection, Layout};
use rowtide_relational::{Claim, Found, Held, Net, unalterable};

use super::{catalog, columns, shape, write};
use crate::connect::{Endpoint, classify, quote, quote_table};
use crate::types::SqlType;

/// Strict, so that nothing is cut short, and yet open to every date that a source can hold. A lock that does not come
/// is retried by the runner.
const SETTINGS: &str = "SET sql_mode = 'STRICT_ALL_TABLES,ALLOW_INVALID_DATES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION', \
    sql_notes = 1, completion_type = NO_CHAIN, lock_wait_timeout = 30, innodb_lock_wait_timeout = 30; \
    SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED";

pub struct Link {
    pub conn: Conn,
    pub is_mariadb: bool,
}

impl Link {
    pub async fn connect(endpoint: &Endpoint) -> Result<Self> {
        let mut link = Self { conn: endpoint.connect().await?, is_mariadb: false };
        link.run(SETTINGS).await?;
        link.is_mariadb = link.value("SELECT VERSION()", &[]).await?.contains("MariaDB");
        Ok(link)
    }

    pub async fn run(&mut self, sql: &str) -> Result<()> {
        self.conn.query_drop(sql).await.map_err(classify)
    }

    /// The first value of a query, or nothing.
    pub async fn value(&mut self, sql: &str, parameters: &[&str]) -> Result<String> {
        Ok(self.select(sql, parameters).await?.into_iter().flatten().next().unwrap_or_default())
    }

    pub async fn has_ledger(&mut self, database: &str) -> Result<bool> {
        Ok(self.describe(&TableName::new(database, "_rowtide_tables")).await?.is_some())
    }

    /// Takes a lock that lasts until it is released or the connection ends.
    pub async fn lock(&mut self, name: &str) -> Result<()> {
        match self.value("SELECT GET_LOCK(?, 30)", &[name]).await?.as_str() {
            "1" => Ok(()),
            _ => Err(Error::transient("another connection of a Rowtide sink has not let go of its lock")),
        }
    }

    /// Compares text as bytes, trailing blanks included.
    pub fn exact_collation(&self) -> &'static str {
        if self.is_mariadb { "utf8mb4_nopad_bin" } else { "utf8mb4_0900_bin" }
    }
}

#[async_trait]
impl Connection for Link {
    async fn execute(&mut self, sql: &str, parameters: &[&str]) -> Result<u64> {
        self.conn.exec_drop(sql, positional(parameters)).await.map_err(classify)?;
        Ok(self.conn.affected_rows())
    }

    async fn select(&mut self, sql: &str, parameters: &[&str]) -> Result<Vec<Vec<String>>> {
        let text = |value| match value {
            Value::NULL => String::new(),
            Value::Bytes(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            number => number.as_sql(false),
        };
        let rows: Vec<Row> = self.conn.exec(sql, positional(parameters)).await.map_err(classify)?;
        Ok(rows.into_iter().map(|row| row.unwrap().into_iter().map(text).collect()).collect())
    }

    async fn describe(&mut self, table: &TableName) -> Result<Option<Found>> {
        catalog::describe(self, table).await
    }

    async fn has_rows(&mut self, table: &TableName) -> Result<bool> {
        let any = self.conn.query_first(format!("SELECT 1 FROM {} LIMIT 1", quote_table(table))).await;
        any.map(|row: Option<Row>| row.is_some()).map_err(classify)
    }

    fn columns(&self, schema: &StreamSchema, claim: &Claim) -> Vec<Held> {
        columns::fit(self, schema, claim)
    }

    fn misfit(&self, values: Values, row: usize) -> Option<&'static str> {
        let float = match values {
            Values::Float32(floats) => floats[row].into(),
            Values::Float64(floats) => floats[row],
            _ => return None,
        };
        (self.is_mariadb && float == 0.0 && float.is_sign_negative()).then_some("negative zero")
    }

    async fn add_column(&mut self, table: &TableName, column: &Held, after: &str) -> Result<()> {
        let alter =
            format!("ALTER TABLE {} ADD {} AFTER {}", quote_table(table), shape::define(column, false), quote(after));
        self.run(&alter).await.map_err(|error| unalterable(error, &format!("table {table}")))
    }

    async fn apply(&mut self, layout: &Layout, rows: &Rows, net: &Net) -> Result<()> {
        write::apply(self, layout, rows, net).await
    }

    async fn read(&mut self, table: &TableName, chunks: &mut Chunks) -> Result<()> {
        let list = chunks.collector.list(|held| SqlType::parse(&held.sql_type).select(&quote(&held.name)));
        let query = format!("SELECT {list} FROM {}", quote_table(table));
        let (mut result, mut scratch) = (self.conn.query_iter(query).await.map_err(classify)?, Vec::new());
        while let Some(row) = result.next().await.map_err(classify)? {
            for column in 0..row.len() {
                let value_type = chunks.collector.fields[column].value_type;
                let text = match &row[column] {
                    Value::Bytes(printed) => Some(respell(printed, value_type, &mut scratch)),
                    _ => None,
                };
                chunks.collector.push(column, text);
            }
            chunks.pass_on().await?;
        }
        Ok(())
    }
}

fn positional(parameters: &[&str]) -> Params {
    parameters.iter().map(|text| Value::from(*text)).collect::<Vec<_>>().into()
}

/// From the server's spelling to a stream's, which also matters for a date that is on no calendar.
#[inline]
fn respell<'a>(printed: &'a [u8], value_type: ValueType, out: &'a mut Vec<u8>) -> &'a [u8] {
    out.clear();
    match (value_type, printed) {
        (ValueType::Bool, b"0") => return b"false",
        (ValueType::Bool, b"1") => return b"true",
        (ValueType::Bytes, _) => {
            out.extend_from_slice(b"\\x");
            out.extend_from_slice(hex::encode(printed).as_bytes());
        }
        (ValueType::Timestamp | ValueType::TimestampTz, _) => {
            out.extend_from_slice(printed);
            while printed.contains(&b'.') && out.pop_if(|byte| *byte == b'0').is_some() {}
            out.pop_if(|byte| *byte == b'.');
            out.extend_from_slice(if value_type == ValueType::TimestampTz { b"+00" } else { b"" });
        }
        _ => return printed,
    }
    out
}
