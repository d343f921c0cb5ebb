//! `big_transaction [GIGABYTES]`: Rowtide's peak memory while one transaction passes into a Postgres replica.
//!
//! `TMPDIR` needs room for about five times the transaction: the table, its WAL, the server's spill files or the
//! replica, and Rowtide's log.

use std::time::{Duration, Instant};

use rowtide_bench::{follow_postgres, number_argument, verdict};
use rowtide_testkit::Postgres;

const ROW_BYTES: f64 = 1000.0;
const GOAL_MEGABYTES: u64 = 300;
const DIGEST: &str = "SELECT count(*), sum(hashtextextended(id || body, 0)) FROM events";

fn main() {
    let rows = (number_argument(5.0, "the transaction's size in gigabytes") * 1e9 / ROW_BYTES).ceil() as u64;
    let server = Postgres::launch();
    let product = follow_postgres(&server, "CREATE TABLE events (id bigint PRIMARY KEY, body text)");
    server.create_database("replica");
    product.extend(&format!("[sinks.replica]\ntype = \"postgres\"\nurl = \"{}\"", server.url("replica")));
    product.catch_up();

    let mut running = product.start();
    let insert = format!("INSERT INTO events SELECT n, repeat(md5(n::text), 31) FROM generate_series(1, {rows}) n");
    server.sql("bench", &insert);
    let committed = Instant::now();
    for (stage, metric) in [
        ("durable", "rowtide_stream_changes_total{stream=\"bench.public.events\"}"),
        ("in the replica", "rowtide_sink_delivered_total{sink=\"replica\"}"),
    ] {
        while !running.get("/metrics").1.contains(&format!("{metric} {rows}\n")) {
            assert!(!running.log().contains("WARN"), "Rowtide met a fault");
            std::thread::sleep(Duration::from_millis(200));
        }
        let (seconds, peak) = (committed.elapsed().as_secs_f64(), running.peak_memory() / 1_000_000);
        println!("{stage} {seconds:.1} s after the commit, with a peak of {peak} MB");
    }
    let peak = running.peak_memory() / 1_000_000;
    running.stop();
    assert_eq!(server.sql("replica", DIGEST), server.sql("bench", DIGEST), "the replica equals the source");
    let (gigabytes, verdict) = (rows as f64 * ROW_BYTES / 1e9, verdict(peak < GOAL_MEGABYTES));
    println!("{gigabytes} GB in {rows} rows: peak memory {peak} MB (goal {GOAL_MEGABYTES} MB: {verdict})");
}
