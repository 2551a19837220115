//! A stand-in for a Fila server, in each of its three dialects.
//!
//! It shares no code with the driver, and keeps the real server's awkward behaviour:
//!
//! - A subscriber is sent, and leased, as much as its transport takes. Leaving releases nothing.
//! - A lapsed or nacked message goes to the back, and an ack needs a live lease.
//! - A subscription to a missing queue succeeds and stays silent.
//! - The batch dialect fills either the single or the repeated field of a delivery.
//! - Only a key with the admin right may ask whether a queue exists.
//! - A node that does not lead a queue says that it is empty.
//! - A cluster fails on a frame with several entries, answers every ack with "no lease" although it
//!   takes it, and never delivers a nacked message again.
//! - The base dialect ignores API keys.
//!
//! It runs no Lua: see the module `hooks`.

mod binary;
mod broker;
mod grpc;
mod hooks;
mod journal;
mod queue;

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        RootCertStore, ServerConfig,
        crypto::aws_lc_rs,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
        server::WebPkiClientVerifier,
    },
};

use crate::broker::Broker;

/// Which generation of the server to play.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// gRPC with single calls.
    Base,
    /// gRPC with BatchEnqueue and batched delivery.
    Batch,
    /// The binary protocol.
    Binary,
}

/// A kind of request, as it is counted and given faults.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "each is named for its request")]
pub enum Call {
    Enqueue,
    BatchEnqueue,
    Consume,
    Ack,
    Nack,
    Stats,
    Administer,
}

/// What goes wrong with one request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    /// It is refused as overloaded.
    Overloaded,
    /// Just this entry of an enqueue is.
    OverloadedEntry(usize),
    /// It is carried out, and never answered.
    LostReply,
    /// It is carried out, and answered with bytes that make no sense.
    Garbage,
}

/// What an API key may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "they are Fila's own")]
pub enum Right {
    Produce,
    Consume,
    Admin,
}

/// The PEM files of a server that uses TLS.
#[derive(Clone, Debug)]
pub struct Certificates {
    /// Its certificate.
    pub cert: PathBuf,
    /// Its key.
    pub key: PathBuf,
    /// The authority of the client certificates that it requires, if it does.
    pub client_ca: Option<PathBuf>,
}

/// How to start. The default has a free port, no keys, no TLS and no journal.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The port on 127.0.0.1.
    pub port: u16,
    /// With any, every request needs one.
    pub keys: Vec<(String, Vec<Right>)>,
    /// Plays a node of a cluster.
    pub clustered: bool,
    /// Serves TLS only.
    pub tls: Option<Certificates>,
    /// The file through which queues and messages outlive the process. Leases do not.
    pub journal: Option<PathBuf>,
}

/// A running server. Dropping it closes its port and its connections.
pub struct Double {
    address: SocketAddr,
    broker: Arc<Broker>,
    _tasks: JoinSet<()>,
}

impl Double {
    /// Starts on the current runtime.
    pub async fn start(dialect: Dialect, mut settings: Settings) -> io::Result<Self> {
        if dialect == Dialect::Base {
            settings.keys.clear();
        }
        let tls = settings.tls.map(|files| acceptor(&files, dialect)).transpose();
        let tls = tls.map_err(io::Error::other)?;
        let broker =
            Arc::new(Broker::open(settings.keys, settings.clustered, settings.journal.as_deref())?);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, settings.port)).await?;
        let (address, mut tasks) = (listener.local_addr()?, JoinSet::new());
        let (serving, timing) = (broker.clone(), broker.clone());
        tasks.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((tcp, _)) = listener.accept().await {
                connections.spawn(accept(tcp, tls.clone(), dialect, serving.clone()));
                while connections.try_join_next().is_some() {}
            }
        });
        tasks.spawn(async move {
            loop {
                tokio::time::sleep(Duration::from_millis(25)).await;
                timing.expire();
            }
        });
        Ok(Self { address, broker, _tasks: tasks })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// How many requests of this kind it has had. From another process, the same is the depth of the
    /// queue `calls.Enqueue`, and so on.
    pub fn calls(&self, call: Call) -> u64 {
        self.broker.state.lock().calls.get(&call).copied().unwrap_or(0)
    }

    /// The reason of every nack so far.
    pub fn reasons(&self) -> Vec<String> {
        self.broker.state.lock().reasons.clone()
    }

    /// Gives a fault to the next request of this kind that has none yet.
    pub fn fail(&self, call: Call, fault: Fault) {
        self.broker.state.lock().faults.entry(call).or_default().push_back(fault);
    }

    /// Refuses subscriptions with a hint at this leader, or with `None` takes them again.
    pub fn follow(&self, leader: Option<String>) {
        self.broker.state.lock().leader = leader;
    }

    /// Moves the clock of the leases forward.
    pub fn advance(&self, by: Duration) {
        self.broker.state.lock().skew += by;
        self.broker.expire();
    }
}

type AnyError = Box<dyn std::error::Error + Send + Sync>;

fn acceptor(files: &Certificates, dialect: Dialect) -> Result<TlsAcceptor, AnyError> {
    let read = |path: &Path| CertificateDer::pem_file_iter(path)?.collect::<Result<Vec<_>, _>>();
    let provider = Arc::new(aws_lc_rs::default_provider());
    let verifier = match &files.client_ca {
        None => WebPkiClientVerifier::no_client_auth(),
        Some(path) => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(read(path)?);
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build()?
        }
    };
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_single_cert(read(&files.cert)?, PrivateKeyDer::from_pem_file(&files.key)?)?;
    // The binary server refuses `h2`, and takes a client that offers nothing.
    config.alpn_protocols.push(if dialect == Dialect::Binary { "binary" } else { "h2" }.into());
    Ok(Arc::new(config).into())
}

async fn accept(tcp: TcpStream, tls: Option<TlsAcceptor>, dialect: Dialect, broker: Arc<Broker>) {
    _ = tcp.set_nodelay(true);
    let Some(tls) = tls else { return serve(tcp, dialect, broker).await };
    if let Ok(socket) = tls.accept(tcp).await {
        serve(socket, dialect, broker).await;
    }
}

async fn serve<S>(socket: S, dialect: Dialect, broker: Arc<Broker>)
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    match dialect {
        Dialect::Binary => _ = binary::serve(socket, broker).await,
        _ => grpc::serve(socket, dialect, broker).await,
    }
}
