//! `verify [MILLIONS]`: the time of `rowtide verify` on an unchanged Postgres table, against that of its backfill.
//!
//! Both are timed as whole processes, in turn, three times each, and the medians are compared. There is no sink.

use std::time::Instant;

use rowtide_bench::{number_argument, verdict};
use rowtide_testkit::{Postgres, Product};

const GOAL: f64 = 1.5;

fn main() {
    let rows = (number_argument(2.0, "the millions of rows") * 1e6) as u64;
    let server = Postgres::launch();
    server.create_database("bench");
    server.sql(
        "bench",
        &format!(
            "CREATE TABLE events AS SELECT n AS id, n % 1000 AS device, (n % 99991 / 100.0)::numeric(9, 2) AS reading,
                 timestamptz '2026-01-01' + n * interval '1.5 s' AS at, md5(n::text) || ' of device ' || n % 1000 AS note
             FROM generate_series(1, {rows}::bigint) n;
             ALTER TABLE events ADD PRIMARY KEY (id); VACUUM (FREEZE, ANALYZE) events; CHECKPOINT"
        ),
    );
    let (mut backfills, mut verifies) = (Vec::new(), Vec::new());
    for _ in 0..3 {
        let product = Product::new(&format!("[sources.bench]\ntype = \"postgres\"\nurl = \"{}\"", server.url("bench")));
        let seconds = |arguments: &[&str]| {
            let started = Instant::now();
            product.call(arguments, 0);
            started.elapsed().as_secs_f64()
        };
        backfills.push(seconds(&["run", "--until-caught-up"]));
        verifies.push(seconds(&["verify"]));
        product.call(&["remove", "bench", "--yes"], 0);
    }
    let [backfill, verify] = [backfills, verifies].map(|mut times| *times.select_nth_unstable_by(1, f64::total_cmp).1);
    let ratio = verify / backfill;
    println!("{rows} rows: backfill {backfill:.2} s, verify {verify:.2} s");
    println!("verify takes {ratio:.2} times as long (goal {GOAL}: {})", verdict(ratio <= GOAL));
}
