//! Receives from a queue, and deletes or changes the visibility of what it received.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use ackline_attributes::{Received, decode};
use ackline_core::{
    BatchBuilder, Budget, Bytes, Delivery, Error, ErrorKind, KeyOrder, Lease, Leased, Link,
    QueueEvent, QueueSource, Result, Settle, Time, async_trait,
};
use aws_sdk_sqs::types::{
    ChangeMessageVisibilityBatchRequestEntry, DeleteMessageBatchRequestEntry, Message,
    MessageAttributeValue,
    MessageSystemAttributeName::{ApproximateReceiveCount, MessageGroupId, SentTimestamp},
};

use crate::{
    config::MAX_HOLD,
    envelope,
    error::malformed,
    message::{ENTRY_IDS, KEYLESS_GROUP, MAX_ENTRIES},
    reply::{Failure, failures},
    session::Session,
    sink::incomplete,
    target::is_fifo,
};

/// SQS cannot cancel a poll, and hands a message even to one whose reader has gone. So a poll that
/// may outlast a close takes messages only for this long, and their full lease is set once they are
/// here.
const BRIEF_LEASE: Duration = Duration::from_secs(3);

pub struct PollSource {
    session: Session,
    url: String,
    /// Whole seconds. Every receive states it, so a change to the queue cannot shorten it unseen.
    lease: Duration,
    /// A brief lease could not be extended, as on a slow line, so the next messages get a full one.
    outrun: AtomicBool,
}

/// SQS counts in whole seconds. Rounding up keeps a lease or a delay from ending early.
fn seconds(duration: Duration) -> i32 {
    duration.min(MAX_HOLD).as_millis().div_ceil(1000) as i32
}

fn attribute_bytes(value: &MessageAttributeValue) -> &[u8] {
    match value.binary_value() {
        Some(blob) => blob.as_ref(),
        None => value.string_value().unwrap_or_default().as_bytes(),
    }
}

impl PollSource {
    pub fn new(session: Session, url: String, lease: Duration) -> Self {
        Self { session, url, lease, outrun: AtomicBool::new(false) }
    }

    /// Gives messages their full lease, and tells whether all have it. If not, none may be handed
    /// out, since one could pass an earlier one of its key, and all are left to come again.
    async fn secure(&self, deliveries: &[Delivery]) -> bool {
        let receipts: Vec<_> = deliveries.iter().map(|taken| taken.receipt.clone()).collect();
        let error = match self.hide(&receipts, self.lease).await {
            Ok(failed) if failed.is_empty() => return true,
            Ok(mut failed) => failed.swap_remove(0).1,
            Err(error) => error,
        };
        tracing::debug!("the lease of new messages was not set: {error}");
        _ = self.hide(&receipts, Duration::ZERO).await;
        false
    }

    fn take(&self, message: Message, batch: &mut BatchBuilder) -> Result<Delivery> {
        let system = |name| Some(message.attributes()?.get(&name)?.as_str());
        let body = message.body().ok_or_else(|| malformed("body for a message"))?;
        let mut received = Received {
            body: body.as_bytes(),
            attributes: (message.message_attributes().into_iter().flatten())
                .map(|(name, value)| (name.as_str(), attribute_bytes(value)))
                .collect(),
            key: system(MessageGroupId).filter(|group| *group != KEYLESS_GROUP).map(str::as_bytes),
            time: system(SentTimestamp).and_then(|text| text.parse().ok()).map(Time::from_millis),
        };
        // SNS puts attributes inside its envelope, so a message with any of its own is not one.
        let wrapped = self.session.config.unwrap && received.attributes.is_empty();
        let published = if wrapped { envelope::unwrap(body) } else { None };
        if let Some(published) = &published {
            received.body = published.body.as_bytes();
            let attributes = published.attributes.iter();
            received.attributes.extend(attributes.map(|(name, value)| (&**name, &**value)));
        }
        decode(received, batch);
        Ok(Delivery {
            count: system(ApproximateReceiveCount).and_then(|text| text.parse().ok()),
            receipt: message
                .receipt_handle
                .ok_or_else(|| malformed("receipt for a message"))?
                .into(),
            id: message.message_id.map(Bytes::from),
            fairness_key: None,
        })
    }

