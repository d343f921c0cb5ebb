//! The application: transactions and migrations that depend on nothing but the seed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;
use rowtide_core::{Column, ColumnId, TableId, ValueType};

use crate::database::{CHILD, Change, Commit, Database, LARGE, LogKind, Relation, Row, TABLES, WIDE};

/// Few, so that changes meet each other and the scans.
const IDS: u32 = 40;
const PARTS: u32 = 10;

pub struct Traffic {
    rng: Rng,
    /// Tells every version of a keyed row, and every column and table, from all others.
    serial: u32,
    /// The source's clock, in microseconds.
    pub time: i64,
}

impl Traffic {
    pub fn new(rng: Rng) -> Self {
        Self { rng, serial: 10, time: 1_800_000_000_000_000 }
    }

    pub fn transact(&mut self, database: &mut Database) {
        let (mut after, mut changes) = (database.now().to_vec(), Vec::new());
        let mut may_cascade = database.log == LogKind::Minimal;
        for _ in 0..if self.rng.u8(..10) == 0 { 25 } else { self.rng.usize(1..5) } {
            let table = self.rng.usize(..TABLES.len());
            let relation = Arc::make_mut(&mut after[table]);
            let cascades = table == CHILD && self.rng.u8(..10) == 0 && std::mem::take(&mut may_cascade);
            changes.push((table, if cascades { self.cascade(relation) } else { self.change(relation) }));
        }
        self.time += self.rng.i64(0..2000);
        database.commit(Commit { changes, after, time: self.time }, self.rng.u8(..3) == 0);
        let oldest = database.last().saturating_sub(self.rng.usize(..12));
        database.hidden.retain(|number| *number >= oldest);
        database.readable = database.readable.max(oldest);
    }

    /// Says what it did.
    pub fn migrate(&mut self, database: &mut Database) -> String {
        let (mut after, index, serial) = (database.now().to_vec(), self.rng.usize(..TABLES.len()), self.next_serial());
        let Relation { table, rows } = Arc::make_mut(&mut after[index]);
        let is_unique = rows.iter().map(|row| &row["id"]).collect::<BTreeSet<_>>().len() == rows.len();
        let name = format!("added_{serial}");
        let (what, rewrites) = match self.rng.u8(..8) {
            0..3 if is_unique => {
                let keys: [&[u32]; 4] = [&[1], &[1], &[2, 1], &[]];
                table.key = keys[self.rng.usize(..keys.len())].iter().copied().map(ColumnId).collect();
                ("set the key of", false)
            }
            3 if table.columns.len() > 4 => {
                let dropped = table.columns.remove(4).name;
                rows.iter_mut().for_each(|row| drop(Arc::make_mut(row).remove(&dropped)));
                ("dropped a column of", false)
            }
            4 => {
                table.id = TableId(serial.into());
                rows.truncate(rows.len() / 2);
                ("swapped another table for", false)
            }
            5 => {
                table.columns.push(Column::new(serial, &name, ValueType::Text, "text"));
                rows.iter_mut().for_each(|row| drop(Arc::make_mut(row).insert(name.clone(), "default".into())));
                ("added a column with a default to", true)
            }
            _ => {
                table.columns.push(Column::new(serial, &name, ValueType::Text, "text"));
                ("added a column to", false)
            }
        };
        table.detail = serial.to_string();
        let said = format!("{what} {} {:?} in transaction {}", table.name, table.key, database.last() + 1);
        database.commit(Commit { changes: vec![(index, Change::Reshape { rewrites })], after, time: self.time }, false);
        said
    }

    fn change(&mut self, relation: &mut Relation) -> Change {
        if self.rng.u16(..400) == 0 {
            return Change::Truncate(std::mem::take(&mut relation.rows));
        }
        let (id, other_id) = (self.rng.u32(..IDS).to_string(), self.rng.u32(..IDS).to_string());
        let find = |id: &String| relation.rows.iter().find(|row| row["id"] == *id).cloned();
        let (old, new) = match (find(&id), self.rng.u8(..10)) {
            (None, _) => (None, Some(self.write(relation, &Row::default(), id))),
            (old, 0..2) => (old, None),
            (twin, 2) if relation.table.key.is_empty() => (None, twin),
            (Some(old), choice) => {
                let id = if choice < 5 && find(&other_id).is_none() { other_id } else { id };
                (Some(old.clone()), Some(self.write(relation, &old, id)))
            }
        };
        relation.replace(old.as_ref(), new.clone());
        Change::Row { old, new }
    }

    fn cascade(&mut self, relation: &mut Relation) -> Change {
        let from = self.rng.u32(..PARTS);
        let to = self.rng.bool().then(|| ((from + self.rng.u32(1..PARTS)) % PARTS).to_string());
        let (from, mut rows) = (from.to_string(), Vec::new());
        for old in relation.rows.clone().into_iter().filter(|row| row["part"] == from) {
            let new =
                to.clone().map(|to| Row::new(BTreeMap::clone(&old).into_iter().chain([("part".into(), to)]).collect()));
            relation.replace(Some(&old), new.clone());
            rows.push((old, new));
        }
        Change::Cascade { from, to, rows }
    }

    fn write(&mut self, relation: &Relation, old: &Row, id: String) -> Row {
        let (mut row, serial) = (BTreeMap::clone(old), self.next_serial());
        row.insert("id".into(), id);
        // One that does not fit widens the column.
        let amount = if self.rng.u16(..1500) == 0 { format!("{serial}.5") } else { serial.to_string() };
        row.insert("amount".into(), amount);
        if old.is_empty() || self.rng.u8(..4) == 0 {
            row.insert("part".into(), self.rng.u32(..PARTS).to_string());
            let lengths = [8, 8, LARGE, WIDE, WIDE, WIDE];
            let length = if relation.table.name.name == "documents" { self.rng.choice(lengths).unwrap() } else { 8 };
            row.insert("body".into(), format!("{serial:08}{}", ".".repeat(length - 8)));
            for column in &relation.table.columns[4..] {
                match self.rng.bool() {
                    true => row.insert(column.name.clone(), serial.to_string()),
                    false => row.remove(&column.name),
                };
            }
        }
        row.into()
    }

    fn next_serial(&mut self) -> u32 {
        self.serial += 1;
        self.serial
    }
}
