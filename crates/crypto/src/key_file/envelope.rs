//! The envelope, which holds a message's key, headers and value under one tag.
//!
//! ```text
//! envelope  AC 4B 45 | version 01 | key id (8) | nonce (12) | AES-256-GCM-SIV of content | tag (16)
//! content   flags | [length (4), key] | [length (4), packed headers] | [value]
//! ```
//!
//! Nothing outside the envelope is needed to open it, so any copy of the value can be read.

use std::ops::Range;

use ackline::{Bytes, Error, ErrorKind, Header, Headers, Record, RecordRef, Result};
use aws_lc_rs::{
    aead::{AES_256_GCM_SIV, Aad, LessSafeKey, Nonce, UnboundKey},
    hmac,
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};

use super::text::{self, Id, Secrets};

const MAGIC: &[u8] = b"\xacKE";
const VERSION: u8 = 1;
/// The magic, the version and the key's id, which the tag covers too.
const HEAD: usize = 12;
const NONCE: usize = 12;
const TAG: usize = 16;
const LABEL: usize = 22;

const HAS_KEY: u8 = 1;
const HAS_HEADERS: u8 = 2;
const HAS_VALUE: u8 = 4;

/// Holds the envelope of a null value, which must stay null for a compacted topic to delete its key.
const CARRIER: &[u8] = b"ackline-sealed";

pub const OVERHEAD: usize = HEAD + NONCE + 1 + 4 + 4 + TAG + LABEL + 8 + CARRIER.len();

/// The keys of a file, ready for use.
pub struct Ring {
    label: hmac::Key,
    /// Newest last.
    keys: Vec<(Id, LessSafeKey)>,
}

/// Where a sealed message lies in a buffer.
pub struct Sealed {
    label: Option<Range<usize>>,
    envelope: Range<usize>,
    null: bool,
}

impl Sealed {
    pub fn record(self, buffer: &Bytes) -> Record {
        let (key, envelope) = (self.label.map(|at| buffer.slice(at)), buffer.slice(self.envelope));
        let record = Record { key, ..Record::default() };
        match self.null {
            true => record.header(CARRIER, envelope),
            false => Record { value: Some(envelope), ..record },
        }
    }
}

impl Ring {
    pub fn new(secrets: &Secrets) -> Self {
        let cipher = |secret| {
            let key = UnboundKey::new(&AES_256_GCM_SIV, &*text::derive(secret, "ackline cipher"));
            (text::id(secret), LessSafeKey::new(key.expect("it has 32 bytes")))
        };
        Self {
            label: hmac::Key::new(
                hmac::HMAC_SHA256,
                &*text::derive(&secrets.label, "ackline label"),
            ),
            keys: secrets.keys.iter().map(cipher).collect(),
        }
    }

    pub fn ids(&self) -> Vec<String> {
        self.keys.iter().map(|(id, _)| hex::encode(id)).collect()
    }

    /// Appends the label and the envelope to `out`. The nonce is the low 96 bits.
    pub fn seal(&self, record: RecordRef<'_>, nonce: u128, out: &mut Vec<u8>) -> Result<Sealed> {
        let label = record.key.map(|key| {
            let mut label = [0; LABEL];
            let digest = hmac::sign(&self.label, key);
            _ = URL_SAFE_NO_PAD.encode_slice(&digest.as_ref()[..16], &mut label);
            out.extend_from_slice(&label);
            out.len() - LABEL..out.len()
        });
        let (id, cipher) = self.keys.last().expect("a ring has a key");
        let nonce: [u8; NONCE] = *nonce.to_le_bytes().first_chunk().expect("it has 16 bytes");
        let flags = (u8::from(record.key.is_some()) * HAS_KEY)
            | (u8::from(!record.headers.is_empty()) * HAS_HEADERS)
            | (u8::from(record.value.is_some()) * HAS_VALUE);
        let start = out.len();
        for part in [MAGIC, &[VERSION], id, &nonce, &[flags]] {
            out.extend_from_slice(part);
        }
        if let Some(key) = record.key {
            with_length(out, |out| out.extend_from_slice(key));
        }
        if flags & HAS_HEADERS != 0 {
            with_length(out, |out| {
                record.headers.clone().for_each(|(name, value)| Headers::pack(out, name, value));
            });
        }
        out.extend_from_slice(record.value.unwrap_or_default());
        let (head, content) = out[start..].split_at_mut(HEAD + NONCE);
        let (nonce, covered) = (Nonce::assume_unique_for_key(nonce), Aad::from(&head[..HEAD]));
        let tag = (cipher.seal_in_place_separate_tag(nonce, covered, content))
            .map_err(|_| Error::new(ErrorKind::TooLarge, "it is too large to encrypt"))?;
        out.extend_from_slice(tag.as_ref());
        Ok(Sealed { label, envelope: start..out.len(), null: record.value.is_none() })
    }

