//! A node: its identity, whom it trusts, and its secrets.

use std::{fmt, path::Path, sync::Arc};

use ackline::{Error, ErrorKind, Result, driver::Address};
use parking_lot::RwLock;
use rmpv::Value;
use zeroize::Zeroizing;

use super::{
    chain::{Body, Chain, ENCRYPT, PublicKey, Refusal, Signatory, Trust},
    config::Config,
    envelope::{self, Index},
    exchange::Sender,
    now,
    pack::{bin, classical, fixed, list, pack, text, unpack, unpack_list},
    vault::{Origin, Vault},
};
use crate::secret::{self, Secret};

/// The root that KafkaCrypto trusts in a node that it makes by itself. Its secret is published.
const TEMPORARY_ROOT: &str = "1a13b0aecdd6751c7dfa43e43284326ad01dbc20a8a00b1566092ab0a542620f";

const DAY: f64 = 86_400.0;

/// A KafkaCrypto node. Any number of readers, writers and processes may use one at once.
///
/// Its config and its signing key are only read. A writer steps its seed, and all else that it must
/// keep goes into the folder `<node>.keys` beside its config.
pub struct Node {
    pub(super) config: Config,
    pub(super) vault: Vault,
    pub(super) trust: RwLock<Trust>,
    /// Those that end in its key.
    pub(super) chains: RwLock<Vec<Chain>>,
    pub(super) legacy: bool,
    /// For how many seconds a request or a reply holds.
    pub(super) max_age: f64,
    /// For how many seconds a writer uses one secret.
    pub(super) key_life: f64,
    signer: Signatory,
    separator: String,
}

/// What the `.crypto` file holds.
struct Identity {
    signer: Signatory,
    store_key: Secret,
    legacy: bool,
    exchanges_plainly: bool,
}

impl Identity {
    fn parse(packed: &[u8]) -> Option<Self> {
        let fields = unpack_list(packed)?;
        let (secrets, store_key, rest) = match &fields[..] {
            [secret, store_key] => (secret, store_key, &[][..]),
            [version, secrets, store_key, rest @ ..] if matches!(version.as_u64(), Some(1 | 2)) => {
                (secrets, store_key, rest)
            }
            _ => return None,
        };
        let pair: Zeroizing<[u8; 64]> =
            (classical(secrets)).or_else(|| secrets.as_array()?.iter().find_map(classical))?.into();
        let versions = rest.get(1).and_then(Value::as_array);
        Some(Self {
            signer: Signatory(ed25519_dalek::SigningKey::from_keypair_bytes(&pair).ok()?),
            store_key: fixed(store_key)?.into(),
            legacy: rest.first().and_then(Value::as_bool).unwrap_or(true),
            exchanges_plainly: versions.is_none_or(|all| all.contains(&1.into())),
        })
    }
}

impl Node {
    /// Reads the node whose config is at `path`, or in that folder under the folder's name.
    pub fn open(path: impl AsRef<Path>) -> Result<Arc<Self>> {
        let config = Config::load(path.as_ref())?;
        let path = config.file("cryptokey")?;
        let identity =
            Identity::parse(&secret::read("the node's key", &path)?).ok_or_else(|| {
                Error::usage(format!("{} is damaged, or has no Ed25519 key", path.display()))
            })?;
        if !identity.exchanges_plainly {
            let text = format!("node {} allows only post-quantum key exchange", config.id);
            return Err(Error::unsupported(text).remedy("Provision a node that allows X25519 too"));
        }
        let folder = config.path.with_extension("keys");
        let node = Self {
            vault: Vault { folder, key: identity.store_key },
            trust: RwLock::default(),
            chains: RwLock::default(),
            legacy: identity.legacy,
            max_age: config.seconds("-crypto", "maxage", DAY)?,
            key_life: config.seconds("", "crypto_ratchet_interval", DAY)?,
            signer: identity.signer,
            separator: config.text("", "topic_separator")?.unwrap_or_else(|| ".".into()),
            config,
        };
        node.load_trust()?;
        Ok(Arc::new(node))
    }

