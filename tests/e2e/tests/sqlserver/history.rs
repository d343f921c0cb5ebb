//! Cleanup, replicas, restores and clocks.

use rowtide_testkit::conformance::{Database, Source};
use rowtide_testkit::sqlserver::{Edition, Mishap, Options, SqlServerDatabase};
use rowtide_testkit::wait_for;
use serde_json::json;

use crate::capture::PAGE;
use crate::rig::{ITEMS, Rig};

const THREE_COMMITS: &str = "DELETE FROM items WHERE id = 1; UPDATE items SET name = N'new' WHERE id = 2; INSERT INTO items VALUES (3, N'three');";

#[test]
fn hazard_01_a_stop_longer_than_the_retention_is_reconciled() {
    let rig = Rig::new().with_items();
    rig.sql(THREE_COMMITS);
    rig.lose_log();
    rig.product.call(&["check"], 0).says(&["cleanup has passed the stored position"]);
    rig.catch_up().says(&["cleanup removed changes that had not been read"]);
    rig.assert_equal("items", "id, name");
    rig.catch_up().never_says("reconciling");
}

#[test]
fn hazard_02_cleanup_during_a_read_releases_nothing_from_it() {
    let rig = Rig::simulated().with_items();
    rig.sql(THREE_COMMITS);
    rig.simulator().arrange(&[PAGE], Mishap::After(SqlServerDatabase::cleanup("dbo_items")));
    rig.catch_up().says(&["while it was being read", "cleanup removed changes"]);
    rig.assert_equal("items", "id, name");
}

#[test]
fn hazard_03_an_instance_with_no_start_is_waited_for() {
    let rig = Rig::simulated().with_items();
    rig.sql("EXEC sys.sp_cdc_stop_job");
    rig.table("later", ITEMS);
    rig.sql("INSERT INTO later VALUES (1, N'one')");
    rig.simulator().take_requests();
    let (running, mut looks) = (rig.product.start(), 0);
    wait_for("a few polls", || {
        looks += rig.simulator().take_requests().iter().filter(|request| request.contains("ddl_lsn")).count();
        looks > 3
    });
    assert_eq!(rig.product.stream("db.dbo.later"), json!(null));
    rig.sql("EXEC sys.sp_cdc_start_job");
    rig.product.wait_for_rows("SELECT name FROM db.dbo.later", &[json!({"name": "one"})]);
    running.stop().never_says("not captured");
}

#[test]
fn hazard_04_an_idle_table_reports_no_gap() {
    let rig = Rig::new().with_items();
    rig.table("idle", ITEMS);
    rig.catch_up();
    rig.sql(THREE_COMMITS);
    rig.catch_up();
    rig.lose_log();
    rig.sql("INSERT INTO idle VALUES (1, N'at last')");
    rig.catch_up().never_says("reconciling");
    assert_eq!(rig.logged("idle", "name"), ["insert|at last"]);
}

#[test]
fn hazard_18_a_lagging_replica_is_waited_for() {
    let rig = Rig::simulated().with_items();
    let earlier = rig.simulator().back_up();
    rig.sql(THREE_COMMITS);
    rig.catch_up();
    rig.simulator().add_replica();
    rig.simulator().hold_replica_at(Some(earlier));
    rig.configure(&format!("{}?application_intent=ReadOnly", rig.url()), "");
    rig.product.call(&["check"], 0).says(&["a replica does not show the capture job"]);
    rig.simulator().take_requests();
    let running = rig.product.start();
    wait_for("a poll", || rig.simulator().take_requests().iter().any(|request| request.contains("ddl_lsn >")));
    rig.sql("INSERT INTO items VALUES (4, N'four')");
    rig.simulator().hold_replica_at(None);
    rig.product.wait_for_rows("SELECT name FROM db.dbo.items WHERE id = 4", &[json!({"name": "four"})]);
    running.stop().never_says("reconciling");
    assert_eq!(rig.logged("items", "id"), ["delete|1", "update|2", "insert|3", "insert|4"]);
}

