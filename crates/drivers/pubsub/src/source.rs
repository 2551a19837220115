//! Pulling, acking and extending.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use ackline_attributes::{Received, decode};
use ackline_core::{
    BatchBuilder, Budget, Bytes, Delivery, Error, ErrorClass, ErrorKind, KeyOrder, Lease, Leased,
    Link, QueueEvent, QueueSource, Result, Settle, Time, async_trait,
};
use gcloud_googleapis::pubsub::v1::{
    AcknowledgeRequest, ModifyAckDeadlineRequest, PullRequest, ReceivedMessage, Subscription,
};
use tokio::time::Instant;
use tonic::Code;

use crate::{
    admin::Admin,
    client::{Api, Client, rpc},
    config::{Config, MAX_LEASE},
    error::{Call, Failure, Role, by_ack_id},
    name::Name,
};

/// The shortest deadline that a subscription can have.
pub const MIN_DEADLINE: Duration = Duration::from_secs(10);

/// The service has no limit of its own. This one frees the messages of a reader that hangs.
const MAX_HOLD: Duration = Duration::from_secs(12 * 3600);

/// The most messages that a pull brings. As many ack ids fit the 512 KiB of one request.
const MAX_MESSAGES: usize = 1000;

/// A server gives up an idle pull about this long before its deadline.
const REPLY_MARGIN: Duration = Duration::from_secs(1);

/// The service may need seconds to find messages, and a reply that misses the deadline takes its
/// messages with it until their lease ends.
const MIN_WAIT: Duration = Duration::from_secs(10);

/// The emulator goes on handing messages to a pull that was cancelled. This one ends by itself
/// while a reader closes.
const EMULATOR_WAIT: Duration = Duration::from_millis(500);

pub struct Subscriber {
    client: Client,
    name: Name,
    emulator: bool,
    order: KeyOrder,
    lease: Duration,
    /// A pull leases for the subscription's deadline, and `lease` is not known to be the same.
    set_lease: bool,
    /// The mean size of the last pull's messages, since a pull cannot be limited in bytes.
    message_bytes: AtomicUsize,
}

impl Subscriber {
    pub async fn open(config: &Config) -> Result<Self> {
        let name = config.subscription()?.clone();
        let admin = Admin::new(config)?;
        let found = admin.subscription_if_allowed(&name).await?;
        let found = found.map(|subscription| pullable(subscription, &name)).transpose()?;
        let deadline = found
            .as_ref()
            .map(|found| Duration::from_secs(found.ack_deadline_seconds.unsigned_abs().into()));
        let deadline = deadline.filter(|deadline| !deadline.is_zero());
        let subscriber = Self {
            client: admin.client,
            name,
            emulator: config.is_emulator(),
            order: match found.as_ref().map_or(config.ordering, |s| s.enable_message_ordering) {
                true => KeyOrder::Keyed,
                false => KeyOrder::None,
            },
            lease: config.lease.or(deadline).unwrap_or(MIN_DEADLINE),
            set_lease: config.lease.is_some() && config.lease != deadline,
            message_bytes: AtomicUsize::new(1),
        };
        if found.is_none() {
            subscriber.probe().await?;
        }
        Ok(subscriber)
    }

    /// Acks nothing, which shows whether the service answers and lets us at the subscription.
    async fn probe(&self) -> Result<()> {
        match self.request(Vec::new(), &Settle::Ack).await {
            Err(failure) if failure.code() != Some(Code::InvalidArgument) => Err(failure.error),
            _ => Ok(()),
        }
    }

