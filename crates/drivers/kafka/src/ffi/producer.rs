//! Submitting messages, and their delivery reports.

use std::ffi::c_void;
use std::sync::Arc;
use std::{mem, ptr};

use ackline_core::{Batch, RecordRef, Time};

use super::client::Topic;
use super::{Client, Code, Failure, Outcome, Owned, Reason, Role, Settings, sys, text};

/// A client that writes to one topic.
pub struct Producer {
    topic: Topic,
    client: Arc<Client>,
}

impl Producer {
    pub fn new(
        settings: Settings,
        topic: &str,
        report: impl Fn(Reports<'_>) + Send + Sync + 'static,
    ) -> Outcome<Self> {
        let client = Client::new(Role::Producer(Box::new(report)), settings)?;
        Ok(Self { topic: Topic::new(&client, topic)?, client })
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Whether each partition has a leader. Afterwards librdkafka knows them all too. It blocks.
    pub fn partitions(&self) -> Outcome<Vec<bool>> {
        let mut topics = self.client.metadata(Some(&self.topic), Client::TIMEOUT)?;
        Ok(topics.pop().map(|(_, partitions)| partitions).unwrap_or_default())
    }

    /// Copies `rows` into a partition's queue. Their reports carry consecutive tags from `tag` on.
    /// After a failure, some of them may be queued.
    pub fn submit(&self, partition: u32, batch: &Batch, rows: &[u32], tag: usize) -> Outcome<()> {
        let parts = batch.parts();
        let bare = parts.headers.ends().is_empty()
            && rows.iter().all(|&row| parts.times[row as usize] == Batch::NO_TIME);
        if !bare {
            return (rows.iter().zip(tag..)).try_for_each(|(&row, tag)| {
                self.submit_one(partition, batch.get(row as usize), tag)
            });
        }
        // This call is much the cheaper, but takes no times and no headers.
        let message = |(&row, tag): (&u32, usize)| {
            let (payload, len) = raw(parts.values.get(row as usize));
            let (key, key_len) = raw(parts.keys.get(row as usize));
            sys::rd_kafka_message_t {
                err: sys::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR,
                rkt: ptr::null_mut(),
                partition: 0,
                payload,
                len,
                key,
                key_len,
                offset: 0,
                _private: ptr::without_provenance_mut(tag),
            }
        };
        let mut messages: Vec<_> = rows.iter().zip(tag..).map(message).collect();
        // SAFETY: the bytes are copied before the call returns.
        unsafe {
            sys::rd_kafka_produce_batch(
                self.topic.ptr(),
                partition as i32,
                sys::RD_KAFKA_MSG_F_COPY,
                messages.as_mut_ptr(),
                messages.len() as i32,
            );
        }
        messages.iter().try_for_each(|message| Failure::check(message.err))
    }

    fn submit_one(&self, partition: u32, record: RecordRef<'_>, tag: usize) -> Outcome<()> {
        use sys::rd_kafka_vtype_t::*;
        use sys::rd_kafka_vu_s__bindgen_ty_1 as Value;
        let bytes = |bytes| {
            let (ptr, size) = raw(bytes);
            Value { mem: sys::rd_kafka_vu_s__bindgen_ty_1__bindgen_ty_1 { ptr, size } }
        };
        // SAFETY: each value is of the type that it is tagged with, all bytes are copied, and the
        // headers become librdkafka's only if the call succeeds.
        unsafe {
            let headers = (!record.headers.is_empty()).then(|| {
                let headers = sys::rd_kafka_headers_new(4);
                for (name, value) in record.headers {
                    let (name, name_size) = (name.as_ptr().cast(), name.len() as isize);
                    let (value, size) = raw(value);
                    sys::rd_kafka_header_add(headers, name, name_size, value, size as isize);
                }
                Owned::made(headers, sys::rd_kafka_headers_destroy)
            });
            let fields = [
                (RD_KAFKA_VTYPE_RKT, Value { rkt: self.topic.ptr() }),
                (RD_KAFKA_VTYPE_PARTITION, Value { i32_: partition as i32 }),
                (RD_KAFKA_VTYPE_MSGFLAGS, Value { i: sys::RD_KAFKA_MSG_F_COPY }),
                (RD_KAFKA_VTYPE_VALUE, bytes(record.value)),
                (RD_KAFKA_VTYPE_KEY, bytes(record.key)),
                (RD_KAFKA_VTYPE_OPAQUE, Value { ptr: ptr::without_provenance_mut(tag) }),
                (RD_KAFKA_VTYPE_TIMESTAMP, Value { i64_: record.time.map_or(0, Time::millis) }),
                (
                    RD_KAFKA_VTYPE_HEADERS,
                    Value { headers: headers.as_ref().map_or(ptr::null_mut(), Owned::ptr) },
                ),
            ]
            .map(|(vtype, u)| sys::rd_kafka_vu_t { vtype, u });
            let error = sys::rd_kafka_produceva(self.client.ptr(), fields.as_ptr(), fields.len());
            Failure::check_owned(error)?;
            mem::forget(headers);
        }
        Ok(())
    }

    /// The failure that stopped the producer for good, in place of one that only says that it has.
    pub fn explain(&self, failure: Failure) -> Failure {
        if !matches!(failure.code, Code::Fatal | Code::PurgeQueue) {
            return failure;
        }
        let mut reason = Reason::new();
        // SAFETY: the client is live.
        let code =
            unsafe { sys::rd_kafka_fatal_error(self.client.ptr(), reason.ptr(), Reason::SIZE) };
        Failure::check_with(code, || reason.text()).err().unwrap_or(failure)
    }

    /// Drops every message that is queued, and stops waiting for those that were sent.
    pub fn purge(&self) {
        let flags = sys::RD_KAFKA_PURGE_F_QUEUE
            | sys::RD_KAFKA_PURGE_F_INFLIGHT
            | sys::RD_KAFKA_PURGE_F_NON_BLOCKING;
        // SAFETY: the client is a live producer.
        unsafe { sys::rd_kafka_purge(self.client.ptr(), flags) };
    }
}

fn raw(bytes: Option<&[u8]>) -> (*mut c_void, usize) {
    bytes.map_or((ptr::null_mut(), 0), |bytes| (bytes.as_ptr().cast_mut().cast(), bytes.len()))
}

/// What became of one message.
pub struct Report {
    pub tag: usize,
    /// Its offset, which is negative if the broker did not tell it. Or why it failed, and whether it
    /// may be stored all the same.
    pub result: Result<i64, (Failure, bool)>,
}

/// The reports of some messages of one partition.
pub struct Reports<'a>(&'a Owned<sys::rd_kafka_event_t>);

impl<'a> Reports<'a> {
    pub(super) fn new(event: &'a Owned<sys::rd_kafka_event_t>) -> Self {
        Self(event)
    }
}

impl Iterator for Reports<'_> {
    type Item = Report;

