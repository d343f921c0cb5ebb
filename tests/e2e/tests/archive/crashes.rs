//! A kill at every step of archiving and purging.

use super::purge::{PEOPLE, PURGE_KEY, assert_erased, spread};
use super::*;

/// Each with how often it is reached by a pass that moves, resolves, expires and compacts.
const SITES: [(&str, u32); 8] = [
    ("after_seal", 1),
    ("after_archive_file", 3),
    ("before_table", 1),
    ("before_manifest", 2),
    ("after_manifest", 3),
    ("after_manifest_publish", 2),
    ("before_sweep", 1),
    ("during_sweep", 1),
];

#[track_caller]
fn crash(product: &Product, arguments: &[&str], site: &str) {
    let outcome = product.spawn(arguments, &[("ROWTIDE_FAILPOINT", site)]).wait();
    assert_eq!(outcome.code, None, "{site} was not reached: {outcome:?}");
}

#[test]
fn a_kill_at_any_step_of_archiving_loses_and_repeats_nothing() {
    for settings in ["", "[archive]\nretention = \"1ms\""] {
        let shop = Shop::new(ITEMS);
        let (pipeline, mut changes) = (shop.pipeline(settings), 5);
        pipeline.catch_up();
        for (site, most) in SITES {
            let most = if settings.is_empty() { most.min(2) } else { most };
            for site in (1..=most).map(|visit| format!("{site}:{visit}")) {
                shop.sql(&format!("UPDATE items SET name = '{site}'"));
                pipeline.catch_up();
                crash(&pipeline, &["archive"], &site);
                changes += 5;
                assert_eq!(pipeline.lines(&format!("SELECT count(*) FROM {STREAM} WHERE name = '{site}'")), ["5"]);
            }
        }
        pipeline.assert_converges();
        pipeline.call(&["archive"], 0);
        assert_items_archived(&shop, &pipeline, "data/archive");
        let stored = duckdb(&pipeline, "SELECT count(*) FROM 'data/archive/shop/changes/**/*.parquet'");
        assert_eq!(stored, [if settings.is_empty() { changes } else { 5 }.to_string()], "nothing is left over");
        assert_eq!(pipeline.files("data/sources/shop/log").len(), 1);
    }
}

#[test]
fn a_purge_that_is_killed_is_finished_by_the_next_run_or_can_be_repeated() {
    let whole: &[&str] = &["purge", "shop.public.people", "--yes"];
    let cases = [
        (&PURGE_KEY[..], "after_purge_commit:1", false),
        (&PURGE_KEY, "before_manifest:2", false),
        (&PURGE_KEY, "after_manifest:2", true),
        (&PURGE_KEY, "during_sweep:1", true),
        (whole, "after_purge_commit:1", true),
        (whole, "after_manifest:1", true),
    ];
    for (purge, site, has_taken_effect) in cases {
        let shop = Shop::new(PEOPLE);
        let pipeline = shop.followed();
        spread(&shop, &pipeline);
        crash(&pipeline, purge, site);
        pipeline.assert_converges();
        if !has_taken_effect {
            pipeline.call(purge, 0);
        }
        assert_erased(&pipeline, "data");
    }
}
