//! Finding the dialect and the leader, and keeping the connection.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use ackline_core::{Error, ErrorKind, Result};
use ackline_net::{Failure, Host, Server};
use parking_lot::Mutex;
use tonic::Code;

use crate::{
    binary::Binary,
    config::{Config, DEFAULT_PORT, Protocol},
    error::explain,
    grpc::Grpc,
    wire::{LEADER, Stats, Subscription, Wire},
};

/// One hop reaches the leader, unless it changes meanwhile.
const MAX_HOPS: usize = 3;

pub struct Client {
    pub config: Arc<Config>,
    /// The server that the user named. Every reconnect starts here.
    server: Server,
    /// Made by the first call that needs it.
    wire: Mutex<Option<Arc<dyn Wire>>>,
    clustered: AtomicBool,
    single: AtomicBool,
}

impl Client {
    pub fn new(config: &Arc<Config>) -> Result<Self> {
        let server = Server::new(config.host.clone(), config.tls.as_ref())?;
        let [clustered, single] = [true, false].map(|it| (config.cluster == Some(it)).into());
        Ok(Self { config: config.clone(), server, wire: Mutex::default(), clustered, single })
    }

    pub fn explain<'a>(&'a self, action: &'a str) -> impl Fn(Failure) -> Error + 'a {
        move |failure| explain(failure, action, &self.config)
    }

    /// Whether a handshake, a hint or the queue's statistics have shown a cluster.
    pub fn is_clustered(&self) -> bool {
        self.clustered.load(Relaxed)
    }

    /// Whether it is known to be no cluster. A gRPC key without the admin right is told neither.
    pub fn is_single(&self) -> bool {
        self.single.load(Relaxed) && !self.is_clustered()
    }

    /// Takes note of an answer that shows whether the server is a node of a cluster.
    pub fn learn(&self, is_node: bool) {
        (if is_node { &self.clustered } else { &self.single }).store(true, Relaxed);
    }

    pub async fn wire(&self) -> Result<Arc<dyn Wire>> {
        if let Some(wire) = self.wire.lock().clone() {
            return Ok(wire);
        }
        let wire = self.connect(&self.server).await?;
        Ok(self.wire.lock().get_or_insert(wire).clone())
    }

    /// Makes the next call connect afresh. Calls under way finish on the old connection.
    pub fn disconnect(&self) {
        self.wire.lock().take();
    }

    async fn connect(&self, server: &Server) -> Result<Arc<dyn Wire>> {
        if self.config.protocol != Protocol::Grpc {
            match Binary::connect(server, &self.config).await.map_err(self.explain("connect"))? {
                Some(binary) => {
                    self.learn(binary.is_node);
                    return Ok(Arc::new(binary));
                }
                None if self.config.protocol == Protocol::Binary => {
                    let host = server.host();
                    return Err(Error::usage(format!(
                        "{host} speaks gRPC, not the binary protocol"
                    ))
                    .remedy("Leave out the option `protocol`"));
                }
                None => {}
            }
        }
        Ok(Arc::new(Grpc::new(server, &self.config)))
    }

    /// Fails if the queue is missing, which a subscription never shows. `None` if this key may not ask.
    pub async fn look_up(&self, wire: &dyn Wire) -> Result<Option<Stats>> {
        match wire.stats().await {
            Ok(stats) => {
                self.learn(stats.leader != 0);
                Ok(Some(stats))
            }
            Err(failure) if failure.code() == Some(Code::PermissionDenied) => Ok(None),
            Err(failure) => Err(self.explain("look up the queue")(failure)),
        }
    }

    /// Subscribes at the queue's leader, to which later calls then go too.
    pub async fn subscribe(&self) -> Result<(Arc<dyn Wire>, Box<dyn Subscription>)> {
        let (mut wire, mut hops) = (self.wire().await?, 0);
        loop {
            let failure = match wire.subscribe().await {
                Ok(subscription) => {
                    *self.wire.lock() = Some(wire.clone());
                    return Ok((wire, subscription));
                }
                Err(failure) => failure,
            };
            let hint = failure.answer.as_ref().and_then(|status| status.metadata().get(LEADER));
            let Some(hint) = hint.and_then(|hint| hint.to_str().ok()) else {
                // A former leader may know less than the server that the user named.
                self.disconnect();
                return Err(self.explain("read the queue")(failure));
            };
            self.learn(true);
            if hops == MAX_HOPS {
                let message = format!("the queue's leader was not found in {MAX_HOPS} hops");
                return Err(Error::new(ErrorKind::Connection, message));
            }
            wire = self.connect(&self.hinted(hint)?).await?;
            hops += 1;
        }
    }

    /// A hint gives only a place. The protection is always that of the user's address.
    fn hinted(&self, hint: &str) -> Result<Server> {
        let place = hint.split_once("://").map_or(hint, |(_, place)| place);
        let host = Host::parse(place, DEFAULT_PORT).ok_or_else(|| {
            Error::new(ErrorKind::Other, "the server's hint at the queue's leader is no address")
                .remedy("Put the leader in the address")
        })?;
        let server = self.server.at(host);
        if self.config.api_key.is_some() && !server.is_as_safe_as(&self.server) {
            let message = format!(
                "the queue's leader is {}, and the API key would leave this machine unencrypted",
                server.host()
            );
            return Err(Error::new(ErrorKind::Denied, message)
                .remedy("Use TLS, or put the leader in the address"));
        }
        Ok(server)
    }
}
