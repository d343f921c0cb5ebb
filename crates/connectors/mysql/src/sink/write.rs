//! Writes a batch to one table: first the deletes, then the rows, many to a statement.

use mysql_async::prelude::Queryable;
use rowtide_core::text::{self, Cells, Values};
use rowtide_core::{Error, ErrorKind, Result, Rows};
use rowtide_relational::portable::Layout;
use rowtide_relational::{Net, Rejection};

use super::json;
use super::link::Link;
use crate::connect::{classify, quote, quote_table};
use crate::types::{Family, SqlType};

/// Well under any server's `max_allowed_packet`.
const STATEMENT_BYTES: usize = 512 << 10;
/// With more, the optimizer may run out of memory for ranges and scan the table.
const DELETED_KEYS: usize = 500;
/// A value was too long for its row, out of range, cut short or malformed. Some of these are mere notes even in strict mode.
const MISFITS: [u16; 8] = [1118, 1264, 1265, 1292, 1366, 1406, 1416, 3140];

struct Column<'a> {
    name: String,
    cells: Cells<'a>,
    family: Option<Family>,
    /// An `enum` whose labels do not include the empty one, which is then the server's value for an error.
    may_hold_error: bool,
}

pub async fn apply(link: &mut Link, layout: &Layout, rows: &Rows, net: &Net) -> Result<()> {
    let columns: Vec<_> = (0..layout.held.len()).map(|index| Column::new(layout, rows, index)).collect();
    let key: Vec<_> = layout.schema.key_indexes().into_iter().map(|index| &columns[index]).collect();
    let (table, mut sql) = (quote_table(&layout.table), Vec::new());

    let listed = if key.len() == 1 { format!("{} IN (", key[0].name) } else { "(".into() };
    let mut rest = net.deletes.as_slice();
    while !rest.is_empty() {
        sql.clear();
        sql.extend_from_slice(format!("DELETE FROM {table} WHERE {listed}").as_bytes());
        let piece = rest.split_off(..rest.len().min(DELETED_KEYS)).unwrap_or_default();
        for (place, &row) in piece.iter().enumerate() {
            sql.extend_from_slice(if place == 0 {
                b""
            } else if key.len() == 1 {
                b","
            } else {
                b" OR "
            });
            for (place, column) in key.iter().enumerate() {
                if key.len() > 1 {
                    sql.extend([if place == 0 { "" } else { " AND " }, &column.name, "="].map(str::as_bytes).concat());
                }
                column.push(row, &mut sql);
            }
        }
        sql.push(b')');
        link.conn.query_drop(&sql[..]).await.map_err(|error| rejected(error, layout))?;
    }

    // Strict mode refuses an enum's error value, so the rows that hold one go with IGNORE.
    let enums: Vec<_> = columns.iter().filter(|column| column.may_hold_error).collect();
    let (lax, strict): (Vec<_>, Vec<_>) =
        net.upserts.iter().partition(|row| enums.iter().any(|column| column.is_empty(**row)));
    let names = columns.iter().map(|column| column.name.as_str()).collect::<Vec<_>>().join(",");
    let update = on_duplicate(link, &table, &columns, &key);
    for (mut rest, ignore) in [(strict.as_slice(), ""), (lax.as_slice(), " IGNORE")] {
        while !rest.is_empty() {
            sql.clear();
            sql.extend_from_slice(format!("INSERT{ignore} INTO {table} ({names}) VALUES ").as_bytes());
            let start = sql.len();
            while sql.len() - start < STATEMENT_BYTES
                && let Some(&row) = rest.split_off_first()
            {
                for (place, column) in columns.iter().enumerate() {
                    sql.push(if place == 0 { b'(' } else { b',' });
                    column.push(row, &mut sql);
                }
                sql.extend_from_slice(b"),");
                if !ignore.is_empty() {
                    break;
                }
            }
            sql.pop();
            sql.extend_from_slice(update.as_bytes());
            link.conn.query_drop(&sql[..]).await.map_err(|error| rejected(error, layout))?;
            if link.conn.get_warnings() > 0 {
                refuse_warnings(link, layout, !ignore.is_empty()).await?;
            }
        }
    }
    Ok(())
}

/// A unique index that was added at the sink would make this update some other row. It nulls that row's key instead,
/// which the server refuses.
fn on_duplicate(link: &Link, table: &str, columns: &[Column], key: &[&Column]) -> String {
    let new = |Column { name, .. }: &Column| {
        if link.is_mariadb { format!("VALUES({name})") } else { format!("_rowtide.{name}") }
    };
    let same: Vec<_> = key.iter().map(|column| format!("{table}.{} = {}", column.name, new(column))).collect();
    let mut changes = vec![format!("{0} = IF({1}, {table}.{0}, NULL)", key[0].name, same.join(" AND "))];
    let others = columns.iter().filter(|column| key.iter().all(|key| key.name != column.name));
    changes.extend(others.map(|column| format!("{} = {}", column.name, new(column))));
    format!("{} ON DUPLICATE KEY UPDATE {}", if link.is_mariadb { "" } else { " AS _rowtide" }, changes.join(","))
}

impl<'a> Column<'a> {
    fn new(layout: &Layout, rows: &'a Rows, index: usize) -> Self {
        let sql_type = SqlType::parse(&layout.held[index].sql_type);
        let may_hold_error = sql_type.family() == Some(Family::Enum) && !sql_type.labels().contains(&String::new());
        Self {
            name: quote(&layout.held[index].name),
            cells: Cells::new(&rows.values[index]),
            family: sql_type.family(),
            may_hold_error,
        }
    }

