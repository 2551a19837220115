//! What the dialects have in common.
//!
//! A refusal is a gRPC status in all of them, so that it means the same whichever one carried it.

use ackline_core::{Batch, Bytes, async_trait};
use ackline_net::Failure;

use crate::delivered::Delivered;

/// The metadata in which a node that does not lead a queue names the one that does.
pub const LEADER: &str = "x-fila-leader-addr";

/// The entries of a request that failed, by rising index.
pub type Failed = Vec<(usize, Failure)>;

#[derive(Clone, Copy)]
pub struct Stats {
    /// Leased messages included.
    pub depth: u64,
    pub in_flight: u64,
    pub consumers: u32,
    /// The node that leads the queue, or zero outside a cluster.
    pub leader: u64,
}

impl Stats {
    /// Only a queue's leader counts. The other nodes of a cluster say zero.
    pub fn are_known(&self) -> bool {
        self.leader == 0 || self.depth > 0 || self.consumers > 0
    }
}

/// A connection, on behalf of the configured queue.
#[async_trait]
pub trait Wire: Send + Sync {
    /// The value of the option `protocol` that chooses it.
    fn protocol(&self) -> &'static str;

    /// The most that [`Outgoing::size`](crate::message::Outgoing::size) may be.
    fn max_message(&self) -> usize;

    async fn enqueue(&self, batch: &Batch) -> Result<Failed, Failure>;

    /// Acks, or nacks if there is a reason.
    async fn settle(&self, ids: &[Bytes], reason: Option<&str>) -> Result<Failed, Failure>;

    async fn subscribe(&self) -> Result<Box<dyn Subscription>, Failure>;

    async fn stats(&self) -> Result<Stats, Failure>;

    async fn list(&self) -> Result<Vec<(String, Stats)>, Failure>;

    async fn create(&self) -> Result<(), Failure>;

    async fn delete(&self) -> Result<(), Failure>;
}

/// Messages that the server pushes. It leases each as it sends it, and stops only when the transport
/// is full, so nothing here reads ahead. Dropping it unsubscribes.
#[async_trait]
pub trait Subscription: Send {
    /// The messages of the next reply. Cancelling it loses nothing, and its end is an error.
    async fn next(&mut self) -> Result<Vec<Delivered>, Failure>;
}
