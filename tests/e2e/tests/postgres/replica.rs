//! A replica that is slow, constrained or already in use.

use rowtide_e2e::Shop;
use rowtide_testkit::Product;
use serde_json::json;

use crate::{ITEMS, scripts};

scripts! {
    the_sources_constraints_and_triggers_do_not_jam_the_replica:
        "CREATE TABLE owners (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, mail text UNIQUE, edits int DEFAULT 0);
         CREATE TABLE cats (id int PRIMARY KEY, owner int REFERENCES owners ON DELETE CASCADE);
         CREATE FUNCTION count_edit() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.edits = OLD.edits + 1; RETURN NEW; END';
         CREATE TRIGGER counted BEFORE UPDATE ON owners FOR EACH ROW EXECUTE FUNCTION count_edit();
         INSERT INTO owners (mail) VALUES ('a'), ('b'), ('c'); INSERT INTO cats VALUES (1, 1), (3, 3)" => [
        "UPDATE owners SET mail = 'x' WHERE id = 1; UPDATE owners SET mail = 'a' WHERE id = 2;
         UPDATE owners SET mail = 'b' WHERE id = 1; DELETE FROM owners WHERE id = 3",
    ];
}

#[test]
fn a_blocked_replica_holds_neither_capture_nor_wal() {
    let shop = Shop::new(ITEMS);
    let pipeline = shop.followed();
    let (mut blocker, running) = (shop.server.session(&pipeline.replica), pipeline.start());
    blocker.sql("BEGIN; LOCK items IN SHARE MODE");
    let written = shop.sql("DELETE FROM items WHERE id > 1; SELECT pg_current_wal_lsn()").remove(0);
    pipeline.wait_for_rows("SELECT id FROM shop.public.items", &[json!({"id": 1})]);
    shop.wait_until(&format!("SELECT confirmed_flush_lsn >= '{written}' FROM pg_replication_slots"));
    assert_eq!(pipeline.replica_sql("SELECT count(*) FROM items"), ["5"]);
    running.stop();
    blocker.sql("COMMIT");
    pipeline.assert_converges();
}

#[test]
fn a_rejected_row_stops_delivery_until_its_cause_is_gone() {
    let shop = Shop::new(ITEMS);
    let pipeline = shop.followed();
    pipeline.replica_sql("ALTER TABLE items ADD CONSTRAINT short CHECK (length(name) < 9)");
    shop.sql("BEGIN; DELETE FROM items WHERE id = 1; INSERT INTO items VALUES (6, 'a private value'); COMMIT");
    pipeline.call(&["run", "--until-caught-up"], 3).says(&["short", "cure:"]).never_says("a private value");
    assert_eq!(pipeline.replica_sql("SELECT min(id), max(id) FROM items"), ["1|5"]);
    pipeline.replica_sql("ALTER TABLE items DROP CONSTRAINT short");
    pipeline.assert_converges();
}

#[test]
fn a_table_with_other_rows_is_refused_until_the_config_says_replace() {
    let shop = Shop::new(ITEMS);
    let pipeline = shop.pipeline("");
    pipeline.replica_sql("CREATE TABLE items (id int PRIMARY KEY, name text); INSERT INTO items VALUES (9, 'theirs')");
    pipeline.call(&["run", "--until-caught-up"], 3).says(&["existing"]);
    assert_eq!(pipeline.replica_sql("SELECT name FROM items"), ["theirs"]);
    pipeline.configure(
        &pipeline.read("rowtide.toml").replace("[sinks.replica]", "[sinks.replica]\nexisting = \"replace\""),
    );
    pipeline.assert_converges();
}

#[test]
fn a_copy_in_the_sources_own_database_is_captured_only_by_other_installations() {
    let shop = Shop::new(ITEMS);
    let sink = format!("[sinks.copy]\ntype = \"postgres\"\nurl = \"{}\"\ntable = \"copy.{{table}}_c\"", shop.url());
    let product = Product::new(&format!("{}{sink}", Shop::section(&shop.url())));
    let copies = || shop.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'copy'");
    for _ in 0..2 {
        product.catch_up();
        assert_eq!(copies(), ["items_c"]);
    }
    assert_eq!(shop.followed().lines("SELECT count(*) FROM shop.copy.items_c"), ["5"]);

    // A user who may read the copies, and not the record of them.
    let reader = shop.add_reader("REPLICATION");
    shop.sql(
        "CREATE PUBLICATION theirs FOR ALL TABLES; GRANT USAGE ON SCHEMA copy TO reader;
         GRANT SELECT ON items, copy.items_c TO reader",
    );
    product.configure(&format!("{}publication = \"theirs\"\n{sink}", Shop::section(&reader)));
    product.call(&["check"], 1).says(&["may be a sink's own copy"]);
    shop.sql(&product.call(&["check", "--sql"], 0).stdout.replace("ALTER SYSTEM", "-- ALTER SYSTEM"));
    product.call(&["check"], 0).says(&["1 table to capture"]);
}