#[test]
fn hazard_18_another_history_stops_the_source_until_it_is_accepted() {
    for (is_new_fork, cause) in [(true, "another recovery fork"), (false, "it was put back")] {
        let rig = Rig::simulated().with_items();
        let backup = rig.simulator().back_up();
        rig.sql(THREE_COMMITS);
        rig.catch_up();
        rig.simulator().restore(backup, is_new_fork);
        rig.simulator().advance_clock(1);
        // The new history uses the same LSNs, and goes past the stored one.
        (10..20).for_each(|id| drop(rig.sql(&format!("INSERT INTO items VALUES ({id}, N'other')"))));
        rig.wait_for_capture();
        rig.product.call(&["run", "--until-caught-up"], 3).says(&[cause, "--accept"]);
        rig.product.call(&["backfill", "db.dbo.items", "--accept"], 0);
        rig.catch_up();
        rig.assert_equal("items", "id, name");
    }
}

#[test]
fn another_database_is_not_taken_for_cleanup_where_no_fork_is_shown() {
    let azure = || Rig::with(Options { edition: Edition::AzureDatabase, ..Options::default() });
    let (rig, other) = (azure().with_items(), azure());
    other.table("items", ITEMS);
    (10..20).for_each(|id| drop(other.sql(&format!("INSERT INTO items VALUES ({id}, N'other')"))));
    other.lose_log();
    rig.configure(&other.url(), "");
    rig.product.call(&["run", "--until-caught-up"], 3).says(&["another database", "--accept"]);
    rig.product
        .call(&["query", "--format", "jsonl", "SELECT name FROM db.dbo.items"], 3)
        .says(&[r#""two""#])
        .never_says(r#""other""#);
    rig.product.call(&["backfill", "db.dbo.items", "--accept"], 0);
    rig.product.catch_up();
    assert_eq!(rig.view("SELECT min(id), count(*) FROM db.dbo.items"), ["10|10"]);
}

#[test]
fn a_database_that_is_put_back_before_any_change_was_streamed_is_refused() {
    let rig = Rig::simulated();
    rig.table("items", ITEMS);
    rig.wait_for_capture();
    let backup = rig.simulator().back_up();
    rig.sql("INSERT INTO items VALUES (1, N'one'); INSERT INTO items VALUES (2, N'two')");
    rig.catch_up();
    rig.simulator().restore(backup, false);
    rig.product.call(&["run", "--until-caught-up"], 3).says(&["end before those that were read", "--accept"]);
    rig.simulator().advance_clock(1);
    (10..20).for_each(|id| drop(rig.sql(&format!("INSERT INTO items VALUES ({id}, N'other')"))));
    rig.wait_for_capture();
    rig.product.call(&["run", "--until-caught-up"], 3).says(&["no longer has the last transaction", "--accept"]);
}

#[test]
fn hazard_20_commit_times_are_utc_across_a_clock_change() {
    for (version, settings) in [(16, ""), (13, "time_zone = \"W. Europe Standard Time\"")] {
        let rig = Rig::with(Options { version, zone: "W. Europe Standard Time", ..Options::default() });
        rig.simulator().set_clock("2025-10-25T12:00:00Z");
        let rig = rig.with_items();
        rig.configure(&rig.url(), settings);
        // Local time goes back between the second and the third.
        for (id, time) in [(3, "2025-10-25T13:00:00Z"), (4, "2025-10-26T00:50:00Z"), (5, "2025-10-26T01:10:00Z")] {
            rig.simulator().set_clock(time);
            rig.sql(&format!("INSERT INTO items (id) VALUES ({id})"));
        }
        rig.catch_up();
        let times = rig.logged("items", "id, to_char(__committed_at, '%d %H:%M')");
        assert_eq!(times, ["insert|3|25 13:00", "insert|4|26 00:50", "insert|5|26 01:10"]);
    }
}

#[test]
fn hazard_22_the_position_is_hex_and_is_sent_only_as_bytes() {
    let rig = Rig::simulated().with_items();
    // These pass through every byte that a collation would fold or trim.
    (0..300).for_each(|id| rig.simulator().run(&rig.name, &format!("UPDATE items SET name = N'{id}' WHERE id = 1")));
    rig.simulator().take_requests();
    rig.catch_up();
    let stored =
        rig.sql("SELECT [__$start_lsn] FROM cdc.dbo_items_CT WHERE [__$operation] = 4 ORDER BY [__$start_lsn]");
    let expected: Vec<_> =
        stored.iter().map(|hex| format!("update|{}:{}:{}", &hex[..8], &hex[8..16], &hex[16..])).collect();
    assert_eq!(rig.logged("items", "__position"), expected);
    assert!(!rig.simulator().take_requests().iter().any(|request| request.contains(&stored[0][..8])));
    rig.catch_up();
    assert_eq!(rig.logged("items", "__position").len(), 300);
}
