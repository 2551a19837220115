//! From an address and the back-end flags to a stream.

use std::path::Path;

use ackline::{Result, Stream, driver::Address};
use ackline_crypto::Encryption;
use ackline_openmsi::{Config, Role};

use crate::args::{Backend, Keys, Sides, Target};

/// What one stream of a command has for itself, beside the flags that all share.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub role: Role,
    pub config: Option<&'a Path>,
    pub options: &'a [String],
    pub key_file: Option<&'a Path>,
    pub node: Option<&'a Path>,
}

impl Side<'_> {
    pub fn of(role: Role) -> Self {
        Self { role, config: None, options: &[], key_file: None, node: None }
    }
}

impl Sides {
    pub fn source(&self) -> Side<'_> {
        Side {
            role: Role::Consumer,
            config: self.source_config.as_deref(),
            options: &self.source_option,
            key_file: self.source_key_file.as_deref(),
            node: self.source_node.as_deref(),
        }
    }

    pub fn dest(&self) -> Side<'_> {
        Side {
            role: Role::Producer,
            config: self.dest_config.as_deref(),
            options: &self.dest_option,
            key_file: self.dest_key_file.as_deref(),
            node: self.dest_node.as_deref(),
        }
    }
}

impl Keys {
    fn encryption(&self, side: &Side<'_>) -> Encryption {
        let (key_file, node) = match (side.key_file, side.node) {
            (None, None) => (self.key_file.as_deref(), self.node.as_deref()),
            own => own,
        };
        Encryption {
            key_file: key_file.map(Path::to_owned),
            node: node.map(Path::to_owned),
            allow_plaintext: self.allow_plaintext,
            key_topic: self.key_topic.clone(),
            brokers: None,
            key_wait: self.key_wait,
            later_key_wait: self.later_key_wait,
            serve_for: self.serve_for,
        }
    }
}

impl Backend {
    /// A stream that is administered, or both read and written.
    pub fn stream(&self, address: &str) -> Result<Stream> {
        self.side(address, &Side::of(Role::Either))
    }

    pub fn reading(&self, address: &str) -> Result<Stream> {
        self.side(address, &Side::of(Role::Consumer))
    }

    pub fn writing(&self, address: &str) -> Result<Stream> {
        self.side(address, &Side::of(Role::Producer))
    }

    pub fn side(&self, address: &str, side: &Side<'_>) -> Result<Stream> {
        let (address, encryption) = self.settings(address, side)?;
        Ok(encryption.open(address)?.with_connect_timeout(self.connect_timeout))
    }

    /// The nearer a setting is to the stream, the more it counts: first the files, then the
    /// address's query, then `-X`, and each time a side's own over the common one.
    pub fn settings(&self, address: &str, side: &Side<'_>) -> Result<(Address, Encryption)> {
        let mut encryption = self.keys.encryption(side);
        let files = self.config.as_deref().into_iter().chain(side.config);
        let mut address = encryption.configure(address, files, side.role)?;
        for pair in self.options.iter().chain(side.options) {
            address.options.set_pair(pair)?;
        }
        Ok((address, encryption))
    }

    /// A second stream to write to, such as that of dead letters or results.
    pub fn beside(
        &self,
        first: &str,
        address: &str,
        config: Option<&Path>,
        options: &[String],
    ) -> Result<Stream> {
        self.near(first, address, &Side { config, options, ..Side::of(Role::Producer) })
    }

    /// A second stream, which is encrypted as `first` is. It gets the options of `first` only if it
    /// is on the same broker, since they may be credentials.
    pub fn near(&self, first: &str, address: &str, side: &Side<'_>) -> Result<Stream> {
        if self.same_broker(first, address, side)? {
            return self.side(address, side);
        }
        let (own, mut encryption) = self.settings(first, side)?;
        encryption.brokers = Some(own).filter(|own| own.scheme == "kafka").or(encryption.brokers);
        Ok(encryption.apply(Stream::new(address)?)?.with_connect_timeout(self.connect_timeout))
    }

    /// Gives the encryption of the flags to a stream that has no address.
    pub fn encrypt(&self, stream: Stream) -> Result<Stream> {
        let (_, encryption) = self.settings("file:///", &Side::of(Role::Consumer))?;
        encryption.apply(stream)
    }

    pub fn has_options(&self) -> bool {
        self.config.is_some() || !self.options.is_empty()
    }

    /// Whether one set of options suits both addresses.
    pub fn same_broker(&self, one: &str, other: &str, side: &Side<'_>) -> Result<bool> {
        let mut files = self.config.as_deref().into_iter().chain(side.config);
        let config = files.find_map(|file| Config::detect(file).transpose()).transpose()?;
        let meant = |text: &str| match &config {
            Some(config) => config.address(text).parse(),
            None => text.parse(),
        };
        Ok(broker(&meant(one)?) == broker(&meant(other)?))
    }
}

/// After the schemes of the cloud queues stands a name, and no host.
fn broker(address: &Address) -> (&str, Option<&str>, bool) {
    let Address { scheme, host, path, .. } = address;
    let hosted = !["sqs", "sns", "pubsub"].contains(&&**scheme);
    (scheme, hosted.then_some(host), scheme.is_empty() && path.starts_with("arn:"))
}

impl Target {
    pub fn open(&self) -> Result<Stream> {
        self.backend.stream(&self.stream)
    }
}
