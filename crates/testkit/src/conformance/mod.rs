//! The behaviour that every database source and sink must show, tested through the binary.
//!
//! A sink needs a [`Database`], and a source also a [`Source`]. [`conformance!`](crate::conformance!) then makes one
//! test of each case for a pair of them.

mod bank;
pub mod cases;
mod mysql;
mod postgres;
mod sqlite;

pub use mysql::{MariaDbDatabase, MySqlDatabase};
pub use postgres::PostgresDatabase;
pub use sqlite::SqliteDatabase;

pub use crate::sqlserver::SqlServerDatabase;

use crate::{Product, wait_for};

/// A database that one test has to itself. The suite sends it only plain SQL, with a `;` after each statement.
pub trait Database: Sync {
    /// No two tests give the same name. A source's ends in `_lost_log` if [`Source::lose_log`] will be called.
    fn create(name: &str) -> Self
    where
        Self: Sized;

    /// The `type` in the config.
    fn engine(&self) -> &'static str;

    fn url(&self) -> String;

    /// Runs a script in one session. Each row is a line with `|` between its values. Null is empty or `NULL`.
    fn try_sql(&self, script: &str) -> Result<Vec<String>, String>;

    /// The schema that a table with no other is in.
    fn namespace(&self) -> String;

    #[track_caller]
    fn sql(&self, script: &str) -> Vec<String> {
        match self.try_sql(script) {
            Ok(lines) => lines,
            Err(error) => panic!("{}: {error} in: {script:.2000}", self.engine()),
        }
    }

    /// The sorted rows of a query, with null as `NULL`.
    #[track_caller]
    fn rows(&self, query: &str) -> Vec<String> {
        let spell = |line: &String| {
            line.split('|').map(|value| if value.is_empty() { "NULL" } else { value }).collect::<Vec<_>>().join("|")
        };
        let mut rows: Vec<_> = self.sql(query).iter().map(spell).collect();
        rows.sort();
        rows
    }
}

pub trait Source: Database {
    /// Further lines for the source's section.
    fn settings(&self) -> String {
        String::new()
    }

    /// What starts a transaction.
    fn begin(&self) -> &'static str {
        "BEGIN;"
    }

    /// Does what a DBA must after a table is created, or has been given a column.
    fn capture(&self, _table: &str) {}

    /// Takes away the changes that Rowtide, which is stopped, has not read yet.
    fn lose_log(&self);

    /// Column types, each with literals. Unless `exotic`, every engine's sink can hold all of them.
    fn types(&self, exotic: bool) -> Vec<(&'static str, Vec<&'static str>)>;
}

/// An installation that captures the source as `db` into the sink `replica`.
pub struct Rig<S, D> {
    pub source: S,
    pub sink: D,
    pub product: Product,
}

impl<S: Source, D: Database> Rig<S, D> {
    pub fn new(name: &str) -> Self {
        let rig = Self { source: S::create(name), sink: D::create(&format!("{name}_copy")), product: Product::empty() };
        rig.configure("");
        rig
    }

    /// `settings` go into the sink's section.
    pub fn configure(&self, settings: &str) {
        let (source, namespace) = (&self.source, self.source.namespace());
        self.product.configure(&format!(
            "[sources.db]\ntype = \"{}\"\nurl = '{}'\ntables = [\"{namespace}.*\"]\n{}\n{}{settings}",
            source.engine(),
            source.url(),
            source.settings(),
            self.sink_section()
        ));
    }

    /// It puts the tables where the sink's SQL finds them with no schema.
    pub fn sink_section(&self) -> String {
        let (engine, url, namespace) = (self.sink.engine(), self.sink.url(), self.sink.namespace());
        format!("[sinks.replica]\ntype = \"{engine}\"\nurl = '{url}'\ntable = \"{namespace}.{{table}}\"\n")
    }

    pub fn create_table(&self, name: &str, columns: &str) {
        self.source.sql(&format!("CREATE TABLE {name} ({columns});"));
        self.source.capture(name);
    }

    pub fn stream(&self, table: &str) -> String {
        format!("db.{}.{table}", self.source.namespace())
    }

    /// How many rows a table's changelog has.
    pub fn changes(&self, table: &str) -> u64 {
        let counted = self.product.query(&format!("SELECT count(*) AS n FROM changes('{}')", self.stream(table)));
        counted[0]["n"].as_u64().expect("a count")
    }

    /// Panics unless the view and the sink equal the source in these columns, which are integers or plain text.
    #[track_caller]
    pub fn assert_equal(&self, table: &str, columns: &str) {
        let query = format!("SELECT {columns} FROM {table};");
        let spell = |row: &serde_json::Value| {
            let values = columns.split(", ").map(|name| match &row[name] {
                serde_json::Value::Null => "NULL".into(),
                serde_json::Value::String(text) => text.clone(),
                other => other.to_string(),
            });
            values.collect::<Vec<_>>().join("|")
        };
        let view = self.product.query(&format!("SELECT {columns} FROM {}", self.stream(table)));
        let (wanted, mut view) = (self.source.rows(&query), view.iter().map(spell).collect::<Vec<_>>());
        view.sort();
        for (place, got) in [("view", view), ("sink", self.sink.rows(&query))] {
            for row in 0..wanted.len().max(got.len()) {
                assert_eq!(got.get(row), wanted.get(row), "sorted row {row} of {table} in the {place}");
            }
        }
    }

    /// Catches up, and panics unless `verify` finds the source, the views and the sink equal.
    #[track_caller]
    pub fn assert_verified(&self) {
        self.product.catch_up();
        self.product.call(&["verify"], 0).says(&["sink replica equals"]);
    }

    pub fn wait_in_sink(&self, query: &str, rows: &[&str]) {
        wait_for(&format!("{query} to give {rows:?}"), || self.sink.try_sql(query).is_ok_and(|got| got == rows));
    }
}

/// `conformance!(module, Source, Sink)` makes a module with a test for each case, or with `: case ...` for some.
#[macro_export]
macro_rules! conformance {
    ($module:ident, $source:ty, $sink:ty) => {
        $crate::conformance!($module, $source, $sink: resume kill backfill schema_change whole_transactions lost_log types fencing);
    };
    ($module:ident, $source:ty, $sink:ty: $($case:ident)*) => {
        mod $module {
            use super::*;
            $(#[test]
            fn $case() {
                let name = concat!(stringify!($module), "_", stringify!($case));
                $crate::conformance::cases::$case(&$crate::conformance::Rig::<$source, $sink>::new(name));
            })*
        }
    };
}
