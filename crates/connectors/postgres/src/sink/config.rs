//! The `[sinks.NAME]` section, and the names that it gives to tables.

use rowtide_core::{Error, Result, Secret, StreamSchema, TableName};
use serde::Deserialize;

use super::ledger;

/// Postgres cuts longer names short, which could make two of them one.
const NAME_BYTES: usize = 63;

/// Keeps a table equal to each stream's latest view.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SinkConfig {
    /// The database to write to: `postgres://user:password@host:5432/database`.
    pub url: Secret,
    /// Each table's schema and name, in which `{source}`, `{schema}` and `{table}` stand for the stream's.
    #[serde(default = "default_table")]
    pub table: String,
    /// What to do with a table that holds rows Rowtide did not write.
    #[serde(default)]
    pub existing: Existing,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Existing {
    /// Stop, and change nothing.
    #[default]
    Refuse,
    /// Keep the rows, except where the stream has the same key.
    Merge,
    /// Delete the rows.
    Replace,
}

fn default_table() -> String {
    "{schema}.{table}".into()
}

/// Split before it is filled in, so that a dot or a brace in a source's name stays part of that name.
#[derive(Clone)]
pub(super) struct Template(TableName);

impl Template {
    pub fn parse(text: &str) -> Result<Self> {
        let valid = |part: &str| !part.is_empty() && fill(part, ["", "", ""]).is_some();
        match text.split_once('.') {
            Some((namespace, name)) if valid(namespace) && valid(name) => Ok(Self(TableName::new(namespace, name))),
            _ => Err(Error::usage(format!("table = {text:?} is not a name template")).cure(
                "give a schema, a dot and a name, using only {source}, {schema} and {table}: \"copy.{schema}_{table}\"",
            )),
        }
    }

    /// The stream's table, if Postgres can hold the stream there.
    pub fn table(&self, schema: &StreamSchema) -> Result<TableName> {
        let values = [schema.source.as_str(), &schema.table.namespace, &schema.table.name];
        let [namespace, name] = [&self.0.namespace, &self.0.name].map(|part| fill(part, values).unwrap_or_default());
        let mut names = [&namespace, &name].into_iter().chain(schema.columns.iter().map(|column| &column.name));
        let fault = match names.find(|name| name.len() > NAME_BYTES) {
            Some(name) => format!("the name {name} is longer than the {NAME_BYTES} bytes that Postgres allows"),
            None if namespace == ledger::SCHEMA => format!("the schema {namespace} is kept for Rowtide's own tables"),
            None if schema.key.is_empty() => "it has no key".into(),
            None => return Ok(TableName::new(&namespace, &name)),
        };
        Err(Error::attention(format!("stream {} cannot be written: {fault}", schema.name()))
            .cure("change that at the source or with the sink's `table` template, or leave it out of `streams`"))
    }
}

fn fill(template: &str, [source, schema, table]: [&str; 3]) -> Option<String> {
    let mut pieces = template.split('{');
    let mut filled = pieces.next()?.to_owned();
    for piece in pieces {
        let (placeholder, text) = piece.split_once('}')?;
        filled += match placeholder {
            "source" => source,
            "schema" => schema,
            "table" => table,
            _ => return None,
        };
        filled += text;
    }
    Some(filled)
}
