//! Google's application default credentials.

use std::{env, path::PathBuf, time::Duration};

use ackline_core::{Error, ErrorKind, Result};
use ackline_net::with_causes;
use google_cloud_auth::credentials::{Builder, CacheableResource};
use tonic::codegen::http::{Extensions, HeaderMap};

const SCOPE: &str = "https://www.googleapis.com/auth/pubsub";

const LOG_IN: &str = "Run `gcloud auth application-default login`, set \
    GOOGLE_APPLICATION_CREDENTIALS to a key file, or set PUBSUB_EMULATOR_HOST to use an emulator";

/// Away from Google Cloud the metadata address may never answer.
const METADATA_WAIT: Duration = Duration::from_secs(5);

/// Fetches tokens, and refreshes them in a task that ends when this is dropped.
pub struct Credentials {
    tokens: google_cloud_auth::credentials::Credentials,
    from_metadata: bool,
}

impl Credentials {
    pub fn find() -> Result<Self> {
        // The library does not tell whether it found a file, and cannot leave the metadata server out.
        let from_metadata = env::var_os("GOOGLE_APPLICATION_CREDENTIALS").is_none()
            && !gcloud_file().is_some_and(|file| file.exists());
        if from_metadata && env::var("NO_GCE_CHECK").is_ok_and(|v| v.eq_ignore_ascii_case("true")) {
            return Err(missing());
        }
        let tokens = Builder::default().with_scopes([SCOPE]).build().map_err(|cause| {
            // A parser's complaint may quote the file, which holds a secret.
            let cause = match cause.is_parsing() {
                true => "the file is not a Google credentials file".to_owned(),
                false => with_causes(&cause),
            };
            denied(format!("cannot load the Google credentials: {cause}"))
        })?;
        Ok(Self { tokens, from_metadata })
    }

    /// The headers that authorise a call. Until the service has been `reached` once, a metadata
    /// server that cannot be reached means that there are no credentials, not an outage.
    pub async fn headers(&self, reached: bool) -> Result<HeaderMap> {
        let probing = self.from_metadata && !reached;
        let fetch = self.tokens.headers(Extensions::new());
        let fetched = match probing {
            true => tokio::time::timeout(METADATA_WAIT, fetch).await.map_err(|_| missing())?,
            false => fetch.await,
        };
        match fetched {
            Ok(CacheableResource::New { data, .. }) => Ok(data),
            Ok(CacheableResource::NotModified) => unreachable!("no entity tag was given"),
            Err(_) if probing => Err(missing()),
            Err(cause) => {
                let message = format!("cannot get a Google access token: {}", with_causes(&cause));
                // The library holds on to a failure for a while, and a reconnect starts it afresh.
                Err(match cause.is_transient() {
                    true => Error::new(ErrorKind::Connection, message),
                    false => denied(message),
                })
            }
        }
    }
}

fn gcloud_file() -> Option<PathBuf> {
    let (root, folder) =
        if cfg!(windows) { ("APPDATA", "gcloud") } else { ("HOME", ".config/gcloud") };
    Some(
        PathBuf::from(env::var_os(root)?).join(folder).join("application_default_credentials.json"),
    )
}

fn missing() -> Error {
    denied("no Google credentials were found".to_owned())
}

pub fn denied(message: String) -> Error {
    Error::new(ErrorKind::Denied, message).remedy(LOG_IN)
}
