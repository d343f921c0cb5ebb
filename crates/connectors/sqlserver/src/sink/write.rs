//! Applies a staged batch to its table as three sets: deletes, updates and inserts.

use arrow::array::{Array, AsArray};
use rowtide_core::{Error, ErrorKind, Result, Rows};
use rowtide_relational::portable::Layout;
use rowtide_relational::{Net, Rejection};
use tiberius::error::Error as Driver;

use super::link::{Link, texts};
use super::shape::{EXACT, has_code_page, sql_type};
use super::stage::overlong;
use crate::connect::{classify, quote, quote_table};

/// A `sql_variant` holds 8,000 bytes, and no `max` type.
const VARIANT_CHARS: usize = 4000;

pub async fn apply(link: &mut Link, layout: &Layout, rows: &Rows, net: &Net) -> Result<()> {
    if let Some(column) = overlong_variant(layout, rows, net) {
        let cause = format!("a sql_variant takes {VARIANT_CHARS} characters, and nvarchar(max) takes more");
        return Err(Rejection::Misfit(Some(column)).error(&format!("table {}", layout.table), &cause));
    }
    let at_risk = converted_to_code_page(layout, rows);
    let outcome = async {
        let stage = link.stages.load(&mut link.client, layout, rows, net).await?;
        texts(link.client.simple_query(statements(layout, stage, net, &at_risk)).await?).await
    };
    let intact = outcome.await.map_err(|error| rejected(error, layout, rows))?.concat();
    if !at_risk.is_empty() && intact != [net.upserts.len().to_string()] {
        let names: Vec<_> = at_risk.iter().map(|index| layout.held[*index].name.as_str()).collect();
        let (table, names) = (&layout.table, names.join(" or "));
        return Err(Error::attention(format!(
            "table {table} rejected a row: the code page of its column {names} lacks a character"
        ))
        .cure(
            "at the sink, make that column nvarchar, or create the table empty with such a column. Nothing is lost",
        ));
    }
    Ok(())
}

/// The first `sql_variant` column with a value that its conversion would silently cut short.
fn overlong_variant<'a>(layout: &'a Layout, rows: &Rows, net: &Net) -> Option<&'a str> {
    let mut variants = layout.held.iter().zip(&rows.values).filter(|(held, _)| sql_type(held).name == "sql_variant");
    variants.find_map(|(held, values)| {
        let texts = values.as_string_opt::<i32>()?;
        let is_overlong =
            |row: &usize| texts.is_valid(*row) && texts.value(*row).encode_utf16().count() > VARIANT_CHARS;
        net.upserts.iter().any(is_overlong).then_some(held.name.as_str())
    })
}

/// The columns in which the server would silently replace a character that their code page lacks.
fn converted_to_code_page(layout: &Layout, rows: &Rows) -> Vec<usize> {
    let is_at_risk = |index: &usize| {
        has_code_page(&layout.held[*index])
            && rows.values[*index].as_string_opt::<i32>().into_iter().flatten().flatten().any(|text| !text.is_ascii())
    };
    (0..layout.held.len()).filter(is_at_risk).collect()
}

fn statements(layout: &Layout, stage: &str, net: &Net, at_risk: &[usize]) -> String {
    let (table, key, all) = (quote_table(&layout.table), layout.schema.key_indexes(), || 0..layout.held.len());
    let list = |parts: &mut dyn Iterator<Item = String>, between: &str| parts.collect::<Vec<_>>().join(between);
    let name = |index: usize| quote(&layout.held[index].name);
    let matches = list(&mut key.iter().map(|index| same_key(layout, *index)), " AND ");
    let joined = format!("FROM {table} AS t JOIN {stage} AS s ON {matches} WHERE s.gone =");

    let mut sql = String::new();
    if !net.deletes.is_empty() {
        sql += &format!("DELETE t {joined} 1;\n");
    }
    if !net.upserts.is_empty() {
        let changes = all()
            .filter(|index| !key.contains(index))
            .map(|index| format!("{} = {}", name(index), value(layout, index)));
        let changes = changes.collect::<Vec<_>>().join(", ");
        if !changes.is_empty() {
            sql += &format!("UPDATE t SET {changes} {joined} 0;\n");
        }
        sql += &format!(
            "INSERT INTO {table} ({}) SELECT {} FROM {stage} AS s \
             WHERE s.gone = 0 AND NOT EXISTS (SELECT 1 FROM {table} AS t WHERE {matches});\n",
            list(&mut all().map(name), ", "),
            list(&mut all().map(|index| value(layout, index)), ", ")
        );
    }
    if !at_risk.is_empty() {
        let is_intact = |index: &usize| {
            format!("(s.c{index} IS NULL OR CONVERT(nvarchar(max), t.{}) = s.c{index} COLLATE {EXACT})", name(*index))
        };
        sql += &format!("SELECT COUNT(*) {joined} 0 AND {};\n", list(&mut at_risk.iter().map(is_intact), " AND "));
    }
    sql + &format!("TRUNCATE TABLE {stage};")
}

