//! The engines that have a sink, and how they treat names.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    Postgres,
    /// MariaDB too.
    MySql,
    SqlServer,
}

impl Engine {
    /// The `type` in the config.
    pub fn name(self) -> &'static str {
        ["postgres", "mysql", "sqlserver"][self as usize]
    }

    /// One of the sink's own tables, `progress` or `tables`, as SQL names it.
    pub fn ledger(self, table: &str) -> String {
        format!("{}_rowtide_{table}", ["_rowtide.", "", "dbo."][self as usize])
    }

    /// Whether two names may be one to the server.
    pub(crate) fn is_same_name(self, one: &str, other: &str) -> bool {
        one == other || (self != Self::Postgres && one.to_lowercase() == other.to_lowercase())
    }

    /// The limit that a name exceeds. Postgres would cut it short, which could make two names one.
    pub(crate) fn name_limit(self, name: &str) -> Option<&'static str> {
        match self {
            Self::Postgres => (name.len() > 63).then_some("63 bytes"),
            Self::MySql => (name.chars().count() > 64).then_some("64 characters"),
            Self::SqlServer => (name.encode_utf16().count() > 128).then_some("128 characters"),
        }
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(["Postgres", "MySQL", "SQL Server"][*self as usize])
    }
}
