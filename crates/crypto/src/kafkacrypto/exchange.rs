//! A reader's request for secrets, and a writer's reply.
//!
//! Each is a message whose key lists the indexes, and whose value is the sender's chain with one
//! more body.

use ackline::Record;
use rmpv::Value;
use x25519_dalek::{PublicKey, StaticSecret};
use zeroize::Zeroizing;

use super::{
    chain::{Body, Chain, ENCRYPT, Limits, REQUEST, Refusal, SUBSCRIBE, Signatory, Trust},
    envelope::{self, Index},
    pack::{bin, classical, fixed, list, pack, unpack, unpack_list},
};
use crate::secret::{Secret, random, sha256};

/// The most indexes of one request that are looked at.
const MOST_INDEXES: usize = 10_000;

/// Who sends a message, and until when it holds.
pub struct Sender<'a> {
    /// The node's key.
    pub signer: &'a Signatory,
    /// The chain that ends in that key.
    pub chain: &'a Chain,
    /// Unix seconds.
    pub expiry: f64,
}

impl Sender<'_> {
    fn message<'a>(
        &self,
        indexes: impl IntoIterator<Item = &'a Index>,
        limits: Limits,
        (key, bare): (&StaticSecret, bool),
        extra: Vec<Value>,
    ) -> Record {
        let key = bin(PublicKey::from(key).as_bytes());
        let key = if bare { key } else { list([key]) };
        let body = Body { expiry: self.expiry, limits, key, extra };
        let indexes = list(indexes.into_iter().filter_map(|index| unpack(index)));
        Record::new(self.chain.extended(self.signer, body).pack()).key(pack(&indexes))
    }
}

/// The indexes in the key of a request. The signature does not cover them.
pub fn indexes(key: &[u8]) -> Vec<Index> {
    unpack_list(key).unwrap_or_default().iter().take(MOST_INDEXES).map(pack).collect()
}

/// The first X25519 key among a body's offers.
fn offered(body: &Body) -> Option<[u8; 32]> {
    classical(&body.key).or_else(|| body.key.as_array()?.iter().find_map(classical))
}

fn wrapping_key(
    root: &str,
    randoms: [&[u8]; 2],
    own: &StaticSecret,
    other: [u8; 32],
) -> Option<Secret> {
    let shared = own.diffie_hellman(&other.into());
    let key = sha256(&[root.as_bytes(), randoms[0], randoms[1], shared.as_bytes()]);
    shared.was_contributory().then(|| key.into())
}

/// A reader's side of the exchange for one root.
pub struct Asking {
    root: String,
    key: StaticSecret,
    random: [u8; 32],
    legacy: bool,
}

impl Asking {
    /// Makes a key for the exchange. A `legacy` node offers it bare, as old writers need.
    pub fn new(root: &str, legacy: bool) -> Self {
        Self { root: root.to_owned(), key: random().into(), random: random(), legacy }
    }

    /// The request for these secrets.
    pub fn request(&self, sender: &Sender<'_>, indexes: &[Index]) -> Record {
        let limits = Limits::of(&[&self.root], &[REQUEST, SUBSCRIBE]);
        sender.message(indexes, limits, (&self.key, self.legacy), vec![bin(self.random)])
    }

    /// The secrets in a reply. One that is meant for another reader has none.
    pub fn accept(
        &self,
        reply: &[u8],
        trust: &Trust,
        now: f64,
    ) -> Result<Vec<(Index, Secret)>, Refusal> {
        let randoms = |body: &Body| match &body.extra.first()?.as_array()?[..] {
            [ours, theirs] if fixed(ours) == Some(self.random) => fixed::<32>(theirs),
            _ => None,
        };
        let chain = Chain::parse(reply).unwrap_or_default();
        let Some(theirs) = chain.last().and_then(randoms) else { return Ok(Vec::new()) };
        let body = trust.verify(&chain, now, |limits| limits.grant(Some(&self.root), ENCRYPT))?;
        let open = || -> Option<_> {
            let key = wrapping_key(&self.root, [&self.random, &theirs], &self.key, offered(&body)?);
            let plain = envelope::unwrap(&*key?, body.extra.get(1)?.as_slice()?)?;
            let pair = |pair: &[Value]| Some((pack(&pair[0]), fixed(pair.get(1)?)?.into()));
            unpack_list(&plain)?.chunks(2).map(pair).collect()
        };
        open().ok_or(Refusal::Malformed)
    }
}

/// A request that a trusted reader has made.
pub struct Request {
    root: String,
    key: [u8; 32],
    random: [u8; 32],
}

impl Request {
    /// Checks that the chain of a request allows it the secrets of `root`.
    pub fn verify(chain: &Chain, root: &str, trust: &Trust, now: f64) -> Result<Self, Refusal> {
        let body = trust.verify(chain, now, |limits| limits.grant(Some(root), REQUEST))?;
        let (Some(key), Some(random)) = (offered(&body), body.extra.first().and_then(fixed)) else {
            return Err(Refusal::Malformed);
        };
        Ok(Self { root: root.to_owned(), key, random })
    }

    /// Tells its reader from others, even those of the same node.
    pub(super) fn reader(&self) -> [[u8; 32]; 2] {
        [self.key, self.random]
    }

    /// The reply that gives it these secrets.
    pub fn reply(
        &self,
        sender: &Sender<'_>,
        secrets: &[(Index, Secret)],
    ) -> Result<Record, Refusal> {
        let (own, ours): (StaticSecret, [u8; 32]) = (random().into(), random());
        let key = wrapping_key(&self.root, [&self.random, &ours], &own, self.key)
            .ok_or(Refusal::Malformed)?;
        let pairs =
            secrets.iter().filter_map(|(index, secret)| Some([unpack(index)?, bin(secret)]));
        let plain = Zeroizing::new(pack(&list(pairs.flatten())));
        let extra = vec![list([bin(self.random), bin(ours)]), bin(envelope::wrap(&key, &plain))];
        let indexes = secrets.iter().map(|(index, _)| index);
        Ok(sender.message(indexes, Limits::of(&[&self.root], &[ENCRYPT]), (&own, false), extra))
    }
}
