//! `demo`, and the examples as their comments describe them.

use rowtide_e2e::Shop;
use rowtide_testkit::Product;
use rowtide_testkit::product::json_lines;
use rusqlite::Connection;

use crate::ITEMS;

fn example(file: &str) -> String {
    std::fs::read_to_string(format!("{}/../../examples/{file}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn with_own_temporary_folder() -> Product {
    let mut product = Product::empty();
    product.env.push(("TMPDIR".into(), product.path("").display().to_string()));
    product
}

#[test]
fn the_demo_shows_every_kind_of_change_and_leaves_nothing() {
    let product = with_own_temporary_folder();
    let outcome = product.call(&["demo"], 0);
    outcome.says(&["backfill id=", "insert   id=", "update   id=", "delete   id=", "the view equals the source"]);
    assert_eq!((outcome.stderr, product.files(".")), (String::new(), Vec::new()));
}

#[test]
fn the_demo_can_keep_running_for_other_commands() {
    let product = with_own_temporary_folder();
    let mut demo = product.spawn(&["demo", "--keep-running"], &[]);
    demo.wait_for_text("GROUP BY status'");
    let hints = demo.stdout();
    for hint in hints.lines().filter(|line| line.contains(" -c ") && !line.contains(" tail ")) {
        let done = std::process::Command::new("sh").args(["-c", hint]).output().unwrap();
        assert!(done.status.success() && !done.stdout.is_empty(), "{hint}: {done:?}");
    }
    demo.stop();
    assert!(product.files(".").is_empty());
}

#[test]
fn sqlite_to_file() {
    let product = Product::new(&example("sqlite-to-file/rowtide.toml"));
    let database = Connection::open(product.path("app.db")).unwrap();
    database.execute_batch(&example("sqlite-to-file/app.sql")).unwrap();
    product.catch_up();
    database.execute("UPDATE customers SET city = 'Leeds' WHERE id = 1", []).unwrap();
    product.catch_up();
    product.call(&["query", "SELECT * FROM app.main.customers"], 0).says(&["Leeds"]).never_says("password");
    let changes = product.read("changes.jsonl");
    let cities: Vec<_> = json_lines(&changes).iter().map(|line| line["city"].clone()).collect();
    assert_eq!(cities, ["London", "New York", "Leeds"]);
    assert!(!changes.contains("example.com") && !changes.contains("not-a-real-one"));
}

#[test]
fn postgres_replica() {
    let (shop, mut product) = (Shop::new(ITEMS), Product::new(&example("postgres-replica/rowtide.toml")));
    shop.server.create_database("shop_copy");
    product.env = vec![("SOURCE_URL".into(), shop.url()), ("REPLICA_URL".into(), shop.server.url("shop_copy"))];
    product.call(&["check"], 0);
    product.catch_up();
    shop.sql("DELETE FROM items WHERE id = 2");
    product.catch_up();
    shop.server.assert_copied("shop", &shop.server, "shop_copy");
    let operations: Vec<_> =
        json_lines(&product.read("changes.jsonl")).iter().map(|event| event["op"].clone()).collect();
    assert_eq!(operations, ["r", "r", "r", "d"]);
    product.call(&["remove", "shop", "--yes"], 0);
    assert!(shop.sql("SELECT slot_name FROM pg_replication_slots").is_empty());
}
