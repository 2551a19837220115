//! Fetching, with or without a group.
//!
//! Messages go to a queue of their own, apart from the group's events. Polling for events alone keeps
//! the membership, and librdkafka stops fetching once the messages' queue is full. So a reader that is
//! full needs no pause, which would throw away all that was fetched.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{mem, ptr};

use ackline_core::Shard;
use parking_lot::Mutex;

use super::client::Topic;
use super::list::{self, Entry};
use super::queue::Queue;
use super::{Client, Code, Failure, Message, Outcome, Owned, Role, Settings, c_string, sys, text};

/// How long leaving a group may take. After that the group finds out when the session ends.
const LEAVE: Duration = Duration::from_secs(3);

/// A client that reads some topics.
pub struct Consumer {
    messages: Queue,
    /// The group's events, if there is a group.
    events: Option<Queue>,
    topics: Vec<(String, Topic)>,
    /// The partitions that were started without a group.
    started: Mutex<Vec<(usize, i32)>>,
    /// The group waits for our answer to a rebalance.
    awaited: AtomicBool,
    closed: AtomicBool,
    client: Arc<Client>,
}

/// What a group has to tell. After the first three it waits for an answer.
pub enum GroupEvent {
    /// Answer with [`Consumer::assign`].
    Assigned(Vec<Entry>),
    /// Answer with [`Consumer::unassign`].
    Revoked(Vec<Entry>),
    /// Likewise, but others may have them already.
    Lost(Vec<Entry>),
    Failed(Failure),
}

impl Consumer {
    /// Starts to join the group, if the settings name one.
    pub fn new(settings: Settings, names: &[String]) -> Outcome<Self> {
        let client = Client::new(Role::Consumer, settings)?;
        let topic = |name: &String| Ok((name.clone(), Topic::new(&client, name)?));
        let topics = names.iter().map(topic).collect::<Outcome<_>>()?;
        let whole = |name: &String| Entry {
            topic: name.clone(),
            partition: u32::MAX,
            offset: -1,
            epoch: None,
        };
        let subscription = list::build(&names.iter().map(whole).collect::<Vec<_>>())?;
        // SAFETY: the queue is null without a group, and otherwise a new reference.
        let events = unsafe {
            let queue = sys::rd_kafka_queue_get_consumer(client.ptr());
            let events = (!queue.is_null()).then(|| Queue::wrap(&client, queue));
            if events.is_some() {
                Failure::check(sys::rd_kafka_subscribe(client.ptr(), subscription.ptr()))?;
            }
            events
        };
        Ok(Self {
            messages: Queue::new(&client),
            events,
            topics,
            started: Mutex::default(),
            awaited: AtomicBool::new(false),
            closed: AtomicBool::new(false),
            client,
        })
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    /// The group's next event. Asking also tells librdkafka that the reader is alive.
    pub fn event(&self) -> Option<GroupEvent> {
        let event = self.events.as_ref()?.poll(Duration::ZERO)?;
        let Err(failure) = event.check() else { return self.event() };
        let kind = match failure.code {
            Code::AssignPartitions => GroupEvent::Assigned,
            Code::RevokePartitions if self.is_lost() => GroupEvent::Lost,
            Code::RevokePartitions => GroupEvent::Revoked,
            _ => return Some(GroupEvent::Failed(failure)),
        };
        self.awaited.store(true, Relaxed);
        Some(event.entries().map_or_else(GroupEvent::Failed, kind))
    }

    /// Resolves once there may be an event, after [`event`](Self::event) has found none.
    pub async fn event_ready(&self) {
        match &self.events {
            Some(events) => events.filled().await,
            None => std::future::pending().await,
        }
    }

    /// Whether the group has thrown this member out.
    pub fn is_lost(&self) -> bool {
        // SAFETY: the client is live.
        unsafe { sys::rd_kafka_assignment_lost(self.client.ptr()) != 0 }
    }

    fn is_cooperative(&self) -> bool {
        // SAFETY: the name is static.
        unsafe { text(sys::rd_kafka_rebalance_protocol(self.client.ptr())) != "EAGER" }
    }

    /// Starts to fetch these partitions from their offsets.
    pub fn assign(&self, entries: &[Entry]) -> Outcome<()> {
        if self.events.is_none() {
            return entries.iter().try_for_each(|entry| self.start(entry));
        }
        let (client, list) = (self.client.ptr(), list::build(entries)?);
        self.awaited.store(false, Relaxed);
        // SAFETY: each partition's queue is a new reference, and the list is copied.
        unsafe {
            for entry in entries {
                let (topic, partition) = (c_string(&entry.topic)?, entry.partition as i32);
                let queue = sys::rd_kafka_queue_get_partition(client, topic.as_ptr(), partition);
                let queue = Owned::made(queue, sys::rd_kafka_queue_destroy);
                sys::rd_kafka_queue_forward(queue.ptr(), self.messages.ptr());
            }
            if self.is_cooperative() {
                Failure::check_owned(sys::rd_kafka_incremental_assign(client, list.ptr()))
            } else {
                Failure::check(sys::rd_kafka_assign(client, list.ptr()))
            }
        }
    }

    /// Assigning needs a group's name, and with it the permission to use that group. This needs neither.
    fn start(&self, entry: &Entry) -> Outcome<()> {
        let topic = self.topics.iter().position(|(name, _)| *name == entry.topic);
        let (topic, partition) = (topic.expect("one of our topics"), entry.partition as i32);
        let (handle, queue) = (self.topics[topic].1.ptr(), self.messages.ptr());
        // SAFETY: the handles are live, and `close` stops the partition.
        unsafe {
            if sys::rd_kafka_consume_start_queue(handle, partition, entry.offset, queue) != 0 {
                Failure::check(sys::rd_kafka_last_error())?;
            }
        }
        self.started.lock().push((topic, partition));
        Ok(())
    }

    /// Gives partitions back to the group.
    pub fn unassign(&self, entries: &[Entry]) -> Outcome<()> {
        let (client, list) = (self.client.ptr(), list::build(entries)?);
        self.awaited.store(false, Relaxed);
        // SAFETY: the list is copied.
        unsafe {
            if self.is_cooperative() {
                Failure::check_owned(sys::rd_kafka_incremental_unassign(client, list.ptr()))
            } else {
                Failure::check(sys::rd_kafka_assign(client, ptr::null()))
            }
        }
    }

    /// Takes up to `limit` messages that have been fetched. Around a rebalance it may repeat some.
    ///
    /// The callback form of this call is no substitute: there a stale transaction marker moves the
    /// position from which a partition resumes, past messages that were thrown away.
    pub fn take(&self, limit: usize) -> Vec<Message<'_>> {
        let mut messages = Vec::<Message<'_>>::with_capacity(limit);
        // SAFETY: a `Message` is a pointer, and the call writes as many as it says, up to the limit.
        unsafe {
            let array = messages.as_mut_ptr().cast();
            let count = sys::rd_kafka_consume_batch_queue(self.messages.ptr(), 0, array, limit);
            messages.set_len(count.max(0) as usize);
        }
        messages
    }