    async fn delete(&self, receipts: &[Bytes]) -> Result<Vec<(usize, Error)>> {
        const ACTION: &str = "sqs:DeleteMessage";
        let entries = receipts.iter().zip(ENTRY_IDS).map(|(receipt, id)| {
            let entry = DeleteMessageBatchRequestEntry::builder().id(id);
            entry.receipt_handle(String::from_utf8_lossy(receipt)).build().map_err(incomplete)
        });
        let request = (self.session.sqs().delete_message_batch())
            .queue_url(&self.url)
            .set_entries(Some(entries.collect::<Result<_>>()?));
        let reply = self.session.call(ACTION, request.send()).await?;
        let deleted = reply.successful().iter().map(|entry| entry.id());
        let failed = reply.failed().iter().map(Failure::from);
        Ok(failures(self.session.describe(ACTION), receipts.len(), deleted, failed))
    }

    async fn hide(&self, receipts: &[Bytes], duration: Duration) -> Result<Vec<(usize, Error)>> {
        const ACTION: &str = "sqs:ChangeMessageVisibility";
        let entries = receipts.iter().zip(ENTRY_IDS).map(|(receipt, id)| {
            ChangeMessageVisibilityBatchRequestEntry::builder()
                .id(id)
                .receipt_handle(String::from_utf8_lossy(receipt))
                .visibility_timeout(seconds(duration))
                .build()
                .map_err(incomplete)
        });
        let request = (self.session.sqs().change_message_visibility_batch())
            .queue_url(&self.url)
            .set_entries(Some(entries.collect::<Result<_>>()?));
        let reply = self.session.call(ACTION, request.send()).await?;
        let changed = reply.successful().iter().map(|entry| entry.id());
        let failed = reply.failed().iter().map(Failure::from);
        Ok(failures(self.session.describe(ACTION), receipts.len(), changed, failed))
    }
}

#[async_trait]
impl Link for PollSource {
    async fn reconnect(&self) -> Result<()> {
        self.session.disconnect();
        Ok(())
    }
}

#[async_trait]
impl QueueSource for PollSource {
    fn lease(&self) -> Lease {
        Lease {
            duration: Some(self.lease),
            max_hold: MAX_HOLD,
            max_delay: MAX_HOLD,
            max_receive: MAX_ENTRIES,
            max_receives: self.session.config.requests,
            max_settle: MAX_ENTRIES,
            order: if is_fifo(&self.url) { KeyOrder::KeyedAndKeyless } else { KeyOrder::None },
        }
    }

    async fn receive(&self, budget: Budget) -> Result<QueueEvent> {
        if budget.messages == 0 {
            return Ok(QueueEvent::Idle);
        }
        // With no wait, SQS asks only some of its servers and can miss messages that are there.
        let wait = seconds(budget.wait).clamp(1, 20);
        let brief = wait > 1 && self.lease > BRIEF_LEASE && !self.outrun.load(Relaxed);
        let request = (self.session.sqs().receive_message())
            .queue_url(&self.url)
            .max_number_of_messages(budget.messages.min(MAX_ENTRIES) as i32)
            .wait_time_seconds(wait)
            .visibility_timeout(seconds(if brief { BRIEF_LEASE } else { self.lease }))
            .message_attribute_names("All")
            .set_message_system_attribute_names(Some(vec![
                ApproximateReceiveCount,
                MessageGroupId,
                SentTimestamp,
            ]));
        // A reply can hold ten megabytes, which get a second timeout in which to arrive.
        let extra = Duration::from_secs(wait as u64) + self.session.config.request_timeout;
        let reply = self.session.call_slow("sqs:ReceiveMessage", extra, request.send()).await?;
        let messages = reply.messages.unwrap_or_default();
        if messages.is_empty() {
            return Ok(QueueEvent::Idle);
        }
        let bytes = messages.iter().filter_map(Message::body).map(str::len).sum();
        let mut batch = BatchBuilder::with_capacity(messages.len(), bytes);
        let deliveries = messages.into_iter().map(|message| self.take(message, &mut batch));
        let deliveries: Vec<_> = deliveries.collect::<Result<_>>()?;
        let outrun = brief && !self.secure(&deliveries).await;
        self.outrun.store(outrun, Relaxed);
        if outrun {
            // Not `Idle`, which would be the queue's word that it has nothing.
            return Err(Error::new(ErrorKind::Transient, "new messages could not be kept"));
        }
        Ok(QueueEvent::Messages(Leased { batch: batch.finish(), deliveries, positions: None }))
    }

    async fn settle(&self, receipts: &[Bytes], how: &Settle) -> Result<Vec<(usize, Error)>> {
        assert!(receipts.len() <= MAX_ENTRIES, "more receipts than `Lease::max_settle`");
        match how {
            _ if receipts.is_empty() => Ok(Vec::new()),
            Settle::Ack => self.delete(receipts).await,
            Settle::Release(duration) | Settle::Extend(duration) => {
                self.hide(receipts, *duration).await
            }
        }
    }
}
