//! Decides whether a stream may write to a table, and what becomes of the rows that are there. Changes nothing.

use rowtide_core::{Error, Result, StreamSchema, TableName};
use tokio_postgres::Client;

use super::ledger::{Held, Owner, Record, reload_cure};
use super::{Existing, PostgresSink};
use crate::connect::{classify, literal};

const RELATION: &str = "
    SELECT c.oid, relkind::text, pg_has_role(relowner, 'USAGE'), conname::text
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace LEFT JOIN pg_constraint ON conrelid = c.oid AND contype = 'p'
    WHERE nspname = $1 AND relname = $2";

const COLUMNS: &str = "
    SELECT attname::text, atttypid, format_type(atttypid, atttypmod),
        (WITH RECURSIVE chain (id, depth) AS (
            SELECT atttypid, 0 UNION ALL
            SELECT typbasetype, depth + 1 FROM chain JOIN pg_type t ON t.oid = id AND typtype = 'd')
         SELECT format_type(id, -1) FROM chain ORDER BY depth DESC LIMIT 1),
        (SELECT format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname)
         FROM pg_index, unnest(indkey::int2[], indclass::oid[]) AS part (number, class), pg_opclass o, pg_amop, pg_operator p
         WHERE indrelid = attrelid AND indisprimary AND number = attnum AND o.oid = class AND p.oid = amopopr
           AND (amopfamily, amoplefttype, amoprighttype, amopstrategy) = (opcfamily, opcintype, opcintype, 3) LIMIT 1)
    FROM pg_attribute WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped ORDER BY attnum";

pub struct Claim {
    pub name: TableName,
    pub owner: Owner,
    pub relation: Option<Relation>,
    pub start: Start,
    /// The columns that the stream has written so far.
    pub held: Vec<Held>,
    pub merged: bool,
    /// What the ledger says of the table and of the stream.
    pub records: Vec<Record>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    /// The table holds the stream's earlier rows.
    Resume,
    /// The table is to start with no rows.
    Empty,
    /// The table keeps rows that are not the stream's.
    Merge,
}

impl Claim {
    pub async fn assess(
        client: &Client,
        sink: &PostgresSink,
        schema: &StreamSchema,
        name: TableName,
        records: Vec<Record>,
        reload: bool,
    ) -> Result<Self> {
        let (owner, relation) = (Owner::new(&sink.identity, schema), Relation::find(client, &name).await?);
        let current = records.iter().find(|record| {
            record.name == name.quoted() && relation.as_ref().is_some_and(|found| found.oid == record.relation)
        });
        if let Some(record) = current.filter(|record| record.owner != owner) {
            return Err(taken(&name, &owner, &record.owner));
        }
        let resumed = records.iter().find(|record| record.owner == owner && !record.void && !reload);
        let foreign = match (&relation, current) {
            (Some(relation), None | Some(Record { merged: true, .. })) if resumed.is_none() => {
                let any_row = format!("SELECT FROM {} LIMIT 1", relation.own_rows);
                client.execute(&any_row, &[]).await.map_err(classify)? > 0
            }
            _ => false,
        };
        let start = match (resumed, foreign, sink.existing) {
            (Some(record), ..) if current.is_none() => {
                let (stream, table) = (schema.name(), &record.name);
                let message =
                    format!("the earlier rows of {stream} went to {table}, which is gone or no longer its table");
                let cure = format!("undo that change to the table or to `table`, or {}", reload_cure(&sink.identity));
                return Err(Error::attention(message).cure(cure));
            }
            (Some(_), ..) => Start::Resume,
            (None, false, _) | (None, true, Existing::Replace) => Start::Empty,
            (None, true, Existing::Merge) => Start::Merge,
            (None, true, Existing::Refuse) => {
                return Err(Error::attention(format!("table {name} holds rows that Rowtide did not write")).cure(
                    "set existing = \"merge\" to keep them or existing = \"replace\" to delete them, \
                     or choose other names with the sink's `table` template",
                ));
            }
        };
        let merged = resumed.map_or(start == Start::Merge, |record| record.merged);
        let held = current.map(|record| record.columns.clone()).unwrap_or_default();
        Ok(Self { name, owner, relation, start, held, merged, records })
    }
}

pub fn shared(table: &TableName, first: &str, second: &str) -> Error {
    Error::attention(format!("streams {first} and {second} would share the table {table}"))
        .cure("tell them apart in the sink's `table` template, such as \"{source}_{schema}.{table}\"")
}

fn taken(table: &TableName, wanting: &Owner, Owner { installation, sink, stream }: &Owner) -> Error {
    let release = format!("DELETE FROM _rowtide._rowtide_tables WHERE name = {}", literal(&table.quoted()));
    if (installation, sink) == (&wanting.installation, &wanting.sink) {
        let error = shared(table, stream, &wanting.stream);
        let cure = format!("{}. If the first is gone for good: {release}", error.cure.as_deref().unwrap_or_default());
        return error.cure(cure);
    }
    Error::attention(format!("table {table} is written by the sink {sink} of the Rowtide installation {installation}"))
        .cure(format!("choose other names with the sink's `table` template. If that sink is gone for good: {release}"))
}

/// A table as the server has it.
pub struct Relation {
    pub oid: u32,
    /// Its name for FROM: with its partitions, and without tables that inherit from it.
    pub own_rows: String,
    /// Whether this user may alter it.
    pub owned: bool,
    pub key_constraint: Option<String>,
    pub columns: Vec<Attribute>,
}

pub struct Attribute {
    pub name: String,
    pub type_oid: u32,
    pub sql_type: String,
    /// The type under any domains, with no length or precision.
    pub base_type: String,
    /// For a column of the primary key, its index's equality. A bare `=` would miss that of an extension's type.
    pub equality: Option<String>,
}

impl Relation {
    pub async fn find(client: &Client, name: &TableName) -> Result<Option<Self>> {
        let row = client.query_opt(RELATION, &[&name.namespace, &name.name]).await.map_err(classify)?;
        let Some(row) = row else { return Ok(None) };
        let own_rows = match row.get(1) {
            "r" => format!("ONLY {}", name.quoted()),
            "p" => name.quoted(),
            _ => {
                return Err(Error::attention(format!("{name} exists and is not a table"))
                    .cure("rename it, or choose other names with the sink's `table` template"));
            }
        };
        let oid = row.get(0);
        let columns = client.query(COLUMNS, &[&oid]).await.map_err(classify)?;
        let columns = columns.iter().map(|row| Attribute {
            name: row.get(0),
            type_oid: row.get(1),
            sql_type: row.get(2),
            base_type: row.get(3),
            equality: row.get(4),
        });
        Ok(Some(Self { oid, own_rows, owned: row.get(2), key_constraint: row.get(3), columns: columns.collect() }))
    }

    pub fn column(&self, name: &str) -> Option<&Attribute> {
        self.columns.iter().find(|column| column.name == name)
    }
}
