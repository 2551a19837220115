//! Serving the metrics over HTTP.

use std::{convert::Infallible, net::SocketAddr, time::Duration};

use ackline::{Error, Result};
use hyper::{Request, Response, StatusCode, header, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::TcpListener,
    task::{JoinHandle, JoinSet},
};

/// Further connections wait, so that clients cannot use up the descriptors of the work.
const CONNECTIONS: usize = 16;
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Answers at `/metrics` until it is dropped. It has no authentication and no TLS.
#[derive(Debug)]
pub struct Server {
    address: SocketAddr,
    task: JoinHandle<()>,
}

impl Server {
    /// Listens at `HOST:PORT`, or on loopback given a port alone. Port 0 takes a free one.
    pub async fn start(address: &str) -> Result<Self> {
        let (host, port) = address.rsplit_once(':').unwrap_or(("", address));
        let Ok(port) = port.parse::<u16>() else {
            return Err(Error::usage(format!("the metrics address `{address}` has no port"))
                .remedy("Give PORT for loopback, or HOST:PORT"));
        };
        let host = if host.is_empty() { "127.0.0.1" } else { host.trim_matches(['[', ']']) };
        let failed = |cause| Error::io(format!("serve metrics at {host}:{port}"), &cause);
        let listener = TcpListener::bind((host, port)).await.map_err(failed)?;
        let address = listener.local_addr().map_err(failed)?;
        Ok(Self { address, task: tokio::spawn(accept(listener)) })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn accept(listener: TcpListener) {
    let mut connections = JoinSet::new();
    loop {
        if connections.len() >= CONNECTIONS {
            connections.join_next().await;
        }
        match listener.accept().await {
            Ok((socket, _)) => drop(
                connections.spawn(
                    (http1::Builder::new().timer(TokioTimer::new()).keep_alive(false))
                        .header_read_timeout(HEADER_TIMEOUT)
                        .serve_connection(TokioIo::new(socket), service_fn(answer)),
                ),
            ),
            Err(cause) => {
                tracing::debug!("the metrics server cannot accept: {cause}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn answer<B>(request: Request<B>) -> Result<Response<String>, Infallible> {
    if request.uri().path() != "/metrics" {
        let mut response = Response::new("The metrics are at /metrics.\n".to_owned());
        *response.status_mut() = StatusCode::NOT_FOUND;
        return Ok(response);
    }
    let mut response = Response::new(crate::text(ackline::figures().await));
    let content_type = header::HeaderValue::from_static(CONTENT_TYPE);
    response.headers_mut().insert(header::CONTENT_TYPE, content_type);
    Ok(response)
}
