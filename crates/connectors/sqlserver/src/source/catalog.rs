//! The selected tables and their capture instances, as they are now.

use std::collections::{BTreeMap, HashMap};

use rowtide_core::{Result, TableName};
use rowtide_relational::Record;

use super::position::Lsn;
use super::relation::{Attribute, Relation};
use super::session::{Facts, Get, Session};
use super::statement::Statement;

const TABLES: &str = "SELECT t.object_id, s.name, t.name FROM sys.tables AS t \
    JOIN sys.schemas AS s ON s.schema_id = t.schema_id WHERE t.is_ms_shipped = 0 ORDER BY s.name, t.name";

const INSTANCES: &str = "SELECT object_id, source_object_id, capture_instance, create_date, partition_switch \
        FROM cdc.change_tables ORDER BY create_date, object_id; \
    SELECT object_id, column_name, column_id, column_ordinal FROM cdc.captured_columns \
        ORDER BY object_id, column_ordinal";

const STAMPS: &str = "SELECT i.object_id, i.start_lsn, c.modify_date, t.modify_date FROM cdc.change_tables AS i \
    LEFT JOIN sys.tables AS c ON c.object_id = i.object_id LEFT JOIN sys.tables AS t ON t.object_id = i.source_object_id";

const DDL: &str = "SELECT source_object_id, object_id, ddl_lsn, required_column_update, ddl_command \
    FROM cdc.ddl_history WHERE ddl_lsn > @P1 ORDER BY ddl_lsn";

pub struct Catalog {
    pub facts: Facts,
    pub tables: Vec<Entry>,
    /// Read before all else, so that DDL during the reading shows as a change the next time.
    pub stamps: Stamps,
    /// The user may learn the LSN of a savepoint, which the scan of a table with no key needs.
    pub sees_transactions: bool,
    /// Capture instances whose table the user cannot see.
    pub hidden: Vec<String>,
}

pub struct Entry {
    pub source: Relation,
    /// At most two, the older first.
    pub instances: Vec<Instance>,
}

pub struct Instance {
    /// The change table's object id.
    pub id: i32,
    pub name: String,
    pub created: i64,
    /// The change table has every commit from here on. `None` until the capture job has begun on it.
    pub start: Option<Lsn>,
    pub allows_switch: bool,
    /// `None` if the user may not read it.
    pub changes: Option<Relation>,
    pub captured: Vec<Captured>,
}

pub struct Captured {
    pub name: String,
    /// In the source table, which may have dropped it since.
    pub column: i32,
    /// Its bit in the update mask, from one.
    pub ordinal: i32,
}

/// By change table, all that cleanup or DDL alters. It is cheap to read, and tells when the catalog is out of date.
pub type Stamps = BTreeMap<i32, Stamp>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    pub start: Option<Lsn>,
    pub changes_modified: i64,
    source_modified: i64,
}

/// A DDL statement that the capture job has passed.
pub struct Ddl {
    pub table: i32,
    pub instance: i32,
    pub lsn: Lsn,
    pub retypes: bool,
    command: Statement,
}