    /// Decrypts an envelope into the start of `out`, which is at least as long. Gives the length.
    pub fn open(&self, envelope: &[u8], out: &mut [u8]) -> Result<usize> {
        if let Some(version) = envelope.get(MAGIC.len()).filter(|version| **version != VERSION) {
            let text =
                format!("its envelope has version {version}, and this ackline reads {VERSION}");
            return Err(Error::new(ErrorKind::Data, text));
        }
        let (head, rest) = envelope.split_first_chunk::<HEAD>().ok_or_else(damaged)?;
        let (nonce, rest) = rest.split_first_chunk::<NONCE>().ok_or_else(damaged)?;
        let (content, tag) = rest.split_last_chunk::<TAG>().ok_or_else(damaged)?;
        let wanted = &head[MAGIC.len() + 1..];
        let Some((_, cipher)) = self.keys.iter().rev().find(|(id, _)| id == wanted) else {
            let text = format!(
                "it is encrypted with key {}, which the key file lacks",
                hex::encode(wanted)
            );
            return Err(Error::new(ErrorKind::Denied, text));
        };
        let (nonce, out) = (Nonce::assume_unique_for_key(*nonce), &mut out[..content.len()]);
        (cipher.open_separate_gather(nonce, Aad::from(head), content, tag, out))
            .map_err(|_| damaged())?;
        Ok(content.len())
    }
}

fn with_length(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let at = out.len();
    out.extend_from_slice(&[0; 4]);
    write(out);
    let length = (out.len() - at - 4) as u32;
    out[at..at + 4].copy_from_slice(&length.to_le_bytes());
}

fn damaged() -> Error {
    Error::new(ErrorKind::Data, "it was altered or cut short after it was encrypted")
}

/// A stored message's envelope, if it has one.
pub fn find<'a>(stored: &RecordRef<'a>) -> Option<&'a [u8]> {
    stored.value.or_else(|| stored.headers.get(CARRIER)).filter(|bytes| bytes.starts_with(MAGIC))
}

/// Whether a header of a stored message is the envelope.
pub fn is_carrier(name: &[u8]) -> bool {
    name == CARRIER
}

/// The message in an envelope's content. It shares those bytes.
pub fn unpack(content: &Bytes) -> Result<Record> {
    fn field<'a>(rest: &mut &'a [u8]) -> Result<&'a [u8]> {
        let (length, after) = rest.split_first_chunk().ok_or_else(damaged)?;
        *rest = after;
        rest.split_off(..u32::from_le_bytes(*length) as usize).ok_or_else(damaged)
    }
    let (flags, mut rest) = content.split_first().ok_or_else(damaged)?;
    let mut record = Record::default();
    if flags & HAS_KEY != 0 {
        record.key = Some(content.slice_ref(field(&mut rest)?));
    }
    if flags & HAS_HEADERS != 0 {
        let shared = |bytes| content.slice_ref(bytes);
        record.headers = Headers::from_packed(field(&mut rest)?)
            .map(|(name, value)| Header { name: shared(name), value: value.map(shared) })
            .collect();
    }
    record.value = (flags & HAS_VALUE != 0).then(|| content.slice_ref(rest));
    Ok(record)
}
