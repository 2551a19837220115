//! The binary protocol.
//!
//! A subscription has a socket of its own. On a shared one, the reply to an ack would wait behind
//! deliveries that the reader has no room for.

mod connection;
mod frame;
mod replies;

use std::sync::Arc;

use ackline_core::{Batch, Bytes, Error, ErrorKind, async_trait};
use ackline_net::{Failure, Server};
use tokio::sync::Mutex;

use self::{
    connection::{Connection, refused},
    frame::{Body, Malformed, Request},
};
use crate::{
    config::Config,
    delivered::Delivered,
    error::malformed,
    message::Outgoing,
    wire::{Failed, Stats, Subscription, Wire},
};

const ENQUEUE: u8 = 0x10;
const CONSUME: u8 = 0x12;
const DELIVERY: u8 = 0x14;
const ACK: u8 = 0x16;
const NACK: u8 = 0x18;
const LIST_QUEUES: u8 = 0xF7;
const GET_STATS: u8 = 0xF9;
const DELETE_QUEUE: u8 = 0xFB;
const CREATE_QUEUE: u8 = 0xFD;

const MAX_FRAME_BYTES: usize = 16 << 20;

/// Room for what a delivery adds to a message. The server would send it as one oversized frame,
/// which other clients refuse.
const DELIVERY_BYTES: usize = 128 << 10;

pub struct Binary {
    server: Server,
    config: Arc<Config>,
    max_frame: usize,
    /// The server is a node of a cluster.
    pub is_node: bool,
    /// A call takes it out, and puts it back only if it is sound.
    connection: Mutex<Option<Connection>>,
}

impl Binary {
    /// `None` if the server speaks gRPC.
    pub async fn connect(server: &Server, config: &Arc<Config>) -> Result<Option<Self>, Failure> {
        Ok(Connection::open(server, config).await?.map(|connection| Self {
            server: server.clone(),
            config: config.clone(),
            max_frame: match connection.max_frame {
                0 => MAX_FRAME_BYTES,
                stated => stated.min(MAX_FRAME_BYTES),
            },
            is_node: connection.node != 0,
            connection: Mutex::new(Some(connection)),
        }))
    }

    fn gone(&self) -> Error {
        let message = format!("the connection to {} is broken", self.server.host());
        Error::new(ErrorKind::Connection, message)
    }

    async fn call<T>(
        &self,
        request: Request,
        read: impl FnOnce(&mut Body) -> Result<T, Malformed>,
    ) -> Result<T, Failure> {
        let mut slot = self.connection.lock().await;
        let mut connection = slot.take().ok_or_else(|| self.gone())?;
        let reply = connection.call(request).await;
        if reply.as_ref().err().is_none_or(|failure| failure.answer.is_some()) {
            *slot = Some(connection);
        }
        Ok(read(&mut reply?).map_err(|cause| malformed(self.server.host(), cause.0))?)
    }

    /// A call whose reply starts with a code, and is read on only if that is zero.
    async fn administer<T>(
        &self,
        request: Request,
        read: impl FnOnce(&mut Body) -> Result<T, Malformed>,
    ) -> Result<T, Failure> {
        let coded = |body: &mut Body| match body.u8()? {
            0 => read(body).map(Ok),
            code => Ok(Err(refused(code, &body.text().unwrap_or_default()))),
        };
        self.call(request, coded).await?
    }

    /// Makes a request of `count` entries, which `entry` writes.
    ///
    /// A node of a cluster gets a frame for each. It cannot replicate one that has several, and
    /// trying stops the queue for everybody.
    async fn call_for_each(
        &self,
        opcode: u8,
        count: usize,
        entry: impl Fn(&mut Request, usize) -> Result<(), Error>,
    ) -> Result<Failed, Failure> {
        let (per_frame, mut failed) = (if self.is_node { 1 } else { count.max(1) }, Failed::new());
        for first in (0..count).step_by(per_frame) {
            let mut request = Request::new(opcode);
            request.count(per_frame);
            (first..first + per_frame).try_for_each(|index| entry(&mut request, index))?;
            let read = |body: &mut Body| replies::failures(body, per_frame, opcode == ENQUEUE);
            match self.call(request, read).await {
                Ok(codes) => {
                    failed.extend(
                        codes.into_iter().map(|(at, code)| (first + at, refused(code, ""))),
                    );
                }
                Err(failure) if per_frame == count => return Err(failure),
                Err(failure) => {
                    let (error, answer) =
                        (failure.error.clone().not_sent(), failure.answer.clone());
                    let unsent = || Failure { error: error.clone(), answer: answer.clone() };
                    failed.push((first, failure));
                    failed.extend((first + 1..count).map(|index| (index, unsent())));
                    break;
                }
            }
        }
        Ok(failed)
    }

