//! Exactly once, wherever a crash falls.

use super::*;

const SLOTS: [&str; 2] = [".out.rowtide/0", ".out.rowtide/1"];

#[tokio::test]
async fn a_file_cut_at_any_uncommitted_byte_goes_back_to_the_commit() {
    for committed in [0, 2] {
        let place = Place::new();
        let sink = place.sink("out", "jsonl");
        let mut session = open(&sink).await;
        deliver(&mut session, &[rows("a", 0..committed)], "first").await;
        let kept = place.read("out");
        session.write(&[rows("a", [7])]).await.unwrap();
        let (all, slots) = (place.read("out"), SLOTS.map(|slot| place.read(slot)));
        for length in kept.len()..=all.len() {
            fs::write(place.path("out"), &all[..length]).unwrap();
            SLOTS.iter().zip(&slots).for_each(|(slot, text)| fs::write(place.path(slot), text).unwrap());
            assert_eq!(sink.open_sink(1).await.unwrap().1.as_deref(), Some("first"));
            assert_eq!(place.read("out"), kept);
        }
    }
}

#[tokio::test]
async fn a_commit_torn_at_any_byte_counts_wholly_or_not_at_all() {
    let place = Place::new();
    let sink = place.sink("out", "jsonl");
    let mut session = open(&sink).await;
    deliver(&mut session, &[rows("a", [1])], "1").await;
    let old = SLOTS.map(|slot| place.read(slot));
    deliver(&mut session, &[rows("a", [2])], "2").await;
    let (new, all) = (SLOTS.map(|slot| place.read(slot)), place.read("out"));
    let torn = usize::from(old[0] == new[0]);
    let mut outcomes = Vec::new();
    for length in 0..=new[torn].len() {
        let mixed = [&new[torn][..length], old[torn].get(length..).unwrap_or("")].concat();
        fs::write(place.path(SLOTS[torn]), mixed).unwrap();
        fs::write(place.path(SLOTS[1 - torn]), &old[1 - torn]).unwrap();
        fs::write(place.path("out"), &all).unwrap();
        let progress: i64 = sink.open_sink(1).await.unwrap().1.unwrap().parse().unwrap();
        assert_eq!(place.offsets("out"), Vec::from_iter(1..=progress));
        outcomes.push(progress);
    }
    outcomes.dedup();
    assert_eq!(outcomes, [1, 2]);
}

#[tokio::test]
async fn kills_between_any_steps_leave_the_same_files_as_none() {
    for (path, format, files) in
        [("out", "jsonl", &["out"][..]), ("{stream}", "csv", &["db.public.a", "db.public.a~2", "db.public.b"])]
    {
        let mut results = Vec::new();
        for seed in 0..6 {
            let (place, mut random) = (Place::new(), fastrand::Rng::with_seed(seed));
            let sink = place.sink(path, format);
            'sessions: for epoch in 1.. {
                let (mut session, progress) = sink.open_sink(epoch).await.unwrap();
                for step in progress.map_or(0, |done| done.parse().unwrap())..12 {
                    let a = schema("public", "a", if step < 6 { &["id"] } else { &["id", "added"] });
                    session.write(&[rows_of(a, [3 * step, 3 * step + 2]), rows("b", [3 * step + 1])]).await.unwrap();
                    if step == 11 || random.bool() {
                        session.commit(&(step + 1).to_string()).await.unwrap();
                    }
                    if seed > 0 && random.u8(..3) == 0 {
                        continue 'sessions;
                    }
                }
                break;
            }
            results.push(files.iter().map(|file| place.read(file)).collect::<Vec<_>>());
        }
        assert_eq!(results[0].concat().lines().filter(|line| !line.starts_with("id")).count(), 36);
        assert!(results.iter().all(|result| *result == results[0]));
    }
}

#[tokio::test]
async fn a_newer_writer_fences_the_older() {
    let place = Place::new();
    let sink = place.sink("out", "jsonl");
    let mut old = open(&sink).await;
    deliver(&mut old, &[rows("a", [1])], "1").await;
    old.write(&[rows("a", [2])]).await.unwrap();
    let (mut new, _) = sink.open_sink(2).await.unwrap();
    assert!(old.commit("2").await.unwrap_err().message.contains("fenced"));
    assert!(old.write(&[rows("a", [3])]).await.unwrap_err().message.contains("fenced"));
    assert!(refusal(&sink).await.contains("epoch 2 has fenced epoch 1"));
    deliver(&mut new, &[rows("a", [2])], "2").await;
    assert_eq!(place.offsets("out"), [1, 2]);
}