    fn load_trust(&self) -> Result<()> {
        let (config, mut trust) = (&self.config, self.trust.write());
        let bodies = |ending: &str| -> Result<Vec<Body>> {
            let noted =
                self.vault.noted(&ending[1..])?.into_iter().map(|entry| ("an entry", entry));
            let parse = |(name, packed): (&str, Vec<u8>)| {
                Body::parse(&packed).ok_or_else(|| config.wrong(ending, name, "is damaged"))
            };
            config.entries(ending)?.into_iter().chain(noted).map(parse).collect()
        };
        bodies("-allowlist")?.into_iter().for_each(|root| _ = trust.allow(root));
        bodies("-denylist")?
            .iter()
            .filter_map(Body::public_key)
            .for_each(|key| _ = trust.deny(key));
        let given = config.entries("-chains")?.into_iter().map(|(_, packed)| packed);
        let chains = given.chain(self.vault.noted("chains")?).flat_map(|one| Chain::parse(&one));
        let chains: Vec<_> =
            chains.filter(|chain| chain.claim().public_key() == Some(self.public_key())).collect();
        let lacks = |what: &str| {
            Error::usage(format!("node {} has no {what}", config.id))
                .context(config.path.display())
                .remedy("Provision it, as with `ackline keys provision`")
        };
        if trust.roots().next().is_none() {
            return Err(lacks("root of trust"));
        }
        if chains.is_empty() {
            return Err(lacks("chain for its Ed25519 key"));
        }
        *self.chains.write() = chains;
        Ok(())
    }

    /// Its name.
    pub fn id(&self) -> &str {
        &self.config.id
    }

    /// Its config file.
    pub fn path(&self) -> &Path {
        &self.config.path
    }

    /// The key with which it signs.
    pub fn public_key(&self) -> PublicKey {
        self.signer.public_key()
    }

    /// That key in hexadecimal, as logs show it.
    pub fn fingerprint(&self) -> String {
        hex::encode(self.public_key())
    }

    /// The cluster that its config names, if any.
    pub fn brokers(&self) -> Result<Option<Address>> {
        self.config.brokers()
    }

