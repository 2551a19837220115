//! The choice of encryption for a stream.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use ackline::{Error, Options, Result, Stream, driver::Address};
use ackline_openmsi::{Config, Role};

use crate::{
    KeyFile,
    kafkacrypto::{KafkaCrypto, Node},
};

/// How a stream is encrypted. By default it is not.
#[derive(Clone, Debug)]
pub struct Encryption {
    /// A [key file](KeyFile).
    pub key_file: Option<PathBuf>,
    /// A KafkaCrypto node: its config file, or the folder that holds it.
    pub node: Option<PathBuf>,
    /// A reader hands over what was stored with no encryption, though anybody may have written it.
    pub allow_plaintext: bool,
    /// KafkaCrypto: the topic whose keys apply, for a copy under another name. By default it is the
    /// stream's own name.
    pub key_topic: Option<String>,
    /// KafkaCrypto: where keys are exchanged for a stream that is not on Kafka. By default it is
    /// where the node's config says.
    pub brokers: Option<Address>,
    /// KafkaCrypto: how long a reader waits for a key that it lacks. The default is 30 s.
    pub key_wait: Duration,
    /// KafkaCrypto: the same after a wait that was in vain, until a key comes. The default is 5 s.
    pub later_key_wait: Duration,
    /// KafkaCrypto: how long a closing writer waits for a first reader to fetch its key. The
    /// default is 5 s.
    pub serve_for: Duration,
}

impl Default for Encryption {
    fn default() -> Self {
        Self {
            key_file: None,
            node: None,
            allow_plaintext: false,
            key_topic: None,
            brokers: None,
            key_wait: Duration::from_secs(30),
            later_key_wait: Duration::from_secs(5),
            serve_for: Duration::from_secs(5),
        }
    }
}

impl Encryption {
    /// The defaults, with a key file.
    pub fn key_file(path: impl Into<PathBuf>) -> Self {
        Self { key_file: Some(path.into()), ..Self::default() }
    }

    /// The defaults, with a KafkaCrypto node.
    pub fn node(path: impl Into<PathBuf>) -> Self {
        Self { node: Some(path.into()), ..Self::default() }
    }

    /// What an address means beside config files, of which a later one counts for more, and the
    /// address's own options for most.
    ///
    /// A file may be kcat's or OpenMSIStream's. Beside the latter a bare name is a Kafka topic, and
    /// its `[kafkacrypto]` section gives these settings their node unless they have one.
    pub fn configure<'a>(
        &mut self,
        address: &str,
        files: impl IntoIterator<Item = &'a Path>,
        role: Role,
    ) -> Result<Address> {
        let (mut address, mut options) = (address.to_owned(), Options::default());
        let chosen = self.node.is_some();
        for file in files {
            let Some(config) = Config::detect(file)? else {
                options.merge(Options::from_file(file)?);
                continue;
            };
            address = config.address(&address);
            let kafka = Address { options: config.options(role)?, ..config.address("").parse()? };
            match address.parse::<Address>()?.scheme == kafka.scheme {
                true => options.merge(kafka.options),
                false => self.brokers = Some(kafka),
            }
            if !chosen && let Some(node) = config.node()? {
                self.node = Some(node);
            }
        }
        let mut address: Address = address.parse()?;
        options.merge(address.options);
        address.options = options;
        Ok(address)
    }

    /// The stream at an address, encrypted. An address that names no Kafka broker, as
    /// `kafka:///topic` does, takes the node's brokers and credentials.
    pub fn open(&self, mut address: Address) -> Result<Stream> {
        if let Some(node) = &self.node
            && address.scheme == "kafka"
            && address.host.is_empty()
            && !address.options.clone().into_iter().any(|(name, _)| names_brokers(&name))
            && let Some(own) = Node::open(node)?.brokers()?
        {
            let given = std::mem::replace(&mut address.options, own.options);
            address.options.merge(given);
        }
        self.apply(Stream::at(address)?)
    }

    /// Reads the key file or the node, and gives the stream its codec.
    pub fn apply(&self, stream: Stream) -> Result<Stream> {
        match (&self.key_file, &self.node) {
            (Some(_), Some(_)) => {
                Err(Error::usage("a stream takes a key file or a KafkaCrypto node, and not both")
                    .remedy("A config with a [kafkacrypto] section names a node too"))
            }
            (Some(path), None) => {
                let codec = KeyFile::open(path)?.allow_plaintext(self.allow_plaintext);
                Ok(stream.with_codec(Arc::new(codec)))
            }
            (None, Some(path)) => {
                let codec = KafkaCrypto::new(Node::open(path)?, self.clone(), &stream);
                Ok(stream.with_codec(Arc::new(codec)))
            }
            (None, None) => Ok(stream),
        }
    }
}

fn names_brokers(option: &str) -> bool {
    matches!(option, "bootstrap.servers" | "metadata.broker.list")
}
