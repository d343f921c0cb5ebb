use rowtide_testkit::Product;
use rowtide_testkit::conformance::Database;

use crate::{FromPostgres, ITEMS};

/// The SQL that a cure ends with.
pub fn statement_in(output: &str) -> String {
    let start = output.find("DELETE FROM").unwrap_or_else(|| panic!("no statement in {output}"));
    format!("{};", output[start..].lines().next().unwrap())
}

pub fn foreign_rows_are_refused_merged_or_replaced<D: Database>(rig: &FromPostgres<D>) {
    rig.source.sql("CREATE TABLE items (id int PRIMARY KEY, n int); INSERT INTO items VALUES (1, 1);");
    rig.sink
        .sql("CREATE TABLE items (id int NOT NULL PRIMARY KEY, n bigint); INSERT INTO items VALUES (1, 8), (2, 9);");
    let theirs = || assert_eq!(rig.sink.rows("SELECT id, n FROM items;"), ["1|8", "2|9"]);
    rig.product.call(&["check"], 1).says(&["holds rows that Rowtide did not write"]);
    rig.product.call(&["run", "--until-caught-up"], 3).says(&["did not write", "merge"]);
    theirs();
    rig.configure("existing = \"merge\"");
    rig.product.call(&["run", "--until-caught-up"], 3).says(&["cannot merge", "bigint"]);
    theirs();

    rig.sink.sql("DROP TABLE items;");
    rig.sink.sql("CREATE TABLE items (id int NOT NULL PRIMARY KEY, n int); INSERT INTO items VALUES (1, 8), (2, 9);");
    rig.product.catch_up();
    assert_eq!(rig.sink.rows("SELECT id, n FROM items;"), ["1|1", "2|9"]);

    rig.source.sql("CREATE TABLE more (id int PRIMARY KEY, name text); INSERT INTO more VALUES (1, 'ours');");
    rig.sink.sql("CREATE TABLE more (id varchar(5), name int); INSERT INTO more VALUES ('x', 1), ('x', 2);");
    rig.configure("existing = \"replace\"");
    rig.product.call(&["check"], 0).says(&["more will be deleted"]);
    rig.product.catch_up();
    rig.assert_equal("more", "id, name");
}

pub fn a_table_has_one_writer<D: Database>(rig: &FromPostgres<D>) {
    rig.source.sql(ITEMS);
    rig.product.catch_up();
    let second = Product::new(&rig.product.read("rowtide.toml"));
    let outcome = second.call(&["run", "--until-caught-up"], 3);
    outcome.says(&["is written by the sink replica"]);
    rig.source.sql("CREATE SCHEMA twin; CREATE TABLE twin.items (id int PRIMARY KEY);");
    rig.product.configure(&rig.product.read("rowtide.toml").replace("public.*", "*.*"));
    rig.product.call(&["check"], 1).says(&["would share"]);
    rig.product.call(&["run", "--until-caught-up"], 3).says(&["would share"]);
    rig.assert_equal("items", "id, name");
}

pub fn a_damaged_table_is_found_and_mended<D: Database>(rig: &FromPostgres<D>) {
    rig.source.sql(ITEMS);
    rig.source.sql("INSERT INTO items VALUES (2, 'two');");
    rig.product.catch_up();
    let damages = [
        "UPDATE items SET name = 'ONE' WHERE id = 1; DELETE FROM items WHERE id = 2; INSERT INTO items VALUES (9, 'x');",
        "ALTER TABLE items DROP COLUMN name;",
        "DROP TABLE items;",
    ];
    for damage in damages {
        rig.sink.sql(damage);
        rig.product.call(&["verify"], 3);
        rig.product.call(&["verify", "--repair"], 0);
        rig.assert_equal("items", "id, name");
    }

    rig.sink.sql("DROP TABLE items;");
    rig.sink.sql("CREATE TABLE items (id int NOT NULL PRIMARY KEY, name varchar(20));");
    rig.source.sql("INSERT INTO items VALUES (3, 'three');");
    let outcome = rig.product.call(&["run", "--until-caught-up"], 3);
    rig.sink.sql(&statement_in(&outcome.says(&["earlier rows"]).stderr));
    rig.assert_verified();
    rig.assert_equal("items", "id, name");
}

pub fn names_stay_text<D: Database>(rig: &FromPostgres<D>) {
    rig.source.sql(
        r#"CREATE TABLE "a'b`c]d""e.f?" ("k`]'; --" text PRIMARY KEY, "select" text, "?\" int);
           INSERT INTO "a'b`c]d""e.f?" VALUES (E'\\''); DROP TABLE x; --', E'\\', 1), ('gone', '', 2);"#,
    );
    rig.product.catch_up();
    rig.source
        .sql(r#"ALTER TABLE "a'b`c]d""e.f?" RENAME "select" TO "]'`"; DELETE FROM "a'b`c]d""e.f?" WHERE "?\" = 2;"#);
    rig.assert_verified();
}
