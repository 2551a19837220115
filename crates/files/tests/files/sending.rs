//! The sender, with each way in which OpenMSIStream's uploader loses a file.

use std::{
    ffi::OsStr,
    fs,
    io::Write,
    os::unix::{
        ffi::OsStrExt,
        fs::{FileExt, symlink},
    },
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use ackline::{Codec, Error, ErrorKind, Record, Result, Stream, async_trait};
use ackline_files::{Control, SendOptions, SendReport, send};
use ackline_testkit::scripted::{Call, Scripted, Step};

use crate::{
    chunks::{fixture, messages},
    lab::{Lab, chunk, eventually, noise, stored, tree},
};

/// Calls a function with the number of each message that is about to be written.
struct Tap<F>(AtomicUsize, F);

#[async_trait]
impl<F: Fn(usize) -> Result<()> + Send + Sync + 'static> Codec for Tap<F> {
    async fn encode(&self, record: Record) -> Result<Record> {
        self.1(self.0.fetch_add(1, SeqCst)).map(|()| record)
    }

    async fn decode(&self, record: Record) -> Result<Record> {
        Ok(record)
    }
}

fn tapped(stream: &Stream, tap: impl Fn(usize) -> Result<()> + Send + Sync + 'static) -> Stream {
    stream.clone().without_codec().with_codec(Arc::new(Tap(AtomicUsize::new(0), tap)))
}

/// Sends until the 300th chunk fails, so that the 256 of the first block are confirmed.
async fn interrupt(lab: &mut Lab) {
    lab.stream = tapped(&lab.stream, |nth| match nth {
        ..300 => Ok(()),
        _ => Err(Error::new(ErrorKind::Other, "cut off")),
    });
    assert!(lab.send_with(lab.options()).await.unwrap_err().message().contains("cut off"));
    lab.stream = lab.stream.clone().without_codec();
    assert_eq!(stored(&lab.stream).await.len(), 256);
}

fn skipped(report: &SendReport) -> Vec<&str> {
    report.skipped.iter().map(|skip| &*skip.path).collect()
}

#[tokio::test]
async fn its_messages_are_openmsistreams_byte_for_byte() {
    let manifest = fs::read(fixture("manifest.json")).unwrap();
    let manifest: serde_json::Value = serde_json::from_slice(&manifest).unwrap();
    for (set, chunk_size) in [(&manifest["sets"][0], Some(1024)), (&manifest["sets"][2], None)] {
        let lab = Lab::new();
        for file in set["files"].as_array().unwrap() {
            let path = file["path"].as_str().unwrap();
            let source = fixture(set["source"].as_str().unwrap()).join(path);
            lab.put(&format!("in/{path}"), fs::read(source).unwrap());
            lab.set_time(&format!("in/{path}"), file["mtime"].as_f64().unwrap());
        }
        lab.send_with(SendOptions { chunk_size, ..lab.options() }).await.unwrap();
        let bare = |record: Record| {
            assert!(record.headers.is_empty());
            let key = String::from_utf8(record.key.unwrap().into()).unwrap();
            (key, record.value.unwrap().to_vec())
        };
        let mut ours: Vec<_> = stored(&lab.stream).await.into_iter().map(bare).collect();
        let mut theirs = messages(set["messages"].as_str().unwrap());
        ours.sort();
        theirs.sort();
        assert!(ours == theirs);
    }
}

#[tokio::test]
async fn a_tree_arrives_with_its_times_and_empty_files_and_the_source_is_untouched() {
    let lab = Lab::new();
    for size in [0, 1, 1023, 1024, 1025, 256 << 10, (256 << 10) + 1, 700_000] {
        lab.put(&format!("in/a/b/{size}"), noise(size as u64, size));
    }
    (0..600).for_each(|nth| lab.put(&format!("in/{}/{nth}", nth % 150), noise(nth, 50)));
    lab.set_time("in/a/b/1025", 1_700_000_000.25);
    let (before, folder_time) = (lab.tree("in"), lab.time("in"));
    let (sent, received) = (lab.send().await, lab.receive().await);
    assert!(sent.is_complete() && received.is_complete());
    assert_eq!((sent.files, sent.chunks, sent.bytes), (608, received.chunks, received.bytes));
    assert!(lab.tree("out") == before && lab.tree("in") == before);
    assert_eq!((lab.time("out/a/b/1025"), lab.time("in")), (1_700_000_000.25, folder_time));
    assert_eq!(lab.tree("out/.ackline/partial"), tree([]));
}

