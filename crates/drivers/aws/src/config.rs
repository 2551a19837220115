//! An address's options, and the SDK's settings that follow from them.

use std::time::Duration;

use ackline_core::{Error, Options, Result, parse_duration};
use aws_config::{Region, SdkConfig, retry::RetryConfig};
use aws_sdk_sqs::config::{Credentials, StalledStreamProtectionConfig};

use crate::target::Target;

const OPTIONS: &[&str] = &[
    "region",
    "endpoint",
    "profile",
    "access_key_id",
    "secret_access_key",
    "session_token",
    "requests",
    "request_timeout",
    "lease",
    "unwrap",
    "strict_order",
    "subscription",
    "raw",
    "allow_no_subscription",
];

/// SQS ends every lease twelve hours after the receive. The margin covers a reply's way to us.
pub const MAX_HOLD: Duration = Duration::from_secs(12 * 3600 - 60);

/// It has no `Debug`, since it may hold a secret.
#[derive(Clone)]
pub struct Config {
    pub region: Option<String>,
    endpoint: Option<String>,
    pub profile: Option<String>,
    credentials: Option<Credentials>,
    /// The most sends, and the most receives, at a time.
    pub requests: usize,
    pub request_timeout: Duration,
    /// Overrides the queue's visibility timeout.
    pub lease: Option<Duration>,
    pub unwrap: bool,
    pub strict_order: bool,
    pub raw: bool,
    pub allow_no_subscription: bool,
}

impl Config {
    pub fn new(target: &Target, mut options: Options) -> Result<Self> {
        let region = options.take("region");
        if let (Some(given), Some(named)) = (&region, &target.region)
            && given != named
        {
            return Err(Error::usage(format!("option `region` is not {named}, as in the address"))
                .remedy("Leave the option out"));
        }
        let config = Self {
            unwrap: options.take_flag("unwrap")?.unwrap_or(true),
            strict_order: options.take_flag("strict_order")?.unwrap_or(true),
            raw: options.take_flag("raw")?.unwrap_or(true),
            allow_no_subscription: options.take_flag("allow_no_subscription")?.unwrap_or(false),
            region: region.or_else(|| target.region.clone()),
            endpoint: options.take("endpoint").or_else(|| target.endpoint.clone()),
            profile: options.take("profile"),
            credentials: credentials(&mut options)?,
            requests: options
                .take_with("requests", "from 1 to 1000", |text| {
                    text.parse().ok().filter(|count| (1..=1000).contains(count))
                })?
                .unwrap_or(16),
            request_timeout: options
                .take_wait("request_timeout")?
                .unwrap_or(Duration::from_secs(10)),
            lease: options.take_with("lease", "whole seconds from 1s to 12h", |text| {
                let whole = |lease: &Duration| lease.subsec_nanos() == 0;
                let lease = parse_duration(text).ok().filter(whole)?;
                (1..=12 * 3600).contains(&lease.as_secs()).then_some(lease)
            })?,
        };
        options.finish(OPTIONS)?;
        config.region.as_deref().map(check_region).transpose()?;
        config.endpoint.as_deref().map(check_endpoint).transpose()?;
        Ok(config)
    }

    /// Fills in from the standard AWS settings whatever the options leave open.
    pub async fn load(&self) -> Result<SdkConfig> {
        // A deadline on each whole request takes the place of the SDK's watch for stalls.
        let mut loader = aws_config::from_env()
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
            .retry_config(RetryConfig::disabled());
        if let Some(region) = &self.region {
            loader = loader.region(Region::new(region.clone()));
        }
        if let Some(endpoint) = &self.endpoint {
            loader = loader.endpoint_url(endpoint);
        }
        if let Some(credentials) = &self.credentials {
            loader = loader.credentials_provider(credentials.clone());
        }
        if let Some(profile) = &self.profile {
            loader = loader.profile_name(profile);
            if self.credentials.is_none() {
                // The SDK's chain would prefer keys in the environment to the profile asked for.
                let chosen = aws_config::profile::ProfileFileCredentialsProvider::builder();
                let region = aws_config::default_provider::region::Builder::default();
                let region = match &self.region {
                    Some(region) => Some(Region::new(region.clone())),
                    None => region.profile_name(profile).build().region().await,
                };
                let shared = aws_config::provider_config::ProviderConfig::without_region();
                let chosen = chosen.configure(&shared.with_region(region)).profile_name(profile);
                loader = loader.credentials_provider(chosen.build());
            }
        }
        let settings = loader.load().await;
        match settings.region().map(Region::as_ref) {
            None | Some("") => {
                return Err(Error::usage("no AWS region is set").remedy(
                    "Add ?region=NAME to the address, or set AWS_REGION or your profile's region",
                ));
            }
            Some(region) => check_region(region)?,
        }
        settings.endpoint_url().map(check_endpoint).transpose()?;
        Ok(settings)
    }
}

fn credentials(options: &mut Options) -> Result<Option<Credentials>> {
    let token = options.take("session_token");
    match (options.take("access_key_id"), options.take("secret_access_key")) {
        (Some(id), Some(secret)) => Ok(Some(Credentials::new(id, secret, token, None, "options"))),
        (None, None) if token.is_none() => Ok(None),
        _ => Err(Error::usage("the credentials in the options are incomplete")
            .remedy("Give both `access_key_id` and `secret_access_key`")),
    }
}

fn check_region(region: &str) -> Result<()> {
    if !region.is_empty() && region.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-')) {
        return Ok(());
    }
    Err(Error::usage(format!("`{region}` is not an AWS region")).remedy("Write it like eu-west-1"))
}

/// An endpoint that passes holds no password, so errors may show it.
fn check_endpoint(endpoint: &str) -> Result<()> {
    let rest = endpoint.strip_prefix("https://").or_else(|| endpoint.strip_prefix("http://"));
    if rest.is_some_and(|rest| !rest.is_empty() && !rest.contains(['@', '?', ' '])) {
        return Ok(());
    }
    Err(Error::usage("the AWS endpoint is not a plain http:// or https:// URL")
        .remedy("Write option `endpoint` or AWS_ENDPOINT_URL like http://localhost:4566"))
}
