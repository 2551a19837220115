//! Every decoder on damaged input: it refuses or gives the true content, and never panics.

use std::fs;

use ackline::{Codec, Record};
use ackline_crypto::{
    KeyFile,
    kafkacrypto::{
        Node, NodeSpec, Root,
        chain::{Body, Chain},
        envelope::{Envelope, Part, key_index},
        exchange::{self, Asking, Request},
    },
};
use futures_util::FutureExt;
use proptest::{
    collection::vec,
    prelude::*,
    sample::Index,
    test_runner::{Config, RngSeed, TestRunner},
};

use crate::chains::{NOW, reply, request, sound, trust};

/// Calls `check` with versions of `sound` in which bytes are changed, added, removed or cut off.
fn for_damaged(sound: &[u8], cases: u32, check: impl Fn(&[u8])) {
    // The markers of MessagePack's longest forms are worth trying more often than by chance.
    let byte = prop_oneof![any::<u8>(), prop::sample::select(&[0xc6, 0xdb, 0xdd, 0xdf, 0xff][..])];
    let edits = vec((0..5, any::<Index>(), byte), 1..4);
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    };
    let result = TestRunner::new(config).run(&edits, |edits| {
        let mut bytes = sound.to_vec();
        for (kind, at, byte) in edits {
            let at = at.index(bytes.len() + 1);
            match kind {
                0 => bytes.truncate(at),
                1 => bytes.insert(at, byte),
                _ if at == bytes.len() => {}
                2 => _ = bytes.remove(at),
                _ => bytes[at] = byte,
            }
        }
        if bytes != sound {
            check(&bytes);
        }
        Ok(())
    });
    result.unwrap();
}

#[test]
fn a_key_files_envelope_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    KeyFile::create(folder.path().join("key")).unwrap();
    let codec = KeyFile::open(folder.path().join("key")).unwrap();
    let decode = |bytes: &[u8]| codec.decode(bytes.into()).now_or_never().unwrap();
    let plain = Record::new("value").key("key").header("name", "content");
    let sealed = codec.encode(plain.clone()).now_or_never().unwrap().unwrap().value.unwrap();
    assert_eq!(decode(&sealed).unwrap(), plain);
    for_damaged(&sealed, 3000, |bytes| assert!(decode(bytes).is_err()));
}

#[test]
fn a_key_file_is_refused_or_has_only_true_keys_and_no_error_shows_a_secret() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("key");
    let ids = [KeyFile::create(&path).unwrap(), KeyFile::rotate(&path).unwrap()];
    let text = fs::read_to_string(&path).unwrap();
    let secrets: Vec<_> = text.split_whitespace().filter(|word| word.len() == 44).collect();
    assert_eq!(secrets.len(), 3);
    for_damaged(text.as_bytes(), 1000, |bytes| {
        fs::write(&path, bytes).unwrap();
        match KeyFile::open(&path) {
            Ok(file) => assert!(file.ids().iter().all(|id| ids.contains(id))),
            Err(error) => {
                assert!(!secrets.iter().any(|one| error.to_string().contains(&one[9..17])))
            }
        }
    });
}

#[test]
fn a_kafkacrypto_envelope_is_refused_or_gives_its_content() {
    let mut sealed = Vec::new();
    Envelope::seal(
        (&key_index(&[7; 32], 0), &[1; 32]),
        &[2; 16],
        Part::Value,
        b"hello",
        &mut sealed,
    );
    for_damaged(&sealed, 3000, |bytes| {
        let opened = Envelope::parse(bytes).and_then(|found| found.open(&[1; 32], Part::Value));
        assert!(opened.is_none_or(|plain| plain == b"hello"));
    });
}

#[test]
fn a_request_gets_no_key_unless_all_that_is_signed_is_whole() {
    let (packed, trust) = (request(&Asking::new("lab", false), &sound(2)), trust());
    for_damaged(&packed, 1000, |bytes| {
        exchange::indexes(bytes);
        Body::parse(bytes);
        if let Ok(chain) = Chain::parse(bytes)
            && Request::verify(&chain, "lab", &trust, NOW).is_ok()
        {
            assert_eq!(chain.pack(), packed);
        }
    });
}

#[test]
fn a_reply_gives_no_false_secret() {
    let (asking, trust) = (Asking::new("lab", false), trust());
    for_damaged(&reply(&asking, &sound(3)), 1000, |bytes| {
        let given = asking.accept(bytes, &trust, NOW).unwrap_or_default();
        assert!(given.iter().all(|(_, secret)| **secret == [9; 32]));
    });
}

#[test]
fn absurd_lengths_and_depths_are_refused() {
    for bytes in
        [vec![0x91; 100_000], b"\xdd\xff\xff\xff\xff".into(), b"\xc6\xff\xff\xff\xff".into()]
    {
        assert!(Chain::parse(&bytes).is_err() && exchange::indexes(&bytes).is_empty());
        assert!(Envelope::parse(&[&[0x01, 0x93], &bytes[..]].concat()).is_none());
    }
}

#[test]
fn the_files_of_a_node_and_of_a_root_are_refused_or_give_the_true_key() {
    let folder = tempfile::tempdir().unwrap();
    let root = Root::of_folder(folder.path()).unwrap();
    let config = root.provision(folder.path(), "n", &NodeSpec::default()).unwrap();
    let key = Node::open(&config).unwrap().public_key();
    for path in [config.clone(), config.with_extension("crypto"), folder.path().join("root.secret")]
    {
        let whole = fs::read(&path).unwrap();
        for_damaged(&whole, 400, |bytes| {
            fs::write(&path, bytes).unwrap();
            assert!(Node::open(&config).ok().is_none_or(|node| node.public_key() == key));
            let found = Root::of_folder(folder.path()).ok();
            assert!(found.is_none_or(|found| found.public_key() == root.public_key()));
        });
        fs::write(&path, whole).unwrap();
    }
}
