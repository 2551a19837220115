//! The TLS options of an address.

use std::{fs, sync::Arc};

use ackline_core::{Error, ErrorKind, Options, Result};
use tokio_rustls::rustls::{
    ClientConfig, RootCertStore,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
};

/// Whom to trust, and who we are. The default trusts the system's authorities.
#[derive(Clone, Default)]
pub struct Tls {
    ca: Option<String>,
    /// A certificate chain and its key.
    identity: Option<(String, String)>,
    pub(crate) server_name: Option<ServerName<'static>>,
}

impl Tls {
    /// The options that [`take`](Self::take) reads. The three that hold PEM take a file's path or
    /// the text itself.
    pub const OPTIONS: [&str; 5] = ["tls", "tls_ca", "tls_cert", "tls_key", "tls_server_name"];

    /// Takes the TLS options, and reads no file. Any of them turns TLS on, and with none it is
    /// `on_by_default`.
    pub fn take(options: &mut Options, on_by_default: bool) -> Result<Option<Self>> {
        let on = options.take_flag("tls")?;
        let identity = match (options.take("tls_cert"), options.take("tls_key")) {
            (Some(cert), Some(key)) => Some((cert, key)),
            (None, None) => None,
            _ => {
                return Err(Error::usage("the options `tls_cert` and `tls_key` go together")
                    .remedy("Give both, as the same file if it holds both"));
            }
        };
        let server_name = options.take_with("tls_server_name", "a host name", |name| {
            ServerName::try_from(name.to_owned()).ok()
        })?;
        let tls = Self { ca: options.take("tls_ca"), identity, server_name };
        let implied = tls.ca.is_some() || tls.identity.is_some() || tls.server_name.is_some();
        if implied && on == Some(false) {
            return Err(Error::usage("`tls=false` contradicts the other `tls_` options")
                .remedy("Leave out one or the other"));
        }
        Ok(on.unwrap_or(implied || on_by_default).then_some(tls))
    }

    /// Reads the certificates. `tls_ca` replaces the system's authorities.
    pub fn client_config(&self) -> Result<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &self.ca {
            Some(ca) => certificates("tls_ca", ca)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        if roots.is_empty() {
            return Err(match self.ca {
                Some(_) => not_pem("tls_ca", "certificate"),
                None => Error::new(ErrorKind::Other, "this system trusts no TLS authority")
                    .remedy("Install the system's CA certificates, or set SSL_CERT_FILE"),
            });
        }
        let builder = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()
            .expect("the provider has ciphers for them")
            .with_root_certificates(roots);
        let Some((cert, key)) = &self.identity else { return Ok(builder.with_no_client_auth()) };
        let key = PrivateKeyDer::from_pem_slice(&pem("tls_key", key)?)
            .map_err(|_| not_pem("tls_key", "private key without a password"))?;
        builder.with_client_auth_cert(certificates("tls_cert", cert)?, key).map_err(|cause| {
            Error::usage(format!("`tls_cert` and `tls_key` cannot be used together: {cause}"))
        })
    }
}

/// No error shows the value, which may be a mangled key and not a path.
fn pem(option: &str, value: &str) -> Result<Vec<u8>> {
    if value.contains("-----BEGIN") {
        return Ok(value.into());
    }
    fs::read(value)
        .map_err(|cause| Error::usage(format!("cannot read the file of `{option}`: {cause}")))
}

fn certificates(option: &str, value: &str) -> Result<Vec<CertificateDer<'static>>> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&pem(option, value)?).collect();
    found.ok().filter(|found| !found.is_empty()).ok_or_else(|| not_pem(option, "certificate"))
}

fn not_pem(option: &str, what: &str) -> Error {
    Error::usage(format!("option `{option}` must name a PEM file with a {what}"))
}
