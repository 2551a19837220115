//! An encrypted key or value, and the secrets that it comes from.
//!
//! ```text
//! 01 | msgpack [key index, salt (16), tag (16) and XSalsa20-Poly1305 ciphertext]
//! ```

use crypto_secretbox::{AeadInPlace, KeyInit, XSalsa20Poly1305};
use zeroize::Zeroizing;

use super::pack::{bin, pack};
use crate::secret::{Secret, random, sha256};

const TAG: usize = 16;
const NONCE: usize = 24;

/// The most that an envelope adds, with an index of 32 bytes.
pub(super) const OVERHEAD: usize = 2 + 34 + 18 + 5 + TAG;

/// Names a writer's secret. It is kept packed, since it may be bytes or a number.
pub type Index = Vec<u8>;

/// Which part of a message is meant. Each has keys of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// The key.
    Key,
    /// The value.
    Value,
}

fn derive(secret: &[u8; 32], salt: &[u8], personal: &[u8], length: usize) -> blake2b_simd::Hash {
    let mut parameters = blake2b_simd::Params::new();
    parameters.hash_length(length).key(secret).salt(salt).personal(personal).hash(b"")
}

fn derive_secret(secret: &[u8; 32], salt: &[u8], personal: &[u8]) -> Secret {
    Secret::new(derive(secret, salt, personal, 32).as_bytes().try_into().expect("it has 32 bytes"))
}

/// The ratchet's next secret.
pub fn ratchet(secret: &[u8; 32]) -> Secret {
    derive_secret(secret, b"", b"ratchet")
}

/// What a ratchet's secret gives for the topics of one root.
pub fn topic_secret(secret: &[u8; 32], root: &str) -> Secret {
    let digest = sha256(&[root.as_bytes()]);
    derive_secret(secret, &digest[..16], &digest[16..])
}

/// The index of the secret at one step of a node's ratchet.
pub fn key_index(public_key: &[u8; 32], step: u64) -> Index {
    let mut state = blake2b_simd::Params::new().hash_length(32).to_state();
    pack(&bin(state.update(public_key).update(&u128::from(step).to_be_bytes()).finalize()))
}

/// The salt for a message's key. Equal keys get equal salts, and so the same ciphertext and the same
/// partition, while different ones never share a nonce.
pub(super) fn salt_of_key(secret: &[u8; 32], key: &[u8]) -> [u8; 16] {
    let mut parameters = blake2b_simd::Params::new();
    let salt = parameters.hash_length(16).key(secret).personal(b"ackline salt").hash(key);
    salt.as_bytes().try_into().expect("it has 16 bytes")
}

fn cipher(secret: &[u8; 32], salt: &[u8; 16], part: Part) -> (XSalsa20Poly1305, [u8; NONCE]) {
    let derived = derive(secret, salt, if part == Part::Key { b"key" } else { b"value" }, 56);
    let (key, nonce) = derived.as_bytes().split_at(32);
    (XSalsa20Poly1305::new(key.into()), nonce.try_into().expect("it has 24 bytes"))
}

fn push_box(cipher: &XSalsa20Poly1305, nonce: &[u8; NONCE], plain: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    out.extend_from_slice(&[0; TAG]);
    out.extend_from_slice(plain);
    let (room, content) = out[start..].split_at_mut(TAG);
    let tag = cipher.encrypt_in_place_detached(nonce.into(), b"", content);
    room.copy_from_slice(&tag.expect("there is no associated data"));
}

fn open_box(cipher: &XSalsa20Poly1305, nonce: &[u8; NONCE], boxed: &[u8]) -> Option<Vec<u8>> {
    let (tag, content) = boxed.split_first_chunk::<TAG>()?;
    let mut content = content.to_vec();
    cipher.decrypt_in_place_detached(nonce.into(), b"", &mut content, tag.into()).ok()?;
    Some(content)
}

/// A random nonce, and a box.
pub(super) fn wrap(key: &[u8; 32], plain: &[u8]) -> Vec<u8> {
    let nonce = random();
    let mut out = nonce.to_vec();
    push_box(&XSalsa20Poly1305::new(key.into()), &nonce, plain, &mut out);
    out
}

pub(super) fn unwrap(key: &[u8; 32], wrapped: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
    let (nonce, boxed) = wrapped.split_first_chunk()?;
    open_box(&XSalsa20Poly1305::new(key.into()), nonce, boxed).map(Zeroizing::new)
}

/// An envelope as it is stored.
#[derive(Clone, Copy, Debug)]
pub struct Envelope<'a> {
    /// The packed [`Index`] of its secret.
    pub index: &'a [u8],
    salt: &'a [u8; 16],
    boxed: &'a [u8],
}

impl<'a> Envelope<'a> {
    /// Appends an envelope. A salt must never come twice with one secret and other bytes.
    ///
    /// # Panics
    /// If `plain` has 4 GiB.
    pub fn seal(
        (index, secret): (&[u8], &[u8; 32]),
        salt: &[u8; 16],
        part: Part,
        plain: &[u8],
        out: &mut Vec<u8>,
    ) {
        for bytes in [&[0x01, 0x93], index, &[0xc4, 16], salt] {
            out.extend_from_slice(bytes);
        }
        let length = u32::try_from(TAG + plain.len()).expect("a message has less than 4 GiB");
        rmp::encode::write_bin_len(out, length).expect("a vector takes any write");
        let (cipher, nonce) = cipher(secret, salt, part);
        push_box(&cipher, &nonce, plain, out);
    }

    /// `None` for bytes that no key could ever decrypt.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut rest = bytes.strip_prefix(&[0x01])?;
        rmp::decode::read_array_len(&mut rest).ok().filter(|length| *length == 3)?;
        let from_index = rest;
        if take_bytes(&mut rest).is_none_or(|index| index.len() > 64) {
            rest = from_index;
            rmp::decode::read_int::<u64, _>(&mut rest).ok()?;
        }
        let index = &from_index[..from_index.len() - rest.len()];
        let (salt, boxed) = (take_bytes(&mut rest)?.try_into().ok()?, take_bytes(&mut rest)?);
        rest.is_empty().then_some(Self { index, salt, boxed })
    }

    /// `None` if it was altered, or has another secret.
    pub fn open(&self, secret: &[u8; 32], part: Part) -> Option<Vec<u8>> {
        let (cipher, nonce) = cipher(secret, self.salt, part);
        open_box(&cipher, &nonce, self.boxed)
    }
}

/// A byte string, which may have been packed as text.
fn take_bytes<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = match rest.first()? {
        0xc4..=0xc6 => rmp::decode::read_bin_len(rest).ok()?,
        _ => rmp::decode::read_str_len(rest).ok()?,
    };
    rest.split_off(..length as usize)
}
