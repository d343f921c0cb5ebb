//! Bulk-loads a batch into a temporary table.
//!
//! Values travel in the few types that the driver encodes exactly. Decimals, dates and all else go as text.

use std::borrow::Cow;
use std::collections::HashMap;

use arrow::array::ArrayRef;
use rowtide_core::text::{self, Cells, Values};
use rowtide_core::{Rows, ValueType};
use rowtide_relational::portable::Layout;
use rowtide_relational::{Held, Net};
use tiberius::{ColumnData, ToSql, TokenRow};

use super::shape::{EXACT, sql_type};
use crate::connect::Client;

/// The driver declares a longer `nvarchar` to the server as `max`, which the column would then not match.
const MOST_CHARS: u16 = 2000;
const MOST_BYTES: u16 = 8000;
/// The driver's bulk load refuses a longer value, even for a `max` column.
const MOST_LOADED_BYTES: usize = u16::MAX as usize;

/// The session's temporary tables, by their columns. Each is empty between batches.
#[derive(Default)]
pub struct Stages(HashMap<String, String>);

impl Stages {
    /// Returns the name of a table that has the batch's columns as `c0`, `c1` and so on, and `gone` for a delete.
    pub async fn load(
        &mut self,
        client: &mut Client,
        layout: &Layout,
        rows: &Rows,
        net: &Net,
    ) -> tiberius::Result<&str> {
        let columns: String =
            (0..layout.held.len()).map(|index| format!(", c{index} {} NULL", staged_type(layout, index))).collect();
        if !self.0.contains_key(&columns) {
            let name = format!("#rowtide_{}", self.0.len());
            client.simple_query(format!("CREATE TABLE {name} (gone bit NULL{columns});")).await?.into_results().await?;
            self.0.insert(columns.clone(), name);
        }
        let name = &self.0[&columns];
        let cells: Vec<_> = rows.values.iter().map(|array| Cells::new(array)).collect();
        let values = |row: usize, is_gone: bool| {
            let wanted = move |index: usize| !is_gone || layout.schema.key.contains(&layout.held[index].id);
            let own = cells.iter().enumerate();
            let own =
                own.map(move |(index, cells)| value(cells, (wanted(index) && !cells.is_null(row)).then_some(row)));
            [ColumnData::Bit(Some(is_gone))].into_iter().chain(own)
        };
        let (large, small): (Vec<usize>, Vec<_>) = net.upserts.iter().partition(|row| is_large(&cells, **row));
        let mut load = client.bulk_insert(name).await?;
        for (picked, is_gone) in [(&net.deletes, true), (&small, false)] {
            for &row in picked {
                let mut token = TokenRow::with_capacity(cells.len() + 1);
                values(row, is_gone).for_each(|value| token.push(value));
                load.send(token).await?;
            }
        }
        load.finalize().await?;

        let places: Vec<_> = (1..=cells.len() + 1).map(|number| format!("@P{number}")).collect();
        for row in large {
            let parameters: Vec<_> = values(row, false).map(Parameter).collect();
            let parameters: Vec<_> = parameters.iter().map(|value| value as &dyn ToSql).collect();
            client.execute(format!("INSERT INTO {name} VALUES ({});", places.join(", ")), &parameters).await?;
        }
        Ok(name)
    }
}

struct Parameter<'a>(ColumnData<'a>);

impl ToSql for Parameter<'_> {
    fn to_sql(&self) -> ColumnData<'_> {
        self.0.clone()
    }
}

fn is_large(cells: &[Cells], row: usize) -> bool {
    cells.iter().any(|cells| match cells.values {
        Values::Text(texts) => 2 * texts.value(row).len() > MOST_LOADED_BYTES,
        Values::Bytes(bytes) => bytes.value(row).len() > MOST_LOADED_BYTES,
        _ => false,
    })
}

/// The first column with a value that is longer than its type allows.
pub fn overlong<'a>(layout: &'a Layout, rows: &Rows) -> Option<&'a str> {
    let is_overlong = |(held, array): &(&Held, &ArrayRef)| {
        let (most, cells) =
            (sql_type(held).size.filter(|_| is_string(held)).map_or(usize::MAX, usize::from), Cells::new(array));
        (0..rows.len()).any(|row| match cells.values {
            Values::Text(texts) => texts.value(row).encode_utf16().count() > most,
            Values::Bytes(bytes) => bytes.value(row).len() > most,
            _ => false,
        })
    };
    layout.held.iter().zip(&rows.values).find(is_overlong).map(|(held, _)| held.name.as_str())
}

fn is_string(held: &Held) -> bool {
    ["char", "binary"].iter().any(|ending| sql_type(held).name.ends_with(ending))
}

fn staged_type(layout: &Layout, index: usize) -> String {
    let (column, target) = (&layout.schema.columns[index], sql_type(&layout.held[index]));
    let is_string = is_string(&layout.held[index]);
    let length =
        |most| target.size.filter(|size| is_string && *size <= most).map_or("max".into(), |size| size.to_string());
    match column.stored_type() {
        ValueType::Bool => "bit".into(),
        ValueType::Int16 => "smallint".into(),
        ValueType::Int32 => "int".into(),
        ValueType::Int64 => "bigint".into(),
        ValueType::Float32 => "real".into(),
        ValueType::Float64 => "float".into(),
        ValueType::Bytes => format!("varbinary({})", length(MOST_BYTES)),
        _ if is_string || target.is_large() || ["hierarchyid", "sql_variant"].contains(&target.name.as_str()) => {
            format!("nvarchar({}) COLLATE {EXACT}", length(MOST_CHARS))
        }
        _ => format!("nvarchar(50) COLLATE {EXACT}"),
    }
}

/// Null where there is no row.
fn value<'a>(cells: &Cells<'a>, row: Option<usize>) -> ColumnData<'a> {
    match cells.values {
        Values::Bool(values) => ColumnData::Bit(row.map(|row| values.value(row))),
        Values::Int16(values) => ColumnData::I16(row.map(|row| values[row])),
        Values::Int32(values) => ColumnData::I32(row.map(|row| values[row])),
        Values::Int64(values) => ColumnData::I64(row.map(|row| values[row])),
        Values::Float32(values) => ColumnData::F32(row.map(|row| values[row])),
        Values::Float64(values) => ColumnData::F64(row.map(|row| values[row])),
        Values::Bytes(values) => ColumnData::Binary(row.map(|row| values.value(row).into())),
        Values::Text(values) => ColumnData::String(row.map(|row| values.value(row).into())),
        Values::TimestampTz(micros) => ColumnData::String(row.map(|row| {
            let mut out = Vec::new();
            text::write_timestamp(micros[row], false, &mut out);
            Cow::Owned(format!("{} +00:00", String::from_utf8_lossy(&out)))
        })),
        _ => ColumnData::String(row.and_then(|row| cells.text(row)).map(Cow::Owned)),
    }
}
