//! The cases. Each ends by comparing the source, the views and the sink.

use std::process::Command;

use super::bank::{Bank, inserts};
use super::{Database, Rig, Source};
use crate::product::Signal;
use crate::{Product, run, wait_for};

const ITEMS: &str = "id int NOT NULL PRIMARY KEY, name varchar(40)";

/// What happens while Rowtide is stopped arrives once.
pub fn resume(rig: &Rig<impl Source, impl Database>) {
    rig.create_table("items", ITEMS);
    rig.create_table("pairs", "a int NOT NULL, b varchar(10) NOT NULL, n int, PRIMARY KEY (b, a)");
    rig.source.sql("INSERT INTO items VALUES (1, 'one'), (2, 'two'), (3, NULL); INSERT INTO pairs VALUES (1, 'x', 1);");
    rig.product.call(&["check"], 0);
    let steps = [
        ("SELECT 1;", 3),
        ("INSERT INTO items VALUES (4, 'it''s'); UPDATE items SET name = NULL WHERE id = 1;", 5),
        ("DELETE FROM items WHERE id = 2; UPDATE items SET id = 30 WHERE id = 3;", 8),
        ("INSERT INTO pairs VALUES (2, 'x', 2), (1, 'y', 3), (2, 'y', 4); DELETE FROM pairs WHERE a = 1;", 8),
        ("DELETE FROM pairs WHERE b = 'y'; UPDATE pairs SET n = 9; INSERT INTO items VALUES (2, 'again');", 9),
    ];
    for (script, changes) in steps {
        rig.source.sql(script);
        rig.product.catch_up();
        rig.assert_equal("items", "id, name");
        assert_eq!(rig.changes("items"), changes, "after {script}");
    }
    rig.assert_equal("pairs", "a, b, n");
    rig.assert_verified();
}

/// A crash on either side of each durable step loses nothing, repeats nothing and tears nothing.
pub fn kill(rig: &Rig<impl Source, impl Database>) {
    let (bank, mut random) = (Bank::open(rig, 20), fastrand::Rng::with_seed(1));
    rig.product.catch_up();
    let crashes = || {
        for step in ["append", "sync", "ack", "sink_commit"] {
            for site in [format!("before_{step}:2"), format!("after_{step}:2")] {
                let outcome = rig.product.spawn(&["run"], &[("ROWTIDE_FAILPOINT", &site)]).wait();
                assert_eq!(outcome.code, None, "{site} did not crash it: {}", outcome.stderr);
                bank.assert_whole_in_sink();
            }
        }
        for pause in [0, 50, 200] {
            let running = rig.product.start();
            std::thread::sleep(std::time::Duration::from_millis(pause));
            running.kill();
            bank.assert_whole_in_sink();
        }
    };
    bank.during(|| bank.transfers(3, &mut random), crashes);
    rig.product.catch_up();
    bank.assert_equal();
    bank.assert_stored_once();
}

/// Rows are changed, deleted and moved on both sides of a backfill's cursor, and the backfill is killed once.
pub fn backfill(rig: &Rig<impl Source, impl Database>) {
    let (bank, mut random, mut next) = (Bank::open(rig, 5000), fastrand::Rng::with_seed(2), 5000);
    let script = || {
        let (gone, moved) = (random.u32(..5000), random.u32(..5000));
        next += 1;
        bank.transfers(2, &mut random)
            + &format!(
                "DELETE FROM payers WHERE id = {gone}; UPDATE payees SET id = -{next} WHERE id = {moved};
                 INSERT INTO payers VALUES ({next}, 0, 0, 'new');"
            )
    };
    bank.during(script, || {
        rig.product.spawn(&["run"], &[("ROWTIDE_FAILPOINT", "after_sync:3")]).wait();
        rig.product.catch_up();
    });
    rig.assert_verified();
    bank.assert_equal();
}

