//! The gRPC dialects.

use std::{collections::HashMap, convert::Infallible, sync::Arc};

use bytes::{BufMut, Bytes};
use futures_util::{Stream, StreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::{
    HeaderMap, Request, Response,
    body::{Frame, Incoming as RequestBody},
    server::conn::http2,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use prost::Message;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;
use tonic::{Status, body::Body};

use crate::{
    Call, Dialect, Fault,
    broker::{Broker, Incoming, Refusal, Stats, id_text},
    queue::{self, Spec},
};

const MAX_REQUEST_BYTES: usize = 4 << 20;

/// Declares messages as `name: Type = (prost's description)`.
macro_rules! messages {
    ($($name:ident { $($field:ident: $type:ty = ($($how:tt)*)),* })*) => {$(
        #[derive(Message)]
        struct $name { $(#[prost($($how)*)] $field: $type),* }
    )*};
}

messages! {
    Text { text: String = (string, tag = "1") }
    EnqueueRequest {
        queue: String = (string, tag = "1"),
        headers: HashMap<String, String> = (map = "string, string", tag = "2"),
        payload: Bytes = (bytes = "bytes", tag = "3")
    }
    BatchRequest { messages: Vec<EnqueueRequest> = (message, repeated, tag = "1") }
    BatchEntry {
        success: Option<Text> = (message, optional, tag = "1"),
        error: Option<String> = (string, optional, tag = "2")
    }
    BatchResponse { results: Vec<BatchEntry> = (message, repeated, tag = "1") }
    Metadata {
        fairness_key: String = (string, tag = "1"),
        weight: u32 = (uint32, tag = "2"),
        attempt_count: u32 = (uint32, tag = "4"),
        queue_id: String = (string, tag = "5")
    }
    Delivery {
        id: String = (string, tag = "1"),
        headers: HashMap<String, String> = (map = "string, string", tag = "2"),
        payload: Bytes = (bytes = "bytes", tag = "3"),
        metadata: Option<Metadata> = (message, optional, tag = "4")
    }
    ConsumeResponse {
        message: Option<Delivery> = (message, optional, tag = "1"),
        messages: Vec<Delivery> = (message, repeated, tag = "2")
    }
    SettleRequest {
        queue: String = (string, tag = "1"),
        message_id: String = (string, tag = "2"),
        error: String = (string, tag = "3")
    }
    QueueConfig {
        on_enqueue: String = (string, tag = "1"),
        on_failure: String = (string, tag = "2"),
        timeout_ms: u64 = (uint64, tag = "3")
    }
    CreateRequest {
        name: String = (string, tag = "1"),
        config: Option<QueueConfig> = (message, optional, tag = "2")
    }
    StatsResponse {
        depth: u64 = (uint64, tag = "1"),
        in_flight: u64 = (uint64, tag = "2"),
        active_consumers: u32 = (uint32, tag = "4"),
        leader: u64 = (uint64, tag = "8")
    }
    QueueInfo {
        name: String = (string, tag = "1"),
        depth: u64 = (uint64, tag = "2"),
        in_flight: u64 = (uint64, tag = "3"),
        active_consumers: u32 = (uint32, tag = "4"),
        leader: u64 = (uint64, tag = "5")
    }
    ListResponse { queues: Vec<QueueInfo> = (message, repeated, tag = "1") }
}

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::NoQueue(name) => Self::not_found(name),
            Refusal::NoLease => Self::not_found("no lease for that message"),
            Refusal::Exists(name) => Self::already_exists(name),
            Refusal::BadLua => Self::invalid_argument("lua compilation error"),
            Refusal::Overloaded => Self::resource_exhausted("overloaded"),
            Refusal::Unauthenticated => Self::unauthenticated("no valid key"),
            Refusal::Forbidden => Self::permission_denied("not allowed"),
            Refusal::NotLeader(leader) => {
                let mut status = Self::unavailable("not the leader");
                let leader = leader.parse().expect("a hint is ASCII");
                status.metadata_mut().insert("x-fila-leader-addr", leader);
                status
            }
        }
    }
}

/// Runs a connection's calls, which end with it.
#[derive(Clone)]
struct Calls(CancellationToken);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Calls {
    fn execute(&self, call: F) {
        tokio::spawn(self.0.clone().run_until_cancelled_owned(call));
    }
}

pub async fn serve<S>(socket: S, dialect: Dialect, broker: Arc<Broker>)
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let service = service_fn(move |request| {
        let broker = broker.clone();
        async move {
            let response = respond(request, dialect, &broker).await;
            Ok::<_, Infallible>(response.unwrap_or_else(Status::into_http))
        }
    });
    let ended = CancellationToken::new();
    let _guard = ended.clone().drop_guard();
    _ = http2::Builder::new(Calls(ended)).serve_connection(TokioIo::new(socket), service).await;
}

