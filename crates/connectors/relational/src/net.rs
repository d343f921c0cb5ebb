//! Reduces a batch to the last change of each key, and turns down values that the target cannot hold.

use foldhash::{HashSet, HashSetExt};
use rowtide_core::text::{Cells, Values};
use rowtide_core::{Error, Operation, Result, Rows, TableName};

use crate::Policy;

/// Row numbers, in the batch's order. No key is there twice.
pub struct Net {
    pub deletes: Vec<usize>,
    pub upserts: Vec<usize>,
}

impl Net {
    /// `misfit` names a value that this server cannot hold, beyond those that its engine never can.
    pub fn of(
        rows: &Rows,
        policy: &Policy,
        table: &TableName,
        misfit: impl Fn(Values, usize) -> Option<&'static str>,
    ) -> Result<Self> {
        let (deletes, upserts) =
            last_changes(rows).into_iter().partition(|row| rows.operation(*row) == Operation::Delete);
        let (mut net, engine) = (Self { deletes, upserts }, policy.engine);
        let is_foreign = rows.schema.engine != engine.name();
        for (values, column) in rows.values.iter().zip(&rows.schema.columns) {
            let cells = Cells::new(values);
            let misfit = |&row: &usize| {
                let values = (!cells.is_null(row)).then_some(cells.values)?;
                misfit(values, row).or_else(|| is_foreign.then(|| engine.misfit(values, row))?)
            };
            if let Some(what) = net.upserts.iter().find_map(misfit) {
                let name = &column.name;
                let message =
                    format!("table {table} rejected a row: the server cannot hold the {what} in its column {name}");
                return Err(Error::attention(message).cure(format!(
                    "leave the column out with exclude_columns, or correct the value at the source, and then {}",
                    policy.reload_cure()
                )));
            }
            if rows.schema.key.contains(&column.id) {
                // The table cannot have such a key.
                net.deletes.retain(|row| misfit(row).is_none());
            }
        }
        Ok(net)
    }
}

fn last_changes(rows: &Rows) -> Vec<usize> {
    let columns = rows.key_cells();
    let (mut keys, mut ends) = (Vec::new(), vec![0]);
    for row in 0..rows.len() {
        for column in &columns {
            // No UTF-8 holds these two bytes.
            if column.is_null(row) {
                keys.push(0xfe);
            } else {
                column.write(row, &mut keys);
                keys.push(0xff);
            }
        }
        ends.push(keys.len());
    }
    let mut seen = HashSet::with_capacity(rows.len());
    let mut last: Vec<_> = (0..rows.len()).rev().filter(|row| seen.insert(&keys[ends[*row]..ends[row + 1]])).collect();
    last.reverse();
    last
}

/// Why a server turned a row down. Its own messages often quote a value, so they are not repeated.
pub enum Rejection<'a> {
    /// The constraint's name, if it is known, and the cure.
    Constraint(Option<&'a str>, &'a str),
    Null(&'a str),
    Misfit(Option<&'a str>),
    Other(&'a str),
}

impl Rejection<'_> {
    /// `table` and `code` are such as `table public.items` and `SQLSTATE 23502`.
    pub fn error(self, table: &str, code: &str) -> Error {
        let retype = "give that column a type that holds it at the sink, or leave it out with exclude_columns";
        let (reason, cure) = match self {
            Self::Constraint(Some(name), cure) => (format!("it breaks the constraint {name}"), cure),
            Self::Constraint(None, cure) => ("it breaks a constraint or a unique index".into(), cure),
            Self::Null(column) => (
                format!("its column {column} is null"),
                "drop NOT NULL from that column at the sink, or give it a default",
            ),
            Self::Misfit(Some(column)) => (format!("its value does not fit the column {column}"), retype),
            Self::Misfit(None) => ("a value does not fit its column".into(), retype),
            Self::Other(reason) => {
                (reason.into(), "undo any change made to the table at the sink, and check its triggers and indexes")
            }
        };
        Error::attention(format!("{table} rejected a row: {reason} ({code})"))
            .cure(format!("{cure}. Nothing is lost: delivery goes on from the last commit"))
    }
}
