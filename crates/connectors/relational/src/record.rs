//! What a sink stores about each table that it writes.

use rowtide_core::{ColumnId, Error, Identity, StreamId, StreamSchema};
use serde::{Deserialize, Serialize};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// The table's name, in standard quotes.
    pub name: String,
    /// Tells the table from a later one of the same name.
    pub relation: String,
    pub owner: Owner,
    pub columns: Vec<Held>,
    /// The table also holds rows that Rowtide did not write.
    pub merged: bool,
    pub pending: Option<Pending>,
}

/// Where DDL commits by itself: what a table has been made ready for, until the progress has caught up with that.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Pending {
    pub generation: StreamId,
    pub version: u32,
    /// Its rows are gone, so only a load can follow.
    pub emptied: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    pub installation: String,
    pub sink: String,
    pub stream: String,
}

/// A column that Rowtide writes.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Held {
    pub id: ColumnId,
    pub name: String,
    pub sql_type: String,
    /// It holds the values' text, because some would not fit their own type.
    pub as_text: bool,
}

impl Record {
    pub fn damaged(cause: serde_json::Error) -> Error {
        Error::failed(format!("_rowtide_tables is damaged: {cause}"))
    }
}

impl Owner {
    pub fn new(identity: &Identity, schema: &StreamSchema) -> Self {
        let stream = format!("{}.{}", schema.source, schema.table.quoted());
        Self { installation: identity.installation.clone(), sink: identity.name.clone(), stream }
    }
}
