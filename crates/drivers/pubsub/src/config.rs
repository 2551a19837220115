//! What an address, its options and the environment ask for.

use std::time::Duration;

use ackline_core::{Address, Error, Result, parse_duration};
use tonic::transport::Uri;

use crate::name::{self, Kind, Name};

const OPTIONS: &[&str] = &[
    "subscription",
    "endpoint",
    "lease",
    "ordering",
    "exactly_once",
    "allow_no_subscription",
    "request_timeout",
];

/// The longest deadline that the service gives a message at a time.
pub const MAX_LEASE: Duration = Duration::from_secs(600);

#[derive(Clone, Debug)]
pub struct Config {
    pub project: Name,
    pub topic: Option<Name>,
    pub subscription: Option<Name>,
    pub endpoint: Uri,
    pub lease: Option<Duration>,
    pub ordering: bool,
    pub exactly_once: bool,
    pub allow_no_subscription: bool,
    pub request_timeout: Duration,
}

impl Config {
    pub fn new(address: Address, env: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let env = |name| env(name).map(|value| value.trim().to_owned()).filter(|v| !v.is_empty());
        let Address { host, path, mut options, .. } = address;
        let path = path.trim_end_matches('/');

        // Google's console and gcloud show full names, which users paste.
        let pasted = Name::from_path(&format!("{host}/{path}")).or_else(|| Name::from_path(path));
        let project = (pasted.as_ref().map(|name| name.project.clone()))
            .or_else(|| Some(host).filter(|host| !host.is_empty()))
            .or_else(|| env("GCP_PUBSUB_PROJECT_ID"))
            .or_else(|| env("GOOGLE_CLOUD_PROJECT"))
            .ok_or_else(|| {
                Error::usage("the Pub/Sub address names no project").remedy(
                    "Write pubsub://PROJECT/TOPIC, or set GCP_PUBSUB_PROJECT_ID or \
                     GOOGLE_CLOUD_PROJECT",
                )
            })?;
        let (topic, subscription) = match pasted {
            Some(Name { kind: Kind::Topic, id, .. }) => (Some(id), None),
            Some(Name { id, .. }) => (None, Some(id)),
            None => (Some(path.to_owned()).filter(|path| !path.is_empty()), None),
        };
        let subscription = options.take("subscription").or(subscription).map(|text| {
            match Name::from_path(&text).filter(|name| name.kind == Kind::Subscription) {
                Some(name) => Name::new(name.kind, &name.project, &name.id),
                None => Name::new(Kind::Subscription, &project, &text),
            }
        });

        let endpoint = match (options.take("endpoint"), env("PUBSUB_EMULATOR_HOST")) {
            (Some(text), _) => endpoint(&text, "https").ok_or_else(|| {
                Error::usage("option `endpoint` must be a host, or an http:// or https:// address")
            })?,
            (None, Some(text)) => endpoint(&text, "http")
                .filter(|uri| uri.scheme_str() == Some("http"))
                .ok_or_else(|| {
                    Error::usage("PUBSUB_EMULATOR_HOST must be a host and port, as localhost:8085")
                })?,
            (None, None) => Uri::from_static("https://pubsub.googleapis.com"),
        };
        let config = Self {
            project: Name::project(&project)?,
            topic: topic.map(|id| Name::new(Kind::Topic, &project, &id)).transpose()?,
            subscription: subscription.transpose()?,
            endpoint,
            ordering: options.take_flag("ordering")?.unwrap_or(true),
            exactly_once: options.take_flag("exactly_once")?.unwrap_or(false),
            allow_no_subscription: options.take_flag("allow_no_subscription")?.unwrap_or(false),
            lease: options.take_with("lease", "whole seconds, from 1s to 10m", |text| {
                let whole = |lease: &Duration| !lease.is_zero() && lease.subsec_nanos() == 0;
                parse_duration(text).ok().filter(|lease| whole(lease) && *lease <= MAX_LEASE)
            })?,
            request_timeout: options
                .take_wait("request_timeout")?
                .unwrap_or(Duration::from_secs(20)),
        };
        options.finish(OPTIONS)?;
        Ok(config)
    }

    pub fn address(&self) -> String {
        name::address(self.topic.as_ref().unwrap_or(&self.project), self.subscription.as_ref())
    }

    /// Without TLS the server can only be an emulator, and no credentials are looked up or sent.
    pub fn is_emulator(&self) -> bool {
        self.endpoint.scheme_str() == Some("http")
    }

