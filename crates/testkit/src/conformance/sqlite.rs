use rusqlite::Connection;
use rusqlite::fallible_iterator::FallibleIterator;
use rusqlite::types::Value;
use tempfile::TempDir;

use super::{Database, Source};

const TYPES: &[(&str, &[&str])] = &[
    ("INTEGER", &["-9223372036854775808", "9007199254740993"]),
    ("REAL", &["0.30000000000000004", "-1.7976931348623157e308", "1e20"]),
    ("BOOLEAN", &["0", "1"]),
    ("VARCHAR(2)", &["''", "'longer than declared 😀 '"]),
    ("BLOB", &["x''", "x'00ff5c27'"]),
    ("DATETIME", &["'2026-01-02T03:04:05Z'", "1767323045"]),
    ("INT", &["1", "'not a number'", "1.5"]),
];

pub struct SqliteDatabase(TempDir);

impl SqliteDatabase {
    fn run(&self, script: &str) -> rusqlite::Result<Vec<String>> {
        let connection = Connection::open(self.url())?;
        connection.busy_timeout(crate::PATIENCE)?;
        connection.pragma_update(None, "synchronous", "off")?;
        let (mut statements, mut lines) = (rusqlite::Batch::new(&connection, script), Vec::new());
        while let Some(mut statement) = statements.next()? {
            let (width, mut rows) = (statement.column_count(), statement.query([])?);
            while let Some(row) = rows.next()? {
                let values = (0..width).map(|column| match row.get_unwrap(column) {
                    Value::Null => String::new(),
                    Value::Integer(number) => number.to_string(),
                    Value::Text(text) => text,
                    other => format!("{other:?}"),
                });
                lines.push(values.collect::<Vec<_>>().join("|"));
            }
        }
        Ok(lines)
    }
}

impl Database for SqliteDatabase {
    fn create(_name: &str) -> Self {
        let database = Self(TempDir::with_prefix("rowtide-sqlite-").expect("a temporary folder"));
        database.sql("PRAGMA journal_mode = WAL;");
        database
    }

    fn engine(&self) -> &'static str {
        "sqlite"
    }

    fn url(&self) -> String {
        self.0.path().join("app.db").display().to_string()
    }

    fn try_sql(&self, script: &str) -> Result<Vec<String>, String> {
        self.run(script).map_err(|error| error.to_string())
    }

    fn namespace(&self) -> String {
        "main".into()
    }
}

impl Source for SqliteDatabase {
    fn settings(&self) -> String {
        "install_triggers = true".into()
    }

    fn begin(&self) -> &'static str {
        "BEGIN IMMEDIATE;"
    }

    fn lose_log(&self) {
        let log = self.sql("SELECT name FROM sqlite_schema WHERE type = 'table' AND name GLOB '_rowtide_*_log';");
        self.sql(&format!("DELETE FROM {};", log[0]));
    }

    fn types(&self, _exotic: bool) -> Vec<(&'static str, Vec<&'static str>)> {
        TYPES.iter().map(|(name, literals)| (*name, literals.to_vec())).collect()
    }
}
