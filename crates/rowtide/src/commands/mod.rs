//! The commands. Those that need the data folder are a [`Request`], which runs in whichever process owns it.

mod check;
#[cfg(feature = "sqlite")]
pub mod demo;
pub mod init;
mod progress;
pub mod query;
pub mod remove;
pub mod run;
mod status;
pub mod tail;

use std::sync::{Arc, OnceLock};

use rowtide_core::Result;
use rowtide_runner::{Plan, Runner, Status};
use rowtide_sql::Engine;
use rowtide_store::Store;
use serde::{Deserialize, Serialize};
use tokio::task::block_in_place;

use crate::config::Config;
use crate::socket::Reply;

#[derive(Clone, Serialize, Deserialize)]
pub enum Request {
    Check { sql: bool },
    Query(query::Query),
    Remove { source: String, dry_run: bool },
    Status { json: bool },
    Tail(tail::Tail),
}

impl Request {
    /// Returns the exit code. `config` is the caller's. The future is dropped if the caller goes away.
    pub async fn execute(self, owner: Arc<Owner>, config: Config, reply: &mut Reply) -> Result<u8> {
        match self {
            Self::Check { sql } => check::check(&owner, &config, sql, reply).await,
            Self::Query(query) => query.execute(owner, reply).await,
            Self::Remove { source, dry_run } => remove::remove(&owner, &config, &source, dry_run, reply).await,
            Self::Status { json } => status::status(&owner, &config, json, reply).await,
            Self::Tail(tail) => tail.execute(owner, reply).await,
        }
    }
}

/// The data folder, in the process that holds its lock. The lock goes with the last reference.
pub struct Owner {
    /// Made at the first query, which keeps it out of `run`'s start.
    engine: OnceLock<Result<Engine>>,
    runner: Runner,
    /// What `run` was started with. `None` in a short command.
    running: Option<(Config, Plan)>,
}

impl Owner {
    pub fn new(store: Store, running: Option<Config>) -> Result<Self> {
        let running = running.map(|config| config.plan(&store).map(|plan| (config, plan))).transpose()?;
        Ok(Self { engine: OnceLock::new(), runner: Runner::new(Arc::new(store)), running })
    }

    pub fn store(&self) -> &Store {
        self.runner.store()
    }

    /// Of what is running, or else of what the config names.
    fn status(&self, config: &Config) -> Result<Status> {
        block_in_place(|| match &self.running {
            Some((_, plan)) => self.runner.status(plan),
            None => self.runner.status(&config.plan(self.store())?),
        })
    }
}
