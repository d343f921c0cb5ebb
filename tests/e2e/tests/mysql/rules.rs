//! A column that a rule hides stays off the disk, whatever it comes to be called.

use std::io::Write;
use std::process::Stdio;

use rowtide_testkit::Product;

use crate::{Kind, Shop};

const USERS: &str =
    "CREATE TABLE t (id int PRIMARY KEY, pw varchar(20), n varchar(20)); INSERT INTO t VALUES (1, 'hush-hush', 'n')";

fn configure(shop: &Shop, product: &Product, table: &str, rule: &str) {
    let source = Shop::config(&shop.server.url(&shop.name));
    product.configure(&format!("{source}[streams.\"db.{}.{table}\"]\n{rule}\n", shop.name));
}

fn guarded(shop: &Shop) -> Product {
    let product = shop.product();
    configure(shop, &product, "t", "exclude_columns = ['pw']");
    product.catch_up();
    product
}

/// The source must stop, again after a restart, and go on under the edited rule.
#[track_caller]
fn stops(shop: &Shop, change: impl Fn(), phrase: &str, (table, rule): (&str, &str), row: &str) {
    let product = guarded(shop);
    change();
    for _ in 0..2 {
        let run = product.try_call(&["run", "--until-caught-up"]);
        assert_ne!(run.says(&[phrase]).code, Some(0));
        let all = format!("SELECT * FROM changes('db.{}.t')", shop.name);
        product.try_call(&["query", &all]).says(&["__operation"]).never_says("hush-hush");
    }
    configure(shop, &product, table, rule);
    product.catch_up();
    assert_eq!(shop.query(&product, &format!("SELECT * FROM @{table}")), [row]);
}

#[test]
fn a_rename_that_the_log_does_not_show_stops_the_source_until_the_rule_is_edited() {
    let server = Kind::MariaDb.launch(&[]);
    let cases = [
        (
            "ALTER TABLE t ADD x int AFTER id, RENAME COLUMN pw TO pass",
            "vanished",
            ("t", "exclude_columns = ['pass']"),
            "1|NULL|n",
        ),
        (
            "ALTER TABLE t DROP n; ALTER TABLE t RENAME COLUMN pw TO n",
            "vanished",
            ("t", "exclude_columns = ['n']"),
            "1",
        ),
        (
            "ALTER TABLE t RENAME COLUMN pw TO old; ALTER TABLE t ADD pw int",
            "new columns",
            ("t", "exclude_columns = ['pw', 'old']"),
            "1|n",
        ),
        ("ALTER TABLE t ADD x int DEFAULT 7", "new columns", ("t", "columns = ['id', 'n', 'x']"), "1|n|7"),
        ("RENAME TABLE t TO u", "may have been renamed", ("u", "exclude_columns = ['pw']"), "1|n"),
    ];
    for (ddl, phrase, edited, row) in cases {
        let shop = Shop::on(&server, USERS);
        stops(&shop, || drop(shop.sql(&format!("SET sql_log_bin = 0; {ddl}"))), phrase, edited, row);
        let shop = Shop::on(&server, USERS);
        let purged = || {
            shop.sql(ddl);
            shop.purge();
        };
        stops(&shop, purged, phrase, edited, row);
    }
}

#[test]
fn a_copy_with_new_column_names_stops_the_source_until_the_rule_is_edited() {
    for swap in ["RENAME TABLE t TO _t_old, _t_new TO t; DROP TABLE _t_old", "DROP TABLE t; RENAME TABLE _t_new TO t"] {
        let shop = Shop::new(Kind::MySql, USERS);
        let copy = format!(
            "CREATE TABLE _t_new (id int PRIMARY KEY, old varchar(20), n varchar(20), pw varchar(20));
             INSERT INTO _t_new SELECT *, NULL FROM t; {swap}"
        );
        stops(&shop, || drop(shop.sql(&copy)), "new columns", ("t", "exclude_columns = ['pw', 'old']"), "1|n");
    }
}

#[test]
fn a_rule_follows_renames_in_the_character_set_of_their_session() {
    let scripts: [(&[u8], &str); 2] = [
        (b"SET NAMES latin1; ALTER TABLE t RENAME COLUMN pw TO pass, ADD `\xe9` int FIRST; RENAME TABLE t TO `t\xe9`", "té"),
        (b"SET NAMES cp1251; ALTER TABLE t RENAME COLUMN pw TO pass, ADD `\xe6` int FIRST, RENAME TO `t\xe6`", "tж"),
    ];
    for kind in [Kind::MySql, Kind::MariaDb] {
        let server = kind.launch(&[]);
        for (script, table) in scripts {
            let shop = Shop::on(&server, USERS);
            let product = guarded(&shop);
            let mut client = server.client(&shop.name).arg("--binary-mode").stdin(Stdio::piped()).spawn().unwrap();
            client.stdin.take().unwrap().write_all(script).unwrap();
            assert!(client.wait().unwrap().success());
            product.catch_up();
            assert_eq!(shop.query(&product, &format!("SELECT * FROM @\"{table}\"")), ["NULL|1|n"]);
        }
    }
}
