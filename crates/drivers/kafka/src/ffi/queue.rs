//! Queues of librdkafka's that a task can wait on.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;

use super::list::{self, Entry};
use super::{Client, Failure, Outcome, Owned, sys, text};

pub(super) struct Queue {
    queue: Owned<sys::rd_kafka_queue_t>,
    filled: Arc<Notify>,
    client: Arc<Client>,
}

impl Queue {
    pub fn new(client: &Arc<Client>) -> Self {
        // SAFETY: the new queue is this client's.
        unsafe { Self::wrap(client, sys::rd_kafka_queue_new(client.ptr())) }
    }

    /// # Safety
    /// `queue` is a new reference to a queue of `client`, which nothing else waits on.
    pub unsafe fn wrap(client: &Arc<Client>, queue: *mut sys::rd_kafka_queue_t) -> Self {
        unsafe extern "C" fn wake(_: *mut sys::rd_kafka_t, filled: *mut c_void) {
            // SAFETY: the callback is removed, under the queue's lock, before `filled` is freed.
            unsafe { &*filled.cast::<Notify>() }.notify_one();
        }
        let filled = Arc::new(Notify::new());
        // SAFETY: as the caller promises.
        unsafe {
            let queue = Owned::made(queue, sys::rd_kafka_queue_destroy);
            let opaque = Arc::as_ptr(&filled).cast_mut().cast();
            sys::rd_kafka_queue_cb_event_enable(queue.ptr(), Some(wake), opaque);
            Self { queue, filled, client: client.clone() }
        }
    }

    pub fn ptr(&self) -> *mut sys::rd_kafka_queue_t {
        self.queue.ptr()
    }

    /// Resolves once the queue has stopped being empty. Empty it before each wait.
    pub async fn filled(&self) {
        self.filled.notified().await;
    }

    /// The next event, blocking for up to `wait`.
    pub fn poll(&self, wait: Duration) -> Option<Event> {
        // SAFETY: the event is ours.
        unsafe {
            let event = sys::rd_kafka_queue_poll(self.ptr(), wait.as_millis() as c_int);
            let event = Owned::new(event, sys::rd_kafka_event_destroy)?;
            Some(Event { event, _client: self.client.clone() })
        }
    }

    pub async fn next(&self) -> Event {
        loop {
            match self.poll(Duration::ZERO) {
                Some(event) => return event,
                None => self.filled().await,
            }
        }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: the queue is still alive.
        unsafe { sys::rd_kafka_queue_cb_event_enable(self.ptr(), None, ptr::null_mut()) }
    }
}

pub(super) struct Event {
    event: Owned<sys::rd_kafka_event_t>,
    _client: Arc<Client>,
}

impl Event {
    pub fn ptr(&self) -> *mut sys::rd_kafka_event_t {
        self.event.ptr()
    }

    /// The failure that the event tells of. A rebalance tells its direction this way.
    pub fn check(&self) -> Outcome<()> {
        // SAFETY: both calls take any event.
        unsafe {
            Failure::check_with(sys::rd_kafka_event_error(self.ptr()), || {
                text(sys::rd_kafka_event_error_string(self.ptr()))
            })
        }
    }

    /// The partitions of a rebalance or of a commit.
    pub fn entries(&self) -> Outcome<Vec<Entry>> {
        // SAFETY: the list is null or the event's.
        unsafe { list::read(sys::rd_kafka_event_topic_partition_list(self.ptr())) }
    }
}
