//! A key file's text, and its envelopes, both as they come and under a tag that is made to fit.

use std::{fs, sync::LazyLock};

use ackline::{Codec, Record};
use ackline_crypto::KeyFile;
use aws_lc_rs::{
    aead::{AES_256_GCM_SIV, Aad, LessSafeKey, Nonce, UnboundKey},
    hmac,
};
use base64::{Engine, engine::general_purpose::STANDARD};
use tempfile::NamedTempFile;

use crate::fixtures::{block_on, message, message_of};

/// A fixed one, so that a find can be run again.
const SECRET: [u8; 32] = *b"a secret that no error may show.";

fn derive(purpose: &str) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &SECRET), purpose.as_bytes()).as_ref().to_vec()
}

fn text() -> String {
    let line = format!("{} {}", hex::encode(&derive("ackline id")[..8]), STANDARD.encode(SECRET));
    format!("ackline-keys 1\n# A note\nlabel {line}\nkey {line}\n")
}

fn open(text: &[u8]) -> ackline::Result<KeyFile> {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    KeyFile::open(&file)
}

static CODEC: LazyLock<KeyFile> = LazyLock::new(|| open(text().as_bytes()).unwrap());
static CIPHER: LazyLock<LessSafeKey> = LazyLock::new(|| {
    LessSafeKey::new(UnboundKey::new(&AES_256_GCM_SIV, &derive("ackline cipher")).unwrap())
});

pub fn text_seeds() -> Vec<Vec<u8>> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("key");
    KeyFile::create(&path).and_then(|_| KeyFile::rotate(&path)).unwrap();
    vec![text().into(), fs::read(path).unwrap()]
}

pub fn check_text(input: &[u8]) -> bool {
    let opened = open(input);
    match &opened {
        Ok(codec) => round_trip(codec, message(1)),
        Err(error) => assert!(!error.to_string().contains(&STANDARD.encode(SECRET)[8..20])),
    }
    opened.is_ok()
}

fn round_trip(codec: &KeyFile, record: Record) {
    let stored = block_on(codec.encode(record.clone())).unwrap();
    assert!(stored.view().size() <= record.view().size() + codec.overhead());
    assert_eq!(block_on(codec.decode(stored)).unwrap(), record);
}

/// Whole envelopes, and their contents.
pub fn envelope_seeds() -> Vec<Vec<u8>> {
    let seeds = |offset| {
        let envelope = block_on(CODEC.encode(message(offset))).unwrap().value.unwrap();
        let nonce = Nonce::try_assume_unique_for_key(&envelope[12..24]).unwrap();
        let mut boxed = envelope[24..].to_vec();
        let content = CIPHER.open_in_place(nonce, Aad::from(&envelope[..12]), &mut boxed).unwrap();
        [envelope.to_vec(), content.to_vec()]
    };
    [0, 1, 3].into_iter().flat_map(seeds).collect()
}

pub fn check_envelope(input: &[u8]) -> bool {
    round_trip(&CODEC, message_of(input));
    let as_it_is = block_on(CODEC.decode(Record::from(input)));
    if let Ok(record) = &as_it_is {
        let is_it = |offset| Record { time: None, ..message(offset) } == *record;
        assert!((0..4).any(is_it), "a forgery passes");
    }
    let (head, mut boxed) = ([b"\xacKE\x01", &derive("ackline id")[..8]].concat(), input.to_vec());
    let nonce = Nonce::assume_unique_for_key([0; 12]);
    CIPHER.seal_in_place_append_tag(nonce, Aad::from(&head), &mut boxed).unwrap();
    let sealed = block_on(CODEC.decode(Record::new([head, vec![0; 12], boxed].concat())));
    if let Ok(record) = &sealed {
        assert!(record.view().size() < input.len());
        round_trip(&CODEC, record.clone());
    }
    as_it_is.is_ok() || sealed.is_ok()
}
