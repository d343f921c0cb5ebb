//! `query --as-of`, and retention.

use rowtide_e2e::Bank;

use super::*;

#[test]
fn a_time_gives_the_rows_and_columns_of_then_even_if_nothing_was_running() {
    let shop = Shop::new(ITEMS);
    let (before, pipeline) = (now(), shop.followed());
    let mut moments = Vec::new();
    let steps = ["SELECT", "UPDATE items SET name = 'new' WHERE id = 2", "DELETE FROM items WHERE id < 4"];
    for step in steps {
        shop.sql(step);
        moments.push((now(), shop.sql("SELECT id || ',' || name FROM items ORDER BY id")));
    }
    pipeline.catch_up();
    shop.sql("ALTER TABLE items DROP name; ALTER TABLE items ALTER id TYPE text USING 'k' || id; CREATE TABLE later (id int PRIMARY KEY)");
    pipeline.catch_up();
    for _ in ["hot", "archived"] {
        moments.iter().for_each(|(time, rows)| assert_eq!(&as_of(&pipeline, time, ALL_ITEMS), rows));
        assert_eq!(as_of(&pipeline, &moments[1].0, "SELECT count(*) FROM changes('shop.public.items')"), ["6"]);
        assert_eq!(as_of(&pipeline, "now", "SELECT * FROM shop.public.items ORDER BY id"), ["k4", "k5"]);
        pipeline.call(&["query", "--as-of", &before, ALL_ITEMS], 1).says(&["not captured yet", "or later"]);
        pipeline.call(&["query", "--as-of", &moments[2].0, "FROM shop.public.later"], 1).says(&["not captured yet"]);
        pipeline.call(&["archive"], 0);
    }
    pipeline.call(&["query", "--as-of", "2026-03-01 12:00", ALL_ITEMS], 2).says(&["no time zone", "12:00Z"]);
    pipeline.call(&["query", "--as-of", "2999-01-01T00:00Z", ALL_ITEMS], 2).says(&["future"]);
}

#[test]
fn every_moment_shows_whole_transactions_across_streams() {
    let shop = Shop::new(Bank::SCHEMA);
    let (pipeline, mut moments) = (shop.followed(), Vec::new());
    let running = pipeline.start();
    Bank::trade_during(&shop, 2, || moments.extend((0..30).map(|_| now()).step_by(6)));
    running.stop();
    pipeline.call(&["archive"], 0);
    Bank::trade_during(&shop, 3, || moments.extend((0..30).map(|_| now()).step_by(6)));
    pipeline.catch_up();
    moments.iter().for_each(|time| assert_eq!(as_of(&pipeline, time, &Bank::audit("shop.public.")), ["true"]));
    let count = |time| as_of(&pipeline, time, "SELECT count(*) FROM shop.public.transfers")[0].parse::<u64>().unwrap();
    assert!(count(&moments[0]) < count(&moments[9]));
}

#[test]
fn a_time_at_which_a_stream_was_incomplete_is_refused_with_one_that_works() {
    let shop =
        Shop::new(&format!("{ITEMS} INSERT INTO items SELECT n, repeat('x', 100) FROM generate_series(6, 100000) n"));
    let pipeline = shop.pipeline("max_rate = 1");
    let running = pipeline.start();
    rowtide_testkit::wait_for("some rows", || pipeline.stream(STREAM)["changes"].as_u64() > Some(0));
    running.stop();
    let (during, count) = (now(), "SELECT count(*) < 100000 FROM shop.public.items");
    without_replica(&shop, &pipeline, "");
    archive_after(&shop, &pipeline, "SELECT");
    let refusal = pipeline.call(&["query", "--as-of", &during, count], 1);
    let offered = refusal.says(&["was incomplete", "--allow-incomplete"]).stderr.split('\'').nth(1).unwrap();
    assert_eq!(as_of(&pipeline, offered, count), ["false"]);
    pipeline.call(&["query", "--as-of", &during, "--allow-incomplete", count], 0).says(&["true", "was incomplete"]);
}

