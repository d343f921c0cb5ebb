//! Order, atomicity and size.

use rowtide_e2e::Shop;
use rowtide_testkit::wait_for;

use crate::{ITEMS, scripts};

const STREAMED: &str =
    "SELECT id FROM changes('shop.public.items') WHERE __operation <> 'backfill' ORDER BY __timestamp";

scripts! {
    a_truncate_has_its_place_in_its_transaction:
        format!("{ITEMS} CREATE TABLE notes (id int PRIMARY KEY REFERENCES items); INSERT INTO notes VALUES (1), (2)") => [
        "BEGIN; INSERT INTO items VALUES (6, 'gone'); TRUNCATE items CASCADE;
         INSERT INTO items VALUES (1, 'back'), (7, 'new'); INSERT INTO notes VALUES (7); COMMIT",
        "TRUNCATE notes; TRUNCATE notes",
    ];
}

#[test]
fn changes_are_in_commit_order_and_copied_rows_in_their_own() {
    let shop = Shop::new(ITEMS);
    let (pipeline, mut early) = (shop.followed(), shop.session());
    early.sql("BEGIN; INSERT INTO items VALUES (10, 'written first')");
    shop.sql("COPY items FROM STDIN;\n22\ta\n20\tb\n21\tc\n\\.\n");
    pipeline.assert_converges();
    early.sql("INSERT INTO items VALUES (11, 'committed last'); COMMIT");
    pipeline.assert_converges();
    assert_eq!(pipeline.lines(STREAMED), ["22", "20", "21", "10", "11"]);
}

#[test]
fn what_is_rolled_back_or_only_prepared_never_shows() {
    let shop = Shop::new(ITEMS);
    let pipeline = shop.followed();
    let many = "INSERT INTO items SELECT n, 'never' FROM generate_series(100, 3000) n";
    shop.sql(&format!(
        "BEGIN; {many}; ROLLBACK;
         BEGIN; INSERT INTO items VALUES (6); SAVEPOINT s; {many}; TRUNCATE items; ROLLBACK TO s;
         INSERT INTO items VALUES (7); RELEASE s; COMMIT;
         BEGIN; INSERT INTO items VALUES (9); PREPARE TRANSACTION 'kept';
         BEGIN; {many}; PREPARE TRANSACTION 'undone';
         INSERT INTO items VALUES (8)"
    ));
    pipeline.assert_converges();
    shop.sql("ROLLBACK PREPARED 'undone'; COMMIT PREPARED 'kept'");
    pipeline.assert_converges();
    assert_eq!(pipeline.lines(STREAMED), ["6", "7", "8", "9"]);
}

#[test]
fn a_transaction_of_many_batches_shows_whole_or_not_at_all() {
    let shop = Shop::new("CREATE TABLE t (id int PRIMARY KEY, body text)");
    let pipeline = shop.followed();
    shop.sql(
        "BEGIN; INSERT INTO t SELECT n, repeat(md5(n::text), 30) FROM generate_series(1, 20000) n;
         INSERT INTO t VALUES (0, repeat('0123456789', 2000000)); COMMIT",
    );
    let crashed = pipeline.spawn(&["run"], &[("ROWTIDE_FAILPOINT", "after_append:2")]).wait();
    assert_eq!(crashed.code, None);
    let totals = "SELECT count(*), coalesce(sum(length(body)), 0) FROM";
    assert_eq!(pipeline.lines(&format!("{totals} shop.public.t")), ["0,0"]);

    let running = pipeline.start();
    wait_for("the replica", || {
        let seen = pipeline.replica_sql(&format!("{totals} t")).remove(0);
        assert!(["0|0", "20001|39200000"].contains(&seen.as_str()), "{seen}");
        seen != "0|0"
    });
    running.stop();
    assert_eq!(pipeline.lines(&format!("{totals} changes('shop.public.t')")), ["20001,39200000"]);
    let digest = "SELECT md5(string_agg(md5(body), '' ORDER BY id)) FROM t";
    assert_eq!(pipeline.replica_sql(digest), shop.sql(digest));
}
