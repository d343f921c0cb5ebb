//! Tables as the server has them. It shows no id for a table, so the sink keeps a mark at the end of its comment.

use rowtide_core::{Error, Result, TableName};
use rowtide_relational::Found;
use rowtide_relational::portable::Connection;

use super::columns;
use super::link::Link;

const MARK: &str = "rowtide:";
const TABLE: &str =
    "SELECT engine, table_comment FROM information_schema.tables WHERE table_schema = ? AND table_name = ?";
const COLUMNS: &str = "SELECT column_name, column_type, character_set_name, collation_name
    FROM information_schema.columns WHERE table_schema = ? AND table_name = ? ORDER BY ordinal_position";
const KEY: &str = "SELECT column_name, sub_part FROM information_schema.statistics
    WHERE table_schema = ? AND table_name = ? AND index_name = 'PRIMARY'";

pub async fn describe(link: &mut Link, table: &TableName) -> Result<Option<Found>> {
    let names = [table.namespace.as_str(), &table.name];
    let Some(row) = link.select(TABLE, &names).await?.pop() else { return Ok(None) };
    if row[0] != "InnoDB" {
        return Err(Error::attention(format!("{table} exists and is not an InnoDB table"))
            .cure("convert it with ALTER TABLE ... ENGINE = InnoDB, or choose other names with the `table` template"));
    }
    let parts = link.select(KEY, &names).await?;
    let column = |row: Vec<String>| {
        let (sql_type, is_key) = (columns::plain(&row[1]), parts.iter().any(|part| part[0] == row[0]));
        let suffix = match row[2].as_str() {
            "utf8mb4" if is_key || columns::has_labels(&sql_type) => format!(" COLLATE {}", row[3]),
            "utf8mb4" | "" => String::new(),
            other => format!(" CHARACTER SET {other}"),
        };
        (row[0].clone(), sql_type + &suffix)
    };
    let columns = link.select(COLUMNS, &names).await?.into_iter().map(column).collect();
    // A key on a prefix is not a key on the column.
    let key: Vec<_> =
        parts.iter().map(|part| if part[1].is_empty() { part[0].clone() } else { String::new() }).collect();
    let relation = row[1].rsplit_once(MARK).map_or("", |(_, mark)| mark).into();
    Ok(Some(Found { relation, columns, key: (!key.is_empty()).then(|| ("PRIMARY".into(), key)) }))
}

/// The table's comment with a new mark.
pub async fn marked_comment(link: &mut Link, table: &TableName, mark: &str) -> Result<String> {
    let comment = link.select(TABLE, &[&table.namespace, &table.name]).await?.pop().and_then(|mut row| row.pop());
    let own = comment.as_deref().map_or("", |comment| comment.rsplit_once(MARK).map_or(comment, |(own, _)| own));
    Ok(format!("{} {MARK}{mark}", own.trim_end()).trim_start().into())
}
