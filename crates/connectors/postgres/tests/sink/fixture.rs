//! A server with a `source` and a `copy` database, and streams built by hand.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, StringArray, UInt8Array};
use rowtide_core::text::Cells;
use rowtide_core::{
    Column, ColumnBuilder, ColumnId, Error, ErrorKind, Identity, Offset, Operation, Result, Rows, Secret, Sink,
    SinkConnector, StreamId, StreamSchema, TableName, ValueType,
};
use rowtide_postgres::{Existing, PostgresSink, SinkConfig};
use rowtide_testkit::{Options, Postgres};

pub struct Fixture {
    pub server: Postgres,
}

impl Fixture {
    pub fn new() -> Self {
        Self::with(Options::default())
    }

    pub fn with(options: Options) -> Self {
        let server = Postgres::launch_with(options);
        server.create_database("source");
        server.create_database("copy");
        Self { server }
    }

    pub fn config(&self) -> SinkConfig {
        serde_json::from_value(serde_json::json!({ "url": self.server.url("copy") })).unwrap()
    }

    pub fn sink(&self, name: &str, config: SinkConfig) -> PostgresSink {
        let (installation, base_dir) = ("0123456789ab".into(), self.server.folder().into());
        PostgresSink::new(config, Identity { installation, name: name.into(), base_dir }).unwrap()
    }

    pub fn sink_at(&self, url: &str) -> PostgresSink {
        self.sink("replica", SinkConfig { url: Secret::new(url), ..self.config() })
    }

    pub async fn open_at(&self, epoch: u64) -> Result<(Box<dyn Sink>, Option<String>)> {
        self.sink("replica", self.config()).open_sink(epoch).await
    }

    pub async fn open(&self) -> Box<dyn Sink> {
        self.open_at(1).await.unwrap().0
    }

    /// One whole session.
    pub async fn deliver(&self, existing: Existing, batch: Rows, reload: bool) -> Result<()> {
        let (mut sink, _) = self.sink("replica", SinkConfig { existing, ..self.config() }).open_sink(1).await?;
        sink.declare(&batch.schema, reload).await?;
        sink.write(&[batch]).await?;
        sink.commit("done").await
    }

    pub async fn resume(&self, schema: &StreamSchema, changes: &[&str]) -> Result<()> {
        self.deliver(Existing::Refuse, rows(schema, changes), false).await
    }

    /// The progress and the sorted rows that the sink reads back.
    pub async fn read_back(&self, schema: &StreamSchema) -> Option<(Option<String>, Vec<Vec<Option<String>>>)> {
        let mut contents = self.sink("replica", self.config()).read_back(schema).await.unwrap()?;
        let mut rows = Vec::new();
        while let Some(values) = contents.next().await.unwrap() {
            rows.extend(texts(&values));
        }
        rows.sort();
        Some((contents.progress().map(String::from), rows))
    }

    /// What the sink reads back is what this batch holds.
    pub async fn assert_reads_back(&self, batch: &Rows) {
        let mut wanted = texts(&batch.values);
        wanted.sort();
        let (_, got) = self.read_back(&batch.schema).await.unwrap();
        assert_eq!(got.len(), wanted.len());
        got.iter().zip(&wanted).for_each(|(got, wanted)| assert_eq!(got, wanted));
    }

    #[track_caller]
    pub fn sql(&self, script: &str) -> Vec<String> {
        self.server.sql("copy", script)
    }

    /// The copy's columns as `name type`, and then its rows in the notation of [`rows`].
    pub fn table(&self, name: &str) -> Vec<String> {
        let dump = self.server.dump("copy", name);
        let columns: Vec<_> = dump.columns.iter().map(|(name, sql_type)| format!("{name} {sql_type}")).collect();
        let line = |row: &Vec<Option<String>>| {
            row.iter().map(|value| value.as_deref().unwrap_or("-")).collect::<Vec<_>>().join("|")
        };
        [columns.join(", ")].into_iter().chain(dump.rows.iter().map(line)).collect()
    }
}

