//! The changes that give a table its stream's columns and key. Columns that Rowtide never wrote are left alone.

use rowtide_core::{Error, ErrorKind, Result, StreamSchema};

use crate::{Claim, Held, Start};

/// In the order in which they can be made.
#[derive(Default)]
pub struct Plan<'a> {
    /// There is no table yet, and `adds` has every column.
    pub creates: bool,
    pub empties: bool,
    /// The primary key's constraint and columns.
    pub drops_key: Option<&'a (String, Vec<String>)>,
    pub drops: Vec<&'a str>,
    /// From and to. Names may be swapped.
    pub renames: Vec<(&'a str, &'a str)>,
    pub adds: Vec<&'a Held>,
    /// Each with its present type.
    pub retypes: Vec<(&'a str, &'a Held)>,
    pub adds_key: bool,
    /// The stream's key, in order.
    pub key: Vec<&'a Held>,
}

impl<'a> Plan<'a> {
    /// `wanted` has one entry for each of the schema's columns.
    pub fn new(claim: &'a Claim, schema: &StreamSchema, wanted: &'a [Held]) -> Result<Self> {
        let key: Vec<_> = schema.key_indexes().into_iter().map(|index| &wanted[index]).collect();
        let Some(found) = &claim.found else {
            return Ok(Self { creates: true, adds: wanted.iter().collect(), adds_key: true, key, ..Self::default() });
        };
        // A column's present name and type: by id while the stream goes on, and by name when it starts.
        let present = |column: &Held| match claim.start {
            Start::Resume => {
                claim.held().iter().find(|held| held.id == column.id).map(|old| (&old.name, &old.sql_type))
            }
            _ => found.column(claim.engine, &column.name).map(|(name, sql_type)| (name, sql_type)),
        };
        let mut plan = Self { empties: claim.start == Start::Empty, key, ..Self::default() };
        let mut kept = Vec::new();
        for column in wanted {
            let Some((name, sql_type)) = present(column) else {
                plan.adds.push(column);
                continue;
            };
            kept.push(name);
            plan.renames.extend((*name != column.name).then_some((name.as_str(), column.name.as_str())));
            if *sql_type != column.sql_type && claim.start == Start::Merge {
                let reason = format!("its column {name} is {sql_type} and not {}", column.sql_type);
                return Err(unmergeable(claim, &reason));
            }
            plan.retypes.extend((*sql_type != column.sql_type).then_some((sql_type.as_str(), column)));
        }
        let gone = claim.held().iter().map(|held| &held.name).filter(|name| !kept.contains(name));
        plan.drops =
            gone.filter(|name| found.columns.iter().any(|found| found.0 == **name)).map(String::as_str).collect();

        let is_the_streams = |(_, names): &(String, Vec<String>)| {
            let is_in_key = |column: &&Held| present(column).is_some_and(|(name, _)| names.contains(name));
            names.len() == plan.key.len() && plan.key.iter().all(is_in_key)
        };
        if !found.key.as_ref().is_some_and(is_the_streams) {
            (plan.drops_key, plan.adds_key) = (found.key.as_ref(), true);
        }
        if plan.drops_key.is_some() && claim.start == Start::Merge {
            let names: Vec<_> = plan.key.iter().map(|column| column.name.as_str()).collect();
            return Err(unmergeable(claim, &format!("its primary key is not ({})", names.join(", "))));
        }
        Ok(plan)
    }

    /// Whether it takes any DDL.
    pub fn alters(&self) -> bool {
        self.adds_key || self.drops.len() + self.renames.len() + self.adds.len() + self.retypes.len() > 0
    }

    pub fn is_key(&self, column: &Held) -> bool {
        self.key.iter().any(|key| key.id == column.id)
    }

    /// The key's columns as a list in SQL.
    pub fn key_list(&self, quote: fn(&str) -> String) -> String {
        self.key.iter().map(|column| quote(&column.name)).collect::<Vec<_>>().join(", ")
    }

    /// Renames that can be made one by one. Every name steps aside first, so that names can be swapped.
    pub fn steps(renames: &[(&str, &str)]) -> Vec<(String, String)> {
        let numbered = || renames.iter().zip((0..).map(|number| format!("_rowtide_{number}")));
        let aside = numbered().map(|((old, _), aside)| (old.to_string(), aside));
        aside.chain(numbered().map(|((_, new), aside)| (aside, new.to_string()))).collect()
    }
}

/// The error of a statement that was to give an object the source's shape.
pub fn unalterable(error: Error, object: &str) -> Error {
    let error = match error {
        Error { kind: ErrorKind::Failed, message, cure: None } => Error::attention(message)
            .cure("at the sink, add what is missing or remove what is in the way, such as a view on a changed column"),
        error => error,
    };
    error.within(format!("cannot give {object} the source's shape"))
}

fn unmergeable(claim: &Claim, reason: &str) -> Error {
    Error::attention(format!("cannot merge into table {}: {reason}", claim.name))
        .cure("alter the table to match, or set existing = \"replace\" to delete its rows")
}
