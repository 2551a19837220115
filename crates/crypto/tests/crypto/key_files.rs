use std::{collections::HashSet, fs, path::PathBuf, sync::Arc};

use ackline::{
    Batch, Bytes, Codec, ErrorKind, Header, PipeOptions, ReaderOptions, Record, RunOptions, Stream,
    Time, WriterOptions,
};
use ackline_crypto::{Encryption, KeyFile};
use ackline_testkit::numbered::{record, write_all};
use base64::{Engine, engine::general_purpose::STANDARD};
use futures_util::StreamExt;
use tempfile::TempDir;

use crate::{embedded, holds, mode, read_all};

struct Lab {
    folder: TempDir,
    key: PathBuf,
}

impl Lab {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let key = folder.path().join("lab.key");
        KeyFile::create(&key).unwrap();
        Self { folder, key }
    }

    fn stored(&self, name: &str) -> Stream {
        embedded(self.folder.path(), name)
    }

    fn stream(&self, name: &str) -> Stream {
        Encryption::key_file(&self.key).apply(self.stored(name)).unwrap()
    }

    fn codec(&self) -> KeyFile {
        KeyFile::open(&self.key).unwrap()
    }
}

fn awkward() -> Vec<Record> {
    let mut tombstone = Record::default().key("secret/path").header("a", "1").header("a", "");
    tombstone.headers.push(Header { name: Bytes::from_static(b"\xff"), value: None });
    vec![
        Record::new("secret value").key("secret/path").header("secret name", "secret header"),
        tombstone,
        Record::default(),
        Record::new("").key(""),
        Record::new(vec![7; 512 << 10]).header("ackline-sealed", "mine"),
    ]
}

#[tokio::test]
async fn every_message_comes_back_whole_and_nothing_of_it_is_stored_in_the_clear() {
    let lab = Lab::new();
    let writer = lab.stream("s").writer(WriterOptions::default()).await.unwrap();
    writer.send_many(awkward()).await.unwrap();
    for record in awkward() {
        writer.send(record).await.unwrap();
    }
    assert_eq!(read_all(&lab.stream("s")).await.unwrap(), [awkward(), awkward()].concat());

    let stored = read_all(&lab.stored("s")).await.unwrap();
    for (stored, plain) in stored.iter().zip(awkward()) {
        assert!(!holds(format!("{stored:?}").as_bytes(), "secret"));
        assert_eq!(stored.value.is_none(), plain.value.is_none());
        assert_eq!(stored.key.is_none(), plain.key.is_none());
        assert!(stored.view().size() <= plain.view().size() + lab.codec().overhead());
    }
}

#[tokio::test]
async fn a_key_has_one_label_through_a_rotation_and_another_under_another_file() {
    let label = async |lab: &Lab, key: &'static str| {
        lab.codec().encode(Record::new("").key(key)).await.unwrap().key.unwrap()
    };
    let lab = Lab::new();
    let before = label(&lab, "a").await;
    KeyFile::rotate(&lab.key).unwrap();
    assert_eq!(label(&lab, "a").await, before);
    assert_ne!(label(&lab, "b").await, before);
    assert_ne!(label(&Lab::new(), "a").await, before);
}

#[tokio::test]
async fn equal_messages_never_share_a_nonce() {
    let (codec, mut nonces) = (Lab::new().codec(), HashSet::new());
    let batch: Batch = vec![record(1); 100].iter().collect();
    for codec in [codec.clone(), codec] {
        let mut sealed: Vec<_> = codec.encode_batch(&batch).collect().await;
        sealed.push(codec.encode(record(1)).await);
        nonces.extend(sealed.into_iter().map(|one| one.unwrap().value.unwrap().slice(12..24)));
    }
    assert_eq!(nonces.len(), 202);
}

#[tokio::test]
async fn only_the_time_can_be_changed_from_outside() {
    let (codec, time) = (Lab::new().codec(), Time::from_millis(5));
    let plain = Record::new("value").key("key").header("role", "guest");
    let sealed = codec.encode(plain.clone()).await.unwrap();
    let meddled = sealed.key("other").header("role", "admin").time(time);
    assert_eq!(codec.decode(meddled.clone()).await.unwrap(), plain.time(time));
    let emptied = codec.decode(Record { value: None, ..meddled }).await;
    assert_eq!(emptied.unwrap_err().kind(), ErrorKind::Data);
}