    fn call(&self, action: &'static str) -> Call<'_> {
        Call { action, target: &self.name, role: Role::Subscriber }
    }

    async fn pull(&self, budget: Budget) -> Result<Vec<ReceivedMessage>> {
        let fitting = budget.bytes / self.message_bytes.load(Relaxed);
        let max_messages = budget.messages.min(fitting).clamp(1, MAX_MESSAGES) as i32;
        let request =
            PullRequest { subscription: self.name.path(), max_messages, ..Default::default() };
        let wait =
            if self.emulator { budget.wait.min(EMULATOR_WAIT) } else { budget.wait.max(MIN_WAIT) };
        let (started, deadline) = (Instant::now(), wait + REPLY_MARGIN);
        let send = |api: Api, mut request: tonic::Request<_>| async move {
            request.set_timeout(deadline);
            api.subscriptions().pull(request).await
        };
        match self.client.call_waiting(deadline, self.call("pull from"), request, send).await {
            Ok(response) => Ok(response.received_messages),
            Err(failure) if failure.code() == Some(Code::DeadlineExceeded) => Ok(Vec::new()),
            // The deadline passed with no answer. A dead connection is as silent as an idle
            // subscription, so ask something that needs no waiting.
            Err(failure)
                if failure.error.class() != ErrorClass::Permanent
                    && started.elapsed() > wait + REPLY_MARGIN / 2 =>
            {
                self.probe().await.map(|()| Vec::new())
            }
            Err(failure) => Err(failure.error),
        }
    }

    async fn request(&self, ack_ids: Vec<String>, how: &Settle) -> Result<(), Failure> {
        let subscription = self.name.path();
        let (Settle::Release(after) | Settle::Extend(after)) = how else {
            let request = AcknowledgeRequest { subscription, ack_ids };
            return self
                .client
                .call(self.call("ack on"), request, rpc!(subscriptions.acknowledge))
                .await;
        };
        let ack_deadline_seconds = after.min(&MAX_LEASE).as_millis().div_ceil(1000) as i32;
        let request = ModifyAckDeadlineRequest { subscription, ack_ids, ack_deadline_seconds };
        let call = self.call("change a lease on");
        self.client.call(call, request, rpc!(subscriptions.modify_ack_deadline)).await
    }
}

fn pullable(subscription: Subscription, name: &Name) -> Result<Subscription> {
    let state = match crate::admin::delivery(&subscription) {
        _ if subscription.detached => "is detached from its topic".to_owned(),
        "pull" => return Ok(subscription),
        other => format!("delivers by {other}"),
    };
    Err(Error::unsupported(format!("{name} {state}, so it cannot be read"))
        .remedy("Make another subscription with `ackline create`"))
}

fn lease_of(received: Vec<ReceivedMessage>) -> Leased {
    let bytes = received.iter().filter_map(|r| r.message.as_ref()).map(|m| m.data.len()).sum();
    let mut batch = BatchBuilder::with_capacity(received.len(), bytes);
    let mut deliveries = Vec::with_capacity(received.len());
    for ReceivedMessage { ack_id, message, delivery_attempt } in received {
        let message = message.unwrap_or_default();
        let attributes = message.attributes.iter();
        let received = Received {
            body: &message.data,
            attributes: attributes.map(|(name, value)| (name.as_str(), value.as_bytes())).collect(),
            key: Some(message.ordering_key.as_bytes()).filter(|key| !key.is_empty()),
            time: message.publish_time.map(|time| {
                let whole = time.seconds.saturating_mul(1_000_000_000);
                Time::from_nanos(whole.saturating_add(time.nanos.into()))
            }),
        };
        decode(received, &mut batch);
        deliveries.push(Delivery {
            receipt: ack_id.into(),
            id: Some(message.message_id.into()),
            // The service counts only on a subscription that has a dead-letter policy.
            count: u32::try_from(delivery_attempt).ok().filter(|count| *count > 0),
            fairness_key: None,
        });
    }
    Leased { batch: batch.finish(), deliveries, positions: None }
}

fn lapsed(cause: &str) -> Error {
    Error::new(ErrorKind::Expired, format!("the lease had run out ({cause})"))
}

#[async_trait]
impl Link for Subscriber {
    async fn reconnect(&self) -> Result<()> {
        self.close().await
    }

    async fn close(&self) -> Result<()> {
        self.client.disconnect();
        Ok(())
    }
}

#[async_trait]
impl QueueSource for Subscriber {
    fn lease(&self) -> Lease {
        Lease {
            duration: Some(self.lease),
            order: self.order,
            max_hold: MAX_HOLD,
            max_delay: MAX_LEASE,
            max_receive: MAX_MESSAGES,
            max_receives: 8,
            max_settle: MAX_MESSAGES,
        }
    }

    async fn receive(&self, budget: Budget) -> Result<QueueEvent> {
        let received = self.pull(budget).await?;
        if received.is_empty() {
            return Ok(QueueEvent::Idle);
        }
        if self.set_lease {
            let ack_ids = received.iter().map(|message| message.ack_id.clone()).collect();
            // The messages are ours either way, and at worst one comes a second time.
            if let Err(failure) = self.request(ack_ids, &Settle::Extend(self.lease)).await {
                tracing::debug!("the lease of new messages was not set: {}", failure.error);
            }
        }
        let leased = lease_of(received);
        self.message_bytes.store(leased.batch.memory() / leased.batch.len(), Relaxed);
        Ok(QueueEvent::Messages(leased))
    }

    async fn settle(&self, receipts: &[Bytes], how: &Settle) -> Result<Vec<(usize, Error)>> {
        let ack_ids = || receipts.iter().map(|receipt| String::from_utf8_lossy(receipt));
        let Err(failure) = self.request(ack_ids().map(Into::into).collect(), how).await else {
            return Ok(Vec::new());
        };
        let (causes, invalid) =
            (by_ack_id(&failure), failure.code() == Some(Code::InvalidArgument));
        if causes.is_empty() {
            return Err(if invalid { lapsed(failure.error.message()) } else { failure.error });
        }
        let fate = |ack_id: &str| match causes.get(ack_id) {
            Some(cause) if cause.starts_with("TRANSIENT_") => Some(Error::new(
                ErrorKind::Transient,
                format!("{} did not confirm an ack or a lease ({cause})", self.name),
            )),
            Some(cause) => Some(lapsed(cause)),
            // The others have been settled, unless the call as a whole failed too.
            None => (!invalid).then(|| failure.error.clone()),
        };
        Ok(ack_ids().enumerate().filter_map(|(index, id)| Some((index, fate(&id)?))).collect())
    }
}
