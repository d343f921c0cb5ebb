//! Order, whole transactions, polling and backfill.

use rowtide_testkit::conformance::Database;
use rowtide_testkit::sqlserver::Mishap;
use rowtide_testkit::wait_for;
use serde_json::json;

use crate::rig::{ITEMS, Rig};

/// What a request for a page of changes holds.
pub const PAGE: &str = "[__$start_lsn] >= @P2";

#[test]
fn hazard_05_a_deferred_update_is_applied_in_command_order() {
    let rig = Rig::new();
    rig.table("items", "id int PRIMARY KEY, name nvarchar(40) NOT NULL UNIQUE");
    rig.sql("INSERT INTO items VALUES (1, N'a'), (2, N'b'), (3, N'c')");
    rig.catch_up();
    rig.sql("UPDATE items SET id = id + 1; UPDATE items SET name = name + N'x' WHERE id = 2");
    rig.catch_up();
    rig.assert_equal("items", "id, name");
    let moved = ["delete|1", "delete|2", "delete|3", "insert|2", "insert|3", "insert|4"];
    assert_eq!(rig.logged("items", "id")[..6], moved);
}

#[test]
fn hazard_06_a_crash_or_a_page_break_inside_a_transaction_loses_nothing() {
    let rig = Rig::new();
    rig.table("items", "id int PRIMARY KEY, n int, body nvarchar(max)");
    rig.fill("items", "value, 0, N'x'", 700);
    rig.catch_up();
    // The insert shifts the halves of the updates, so that the first page ends between two of them.
    rig.sql("BEGIN TRANSACTION; INSERT INTO items VALUES (0, 0, N'x'); UPDATE items SET n = id + 1; COMMIT");
    let crashed = rig.product.spawn(&["run"], &[("ROWTIDE_FAILPOINT", "after_append:1")]).wait();
    assert_eq!(crashed.code, None);
    rig.catch_up();
    rig.assert_equal("items", "id, n, body");
    let updates = "SELECT count(*) FROM changes('db.dbo.items') WHERE __before.n = 0 AND __before.body = 'x'";
    assert_eq!((rig.view(updates), rig.logged("items", "id").len()), (vec!["701".into()], 702));
}

#[test]
fn hazard_07_rows_before_an_error_or_a_disconnect_do_not_count() {
    let rig = Rig::simulated().with_items();
    rig.fill("items", "value + 2, N'more'", 4000);
    rig.simulator().arrange(&[PAGE], Mishap::Error(1205));
    rig.simulator().arrange(&[PAGE], Mishap::Disconnect);
    rig.catch_up();
    assert!(!rig.simulator().has_pending_mishaps());
    assert_eq!(rig.logged("items", "id").len(), 4000);
    rig.assert_equal("items", "id, name");
}

#[test]
fn hazard_08_a_scan_between_the_reads_of_two_tables_tears_no_transaction() {
    let rig = Rig::simulated();
    ["a", "b"].iter().for_each(|table| rig.table(table, ITEMS));
    rig.catch_up();
    let both =
        |id| format!("BEGIN TRANSACTION; INSERT INTO b (id) VALUES ({id}); INSERT INTO a (id) VALUES ({id}); COMMIT;");
    rig.sql(&both(1));
    rig.wait_for_capture();
    // Whichever table is read second finds the next transaction already captured.
    rig.simulator().arrange(&[PAGE], Mishap::After("SELECT 1".into()));
    rig.simulator().arrange(&[PAGE], Mishap::After(both(2) + "EXEC sys.sp_cdc_scan"));
    rig.catch_up();
    let order = "SELECT t, id FROM (SELECT 'a' AS t, id, __timestamp FROM changes('db.dbo.a') \
        UNION ALL SELECT 'b', id, __timestamp FROM changes('db.dbo.b')) ORDER BY __timestamp";
    assert_eq!(rig.view(order), ["b|1", "a|1", "b|2", "a|2"]);
}

#[test]
fn hazard_09_a_large_transaction_is_read_in_pages_and_shown_at_once() {
    let rig = Rig::simulated();
    rig.table("items", "id int PRIMARY KEY, body varbinary(max)");
    rig.sql("INSERT INTO items VALUES (1, CAST(REPLICATE(CAST(N'ab' AS nvarchar(max)), 10000) AS varbinary(max)))");
    rig.configure(&format!("{}?encrypt=false", rig.url()), "");
    rig.catch_up();
    let _running = rig.product.start();
    rig.simulator().take_requests();
    rig.sql("INSERT INTO items SELECT value, body FROM items, GENERATE_SERIES(2, 500)");
    wait_for("the transaction", || {
        let changes = rig.product.stream("db.dbo.items")["changes"].clone();
        assert!(changes == 1 || changes == 500, "{changes} changes are a part of it");
        changes == 500
    });
    let pages =
        rig.simulator().take_requests().iter().filter(|request| request.contains("[__$start_lsn] = @P2")).count();
    assert!(pages >= 3, "20 MB came in {pages} pages after the first");
}