impl Catalog {
    pub async fn read(session: &mut Session) -> Result<Self> {
        session.read_facts().await?;
        // Without the right to read the `cdc` schema, the tables are still listed for `check` and `init`.
        let sees_cdc = session.facts.has_cdc && session.rows_if_allowed(STAMPS).await?.is_some();
        let stamps = if sees_cdc { stamps(session).await? } else { Stamps::new() };
        let (ids, mut visible) = list(session).await?;
        let mut sources = Relation::read(session, &ids).await?;
        let [listed, columns] = if sees_cdc { session.results(INSTANCES, &[]).await? } else { Default::default() };
        let mut captured: HashMap<i32, Vec<Captured>> = HashMap::new();
        for row in columns {
            let column = Captured { name: row.text(1)?, column: row.value(2)?, ordinal: row.value(3)? };
            captured.entry(row.value(0)?).or_default().push(column);
        }
        let wanted = listed.iter().filter(|row| row.value(1).is_ok_and(|source| sources.contains_key(&source)));
        let mut changes = Relation::read(session, &wanted.map(|row| row.value(0)).collect::<Result<Vec<_>>>()?).await?;
        let (mut instances, mut hidden) = (HashMap::<i32, Vec<Instance>>::new(), Vec::new());
        visible.sort_unstable();
        for row in listed {
            let (id, source, name) = (row.value(0)?, row.value(1)?, row.text(2)?);
            hidden.extend(visible.binary_search(&source).is_err().then(|| name.clone()));
            instances.entry(source).or_default().push(Instance {
                id,
                name,
                created: row.time(3)?,
                start: stamps.get(&id).and_then(|stamp| stamp.start),
                allows_switch: row.value(4)?,
                changes: changes.remove(&id),
                captured: captured.remove(&id).unwrap_or_default(),
            });
        }
        let entry =
            |id| Some(Entry { source: sources.remove(id)?, instances: instances.remove(id).unwrap_or_default() });
        let tables: Vec<Entry> = ids.iter().filter_map(entry).collect();
        let probe = "SELECT TOP 1 transaction_id FROM sys.dm_tran_database_transactions";
        let sees_transactions = session.facts.allows_snapshots && session.rows_if_allowed(probe).await?.is_some();
        Ok(Self { facts: session.facts.clone(), tables, stamps, sees_transactions, hidden })
    }
}

impl Entry {
    /// The columns whose changes an instance does not record. Computed ones are never recorded.
    pub fn uncaptured(&self, instance: &Instance) -> Vec<&Attribute> {
        let is_captured = |column: &Attribute| instance.captured.iter().any(|captured| captured.column == column.id);
        self.source.columns.iter().filter(|column| !column.is_computed && !is_captured(column)).collect()
    }
}

impl Ddl {
    /// The statements after a place.
    pub async fn read(session: &mut Session, after: Lsn) -> Result<Vec<Self>> {
        let read = |row: &tiberius::Row| {
            let (table, instance, lsn, retypes) = (row.value(0)?, row.value(1)?, row.value(2)?, row.value(3)?);
            Ok(Self { table, instance, lsn, retypes, command: Statement::new(row.value(4)?) })
        };
        session.rows(DDL, &[&after]).await?.iter().map(read).collect()
    }

    pub fn switches(&self) -> bool {
        self.command.switches()
    }

    pub fn drops(&self, column: &str) -> bool {
        self.command.drops(column)
    }
}

/// The ids of the selected tables, and of all that the user sees. The copies that this installation's own sinks keep
/// in the database are not selected, or each would be copied again.
async fn list(session: &mut Session) -> Result<(Vec<i32>, Vec<i32>)> {
    let (mut selected, mut visible) = (Vec::new(), Vec::new());
    let (ledger, mut copies) = (TableName::new("dbo", "_rowtide_tables"), Vec::new());
    for row in session.rows(TABLES, &[]).await? {
        let (id, name) = (row.value::<i32>(0)?, TableName::new(row.text(1)?, row.text(2)?));
        let is_selected = session.settings.tables.as_ref().is_none_or(|globs| globs.matches(&name.to_string()));
        visible.push(id);
        selected.extend((is_selected && !name.name.starts_with("_rowtide")).then_some(id));
        if name == ledger {
            for row in session.rows("SELECT record FROM dbo._rowtide_tables", &[]).await? {
                let record = serde_json::from_str::<Record>(row.value(0)?).ok();
                copies.extend(record.filter(|record| record.owner.installation == session.settings.installation));
            }
        }
    }
    selected.retain(|id| !copies.iter().any(|copy| copy.relation == id.to_string()));
    Ok((selected, visible))
}

pub async fn stamps(session: &mut Session) -> Result<Stamps> {
    let read = |row: &tiberius::Row| {
        let start = Some(row.value(1)?).filter(|start| *start != Lsn::default());
        Ok((row.value(0)?, Stamp { start, changes_modified: row.time(2)?, source_modified: row.time(3)? }))
    };
    session.rows(STAMPS, &[]).await?.iter().map(read).collect()
}
