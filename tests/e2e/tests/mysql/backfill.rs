//! Scans beside the log.

use rowtide_testkit::wait_for;

use crate::{ITEMS, Kind, Shop, numbers};

/// A first chunk has 200 rows, so each of these is read across a cursor.
#[test]
fn keys_of_every_kind_are_paged_in_the_servers_order() {
    let keys = [
        ("enum('z', 'b', 'a', '1')", "i % 5"),
        ("set('z', 'b', 'a')", "i % 8"),
        ("varchar(9) CHARSET latin1", "ELT(i % 5 + 1, 'a', 'B', 'é', 'Z''', '\\\\')"),
        ("binary(2)", "CHAR(i % 5 * 50)"),
        ("float", "i % 5 / 10"),
        ("decimal(50,30)", "1 + i % 5 * 0.000000000000000000000000000001"),
        ("bigint unsigned", "18446744073709551615 - i % 5"),
        ("bit(9)", "i % 5 * 100"),
        ("year", "i % 2 * 2000"),
        ("time(1)", "SEC_TO_TIME((i % 5 - 3) * 90000.5)"),
        ("date", "CONCAT('2020-00-0', i % 5)"),
        ("timestamp(1)", "IF(i % 5 < 4, 0, '2020-01-01 00:00:00.5')"),
    ];
    let tables = keys.iter().enumerate().map(|(place, (kind, value))| {
        let order = if place % 2 == 0 { "" } else { "DESC" };
        format!("CREATE TABLE t{place} (k {kind}, n int, PRIMARY KEY (k, n {order})); INSERT INTO t{place} SELECT {value}, i FROM {};", numbers(330))
    });
    let setup = format!("SET sql_mode = ''; {}", String::from_iter(tables));
    for kind in [Kind::MySql, Kind::MariaDb] {
        let shop = Shop::new(kind, &setup);
        let product = shop.followed();
        let counts = (0..keys.len()).map(|place| {
            format!("SELECT {place} AS t, count(*) AS n, count(DISTINCT n) AS d FROM changes('@t{place}')")
        });
        let wrong =
            format!("SELECT * FROM ({}) WHERE n <> 330 OR d <> 330", Vec::from_iter(counts).join(" UNION ALL "));
        assert_eq!(shop.query(&product, &wrong), [""; 0]);
    }
}

#[test]
fn a_commit_that_is_logged_and_not_yet_visible_is_not_missed() {
    for kind in Kind::ALL {
        let shop = Shop::alone(kind, ITEMS);
        shop.sql(match kind {
            Kind::MariaDb => "SET GLOBAL rpl_semi_sync_master_wait_point = AFTER_SYNC, GLOBAL rpl_semi_sync_master_timeout = 2000, GLOBAL rpl_semi_sync_master_enabled = ON",
            _ => "INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so';
                SET GLOBAL rpl_semi_sync_source_timeout = 2000, GLOBAL rpl_semi_sync_source_enabled = ON",
        });
        let (product, mut writer) = (shop.product(), shop.session());
        let before = shop.sql("SHOW BINARY LOGS");
        writer.send("UPDATE items SET n = 50");
        wait_for("the update to be logged", || shop.sql("SHOW BINARY LOGS") != before);
        product.catch_up();
        assert_eq!(shop.query(&product, "SELECT sum(n) FROM @items"), ["150"]);
    }
}

#[test]
fn a_table_with_no_key_is_counted_exactly_under_load() {
    for kind in Kind::ALL {
        let shop = Shop::new(kind, &format!("CREATE TABLE twins (n int); INSERT INTO twins SELECT i % 3 FROM {};
            CREATE TABLE halt (id int PRIMARY KEY);
            DELIMITER //
            CREATE PROCEDURE churn() WHILE NOT EXISTS (SELECT * FROM halt) DO INSERT INTO twins VALUES (1); DO SLEEP(0.0005); END WHILE //", numbers(300)));
        let mut writer = shop.session();
        writer.send("CALL churn()");
        let product = shop.followed();
        shop.sql("INSERT INTO halt VALUES (1)");
        writer.run("DO 1");
        product.catch_up();
        shop.assert_equal(&product);
    }
}
