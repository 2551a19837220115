//! A root of trust, which makes nodes and revokes them.

use std::{
    fmt,
    path::{Path, PathBuf},
    time::Duration,
};

use ackline::{Error, ErrorKind, Record, Result, Stream, WriterOptions};
use base64::{Engine, engine::general_purpose::STANDARD};
use zeroize::Zeroizing;

use super::{
    chain::{
        ANYTHING, Body, Chain, DENYLIST, ENCRYPT, Limits, PublicKey, REQUEST, SUBSCRIBE, Signatory,
    },
    config::Config,
    lists, now,
    pack::{bin, list, pack},
    site,
};
use crate::secret::{self, Secret, random};

const TITLE: &str = "ackline-root 1";

/// What a node may do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// Write and read.
    #[default]
    Both,
    /// Write, and hand out its keys.
    Writer,
    /// Ask for keys, and read.
    Reader,
}

/// The settings of a new node.
#[derive(Clone, Debug, Default)]
pub struct NodeSpec {
    /// What it may do.
    pub role: Role,
    /// The root topics that it may use, or patterns that start with `^`. None means all.
    pub topics: Vec<String>,
    /// How long its chain holds. By default it does not expire.
    pub valid_for: Option<Duration>,
    /// The Kafka brokers to name in its config, as `host:port` with commas between.
    pub brokers: Option<String>,
}

impl NodeSpec {
    /// Refuses what [`Root::provision`] would refuse, and changes nothing.
    pub fn check(&self, folder: &Path, id: &str) -> Result<()> {
        let plain = |letter: char| letter.is_ascii_alphanumeric() || "._-".contains(letter);
        let reserved = id.starts_with('.') || id.eq_ignore_ascii_case("default");
        if id.is_empty() || id.len() > 200 || reserved || !id.chars().all(plain) {
            return Err(Error::usage(format!("{id:?} cannot be the name of a node"))
                .remedy("Use letters, digits, dots, underscores and hyphens"));
        }
        for topic in &self.topics {
            if topic.starts_with('^') {
                fancy_regex::Regex::new(topic).map_err(|cause| {
                    Error::usage(format!("`{topic}` is not a regular expression: {cause}"))
                })?;
            } else if topic.is_empty() || topic.contains('.') || !topic.chars().all(plain) {
                return Err(Error::usage(format!("{topic:?} is not a root topic")).remedy(
                    "Topics that agree up to the first dot share their keys, so give only that \
                     part, or a pattern that starts with ^",
                ));
            }
        }
        let host = |letter: char| plain(letter) || ":,[]".contains(letter);
        if self.brokers.as_ref().is_some_and(|all| all.is_empty() || !all.chars().all(host)) {
            return Err(Error::usage("the list of brokers is malformed")
                .remedy("Write it as host:port, with commas between brokers"));
        }
        if folder.join(id).symlink_metadata().is_ok() {
            let text = format!("{} exists already", folder.join(id).display());
            return Err(Error::new(ErrorKind::Conflict, text)
                .remedy("Choose another name: a node holds the keys of all that it has written"));
        }
        Ok(())
    }

    fn certificate(&self, key: &PublicKey) -> Body {
        let usages: &[&str] = match self.role {
            Role::Both => &[ENCRYPT, REQUEST, SUBSCRIBE],
            Role::Writer => &[ENCRYPT],
            Role::Reader => &[REQUEST, SUBSCRIBE],
        };
        let mut limits = Limits { pathlen: Some(1), ..Limits::of(&[ANYTHING], usages) };
        if !self.topics.is_empty() {
            limits.topics = Some(self.topics.clone());
        }
        Body::new(expiry(self.valid_for), limits, key)
    }
}

fn expiry(valid_for: Option<Duration>) -> f64 {
    valid_for.map_or(0.0, |life| now() + life.as_secs_f64())
}

/// The secret that signs a site's nodes. No reader or writer needs it.
pub struct Root(Signatory);

impl Root {
    /// Makes a root, in a new file for this user alone.
    pub fn create(path: impl AsRef<Path>) -> Result<Self> {
        let seed = Secret::new(random());
        let root = Self(Signatory::from_seed(&seed));
        let (public, encoded) =
            (hex::encode(root.public_key()), Zeroizing::new(STANDARD.encode(seed.as_slice())));
        let text = Zeroizing::new(format!("{TITLE}\n{public} {}\n", *encoded));
        secret::create_folder(secret::folder_of(path.as_ref()))?;
        secret::create(path.as_ref(), text.as_bytes())?;
        Ok(root)
    }

    /// The root in a folder's `root.secret`, which is made if it is missing.
    pub fn of_folder(folder: &Path) -> Result<Self> {
        let path = folder.join("root.secret");
        if path.symlink_metadata().is_err() {
            match Self::create(&path) {
                Err(error) if error.kind() == ErrorKind::Conflict => {}
                made => {
                    let path = path.display();
                    return made.inspect(|_| {
                        tracing::info!(
                            "made the root {path}; it makes nodes, so keep it apart from them"
                        );
                    });
                }
            }
        }
        Self::open(path)
    }

