//! A backfill beside live writes. `max_rate` holds it between its first chunk, of 200 rows, and the next.

use rowtide_e2e::{Bank, Pipeline, Shop};
use rowtide_testkit::product::Running;
use rowtide_testkit::wait_for;

use crate::{BIG, ITEMS};

const STREAM: &str = "shop.public.t";

fn table() -> String {
    format!(
        "{BIG} CREATE TABLE t (id int PRIMARY KEY, n int, body text);
         INSERT INTO t SELECT n, 0, CASE WHEN n % 50 = 0 THEN big(n) END FROM generate_series(1, 300) n;"
    )
}

fn after_first_chunk(shop: &Shop, max_rate: u32) -> (Pipeline<'_>, Running) {
    let pipeline = shop.pipeline(&format!("max_rate = {max_rate}"));
    let running = pipeline.start();
    wait_for("the first chunk", || pipeline.stream(STREAM)["changes"].as_u64() > Some(0));
    (pipeline, running)
}

/// Lets the backfill end in the session that began it.
fn finish(shop: &Shop, pipeline: &Pipeline, running: Running) {
    wait_for("the backfill", || pipeline.stream(STREAM)["state"] == "complete");
    running.stop();
    pipeline.reconfigure(&shop.url(), "");
}

fn survives(change: &str) {
    let shop = Shop::new(&table());
    let (pipeline, running) = after_first_chunk(&shop, 150);
    shop.sql(change);
    finish(&shop, &pipeline, running);
    pipeline.assert_converges();
}

#[test]
fn rows_change_and_move_on_both_sides_of_the_cursor() {
    survives(
        "UPDATE t SET id = -id WHERE id IN (250, 251); UPDATE t SET id = id + 1000 WHERE id IN (50, 51);
         UPDATE t SET n = 1 WHERE id IN (100, 101, 299, 300); DELETE FROM t WHERE id IN (1, 200, 201)",
    );
}

#[test]
fn the_table_is_rewritten_between_chunks() {
    survives("ALTER TABLE t ALTER n TYPE int USING id * 2");
}

#[test]
fn the_table_is_truncated_between_chunks() {
    survives("TRUNCATE t; INSERT INTO t VALUES (7, 7), (277, 7)");
}

#[test]
fn a_commit_that_is_logged_but_not_yet_visible_beats_the_backfill() {
    let shop = Shop::with_settings(&["synchronous_standby_names = absent", "synchronous_commit = local"], &table());
    let mut writer = shop.session();
    let (pipeline, running) = after_first_chunk(&shop, 100);
    writer.send(
        "SET synchronous_commit = on; BEGIN; UPDATE t SET n = 1 WHERE id = 260; DELETE FROM t WHERE id = 261; COMMIT",
    );
    shop.wait_until("SELECT count(*) = 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'");
    finish(&shop, &pipeline, running);
    assert_eq!(shop.sql("SELECT n FROM t WHERE id IN (260, 261)"), ["0", "0"]);
    shop.sql("ALTER SYSTEM SET synchronous_standby_names = ''; SELECT pg_reload_conf()");
    writer.answer();
    pipeline.assert_converges();
}

#[test]
fn a_backfill_holds_no_lock_or_snapshot_and_resumes_after_a_kill() {
    let shop = Shop::new(&table());
    let (pipeline, running) = after_first_chunk(&shop, 1);
    shop.sql("BEGIN; LOCK t; COMMIT");
    shop.wait_until(
        "SELECT count(*) = 0 FROM pg_stat_activity
         WHERE backend_type = 'client backend' AND backend_xmin IS NOT NULL AND pid <> pg_backend_pid()",
    );
    assert_eq!(pipeline.stream(STREAM)["state"], "backfilling");
    pipeline.call(&["query", "SELECT * FROM shop.public.t"], 1).says(&["--allow-incomplete"]);
    running.kill();
    pipeline.reconfigure(&shop.url(), "");
    pipeline.assert_converges();
    assert_eq!(pipeline.stream(STREAM)["changes"], 300);
}

#[test]
fn only_the_server_orders_keys() {
    let shop = Shop::new(
        "CREATE EXTENSION citext; CREATE TYPE size AS ENUM ('small', 'medium', 'large');
         CREATE TABLE t (size size, name citext, n numeric, PRIMARY KEY (size, name, n));
         INSERT INTO t SELECT size, chr(CASE n % 2 WHEN 0 THEN 65 ELSE 97 END + n % 26) || '''\\', n
         FROM unnest(enum_range(NULL::size)) size, generate_series(1, 150) n",
    );
    let pipeline = shop.pipeline("");
    pipeline.assert_converges();
    assert_eq!(pipeline.stream(STREAM)["changes"], 450);
}

#[test]
fn nothing_falls_between_the_backfill_and_the_log() {
    let shop = Shop::new(Bank::SCHEMA);
    let pipelines = [(); 3].map(|()| shop.pipeline(""));
    Bank::trade_during(&shop, 1, || pipelines.iter().for_each(|pipeline| drop(pipeline.catch_up())));
    pipelines.iter().for_each(Pipeline::assert_converges);
}

#[test]
fn a_write_from_before_a_table_was_published_is_waited_for() {
    let shop = Shop::new(&format!("{ITEMS} CREATE TABLE t (id int PRIMARY KEY)"));
    let (pipeline, mut writer) = (shop.pipeline("tables = [\"public.items\"]"), shop.session());
    pipeline.catch_up();
    let pid = writer.sql("BEGIN; INSERT INTO t VALUES (1); SELECT pg_backend_pid()").remove(0);
    pipeline.reconfigure(&shop.url(), "");
    let mut running = pipeline.spawn(&["run", "--until-caught-up"], &[]);
    running.wait_for_text(&format!("waits for open transactions to end: pid {pid}"));
    writer.sql("COMMIT");
    assert_eq!(running.wait().code, Some(0));
    pipeline.assert_converges();
}
