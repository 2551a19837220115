//! What an address, its options and the environment ask for.

use std::time::Duration;

use ackline_core::{Address, Error, Options, Result, parse_size};
use ackline_net::{Host, Tls};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use tonic::metadata::AsciiMetadataValue;
use uuid::Uuid;

const OPTIONS: [&str; 10] = [
    "topic",
    "run",
    "on_reset",
    "encoding",
    "api_key",
    "poll_interval",
    "request_timeout",
    "signal_limit",
    "history_limit",
    "event_limit",
];

/// What would change the meaning of an address.
const SPECIAL: &AsciiSet = &CONTROLS.add(b'%').add(b'?').add(b'&').add(b'@').add(b' ');

pub struct Config {
    pub host: Host,
    pub tls: Option<Tls>,
    /// The `authorization` header.
    pub bearer: Option<AsciiMetadataValue>,
    pub namespace: String,
    pub workflow: String,
    /// Empty for all.
    pub topics: Vec<String>,
    pub run: Option<String>,
    /// Go on into a run that does not continue the stream, from its beginning.
    pub restarts: bool,
    /// Never label a value as JSON.
    pub binary: bool,
    pub poll_interval: Duration,
    pub request_timeout: Duration,
    pub signal_limit: usize,
    pub history_limit: u64,
    pub event_limit: u64,
}

impl Config {
    pub fn new(address: Address, env: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let env = |name| env(name).map(|value| value.trim().to_owned()).filter(|v| !v.is_empty());
        let Address { host, path, mut options, .. } = address;
        let wrong = |what: &str| {
            Error::usage(format!("the Temporal address {what}"))
                .remedy("Write temporal://HOST:7233/NAMESPACE/WORKFLOW-ID")
        };
        let host = Some(host).filter(|host| !host.is_empty()).or_else(|| env("TEMPORAL_ADDRESS"));
        let host = host.ok_or_else(|| wrong("names no host, and TEMPORAL_ADDRESS is not set"))?;
        let host = Host::parse(&host, 7233).ok_or_else(|| wrong("has no valid host and port"))?;
        let (namespace, workflow) = (path.split_once('/'))
            .filter(|(namespace, workflow)| !namespace.is_empty() && !workflow.is_empty())
            .ok_or_else(|| wrong("needs a namespace and a workflow id"))?;

        let bearer = options.take("api_key").or_else(|| env("TEMPORAL_API_KEY"));
        let bearer = bearer.map(|key| header(&key)).transpose()?;
        let topics =
            options.take_with("topic", "one name, or names with commas between", topics)?;
        let run = options.take_with("run", "a run id, which is a UUID", |text| {
            Uuid::try_parse(text).ok().map(|id| id.to_string())
        })?;
        let config = Self {
            host,
            tls: Tls::take(&mut options, bearer.is_some())?,
            bearer,
            namespace: namespace.to_owned(),
            workflow: workflow.to_owned(),
            topics: topics.unwrap_or_default(),
            run,
            restarts: is_second(&mut options, "on_reset", ["fail", "restart"])?,
            binary: is_second(&mut options, "encoding", ["auto", "binary"])?,
            poll_interval: options
                .take_wait("poll_interval")?
                .unwrap_or(Duration::from_millis(200)),
            request_timeout: options
                .take_wait("request_timeout")?
                .unwrap_or(Duration::from_secs(20)),
            signal_limit: size(&mut options, "signal_limit", 2 << 20)? as usize,
            history_limit: size(&mut options, "history_limit", 50 << 20)?,
            event_limit: options.take_parsed("event_limit", "a number")?.unwrap_or(51_200),
        };
        options.finish(&[&OPTIONS[..], &Tls::OPTIONS].concat())?;
        Ok(config)
    }

    /// The address with just the options that choose its messages.
    pub fn address(&self) -> String {
        let escape = |text: &str| utf8_percent_encode(text, SPECIAL).to_string();
        let topics = (!self.topics.is_empty()).then(|| ("topic", self.topics.join(",")));
        let options = topics.into_iter().chain(self.run.clone().map(|run| ("run", run)));
        let (namespace, workflow) = (escape(&self.namespace), escape(&self.workflow));
        let mut address = format!("temporal://{}/{namespace}/{workflow}", self.host);
        for ((name, value), mark) in options.zip(['?', '&']) {
            address += &format!("{mark}{name}={}", escape(&value));
        }
        address
    }

    /// The topic, if the address names just one.
    pub fn topic(&self) -> Option<&str> {
        self.topics.first().filter(|_| self.topics.len() == 1).map(String::as_str)
    }

    pub fn reads(&self, topic: &str) -> bool {
        self.topics.is_empty() || self.topics.iter().any(|wanted| wanted == topic)
    }
}

fn header(key: &str) -> Result<AsciiMetadataValue> {
    let mut value: AsciiMetadataValue = (format!("Bearer {}", key.trim()).parse())
        .map_err(|_| Error::usage("the API key holds a character that a key cannot have"))?;
    value.set_sensitive(true);
    Ok(value)
}

fn topics(text: &str) -> Option<Vec<String>> {
    let mut topics: Vec<String> = text.split(',').map(|name| name.trim().to_owned()).collect();
    topics.sort();
    topics.dedup();
    topics.iter().all(|name| !name.is_empty()).then_some(topics)
}

fn is_second(options: &mut Options, name: &str, words: [&str; 2]) -> Result<bool> {
    let find = |text: &str| words.iter().position(|word| word.eq_ignore_ascii_case(text));
    Ok(options.take_with(name, &words.join(" or "), find)? == Some(1))
}

fn size(options: &mut Options, name: &str, default: u64) -> Result<u64> {
    let parse = |text: &str| parse_size(text).ok().filter(|bytes| *bytes >= 16 << 10);
    Ok(options.take_with(name, "a size of at least 16KiB", parse)?.unwrap_or(default))
}
