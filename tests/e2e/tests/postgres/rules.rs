//! `[streams."NAME"]`: what is excluded or hashed reaches no disk and no output.

use rowtide_e2e::{Pipeline, Shop};

use crate::BIG;

/// Every private value holds this. It has no repeats, so compression leaves its first use in a file as it is.
const PRIVATE: &str = "Zq7xPrv9Kw";
const AUDIT: &str = "[sinks.audit]\ntype = \"file\"\npath = \"changes.jsonl\"";

fn people() -> Shop {
    Shop::new(&format!(
        "{BIG} CREATE TABLE people (id int PRIMARY KEY, email text, password text, bio text);
         INSERT INTO people SELECT n, '{PRIVATE}@' || n, '{PRIVATE}' || big(n), big(-n) FROM generate_series(1, 3) n"
    ))
}

fn holds(pipeline: &Pipeline, text: &str) -> bool {
    let has_it = |file| String::from_utf8_lossy(&std::fs::read(file).unwrap()).contains(text);
    pipeline.files(".").iter().any(has_it)
}

#[test]
fn private_columns_stay_off_the_disk_through_renames_and_reconciles() {
    let shop = people();
    let rule = "[streams.\"shop.public.people\"]\nexclude_columns = [\"password\"]\nhash_columns = [\"email\"]";
    let (pipeline, unruled) = (shop.pipeline(&format!("{rule}\n{AUDIT}")), shop.followed());
    assert!(holds(&unruled, PRIVATE), "the search must be able to find it");
    for step in [
        "",
        "UPDATE people SET id = id + 10",
        "ALTER TABLE people REPLICA IDENTITY FULL; UPDATE people SET bio = 'short' WHERE id = 11",
        "ALTER TABLE people RENAME password TO secret; ALTER TABLE people RENAME email TO mail;
         INSERT INTO people SELECT 4, mail, secret FROM people WHERE id = 12",
        "ALTER TABLE people ADD age int DEFAULT 30",
        "ALTER TABLE people RENAME TO folk; DELETE FROM folk WHERE id = 13",
    ] {
        shop.sql(step);
        pipeline
            .spawn(&["run", "--until-caught-up"], &[("ROWTIDE_LOG", "debug")])
            .wait()
            .says(&["caught up"])
            .never_says(PRIVATE);
        assert!(!holds(&pipeline, PRIVATE), "after {step}");
    }
    let rows = pipeline.query("SELECT * FROM shop.public.folk ORDER BY id");
    assert_eq!(rows[0].as_object().unwrap().keys().collect::<Vec<_>>(), ["id", "mail", "bio", "age"]);
    let hashes: Vec<_> = rows.iter().map(|row| row["mail"].as_str().unwrap()).collect();
    assert!(hashes.len() == 3 && hashes[0].len() == 64 && hashes[0] == hashes[2] && hashes[0] != hashes[1]);
    assert_eq!(pipeline.replica_sql("SELECT mail FROM folk ORDER BY id"), hashes);
}

#[test]
fn a_hash_is_the_hmac_of_the_text_under_the_configured_key() {
    let shop = Shop::new("CREATE TABLE t (id text PRIMARY KEY, n int, other int); INSERT INTO t VALUES ('x', 1, 1)");
    let pipeline = shop.pipeline("[streams.\"shop.public.t\"]\ncolumns = [\"id\", \"n\"]\nhash_columns = [\"id\"]");
    pipeline.configure(&format!("hash_key = \"Jefe\"\n{}", pipeline.read("rowtide.toml")));
    pipeline.catch_up();
    shop.sql("UPDATE t SET id = 'what do ya want for nothing?'");
    pipeline.catch_up();
    // Test case 2 of RFC 4231.
    let hash = "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843";
    assert_eq!(pipeline.lines("SELECT * FROM shop.public.t"), [format!("{hash},1")]);
}

#[test]
fn a_mistyped_rule_stops_the_source_before_any_write() {
    let shop = people();
    for (table, column, typo) in [("peopel", "password", "peopel"), ("people", "pasword", "pasword")] {
        let pipeline = shop.pipeline(&format!("[streams.\"shop.public.{table}\"]\nexclude_columns = [\"{column}\"]"));
        pipeline.call(&["check"], 1).says(&[typo, "cure:"]);
        pipeline.call(&["run", "--until-caught-up"], 3).says(&[typo, "cure:"]);
        assert!(!holds(&pipeline, PRIVATE));
    }
}
