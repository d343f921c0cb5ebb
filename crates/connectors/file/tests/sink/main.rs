//! The file sink on real files. Dropping a session runs no code of the sink's, so it stands for a kill.

mod crashes;
mod layout;
mod tampering;

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, StringArray};
use rowtide_core::{
    Column, ColumnId, Identity, Offset, Result, Rows, Sink, SinkConnector, StreamId, StreamSchema, TableName, ValueType,
};
use rowtide_file::FileSink;
use serde_json::{Value, json};
use tempfile::TempDir;

struct Place(TempDir);

impl Place {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn identity(&self) -> Identity {
        Identity { installation: "0123456789ab".into(), name: "audit".into(), base_dir: self.0.path().into() }
    }

    fn sink(&self, path: &str, format: &str) -> FileSink {
        connect(json!({"path": path, "format": format}), self.identity()).unwrap()
    }

    fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap()
    }

    /// The offset of each line of a `jsonl` file.
    fn offsets(&self, file: &str) -> Vec<i64> {
        let offset = |line| serde_json::from_str::<Value>(line).unwrap()["__timestamp"].as_i64().unwrap();
        self.read(file).lines().map(offset).collect()
    }
}

fn connect(config: Value, identity: Identity) -> Result<FileSink> {
    FileSink::new(serde_json::from_value(config).unwrap(), identity)
}

fn schema(namespace: &str, table: &str, columns: &[&str]) -> StreamSchema {
    StreamSchema {
        source: "db".into(),
        engine: "postgres".into(),
        database: "shop".into(),
        table: TableName::new(namespace, table),
        stream: StreamId(1),
        version: 0,
        since: Offset(0),
        columns: columns.iter().zip(1..).map(|(name, id)| Column::new(id, name, ValueType::Int64, "bigint")).collect(),
        key: vec![ColumnId(1)],
        types: Vec::new(),
    }
}

/// Inserts in which every column holds the row's offset.
fn rows_of(schema: StreamSchema, offsets: impl IntoIterator<Item = i64>) -> Rows {
    let offsets = Int64Array::from_iter_values(offsets);
    let length = offsets.len();
    Rows {
        values: vec![Arc::new(offsets.clone()) as ArrayRef; schema.columns.len()],
        schema: Arc::new(schema),
        before: None,
        offsets,
        operations: vec![0; length].into(),
        committed_at: vec![0; length].into(),
        transactions: StringArray::new_null(length),
        positions: StringArray::new_null(length),
    }
}

fn rows(table: &str, offsets: impl IntoIterator<Item = i64>) -> Rows {
    rows_of(schema("public", table, &["id"]), offsets)
}

async fn open(sink: &FileSink) -> Box<dyn Sink> {
    sink.open_sink(1).await.unwrap().0
}

async fn deliver(session: &mut Box<dyn Sink>, batches: &[Rows], progress: &str) {
    for rows in batches {
        session.declare(&rows.schema, false).await.unwrap();
    }
    session.write(batches).await.unwrap();
    session.commit(progress).await.unwrap();
}

async fn refusal(sink: &FileSink) -> String {
    sink.open_sink(1).await.err().expect("it should be refused").to_string()
}
