//! What the archive holds, when it gets it, and what other tools make of it.

use rowtide_e2e::Bank;
use rowtide_testkit::wait_for;
use serde_json::json;

use super::*;

#[test]
fn duckdb_reads_the_table_and_the_changelog_through_compaction() {
    let shop = Shop::new(ITEMS);
    let pipeline = shop.followed();
    for step in 1..=9 {
        let sql = format!("UPDATE items SET name = 'v{step}' WHERE id % 2 = 0; DELETE FROM items WHERE id = {step};");
        archive_after(&shop, &pipeline, &format!("{sql} INSERT INTO items VALUES (10 + {step}, 'new')"));
        assert_items_archived(&shop, &pipeline, "data/archive");
    }
    assert!(pipeline.files("data/archive/shop/changes").len() < 4);
    assert_eq!(files_with(&pipeline, "data/sources", "item 3"), [""; 0], "the hot log has let go");
    pipeline.call(&["archive"], 0).says(&[STREAM, ITEMS_FILE]);
    pipeline.assert_converges();
    pipeline.call(&["verify"], 0);
}

#[test]
fn every_value_and_detail_comes_back_from_the_archive_as_it_went_in() {
    let shop = Shop::new(
        r"CREATE TABLE t (id text PRIMARY KEY, a bool, b smallint, c int, d bigint, e real, f float8, g numeric(1,1),
              h numeric(9,2), i numeric(18,4), j numeric(38,10), k numeric, l bytea, m date, n time, o timestamp,
              p timestamptz, q jsonb);
          ALTER TABLE t REPLICA IDENTITY FULL;
          CREATE TABLE keyless (v int); ALTER TABLE keyless REPLICA IDENTITY FULL; INSERT INTO keyless VALUES (1), (1)",
    );
    let pipeline = shop.followed();
    shop.sql(
        r#"INSERT INTO t VALUES ('low', false, -32768, -2147483648, -9223372036854775808, '-0', '-Infinity', -0.9,
              -9999999.99, -99999999999999.9999, -9999999999999999999999999999.9999999999, 1e-50, '', '-infinity',
              '00:00', '-infinity', '4713-01-01 BC', 'null'),
            ('high', true, 32767, 2147483647, 9223372036854775807, 0, 'NaN', 0.9, 9999999.99, 99999999999999.9999,
              9999999999999999999999999999.9999999999, 1.50, '\x00ff', 'infinity', '23:59:59.999999', 'infinity',
              'infinity', '{"é": 1}');
          INSERT INTO t (id) VALUES (''); UPDATE t SET c = 0 WHERE id = 'low'; DELETE FROM t WHERE id = '';
          ALTER TABLE t RENAME c TO renamed; ALTER TABLE t ADD added text; ALTER TABLE t DROP b;
          INSERT INTO t (id, h) VALUES ('widens', 'NaN'); INSERT INTO keyless VALUES (1), (NULL)"#,
    );
    pipeline.catch_up();
    let read = || {
        let queries = ["changes('shop.public.t')", "shop.public.t", "changes('shop.public.keyless')"];
        queries.map(|rows| pipeline.query(&format!("SELECT * FROM {rows}")))
    };
    let hot = read();
    pipeline.call(&["archive"], 0);
    assert_eq!(read(), hot);
    let outside = "SELECT renamed, h, j, m FROM 'data/archive/shop/tables/public/t.parquet' WHERE id = 'high'";
    assert_eq!(duckdb(&pipeline, outside), ["2147483647|9999999.99|9999999999999999999999999999.9999999999|infinity"]);
    shop.sql("DELETE FROM keyless WHERE ctid = (SELECT min(ctid) FROM keyless); TRUNCATE t");
    pipeline.assert_converges();
}

#[test]
fn a_quiet_source_and_one_run_from_cron_are_archived_by_age() {
    let shop = Shop::new(ITEMS);
    let pipeline = shop.followed();
    assert!(!pipeline.path("data/archive").exists(), "a short run leaves the work for later");
    pipeline.extend("[archive]\ninterval = \"1ms\"");
    shop.sql("DELETE FROM items WHERE id = 1");
    pipeline.catch_up();
    assert_items_archived(&shop, &pipeline, "data/archive");

    let running = pipeline.start();
    shop.sql("DELETE FROM items WHERE id = 2");
    wait_for("the table to follow", || duckdb(&pipeline, &format!("SELECT min(id) FROM '{ITEMS_FILE}'")) == ["3"]);
    running.stop().never_says("WARN");
}

#[test]
fn queries_and_sinks_see_whole_transactions_while_files_come_and_go() {
    let shop = Shop::new(Bank::SCHEMA);
    let pipeline = shop.followed();
    let running = pipeline.start();
    Bank::trade_during(&shop, 1, || {
        std::thread::scope(|scope| {
            let archiving = scope.spawn(|| (0..10).for_each(|_| drop(pipeline.call(&["archive"], 0))));
            while !archiving.is_finished() {
                assert_eq!(pipeline.query(&Bank::audit("shop.public.")), [json!({"whole": true})]);
                assert_eq!(pipeline.replica_sql(&Bank::audit("")), ["t"]);
            }
        });
    });
    running.stop().never_says("WARN");
    pipeline.assert_converges();
    Bank::assert_stored_once(&shop, &pipeline);
}

