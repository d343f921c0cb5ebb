//! Reads a table in the order of its key, one short statement at a time, holding no snapshot and no lasting lock.
//!
//! A chunk shows at least what the capture job had captured before it was read, and perhaps more. Whatever more it shows
//! also arrives from the change table as a whole row, so the stream is exact once capture has passed the last chunk.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use rowtide_core::{Chunk, ColumnBuilder, Error, Key, Result, Scan, Table, ValueType};
use tiberius::{ColumnData, ToSql};

use super::config::Settings;
use super::decode::Cells;
use super::page::{BATCH_BYTES, Page, first_rows};
use super::position::{Lsn, SeenUpTo};
use super::relation::{Attribute, Relation};
use super::session::{Get, Session};
use crate::connect::{push_as, quote, quote_table, spell};

/// A statement takes at most 2,100 parameters, and one with many alternatives is slow to compile.
const PARAMETERS_AT_ONCE: usize = 500;
/// The stream announces a new shape only when the capture job has reached it, so asking again at once is no use.
const AFTER_DDL: Duration = Duration::from_millis(250);

pub struct TableScan {
    pub session: Session,
    pub table: Table,
    /// `None` if the table is not as it was described.
    pub source: Option<Source>,
    page_rows: usize,
}

pub struct Source {
    pub name: String,
    pub select: String,
    modified: i64,
    pub rows: u64,
    key: Vec<KeyPart>,
}

struct KeyPart {
    column: String,
    descends: bool,
    /// A parameter in the column's own type and collation, with `{}` for its name. Only the server can compare keys.
    bound: String,
}

/// The rows of one chunk, while they arrive.
pub struct Collected {
    columns: Vec<(ValueType, ColumnBuilder)>,
    scratch: Vec<u8>,
}

impl TableScan {
    pub async fn open(settings: &Arc<Settings>, table: &Table) -> Result<Self> {
        let (reported, id) = (*settings.reported.lock(), table.id.0 as i32);
        let mut session = Session::connect(settings).await?;
        if session.facts.is_replica && session.newest_lsn().await? < reported {
            return Err(Error::transient("the replica is behind the changes that were already read"));
        }
        let relation = Relation::read(&mut session, &[id]).await?.remove(&id);
        // The stream learns of a new policy only when it next reads the catalog.
        if relation.as_ref().is_some_and(|own| own.hides_rows) {
            return Err(super::describe::hidden_rows().within(&table.name));
        }
        let has_large = relation.iter().flat_map(|own| &own.columns).any(|column| column.sql_type.is_large());
        let source = relation.and_then(|relation| Source::new(&relation, table));
        Ok(Self { session, table: table.clone(), source, page_rows: first_rows(has_large) })
    }

    /// Whether the table is still the one that the statements were made for. A cast to an old type would cut values.
    pub async fn is_unchanged(&mut self) -> Result<bool> {
        let sql = "SELECT modify_date FROM sys.tables WHERE object_id = @P1";
        let found = self.session.rows(sql, &[&(self.table.id.0 as i32)]).await?;
        let modified = found.first().map(|row| row.time(0)).transpose()?;
        let is_unchanged = self.source.as_ref().is_some_and(|source| Some(source.modified) == modified);
        if !is_unchanged {
            tokio::time::sleep(AFTER_DDL).await;
        }
        Ok(is_unchanged)
    }

    /// The first `top` rows that pass a filter, whose parameters are key values.
    async fn read(&mut self, filter: &str, values: &[&String], top: usize) -> Result<Option<(Chunk, Page)>> {
        let Some(source) = &self.source else { return self.is_unchanged().await.map(|_| None) };
        let order =
            source.key.iter().map(|part| format!("{}{}", part.column, if part.descends { " DESC" } else { "" }));
        let (Source { select, name, .. }, order) = (source, order.collect::<Vec<_>>().join(", "));
        let sql = format!("SELECT TOP (@P1) {select} FROM {name} {filter} ORDER BY {order}");
        let key = self.table.key_indexes();
        let values: Vec<Bound> =
            values.iter().zip(key.iter().cycle()).map(|(text, index)| self.bind(*index, text)).collect();
        let count = top as i64;
        let parameters: Vec<&dyn ToSql> =
            [&count as _].into_iter().chain(values.iter().map(|value| value as _)).collect();

        let (seen, read_at) = (self.session.newest_lsn().await?, self.session.now().await?);
        let (mut page, mut rows, mut last) = (Page::new(top, BATCH_BYTES), Collected::new(&self.table), None);
        let keep = |cells: Cells, _| {
            rows.push(&cells);
            last = Some(cells);
            Ok(())
        };
        let outcome = page.read(&mut self.session, &sql, &parameters, keep).await;
        if !self.is_unchanged().await? {
            return Ok(None);
        }
        outcome?;
        let text = |cell| String::from_utf8_lossy(spell(cell, &mut Vec::new()).unwrap_or_default()).into_owned();
        let cursor: Option<Key> = last.as_ref().map(|cells| key.iter().map(|index| text(&cells[*index])).collect());
        let cursor = cursor.filter(|_| page.has_more());
        if self.session.settings.endpoint.replaces_invalid_text
            && cursor.iter().flatten().any(|text| text.contains('\u{fffd}'))
        {
            return Err(Error::attention("a key is not valid Unicode, so the scan cannot go on from it")
                .cure("correct that key"));
        }
        let estimated_rows = self.source.as_ref().map_or(0, |source| source.rows);
        Ok(Some((Chunk { cursor, estimated_rows, ..rows.finish(seen, read_at)? }, page)))
    }

