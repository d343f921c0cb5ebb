//! The file sink's formats. `crashes` shows that each is written exactly once.

use rowtide_e2e::{Pipeline, Shop};
use rowtide_testkit::product::json_lines;
use serde_json::{Value, json};

pub fn sinks() -> String {
    let sink =
        |format| format!("[sinks.{format}]\ntype = \"file\"\nformat = \"{format}\"\npath = \"{{stream}}.{format}\"\n");
    ["jsonl", "csv", "debezium"].map(sink).concat()
}

/// Compares the order, the key and one integer column of every change. The table must have no deletes.
pub fn assert_hold_the_changelog(pipeline: &Pipeline, table: &str, column: &str) {
    let stored =
        pipeline.lines(&format!("SELECT __timestamp, id, {column} FROM changes('shop.public.{table}') ORDER BY 1"));
    let file = |format: &str| pipeline.read(&format!("shop.public.{table}.{format}"));

    let line = |row: &Value| format!("{},{},{}", row["__timestamp"], row["id"], row[column]);
    assert_eq!(json_lines(&file("jsonl")).iter().map(line).collect::<Vec<_>>(), stored, "{table} as jsonl");

    let line = |event: &Value| {
        let sequence: Value = serde_json::from_str(event["source"]["sequence"].as_str().unwrap()).unwrap();
        format!("{},{},{}", sequence[1].as_str().unwrap(), event["after"]["id"], event["after"][column])
    };
    assert_eq!(json_lines(&file("debezium")).iter().map(line).collect::<Vec<_>>(), stored, "{table} as debezium");

    let csv = file("csv");
    let rows: Vec<Vec<&str>> = csv.lines().map(|line| line.split(',').collect()).collect();
    let places = ["__timestamp", "id", column].map(|name| rows[0].iter().position(|header| *header == name).unwrap());
    let lines: Vec<_> = rows[1..].iter().map(|row| places.map(|place| row[place]).join(",")).collect();
    assert_eq!(lines, stored, "{table} as csv");
}

#[test]
fn each_format_spells_each_kind_of_change() {
    let shop = Shop::new(
        "CREATE TABLE t (id int PRIMARY KEY, total numeric(8, 2), day date, note text);
         ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t VALUES (1, 1234.56, '1970-01-11', '=1+1')",
    );
    let pipeline = shop.pipeline(&sinks());
    pipeline.catch_up();
    shop.sql("INSERT INTO t VALUES (2, NULL, NULL, 'a,\"b\"'); UPDATE t SET note = '' WHERE id = 1; DELETE FROM t WHERE id = 2");
    pipeline.catch_up();

    let lines = json_lines(&pipeline.read("shop.public.t.jsonl"));
    let brief =
        |line: &Value| json!([line["__operation"], line["id"], line["total"], line["day"], line["__before"]["note"]]);
    let wanted = json!([
        ["backfill", 1, 1234.56, "1970-01-11", null],
        ["insert", 2, null, null, null],
        ["update", 1, 1234.56, "1970-01-11", "=1+1"],
        ["delete", 2, null, null, "a,\"b\""],
    ]);
    assert_eq!(lines.iter().map(brief).collect::<Value>(), wanted);

    let events = json_lines(&pipeline.read("shop.public.t.debezium"));
    let first = |note| json!({"id": 1, "total": "AeJA", "day": 10, "note": note});
    let second = json!({"id": 2, "total": null, "day": null, "note": "a,\"b\""});
    let wanted =
        json!([["r", null, first("=1+1")], ["c", null, second], ["u", first("=1+1"), first("")], ["d", second, null]]);
    assert_eq!(
        events.iter().map(|event| json!([event["op"], event["before"], event["after"]])).collect::<Value>(),
        wanted
    );

    let csv = pipeline.read("shop.public.t.csv");
    let starts = [
        "id,total,day,note,",
        r#"1,1234.56,1970-01-11,"'=1+1","#,
        r#"2,,,"a,""b""","#,
        r#"1,1234.56,1970-01-11,"","#,
        "2,",
    ];
    assert_eq!(csv.lines().count(), starts.len());
    assert!(csv.lines().zip(starts).all(|(line, start)| line.starts_with(start)), "{csv}");
}