#[tokio::test]
async fn plaintext_is_refused_unless_it_is_allowed_and_even_then_damage_is() {
    let lab = Lab::new();
    write_all(&lab.stream("s"), [record(0)]).await;
    write_all(&lab.stored("s"), [record(1), Record::default()]).await;
    let error = read_all(&lab.stream("s")).await.unwrap_err();
    assert!(error.message().contains("offset 1") && error.message().contains("not encrypted"));

    let lenient = lab.stored("s").with_codec(Arc::new(lab.codec().allow_plaintext(true)));
    assert_eq!(read_all(&lenient).await.unwrap(), [record(0), record(1), Record::default()]);
    write_all(&lab.stored("s").with_codec(Arc::new(Lab::new().codec())), [record(2)]).await;
    assert!(read_all(&lenient).await.unwrap_err().message().contains("which the key file lacks"));
}

#[tokio::test]
async fn a_message_whose_key_is_missing_is_handed_over_and_opens_once_the_file_has_it() {
    let lab = Lab::new();
    let copy = lab.folder.path().join("copy.key");
    fs::copy(&lab.key, &copy).unwrap();
    write_all(&lab.stream("s"), [record(0)]).await;
    KeyFile::rotate(&lab.key).unwrap();
    write_all(&lab.stream("s"), [record(1)]).await;

    let behind = Encryption::key_file(&copy).apply(lab.stored("s")).unwrap();
    let reader = behind.reader(ReaderOptions::default()).await.unwrap();
    let next = async || reader.next_batch_or_undecoded(1).await.unwrap().unwrap().into_first();
    let (old, new, revision) = (next().await, next().await, reader.codec_revision());
    assert!(old.undecoded().is_none() && new.undecoded().is_some());
    assert_eq!(reader.decode(new.record().into()).await.unwrap_err().kind(), ErrorKind::Denied);
    fs::copy(&lab.key, &copy).unwrap();
    assert_eq!(reader.decode(new.record().into()).await.unwrap().value.unwrap(), "1");
    assert_ne!(reader.codec_revision(), revision);
}

