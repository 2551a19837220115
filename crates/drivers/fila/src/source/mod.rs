//! Consuming, acking and nacking.
//!
//! The subscription is read only as fast as the engine asks, which bounds memory. What the server
//! has sent beyond that waits in the transport with its lease running. A late ack shows that those
//! messages have lapsed as well, so the subscription is then replaced: reading on would leave a slow
//! reader behind for ever, with every ack too late.

mod copies;

use std::{
    collections::VecDeque,
    sync::{
        Arc, Once,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use ackline_core::{
    BatchBuilder, Budget, Bytes, Delivery, Error, ErrorKind, KeyOrder, Lease, Leased, Link,
    QueueEvent, QueueSource, Result, Settle, async_trait,
};
use ackline_net::Failure;
use bytes::BytesMut;
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout, timeout_at};
use tonic::Code;

use self::copies::{Copies, Copy, HOLD};
use crate::{
    client::Client,
    delivered::Delivered,
    wire::{Subscription, Wire},
};

const MAX_MESSAGES: usize = 1000;

/// Every entry of a nack repeats the reason.
const MAX_REASON_BYTES: usize = 1024;

/// The reasons that a queue's hook sees where the user gave none.
const NACKED: &str = "nacked";
const RELEASED: &str = "released";

/// A closing reader that nacks what was sent ahead reads it until this long a silence, and no more
/// than this much, since the server refills the transport for as long as it has messages.
const DRAIN_SILENCE: Duration = Duration::from_millis(100);
const DRAIN_TIME: Duration = Duration::from_secs(1);
const DRAIN_MESSAGES: usize = 10_000;

pub struct Consumer {
    client: Client,
    /// Made by the first receive, so that a reader that does not read takes nothing.
    feed: tokio::sync::Mutex<Option<Feed>>,
    copies: Mutex<Copies>,
    subscriptions: AtomicU64,
    /// The newest subscription that has brought a message whose ack or nack came late.
    lapsed: AtomicU64,
    /// A closing reader leaves messages to their timeout.
    left: AtomicBool,
    /// Nothing has shown yet that the queue exists, and the user has not been told so.
    unproven: AtomicBool,
    nacks_withheld: Once,
}

struct Feed {
    number: u64,
    wire: Arc<dyn Wire>,
    subscription: Box<dyn Subscription>,
    /// The rest of the last reply, or the failure that came in its place.
    unread: Result<VecDeque<Delivered>>,
}

/// What one receive has found.
#[derive(Default)]
struct Catch {
    batch: BatchBuilder,
    deliveries: Vec<Delivery>,
    /// The ids of copies whose message the user has acked.
    acked: Vec<Bytes>,
    /// Ids are kept for long, so they get memory of their own and hold no payload alive.
    ids: BytesMut,
}

impl Catch {
    fn keep(&mut self, bytes: &[u8]) -> Bytes {
        if self.ids.capacity() < bytes.len() {
            self.ids.reserve(bytes.len() * (2 + self.deliveries.len()).min(128));
        }
        self.ids.extend_from_slice(bytes);
        self.ids.split().freeze()
    }
}

impl Consumer {
    pub async fn open(client: Client) -> Result<Self> {
        let stats = client.look_up(&*client.wire().await?).await?;
        Ok(Self {
            client,
            feed: Default::default(),
            copies: Mutex::default(),
            subscriptions: AtomicU64::new(0),
            lapsed: AtomicU64::new(0),
            left: AtomicBool::new(false),
            unproven: AtomicBool::new(stats.is_none()),
            nacks_withheld: Once::new(),
        })
    }

    fn name(&self) -> String {
        self.client.config.address(&self.client.config.queue)
    }

    async fn subscribe(&self) -> Result<Feed> {
        let (wire, subscription) = self.client.subscribe().await?;
        let number = self.subscriptions.fetch_add(1, Relaxed) + 1;
        Ok(Feed { number, wire, subscription, unread: Ok(VecDeque::new()) })
    }

    /// Waits for a first message until the deadline, and takes what else is there at once.
    async fn gather(&self, feed: &mut Feed, budget: Budget, deadline: Instant) -> Result<Catch> {
        let (mut catch, mut now) = (Catch::default(), Instant::now());
        while catch.deliveries.len() < budget.messages
            && catch.batch.memory() < budget.bytes.max(1)
            && catch.acked.len() < MAX_MESSAGES
        {
            let empty = catch.deliveries.is_empty() && catch.acked.is_empty();
            let message = match &mut feed.unread {
                Ok(unread) => unread.pop_front(),
                Err(error) if empty => return Err(error.clone()),
                Err(_) => break,
            };
            let Some(message) = message else {
                let next = feed.subscription.next();
                let reply = match empty {
                    true => timeout_at(deadline, next).await.ok().inspect(|_| now = Instant::now()),
                    false => next.now_or_never(),
                };
                let Some(reply) = reply else { break };
                feed.unread = reply.map(Into::into).map_err(self.client.explain("read the queue"));
                continue;
            };
            let id = catch.keep(&message.id);
            match self.copies.lock().arrive(&id, feed.number, now) {
                Copy::InHand => {}
                Copy::Acked => catch.acked.push(id),
                Copy::First => {
                    message.add_to(&mut catch.batch);
                    let fairness_key = Some(Bytes::copy_from_slice(&message.fairness_key));
                    let count = Some(message.attempts.saturating_add(1));
                    let receipt = id.clone();
                    catch.deliveries.push(Delivery { receipt, id: Some(id), count, fairness_key });
                }
            }
        }
        Ok(catch)
    }

    /// Acks, or nacks if there is a reason.
    async fn tell(&self, ids: &[Bytes], reason: Option<&str>) -> Result<Vec<(usize, Error)>> {
        let action = if reason.is_some() { "nack" } else { "ack" };
        let explain = |failure: Failure| match failure.code() {
            Some(Code::NotFound) => Error::new(ErrorKind::Expired, "the lease had run out"),
            _ => self.client.explain(action)(failure),
        };
        let mut failed = self.client.wire().await?.settle(ids, reason).await.map_err(explain)?;
        // A cluster's leader removes the message, lease or no lease, and then says that it has none.
        if self.client.is_clustered() {
            failed.retain(|(_, failure)| failure.code() != Some(Code::NotFound));
        } else if failed.len() < ids.len() {
            self.client.learn(false);
        }
        Ok(failed.into_iter().map(|(index, failure)| (index, explain(failure))).collect())
    }

    /// `origins` has the subscription that brought each message of the call.
    fn note_late(&self, failed: &[(usize, Error)], origins: &[Option<u64>]) {
        let late = failed.iter().filter(|(_, error)| error.kind() == ErrorKind::Expired);
        let newest = late.filter_map(|(index, _)| origins[*index]).max();
        self.lapsed.fetch_max(newest.unwrap_or(0), Relaxed);
    }

    /// The ids of the new messages that the server has sent ahead, as far as they can be had.
    async fn sent_ahead(&self, mut feed: Feed) -> Vec<Bytes> {
        let silence =
            if self.client.config.release_by_nack { DRAIN_SILENCE } else { Duration::ZERO };
        let (now, mut ids) = (Instant::now(), Vec::new());
        let mut reply = Vec::from(feed.unread.unwrap_or_default());
        loop {
            let arrived = reply.iter().map(|message| Bytes::copy_from_slice(&message.id));
            ids.extend(arrived.filter(|id| {
                matches!(self.copies.lock().arrive(id, feed.number, now), Copy::First)
            }));
            let enough = silence.is_zero() && !ids.is_empty();
            if enough || ids.len() >= DRAIN_MESSAGES || now.elapsed() > DRAIN_TIME {
                return ids;
            }
            let Ok(Ok(next)) = timeout(silence, feed.subscription.next()).await else { return ids };
            reply = next;
        }
    }
}

#[async_trait]
impl Link for Consumer {
    /// The subscription stays, since it finds out by itself whether it is broken.
    async fn reconnect(&self) -> Result<()> {
        self.client.disconnect();
        Ok(())
    }

    async fn close(&self) -> Result<()> {
        self.feed.lock().await.take();
        self.client.disconnect();
        if self.left.swap(false, Relaxed) {
            let name = self.name();
            tracing::warn!(
                "{name}: messages that came and were not acked stay hidden until the queue's \
                 visibility timeout; the option release=nack gives them back to a single server at once"
            );
        }
        Ok(())
    }
}

#[async_trait]
impl QueueSource for Consumer {
    fn lease(&self) -> Lease {
        Lease {
            duration: Some(HOLD),
            max_hold: Duration::from_secs(12 * 3600),
            max_delay: Duration::ZERO,
            max_receive: MAX_MESSAGES,
            max_receives: 1,
            max_settle: MAX_MESSAGES,
            order: KeyOrder::None,
        }
    }

    async fn receive(&self, budget: Budget) -> Result<QueueEvent> {
        let mut slot = self.feed.lock().await;
        loop {
            // It is put back only while it is sound.
            let sound = slot.take().filter(|feed| feed.number > self.lapsed.load(Relaxed));
            let mut feed = match sound {
                Some(feed) => feed,
                None => self.subscribe().await?,
            };
            let Catch { mut batch, deliveries, acked, .. } =
                self.gather(&mut feed, budget, Instant::now() + budget.wait).await?;
            let unproven = self.unproven.swap(false, Relaxed);
            if deliveries.is_empty() && acked.is_empty() {
                if unproven {
                    let name = self.name();
                    tracing::warn!(
                        "{name}: the queue is empty or does not exist; only an API key with the \
                         admin right can tell which"
                    );
                }
                // A deleted queue, a forgotten subscription and a dead connection are silent too.
                let stats = self.client.look_up(&*feed.wire).await?;
                *slot = stats.is_none_or(|stats| stats.consumers > 0).then_some(feed);
                return Ok(QueueEvent::Idle);
            }
            *slot = Some(feed);
            // If this fails, they come once more.
            if !acked.is_empty()
                && let Err(error) = self.tell(&acked, None).await
            {
                tracing::debug!("copies of acked messages were not acked: {error}");
                self.client.disconnect();
            }
            if !deliveries.is_empty() {
                let batch = batch.finish();
                return Ok(QueueEvent::Messages(Leased { batch, deliveries, positions: None }));
            }
        }
    }

    async fn settle(&self, receipts: &[Bytes], how: &Settle) -> Result<Vec<(usize, Error)>> {
        match how {
            Settle::Ack => {
                let origins: Vec<_> = {
                    let mut copies = self.copies.lock();
                    receipts.iter().map(|id| copies.ack(id)).collect()
                };
                return self.tell(receipts, None).await.inspect(|it| self.note_late(it, &origins));
            }
            Settle::Extend(by) => self.copies.lock().extend(receipts, *by),
            Settle::Release(delay) if delay.is_zero() && self.client.config.release_by_nack => {
                return self.nack(receipts, *delay, RELEASED).await;
            }
            // The only way to give a message back is a nack, for which the queue's hook may make a
            // dead letter of a message that nobody has tried.
            Settle::Release(delay) => {
                self.copies.lock().release(receipts);
                self.left.fetch_or(delay.is_zero(), Relaxed);
            }
        }
        Ok(Vec::new())
    }

    async fn nack(
        &self,
        receipts: &[Bytes],
        _delay: Duration,
        reason: &str,
    ) -> Result<Vec<(usize, Error)>> {
        // First, since the message may be back before the answer.
        let origins = self.copies.lock().release(receipts);
        if !self.client.is_single() {
            self.nacks_withheld.call_once(|| {
                let doubt = match self.client.is_clustered() {
                    true => "",
                    false => " until an ack, or the option cluster=false, shows that this is none",
                };
                tracing::warn!(
                    "{}: a cluster never delivers a nacked message again, so nacks are not \
                     sent{doubt}: the messages come again after the queue's visibility timeout",
                    self.name()
                );
            });
            return Ok(Vec::new());
        }
        let reason = &reason[..reason.floor_char_boundary(MAX_REASON_BYTES)];
        let told = self.tell(receipts, Some(if reason.is_empty() { NACKED } else { reason })).await;
        told.inspect(|failed| self.note_late(failed, &origins))
    }

    /// Unsubscribes before the last nacks, whose messages would otherwise come straight back here.
    async fn stop_receiving(&self) {
        let Some(feed) = self.feed.lock().await.take() else { return };
        let wire = feed.wire.clone();
        let ids = self.sent_ahead(feed).await;
        // Nothing confirms the end of a subscription, so give the server a round trip to see it.
        _ = wire.stats().await;
        for ids in ids.chunks(MAX_MESSAGES) {
            if let Err(error) = self.settle(ids, &Settle::Release(Duration::ZERO)).await {
                return tracing::debug!("messages that were sent ahead were not released: {error}");
            }
        }
    }
}