#[tokio::test]
async fn one_file_goes_under_its_name_and_the_prefix() {
    let lab = Lab::new();
    lab.put("in/deep/.run.log", "x");
    for prefix in ["lab-a/", "./lab-b/xrd"] {
        let options = SendOptions { prefix: prefix.into(), ..lab.options() };
        send(&lab.path("in/deep/.run.log"), &lab.stream, options, &Control::default())
            .await
            .unwrap();
    }
    lab.receive().await;
    assert_eq!(lab.tree("out"), tree([("lab-a/.run.log", b"x"), ("lab-b/xrd/.run.log", b"x")]));
    let error = lab.send_with(SendOptions { prefix: "../x".into(), ..lab.options() }).await;
    assert_eq!(error.unwrap_err().kind(), ErrorKind::Usage);
}

#[tokio::test]
async fn only_logs_and_hidden_files_are_skipped_and_each_skip_is_listed() {
    let lab = Lab::new();
    let sent = ["catalog.csv", "metrology/run.csv", "x/B.CSV", "x/LOGS/y.dat"];
    for path in sent.iter().chain(&["run.log", ".hidden.csv", ".git/config", "LOGS/a.csv"]) {
        lab.put(&format!("in/{path}"), path);
    }
    fs::create_dir(lab.path("in/empty")).unwrap();
    symlink(lab.path("in/catalog.csv"), lab.path("in/link.csv")).unwrap();
    let report = lab.send().await;
    assert_eq!(skipped(&report), [".git", ".hidden.csv", "LOGS", "empty", "link.csv", "run.log"]);
    lab.receive().await;
    assert!(lab.tree("out").keys().eq(sent));

    let again = || SendOptions { again: true, ..lab.options() };
    let globs = |texts: &[&str]| texts.iter().map(|text| text.to_string()).collect();
    for (options, files) in [
        (SendOptions { all: true, ..again() }, 8),
        (SendOptions { include: globs(&["*.csv", "*.log"]), ..again() }, 4),
        (SendOptions { include: globs(&["x/**/*.dat"]), ..again() }, 1),
        (SendOptions { exclude: globs(&["x/"]), ..again() }, 2),
        (SendOptions { path_regex: Some("(?!x/).*run".parse().unwrap()), ..again() }, 2),
    ] {
        assert_eq!(lab.send_with(options.clone()).await.unwrap().files, files, "{options:?}");
    }
    let error = lab.send_with(SendOptions { include: globs(&[r".*\.csv$"]), ..again() }).await;
    assert!(error.unwrap_err().message().contains("regular expression"));
}

#[tokio::test]
async fn odd_names_travel_once_and_one_that_is_not_utf8_is_reported() {
    let lab = Lab::new();
    for name in
        ["測定 μm.txt", "line\nend", "back\\slash", "both'\"quotes", "-rf", &"n".repeat(255)]
    {
        lab.put(&format!("in/{name}"), name);
    }
    let expected = lab.tree("in");
    // Some file systems refuse such a name themselves.
    let made = fs::write(lab.path("in").join(OsStr::from_bytes(b"bad\xff")), "x").is_ok();
    let report = lab.send().await;
    assert_eq!((report.files, report.unsent.len()), (6, made.into()));
    assert!(report.unsent.iter().all(|file| file.reason.contains("UTF-8")));
    assert_eq!(lab.send().await.chunks, 0);
    lab.receive().await;
    assert_eq!(lab.tree("out"), expected);
}

#[tokio::test]
async fn an_edit_while_it_was_stopped_is_sent_even_with_the_same_size_and_time() {
    let lab = Lab::new();
    for text in ["one", "two"] {
        lab.put("in/new", text);
        lab.set_time("in/new", 1e9);
        fs::rename(lab.path("in/new"), lab.path("in/a")).unwrap();
        assert_eq!(lab.send().await.files, 1);
        lab.receive().await;
        assert_eq!(lab.tree("out"), tree([("a", text.as_bytes())]));
    }
    // A new name for it changes its stamp and nothing else.
    fs::hard_link(lab.path("in/a"), lab.path("other")).unwrap();
    let report = lab.send().await;
    assert_eq!((report.chunks, report.unchanged), (0, 1));
}