    /// How many messages have been fetched and not taken.
    pub fn waiting(&self) -> usize {
        // SAFETY: the queue is live.
        unsafe { sys::rd_kafka_queue_length(self.messages.ptr()) }
    }

    /// Resolves once there may be messages, after [`take`](Self::take) has found none.
    pub async fn messages_ready(&self) {
        self.messages.filled().await;
    }

    pub fn shard_of(&self, message: &Message<'_>) -> Option<Shard> {
        let topic = self.topics.iter().position(|(_, topic)| topic.ptr() == message.topic())?;
        Some(Shard { topic: topic as u32, number: message.partition() })
    }

    /// The offset after the last message or transaction marker that [`take`](Self::take) has passed.
    pub fn positions(&self, partitions: &[Entry]) -> Outcome<Vec<Entry>> {
        let list = list::build(partitions)?;
        // SAFETY: the list is ours.
        unsafe {
            Failure::check(sys::rd_kafka_position(self.client.ptr(), list.ptr()))?;
            list::read(list.ptr())
        }
    }

    /// Sends a commit at once, and gives the wait for its answer.
    pub fn commit(&self, offsets: &[Entry]) -> Outcome<impl Future<Output = Outcome<()>> + use<>> {
        let (client, list, reply) =
            (self.client.ptr(), list::build(offsets)?, Queue::new(&self.client));
        // SAFETY: the list is copied.
        Failure::check(unsafe {
            sys::rd_kafka_commit_queue(client, list.ptr(), reply.ptr(), None, ptr::null_mut())
        })?;
        Ok(async move {
            let event = reply.next().await;
            event.check()?;
            event.entries().map(drop)
        })
    }

    pub fn is_closed(&self) -> bool {
        self.closed.load(Relaxed)
    }

    /// Stops fetching and leaves the group, committing nothing. It blocks.
    pub fn close(&self) {
        if self.closed.swap(true, Relaxed) {
            return;
        }
        for (topic, partition) in mem::take(&mut *self.started.lock()) {
            // SAFETY: the partition was started.
            unsafe { sys::rd_kafka_consume_stop(self.topics[topic].1.ptr(), partition) };
        }
        if self.events.is_none() {
            return;
        }
        let (client, queue) = (self.client.ptr(), Queue::new(&self.client));
        let deadline = Instant::now() + LEAVE;
        // SAFETY: the handles are live. While a member leaves, any answer gives up all partitions.
        unsafe {
            if Failure::check_owned(sys::rd_kafka_consumer_close_queue(client, queue.ptr()))
                .is_err()
            {
                return;
            }
            let mut awaited = self.awaited.load(Relaxed);
            while sys::rd_kafka_consumer_closed(client) == 0 && Instant::now() < deadline {
                if awaited {
                    sys::rd_kafka_assign(client, ptr::null());
                }
                awaited = queue.poll(Duration::from_millis(20)).is_some_and(|event| {
                    sys::rd_kafka_event_type(event.ptr()) == sys::RD_KAFKA_EVENT_REBALANCE
                });
            }
        }
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.close();
    }
}
