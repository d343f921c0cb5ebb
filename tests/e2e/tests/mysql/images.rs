//! Sessions that log less than whole rows, or log them packed.

use crate::{ITEMS, Kind, Shop, scripts};

const DOCS: &str = "CREATE TABLE docs (id int PRIMARY KEY, n int DEFAULT 7, day date, price decimal(5,2), body text);
    INSERT INTO docs VALUES (1, 1, '2020-01-02', 1.5, 'a'), (2, NULL, NULL, NULL, 'b'), (3, 3, NULL, 3, NULL);";

scripts! {
    Kind::ALL;

    rows_that_the_log_cannot_complete_are_read: format!("{DOCS} CREATE TABLE twins (a int DEFAULT 1, b int);
        CREATE TABLE sums (id int PRIMARY KEY, a int, b int, total int AS (a + b) VIRTUAL); INSERT INTO sums (id, a, b) VALUES (1, 1, 1);
        CREATE TABLE defaulted (id int PRIMARY KEY DEFAULT 5, n int)") => [
        "SET binlog_row_image = MINIMAL; DELETE FROM docs WHERE id = 1; INSERT INTO docs (id) VALUES (4); UPDATE sums SET a = 5",
        "SET binlog_row_image = MINIMAL; INSERT INTO docs (id) VALUES (5); UPDATE docs SET id = 6, body = 'x' WHERE id = 5;
         INSERT INTO twins (b) VALUES (1), (1); UPDATE twins SET b = 2 LIMIT 1; INSERT INTO defaulted () VALUES ()",
    ], MayReconcile;

    compressed_transactions: ITEMS => [
        "/*!80020 SET binlog_transaction_compression = ON */;
         /*M! SET GLOBAL log_bin_compress = ON, GLOBAL log_bin_compress_min_len = 10 */;
         ALTER TABLE items ADD body text COMMENT 'long enough to be compressed';
         BEGIN; INSERT INTO items VALUES (4, 'four', 4, REPEAT('again ', 9000)); UPDATE items SET n = 0; DELETE FROM items WHERE id = 1; COMMIT;
         /*M! SET GLOBAL log_bin_compress = OFF */;",
    ], Streamed;
}

#[test]
fn minimal_images_are_filled_in_change_by_change() {
    for kind in Kind::ALL {
        let shop = Shop::new(kind, DOCS);
        let product = shop.followed();
        shop.sql("SET binlog_row_image = MINIMAL; UPDATE docs SET n = NULL WHERE id = 1; UPDATE docs SET id = 9 WHERE id = 2");
        product.catch_up();
        shop.sql(
            "SET binlog_row_image = NOBLOB; UPDATE docs SET n = 5 WHERE id = 1; UPDATE docs SET n = 6 WHERE id = 1",
        );
        product.catch_up().never_says("reconciling");
        let expected = [
            "update|1|NULL|2020-01-02|1.50|a",
            "delete|2|NULL|NULL|NULL|NULL",
            "insert|9|NULL|NULL|NULL|b",
            "update|1|5|2020-01-02|1.50|a",
            "update|1|6|2020-01-02|1.50|a",
        ];
        assert_eq!(shop.history(&product, "docs", "id, n, day, CAST(price AS text) AS price, body"), expected);
    }
}

#[test]
fn partial_json_updates_are_applied() {
    let shop = Shop::new(
        Kind::MySql,
        r#"CREATE TABLE docs (id int PRIMARY KEY, other json, j json);
           INSERT INTO docs SELECT 1, '[1]', JSON_OBJECT('pad', REPEAT('x', 70000), 'a.b "c"', 'a long value', 'é', JSON_ARRAY(1, 2, JSON_OBJECT('k', 3)));
           INSERT INTO docs SELECT 2, other, JSON_SET(j, '$.pad', REPEAT('y', 500)) FROM docs"#,
    );
    let product = shop.followed();
    for image in ["FULL", "MINIMAL"] {
        shop.sql(&format!(
            r#"SET binlog_row_value_options = PARTIAL_JSON, binlog_row_image = {image};
               UPDATE docs SET j = JSON_SET(j, '$."a.b \\"c\\""', '{image}');
               UPDATE docs SET j = JSON_REMOVE(JSON_REPLACE(j, '$."é"[last].k', LENGTH('{image}')), '$."é"[0]');
               UPDATE docs SET j = JSON_REPLACE(j, '$.pad', LENGTH('{image}'))"#
        ));
        product.catch_up().never_says("reconciling");
        // With no old document in the log, the row is read instead.
        assert_eq!(shop.history(&product, "docs", "id").len(), 6);
        shop.assert_equal(&product);
    }
}
