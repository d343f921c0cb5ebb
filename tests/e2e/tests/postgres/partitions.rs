//! Partitioned tables and inheritance.

use rowtide_e2e::Shop;

use crate::scripts;

/// The second partition has its columns in another order.
const EVENTS: &str = "CREATE TABLE events (id int PRIMARY KEY, what text, n int) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF events FOR VALUES FROM (0) TO (10);
    CREATE TABLE high (n int, what text, id int PRIMARY KEY);
    ALTER TABLE events ATTACH PARTITION high FOR VALUES FROM (10) TO (20);
    INSERT INTO events SELECT n, 'event ' || n, -n FROM generate_series(5, 14) n;";

const SWAP: &str = "ALTER TABLE t RENAME a TO x; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME x TO b;";

scripts! {
    rows_move_between_partitions_old_and_new: EVENTS => [
        "UPDATE events SET id = 19 WHERE id = 5; UPDATE high SET n = 0; DELETE FROM low WHERE id = 6",
        "CREATE TABLE later PARTITION OF events FOR VALUES FROM (20) TO (40) PARTITION BY HASH (id);
         CREATE TABLE later_all PARTITION OF later FOR VALUES WITH (MODULUS 1, REMAINDER 0);
         INSERT INTO events VALUES (20, 'new', 1); UPDATE events SET id = 21 WHERE id = 7",
    ];
    partitions_bring_and_take_their_rows: EVENTS => [
        "BEGIN; CREATE TABLE full_one (LIKE events INCLUDING ALL); INSERT INTO full_one VALUES (25, 'attached', 0);
         ALTER TABLE events ATTACH PARTITION full_one FOR VALUES FROM (20) TO (30); COMMIT",
        "ALTER TABLE events DETACH PARTITION low; INSERT INTO low VALUES (1, 'on its own', 0)",
        "TRUNCATE high",
        "DROP TABLE full_one",
    ];
    rows_written_while_a_partition_was_unlogged_are_found: EVENTS => [
        "BEGIN; ALTER TABLE low SET UNLOGGED; INSERT INTO events VALUES (1, 'unlogged', 0);
         ALTER TABLE low SET LOGGED; COMMIT",
        "BEGIN; CREATE UNLOGGED TABLE later PARTITION OF events FOR VALUES FROM (20) TO (30);
         INSERT INTO events VALUES (20, 'unlogged', 0); ALTER TABLE later SET LOGGED; COMMIT",
    ];
    names_that_were_swapped_for_a_moment_mislead_no_partition:
        "CREATE TABLE t (id int PRIMARY KEY, a text, b text) PARTITION BY LIST (id);
         CREATE TABLE born PARTITION OF t FOR VALUES IN (1);
         CREATE TABLE attached (b text, id int PRIMARY KEY, a text); ALTER TABLE t ATTACH PARTITION attached DEFAULT" => [
        &format!("BEGIN; {SWAP} INSERT INTO t VALUES (1, 'a1', 'b1'); {SWAP} COMMIT"),
        &format!("BEGIN; {SWAP} INSERT INTO t VALUES (2, 'a2', 'b2'); {SWAP} COMMIT"),
    ];
    a_child_table_is_not_its_parent:
        "CREATE TABLE parent (id int PRIMARY KEY, name text);
         CREATE TABLE child (extra int, PRIMARY KEY (id)) INHERITS (parent);
         INSERT INTO parent VALUES (1, 'parent'); INSERT INTO child VALUES (1, 'child', 0), (2, 'child', 0)" => [
        "UPDATE parent SET name = name || '!'; DELETE FROM child WHERE id = 1",
        "TRUNCATE ONLY parent",
    ];
}

#[test]
fn a_partition_that_is_truncated_behind_its_root_is_noticed() {
    let shop = Shop::new(&format!(
        "{EVENTS} CREATE PUBLICATION by_root FOR TABLE events WITH (publish_via_partition_root = true)"
    ));
    let pipeline = shop.pipeline("publication = \"by_root\"");
    pipeline.catch_up();
    for step in [
        "UPDATE events SET id = 19 WHERE id = 5; UPDATE high SET n = 0",
        "TRUNCATE low",
        "BEGIN; CREATE TABLE later PARTITION OF events DEFAULT; INSERT INTO events VALUES (20); TRUNCATE later; COMMIT",
    ] {
        shop.sql(step);
        pipeline.assert_converges();
    }
    shop.sql("ALTER TABLE events REPLICA IDENTITY FULL");
    pipeline.call(&["run", "--until-caught-up"], 3).says(&["only some of its parts have REPLICA IDENTITY FULL"]);
}

#[test]
fn a_new_partition_is_not_published_until_it_has_a_replica_identity() {
    for key in ["", "PRIMARY KEY DEFERRABLE"] {
        let shop = Shop::new(&format!("CREATE TABLE t (id int {key}, n int) PARTITION BY LIST (id)"));
        let pipeline = shop.followed();
        for id in [1, 2] {
            shop.sql(&format!(
                "CREATE TABLE p{id} PARTITION OF t FOR VALUES IN ({id}); INSERT INTO t VALUES ({id}, 0);
                 UPDATE t SET n = n + 1"
            ));
            let cure = format!("ALTER TABLE public.p{id} REPLICA IDENTITY FULL");
            pipeline.call(&["run", "--until-caught-up"], 3).says(&[&cure]);
            for step in [&cure, "UPDATE t SET n = n + 1"] {
                shop.sql(step);
                pipeline.assert_converges();
            }
        }
    }
}
