//! The binary dialect.

use std::{collections::HashMap, io, sync::Arc};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::{
    Call, Fault,
    broker::{Broker, Incoming, Refusal, Subscriber, id_text},
    queue::{Message, Spec},
};

const MAX_FRAME: usize = 16 << 20;

/// How many deliveries, each a frame of its own, share a write.
const BURST: usize = 64;

struct Session {
    broker: Arc<Broker>,
    /// Set by the handshake.
    key: Option<Option<String>>,
    /// The one subscription, with its request's id.
    subscription: Option<(u32, Subscriber)>,
    out: Vec<u8>,
}

/// Serves until the client leaves or sends what cannot be read, as a gRPC client does.
pub async fn serve<S>(mut socket: S, broker: Arc<Broker>) -> io::Result<()>
where
    S: AsyncRead + AsyncWrite + Unpin,
{
    let mut session = Session { broker, key: None, subscription: None, out: Vec::new() };
    let (mut input, mut pieces) = (BytesMut::new(), BytesMut::new());
    loop {
        input.reserve(64 << 10);
        let deliveries = async {
            match &session.subscription {
                Some((id, from)) => (*id, from.queue.clone(), from.next(BURST).await),
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            read = socket.read_buf(&mut input) => if read? == 0 {
                return Ok(());
            },
            (id, queue, messages) = deliveries => for message in messages {
                session.frame(0x14, id, &delivery(&queue, &message));
            },
        }
        let mut open = true;
        while open && let Ok(length) = (&input[..]).try_get_u32() {
            if !(6..=MAX_FRAME).contains(&(length as usize)) {
                return Ok(());
            }
            if input.len() < 4 + length as usize {
                break;
            }
            let mut frame = input.split_to(4 + length as usize).split_off(4);
            let (opcode, flags, id) = (frame.get_u8(), frame.get_u8(), frame.get_u32());
            pieces.unsplit(frame);
            if flags & 1 == 0 {
                open = session.handle(opcode, id, &mut pieces.split().freeze()).is_some();
            }
        }
        socket.write_all(&std::mem::take(&mut session.out)).await?;
        socket.flush().await?;
        if !open {
            return Ok(());
        }
    }
}

impl Session {
    fn frame(&mut self, opcode: u8, id: u32, body: &[u8]) {
        self.out.put_u32(6 + body.len() as u32);
        self.out.put_slice(&[opcode, 0]);
        self.out.put_u32(id);
        self.out.put_slice(body);
    }

    fn refuse(&mut self, id: u32, refusal: &Refusal) {
        let mut body = vec![code(refusal)];
        put_text(&mut body, "refused");
        body.put_u16(matches!(refusal, Refusal::NotLeader(_)).into());
        if let Refusal::NotLeader(leader) = refusal {
            put_text(&mut body, "leader_addr");
            put_text(&mut body, leader);
        }
        self.frame(0xFE, id, &body);
    }

    /// `None` closes the connection.
    fn handle(&mut self, opcode: u8, id: u32, body: &mut Bytes) -> Option<()> {
        let Some(key) = self.key.clone() else { return self.shake_hands(opcode, id, body) };
        let (call, reply_opcode) = match opcode {
            0x03 => {
                self.frame(0x04, id, &[]);
                return Some(());
            }
            0x15 => {
                self.subscription = None;
                return Some(());
            }
            0x10 => (Call::Enqueue, 0x11),
            0x12 => (Call::Consume, 0x13),
            0x16 => (Call::Ack, 0x17),
            0x18 => (Call::Nack, 0x19),
            0xF9 => (Call::Stats, 0xF8),
            0xF7 | 0xFB | 0xFD => (Call::Administer, opcode - 1),
            _ => return None,
        };
        let entries = (&body[..]).try_get_u32().unwrap_or(0);
        if self.broker.clustered && matches!(opcode, 0x10 | 0x16 | 0x18) && entries > 1 {
            return None;
        }
        let (fault, reply) = match self.broker.admit(call, key.as_deref()) {
            Ok(fault) => (fault.clone(), self.answer(opcode, id, body, fault.as_ref())?),
            Err(refusal) => (None, Err(refusal)),
        };
        match (fault, reply) {
            (Some(Fault::LostReply), _) => {}
            (Some(Fault::Garbage), _) if call == Call::Consume => {
                self.frame(reply_opcode, id, &[0, 0]);
                self.frame(0x14, id, &[0xff; 9]);
            }
            (Some(Fault::Garbage), _) => self.frame(reply_opcode, id, &[0; 3]),
            (_, Ok(reply)) => self.frame(reply_opcode, id, &reply),
            (_, Err(refusal)) => self.refuse(id, &refusal),
        }
        Some(())
    }

    fn shake_hands(&mut self, opcode: u8, id: u32, body: &mut Bytes) -> Option<()> {
        (opcode == 0x01 && body.try_get_u16().ok()? == 1).then_some(())?;
        let key = optional(body)?;
        if let Err(refusal) = self.broker.rights(key.as_deref()).map(drop) {
            self.refuse(id, &refusal);
            return None;
        }
        self.key = Some(key);
        let mut reply = Vec::new();
        reply.put_u16(1);
        reply.put_u64(self.broker.clustered.into());
        reply.put_u32(MAX_FRAME as u32);
        self.frame(0x02, id, &reply);
        Some(())
    }

    fn answer(
        &mut self,
        opcode: u8,
        id: u32,
        body: &mut Bytes,
        fault: Option<&Fault>,
    ) -> Option<Result<Vec<u8>, Refusal>> {
        let (broker, mut reply) = (&self.broker, Vec::new());
        let status = |result: Result<(), Refusal>| result.as_ref().map_or_else(code, |()| 0);
        match opcode {
            0x10 => {
                let messages = list(body, |body| {
                    let (queue, headers) = (text(body)?, map(body)?);
                    let length = body.try_get_u32().ok()? as usize;
                    let payload = (length <= body.len()).then(|| body.split_to(length))?;
                    Some(Incoming { queue, headers, payload })
                })?;
                reply.put_u32(messages.len() as u32);
                for result in broker.enqueue(messages, fault) {
                    reply.put_u8(result.as_ref().map_or_else(code, |_| 0));
                    put_text(&mut reply, &result.unwrap_or_default());
                }
            }
            0x12 => {
                match broker.subscribe(text(body)?) {
                    Ok(subscriber) => self.subscription = Some((id, subscriber)),
                    Err(refusal) => return Some(Err(refusal)),
                }
                put_text(&mut reply, "consumer");
            }
            0x16 | 0x18 => {
                let entries = list(body, |body| {
                    let (queue, id) = (text(body)?, text(body)?);
                    Some((queue, id, if opcode == 0x18 { Some(text(body)?) } else { None }))
                })?;
                reply.put_u32(entries.len() as u32);
                reply.extend(broker.settle(entries).into_iter().map(status));
            }
            0xF7 => {
                let queues = broker.list();
                // The code, and the number of nodes.
                reply.put_bytes(0, 1 + 4);
                reply.put_u16(queues.len() as u16);
                for (name, stats) in queues {
                    put_text(&mut reply, &name);
                    reply.put_u64(stats.depth);
                    reply.put_u64(stats.in_flight);
                    reply.put_u32(stats.consumers);
                    reply.put_u64(stats.leader);
                }
            }
            0xF9 => {
                let stats = match broker.stats(&text(body)?) {
                    Ok(stats) => stats,
                    Err(refusal) => return Some(Err(refusal)),
                };
                reply.put_u8(0);
                reply.put_u64(stats.depth);
                reply.put_u64(stats.in_flight);
                // The zeros are the fairness keys, the quantum, the replicas and two empty lists.
                reply.put_u64(0);
                reply.put_u32(stats.consumers);
                reply.put_u32(0);
                reply.put_u64(stats.leader);
                reply.put_bytes(0, 8);
            }
            0xFB => reply.put_u8(status(broker.delete(&text(body)?))),
            _ => {
                let name = text(body)?;
                let spec = Spec {
                    on_enqueue: optional(body)?.unwrap_or_default(),
                    on_failure: optional(body)?.unwrap_or_default(),
                    timeout_ms: body.try_get_u64().ok()?,
                };
                let code = status(broker.create(&name, &spec));
                reply.put_u8(code);
                put_text(&mut reply, if code == 0x04 { "lua compilation error" } else { &name });
            }
        }
        Some(Ok(reply))
    }
}

fn code(refusal: &Refusal) -> u8 {
    match refusal {
        Refusal::NoQueue(_) => 0x01,
        Refusal::NoLease => 0x02,
        Refusal::Exists(_) => 0x03,
        Refusal::BadLua => 0x04,
        Refusal::Overloaded => 0x09,
        Refusal::Unauthenticated => 0x0A,
        Refusal::Forbidden => 0x0B,
        Refusal::NotLeader(_) => 0x0C,
    }
}

fn delivery(queue: &str, message: &Message) -> Vec<u8> {
    let mut body = Vec::with_capacity(message.payload.len() + 128);
    body.put_u32(1);
    put_text(&mut body, &id_text(message.id));
    put_text(&mut body, queue);
    body.put_u16(message.headers.len() as u16);
    for (name, value) in &message.headers {
        put_text(&mut body, name);
        put_text(&mut body, value);
    }
    body.put_u32(message.payload.len() as u32);
    body.put_slice(&message.payload);
    put_text(&mut body, &message.fairness_key);
    // The weight, no throttle keys, the attempts, and two times that are never filled.
    body.put_u32(1);
    body.put_u16(0);
    body.put_u32(message.attempts);
    body.put_bytes(0, 16);
    body
}

fn put_text(out: &mut Vec<u8>, text: &str) {
    out.put_u16(text.len() as u16);
    out.put_slice(text.as_bytes());
}

fn text(body: &mut Bytes) -> Option<String> {
    let length = body.try_get_u16().ok()?.into();
    let text = str::from_utf8(body.get(..length)?).ok()?.to_owned();
    body.advance(length);
    Some(text)
}

fn optional(body: &mut Bytes) -> Option<Option<String>> {
    if body.try_get_u8().ok()? == 0 { Some(None) } else { text(body).map(Some) }
}

fn map(body: &mut Bytes) -> Option<HashMap<String, String>> {
    (0..body.try_get_u16().ok()?).map(|_| Some((text(body)?, text(body)?))).collect()
}

fn list<T>(body: &mut Bytes, item: impl Fn(&mut Bytes) -> Option<T>) -> Option<Vec<T>> {
    (0..body.try_get_u32().ok()?).map(|_| item(body)).collect()
}
