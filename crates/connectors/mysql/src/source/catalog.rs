//! Reads the shapes of tables from `information_schema`, and says between which places in the log it did so.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use rowtide_core::{Action, Error, Result, TableName};

use super::binlog::Coordinates;
use super::session::{Session, unreadable};
use super::shape::{Field, Link, Shape};
use super::sql::{self, Context};
use crate::connect::{literal, quote_table};
use crate::types::Family;
use crate::wire::Texts;

/// Their rows live in memory or elsewhere, and change with no event.
const UNLOGGED_ENGINES: [&str; 8] =
    ["MEMORY", "BLACKHOLE", "FEDERATED", "MRG_MYISAM", "CONNECT", "SPIDER", "S3", "SEQUENCE"];
const NO_SUCH_TABLE: u16 = 1146;

pub type Descriptions = BTreeMap<TableName, Described>;

/// It shows all DDL before `from` and none after `to`. Of a table with DDL between them it says nothing sure.
#[derive(Clone)]
pub struct Catalog {
    pub from: Coordinates,
    pub to: Coordinates,
    /// The selected tables, and those from which a cascade can reach them.
    pub tables: Arc<Descriptions>,
}

#[derive(Clone, Default, PartialEq)]
pub struct Described {
    pub shape: Shape,
    pub refusal: Option<Error>,
    /// A table on which the user needs SELECT, if that would lift the refusal.
    pub unreadable: Option<TableName>,
    has_foreign_keys: bool,
}

impl Session {
    pub async fn catalog(&mut self) -> Result<Catalog> {
        let end = self.settled_end().await?;
        let settings = self.settings.clone();
        let mut wanted: BTreeSet<TableName> =
            self.list().await?.into_iter().filter(|name| settings.selects(name)).collect();
        let (mut tables, mut asked) = (Descriptions::new(), BTreeSet::new());
        while !wanted.is_empty() {
            let mut found = self.describe(&wanted).await?;
            for (name, described) in found.iter_mut().filter(|(_, described)| described.has_foreign_keys) {
                described.shape.links = self.links(name).await?;
            }
            asked.append(&mut wanted);
            let parents = found.values().flat_map(|described| &described.shape.links).map(|link| &link.parent);
            wanted = parents.filter(|parent| !asked.contains(*parent)).cloned().collect();
            tables.append(&mut found);
        }
        for (name, described) in &mut tables {
            if !end.logs(&name.namespace) {
                described.refusal = Some(
                    Error::attention("the server leaves its database out of the binary log")
                        .cure("change binlog_do_db or binlog_ignore_db, and restart the server"),
                );
            }
            for field in &described.shape.fields {
                settings.charsets.load(&mut self.wire, &field.charset).await?;
            }
        }
        let mut hidden = HashSet::new();
        for name in asked {
            if !end.logs(&name.namespace) || (!tables.contains_key(&name) && self.definition(&name).await.is_err()) {
                hidden.insert(name);
            }
        }
        let is_captured =
            |name: &TableName| settings.selects(name) && tables.get(name).is_some_and(|table| table.refusal.is_none());
        let complete = |(name, described): (&TableName, &Described)| {
            let mut described = described.clone();
            if is_captured(name) {
                described.add_distant_links(&tables, &is_captured);
                described.refuse_hidden_parents(&hidden);
            }
            (name.clone(), described)
        };
        let tables = Arc::new(tables.iter().map(complete).collect());
        Ok(Catalog { from: end.at, to: self.end().await?.at, tables })
    }

    /// Every table and view that the user can see.
    pub async fn list(&mut self) -> Result<Vec<TableName>> {
        let sql = "SELECT table_schema, table_name FROM information_schema.tables \
            WHERE table_schema NOT IN ('mysql', 'information_schema', 'performance_schema', 'sys')";
        Ok(self.wire.texts(sql).await?.iter().map(|row| self.table_name(&row[0], &row[1])).collect())
    }

