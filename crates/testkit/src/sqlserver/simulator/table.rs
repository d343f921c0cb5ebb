//! A table: its shape, and its rows in the order of their key. A copy of one is cheap.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use sqlparser::ast::Expr;

use super::value::{Label, Sort, Type, Value};
use super::{Result, fault};

/// A value for each column. In a table with no primary key, a row's own number follows them.
pub type Row = Arc<[Value]>;
pub type Key = Vec<Sort>;
/// What an open transaction has written. `None` is a delete.
pub type Overlay = BTreeMap<Key, Option<Row>>;

#[derive(Clone, Default)]
pub struct Table {
    pub id: i32,
    pub schema: String,
    pub name: String,
    /// The session that a temporary table belongs to.
    pub owner: Option<u64>,
    pub columns: Arc<Vec<Column>>,
    pub last_column: i32,
    pub indexes: Vec<Index>,
    /// Where the primary key's columns are.
    pub key: Vec<usize>,
    pub rows: Arc<BTreeMap<Key, Row>>,
    pub overlay: Arc<Overlay>,
    pub modified: i64,
    /// The id of each partition.
    pub partitions: Vec<i64>,
}

#[derive(Clone)]
pub struct Column {
    pub id: i32,
    pub name: String,
    pub own: Type,
    pub is_nullable: bool,
    pub is_identity: bool,
    pub is_masked: bool,
    pub default: Option<Expr>,
    pub computed: Option<Expr>,
    /// By address, the rows that were there when it was added with a default. The log has null for them.
    pub unwritten: Arc<HashMap<usize, Row>>,
}

/// A unique index.
#[derive(Clone)]
pub struct Index {
    pub name: String,
    pub is_primary: bool,
    /// Column ids, and whether each descends.
    pub columns: Vec<(i32, bool)>,
}

impl Column {
    pub fn new(name: &str, own: Type) -> Self {
        let (name, own, unwritten) = (name.into(), Type { label: Label::Column, ..own }, Arc::default());
        Self {
            id: 0,
            name,
            own,
            is_nullable: true,
            is_identity: false,
            is_masked: false,
            default: None,
            computed: None,
            unwritten,
        }
    }

    /// From `name type, name type`.
    pub fn list(columns: &str) -> Vec<Self> {
        let column = |text: &str| {
            let (name, own) = text.trim().split_once(' ').expect("a name and a type");
            Self::new(name, Type::parse(own).expect("a type"))
        };
        columns.split(", ").map(column).collect()
    }
}

impl Table {
    /// Rows that are made for one statement, such as a view's.
    pub fn of(columns: Vec<Column>, rows: impl IntoIterator<Item = Vec<Value>>) -> Self {
        let rows = rows.into_iter().zip(0..).map(|(row, number)| (vec![Sort::Number(number)], row.into()));
        Self { columns: columns.into(), rows: Arc::new(rows.collect()), ..Self::default() }
    }

    pub fn add_column(&mut self, column: Column) -> Result<()> {
        if self.position(&column.name).is_ok() {
            return Err(fault(2705, format!("Column name '{}' is specified more than once.", column.name)));
        }
        self.last_column += 1;
        Arc::make_mut(&mut self.columns).push(Column { id: self.last_column, ..column });
        Ok(())
    }

    pub fn position(&self, name: &str) -> Result<usize> {
        let found = self.columns.iter().position(|column| column.name == name);
        found.ok_or_else(|| fault(207, format!("Invalid column name '{name}'.")))
    }

    pub fn positions(&self, index: &Index) -> Vec<usize> {
        index.columns.iter().filter_map(|(id, _)| self.columns.iter().position(|column| column.id == *id)).collect()
    }

    pub fn key_of(&self, row: &[Value]) -> Key {
        match self.key.is_empty() {
            true => vec![Sort::Number(row[self.columns.len()].number().expect("the row's number"))],
            false => self.sorts(&self.key, row),
        }
    }

    pub fn sorts(&self, columns: &[usize], row: &[Value]) -> Key {
        columns.iter().map(|index| self.columns[*index].own.sort(&row[*index])).collect()
    }

    pub fn has(&self, key: &Key) -> bool {
        self.overlay.get(key).map_or_else(|| self.rows.contains_key(key), Option::is_some)
    }

    /// The rows from a key on, as the overlay leaves them.
    pub fn scan(&self, from: Key) -> impl Iterator<Item = (&Key, &Row)> {
        let (mut rows, mut written) =
            (self.rows.range(from.clone()..).peekable(), self.overlay.range(from..).peekable());
        std::iter::from_fn(move || {
            loop {
                let Some((key, row)) = written.next_if(|(key, _)| rows.peek().is_none_or(|(next, _)| key <= next))
                else {
                    return rows.next();
                };
                rows.next_if(|(next, _)| *next == key);
                if let Some(row) = row {
                    return Some((key, row));
                }
            }
        })
    }

    /// The committed row with the highest key.
    pub fn last(&self) -> Option<&Row> {
        self.rows.values().next_back()
    }

    pub fn apply(&mut self, overlay: &Overlay) {
        for (key, row) in overlay {
            match row {
                Some(row) => Arc::make_mut(&mut self.rows).insert(key.clone(), row.clone()),
                None => Arc::make_mut(&mut self.rows).remove(key),
            };
        }
    }

    /// Each row's values, for DDL to change and put back with `refill`.
    pub fn values(&self) -> Vec<Vec<Value>> {
        self.scan(Key::new()).map(|(_, row)| row[..self.columns.len()].to_vec()).collect()
    }

    pub fn refill(&mut self, rows: Vec<Vec<Value>>) -> Result<()> {
        self.key =
            self.indexes.iter().find(|index| index.is_primary).map(|key| self.positions(key)).unwrap_or_default();
        let count = rows.len() as i64;
        let rows = rows.into_iter().zip(-count..).map(|(mut row, number)| {
            row.extend(self.key.is_empty().then_some(Value::from(number)));
            (self.key_of(&row), Row::from(row))
        });
        (self.rows, self.overlay) = (Arc::new(rows.collect()), Arc::default());
        if self.rows.len() as i64 != count {
            return Err(fault(1505, "A duplicate key was found."));
        }
        self.rows.values().try_for_each(|row| self.check_nulls(row))?;
        self.check_unique(self.rows.values())
    }

    pub fn check_nulls(&self, row: &[Value]) -> Result<()> {
        match self.columns.iter().zip(row).find(|(column, value)| !column.is_nullable && **value == Value::Null) {
            Some((column, _)) => {
                Err(fault(515, format!("Cannot insert the value NULL into column '{}'.", column.name)))
            }
            None => Ok(()),
        }
    }

    /// Checks the indexes other than the primary key.
    pub fn check_unique<'a>(&self, rows: impl Iterator<Item = &'a Row>) -> Result<()> {
        let others: Vec<&Index> = self.indexes.iter().filter(|index| !index.is_primary).collect();
        let rows: Vec<&Row> = rows.take(if others.is_empty() { 0 } else { usize::MAX }).collect();
        for index in others {
            let (columns, mut seen) = (self.positions(index), std::collections::BTreeSet::new());
            if let Some(row) = rows.iter().find(|row| !seen.insert(self.sorts(&columns, row))) {
                return Err(fault(2601, format!("Cannot insert duplicate key ({}).", row[columns[0]].string())));
            }
        }
        Ok(())
    }
}
