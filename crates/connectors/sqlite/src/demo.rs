//! A small maintenance database with made-up traffic, for `rowtide demo`.

use std::path::{Path, PathBuf};

use fastrand::Rng;
use rowtide_core::{Result, ValueType};
use rusqlite::Connection;
use rusqlite::types::ValueRef;

use crate::database::InFile;
use crate::types;

const ASSETS: [&str; 6] = ["Pump 3", "Boiler 1", "Conveyor 7", "Chiller 2", "Forklift 5", "Compressor 4"];
const TASKS: [&str; 6] =
    ["Replace bearing", "Fix oil leak", "Annual inspection", "Calibrate sensor", "Change filter", "Check wiring"];
const PRIORITIES: [&str; 4] = ["low", "normal", "normal", "urgent"];

/// The table stays between these sizes, so that it fits on a screen.
const FEWEST: i64 = 5;
const MOST: i64 = 10;

/// The application that owns the `work_orders` table. It makes the same changes on every run.
pub struct WorkOrders {
    connection: Connection,
    path: PathBuf,
    random: Rng,
}

impl WorkOrders {
    /// Creates the database with a handful of rows. Fails if the file already has such a table.
    pub fn create(path: &Path) -> Result<Self> {
        let connection = Connection::open(path).in_file(path)?;
        let schema = "PRAGMA journal_mode = WAL;
            CREATE TABLE work_orders (
                id INTEGER PRIMARY KEY AUTOINCREMENT,
                asset TEXT NOT NULL,
                task TEXT NOT NULL,
                priority TEXT NOT NULL,
                status TEXT NOT NULL DEFAULT 'open',
                hours REAL NOT NULL DEFAULT 0
            )";
        connection.execute_batch(schema).in_file(path)?;
        let mut orders = Self { connection, path: path.to_owned(), random: Rng::with_seed(7) };
        (0..FEWEST).try_for_each(|_| orders.insert()).in_file(path)?;
        Ok(orders)
    }

    /// Commits one change to one row: an insert, a status update or a delete.
    pub fn step(&mut self) -> Result<()> {
        self.change().in_file(&self.path)
    }

    /// The names of the table's columns, in the order of [`Self::rows`].
    pub const COLUMNS: [&str; 6] = ["id", "asset", "task", "priority", "status", "hours"];

    /// The table's rows in order of id, with each value spelled as a stream spells it.
    pub fn rows(&self) -> Result<Vec<Vec<String>>> {
        let mut statement = self.connection.prepare("SELECT * FROM work_orders ORDER BY id").in_file(&self.path)?;
        let rows =
            statement.query_map([], |row| (0..Self::COLUMNS.len()).map(|at| row.get_ref(at).map(text)).collect());
        rows.and_then(Iterator::collect).in_file(&self.path)
    }

    fn change(&mut self) -> rusqlite::Result<()> {
        let count: i64 = self.connection.query_row("SELECT count(*) FROM work_orders", [], |row| row.get(0))?;
        if count <= FEWEST || (count < MOST && self.random.u8(..4) == 0) {
            return self.insert();
        }
        let pick = "SELECT id, status = 'done' FROM work_orders ORDER BY id LIMIT 1 OFFSET ?";
        let (id, done): (i64, bool) =
            self.connection.query_row(pick, [self.random.i64(0..count)], |row| row.try_into())?;
        let advance = "UPDATE work_orders SET hours = hours + ?, \
                       status = CASE status WHEN 'open' THEN 'in_progress' ELSE 'done' END WHERE id = ?";
        match done {
            true => self.connection.execute("DELETE FROM work_orders WHERE id = ?", [id]),
            false => self.connection.execute(advance, (f64::from(self.random.u8(1..8)) / 2.0, id)),
        }
        .map(drop)
    }

    fn insert(&mut self) -> rusqlite::Result<()> {
        let values = [&ASSETS[..], &TASKS, &PRIORITIES].map(|choices| choices[self.random.usize(..choices.len())]);
        self.connection.execute("INSERT INTO work_orders (asset, task, priority) VALUES (?, ?, ?)", values).map(drop)
    }
}

fn text(value: ValueRef) -> String {
    String::from_utf8_lossy(types::spell(value, ValueType::Text, &mut Vec::new()).unwrap_or_default().0).into_owned()
}
