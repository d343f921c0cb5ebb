//! Seeded mixtures of DDL and writes, for the combinations that nobody thought to write down.

use fastrand::Rng;

use crate::{BIG, script, seed};

/// Few, so that they are often used again.
const NAMES: [&str; 4] = ["a", "b", "c", "d"];

const PLAIN: &str = "CREATE TABLE t (id int PRIMARY KEY, a text, b text);";
const PARTITIONED: &str = "CREATE TABLE t (id int PRIMARY KEY, a text, b text) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (5);
    CREATE TABLE high (b text, id int PRIMARY KEY, a text);
    ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (5) TO (MAXVALUE);";
const KEYLESS: &str = "CREATE TABLE t (id int, a text, b text); ALTER TABLE t REPLICA IDENTITY FULL;";

/// Knows the columns of `t`, so that each statement is valid.
struct Author {
    random: Rng,
    columns: Vec<&'static str>,
    last_id: u32,
}

impl Author {
    fn step(&mut self) -> String {
        let statements: Vec<_> = (0..self.random.u32(2..12)).map(|_| self.statement()).collect();
        let statements = statements.join(";\n");
        if self.random.bool() { format!("BEGIN; {statements}; COMMIT") } else { statements }
    }

    fn statement(&mut self) -> String {
        self.last_id += 1;
        let (fresh, some) = (self.last_id, format!("id % 3 = {}", self.random.u32(0..3)));
        let place = self.random.usize(0..self.columns.len());
        let unused: Vec<_> = NAMES.into_iter().filter(|name| !self.columns.contains(name)).collect();
        let (column, unused) = (self.columns[place], self.random.choice(unused));
        match (self.random.u32(0..20), unused) {
            (0..=3, Some(name)) => {
                self.columns[place] = name;
                format!("ALTER TABLE t RENAME {column} TO {name}")
            }
            (4..=5, Some(name)) => {
                self.columns.push(name);
                let default = if self.random.u32(0..3) == 0 { "DEFAULT 'default'" } else { "" };
                format!("ALTER TABLE t ADD {name} text {default}")
            }
            (6..=7, _) if self.columns.len() > 1 => format!("ALTER TABLE t DROP {}", self.columns.remove(place)),
            (8, _) => format!("ALTER TABLE t ALTER {column} TYPE text USING {column} || '+'"),
            (9, _) => format!("ALTER TABLE t ALTER {column} TYPE varchar"),
            (10, _) if self.random.u32(0..3) == 0 => "TRUNCATE t".into(),
            (11, _) => format!("DELETE FROM t WHERE id = (SELECT min(id) FROM t WHERE {some})"),
            (12, _) => format!("UPDATE t SET id = {fresh} WHERE id = (SELECT min(id) FROM t WHERE {some})"),
            (13..=14, _) => format!("UPDATE t SET {column} = big({fresh}) WHERE {some}"),
            (15..=16, _) => format!("UPDATE t SET {column} = 'u{fresh}' WHERE {some}"),
            _ => {
                let values: Vec<_> = self.columns.iter().map(|name| format!("'{name}{fresh}'")).collect();
                format!("INSERT INTO t (id, {}) VALUES ({fresh}, {})", self.columns.join(", "), values.join(", "))
            }
        }
    }
}

fn migrate(table: &str) {
    let mut author = Author { random: Rng::with_seed(seed()), columns: vec!["a", "b"], last_id: 9 };
    let steps: Vec<_> = (0..8).map(|_| author.step()).collect();
    let setup = format!("{BIG} {table} INSERT INTO t SELECT n, 'a' || n, big(n) FROM generate_series(1, 9) n");
    script(&setup, &steps.iter().map(String::as_str).collect::<Vec<_>>());
}

#[test]
fn of_a_plain_table() {
    migrate(PLAIN);
}

#[test]
fn of_a_partitioned_table() {
    migrate(PARTITIONED);
}

#[test]
fn of_a_table_with_no_key() {
    migrate(KEYLESS);
}