    pub fn topic(&self) -> Result<&Name> {
        self.topic.as_ref().ok_or_else(|| {
            Error::usage("the address names no topic")
                .remedy("Write pubsub://PROJECT/TOPIC, or pubsub:///TOPIC for the default project")
        })
    }

    pub fn subscription(&self) -> Result<&Name> {
        self.subscription.as_ref().ok_or_else(|| {
            let address = self.address();
            Error::usage("Pub/Sub is read through a subscription, and the address names none")
                .remedy(format!("Add ?subscription=NAME; `ackline info {address}` lists them"))
        })
    }
}

fn endpoint(text: &str, default_scheme: &str) -> Option<Uri> {
    let uri: Uri = match text.contains("://") {
        true => text.parse().ok()?,
        false => format!("{default_scheme}://{text}").parse().ok()?,
    };
    let (authority, host) = (uri.authority()?.as_str(), uri.host()?);
    let plain = authority == host || uri.port().is_some() && !authority.contains('@');
    (plain && uri.path() == "/" && matches!(uri.scheme_str()?, "http" | "https")).then_some(uri)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(address: &str, env: &[(&str, &str)]) -> Result<Config> {
        let env = |name: &str| env.iter().find(|pair| pair.0 == name).map(|pair| pair.1.into());
        Config::new(address.parse()?, env)
    }

    #[test]
    fn every_spelling_of_an_address_has_one_name_that_opens_it_again() {
        let env = [("GCP_PUBSUB_PROJECT_ID", ""), ("GOOGLE_CLOUD_PROJECT", "home")];
        for (address, name) in [
            ("pubsub://", "pubsub://home"),
            ("pubsub:///orders/", "pubsub://home/orders"),
            ("pubsub://a.com:p/a%25b+c?lease=5s", "pubsub://a.com:p/a%25b+c"),
            ("pubsub://projects/p/topics/orders", "pubsub://p/orders"),
            ("pubsub:///projects/p/subscriptions/mail", "pubsub://p?subscription=mail"),
            (
                "pubsub://p/orders?subscription=projects/p/subscriptions/mail",
                "pubsub://p/orders?subscription=mail",
            ),
            (
                "pubsub://p/orders?subscription=projects/q/subscriptions/mail",
                "pubsub://p/orders?subscription=projects/q/subscriptions/mail",
            ),
        ] {
            assert_eq!(config(address, &env).unwrap().address(), name);
            assert_eq!(config(name, &[]).unwrap().address(), name);
        }
        let both = [("GCP_PUBSUB_PROJECT_ID", "first"), env[1]];
        assert_eq!(config("pubsub://", &both).unwrap().project.id, "first");
    }

    #[test]
    fn an_endpoint_beats_the_emulator_variable_and_only_tls_gets_credentials() {
        let emulator = [("PUBSUB_EMULATOR_HOST", "[::1]:8085")];
        for (address, env, uri, is_emulator) in [
            ("pubsub://p", &[][..], "https://pubsub.googleapis.com/", false),
            ("pubsub://p", &emulator, "http://[::1]:8085/", true),
            ("pubsub://p?endpoint=east.example:443", &emulator, "https://east.example:443/", false),
            ("pubsub://p?endpoint=http://localhost:1", &[], "http://localhost:1/", true),
        ] {
            let config = config(address, env).unwrap();
            assert_eq!((&*config.endpoint.to_string(), config.is_emulator()), (uri, is_emulator));
        }
    }

    #[test]
    fn a_wrong_address_is_refused_with_its_cause() {
        for (address, cause) in [
            ("pubsub:///orders", "GOOGLE_CLOUD_PROJECT"),
            ("pubsub://My Project/orders", "not a project id"),
            ("pubsub://p/ab", "cannot name a topic"),
            ("pubsub://p/orders/mail", "cannot name a topic"),
            ("pubsub://p/orders?subscription=google", "cannot name a subscription"),
            ("pubsub://p/orders?subscripton=mail", "unknown option"),
            ("pubsub://p/orders?lease=11m", "`lease`"),
            ("pubsub://p/orders?lease=1500ms", "`lease`"),
            ("pubsub://p/orders?ordering=maybe", "true or false"),
            ("pubsub://p/orders?endpoint=me:hunter2@host:1", "`endpoint`"),
            ("pubsub://p/orders?endpoint=host:port", "`endpoint`"),
        ] {
            let error = config(address, &[]).unwrap_err().to_string();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{address}: {error}");
        }
    }
}
