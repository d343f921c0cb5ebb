//! The SQLite source, through the binary.

use rowtide_e2e::Shop;
use rowtide_testkit::Product;
use rusqlite::Connection;
use serde_json::json;

use crate::{APP, ITEMS, app};

const OWN_OBJECTS: &str = "SELECT count(*) FROM sqlite_schema WHERE name GLOB '_rowtide*'";

fn assert_converges(product: &Product, database: &Connection, columns: &str) {
    product.catch_up();
    let pairs: Vec<_> = columns.split(' ').map(|column| format!("'{column}', {column}")).collect();
    let sql = format!("SELECT json_group_array(json_object({}) ORDER BY id) FROM items", pairs.join(", "));
    let wanted: String = database.query_row(&sql, [], |row| row.get(0)).unwrap();
    assert_eq!(json!(product.query("SELECT * FROM app.main.items ORDER BY id")).to_string(), wanted);
}

#[test]
fn the_view_and_a_postgres_replica_follow_writes_and_migrations() {
    let ((product, database), target) = (app(ITEMS), Shop::new(""));
    product.extend(&format!("[sinks.copy]\ntype = \"postgres\"\nurl = \"{}\"", target.url()));
    for (change, columns) in [
        ("", "id name"),
        ("UPDATE items SET id = 9 WHERE id = 1; DELETE FROM items WHERE id = 2", "id name"),
        ("CREATE UNIQUE INDEX names ON items (name); REPLACE INTO items VALUES (4, 'bolt')", "id name"),
        ("ALTER TABLE items ADD stock INTEGER DEFAULT 7", "id name stock"),
        ("ALTER TABLE items RENAME name TO title; INSERT INTO items VALUES (5, 'pin', NULL)", "id title stock"),
    ] {
        database.execute_batch(change).unwrap();
        assert_converges(&product, &database, columns);
    }
    assert_eq!(target.sql("SELECT id, title, stock FROM main.items ORDER BY id"), ["3|washer|7", "4|bolt|7", "5|pin|"]);
}

#[test]
fn triggers_need_consent_and_remove_takes_them_away() {
    let (product, database) = app(ITEMS);
    let own_objects = || database.query_row(OWN_OBJECTS, [], |row| row.get::<_, i64>(0)).unwrap();
    product.configure(&APP.replace("install_triggers = true", ""));
    product.call(&["check"], 1).says(&["install_triggers = true"]);
    let refused = product.try_call(&["run", "--until-caught-up"]);
    assert!(refused.says(&["install_triggers = true"]).code != Some(0) && own_objects() == 0);

    product.configure(APP);
    product.catch_up();
    assert!(own_objects() > 0);
    product.call(&["remove", "app", "--yes"], 0);
    assert_eq!(own_objects(), 0);
    database.execute("DELETE FROM items WHERE id = 1", []).unwrap();
    assert_converges(&product, &database, "id name");
}

#[test]
fn each_write_is_stored_once_across_aborts() {
    let (product, database) = app(ITEMS);
    product.catch_up();
    for site in ["before_append", "after_append", "before_sync", "after_sync", "before_ack", "after_ack"] {
        database.execute("UPDATE items SET name = ?", [site]).unwrap();
        assert_eq!(product.spawn(&["run"], &[("ROWTIDE_FAILPOINT", &format!("{site}:1"))]).wait().code, None);
    }
    assert_converges(&product, &database, "id name");
    assert_eq!(product.stream("app.main.items")["changes"], 3 + 6 * 3);
}
