//! KafkaCrypto's envelopes, and its chains under signatures that are made to fit.

use std::sync::LazyLock;

use ackline_crypto::kafkacrypto::{
    chain::{ANYTHING, Body, Chain, DENYLIST, ENCRYPT, Limits, REQUEST, Signatory, Trust},
    envelope::{Envelope, Part, key_index},
    exchange::{self, Asking, Request, Sender},
};
use ed25519_dalek::{Signer, SigningKey};
use rmpv::Value;

const SECRET: &[u8; 32] = &[1; 32];
const PLAIN: &[u8] = b"the true content";

fn sealed(index: &[u8], plain: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    Envelope::seal((index, SECRET), &[2; 16], Part::Value, plain, &mut out);
    out
}

pub fn envelope_seeds() -> Vec<Vec<u8>> {
    vec![sealed(&key_index(&[3; 32], 1), PLAIN), sealed(&[7], PLAIN)]
}

pub fn check_envelope(input: &[u8]) -> bool {
    for index in exchange::indexes(input) {
        assert_eq!(exchange::indexes(&[&[0x91], &index[..]].concat()), [index]);
    }
    let Some(envelope) = Envelope::parse(input) else { return false };
    assert!(envelope.open(SECRET, Part::Value).is_none_or(|plain| plain == PLAIN));
    assert_eq!(envelope.open(SECRET, Part::Key), None);
    let again = sealed(envelope.index, input);
    let again = Envelope::parse(&again).unwrap();
    assert_eq!((again.index, &*again.open(SECRET, Part::Value).unwrap()), (envelope.index, input));
    true
}

const NOW: f64 = 1.8e9;
/// The seeds of the keys with which the harness signs.
const ROOT: u8 = 1;
const NODE: u8 = 2;
const REVOKED: u8 = 3;
/// Stands in a reply for the random number of the request, which differs in each run.
const ASKED: [u8; 32] = [b'?'; 32];

fn signatory(seed: u8) -> Signatory {
    Signatory::from_seed(&[seed; 32])
}

fn unpack(mut bytes: &[u8]) -> Option<Vec<Value>> {
    rmpv::decode::read_value_with_max_depth(&mut bytes, 32).ok()?.try_into().ok()
}

fn pack(values: Vec<Value>) -> Vec<u8> {
    let mut out = Vec::new();
    rmpv::encode::write_value(&mut out, &Value::Array(values)).unwrap();
    out
}

/// A root that rules the topic `lab` alone, and one node of it.
struct Site {
    keys: [SigningKey; 3],
    trust: Trust,
    node: Signatory,
    chain: Chain,
    asking: Asking,
    random: Vec<u8>,
}

static SITE: LazyLock<Site> = LazyLock::new(|| {
    let (mut trust, node) = (Trust::default(), signatory(NODE));
    let limits = Limits { pathlen: Some(8), ..Limits::of(&["lab"], &[ANYTHING]) };
    trust.allow(Body::new(0.0, limits, &signatory(ROOT).public_key()));
    trust.deny(signatory(REVOKED).public_key());
    let limits = Limits { pathlen: Some(1), ..Limits::of(&["lab"], &[ENCRYPT, REQUEST]) };
    let chain =
        Chain::default().extended(&signatory(ROOT), Body::new(2e9, limits, &node.public_key()));
    let asking = Asking::new("lab", false);
    let request = asking.request(&Sender { signer: &node, chain: &chain, expiry: 2e9 }, &[]);
    let body = unpack(&bodies(&request.value.unwrap()).pop().unwrap()).unwrap();
    let keys = [ROOT, NODE, REVOKED].map(|seed| SigningKey::from_bytes(&[seed; 32]));
    Site { keys, trust, node, chain, asking, random: body[3].as_slice().unwrap().to_vec() }
});

impl Site {
    fn sender(&self) -> Sender<'_> {
        Sender { signer: &self.node, chain: &self.chain, expiry: 2e9 }
    }
}

fn bodies(chain: &[u8]) -> Vec<Vec<u8>> {
    unpack(chain).unwrap().iter().map(|link| link.as_slice().unwrap()[64..].to_vec()).collect()
}

fn replace(bytes: &mut [u8], old: &[u8], new: &[u8]) {
    if let Some(at) = bytes.windows(old.len()).position(|window| window == old) {
        bytes[at..at + new.len()].copy_from_slice(new);
    }
}

