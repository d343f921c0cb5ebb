//! Which line goes to which file.

use super::*;

#[tokio::test]
async fn streams_that_share_a_file_are_in_source_order() {
    let place = Place::new();
    let of = |table, remainders: &[i64]| rows(table, (0..25_000).filter(|offset| remainders.contains(&(offset % 5))));
    let batches = [rows("empty", []), of("a", &[1, 2]), of("b", &[0, 4]), of("c", &[3])];
    deliver(&mut open(&place.sink("new/folder/out", "jsonl")).await, &batches, "1").await;
    assert_eq!(place.offsets("new/folder/out"), Vec::from_iter(0..25_000));
}

#[tokio::test]
async fn each_stream_has_its_own_file_inside_the_folder() {
    let place = Place::new();
    let long = "/".repeat(63);
    let names = [("a.b", "c"), ("a", "b.c"), ("a", "b%2Ec"), ("..", "../../x"), ("a", ""), ("é", "{stream}~2")];
    let names = names.into_iter().chain([(&*long, &*long), (&long, &long[1..])]);
    let batches: Vec<_> = names.zip(0..).map(|((a, b), offset)| rows_of(schema(a, b, &["id"]), [offset])).collect();
    deliver(&mut open(&place.sink("out/{stream}/log", "jsonl")).await, &batches, "1").await;
    let folders = fs::read_dir(place.path("out")).unwrap().map(|entry| entry.unwrap().file_name());
    let folders = folders.map(|name| name.into_string().unwrap()).filter(|name| !name.starts_with('.'));
    let mut found: Vec<_> = folders.map(|name| place.offsets(&format!("out/{name}/log"))).collect();
    found.sort();
    assert_eq!(found, (0..8).map(|offset| vec![offset]).collect::<Vec<_>>());
    assert_eq!(place.offsets("out/db.a%2Eb.c/log"), [0]);
}

#[tokio::test]
async fn new_columns_start_a_new_csv_file() {
    let place = Place::new();
    let sink = place.sink("out.csv", "csv");
    for (offset, columns) in [(1, &["id"][..]), (2, &["id"]), (3, &["id", "n"]), (4, &["id"])] {
        deliver(&mut open(&sink).await, &[rows_of(schema("public", "a", columns), [offset])], "").await;
    }
    let added = "__timestamp,__is_deleted,__operation,__committed_at,__transaction,__position,__before,__stream,\
                 __generation\n";
    let rest = "false,insert,1970-01-01T00:00:00Z,,,,db.public.a,1\n";
    assert_eq!(place.read("out.csv"), format!("id,{added}1,1,{rest}2,2,{rest}"));
    assert_eq!(place.read("out~2.csv"), format!("id,n,{added}3,3,3,{rest}"));
    assert_eq!(place.read("out~3.csv"), format!("id,{added}4,4,{rest}"));
}

#[tokio::test]
async fn columns_that_would_be_confused_are_refused() {
    let place = Place::new();
    let sink = place.sink("out.csv", "csv");
    let streams = [schema("s", "a", &["id"]), schema("s", "b", &["id"]), schema("s", "a", &["__stream"])];
    assert_eq!(sink.check(&streams[..1]).await, []);
    assert_eq!(sink.check(&streams).await.len(), 2);
    assert_eq!(fs::read_dir(place.path("")).unwrap().count(), 0);
    let mut session = open(&sink).await;
    session.declare(&streams[0], false).await.unwrap();
    assert!(session.declare(&streams[1], false).await.unwrap_err().message.contains("one header"));
    assert!(session.declare(&streams[2], false).await.unwrap_err().message.contains("__stream"));
}

#[test]
fn bad_paths_are_usage_errors() {
    for path in ["", "folder/", "..", "{table}.csv", "{stream}/../x"] {
        let error = connect(json!({"path": path}), Place::new().identity()).err().unwrap();
        assert_eq!(error.exit_code(), 2, "{path}");
    }
}
