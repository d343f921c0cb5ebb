use std::ops::Deref;

use rowtide_testkit::Product;
use rowtide_testkit::conformance::{Database, Source};
use rowtide_testkit::product::Outcome;
use rowtide_testkit::sqlserver::{Options, Simulator, SqlServer, SqlServerDatabase};
use serde_json::Value;

pub const ITEMS: &str = "id int PRIMARY KEY, name nvarchar(40)";

/// A database, and an installation that captures it as `db`.
pub struct Rig {
    database: SqlServerDatabase,
    pub product: Product,
}

impl Deref for Rig {
    type Target = SqlServerDatabase;

    fn deref(&self) -> &SqlServerDatabase {
        &self.database
    }
}

impl Rig {
    pub fn new() -> Self {
        Self::on(SqlServer::start())
    }

    pub fn simulated() -> Self {
        Self::with(Options::default())
    }

    pub fn with(options: Options) -> Self {
        Self::on(SqlServer::simulate(options))
    }

    fn on(server: SqlServer) -> Self {
        let rig = Self { database: SqlServerDatabase::on(server, "shop"), product: Product::empty() };
        rig.configure(&rig.url(), "");
        rig
    }

    pub fn simulator(&self) -> &Simulator {
        self.server.simulator()
    }

    pub fn configure(&self, url: &str, settings: &str) {
        self.product.configure(&format!("[sources.db]\ntype = \"sqlserver\"\nurl = '{url}'\n{settings}"));
    }

    /// Reads from now on as a new user with these rights, and the right to read tables and changes.
    pub fn read_as_user(&self, rights: &[&str]) {
        let (user, url) = self.server.create_user(&self.name, "reader");
        for right in ["SELECT ON SCHEMA::dbo", "SELECT ON SCHEMA::cdc"].iter().chain(rights) {
            self.sql(&format!("GRANT {right} TO {user}"));
        }
        self.configure(&url, "");
    }

    pub fn table(&self, name: &str, columns: &str) {
        self.sql(&format!("CREATE TABLE {name} ({columns})"));
        self.capture(name);
    }

    /// `items` with the rows 1 and 2, already backfilled.
    #[must_use]
    pub fn with_items(self) -> Self {
        self.table("items", ITEMS);
        self.sql("INSERT INTO items VALUES (1, N'one'), (2, N'two')");
        self.catch_up();
        self
    }

    /// Inserts the rows that an expression list makes of `value`, from 1 on.
    pub fn fill(&self, table: &str, values: &str, count: usize) {
        self.sql(&format!("INSERT INTO {table} SELECT {values} FROM GENERATE_SERIES(1, {count})"));
    }

    /// Catches up, after all that came before has been captured, so that a first run finds none of it in the log.
    #[track_caller]
    pub fn catch_up(&self) -> Outcome {
        self.wait_for_capture();
        self.product.catch_up()
    }

    /// Each row as a line with `|` between its values.
    #[track_caller]
    pub fn view(&self, query: &str) -> Vec<String> {
        let spell = |value: &Value| match value {
            Value::Null => "NULL".into(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        let line = |row: &Value| row.as_object().unwrap().values().map(spell).collect::<Vec<_>>().join("|");
        self.product.query(query).iter().map(line).collect()
    }

    /// The operation and these columns of each change that came from the log.
    #[track_caller]
    pub fn logged(&self, table: &str, columns: &str) -> Vec<String> {
        self.view(&format!(
            "SELECT __operation, {columns} FROM changes('db.dbo.{table}') WHERE __transaction IS NOT NULL ORDER BY __timestamp"
        ))
    }

    /// Panics unless the view equals the source in these columns, which are integers or text that is not empty.
    #[track_caller]
    pub fn assert_equal(&self, table: &str, columns: &str) {
        let mut view = self.view(&format!("SELECT {columns} FROM db.dbo.{table}"));
        view.sort();
        let source = self.rows(&format!("SELECT {columns} FROM {table}"));
        (0..view.len().max(source.len()))
            .for_each(|row| assert_eq!(view.get(row), source.get(row), "{table}, row {row}"));
    }

    /// Runs the script of `check --sql`, and returns it.
    pub fn run_setup(&self) -> String {
        let script = self.product.try_call(&["check", "--sql"]).stdout;
        self.sql(&script);
        script
    }
}
