//! `query`.

use std::fs::File;
use std::io::Read;
use std::process::Stdio;

use arrow::array::AsArray;
use arrow::datatypes::Decimal128Type;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use rowtide_e2e::Shop;
use serde_json::json;

use crate::{ITEMS, app, assert_has_row};

#[test]
fn four_formats_give_the_same_view_without_its_hidden_key() {
    let shop = Shop::new(
        "CREATE TABLE sales (item text, total numeric(6, 2)); ALTER TABLE sales REPLICA IDENTITY FULL;
         INSERT INTO sales VALUES ('a,b', 1.5), ('a,b', 1.5), ('nut', NULL)",
    );
    let (pipeline, sql) = (shop.followed(), "SELECT * FROM shop.public.sales ORDER BY item");
    let table = pipeline.call(&["query", sql], 0).stdout;
    assert_has_row(&table, &["item", "total"]);
    assert_has_row(&table, &["a,b", "1.50"]);
    let printed = |format| pipeline.call(&["query", "--format", format, sql], 0).stdout;
    assert_eq!(printed("csv"), "item,total\n\"a,b\",1.50\n\"a,b\",1.50\nnut,\n");
    assert_eq!(
        printed("jsonl"),
        "{\"item\":\"a,b\",\"total\":1.50}\n".repeat(2) + "{\"item\":\"nut\",\"total\":null}\n"
    );

    let (path, mut export) = (pipeline.path("sales.parquet"), pipeline.command(&["query", "--format", "parquet", sql]));
    assert!(export.stdout(File::create(&path).unwrap()).status().unwrap().success());
    let batch = ParquetRecordBatchReader::try_new(File::open(&path).unwrap(), 10).unwrap().next().unwrap().unwrap();
    assert_eq!(batch.schema().fields().iter().map(|field| field.name()).collect::<Vec<_>>(), ["item", "total"]);
    assert_eq!(
        batch.column(1).as_primitive::<Decimal128Type>().iter().collect::<Vec<_>>(),
        [Some(150), Some(150), None]
    );

    let copies = pipeline.query("SELECT count(DISTINCT __copy) AS n FROM changes('shop.public.sales')");
    assert_eq!(copies, [json!({"n": 2})]);
    pipeline.call(&["query", "DESCRIBE shop.public.sales"], 0).says(&["total"]).never_says("__");
}

#[test]
fn bad_sql_is_a_usage_error_and_nothing_can_be_written() {
    let (product, _database) = app(ITEMS);
    product.catch_up();
    product.call(&["query", "SHOW TABLES"], 0).says(&["app.main.items", "complete"]);
    product.call(&["query", "SELECT * FROM app.main.itmes"], 2).says(&["app.main.items"]);
    product.call(&["query", "SELECT nmae FROM app.main.items"], 2).says(&["nmae"]);
    for sql in
        ["SELEC 1", "", "DELETE FROM app.main.items", "COPY (SELECT 1) TO 'out.csv'", "SELECT * FROM 'rowtide.toml'"]
    {
        assert_eq!(product.call(&["query", sql], 2).stdout, "");
    }
    assert!(!product.path("out.csv").exists());
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let (product, _database) = app(ITEMS);
    let mut query = product.command(&["query", "--format", "csv", "SELECT * FROM generate_series(1, 1000000000)"]);
    let mut query = query.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    query.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
    let ended = query.wait_with_output().unwrap();
    assert_eq!((ended.status.code(), ended.stderr), (Some(0), Vec::new()));
}