async fn respond(
    request: Request<RequestBody>,
    dialect: Dialect,
    broker: &Arc<Broker>,
) -> Result<Response<Body>, Status> {
    let (head, body) = request.into_parts();
    let method = head.uri.path().strip_prefix("/fila.v1.Fila").unwrap_or_default();
    let call = match method {
        "Service/Enqueue" => Call::Enqueue,
        "Service/BatchEnqueue" if dialect == Dialect::Batch => Call::BatchEnqueue,
        "Service/Consume" => Call::Consume,
        "Service/Ack" => Call::Ack,
        "Service/Nack" => Call::Nack,
        "Admin/GetStats" => Call::Stats,
        "Admin/CreateQueue" | "Admin/DeleteQueue" | "Admin/ListQueues" => Call::Administer,
        _ => return Err(Status::unimplemented("")),
    };
    let key = head.headers.get("authorization").and_then(|value| value.to_str().ok());
    let fault = broker.admit(call, key.and_then(|key| key.strip_prefix("Bearer ")))?;
    let mut body = body.collect().await.map_err(|_| Status::cancelled(""))?.to_bytes();
    let body = body.split_off(5.min(body.len()));
    if body.len() > MAX_REQUEST_BYTES {
        return Err(Status::out_of_range("the request is too large"));
    }
    let reply = match call {
        Call::Consume if fault.is_some() => Vec::new(),
        Call::Consume => {
            let subscriber = broker.subscribe(named(decode::<Text>(body)?.text)?)?;
            let most = if dialect == Dialect::Batch { 10 } else { 1 };
            return Ok(streamed(stream::unfold(subscriber, move |subscriber| async move {
                let reply = deliveries(subscriber.next(most).await, &subscriber.queue);
                Some((reply.encode_to_vec(), subscriber))
            })));
        }
        _ => answer(method, body, broker, fault.as_ref())?,
    };
    match fault {
        Some(Fault::LostReply) => std::future::pending().await,
        Some(Fault::Garbage) => Ok(streamed(stream::iter([vec![0xff; 9]]))),
        _ => Ok(streamed(stream::iter([reply]))),
    }
}

fn answer(
    method: &str,
    body: Bytes,
    broker: &Broker,
    fault: Option<&Fault>,
) -> Result<Vec<u8>, Status> {
    let incoming =
        |EnqueueRequest { queue, headers, payload }| Incoming { queue, headers, payload };
    Ok(match method {
        "Service/Enqueue" => {
            let text = broker.enqueue(vec![incoming(decode(body)?)], fault).remove(0)?;
            Text { text }.encode_to_vec()
        }
        "Service/BatchEnqueue" => {
            let messages = decode::<BatchRequest>(body)?.messages.into_iter().map(incoming);
            let entry = |result: Result<String, Refusal>| BatchEntry {
                error: result.clone().err().map(|why| Status::from(why).message().to_owned()),
                success: result.ok().map(|text| Text { text }),
            };
            let results = broker.enqueue(messages.collect(), fault).into_iter().map(entry);
            BatchResponse { results: results.collect() }.encode_to_vec()
        }
        "Service/Ack" | "Service/Nack" => {
            let SettleRequest { queue, message_id, error } = decode(body)?;
            let reason = (method == "Service/Nack").then_some(error);
            broker.settle(vec![(queue, message_id, reason)]).remove(0)?;
            Vec::new()
        }
        "Admin/GetStats" => {
            let stats = broker.stats(&named(decode::<Text>(body)?.text)?)?;
            let Stats { depth, in_flight, consumers: active_consumers, leader } = stats;
            StatsResponse { depth, in_flight, active_consumers, leader }.encode_to_vec()
        }
        "Admin/CreateQueue" => {
            let CreateRequest { name, config } = decode(body)?;
            let QueueConfig { on_enqueue, on_failure, timeout_ms } = config.unwrap_or_default();
            if (1..1000).contains(&timeout_ms) {
                return Err(Status::invalid_argument("the visibility timeout is under a second"));
            }
            let text = named(name)?;
            broker.create(&text, &Spec { on_enqueue, on_failure, timeout_ms })?;
            Text { text }.encode_to_vec()
        }
        "Admin/DeleteQueue" => {
            broker.delete(&named(decode::<Text>(body)?.text)?)?;
            Vec::new()
        }
        _ => {
            let queues = broker.list().into_iter().map(|(name, stats)| QueueInfo {
                name,
                depth: stats.depth,
                in_flight: stats.in_flight,
                active_consumers: stats.consumers,
                leader: stats.leader,
            });
            ListResponse { queues: queues.collect() }.encode_to_vec()
        }
    })
}

fn decode<M: Message + Default>(body: Bytes) -> Result<M, Status> {
    M::decode(body).map_err(|cause| Status::internal(cause.to_string()))
}

fn named(queue: String) -> Result<String, Status> {
    if queue.is_empty() { Err(Status::invalid_argument("the name is empty")) } else { Ok(queue) }
}

fn deliveries(messages: Vec<queue::Message>, queue: &str) -> ConsumeResponse {
    let delivery = |queue::Message { id, headers, payload, fairness_key, attempts }| {
        let queue_id = queue.to_owned();
        let metadata = Metadata { fairness_key, weight: 1, attempt_count: attempts, queue_id };
        Delivery { id: id_text(id), headers, payload, metadata: Some(metadata) }
    };
    let mut messages: Vec<_> = messages.into_iter().map(delivery).collect();
    let message = if messages.len() == 1 { messages.pop() } else { None };
    ConsumeResponse { message, messages }
}

/// A successful response with these encoded messages.
fn streamed(messages: impl Stream<Item = Vec<u8>> + Send + 'static) -> Response<Body> {
    let framed = messages.map(|message| {
        let mut frame = Vec::with_capacity(5 + message.len());
        frame.put_u8(0);
        frame.put_u32(message.len() as u32);
        frame.put_slice(&message);
        Frame::data(Bytes::from(frame))
    });
    let mut trailers = HeaderMap::new();
    trailers.insert("grpc-status", 0.into());
    let frames = framed.chain(stream::iter([Frame::trailers(trailers)])).map(Ok::<_, Status>);
    let response = Response::builder().header("content-type", "application/grpc");
    response.body(Body::new(StreamBody::new(frames))).expect("the head is valid")
}
