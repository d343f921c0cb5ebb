//! The model of a source database, which remembers every state that it has had.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::ArrayRef;
use fastrand::Rng;
use rowtide_core::text::Cells;
use rowtide_core::{Column, ColumnBuilder, ColumnId, Key, Operation, Rows, Table, TableId, TableName, ValueType};

pub const TABLES: [&str; 3] = ["accounts", "documents", "events"];
/// A body of this length is stored out of line, but is too short for the runner to index its row beforehand.
pub const LARGE: usize = 600;
pub const WIDE: usize = 1200;

/// The text of each column that is not null, by name. No name is used twice.
pub type Row = Arc<BTreeMap<String, String>>;

pub struct Database {
    /// A transaction's number is its id and its position. The first only creates the tables.
    pub history: Vec<Commit>,
    /// In the log, and not yet visible to snapshots.
    pub hidden: BTreeSet<usize>,
    /// The log can be read this far.
    pub readable: usize,
    /// It cannot be read from before this.
    pub lost_until: usize,
    pub acknowledged: usize,
    /// A log either trails the commits, or leaves out unchanged large values.
    pub trails: bool,
}

pub struct Commit {
    pub changes: Vec<(usize, Change)>,
    pub after: Vec<Arc<Relation>>,
    pub time: i64,
}

#[derive(Clone)]
pub struct Relation {
    pub table: Table,
    pub rows: Vec<Row>,
}

pub enum Change {
    Row { old: Option<Row>, new: Option<Row> },
    Truncate(Vec<Row>),
    Reshape { rewrites: bool },
}

/// One row of the log.
pub struct Logged {
    pub operation: Operation,
    pub row: Row,
    pub omits_body: bool,
}

impl Database {
    pub fn new(rng: &mut Rng) -> Self {
        let trails = rng.u8(..3) == 0;
        let create = |(index, name): (usize, &str)| {
            let columns = vec![
                Column::new(1, "id", ValueType::Int64, "bigint"),
                Column::new(2, "part", ValueType::Int32, "integer"),
                Column::new(3, "amount", ValueType::Int32, "integer"),
                Column::new(4, "body", ValueType::Text, "text"),
            ];
            let table = Table {
                id: TableId(index as u64),
                database: "model".into(),
                name: TableName::new("public", name),
                columns,
                key: if name == "events" { Vec::new() } else { vec![ColumnId(1)] },
                types: Vec::new(),
                omits_large_values: name == "documents" && !trails,
                detail: String::new(),
            };
            Arc::new(Relation { table, rows: Vec::new() })
        };
        let first =
            Commit { changes: Vec::new(), after: TABLES.into_iter().enumerate().map(create).collect(), time: 0 };
        Self { history: vec![first], hidden: BTreeSet::new(), readable: 0, lost_until: 0, acknowledged: 0, trails }
    }

    pub fn last(&self) -> usize {
        self.history.len() - 1
    }

    pub fn now(&self) -> &[Arc<Relation>] {
        &self.history[self.last()].after
    }

    /// A transaction keeps its locks until it is visible, so those that it waited for are visible by now.
    pub fn commit(&mut self, commit: Commit, is_hidden: bool) {
        let locks = commit.locks();
        let is_apart =
            |other: &Commit| locks.as_ref().zip(other.locks()).is_some_and(|(own, its)| own.is_disjoint(&its));
        self.hidden.retain(|number| is_apart(&self.history[*number]));
        self.history.push(commit);
        self.hidden.extend((is_hidden && locks.is_some()).then_some(self.last()));
        if !self.trails {
            self.readable = self.last();
        }
    }

    /// A table as a snapshot taken now sees it.
    pub fn visible(&self, index: usize) -> Relation {
        let mut relation = Relation::clone(&self.now()[index]);
        for (table, change) in self.hidden.iter().flat_map(|number| self.history[*number].changes.iter().rev()) {
            if let (true, Change::Row { old, new }) = (*table == index, change) {
                relation.replace(new.as_ref(), old.clone());
            }
        }
        relation
    }
}

impl Commit {
    /// `None` if it locks a whole table.
    fn locks(&self) -> Option<BTreeSet<(usize, String)>> {
        let mut locks = BTreeSet::new();
        for (table, change) in &self.changes {
            let Change::Row { old, new } = change else { return None };
            locks.extend(old.iter().chain(new).map(|row| (*table, row["id"].clone())));
        }
        Some(locks)
    }
}

impl Relation {
    pub fn replace(&mut self, old: Option<&Row>, new: Option<Row>) {
        if let Some(old) = old {
            self.rows.swap_remove(self.rows.iter().position(|row| row == old).unwrap());
        }
        self.rows.extend(new);
    }
}

impl Change {
    /// The rows that a stream is to hold for this change.
    pub fn logged(&self, table: &Table) -> Vec<Logged> {
        let whole = |operation, row: &Row| Logged { operation, row: row.clone(), omits_body: false };
        match self {
            Self::Row { old: Some(old), new: Some(new) } => {
                let is_kept = new.get("body").is_some_and(|body| body.len() >= LARGE && old.get("body") == Some(body));
                let omits_body = is_kept && table.omits_large_values && !table.key.is_empty();
                match !table.key.is_empty() && key(table, old) == key(table, new) {
                    true => vec![Logged { omits_body, ..whole(Operation::Update, new) }],
                    false => {
                        vec![whole(Operation::Delete, old), Logged { omits_body, ..whole(Operation::Insert, new) }]
                    }
                }
            }
            Self::Row { old: Some(old), .. } => vec![whole(Operation::Delete, old)],
            Self::Row { new, .. } => new.iter().map(|new| whole(Operation::Insert, new)).collect(),
            Self::Truncate(rows) => rows.iter().map(|row| whole(Operation::Delete, row)).collect(),
            Self::Reshape { .. } => Vec::new(),
        }
    }
}

pub fn index_of(name: &TableName) -> usize {
    TABLES.iter().position(|own| *own == name.name).unwrap()
}

pub fn key(table: &Table, row: &Row) -> Key {
    table.key_indexes().into_iter().map(|index| row[&table.columns[index].name].clone()).collect()
}

pub fn to_arrays(columns: &[Column], rows: &[Row]) -> Vec<ArrayRef> {
    let array = |column: &Column| {
        let mut builder = ColumnBuilder::new(column.stored_type());
        rows.iter().for_each(|row| builder.push(row.get(&column.name).map(String::as_bytes)));
        builder.finish().unwrap()
    };
    columns.iter().map(array).collect()
}

/// Each row with its key.
pub fn from_rows(rows: &Rows) -> Vec<(Key, Row)> {
    let (key, cells) = (rows.key_cells(), rows.values.iter().map(|array| Cells::new(array)).collect::<Vec<_>>());
    let values = |row| {
        let columns = rows.schema.columns.iter().zip(&cells);
        Arc::new(columns.filter_map(|(column, cells)| Some((column.name.clone(), cells.text(row)?))).collect())
    };
    (0..rows.len()).map(|row| (Rows::key_at(&key, row), values(row))).collect()
}