#[test]
fn retention_by_age_leaves_each_keys_last_row_or_delete_and_refuses_earlier_times() {
    let shop = Shop::new(ITEMS);
    let (pipeline, early) = (shop.followed(), now());
    archive_after(&shop, &pipeline, "UPDATE items SET name = 'new' WHERE id = 2; DELETE FROM items WHERE id = 3");
    assert_eq!(as_of(&pipeline, &early, ALL_ITEMS).len(), 5, "retention is off by default");
    pipeline.extend("[archive]\nretention = \"1ms\"");
    pipeline.call(&["archive"], 0);
    let changes = pipeline.lines("SELECT id, __is_deleted FROM changes('shop.public.items') ORDER BY id");
    assert_eq!(changes, ["1,false", "2,false", "3,true", "4,false", "5,false"]);
    assert_eq!(files_with(&pipeline, "data", "item 2"), [""; 0]);
    let refusal = pipeline.call(&["query", "--as-of", &early, ALL_ITEMS], 1);
    let offered = refusal.says(&["outside the archive's retention"]).stderr.rsplit('\'').nth(1).unwrap();
    assert_eq!(as_of(&pipeline, offered, ALL_ITEMS).len(), 4);
    assert_items_archived(&shop, &pipeline, "data/archive");
    pipeline.assert_converges();
}

#[test]
fn retention_by_size_bounds_the_archive_and_keeps_the_latest_history() {
    let shop = Shop::new(&format!("{ITEMS} INSERT INTO items SELECT n, '' FROM generate_series(6, 1000) n"));
    let (pipeline, mut moments) = (shop.pipeline("[archive]\nmax_size = \"100kB\""), Vec::new());
    for step in 0..16 {
        archive_after(&shop, &pipeline, &format!("UPDATE items SET name = md5(id || '/{step}')"));
        moments.push(now());
    }
    let bytes: u64 =
        pipeline.files("data/archive/shop/changes").iter().map(|path| path.metadata().unwrap().len()).sum();
    assert!(bytes < 140_000, "{bytes} bytes, for the limit and one last row of each key");
    assert_eq!(
        as_of(&pipeline, &moments[13], "SELECT count(*) FROM shop.public.items WHERE name = md5(id || '/13')"),
        ["1000"]
    );
    pipeline.call(&["query", "--as-of", &moments[2], ALL_ITEMS], 1).says(&["retention"]);
    assert_items_archived(&shop, &pipeline, "data/archive");
}

#[test]
fn a_time_at_which_a_table_was_not_captured_is_refused_or_said() {
    let shop = Shop::new(&format!("{ITEMS} CREATE TABLE d (id int PRIMARY KEY)"));
    let (pipeline, all) = (shop.followed(), "SELECT * FROM shop.public.d");
    let traffic = |id: i32| {
        shop.sql(&format!("INSERT INTO d VALUES ({id}); UPDATE items SET name = 'step {id}'"));
        let moment = now();
        pipeline.catch_up();
        moment
    };
    let captured = traffic(1);
    without_replica(&shop, &pipeline, "tables = [\"public.items\"]");
    let (unnoticed, absent) = (traffic(2), traffic(3));
    for _ in ["left out", "restored"] {
        pipeline.call(&["query", "--as-of", &captured, all], 0).never_says("warning");
        pipeline.call(&["query", "--as-of", &unnoticed, all], 0).says(&["later changes may be missing"]);
        let refusal = pipeline.call(&["query", "--as-of", &absent, all], 1);
        let offered = refusal.says(&["was not being captured"]).stderr.split('\'').nth(1).unwrap();
        assert_eq!(as_of(&pipeline, offered, all), ["1"]);
        pipeline.call(&["query", "--as-of", &absent, "--allow-incomplete", all], 0).says(&["may be missing"]);
        without_replica(&shop, &pipeline, "");
        pipeline.catch_up();
    }
    assert_eq!(as_of(&pipeline, "now", all).len(), 3);
}

#[test]
fn a_time_after_the_last_capture_is_said_to_be_as_of_that() {
    let shop = Shop::new(ITEMS);
    let pipeline = shop.followed();
    shop.sql("DELETE FROM items WHERE id = 2");
    let query = ["query", "--as-of", &now(), ALL_ITEMS];
    pipeline.call(&query, 0).says(&["item 2", "its last capture"]);
    pipeline.call(&["purge", STREAM, "--key", "1", "--yes"], 0);
    pipeline.call(&query, 0).says(&["item 2", "its last capture"]);
    pipeline.catch_up();
    pipeline.call(&query, 0).never_says("item 2").never_says("warning");
}
