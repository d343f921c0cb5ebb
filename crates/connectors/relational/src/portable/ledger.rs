//! The sink's own two tables: how far each sink has come, and which stream each table belongs to.
//!
//! A writer opens by putting a random `turn` in its progress row, and each commit raises the turn that it last saw.
//! Both wait for the row's lock. So an earlier writer's commit either comes before the progress is read, or fails.

use rowtide_core::Result;
use xxhash_rust::xxh3::xxh3_128;

use super::Connection;
use crate::{Found, Owner, Policy, Record};

const OWN_ROW: &str = "installation = ? AND sink = ?";

/// The right to write, until another session opens the sink.
pub struct Lease {
    turn: i64,
}

/// The statements that create the tables. `short` must compare as bytes.
pub fn definitions(policy: &Policy, short: &str, long: &str) -> [String; 2] {
    let [progress, tables] = ["progress", "tables"].map(|table| policy.engine.ledger(table));
    [
        format!(
            "{progress} (installation {short} NOT NULL, sink {short} NOT NULL, epoch bigint NOT NULL, \
             turn bigint NOT NULL, progress {long} NULL, PRIMARY KEY (installation, sink))"
        ),
        format!(
            "{tables} (relation {short} NOT NULL, owner {short} NOT NULL, name {long} NOT NULL, \
             record {long} NOT NULL, PRIMARY KEY (relation))"
        ),
    ]
}

/// The stored progress. With an epoch, fails if a higher one has opened the sink.
pub async fn progress(connection: &mut impl Connection, policy: &Policy, epoch: Option<u64>) -> Result<Option<String>> {
    let query = format!("SELECT epoch, progress FROM {} WHERE {OWN_ROW}", policy.engine.ledger("progress"));
    let Some(mut row) = connection.select(&query, &names(policy)).await?.pop() else { return Ok(None) };
    if epoch.is_some_and(|epoch| row[0].parse().is_ok_and(|stored: u64| stored > epoch)) {
        return Err(policy.superseded());
    }
    Ok(row.pop().filter(|progress| !progress.is_empty()))
}

impl Lease {
    /// Runs outside any transaction, and returns the progress too.
    pub async fn take(connection: &mut impl Connection, policy: &Policy, epoch: u64) -> Result<(Self, Option<String>)> {
        let (table, turn) = (policy.engine.ledger("progress"), fastrand::i64(0..1 << 62));
        let update = format!("UPDATE {table} SET epoch = {epoch}, turn = {turn} WHERE {OWN_ROW} AND epoch <= {epoch}");
        if connection.execute(&update, &names(policy)).await? == 0 {
            progress(connection, policy, Some(epoch)).await?;
            let insert =
                format!("INSERT INTO {table} (installation, sink, epoch, turn) VALUES (?, ?, {epoch}, {turn})");
            connection.execute(&insert, &names(policy)).await?;
        }
        Ok((Self { turn }, progress(connection, policy, Some(epoch)).await?))
    }

    /// Stores the progress in the open transaction.
    pub async fn advance(&mut self, connection: &mut impl Connection, policy: &Policy, progress: &str) -> Result<()> {
        let (table, [installation, sink]) = (policy.engine.ledger("progress"), names(policy));
        let update = format!(
            "UPDATE {table} SET progress = ?, turn = turn + 1 WHERE {OWN_ROW} AND turn = CAST(? AS decimal(19,0))"
        );
        if connection.execute(&update, &[progress, installation, sink, &self.turn.to_string()]).await? == 0 {
            return Err(Policy::displaced());
        }
        self.turn += 1;
        Ok(())
    }
}

/// The records of this table and of this owner.
pub(super) async fn find(
    connection: &mut impl Connection,
    policy: &Policy,
    found: Option<&Found>,
    owner: &Owner,
) -> Result<Vec<Record>> {
    let query = format!("SELECT record FROM {} WHERE relation = ? OR owner = ?", policy.engine.ledger("tables"));
    let rows = connection.select(&query, &[found.map_or("", |found| &found.relation), &digest(owner)]).await?;
    rows.iter().map(|row| serde_json::from_str(&row[0]).map_err(Record::damaged)).collect()
}

/// `old` is what the claim found. If another sink has claimed the table since, the insert fails.
pub async fn save(connection: &mut impl Connection, policy: &Policy, record: &Record, old: &[Record]) -> Result<()> {
    let table = policy.engine.ledger("tables");
    let statement = match old.iter().find(|old| old.relation == record.relation) {
        Some(old) if old == record => return Ok(()),
        Some(_) => format!("UPDATE {table} SET owner = ?, name = ?, record = ? WHERE relation = ?"),
        None => format!("INSERT INTO {table} (owner, name, record, relation) VALUES (?, ?, ?, ?)"),
    };
    let json = serde_json::to_string(record).expect("plain data is valid JSON");
    connection.execute(&statement, &[&digest(&record.owner), &record.name, &json, &record.relation]).await.map(drop)
}

/// Deletes the records that this one replaces.
pub async fn prune(connection: &mut impl Connection, policy: &Policy, record: &Record, old: &[Record]) -> Result<()> {
    let delete = format!("DELETE FROM {} WHERE relation = ?", policy.engine.ledger("tables"));
    for old in old.iter().filter(|old| old.relation != record.relation && old.owner == record.owner) {
        connection.execute(&delete, &[&old.relation]).await?;
    }
    Ok(())
}

/// A short name for anything, which no collation confuses with another.
pub fn digest(value: &impl serde::Serialize) -> String {
    format!("{:032x}", xxh3_128(&serde_json::to_vec(value).expect("plain data is valid JSON")))
}

fn names(policy: &Policy) -> [&str; 2] {
    [&policy.identity.installation, &policy.identity.name]
}
