use std::collections::BTreeMap;

use rowtide_core::ErrorKind::{Attention, Failed, Transient};
use rowtide_core::{ColumnId, SinkConnector};
use rowtide_postgres::Existing;

use crate::fixture::{Fixture, ITEMS, assert_error, items, rows, stream};

#[tokio::test(flavor = "multi_thread")]
async fn a_new_writer_ends_the_old_ones_transaction_and_a_lower_epoch_loses() {
    let (fixture, schema) = (Fixture::new(), items());
    let (mut old, progress) = fixture.open_at(5).await.unwrap();
    assert_eq!(progress, None);
    old.declare(&schema, false).await.unwrap();
    old.write(&[rows(&schema, &["insert 1|committed"])]).await.unwrap();
    old.commit("one").await.unwrap();

    for epoch in [5, 6] {
        old.write(&[rows(&schema, &["update 1|lost", "insert 2|lost"])]).await.unwrap();
        old.declare(&schema, false).await.unwrap();
        let (mut new, progress) = fixture.open_at(epoch).await.unwrap();
        assert_eq!(progress.as_deref(), Some("one"));
        assert_eq!(old.commit("lost").await.unwrap_err().kind, Transient);
        new.declare(&schema, false).await.unwrap();
        old = new;
    }
    assert_error(fixture.open_at(5).await, Failed, &["taken over"]);
    old.write(&[rows(&schema, &["update 1|new"])]).await.unwrap();
    old.commit("two").await.unwrap();
    assert_eq!(fixture.table("items"), [ITEMS, "1|new"]);

    fixture.sql("DELETE FROM _rowtide._rowtide_progress");
    old.write(&[rows(&schema, &["update 1|unrecorded"])]).await.unwrap();
    assert_eq!(old.commit("three").await.unwrap_err().kind, Transient);
    assert_eq!(fixture.table("items"), [ITEMS, "1|new"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_and_progress_survive_a_server_crash_together() {
    let (fixture, schema) = (Fixture::new(), items());
    fixture.sql("ALTER DATABASE copy SET synchronous_commit = off");
    let mut sink = fixture.open().await;
    sink.declare(&schema, false).await.unwrap();
    sink.write(&[rows(&schema, &["insert 1|kept"])]).await.unwrap();
    sink.commit("one").await.unwrap();
    sink.write(&[rows(&schema, &["insert 2|lost"])]).await.unwrap();
    fixture.server.crash();
    assert_eq!(sink.commit("two").await.unwrap_err().kind, Transient);
    assert_error(fixture.open_at(1).await, Transient, &["cannot reach"]);
    fixture.server.start();
    assert_eq!(fixture.open_at(1).await.unwrap().1.as_deref(), Some("one"));
    assert_eq!(fixture.table("items"), [ITEMS, "1|kept"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reader_never_sees_part_of_a_commit_even_from_an_old_snapshot() {
    let (fixture, schema) = (Fixture::new(), items());
    fixture.resume(&schema, &["insert 1|old"]).await.unwrap();
    let (reader, connection) =
        tokio_postgres::connect(&fixture.server.url("copy"), tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);
    reader.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").await.unwrap();

    let mut sink = fixture.open().await;
    sink.declare(&schema, true).await.unwrap();
    let load: Vec<_> = (2..5002).map(|id| format!("backfill {id}|new")).collect();
    sink.write(&[rows(&schema, &load)]).await.unwrap();
    assert_eq!(fixture.table("items"), [ITEMS, "1|old"]);
    sink.commit("loaded").await.unwrap();
    assert_eq!(fixture.sql("SELECT count(*), min(id) FROM items"), ["5000|2"]);
    assert_eq!(reader.query_one("SELECT name FROM items", &[]).await.unwrap().get::<_, &str>(0), "old");
}

#[tokio::test(flavor = "multi_thread")]
async fn random_batches_and_abandoned_sessions_end_as_a_plain_model_does() {
    let (fixture, mut random) = (Fixture::new(), fastrand::Rng::with_seed(2));
    let mut schema = stream("pairs", &[(1, "b", "text"), (2, "value", "text"), (3, "a", "text")]);
    schema.key.insert(0, schema.columns[2].id);
    let mut committed = BTreeMap::new();
    for session in 0..12 {
        let (mut sink, mut model) = (fixture.open().await, committed.clone());
        sink.declare(&schema, false).await.unwrap();
        for round in 0..5 {
            let operations = random.choice([&["backfill"][..], &["insert", "update", "delete"]]).unwrap();
            let change = |number| {
                let (a, b, operation) = (random.u8(..60), random.u8(..60), *random.choice(operations).unwrap());
                let row = format!("{b}|{session}.{round}.{number}{:200}|{a}", "");
                model.insert((b.to_string(), a), (operation != "delete").then(|| row.clone()));
                format!("{operation} {row}")
            };
            let changes: Vec<_> = (0..[4000, 3, 0, 300][(session + round) % 4]).map(change).collect();
            sink.write(&[rows(&schema, &changes)]).await.unwrap();
            if random.bool() {
                sink.commit("some").await.unwrap();
                committed = model.clone();
            }
        }
    }
    let (mut got, mut wanted) =
        (fixture.table("pairs").split_off(1), Vec::from_iter(committed.into_values().flatten()));
    got.sort();
    wanted.sort();
    assert!(got.len() > 1000 && got == wanted);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rejected_row_is_explained_without_its_values_and_nothing_is_committed() {
    let (fixture, schema) = (Fixture::new(), items());
    fixture.resume(&schema, &["insert 1|first"]).await.unwrap();
    let cases = [
        ("ADD CONSTRAINT short CHECK (length(name) < 6)", "secret", "constraint short", "DROP CONSTRAINT short"),
        ("ADD CONSTRAINT once UNIQUE (name)", "first", "constraint once", "DROP CONSTRAINT once"),
        ("ADD CONSTRAINT late UNIQUE (name) DEFERRABLE", "first", "constraint late", "DROP CONSTRAINT late"),
        ("ALTER name SET NOT NULL", "-", "column name is null", "ALTER name DROP NOT NULL"),
        ("ALTER name TYPE varchar(5)", "secret", "fit the column name", "ALTER name TYPE text"),
    ];
    for (change, value, words, undo) in cases {
        fixture.sql(&format!("ALTER TABLE items {change}"));
        for good in [1, 2000] {
            let mut changes: Vec<_> = (10..10 + good).map(|id| format!("insert {id}|{id}")).collect();
            changes.push(format!("insert 2|{value}"));
            let mut sink = fixture.open().await;
            sink.declare(&schema, false).await.unwrap();
            let _ = sink.write(&[rows(&schema, &changes)]).await;
            assert_eq!(sink.flush().await.is_ok(), change.ends_with("DEFERRABLE"));
            let error = assert_error(sink.commit("rejected").await, Attention, &["table public.items", words]);
            assert!(!error.to_string().contains("first"), "{error}");
            assert!(sink.commit("rejected").await.is_err());
        }
        assert_eq!(fixture.open_at(1).await.unwrap().1.as_deref(), Some("done"));
        fixture.sql(&format!("ALTER TABLE items {undo}"));
        assert_eq!(fixture.table("items"), [ITEMS, "1|first"]);
    }

    let mut from_sqlite = stream("notes", &[(1, "id", "integer"), (2, "body", "text")]);
    from_sqlite.engine = "sqlite".into();
    let outcome = fixture.deliver(Existing::Refuse, rows(&from_sqlite, &["insert 1|secret\0"]), false).await;
    assert_error(outcome, Attention, &["public.notes", "column body"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_is_read_back_as_one_commit_left_it_while_the_writer_goes_on() {
    let (fixture, mut schema) = (Fixture::new(), items());
    schema.columns[0].id = ColumnId::HIDDEN_KEY[1];
    schema.columns[1].id = ColumnId::HIDDEN_KEY[0];
    schema.key = ColumnId::HIDDEN_KEY.into();
    assert_eq!(fixture.read_back(&schema).await, None);
    let mut sink = fixture.open().await;
    sink.declare(&schema, false).await.unwrap();
    let load = rows(&schema, &(0..30_000).map(|id| format!("backfill {id}|{id:300}")).collect::<Vec<_>>());
    sink.write(std::slice::from_ref(&load)).await.unwrap();
    sink.flush().await.unwrap();
    assert_eq!(fixture.read_back(&schema).await, None);
    sink.commit("one").await.unwrap();
    fixture.assert_reads_back(&load).await;

    let mut contents = fixture.sink("replica", fixture.config()).read_back(&schema).await.unwrap().unwrap();
    sink.write(&[rows(&schema, &["insert -1|later"])]).await.unwrap();
    sink.commit("two").await.unwrap();
    let mut lengths = Vec::new();
    while let Some(values) = contents.next().await.unwrap() {
        lengths.push(values[0].len());
    }
    assert_eq!((contents.progress(), lengths.len(), lengths.iter().sum()), (Some("one"), 3, 30_000));
    assert_eq!(fixture.read_back(&schema).await.unwrap().0.as_deref(), Some("two"));
}
