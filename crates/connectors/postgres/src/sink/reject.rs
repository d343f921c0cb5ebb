//! Says what the server turned down and how to go on. Many of its messages quote a value, so they are not repeated.

use rowtide_core::{Error, TableName};
use rowtide_relational::{Rejection, unalterable};
use tokio_postgres::error::DbError;

use crate::connect::classify;

/// A table, and its columns in the order they are written.
pub type Place<'a> = (&'a TableName, &'a [String]);

pub fn row_error(error: tokio_postgres::Error, place: Option<Place>) -> Error {
    let Some(refusal) = error.as_db_error() else { return classify(error) };
    let code = refusal.code().code();
    if ["08", "25", "40", "53", "55", "57", "58", "XX"].contains(&&code[..2]) || code == "42501" {
        return place.into_iter().fold(classify(error), |error, (table, _)| error.within(format!("table {table}")));
    }
    let table = match (place, refusal.schema().zip(refusal.table())) {
        (Some((table, _)), _) => format!("table {table}"),
        (None, Some((namespace, name))) => format!("table {namespace}.{name}"),
        (None, None) => "a table".into(),
    };
    let column = refusal.column().or_else(|| copied_column(refusal, place?.1));
    let rejection = match (refusal.constraint(), column) {
        (Some(constraint), _) => Rejection::Constraint(
            Some(constraint),
            "drop that constraint at the sink, or make it DEFERRABLE, or correct the sink's rows that it conflicts with",
        ),
        (None, Some(column)) if code == "23502" => Rejection::Null(column),
        (None, Some(column)) => Rejection::Misfit(Some(column)),
        (None, None) => Rejection::Other("the sink server's log says why"),
    };
    rejection.error(&table, &format!("SQLSTATE {code}"))
}

/// The column that COPY was reading, which its context names just before the value.
pub fn copied_column<'a>(refusal: &DbError, columns: &'a [String]) -> Option<&'a str> {
    let (before_value, _) = refusal.where_()?.split_once("COPY ")?.1.split_once(": ")?;
    let named = columns.iter().filter(|name| before_value.strip_suffix(*name).is_some_and(|rest| rest.ends_with(' ')));
    named.max_by_key(|name| name.len()).map(String::as_str)
}

pub fn ddl_error(error: tokio_postgres::Error, object: &str) -> Error {
    let in_catalog = |refusal: &DbError| matches!(refusal.schema(), Some("pg_catalog" | super::ledger::SCHEMA));
    if error.as_db_error().is_some_and(in_catalog) {
        return Error::transient(format!("{object}: someone else is creating it at the same time"));
    }
    unalterable(classify(error), object)
}
