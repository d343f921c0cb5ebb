//! A connection of the source, with what it knows of its database.

use std::sync::Arc;

use rowtide_core::{Result, now_micros};
use tiberius::{ColumnData, FromSql, Row, ToSql};

use super::config::Settings;
use super::position::Lsn;
use crate::connect::{Client, classify, datetime_micros, run};

/// No right, or no such view in this edition.
const NOT_ALLOWED: [u32; 9] = [208, 229, 230, 262, 297, 300, 371, 916, 40515];

const FACTS: &str = "SELECT name, USER_NAME(), SUSER_SNAME(), is_cdc_enabled, snapshot_isolation_state, collation_name, \
    CAST(SERVERPROPERTY('EngineEdition') AS int), CAST(SERVERPROPERTY('ProductVersion') AS nvarchar(128)), \
    CAST(DATABASEPROPERTYEX(DB_NAME(), 'Updateability') AS nvarchar(128)), \
    HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'UNMASK'), \
    HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'VIEW DEFINITION'), CAST(service_broker_guid AS nvarchar(36)) \
    FROM sys.databases WHERE name = DB_NAME()";

pub struct Session {
    pub client: Client,
    pub settings: Arc<Settings>,
    pub facts: Facts,
}

#[derive(Clone, Default)]
pub struct Facts {
    pub database: String,
    pub user: String,
    pub login: String,
    pub collation: String,
    pub has_cdc: bool,
    pub allows_snapshots: bool,
    pub edition: i32,
    /// 13 is SQL Server 2016, and 16 is 2022.
    pub version: u32,
    pub is_replica: bool,
    pub may_unmask: bool,
    /// Without `VIEW DEFINITION`, the catalog silently leaves out security policies.
    pub sees_policies: bool,
    /// Made with the database, the same on its replicas, and shown to every user in every edition.
    pub broker: String,
}

impl Facts {
    pub fn is_express(&self) -> bool {
        self.edition == 4
    }

    pub fn is_azure_database(&self) -> bool {
        self.edition == 5
    }

    /// Azure SQL Database or Managed Instance, which give their version as 12 whatever they can do.
    pub fn is_azure(&self) -> bool {
        self.edition == 5 || self.edition == 8
    }
}

impl Session {
    pub async fn connect(settings: &Arc<Settings>) -> Result<Self> {
        let mut client = settings.endpoint.connect().await?;
        run(&mut client, "SET DEADLOCK_PRIORITY LOW").await?;
        let mut session = Self { client, settings: settings.clone(), facts: Facts::default() };
        session.read_facts().await?;
        Ok(session)
    }

    pub async fn read_facts(&mut self) -> Result<()> {
        for row in self.rows(FACTS, &[]).await? {
            self.facts = Facts {
                database: row.text(0)?,
                user: row.text(1)?,
                login: row.text(2)?,
                has_cdc: row.value(3)?,
                allows_snapshots: row.value::<u8>(4)? == 1,
                collation: row.text(5)?,
                edition: row.value(6)?,
                version: row.text(7)?.split('.').next().and_then(|major| major.parse().ok()).unwrap_or(0),
                is_replica: row.text(8)? == "READ_ONLY",
                may_unmask: row.value::<i32>(9)? == 1,
                sees_policies: row.value::<i32>(10)? == 1,
                broker: row.text(11)?,
            };
        }
        Ok(())
    }

    /// The rows of each statement. An error can follow rows, so nothing is returned before the answer's end.
    pub async fn results<const N: usize>(&mut self, sql: &str, parameters: &[&dyn ToSql]) -> Result<[Vec<Row>; N]> {
        let mut results = self.answer(sql, parameters).await.map_err(classify)?.into_iter();
        Ok(std::array::from_fn(|_| results.next().unwrap_or_default()))
    }

    /// The rows of all statements together.
    pub async fn rows(&mut self, sql: &str, parameters: &[&dyn ToSql]) -> Result<Vec<Row>> {
        Ok(self.answer(sql, parameters).await.map_err(classify)?.into_iter().flatten().collect())
    }

    /// `None` if this user or this edition may not read that.
    pub async fn rows_if_allowed(&mut self, sql: &str) -> Result<Option<Vec<Row>>> {
        match self.answer(sql, &[]).await {
            Err(error) if error.code().is_some_and(|code| NOT_ALLOWED.contains(&code)) => Ok(None),
            answer => Ok(Some(answer.map_err(classify)?.into_iter().flatten().collect())),
        }
    }

    /// How far the capture job has come, which is short of the log's end. Zero before its first scan.
    pub async fn newest_lsn(&mut self) -> Result<Lsn> {
        let rows = self.rows("SELECT TOP 1 start_lsn FROM cdc.lsn_time_mapping ORDER BY start_lsn DESC", &[]).await?;
        rows.first().map_or(Ok(Lsn::default()), |row| row.value(0))
    }

    /// Microseconds since 1970 on the server's clock.
    pub async fn now(&mut self) -> Result<i64> {
        self.rows("SELECT GETUTCDATE()", &[]).await?.first().map_or(Ok(now_micros()), |row| row.time(0))
    }

    async fn answer(&mut self, sql: &str, parameters: &[&dyn ToSql]) -> tiberius::Result<Vec<Vec<Row>>> {
        self.client.query(sql, parameters).await?.into_results().await
    }
}

/// Reads the catalog's values. A null is the type's default.
pub trait Get {
    fn value<'a, T: FromSql<'a> + Default>(&'a self, index: usize) -> Result<T>;

    fn text(&self, index: usize) -> Result<String> {
        self.value::<&str>(index).map(Into::into)
    }

    /// A `datetime`, in microseconds since 1970 on whatever clock it was read from.
    fn time(&self, index: usize) -> Result<i64>;
}

impl Get for Row {
    fn value<'a, T: FromSql<'a> + Default>(&'a self, index: usize) -> Result<T> {
        self.try_get(index).map(Option::unwrap_or_default).map_err(classify)
    }

    fn time(&self, index: usize) -> Result<i64> {
        match self.get_column_data(index).map_err(classify)? {
            ColumnData::DateTime(time) => Ok(time.map_or(0, datetime_micros)),
            _ => Err(classify(tiberius::error::Error::Conversion("not a datetime".into()))),
        }
    }
}