    /// Reads a root's file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bytes = secret::read("the root", path)?;
        let read = || {
            let text = str::from_utf8(&bytes).ok()?.trim_start_matches('\u{feff}').trim();
            let (public, encoded) = text.strip_prefix(TITLE)?.trim().split_once(' ')?;
            let seed = Zeroizing::new(STANDARD.decode(encoded.trim()).ok()?);
            let root = Self(Signatory::from_seed(seed[..].try_into().ok()?));
            hex::encode(root.public_key()).eq_ignore_ascii_case(public).then_some(root)
        };
        secret::warn_if_exposed(path);
        read().ok_or_else(|| {
            Error::usage(format!("{} is damaged, or is not the file of a root", path.display()))
        })
    }

    /// The key that its nodes trust.
    pub fn public_key(&self) -> PublicKey {
        self.0.public_key()
    }

    /// Makes a node in the new folder `folder/id`, and gives the path of its config.
    pub fn provision(&self, folder: &Path, id: &str, spec: &NodeSpec) -> Result<PathBuf> {
        spec.check(folder, id)?;
        let signer = Signatory::from_seed(&Secret::new(random()));
        let chain = Chain::default().extended(&self.0, spec.certificate(&signer.public_key()));
        let root = Body::new(0.0, Limits::default(), &self.public_key());
        let (root, chain) = (STANDARD.encode(root.pack()), STANDARD.encode(chain.pack()));
        let brokers = spec.brokers.as_ref().map_or(String::new(), |brokers| {
            format!("bootstrap_servers : {brokers}\nsecurity_protocol : PLAINTEXT\n")
        });
        let config = format!(
            "[DEFAULT]\nnode_id : {id}\n\n\
             [{id}]\ncryptokey : file#{id}.crypto\nratchet : file#{id}.seed\n\n\
             [{id}-allowlist]\nrot0 : base64#{root}\n\n\
             [{id}-chains]\nchain0 : base64#{chain}\n\n\
             [{id}-kafka]\n{brokers}\n\
             [{id}-kafka-crypto-consumer]\nauto_offset_reset : earliest\n"
        );
        let secrets = list([bin(signer.0.to_keypair_bytes())]);
        let identity = [2.into(), secrets, bin(random::<32>()), false.into(), list([1.into()])];
        let files = [
            ("crypto", pack(&list(identity))),
            ("seed", pack(&list([0.into(), bin(random::<32>())]))),
            // Last, since a node without it is plainly unfinished.
            ("config", config.into_bytes()),
        ];
        let stem = folder.join(id).join(id);
        secret::create_folder(&folder.join(id))?;
        for (ending, bytes) in files {
            secret::create(&stem.with_added_extension(ending), &Zeroizing::new(bytes))?;
        }
        Ok(stem.with_added_extension("config"))
    }

    /// Gives a node that this root has made a new end, or none, with the rights that it had. It needs
    /// only the node's config, which it rewrites.
    pub fn renew(&self, node: &Path, valid_for: Option<Duration>) -> Result<()> {
        let config = Config::load(node)?;
        let ours = |(_, packed): (&str, Vec<u8>)| {
            let body = Chain::parse(&packed).ok()?.only_body_by(&self.public_key())?.clone();
            Some((packed, body))
        };
        let Some((old, mut body)) = config.entries("-chains")?.into_iter().find_map(ours) else {
            return Err(Error::usage(format!("node {} was not made by this root", config.id)));
        };
        body.expiry = expiry(valid_for);
        let new = Chain::default().extended(&self.0, body).pack();
        let bytes = secret::read("the node's config", &config.path)?;
        let text = String::from_utf8_lossy(&bytes);
        let text = Zeroizing::new(text.replace(&STANDARD.encode(old), &STANDARD.encode(new)));
        secret::replace(&config.path, text.as_bytes())
    }

    /// Tells the nodes on a cluster to give a node no more keys, and to take none from it. `node` is
    /// its public key in hexadecimal, or else its config or folder. Gives that key.
    pub async fn revoke(&self, node: &Path, cluster: &Stream) -> Result<String> {
        let Some(brokers) = cluster.address().filter(|address| address.scheme == "kafka") else {
            return Err(Error::usage("a revocation goes to a Kafka cluster")
                .remedy("Give its address as kafka://host:9092"));
        };
        let key = named_key(node)?;
        let message = Body::listing(DENYLIST, &Body::new(0.0, Limits::default(), &key));
        let message = Chain::default().extended(&self.0, message).pack();
        let mut brokers = brokers.clone();
        // A node that first starts next year must still learn of it.
        brokers.options.set("create.retention.ms", "-1")?;
        let list = site::first_partition(&brokers, "denylist")?;
        let list = list.with_connect_timeout(cluster.connect_timeout());
        let before = list.info().await;
        let list = site::made(list).await?;
        let writer = list.writer(WriterOptions::default()).await?;
        writer.send(Record::new(message).key(key.to_vec())).await?;
        writer.close().await?;
        match before.as_ref().map(|info| info.details.get("retention.ms")) {
            Ok(Some(kept)) if kept != "-1" => tracing::warn!(
                "the topic `denylist` has retention.ms={kept}, and a node that is off for longer \
                 will not learn of this; set it to -1"
            ),
            // Nodes that run look for a missing list only now and then.
            Err(error) if error.kind() == ErrorKind::NotFound => {
                tokio::time::sleep(lists::LOOK_EVERY + Duration::from_secs(2)).await;
            }
            _ => {}
        }
        Ok(hex::encode(key))
    }
}

fn named_key(node: &Path) -> Result<PublicKey> {
    let digits = node.to_str().filter(|_| !node.exists());
    if let Some(key) = digits.and_then(|digits| hex::FromHex::from_hex(digits).ok()) {
        return Ok(key);
    }
    let config = Config::load(node)?;
    let chains = config.entries("-chains")?;
    (chains.iter().find_map(|(_, packed)| Chain::parse(packed).ok()?.claim().public_key()))
        .ok_or_else(|| config.wrong("-chains", "chain0", "is missing or damaged"))
}

impl fmt::Debug for Root {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Root({})", hex::encode(self.public_key()))
    }
}