#[tokio::test]
async fn a_running_writer_takes_up_a_rotation_and_outlasts_a_damaged_file() {
    let lab = Lab::new();
    let codec = lab.codec();
    let id = crate::bytes(&KeyFile::rotate(&lab.key).unwrap());
    let in_use = async || codec.encode(record(0)).await.unwrap().value.unwrap().slice(4..12);
    let taken_up = async {
        while in_use().await != id {
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(std::time::Duration::from_secs(60), taken_up).await.unwrap();
    fs::write(&lab.key, "ackline-ke").unwrap();
    assert_eq!((codec.ids().len(), in_use().await), (2, id.into()));
}

#[test]
fn a_file_is_private_is_never_overwritten_and_keeps_the_key_in_use() {
    let lab = Lab::new();
    let (old, new) = (lab.codec().ids().remove(0), KeyFile::rotate(&lab.key).unwrap());
    assert_eq!(KeyFile::create(&lab.key).unwrap_err().kind(), ErrorKind::Conflict);
    assert!(KeyFile::retire(&lab.key, &new).is_err() && KeyFile::retire(&lab.key, "0").is_err());
    assert_eq!(lab.codec().ids(), [old.clone(), new.clone()]);
    KeyFile::retire(&lab.key, &old).unwrap();
    assert_eq!((lab.codec().ids(), mode(&lab.key)), (vec![new], 0o600));
}

#[test]
fn rotations_at_once_lose_no_key() {
    let lab = Lab::new();
    std::thread::scope(|scope| {
        (0..8).for_each(|_| _ = scope.spawn(|| KeyFile::rotate(&lab.key).unwrap()));
    });
    assert_eq!(lab.codec().ids().len(), 9);
}

#[tokio::test]
async fn ciphertext_stays_readable_after_a_pipe_and_as_a_dead_letter() {
    let lab = Lab::new();
    write_all(&lab.stream("s"), awkward()).await;
    let keyless = lab.stored("s").reader(ReaderOptions::default()).await.unwrap();
    keyless.pipe(&lab.stored("copy"), PipeOptions::default()).await.unwrap();
    assert_eq!(read_all(&lab.stream("copy")).await.unwrap(), awkward());

    let reader = lab.stream("s").reader(ReaderOptions::group("g")).await.unwrap();
    let dead_letter = Some(lab.stream("dead"));
    let options = RunOptions { max_attempts: 1, dead_letter, ..Default::default() };
    reader.run(options, async |_| Err("a secret".into())).await.unwrap();
    assert!(!format!("{:?}", read_all(&lab.stored("dead")).await.unwrap()).contains("secret"));
    let mut letters = read_all(&lab.stream("dead")).await.unwrap();
    assert_eq!(letters[3].view().headers.get(b"ackline-dead-offset"), Some(&b"3"[..]));
    for letter in &mut letters {
        letter.headers.retain(|header| !header.name.starts_with(b"ackline-dead-"));
    }
    assert_eq!(letters, awkward());
}

#[tokio::test]
async fn a_producer_that_runs_again_stores_nothing_twice() {
    let lab = Lab::new();
    let options = WriterOptions { producer: Some("p".into()), ..Default::default() };
    let first = lab.stream("s").writer(options.clone()).await.unwrap();
    first.send_many(vec![record(0); 3]).await.unwrap();
    first.close().await.unwrap();
    let again = WriterOptions { first_sequence: 1, ..options };
    let second = lab.stream("s").writer(again).await.unwrap();
    for _ in 0..3 {
        second.send(record(0)).await.unwrap();
    }
    assert_eq!((second.stats().duplicates, second.stats().stored), (2, 1));
    let stored = read_all(&lab.stored("s")).await.unwrap();
    assert_eq!(stored.into_iter().map(|one| one.value).collect::<HashSet<_>>().len(), 4);
}

#[tokio::test]
async fn the_largest_value_fits_once_it_is_encrypted() {
    let lab = Lab::new();
    let options = WriterOptions { max_message: 1000, ..Default::default() };
    let writer = lab.stream("s").writer(options).await.unwrap();
    let room = writer.largest_value(b"key", 5000);
    writer.send(Record::new(vec![0; room]).key("key")).await.unwrap();
    assert!(writer.send(Record::new(vec![0; room + 50]).key("key")).await.is_err());
    assert_eq!(writer.largest_value(b"key", 10), 10);
}

#[tokio::test]
async fn the_sample_of_format_1_is_read_as_it_is_and_as_editors_save_it() {
    let text = include_str!("../samples/format-1.key");
    let windows = format!("\u{feff}{}", text.replace('\n', " \r\n\r\n").replace("key ", "\tKey\t"));
    let lab = Lab::new();
    for text in [text, text.trim_end(), &windows] {
        fs::write(&lab.key, text).unwrap();
        let (codec, mut opened) = (lab.codec(), Vec::new());
        for line in include_str!("../samples/format-1.jsonl").lines() {
            let encoded = line.split("\"value_base64\":\"").nth(1).unwrap().split('"').next();
            let envelope = STANDARD.decode(encoded.unwrap()).unwrap();
            let stored = match line.contains("ackline-sealed") {
                true => Record::default().header("ackline-sealed", envelope),
                false => Record::new(envelope),
            };
            let plain = codec.decode(stored).await.unwrap();
            let label = codec.encode(plain.clone()).await.unwrap().key.unwrap_or_default();
            assert!(line.contains(str::from_utf8(&label).unwrap()));
            opened.push(plain);
        }
        let first = Record::new("first").key("run/1.csv").header("unit", "K");
        assert_eq!(opened, [first, Record::default().key("run/1.csv"), Record::new("")]);
    }
    fs::write(&lab.key, text.replace("keys 1", "keys 2")).unwrap();
    assert!(KeyFile::open(&lab.key).unwrap_err().message().contains("version 2"));
}
