//! Files that someone else wrote, moved or changed.

use rowtide_core::ErrorKind;

use super::*;

#[tokio::test]
async fn a_file_that_the_sink_did_not_write_is_left_alone() {
    let place = Place::new();
    let sink = place.sink("out", "jsonl");
    // Opening creates the file, which does not make the sink the owner of what is then put in it.
    open(&sink).await;
    fs::write(place.path("out"), "mine").unwrap();
    assert!(sink.check(&[]).await[0].message.contains("no record of writing"));
    assert!(refusal(&sink).await.contains("no record of writing"));
    assert_eq!(place.read("out"), "mine");

    fs::write(place.path("db.public.a"), "mine too").unwrap();
    let mut session = open(&place.sink("{stream}", "jsonl")).await;
    assert!(session.write(&[rows("a", [1])]).await.unwrap_err().message.contains("no record of writing"));
    assert_eq!(place.read("db.public.a"), "mine too");

    fs::create_dir(place.path("folder")).unwrap();
    assert!(refusal(&place.sink("folder", "jsonl")).await.contains("not a regular file"));
}

#[tokio::test]
async fn a_replaced_or_shortened_file_is_refused() {
    for text in ["x".to_string(), "x".repeat(10_000)] {
        let place = Place::new();
        let sink = place.sink("out", "jsonl");
        let mut session = open(&sink).await;
        deliver(&mut session, &[rows("a", [1])], "1").await;
        fs::write(place.path("out"), &text).unwrap();
        assert!(session.write(&[rows("a", [2])]).await.unwrap_err().message.contains("edited or replaced"));
        assert!(refusal(&sink).await.contains("edited or replaced"));
        assert_eq!(place.read("out"), text);
    }
}

#[tokio::test]
async fn a_rotated_emptied_or_deleted_file_goes_on_in_a_new_one() {
    let changes: [fn(PathBuf); 3] = [
        |path| fs::rename(&path, path.with_extension("1")).unwrap(),
        |path| fs::write(path, "").unwrap(),
        |path| fs::remove_file(path).unwrap(),
    ];
    for (change, running) in changes.into_iter().flat_map(|change| [(change, true), (change, false)]) {
        let place = Place::new();
        let sink = place.sink("out", "csv");
        let mut session = open(&sink).await;
        deliver(&mut session, &[rows("a", [1])], "1").await;
        change(place.path("out"));
        if !running {
            let progress;
            (session, progress) = sink.open_sink(1).await.unwrap();
            assert_eq!(progress.as_deref(), Some("1"));
        }
        deliver(&mut session, &[rows("a", [2])], "2").await;
        open(&sink).await;
        assert_eq!(place.read("out").lines().map(|line| &line[..2]).collect::<Vec<_>>(), ["id", "2,"]);
    }
}

#[tokio::test]
async fn a_rotation_before_the_commit_repeats_nothing() {
    let place = Place::new();
    let sink = place.sink("out", "jsonl");
    let mut session = open(&sink).await;
    deliver(&mut session, &[rows("a", [1])], "1").await;
    session.write(&[rows("a", [2])]).await.unwrap();
    fs::rename(place.path("out"), place.path("out.1")).unwrap();
    assert_eq!(session.commit("2").await.unwrap_err().kind, ErrorKind::Transient);
    deliver(&mut open(&sink).await, &[rows("a", [2])], "2").await;
    assert_eq!((place.offsets("out.1"), place.offsets("out")), (vec![1], vec![2]));
}

#[tokio::test]
async fn a_copy_of_the_file_is_still_the_sinks() {
    let place = Place::new();
    let sink = place.sink("out", "jsonl");
    deliver(&mut open(&sink).await, &[rows("a", [1])], "1").await;
    fs::copy(place.path("out"), place.path("copy")).unwrap();
    fs::rename(place.path("copy"), place.path("out")).unwrap();
    deliver(&mut open(&sink).await, &[rows("a", [2])], "2").await;
    assert_eq!(place.offsets("out"), [1, 2]);
}

#[tokio::test]
async fn another_owner_another_format_and_a_damaged_state_are_refused() {
    let place = Place::new();
    let sink = place.sink("out", "jsonl");
    let mut session = open(&sink).await;
    deliver(&mut session, &[rows("a", [1])], "1").await;
    let other_sink = Identity { name: "other".into(), ..place.identity() };
    for identity in [other_sink, Identity { installation: "ffffffffffff".into(), ..place.identity() }] {
        assert!(refusal(&connect(json!({"path": "out"}), identity).unwrap()).await.contains("belongs to sink audit"));
    }
    assert!(refusal(&place.sink("out", "csv")).await.contains("another format"));
    deliver(&mut session, &[rows("a", [2])], "2").await;

    ["0", "1"].iter().for_each(|slot| fs::write(place.path(".out.rowtide").join(slot), "noise").unwrap());
    assert!(refusal(&sink).await.contains("damaged"));
    assert_eq!(place.offsets("out"), [1, 2]);
}
