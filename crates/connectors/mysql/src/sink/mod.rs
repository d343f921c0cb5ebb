//! Keeps MySQL and MariaDB tables equal to streams.
//!
//! All rows between two commits are one InnoDB transaction, which also stores the progress. So after any crash the
//! tables hold the rows that the stored progress says. DDL cannot join that transaction: `session` says how a table's
//! shape runs ahead of its rows.

mod catalog;
mod check;
mod columns;
mod json;
mod link;
mod session;
mod shape;
mod write;

use async_trait::async_trait;
use link::Link;
use rowtide_core::{Contents, Error, Finding, Identity, Result, Sink, SinkConnector, StreamSchema};
use rowtide_relational::portable::{self, Connection};
use rowtide_relational::{Engine, Guarded, Policy};
pub use rowtide_relational::{Existing, SinkConfig};
use session::Session;

use crate::connect::Endpoint;

pub struct MySqlSink {
    endpoint: Endpoint,
    /// Holds the ledger, and by default the tables.
    database: String,
    policy: Policy,
}

impl MySqlSink {
    pub fn new(config: SinkConfig, identity: Identity) -> Result<Self> {
        let endpoint = Endpoint::parse(&config.url, &identity.base_dir)?;
        let database = endpoint.database.clone().ok_or_else(|| {
            Error::usage("the url names no database").cure("add the one to write to: mysql://user@host/database")
        })?;
        let policy = Policy::new(Engine::MySql, &config, identity, Some(&database))?;
        Ok(Self { endpoint, database, policy })
    }
}

#[async_trait]
impl SinkConnector for MySqlSink {
    fn holds_state(&self) -> bool {
        true
    }

    async fn check(&self, streams: &[StreamSchema]) -> Vec<Finding> {
        check::run(self, streams).await.unwrap_or_else(|error| vec![error.into()])
    }

    async fn open_sink(&self, epoch: u64) -> Result<(Box<dyn Sink>, Option<String>)> {
        let (session, progress) = Session::open(self, epoch).await?;
        Ok((Guarded::boxed(session), progress))
    }

    async fn read_back(&self, schema: &StreamSchema) -> Result<Option<Box<dyn Contents>>> {
        let (mut link, table) = (Link::connect(&self.endpoint).await?, self.policy.table(schema)?);
        if !link.has_ledger(&self.database).await? || link.describe(&table).await?.is_none() {
            return Ok(None);
        }
        link.run("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; START TRANSACTION READ ONLY").await?;
        // The first read keeps DDL off the table, and then fixes the snapshot.
        link.has_rows(&table).await?;
        portable::read_back(link, &self.policy, schema).await
    }
}
