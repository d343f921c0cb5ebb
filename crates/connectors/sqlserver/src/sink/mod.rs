//! Keeps SQL Server tables equal to streams.
//!
//! Everything between two commits is one server transaction, DDL included, which also stores the progress. So after any
//! crash the tables hold exactly what the stored progress says, and nothing is lost or applied twice.

mod check;
mod link;
mod session;
mod shape;
mod stage;
mod write;

use async_trait::async_trait;
use link::Link;
use rowtide_core::{Contents, Finding, Identity, Result, Sink, SinkConnector, StreamSchema};
use rowtide_relational::portable;
use rowtide_relational::{Engine, Guarded, Policy};
pub use rowtide_relational::{Existing, SinkConfig};
use session::Session;

use crate::connect::{Endpoint, quote_table};

pub struct SqlServerSink {
    endpoint: Endpoint,
    policy: Policy,
}

impl SqlServerSink {
    pub fn new(config: SinkConfig, identity: Identity) -> Result<Self> {
        let endpoint = Endpoint::parse(&config.url, &identity.base_dir)?;
        Ok(Self { endpoint, policy: Policy::new(Engine::SqlServer, &config, identity, None)? })
    }
}

#[async_trait]
impl SinkConnector for SqlServerSink {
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
        if !link.has_ledger().await? || link.object_id(&table).await?.is_none() {
            return Ok(None);
        }
        // With no snapshot, a lock keeps the writer off this table. Any later progress then holds for it too.
        let (level, hint) = if link.database().await?.has_snapshots {
            ("SNAPSHOT", "")
        } else {
            ("READ COMMITTED", " WITH (TABLOCK, HOLDLOCK)")
        };
        let table = quote_table(&table);
        link.run(&format!(
            "SET TRANSACTION ISOLATION LEVEL {level}; BEGIN TRANSACTION; SELECT TOP 1 1 FROM {table}{hint};"
        ))
        .await?;
        portable::read_back(link, &self.policy, schema).await
    }
}
