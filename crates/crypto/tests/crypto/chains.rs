use ackline_crypto::kafkacrypto::{
    chain::{
        ANYTHING, Body, Chain, DENYLIST, ENCRYPT, Limits, REQUEST, Refusal, SUBSCRIBE, Signatory,
        Trust,
    },
    envelope::key_index,
    exchange::{self, Asking, Request, Sender},
};

pub const NOW: f64 = 2e9;
const ROOT: u8 = 1;
const READER: u8 = 2;
const WRITER: u8 = 3;
const MIDDLE: u8 = 4;
const STRANGER: u8 = 5;

pub fn key(seed: u8) -> Signatory {
    Signatory::from_seed(&[seed; 32])
}

pub fn node(topics: &[&str]) -> Limits {
    Limits { pathlen: Some(1), ..Limits::of(topics, &[ENCRYPT, REQUEST, SUBSCRIBE]) }
}

fn unlimited(seed: u8) -> Body {
    Body::new(0.0, Limits::default(), &key(seed).public_key())
}

pub fn trust() -> Trust {
    let mut trust = Trust::default();
    trust.allow(unlimited(ROOT));
    trust
}

/// Each link is an expiry, limits and a key, under the key before it.
fn chain(mut signer: u8, links: &[(f64, Limits, u8)]) -> Chain {
    links.iter().fold(Chain::default(), |chain, (expiry, limits, seed)| {
        let body = Body::new(*expiry, limits.clone(), &key(*seed).public_key());
        chain.extended(&key(std::mem::replace(&mut signer, *seed)), body)
    })
}

pub fn sound(seed: u8) -> Chain {
    chain(ROOT, &[(0.0, node(&[ANYTHING]), seed)])
}

pub fn request(asking: &Asking, reader: &Chain) -> Vec<u8> {
    let sender = Sender { signer: &key(READER), chain: reader, expiry: NOW + 60.0 };
    asking.request(&sender, &[key_index(&[7; 32], 0)]).value.unwrap().into()
}

/// What a writer answers to a sound reader.
pub fn reply(asking: &Asking, writer: &Chain) -> Vec<u8> {
    let asked = Chain::parse(&request(asking, &sound(READER))).unwrap();
    let sender = Sender { signer: &key(WRITER), chain: writer, expiry: NOW + 60.0 };
    let request = Request::verify(&asked, "lab", &trust(), NOW).unwrap();
    request
        .reply(&sender, &[(key_index(&[7; 32], 0), [9; 32].into())])
        .unwrap()
        .value
        .unwrap()
        .into()
}

/// The verdict on a node with this chain, which must be the same whether it asks or answers.
fn verdict(trust: &Trust, chain_of: impl Fn(u8) -> Chain) -> Result<(), Refusal> {
    let asking = Asking::new("lab", false);
    let asked = Chain::parse(&request(&asking, &chain_of(READER))).unwrap();
    let as_reader = Request::verify(&asked, "lab", trust, NOW).map(drop);
    let given = asking.accept(&reply(&asking, &chain_of(WRITER)), trust, NOW);
    assert_eq!(given.map(|secrets| assert_eq!(*secrets[0].1, [9; 32])), as_reader);
    as_reader
}

fn direct(expiry: f64, limits: Limits) -> Result<(), Refusal> {
    verdict(&trust(), |seed| chain(ROOT, &[(expiry, limits.clone(), seed)]))
}

fn below(middle: (f64, Limits), limits: Limits) -> Result<(), Refusal> {
    let links = |seed| [(middle.0, middle.1.clone(), MIDDLE), (0.0, limits.clone(), seed)];
    verdict(&trust(), |seed| chain(ROOT, &links(seed)))
}

fn authority(topics: &[&str]) -> (f64, Limits) {
    (0.0, Limits { pathlen: Some(2), ..node(topics) })
}

#[test]
fn a_secret_reaches_the_reader_that_asked_and_no_other() {
    for legacy in [false, true] {
        let asking = Asking::new("lab", legacy);
        let reply = reply(&asking, &sound(WRITER));
        let given = asking.accept(&reply, &trust(), NOW).unwrap();
        assert_eq!(given, [(key_index(&[7; 32], 0), [9; 32].into())]);
        assert_eq!(Asking::new("lab", legacy).accept(&reply, &trust(), NOW).unwrap(), []);
    }
    let sender = Sender { signer: &key(READER), chain: &sound(READER), expiry: NOW };
    let wanted = [key_index(&[7; 32], 0), vec![3]];
    let request = Asking::new("lab", false).request(&sender, &wanted);
    assert_eq!(exchange::indexes(&request.key.unwrap()), wanted);
}

