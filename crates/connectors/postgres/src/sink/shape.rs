//! The statements that give a table its stream's columns and key.

use rowtide_core::TableName;
use rowtide_relational::{Held, Plan};

use super::relation::Relation;
use crate::connect::literal;

pub fn statements(plan: &Plan, name: &TableName, relation: Option<&Relation>) -> Vec<String> {
    let (table, quote, key) = (name.quoted(), TableName::quote, plan.key_list(TableName::quote));
    let define = |column: &&Held| format!("{} {}", quote(&column.name), column.sql_type);
    let Some(relation) = relation else {
        let columns: Vec<_> = plan.adds.iter().map(define).collect();
        return vec![format!("CREATE TABLE {table} ({}, PRIMARY KEY ({key}))", columns.join(", "))];
    };
    let (mut statements, mut changes) = (Vec::new(), Vec::new());
    // TRUNCATE would show an empty table to readers with an older snapshot.
    statements.extend(plan.empties.then(|| format!("DELETE FROM {}", relation.own_rows)));
    if let Some((constraint, columns)) = plan.drops_key {
        changes.push(format!("DROP CONSTRAINT {}", quote(constraint)));
        changes.extend(columns.iter().map(|name| format!("ALTER COLUMN {} DROP NOT NULL", quote(name))));
    }
    changes.extend(plan.drops.iter().map(|name| format!("DROP COLUMN {}", quote(name))));
    changes.extend(renames("COLUMN", &plan.renames));
    changes.extend(plan.adds.iter().map(|column| format!("ADD COLUMN {}", define(column))));

    let mut retyped = Vec::new();
    for (from, column) in &plan.retypes {
        let (name, to) = (quote(&column.name), &column.sql_type);
        let value = if plan.empties {
            "NULL".into()
        } else if casts_as_stream_does(from, to) {
            format!("{name}::{to}")
        } else {
            statements.push(converter(to));
            format!("pg_temp.rowtide_convert({}, NULL::{to})", stream_text(&name, from))
        };
        retyped.push(format!("ALTER COLUMN {name} TYPE {to} USING {value}"));
    }
    changes.extend((!retyped.is_empty()).then(|| retyped.join(", ")));
    changes.extend(plan.adds_key.then(|| format!("ADD PRIMARY KEY ({key})")));
    statements.extend(changes.iter().map(|change| format!("ALTER TABLE {table} {change}")));
    statements
}

pub fn renames(kind: &str, names: &[(&str, &str)]) -> Vec<String> {
    let rename =
        |(old, new): &(String, String)| format!("RENAME {kind} {} TO {}", TableName::quote(old), TableName::quote(new));
    Plan::steps(names).iter().map(rename).collect()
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
