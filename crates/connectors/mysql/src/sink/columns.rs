//! Fits a stream's columns into this server's types, and into InnoDB's limits on keys and rows.

use rowtide_core::StreamSchema;
use rowtide_relational::{Claim, Engine, Held};

use super::link::Link;
use crate::types::{Family, SqlType};

const KEY_BYTES: u32 = 3072;
/// The most that any other type takes.
const FIXED_BYTES: u32 = 32;
/// What the longest values of a row's columns may add up to, less some room for its header.
const ROW_BYTES: u32 = 65_300;
/// The same for the part that stays in the row's page. A column that can exceed 255 bytes may move out.
const PAGE_BYTES: u32 = 7_900;
/// What an unbounded string takes of each.
const UNBOUNDED: (u32, u32) = (12, 41);

pub fn fit(link: &Link, schema: &StreamSchema, claim: &Claim) -> Vec<Held> {
    let (mut columns, key) = (Engine::MySql.columns(schema), schema.key_indexes());
    for column in &mut columns {
        column.sql_type = local(link, plain(&column.sql_type));
        // These count bytes, and someone has made room for text that takes more of them in UTF-8 than at the source.
        if column.sql_type.ends_with("text") && claim.present_type(column) == Some("longtext") {
            column.sql_type = "longtext".into();
        }
    }
    fit_key(&mut columns, &key);
    fit_row(&mut columns, &key);
    for (index, column) in columns.iter_mut().enumerate() {
        // The source's own `char` values end in no blank, and InnoDB pads them.
        let collation = match SqlType::parse(&column.sql_type).family() {
            Some(Family::VarChar) if key.contains(&index) => link.exact_collation(),
            Some(Family::Char) if key.contains(&index) => "utf8mb4_bin",
            Some(Family::Enum | Family::Set) => "utf8mb4_bin",
            _ => continue,
        };
        column.sql_type += &format!(" COLLATE {collation}");
    }
    columns
}

/// A type without what the two servers spell differently to no effect.
pub fn plain(sql_type: &str) -> String {
    let parsed = SqlType::parse(sql_type);
    match parsed.family() {
        Some(Family::Enum | Family::Set) => sql_type.into(),
        Some(Family::Integer(_) | Family::Year) if !sql_type.contains("zerofill") && sql_type != "tinyint(1)" => {
            format!("{}{}", parsed.name, if parsed.is_unsigned { " unsigned" } else { "" })
        }
        _ if parsed.name == "geomcollection" => "geometrycollection".into(),
        _ => sql_type.split(" /*").next().unwrap_or_default().into(),
    }
}

pub fn has_labels(sql_type: &str) -> bool {
    matches!(SqlType::parse(sql_type).family(), Some(Family::Enum | Family::Set))
}

/// What stands in for a type that only the other server, or a newer one, has, or whose labels are not certain.
fn local(link: &Link, sql_type: String) -> String {
    let (version, is_mariadb) = (link.conn.server_version(), link.is_mariadb);
    let stand_in = match SqlType::parse(&sql_type).family() {
        // The source's catalog spells an emoji so.
        Some(Family::Enum | Family::Set) if sql_type.contains('?') => "longtext",
        Some(Family::Json) if is_mariadb => "longtext",
        Some(Family::Vector) if version < if is_mariadb { (11, 7, 0) } else { (9, 0, 0) } => "longblob",
        Some(Family::Uuid) if !is_mariadb || version < (10, 7, 0) => "char(36)",
        Some(Family::Inet4) if !is_mariadb || version < (10, 10, 0) => "varchar(15)",
        Some(Family::Inet6) if !is_mariadb => "varchar(45)",
        _ => return sql_type,
    };
    stand_in.into()
}

/// For a string, the most bytes that it can take and how many go to one of its characters.
fn string_size(column: &Held) -> Option<(u32, u32)> {
    let sql_type = SqlType::parse(&column.sql_type);
    let unit = match sql_type.family()? {
        Family::Char | Family::VarChar | Family::Text => 4,
        Family::Binary | Family::VarBinary | Family::Blob | Family::Geometry => 1,
        _ => return None,
    };
    Some((sql_type.number(0).map_or(u32::MAX, |length| length * unit), unit))
}

/// From the shortest up, each string keeps its length if that is within its share of what is left.
fn fit_key(columns: &mut [Held], key: &[usize]) {
    let mut strings: Vec<_> = key.iter().filter_map(|index| Some((string_size(&columns[*index])?, *index))).collect();
    strings.sort_unstable();
    let mut left = KEY_BYTES - FIXED_BYTES * (key.len() - strings.len()) as u32;
    for (place, &((bytes, unit), index)) in strings.iter().enumerate() {
        let share = left / (strings.len() - place) as u32;
        if bytes > share {
            columns[index].sql_type = format!("{}({})", if unit == 1 { "varbinary" } else { "varchar" }, share / unit);
        }
        left -= bytes.min(share);
    }
}

/// While the row is too long, its last strings get an unbounded type, whose values can live outside it.
fn fit_row(columns: &mut [Held], key: &[usize]) {
    // The most that a column takes in the row and in the page. A key never moves out, nor a value of 40 bytes.
    let cost = |column: &Held, is_key: bool| match (string_size(column), SqlType::parse(&column.sql_type).family()) {
        (Some((u32::MAX, _)), _) | (None, Some(Family::Json | Family::Vector)) => UNBOUNDED,
        (Some((bytes @ 256.., _)), _) if !is_key => (bytes + 2, UNBOUNDED.1),
        (Some((bytes, _)), _) => (bytes + 2, bytes + 2),
        (None, Some(Family::Decimal | Family::Uuid | Family::Inet6)) => (FIXED_BYTES, FIXED_BYTES),
        (None, _) => (8, 8),
    };
    let costs: Vec<_> = columns.iter().enumerate().map(|(index, column)| cost(column, key.contains(&index))).collect();
    let (mut row, mut page) = costs.iter().fold((0, 0), |sum, cost| (sum.0 + cost.0, sum.1 + cost.1));
    for (index, (in_row, in_page)) in costs.into_iter().enumerate().rev().filter(|(index, _)| !key.contains(index)) {
        let helps = (row > ROW_BYTES && in_row > UNBOUNDED.0) || (page > PAGE_BYTES && in_page > UNBOUNDED.1);
        if let Some((_, unit)) = string_size(&columns[index]).filter(|_| helps) {
            columns[index].sql_type = if unit == 1 { "longblob" } else { "longtext" }.into();
            (row, page) = (row + UNBOUNDED.0 - in_row, page + UNBOUNDED.1 - in_page);
        }
    }
}