    /// The part of a topic's name that decides its keys and permissions.
    pub(super) fn root_of<'a>(&self, topic: &'a str) -> &'a str {
        topic.split(&self.separator).next().unwrap_or(topic)
    }

    /// The name of a topic of the exchange, which `setting` may change.
    pub(super) fn topic(&self, setting: &str, default: &str) -> Result<String> {
        Ok(self.config.text("", setting)?.unwrap_or_else(|| default.to_owned()))
    }

    /// The longest-lived of its chains that allows a usage on a root.
    pub(super) fn chain_for(&self, root: &str, usage: &str) -> Result<Chain, Refusal> {
        let (mut best, now) = (Err(Refusal::Malformed), now());
        for chain in self.chains.read().iter() {
            let claim = chain.claim();
            let end = if claim.expiry == 0.0 { f64::INFINITY } else { claim.expiry };
            // A node need not trust its own root, so no other refusal counts. Writers judge readers.
            let revoked = self.trust.read().verify(chain, now, |_| Ok(())).err();
            let revoked =
                revoked.filter(|refusal| (*refusal, usage) == (Refusal::Denylisted, ENCRYPT));
            match (
                revoked
                    .map_or(Ok(()), Err)
                    .and(claim.check(now))
                    .and(claim.limits.may_sign())
                    .and(claim.limits.grant(Some(root), usage)),
                &best,
            ) {
                (Ok(()), Ok((longest, _))) if *longest >= end => {}
                (Ok(()), _) => best = Ok((end, chain.clone())),
                (Err(refusal), Err(_)) => best = Err(refusal),
                (Err(_), Ok(_)) => {}
            }
        }
        best.map(|(_, chain)| chain)
    }

    pub(super) fn refused(&self, action: &str, root: &str, refusal: Refusal) -> Error {
        let text = format!("node {} may not {action} the keys of `{root}`: {refusal}", self.id());
        Error::new(ErrorKind::Denied, text).remedy(match refusal {
            Refusal::Expired => "Have it renewed, as with `ackline keys renew`",
            _ => "Provision a node that may",
        })
    }

    pub(super) fn sender<'a>(&'a self, chain: &'a Chain) -> Sender<'a> {
        Sender { signer: &self.signer, chain, expiry: now() + self.max_age }
    }

    /// What a reader, a writer or a server does first. It waits for the disk.
    pub(super) fn prepare(&self) -> Result<()> {
        let public =
            |root: &Body| root.public_key().is_some_and(|key| hex::encode(key) == TEMPORARY_ROOT);
        if self.trust.read().roots().any(public) {
            tracing::warn!(
                "node {} trusts KafkaCrypto's temporary root, whose secret is published, so anybody \
                 can get its keys; take that root out of its allowlist",
                self.id()
            );
        }
        self.keep_old_secrets(&self.config)
    }

    /// KafkaCrypto drops its old secrets after a week. It waits for the disk.
    pub(super) fn keep_old_secrets(&self, config: &Config) -> Result<()> {
        (self.old_secrets(config)?.iter())
            .try_for_each(|(root, index, secret)| self.vault.put(Origin::Own, root, index, secret))
    }

    /// The secrets that KafkaCrypto itself has left in the config.
    fn old_secrets(&self, config: &Config) -> Result<Vec<(String, Index, Secret)>> {
        let Some(wrapped) = config.bytes("-crypto", "oldkeys")? else { return Ok(Vec::new()) };
        let entry = |entry: &Value| match &entry.as_array()?[..] {
            [root, index, secret, ..] => {
                Some((text(root)?.to_owned(), pack(index), fixed(secret)?.into()))
            }
            _ => None,
        };
        let read = || {
            let all = unpack(&envelope::unwrap(&self.vault.key, &wrapped)?)?;
            let found = all.as_map()?.iter().find(|(name, _)| text(name) == Some("pgens"));
            found.map_or(Some(Vec::new()), |(_, all)| all.as_array()?.iter().map(entry).collect())
        };
        read().ok_or_else(|| config.wrong("-crypto", "oldkeys", "is damaged"))
    }

    /// The ratchet's next step, with its secret.
    fn seed(&self, path: &Path) -> Result<(u64, Secret)> {
        let seed = match unpack_list(&secret::read("the node's seed", path)?).as_deref() {
            Some([step, seed]) => step.as_u64().filter(|step| *step < u64::MAX).zip(fixed(seed)),
            _ => None,
        };
        let damaged = || Error::usage(format!("the seed {} is damaged", path.display()));
        seed.map(|(step, seed)| (step, seed.into())).ok_or_else(damaged)
    }

    /// Its secrets for a root from the ratchet's last so many steps. It waits for the disk.
    pub(super) fn latest_secrets(&self, root: &str, steps: u64) -> Vec<(Index, Secret)> {
        let next = self.config.file("ratchet").and_then(|path| self.seed(&path));
        let next = next.map_or(0, |(step, _)| step);
        let kept = |step| {
            let index = envelope::key_index(&self.public_key(), step);
            self.vault.get(Origin::Own, root, &index).ok()?.map(|secret| (index, secret))
        };
        (next.saturating_sub(steps)..next).filter_map(kept).collect()
    }

    /// Steps the ratchet for a new secret, which is synced before it is given. It waits for the disk.
    pub(super) fn mint(&self, root: &str) -> Result<(Index, Secret)> {
        let path = self.config.file("ratchet")?;
        let _lock = secret::lock(&path)?;
        let (step, seed) = self.seed(&path)?;
        let index = envelope::key_index(&self.public_key(), step);
        let secret = envelope::topic_secret(&seed, root);
        // A crash in between makes the next writer take the same secret, with salts of its own.
        self.vault.put(Origin::Own, root, &index, &secret)?;
        let next = list([(step + 1).into(), bin(envelope::ratchet(&seed))]);
        // A running KafkaCrypto that wrote to a replaced file would repeat nonces after a restart.
        secret::overwrite(&path, &Zeroizing::new(pack(&next)))?;
        // If the seed was made anew, this index may have a secret already, which readers may hold.
        let kept = self.vault.get(Origin::Own, root, &index)?;
        Ok((index, kept.unwrap_or(secret)))
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Node({})", self.path().display())
    }
}
