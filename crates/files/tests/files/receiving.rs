//! The receiver, with each way in which OpenMSIStream's downloader damages or loses a file.

use std::fs;

use ackline::{ErrorKind, Start};
use ackline_files::{Chunk, ReceiveOptions};
use ackline_testkit::scripted::Scripted;

use crate::lab::{Lab, chunk, chunks, cut, eventually, noise, record, tree};

#[tokio::test]
async fn chunks_in_any_order_and_of_any_sizes_add_up_across_restarts() {
    for seed in 0..12 {
        let (lab, mut random) = (Lab::new(), fastrand::Rng::with_seed(seed));
        let (mut all, mut newest) = (Vec::new(), Vec::new());
        for version in 1..=3 {
            newest = noise(seed * 9 + version, random.usize(200..20_000));
            let mut cuts =
                Vec::from_iter((0..random.usize(..90)).map(|_| random.usize(1..newest.len())));
            cuts.sort();
            cuts.dedup();
            all.extend(cut("d/a", &newest, version as f64, &cuts));
            all.extend(
                chunks("d/a", &newest, version as f64).into_iter().filter(|_| random.bool()),
            );
        }
        random.shuffle(&mut all);
        for some in all.chunks(all.len() / 3) {
            lab.write(some).await;
            lab.receive().await;
        }
        assert!(lab.receive().await.is_complete(), "seed {seed}");
        assert!(lab.tree("out") == tree([("d/a", &newest)]), "seed {seed}");
        assert_eq!((lab.time("out/d/a"), lab.tree("out/.ackline/partial")), (3.0, tree([])));
    }
}

#[tokio::test]
async fn a_newer_version_wins_whether_shorter_or_longer_and_even_in_the_middle_of_another() {
    for (new_length, old_chunks) in [(250, 5), (950, 5), (250, 3), (950, 3)] {
        let (lab, new) = (Lab::new(), noise(2, new_length));
        lab.write(&chunks("a", &noise(1, 500), 1.0)[..old_chunks]).await;
        lab.receive().await;
        lab.write(&chunks("a", &new, 2.0)).await;
        let report = lab.receive().await;
        assert_eq!(lab.tree("out"), tree([("a", &new)]));
        assert!(report.is_complete());
        assert_eq!(report.abandoned.len(), usize::from(old_chunks < 5));
    }
}

#[tokio::test]
async fn a_late_duplicate_of_an_old_version_changes_nothing() {
    let (lab, old, new) = (Lab::new(), noise(1, 500), noise(2, 500));
    lab.write(&[chunks("a", &old, 1.0), chunks("a", &new, 2.0)].concat()).await;
    lab.receive().await;
    lab.write(&[&chunks("a", &old, 1.0)[1..3], &chunks("a", &new, 2.0)[..1]].concat()).await;
    let report = lab.receive().await;
    assert_eq!((report.duplicates, report.is_complete(), report.abandoned.len()), (3, true, 0));
    assert_eq!(lab.tree("out"), tree([("a", &new)]));

    // The old content with a later time is a new version.
    lab.write(&chunks("a", &old, 3.0)).await;
    lab.receive().await;
    assert_eq!((lab.tree("out"), lab.time("out/a")), (tree([("a", &old)]), 3.0));
}

#[tokio::test]
async fn an_older_version_that_comes_later_is_set_aside_and_reported_once() {
    let lab = Lab::new();
    lab.write(&[chunks("a", b"new", 2.0), chunks("a", b"old", 1.0)].concat()).await;
    let report = lab.receive().await;
    assert_eq!(fs::read(&report.older[0].location).unwrap(), b"old");
    lab.write(&chunks("a", b"old", 1.0)).await;
    assert_eq!((lab.receive().await.older, lab.tree("out")), (vec![], tree([("a", b"new")])));
}

#[tokio::test]
async fn without_a_usable_time_the_version_that_was_sent_later_wins() {
    let lab = Lab::new();
    for (nth, mtime) in [5.0, 0.0, -1.0, f64::NAN, f64::INFINITY, 1e300].into_iter().enumerate() {
        lab.write(&chunks("a", &[nth as u8], mtime)).await;
        lab.receive().await;
        assert_eq!(lab.tree("out"), tree([("a", &[nth as u8])]));
    }
}