    /// Those of these that are tables, without their foreign keys.
    pub async fn describe(&mut self, names: &BTreeSet<TableName>) -> Result<Descriptions> {
        let mut found = Descriptions::new();
        for group in Vec::from_iter(names).chunk_by(|one, next| one.namespace == next.namespace) {
            let (database, list) =
                (&group[0].namespace, Vec::from_iter(group.iter().map(|table| literal(&table.name))));
            let of_tables =
                format!("WHERE table_schema = {} AND table_name IN ({})", literal(database), list.join(", "));
            let queries = [
                ("table_type, engine", "tables", "AND table_type IN ('BASE TABLE', 'SYSTEM VERSIONED')"),
                (
                    "column_name, column_type, character_set_name, is_nullable, generation_expression, column_key, privileges",
                    "columns",
                    "ORDER BY ordinal_position",
                ),
                ("index_name, column_name, collation", "statistics", "AND non_unique = 0 ORDER BY seq_in_index"),
                ("1", "key_column_usage", "AND referenced_table_name IS NOT NULL"),
            ];
            let queries = queries[..if self.logs_cascades() { 3 } else { 4 }].iter().map(|(cells, view, rest)| {
                format!("SELECT table_name, {cells} FROM information_schema.{view} {of_tables} {rest}")
            });
            let mut facts: BTreeMap<TableName, [Texts; 4]> = BTreeMap::new();
            for (place, rows) in self.wire.results(&Vec::from_iter(queries).join("; ")).await?.into_iter().enumerate() {
                rows.into_iter()
                    .for_each(|row| facts.entry(self.table_name(database, &row[0])).or_default()[place].push(row));
            }
            let facts = facts.into_iter().filter(|(name, facts)| names.contains(name) && !facts[0].is_empty());
            found.extend(facts.map(|(name, facts)| (name.clone(), Described::new(name, &facts))));
        }
        Ok(found)
    }

    /// The estimated rows and bytes.
    pub async fn size(&mut self, table: &TableName) -> Result<(u64, u64)> {
        let (database, name) = (literal(&table.namespace), literal(&table.name));
        let sql = format!(
            "SELECT table_rows, data_length FROM information_schema.tables WHERE table_schema = {database} AND table_name = {name}"
        );
        let cells = self.wire.texts(&sql).await?.concat();
        let number = |place: usize| cells.get(place).and_then(|cell| cell.parse().ok()).unwrap_or(0);
        Ok((number(0), number(1)))
    }

    /// `None` if there is no such table.
    async fn definition(&mut self, table: &TableName) -> Result<Option<String>> {
        match self.wire.texts(&format!("SHOW CREATE TABLE {}", quote_table(table))).await {
            Err(_) if [NO_SUCH_TABLE, 1049].contains(&self.wire.last_error) => Ok(None),
            rows => Ok(rows?.concat().into_iter().nth(1)),
        }
    }

    async fn links(&mut self, table: &TableName) -> Result<Vec<Link>> {
        let Some(definition) = self.definition(table).await? else { return Ok(Vec::new()) };
        let links = sql::foreign_keys(&definition, Context { database: &table.namespace, ..self.context() });
        links.ok_or_else(|| unreadable(&format!("definition of {table}")))
    }

    fn table_name(&self, database: &str, name: &str) -> TableName {
        let context = self.context();
        TableName::new(context.fold(database.into()), context.fold(name.into()))
    }
}

