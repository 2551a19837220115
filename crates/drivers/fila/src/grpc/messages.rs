//! The messages of the package `fila.v1`, with only the fields that are used.
//!
//! Calls whose fields have the same numbers share a type, and a map is the list that it is on the
//! wire.

use ackline_core::Bytes;
use prost::Message;

/// The request of Consume, GetStats and DeleteQueue.
#[derive(Message)]
pub struct Queue {
    #[prost(string, tag = "1")]
    pub name: String,
}

#[derive(Message)]
pub struct Header {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub value: String,
}

#[derive(Message)]
pub struct Enqueue {
    #[prost(bytes = "bytes", tag = "1")]
    pub queue: Bytes,
    #[prost(message, repeated, tag = "2")]
    pub headers: Vec<Header>,
    #[prost(bytes = "bytes", tag = "3")]
    pub payload: Bytes,
}

#[derive(Message)]
pub struct BatchEnqueue {
    #[prost(message, repeated, tag = "1")]
    pub messages: Vec<Enqueue>,
}

#[derive(Message)]
pub struct BatchResults {
    #[prost(message, repeated, tag = "1")]
    pub results: Vec<BatchResult>,
}

#[derive(Message)]
pub struct BatchResult {
    #[prost(message, optional, tag = "1")]
    pub success: Option<()>,
    #[prost(string, optional, tag = "2")]
    pub error: Option<String>,
}

/// A reply of Consume, which fills one field or the other.
#[derive(Message)]
pub struct Deliveries {
    #[prost(message, optional, tag = "1")]
    pub single: Option<Delivery>,
    #[prost(message, repeated, tag = "2")]
    pub several: Vec<Delivery>,
}

#[derive(Message)]
pub struct Delivery {
    #[prost(bytes = "bytes", tag = "1")]
    pub id: Bytes,
    #[prost(message, repeated, tag = "2")]
    pub headers: Vec<Header>,
    #[prost(bytes = "bytes", tag = "3")]
    pub payload: Bytes,
    #[prost(message, required, tag = "4")]
    pub metadata: Metadata,
}

#[derive(Message)]
pub struct Metadata {
    #[prost(bytes = "bytes", tag = "1")]
    pub fairness_key: Bytes,
    #[prost(uint32, tag = "4")]
    pub attempt_count: u32,
}

/// The request of Ack and Nack.
#[derive(Message)]
pub struct Settle {
    #[prost(bytes = "bytes", tag = "1")]
    pub queue: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    pub id: Bytes,
    #[prost(string, tag = "3")]
    pub reason: String,
}

#[derive(Message)]
pub struct CreateQueue {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, required, tag = "2")]
    pub config: QueueConfig,
}

#[derive(Message)]
pub struct QueueConfig {
    #[prost(string, optional, tag = "1")]
    pub on_enqueue: Option<String>,
    #[prost(string, optional, tag = "2")]
    pub on_failure: Option<String>,
    #[prost(uint64, tag = "3")]
    pub visibility_timeout_ms: u64,
}

#[derive(Message)]
pub struct QueueStats {
    #[prost(uint64, tag = "1")]
    pub depth: u64,
    #[prost(uint64, tag = "2")]
    pub in_flight: u64,
    #[prost(uint32, tag = "4")]
    pub consumers: u32,
    #[prost(uint64, tag = "8")]
    pub leader: u64,
}

#[derive(Message)]
pub struct Queues {
    #[prost(message, repeated, tag = "1")]
    pub queues: Vec<Listed>,
}

#[derive(Message)]
pub struct Listed {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(uint64, tag = "2")]
    pub depth: u64,
    #[prost(uint64, tag = "3")]
    pub in_flight: u64,
    #[prost(uint32, tag = "4")]
    pub consumers: u32,
    #[prost(uint64, tag = "5")]
    pub leader: u64,
}
