//! The connection to the service, and one call over it.

use std::{
    error::Error as _,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use ackline_core::{Error, ErrorKind, Result};
use gcloud_googleapis::pubsub::v1::{
    publisher_client::PublisherClient, subscriber_client::SubscriberClient,
};
use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::{
    Code, Request, Response, Status,
    codegen::http::HeaderMap,
    metadata::MetadataMap,
    transport::{Channel, ClientTlsConfig, Endpoint},
};

use crate::{
    config::Config,
    credentials::Credentials,
    error::{Call, Failure, broken, classify, with_causes},
};

/// Well above the 10 MB that a pull can bring. gRPC's own limit is 4 MiB.
const MAX_REPLY_BYTES: usize = 64 << 20;

/// HTTP/2's default window of 64 KiB would make a large pull wait on many round trips.
const WINDOW_BYTES: u32 = 16 << 20;

pub struct Client {
    endpoint: Endpoint,
    host: String,
    anonymous: bool,
    timeout: Duration,
    /// Made by the first call that needs it.
    connection: Mutex<Option<Arc<Connection>>>,
    /// The service has answered at least once.
    reached: AtomicBool,
}

/// Its socket and tasks end when the client and the last call have let go of it.
struct Connection {
    channel: Channel,
    credentials: Option<Credentials>,
    /// The service has accepted these credentials.
    accepted: AtomicBool,
    _tasks: DropGuard,
}

/// Runs a channel's tasks until they are cancelled. Left alone, they would wait for ever to say
/// goodbye to a server that has stopped reading.
struct Tasks(CancellationToken);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Tasks {
    fn execute(&self, task: F) {
        tokio::spawn(self.0.clone().run_until_cancelled_owned(task));
    }
}

/// The generated clients.
pub struct Api(Channel);

impl Api {
    pub fn topics(self) -> PublisherClient<Channel> {
        PublisherClient::new(self.0)
    }

    pub fn subscriptions(self) -> SubscriberClient<Channel> {
        SubscriberClient::new(self.0).max_decoding_message_size(MAX_REPLY_BYTES)
    }
}

impl Client {
    pub fn new(config: &Config) -> Result<Self> {
        let unusable = |cause: tonic::transport::Error| {
            Error::new(ErrorKind::Other, format!("cannot set up TLS: {}", with_causes(&cause)))
                .remedy("Install the system's CA certificates, or set SSL_CERT_FILE")
        };
        let mut endpoint = Endpoint::from(config.endpoint.clone())
            .user_agent(concat!("ackline/", env!("CARGO_PKG_VERSION")))
            .map_err(unusable)?
            .tcp_keepalive(Some(Duration::from_secs(60)))
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES);
        if !config.is_emulator() {
            endpoint = endpoint
                .tls_config(ClientTlsConfig::new().with_native_roots())
                .map_err(unusable)?;
        }
        Ok(Self {
            endpoint,
            host: config.endpoint.authority().map(ToString::to_string).unwrap_or_default(),
            anonymous: config.is_emulator(),
            timeout: config.request_timeout,
            connection: Mutex::default(),
            reached: AtomicBool::new(false),
        })
    }

    /// Makes the next call connect afresh. Calls under way finish on the old connection, since a pull
    /// that is cut off may take messages with it until their lease ends.
    pub fn disconnect(&self) {
        self.connection.lock().take();
    }

    fn connection(&self) -> Result<Arc<Connection>> {
        let mut current = self.connection.lock();
        if let Some(connection) = &*current {
            return Ok(connection.clone());
        }
        let credentials = if self.anonymous { None } else { Some(Credentials::find()?) };
        let cancel = CancellationToken::new();
        let channel = self.endpoint.clone().executor(Tasks(cancel.clone())).connect_lazy();
        let accepted = AtomicBool::new(false);
        let connection = Connection { channel, credentials, accepted, _tasks: cancel.drop_guard() };
        Ok(current.insert(Arc::new(connection)).clone())
    }

    /// Makes one call, and gives up on it after the request timeout.
    pub async fn call<M, R, F>(
        &self,
        call: Call<'_>,
        message: M,
        send: impl FnOnce(Api, Request<M>) -> F,
    ) -> Result<R, Failure>
    where
        F: Future<Output = Result<Response<R>, Status>>,
    {
        self.call_waiting(Duration::ZERO, call, message, send).await
    }

    /// Makes a call that the server may hold for `wait` beyond the request timeout.
    pub async fn call_waiting<M, R, F>(
        &self,
        wait: Duration,
        call: Call<'_>,
        message: M,
        send: impl FnOnce(Api, Request<M>) -> F,
    ) -> Result<R, Failure>
    where
        F: Future<Output = Result<Response<R>, Status>>,
    {
        let connection = self.connection()?;
        let silent = |who: &str| {
            let message = format!("{who} did not answer within {:?}", self.timeout);
            Error::new(ErrorKind::Connection, message)
        };
        let mut headers = match &connection.credentials {
            Some(credentials) => {
                tokio::time::timeout(self.timeout, credentials.headers(self.reached.load(Relaxed)))
                    .await
                    .map_err(|_| silent("the source of Google access tokens"))??
            }
            None => HeaderMap::new(),
        };
        // Google's front end routes a call by this header.
        let path = call.target.path();
        let route =
            format!("{}={}", call.target.kind.word(), utf8_percent_encode(&path, NON_ALPHANUMERIC));
        headers.insert("x-goog-request-params", route.try_into().expect("it is all ASCII"));
        let request =
            Request::from_parts(MetadataMap::from_headers(headers), Default::default(), message);

        let sent = send(Api(connection.channel.clone()), request);
        let status = match tokio::time::timeout(self.timeout.saturating_add(wait), sent).await {
            Ok(Ok(response)) => {
                self.reached.store(true, Relaxed);
                connection.accepted.store(true, Relaxed);
                return Ok(response.into_inner());
            }
            Ok(Err(status)) => status,
            Err(_) => return Err(silent(&self.host).in_doubt().into()),
        };
        // A status has a source only if it was made here, of a transport's error.
        if let Some(cause) = status.source() {
            return Err(broken(cause, &self.host).into());
        }
        self.reached.store(true, Relaxed);
        let mut error = classify(&status, call);
        // A token can lapse early, as after a laptop's sleep, and a new connection fetches another.
        if status.code() == Code::Unauthenticated && connection.accepted.load(Relaxed) {
            error = Error::new(ErrorKind::Connection, error.message());
        }
        Err(Failure { error, answer: Some(status) })
    }
}