impl Described {
    fn new(name: TableName, [table, columns, indexes, foreign_keys]: &[Texts; 4]) -> Self {
        let field = |row: &Vec<String>| Field {
            name: row[1].clone(),
            // MariaDB adds `COMPRESSED` and the like in a comment.
            sql_type: row[2]
                .strip_suffix("*/")
                .and_then(|text| text.rsplit_once(" /*"))
                .map_or(&*row[2], |parts| parts.0)
                .into(),
            charset: row[3].clone(),
            is_nullable: row[4] == "YES",
            expression: row[5].clone(),
        };
        let mut shape = Shape { fields: columns.iter().map(field).collect(), ..Shape::default() };
        // With no primary key the server takes a unique one for it, marks its columns, and logs rows by it.
        let marked: BTreeSet<usize> = (0..columns.len()).filter(|place| columns[*place][6] == "PRI").collect();
        for index in ["PRIMARY"].into_iter().chain(BTreeSet::from_iter(indexes.iter().map(|row| row[1].as_str()))) {
            let parts =
                indexes.iter().filter(|row| row[1] == index).map(|row| Some((shape.find(&row[2])?, row[3] == "D")));
            let key: Vec<(usize, bool)> = parts.collect::<Option<_>>().unwrap_or_default();
            if shape.key.is_empty() && !key.is_empty() && BTreeSet::from_iter(key.iter().map(|part| part.0)) == marked {
                (shape.key, shape.index) = (key, index.into());
            }
        }

        let (quoted, engine) = (quote_table(&name), table[0][2].to_uppercase());
        let is_unknown = |field: &&Field| match field.parsed_type().family() {
            Some(Family::Enum | Family::Set) => field.charset == "binary",
            family => family.is_none(),
        };
        let mut unreadable = None;
        let fault = if columns.is_empty() || columns.iter().any(|row| !row[7].contains("select")) {
            unreadable = Some(name);
            Some(("the user may not read it".into(), format!("grant SELECT on {quoted} to the url's user")))
        } else if table[0][1] == "SYSTEM VERSIONED" {
            Some(("it is system-versioned".into(), "take it out of `tables`".into()))
        } else if UNLOGGED_ENGINES.contains(&engine.as_str()) {
            Some((
                format!("the rows of a {engine} table change with no event"),
                format!("ALTER TABLE {quoted} ENGINE = InnoDB;"),
            ))
        } else if shape.key.is_empty() && engine != "INNODB" {
            let cure = format!("give it a primary key, or: ALTER TABLE {quoted} ENGINE = InnoDB;");
            Some((format!("it has no key, and {engine} has no snapshots"), cure))
        } else if let Some(row) =
            columns.iter().find(|row| row[2].ends_with("5.3 */") || row[2].ends_with("5.5 binary format */"))
        {
            Some((
                format!("the column {:?} is stored in an old format", row[1]),
                format!("ALTER TABLE {quoted} FORCE;"),
            ))
        } else if shape.key.iter().any(|(place, _)| shape.fields[*place].labels().contains(&None)) {
            Some((
                "its key has a label that the catalog cannot spell".into(),
                "take emoji and `?` out of the labels".into(),
            ))
        } else {
            shape.fields.iter().find(is_unknown).map(|field| {
                let message = format!("the type of the column {:?} is not supported", field.name);
                (message, "change the type, or take the table out of `tables`".into())
            })
        };
        let refusal = fault.map(|(message, cure): (String, String)| Error::attention(message).cure(cure));
        Self { shape, refusal, unreadable, has_foreign_keys: !foreign_keys.is_empty() }
    }

    /// Adds the foreign keys whose actions reach the table by way of tables that are not captured.
    fn add_distant_links(&mut self, tables: &Descriptions, is_captured: &impl Fn(&TableName) -> bool) {
        let (links, mut next) = (&mut self.shape.links, 0);
        while let Some(near) = links.get(next).cloned() {
            next += 1;
            let parent = tables.get(&near.parent).filter(|_| !is_captured(&near.parent));
            for far in parent.iter().flat_map(|parent| &parent.shape.links) {
                let moves =
                    near.on_update.is_some() && far.columns.iter().any(|column| near.parent_columns.contains(column));
                let on_delete = far
                    .on_delete
                    .filter(|action| if *action == Action::Cascade { near.on_delete.is_some() } else { moves });
                let link =
                    Link { columns: Vec::new(), on_delete, on_update: far.on_update.filter(|_| moves), ..far.clone() };
                if link.on_delete.or(link.on_update).is_some() && !links.contains(&link) {
                    links.push(link);
                }
            }
        }
    }

    fn refuse_hidden_parents(&mut self, hidden: &HashSet<TableName>) {
        if let Some(Link { parent, .. }) = self.shape.links.iter().find(|link| hidden.contains(&link.parent)) {
            let message = format!("a foreign key action can change its rows from {parent}, which Rowtide cannot watch");
            let cure = format!("grant SELECT on {} to the url's user, and log its database", quote_table(parent));
            (self.refusal, self.unreadable) = (Some(Error::attention(message).cure(cure)), Some(parent.clone()));
        }
    }
}