/// Strings and integers are converted by the assignment, which refuses what does not fit. `CONVERT` would cut it short.
fn value(layout: &Layout, index: usize) -> String {
    let (target, staged) = (sql_type(&layout.held[index]), format!("s.c{index}"));
    match target.name.as_str() {
        "date" | "time" | "datetime" | "smalldatetime" | "datetime2" | "datetimeoffset" => {
            format!("CONVERT({target}, {staged}, 121)")
        }
        // Keeps the blanks between elements.
        "xml" => format!("CONVERT(xml, {staged}, 1)"),
        "sql_variant" => format!("CONVERT(sql_variant, CONVERT(nvarchar({VARIANT_CHARS}), {staged}))"),
        "decimal" | "numeric" | "money" | "smallmoney" | "uniqueidentifier" | "hierarchyid" | "geometry"
        | "geography" => {
            format!("CONVERT({target}, {staged})")
        }
        _ => staged,
    }
}

/// A stream tells keys apart by their spelling, while the server ignores trailing blanks and zeros, and offsets. Two
/// keys that it takes for one then break the primary key, and do not overwrite each other.
fn same_key(layout: &Layout, index: usize) -> String {
    let (column, staged) = (format!("t.{}", quote(&layout.held[index].name)), format!("s.c{index}"));
    let spelling = match sql_type(&layout.held[index]).name.as_str() {
        "varchar" | "nvarchar" => format!(" COLLATE {EXACT} AND {column} + N'.' = {staged} COLLATE {EXACT} + N'.'"),
        "char" | "nchar" => format!(" COLLATE {EXACT}"),
        "varbinary" => format!(" AND DATALENGTH({column}) = DATALENGTH({staged})"),
        "datetimeoffset" if layout.schema.engine == "sqlserver" => {
            format!(" AND CONVERT(nvarchar(40), {column}, 121) = {staged} COLLATE {EXACT}")
        }
        _ => String::new(),
    };
    format!("{column} = {}{spelling}", value(layout, index))
}

fn rejected(error: Driver, layout: &Layout, rows: &Rows) -> Error {
    let table = format!("table {}", layout.table);
    let Driver::Server(refusal) = &error else {
        return match error {
            Driver::BulkInput(_) => Rejection::Misfit(overlong(layout, rows)).error(&table, "it is too long"),
            error => classify(error).within(table),
        };
    };
    let (code, message) = (refusal.code(), refusal.message().to_owned());
    let column =
        layout.held.iter().map(|held| held.name.as_str()).find(|name| message.contains(&format!("column '{name}'")));
    let rejection = match (code, column) {
        (2627 | 2601 | 547, _) => Rejection::Constraint(
            None,
            "drop any that you added at the sink. Keys that differ only in trailing blanks are one key on SQL Server",
        ),
        (515, Some(column)) => Rejection::Null(column),
        (2628, _) => Rejection::Misfit(column),
        (220 | 232 | 241 | 242 | 245 | 511 | 1946 | 8114 | 8115 | 8152, _) => Rejection::Misfit(None),
        (207 | 208 | 271 | 515 | 544, _) => Rejection::Other(&message),
        // Rights, a read-only database and a full disk are not the row's fault.
        _ => match classify(error) {
            Error { kind: ErrorKind::Failed, .. }
                if ![229, 230, 262, 3906, 1101, 1105, 9002, 40544].contains(&code) =>
            {
                Rejection::Other("sys.messages has the error's text")
            }
            error => return error.within(table),
        },
    };
    rejection.error(&table, &format!("error {code}"))
}
