use crate::{ITEMS, Pair, SERVER, source};

const OTHER: &str = "CREATE TABLE other (id int PRIMARY KEY);";
const PICKY: &str = "ALTER TABLE items ADD CONSTRAINT picky CHECK (v <> 'poison')";
const WRITES: &str = "BEGIN; INSERT INTO other VALUES (1);
    INSERT INTO items SELECT n, CASE n WHEN 2345 THEN 'poison' ELSE 'fine' END FROM generate_series(2000, 3000) n;
    COMMIT; INSERT INTO other VALUES (2);";

#[test]
fn a_rejected_row_holds_back_its_own_source_and_is_named() {
    let started = std::time::Instant::now();
    let pair = Pair::new(&SERVER, "held", &format!("{ITEMS} {OTHER}"));
    SERVER.create_database("held_second");
    SERVER.sql("held_second", "CREATE TABLE apart (id int PRIMARY KEY); INSERT INTO apart VALUES (5);");
    pair.copy_sql(PICKY);
    pair.sql(WRITES);
    pair.rowtide.extend(&source("second", &SERVER.url("held_second")));
    pair.rowtide.call(&["run", "--until-caught-up"], 3).says(&["picky"]).never_says("2345").never_says("poison");
    assert_eq!(pair.copy_sql("SELECT count(*) FROM other; SELECT id FROM apart"), ["0", "5"]);
    let status = pair.rowtide.call(&["status"], 3);
    status.says(&["source db is held back by the row of db.public.items with id = 2345", "cure: drop that constraint"]);
    let lag = pair.rowtide.status()["sinks"][0]["lag_seconds"].as_f64().unwrap();
    assert!(lag > 0.0 && lag <= started.elapsed().as_secs_f64(), "{lag}");

    let mut run = pair.rowtide.start();
    run.wait_for_text("is held back");
    pair.copy_sql("ALTER TABLE items DROP CONSTRAINT picky");
    run.wait_for_text("delivering again");
    pair.rowtide.call(&["verify"], 0);
    pair.rowtide.call(&["status"], 0);
    pair.assert_copied();
}

#[test]
fn an_isolated_table_waits_alone_and_catches_up() {
    let pair = Pair::new(&SERVER, "isolated", &format!("{ITEMS} {OTHER}"));
    pair.configure("", "isolate_tables = true");
    pair.copy_sql(PICKY);
    pair.sql(WRITES);
    pair.rowtide.call(&["run", "--until-caught-up"], 3);
    assert_eq!(pair.copy_sql("SELECT count(*) FROM other; SELECT count(*) FROM items"), ["2", "1000"]);
    pair.rowtide.call(&["status"], 3).says(&["db.public.items is held back by the row", "id = 2345"]);

    let run = pair.rowtide.start();
    pair.sql("ALTER TABLE items ADD w int; UPDATE items SET w = 1 WHERE id < 5; DELETE FROM items WHERE id = 9;");
    pair.sql("INSERT INTO other VALUES (3)");
    pair.wait_in_copy("SELECT count(*) FROM other", "3");
    pair.rowtide.call(&["verify"], 3).says(&["db.public.other: sink replica equals", "picky"]);
    run.kill();
    pair.copy_sql("ALTER TABLE items DROP CONSTRAINT picky");
    pair.rowtide.catch_up();
    pair.assert_copied();
}
