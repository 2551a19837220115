//! Chains of trust: signed bodies that lead from a trusted root to a message.

use std::collections::{BTreeMap, BTreeSet};

use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use rmpv::Value;

use super::pack::{bin, classical, list, pack, text, unpack_list};

/// The usage of a writer, which hands out keys.
pub const ENCRYPT: &str = "key-encrypt";
/// The usage of a reader that asks writers for keys.
pub const REQUEST: &str = "key-encrypt-request";
/// The usage of a reader that asks through a controller.
pub const SUBSCRIBE: &str = "key-encrypt-subscribe";
/// The usage of one who adds roots.
pub const ALLOWLIST: &str = "key-allowlist";
/// The usage of one who revokes keys.
pub const DENYLIST: &str = "key-denylist";
/// The pattern that allows every topic or usage.
pub const ANYTHING: &str = "^.*$";

/// Far more than any site has, and few enough that a forged chain costs little.
const LONGEST: usize = 16;

/// An Ed25519 public key.
pub type PublicKey = [u8; 32];

/// Why a chain is refused. A later kind tells more than an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Refusal {
    /// It cannot be read, or has a restriction or a kind of key that is not known.
    Malformed,
    /// No trusted root has signed it, or a signature is wrong.
    Untrusted,
    /// It is longer than one of its bodies allows.
    TooLong,
    /// It does not allow what is asked.
    WrongUsage,
    /// It does not allow the topic.
    WrongTopic,
    /// A body has expired.
    Expired,
    /// One of its keys is revoked.
    Denylisted,
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Malformed => "its chain is malformed, or has only post-quantum keys",
            Self::Untrusted => "its chain does not come from a trusted root",
            Self::TooLong => "its chain is longer than it may be",
            Self::WrongUsage => "its chain does not allow that role",
            Self::WrongTopic => "its chain does not allow this topic",
            Self::Expired => "its chain has expired",
            Self::Denylisted => "its chain has a denylisted key",
        })
    }
}

/// What a body allows. What is missing is inherited.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Limits {
    /// Root topics: literals, or patterns if they start with `^`.
    pub topics: Option<Vec<String>>,
    /// Usages, likewise.
    pub usages: Option<Vec<String>>,
    /// How many bodies may follow.
    pub pathlen: Option<i64>,
}

impl Limits {
    /// Allows just these.
    pub fn of(topics: &[&str], usages: &[&str]) -> Self {
        let owned = |names: &[&str]| Some(names.iter().map(|name| name.to_string()).collect());
        Self { topics: owned(topics), usages: owned(usages), pathlen: None }
    }

    fn parse(packed: &[u8]) -> Option<Self> {
        let names = |value: &Value| -> Option<Vec<String>> {
            value.as_array()?.iter().map(|name| text(name).map(str::to_owned)).collect()
        };
        let mut limits = Self::default();
        for pair in unpack_list(packed)? {
            let [name, value] = &pair.as_array()?[..] else { return None };
            let repeated = match text(name)? {
                "topics" => limits.topics.replace(names(value)?).is_some(),
                "usages" => limits.usages.replace(names(value)?).is_some(),
                "pathlen" => limits.pathlen.replace(value.as_i64()?).is_some(),
                _ => return None,
            };
            if repeated {
                return None;
            }
        }
        Some(limits)
    }

    fn pack(&self) -> Vec<u8> {
        let names = |names: &Vec<String>| list(names.iter().map(|name| name.as_str().into()));
        let pairs = [
            ("topics", self.topics.as_ref().map(names)),
            ("usages", self.usages.as_ref().map(names)),
            ("pathlen", self.pathlen.map(Value::from)),
        ];
        pack(&list(pairs.into_iter().filter_map(|(name, value)| Some(list([name.into(), value?])))))
    }

    /// Whether its own lists name this topic, if one is given, and this usage.
    pub fn grant(&self, topic: Option<&str>, usage: &str) -> Result<(), Refusal> {
        if topic.is_some_and(|topic| !covers(self.topics.as_deref(), topic)) {
            return Err(Refusal::WrongTopic);
        }
        covers(self.usages.as_deref(), usage).then_some(()).ok_or(Refusal::WrongUsage)
    }

    /// Whether another body may follow.
    pub(super) fn may_sign(&self) -> Result<(), Refusal> {
        self.pathlen.is_none_or(|length| length > 0).then_some(()).ok_or(Refusal::TooLong)
    }

