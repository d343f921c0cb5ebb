//! Rows in the log that never happened, changes that have no rows in it, and transactions larger than memory should be.

use crate::{ITEMS, Kind, Outcome, Shop, numbers};

#[test]
fn prepared_rows_that_are_rolled_back_never_show() {
    for kind in Kind::ALL {
        let shop = Shop::new(kind, ITEMS);
        let (product, name) = (shop.followed(), &shop.name);
        for (xid, id) in [("one", 1), ("two", 2)] {
            let xid = format!("'{name}', '{xid}', 7");
            shop.sql(&format!(
                "XA START {xid}; UPDATE items SET n = 0 WHERE id = {id}; XA END {xid}; XA PREPARE {xid}"
            ));
        }
        shop.sql(&format!(
            "XA START '{name}'; DELETE FROM items WHERE id = 3; XA END '{name}'; XA COMMIT '{name}' ONE PHASE"
        ));
        product.catch_up();
        assert_eq!(shop.history(&product, "items", "id"), ["delete|3"]);
        shop.sql(&format!("XA ROLLBACK '{name}', 'two', 7; XA ROLLBACK '{name}', 'one', 7"));
        Outcome::Streamed.check(&product.catch_up());
        assert_eq!(shop.history(&product, "items", "id"), ["delete|3"]);
    }
}

#[test]
fn savepoints_and_rollbacks_beside_a_table_that_has_no_transactions() {
    // GTIDs forbid such a transaction.
    for kind in [Kind::PlainMySql, Kind::MariaDb] {
        let shop = Shop::new(kind, &format!("{ITEMS} CREATE TABLE notes (id int PRIMARY KEY) ENGINE = MyISAM"));
        let product = shop.followed();
        shop.sql(
            "BEGIN; UPDATE items SET n = 10 WHERE id = 1; SAVEPOINT Outer_one; UPDATE items SET n = 20 WHERE id = 2;
             SAVEPOINT `b c`; INSERT INTO notes VALUES (1); DELETE FROM items; ROLLBACK TO `B C`; INSERT INTO items (id) VALUES (8);
             ROLLBACK TO OUTER_ONE; UPDATE items SET n = 30 WHERE id = 3; COMMIT;
             BEGIN; DELETE FROM items; CREATE TEMPORARY TABLE scratch (a int); INSERT INTO notes VALUES (2); ROLLBACK",
        );
        Outcome::Streamed.check(&product.catch_up());
        assert_eq!(shop.history(&product, "items", "id, n"), ["update|1|10", "update|3|30"]);
        shop.assert_equal(&product);
    }
}

#[test]
fn a_large_transaction_with_a_row_of_several_packets() {
    for kind in [Kind::PlainMySql, Kind::MariaDb] {
        let shop = Shop::alone(
            kind,
            "CREATE TABLE big (id int PRIMARY KEY, body longtext); CREATE TABLE notes (id int PRIMARY KEY) ENGINE = MyISAM",
        );
        let product = shop.followed();
        shop.sql(&format!(
            "/*!80020 SET binlog_transaction_compression = ON */; INSERT INTO big SELECT i, REPEAT(i, 1000) FROM {};
             /*!80020 SET binlog_transaction_compression = OFF */;
             BEGIN; INSERT INTO big VALUES (-1, REPEAT('abcdefg', 2500000)); SAVEPOINT s; INSERT INTO notes VALUES (1);
             DELETE FROM big WHERE id = 5; ROLLBACK TO s; DELETE FROM big WHERE id = 6; COMMIT",
            numbers(6000)
        ));
        Outcome::Streamed.check(&product.catch_up());
        assert_eq!(shop.query(&product, "SELECT count(*) FROM changes('@big')"), ["6002"]);
        shop.assert_equal(&product);
    }
}

/// Each of these makes every installation on the server reconcile, or could.
#[test]
fn xa_commits_statements_and_unlogged_writes() {
    for kind in Kind::ALL {
        let shop = Shop::alone(
            kind,
            &format!(
                "{ITEMS} CREATE TABLE trail (id int PRIMARY KEY); CREATE VIEW front AS SELECT * FROM items;
            CREATE TRIGGER noted AFTER DELETE ON items FOR EACH ROW INSERT INTO trail VALUES (OLD.id)"
            ),
        );
        let early = shop.followed();
        shop.sql("XA START 'x'; UPDATE items SET n = 50 WHERE id = 1; XA END 'x'; XA PREPARE 'x'");
        early.catch_up();
        let late = shop.followed();
        shop.sql("XA COMMIT 'x'; XA START 'y'; UPDATE items SET n = 60 WHERE id = 2; XA END 'y'; XA PREPARE 'y'; XA COMMIT 'y'");
        Outcome::Streamed.check(&early.catch_up());
        assert_eq!(shop.history(&early, "items", "id, n"), ["update|1|50", "update|2|60"]);
        late.catch_up().says(&["reconciling"]);
        shop.assert_equal(&late);

        shop.sql("SET binlog_format = STATEMENT; DELETE FROM front WHERE id = 2");
        early.catch_up().says(&["logged as a statement"]);
        shop.assert_equal(&early);

        early.write("rows.txt", "7\tseven\t7\n");
        let load = format!(
            "SET GLOBAL local_infile = 1; SET binlog_format = STATEMENT; LOAD DATA LOCAL INFILE {:?} INTO TABLE items",
            early.path("rows.txt")
        );
        assert!(shop.server.client(&shop.name).args(["--local-infile", "-e", &load]).status().unwrap().success());
        early.catch_up();
        assert_eq!(shop.query(&early, "SELECT name FROM @items WHERE id = 7"), ["seven"]);

        shop.sql("SET sql_log_bin = 0; UPDATE items SET n = 70");
        early.call(&["verify"], 3);
        early.call(&["verify", "--repair"], 0);
        shop.assert_equal(&early);
    }
}