/// The future of one method of a generated client, in the form that [`Client::call`] takes.
macro_rules! rpc {
    ($service:ident . $method:ident) => {
        |api: $crate::client::Api, request| async move { api.$service().$method(request).await }
    };
}
pub(crate) use rpc;

#[cfg(test)]
mod tests {
    use gcloud_googleapis::pubsub::v1::{PublishRequest, PubsubMessage};
    use tokio::{io::AsyncWriteExt, net::TcpListener, runtime::Handle};

    use super::*;
    use crate::error::Role;

    /// HTTP/2 frames that lift flow control, so that the client writes until its socket is full.
    const OPEN_WINDOWS: &[u8] =
        b"\0\0\x06\x04\0\0\0\0\0\0\x04\x7f\0\0\0\0\0\x04\x08\0\0\0\0\0\x7f\0\0\0";

    #[tokio::test]
    async fn a_server_that_stops_reading_keeps_no_task_alive() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let host = listener.local_addr().unwrap();
        let address = format!("pubsub://p/orders?endpoint=http://{host}&request_timeout=1s");
        let config = Config::new(address.parse().unwrap(), |_| None).unwrap();
        let client = Client::new(&config).unwrap();
        let call =
            Call { action: "publish to", target: config.topic().unwrap(), role: Role::Publisher };
        let message = PubsubMessage { data: vec![0; 64 << 20].into(), ..Default::default() };
        let request = PublishRequest { messages: vec![message], ..Default::default() };
        let deaf = async {
            let mut socket = listener.accept().await.unwrap().0;
            socket.write_all(OPEN_WINDOWS).await.unwrap();
            socket
        };
        let (sent, _socket) = tokio::join!(client.call(call, request, rpc!(topics.publish)), deaf);
        assert!(sent.is_err_and(|failure| failure.error.message().contains("did not answer")));

        client.disconnect();
        let ended = async {
            while Handle::current().metrics().num_alive_tasks() > 0 {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(20), ended).await.expect("the tasks end");
    }
}
