//! `purge`, judged by searching every file of the data folder.

use super::*;

/// Photos are large enough to be in the keyed index.
pub const PEOPLE: &str = "CREATE TABLE people (land text, id int, name text, photo text, PRIMARY KEY (land, id));
    ALTER TABLE people ALTER photo SET STORAGE EXTERNAL;
    INSERT INTO people VALUES ('atlantis', 7, 'Zebulon', repeat('Zebulon', 500)), ('fr', 7, 'Quentin', repeat('Q', 3000));";
pub const PURGE_KEY: [&str; 7] = ["purge", "shop.public.people", "--key", "id=7", "--key", "land=atlantis", "--yes"];

/// Leaves the person in the archive, the resolved table, the index and the hot log, and deletes them at the source.
pub fn spread(shop: &Shop, product: &Product) {
    archive_after(shop, product, "UPDATE people SET name = name || ' 2'");
    shop.sql("UPDATE people SET name = name || ' 3'; DELETE FROM people WHERE land = 'atlantis'");
    product.catch_up();
}

#[track_caller]
pub fn assert_erased(product: &Product, folder: &str) {
    ["Zebulon", "atlantis"].iter().for_each(|text| assert_eq!(files_with(product, folder, text), [""; 0]));
}

#[test]
fn a_key_is_erased_from_every_file_with_or_without_a_run() {
    for is_running in [false, true] {
        let shop = Shop::new(PEOPLE);
        let (pipeline, early) = (shop.followed(), now());
        spread(&shop, &pipeline);
        let holders = files_with(&pipeline, "data", "Zebulon").join(" ");
        assert!(["/log/", "/index/", "/changes/", "/tables/"].iter().all(|place| holders.contains(place)), "{holders}");
        let running = is_running.then(|| pipeline.start());

        pipeline.call(&PURGE_KEY[..6], 1).says(&["This will erase one key", "4 changes", "nothing was erased"]);
        pipeline.call(&PURGE_KEY, 0).says(&["Erased one key"]).never_says("atlantis").never_says("brings it back");
        assert_erased(&pipeline, "data");
        assert_eq!(as_of(&pipeline, &early, "SELECT name FROM shop.public.people"), ["Quentin"]);
        pipeline.call(&PURGE_KEY, 1).says(&["holds no change with that key"]);

        shop.sql("UPDATE people SET name = 'Quentin 4'");
        if let Some(running) = running {
            pipeline.wait_for_rows("SELECT name FROM shop.public.people", &[serde_json::json!({"name": "Quentin 4"})]);
            running.stop().never_says("WARN");
        }
        pipeline.assert_converges();
        assert_eq!(pipeline.stream("shop.public.people")["state"], "complete");
        assert_erased(&pipeline, "data");
    }
}

#[test]
fn a_replica_that_had_not_been_given_the_purged_delete_still_loses_the_row() {
    let shop = Shop::new(PEOPLE);
    let pipeline = shop.followed();
    without_replica(&shop, &pipeline, "");
    spread(&shop, &pipeline);
    pipeline.call(&["purge", "shop.public.people", "--key", "atlantis", "--key", "007", "--yes"], 0);
    pipeline.reconfigure(&shop.url(), "");
    pipeline.assert_converges();
}

#[test]
fn a_key_is_erased_from_the_spool_of_an_unfinished_reconcile() {
    let shop = Shop::new(&format!(
        "{PEOPLE} INSERT INTO people SELECT 'z', n, repeat('x', 100) FROM generate_series(1, 100000) n"
    ));
    let pipeline = shop.pipeline("");
    without_replica(&shop, &pipeline, "");
    pipeline.catch_up();
    without_replica(&shop, &pipeline, "max_rate = 1");
    let asking = pipeline.spawn(&["backfill", "shop.public.people"], &[]);
    let is_spooled = || {
        pipeline.path("data/sources/shop/scans").exists()
            && !files_with(&pipeline, "data/sources/shop/scans", "Zebulon").is_empty()
    };
    rowtide_testkit::wait_for("the spool", is_spooled);
    asking.kill();
    pipeline.call(&PURGE_KEY, 0).says(&["brings it back"]);
    assert_erased(&pipeline, "data");
}

#[test]
fn a_stream_is_erased_with_all_its_generations_and_the_others_stay() {
    let shop = Shop::new(&format!("{PEOPLE} {ITEMS}"));
    let pipeline = shop.followed();
    archive_after(&shop, &pipeline, "ALTER TABLE people ALTER id TYPE text");
    spread(&shop, &pipeline);
    let running = pipeline.start();
    pipeline.call(&["purge", "shop.public.people", "--yes"], 0).says(&["still captured"]);
    pipeline.wait_for_rows("SELECT count(*) AS n FROM changes('shop.public.people')", &[serde_json::json!({"n": 1})]);
    assert_erased(&pipeline, "data");
    running.stop();
    pipeline.assert_converges();

    archive_after(&shop, &pipeline, "DROP TABLE people");
    pipeline.call(&["purge", "shop.public.people", "--yes"], 0).never_says("still captured");
    assert_eq!(files_with(&pipeline, "data", "Quentin"), [""; 0]);
    pipeline.call(&["query", "FROM shop.public.people"], 2).says(&["there is no stream"]);
    pipeline.catch_up();
    assert_items_archived(&shop, &pipeline, "data/archive");
}

#[test]
fn a_purge_that_names_nothing_erases_nothing() {
    let shop = Shop::new(&format!("{PEOPLE} CREATE TABLE notes (v int); ALTER TABLE notes REPLICA IDENTITY FULL"));
    let pipeline = shop.followed();
    pipeline.call(&["purge", "shop.public.peeple", "--yes"], 2).says(&["did you mean shop.public.people"]);
    pipeline
        .call(&["purge", "shop.public.people", "--key", "7", "--yes"], 2)
        .says(&["--key land=VALUE --key id=VALUE"]);
    pipeline.call(&["purge", "shop.public.people", "--key", "fr", "--key", "8", "--yes"], 1).says(&["no change"]);
    pipeline.call(&["purge", "shop.public.notes", "--key", "1", "--yes"], 2).says(&["has no key"]);
    shop.assert_viewed(&pipeline);
}

#[test]
fn a_replica_loses_a_purged_row_when_its_table_does() {
    let shop = Shop::new(ITEMS);
    let pipeline = shop.followed();
    let count = "SELECT count(*) FROM items";
    pipeline.call(&["purge", STREAM, "--key", "1", "--yes"], 0).says(&["brings it back"]);
    pipeline.catch_up();
    assert_eq!(pipeline.replica_sql(count), ["5"]);
    shop.sql("TRUNCATE items; INSERT INTO items VALUES (7, 'a'), (8, 'b')");
    pipeline.assert_converges();

    pipeline.call(&["purge", STREAM, "--key", "7", "--yes"], 0);
    shop.sql("DELETE FROM items WHERE id = 7");
    shop.wait_until("SELECT count(*) = 0 FROM pg_replication_slots WHERE active");
    shop.sql("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots");
    pipeline.assert_converges();
}
