//! Values and keys of every storage class.

use arrow::datatypes::DataType::{Binary, Boolean, Float64, Int64, Utf8};
use rowtide_core::{Key, SourceConnector};

use crate::follower::{App, rows, script};

#[tokio::test]
async fn the_log_and_the_scan_spell_each_value_alike() {
    let cases = [
        ("INTEGER", "-9223372036854775808", "-9223372036854775808", Int64),
        ("INTEGER", "1.5", "1.5", Utf8),
        ("INTEGER", "'many'", "many", Utf8),
        ("REAL", "3", "3.0", Float64),
        ("REAL", "0.1 + 0.2", "0.30000000000000004", Float64),
        ("DOUBLE", "5e-324", "5e-324", Float64),
        ("REAL", "-9e999", "-Infinity", Float64),
        ("REAL", "'nan'", "nan", Utf8),
        ("DECIMAL(9, 2)", "5", "5.0", Float64),
        ("NUMERIC", "9007199254740993", "9007199254740993", Utf8),
        ("BOOLEAN", "TRUE", "true", Boolean),
        ("BOOLEAN", "2", "2", Utf8),
        ("BOOLEAN", "'t'", "t", Utf8),
        ("VARCHAR(3)", "'é' || char(0) || 'long'", "é\0long", Utf8),
        ("TEXT", "CAST(x'ff' AS TEXT)", "\\xff", Utf8),
        ("BLOB", "x'00ff'", "\\x00ff", Binary),
        ("BLOB", "x''", "\\x", Binary),
        ("BLOB", "'\\xAB'", "\\xAB", Utf8),
        ("DATETIME", "'2026-01-02T03:04'", "2026-01-02T03:04", Utf8),
        ("", "1e100", "1e100", Utf8),
        ("", "-0.0", "-0.0", Utf8),
    ];
    for (declared, literal, text, data_type) in cases {
        let setup = format!("CREATE TABLE t (k {declared}, v {declared}, PRIMARY KEY (k)) WITHOUT ROWID");
        let (insert, story) = (format!("INSERT INTO t VALUES ({literal}, {literal})"), format!("insert {text}|{text}"));
        let (app, mut follower) = script(&setup, &[(&insert, &[&story])]).await;
        let mut scan = follower.connector.open_scan(&follower.table("t")).await.unwrap();
        let chunk = scan.fetch(&[vec![text.into()], vec!["absent".into()]]).await.unwrap().unwrap();
        assert_eq!((chunk.keys_read, chunk.values[1].len()), (2, 1), "{declared} {literal}");
        assert_eq!(chunk.values[1].data_type(), &data_type, "{declared} {literal}");
        app.sql("DELETE FROM t");
        assert_eq!(follower.sync().await, [format!("delete {text}")]);
    }
}

#[tokio::test]
async fn cursors_and_fetch_find_keys_of_any_class_and_collation() {
    for key in ["a, b", "a COLLATE NOCASE DESC, b", "b COLLATE RTRIM, a DESC"] {
        // Each row fills a chunk, so each key is a cursor.
        let app = App::new(&format!(
            "CREATE TABLE t (a, b COLLATE NOCASE, filler, PRIMARY KEY ({key}));
             WITH v(a) AS (VALUES (10), (9), (9.5), ('8'), ('a'), ('B'), (x'61'), (9e999)),
                  w(b) AS (VALUES ('x'), ('Y'))
             INSERT INTO t SELECT a, b, printf('%1050000s', '') FROM v, w"
        ));
        let follower = app.follow().await;
        let (table, stream) = &follower.streams["t"];
        assert_eq!(stream.len(), 16);
        let mut scan = follower.connector.open_scan(table).await.unwrap();
        let keys: Vec<Key> = stream.keys().cloned().collect();
        for (at, row) in stream.values().enumerate() {
            let chunk = scan.fetch(&keys[at..]).await.unwrap().unwrap();
            assert!(chunk.keys_read == 1 && rows(&chunk.values) == [row.clone()]);
        }
        let other_case = [vec!["A".into(), "X".into()], vec!["X".into(), "A".into()]];
        assert!(scan.fetch(&other_case).await.unwrap().unwrap().values[0].is_empty());
    }
}

#[tokio::test]
async fn a_null_key_stops_its_table_until_it_is_gone() {
    let steps: &[(&str, &[&str])] = &[
        ("INSERT INTO t VALUES (NULL, 1); UPDATE t SET k = 'filled'", &["insert filled|1"]),
        ("INSERT INTO t VALUES (NULL, 2), (NULL, 3)", &["refused t"]),
        ("DELETE FROM t WHERE v = 2", &[]),
        ("UPDATE t SET k = 'late' WHERE k IS NULL", &["table t"]),
    ];
    let (_app, follower) = script("CREATE TABLE t (k TEXT PRIMARY KEY, v)", steps).await;
    assert_eq!(follower.lines("t"), ["filled|1", "late|3"]);

    let follower = App::new("CREATE TABLE t (a, b, PRIMARY KEY (a, b)); INSERT INTO t VALUES (1, NULL)").follow().await;
    assert!(follower.refusals["t"].cure.as_ref().unwrap().ends_with("WHERE \"b\" IS NULL"));
}

#[tokio::test]
async fn keys_that_read_the_same_never_merge_silently() {
    let steps: &[(&str, &[&str])] = &[
        ("INSERT INTO t VALUES (1), ('2')", &["insert 1", "insert 2"]),
        ("INSERT INTO t VALUES ('1'); DELETE FROM t WHERE k = '1'", &["insert 1", "delete 1", "rescan t"]),
        ("INSERT INTO t VALUES (2)", &["insert 2", "refused t"]),
        ("DELETE FROM t WHERE k = 2", &["table t"]),
    ];
    script("CREATE TABLE t (k PRIMARY KEY)", steps).await;
}