#[test]
fn a_table_follows_its_streams_new_generation_and_is_never_an_incomplete_state() {
    let shop = Shop::new(ITEMS);
    let pipeline = shop.followed();
    pipeline.call(&["archive"], 0);
    archive_after(&shop, &pipeline, "ALTER TABLE items ALTER id TYPE text USING 'k' || id");
    let first = format!("SELECT min(id), count(*) FROM '{ITEMS_FILE}'");
    assert_eq!(duckdb(&pipeline, &first), ["k1|5"]);

    shop.sql("INSERT INTO items SELECT 'a' || n, 'late' FROM generate_series(1, 100000) n");
    let slow = shop.pipeline("max_rate = 1");
    let running = slow.start();
    wait_for("the backfill to start", || slow.stream(STREAM)["changes"].as_u64() > Some(0));
    running.stop();
    assert_eq!(slow.stream(STREAM)["state"], "backfilling");
    slow.call(&["archive"], 3).says(&["incomplete", "no table"]);
    assert!(!slow.path(ITEMS_FILE).exists());
}

#[test]
fn bad_settings_are_all_reported_and_a_moved_archive_is_noticed() {
    let shop = Shop::new(ITEMS);
    let pipeline = shop.followed();
    pipeline.call(&["archive"], 0);
    without_replica(
        &shop,
        &pipeline,
        "[archive]\nretension = 1\ninterval = \"soon\"\nmax_size = \"1\"\nurl = \"gs://b\"",
    );
    pipeline.call(&["check"], 2).says(&["did you mean `retention`", "length of time", "`max_size`", "s3://BUCKET"]);

    without_replica(&shop, &pipeline, "[archive]\nurl = \"lake\"");
    pipeline.call(&["archive"], 1).says(&["lacks files", "copy the old archive"]);
    pipeline.call(&["query", ALL_ITEMS], 1).says(&["is missing", "copy the old archive"]);
    fs::remove_dir_all(pipeline.path("lake")).unwrap();
    fs::rename(pipeline.path("data/archive"), pipeline.path("lake")).unwrap();
    archive_after(&shop, &pipeline, "DELETE FROM items WHERE id = 1");
    assert_items_archived(&shop, &pipeline, "lake");
}

#[test]
fn a_run_reports_a_fault_of_the_archive_and_captures_on() {
    let shop = Shop::new(ITEMS);
    let pipeline = shop.pipeline("[archive]\ninterval = \"1ms\"");
    pipeline.catch_up();
    let mut running = pipeline.start();
    let (manifests, away) = (pipeline.path("data/archive/shop/manifests"), pipeline.path("away"));
    fs::rename(&manifests, &away).unwrap();
    shop.sql("UPDATE items SET name = 'later' WHERE id = 5");
    running.wait_for_text("lacks files");
    pipeline.call(&["status"], 3).says(&["archive: ", "lacks files"]);
    let mut tail = pipeline.spawn(&["tail", STREAM], &[]);
    ["item 1", "later"].iter().for_each(|text| tail.wait_for_text(text));
    fs::rename(&away, &manifests).unwrap();
    running.wait_for_text("archive: working again");
    assert_items_archived(&shop, &pipeline, "data/archive");

    pipeline.reconfigure(&shop.url(), "[archive]\nurl = \"lake\"");
    running.wait_for_text("cannot change while it runs");
    running.stop();
}

#[test]
fn a_lost_table_file_is_done_without_and_made_again() {
    let shop = Shop::new(ITEMS);
    let pipeline = shop.followed();
    archive_after(&shop, &pipeline, "DELETE FROM items WHERE id = 1");
    for folder in ["data/archive/shop/tables", "data/archive/shop/resolved"] {
        pipeline.files(folder).iter().for_each(|path| fs::remove_file(path).unwrap());
        shop.assert_viewed(&pipeline);
        pipeline.call(&["backfill", STREAM], 0);
        pipeline.call(&["archive"], 0);
        assert_eq!(pipeline.files(folder).len(), 1);
        assert_items_archived(&shop, &pipeline, "data/archive");
    }
}

#[test]
fn the_documented_recipe_resolves_a_changelog_whose_columns_have_changed() {
    let shop =
        Shop::new("CREATE TABLE t (id int PRIMARY KEY, v text, n int); INSERT INTO t VALUES (1, 'a', 5), (2, 'b', 6)");
    let pipeline = shop.followed();
    archive_after(&shop, &pipeline, "ALTER TABLE t RENAME v TO w; ALTER TABLE t DROP n");
    archive_after(
        &shop,
        &pipeline,
        "ALTER TABLE t ADD n int; INSERT INTO t VALUES (3, 'c', 7); DELETE FROM t WHERE id = 2",
    );
    let export =
        pipeline.command(&["query", "--format", "parquet", "SELECT * FROM changes('shop.public.t')"]).output().unwrap();
    pipeline.write("changes.parquet", export.stdout);
    let latest = "SELECT id, w, n FROM (FROM 'changes.parquet'
        QUALIFY row_number() OVER (PARTITION BY id ORDER BY __timestamp DESC) = 1) WHERE NOT __is_deleted ORDER BY id";
    assert_eq!(duckdb(&pipeline, latest), ["1|a|", "3|c|7"]);
    let in_place = "read_parquet('data/archive/shop/changes/public/t/1/*.parquet', union_by_name = true)";
    assert_eq!(
        duckdb(&pipeline, &latest.replace("'changes.parquet'", in_place)),
        ["1||5", "3|c|7"],
        "the stated limit"
    );
}
