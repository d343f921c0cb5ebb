//! What goes wrong gives one clear error with its cure, shows no secret, and loses nothing.

use rowtide_e2e::Shop;
use rowtide_testkit::product::Outcome;
use rowtide_testkit::{Product, free_port, wait_for};
use serde_json::json;

use crate::{APP, ITEMS, app};

const SECRET: &str = "hunter2-Xy";
const CATCH_UP: &[&str] = &["run", "--until-caught-up"];

#[track_caller]
fn assert_clear(outcome: Outcome, cause: &str) {
    outcome.says(&[cause, "cure:"]).never_says(SECRET).never_says("panicked");
}

#[test]
fn a_bad_config_is_refused_with_its_line() {
    let product = Product::empty();
    assert_clear(product.call(&["run"], 2), "rowtide init");
    let good = Shop::section(&format!("postgres://app:{SECRET}@127.0.0.1:{}/shop", free_port()));
    for (right, typed, cause) in [
        ("url", "uri", "did you mean `url`?"),
        ("sources", "source", "did you mean `sources`?"),
        ("\"postgres\"", "\"postgresql\"", "postgres"),
        ("\"postgres\"", "postgres", "line 2"),
        ("\"postgres\"", "“postgres”", "line 2"),
        ("url =", "url:", "line 3"),
        ("shop\"", "shop", "line 3"),
        ("postgres://", "jdbc:postgresql://", "postgres://"),
        ("/shop\"", "/shop?sslmode=on\"", "sslmode"),
        ("app:", "${ROWTIDE_UNSET}:", "ROWTIDE_UNSET is not set"),
        ("type", "tables = \"public.*\"\ntype", "must be a list"),
    ] {
        product.configure(&good.replace(right, typed));
        for command in ["check", "run"] {
            product.call(&[command], 2).says(&["rowtide.toml, line ", cause]).never_says(SECRET);
        }
    }
}

#[test]
fn a_config_from_a_windows_editor_works() {
    let (product, _database) = app(ITEMS);
    product.write("rowtide.toml", format!("\u{feff}{}", product.read("rowtide.toml").replace('\n', " \r\n")));
    product.catch_up();
    assert_eq!(product.query("SELECT * FROM app.main.items").len(), 3);
}

#[test]
fn a_wrong_login() {
    let shop = Shop::new(ITEMS);
    for (url, cause) in [
        (shop.server.url_as("app", SECRET, "shop"), "password authentication failed"),
        (shop.server.url_as("app", "", "shop").replace(":@", "@"), "wants a password"),
        (shop.server.url("shpo"), "\"shpo\" does not exist"),
    ] {
        let product = Product::new(&Shop::section(&url));
        for command in [&["check"][..], CATCH_UP, &["init", &url, "-c", "new.toml"], &["remove", "shop", "--yes"]] {
            assert_clear(product.call(command, 1), cause);
        }
    }
}

#[test]
fn an_unreachable_server_is_retried_and_reported() {
    let address = format!("127.0.0.1:{}", free_port());
    let product = Product::new(&Shop::section(&format!("postgres://app:{SECRET}@{address}/shop")));
    assert_clear(product.call(&["check"], 1), &address);
    let mut running = product.start();
    wait_for("the retries", || product.status()["sources"][0]["state"] == "retrying");
    assert_clear(product.call(&["status"], 0), &address);
    assert_eq!(running.get("/readyz").0, 503);
    let outcome = running.stop();
    assert_eq!(outcome.stderr.matches("cure:").count(), 1, "{}", outcome.stderr);
    assert_clear(outcome, &address);
}

#[test]
fn a_missing_grant() {
    let shop = Shop::new(&format!("{ITEMS} CREATE PUBLICATION theirs FOR TABLE items"));
    let product = Product::new(&format!("{}publication = \"theirs\"", Shop::section(&shop.add_reader(""))));
    for (code, cure) in [(1, "ALTER ROLE \"reader\" REPLICATION"), (3, "GRANT SELECT ON public.items TO \"reader\"")] {
        assert_clear(product.call(CATCH_UP, code), cure);
        shop.sql(cure);
    }
    product.catch_up();
    shop.assert_viewed(&product);
}

#[test]
fn a_damaged_segment_is_refused_and_left_as_it_is() {
    let (product, database) = app(ITEMS);
    product.catch_up();
    let segment = product.files("data/sources/app/log").remove(0);
    let intact = std::fs::read(&segment).unwrap();
    let mut damaged = intact.clone();
    damaged[intact.windows(6).position(|bytes| bytes == b"washer").unwrap()] ^= 1;
    std::fs::write(&segment, &damaged).unwrap();
    database.execute("DELETE FROM items WHERE id = 1", []).unwrap();
    let query = ["query", "SELECT * FROM app.main.items"];
    for (command, code) in
        [(CATCH_UP, 1), (&query, 1), (&["check"], 1), (&["status"], 3), (&["tail", "app.main.items"], 1)]
    {
        assert_clear(product.call(command, code), "is damaged at byte");
    }
    assert_eq!(std::fs::read(&segment).unwrap(), damaged);

    std::fs::write(&segment, intact).unwrap();
    product.catch_up();
    assert_eq!(product.query("SELECT min(id) AS id FROM app.main.items"), [json!({"id": 2})]);
}

#[test]
fn a_damaged_source_can_be_captured_afresh_as_the_cure_says() {
    let shop = Shop::new(ITEMS);
    let pipeline = shop.followed();
    std::fs::rename(pipeline.path("data/sources/shop"), pipeline.path("damaged")).unwrap();
    shop.sql("DELETE FROM items WHERE id = 1; INSERT INTO items VALUES (4, 'pin')");
    pipeline.assert_converges();
}

#[test]
fn a_folder_with_other_files_is_not_taken_over() {
    let (product, _database) = app(ITEMS);
    product.configure(&format!("data_dir = \".\"\n{APP}"));
    assert_clear(product.call(&["run"], 2), "not a Rowtide data folder");
}