fn texts(values: &[ArrayRef]) -> Vec<Vec<Option<String>>> {
    (0..values[0].len()).map(|row| values.iter().map(|array| Cells::new(array).text(row)).collect()).collect()
}

/// A stream of `shop.public`, keyed by its first column.
pub fn stream(table: &str, columns: &[(u32, &str, &str)]) -> StreamSchema {
    StreamSchema {
        source: "shop".into(),
        engine: "postgres".into(),
        database: "source".into(),
        table: TableName::new("public", table),
        stream: StreamId(1),
        version: 0,
        since: Offset(0),
        columns: columns.iter().map(|(id, name, sql)| Column::new(*id, name, value_type(sql), sql)).collect(),
        key: vec![ColumnId(columns[0].0)],
        types: Vec::new(),
    }
}

pub fn items() -> StreamSchema {
    stream("items", &[(1, "id", "integer"), (2, "name", "text")])
}

pub const ITEMS: &str = "id integer, name text";

/// Each change is `insert 1|text|-`, where `-` is null.
pub fn rows(schema: &StreamSchema, changes: &[impl AsRef<str>]) -> Rows {
    let parse = |change: &str| {
        let (operation, values) = change.split_once(' ').unwrap();
        let operation = Operation::ALL.into_iter().find(|known| known.name() == operation).unwrap();
        (operation, values.split('|').map(|value| (value != "-").then(|| value.into())).collect())
    };
    batch(schema, &changes.iter().map(|change| parse(change.as_ref())).collect::<Vec<_>>())
}

pub fn batch(schema: &StreamSchema, changes: &[(Operation, Vec<Option<String>>)]) -> Rows {
    let mut schema = schema.clone();
    let column = |(index, column): (usize, &mut Column)| {
        let mut builder = ColumnBuilder::new(column.stored_type());
        for (_, values) in changes {
            builder.push(values.get(index).and_then(Option::as_deref).map(str::as_bytes));
        }
        let array = builder.finish().unwrap();
        column.widened |= array.data_type() != &column.value_type.arrow();
        array
    };
    Rows {
        values: schema.columns.iter_mut().enumerate().map(column).collect(),
        schema: Arc::new(schema),
        before: None,
        offsets: Int64Array::from_iter_values(0..changes.len() as i64),
        operations: UInt8Array::from_iter_values(changes.iter().map(|(operation, _)| *operation as u8)),
        committed_at: Int64Array::from_value(0, changes.len()),
        transactions: StringArray::new_null(changes.len()),
        positions: StringArray::new_null(changes.len()),
    }
}

/// The error has this kind and a cure, says each of the words, and shows no secret.
#[track_caller]
pub fn assert_error<T>(outcome: Result<T>, kind: ErrorKind, words: &[&str]) -> Error {
    let Err(error) = outcome else { panic!("no error, expected one with {words:?}") };
    let text = error.to_string();
    assert!(error.kind == kind && error.cure.is_some(), "{error:?}");
    assert!(words.iter().all(|word| text.contains(word)), "{text}");
    assert!(!text.contains("secret") && !text.contains(Postgres::PASSWORD), "{text}");
    error
}

fn value_type(sql_type: &str) -> ValueType {
    match sql_type {
        "boolean" => ValueType::Bool,
        "smallint" => ValueType::Int16,
        "integer" => ValueType::Int32,
        "bigint" => ValueType::Int64,
        "real" => ValueType::Float32,
        "double precision" => ValueType::Float64,
        "numeric(38,10)" => ValueType::Decimal { precision: 38, scale: 10 },
        "numeric" => ValueType::Number,
        "bytea" => ValueType::Bytes,
        "date" => ValueType::Date,
        "time without time zone" => ValueType::Time,
        "timestamp without time zone" => ValueType::Timestamp,
        "timestamp with time zone" => ValueType::TimestampTz,
        _ => ValueType::Text,
    }
}
