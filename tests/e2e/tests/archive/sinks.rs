//! Sinks that start late or fall behind.

use rowtide_e2e::Bank;

use super::*;

#[test]
fn a_late_or_lagging_sink_gets_from_the_archive_what_a_live_one_got() {
    let shop = Shop::new(Bank::SCHEMA);
    let pipeline = shop.pipeline(&(file_sink("live") + &file_sink("lagging")));
    pipeline.catch_up();
    without_replica(&shop, &pipeline, &file_sink("live"));
    let mut random = fastrand::Rng::with_seed(1);
    for step in ["SELECT", "ALTER TABLE transfers ADD note text", "TRUNCATE transfers"] {
        let transfers: String = (0..20).map(|_| Bank::transfer(&mut random)).collect();
        archive_after(&shop, &pipeline, &format!("{step}; {transfers}"));
    }
    shop.sql(&Bank::transfer(&mut random));
    pipeline.reconfigure(&shop.url(), &["live", "lagging", "late"].map(file_sink).concat());
    let before = pipeline.stream("shop.public.accounts")["changes"].as_u64().unwrap();
    pipeline.assert_converges();
    assert_eq!(pipeline.stream("shop.public.accounts")["changes"], before + 2, "nothing was read again");
    assert_eq!(pipeline.read("late.jsonl"), pipeline.read("live.jsonl"));
    assert_eq!(pipeline.read("lagging.jsonl"), pipeline.read("live.jsonl"));
}

#[test]
fn a_sink_that_retention_has_passed_is_reloaded_or_stopped() {
    let shop = Shop::new(ITEMS);
    let pipeline = shop.pipeline(&file_sink("audit"));
    pipeline.catch_up();
    let (written, retention) = (pipeline.read("audit.jsonl"), "[archive]\nretention = \"1ms\"\n");
    without_replica(&shop, &pipeline, retention);
    let changes = "UPDATE items SET name = 'lost'; UPDATE items SET name = 'kept'; DELETE FROM items WHERE id = 1";
    archive_after(&shop, &pipeline, changes);

    pipeline.reconfigure(&shop.url(), &(file_sink("audit") + retention));
    pipeline.call(&["run", "--until-caught-up"], 3).says(&["sink audit", "retention has removed", "new, empty target"]);
    assert_eq!(pipeline.read("audit.jsonl"), written);
    assert_eq!(pipeline.replica_sql("SELECT min(id), max(name) FROM items"), shop.sql("SELECT 2, 'kept'"));

    pipeline.reconfigure(&shop.url(), &(file_sink("fresh") + retention));
    pipeline.assert_converges();
    assert_eq!(pipeline.read("fresh.jsonl").lines().count(), 5);
}

#[test]
fn retention_does_not_pass_a_sink_that_is_working() {
    let shop = Shop::new(Bank::SCHEMA);
    let pipeline = shop.pipeline(&(file_sink("audit") + "[archive]\nretention = \"1ms\"\n"));
    pipeline.catch_up();
    let running = pipeline.start();
    Bank::trade_during(&shop, 4, || (0..5).for_each(|_| drop(pipeline.call(&["archive"], 0))));
    running.stop().never_says("WARN");
    pipeline.assert_converges();
    let transfers: usize = shop.sql("SELECT count(*) FROM transfers")[0].parse().unwrap();
    assert_eq!(pipeline.read("audit.jsonl").lines().count(), 50 + 3 * transfers);
}

#[test]
fn retention_waits_for_a_sink_in_the_config_while_nothing_runs() {
    let shop = Shop::new(ITEMS);
    let pipeline = shop.pipeline(&file_sink("audit"));
    pipeline.catch_up();
    without_replica(&shop, &pipeline, "");
    shop.sql("UPDATE items SET name = 'first' WHERE id = 1; UPDATE items SET name = 'second' WHERE id = 1");
    pipeline.catch_up();
    without_replica(&shop, &pipeline, &(file_sink("audit") + "[archive]\nretention = \"1ms\"\n"));
    pipeline.call(&["archive"], 0);
    pipeline.catch_up();
    assert_eq!(pipeline.read("audit.jsonl").lines().count(), 7);
    pipeline.call(&["archive"], 0);
    assert_eq!(files_with(&pipeline, "data/archive", "item 1"), [""; 0]);
}