    #[inline]
    fn next(&mut self) -> Option<Report> {
        use sys::rd_kafka_msg_status_t::RD_KAFKA_MSG_STATUS_NOT_PERSISTED;
        // SAFETY: the event owns the message.
        unsafe {
            let message = sys::rd_kafka_event_message_next(self.0.ptr()).as_ref()?;
            let detail = || text(sys::rd_kafka_message_produce_errstr(message));
            let in_doubt =
                || sys::rd_kafka_message_status(message) != RD_KAFKA_MSG_STATUS_NOT_PERSISTED;
            let result = match Failure::check_with(message.err, detail) {
                Ok(()) => Ok(message.offset),
                Err(mut failure) => {
                    // An event gives all its messages the batch's code, so only the text tells.
                    if failure.text.contains("because it was part of a batch") {
                        failure.code = Code::InvalidDifferentRecord;
                    }
                    Err((failure, in_doubt()))
                }
            };
            Some(Report { tag: message._private.addr(), result })
        }
    }
}

/// A way to find a key's partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hash {
    /// The Java client's.
    Murmur2,
    /// librdkafka's default.
    Crc32,
    /// Sarama's.
    Fnv1a,
}

impl Hash {
    /// # Panics
    /// If there are no partitions.
    #[inline]
    pub fn partition(self, key: &[u8], partitions: u32) -> u32 {
        assert!(partitions > 0);
        let choose = match self {
            Self::Murmur2 => sys::rd_kafka_msg_partitioner_murmur2,
            Self::Crc32 => sys::rd_kafka_msg_partitioner_consistent,
            Self::Fnv1a => sys::rd_kafka_msg_partitioner_fnv1a,
        };
        let ((key, length), none) = (raw(Some(key)), ptr::null_mut());
        // SAFETY: these three read only the key.
        unsafe { choose(ptr::null(), key, length, partitions as i32, none, none) as u32 }
    }
}
