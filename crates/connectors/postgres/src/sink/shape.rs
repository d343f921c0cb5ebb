//! The statements that give a table its stream's columns and key. Columns that Rowtide never wrote are left alone.

use rowtide_core::{Column, Error, Result, StreamSchema, TableName, ValueType};

use super::claim::{Claim, Relation, Start};
use super::ledger::Held;
use crate::connect::literal;

pub fn sql_type(schema: &StreamSchema, column: &Column) -> String {
    if schema.engine == "postgres" {
        return column.source_type.clone();
    }
    let name = match column.stored_type() {
        ValueType::Bool => "boolean",
        ValueType::Int16 => "smallint",
        ValueType::Int32 => "integer",
        ValueType::Int64 => "bigint",
        ValueType::Float32 => "real",
        ValueType::Float64 => "double precision",
        ValueType::Decimal { precision, scale } => return format!("numeric({precision},{scale})"),
        ValueType::Number => "numeric",
        ValueType::Text => "text",
        ValueType::Bytes => "bytea",
        ValueType::Date => "date",
        ValueType::Time => "time without time zone",
        ValueType::Timestamp => "timestamp without time zone",
        ValueType::TimestampTz => "timestamp with time zone",
    };
    name.into()
}

pub fn columns(schema: &StreamSchema) -> Vec<Held> {
    let held = |column: &Column| Held {
        id: column.id,
        name: column.name.clone(),
        sql_type: sql_type(schema, column),
        parked: false,
    };
    schema.columns.iter().map(held).collect()
}

/// `wanted` has one entry for each of the schema's columns.
pub fn plan(claim: &Claim, schema: &StreamSchema, wanted: &[Held]) -> Result<Vec<String>> {
    let (table, quote) = (claim.name.quoted(), TableName::quote);
    let key: Vec<_> = schema.key_indexes().into_iter().map(|index| quote(&wanted[index].name)).collect();
    let define = |column: &Held| format!("{} {}", quote(&column.name), column.sql_type);
    let Some(relation) = &claim.relation else {
        let columns: Vec<_> = wanted.iter().map(define).collect();
        return Ok(vec![format!("CREATE TABLE {table} ({}, PRIMARY KEY ({}))", columns.join(", "), key.join(", "))]);
    };

    // Each wanted column's present name and type: by id while the stream goes on, and by name when it starts.
    let present = |column: &Held| match claim.start {
        Start::Resume => claim.held.iter().find(|held| held.id == column.id).map(|held| (&held.name, &held.sql_type)),
        _ => relation.column(&column.name).map(|found| (&found.name, &found.sql_type)),
    };
    let pairs: Vec<_> = wanted.iter().map(|column| (column, present(column))).collect();
    let (mut statements, mut changes) = (Vec::new(), Vec::new());
    if claim.start == Start::Empty {
        // TRUNCATE would show an empty table to readers with an older snapshot.
        statements.push(format!("DELETE FROM {}", relation.own_rows));
    }
    let rekey = claim.start != Start::Resume && drop_other_key(claim, relation, &key, &mut changes)?;

    let kept = |name: &String| pairs.iter().any(|(_, present)| present.is_some_and(|(old, _)| old == name));
    let dropped = claim.held.iter().filter(|held| !kept(&held.name));
    changes.extend(dropped.map(|held| format!("DROP COLUMN IF EXISTS {}", quote(&held.name))));
    let names = pairs.iter().filter_map(|(column, present)| Some((present.as_ref()?.0, &column.name)));
    changes.extend(renames("COLUMN", names));

    let mut retyped = Vec::new();
    for (column, present) in &pairs {
        let (name, to) = (quote(&column.name), &column.sql_type);
        let Some((_, from)) = present else {
            changes.push(format!("ADD COLUMN {}", define(column)));
            continue;
        };
        let value = match claim.start {
            _ if *from == to => continue,
            Start::Empty => "NULL".into(),
            Start::Resume if casts_as_stream_does(from, to) => format!("{name}::{to}"),
            Start::Resume => {
                statements.push(converter(to));
                format!("pg_temp.rowtide_convert({}, NULL::{to})", stream_text(&name, from))
            }
            Start::Merge => {
                return Err(unmergeable(claim, &format!("its column {} is {from} and not {to}", column.name)));
            }
        };
        retyped.push(format!("ALTER COLUMN {name} TYPE {to} USING {value}"));
    }
    changes.extend((!retyped.is_empty()).then(|| retyped.join(", ")));
    changes.extend(rekey.then(|| format!("ADD PRIMARY KEY ({})", key.join(", "))));
    statements.extend(changes.iter().map(|change| format!("ALTER TABLE {table} {change}")));
    Ok(statements)
}