    fn bind(&self, column: usize, text: &str) -> Bound {
        let bytes = text.strip_prefix("\\x").filter(|_| self.table.columns[column].value_type == ValueType::Bytes);
        Bound(match bytes.and_then(|digits| hex::decode(digits).ok()) {
            Some(bytes) => ColumnData::Binary(Some(bytes.into())),
            None => ColumnData::String(Some(text.to_string().into())),
        })
    }

    /// The comparison of one key column with a parameter, counted from zero.
    fn compare(&self, part: usize, is_after: bool, parameter: usize) -> String {
        let Some(KeyPart { column, descends, bound }) = self.source.as_ref().map(|source| &source.key[part]) else {
            return String::new();
        };
        let sign = if !is_after {
            "="
        } else if *descends {
            "<"
        } else {
            ">"
        };
        format!("{column} {sign} {}", bound.replacen("{}", &format!("@P{}", parameter + 2), 1))
    }
}

#[async_trait]
impl Scan for TableScan {
    async fn next(&mut self, after: Option<&Key>) -> Result<Option<Chunk>> {
        let values: Vec<&String> = after.into_iter().flatten().collect();
        let range = |last: usize| {
            let parts: Vec<String> = (0..=last).map(|part| self.compare(part, part == last, part)).collect();
            format!("({})", parts.join(" AND "))
        };
        let ranges: Vec<String> = (0..values.len()).rev().map(range).collect();
        let filter = if ranges.is_empty() { String::new() } else { format!("WHERE {}", ranges.join(" OR ")) };
        let Some((chunk, page)) = self.read(&filter, &values, self.page_rows).await? else { return Ok(None) };
        self.page_rows = page.next_rows();
        Ok(Some(chunk))
    }

    async fn fetch(&mut self, keys: &[Key]) -> Result<Option<Chunk>> {
        let width = self.table.key.len();
        let mut count = keys.len().min(PARAMETERS_AT_ONCE / width);
        loop {
            let equal = |key: usize| {
                let parts: Vec<String> = (0..width).map(|part| self.compare(part, false, key * width + part)).collect();
                format!("({})", parts.join(" AND "))
            };
            let filter = format!("WHERE {}", (0..count).map(equal).collect::<Vec<_>>().join(" OR "));
            let values: Vec<&String> = keys[..count].iter().flatten().collect();
            match self.read(&filter, &values, count + 1).await? {
                Some((_, page)) if page.is_cut() => count = page.next_rows().min(count / 2),
                read => return Ok(read.map(|(chunk, _)| Chunk { keys_read: count, ..chunk })),
            }
        }
    }
}

impl Source {
    fn new(relation: &Relation, table: &Table) -> Option<Self> {
        let own = table.columns.iter().map(|column| {
            relation.column(column.id.0 as i32).filter(|own| own.sql_type.value_type() == column.value_type)
        });
        let own: Vec<&Attribute> = own.collect::<Option<_>>()?;
        let is_the_key =
            |key: &&Vec<(i32, bool)>| key.iter().map(|(id, _)| *id as u32).eq(table.key.iter().map(|id| id.0));
        let index = if table.key.is_empty() { &Vec::new() } else { relation.keys.iter().find(is_the_key)? };
        let part = |(id, descends): &(i32, bool)| {
            let Attribute { name, sql_type, collation, .. } = relation.column(*id)?;
            let collate = if collation.is_empty() { String::new() } else { format!(" COLLATE {collation}") };
            let sql_type = if sql_type.name == "rowversion" { "binary(8)".into() } else { sql_type.to_string() };
            let bound = format!("CAST({{}}{collate} AS {sql_type})");
            Some(KeyPart { column: format!("t.{}", quote(name)), descends: *descends, bound })
        };
        let select: Vec<String> = own.iter().map(|column| column.sql_type.select(&quote(&column.name))).collect();
        Some(Self {
            name: format!("{} AS t", quote_table(&relation.name)),
            select: select.join(", "),
            modified: relation.modified,
            rows: relation.rows,
            key: index.iter().map(part).collect::<Option<_>>()?,
        })
    }
}

impl Collected {
    pub fn new(table: &Table) -> Self {
        let columns =
            table.columns.iter().map(|column| (column.value_type, ColumnBuilder::new(column.value_type))).collect();
        Self { columns, scratch: Vec::new() }
    }

    pub fn push(&mut self, cells: &Cells) {
        for (value, (held_as, column)) in cells.iter().zip(&mut self.columns) {
            push_as(value, *held_as, column, &mut self.scratch);
        }
    }

    pub fn finish(self, seen: Lsn, read_at: i64) -> Result<Chunk> {
        let values = self.columns.into_iter().map(|(_, column)| column.finish()).collect::<Result<_>>()?;
        let snapshot = Box::new(SeenUpTo::from(seen));
        Ok(Chunk { values, cursor: None, keys_read: 0, snapshot, read_at, estimated_rows: 0 })
    }
}

struct Bound(ColumnData<'static>);

impl ToSql for Bound {
    fn to_sql(&self) -> ColumnData<'_> {
        self.0.clone()
    }
}
