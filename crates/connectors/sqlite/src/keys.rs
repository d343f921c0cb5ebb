//! Finds rows by the text of their key, and finds the keys that text cannot tell apart.
//!
//! SQLite lets a primary key hold NULL, and lets the number 1 and the string '1' be two keys. A stream can do neither.

use rowtide_core::{Column, Error, Key, ValueType};
use rusqlite::types::ValueRef;
use rusqlite::{CachedStatement, Row};

use crate::database::{Database, Outcome};
use crate::discover::Shape;
use crate::types::{has_text_affinity, spell};

/// Looks up rows by key text, whatever the storage class of their key.
pub struct Lookup<'a> {
    statement: CachedStatement<'a>,
    key: Vec<&'a Column>,
}

impl<'a> Lookup<'a> {
    /// Each row found has `columns`, and then the key.
    pub fn new(database: &'a Database, shape: &'a Shape, columns: &'a [Column]) -> Outcome<Self> {
        let key = key_columns(shape);
        let among = shape.key.iter().map(|(name, collation)| format!("r.{name} COLLATE {collation} IN (?, ?, ?, ?)"));
        let select = shape.select(columns.iter().chain(key.iter().copied()));
        let sql = format!("{select} WHERE {}", among.collect::<Vec<_>>().join(" AND "));
        Ok(Self { statement: database.connection.prepare_cached(&sql)?, key })
    }

    pub fn each(&mut self, key: &Key, mut found: impl FnMut(&Row) -> Outcome<()>) -> Outcome<()> {
        for (place, text) in key.iter().enumerate() {
            let number = match text.as_str() {
                "false" => Some(ValueRef::Integer(0)),
                "true" => Some(ValueRef::Integer(1)),
                _ => text.parse().map(ValueRef::Integer).or_else(|_| text.parse().map(ValueRef::Real)).ok(),
            };
            let bytes = text.strip_prefix("\\x").and_then(|digits| hex::decode(digits).ok());
            let bytes = bytes.as_deref();
            let readings = [Some(text.as_str().into()), number, bytes.map(ValueRef::Blob), bytes.map(ValueRef::Text)];
            for (at, reading) in readings.into_iter().enumerate() {
                self.statement.raw_bind_parameter(4 * place + at + 1, reading)?;
            }
        }
        let start = self.statement.column_count() - self.key.len();
        let mut rows = self.statement.raw_query();
        while let Some(row) = rows.next()? {
            // Affinity and collation make SQLite match more than the exact text.
            if text_of(&self.key, &values(row, start..start + key.len())?).as_ref() == Some(key) {
                found(row)?;
            }
        }
        Ok(())
    }
}

/// Whether a value is of the common sort that no other value in its column can be mistaken for.
#[inline]
pub fn is_plain(value: ValueRef, column: &Column) -> bool {
    match value {
        ValueRef::Integer(_) => column.value_type == ValueType::Int64,
        ValueRef::Text(text) => has_text_affinity(&column.source_type) && !text.starts_with(b"\\x"),
        _ => false,
    }
}

/// Whether the table has a row with a different key that reads the same as this one.
pub fn has_twin(lookup: &mut Lookup, key: &[ValueRef]) -> Outcome<bool> {
    let Some(text) = text_of(&lookup.key, key) else { return Ok(false) };
    let mut twin = false;
    lookup.each(&text, |row| {
        twin |= values(row, 0..key.len())? != key;
        Ok(())
    })?;
    Ok(twin)
}

/// Why the table's present keys cannot be those of a stream.
pub fn fault(database: &Database, shape: &Shape) -> Outcome<Option<Error>> {
    if shape.keyed_by_rowid {
        return Ok(None);
    }
    let table = shape.table.name.quoted();
    for (name, collation) in &shape.key {
        let column = format!("r.{name} COLLATE {collation}");
        if database.value(&format!("SELECT EXISTS (SELECT 1 FROM {table} AS r WHERE {column} IS NULL)"))? {
            let error = Error::attention(format!("a row has NULL in the primary key column {name}"));
            let rows = format!("SELECT * FROM {table} WHERE {name} IS NULL");
            return Ok(Some(error.cure(format!("give these rows a key, or delete them: {rows}"))));
        }
        // Values sort by storage class first, so the two ends show whether the column mixes classes.
        let class = |order| format!("(SELECT typeof(r.{name}) FROM {table} AS r ORDER BY {column} {order} LIMIT 1)");
        if !database.value::<bool>(&format!("SELECT {} IS NOT {}", class("ASC"), class("DESC")))? {
            continue;
        }
        let mut lookup = Lookup::new(database, shape, &[])?;
        let strings = format!("{} WHERE typeof(r.{name}) = 'text'", shape.select(key_columns(shape)));
        let mut strings = database.connection.prepare(&strings)?;
        let mut rows = strings.query([])?;
        while let Some(row) = rows.next()? {
            if has_twin(&mut lookup, &values(row, 0..shape.key.len())?)? {
                let message =
                    format!("two rows have keys that differ only in the storage class of {name}, as 1 and '1' do");
                let rows = format!("SELECT typeof({name}), * FROM {table}");
                return Ok(Some(
                    Error::attention(message).cure(format!("change or delete one of each such pair: {rows}")),
                ));
            }
        }
    }
    Ok(None)
}

pub fn values<'a>(row: &'a Row, places: impl Iterator<Item = usize>) -> rusqlite::Result<Vec<ValueRef<'a>>> {
    places.map(|place| row.get_ref(place)).collect()
}

fn key_columns(shape: &Shape) -> Vec<&Column> {
    shape.table.key_indexes().into_iter().map(|index| &shape.table.columns[index]).collect()
}

fn text_of(columns: &[&Column], key: &[ValueRef]) -> Option<Key> {
    let text = |(column, value): (&&Column, &ValueRef)| {
        Some(String::from_utf8_lossy(spell(*value, column.value_type, &mut Vec::new())?.0).into_owned())
    };
    columns.iter().zip(key).map(text).collect()
}
