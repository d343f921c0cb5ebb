//! Which rows `purge --key` finds.

use super::*;

fn purge<'a>(stream: &'a str, key: &'a str) -> [&'a str; 5] {
    ["purge", stream, "--key", key, "--yes"]
}

#[test]
fn a_row_is_erased_under_the_keys_that_it_had_in_earlier_generations() {
    let shop = Shop::new(
        "CREATE TABLE c (id int PRIMARY KEY, email text NOT NULL);
         INSERT INTO c VALUES (1, 'ann-old@x'), (2, 'bob@x'), (3, 'cy@x')",
    );
    let (pipeline, early) = (shop.followed(), now());
    without_replica(&shop, &pipeline, "");
    archive_after(&shop, &pipeline, "UPDATE c SET email = 'ann-new@x' WHERE id = 1");
    archive_after(&shop, &pipeline, "ALTER TABLE c DROP CONSTRAINT c_pkey, ADD PRIMARY KEY (email)");
    archive_after(&shop, &pipeline, "DELETE FROM c WHERE id = 1");
    pipeline.call(&purge("shop.public.c", "ann-new@x"), 0).never_says("may still hold");
    assert_eq!(files_with(&pipeline, "data", "ann-"), [""; 0]);

    archive_after(&shop, &pipeline, "ALTER TABLE c DROP CONSTRAINT c_pkey, ADD code serial PRIMARY KEY");
    pipeline.call(&purge("shop.public.c", &shop.sql("SELECT code FROM c WHERE id = 2")[0]), 0);
    assert_eq!(files_with(&pipeline, "data", "bob@x"), [""; 0]);
    assert_eq!(as_of(&pipeline, &early, "SELECT * FROM shop.public.c"), ["3,cy@x"]);
}

#[test]
fn a_key_is_erased_under_its_tables_earlier_name() {
    let shop = Shop::new(ITEMS);
    let pipeline = shop.followed();
    archive_after(&shop, &pipeline, "ALTER TABLE items RENAME TO goods");
    archive_after(&shop, &pipeline, "DELETE FROM goods WHERE id = 1");
    pipeline.call(&purge("shop.public.goods", "1"), 0).says(&["includes shop.public.items"]);
    assert_eq!(files_with(&pipeline, "data", "item 1"), [""; 0]);
    pipeline.call(&purge("shop.public.items", "2"), 0).says(&["also been captured as shop.public.goods"]);

    archive_after(&shop, &pipeline, ITEMS);
    pipeline.call(&purge("shop.public.goods", "3"), 0).says(&["also been captured as shop.public.items"]);
    assert_eq!(pipeline.lines(ALL_ITEMS).len(), 5, "another table has the name now");
}

#[test]
fn a_key_is_read_by_its_type() {
    let uuid = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11";
    let cases = [
        ("timestamptz", "2026-01-01 10:00+00", "2026-01-01T10:00:00Z", Some("2026-01-01 10:00:00")),
        ("timestamptz", "2026-01-01 10:00:00.5+00", "2026-01-01 06:30:00.500-03:30", Some("noon")),
        ("timestamp", "2026-01-01 10:00", "2026-01-01T10:00:00", Some("2026-01-01T10:00:00+02")),
        ("uuid", uuid, &uuid.to_uppercase(), Some("a0ee")),
        ("numeric", "1.50", "1.5", Some("1,5")),
        ("numeric(6, 2)", "1.50", "1.500", Some("1.505")),
        ("char(5)", "ab", "ab", None),
        ("int", "70", "id = 70", Some("seven")),
    ];
    let create = |(n, (kind, value, ..)): (usize, &(&str, &str, &str, Option<&str>))| {
        format!("CREATE TABLE t{n} (id {kind} PRIMARY KEY); INSERT INTO t{n} VALUES ('{value}');")
    };
    let shop = Shop::new(&(cases.iter().enumerate().map(create).collect::<String>() + super::purge::PEOPLE));
    let pipeline = shop.followed();
    for (n, (_, _, typed, unfit)) in cases.iter().enumerate() {
        if let Some(unfit) = unfit {
            pipeline.call(&purge(&format!("shop.public.t{n}"), unfit), 2).says(&["is not of type"]).never_says(unfit);
        }
        pipeline.call(&purge(&format!("shop.public.t{n}"), typed), 0).says(&["with 1 change,"]);
    }
    pipeline.call(&purge("shop.public.people", "land = atlantis, id = 7"), 0);
    super::purge::assert_erased(&pipeline, "data");
}