#[tokio::test]
async fn an_unfinished_file_is_hidden_and_listed_until_a_later_run_finishes_it() {
    let (lab, data) = (Lab::new(), noise(1, 700));
    let (all, group) = (chunks("d/a", &data, 1.5), || ReceiveOptions {
        group: Some("g".into()),
        ..Default::default()
    });
    lab.write(&[0, 2, 3].map(|nth| all[nth].clone())).await;
    for _ in 0..2 {
        let report = lab.receive_with(group()).await.unwrap();
        assert_eq!(report.unfinished[0].to_string(), r#""d/a": 4 of 7 chunks missing: 2, 5-7"#);
        assert!(!report.is_complete() && !lab.path("out/d").exists());
    }
    assert_eq!(lab.stream.info().await.unwrap().groups[0].lag, 0);
    lab.write(&[6, 5, 4, 1].map(|nth| all[nth].clone())).await;
    let report = lab.receive_with(group()).await.unwrap();
    assert_eq!((report.files, report.chunks, report.is_complete()), (1, 4, true));
    assert_eq!((lab.tree("out"), lab.time("out/d/a")), (tree([("d/a", &data)]), 1.5));

    lab.write(&chunks("b", &data, 1.0)[..1]).await;
    assert!(!lab.receive_with(group()).await.unwrap().is_complete());
    let discard = ReceiveOptions { discard_unfinished: true, ..group() };
    assert!(lab.receive_with(discard).await.unwrap().is_complete());
    assert_eq!(lab.tree("out/.ackline/partial"), tree([]));
}

#[tokio::test]
async fn a_foreign_or_edited_file_is_replaced_only_when_told() {
    let lab = Lab::new();
    lab.put("out/foreign", "mine");
    lab.put("out/same", "v1");
    lab.put("out/folder/x", "mine");
    let versions = |text: &[u8], mtime| {
        ["foreign", "same", "edited", "ours"].map(|path| chunks(path, text, mtime)).concat()
    };
    lab.write(&versions(b"v1", 1.0)).await;
    assert_eq!(lab.receive().await.blocked.len(), 1);
    lab.put("out/edited", "V1");
    lab.set_time("out/edited", 1.0);
    lab.write(&[versions(b"v2", 2.0), chunks("folder", b"v2", 2.0)].concat()).await;
    let report = lab.receive().await;
    let blocked: Vec<_> = report.blocked.iter().map(|file| &*file.path).collect();
    assert_eq!(blocked, ["edited", "folder", "foreign", "foreign", "same"]);
    let kept = [
        ("edited", &b"V1"[..]),
        ("folder/x", b"mine"),
        ("foreign", b"mine"),
        ("ours", b"v2"),
        ("same", b"v1"),
    ];
    assert_eq!((lab.tree("out"), report.is_complete()), (tree(kept), false));

    // Deleting what was set aside gives it up.
    fs::remove_file(&report.blocked[1].location).unwrap();
    let report =
        lab.receive_with(ReceiveOptions { overwrite: true, ..Default::default() }).await.unwrap();
    assert!(report.is_complete());
    let replaced = kept.map(|(path, data)| (path, if path == "folder/x" { data } else { b"v2" }));
    assert_eq!((lab.tree("out"), lab.tree("out/.ackline/aside")), (tree(replaced), tree([])));
}

#[tokio::test]
async fn paths_that_a_file_system_takes_for_one_never_replace_each_other() {
    for overwrite in [false, true] {
        let lab = Lab::new();
        lab.write(&chunks("Scan.txt", b"first", 1.0)).await;
        lab.receive().await;
        // This is how the second name looks where case is ignored.
        _ = fs::hard_link(lab.path("out/Scan.txt"), lab.path("out/scan.txt"));
        lab.write(&chunks("scan.txt", b"second", 2.0)).await;
        let report =
            lab.receive_with(ReceiveOptions { overwrite, ..Default::default() }).await.unwrap();
        assert!(report.blocked[0].reason.contains("Scan.txt"), "{report:?}");
        assert_eq!(fs::read(lab.path("out/scan.txt")).unwrap(), b"first");
    }
}

#[tokio::test]
async fn a_removed_file_comes_back_only_if_it_is_read_again() {
    let (lab, data) = (Lab::new(), noise(1, 300));
    lab.write(&chunks("a", &data, 1.0)).await;
    lab.receive().await;
    fs::remove_file(lab.path("out/a")).unwrap();
    lab.write(&chunks("a", &data, 1.0)[2..]).await;
    assert!(lab.receive().await.is_complete() && lab.tree("out").is_empty());
    let again = ReceiveOptions { start: Some(Start::Beginning), ..Default::default() };
    assert_eq!(lab.receive_with(again).await.unwrap().files, 1);
    assert_eq!(lab.tree("out"), tree([("a", &data)]));
}

#[tokio::test]
async fn a_pattern_and_a_prefix_choose_what_goes_where() {
    let lab = Lab::new();
    let plain = chunks("sub/in.csv", b"x", 1.0);
    let copy = record(Chunk { filename_append: "_copy", ..chunk(&plain[0]) });
    lab.write(&[plain, vec![copy], chunks("in.csv", b"y", 1.0)].concat()).await;
    let only = |pattern: &str| ReceiveOptions {
        path_regex: Some(pattern.parse().unwrap()),
        prefix: "p/q".into(),
        ..Default::default()
    };
    assert_eq!(lab.receive_with(only(r"in\.csv")).await.unwrap().skipped, 2);
    assert_eq!(lab.tree("out"), tree([("p/q/in.csv", b"y")]));
    lab.receive_with(only(r"sub/in\.")).await.unwrap();
    assert!(lab.tree("out/p/q").keys().eq(["in.csv", "sub/in.csv", "sub/in_copy.csv"]));
}

#[tokio::test]
async fn a_chunk_that_cannot_be_stored_is_not_acked() {
    let back_end = Scripted::log(1);
    let (lab, data) = (Lab::on(back_end.stream()), noise(1, 300));
    let options = ReceiveOptions { group: Some("g".into()), follow: true, ..Default::default() };
    let receiving = lab.start_receiving("out", options.clone());
    lab.write(&chunks("first", b"x", 1.0)).await;
    eventually("the first is acked", || back_end.committed("g", 0) == Some(1)).await;
    fs::remove_dir(lab.path("out/.ackline/partial")).unwrap();
    lab.write(&chunks("a", &data, 1.0)).await;
    assert_eq!(receiving.end().await.unwrap_err().kind(), ErrorKind::Io);
    assert_eq!(back_end.committed("g", 0), Some(1));
    lab.receive_with(ReceiveOptions { follow: false, ..options }).await.unwrap();
    assert_eq!(lab.tree("out"), tree([("a", &data), ("first", b"x")]));
}

#[tokio::test]
async fn a_second_receiver_stands_by_and_then_fetches_what_the_first_took_of_a_file() {
    let (mut lab, data) = (Lab::new(), noise(1, 700));
    lab.stream = lab.stream.clone().with_connect_timeout(std::time::Duration::from_millis(500));
    let all = chunks("a", &data, 1.0);
    lab.write(&[&chunks("early", b"x", 1.0), &all[..4]].concat()).await;
    let options = ReceiveOptions { group: Some("g".into()), follow: true, ..Default::default() };
    let first = lab.start_receiving("one", options.clone());
    eventually("the first has begun", || first.control.progress().chunks == 5).await;

    let same_folder = lab.start_receiving("one", ReceiveOptions::default()).end().await;
    assert!(same_folder.unwrap_err().message().contains("another receiver"));
    let once = lab.start_receiving("two", ReceiveOptions { follow: false, ..options.clone() });
    assert_eq!(once.end().await.unwrap_err().kind(), ErrorKind::Conflict);

    let second = lab.start_receiving("two", options);
    assert_eq!(first.stop().await.unfinished.len(), 1);
    lab.write(&all[4..]).await;
    eventually("the file is whole", || !lab.tree("two").is_empty()).await;
    assert!(second.stop().await.is_complete());
    assert_eq!(lab.tree("two"), tree([("a", &data)]));
}

#[tokio::test]
async fn a_whole_version_that_is_gone_after_a_crash_is_taken_when_it_is_sent_again() {
    let (lab, new) = (Lab::new(), noise(1, 300));
    lab.write(&chunks("a", b"old", 1.0)).await;
    lab.receive().await;
    lab.write(&chunks("a", &new, 2.0)).await;
    lab.receive().await;
    let journal = fs::read_to_string(lab.path("out/.ackline/journal")).unwrap();
    let whole = journal.find(r#""size":300"#).unwrap();
    let before_the_rename = whole + journal[whole..].find('\n').unwrap() + 1;
    lab.put("out/.ackline/journal", &journal[..before_the_rename]);
    lab.put("out/a", "old");

    lab.write(&chunks("a", &new, 2.0)).await;
    assert_eq!((lab.receive().await.files, lab.tree("out")), (1, tree([("a", &new)])));
}

#[tokio::test]
async fn a_crash_between_any_two_records_of_the_journal_loses_nothing() {
    let (lab, data) = (Lab::new(), noise(1, 300));
    lab.write(&chunks("a", &data, 1.0)).await;
    lab.receive().await;
    let journal = fs::read(lab.path("out/.ackline/journal")).unwrap();
    let text = String::from_utf8_lossy(&journal);
    // From the record that calls the file whole, since the rename comes after that.
    let whole = text.find(r#""size":300"#).unwrap();
    let renamed = whole + text[whole..].find('\n').unwrap() + 1;
    for (nth, length) in (renamed..journal.len()).step_by(97).enumerate() {
        lab.put("out/.ackline/journal", &journal[..length]);
        lab.put("out/.ackline/partial/stray", "never recorded");
        let newer = [nth as u8];
        lab.write(&chunks("a", &newer, 2.0 + nth as f64)).await;
        assert!(lab.receive().await.is_complete());
        assert_eq!(
            (lab.tree("out"), lab.tree("out/.ackline/partial")),
            (tree([("a", &newer)]), tree([]))
        );
        lab.put("out/a", &data);
    }
}

#[tokio::test]
async fn a_damaged_journal_or_one_of_a_later_format_is_an_error() {
    let lab = Lab::new();
    lab.write(&chunks("a", b"x", 1.0)).await;
    lab.receive().await;
    let journal = fs::read_to_string(lab.path("out/.ackline/journal")).unwrap();
    for (old, new, kind) in [
        ("receiver 1", "receiver 2", ErrorKind::Unsupported),
        (r#""a""#, r#""b""#, ErrorKind::Corrupt),
    ] {
        lab.put("out/.ackline/journal", journal.replacen(old, new, 1));
        assert_eq!(lab.receive_with(Default::default()).await.unwrap_err().kind(), kind);
    }
}

#[tokio::test]
async fn a_journal_that_was_rewritten_still_knows_every_file() {
    let lab = Lab::new();
    let versions = |mtime: f64| {
        Vec::from_iter(
            (0..1500).flat_map(|nth| chunks(&format!("{nth:0200}"), &[mtime as u8], mtime)),
        )
    };
    lab.write(&versions(1.0)).await;
    lab.receive().await;
    let journal = fs::read_to_string(lab.path("out/.ackline/journal")).unwrap();
    assert!(journal.matches(r#"{"assembly""#).count() < 1500, "it was not rewritten");
    lab.write(&versions(2.0)).await;
    assert_eq!(lab.receive().await.files, 1500);
}

#[tokio::test]
async fn a_file_that_is_sent_again_with_a_later_time_gets_that_time() {
    let lab = Lab::new();
    lab.put("out/theirs", "x");
    lab.write(
        &[chunks("a", b"x", 1.25), chunks("a", b"x", 1.5), chunks("theirs", b"x", 1.0)].concat(),
    )
    .await;
    lab.receive().await;
    assert_eq!((lab.time("out/a"), lab.tree("out/.ackline/partial")), (1.5, tree([])));
    assert!(lab.time("out/theirs") > 1.0);
}

#[tokio::test]
async fn content_that_comes_back_with_the_same_time_is_the_newest_version() {
    let lab = Lab::new();
    for data in [b"A", b"B", b"A"] {
        lab.write(&chunks("a", data, 1.0)).await;
        lab.receive().await;
        assert_eq!(lab.tree("out"), tree([("a", data)]));
    }
    let again = ReceiveOptions { start: Some(Start::Beginning), ..Default::default() };
    assert_eq!(lab.receive_with(again).await.unwrap().files, 0);
}

#[tokio::test]
async fn a_blocked_file_that_was_edited_is_neither_placed_nor_cut() {
    for edit in ["V1", "v1 and more"] {
        let lab = Lab::new();
        lab.put("out/a", "mine");
        lab.write(&chunks("a", b"v1", 1.0)).await;
        let kept = lab.receive().await.blocked.remove(0).location;
        fs::write(&kept, edit).unwrap();
        fs::remove_file(lab.path("out/a")).unwrap();
        lab.receive().await;
        assert_eq!((lab.tree("out"), fs::read_to_string(&kept).unwrap()), (tree([]), edit.into()));
    }
}

#[tokio::test]
async fn an_endless_run_places_a_blocked_file_once_its_path_is_free() {
    let lab = Lab::new();
    lab.put("out/a", "mine");
    lab.write(&chunks("a", b"v1", 1.0)).await;
    let running = lab.start_receiving("out", ReceiveOptions { follow: true, ..Default::default() });
    eventually("it is set aside", || !lab.tree("out/.ackline/aside").is_empty()).await;
    fs::remove_file(lab.path("out/a")).unwrap();
    eventually("it is placed", || lab.tree("out") == tree([("a", b"v1")])).await;
    assert!(running.stop().await.is_complete());
}
