//! What is published, and what happens when that changes behind Rowtide's back.

use rowtide_e2e::Shop;

use crate::{ITEMS, scripts};

scripts! {
    a_table_that_left_the_publication_for_a_moment_is_reconciled: ITEMS => [
        r"BEGIN; SELECT format('ALTER PUBLICATION %I DROP TABLE items', pubname) FROM pg_publication \gexec
          DELETE FROM items WHERE id = 1;
          SELECT format('ALTER PUBLICATION %I ADD TABLE items', pubname) FROM pg_publication \gexec
          COMMIT",
    ];
    deletes_that_went_unpublished_for_a_moment_are_found: ITEMS => [
        r"BEGIN; SELECT format('ALTER PUBLICATION %I SET (publish = insert)', pubname) FROM pg_publication \gexec
          DELETE FROM items WHERE id = 1;
          SELECT format('ALTER PUBLICATION %I SET (publish = %L)', pubname, 'insert, update, delete, truncate')
          FROM pg_publication \gexec
          COMMIT",
    ];
    a_dropped_publication_is_replaced: ITEMS => [
        r"SELECT format('DROP PUBLICATION %I', pubname) FROM pg_publication \gexec
          DELETE FROM items WHERE id = 1",
        "INSERT INTO items VALUES (6, 'after')",
    ];
}

#[test]
fn a_table_that_is_not_published_by_name_cannot_slip_out_unnoticed() {
    let shop = Shop::new(&format!("{ITEMS} CREATE TABLE bare (id int PRIMARY KEY); CREATE SCHEMA aside"));
    let (unlogged, moved) =
        (("SET UNLOGGED", "public", "SET LOGGED"), ("SET SCHEMA aside", "aside", "SET SCHEMA public"));
    let mut cases = vec![("ALL TABLES", unlogged)];
    if shop.major_version() >= 15 {
        cases.push(("TABLES IN SCHEMA public", moved));
    }
    for (id, (tables, (leave, schema, come_back))) in (6..).zip(cases) {
        shop.sql(&format!("CREATE PUBLICATION p{id} FOR {tables}"));
        let pipeline = shop.pipeline(&format!("publication = \"p{id}\""));
        pipeline.catch_up();
        for table in ["items", "bare"] {
            shop.sql(&format!(
                "ALTER TABLE {table} {leave}; INSERT INTO {schema}.{table} VALUES ({id});
                 ALTER TABLE {schema}.{table} {come_back}"
            ));
        }
        pipeline.assert_converges();
    }
}

#[test]
fn a_table_whose_writes_would_fail_is_refused_with_its_cure() {
    let shop = Shop::new(&format!(
        "{ITEMS} CREATE TABLE keyless (id int); CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE);
         CREATE TABLE faceless (id int PRIMARY KEY); ALTER TABLE faceless REPLICA IDENTITY NOTHING;
         CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY LIST (id);
         CREATE TABLE leaf PARTITION OF parted DEFAULT; ALTER TABLE leaf REPLICA IDENTITY NOTHING;
         CREATE UNLOGGED TABLE scratch (id int PRIMARY KEY)"
    ));
    let pipeline = shop.pipeline("");
    pipeline.call(&["run", "--until-caught-up"], 3).says(&["public.leaf REPLICA IDENTITY FULL", "SET LOGGED"]);
    assert_eq!(shop.sql("SELECT tablename FROM pg_publication_tables"), ["items"]);
    assert_eq!(pipeline.replica_sql("SELECT count(*) FROM items"), ["5"]);
    for table in ["keyless", "deferred", "faceless", "parted", "scratch"] {
        assert_eq!(pipeline.stream(&format!("shop.public.{table}"))["state"], "stopped");
        shop.sql(&format!(
            "INSERT INTO {table} VALUES (1), (2); UPDATE {table} SET id = -id; DELETE FROM {table} WHERE id = -1"
        ));
    }
    shop.sql(&pipeline.call(&["check", "--sql"], 0).stdout.replace("ALTER SYSTEM", "-- ALTER SYSTEM"));
    pipeline.assert_converges();
}

#[test]
fn a_table_that_loses_its_key_is_unpublished_so_that_writes_work_again() {
    let shop = Shop::new(ITEMS);
    let pipeline = shop.followed();
    shop.sql("ALTER TABLE items DROP CONSTRAINT items_pkey");
    pipeline.call(&["run", "--until-caught-up"], 3).says(&["no primary key"]);
    shop.sql("DELETE FROM items WHERE id = 1");
    pipeline.call(&["query", "SELECT * FROM shop.public.items"], 3).says(&["item 1"]);
    shop.sql("ALTER TABLE items ADD PRIMARY KEY (id)");
    pipeline.assert_converges();
}

#[test]
fn a_virtual_column_or_a_row_filter_is_refused_where_the_server_has_them() {
    let shop = Shop::new(ITEMS);
    let version = shop.major_version();
    let mut cases = vec![("FOR TABLE items WITH (publish = 'insert')", 1, "leaves out some kinds of change")];
    if version >= 15 {
        cases.push(("FOR TABLE items WHERE (id > 1)", 3, "row filter or a column list"));
        cases.push(("FOR TABLE items (id)", 3, "row filter or a column list"));
    }
    for (definition, code, cause) in cases {
        shop.sql(&format!("CREATE PUBLICATION theirs {definition}"));
        shop.pipeline("publication = \"theirs\"").call(&["run", "--until-caught-up"], code).says(&[cause]);
        shop.sql("DROP PUBLICATION theirs");
    }
    if version >= 18 {
        shop.sql("ALTER TABLE items ADD twice int GENERATED ALWAYS AS (id * 2) VIRTUAL, REPLICA IDENTITY FULL");
        shop.pipeline("").call(&["run", "--until-caught-up"], 3).says(&["unpublished generated column"]);
        shop.sql("UPDATE items SET name = 'still writable'");
    }
}
