//! A database and its open transactions.
//!
//! Readers see what is committed, as with `READ_COMMITTED_SNAPSHOT`. A writer waits for another that has written the
//! same key or holds the table, and everyone waits for open DDL.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::cdc::{Cdc, Entry, Record};
use super::table::{Key, Overlay, Table};
use super::{Result, fault};

/// Not an error of the server's: the statement has done nothing, and is to be run again.
pub const BLOCKED: u32 = 0;

#[derive(Clone, Default)]
pub struct Database {
    pub id: i32,
    pub name: String,
    pub schemas: Vec<String>,
    pub tables: BTreeMap<i32, Table>,
    /// By session.
    pub open: BTreeMap<u64, Transaction>,
    pub cdc: Option<Cdc>,
    pub allows_snapshots: bool,
    /// Each user's rights, such as `SELECT ON SCHEMA::cdc`.
    pub users: HashMap<String, BTreeSet<String>>,
    /// How many partitions each partition function and scheme makes.
    pub partitionings: HashMap<String, usize>,
    pub fork: [u8; 16],
    pub broker: [u8; 16],
    /// Each security policy's table, whether it filters, and whether it is on. Only the catalog heeds them.
    pub policies: BTreeMap<String, (i32, bool, bool)>,
    /// The last identity value of each table.
    pub identities: HashMap<i32, i64>,
    last_number: i64,
    last_lsn: u128,
}

#[derive(Clone, Default)]
pub struct Transaction {
    pub id: i64,
    pub writes: BTreeMap<i32, Arc<Overlay>>,
    /// The tables that its DDL has made, changed or dropped.
    pub altered: BTreeMap<i32, Option<Table>>,
    /// The tables on which it holds a shared lock.
    pub locked: BTreeSet<i32>,
    pub snapshot: Option<BTreeMap<i32, Table>>,
    pub savepoint: Option<u128>,
    pub log: Vec<Entry>,
}

impl Database {
    pub fn new(id: i32, name: &str) -> Self {
        let (schemas, fork) = (vec!["dbo".into()], fastrand::u128(..).to_le_bytes());
        Self {
            id,
            name: name.into(),
            schemas,
            fork,
            broker: fastrand::u128(..).to_le_bytes(),
            last_number: 1000,
            last_lsn: 0x25_0000_0d08_ff00,
            ..Self::default()
        }
    }

    /// For objects, partitions, transactions, heap rows and row versions.
    pub fn next_number(&mut self) -> i64 {
        self.last_number += 1;
        self.last_number
    }

    pub fn next_lsn(&mut self) -> u128 {
        self.last_lsn += 3;
        self.last_lsn
    }

    pub fn transaction(&mut self, session: u64) -> &mut Transaction {
        if !self.open.contains_key(&session) {
            let id = self.next_number();
            self.open.insert(session, Transaction { id, ..Transaction::default() });
        }
        self.open.get_mut(&session).expect("it was opened")
    }

    /// The tables that exist for a session.
    pub fn tables(&self, session: u64) -> impl Iterator<Item = &Table> {
        let altered = self.open.get(&session).map(|own| &own.altered);
        let unaltered =
            self.tables.values().filter(move |table| altered.is_none_or(|own| !own.contains_key(&table.id)));
        let tables = unaltered.chain(altered.into_iter().flat_map(|own| own.values().flatten()));
        tables.filter(move |table| table.owner.is_none_or(|owner| owner == session))
    }

    pub fn find(&self, session: u64, name: &[String]) -> Result<&Table> {
        let (schema, own) = split(name)?;
        let found = self.tables(session).find(|table| table.name == own && table.schema == schema);
        found.ok_or_else(|| fault(208, format!("Invalid object name '{}'.", name.join("."))))
    }

    /// A table with the rows that a session sees.
    pub fn read(&self, session: u64, name: &[String]) -> Result<Table> {
        let mut table = self.find(session, name)?.clone();
        self.wait_for(session, |other| other.altered.contains_key(&table.id))?;
        let Some(own) = self.open.get(&session) else { return Ok(table) };
        if let Some(snapshot) = own.snapshot.as_ref().filter(|_| !own.altered.contains_key(&table.id)) {
            let then = snapshot.get(&table.id).filter(|then| then.modified == table.modified);
            table =
                then.ok_or_else(|| fault(3961, "The object was modified by DDL since the snapshot began."))?.clone();
        }
        table.overlay = own.writes.get(&table.id).cloned().unwrap_or_default();
        Ok(table)
    }

    pub fn wait_for(&self, session: u64, conflicts: impl Fn(&Transaction) -> bool) -> Result<()> {
        match self.open.iter().any(|(other, transaction)| *other != session && conflicts(transaction)) {
            true => Err(fault(BLOCKED, "")),
            false => Ok(()),
        }
    }

    pub fn wait_for_keys(&self, session: u64, table: i32, keys: &Overlay) -> Result<()> {
        let has_one = |written: &Arc<Overlay>| keys.keys().any(|key: &Key| written.contains_key(key));
        self.wait_for(session, |other| other.locked.contains(&table) || other.writes.get(&table).is_some_and(has_one))
    }

    /// A table for DDL to change and `put` back.
    pub fn take(&self, session: u64, name: &[String]) -> Result<Table> {
        let mut table = self.read(session, name)?;
        self.wait_for(session, |other| other.locked.contains(&table.id) || other.writes.contains_key(&table.id))?;
        let overlay = std::mem::take(&mut table.overlay);
        table.apply(&overlay);
        Ok(table)
    }

    pub fn put(&mut self, session: u64, mut table: Table, now: i64) {
        // Each statement takes the server longer than one tick of its clock.
        table.modified = now.max(table.modified + 100_000);
        let own = self.transaction(session);
        own.writes.remove(&table.id);
        own.altered.insert(table.id, Some(table));
    }

    pub fn commit(&mut self, session: u64, now: i64) {
        let Some(Transaction { id, writes, altered, log, .. }) = self.open.remove(&session) else { return };
        for (id, table) in altered {
            match table {
                Some(table) => drop(self.tables.insert(id, table)),
                None => self.drop_table(id),
            }
        }
        for (id, overlay) in writes {
            self.tables.get_mut(&id).into_iter().for_each(|table| table.apply(&overlay));
        }
        if !log.is_empty() {
            let record = Record { lsn: self.next_lsn(), transaction: id, time: now, entries: log };
            self.cdc.iter_mut().for_each(|cdc| cdc.log.push_back(record.clone()));
        }
    }

    /// Its capture instances go with it, unread changes and all.
    pub fn drop_table(&mut self, id: i32) {
        self.tables.remove(&id);
        for instance in
            self.cdc.iter_mut().flat_map(|cdc| cdc.instances.extract_if(.., |instance| instance.source == id))
        {
            self.tables.remove(&instance.id);
        }
    }

    pub fn is_tracked(&self, table: i32) -> bool {
        self.cdc.iter().flat_map(|cdc| &cdc.instances).any(|instance| instance.source == table)
    }
}

pub fn split(name: &[String]) -> Result<(&str, &str)> {
    match name {
        [own] => Ok(("dbo", own)),
        [schema, own] => Ok((schema, own)),
        _ => Err(fault(208, format!("Invalid object name '{}'.", name.join(".")))),
    }
}
