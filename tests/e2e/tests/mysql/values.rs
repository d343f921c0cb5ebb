//! Values through the log and through a scan. The conformance suite has each type at its extremes.

use crate::{Kind, Outcome, Shop, numbers};

const LAX: &str = "SET sql_mode = 'ALLOW_INVALID_DATES';";

/// Fills the tables once before capture starts and once after, with other ids.
fn both_ways(kind: Kind, tables: &str, rows: &str) -> (Shop, rowtide_testkit::Product) {
    let shop = Shop::new(kind, &format!("{LAX} {tables}; {rows}"));
    let product = shop.followed();
    shop.sql(&format!("{LAX} SET time_zone = '+05:45'; {rows}"));
    Outcome::Streamed.check(&product.catch_up());
    shop.assert_equal(&product);
    (shop, product)
}

fn table(columns: impl IntoIterator<Item = String>) -> String {
    let columns = columns.into_iter().enumerate().map(|(place, kind)| format!(", c{place} {kind}"));
    format!("CREATE TABLE t (id serial PRIMARY KEY {})", String::from_iter(columns))
}

#[test]
fn random_times_and_numbers_of_every_precision() {
    let mut columns = Vec::new();
    for places in 0..=6 {
        columns.push((
            format!("time({places})"),
            "SEC_TO_TIME(CAST((RAND(1) - 0.5) * POW(10, i % 10 - 3) AS decimal(20,6)))",
        ));
        columns.push((format!("datetime({places})"), "'1000-01-01' + INTERVAL FLOOR(RAND(2) * 2.8e17) MICROSECOND"));
        columns.push((format!("timestamp({places}) NULL"), "FROM_UNIXTIME(RAND(3) * 2e9)"));
    }
    for (precision, scale) in [(1, 0), (4, 4), (9, 0), (10, 1), (18, 9), (27, 12), (38, 20), (39, 0), (65, 30)] {
        columns.push((format!("decimal({precision},{scale})"), "(RAND(4) - 0.5) * POW(10, i % 40 - 10)"));
    }
    for kind in [
        "tinyint",
        "mediumint",
        "mediumint unsigned",
        "bigint unsigned",
        "float",
        "float(9,3)",
        "double",
        "double(20,4)",
    ] {
        columns.push((kind.into(), "(RAND(5) - 0.3) * POW(10, i % 30 - 5)"));
    }
    columns.extend([("bit(17)".into(), "i * 300"), ("year".into(), "1900 + i"), ("binary(3)".into(), "CHAR(i * 256)")]);
    let values = String::from_iter(columns.iter().map(|(_, value)| format!(", {value}")));
    for kind in [Kind::MySql, Kind::MariaDb] {
        both_ways(
            kind,
            &table(columns.iter().map(|(kind, _)| kind.clone())),
            &format!("INSERT INTO t SELECT NULL {values} FROM {}", numbers(400)),
        );
    }
}

#[test]
fn every_character_set_is_read_as_the_server_converts_it() {
    for kind in [Kind::MySql, Kind::MariaDb] {
        let names = Shop::new(kind, "").sql(
            "SELECT character_set_name FROM information_schema.character_sets WHERE character_set_name <> 'binary'",
        );
        let columns =
            names.iter().flat_map(|name| [format!("char(60) CHARSET {name}"), format!("text CHARSET {name}")]);
        // Each column takes the letters that it has, and a question mark for the others.
        let letters = format!(
            "SELECT CONCAT(GROUP_CONCAT(CONVERT(CHAR(IF(i < 9000, i, 9000 + (i - 9000) * 13) USING utf32) USING utf8mb4) SEPARATOR ''), ' ') AS s \
             FROM {} WHERE 9000 + (i - 9000) * 13 NOT BETWEEN 0xD800 AND 0xDFFF GROUP BY i DIV 50",
            numbers(14_000)
        );
        let values = String::from_iter(names.iter().map(|name| format!(", CONVERT(s USING {name})").repeat(2)));
        both_ways(kind, &table(columns), &format!("INSERT INTO t SELECT NULL {values} FROM ({letters}) letters"));
    }
}

#[test]
fn json_is_printed_as_the_server_prints_it() {
    let rows = format!(
        r#"INSERT INTO t SELECT NULL, JSON_ARRAY((RAND(1) - 0.5) * POW(10, i - 40), POW(10, i - 40), 1.5e0 * POW(10, i - 40), i * i * i * i * -9) FROM {};
           INSERT INTO t (c0) VALUES (JSON_ARRAY(-0e0, 5e-324, 18446744073709551615, -0.050, DATE '2020-02-29', TIME '-100:00:00.5',
             TIMESTAMP '2020-02-29 01:02:03', CAST(REPEAT('x', 114) AS binary), b'101', CONCAT('"\\/é😀', CHAR(0, 8, 9, 10, 12, 13, 31, 127 USING utf8mb4)))),
           (JSON_OBJECT('pad', REPEAT('x', 70000), 'n', -70000, '', JSON_ARRAY(JSON_OBJECT(), TRUE, NULL))), ('null'), (NULL), ('"text"')"#,
        numbers(80)
    );
    both_ways(Kind::MySql, &table(["json".into()]), &rows);
}

#[test]
fn labels_with_quotes_commas_and_letters_that_the_catalog_loses() {
    let columns =
        [r"enum('2', '1', 'a,b', 'it''s', 'x\\y\n', '😀', '?')", "set('é', '1', '🙂') CHARSET utf16"].map(String::from);
    for kind in Kind::ALL {
        both_ways(kind, &table(columns.clone()), &format!("INSERT INTO t SELECT NULL, i, i FROM {}", numbers(8)));
    }
}

