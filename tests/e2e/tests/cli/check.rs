//! `check`.

use rowtide_e2e::Shop;
use rowtide_testkit::Product;

use crate::ITEMS;

#[test]
fn it_estimates_the_disk_warns_of_the_slot_and_changes_nothing() {
    let shop =
        Shop::new("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 50000); ANALYZE t");
    let pipeline = shop.pipeline("tables = [\"public.t\", \"public.absent\"]");
    pipeline.call(&["check"], 0).says(&[
        "1 table to capture, with about 50,000 rows",
        "backfills need about 1.8",
        "may fill the server's disk",
        "max_slot_wal_keep_size",
        "no table matches \"public.absent\"",
        "0 faults, 2 warnings",
    ]);
    assert!(shop.sql("SELECT slot_name FROM pg_replication_slots UNION SELECT pubname FROM pg_publication").is_empty());
    assert_eq!(pipeline.replica_sql("SELECT count(*) FROM pg_tables WHERE schemaname ~ 'public|rowtide'"), ["0"]);
    pipeline.catch_up();
    pipeline.call(&["check"], 0).says(&["backfills need about 0 B", "of WAL"]);
}

#[test]
fn it_lists_every_fault_at_once_and_its_script_cures_them() {
    let shop = Shop::with_settings(
        &["wal_level = replica"],
        &format!("{ITEMS} CREATE UNLOGGED TABLE keyless (n int); ALTER TABLE keyless ENABLE ROW LEVEL SECURITY"),
    );
    let product = Product::new(&Shop::section(&shop.add_reader("")));
    let faults = ["wal_level is replica", "may not replicate", "may not read it", "no primary key", "does not own"];
    product.call(&["check"], 1).says(&faults).never_says(Shop::READER_PASSWORD);

    shop.sql(&product.call(&["check", "--sql"], 0).stdout);
    shop.server.restart();
    shop.sql("INSERT INTO keyless VALUES (1); UPDATE keyless SET n = 2");
    product.configure(&format!(
        "{}publication = \"rowtide\"",
        product.read("rowtide.toml").split("[server]").next().unwrap()
    ));
    product.call(&["check"], 0).says(&["2 tables to capture", "0 faults, 0 warnings"]);
    product.call(&["check", "--sql"], 0).says(&["nothing to set up"]);
    product.catch_up();
    shop.assert_viewed(&product);
}

#[test]
fn it_and_run_warn_of_the_slot_of_a_deleted_data_folder() {
    let shop = Shop::new(ITEMS);
    drop(shop.followed());
    shop.wait_until("SELECT NOT active FROM pg_replication_slots");
    let slot = shop.sql("SELECT slot_name FROM pg_replication_slots").remove(0);
    let cure = format!("SELECT pg_drop_replication_slot('{slot}'); DROP PUBLICATION {slot};");
    let pipeline = shop.pipeline("");
    pipeline.call(&["check"], 0).says(&["nothing is reading", &cure]);
    assert!(!pipeline.call(&["check", "--sql"], 0).stdout.contains("pg_drop_replication_slot"));
    assert_eq!(pipeline.catch_up().stderr.matches(&cure).count(), 1);
    shop.sql(&cure);
    pipeline.call(&["check"], 0).never_says("nothing is reading");
}
