//! `remove`, and a source that only leaves the config.

use std::io::Write;
use std::process::Stdio;

use rowtide_e2e::Shop;

use crate::ITEMS;

const OBJECTS: &str = "SELECT (SELECT count(*) FROM pg_replication_slots) + (SELECT count(*) FROM pg_publication)";

#[test]
fn it_asks_drops_its_own_objects_and_keeps_the_rows() {
    let shop = Shop::new(ITEMS);
    let pipeline = shop.followed();
    pipeline.call(&["remove", "shpo"], 2).says(&["did you mean shop?"]);
    pipeline.call(&["remove", "shop"], 1).says(&[
        "replication slot rowtide_",
        "publication rowtide_",
        "nothing was removed",
    ]);
    let running = pipeline.start();
    shop.wait_until("SELECT active FROM pg_replication_slots");
    pipeline.call(&["remove", "shop", "--yes"], 1).says(&["is running"]);
    running.stop();
    assert_eq!(shop.sql(OBJECTS), ["2"]);

    let mut asking = pipeline.command(&["remove", "shop"]);
    let mut asking = asking.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    asking.stdin.take().unwrap().write_all(b"y\n").unwrap();
    assert!(asking.wait().unwrap().success());
    assert_eq!(shop.sql(OBJECTS), ["0"]);
    shop.assert_viewed(&pipeline);

    shop.sql("DELETE FROM items WHERE id = 1");
    pipeline.assert_converges();
}

#[test]
fn a_source_that_leaves_the_config_is_paused_and_warned_about_until_it_is_removed() {
    let shop = Shop::new(ITEMS);
    let pipeline = shop.followed();
    pipeline.configure("");
    pipeline.call(&["status"], 0).says(&["paused", "holds WAL", "rowtide remove shop"]);
    pipeline.start().wait_for_text("holds WAL");
    pipeline.call(&["remove", "shop", "--yes"], 2).says(&["put [sources.shop] back"]);

    shop.sql("DELETE FROM items WHERE id = 1");
    pipeline.reconfigure(&shop.url(), "");
    pipeline.assert_converges();
    pipeline.call(&["remove", "shop", "--yes"], 0);
    pipeline.configure("");
    pipeline.call(&["status"], 0).never_says("holds WAL");
}
