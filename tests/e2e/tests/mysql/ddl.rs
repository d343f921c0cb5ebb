//! DDL, while the catalog already shows something later.

use crate::{ITEMS, Kind, Shop, scripts};

scripts! {
    Kind::ALL;

    columns_that_are_added_moved_and_swapped_need_no_scan: ITEMS => [
        "ALTER TABLE items ADD other varchar(20) FIRST; INSERT INTO items VALUES ('a', 4, 'b', 4)",
        "ALTER TABLE items RENAME COLUMN name TO other, RENAME COLUMN other TO name; INSERT INTO items VALUES ('c', 5, 'd', 5)",
        "/* one */ ALTER TABLE items /*!50100 MODIFY n int AFTER name */ /*!999999 , DROP id */; UPDATE items SET n = 9",
        "SET sql_mode = 'ANSI_QUOTES'; ALTER TABLE \"items\" DROP \"other\"; CREATE INDEX i ON items (n); DELETE FROM items WHERE id = 1",
    ], Streamed;

    statements_that_change_no_table_are_passed_over: ITEMS => [
        "CREATE VIEW v AS SELECT * FROM items; CREATE PROCEDURE p() DELETE FROM items WHERE id = 1; CALL p();
         ANALYZE TABLE items; OPTIMIZE TABLE items; CREATE ROLE IF NOT EXISTS clerk; GRANT SELECT ON items TO clerk;
         CREATE TEMPORARY TABLE items (a int); INSERT INTO items VALUES (1); TRUNCATE items; DROP TABLE items;
         ALTER TABLE items ALTER n SET DEFAULT 5, COMMENT 'a, DROP n', MODIFY name varchar(300); INSERT INTO items (id) VALUES (7)",
    ], Streamed;

    ddl_that_rewrites_rows_is_reconciled: format!("{ITEMS} CREATE TABLE prices (id int PRIMARY KEY, p decimal(9,3), t time(6));
        INSERT INTO prices VALUES (1, 1.255, '10:00:00.9'); CREATE TABLE notes LIKE items; INSERT INTO notes SELECT * FROM items") => [
        "ALTER TABLE items ADD state varchar(9) DEFAULT 'old', ADD implied int NOT NULL; INSERT INTO prices VALUES (2, 2.555, NULL)",
        "ALTER TABLE prices MODIFY p decimal(9,1), MODIFY t time; ALTER TABLE notes DROP name, ADD name varchar(20)",
        "ALTER TABLE prices MODIFY p decimal(9,3); ALTER TABLE notes DROP PRIMARY KEY, ADD PRIMARY KEY (n, id); UPDATE notes SET n = 0",
    ], MayReconcile;

    a_shape_that_came_and_went_is_never_guessed: ITEMS => [
        "ALTER TABLE items MODIFY n int unsigned; UPDATE items SET n = 4000000000 WHERE id = 1; UPDATE items SET n = 7 WHERE id = 1",
        "ALTER TABLE items MODIFY n int, ADD e enum('a', 'b'); UPDATE items SET e = 'a' WHERE id = 2",
        "ALTER TABLE items MODIFY e enum('b', 'a'), CONVERT TO CHARACTER SET latin1; INSERT INTO items VALUES (4, 'é', -1, 'a')",
    ], MayReconcile;

    truncation_partitions_and_recreation: format!("{ITEMS} CREATE TABLE again LIKE items; INSERT INTO again SELECT * FROM items;
        CREATE TABLE parts LIKE items; ALTER TABLE parts PARTITION BY RANGE (id) (PARTITION a VALUES LESS THAN (2),
        PARTITION b VALUES LESS THAN (3), PARTITION c VALUES LESS THAN (99)); INSERT INTO parts SELECT * FROM items") => [
        "TRUNCATE items; INSERT INTO items VALUES (9, 'nine', 9); ALTER TABLE parts DROP PARTITION a",
        "ALTER TABLE parts EXCHANGE PARTITION c WITH TABLE items; ALTER TABLE parts TRUNCATE PARTITION b;
         DROP TABLE again; CREATE TABLE again (name char(3) PRIMARY KEY) SELECT 'new' AS name",
    ], MayReconcile;

    a_respelled_key_and_hidden_columns: "CREATE TABLE seats (code varchar(9) PRIMARY KEY, place int, UNIQUE (place),
        doubled int AS (place * 2) VIRTUAL, unseen int INVISIBLE DEFAULT 9
        /*!80013 , KEY ((LOWER(code))) */ /*M! , story text, UNIQUE (story) */);
        INSERT INTO seats (code, place) VALUES ('a', 1), ('b', 2), ('c', 3);
        CREATE TABLE twins (a int, b text); INSERT INTO twins VALUES (1, 'x'), (1, 'x'), (1, 'x');
        CREATE TABLE uniques (a int, b int NOT NULL, UNIQUE (a), UNIQUE (b)); INSERT INTO uniques VALUES (NULL, 1), (NULL, 2)" => [
        "UPDATE seats SET code = 'Á' WHERE code = 'a'; REPLACE INTO seats (code, place) VALUES ('b', 3);
         DELETE FROM twins LIMIT 1; UPDATE twins SET b = 'y' LIMIT 1; UPDATE uniques SET b = b + 1 ORDER BY b DESC",
    ], Streamed;
}