#[test]
fn dates_that_no_calendar_has_stay_apart_from_null() {
    let rows = "INSERT INTO t VALUES (NULL, 0, 0, 0), (NULL, '2021-02-31', '2020-00-10 01:02:00.50', NULL), (NULL, '0000-01-01', '2020-01-01', NULL)";
    for kind in [Kind::MySql, Kind::MariaDb] {
        let (shop, product) =
            both_ways(kind, &table(["date", "datetime(2)", "timestamp(3) NULL"].map(String::from)), rows);
        let expected = [
            "insert|0000-00-00|0000-00-00 00:00:00|0000-00-00 00:00:00+00",
            "insert|2021-02-31|2020-00-10 01:02:00.5|NULL",
            "insert|0000-01-01|2020-01-01 00:00:00|NULL",
        ];
        assert_eq!(shop.history(&product, "t", "c0, c1, c2"), expected);
    }
}

#[test]
fn the_types_that_only_one_server_has() {
    let columns =
        ["uuid", "inet6", "inet4", "text COMPRESSED", "varchar(255) CHARSET latin1 COMPRESSED"].map(String::from);
    let rows = "INSERT INTO t VALUES (NULL, '123e4567-e89b-12d3-a456-426655440000', '2001:db8:0:1:1:0:0:100', '10.0.0.0', REPEAT('é', 999), REPEAT('é', 255)),
        (NULL, 'f47ac10b-58cc-4372-a567-0e02b2c3d400', '::ffff:1.2.3.4', '0.0.0.0', '', 'short'), (NULL, UUID(), '::1.2.3.4', NULL, 'x', ''),
        (NULL, NULL, '1:0:2:3:4:5:6:7', NULL, NULL, NULL), (NULL, NULL, '::', NULL, NULL, NULL), (NULL, NULL, '::1', NULL, NULL, NULL)";
    both_ways(Kind::MariaDb, &table(columns), rows);
    let tables = "SET sql_generate_invisible_primary_key = ON; CREATE TABLE t (n int, p point SRID 4326 /*!90000 , v vector(2) */)";
    let rows = "INSERT INTO t VALUES (1, ST_GeomFromText('POINT(1 2)', 4326) /*!90000 , TO_VECTOR('[1.5, 2]') */)";
    both_ways(Kind::MySql, tables, rows);
}

#[test]
fn bytes_that_are_not_text_stop_only_their_table_until_they_are_corrected() {
    let shop = Shop::new(
        Kind::MariaDb,
        &format!("{}; CREATE TABLE other (id int PRIMARY KEY)", table(["text CHARSET cp1251".into()])),
    );
    let product = shop.followed();
    shop.sql("INSERT INTO t VALUES (1, 0x98); INSERT INTO other VALUES (1)");
    product.call(&["run", "--until-caught-up"], 3).says(&["\"c0\" holds bytes that are not text"]);
    assert_eq!(shop.query(&product, "SELECT id FROM @other"), ["1"]);
    shop.sql("UPDATE t SET c0 = 'да'");
    product.catch_up();
    shop.assert_equal(&product);
}

#[test]
fn only_the_current_rows_of_a_versioned_table_are_kept() {
    let period =
        "since timestamp(6) AS ROW START, until timestamp(6) AS ROW END, PERIOD FOR SYSTEM_TIME (since, until)";
    for extra in ["story text UNIQUE", period] {
        let create = format!("CREATE TABLE t (id int PRIMARY KEY, n int, {extra}) WITH SYSTEM VERSIONING");
        let shop = Shop::alone(
            Kind::MariaDb,
            &format!("{create}; INSERT INTO t (id, n) VALUES (1, 0), (2, 2); UPDATE t SET n = id"),
        );
        let product = shop.followed();
        shop.sql("UPDATE t SET n = 10 WHERE id = 1; DELETE FROM t WHERE id = 2; INSERT INTO t (id, n) VALUES (2, 20)");
        Outcome::Streamed.check(&product.catch_up());
        assert_eq!(shop.history(&product, "t", "id, n"), ["update|1|10", "delete|2|2", "insert|2|20"]);
        for step in [
            "SET system_versioning_alter_history = KEEP; ALTER TABLE t ADD late int; UPDATE t SET late = 1; DELETE HISTORY FROM t",
            "SET binlog_row_image = MINIMAL; UPDATE t SET n = n + 1; DELETE FROM t WHERE id = 1; REPLACE INTO t (id) VALUES (2), (3)",
        ] {
            shop.sql(step);
            product.catch_up();
            product.call(&["verify"], 0);
        }
    }
}

#[test]
fn labels_that_the_catalog_loses_reach_a_sink_as_text() {
    for kind in [Kind::MySql, Kind::MariaDb] {
        let table =
            "CREATE TABLE t (id int PRIMARY KEY, e enum('😀', '😡 no', 'ok'), s set('🍎', '🍐 b')) CHARSET utf8mb4";
        let (shop, copy) =
            (Shop::new(kind, &format!("{table}; INSERT INTO t VALUES (1, 1, 1)")), Shop::new(kind, "DO 1"));
        let product = shop.product();
        product.extend(&format!("[sinks.copy]\ntype = \"mysql\"\nurl = '{}'", copy.server.url(&copy.name)));
        product.catch_up();
        shop.sql("INSERT INTO t VALUES (2, 2, 3)");
        product.catch_up();
        assert_eq!(copy.sql("SELECT id, e, s FROM t ORDER BY id"), ["1|😀|🍎", "2|😡 no|🍎,🍐 b"]);
    }
}
