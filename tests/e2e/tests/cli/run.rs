//! `run`, its HTTP server, and `status`.

use std::fs::File;
use std::io::Write;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use rowtide_e2e::Shop;
use rowtide_testkit::product::{Signal, binary};
use rowtide_testkit::wait_for;
use serde_json::json;

use crate::{APP, ITEMS, app, assert_has_row};

const AUDIT: &str = "[sinks.audit]\ntype = \"file\"\npath = \"changes.jsonl\"";

#[test]
fn commands_answer_alike_with_and_without_it() {
    let (product, database) = app(ITEMS);
    product.extend(AUDIT);
    product.catch_up();
    let answers = |is_running: bool, state: &str| {
        let status = product.status();
        assert_eq!(status["running"], is_running);
        assert_eq!([&status["sources"][0]["state"], &status["sinks"][0]["state"]], [state; 2]);
        assert_has_row(&product.call(&["status"], 0).stdout, &["app.main.items", "complete", "3"]);
        product.call(&["check"], 0).says(&["0 faults"]);
        assert_eq!(product.query("SELECT name FROM app.main.items WHERE id = 2"), [json!({"name": "nut"})]);
    };
    answers(false, "idle");
    let running = product.start();
    wait_for("the start", || ["sources", "sinks"].iter().all(|kind| product.status()[kind][0]["state"] == "running"));
    answers(true, "running");
    product.call(&["run"], 1).says(&[&format!("process {}", running.id())]);
    running.kill();
    answers(false, "idle");

    database.execute("DELETE FROM items", []).unwrap();
    product.catch_up();
    assert!(product.query("SELECT * FROM app.main.items").is_empty());
    assert_eq!(product.path("data").metadata().unwrap().permissions().mode() & 0o777, 0o700);
}

#[test]
fn a_signal_stops_it_cleanly() {
    let (product, database) = app(ITEMS);
    for (signal, id) in [(Signal::TERM, 4), (Signal::INT, 5)] {
        let mut running = product.start();
        database.execute("INSERT INTO items VALUES (?, 'more')", [id]).unwrap();
        running.signal(signal);
        let outcome = running.wait();
        assert_eq!((outcome.code, outcome.stdout.as_str()), (Some(0), ""), "{}", outcome.stderr);
    }
    product.catch_up();
    assert_eq!(product.query("SELECT count(*) AS n FROM app.main.items"), [json!({"n": 5})]);
}

#[test]
fn health_and_metrics_follow_its_state() {
    let (product, database) = app(ITEMS);
    product.extend(AUDIT);
    let mut running = product.start();
    assert_eq!((running.get("/healthz").0, running.get("/absent").0), (200, 404));
    wait_for("the backfill's delivery", || running.get("/metrics").1.contains("delivered_total{sink=\"audit\"} 3\n"));
    wait_for("readiness", || running.get("/readyz").0 == 200);
    let metrics = running.get("/metrics").1;
    for line in ["rowtide_source_up{source=\"app\"} 1.0", "rowtide_stream_changes_total{stream=\"app.main.items\"} 3"] {
        assert!(metrics.lines().any(|found| found == line), "{metrics}");
    }

    database.execute_batch("CREATE TABLE odd (id TEXT PRIMARY KEY); INSERT INTO odd VALUES (NULL)").unwrap();
    wait_for("the stream to stop", || running.get("/metrics").1.contains("stopped{stream=\"app.main.odd\"} 1"));
    assert_eq!((running.get("/healthz").0, running.get("/readyz").0), (200, 503));
    product.call(&["status"], 3).says(&["app.main.odd", "cure:"]);
    running.stop();
}

#[test]
fn an_address_that_is_taken_fails_it() {
    let ((product, _database), taken) = (app(ITEMS), TcpListener::bind("127.0.0.1:0").unwrap());
    product.configure(&format!("{APP}[server]\nlisten = \"{}\"", taken.local_addr().unwrap()));
    product.call(&["run"], 1).says(&["cannot listen on", "port 0 picks a free one"]);
}

#[test]
fn a_backfill_shows_plain_lines_in_a_log_and_a_bar_on_a_terminal() {
    let shop =
        Shop::new("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 800); ANALYZE t");
    let pipeline = shop.pipeline("max_rate = 1");
    let mut running = pipeline.start();
    running.wait_for_text("shop.public.t: 200 of about 800 rows (25%)");
    pipeline.call(&["status"], 0).says(&["backfilling", "200 of about 800 rows (25%)"]);
    running.stop().never_says("\x1b");

    let mut terminal = Command::new("script");
    terminal.args(["--quiet", "--return", "--command", "exec \"$ROWTIDE\" run", "/dev/null"]);
    terminal.current_dir(pipeline.path("")).env("ROWTIDE", binary()).env("TERM", "xterm");
    let screen = File::create(pipeline.path("screen")).unwrap();
    let mut terminal = terminal.stdin(Stdio::piped()).stdout(screen).spawn().unwrap();
    wait_for("the bar", || pipeline.read("screen").contains("/800 rows, ETA"));
    // Ctrl-C.
    terminal.stdin.as_mut().unwrap().write_all(&[3]).unwrap();
    assert!(terminal.wait().unwrap().success());
}