/// Columns and tables come and go, while Rowtide is stopped and while it runs.
pub fn schema_change(rig: &Rig<impl Source, impl Database>) {
    rig.create_table("items", ITEMS);
    rig.source.sql("INSERT INTO items VALUES (1, 'one'), (2, 'two');");
    rig.product.catch_up();
    rig.source.sql("INSERT INTO items VALUES (3, 'three'); ALTER TABLE items ADD stock int NOT NULL DEFAULT 7;");
    rig.source.capture("items");
    rig.source.sql("INSERT INTO items VALUES (4, 'four', 4);");
    rig.product.catch_up();
    rig.assert_equal("items", "id, name, stock");

    let running = rig.product.start();
    rig.source.sql("UPDATE items SET name = 'last' WHERE id = 1; ALTER TABLE items DROP COLUMN name;");
    rig.source.sql("INSERT INTO items VALUES (5, 5);");
    rig.create_table("later", ITEMS);
    rig.source.sql("INSERT INTO later VALUES (1, 'new');");
    rig.wait_in_sink("SELECT stock FROM items WHERE id = 5;", &["5"]);
    running.kill();
    rig.assert_verified();
    rig.assert_equal("items", "id, stock");
    rig.assert_equal("later", "id, name");
    assert!(rig.sink.try_sql("SELECT name FROM items;").is_err(), "the dropped column is still in the sink");

    rig.source.sql("DROP TABLE later;");
    rig.create_table("later", "id varchar(5), name int NOT NULL PRIMARY KEY");
    rig.source.sql("INSERT INTO later VALUES ('a', 1), ('a', 2), (NULL, 3);");
    rig.assert_verified();
    rig.assert_equal("later", "id, name");
}

/// No part of a transaction shows by itself, however large it is, and none of one that is undone.
pub fn whole_transactions(rig: &Rig<impl Source, impl Database>) {
    let (bank, mut random) = (Bank::open(rig, 4000), fastrand::Rng::with_seed(3));
    rig.product.catch_up();
    let large = |ending| {
        format!(
            "{} UPDATE payers SET balance = balance - 1, moves = moves + 1;
             UPDATE payees SET balance = balance + 1, moves = moves + 1; {ending};",
            rig.source.begin()
        )
    };
    for site in ["after_append:1", "after_sync:1", "before_sink_commit:1", "after_sink_commit:2"] {
        rig.source.sql(&(large("COMMIT") + &bank.transfers(5, &mut random) + &large("ROLLBACK")));
        rig.product.spawn(&["run", "--until-caught-up"], &[("ROWTIDE_FAILPOINT", site)]).wait();
        bank.assert_whole_in_sink();
        bank.assert_whole_in_views();
    }
    let running = rig.product.start();
    bank.during(|| bank.transfers(5, &mut random), || (0..3).for_each(|_| bank.assert_whole_in_views()));
    running.stop();
    rig.product.catch_up();
    bank.assert_equal();
    bank.assert_stored_once();
}

/// Changes that the log no longer has are found by comparing, and only they are appended.
pub fn lost_log(rig: &Rig<impl Source, impl Database>) {
    rig.create_table("items", ITEMS);
    rig.source.sql(&inserts("items", (0..1000).map(|id| format!("{id}, 'row {id}'"))));
    rig.product.catch_up();
    rig.source.sql(
        "UPDATE items SET name = 'changed' WHERE id = 7; DELETE FROM items WHERE id = 8;
         INSERT INTO items VALUES (9999, 'new');",
    );
    rig.source.lose_log();
    // A source that cannot tell a lost log from another server waits to be told.
    if rig.product.try_call(&["run", "--until-caught-up"]).code != Some(0) {
        rig.product.call(&["status"], 3).says(&["--accept"]);
        rig.product.call(&["backfill", "db", "--accept"], 0);
    }
    rig.assert_verified();
    rig.assert_equal("items", "id, name");
    assert_eq!(rig.changes("items"), 1003);
}

