//! What an address and its options ask for.

use std::time::Duration;

use ackline_core::{Address, Error, Result, parse_duration, parse_size};
use ackline_net::{Host, Tls};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

const OPTIONS: &[&str] = &[
    "protocol",
    "api_key",
    "request_timeout",
    "window",
    "release",
    "cluster",
    "visibility_timeout",
    "on_enqueue",
    "on_failure",
];

pub const DEFAULT_PORT: u16 = 5555;

/// The longest string of the binary protocol.
pub const MAX_TEXT_BYTES: usize = u16::MAX as usize;

/// Every message and every ack repeats the name.
const MAX_NAME_BYTES: usize = 1024;

/// What would not come back from an address as it went in.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b'?').add(b'@').add(b' ').add(b'\'');

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Auto,
    Grpc,
    Binary,
}

/// It holds secrets, and so has no `Debug`.
pub struct Config {
    pub host: Host,
    /// Empty if the address names only a server.
    pub queue: String,
    pub protocol: Protocol,
    pub api_key: Option<String>,
    pub tls: Option<Tls>,
    pub request_timeout: Duration,
    /// The bytes that the server may send ahead of the reader.
    pub window: u32,
    /// A closing reader nacks what it did not get to, although that runs the `on_failure` hook.
    pub release_by_nack: bool,
    /// Whether the server is a node of a cluster, if the user has said so.
    pub cluster: Option<bool>,
    /// Zero for the server's default.
    pub visibility_timeout_ms: u64,
    pub on_enqueue: Option<String>,
    pub on_failure: Option<String>,
}

impl Config {
    pub fn new(address: Address) -> Result<Self> {
        let Address { host, path: queue, mut options, .. } = address;
        let host = Host::parse(&host, DEFAULT_PORT).ok_or_else(|| {
            Error::usage(format!("`{host}` is not a host with an optional port"))
                .remedy("Write fila://HOST:5555/QUEUE")
        })?;
        if queue.len() > MAX_NAME_BYTES {
            return Err(Error::usage(format!("a queue's name has at most {MAX_NAME_BYTES} bytes")));
        }
        let mut hook = |name| {
            let expected = "Lua source of under 64 KiB that defines the function of that name, or \
                            ${file:PATH}";
            options.take_with(name, expected, |lua| {
                (lua.len() <= MAX_TEXT_BYTES && lua.contains("function")).then(|| lua.to_owned())
            })
        };
        let config = Self {
            host,
            queue,
            on_enqueue: hook("on_enqueue")?,
            on_failure: hook("on_failure")?,
            protocol: options
                .take_with("protocol", "auto, grpc or binary", |text| {
                    match &*text.to_lowercase() {
                        "auto" => Some(Protocol::Auto),
                        "grpc" => Some(Protocol::Grpc),
                        "binary" => Some(Protocol::Binary),
                        _ => None,
                    }
                })?
                .unwrap_or(Protocol::Auto),
            api_key: options.take_with("api_key", "one word of printable ASCII", |key| {
                let fits = (1..=MAX_TEXT_BYTES).contains(&key.trim().len());
                let plain = key.trim().bytes().all(|byte| byte.is_ascii_graphic());
                (fits && plain).then(|| key.trim().to_owned())
            })?,
            tls: Tls::take(&mut options, false)?,
            request_timeout: options
                .take_wait("request_timeout")?
                .unwrap_or(Duration::from_secs(20)),
            window: options
                .take_with("window", "a size from 16KiB to 64MiB", |text| {
                    let bytes = u32::try_from(parse_size(text).ok()?).ok()?;
                    (16 << 10..=64 << 20).contains(&bytes).then_some(bytes)
                })?
                .unwrap_or(64 << 10),
            cluster: options.take_flag("cluster")?,
            release_by_nack: options
                .take_with("release", "expire or nack", |text| match &*text.to_lowercase() {
                    "expire" => Some(false),
                    "nack" => Some(true),
                    _ => None,
                })?
                .unwrap_or(false),
            visibility_timeout_ms: options
                .take_with("visibility_timeout", "a duration of 1s or more", |text| {
                    let millis = parse_duration(text).ok()?.as_millis();
                    u64::try_from(millis).ok().filter(|millis| *millis >= 1000)
                })?
                .unwrap_or(0),
        };
        options.finish(&[OPTIONS, &Tls::OPTIONS].concat())?;
        Ok(config)
    }

    /// The address of a queue on this server, or of the server if `queue` is empty.
    pub fn address(&self, queue: &str) -> String {
        let slash = if queue.is_empty() { "" } else { "/" };
        format!("fila://{}{slash}{}", self.host, utf8_percent_encode(queue, ESCAPED))
    }
}