/// A body as a plain list. Packed inside each other, its parts could never change their length.
fn flatten(body: &[u8]) -> Value {
    let mut fields = unpack(body).unwrap();
    fields[1] = unpack(fields[1].as_slice().unwrap()).unwrap().into();
    fields.into()
}

fn nest(body: Value) -> Vec<u8> {
    let mut fields: Vec<Value> = body.try_into().unwrap_or_default();
    if let Some(limits) = fields.get_mut(1)
        && let Value::Array(pairs) = limits
    {
        *limits = Value::Binary(pack(pairs.clone()));
    }
    pack(fields)
}

/// Each is a list of unsigned bodies.
pub fn chain_seeds() -> Vec<Vec<u8>> {
    let (site, index) = (&*SITE, key_index(&[3; 32], 1));
    let request = |asking: &Asking| asking.request(&site.sender(), &[]).value.unwrap();
    let chain = Chain::parse(&request(&site.asking)).unwrap();
    let reply = Request::verify(&chain, "lab", &site.trust, NOW).unwrap();
    let reply = reply.reply(&site.sender(), &[(index, (*SECRET).into())]).unwrap();
    let mut reply = reply.value.unwrap().to_vec();
    replace(&mut reply, &site.random, &ASKED);

    let patterns = Limits::of(&["lab", "other", r"^l[a-z]{2}(?!x)\w*$"], &["^key-(en|de).+"]);
    let revoked = Body::new(0.0, patterns, &signatory(REVOKED).public_key());
    let listing = (Chain::default().extended(&signatory(ROOT), revoked.clone()))
        .extended(&signatory(REVOKED), Body::listing(DENYLIST, &revoked));
    let chains = [chain.pack(), request(&Asking::new("lab", true)).into(), reply, listing.pack()];
    chains.map(|chain| pack(bodies(&chain).iter().map(|body| flatten(body)).collect())).into()
}

pub fn check_chain(input: &[u8]) -> bool {
    let Site { keys, trust, asking, random, .. } = &*SITE;
    if let Ok(unsigned) = Chain::parse(input) {
        assert!(trust.verify(&unsigned, NOW, |_| Ok(())).is_err());
    }
    let mut input = input.to_vec();
    replace(&mut input, &ASKED, random);
    let (mut signer, mut links, mut parsed) = (Some(&keys[0]), Vec::new(), Vec::new());
    for body in unpack(&input).unwrap_or_default().into_iter().take(20).map(nest) {
        let signature = signer.map_or([0; 64], |key| key.sign(&body).to_bytes());
        links.push(Value::Binary([&signature[..], &body].concat()));
        let body = Body::parse(&body);
        let named = body.as_ref().and_then(Body::public_key);
        parsed.push((signer, body));
        signer = keys.iter().find(|key| Some(key.verifying_key().to_bytes()) == named);
    }
    let packed = pack(links);
    let Ok(chain) = Chain::parse(&packed) else { return false };
    assert_eq!(chain.pack(), packed);
    _ = chain.claim().limits.grant(None, DENYLIST);
    let secrets = asking.accept(&packed, trust, NOW).unwrap_or_default();
    assert!(secrets.iter().all(|(_, secret)| **secret == *SECRET));

    let Ok(granted) = trust.verify(&chain, NOW, |_| Ok(())) else { return true };
    assert!(granted.limits.grant(Some("other"), REQUEST).is_err(), "it has outgrown its root");
    let revoked_at = parsed.iter().position(|(signer, _)| *signer == Some(&keys[2]));
    let restored = |at: usize| parsed[at..].iter().any(|(signer, _)| *signer == Some(&keys[0]));
    assert!(revoked_at.is_none_or(restored), "a revoked key has signed");
    for (following, (signer, body)) in parsed.iter().rev().enumerate() {
        let Body { expiry, limits, .. } = body.as_ref().unwrap();
        assert!(signer.is_some() && (*expiry == 0.0 || *expiry >= NOW));
        assert!(limits.pathlen.is_none_or(|most| most >= following as i64));
    }
    if let Ok(request) = Request::verify(&chain, "lab", trust, NOW)
        && let Ok(reply) = request.reply(&SITE.sender(), &[(vec![7], (*SECRET).into())])
    {
        Chain::parse(&reply.value.unwrap()).unwrap();
    }
    true
}