#[test]
fn hazard_10_a_stopped_capture_job_is_not_taken_for_silence() {
    let rig = Rig::simulated().with_items();
    let mut running = rig.product.start();
    rig.sql("EXEC sys.sp_cdc_stop_job; INSERT INTO items VALUES (3, N'three')");
    rig.simulator().advance_clock(3);
    running.wait_for_text("capture job has stopped");
    assert_eq!(rig.product.status()["sources"][0]["state"], "stopped");
    rig.product.call(&["check"], 1).says(&["capture job has stopped", "sp_cdc_start_job"]);
    rig.sql("EXEC sys.sp_cdc_start_job");
    rig.product.wait_for_rows("SELECT name FROM db.dbo.items WHERE id = 3", &[json!({"name": "three"})]);
    wait_for("the alarm to end", || rig.product.status()["sources"][0]["state"] == "running");
}

#[test]
fn hazard_11_a_backfill_converges_while_capture_lags() {
    let rig = Rig::simulated();
    rig.table("items", ITEMS);
    rig.fill("items", "value, N'first'", 9000);
    rig.wait_for_capture();
    let lag = "EXEC sys.sp_cdc_stop_job; UPDATE items SET name = N'second' WHERE id % 1000 = 1";
    rig.simulator().arrange(&["FROM [dbo].[items] AS t"], Mishap::After(lag.into()));
    let writes = "UPDATE items SET name = N'third' WHERE id IN (1, 8500); DELETE FROM items WHERE id IN (2, 8999); \
        UPDATE items SET id = -id WHERE id = 8998";
    rig.simulator().arrange(&["FROM [dbo].[items] AS t WHERE"], Mishap::After(writes.into()));
    let running = rig.product.spawn(&["run", "--until-caught-up"], &[]);
    // The scan gets to its last chunk with the job stopped, and is not complete until the job has passed it.
    wait_for("the second chunk", || !rig.simulator().has_pending_mishaps());
    assert_eq!(rig.product.stream("db.dbo.items")["state"], "backfilling");
    rig.sql("EXEC sys.sp_cdc_start_job");
    assert_eq!(running.wait().code, Some(0));
    rig.assert_equal("items", "id, name");
}

#[test]
fn hazard_23_idle_tables_cost_one_probe() {
    let rig = Rig::simulated();
    let create = |n| format!("CREATE TABLE t{n} ({ITEMS}); EXEC sys.sp_cdc_enable_table N'dbo', N't{n}', NULL;");
    rig.sql(&format!("EXEC sys.sp_cdc_enable_db; {}", (0..300).map(create).collect::<String>()));
    rig.configure(&rig.url(), "backfill = false");
    rig.catch_up();
    rig.sql("INSERT INTO t7 VALUES (1, N'one'); INSERT INTO t250 VALUES (2, N'two')");
    rig.simulator().take_requests();
    rig.catch_up();
    let requests = rig.simulator().take_requests();
    assert_eq!(requests.iter().filter(|request| request.contains("_CT]")).count(), 3, "a probe and two pages");
    assert_eq!((rig.logged("t7", "id"), rig.logged("t250", "id")), (vec!["insert|1".into()], vec!["insert|2".into()]));
}

#[test]
fn a_scan_goes_on_from_any_kind_of_key() {
    let rig = Rig::new();
    let columns = "name varchar(9) COLLATE Cyrillic_General_CI_AS NOT NULL, day datetime NOT NULL, id uniqueidentifier NOT NULL, \
        n int NOT NULL, tag varbinary(4) NOT NULL, price money NOT NULL, big nvarchar(max), PRIMARY KEY (name, day, id, tag, price, n DESC)";
    rig.table("items", columns);
    let id = "CONCAT(value % 3, N'0000000-0000-0000-0000-00000000000', value % 2)";
    let name = "CASE WHEN value % 5 < 2 THEN N'я' WHEN value % 5 = 2 THEN N'Я ' ELSE N'Б' END";
    rig.fill(
        "items",
        &format!("{name}, '2026-01-01T00:00:00.003', {id}, value, 0x0100, 922337203685477.5807, NULL"),
        3000,
    );
    rig.catch_up();
    assert_eq!(rig.view("SELECT count(*), count(DISTINCT n) FROM changes('db.dbo.items')"), ["3000|3000"]);
    rig.product.call(&["verify"], 0);
}