    fn is_empty(&self, row: usize) -> bool {
        !self.cells.is_null(row) && matches!(self.cells.values, Values::Text(texts) if texts.value(row).is_empty())
    }

    /// Appends a literal that is stored exactly, and that compares exactly with what was stored.
    #[inline]
    fn push(&self, row: usize, sql: &mut Vec<u8>) {
        match self.cells.values {
            _ if self.cells.is_null(row) => sql.extend_from_slice(b"NULL"),
            Values::Bool(_) | Values::Int16(_) | Values::Int32(_) | Values::Int64(_) | Values::Decimal(..) => {
                self.cells.write(row, sql);
            }
            Values::Float32(floats) => push_double(floats[row].into(), sql),
            Values::Float64(floats) => push_double(floats[row], sql),
            Values::Bytes(bytes) => {
                sql.extend_from_slice(b"_binary");
                push_quoted(bytes.value(row), sql);
            }
            Values::Text(texts) => match (self.family, texts.value(row)) {
                // A string would be compared as a float.
                (Some(Family::Decimal), digits) if is_decimal(digits) => sql.extend_from_slice(digits.as_bytes()),
                (Some(Family::Timestamp), moment) => push_quoted(moment.trim_end_matches("+00").as_bytes(), sql),
                (Some(Family::Json), document) => json::push(document, sql),
                (_, text) => push_quoted(text.as_bytes(), sql),
            },
            Values::Date(_) | Values::Time(_) | Values::Timestamp(_) | Values::TimestampTz(_) => {
                sql.push(b'\'');
                match self.cells.values {
                    Values::TimestampTz(micros) => text::write_timestamp(micros[row], false, sql),
                    _ => self.cells.write(row, sql),
                }
                sql.push(b'\'');
            }
        }
    }
}

/// The session's SQL mode keeps backslash escapes on, and in UTF-8 no character hides a quote or a backslash.
#[inline]
pub fn push_quoted(mut text: &[u8], sql: &mut Vec<u8>) {
    sql.push(b'\'');
    while let Some(at) = text.iter().position(|byte| matches!(byte, b'\'' | b'\\' | 0)) {
        sql.extend_from_slice(&text[..at]);
        sql.extend_from_slice(&[b'\\', if text[at] == 0 { b'0' } else { text[at] }]);
        text = &text[at + 1..];
    }
    sql.extend_from_slice(text);
    sql.push(b'\'');
}

/// Without an exponent it would be read as a decimal.
fn push_double(value: f64, sql: &mut Vec<u8>) {
    let start = sql.len();
    text::write_float(value, sql);
    if !sql[start..].contains(&b'e') {
        sql.extend_from_slice(b"e0");
    }
}

fn is_decimal(text: &str) -> bool {
    let digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    text.strip_prefix('-').unwrap_or(text).splitn(2, '.').all(digits)
}

/// With `ignored`, the statement's errors are among its warnings.
async fn refuse_warnings(link: &mut Link, layout: &Layout, ignored: bool) -> Result<()> {
    let warnings: Vec<(String, u16, String)> = link.conn.query("SHOW WARNINGS").await.map_err(classify)?;
    let in_enum = |message| named(layout, message).is_some_and(|index| layout.held[index].sql_type.starts_with("enum"));
    for (_, code, message) in &warnings {
        let is_harmless =
            if ignored { *code == 1300 || (*code == 1265 && in_enum(message)) } else { !MISFITS.contains(code) };
        if !is_harmless {
            return Err(rejection(*code, message, layout));
        }
    }
    Ok(())
}

fn rejected(error: mysql_async::Error, layout: &Layout) -> Error {
    let refusal = if let mysql_async::Error::Server(refusal) = &error { Some(refusal.clone()) } else { None };
    match (classify(error), refusal) {
        // Rights, a read-only server, a full disk and a long packet are not the row's fault.
        (Error { kind: ErrorKind::Failed, .. }, Some(refusal))
            if ![1044, 1142, 1143, 1227, 1290, 1792, 1836, 1021, 1114, 1153, 1665].contains(&refusal.code) =>
        {
            rejection(refusal.code, &refusal.message, layout)
        }
        (error, _) => error.within(format!("table {}", layout.table)),
    }
}

fn rejection(code: u16, message: &str, layout: &Layout) -> Error {
    let drop_it = "drop it at the sink, or correct the sink's rows that it conflicts with";
    let column = named(layout, message).map(|index| &layout.held[index]);
    let rejection = match (code, column) {
        (1048, Some(column)) if column.id == layout.schema.key[0] => Rejection::Constraint(None, drop_it),
        (1048, Some(column)) => Rejection::Null(&column.name),
        (1062 | 1451 | 1452 | 3819 | 4025, _) => Rejection::Constraint(None, drop_it),
        _ if MISFITS.contains(&code) => Rejection::Misfit(column.map(|column| column.name.as_str())),
        (1054 | 1146 | 1364, _) => Rejection::Other(message),
        _ => Rejection::Other("`perror` says what the error means"),
    };
    rejection.error(&format!("table {}", layout.table), &format!("error {code}"))
}

/// The column that a message is about. It is named after any value.
fn named(layout: &Layout, message: &str) -> Option<usize> {
    let place = |name: &str| message.rfind(&format!("'{name}'")).max(message.rfind(&format!("`{name}`")));
    let places = layout.held.iter().enumerate().filter_map(|(index, held)| Some((place(&held.name)?, index)));
    places.max().map(|(_, index)| index)
}
