//! The two gRPC dialects, of which one lacks BatchEnqueue.

mod messages;

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use ackline_core::{Batch, Bytes, Error, ErrorKind, async_trait};
use ackline_net::{Channel, Failure, Host, Replies, Server};
use futures_util::{StreamExt, stream};
use prost::Message;
use tokio::sync::Semaphore;
use tonic::{Code, Request, Status, metadata::AsciiMetadataValue};

use self::messages::{
    BatchEnqueue, BatchResults, CreateQueue, Deliveries, Delivery, Enqueue, Header, Queue,
    QueueConfig, QueueStats, Queues, Settle,
};
use crate::{
    config::Config,
    delivered::Delivered,
    error::{malformed, refusal},
    message::Outgoing,
    wire::{Failed, Stats, Subscription, Wire},
};

/// The server's limit on a request.
const MAX_REQUEST_BYTES: usize = 4 << 20;

/// The single calls that a connection has out at a time.
const PIPELINE: usize = 128;

pub struct Grpc {
    channel: Channel,
    host: Host,
    config: Arc<Config>,
    queue: Bytes,
    authorization: Option<AsciiMetadataValue>,
    /// Calls wait here, where their time limit does not run yet.
    pipeline: Semaphore,
    /// The server has answered that it lacks BatchEnqueue.
    singly: AtomicBool,
    answered: AtomicBool,
}

impl Grpc {
    pub fn new(server: &Server, config: &Arc<Config>) -> Self {
        let authorization = config.api_key.as_ref().map(|key| {
            let mut value: AsciiMetadataValue =
                format!("Bearer {key}").parse().expect("the key is printable ASCII");
            value.set_sensitive(true);
            value
        });
        Self {
            channel: Channel::with_window(server, config.window),
            host: server.host().clone(),
            config: config.clone(),
            queue: config.queue.clone().into(),
            authorization,
            pipeline: Semaphore::new(PIPELINE),
            singly: AtomicBool::new(false),
            answered: AtomicBool::new(false),
        }
    }

    fn request<M>(&self, message: M) -> Request<M> {
        let mut request = Request::new(message);
        if let Some(value) = &self.authorization {
            request.metadata_mut().insert("authorization", value.clone());
        }
        request
    }

    fn named(&self) -> Queue {
        Queue { name: self.config.queue.clone() }
    }

    async fn call<M, R>(&self, method: &'static str, message: M) -> Result<R, Failure>
    where
        M: Message + 'static,
        R: Message + Default + 'static,
    {
        let (request, timeout) = (self.request(message), self.config.request_timeout);
        match self.channel.unary(method, request, timeout).await {
            // This is how a server of the other protocol, or one that wants TLS, turns us away.
            Err(Failure { error, answer: None })
                if error.is_in_doubt() && !self.answered.load(Relaxed) =>
            {
                Err(error.remedy("Check the server, and the options `protocol` and `tls`").into())
            }
            result => {
                self.answered.store(true, Relaxed);
                result.map_err(|failure| undecodable(failure, &self.host))
            }
        }
    }

    /// Makes a call for each index, many at a time. Once the connection has failed, the rest are
    /// not made, since each would take as long again to fail.
    async fn pipelined<M: Message + 'static>(
        &self,
        method: &'static str,
        indexes: Vec<usize>,
        message: impl Fn(usize) -> Result<M, Error> + Sync,
    ) -> Failed {
        let (message, broken) = (&message, &OnceLock::<Error>::new());
        let one = move |index| async move {
            let _turn = self.pipeline.acquire().await;
            let result = match broken.get().map_or_else(|| message(index), |e| Err(e.clone())) {
                Ok(message) => self.call::<M, ()>(method, message).await,
                Err(error) => Err(error.into()),
            };
            let failure = result.err()?;
            if failure.error.kind() == ErrorKind::Connection {
                broken.get_or_init(|| failure.error.clone().not_sent());
            }
            Some((index, failure))
        };
        let calls = stream::iter(indexes).map(one).buffer_unordered(PIPELINE);
        let mut failed: Failed = calls.filter_map(std::future::ready).collect().await;
        failed.sort_by_key(|(index, _)| *index);
        failed
    }

    fn message(&self, batch: &Batch, row: usize) -> Result<Enqueue, Error> {
        let Outgoing { headers, payload } = Outgoing::new(batch.get(row))?;
        let headers = headers
            .into_iter()
            .map(|(name, value)| Header { name: name.into_owned(), value: value.into_owned() });
        let payload = batch.parts().values.data().slice_ref(payload);
        Ok(Enqueue { queue: self.queue.clone(), headers: headers.collect(), payload })
    }

    async fn enqueue_singly(&self, batch: &Batch, rows: Vec<usize>) -> Failed {
        self.pipelined("/fila.v1.FilaService/Enqueue", rows, |row| self.message(batch, row)).await
    }

