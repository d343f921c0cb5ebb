//! A workload in which a lost, repeated or torn transaction can be counted, in SQL that every engine runs.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::{Database, Rig, Source};

/// Each transfer moves money from a payer to a payee, and counts itself in both.
pub(super) struct Bank<'a, S, D> {
    rig: &'a Rig<S, D>,
    size: u32,
}

const TABLES: [&str; 2] = ["payers", "payees"];

impl<'a, S: Source, D: Database> Bank<'a, S, D> {
    pub fn open(rig: &'a Rig<S, D>, size: u32) -> Self {
        for table in TABLES {
            rig.create_table(table, "id int NOT NULL PRIMARY KEY, balance bigint, moves int, note varchar(250)");
            rig.source.sql(&inserts(table, (0..size).map(|id| format!("{id}, 0, 0, '{id:x>200}'"))));
        }
        Self { rig, size }
    }

    /// The SQL of some transfers, each a transaction.
    pub fn transfers(&self, count: usize, random: &mut fastrand::Rng) -> String {
        let transfer = |_| {
            let (payer, payee, amount) = (random.u32(..self.size), random.u32(..self.size), random.u32(1..100));
            format!(
                "{} UPDATE payers SET balance = balance - {amount}, moves = moves + 1 WHERE id = {payer};
                 UPDATE payees SET balance = balance + {amount}, moves = moves + 1 WHERE id = {payee}; COMMIT;\n",
                self.rig.source.begin()
            )
        };
        (0..count).map(transfer).collect()
    }

    /// Runs each of `script`'s results for as long as `work` takes.
    pub fn during(&self, mut script: impl FnMut() -> String + Send, work: impl FnOnce()) {
        let (is_open, source) = (AtomicBool::new(true), &self.rig.source);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while is_open.load(Ordering::Relaxed) {
                    source.sql(&script());
                    std::thread::sleep(Duration::from_millis(40));
                }
            });
            let outcome = catch_unwind(AssertUnwindSafe(work));
            is_open.store(false, Ordering::Relaxed);
            outcome.unwrap_or_else(|panic| resume_unwind(panic));
        });
    }

    /// Panics unless the sink, which nothing is writing to, holds only whole transfers.
    #[track_caller]
    pub fn assert_whole_in_sink(&self) {
        let totals = |table| {
            let rows = self.rig.sink.rows(&format!("SELECT balance, moves FROM {table};"));
            let number = |text: &str| text.parse::<i64>().expect("a number");
            let pairs = rows.iter().filter_map(|row| row.split_once('|'));
            pairs.fold((0, 0), |sum, (balance, moves)| (sum.0 + number(balance).abs(), sum.1 + number(moves)))
        };
        // The last commit of a killed process can still be on its way.
        let [paid, received, paid_later] = ["payers", "payees", "payers"].map(totals);
        assert!(received == paid || received == paid_later, "{paid:?} was paid, and {received:?} received");
    }

    /// Panics unless the views hold only whole transfers.
    #[track_caller]
    pub fn assert_whole_in_views(&self) {
        let [payers, payees] = TABLES.map(|table| self.rig.stream(table));
        let query = format!(
            "SELECT a.total + b.total = 0 AND a.moves = b.moves AS whole \
             FROM (SELECT sum(balance) AS total, sum(moves) AS moves FROM {payers}) a, \
             (SELECT sum(balance) AS total, sum(moves) AS moves FROM {payees}) b"
        );
        assert_eq!(self.rig.product.query(&query)[0]["whole"], true);
    }

    #[track_caller]
    pub fn assert_equal(&self) {
        TABLES.iter().for_each(|table| self.rig.assert_equal(table, "id, balance, moves, note"));
    }

    /// Panics unless the changelog has each transfer once. Capture must have begun before the first.
    #[track_caller]
    pub fn assert_stored_once(&self) {
        for table in TABLES {
            let moves = self.rig.source.rows(&format!("SELECT moves FROM {table};"));
            let moves: u64 = moves.iter().map(|moves| moves.parse::<u64>().expect("a number")).sum();
            assert_eq!(self.rig.changes(table), u64::from(self.size) + moves, "the changes of {table}");
        }
    }
}

/// SQL Server takes at most a thousand rows in one statement.
pub(super) fn inserts(table: &str, rows: impl Iterator<Item = String>) -> String {
    let rows: Vec<_> = rows.collect();
    rows.chunks(1000).map(|rows| format!("INSERT INTO {table} VALUES ({});\n", rows.join("), ("))).collect()
}
