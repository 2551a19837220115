//! A gRPC connection, and calls over it.

use std::{
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use ackline_core::Error;
use hyper_util::rt::TokioIo;
use prost::Message;
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::{
    Request, Response, Status, Streaming,
    client::Grpc,
    codegen::{BoxFuture, Service, http::uri::PathAndQuery},
    transport::{self, Endpoint, Uri},
};
use tonic_prost::ProstCodec;

use crate::{Failure, Host, Server, Socket, silent};

/// HTTP/2's default window of 64 KiB would make a large reply wait on many round trips.
const WINDOW_BYTES: u32 = 16 << 20;

/// A gRPC connection, made by the first call. Cloning is cheap, and its socket and tasks end with
/// the last clone, so reconnecting is replacing it: calls under way finish on the old one.
#[derive(Clone)]
pub struct Channel {
    transport: transport::Channel,
    owner: Arc<(Host, DropGuard)>,
}

/// Runs a channel's tasks until they are cancelled. Left alone, they would wait for ever to say
/// goodbye to a server that has stopped reading.
struct Tasks(CancellationToken);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Tasks {
    fn execute(&self, task: F) {
        tokio::spawn(self.0.clone().run_until_cancelled_owned(task));
    }
}

struct Connector(Server);

impl Service<Uri> for Connector {
    type Response = TokioIo<Socket>;
    type Error = Error;
    type Future = BoxFuture<Self::Response, Error>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        let server = self.0.clone();
        Box::pin(async move { server.connect(Some("h2")).await.map(TokioIo::new) })
    }
}

impl Channel {
    /// The largest reply that a call takes. gRPC's own limit is 4 MiB.
    pub const MAX_REPLY_BYTES: usize = 64 << 20;

    /// A channel to `server`. It must be made within the runtime.
    pub fn new(server: &Server) -> Self {
        Self::with_window(server, WINDOW_BYTES)
    }

    /// The same, where the server may send `bytes` ahead of what has been read.
    pub fn with_window(server: &Server, bytes: u32) -> Self {
        let host = server.host().clone();
        let uri = |scheme| format!("{scheme}://{host}").parse::<Uri>().expect("a host fits a URI");
        let cancel = CancellationToken::new();
        // The connector does the TLS, so tonic is told of it only as the requests' scheme.
        let transport = Endpoint::from(uri("http"))
            .origin(uri(if server.has_tls() { "https" } else { "http" }))
            .user_agent(concat!("ackline/", env!("CARGO_PKG_VERSION")))
            .expect("it is all ASCII")
            .initial_stream_window_size(bytes)
            .initial_connection_window_size(WINDOW_BYTES.max(bytes))
            .executor(Tasks(cancel.clone()))
            .connect_with_connector_lazy(Connector(server.clone()));
        Self { transport, owner: Arc::new((host, cancel.drop_guard())) }
    }

    /// What a generated client is built on. It works while this channel lives.
    pub fn transport(&self) -> transport::Channel {
        self.transport.clone()
    }

    /// Waits up to `timeout` for a call made on [`transport`](Self::transport).
    pub async fn answer<R>(
        &self,
        timeout: Duration,
        call: impl Future<Output = Result<Response<R>, Status>>,
    ) -> Result<R, Failure> {
        match tokio::time::timeout(timeout, call).await {
            Ok(Ok(response)) => Ok(response.into_inner()),
            Ok(Err(status)) => Err(Failure::of(status, &self.owner.0)),
            Err(_) => Err(silent(&self.owner.0, timeout).into()),
        }
    }

    /// Calls `method`, written as `/package.Service/Method`, and gives up after `timeout`.
    pub async fn unary<M, R>(
        &self,
        method: &'static str,
        request: Request<M>,
        timeout: Duration,
    ) -> Result<R, Failure>
    where
        M: Message + 'static,
        R: Message + Default + 'static,
    {
        let path = PathAndQuery::from_static(method);
        let call = async { self.ready().await?.unary(request, path, ProstCodec::default()).await };
        self.answer(timeout, call).await
    }

    /// Calls a method that streams its replies. `timeout` bounds the wait for the stream's start.
    pub async fn streaming<M, R>(
        &self,
        method: &'static str,
        request: Request<M>,
        timeout: Duration,
    ) -> Result<Replies<R>, Failure>
    where
        M: Message + 'static,
        R: Message + Default + 'static,
    {
        let path = PathAndQuery::from_static(method);
        let call = async {
            self.ready().await?.server_streaming(request, path, ProstCodec::default()).await
        };
        Ok(Replies { stream: self.answer(timeout, call).await?, channel: self.clone() })
    }

    async fn ready(&self) -> Result<Grpc<transport::Channel>, Status> {
        let mut grpc = Grpc::new(self.transport()).max_decoding_message_size(Self::MAX_REPLY_BYTES);
        grpc.ready().await.map_err(|cause| Status::from_error(cause.into()))?;
        Ok(grpc)
    }
}

/// The replies of a streaming call. Dropping it cancels the call.
pub struct Replies<R> {
    stream: Streaming<R>,
    channel: Channel,
}

impl<R> Replies<R> {
    /// The next reply, or `None` if the server has ended the call. Cancelling it loses nothing.
    pub async fn next(&mut self) -> Result<Option<R>, Failure> {
        self.stream.message().await.map_err(|status| Failure::of(status, &self.channel.owner.0))
    }
}
