//! An address and its options, and the settings of each kind of client.

use std::collections::BTreeMap;
use std::env;
use std::time::Duration;

use ackline_core::{Address, Error, Options, Result, Shard, SourceSpec};

use crate::ffi::{Entry, Hash, NewTopic, Settings, Token};
use crate::options::admit;

/// What an address says. It holds secrets, so it has no `Debug`.
pub struct Config {
    pub name: String,
    pub hosts: String,
    /// Sorted. Empty for an address that names only the cluster.
    pub topics: Vec<String>,
    pub hash: Hash,
    /// Where a writer sends every message, whatever its key.
    pub partition: Option<u32>,
    pub allow_expired_times: bool,
    pub new_topic: NewTopic,
    /// The user's librdkafka properties.
    properties: BTreeMap<String, String>,
    token: Option<Token>,
    extensions: Vec<String>,
}

/// How often to look for new partitions. librdkafka's five minutes would leave them unread that long.
const REFRESH_MS: u64 = 10_000;

/// The most that one fetch brings. Each message takes several hundred bytes beside its own once it is
/// parsed, and more once it is decompressed, so librdkafka's 50 MiB can grow to gigabytes.
pub const FETCH_BYTES: u64 = 1 << 20;

/// What a member may take to join again, beyond the engine's longest pause.
const POLL_SLACK_MS: u128 = 25_000;

/// The bounds of the interval between polls: librdkafka's own session timeout, and its limit.
const POLL_MS: (u128, u128) = (45_000, 86_400_000);

impl Config {
    pub fn new(address: Address) -> Result<Self> {
        let Address { host, path, mut options, .. } = address;
        let hosts = hosts(host, &mut options)?;
        let topics = topics(&path)?;
        let hashes = "murmur2_random, consistent_random or fnv1a_random, which keep a key in order";
        let mut hash = options.take_with("topic.partitioner", hashes, parse_hash)?;
        hash = options.take_with("partitioner", hashes, parse_hash)?.or(hash);
        let replicas = options.take_with("create.replication.factor", "a count", |count| {
            count.parse().ok().filter(|count| *count > 0)
        })?;
        let mut config = Self {
            name: format!("kafka://{hosts}/{}", topics.join(",")),
            hosts,
            topics,
            hash: hash.unwrap_or(Hash::Murmur2),
            partition: options.take_parsed("partition", "a partition's number")?,
            allow_expired_times: options.take_flag("allow.expired.times")? == Some(true),
            new_topic: NewTopic { replicas, ..NewTopic::default() },
            properties: BTreeMap::new(),
            token: token(&mut options)?,
            extensions: (options.take_with(
                EXTENSIONS,
                "a list of name=value",
                parse_extensions,
            )?)
            .unwrap_or_default(),
        };
        if options.take("sasl.oauthbearer.method").is_some_and(|method| method != "default") {
            return Err(Error::unsupported("ackline does not fetch OAuth tokens by itself")
                .remedy(
                    "Keep a current token in a file, and name it in sasl.oauthbearer.token.file",
                ));
        }
        for (name, value) in options {
            if let Some(setting) = name.strip_prefix("create.") {
                config.new_topic.settings.insert(setting.to_owned(), value);
            } else if admit(&name, &value)? {
                config.properties.insert(name, value);
            }
        }
        config.check_security()?;
        Ok(config)
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.properties.get(name).map(|value| value.trim())
    }

    fn number(&self, name: &str) -> Option<u64> {
        self.get(name)?.parse().ok()
    }

    /// librdkafka ignores credentials and certificates that the protocol does not call for, and would
    /// send in the clear what the user believes to be protected.
    fn check_security(&self) -> Result<()> {
        let secures = |name: &&String| {
            name.starts_with("ssl.") || matches!(name.as_str(), "sasl.username" | "sasl.password")
        };
        let Some(protocol) = self.get("security.protocol") else {
            let token = self.token.as_ref().map(|_| "sasl.oauthbearer.token");
            return match self.properties.keys().find(secures).map(String::as_str).or(token) {
                Some(name) => {
                    Err(Error::usage(format!("option `{name}` does nothing on a plain connection"))
                        .remedy("Set security.protocol to ssl, sasl_ssl or sasl_plaintext"))
                }
                None => Ok(()),
            };
        };
        if !protocol.to_ascii_lowercase().starts_with("sasl") {
            return Ok(());
        }
        let unsigned = self.get("enable.sasl.oauthbearer.unsecure.jwt").is_some();
        match self.get("sasl.mechanisms").or(self.get("sasl.mechanism")) {
            Some("PLAIN" | "SCRAM-SHA-256" | "SCRAM-SHA-512") => Ok(()),
            Some("OAUTHBEARER") if self.token.is_some() || unsigned => Ok(()),
            Some("OAUTHBEARER") => Err(Error::usage("OAUTHBEARER needs a token")
                .remedy("Set sasl.oauthbearer.token or sasl.oauthbearer.token.file")),
            _ => Err(Error::usage(
                "option `sasl.mechanism` must be PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER",
            )),
        }
    }