    /// Leaves what both allow.
    pub(super) fn narrow(&mut self, child: &Self) {
        let both = |parent: &mut Option<Vec<String>>, child: &Option<Vec<String>>| {
            let Some(mut child) = child.clone() else { return };
            if let Some(parent) = parent {
                child.retain(|name| match name.starts_with('^') {
                    true => parent.iter().any(|entry| entry == name || entry == ANYTHING),
                    false => covers(Some(parent), name),
                });
            }
            *parent = Some(child);
        };
        both(&mut self.topics, &child.topics);
        both(&mut self.usages, &child.usages);
        // The power over the lists is not passed on unless that is said.
        let rules =
            [ALLOWLIST, DENYLIST].iter().any(|usage| covers(child.usages.as_deref(), usage));
        let own = child.pathlen.or(rules.then_some(0));
        self.pathlen = self.pathlen.into_iter().chain(own).min();
    }
}

fn covers(entries: Option<&[String]>, name: &str) -> bool {
    entries.unwrap_or_default().iter().any(|entry| match &**entry {
        ANYTHING => true,
        pattern if pattern.starts_with('^') => fancy_regex::Regex::new(&format!("^(?:{pattern})"))
            .is_ok_and(|pattern| pattern.is_match(name).unwrap_or(false)),
        literal => literal == name,
    })
}

/// A certificate, or the message that ends a chain.
#[derive(Clone, Debug, PartialEq)]
pub struct Body {
    /// Unix seconds, or 0 for never.
    pub expiry: f64,
    /// What it allows.
    pub limits: Limits,
    /// The key that signs the next body, or in a message the keys for the exchange.
    pub(super) key: Value,
    pub(super) extra: Vec<Value>,
}

impl Body {
    /// A certificate for a key.
    pub fn new(expiry: f64, limits: Limits, key: &PublicKey) -> Self {
        Self { expiry, limits, key: bin(key), extra: Vec::new() }
    }

    /// A message that puts `entry` on the list that `usage` names.
    pub fn listing(usage: &str, entry: &Self) -> Self {
        let limits = Limits { pathlen: Some(0), ..Limits::of(&[ANYTHING], &[usage]) };
        Self { expiry: 0.0, limits, key: entry.key.clone(), extra: vec![bin(entry.pack())] }
    }

    /// Reads a packed body.
    pub fn parse(packed: &[u8]) -> Option<Self> {
        let mut items = unpack_list(packed)?.into_iter();
        let expiry = items.next()?.as_f64().filter(|expiry| !expiry.is_nan())?;
        let limits = Limits::parse(items.next()?.as_slice()?)?;
        Some(Self { expiry, limits, key: items.next()?, extra: items.collect() })
    }

    /// Its packed form.
    pub fn pack(&self) -> Vec<u8> {
        let head = [(self.expiry as i64).into(), bin(self.limits.pack()), self.key.clone()];
        pack(&list(head.into_iter().chain(self.extra.iter().cloned())))
    }

    /// Its key, if that is a plain one.
    pub fn public_key(&self) -> Option<PublicKey> {
        classical(&self.key)
    }

    /// Takes on a child's key, and leaves the time and the rights that both have.
    fn descend(&mut self, child: &Self) {
        self.limits.pathlen = self.limits.pathlen.map(|length| length.saturating_sub(1));
        self.restrict(child);
        (self.key, self.extra) = (child.key.clone(), child.extra.clone());
    }

    pub(super) fn restrict(&mut self, other: &Self) {
        if self.expiry == 0.0 || (other.expiry != 0.0 && other.expiry < self.expiry) {
            self.expiry = other.expiry;
        }
        self.limits.narrow(&other.limits);
    }

    fn unlimited() -> Self {
        Self { expiry: 0.0, limits: Limits::default(), key: Value::Nil, extra: Vec::new() }
    }

    /// Whether it is in force at `now`.
    pub fn check(&self, now: f64) -> Result<(), Refusal> {
        if self.expiry != 0.0 && self.expiry < now {
            return Err(Refusal::Expired);
        }
        self.limits.pathlen.is_none_or(|length| length >= 0).then_some(()).ok_or(Refusal::TooLong)
    }
}

/// A key that signs.
pub struct Signatory(pub(super) SigningKey);

impl Signatory {
    /// The key that a secret seed gives.
    pub fn from_seed(seed: &[u8; 32]) -> Self {
        Self(SigningKey::from_bytes(seed))
    }

    /// Its public half.
    pub fn public_key(&self) -> PublicKey {
        self.0.verifying_key().to_bytes()
    }
}

/// Signed bodies, each under the key of the one before. Nothing in it is checked yet.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Chain(Vec<(Vec<u8>, Body)>);