/// Each value is the same from a backfill and from the log, and comes back from the sink.
pub fn types(rig: &Rig<impl Source, impl Database>) {
    let is_same_engine = rig.source.engine() == rig.sink.engine();
    let types = rig.source.types(is_same_engine);
    let columns: String = types.iter().zip(0..).map(|((sql_type, _), n)| format!(", c{n} {sql_type}")).collect();
    rig.create_table("kinds", &format!("id int NOT NULL PRIMARY KEY, touched int{columns}"));
    let count = types.iter().map(|(_, literals)| literals.len()).max().expect("some types") + 1;
    let insert = |first: usize| {
        for row in 0..count {
            let values: Vec<_> = types.iter().map(|(_, literals)| *literals.get(row).unwrap_or(&"NULL")).collect();
            rig.source.sql(&format!("INSERT INTO kinds VALUES ({}, 0, {});", first + row, values.join(", ")));
        }
    };
    insert(0);
    rig.product.catch_up();
    insert(100);
    rig.assert_verified();
    let select = |condition| format!("SELECT * EXCEPT (id) FROM {} WHERE {condition} ORDER BY id", rig.stream("kinds"));
    let backfilled = rig.product.query(&select("id < 100"));
    assert_eq!((backfilled.len(), &backfilled), (count, &rig.product.query(&select("id >= 100"))));

    rig.source.sql("UPDATE kinds SET touched = 1;");
    rig.assert_verified();
    rig.assert_equal("kinds", "id, touched");
    if is_same_engine {
        for ((sql_type, _), n) in types.iter().zip(0..) {
            let query = format!("SELECT id, {} FROM kinds;", printed(&rig.source, n, sql_type));
            assert_eq!(rig.sink.rows(&query), rig.source.rows(&query), "{sql_type}");
        }
    }
}

/// A process that was frozen while a newer one opened the sink writes nothing more to it.
pub fn fencing(rig: &Rig<impl Source, impl Database>) {
    rig.create_table("items", ITEMS);
    rig.source.sql("INSERT INTO items VALUES (1, 'one');");
    rig.product.catch_up();
    let twin = Product::new(&rig.sink_section());
    run(Command::new("cp").arg("-a").arg(rig.product.path("data")).arg(twin.path("data")));

    let mut old = rig.product.start();
    rig.source.sql("INSERT INTO items VALUES (2, 'two');");
    rig.wait_in_sink("SELECT name FROM items WHERE id = 2;", &["two"]);
    old.signal(Signal::STOP);
    let epoch = format!("SELECT epoch FROM {};", progress_table(&rig.sink));
    let (before, new) = (rig.sink.sql(&epoch), twin.start());
    wait_for("the newer process to open the sink", || rig.sink.sql(&epoch) != before);
    new.stop();
    rig.source.sql("INSERT INTO items VALUES (3, 'three');");
    old.signal(Signal::CONT);
    old.wait_for_text("taken over");
    assert_eq!(rig.sink.rows("SELECT id FROM items;"), ["1", "2"]);
    old.kill();
    rig.assert_verified();
    rig.assert_equal("items", "id, name");
}

/// SQL Server sends some types in forms that only it can print.
fn printed(database: &impl Database, column: usize, sql_type: &str) -> String {
    match database.engine() {
        "sqlserver" if sql_type.contains("date") || sql_type.contains("time") => {
            format!("CONVERT(nvarchar(40), c{column}, 121)")
        }
        "sqlserver" if sql_type == "hierarchyid" => format!("CAST(c{column} AS nvarchar(4000))"),
        "sqlserver" if ["geometry", "image"].contains(&sql_type) => format!("CAST(c{column} AS varbinary(max))"),
        "sqlserver" if sql_type == "text" => format!("CAST(c{column} AS nvarchar(max))"),
        _ => format!("c{column}"),
    }
}

fn progress_table(sink: &impl Database) -> &'static str {
    if sink.engine() == "postgres" { "_rowtide._rowtide_progress" } else { "_rowtide_progress" }
}