    /// The one topic of an address that is written to or changed.
    pub fn topic(&self) -> Result<&str> {
        match self.some_topics()? {
            [topic] => Ok(topic),
            _ => Err(Error::usage("only a reader takes several topics").remedy("Name one topic")),
        }
    }

    pub fn some_topics(&self) -> Result<&[String]> {
        if self.topics.is_empty() {
            return Err(Error::usage("the address names no topic")
                .remedy("Write it as kafka://host:9092/topic"));
        }
        Ok(&self.topics)
    }

    pub fn entry(&self, shard: Shard, offset: u64) -> Entry {
        let topic = self.topics[shard.topic as usize].clone();
        Entry { topic, partition: shard.number, offset: offset as i64, epoch: None }
    }

    /// `None` for a partition of another topic.
    pub fn shard(&self, entry: &Entry) -> Option<Shard> {
        let topic = self.topics.binary_search(&entry.topic).ok()? as u32;
        Some(Shard { topic, number: entry.partition })
    }

    /// A partition as errors name it.
    pub fn place(&self, shard: Shard) -> String {
        match &self.topics[..] {
            [_] => format!("partition {}", shard.number),
            topics => format!("partition {} of {}", shard.number, topics[shard.topic as usize]),
        }
    }

    pub fn refresh_interval(&self) -> Duration {
        let millis = self.number("topic.metadata.refresh.interval.ms").filter(|millis| *millis > 0);
        Duration::from_millis(millis.unwrap_or(REFRESH_MS))
    }

    /// The user's own limit on a message.
    pub fn max_message(&self) -> Option<usize> {
        self.number("message.max.bytes").map(|bytes| bytes as usize)
    }

    pub fn fixes_fetch_size(&self) -> bool {
        self.get("fetch.max.bytes").is_some()
    }

    pub fn compresses(&self) -> bool {
        (self.properties.iter()).any(|(name, value)| {
            (name.ends_with("compression.codec") || name.ends_with("compression.type"))
                && !value.eq_ignore_ascii_case("none")
        })
    }

    /// The user's properties win over `defaults`, and `fixed` wins over them.
    fn settings(&self, defaults: &[(&str, &str)], fixed: &[(&str, &str)]) -> Settings {
        let refresh = REFRESH_MS.to_string();
        let mut shared = vec![
            ("client.id", "ackline"),
            ("topic.metadata.refresh.interval.ms", &refresh),
            ("metadata.max.age.ms", "900000"),
            ("socket.keepalive.enable", "true"),
            ("socket.timeout.ms", "30000"),
            // Half of this is also the least time between two first connections.
            ("reconnect.backoff.ms", "20"),
            ("reconnect.backoff.max.ms", "2000"),
            ("enable.metrics.push", "false"),
        ];
        // The OpenSSL that is built in does not know where this system keeps its authorities.
        let told = |name| env::var_os(name).is_some();
        if self.get("ssl.ca.pem").is_none() && !told("SSL_CERT_FILE") && !told("SSL_CERT_DIR") {
            shared.push(("ssl.ca.location", "probe"));
        }
        let given = self.properties.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let always = [("bootstrap.servers", &*self.hosts), ("allow.auto.create.topics", "false")];
        let properties = (shared.into_iter().chain(defaults.iter().copied()))
            .chain(given.chain(always).chain(fixed.iter().copied()))
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .collect();
        Settings { properties, token: self.token.clone(), extensions: self.extensions.clone() }
    }

    pub fn admin(&self) -> Settings {
        self.settings(&[], &[])
    }

