//! One open sink: its transaction, and the tables declared to it.
//!
//! DDL commits by itself, so it runs on a second connection, and a table takes its new shape before the progress gets
//! there. The ledger says so, as `pending`. Rows of an earlier version that come again after a crash are written to the
//! new shape by column id, and those of an earlier generation are dropped, since its successor is about to be loaded.
//!
//! The record of a new shape is stored first, under a new mark, and the DDL puts that mark on the table. So whatever a
//! crash leaves, the record that the table points to describes it.
//!
//! DDL would wait for ever on a table that the open transaction has written to. That transaction is therefore undone
//! first, and made again afterwards.

use async_trait::async_trait;
use foldhash::{HashMap, HashSet};
use rowtide_core::{Error, Result, Rows, Sink, StreamSchema, TableName, failpoint};
use rowtide_relational::portable::ledger::{self, Lease};
use rowtide_relational::portable::{self, Connection, Layout, stream};
use rowtide_relational::{Claim, Held, Pending, Plan, Policy, Record, Start, unalterable};

use super::link::Link;
use super::{MySqlSink, catalog, shape};
use crate::connect::{quote, quote_table};

/// A larger transaction is not kept. If it has to be made again, the runner does that in a new session.
const JOURNAL_BYTES: usize = 32 << 20;

pub struct Session {
    policy: Policy,
    main: Link,
    side: Link,
    lease: Lease,
    /// By source and source table. `None` while the table has the shape of a later generation.
    tables: HashMap<(String, TableName), Option<Layout>>,
    open: Transaction,
    /// The tables whose load the next commit ends.
    loading: HashSet<TableName>,
    /// The pending records that it catches up with.
    reached: HashMap<TableName, Record>,
}

#[derive(Default)]
struct Transaction {
    touched: HashSet<TableName>,
    journal: Vec<Step>,
    bytes: usize,
}

enum Step {
    Empty(TableName),
    Write(Box<Rows>),
}

#[async_trait]
impl Sink for Session {
    async fn declare(&mut self, schema: &StreamSchema, reload: bool) -> Result<()> {
        let name = self.policy.table(schema)?;
        // Two sinks must not both adopt a table.
        let lock = format!("rowtide {}", ledger::digest(&name));
        self.side.lock(&lock).await?;
        let claim = portable::claim(&mut self.side, &self.policy, schema, reload).await?;
        let (empties, undone) = (claim.start == Start::Empty && claim.found.is_some(), &mut None);
        if reload {
            self.loading.insert(name.clone());
        }
        let layout = match claim.current.as_ref().and_then(|record| record.pending) {
            Some(Pending { generation, emptied: true, .. })
                if generation == schema.stream && !self.loading.contains(&name) =>
            {
                let message = format!("table {name} was emptied for a load that did not finish");
                return Err(Error::attention(message).cure(self.policy.reload_cure()));
            }
            Some(Pending { generation, version, .. }) if (generation, version) > (schema.stream, schema.version) => {
                (generation == schema.stream).then(|| Layout::new(name.clone(), schema, claim.held()))
            }
            _ => Some(Layout::new(name.clone(), schema, &self.reshape(claim, schema, undone).await?)),
        };
        self.side.value("SELECT RELEASE_LOCK(?)", &[&lock]).await?;
        self.tables.insert(stream(schema), layout);
        if undone.as_ref().is_some_and(|undone| undone.bytes > JOURNAL_BYTES) {
            return Err(Error::transient(format!(
                "table {name} was altered in a long transaction, which starts again"
            )));
        }
        for step in undone.take().into_iter().flat_map(|undone| undone.journal) {
            self.take(step).await?;
        }
        if empties { self.take(Step::Empty(name)).await } else { Ok(()) }
    }

    async fn write(&mut self, batches: &[Rows]) -> Result<()> {
        for rows in batches {
            self.take(Step::Write(Box::new(Rows { before: None, ..rows.clone() }))).await?;
        }
        Ok(())
    }

    async fn commit(&mut self, progress: &str) -> Result<()> {
        (self.open, self.loading) = Default::default();
        for record in std::mem::take(&mut self.reached).into_values() {
            ledger::save(&mut self.main, &self.policy, &Record { pending: None, ..record.clone() }, &[record]).await?;
        }
        self.lease.advance(&mut self.main, &self.policy, progress).await?;
        self.main.run("COMMIT").await
    }
}