#[tokio::test]
async fn a_rerun_goes_on_after_the_confirmed_chunks() {
    let mut lab = Lab::new();
    lab.put("in/a", noise(1, 1000 << 10));
    interrupt(&mut lab).await;
    assert_eq!(lab.send().await.chunks, 1000 - 256);
    assert_eq!(lab.receive().await.duplicates, 0);
    assert!(lab.tree("out") == lab.tree("in"));
}

#[tokio::test]
async fn a_rerun_with_another_chunk_size_or_after_an_edit_begins_anew() {
    for (data, chunk_size, chunks) in [(None, 2048, 500), (Some(noise(2, 1000 << 10)), 1024, 1000)]
    {
        let mut lab = Lab::new();
        lab.put("in/a", noise(1, 1000 << 10));
        lab.set_time("in/a", 1e9);
        interrupt(&mut lab).await;
        data.inspect(|data| lab.put("in/a", data));
        let options = SendOptions { chunk_size: Some(chunk_size), ..lab.options() };
        assert_eq!(lab.send_with(options).await.unwrap().chunks, chunks);
        assert!(lab.receive().await.is_complete() && lab.tree("out") == lab.tree("in"));
    }
}

#[tokio::test]
async fn an_upload_that_was_cut_off_and_rewritten_twice_gives_the_newest_version() {
    let mut lab = Lab::new();
    lab.put("in/a", noise(1, 1000 << 10));
    lab.set_time("in/a", 1e9);
    interrupt(&mut lab).await;
    assert_eq!(lab.receive().await.unfinished[0].missing, [257..=1000]);
    assert_eq!(lab.tree("out"), tree([]));
    lab.put("in/a", noise(2, 2000 << 10));
    lab.put("in/a", noise(3, 10 << 10));
    lab.send().await;
    lab.put("in/b", "another");
    lab.send().await;
    let report = lab.receive().await;
    assert!(report.is_complete() && lab.tree("out") == lab.tree("in"));
    assert_eq!(report.abandoned[0].to_string(), r#""a": 744 of 1000 chunks missing: 257-1000"#);
    assert_eq!(lab.receive().await, Default::default());
}

#[tokio::test]
async fn an_edit_during_the_upload_is_sent_and_makes_no_corrupt_chunk() {
    // Ahead of the upload, behind it, and past the end.
    for offset in [2_000_000, 5, 2 << 20] {
        let mut lab = Lab::new();
        lab.put("in/a", noise(1, 2 << 20));
        lab.set_time("in/a", 1e9);
        let file = fs::File::options().write(true).open(lab.path("in/a")).unwrap();
        lab.stream = tapped(&lab.stream, move |nth| {
            (nth == 1).then(|| file.write_all_at(b"edit", offset).unwrap());
            Ok(())
        });
        assert!(lab.send().await.is_complete());
        let report = lab.receive().await;
        assert!(report.is_complete() && lab.tree("out") == lab.tree("in"), "{offset}: {report:?}");
    }
}

#[tokio::test]
async fn a_file_is_sent_only_once_it_has_stopped_changing() {
    let lab = Lab::new();
    let mut file = fs::File::create(lab.path("in/a")).unwrap();
    let sending =
        lab.start_sending(SendOptions { settle: Some(Duration::from_secs(4)), ..lab.options() });
    eventually("it has seen the file", || sending.control.progress().bytes_left.is_some()).await;
    file.write_all(b"late").unwrap();
    assert_eq!(sending.end().await.unwrap().files, 1);
    assert_eq!(chunk(&stored(&lab.stream).await[0]).data, b"late");
}

#[tokio::test]
async fn a_single_run_reports_a_file_that_never_stops_changing() {
    let mut lab = Lab::new();
    lab.put("in/a", "x");
    let file = fs::File::options().append(true).open(lab.path("in/a")).unwrap();
    lab.stream = tapped(&lab.stream, move |_| {
        (&file).write_all(b"x").map_err(|cause| Error::io("add", &cause))
    });
    let options = SendOptions { timeout: Some(Duration::from_secs(5)), ..lab.options() };
    let report = lab.send_with(options).await.unwrap();
    assert!(report.unsent[0].reason.contains("still changing"), "{report:?}");
}

#[tokio::test]
async fn a_watcher_sends_new_changed_and_moved_in_files() {
    for poll in [None, Some(Duration::from_millis(50))] {
        let lab = Lab::new();
        lab.put("in/old", "left out");
        lab.put("in/edited", "left out");
        let options = SendOptions { watch: true, poll, skip_existing: true, ..lab.options() };
        let sending = lab.start_sending(options.clone());
        eventually("it has looked", || sending.control.progress().bytes_left.is_some()).await;
        let second = lab.send_with(lab.options()).await;
        assert_eq!(second.unwrap_err().kind(), ErrorKind::Conflict);
        let follow = ackline_files::ReceiveOptions { follow: true, ..Default::default() };
        let receiving = lab.start_receiving("out", follow);
        lab.put("in/x/y/new", "new");
        lab.put("in/.git/x/y", "hidden");
        lab.put("in/edited", "edited");
        lab.put("elsewhere/z/moved", "moved");
        fs::rename(lab.path("elsewhere"), lab.path("in/here")).unwrap();
        let mut expected =
            tree([("edited", b"edited"), ("here/z/moved", b"moved"), ("x/y/new", b"new")]);
        eventually("all has come", || lab.tree("out") == expected).await;
        sending.stop().await;

        lab.put("in/meanwhile", "m");
        expected.insert("meanwhile".into(), b"m".into());
        let sending = lab.start_sending(options);
        eventually("the later file has come", || lab.tree("out") == expected).await;
        assert_eq!(sending.stop().await.files, 1);
        assert!(receiving.stop().await.is_complete());
    }
}

#[tokio::test]
async fn its_own_state_and_stream_in_the_source_are_not_sent() {
    let lab = Lab::new();
    lab.put("in/a", "x");
    let report =
        send(&lab.path(""), &lab.stream, lab.options(), &Control::default()).await.unwrap();
    assert_eq!((report.files, skipped(&report)), (1, vec!["state", "stream"]));
}

#[tokio::test]
async fn a_stream_that_was_made_anew_gets_the_files_again_and_is_read_from_its_start() {
    let lab = Lab::new();
    for name in ["a", "b"] {
        lab.put(&format!("in/{name}"), name);
        assert_eq!(lab.send().await.unchanged, 0);
        lab.receive().await;
        assert_eq!(lab.tree("out"), lab.tree("in"));
        lab.stream.delete().await.unwrap();
    }
}

#[tokio::test]
async fn a_chunk_that_is_not_confirmed_is_never_called_sent() {
    let back_end = Scripted::log(1);
    let lab = Lab::on(back_end.stream());
    lab.put("in/a", noise(1, 3000));
    back_end.script(Call::Send, [Step::FailEntries(vec![1], ErrorKind::TooLarge)]);
    let report = lab.send().await;
    assert_eq!((report.files, report.unsent.len()), (0, 1));
    back_end.script(Call::Send, [Step::Fail(ErrorKind::Denied)]);
    assert_eq!(lab.send_with(lab.options()).await.unwrap_err().kind(), ErrorKind::Denied);
    assert_eq!(lab.send().await.chunks, 3);

    let options = SendOptions { chunk_size: Some(64 << 20), ..lab.options() };
    assert_eq!(lab.send_with(options).await.unwrap_err().kind(), ErrorKind::TooLarge);
}

#[tokio::test]
async fn a_stop_does_not_wait_for_a_back_end_that_hangs() {
    let back_end = Scripted::log(1);
    back_end.always(Call::Send, Step::Wait(Duration::from_secs(3600)));
    let lab = Lab::on(back_end.stream());
    lab.put("in/a", "x");
    let sending = lab.start_sending(SendOptions { watch: true, ..lab.options() });
    eventually("it sends", || !back_end.calls(Call::Send).is_empty()).await;
    assert_eq!(sending.stop().await.unsent[0].path, "a");
}
