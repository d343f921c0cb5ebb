use rowtide_testkit::conformance::{Database, Rig, SqliteDatabase};

use crate::{FromPostgres, ITEMS};

const TWO_TABLES: &str = "
    CREATE TABLE items (id int PRIMARY KEY, a varchar(5), b varchar(5), c int); CREATE TABLE other (id int PRIMARY KEY);
    INSERT INTO items VALUES (1, 'a1', 'b1', 1), (2, 'a2', 'b2', 2);";

const MIGRATION: &str = "BEGIN;
    INSERT INTO other VALUES (1); INSERT INTO items VALUES (3, 'a3', 'b3', 3); DELETE FROM items WHERE id = 2;
    ALTER TABLE items RENAME a TO x; ALTER TABLE items RENAME b TO a; ALTER TABLE items RENAME x TO b;
    ALTER TABLE items RENAME id TO code;
    INSERT INTO items VALUES (4, 'a4', 'b4', 4);
    ALTER TABLE items DROP c, ADD c varchar(5);
    INSERT INTO items VALUES (5, 'a5', 'b5', 'c5'); INSERT INTO other VALUES (2);
    COMMIT;";

pub fn columns_change_in_the_middle_of_a_transaction<D: Database>(rig: &FromPostgres<D>) {
    rig.source.sql(TWO_TABLES);
    rig.product.catch_up();
    rig.sink.sql("ALTER TABLE items ADD mine int;");
    rig.sink.sql("UPDATE items SET mine = 7;");
    rig.source.sql(MIGRATION);
    rig.product.catch_up().never_says("WARN");
    rig.source.sql(
        "BEGIN; UPDATE items SET c = 'c1' WHERE code = 1; ALTER TABLE items ALTER a TYPE varchar(30);
         UPDATE items SET a = 'a much longer value' WHERE code = 4; COMMIT;",
    );
    rig.assert_verified();
    rig.assert_equal("items", "code, a, b, c");
    assert_eq!(rig.sink.rows("SELECT mine FROM items WHERE code = 1;"), ["7"]);
}

pub fn a_crash_in_a_schema_change_is_made_good<D: Database>(rig: &FromPostgres<D>) {
    rig.source.sql(TWO_TABLES);
    rig.product.catch_up();
    let ddl: &[_] = if rig.sink.engine() == "mysql" { &["before_sink_ddl:1", "after_sink_ddl:1"] } else { &[] };
    let rekeying = "INSERT INTO items VALUES (6, 'a6', 'b6', 'c6');
        ALTER TABLE items DROP CONSTRAINT items_pkey, ADD PRIMARY KEY (b), ALTER code TYPE bigint;";
    for script in [MIGRATION, rekeying] {
        rig.source.sql(script);
        for site in ddl {
            let outcome = rig.product.spawn(&["run", "--until-caught-up"], &[("ROWTIDE_FAILPOINT", site)]).wait();
            assert_eq!(outcome.code, None, "{site} did not crash it: {}", outcome.stderr);
            assert_ne!(rig.sink.rows("SELECT id FROM other;"), ["1"], "half of a transaction shows");
        }
        rig.product.spawn(&["run", "--until-caught-up"], &[("ROWTIDE_FAILPOINT", "before_sink_commit:2")]).wait();
        rig.assert_verified();
        rig.assert_equal("items", "code, a, b, c");
        rig.assert_equal("other", "id");
    }
}

pub fn a_new_key_reloads_the_same_table<D: Database>(rig: &FromPostgres<D>) {
    rig.source.sql(ITEMS);
    rig.product.catch_up();
    rig.sink.sql("ALTER TABLE items ADD mine int;");
    rig.source.sql(
        "ALTER TABLE items DROP CONSTRAINT items_pkey, ADD PRIMARY KEY (name), ALTER id DROP NOT NULL;
         INSERT INTO items VALUES (NULL, 'ONE');",
    );
    rig.assert_verified();
    rig.source.sql("ALTER TABLE items ALTER id TYPE date USING '2020-01-01'::date + id;");
    rig.assert_verified();
    assert_eq!(rig.sink.rows("SELECT name, mine FROM items;"), ["ONE|NULL", "one|NULL"]);
}

pub fn widened_columns_take_the_streams_spelling<D: Database>(rig: &Rig<SqliteDatabase, D>) {
    rig.source.sql(
        "CREATE TABLE loose (id INT PRIMARY KEY, ratio REAL, flag BOOLEAN, raw BLOB, n INT);
         INSERT INTO loose VALUES (1, 1e20, 1, x'00ff', 1), (2, 0.30000000000000004, 0, x'', 2), (3, 2, NULL, NULL, 3);",
    );
    rig.product.catch_up();
    rig.source.sql("DELETE FROM loose WHERE id = 2; INSERT INTO loose VALUES (4, 1.5e-7, 1, NULL, 4);");
    rig.source.sql("INSERT INTO loose VALUES ('five', 'none', 'maybe', 'plain', 5);");
    rig.assert_verified();
    let wanted = ["1|1e20|true", "3|2.0|NULL", "4|1.5e-7|true", "five|none|maybe"];
    assert_eq!(rig.sink.rows("SELECT id, ratio, flag FROM loose;"), wanted);
    rig.source.sql("DELETE FROM loose WHERE id = 1; UPDATE loose SET n = 30 WHERE id = 3;");
    rig.assert_verified();
}