    /// `batch` is the most bytes that the topic takes in a batch, and `message` in one message.
    pub fn producer(&self, batch: usize, message: usize) -> Settings {
        let batch = self.number("batch.size").unwrap_or(1_000_000).min(batch as u64).to_string();
        // The sink has checked each message already. librdkafka's own estimate runs a little higher.
        let message = (message + 1000).min(1_000_000_000).to_string();
        self.settings(
            // The engine gathers batches, so waiting here would only add to the wait there.
            &[("linger.ms", "0"), ("topic.metadata.propagation.max.ms", "5000")],
            &[
                ("acks", "all"),
                ("enable.idempotence", "true"),
                ("enable.gapless.guarantee", "true"),
                // The sink keeps the deadline: after its own, librdkafka goes on with later messages.
                ("message.timeout.ms", "0"),
                ("queue.buffering.max.messages", "0"),
                ("queue.buffering.max.kbytes", "2147483647"),
                ("batch.size", &batch),
                ("message.max.bytes", &message),
            ],
        )
    }

    pub fn consumer(&self, spec: &SourceSpec) -> Settings {
        // A broker can keep dead members after a restart, and then waits this long for them to join.
        // librdkafka's five minutes are for programs that do not poll while they work.
        let session = self.number("session.timeout.ms").unwrap_or(0).into();
        let poll = (spec.longest_pause.as_millis() + POLL_SLACK_MS).max(session);
        let poll = poll.clamp(POLL_MS.0, POLL_MS.1).to_string();
        // librdkafka refuses a fetch size below the message size.
        let fetch = FETCH_BYTES.max(self.number("message.max.bytes").unwrap_or(0)).to_string();
        let mut defaults = vec![
            ("check.crcs", "true"),
            ("fetch.max.bytes", &fetch),
            ("queued.min.messages", "20000"),
            ("queued.max.messages.kbytes", "8192"),
            // librdkafka's second would leave a quick reader idle each time that the queue had filled.
            ("fetch.queue.backoff.ms", "5"),
            // A fetch that waits holds up the broker's other partitions, and the news of an end.
            ("fetch.wait.max.ms", if spec.end.is_some() { "10" } else { "100" }),
            ("fetch.error.backoff.ms", "100"),
            ("max.poll.interval.ms", &poll),
        ];
        let mut fixed = vec![
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("auto.offset.reset", "error"),
            ("isolation.level", "read_committed"),
            ("enable.partition.eof", "true"),
        ];
        fixed.extend(spec.group.as_deref().map(|group| ("group.id", group)));
        // Under the newer protocol the broker sets these three.
        if !self.get("group.protocol").is_some_and(|name| name.eq_ignore_ascii_case("consumer")) {
            defaults.extend([
                ("partition.assignment.strategy", "cooperative-sticky"),
                // A killed member holds its partitions this long. Brokers take no less than 6 s.
                ("session.timeout.ms", "10000"),
                ("heartbeat.interval.ms", "500"),
            ]);
        }
        self.settings(&defaults, &fixed)
    }
}

fn hosts(host: String, options: &mut Options) -> Result<String> {
    let option = options.take("bootstrap.servers");
    let option = options.take("metadata.broker.list").or(option);
    let hosts = Some(host).filter(|host| !host.is_empty()).or(option);
    let hosts = hosts.or_else(|| env::var("KAFKA_BOOTSTRAP_SERVERS").ok()).unwrap_or_default();
    // Lists from elsewhere may name each listener's protocol, which `security.protocol` decides.
    let hosts: Vec<_> = (hosts.split([',', ' ']).filter(|host| !host.is_empty()))
        .map(|host| host.trim().split_once("://").map_or(host.trim(), |(_, host)| host))
        .collect();
    if hosts.is_empty() {
        return Err(Error::usage("the address names no broker")
            .remedy("Write it as kafka://host:9092/topic, or set KAFKA_BOOTSTRAP_SERVERS"));
    }
    if !hosts.iter().all(|host| is_host(host)) {
        return Err(Error::usage("the list of brokers is malformed")
            .remedy("Write it as host:port, with commas between brokers"));
    }
    Ok(hosts.join(","))
}

fn is_host(host: &str) -> bool {
    let (name, port) =
        host.rsplit_once(':').filter(|_| !host.ends_with(']')).unwrap_or((host, "1"));
    let plain = |letter: char| letter.is_alphanumeric() || "._-".contains(letter);
    let named = match name.strip_prefix('[').and_then(|name| name.strip_suffix(']')) {
        Some(address) => address.chars().all(|letter| plain(letter) || ":%".contains(letter)),
        None => name.chars().all(plain),
    };
    named && !name.is_empty() && port.parse::<u16>().is_ok_and(|port| port > 0)
}

