//! A key file's text. No error shows any of it.

use std::fmt::Write;

use ackline::{Error, Result};
use aws_lc_rs::hmac;
use base64::{Engine, engine::general_purpose::STANDARD};
use zeroize::Zeroizing;

use crate::secret::{Secret, random};

const TITLE: &str = "ackline-keys";
const VERSION: &str = "1";

pub type Id = [u8; 8];

/// The secrets of a key file. The last key is the one that writers use.
pub struct Secrets {
    pub label: Secret,
    pub keys: Vec<Secret>,
}

/// What a secret gives for one purpose, so that none serves two.
pub fn derive(secret: &Secret, purpose: &str) -> Secret {
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &**secret), purpose.as_bytes());
    Secret::new(tag.as_ref().try_into().expect("it has 32 bytes"))
}

pub fn id(secret: &Secret) -> Id {
    *derive(secret, "ackline id").first_chunk().expect("it has 32 bytes")
}

fn line(kind: &str, secret: &Secret) -> Zeroizing<String> {
    Zeroizing::new(format!(
        "{kind} {} {}\n",
        hex::encode(id(secret)),
        STANDARD.encode(secret.as_slice())
    ))
}

/// The text of a file with one new key, and that key's id.
pub fn fresh() -> (Zeroizing<String>, String) {
    let mut text = Zeroizing::new(String::with_capacity(512));
    _ = writeln!(text, "{TITLE} {VERSION}");
    text.push_str("# Keep this file secret, and keep a copy: nothing can be read without it.\n");
    text.push_str(&line("label", &Secret::new(random())));
    with_new_key(&text)
}

pub fn with_new_key(text: &str) -> (Zeroizing<String>, String) {
    let key = Secret::new(random());
    (Zeroizing::new(format!("{}\n{}", text.trim_end(), *line("key", &key))), hex::encode(id(&key)))
}

pub fn without_key(text: &str, id: &str) -> Zeroizing<String> {
    let is_it = |line: &&str| {
        let mut words = line.split_whitespace();
        ["key", id].iter().all(|word| words.next().is_some_and(|it| it.eq_ignore_ascii_case(word)))
    };
    Zeroizing::new(text.split_inclusive('\n').filter(|line| !is_it(line)).collect())
}

pub fn as_text(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(|_| not_a_key_file().context("it is not UTF-8 text"))
}

fn not_a_key_file() -> Error {
    Error::usage(format!("a key file starts with the line `{TITLE} {VERSION}`"))
        .remedy("Make one with `ackline keys new`")
}

pub fn parse(text: &str) -> Result<Secrets> {
    let mut lines = (text.trim_start_matches('\u{feff}').lines().zip(1..))
        .map(|(line, number)| (line.split('#').next().unwrap_or_default(), number))
        .map(|(line, number)| (line.split_whitespace().collect::<Vec<_>>(), number))
        .filter(|(words, _)| !words.is_empty());
    match lines.next().as_ref().map(|(words, _)| &words[..]) {
        Some([title, VERSION]) if title.eq_ignore_ascii_case(TITLE) => {}
        Some([TITLE, version]) if version.parse::<u16>().is_ok() => {
            let text =
                format!("it has version {version}, and this ackline reads version {VERSION}");
            return Err(Error::unsupported(text).remedy("Upgrade ackline"));
        }
        _ => return Err(not_a_key_file()),
    }
    let (mut label, mut keys) = (None, Vec::new());
    for (words, number) in lines {
        let damaged = |how: &str| {
            Error::usage(format!("line {number} {how}")).remedy("Restore the file from a copy")
        };
        let [kind, named, encoded] = words[..] else {
            return Err(damaged("is not a kind, an id and a secret"));
        };
        let bytes = Zeroizing::new(STANDARD.decode(encoded).unwrap_or_default());
        let secret = (bytes[..].try_into().ok().map(Secret::new))
            .filter(|secret| hex::encode(id(secret)).eq_ignore_ascii_case(named))
            .ok_or_else(|| damaged("is damaged: its secret does not match its id"))?;
        match &*kind.to_ascii_lowercase() {
            "key" => keys.push(secret),
            "label" if label.is_none() => label = Some(secret),
            "label" => return Err(damaged("is a second label")),
            _ => return Err(damaged("is neither a key nor a label")),
        }
    }
    match label {
        Some(label) if !keys.is_empty() => Ok(Secrets { label, keys }),
        _ => Err(Error::usage("it needs a label and at least one key")
            .remedy("Restore the file from a copy")),
    }
}