/// Every name steps aside first, so that names can be swapped.
pub fn renames<'a>(kind: &str, names: impl Iterator<Item = (&'a String, &'a String)>) -> Vec<String> {
    let steps = names.filter(|(old, new)| old != new).enumerate().map(|(number, (old, new))| {
        let (old, new) = (TableName::quote(old), TableName::quote(new));
        (format!("RENAME {kind} {old} TO _rowtide_{number}"), format!("RENAME {kind} _rowtide_{number} TO {new}"))
    });
    let (aside, back): (Vec<_>, Vec<_>) = steps.unzip();
    [aside, back].concat()
}

/// Returns whether the table needs the stream's key.
fn drop_other_key(claim: &Claim, relation: &Relation, key: &[String], changes: &mut Vec<String>) -> Result<bool> {
    let Some(constraint) = &relation.key_constraint else { return Ok(true) };
    let present = relation.columns.iter().filter(|column| column.equality.is_some());
    let present: Vec<_> = present.map(|column| TableName::quote(&column.name)).collect();
    if present.len() == key.len() && present.iter().all(|name| key.contains(name)) {
        return Ok(false);
    }
    if claim.start == Start::Merge {
        return Err(unmergeable(claim, &format!("its primary key is not ({})", key.join(", "))));
    }
    changes.push(format!("DROP CONSTRAINT {}", TableName::quote(constraint)));
    changes.extend(present.iter().map(|name| format!("ALTER COLUMN {name} DROP NOT NULL")));
    Ok(true)
}

/// A stream converts within these families by value, and otherwise keeps the text. Its later corrections are only the
/// rows that then differ from the source, so the table has to convert the same way.
fn casts_as_stream_does(from: &str, to: &str) -> bool {
    const FAMILIES: [&[&str]; 3] = [
        &["smallint", "integer", "bigint", "numeric", "real", "double precision"],
        &["text", "character varying"],
        &["date", "timestamp", "timestamp without time zone", "timestamp with time zone"],
    ];
    let within =
        |family: &[&str], name: &str| !name.ends_with(']') && family.contains(&name.split('(').next().unwrap_or(name));
    FAMILIES.iter().any(|family| within(family, from) && within(family, to))
        || (from == "boolean" && within(FAMILIES[1], to))
}

/// A value that its new type cannot hold becomes null: the source rewrote it too, so its row is about to come again.
fn converter(to: &str) -> String {
    let body = format!("BEGIN RETURN $1::{to}; EXCEPTION WHEN data_exception OR syntax_error THEN RETURN NULL; END");
    let signature = format!("pg_temp.rowtide_convert(text, {to}) RETURNS {to}");
    format!("CREATE OR REPLACE FUNCTION {signature} LANGUAGE plpgsql AS {}", literal(&body))
}

/// A column's value as its stream spells it. That is the server's output, except for the layout of a float's digits.
/// For a large float whose shortest digits lie exactly between two floats, the server picks longer ones.
fn stream_text(column: &str, sql_type: &str) -> String {
    let (least, limit) = match sql_type {
        "real" => ("1e-6", "1e13"),
        "double precision" => ("1e-5", "1e16"),
        _ => return format!("CASE WHEN num_nulls({column}) = 0 THEN concat({column}) END"),
    };
    let digits = format!(
        "CASE WHEN abs({column}) >= '{least}' AND abs({column}) < '{limit}' THEN {column}::text::numeric::text \
         ELSE regexp_replace({column}::text, 'e[+]?(-?)0*', 'e\\1') END"
    );
    format!("regexp_replace({digits}, '^-?[0-9]+$', '\\&.0')")
}

fn unmergeable(claim: &Claim, reason: &str) -> Error {
    Error::attention(format!("cannot merge into table {}: {reason}", claim.name))
        .cure("alter the table to match, or set existing = \"replace\" to delete its rows")
}
