//! Messages that are foreign, corrupt, false or out to do harm.

use std::{
    fs,
    os::unix::fs::symlink,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use ackline::{Codec, Error, ErrorKind, Record, Result, async_trait};
use ackline_files::{Chunk, ReceiveOptions, sha512};

use crate::lab::{Lab, chunk, chunks, eventually, noise, record, tree};

#[tokio::test]
async fn a_corrupt_or_foreign_message_is_kept_once_and_blocks_nothing() {
    let (lab, data) = (Lab::new(), noise(1, 300));
    let all = chunks("a", &data, 1.0);
    let corrupt = record(Chunk { data: &[0; 100], ..chunk(&all[1]) });
    let foreign = Record::new("{}").header("h", "v");
    let bad = [corrupt, foreign.clone(), foreign, Record::default()];
    lab.write(&[&all[..1], &bad, &all[2..], &chunks("good", b"x", 1.0)].concat()).await;
    let report = lab.receive().await;
    assert_eq!((report.set_aside, &report.unfinished[0].missing[..]), (4, &[2..=2][..]));
    assert_eq!(lab.tree("out"), tree([("good", b"x")]));
    let kept = lab.tree("out/.ackline/aside");
    let says =
        |cause: &str| kept.values().any(|text| String::from_utf8_lossy(text).contains(cause));
    assert!(kept.len() == 3 && says("does not match its hash") && says(r#""value_base64":"e30=""#));

    lab.write(&all[1..2]).await;
    assert!(lab.receive().await.is_complete());
    assert_eq!(lab.tree("out")["a"], data);
}

#[tokio::test]
async fn a_path_that_would_leave_the_folder_is_refused() {
    let (lab, good) = (Lab::new(), chunks("good", b"x", 1.0));
    let (outside, long, deep) = (lab.path("outside"), "n".repeat(256), "d/".repeat(3000));
    let paths = [
        ("../x", "f", ""),
        ("a/../../x", "f", ""),
        (outside.to_str().unwrap(), "f", ""),
        ("", outside.to_str().unwrap(), ""),
        (r"C:\data", "f", ""),
        ("", "../f", ""),
        ("", "..", ""),
        ("a", "", ""),
        ("", "f", "/../../f"),
        ("", "f\0", ""),
        (".ackline", "journal", ""),
        ("./.ACKLINE.", "journal", ""),
        ("", &long, ""),
        (&deep, "f", ""),
    ];
    let forged = paths.map(|(subdir, filename, filename_append)| {
        record(Chunk { subdir, filename, filename_append, ..chunk(&good[0]) })
    });
    lab.write(&[&forged[..], &good].concat()).await;
    let report = lab.receive().await;
    assert_eq!((report.set_aside, report.is_complete()), (14, false));
    assert!(lab.tree("").keys().filter(|path| !path.starts_with("stream/")).eq(["out/good"]));
}

#[tokio::test]
async fn names_that_only_windows_minds_are_ordinary_here() {
    let lab = Lab::new();
    lab.write(&["CON", r"a\b", r"..\x", "./d//e"].map(|path| chunks(path, b"x", 1.0)).concat())
        .await;
    assert!(lab.receive().await.is_complete());
    assert!(lab.tree("out").keys().eq([r"..\x", "CON", r"a\b", "d/e"]));
}

#[tokio::test]
async fn no_symbolic_link_is_followed_even_if_it_comes_after_the_first_chunk() {
    let (lab, data) = (Lab::new(), noise(1, 200));
    lab.put("outside/f", "untouched");
    let all = ["d/link/f", "file", "dangling"].map(|path| chunks(path, &data, 1.0));
    lab.write(&all.clone().map(|file| file[0].clone())).await;
    lab.receive().await;
    fs::create_dir(lab.path("out/d")).unwrap();
    for (link, to) in
        [("out/d/link", "outside"), ("out/file", "outside/f"), ("out/dangling", "outside/g")]
    {
        symlink(lab.path(to), lab.path(link)).unwrap();
    }
    lab.write(&all.map(|file| file[1].clone())).await;
    let report =
        lab.receive_with(ReceiveOptions { overwrite: true, ..Default::default() }).await.unwrap();
    assert_eq!(
        report.blocked.iter().filter(|file| file.reason.contains("symbolic link")).count(),
        3
    );
    assert_eq!(lab.tree("outside"), tree([("f", b"untouched")]));

    fs::create_dir(lab.path("other")).unwrap();
    symlink(lab.path("outside"), lab.path("other/.ackline")).unwrap();
    assert!(lab.start_receiving("other", Default::default()).end().await.is_err());
    assert_eq!(fs::read_dir(lab.path("outside")).unwrap().count(), 1);
}

#[tokio::test]
async fn an_absurd_offset_or_count_costs_nothing_and_spoils_no_file() {
    let (lab, data) = (Lab::new(), noise(1, 300));
    let all = chunks("a", &data, 1.0);
    let claims = [
        (u64::MAX, 2, 3),
        (1 << 62, 3, 3),
        (0, 1, u64::MAX),
        (0, 0, 0),
        (100, 4, 3),
        (100, 1, 3),
        // These could be true.
        (1 << 49, 1 << 40, 1 << 40),
        (1 << 31, 2, 1 << 50),
    ];
    let forged = claims
        .map(|(offset, index, count)| record(Chunk { offset, index, count, ..chunk(&all[1]) }));
    lab.write(&forged).await;
    let report = lab.receive().await;
    assert_eq!((report.set_aside, report.unfinished[0].chunks), (6, 1 << 40));
    let files = fs::read_dir(lab.path("out/.ackline/partial")).unwrap();
    assert_eq!(files.map(|file| file.unwrap().metadata().unwrap().len()).sum::<u64>(), 200);
    lab.write(&all).await;
    assert!(lab.receive().await.is_complete());
    assert_eq!(lab.tree("out"), tree([("a", &data)]));
}

#[tokio::test]
async fn a_false_chunk_with_a_true_hash_of_its_own_spoils_nothing_wherever_it_comes() {
    let data = noise(1, 400);
    let (all, lie) = (chunks("a", &data, 1.0), [7; 100]);
    for (offset, index, count) in [(100, 2, 4), (150, 2, 4), (0, 1, 1), (400, 5, 5), (350, 4, 4)] {
        let forged = record(Chunk {
            offset,
            index,
            count,
            data: &lie,
            chunk_hash: &sha512(&lie),
            ..chunk(&all[0])
        });
        for place in 0..4 {
            let lab = Lab::new();
            lab.write(&[&all[..place], std::slice::from_ref(&forged)].concat()).await;
            lab.receive().await;
            assert_eq!(lab.tree("out"), tree([]));
            lab.write(&all[place..]).await;
            assert!(lab.receive().await.is_complete(), "{offset} at {place}");
            assert_eq!((lab.tree("out"), lab.time("out/a")), (tree([("a", &data)]), 1.0));
        }
    }
}

#[tokio::test]
async fn sending_a_file_again_mends_it_after_false_chunks_on_both_sides() {
    let (lab, data, lie) = (Lab::new(), noise(1, 400), [7; 100]);
    let all = chunks("a", &data, 1.0);
    let forged = |nth| record(Chunk { data: &lie, chunk_hash: &sha512(&lie), ..chunk(&all[nth]) });
    lab.write(&[&[forged(0), all[1].clone(), forged(1)], &all[..1], &all[2..]].concat()).await;
    assert!(!lab.receive().await.is_complete());
    lab.write(&all).await;
    assert!(lab.receive().await.is_complete());
    assert_eq!(lab.tree("out"), tree([("a", &data)]));
}

#[tokio::test]
async fn a_file_that_does_not_match_its_hash_never_appears() {
    let lab = Lab::new();
    let all = chunks("a", &noise(1, 200), 1.0);
    lab.write(&Vec::from_iter(
        all.iter().map(|it| record(Chunk { file_hash: &[0; 64], ..chunk(it) })),
    ))
    .await;
    let report = lab.receive().await;
    assert_eq!(report.unfinished[0].to_string(), r#""a": its chunks do not add up to its hash"#);
    assert_eq!(lab.tree("out"), tree([]));
}

/// Refuses messages with a header until it has a key.
#[derive(Default)]
struct Keys(AtomicU64);

#[async_trait]
impl Codec for Keys {
    async fn encode(&self, record: Record) -> Result<Record> {
        Ok(record)
    }

    async fn decode(&self, record: Record) -> Result<Record> {
        match record.headers.is_empty() || self.revision() > 0 {
            true => Ok(record),
            false => Err(Error::new(ErrorKind::Denied, "no key")),
        }
    }

    fn revision(&self) -> u64 {
        self.0.load(SeqCst)
    }
}

#[tokio::test]
async fn an_undecrypted_message_is_acked_and_kept_until_its_key_comes() {
    let (mut lab, keys, data) = (Lab::new(), Arc::new(Keys::default()), noise(1, 300));
    lab.stream = lab.stream.clone().with_codec(keys.clone());
    let locked =
        |path| Vec::from_iter(chunks(path, &data, 1.0).into_iter().map(|it| it.header("key", "1")));
    let options = ReceiveOptions { group: Some("g".into()), ..Default::default() };
    lab.write(&[locked("a"), chunks("open", b"x", 1.0)].concat()).await;
    for _ in 0..2 {
        let report = lab.receive_with(options.clone()).await.unwrap();
        assert_eq!((report.undecrypted, report.set_aside, report.is_complete()), (3, 0, false));
        assert_eq!(lab.stream.info().await.unwrap().groups[0].lag, 0);
    }
    let receiving = lab.start_receiving("out", ReceiveOptions { follow: true, ..options });
    lab.write(&[locked("b"), chunks("behind", b"x", 1.0)].concat()).await;
    eventually("the file behind them has come", || lab.tree("out").len() == 2).await;
    keys.0.store(1, SeqCst);
    eventually("all have come", || lab.tree("out").len() == 4).await;
    assert!(receiving.stop().await.is_complete());
    assert_eq!((&lab.tree("out")["a"], lab.tree("out/.ackline/aside")), (&data, tree([])));
}
