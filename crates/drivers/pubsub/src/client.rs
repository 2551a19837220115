//! The connection to the service, and one call over it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use ackline_core::{Error, ErrorKind, Result};
use ackline_net::{Channel, Failure, Host, Server, Tls, silent};
use gcloud_googleapis::pubsub::v1::{
    publisher_client::PublisherClient, subscriber_client::SubscriberClient,
};
use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tonic::{
    Code, Request, Response, Status, codegen::http::HeaderMap, metadata::MetadataMap, transport,
};

use crate::{
    config::Config,
    credentials::Credentials,
    error::{Call, classify},
};

pub struct Client {
    server: Server,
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
}

/// The generated clients.
pub struct Api(transport::Channel);

impl Api {
    pub fn topics(self) -> PublisherClient<transport::Channel> {
        PublisherClient::new(self.0)
    }

    pub fn subscriptions(self) -> SubscriberClient<transport::Channel> {
        SubscriberClient::new(self.0).max_decoding_message_size(Channel::MAX_REPLY_BYTES)
    }
}

impl Client {
    pub fn new(config: &Config) -> Result<Self> {
        let tls = (!config.is_emulator()).then(Tls::default);
        let authority = config.endpoint.authority().map_or("", |authority| authority.as_str());
        let host = Host::parse(authority, if tls.is_some() { 443 } else { 80 })
            .ok_or_else(|| Error::usage(format!("`{authority}` is not a host's name")))?;
        Ok(Self {
            server: Server::new(host, tls.as_ref())?,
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
        let credentials = self.server.has_tls().then(Credentials::find).transpose()?;
        let channel = Channel::new(&self.server);
        let connection = Connection { channel, credentials, accepted: AtomicBool::new(false) };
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
        let mut headers = match &connection.credentials {
            Some(credentials) => {
                tokio::time::timeout(self.timeout, credentials.headers(self.reached.load(Relaxed)))
                    .await
                    .map_err(|_| {
                        silent(&"the source of Google access tokens", self.timeout).not_sent()
                    })??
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

        let sent = send(Api(connection.channel.transport()), request);
        let status = match connection.channel.answer(self.timeout.saturating_add(wait), sent).await
        {
            Ok(response) => {
                self.reached.store(true, Relaxed);
                connection.accepted.store(true, Relaxed);
                return Ok(response);
            }
            Err(Failure { answer: Some(status), .. }) => status,
            Err(failure) => return Err(failure),
        };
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
