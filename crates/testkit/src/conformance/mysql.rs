use std::sync::{Arc, LazyLock};

use super::{Database, Source};
use crate::mysql::{Flavor, MySql};
use crate::wait_for;

static SERVERS: [LazyLock<Arc<MySql>>; 2] =
    [LazyLock::new(|| MySql::launch(Flavor::MySql).into()), LazyLock::new(|| MySql::launch(Flavor::MariaDb).into())];

/// Each type, with the literals that every engine holds and then those that only MySQL does.
const TYPES: &[(&str, &[&str], &[&str])] = &[
    ("tinyint(1)", &["-128", "127"], &[]),
    ("mediumint", &["-8388608", "-1"], &[]),
    ("int unsigned", &["0", "4294967295"], &[]),
    ("int(6) zerofill", &["42"], &[]),
    ("bigint unsigned", &["18446744073709551615"], &[]),
    ("year", &["0", "2155"], &[]),
    ("bit(9)", &["b'100000001'"], &[]),
    ("bit(64)", &["0xFFFFFFFFFFFFFFFF"], &[]),
    ("float", &["-3.402823466e38", "1.2345678", "16777215"], &[]),
    ("double", &["1.7976931348623157e308", "0.30000000000000004"], &["5e-324"]),
    ("decimal(9,9)", &["-0.999999999", "0"], &[]),
    ("decimal(65,30)", &["99999999999999999999999999999999999.999999999999999999999999999999", "0"], &[]),
    ("date", &["'0001-01-01'", "'9999-12-31'"], &[]),
    ("date", &["'2024-02-29'", "'0000-00-00'", "'2021-02-31'"], &[]),
    ("datetime(6)", &["'1000-01-01 00:00:00.000001'", "'9999-12-31 23:59:59.999999'"], &[]),
    ("datetime(3)", &["'2020-01-01 00:00:10.5'", "'2020-05-00 01:02:00.4'"], &[]),
    ("timestamp(6) NULL", &["'1970-01-01 00:00:01.5'", "'2038-01-19 03:14:07'"], &["0"]),
    ("time(3)", &["'-838:59:58.999'", "'00:00:00.1'"], &[]),
    ("char(5)", &["''", "'😀😀😀😀😀'"], &[]),
    ("varchar(20) CHARACTER SET latin1", &["'café € '"], &[]),
    ("longtext", &[r"'tab\t line\n slash\\ '' ?'", "REPEAT('語', 70000)"], &[r"'nul\0'"]),
    ("binary(4)", &["0x01000000", "''"], &[]),
    ("mediumblob", &["''", "0x00FF5C27C328", "REPEAT(0x80, 70000)"], &[]),
    ("enum('z','a,b','it''s','1')", &["'it''s'", "'1'", "'no such label'"], &[]),
    ("set('x','é')", &["''", "'x,é'"], &[]),
    ("geometry", &["ST_GeomFromText('LINESTRING(0 0,1.5 -2.5)')"], &[]),
    (
        "json",
        &["'null'", "JSON_OBJECT('a\"b', JSON_ARRAY(1.0e0, 12.50, 12345678901234567890.123, 0.1e0 + 0.2e0))"],
        &[],
    ),
];

/// A database on MySQL, or with `true` on MariaDB.
pub struct MySqlDatabase<const IS_MARIADB: bool = false> {
    pub server: Arc<MySql>,
    name: String,
}

pub type MariaDbDatabase = MySqlDatabase<true>;

impl<const IS_MARIADB: bool> Database for MySqlDatabase<IS_MARIADB> {
    fn create(name: &str) -> Self {
        let flavor = usize::from(IS_MARIADB);
        // All databases of a server share its log.
        let is_alone = name.ends_with("_lost_log");
        let server = if is_alone { MySql::launch(Flavor::BOTH[flavor]).into() } else { Arc::clone(&SERVERS[flavor]) };
        server.create_database(name);
        Self { server, name: name.into() }
    }

    fn engine(&self) -> &'static str {
        "mysql"
    }

    fn url(&self) -> String {
        self.server.url(&self.name)
    }

    fn try_sql(&self, script: &str) -> Result<Vec<String>, String> {
        let settings = "SET sql_mode = 'ALLOW_INVALID_DATES', time_zone = '+00:00';";
        self.server.try_sql(&self.name, &format!("{settings} {script}"))
    }

    fn namespace(&self) -> String {
        self.name.clone()
    }
}

impl<const IS_MARIADB: bool> Source for MySqlDatabase<IS_MARIADB> {
    fn lose_log(&self) {
        // A reader that has gone keeps its file until the next write.
        wait_for("the binary logs to be purged", || {
            let logs = self.sql("FLUSH BINARY LOGS; DO SLEEP(0.2); SHOW BINARY LOGS;");
            let newest = logs.last().and_then(|line| line.split('|').next()).expect("a log");
            self.sql(&format!("PURGE BINARY LOGS TO '{newest}'; SHOW BINARY LOGS;")).len() == 1
        });
    }

    fn types(&self, exotic: bool) -> Vec<(&'static str, Vec<&'static str>)> {
        TYPES.iter().map(|(name, common, own)| (*name, [*common, if exotic { own } else { &[] }].concat())).collect()
    }
}
