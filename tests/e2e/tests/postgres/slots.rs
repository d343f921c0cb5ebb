//! The replication slot and its connection.

use std::process::Command;

use rowtide_e2e::{Pipeline, Shop};
use rowtide_testkit::product::Signal;
use rowtide_testkit::{Postgres, Product};
use serde_json::json;

use crate::ITEMS;

const CHANGES: &str =
    "INSERT INTO items VALUES (6, 'new'); UPDATE items SET name = 'x' WHERE id = 1; DELETE FROM items WHERE id = 2;";
const IS_FREE: &str = "SELECT NOT bool_or(active) FROM pg_replication_slots";
const MORE_WAL: &str = "SELECT pg_logical_emit_message(true, 'test', ''), pg_switch_wal();";

/// The three changes are missed, and the reconcile appends just those.
fn assert_reconciles(shop: &Shop, pipeline: &Pipeline, mishap: &str) {
    shop.wait_until(IS_FREE);
    shop.sql(&format!("{CHANGES} {mishap}"));
    pipeline.assert_converges();
    assert_eq!(pipeline.stream("shop.public.items")["changes"], 8);
    assert_eq!(pipeline.lines("SELECT count(__position) FROM changes('shop.public.items')"), ["0"]);
}

#[test]
fn a_dropped_slot_is_replaced() {
    let shop = Shop::new(ITEMS);
    assert_reconciles(&shop, &shop.followed(), "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots");
}

#[test]
fn a_slot_that_something_else_advanced_is_noticed() {
    let shop = Shop::new(ITEMS);
    let advance = "SELECT pg_replication_slot_advance(slot_name, pg_current_wal_lsn()) FROM pg_replication_slots";
    assert_reconciles(&shop, &shop.followed(), advance);
}

#[test]
fn an_invalidated_slot_is_replaced() {
    let shop = Shop::with_settings(&["max_slot_wal_keep_size = 1MB"], ITEMS);
    assert_reconciles(&shop, &shop.followed(), &format!("{} CHECKPOINT", MORE_WAL.repeat(3)));
}

#[test]
fn a_slot_past_max_retained_wal_is_given_up() {
    let shop = Shop::new(ITEMS);
    let pipeline = shop.pipeline("max_retained_wal = \"20MB\"");
    pipeline.catch_up();
    assert_reconciles(&shop, &pipeline, &MORE_WAL.repeat(3));
}

#[test]
fn a_slot_that_moved_back_repeats_nothing() {
    let shop = Shop::new(ITEMS);
    let (pipeline, slot) = (shop.followed(), shop.sql("SELECT slot_name FROM pg_replication_slots").remove(0));
    shop.sql(&format!("SELECT pg_copy_logical_replication_slot('{slot}', 'earlier'); {CHANGES}"));
    pipeline.catch_up();
    shop.wait_until(IS_FREE);
    shop.sql(&format!(
        "SELECT pg_drop_replication_slot('{slot}'); SELECT pg_copy_logical_replication_slot('earlier', '{slot}')"
    ));
    pipeline.assert_converges();
    assert_eq!(pipeline.stream("shop.public.items")["changes"], 8);
}

#[test]
fn another_server_or_database_stops_the_source_and_changes_nothing() {
    let (shop, stranger) = (Shop::new(ITEMS), Shop::on(Postgres::launch(), ITEMS));
    let pipeline = shop.followed();
    for (url, cause) in [(stranger.url(), "is not the server"), (shop.server.url("postgres"), "is not the database")] {
        pipeline.reconfigure(&url, "");
        pipeline.call(&["run", "--until-caught-up"], 3).says(&[cause, "--accept"]);
    }
    assert!(
        stranger.sql("SELECT slot_name FROM pg_replication_slots UNION SELECT pubname FROM pg_publication").is_empty()
    );
    pipeline.reconfigure(&shop.url(), "");
    shop.sql(CHANGES);
    pipeline.assert_converges();
}

#[test]
fn idle_tables_hold_no_wal() {
    let shop = Shop::new(ITEMS);
    let pipeline = shop.followed();
    let running = pipeline.start();
    let elsewhere = "CREATE TABLE busy AS SELECT generate_series(1, 10000); SELECT pg_current_wal_lsn()";
    let written = pipeline.replica_sql(elsewhere).remove(0);
    shop.wait_until(&format!("SELECT confirmed_flush_lsn >= '{written}' FROM pg_replication_slots"));
    assert!(pipeline.status()["sources"][0]["retained_bytes"].is_u64());
    running.stop();
}

#[test]
fn a_slow_reader_outlasts_the_servers_timeout() {
    let shop = Shop::with_settings(&["wal_sender_timeout = 4s"], "CREATE TABLE t (id int PRIMARY KEY)");
    let pipeline = shop.pipeline("max_rate = 100");
    pipeline.catch_up();
    let running = pipeline.start();
    for (ids, count) in [("1, 600", 600), ("0, 0", 601)] {
        shop.sql(&format!("INSERT INTO t SELECT generate_series({ids})"));
        pipeline.wait_for_rows("SELECT count(*) AS n FROM shop.public.t", &[json!({"n": count})]);
    }
    running.stop();
    assert!(!shop.server.log().contains("replication timeout"));
}

#[test]
fn a_slot_that_an_old_sender_still_holds_is_waited_for() {
    let shop = Shop::new(ITEMS);
    let (pipeline, twin) = (shop.followed(), Product::empty());
    // A copy of the data folder has the same slot, as has a machine that vanished with its connection open.
    assert!(Command::new("cp").arg("-a").args([pipeline.path("data"), twin.path("data")]).status().unwrap().success());
    twin.configure(&Shop::section(&shop.url()));
    shop.wait_until(IS_FREE);
    let mut old = twin.start();
    shop.wait_until("SELECT active FROM pg_replication_slots");
    old.signal(Signal::STOP);
    shop.sql(CHANGES);
    let mut waiting = pipeline.spawn(&["run", "--until-caught-up"], &[]);
    waiting.wait_for_text("is active for PID");
    old.kill();
    assert_eq!(waiting.wait().code, Some(0));
    pipeline.assert_converges();
}
