//! Reads a table back with COPY, under the snapshot that also gave the progress.

use std::pin::Pin;

use arrow::array::ArrayRef;
use async_trait::async_trait;
use futures::TryStreamExt;
use rowtide_core::{Column, ColumnBuilder, Contents, Error, Result, StreamSchema, TableName, ValueType, text};
use tokio_postgres::{Client, CopyOutStream};

use super::PostgresSink;
use super::claim::Relation;
use super::ledger::{self, Owner, Record};
use crate::connect::classify;

const CHUNK_BYTES: usize = 4 << 20;

struct Copy {
    /// Keeps the snapshot open.
    _client: Client,
    lines: Option<Pin<Box<CopyOutStream>>>,
    progress: Option<String>,
    /// Each column, and the type in which the table spells it.
    columns: Vec<(Column, ValueType)>,
}

pub async fn open(sink: &PostgresSink, schema: &StreamSchema) -> Result<Option<Box<dyn Contents>>> {
    let (client, name) = (sink.endpoint.connect().await?, sink.template.table(schema)?);
    if !ledger::exists(&client).await.map_err(classify)? || Relation::find(&client, &name).await?.is_none() {
        return Ok(None);
    }
    // The lock comes before the snapshot, to which a table that is rewritten later would look empty.
    let begin = format!("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; LOCK {} IN ACCESS SHARE MODE", name.quoted());
    client.batch_execute(&begin).await.map_err(classify)?;
    let (owner, Some(relation)) = (Owner::new(&sink.identity, schema), Relation::find(&client, &name).await?) else {
        return Ok(None);
    };
    let records = Record::find(&client, &name, &owner).await?;
    let Some(record) = records.iter().find(|record| record.owner == owner && record.relation == relation.oid) else {
        return Ok(None);
    };
    let (mut list, mut columns) = (Vec::new(), Vec::new());
    for column in &schema.columns {
        let held = record.columns.iter().find(|held| held.id == column.id && relation.column(&held.name).is_some());
        list.push(held.map_or("NULL".into(), |held| TableName::quote(&held.name)));
        let is_text = held.is_some_and(|held| held.sql_type == "text");
        columns.push((column.clone(), if is_text { column.stored_type() } else { column.value_type }));
    }
    let progress = ledger::progress(&client, &sink.identity).await?;
    let copy = format!("COPY (SELECT {} FROM {}) TO STDOUT", list.join(", "), relation.own_rows);
    let lines = Some(Box::pin(client.copy_out(&copy).await.map_err(classify)?));
    Ok(Some(Box::new(Copy { _client: client, lines, progress, columns })))
}

#[async_trait]
impl Contents for Copy {
    fn progress(&self) -> Option<&str> {
        self.progress.as_deref()
    }

    async fn next(&mut self) -> Result<Option<Vec<ArrayRef>>> {
        let mut builders: Vec<_> = self.columns.iter().map(|(_, spelled)| ColumnBuilder::new(*spelled)).collect();
        let (mut bytes, mut plain) = (0, Vec::new());
        while bytes < CHUNK_BYTES
            && let Some(lines) = &mut self.lines
        {
            // The server sends each row as a message of its own.
            let Some(line) = lines.try_next().await.map_err(classify)? else {
                self.lines = None;
                break;
            };
            let line = line.strip_suffix(b"\n").ok_or_else(|| Error::failed("the server sent part of a row"))?;
            for (builder, field) in builders.iter_mut().zip(line.split(|byte| *byte == b'\t')) {
                builder.push((field != b"\\N").then(|| unescape(field, &mut plain)));
            }
            bytes += line.len() + 8 * builders.len();
        }
        let finish = |(builder, (column, _)): (ColumnBuilder, &(Column, _))| {
            builder.finish().map(|array| if column.widened { text::widen(&array) } else { array })
        };
        (bytes > 0).then(|| builders.into_iter().zip(&self.columns).map(finish).collect()).transpose()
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
