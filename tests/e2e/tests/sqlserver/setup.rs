//! `check`, its script, and the example.

use rowtide_testkit::conformance::Database;
use rowtide_testkit::sqlserver::{Edition, Options};

use crate::rig::{ITEMS, Rig};

#[test]
fn the_example_goes_from_its_script_to_the_latest_view() {
    let mut rig = Rig::new();
    let url = rig.url();
    rig.product.env.push(("SQLSERVER_URL".into(), url));
    rig.product.configure(include_str!("../../../../examples/sqlserver/rowtide.toml"));
    rig.sql(include_str!("../../../../examples/sqlserver/app.sql"));
    rig.product.call(&["run", "--until-caught-up"], 1).says(&["CDC is not enabled for the database", "check --sql"]);
    let script = rig.run_setup();
    for part in ["sys.sp_cdc_enable_db", "rds_cdc_enable_db", "gcloudsql_cdc_enable_db", "@source_name = N'Customers'"]
    {
        assert!(script.contains(part), "{script}");
    }
    rig.product.catch_up();
    rig.sql(include_str!("../../../../examples/sqlserver/changes.sql"));
    rig.product.catch_up();
    let view =
        rig.view(r#"SELECT "Name", CAST("CreditLimit" AS text), "SignedUp" FROM shop.dbo."Customers" ORDER BY 1"#);
    assert_eq!(view, ["Ada|2000.0000|2026-01-05 09:30:00 +00:00", "Chandra|900.0000|2026-03-20 18:45:00 +05:30"]);
}

#[test]
fn the_script_gives_a_reader_all_that_it_needs() {
    let rig = Rig::simulated();
    rig.sql("CREATE TABLE items (id int PRIMARY KEY, body nvarchar(max), mail nvarchar(9) MASKED WITH (FUNCTION = 'default()'))");
    rig.sql("CREATE TABLE keyless (n int); INSERT INTO keyless VALUES (1)");
    let (user, url) = rig.server.create_user(&rig.name, "reader");
    rig.configure(&url, "");
    rig.product.call(&["check"], 1).says(&["no table to capture", "grant SELECT"]);
    rig.sql(&format!("GRANT SELECT ON SCHEMA::dbo TO {user}"));
    rig.product.call(&["check"], 1).says(&[
        "CDC is not enabled for the database",
        "dbo.items: CDC is not enabled for it",
        "may not read the schema cdc",
        "\"mail\" is masked",
        "dbo.keyless: it has no key",
        "max text repl size is 65536",
        "may not watch the capture job",
        "may not see security policies",
    ]);
    let script = rig.run_setup();
    let places = ["parameter group", "database flag", "sp_configure", "sp_cdc_enable_db", "sp_cdc_enable_table"]
        .map(|part| script.find(part).expect(part));
    assert!(places.is_sorted(), "{script}");
    rig.product.call(&["check"], 0).says(&["0 warnings"]).says(&["assumed to keep changes for 72 hours"]);
    rig.sql("INSERT INTO items VALUES (1, REPLICATE(CAST(N'x' AS nvarchar(max)), 70000), N'a@b')");
    rig.catch_up();
    rig.assert_equal("items", "id, body, mail");
    rig.assert_equal("keyless", "n");
}

#[test]
fn a_reader_that_cannot_watch_the_job_catches_up_at_its_next_filler() {
    let rig = Rig::simulated().with_items();
    rig.read_as_user(&[]);
    rig.sql("DELETE FROM items");
    let mut running = rig.product.spawn(&["run", "--until-caught-up"], &[]);
    rowtide_testkit::wait_for("the catch-up", || {
        rig.simulator().advance_clock(1);
        running.has_ended()
    });
    assert_eq!(running.wait().code, Some(0));
    rig.assert_equal("items", "id, name");
}

#[test]
fn check_reports_the_agent_and_weighs_the_retention_against_the_lag() {
    let rig = Rig::simulated().with_items();
    rig.sql("DELETE FROM items WHERE id = 1");
    rig.simulator().advance_clock(40 * 60);
    rig.wait_for_capture();
    let outcome = rig.product.call(&["check"], 0);
    outcome.says(&["oldest unread change is 40 hours old, and the server keeps changes for 72 hours"]);
    rig.run_setup();
    rig.product.call(&["check"], 0).says(&["for 160 hours"]).says(&["0 warnings"]);
    rig.simulator().set_agent_running(false);
    rig.product.call(&["check"], 1).says(&["SQL Server Agent is not running"]);
    rig.configure(&rig.url(), "time_zone = \"Mars\"");
    rig.product.call(&["check"], 1).says(&["does not know this `time_zone`"]);
}

#[test]
fn azure_works_and_express_is_refused() {
    let azure = Rig::with(Options { edition: Edition::AzureDatabase, ..Options::default() }).with_items();
    azure.product.call(&["check"], 0).says(&["keeps changes for 72 hours"]);
    azure.assert_equal("items", "id, name");
    let express = Rig::with(Options { edition: Edition::Express, ..Options::default() });
    express.sql(&format!("CREATE TABLE items ({ITEMS})"));
    express.product.call(&["check"], 1).says(&["an edition above Express"]);
}

#[test]
fn init_finds_the_tables() {
    let rig = Rig::new();
    rig.table("items", ITEMS);
    let product = rowtide_testkit::Product::empty();
    product.call(&["init", &rig.url()], 0);
    assert!(product.read("rowtide.toml").contains("dbo.items"));
}

#[test]
fn check_says_what_it_assumes_for_a_user_with_few_rights() {
    let rig = Rig::simulated().with_items();
    rig.read_as_user(&["VIEW DATABASE STATE"]);
    rig.sql("DELETE FROM items WHERE id = 1");
    rig.simulator().advance_clock(40 * 60);
    rig.wait_for_capture();
    rig.product.call(&["check"], 0).says(&[
        "40 hours old, and the server is assumed to keep changes for 72 hours",
        "unknown whether SQL Server Agent is running",
    ]);
}

#[test]
fn a_table_with_row_level_security_is_refused_unless_the_login_is_exempt() {
    let rig = Rig::simulated();
    rig.table("items", ITEMS);
    rig.sql("INSERT INTO items VALUES (1, N'one')");
    rig.sql("CREATE SECURITY POLICY writes ADD BLOCK PREDICATE dbo.allows(id) ON dbo.items");
    rig.sql("CREATE SECURITY POLICY tenants ADD FILTER PREDICATE dbo.allows(id) ON dbo.items");
    rig.read_as_user(&["VIEW DATABASE STATE"]);
    rig.wait_for_capture();
    rig.product.call(&["check"], 0).says(&["may not see security policies"]);
    assert!(rig.run_setup().contains("GRANT VIEW DEFINITION TO [reader]"));
    let refusal = ["row-level security filters it", "exempt_from_row_security"];
    rig.product.call(&["check"], 1).says(&refusal);
    rig.product.try_call(&["run", "--until-caught-up"]).says(&refusal);
    rig.sql("ALTER SECURITY POLICY tenants WITH (STATE = OFF)");
    rig.product.call(&["check"], 0).says(&["0 warnings"]);
    rig.sql("ALTER SECURITY POLICY tenants WITH (STATE = ON)");
    rig.configure(&rig.url(), "exempt_from_row_security = true");
    rig.catch_up();
    rig.assert_equal("items", "id, name");
}

#[test]
fn a_blocked_scan_is_reported() {
    let rig = Rig::simulated().with_items();
    rig.simulator().set_capture_blocked(&rig.name, true);
    rig.simulator().advance_clock(3);
    rig.product.call(&["check"], 0);
    rig.simulator().advance_clock(10);
    rig.product.call(&["check"], 1).says(&["stuck in one scan", "sys.dm_exec_requests"]);
    rig.product.start().wait_for_text("stuck in one scan");
    rig.simulator().set_capture_blocked(&rig.name, false);
    rig.catch_up();
}

#[test]
fn a_job_with_a_long_polling_interval_is_not_taken_for_stopped() {
    let rig = Rig::simulated().with_items();
    rig.sql("EXEC sys.sp_cdc_change_job @job_type = N'capture', @pollinginterval = 300");
    rig.simulator().advance_clock(4);
    rig.product.call(&["check"], 0);
    rig.read_as_user(&["VIEW DATABASE STATE"]);
    rig.product.call(&["check"], 0);
    rig.sql("EXEC sys.sp_cdc_stop_job");
    rig.simulator().advance_clock(9);
    rig.product.call(&["check"], 1).says(&["capture job has stopped", "pollinginterval"]);
}