    async fn enqueue_together(&self, batch: &Batch) -> Result<Failed, Failure> {
        let messages: Result<_, _> = (0..batch.len()).map(|row| self.message(batch, row)).collect();
        let request = BatchEnqueue { messages: messages? };
        let BatchResults { results } =
            self.call("/fila.v1.FilaService/BatchEnqueue", request).await?;
        if results.len() != batch.len()
            || results.iter().any(|result| result.success.is_some() == result.error.is_some())
        {
            return Err(malformed(&self.host, "it lacks one result for each message").into());
        }
        // An entry's error is bare text, which for a missing queue is its name. For any other, only
        // the single call tells what kind of failure it is.
        let (mut failed, mut unclear) = (Failed::new(), Vec::new());
        for (row, result) in results.into_iter().enumerate() {
            match result.error {
                Some(text) if text == self.config.queue => {
                    failed.push((row, refusal(Status::not_found(text))));
                }
                Some(_) => unclear.push(row),
                None => {}
            }
        }
        failed.extend(self.enqueue_singly(batch, unclear).await);
        failed.sort_by_key(|(row, _)| *row);
        Ok(failed)
    }
}

/// tonic reports a reply that it cannot decode as if the server had failed.
fn undecodable(failure: Failure, host: &Host) -> Failure {
    match failure.error.message().strip_prefix("failed to decode Protobuf message: ") {
        Some(cause) => malformed(host, cause).into(),
        None => failure,
    }
}

#[async_trait]
impl Wire for Grpc {
    fn protocol(&self) -> &'static str {
        "grpc"
    }

    fn max_message(&self) -> usize {
        MAX_REQUEST_BYTES
    }

    async fn enqueue(&self, batch: &Batch) -> Result<Failed, Failure> {
        if batch.len() > 1 && !self.singly.load(Relaxed) {
            match self.enqueue_together(batch).await {
                Err(failure) if failure.code() == Some(Code::Unimplemented) => {
                    self.singly.store(true, Relaxed);
                }
                result => return result,
            }
        }
        Ok(self.enqueue_singly(batch, Vec::from_iter(0..batch.len())).await)
    }

    async fn settle(&self, ids: &[Bytes], reason: Option<&str>) -> Result<Failed, Failure> {
        let method = reason.map_or("/fila.v1.FilaService/Ack", |_| "/fila.v1.FilaService/Nack");
        let message = |index: usize| {
            let reason = reason.unwrap_or_default().to_owned();
            Ok(Settle { queue: self.queue.clone(), id: ids[index].clone(), reason })
        };
        Ok(self.pipelined(method, Vec::from_iter(0..ids.len()), message).await)
    }

    async fn subscribe(&self) -> Result<Box<dyn Subscription>, Failure> {
        let (request, timeout) = (self.request(self.named()), self.config.request_timeout);
        let replies = self.channel.streaming("/fila.v1.FilaService/Consume", request, timeout);
        Ok(Box::new(Stream { replies: replies.await?, host: self.host.clone() }))
    }

    async fn stats(&self) -> Result<Stats, Failure> {
        let QueueStats { depth, in_flight, consumers, leader } =
            self.call("/fila.v1.FilaAdmin/GetStats", self.named()).await?;
        Ok(Stats { depth, in_flight, consumers, leader })
    }

    async fn list(&self) -> Result<Vec<(String, Stats)>, Failure> {
        let Queues { queues } = self.call("/fila.v1.FilaAdmin/ListQueues", ()).await?;
        let entry = |messages::Listed { name, depth, in_flight, consumers, leader }| {
            (name, Stats { depth, in_flight, consumers, leader })
        };
        Ok(queues.into_iter().map(entry).collect())
    }

    async fn create(&self) -> Result<(), Failure> {
        let config = QueueConfig {
            on_enqueue: self.config.on_enqueue.clone(),
            on_failure: self.config.on_failure.clone(),
            visibility_timeout_ms: self.config.visibility_timeout_ms,
        };
        let request = CreateQueue { name: self.config.queue.clone(), config };
        self.call("/fila.v1.FilaAdmin/CreateQueue", request).await
    }

    async fn delete(&self) -> Result<(), Failure> {
        self.call("/fila.v1.FilaAdmin/DeleteQueue", self.named()).await
    }
}

struct Stream {
    replies: Replies<Deliveries>,
    host: Host,
}

#[async_trait]
impl Subscription for Stream {
    async fn next(&mut self) -> Result<Vec<Delivered>, Failure> {
        let reply =
            self.replies.next().await.map_err(|failure| undecodable(failure, &self.host))?;
        let Some(Deliveries { single, several }) = reply else {
            let message = format!("{} ended the subscription", self.host);
            return Err(Error::new(ErrorKind::Connection, message).into());
        };
        let delivered = |Delivery { id, headers, payload, metadata }| Delivered {
            id,
            headers: headers.into_iter().map(|Header { name, value }| (name, value)).collect(),
            payload,
            fairness_key: metadata.fairness_key,
            attempts: metadata.attempt_count,
        };
        Ok(single.into_iter().chain(several).map(delivered).collect())
    }
}
