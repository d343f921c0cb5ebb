//! Every spelling, as a table of inputs and the text that must come out.

mod batches;
mod changes;
mod debezium;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, StringArray};
use rowtide_core::{Column, ColumnBuilder, ColumnId, Offset, Rows, StreamId, StreamSchema, TableName, ValueType};
use rowtide_formats::{ChangeEncoder, Format, Formulas};

fn array(value_type: ValueType, texts: &[Option<&str>]) -> ArrayRef {
    let mut builder = ColumnBuilder::new(value_type);
    texts.iter().for_each(|text| builder.push(text.map(str::as_bytes)));
    builder.finish().unwrap()
}

/// Inserts of one transaction into a table with the one column `v`, which is widened if it needs to be.
fn inserts(engine: &str, base_type: &str, value_type: ValueType, values: ArrayRef) -> Rows {
    let length = values.len();
    let widened = values.data_type() != &value_type.arrow();
    let schema = StreamSchema {
        source: "shop".into(),
        engine: engine.into(),
        database: "main".into(),
        table: TableName::new("public", "t"),
        stream: StreamId(3),
        version: 0,
        since: Offset(0),
        columns: vec![Column { widened, ..Column::new(1, "v", value_type, base_type) }],
        key: vec![ColumnId(1)],
        types: Vec::new(),
    };
    Rows {
        schema: Arc::new(schema),
        values: vec![values],
        before: None,
        offsets: (100..).take(length).collect::<Vec<i64>>().into(),
        operations: vec![0; length].into(),
        committed_at: vec![1_772_627_696_789_012; length].into(),
        transactions: StringArray::from(vec!["771"; length]),
        positions: StringArray::from(vec!["1/16B3748"; length]),
    }
}

fn lines(rows: &Rows, format: Format, formulas: Formulas) -> Vec<String> {
    let mut encoder = ChangeEncoder::new(rows, format, formulas).unwrap();
    let line = |row| {
        let mut out = Vec::new();
        encoder.write(row, &mut out).unwrap();
        assert_eq!(out.pop(), Some(b'\n'));
        if format != Format::Csv {
            serde_json::from_slice::<serde::de::IgnoredAny>(&out).unwrap();
        }
        String::from_utf8(out).unwrap()
    };
    (0..rows.len()).map(line).collect()
}

fn between<'a>(line: &'a str, start: &str, end: &str) -> &'a str {
    line.split_once(start).unwrap().1.rsplit_once(end).unwrap().0
}