fn topics(path: &str) -> Result<Vec<String>> {
    let path = path.strip_suffix('/').unwrap_or(path);
    let mut topics = Vec::new();
    for topic in path.split(',').filter(|_| !path.is_empty()) {
        let legal =
            topic.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        if !legal || matches!(topic, "" | "." | "..") || topic.len() > 249 {
            return Err(Error::usage(format!("{topic:?} cannot be the name of a Kafka topic"))
                .remedy("Use up to 249 letters, digits, dots, underscores and hyphens"));
        }
        topics.push(topic.to_owned());
    }
    topics.sort();
    topics.dedup();
    Ok(topics)
}

fn parse_hash(name: &str) -> Option<Hash> {
    match name.strip_suffix("_random").unwrap_or(name) {
        "murmur2" => Some(Hash::Murmur2),
        "consistent" => Some(Hash::Crc32),
        "fnv1a" => Some(Hash::Fnv1a),
        _ => None,
    }
}

fn token(options: &mut Options) -> Result<Option<Token>> {
    match (options.take("sasl.oauthbearer.token"), options.take("sasl.oauthbearer.token.file")) {
        (Some(_), Some(_)) => Err(Error::usage(
            "options `sasl.oauthbearer.token` and `sasl.oauthbearer.token.file` exclude each other",
        )),
        (token, file) => Ok(token.map(Token::Fixed).or(file.map(|path| Token::File(path.into())))),
    }
}

const EXTENSIONS: &str = "sasl.oauthbearer.extensions";

fn parse_extensions(list: &str) -> Option<Vec<String>> {
    let pairs: Option<Vec<_>> = list.split(',').map(|pair| pair.trim().split_once('=')).collect();
    Some(pairs?.into_iter().flat_map(|(name, value)| [name.into(), value.into()]).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(address: &str) -> Result<Config> {
        Config::new(address.parse()?)
    }

    #[test]
    fn the_name_has_sorted_topics_and_no_options() {
        let named = |address| config(address).unwrap().name;
        assert_eq!(named("kafka://a:1,[::1]:2,c/y,x,y/?linger.ms=1"), "kafka://a:1,[::1]:2,c/x,y");
        assert_eq!(named("kafka:///t?bootstrap.servers=SSL://a:1, b:2"), "kafka://a:1,b:2/t");
        assert_eq!(named("kafka://a/t?bootstrap.servers=b"), "kafka://a/t");
    }

    #[test]
    fn a_group_waits_for_a_member_only_as_long_as_it_may_need() {
        for (options, pause, millis) in [
            ("", 20, "45000"),
            ("", 240, "265000"),
            ("", u64::MAX, "86400000"),
            ("session.timeout.ms=90000", 20, "90000"),
            ("max.poll.interval.ms=12000", 20, "12000"),
        ] {
            let spec =
                SourceSpec { longest_pause: Duration::from_secs(pause), ..Default::default() };
            let settings = config(&format!("kafka://a/t?{options}")).unwrap().consumer(&spec);
            let last = settings.properties.iter().rfind(|(name, _)| name == "max.poll.interval.ms");
            assert_eq!(last.unwrap().1, millis, "{options}");
        }
    }

    #[test]
    fn a_mistake_in_the_address_is_named() {
        for (address, cause) in [
            ("kafka://a:x/t", "brokers is malformed"),
            ("kafka://a:99999/t", "brokers is malformed"),
            ("kafka:///t?bootstrap.servers=me:hunter2@a:1", "brokers is malformed"),
            ("kafka://a/^t.*", "name of a Kafka topic"),
            ("kafka://a/t,,u", "name of a Kafka topic"),
            ("kafka://a/t/u", "name of a Kafka topic"),
            ("kafka://a/t?partitioner=random", "keep a key in order"),
            ("kafka://a/t?sasl.password=hunter2", "security.protocol"),
            ("kafka://a/t?ssl.ca.location=ca.pem", "security.protocol"),
            ("kafka://a/t?security.protocol=SASL_SSL", "sasl.mechanism"),
            ("kafka://a/t?security.protocol=sasl_ssl&sasl.mechanism=OAUTHBEARER", "needs a token"),
            ("kafka://a/t?sasl.oauthbearer.method=oidc", "token.file"),
        ] {
            let error = config(address).err().expect(address).to_string();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{address}: {error}");
        }
    }
}
