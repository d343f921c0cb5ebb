use std::time::Instant;

use rowtide_testkit::product::Signal;
use rowtide_testkit::wait_for;
use serde_json::json;

use crate::{ITEMS, Pair, SERVER, sink, source};

const WALSENDER: &str = "SELECT active_pid FROM pg_replication_slots WHERE database = current_database()";

#[test]
fn sources_and_sinks_come_and_go_without_disturbing_the_rest() {
    let pair = Pair::new(&SERVER, "edited", ITEMS);
    ["edited_second", "edited_late"].into_iter().for_each(|name| SERVER.create_database(name));
    SERVER.sql("edited_second", "CREATE TABLE apart (id int PRIMARY KEY); INSERT INTO apart VALUES (5);");
    let mut run = pair.rowtide.start();
    pair.rowtide.call(&["verify"], 0);
    let connection = pair.sql(WALSENDER);

    pair.rowtide.extend(&(source("second", &SERVER.url("edited_second")) + &sink("late", &SERVER.url("edited_late"))));
    run.wait_for_text("is in force");
    pair.wait_in_copy("SELECT id FROM apart", "5");
    pair.rowtide.call(&["verify"], 0).says(&["db.public.items: sink late equals"]);

    pair.configure("", "");
    run.signal(Signal::HUP);
    wait_for("the pause", || pair.rowtide.status()["sources"][1]["state"] == "paused");
    pair.sql("INSERT INTO items VALUES (2000, 'after')");
    pair.wait_in_copy("SELECT count(*) FROM items", "1001");
    assert_eq!(SERVER.sql("edited_late", "SELECT count(*) FROM items"), ["1000"]);
    assert_eq!(pair.sql(WALSENDER), connection);
    run.stop();
}

#[test]
fn tables_follow_the_patterns() {
    let pair = Pair::new(&SERVER, "patterns", ITEMS);
    pair.configure("tables = [\"public.item*\"]", "");
    pair.sql("CREATE TABLE other (id int PRIMARY KEY); INSERT INTO other VALUES (1);");
    let _run = pair.rowtide.start();
    pair.sql(
        "CREATE TABLE early (id int PRIMARY KEY); INSERT INTO early VALUES (2); ALTER TABLE early RENAME TO items2",
    );
    pair.wait_in_copy("SELECT id FROM items2", "2");
    assert_eq!(pair.rowtide.stream("db.public.other"), json!(null));

    pair.configure("tables = [\"public.other\"]", "");
    pair.wait_in_copy("SELECT id FROM other", "1");
    wait_for("items to be let go", || pair.rowtide.stream("db.public.items")["state"] == "dropped");
    assert_eq!(pair.rowtide.query("SELECT count(*) AS n FROM db.public.items"), [json!({"n": 1000})]);
}

#[test]
fn a_bad_edit_is_reported_and_the_old_config_stays() {
    let pair = Pair::new(&SERVER, "mistyped", ITEMS);
    let mut run = pair.rowtide.start();
    pair.configure("tabels = []", "");
    run.wait_for_text("the old one stays");
    assert!(run.log().contains("tables"), "{}", run.log());
    pair.sql("INSERT INTO items VALUES (2000, 'after')");
    pair.wait_in_copy("SELECT count(*) FROM items", "1001");

    pair.configure("", "[server]\nlisten = \"localhost:0\"");
    run.wait_for_text("cannot change while it runs");
    pair.rowtide.call(&["status"], 0).says(&["the old one stays", "restart"]);
    pair.configure("", "");
    run.wait_for_text("is in force");
    pair.rowtide.call(&["status"], 0).never_says("the old one stays");
}

#[test]
fn max_rate_caps_the_rows_taken() {
    let pair = Pair::new(&SERVER, "capped", ITEMS);
    pair.configure("max_rate = 1000", "");
    let _run = pair.rowtide.start();
    let started = Instant::now();
    for (batch, total) in [(2000, "3000"), (4000, "5000")] {
        pair.sql(&format!("INSERT INTO items SELECT {batch} + n, 'more' FROM generate_series(1, 2000) n"));
        pair.wait_in_copy("SELECT count(*) FROM items", total);
    }
    // A slow machine can only make this hold more easily.
    assert!(started.elapsed().as_secs() >= 2);
}

#[test]
fn rows_that_were_never_read_are_owned_up_to_and_read_once_backfill_is_on() {
    let pair = Pair::new(&SERVER, "unread", "");
    pair.configure("backfill = false", "");
    pair.sql(ITEMS);
    pair.rowtide.catch_up();
    assert_eq!(pair.rowtide.stream("db.public.items")["state"], "changes_only");
    pair.rowtide.call(&["query", "SELECT count(*) FROM db.public.items"], 0).says(&["`backfill` is off"]);
    pair.configure("", "");
    pair.rowtide.catch_up();
    pair.rowtide.call(&["query", "SELECT count(*) FROM db.public.items"], 0).says(&["1000"]).never_says("is off");
    pair.assert_copied();
}

#[test]
fn patterns_that_match_nothing_are_warned_about() {
    let pair = Pair::new(&SERVER, "unmatched", "");
    pair.configure("tables = [\"items\"]", "streams = [\"public.items\"]");
    pair.sql(ITEMS);
    pair.rowtide.catch_up().says(&["source db captures no table"]);
    pair.configure("", "streams = [\"public.items\"]");
    pair.rowtide.catch_up().says(&["the pattern public.items matches no stream"]);
    pair.configure("", "");
    pair.rowtide.catch_up().never_says("WARN");
}

#[test]
fn a_rule_covers_a_table_that_replaces_a_renamed_one() {
    let pair = Pair::new(&SERVER, "replaced", "");
    pair.configure("[streams.\"db.public.items\"]\nexclude_columns = [\"v\"]", "");
    pair.sql(ITEMS);
    for step in [
        "ALTER TABLE items RENAME TO things",
        "CREATE TABLE next AS TABLE things; ALTER TABLE next ADD PRIMARY KEY (id); DROP TABLE things;
        ALTER TABLE next RENAME TO things;",
    ] {
        pair.rowtide.catch_up();
        pair.sql(step);
    }
    pair.rowtide.catch_up();
    assert_eq!(pair.rowtide.query("SELECT * FROM db.public.things WHERE id = 1"), [json!({"id": 1})]);
}
