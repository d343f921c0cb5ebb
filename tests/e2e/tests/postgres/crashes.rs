//! Kills and faults under bank transfers: nothing is lost, repeated or seen in part.

use std::time::Duration;

use rowtide_e2e::{Bank, Pipeline, Shop};
use serde_json::json;

const SITES: [&str; 8] = [
    "before_append",
    "after_append",
    "before_sync",
    "after_sync",
    "before_ack",
    "after_ack",
    "before_sink_commit",
    "after_sink_commit",
];

fn assert_whole(pipeline: &Pipeline, when: &str) {
    assert_eq!(pipeline.query(&Bank::audit("shop.public.")), [json!({"whole": true})], "the view {when}");
    assert_eq!(pipeline.replica_sql(&Bank::audit("")), ["t"], "the replica {when}");
}

/// Has files of every format and a replica follow the transfers while `trouble` goes on.
fn withstands(seed: u64, trouble: impl FnOnce(&Pipeline)) {
    let shop = Shop::new(Bank::SCHEMA);
    let pipeline = shop.pipeline(&crate::files::sinks());
    pipeline.catch_up();
    Bank::trade_during(&shop, seed, || trouble(&pipeline));
    pipeline.assert_converges();
    Bank::assert_stored_once(&shop, &pipeline);
    crate::files::assert_hold_the_changelog(&pipeline, "accounts", "moves");
    crate::files::assert_hold_the_changelog(&pipeline, "transfers", "amount");
}

#[test]
fn kills_at_random_moments() {
    let seed = crate::seed();
    let mut random = fastrand::Rng::with_seed(seed);
    withstands(seed, |pipeline| {
        for round in 0..12 {
            let running = pipeline.spawn(&["run"], &[]);
            std::thread::sleep(Duration::from_millis(random.u64(0..700)));
            running.kill();
            assert_whole(pipeline, &format!("after kill {round} of seed {seed}"));
        }
    });
}

#[test]
fn an_abort_on_either_side_of_each_durable_step() {
    withstands(2, |pipeline| {
        for failpoint in SITES.iter().flat_map(|site| [1, 6].map(|visit| format!("{site}:{visit}"))) {
            let outcome = pipeline.spawn(&["run"], &[("ROWTIDE_FAILPOINT", &failpoint)]).wait();
            assert_eq!(outcome.code, None, "{failpoint}: {outcome:?}");
            assert_whole(pipeline, &failpoint);
        }
    });
}

#[test]
fn an_error_on_either_side_of_each_durable_step() {
    withstands(3, |pipeline| {
        for site in SITES {
            let mut running = pipeline.spawn(&["run"], &[("ROWTIDE_FAILPOINT", &format!("{site}:3:error"))]);
            running.wait_for_text(&format!("failpoint {site}"));
            running.wait_for_text("working again");
            assert_whole(pipeline, site);
            running.stop();
        }
    });
}

#[test]
fn an_abort_on_either_side_of_each_durable_step_of_a_backfill() {
    let shop = Shop::new("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 500)");
    for site in SITES {
        let pipeline = shop.pipeline("");
        let visit = if site.ends_with("sync") { 3 } else { 1 };
        let outcome = pipeline.spawn(&["run"], &[("ROWTIDE_FAILPOINT", &format!("{site}:{visit}"))]).wait();
        assert_eq!(outcome.code, None, "{site}: {outcome:?}");
        pipeline.assert_converges();
        assert_eq!(pipeline.stream("shop.public.t")["changes"], 500, "{site}");
    }
}
