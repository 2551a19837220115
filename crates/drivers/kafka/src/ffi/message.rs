//! A fetched message, in librdkafka's buffer.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::ptr::{self, NonNull};

use ackline_core::{Headers, Time};

use super::{Code, Failure, IS_CHECKED_SERIES, Outcome, slice, sys, text};

/// A message, or an error in its place. It cannot outlive its consumer.
#[repr(transparent)]
pub struct Message<'a>(NonNull<sys::rd_kafka_message_t>, PhantomData<&'a ()>);

impl Message<'_> {
    #[inline]
    fn raw(&self) -> &sys::rd_kafka_message_t {
        // SAFETY: the message is ours until we drop it.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    pub(super) fn topic(&self) -> *mut sys::rd_kafka_topic_t {
        self.raw().rkt
    }

    #[inline]
    pub fn partition(&self) -> u32 {
        self.raw().partition as u32
    }

    /// Whether this is a message of the same partition as `other`, and neither is an error.
    #[inline]
    pub fn continues(&self, other: &Self) -> bool {
        let (this, other) = (self.raw(), other.raw());
        (this.rkt, this.partition, this.err as i32, other.err as i32)
            == (other.rkt, other.partition, 0, 0)
    }

    /// The error that stands in place of a message.
    pub fn check(&self) -> Outcome<()> {
        // SAFETY: the message owns the text.
        Failure::check_with(self.raw().err, || unsafe {
            text(sys::rd_kafka_message_errstr(self.raw()))
        })
    }

    /// For an error, where it arose, or zero if that is unknown.
    #[inline]
    pub fn offset(&self) -> u64 {
        self.raw().offset.max(0) as u64
    }

    #[inline]
    pub fn value(&self) -> Option<&[u8]> {
        // SAFETY: the message keeps its buffer alive.
        unsafe { slice(self.raw().payload.cast(), self.raw().len) }
    }

    #[inline]
    pub fn key(&self) -> Option<&[u8]> {
        // SAFETY: the message keeps its buffer alive.
        unsafe { slice(self.raw().key.cast(), self.raw().key_len) }
    }

    #[inline]
    pub fn time(&self) -> Option<Time> {
        // SAFETY: the kind of time may be left unasked.
        let millis = unsafe { sys::rd_kafka_message_timestamp(self.raw(), ptr::null_mut()) };
        (millis >= 0).then(|| Time::from_millis(millis))
    }

    /// The epoch of the leader that stored it, or -1 in the formats before Kafka 0.11.
    #[inline]
    pub fn epoch(&self) -> i32 {
        // SAFETY: it is a consumer's message.
        unsafe { sys::rd_kafka_message_leader_epoch(self.raw()) }
    }

    /// Replaces `packed` with the headers in their packed form.
    #[inline]
    pub fn pack_headers(&self, epoch: i32, packed: &mut Vec<u8>) -> Outcome<()> {
        packed.clear();
        let raw = self.raw();
        // librdkafka allocates a parser even to find that there are no headers, which would be a large
        // part of all the time that reading takes.
        // SAFETY: a value that is not empty points into its record. In the format that has epochs, the
        // record goes on after it with the number of headers, which the broker has checked.
        let none = epoch >= 0
            && raw.len > 0
            && *IS_CHECKED_SERIES
            && unsafe { *raw.payload.cast::<u8>().add(raw.len) } == 0;
        if none { Ok(()) } else { self.parse_headers(packed) }
    }

    fn parse_headers(&self, packed: &mut Vec<u8>) -> Outcome<()> {
        let (mut headers, mut name, mut value, mut size) =
            (ptr::null_mut(), ptr::null(), ptr::null(), 0);
        // SAFETY: the message owns the headers, and each result is read only on success.
        unsafe {
            let code = sys::rd_kafka_message_headers(self.raw(), &mut headers);
            if Code::from(code) == Code::NoEnt {
                return Ok(());
            }
            Failure::check(code)?;
            for index in 0..sys::rd_kafka_header_cnt(headers) {
                let code =
                    sys::rd_kafka_header_get_all(headers, index, &mut name, &mut value, &mut size);
                Failure::check(code)?;
                Headers::pack(packed, CStr::from_ptr(name).to_bytes(), slice(value.cast(), size));
            }
        }
        Ok(())
    }
}

impl Drop for Message<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the message is ours.
        unsafe { sys::rd_kafka_message_destroy(self.0.as_ptr()) }
    }
}
