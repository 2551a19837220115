//! The SDK's clients for one sink, source or administration call.

use std::{error::Error as StdError, time::Duration};

use ackline_core::Result;
use aws_config::SdkConfig;
use aws_sdk_sqs::error::{ProvideErrorMetadata, SdkError};
use parking_lot::Mutex;

use crate::{
    config::Config,
    error::{Call, malformed},
    target::{Arn, is_amazons},
};

pub struct Session {
    pub config: Config,
    settings: SdkConfig,
    place: String,
    profile: Option<String>,
    sqs: Mutex<Option<aws_sdk_sqs::Client>>,
    sns: Mutex<Option<aws_sdk_sns::Client>>,
}

impl Session {
    pub async fn open(config: &Config) -> Result<Self> {
        let settings = config.load().await?;
        let region = settings.region().map(ToString::to_string).unwrap_or_default();
        let place = match settings.endpoint_url() {
            Some(endpoint) => format!("AWS region {region} at {endpoint}"),
            None => format!("AWS region {region}"),
        };
        let profile = config.profile.clone().or_else(|| std::env::var("AWS_PROFILE").ok());
        let (sqs, sns) = Default::default();
        Ok(Self { config: config.clone(), settings, place, profile, sqs, sns })
    }

    pub fn region(&self) -> &str {
        self.settings.region().map_or("", |region| region.as_ref())
    }

    /// The endpoint, if one is set that is not AWS's own.
    pub fn foreign_endpoint(&self) -> Option<&str> {
        let endpoint = self.settings.endpoint_url().filter(|url| !is_amazons(url));
        endpoint.map(|url| url.trim_end_matches('/'))
    }

    pub fn place(&self) -> &str {
        &self.place
    }

    pub fn sqs(&self) -> aws_sdk_sqs::Client {
        self.sqs.lock().get_or_insert_with(|| aws_sdk_sqs::Client::new(&self.settings)).clone()
    }

    pub fn sns(&self) -> aws_sdk_sns::Client {
        self.sns.lock().get_or_insert_with(|| aws_sdk_sns::Client::new(&self.settings)).clone()
    }

    /// Drops the pooled connections. After an outage each could be dead, and cost a timeout to learn it.
    pub fn disconnect(&self) {
        self.sqs.lock().take();
        self.sns.lock().take();
    }

    pub fn describe(&self, action: &'static str) -> Call<'_> {
        Call { action, place: &self.place, profile: self.profile.as_deref() }
    }

    /// Runs one request, which needs the permission `action`.
    pub async fn call<T, E>(
        &self,
        action: &'static str,
        request: impl Future<Output = Result<T, SdkError<E>>>,
    ) -> Result<T>
    where
        E: StdError + ProvideErrorMetadata + 'static,
    {
        self.call_slow(action, Duration::ZERO, request).await
    }

    /// Runs a request that may take `extra` longer than others.
    pub async fn call_slow<T, E>(
        &self,
        action: &'static str,
        extra: Duration,
        request: impl Future<Output = Result<T, SdkError<E>>>,
    ) -> Result<T>
    where
        E: StdError + ProvideErrorMetadata + 'static,
    {
        let (call, limit) = (self.describe(action), self.config.request_timeout + extra);
        match tokio::time::timeout(limit, request).await {
            Ok(reply) => reply.map_err(|error| call.failed(&error)),
            Err(_) => Err(call.unreachable(&format!("no reply in {limit:.1?}")).in_doubt()),
        }
    }

    /// The partition and the account of the credentials. Asking needs no permission.
    pub async fn caller(&self) -> Result<(String, String)> {
        let request = aws_sdk_sts::Client::new(&self.settings).get_caller_identity();
        let reply = self.call("sts:GetCallerIdentity", request.send()).await?;
        let arn = reply.arn().and_then(Arn::parse).ok_or_else(|| malformed("account"))?;
        Ok((arn.partition.to_owned(), arn.account.to_owned()))
    }

    /// An address for a listing, with the region unless the standard settings gave it.
    pub fn listed(&self, address: String) -> String {
        match &self.config.region {
            Some(region) if address.contains('?') => format!("{address}&region={region}"),
            Some(region) => format!("{address}?region={region}"),
            None => address,
        }
    }
}