#[test]
fn an_expired_chain_gets_no_key() {
    assert_eq!(direct(NOW + 1.0, node(&["lab"])), Ok(()));
    assert_eq!(direct(NOW - 1.0, node(&["lab"])), Err(Refusal::Expired));
    assert_eq!(below((NOW - 1.0, authority(&["lab"]).1), node(&["lab"])), Err(Refusal::Expired));
    let stale = Chain::parse(&request(&Asking::new("lab", false), &sound(READER))).unwrap();
    assert_eq!(Request::verify(&stale, "lab", &trust(), NOW + 61.0).err(), Some(Refusal::Expired));
}

#[test]
fn a_chain_for_another_topic_gets_no_key() {
    for topics in ["lab", "^l", "^(?!x).*b$", ANYTHING] {
        assert_eq!(direct(0.0, node(&[topics])), Ok(()), "{topics}");
    }
    for topics in ["la", "lab2", "LAB", ".*", "^x|ab", "^(", ""] {
        assert_eq!(direct(0.0, node(&[topics])), Err(Refusal::WrongTopic), "{topics}");
    }
    let elsewhere = Chain::parse(&request(&Asking::new("other", false), &sound(READER))).unwrap();
    assert_eq!(Request::verify(&elsewhere, "lab", &trust(), NOW).err(), Some(Refusal::WrongTopic));
}

#[test]
fn a_child_has_no_right_that_its_parent_lacks() {
    assert_eq!(below(authority(&["^l.*"]), node(&["lab"])), Ok(()));
    assert_eq!(below(authority(&["^l.*"]), node(&["^l.*"])), Ok(()));
    assert_eq!(below(authority(&["lab"]), Limits::default()), Ok(()));
    assert_eq!(below(authority(&["other"]), node(&["lab"])), Err(Refusal::WrongTopic));
    assert_eq!(below(authority(&["^l.*"]), node(&[ANYTHING])), Err(Refusal::WrongTopic));
    let subscriber = Limits { pathlen: Some(2), ..Limits::of(&["lab"], &[SUBSCRIBE]) };
    assert_eq!(below((0.0, subscriber), node(&["lab"])), Err(Refusal::WrongUsage));
}

#[test]
fn a_node_cannot_make_nodes_and_power_over_the_lists_is_not_passed_on_unsaid() {
    assert_eq!(below((0.0, node(&["lab"])), node(&["lab"])), Err(Refusal::TooLong));
    let ruler = Limits::of(&["lab"], &[ENCRYPT, REQUEST, DENYLIST]);
    assert_eq!(direct(0.0, ruler.clone()), Err(Refusal::TooLong));
    assert_eq!(direct(0.0, Limits { pathlen: Some(1), ..ruler }), Ok(()));
}

#[test]
fn a_chain_from_another_root_gets_no_key() {
    let foreign = |seed| chain(STRANGER, &[(0.0, node(&["lab"]), seed)]);
    assert_eq!(verdict(&trust(), foreign), Err(Refusal::Untrusted));
    assert_eq!(verdict(&trust(), |_| sound(STRANGER)), Err(Refusal::Untrusted));
    let mut both = trust();
    both.allow(unlimited(STRANGER));
    assert_eq!(verdict(&both, foreign), Ok(()));
}

#[test]
fn a_denylisted_chain_gets_no_key_unless_a_later_key_is_allowlisted() {
    let long =
        |seed| chain(ROOT, &[(0.0, authority(&[ANYTHING]).1, MIDDLE), (0.0, node(&["lab"]), seed)]);
    let denying = |seeds: &[u8]| {
        let mut trust = trust();
        seeds.iter().for_each(|seed| _ = trust.deny(key(*seed).public_key()));
        trust
    };
    assert_eq!(verdict(&denying(&[STRANGER]), long), Ok(()));
    for seeds in [&[READER, WRITER][..], &[MIDDLE], &[ROOT]] {
        assert_eq!(verdict(&denying(seeds), long), Err(Refusal::Denylisted));
    }
    for (topic, expected) in [("lab", Ok(())), ("other", Err(Refusal::WrongTopic))] {
        let mut trust = denying(&[MIDDLE]);
        for seed in [READER, WRITER] {
            trust.allow(Body::new(0.0, node(&[topic]), &key(seed).public_key()));
        }
        assert_eq!(verdict(&trust, long), expected);
    }
    // Naming a trusted key in the last body, which signs nothing, does not mend it.
    let naming = sound(READER).extended(&key(READER), unlimited(ROOT));
    assert_eq!(denying(&[READER]).verify(&naming, NOW, |_| Ok(())), Err(Refusal::Denylisted));
}
