//! Tells DDL that leaves a table's rows alone from DDL that may have changed them with no event in the log.

use rowtide_core::{Error, Result, Table};
use serde::{Deserialize, Serialize};

use super::catalog::Oid;

/// The catalog's facts about a table, stored with it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Detail {
    pub membership: String,
    /// Changes name the partitioned table and not its leaves, and truncating a leaf sends nothing.
    pub via_root: bool,
    pub is_deferrable: bool,
    /// For each key column, the schema of its comparison operators.
    pub key_operators: Vec<String>,
    /// Dropped columns too.
    pub columns: Vec<ColumnDetail>,
    /// The table itself, then its partitions.
    pub parts: Vec<PartDetail>,
    /// Each enum label, and each composite's field types. Changing one changes the text of stored values.
    pub spellings: Vec<(Oid, String)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ColumnDetail {
    pub number: u32,
    /// `None` once dropped.
    pub name: Option<String>,
    pub is_sent: bool,
    pub type_id: Oid,
    pub modifier: i32,
    /// Changes with any DDL on the column.
    pub version: String,
    /// It was added with a default that older rows show without storing it.
    pub is_defaulted: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PartDetail {
    pub id: Oid,
    pub is_leaf: bool,
    pub file: Oid,
    /// Changes if the partition is detached and attached again.
    pub link: String,
    /// It was created as a partition, so all its rows have been in the log.
    pub born_attached: bool,
}

impl Detail {
    pub fn of(table: &Table) -> Result<Self> {
        serde_json::from_str(&table.detail).map_err(|_| {
            Error::attention(format!("{} was captured from another kind of source", table.name))
                .cure("give this source another name")
        })
    }

    pub fn sent(&self) -> impl Iterator<Item = &ColumnDetail> {
        self.columns.iter().filter(|column| column.is_sent)
    }

    /// Why the rows under `new` may not be what the log says.
    pub fn drift(&self, new: &Self) -> Option<&'static str> {
        let old_part = |id: Oid| self.parts.iter().find(|part| part.id == id);
        let old_column = |number: u32| self.columns.iter().find(|column| column.number == number);
        let added: Vec<_> = new.columns.iter().filter(|column| old_column(column.number).is_none()).collect();
        // TRUNCATE and VACUUM FULL give a table a new file too, but touch no column.
        let is_refiled = new.parts.iter().any(|part| old_part(part.id).is_some_and(|old| old.file != part.file));
        let is_altered =
            new.sent().any(|column| old_column(column.number).is_none_or(|old| old.version != column.version));
        let took_a_name =
            |column: &ColumnDetail| self.sent().any(|old| old.name == column.name && old.number != column.number);
        // It may have had any name before it went.
        let lost_a_column =
            new.columns.iter().any(|column| column.name.is_none() && old_column(column.number) != Some(column));
        let causes = [
            (self.membership != new.membership, "its place in the publication changed"),
            (
                self.parts.iter().any(|old| new.parts.iter().all(|part| (part.id, &part.link) != (old.id, &old.link))),
                "a partition was detached or dropped",
            ),
            (
                new.parts.iter().any(|part| !part.born_attached && old_part(part.id).is_none()),
                "a partition was attached",
            ),
            (is_refiled && is_altered, "its rows were rewritten"),
            (is_refiled && new.via_root, "a partition was truncated or rewritten"),
            (added.iter().any(|column| column.is_sent && column.is_defaulted), "a column was added with a default"),
            (
                new.sent().any(|column| old_column(column.number).is_some_and(|old| !old.is_sent)),
                "a generated column is now in the log",
            ),
            (
                new.sent().any(took_a_name) || (lost_a_column && added.iter().any(|column| column.is_sent)),
                "a column may have taken another's name",
            ),
            (
                self.spellings
                    .iter()
                    .any(|(id, old)| new.spellings.iter().any(|(same, text)| same == id && text != old)),
                "an enum label or a composite type changed",
            ),
        ];
        causes.into_iter().find(|(holds, _)| *holds).map(|(_, cause)| cause)
    }
}
