//! Turns the rows that a sink reads back into its stream's values.

use arrow::array::ArrayRef;
use rowtide_core::{Column, ColumnBuilder, Result, StreamSchema, ValueType, text};

use crate::types::{Kind, kind};
use crate::{Held, Record};

const CHUNK_BYTES: usize = 4 << 20;

pub struct Collector {
    pub fields: Vec<Field>,
    builders: Vec<ColumnBuilder>,
    bytes: usize,
}

/// One of the stream's columns.
pub struct Field {
    /// `None` if the table lacks the column, whose values are then null.
    pub held: Option<Held>,
    /// The type in whose spelling the values are to be pushed.
    pub value_type: ValueType,
    widened: bool,
    /// For a UUID, whether its source spells it in upper case.
    upper_case: Option<bool>,
}

impl Collector {
    pub fn new(schema: &StreamSchema, record: &Record) -> Self {
        let field = |column: &Column| {
            let held = record.columns.iter().find(|held| held.id == column.id).cloned();
            let is_text = held.as_ref().is_some_and(|held| held.as_text);
            let value_type = if is_text { column.stored_type() } else { column.value_type };
            let upper_case = (kind(schema, column).0 == Kind::Uuid).then_some(schema.engine == "sqlserver");
            Field { held, value_type, widened: column.widened, upper_case }
        };
        let fields: Vec<_> = schema.columns.iter().map(field).collect();
        Self { builders: builders(&fields), fields, bytes: 0 }
    }

    /// The list to select: `expression` of each column that the table has.
    pub fn list(&self, expression: impl Fn(&Held) -> String) -> String {
        let list = self.fields.iter().map(|field| field.held.as_ref().map_or("NULL".into(), &expression));
        list.collect::<Vec<_>>().join(", ")
    }

    /// Takes a value in the spelling of [`rowtide_core::text`].
    #[inline]
    pub fn push(&mut self, column: usize, text: Option<&[u8]>) {
        self.bytes += 8 + text.map_or(0, <[u8]>::len);
        let builder = &mut self.builders[column];
        match text.zip(self.fields[column].upper_case) {
            Some((text, true)) => builder.push(Some(&text.to_ascii_uppercase())),
            Some((text, false)) => builder.push(Some(&text.to_ascii_lowercase())),
            None => builder.push(text),
        }
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= CHUNK_BYTES
    }

    /// The rows since the last call, if there are any.
    pub fn take(&mut self) -> Result<Option<Vec<ArrayRef>>> {
        let filled = std::mem::replace(&mut self.builders, builders(&self.fields));
        let finish = |(builder, field): (ColumnBuilder, &Field)| {
            builder.finish().map(|array| if field.widened { text::widen(&array) } else { array })
        };
        (std::mem::take(&mut self.bytes) > 0)
            .then(|| filled.into_iter().zip(&self.fields).map(finish).collect())
            .transpose()
    }
}

fn builders(fields: &[Field]) -> Vec<ColumnBuilder> {
    fields.iter().map(|field| ColumnBuilder::new(field.value_type)).collect()
}