#[test]
fn each_row_is_stored_in_the_shape_of_its_moment() {
    for kind in Kind::ALL {
        let shop = Shop::new(kind, "CREATE TABLE t (id int PRIMARY KEY, a char(2), b char(2))");
        let product = shop.followed();
        shop.sql(
            "INSERT INTO t VALUES (1, 'a1', 'b1'); ALTER TABLE t MODIFY b char(2) AFTER id; INSERT INTO t VALUES (2, 'b2', 'a2');
             ALTER TABLE t ADD c int unsigned; INSERT INTO t VALUES (3, 'b3', 'a3', 4000000000); ALTER TABLE t RENAME COLUMN c TO d",
        );
        product.catch_up();
        let rows = ["insert|1|a1|b1|NULL", "insert|2|a2|b2|NULL", "insert|3|a3|b3|4000000000"];
        assert_eq!(shop.history(&product, "t", "id, a, b, d"), rows);
    }
}

#[test]
fn an_online_schema_change_is_followed_by_name() {
    for kind in Kind::ALL {
        let shop = Shop::new(kind, ITEMS);
        let product = shop.followed();
        let running = product.start();
        shop.sql(
            "CREATE TABLE _items_gho LIKE items; ALTER TABLE _items_gho ADD extra int DEFAULT 4 AFTER id;
             INSERT INTO _items_gho (id, name, n) SELECT * FROM items; UPDATE items SET n = 0; UPDATE _items_gho SET n = 0;
             RENAME TABLE items TO _items_del, _items_gho TO items; DELETE FROM items WHERE id = 1; DROP TABLE _items_del",
        );
        running.stop();
        product.catch_up();
        shop.assert_equal(&product);
        product.call(&["status"], 0).never_says("_items");
    }
}

#[test]
fn a_rule_follows_a_column_through_shapes_that_are_never_seen() {
    for kind in Kind::ALL {
        let shop = Shop::new(kind, ITEMS);
        let product = shop.product();
        product.extend(&format!("[streams.\"db.{}.items\"]\nexclude_columns = [\"name\"]", shop.name));
        product.catch_up();
        shop.sql(
            "ALTER TABLE items CHANGE name alias text FIRST; UPDATE items SET alias = 'hush-hush';
             ALTER TABLE items CHANGE alias title varchar(30) AFTER n, ADD other int FIRST; RENAME TABLE items TO goods;
             UPDATE goods SET n = 5",
        );
        product.catch_up();
        assert_eq!(shop.query(&product, "SELECT * FROM @goods WHERE id = 1"), ["NULL|1|5"]);
    }
}

#[test]
fn ddl_that_was_not_logged_is_noticed() {
    for kind in Kind::ALL {
        let shop = Shop::new(kind, &format!("{ITEMS} CREATE TABLE swapped (id int PRIMARY KEY, a int, b int)"));
        let product = shop.followed();
        shop.sql(
            "SET sql_log_bin = 0; ALTER TABLE items ADD extra text FIRST; ALTER TABLE swapped MODIFY b int AFTER id;
             SET sql_log_bin = 1; INSERT INTO items VALUES ('x', 4, 'four', 4); INSERT INTO swapped VALUES (1, 2, 3)",
        );
        product.catch_up().says(&["reconciling"]);
        shop.assert_equal(&product);
    }
}

scripts! {
    [Kind::MariaDb];

    a_new_column_that_another_part_redefines_is_filled: ITEMS => [
        "ALTER TABLE items ADD c int, ALTER COLUMN c SET DEFAULT 5",
    ], MayReconcile;

    a_new_column_that_another_part_modifies_is_filled: ITEMS => [
        "ALTER TABLE items ADD c int, MODIFY C int NOT NULL DEFAULT 5",
    ], MayReconcile;
}

scripts! {
    [Kind::MySql, Kind::MariaDb];

    reorganizing_a_partition_can_delete_rows: format!("{ITEMS} ALTER TABLE items PARTITION BY LIST (id)
        (PARTITION a VALUES IN (1, 2), PARTITION b VALUES IN (3))") => [
        "ALTER TABLE items REORGANIZE PARTITION a INTO (PARTITION a VALUES IN (1))",
    ], MayReconcile;
}

/// Each reconciles every table, so the server is not shared.
#[test]
fn analyzed_writes_and_savepoints_with_accents_are_reconciled() {
    let shop = Shop::alone(Kind::MariaDb, &format!("{ITEMS} CREATE TABLE plain (id int PRIMARY KEY) ENGINE MyISAM"));
    let product = shop.followed();
    for step in [
        "SET binlog_format = STATEMENT; ANALYZE UPDATE items SET n = 99",
        "SET binlog_format = STATEMENT; ANALYZE FORMAT = JSON DELETE FROM items WHERE id = 3",
        "BEGIN; UPDATE items SET n = 1; SAVEPOINT `é`; UPDATE items SET n = 2; SAVEPOINT e; UPDATE items SET n = 3;
         INSERT INTO plain VALUES (1); ROLLBACK TO `é`; COMMIT",
    ] {
        shop.sql(step);
        product.catch_up().says(&["reconciling"]);
        shop.assert_equal(&product);
    }
}
