//! Reads a table back with COPY, under the snapshot that also gave the progress.

use std::pin::Pin;

use arrow::array::ArrayRef;
use async_trait::async_trait;
use futures::TryStreamExt;
use rowtide_core::{Contents, Error, Result, StreamSchema, TableName};
use rowtide_relational::{Collector, Engine, Owner};
use tokio_postgres::{Client, CopyOutStream};

use super::relation::Relation;
use super::{PostgresSink, ledger};
use crate::connect::classify;

struct Copy {
    /// Keeps the snapshot open.
    _client: Client,
    lines: Option<Pin<Box<CopyOutStream>>>,
    progress: Option<String>,
    merged: bool,
    collector: Collector,
}

pub async fn open(sink: &PostgresSink, schema: &StreamSchema) -> Result<Option<Box<dyn Contents>>> {
    let (client, name) = (sink.endpoint.connect().await?, sink.policy.table(schema)?);
    if !ledger::exists(&client).await.map_err(classify)? || Relation::find(&client, &name).await?.is_none() {
        return Ok(None);
    }
    // The lock comes before the snapshot, to which a table that is rewritten later would look empty.
    let begin = format!("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; LOCK {} IN ACCESS SHARE MODE", name.quoted());
    client.batch_execute(&begin).await.map_err(classify)?;
    let (owner, Some(relation)) = (Owner::new(&sink.policy.identity, schema), Relation::find(&client, &name).await?)
    else {
        return Ok(None);
    };
    let (records, found) = (ledger::find(&client, &name, &owner).await?, relation.found());
    let Some(record) = found.intact(Engine::Postgres, &name, &owner, &records) else {
        return Ok(None);
    };
    let collector = Collector::new(schema, record);
    let progress = ledger::progress(&client, &sink.policy.identity).await?;
    let copy = format!(
        "COPY (SELECT {} FROM {}) TO STDOUT",
        collector.list(|held| TableName::quote(&held.name)),
        relation.own_rows
    );
    let lines = Some(Box::pin(client.copy_out(&copy).await.map_err(classify)?));
    Ok(Some(Box::new(Copy { _client: client, lines, progress, merged: record.merged, collector })))
}

#[async_trait]
impl Contents for Copy {
    fn progress(&self) -> Option<&str> {
        self.progress.as_deref()
    }

    fn is_shared(&self) -> bool {
        self.merged
    }

    async fn next(&mut self) -> Result<Option<Vec<ArrayRef>>> {
        let mut plain = Vec::new();
        while !self.collector.is_full()
            && let Some(lines) = &mut self.lines
        {
            // The server sends each row as a message of its own.
            let Some(line) = lines.try_next().await.map_err(classify)? else {
                self.lines = None;
                break;
            };
            let line = line.strip_suffix(b"\n").ok_or_else(|| Error::failed("the server sent part of a row"))?;
            for (column, field) in line.split(|byte| *byte == b'\t').enumerate() {
                self.collector.push(column, (field != b"\\N").then(|| unescape(field, &mut plain)));
            }
        }
        self.collector.take()
    }
}

fn unescape<'a>(field: &'a [u8], plain: &'a mut Vec<u8>) -> &'a [u8] {
    if !field.contains(&b'\\') {
        return field;
    }
    plain.clear();
    let mut bytes = field.iter().copied();
    while let Some(byte) = bytes.next() {
        plain.push(match bytes.by_ref().take(usize::from(byte == b'\\')).next() {
            None => byte,
            Some(b'b') => 8,
            Some(b't') => 9,
            Some(b'n') => 10,
            Some(b'v') => 11,
            Some(b'f') => 12,
            Some(b'r') => 13,
            Some(other) => other,
        });
    }
    plain
}
