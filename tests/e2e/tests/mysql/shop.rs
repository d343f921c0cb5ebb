//! A source database, and installations that follow it.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};

use rowtide_testkit::mysql::{Flavor, MySql, Options};
use rowtide_testkit::{Product, product, wait_for};
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// With GTIDs, and otherwise as installed.
    MySql,
    /// With no GTIDs, no cascades in its log, and full row metadata.
    PlainMySql,
    MariaDb,
}

#[derive(Clone, Copy)]
pub enum Outcome {
    /// Every change must come from the log.
    Streamed,
    MayReconcile,
}

pub struct Shop {
    pub server: Arc<MySql>,
    pub name: String,
}

/// A client that stays connected.
pub struct Session(Child, BufReader<std::process::ChildStdout>);

impl Kind {
    pub const ALL: [Self; 3] = [Self::MySql, Self::PlainMySql, Self::MariaDb];

    pub fn launch(self, settings: &[&str]) -> Arc<MySql> {
        let own: &[&str] = match self {
            Self::PlainMySql => &[
                "--gtid-mode=OFF",
                "--enforce-gtid-consistency=OFF",
                "--loose-innodb-native-foreign-keys=ON",
                "--binlog-row-metadata=FULL",
            ],
            _ => &[],
        };
        let settings = own.iter().chain(settings).map(|setting| setting.to_string()).collect();
        let flavor = if self == Self::MariaDb { Flavor::MariaDb } else { Flavor::MySql };
        MySql::launch_with(flavor, Options { settings, tls: false }).into()
    }
}

impl Outcome {
    #[track_caller]
    pub fn check(self, run: &product::Outcome) {
        if let Self::Streamed = self {
            run.never_says("reconciling").never_says("generation");
        }
    }
}

impl Shop {
    /// On a server that tests share, and whose log none of them may disturb.
    pub fn new(kind: Kind, setup: &str) -> Self {
        static SERVERS: [OnceLock<Arc<MySql>>; 3] = [const { OnceLock::new() }; 3];
        println!("{kind:?}");
        Self::on(SERVERS[kind as usize].get_or_init(|| kind.launch(&[])), setup)
    }

    pub fn alone(kind: Kind, setup: &str) -> Self {
        println!("{kind:?}");
        Self::on(&kind.launch(&[]), setup)
    }

    pub fn on(server: &Arc<MySql>, setup: &str) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let shop = Self { server: server.clone(), name: format!("shop{}", COUNT.fetch_add(1, Ordering::Relaxed)) };
        server.create_database(&shop.name);
        shop.sql(setup);
        shop
    }

    #[track_caller]
    pub fn sql(&self, script: &str) -> Vec<String> {
        self.server.sql(&self.name, script)
    }

    pub fn session(&self) -> Session {
        let mut child = self.server.client(&self.name).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        Session(child, output)
    }

    pub fn config(url: &str) -> String {
        format!("[sources.db]\ntype = \"mysql\"\nurl = '{url}'\n")
    }

    pub fn product(&self) -> Product {
        Product::new(&Self::config(&self.server.url(&self.name)))
    }

    /// An installation that has caught up.
    #[track_caller]
    pub fn followed(&self) -> Product {
        let product = self.product();
        product.catch_up();
        product
    }

    /// Has the server leave out the log that has not been read.
    pub fn purge(&self) {
        wait_for("the binary logs to be purged", || {
            let logs = self.sql("FLUSH LOCAL BINARY LOGS; DO SLEEP(0.2); SHOW BINARY LOGS");
            let newest = logs.last().unwrap().split('|').next().unwrap();
            self.sql(&format!("PURGE BINARY LOGS TO '{newest}'; SHOW BINARY LOGS")).len() == 1
        });
    }

    /// Rows with `|` between their values. `@` stands for the streams' common prefix.
    #[track_caller]
    pub fn query(&self, product: &Product, sql: &str) -> Vec<String> {
        let spell =
            |value: &Value| value.as_str().map_or_else(|| value.to_string().replace("null", "NULL"), Into::into);
        let rows = product.query(&sql.replace('@', &format!("db.{}.", self.name)));
        rows.iter().map(|row| Vec::from_iter(row.as_object().unwrap().values().map(spell)).join("|")).collect()
    }

    /// The changes of a table that came from the log, in order.
    #[track_caller]
    pub fn history(&self, product: &Product, table: &str, columns: &str) -> Vec<String> {
        let filter = "WHERE __transaction IS NOT NULL ORDER BY __timestamp";
        self.query(product, &format!("SELECT __operation, {columns} FROM changes('@{table}') {filter}"))
    }

    /// Each view equals a scan of its table in every value. It also equals what the server's own client prints, in the
    /// columns that both spell alike.
    #[track_caller]
    pub fn assert_equal(&self, product: &Product) {
        product.call(&["verify"], 0);
        let tables = self.sql(
            "SELECT table_name, GROUP_CONCAT(column_name) FROM information_schema.columns
             JOIN information_schema.tables USING (table_schema, table_name)
             WHERE table_schema = DATABASE() AND table_type = 'BASE TABLE' AND LEFT(table_name, 1) <> '_'
               AND data_type REGEXP '[lmgy]int|^int|char|text|enum|set|json|^time$|uuid|inet' AND column_type NOT LIKE '%zerofill'
             GROUP BY table_name",
        );
        for (table, columns) in tables.iter().map(|line| line.split_once('|').unwrap()) {
            let list = |spell: fn(&str) -> String| Vec::from_iter(columns.split(',').map(spell)).join(", ");
            let digests = list(|name| format!("LEFT(SHA2(CONVERT(`{name}` USING utf8mb4), 256), 8)"));
            let mut wanted = self.sql(&format!("SELECT {digests} FROM `{table}`"));
            let digests =
                list(|name| format!("left(encode(sha256(CAST(\"{name}\" AS text)), 'hex'), 8) AS \"{name}\""));
            let mut viewed = self.query(product, &format!("SELECT {digests} FROM @\"{table}\""));
            [&mut wanted, &mut viewed].iter_mut().for_each(|rows| rows.sort());
            let differing = wanted.iter().zip(&viewed).find(|(wanted, viewed)| wanted != viewed);
            assert_eq!((viewed.len(), differing), (wanted.len(), None), "{table}: {columns}");
        }
    }
}

impl Session {
    /// Does not wait for the statements.
    pub fn send(&mut self, script: &str) {
        writeln!(self.0.stdin.as_mut().unwrap(), "{script};").unwrap();
    }

    #[track_caller]
    pub fn run(&mut self, script: &str) {
        self.send(&format!("{script}; SELECT 'done'"));
        assert!(self.1.by_ref().lines().any(|line| line.unwrap() == "done"), "{script} failed");
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