impl Chain {
    /// Reads a packed chain.
    pub fn parse(packed: &[u8]) -> Result<Self, Refusal> {
        let link = |signed: &Value| {
            let signed = signed.as_slice()?;
            Some((signed.to_vec(), Body::parse(signed.get(64..)?)?))
        };
        let links = unpack_list(packed).filter(|links| (1..=LONGEST).contains(&links.len()));
        let links = links.and_then(|links| links.iter().map(link).collect());
        links.map(Self).ok_or(Refusal::Malformed)
    }

    /// Its packed form.
    pub fn pack(&self) -> Vec<u8> {
        pack(&list(self.0.iter().map(|(signed, _)| bin(signed))))
    }

    /// This chain with one more body.
    pub fn extended(&self, signer: &Signatory, body: Body) -> Self {
        let (mut links, packed) = (self.0.clone(), body.pack());
        links.push(([&signer.0.sign(&packed).to_bytes()[..], &packed].concat(), body));
        Self(links)
    }

    /// What it says of its last key, whoever may have signed it.
    pub fn claim(&self) -> Body {
        let mut claim = Body::unlimited();
        self.0.iter().for_each(|(_, body)| claim.descend(body));
        claim
    }

    pub(super) fn last(&self) -> Option<&Body> {
        self.0.last().map(|(_, body)| body)
    }

    /// The key that claims to have signed the last body.
    pub(super) fn sender(&self) -> Option<PublicKey> {
        self.0.iter().nth_back(1)?.1.public_key()
    }

    /// Its body, if it has just one and this key has signed that.
    pub(super) fn only_body_by(&self, signer: &PublicKey) -> Option<&Body> {
        let [(signed, body)] = &self.0[..] else { return None };
        signs(signer, signed).then_some(body)
    }

    /// Whether it is two bodies that a key has signed about itself.
    pub(super) fn is_about_itself(&self) -> bool {
        let own = |(signed, body): &(Vec<u8>, Body)| {
            body.public_key().is_some_and(|key| Some(key) == self.sender() && signs(&key, signed))
        };
        self.0.len() == 2 && self.0.iter().all(own)
    }
}

fn signs(key: &PublicKey, signed: &[u8]) -> bool {
    let (Ok(key), Some((signature, body))) =
        (VerifyingKey::from_bytes(key), signed.split_first_chunk())
    else {
        return false;
    };
    key.verify_strict(body, &Signature::from_bytes(signature)).is_ok()
}

/// Whom a node trusts.
#[derive(Clone, Debug, Default)]
pub struct Trust {
    allowed: BTreeMap<Vec<u8>, Body>,
    denied: BTreeSet<PublicKey>,
}

impl Trust {
    /// Adds a root, and tells whether it is new.
    pub fn allow(&mut self, root: Body) -> bool {
        self.allowed.insert(root.pack(), root).is_none()
    }

    /// Revokes a key, and tells whether that is new.
    pub fn deny(&mut self, key: PublicKey) -> bool {
        self.denied.insert(key)
    }

    pub(super) fn roots(&self) -> impl Iterator<Item = &Body> {
        self.allowed.values()
    }

    pub(super) fn denied(&self) -> &BTreeSet<PublicKey> {
        &self.denied
    }

    /// The last body, with the rights that all before it leave, if a root vouches for the chain and
    /// `wanted` accepts those rights.
    pub fn verify(
        &self,
        chain: &Chain,
        now: f64,
        wanted: impl Fn(&Limits) -> Result<(), Refusal>,
    ) -> Result<Body, Refusal> {
        let mut refusal = Refusal::Untrusted;
        for root in self.roots() {
            let checked = |body: Body| body.check(now).and(wanted(&body.limits)).map(|()| body);
            match self.follow(root, chain).and_then(checked) {
                Ok(body) => return Ok(body),
                Err(cause) => refusal = refusal.max(cause),
            }
        }
        Err(refusal)
    }

    fn follow(&self, root: &Body, chain: &Chain) -> Result<Body, Refusal> {
        let denied = |body: &Body| body.public_key().is_some_and(|key| self.denied.contains(&key));
        let (mut current, mut spoiled) = (Body::unlimited(), denied(root));
        current.descend(root);
        for (place, (signed, body)) in chain.0.iter().enumerate() {
            if !current.public_key().is_some_and(|key| signs(&key, signed)) {
                return Err(Refusal::Untrusted);
            }
            current.descend(body);
            // A last body signs nothing, so a revoked node could name any key in it.
            let signs_next = place + 1 < chain.0.len();
            if denied(body) {
                spoiled = true;
            } else if spoiled
                && signs_next
                && let Some(entry) = self.roots().find(|entry| entry.key == body.key)
            {
                current.restrict(entry);
                spoiled = false;
            }
        }
        if spoiled { Err(Refusal::Denylisted) } else { Ok(current) }
    }
}
