//! One socket of the binary protocol.

use std::time::Duration;

use ackline_core::{Error, ErrorKind};
use ackline_net::{Failure, Host, Server, Socket, broken, silent};
use socket2::SockRef;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tonic::{Code, Status};

use super::frame::{Body, Decoder, Frame, Malformed, Request};
use crate::{
    config::Config,
    error::{malformed, refusal},
    wire::LEADER,
};

const VERSION: u16 = 1;

const HANDSHAKE: u8 = 0x01;
const ERROR: u8 = 0xFE;
/// From here on are the opcodes of administration, whose replies count down, not up.
const ADMINISTRATION: u8 = 0x80;

const READ_BYTES: usize = 32 << 10;

pub struct Connection {
    socket: Socket,
    decoder: Decoder,
    host: Host,
    timeout: Duration,
    last_id: u32,
    /// The longest frame that the server takes.
    pub max_frame: usize,
    /// The server's number in its cluster, or zero.
    pub node: u64,
}

impl Connection {
    /// Connects and shakes hands. `None` if the answer is HTTP, as that of a gRPC server is.
    pub async fn open(server: &Server, config: &Config) -> Result<Option<Self>, Failure> {
        let opened = tokio::time::timeout(config.request_timeout, Self::greet(server, config));
        opened.await.map_err(|_| silent(server.host(), config.request_timeout))?
    }

    async fn greet(server: &Server, config: &Config) -> Result<Option<Self>, Failure> {
        let mut connection = Self {
            // The binary server refuses a client that offers `h2`, and a gRPC server needs no offer.
            socket: server.connect(None).await?,
            decoder: Decoder::default(),
            host: server.host().clone(),
            timeout: config.request_timeout,
            last_id: 0,
            max_frame: 0,
            node: 0,
        };
        let mut hello = Request::new(HANDSHAKE);
        hello.put(VERSION.to_be_bytes()).optional(config.api_key.as_deref());
        let written = connection.write(hello).await;
        // A server that refuses our certificate says so before it hangs up, so read in any case.
        while connection.decoder.input.len() < 5 {
            connection.fill().await?;
        }
        written?;
        match connection.decoder.input[..] {
            // HTTP/2's SETTINGS. No frame of this protocol is four bytes long.
            [0, 0, _, 4, 0, ..] | [b'H', b'T', b'T', b'P', ..] => return Ok(None),
            // A TLS alert.
            [0x15, 3, ..] if !server.has_tls() => {
                return Err(Error::usage(format!("{} expects TLS", server.host()))
                    .remedy("Add the option tls=true, or `tls_ca`")
                    .into());
            }
            _ => {}
        }
        let mut body = connection.reply(HANDSHAKE + 1).await?;
        let mut fields = || Ok((body.u16()?, body.u64()?, body.u32()?));
        let (version, node, max_frame) = fields().map_err(connection.malformed())?;
        if version != VERSION {
            let message = format!("the server speaks version {version} of the binary protocol");
            return Err(Error::unsupported(message).into());
        }
        (connection.max_frame, connection.node) = (max_frame as usize, node);
        Ok(Some(connection))
    }

    /// Keeps the kernel from taking in much more than `bytes` that nobody has read.
    pub fn limit_window(&self, bytes: u32) {
        let tcp = match &self.socket {
            Socket::Left(tcp) => tcp,
            Socket::Right(tls) => tls.get_ref().0,
        };
        _ = SockRef::from(tcp).set_recv_buffer_size(bytes as usize);
    }

    pub fn malformed(&self) -> impl Fn(Malformed) -> Error {
        |cause| malformed(&self.host, cause.0)
    }

    /// Sends a request and gives its reply's body. If it is cancelled, the connection is unusable.
    pub async fn call(&mut self, request: Request) -> Result<Body, Failure> {
        let (opcode, timeout) = (request.opcode(), self.timeout);
        self.last_id = self.last_id.wrapping_add(1).max(1);
        let exchange = async {
            self.write(request).await?;
            self.reply(if opcode < ADMINISTRATION { opcode + 1 } else { opcode - 1 }).await
        };
        let answer = tokio::time::timeout(timeout, exchange).await;
        answer.map_err(|_| silent(&self.host, timeout))?
    }

    async fn write(&mut self, request: Request) -> Result<(), Error> {
        let frame = request.finish(self.last_id);
        let written = async {
            self.socket.write_all(&frame).await?;
            self.socket.flush().await
        };
        written.await.map_err(|cause| broken(&cause, &self.host))
    }

    /// The next frame, which must answer the last request with this opcode. Cancelling it loses
    /// nothing.
    pub async fn reply(&mut self, expected: u8) -> Result<Body, Failure> {
        let Frame { opcode, id, mut body } = loop {
            match self.decoder.next().map_err(self.malformed())? {
                Some(frame) => break frame,
                None => self.fill().await?,
            }
        };
        if opcode == ERROR {
            let mut fields = || Ok((body.u8()?, body.text()?, body.map()?));
            let (code, text, details) = fields().map_err(self.malformed())?;
            let mut failure = refused(code, &text);
            let leader = details.iter().find(|(name, _)| name == "leader_addr");
            if let (Some(status), Some(Ok(leader))) =
                (&mut failure.answer, leader.map(|(_, address)| address.parse()))
            {
                status.metadata_mut().insert(LEADER, leader);
            }
            return Err(failure);
        }
        if (opcode, id) != (expected, self.last_id) {
            let cause = format!("opcode {opcode:#04x} for request {id} was not asked for");
            return Err(malformed(&self.host, cause).into());
        }
        Ok(body)
    }

    async fn fill(&mut self) -> Result<(), Error> {
        let input = &mut self.decoder.input;
        if input.capacity() - input.len() < READ_BYTES / 8 {
            input.reserve(READ_BYTES.max(input.len()));
        }
        match self.socket.read_buf(input).await {
            Ok(0) => {
                let message = format!("{} closed the connection", self.host);
                Err(Error::new(ErrorKind::Connection, message).in_doubt())
            }
            Ok(_) => Ok(()),
            Err(cause) => Err(broken(&cause, &self.host)),
        }
    }
}

/// The refusal that an error code stands for. `text` is the server's own, if it gave any.
pub fn refused(code: u8, text: &str) -> Failure {
    let (status, meaning) = match code {
        0x01 => (Code::NotFound, "no such queue"),
        0x02 => (Code::NotFound, "no such lease"),
        0x03 => (Code::AlreadyExists, "the queue exists"),
        0x04 => (Code::InvalidArgument, "a hook is not valid Lua"),
        0x05 => (Code::Internal, "the server's storage failed"),
        0x08 => (Code::InvalidArgument, "a setting is not valid"),
        0x09 => (Code::ResourceExhausted, "the server is overloaded"),
        0x0A => (Code::Unauthenticated, "the key is not valid"),
        0x0B => (Code::PermissionDenied, "the key has no right to it"),
        0x0C => (Code::Unavailable, "this node does not lead the queue"),
        0x0D => (Code::Unimplemented, "the server lacks this version of the protocol"),
        0x0E => (Code::FailedPrecondition, "the server could not read the request"),
        0x10 => (Code::Unavailable, "the server is not ready"),
        0xFF => (Code::Internal, "the server failed"),
        _ => return refusal(Status::failed_precondition(format!("error {code:#04x} {text}"))),
    };
    refusal(Status::new(status, if text.is_empty() { meaning } else { text }))
}
