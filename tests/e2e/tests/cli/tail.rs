//! `tail`.

use rowtide_testkit::product::json_lines;

use crate::{ITEMS, app};

#[test]
fn it_keeps_its_place_while_run_comes_and_goes() {
    let (product, database) = app(ITEMS);
    product.catch_up();
    let mut tail = product.spawn(&["tail", "app.main.items", "-n", "2", "--json"], &[]);
    tail.wait_for_text("waiting for `rowtide run`");
    for (id, name) in [(4, "while running"), (5, "after a kill")] {
        let running = product.start();
        database.execute("INSERT INTO items VALUES (?, ?)", (id, name)).unwrap();
        tail.wait_for_text(name);
        running.kill();
    }
    database.execute("INSERT INTO items VALUES (6, 'by a short run')", []).unwrap();
    product.catch_up();
    tail.wait_for_text("by a short run");
    let ids: Vec<_> = json_lines(&tail.kill().stdout).iter().map(|line| line["id"].clone()).collect();
    assert_eq!(ids, [2, 3, 4, 5, 6]);
}

#[test]
fn it_shows_one_change_to_a_line() {
    let (product, database) = app(ITEMS);
    product.catch_up();
    database
        .execute_batch("UPDATE items SET name = 'two\nlines' WHERE id = 1; DELETE FROM items WHERE id = 2")
        .unwrap();
    product.catch_up();
    product.call(&["tail", "app.main.itmes"], 2).says(&["app.main.items"]);
    let mut tail = product.spawn(&["tail", "app.main.items", "-n", "3"], &[]);
    tail.wait_for_text("waiting for");
    let shown = tail.kill().stdout;
    let changes: Vec<_> = shown.lines().map(|line| line.split_once("  ").unwrap().1).collect();
    assert_eq!(changes, [r#"backfill id=3 name="washer""#, r#"update   id=1 name="two\nlines""#, "delete   id=2"]);
}
