//! Where a server is, and a socket to it.

use std::{borrow::Cow, fmt, io, net::IpAddr, sync::Arc, time::Duration};

use ackline_core::{Error, ErrorKind, Result};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio_rustls::{
    TlsConnector,
    client::TlsStream,
    rustls::{self, ClientConfig, pki_types::ServerName},
};
use tokio_util::either::Either;
use tonic::codegen::http::uri::Authority;

use crate::Tls;

const CHECK_TLS: &str = "Check that the server uses TLS on this port";

/// A connected socket, with or without TLS.
pub type Socket = Either<TcpStream, Box<TlsStream<TcpStream>>>;

/// A host and a port. It prints as `host:port`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    name: ServerName<'static>,
    port: u16,
}

impl Host {
    /// Reads `host`, `host:port` or `[::1]:port`, and nothing else.
    pub fn parse(text: &str, default_port: u16) -> Option<Self> {
        let authority: Authority = text.to_ascii_lowercase().parse().ok()?;
        let port = match authority.as_str().strip_prefix(authority.host())? {
            "" => default_port,
            _ if text.contains('@') => return None,
            _ => authority.port_u16()?,
        };
        let name = authority.host().trim_start_matches('[').trim_end_matches(']');
        Some(Self { name: ServerName::try_from(name.to_owned()).ok()?, port })
    }

    /// The name or IP address alone, with no brackets.
    pub fn name(&self) -> Cow<'_, str> {
        self.name.to_str()
    }

    fn is_local(&self) -> bool {
        let name = self.name();
        name == "localhost" || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            name if name.contains(':') => write!(f, "[{name}]:{}", self.port),
            name => write!(f, "{name}:{}", self.port),
        }
    }
}

/// A host with the protection that every connection to it gets. Cloning is cheap.
#[derive(Clone)]
pub struct Server {
    host: Host,
    tls: Option<(Arc<ClientConfig>, Option<ServerName<'static>>)>,
}

impl Server {
    /// Reads the certificates, and does not connect.
    pub fn new(host: Host, tls: Option<&Tls>) -> Result<Self> {
        let load = |tls: &Tls| {
            tls.client_config().map(|config| (Arc::new(config), tls.server_name.clone()))
        };
        Ok(Self { host, tls: tls.map(load).transpose()? })
    }

    /// Another host, with the same protection.
    pub fn at(&self, host: Host) -> Self {
        Self { host, tls: self.tls.clone() }
    }

    /// Where it is.
    pub fn host(&self) -> &Host {
        &self.host
    }

    /// Whether connections to it use TLS.
    pub fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// Whether what is sent here is no more exposed than what is sent to `other`. Plain text to
    /// this machine is safer than plain text to another.
    pub fn is_as_safe_as(&self, other: &Self) -> bool {
        self.has_tls() || !other.has_tls() && (self.host.is_local() || !other.host.is_local())
    }

    /// Connects, offering `alpn` as the application protocol. It has no time limit of its own.
    pub async fn connect(&self, alpn: Option<&str>) -> Result<Socket> {
        let tcp = self.tcp().await.map_err(|cause| self.unreachable(&cause))?;
        let Some((config, name)) = &self.tls else { return Ok(Either::Left(tcp)) };
        let mut config = ClientConfig::clone(config);
        config.alpn_protocols.extend(alpn.map(Vec::from));
        let name = name.as_ref().unwrap_or(&self.host.name).clone();
        match TlsConnector::from(Arc::new(config)).connect(name, tcp).await {
            Ok(stream) => Ok(Either::Right(Box::new(stream))),
            Err(cause) => Err(self.unreachable(&cause)),
        }
    }

    async fn tcp(&self) -> io::Result<TcpStream> {
        let tcp = TcpStream::connect((&*self.host.name(), self.host.port)).await?;
        tcp.set_nodelay(true)?;
        let keepalive = TcpKeepalive::new().with_time(Duration::from_secs(60));
        SockRef::from(&tcp).set_tcp_keepalive(&keepalive)?;
        Ok(tcp)
    }

    fn unreachable(&self, cause: &io::Error) -> Error {
        let failed = |kind| Error::new(kind, format!("cannot connect to {}: {cause}", self.host));
        match cause.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(_)) => failed(ErrorKind::Denied).remedy(
                "Check the host and its certificate, name its authority with `tls_ca`, or the \
                 certificate's name with `tls_server_name`",
            ),
            Some(rustls::Error::InvalidMessage(_)) => failed(ErrorKind::Usage).remedy(CHECK_TLS),
            None if cause.kind() == io::ErrorKind::UnexpectedEof => {
                failed(ErrorKind::Connection).remedy(CHECK_TLS)
            }
            _ => crate::failure::refused(cause, &self.host)
                .unwrap_or_else(|| failed(ErrorKind::Connection)),
        }
    }
}
