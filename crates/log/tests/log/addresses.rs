use std::fs;

use ackline_core::{CreateSpec, ErrorKind, Fate, Locate};

use crate::fixture::*;

#[test]
fn a_bad_name_or_option_is_refused_before_any_file_is_touched() {
    let long = "x".repeat(101);
    for (address, complaint) in [
        (".", "not a stream name"),
        ("..", "not a stream name"),
        ("a b", "not a stream name"),
        ("../orders", "file:///folder/stream"),
        (&long, "at most 100"),
        ("file://streams/orders", "three slashes"),
        ("file:///a/b?dir=/c", "bare name"),
        ("s?durability=none", "sync or os"),
        ("s?segment_bytes=1", "from 1KiB"),
        ("s?lock_timeout=3", "duration"),
        ("s?durabilty=os", "durability"),
    ] {
        let error = open(address).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Usage);
        assert!(error.to_string().contains(complaint), "{address}: {error}");
    }
}

#[tokio::test]
async fn streams_are_listed_by_addresses_that_open_them() {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("my streams 100%?");
    let place = folder.to_str().unwrap().replace('%', "%25").replace('?', "%3F");
    assert!(open(&format!("?dir={place}")).unwrap().list().await.unwrap().is_empty());
    for name in ["b", "a"] {
        let stream = open(&format!("{name}?dir={place}")).unwrap();
        store(&*stream.sink(&Default::default()).await.unwrap(), 0, &numbered(0..3)).await;
    }
    fs::write(folder.join("notes.txt"), "mine").unwrap();
    fs::create_dir(folder.join("photos")).unwrap();

    for address in
        [format!("?dir={place}"), format!("file://{place}/"), format!("file://{place}/a")]
    {
        let listed = open(&address).unwrap().list().await.unwrap();
        assert_eq!(listed.len(), 2, "{address}");
        for (listing, name) in listed.iter().zip(["/a", "/b"]) {
            assert!(listing.address.ends_with(name) && listing.messages == Some(3));
            let info = open(&listing.address).unwrap().info().await.unwrap();
            assert_eq!(info.listing.bytes, listing.bytes);
        }
    }
}

#[tokio::test]
async fn a_missing_stream_is_not_made_by_looking_at_it() {
    let log = Log::new("");
    let errors = [
        log.try_read().await.1.unwrap_err(),
        log.member("g").await.err().unwrap(),
        log.locate(&Locate::Head).await.unwrap_err(),
        log.identity().await.unwrap_err(),
        log.info().await.unwrap_err(),
        log.repair().await.unwrap_err(),
        log.delete().await.unwrap_err(),
    ];
    assert!(errors.iter().all(|error| error.kind() == ErrorKind::NotFound), "{errors:?}");
    assert!(!log.path.exists());
}

#[tokio::test]
async fn create_refuses_what_it_cannot_honour() {
    let log = Log::new("");
    let sharded = CreateSpec { shards: Some(4), ..CreateSpec::default() };
    assert_eq!(log.create(&sharded).await.unwrap_err().kind(), ErrorKind::Unsupported);
    log.create(&CreateSpec::default()).await.unwrap();
    assert_eq!(log.create(&CreateSpec::default()).await.unwrap_err().kind(), ErrorKind::Conflict);

    let error = Log::at(&log.path.with_file_name("S"), "").writer(None).await.err().unwrap();
    assert!(error.message().contains("letter case"), "{error}");
}

#[tokio::test]
async fn a_folder_of_other_files_is_neither_written_nor_deleted() {
    let log = Log::new("");
    fs::create_dir(&log.path).unwrap();
    for name in ["meta", "head"] {
        fs::write(log.path.join(name), "mine").unwrap();
    }
    assert!(log.writer(None).await.err().unwrap().message().contains("is not a stream"));
    assert_eq!(log.delete().await.unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(log.repair().await.unwrap_err().kind(), ErrorKind::NotFound);
    let files = log.files("", "");
    assert!(files.len() == 2 && files.iter().all(|file| fs::read(file).unwrap() == b"mine"));
}

#[tokio::test]
async fn delete_removes_the_streams_own_files_and_no_others() {
    let log = Log::new("segment_bytes=1024");
    log.fill(0..50, 10).await;
    drop((log.member("g").await.unwrap(), log.writer(Some("p")).await.unwrap()));
    log.delete().await.unwrap();
    assert!(!log.path.exists());

    log.fill(0..1, 1).await;
    fs::write(log.path.join("notes.txt"), "mine").unwrap();
    log.delete().await.unwrap();
    assert_eq!(log.files("", ""), [log.path.join("notes.txt")]);
}

#[tokio::test]
async fn handles_on_a_deleted_stream_never_reach_its_successor() {
    for by_hand in [false, true] {
        let log = Log::new("");
        log.fill(0..5, 5).await;
        let identity = log.identity().await.unwrap();
        let (sink, member) = (log.writer(None).await.unwrap(), log.member("g").await.unwrap());
        drain(&*member).await.1.unwrap();
        match by_hand {
            true => fs::remove_dir_all(&log.path).unwrap(),
            false => log.delete().await.unwrap(),
        }
        log.fill(10..20, 5).await;
        drop(log.member("g").await.unwrap());

        let [(_, Fate::Failed(error))] = &send(&*sink, 0, &numbered(5..6)).await[..] else {
            panic!()
        };
        assert_eq!(error.kind(), ErrorKind::NotFound);
        assert_eq!(member.commit(&at(5)).await.unwrap_err().kind(), ErrorKind::NotFound);
        assert_eq!(member.fetch(AT_ONCE).await.unwrap_err().kind(), ErrorKind::NotFound);
        assert_eq!(log.offset(Locate::Committed("g".into())).await, 0);
        assert_ne!(log.identity().await.unwrap(), identity);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn writers_that_race_to_make_a_stream_all_write_to_one() {
    for _ in 0..10 {
        let log = Log::new("");
        let mut writers = tokio::task::JoinSet::new();
        for number in 0..6 {
            let log = Log::at(&log.path, "");
            writers.spawn(async move { log.fill(number..number + 1, 1).await });
        }
        writers.join_all().await;
        let mut stored = numbers(&log.read().await);
        stored.sort_unstable();
        assert_eq!(stored, [0, 1, 2, 3, 4, 5]);
    }
}
