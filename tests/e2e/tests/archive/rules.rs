//! Rules that are added after their columns have been captured.

use super::*;

const USERS: &str = "CREATE TABLE users (id int PRIMARY KEY, name text, email text, ssn text);
    ALTER TABLE users REPLICA IDENTITY FULL;
    INSERT INTO users VALUES (1, 'Ann', 'secret@x', 'secret-1')";

fn rule(table: &str, rule: &str) -> String {
    format!("[streams.\"shop.public.{table}\"]\n{rule}\n")
}

#[test]
fn earlier_values_reach_no_sink_or_query_and_are_reported_until_they_are_purged() {
    let shop = Shop::new(USERS);
    let pipeline = shop.followed();
    archive_after(&shop, &pipeline, "UPDATE users SET ssn = 'secret-2'");
    let archived = now();
    shop.sql("UPDATE users SET ssn = 'secret-3'; ALTER TABLE users RENAME ssn TO tax");
    pipeline.catch_up();
    let (hot, all) = (now(), "SELECT * FROM shop.public.users");

    let rules = rule("users", "exclude_columns = [\"tax\"]\nhash_columns = [\"email\"]");
    pipeline.reconfigure(&shop.url(), &(rules.clone() + &file_sink("late")));
    let warning = ["email, tax", "still on disk", "rowtide purge shop.public.users"];
    pipeline.catch_up().says(&warning);
    pipeline.call(&["status"], 0).says(&warning);
    let written = pipeline.read("late.jsonl");
    assert!(written.contains("Ann") && !written.contains("secret"), "{written}");
    for time in [&archived, &hot] {
        assert_eq!(as_of(&pipeline, time, all), ["1,Ann,,"]);
        let changes = ["query", "--as-of", time, "SELECT * FROM changes('shop.public.users')"];
        pipeline.call(&changes, 0).says(&["Ann", "a rule now hides it"]).never_says("secret");
    }

    pipeline.reconfigure(&shop.url(), "");
    pipeline.catch_up().never_says("still on disk");
    assert_eq!(as_of(&pipeline, &archived, all), ["1,Ann,secret@x,secret-2"]);

    pipeline.reconfigure(&shop.url(), &rules);
    pipeline.catch_up();
    pipeline.call(&["purge", "shop.public.users", "--yes"], 0);
    pipeline.catch_up().never_says("still on disk");
    assert_eq!(files_with(&pipeline, "data", "secret"), [""; 0]);
}

#[test]
fn a_rule_covers_earlier_keys_names_and_dropped_columns() {
    let shop = Shop::new(&format!(
        "{USERS}; CREATE TABLE logins (email text PRIMARY KEY, n int); INSERT INTO logins VALUES ('secret@y', 5)"
    ));
    let (pipeline, early) = (shop.followed(), now());
    archive_after(&shop, &pipeline, "ALTER TABLE users DROP ssn");
    archive_after(&shop, &pipeline, "ALTER TABLE users RENAME TO members");
    let rules = rule("members", "columns = [\"id\", \"name\"]") + &rule("logins", "hash_columns = [\"email\"]");
    pipeline.reconfigure(&shop.url(), &(rules + &file_sink("late")));
    pipeline.catch_up().says(&["purge shop.public.users", "purge shop.public.logins"]);
    let written = pipeline.read("late.jsonl");
    assert!(written.contains("logins") && !written.contains("secret"), "{written}");
    assert_eq!(as_of(&pipeline, &early, "SELECT * FROM shop.public.users"), ["1,Ann,,"]);
    assert_eq!(as_of(&pipeline, &early, "SELECT * FROM shop.public.logins"), [",5"]);
    assert_eq!(pipeline.replica_sql("SELECT length(email) FROM logins"), ["64"]);
}