impl Session {
    pub async fn open(sink: &MySqlSink, epoch: u64) -> Result<(Self, Option<String>)> {
        let policy = sink.policy.clone();
        let (mut main, mut side) = futures::try_join!(Link::connect(&sink.endpoint), Link::connect(&sink.endpoint))?;
        if !side.has_ledger(&sink.database).await? {
            let options = format!("ENGINE InnoDB ROW_FORMAT DYNAMIC COLLATE {}", side.exact_collation());
            for table in ledger::definitions(&policy, "varchar(255)", "longtext") {
                side.run(&format!("CREATE TABLE IF NOT EXISTS {table} {options}")).await?;
            }
        }
        ledger::progress(&mut side, &policy, Some(epoch)).await?;
        // The predecessor's connections are ended, so that neither its row locks nor its DDL can outlast it.
        let writer = ledger::digest(&[&sink.database, &policy.identity.installation, &policy.identity.name]);
        for (link, role) in [(&mut side, "shapes"), (&mut main, "rows")] {
            let lock = format!("rowtide {writer} {role}");
            if let Ok(holder) = link.value("SELECT IS_USED_LOCK(?)", &[&lock]).await?.parse::<u64>() {
                // It may have ended since, or be another user's. Either way the lock decides.
                let _ = link.run(&format!("KILL {holder}")).await;
            }
            link.lock(&lock).await?;
        }
        let (lease, progress) = Lease::take(&mut main, &policy, epoch).await?;
        main.run("SET autocommit = 0").await?;
        let (tables, open, loading, reached) = Default::default();
        Ok((Self { policy, main, side, lease, tables, open, loading, reached }, progress))
    }

    /// Returns the table's columns, and leaves in `undone` a transaction that had to be rolled back.
    async fn reshape(
        &mut self,
        mut claim: Claim,
        schema: &StreamSchema,
        undone: &mut Option<Transaction>,
    ) -> Result<Vec<Held>> {
        let (columns, name) = (self.side.columns(schema, &claim), claim.name.clone());
        let plan = Plan::new(&claim, schema, &columns)?;
        // The old rows might not fit the new shape, and then they cannot wait for the commit.
        let (alters, empties_now) = (plan.alters(), plan.empties && (plan.adds_key || !plan.retypes.is_empty()));
        let kept = claim.current.as_ref().filter(|_| !alters).map(|record| record.relation.clone());
        let mut record = claim.record(kept.clone().unwrap_or_else(|| format!("{:016x}", fastrand::u64(..))), columns);
        if claim.current.as_ref() == Some(&record) {
            return Ok(record.columns);
        }
        let was_emptied = claim.current.as_ref().and_then(|old| old.pending).is_some_and(|old| old.emptied);
        let pending =
            Pending { generation: schema.stream, version: schema.version, emptied: empties_now || was_emptied };
        record.pending = Some(pending);
        ledger::save(&mut self.side, &self.policy, &record, &claim.records).await?;
        if kept.is_none() {
            if self.open.touched.contains(&name) {
                self.main.run("ROLLBACK").await?;
                *undone = Some(std::mem::take(&mut self.open));
            }
            if empties_now {
                if let Some(old) = claim.current.clone() {
                    let old = Record { pending: Some(Pending { version: 0, ..pending }), ..old };
                    ledger::save(&mut self.side, &self.policy, &old, &claim.records).await?;
                }
                self.side.run(&format!("DELETE FROM {}", quote_table(&name))).await?;
            }
            portable::prepare_widening(&mut self.side, &self.policy, &mut claim, schema, &record.columns).await?;
            failpoint::reach("before_sink_ddl")?;
            self.alter(&claim, schema, &record).await.map_err(|error| unalterable(error, &format!("table {name}")))?;
            failpoint::reach("after_sink_ddl")?;
        }
        ledger::prune(&mut self.side, &self.policy, &record, &claim.records).await?;
        self.reached.insert(name, record.clone());
        Ok(record.columns)
    }

    async fn alter(&mut self, claim: &Claim, schema: &StreamSchema, record: &Record) -> Result<()> {
        let (plan, name) = (Plan::new(claim, schema, &record.columns)?, &claim.name);
        let exists = "SELECT 1 FROM information_schema.schemata WHERE schema_name = ?";
        if plan.creates && self.side.value(exists, &[&name.namespace]).await?.is_empty() {
            self.side.run(&format!("CREATE DATABASE IF NOT EXISTS {}", quote(&name.namespace))).await?;
        }
        let comment = catalog::marked_comment(&mut self.side, name, &record.relation).await?;
        self.side.run(&shape::statement(&plan, claim, &record.columns, &comment)).await
    }

    async fn take(&mut self, step: Step) -> Result<()> {
        let table = match &step {
            Step::Empty(table) => {
                // TRUNCATE is DDL.
                self.main.run(&format!("DELETE FROM {}", quote_table(table))).await?;
                table
            }
            Step::Write(rows) => {
                let layout =
                    self.tables.get(&stream(&rows.schema)).ok_or_else(|| portable::undeclared(&rows.schema))?;
                let Some(layout) = layout.as_ref().filter(|layout| layout.schema.stream <= rows.schema.stream) else {
                    return Ok(());
                };
                layout.write(&mut self.main, &self.policy, rows).await?;
                self.open.bytes += rows.bytes();
                &layout.table
            }
        };
        if !self.open.touched.contains(table) {
            self.open.touched.insert(table.clone());
        }
        self.open.journal.push(step);
        if self.open.bytes > JOURNAL_BYTES {
            self.open.journal.clear();
        }
        Ok(())
    }
}
