//! Backup and restore of the data folder, as the docs describe them.

use super::*;

fn copy(product: &Product, from: &str, to: &str) {
    fs::remove_dir_all(product.path(to)).ok();
    assert!(Command::new("cp").arg("-a").args([product.path(from), product.path(to)]).status().unwrap().success());
}

#[test]
fn a_restored_folder_has_its_history_and_catches_up_with_the_source() {
    let shop = Shop::new(ITEMS);
    let (pipeline, early) = (shop.followed(), now());
    archive_after(&shop, &pipeline, "DELETE FROM items WHERE id = 1");
    shop.sql("UPDATE items SET name = 'hot' WHERE id = 2");
    pipeline.catch_up();
    copy(&pipeline, "data", "backup");
    let saved = pipeline.lines(ALL_ITEMS);
    archive_after(&shop, &pipeline, "DELETE FROM items WHERE id = 3; INSERT INTO items VALUES (6, 'after the backup')");

    copy(&pipeline, "backup", "data");
    assert_eq!(pipeline.lines(ALL_ITEMS), saved);
    pipeline.assert_converges();
    assert_eq!(as_of(&pipeline, &early, ALL_ITEMS).len(), 5);
    pipeline.call(&["archive"], 0);
    assert_items_archived(&shop, &pipeline, "data/archive");
}

#[test]
fn a_folder_older_than_its_archive_leaves_it_alone_and_can_go_on_from_it() {
    let shop = Shop::new(ITEMS);
    let pipeline = shop.pipeline("[archive]\nurl = \"lake\"");
    archive_after(&shop, &pipeline, "SELECT");
    copy(&pipeline, "data", "backup");
    archive_after(&shop, &pipeline, "DELETE FROM items WHERE id = 1");
    pipeline.call(&["purge", STREAM, "--key", "1", "--yes"], 0);
    let (after_backup, files) = (now(), pipeline.files("lake"));
    shop.sql("DELETE FROM items WHERE id = 2");
    pipeline.catch_up();

    copy(&pipeline, "backup", "data");
    let cure = ["another copy of this data folder", "move sources/shop out"];
    pipeline.call(&["archive"], 3).says(&cure);
    pipeline.try_call(&["query", ALL_ITEMS]).says(&cure);
    assert_eq!(pipeline.files("lake"), files);
    fs::remove_dir_all(pipeline.path("data/sources/shop")).unwrap();
    pipeline.assert_converges();
    assert_eq!(as_of(&pipeline, &after_backup, ALL_ITEMS).len(), 4);
    pipeline.call(&["archive"], 0);
    assert_items_archived(&shop, &pipeline, "lake");

    let stranger = shop.pipeline(&format!("[archive]\nurl = {:?}", pipeline.path("lake")));
    stranger.call(&["run", "--until-caught-up"], 1).says(&["belongs to another data folder"]);
}