    fn named(&self, opcode: u8) -> Request {
        let mut request = Request::new(opcode);
        request.text(&self.config.queue);
        request
    }
}

#[async_trait]
impl Wire for Binary {
    fn protocol(&self) -> &'static str {
        "binary"
    }

    fn max_message(&self) -> usize {
        self.max_frame - DELIVERY_BYTES.min(self.max_frame / 2)
    }

    async fn enqueue(&self, batch: &Batch) -> Result<Failed, Failure> {
        self.call_for_each(ENQUEUE, batch.len(), |request, row| {
            let Outgoing { headers, payload } = Outgoing::new(batch.get(row))?;
            request.text(&self.config.queue).short_count(headers.len());
            for (name, value) in &headers {
                request.text(name.as_bytes()).text(value.as_bytes());
            }
            request.count(payload.len()).put(payload);
            Ok(())
        })
        .await
    }

    async fn settle(&self, ids: &[Bytes], reason: Option<&str>) -> Result<Failed, Failure> {
        self.call_for_each(reason.map_or(ACK, |_| NACK), ids.len(), |request, index| {
            request.text(&self.config.queue).text(&ids[index]);
            if let Some(reason) = reason {
                request.text(reason);
            }
            Ok(())
        })
        .await
    }

    async fn subscribe(&self) -> Result<Box<dyn Subscription>, Failure> {
        let opened = Connection::open(&self.server, &self.config).await?;
        let mut connection = opened.ok_or_else(|| self.gone())?;
        connection.limit_window(self.config.window);
        connection.call(self.named(CONSUME)).await?;
        Ok(Box::new(connection))
    }

    async fn stats(&self) -> Result<Stats, Failure> {
        self.administer(self.named(GET_STATS), |body| {
            let (depth, in_flight, _fairness_keys) = (body.u64()?, body.u64()?, body.u64()?);
            let (consumers, _quantum, leader) = (body.u32()?, body.u32()?, body.u64()?);
            Ok(Stats { depth, in_flight, consumers, leader })
        })
        .await
    }

    async fn list(&self) -> Result<Vec<(String, Stats)>, Failure> {
        let entry = |body: &mut Body| {
            let (name, depth, in_flight) = (body.text()?, body.u64()?, body.u64()?);
            let (consumers, leader) = (body.u32()?, body.u64()?);
            Ok((name, Stats { depth, in_flight, consumers, leader }))
        };
        self.administer(Request::new(LIST_QUEUES), |body| {
            let _nodes = body.u32()?;
            (0..body.u16()?).map(|_| entry(body)).collect()
        })
        .await
    }

    async fn create(&self) -> Result<(), Failure> {
        let mut request = self.named(CREATE_QUEUE);
        request
            .optional(self.config.on_enqueue.as_deref())
            .optional(self.config.on_failure.as_deref())
            .put(self.config.visibility_timeout_ms.to_be_bytes());
        self.administer(request, |_| Ok(())).await
    }

    async fn delete(&self) -> Result<(), Failure> {
        self.administer(self.named(DELETE_QUEUE), |_| Ok(())).await
    }
}

#[async_trait]
impl Subscription for Connection {
    async fn next(&mut self) -> Result<Vec<Delivered>, Failure> {
        let mut body = self.reply(DELIVERY).await?;
        Ok(replies::deliveries(&mut body).map_err(self.malformed())?)
    }
}
