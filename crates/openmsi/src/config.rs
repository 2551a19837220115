//! What a config file means to ackline.

use std::{
    env, fmt, fs,
    path::{Path, PathBuf},
};

use ackline::{Error, Options, Result, Stream, driver::Address};

use crate::sections::{Section, Sections};

/// Options that do not reach the Kafka driver. OpenMSIStream itself takes the first kind. The
/// others tune batching, retries and commits, which the engine does in a way that loses nothing.
pub const LEFT_OUT: &[&str] = &[
    "key.serializer",
    "value.serializer",
    "key.deserializer",
    "value.deserializer",
    "group.id",
    "auto.offset.reset",
    "enable.auto.commit",
    "auto.commit.enable",
    "auto.commit.interval.ms",
    "enable.auto.offset.store",
    "enable.partition.eof",
    "allow.auto.create.topics",
    "acks",
    "request.required.acks",
    "enable.idempotence",
    "enable.gapless.guarantee",
    "retries",
    "message.send.max.retries",
    "max.in.flight",
    "max.in.flight.requests.per.connection",
    "message.timeout.ms",
    "delivery.timeout.ms",
    "delivery.report.only.error",
    "linger.ms",
    "queue.buffering.max.ms",
    "queue.buffering.max.messages",
    "queue.buffering.max.kbytes",
];

/// What a stream is opened for, which decides the section that is laid over `[broker]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Writing: `[producer]`.
    Producer,
    /// Reading: `[consumer]`.
    Consumer,
    /// Not known yet: both sections, which must then agree on the broker and the credentials.
    Either,
    /// Heartbeats: `[heartbeat]`, which stands alone if it names brokers of its own.
    Heartbeat,
}

/// An OpenMSIStream config file.
#[derive(Clone)]
pub struct Config {
    path: PathBuf,
    sections: Sections,
}

impl Config {
    /// Reads the file at a path, or of a name. A name with no dot gets `.config`, and is sought in
    /// the working folder and then in `OPENMSISTREAM_CONFIG_FILE_DIR`.
    pub fn load(name: &Path) -> Result<Self> {
        Self::detect(name)?.ok_or_else(|| {
            Error::usage(format!("{} has no sections", name.display()))
                .remedy("Put the broker's options under a line [broker]")
        })
    }

    /// Like [`load`](Self::load), but a file with no sections, such as kcat's, gives `None`.
    /// So does a pipe, which could not be read a second time.
    pub fn detect(name: &Path) -> Result<Option<Self>> {
        let path = find(name);
        if path.metadata().is_ok_and(|found| !found.is_file()) {
            return Ok(None);
        }
        let text = fs::read_to_string(&path)
            .map_err(|error| Error::usage(format!("cannot read {}: {error}", path.display())))?;
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        if !text.lines().any(|line| line.trim_start().starts_with('[')) {
            return Ok(None);
        }
        let sections = Sections::parse(&text).map_err(|error| error.context(path.display()))?;
        Ok(Some(Self { path, sections }))
    }

    /// Where the file was found.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The address that `stream` means beside this file: a bare name is a topic on its brokers.
    pub fn address(&self, stream: &str) -> String {
        let place = stream.split('?').next().unwrap_or_default();
        if place.contains(':') { stream.to_owned() } else { format!("kafka:///{stream}") }
    }

    /// The Kafka options for a role, `bootstrap.servers` among them.
    pub fn options(&self, role: Role) -> Result<Options> {
        let mut options = Options::default();
        for (name, value) in self.properties(role)? {
            if !LEFT_OUT.contains(&name.as_str()) {
                options.set(&name, &value).map_err(|error| self.blame(error))?;
            }
        }
        Ok(options)
    }

    /// The stream at a topic or an address, whose own options win over the file's.
    pub fn stream(&self, stream: &str, role: Role) -> Result<Stream> {
        let address = self.address(stream);
        let mut options = self.options(role)?;
        options.merge(address.parse::<Address>()?.options);
        Stream::with_options(&address, options)
    }

    /// Every option for a role as OpenMSIStream would see it, `group.id` and the serializers too.
    pub fn properties(&self, role: Role) -> Result<Section> {
        let section = |title| self.sections.section(title).map_err(|error| self.blame(error));
        let own = match role {
            Role::Producer => section("producer")?,
            Role::Consumer => section("consumer")?,
            Role::Heartbeat => section("heartbeat")?,
            Role::Either => return self.for_both(),
        };
        // One cluster's credentials must not go to another.
        if role == Role::Heartbeat && own.contains_key("bootstrap.servers") {
            return Ok(own);
        }
        let mut properties = section("broker")?;
        properties.extend(own);
        if properties.is_empty() {
            return Err(self.blame(Error::usage("there is no [broker] section with options")));
        }
        Ok(properties)
    }

    fn for_both(&self) -> Result<Section> {
        let mut both = self.properties(Role::Consumer)?;
        let connects = |name: &str| {
            let starts = ["bootstrap.", "metadata.broker.", "security.", "sasl.", "ssl."];
            starts.iter().any(|start| name.starts_with(start))
        };
        for (name, value) in self.properties(Role::Producer)? {
            if both.get(&name).is_some_and(|other| *other != value) && connects(&name) {
                let text = format!("[producer] and [consumer] differ in `{name}`");
                let remedy = "Use a file with only the section that is meant";
                return Err(self.blame(Error::usage(text).remedy(remedy)));
            }
            both.insert(name, value);
        }
        Ok(both)
    }

    /// The config file of the KafkaCrypto node, if there is a `[kafkacrypto]` section.
    pub fn node(&self) -> Result<Option<PathBuf>> {
        if !self.sections.has("kafkacrypto") {
            return Ok(None);
        }
        let get = |name| self.sections.get("kafkacrypto", name).map_err(|error| self.blame(error));
        let beside = self.path.parent().unwrap_or(Path::new(""));
        let places: Vec<_> = match (get("config_file")?, get("node_id")?) {
            (Some(file), _) => vec![PathBuf::from(&file), beside.join(&file)],
            (None, Some(id)) => (shared_folder().into_iter())
                .chain([beside.to_owned(), PathBuf::new()])
                .map(|folder| folder.join(&id).join(format!("{id}.config")))
                .collect(),
            // Going on would send in the clear what was meant to be encrypted.
            (None, None) => {
                let text = "[kafkacrypto] has neither `node_id` nor `config_file`";
                return Err(self.blame(Error::usage(text)));
            }
        };
        if let Some(found) = places.iter().find(|place| place.is_file()) {
            return Ok(Some(found.clone()));
        }
        let mut places: Vec<_> = places.iter().map(|place| place.display().to_string()).collect();
        places.dedup();
        let text = format!("the KafkaCrypto node is not at {}", places.join(" or "));
        let remedy = "Put the node's folder beside this file, or give its path as `config_file`";
        Err(self.blame(Error::usage(text).remedy(remedy)))
    }

    fn blame(&self, error: Error) -> Error {
        error.context(self.path.display())
    }
}

fn shared_folder() -> Option<PathBuf> {
    env::var_os("OPENMSISTREAM_CONFIG_FILE_DIR").filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// The first place at which there is something, or else the name as it was given.
fn find(name: &Path) -> PathBuf {
    let full = name.with_extension(name.extension().unwrap_or("config".as_ref()));
    let shared = shared_folder().map(|folder| folder.join(&full));
    let mut places = [name.to_owned(), full].into_iter().chain(shared);
    places.find(|place| place.exists() && !place.is_dir()).unwrap_or_else(|| name.to_owned())
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Config({})", self.path.display())
    }
}
